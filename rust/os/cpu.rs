// SPDX-License-Identifier: GPL-2.0

//! CPUs and their memory nodes.

use crate::bindings;
use kernel::{alloc::NumaNode, cpu::nr_cpu_ids};

/// The CPUs that are online now.
pub(crate) fn online() -> impl Iterator<Item = u32> {
    // SAFETY: `cpu` is below `nr_cpu_ids`.
    (0..nr_cpu_ids()).filter(|&cpu| unsafe { bindings::cpu_online(cpu) })
}

/// The memory node nearest to `cpu`.
pub(crate) fn node_of(cpu: u32) -> NumaNode {
    if !online().any(|online| online == cpu) {
        return NumaNode::NO_NODE;
    }
    // SAFETY: `cpu` has been online, so it is a possible CPU.
    NumaNode::new(unsafe { bindings::cpu_to_node(cpu) }).unwrap_or(NumaNode::NO_NODE)
}
