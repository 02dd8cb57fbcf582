// SPDX-License-Identifier: GPL-2.0

//! Waking a work item after less than a jiffy. A timer of the `kernel` crate can be moved or
//! cancelled only by waiting for its handler.

use super::{
    mem,
    time::Time,
    work::{self, Task},
};
use crate::bindings;
use kernel::{prelude::*, sync::Arc, types::Opaque};

/// The timer is first, so that its handler can find the task.
#[pin_data]
#[repr(C)]
struct Inner<T> {
    #[pin]
    timer: Opaque<bindings::o2ib_alarm>,
    task: Arc<T>,
}

impl<T: Task> Inner<T> {
    fn new(task: Arc<T>) -> impl PinInit<Self> {
        pin_init!(Self {
            // SAFETY: The slot is writable, and pinned from now on.
            timer <- Opaque::ffi_init(|timer| unsafe {
                bindings::alarm_prepare(timer, Some(Self::ring))
            }),
            task,
        })
    }

    /// # Safety
    ///
    /// `timer` must be that of a live `Self`.
    unsafe extern "C" fn ring(timer: *mut bindings::o2ib_alarm) {
        // SAFETY: As the caller promises, and the timer is its first field.
        work::wake(unsafe { &(*timer.cast::<Self>()).task });
    }
}

/// A high-resolution timer that wakes a task. It holds that until it is dropped, which may sleep.
///
/// # Invariants
///
/// The timer is initialized, with [`Inner::ring`] as its handler.
pub(crate) struct Alarm<T: Task>(Arc<Inner<T>>);

// SAFETY: A timer may be started and cancelled on any thread, and a task is `Send` and `Sync`.
unsafe impl<T: Task> Send for Alarm<T> {}

impl<T: Task> Alarm<T> {
    /// An alarm that is not set.
    pub(crate) fn new(task: Arc<T>) -> Result<Self> {
        // INVARIANT: That initializes the timer.
        mem::arc(Inner::new(task)).map(Self)
    }

    /// Has it ring at `when`, and not at any time that was set before. Never sleeps.
    pub(crate) fn set(&self, when: Time) {
        // SAFETY: By the type invariant. `drop` cancels the timer before it is freed.
        unsafe { bindings::alarm_set(self.0.timer.get(), when.as_nanos()) };
    }

    /// Keeps it from ringing, unless that has begun. Never sleeps.
    pub(crate) fn cancel(&self) {
        // SAFETY: By the type invariant.
        unsafe { bindings::alarm_try_to_stop(self.0.timer.get()) };
    }
}

impl<T: Task> Drop for Alarm<T> {
    fn drop(&mut self) {
        // SAFETY: By the type invariant. This waits for a running handler.
        unsafe { bindings::alarm_stop(self.0.timer.get()) };
    }
}
