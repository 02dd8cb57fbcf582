// SPDX-License-Identifier: GPL-2.0

//! CPUs and their memory nodes.

use crate::bindings;
use kernel::cpu::nr_cpu_ids;

/// One more than the highest number that a CPU may have.
pub(crate) fn count() -> usize {
    nr_cpu_ids() as usize
}

/// The CPU that the task is on, though it may move at any time.
pub(crate) fn current() -> usize {
    // SAFETY: It has no requirements.
    (unsafe { bindings::raw_smp_processor_id() }) as usize
}

/// Whether `cpu` is online now.
pub(crate) fn is_online(cpu: u32) -> bool {
    // SAFETY: `cpu` is below `nr_cpu_ids`.
    cpu < nr_cpu_ids() && unsafe { bindings::cpu_online(cpu) }
}

/// The memory node nearest to `cpu`, if that is online.
pub(crate) fn node_of(cpu: u32) -> Option<i32> {
    // SAFETY: `cpu` has been online, so it is a possible CPU.
    is_online(cpu).then(|| unsafe { bindings::cpu_to_node(cpu) })
}
