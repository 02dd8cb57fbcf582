// SPDX-License-Identifier: GPL-2.0

//! CPUs and their memory nodes.

use crate::bindings;
use kernel::cpu::nr_cpu_ids;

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
