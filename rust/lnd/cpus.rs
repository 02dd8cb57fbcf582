// SPDX-License-Identifier: GPL-2.0

//! The CPUs of a partition, and how many connections each CPU of the machine polls for.

use crate::{
    os::{cpu, mem},
    proto::placement::Cpu,
};
use kernel::{
    alloc::NumaNode,
    cpu::nr_cpu_ids,
    prelude::*,
    sync::{
        atomic::{Atomic, Relaxed},
        Arc,
    },
};

/// The connections of all interfaces, by the CPU that polls for them.
pub(crate) struct CpuLoads(KVVec<Atomic<u32>>);

impl CpuLoads {
    pub(super) fn new() -> Result<Self> {
        mem::filled(nr_cpu_ids() as usize, || Atomic::new(0)).map(Self)
    }

    fn of(&self, cpu: Option<u32>) -> Option<&Atomic<u32>> {
        self.0.get(cpu? as usize)
    }

    pub(super) fn add(&self, cpu: Option<u32>, conns: u32) {
        if let Some(load) = self.of(cpu) {
            load.add(conns, Relaxed);
        }
    }

    pub(super) fn remove(&self, cpu: Option<u32>, conns: u32) {
        if let Some(load) = self.of(cpu) {
            load.fetch_sub(conns, Relaxed);
        }
    }
}

/// The CPUs of a partition, online or not, as seen from one adapter.
pub(super) struct Cpus {
    ids: KVec<u32>,
    adapter_node: Option<i32>,
}

impl Cpus {
    pub(super) fn new(given: &[u32], adapter_node: Option<i32>) -> Result<Arc<Self>> {
        let mut ids = KVec::new();

        mem::allocate(|| ids.extend_from_slice(given, GFP_KERNEL))?;
        mem::arc(Self { ids, adapter_node })
    }

    pub(super) fn online(&self) -> impl Iterator<Item = u32> + '_ {
        self.ids.iter().copied().filter(|&id| cpu::is_online(id))
    }

    /// Whether the machine can have no other CPU.
    pub(super) fn is_whole_machine(&self) -> bool {
        self.ids.len() == nr_cpu_ids() as usize
    }

    fn is_remote(&self, id: u32) -> bool {
        self.adapter_node.is_some() && cpu::node_of(id) != self.adapter_node
    }

    /// Where the partition's memory belongs: on the adapter's node, if it has a CPU there.
    pub(super) fn memory_node(&self) -> NumaNode {
        let nearest = self.online().min_by_key(|&id| self.is_remote(id));

        match nearest.and_then(cpu::node_of) {
            Some(node) => NumaNode::new(node).unwrap_or(NumaNode::NO_NODE),
            None => NumaNode::NO_NODE,
        }
    }

    /// Those that are online, with their loads at this moment.
    pub(super) fn snapshot(&self, loads: &CpuLoads) -> Result<KVVec<Cpu>> {
        let mut cpus = mem::allocate(|| KVVec::with_capacity(self.ids.len(), GFP_KERNEL))?;

        for id in self.online() {
            cpus.push_within_capacity(Cpu {
                id,
                conns: loads.of(Some(id)).map_or(0, |load| load.load(Relaxed)),
                is_remote: self.is_remote(id),
            })?;
        }
        Ok(cpus)
    }
}
