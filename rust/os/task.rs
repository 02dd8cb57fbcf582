// SPDX-License-Identifier: GPL-2.0

//! The current task.

use crate::bindings;

/// Whether the task is running a work item, of this module or any other.
pub(crate) fn is_work_item() -> bool {
    // SAFETY: This only looks at the current task.
    !unsafe { kernel::bindings::current_work() }.is_null()
}

/// Whether the task has been killed.
pub(crate) fn is_dying() -> bool {
    // SAFETY: This only looks at the current task.
    unsafe { bindings::current_is_dying() }
}

/// Marks a function that sleeps only at times, so that a debug kernel reports every call from a
/// context that may not.
pub(crate) fn might_sleep() {
    // Without the check, it would only be one more place to reschedule.
    if cfg!(CONFIG_DEBUG_ATOMIC_SLEEP) {
        // SAFETY: This only looks at the current task.
        unsafe { bindings::might_sleep() };
    }
}

/// Lets other tasks run, if any is due to. May sleep.
pub(crate) fn yield_if_due() {
    // SAFETY: It has no requirement but a context that may sleep.
    unsafe { bindings::cond_resched() };
}

/// A random number. Never sleeps.
pub(crate) fn random() -> u64 {
    // SAFETY: It has no requirements.
    unsafe { bindings::get_random_u64() }
}
