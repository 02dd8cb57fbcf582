// SPDX-License-Identifier: GPL-2.0

//! Which CPU polls for a new connection, and when a completion queue moves to another.
//!
//! Both go by the connections that each CPU polls for, counting every interface, so that rails
//! do not crowd on the same CPUs.

/// An online CPU of a partition.
#[derive(Clone, Copy, Debug, Default)]
pub struct Cpu {
    /// Its number.
    pub id: u32,
    /// The connections of all interfaces that it polls for.
    pub conns: u32,
    /// Whether the adapter is on another NUMA node.
    pub is_remote: bool,
}

impl Cpu {
    /// How busy it would be with `more` connections. They count double on a remote CPU, which
    /// prefers the adapter's node without leaving the others idle on a busy server.
    fn cost(&self, more: u32) -> u64 {
        (u64::from(self.conns) + u64::from(more)) << u32::from(self.is_remote)
    }
}

/// A completion queue of one interface in that partition.
#[derive(Clone, Copy, Debug, Default)]
pub struct CqLoad {
    /// Where it is polled.
    pub cpu: Option<u32>,
    /// Its connections.
    pub conns: u32,
    /// The entries that further connections may reserve.
    pub free: u32,
}

/// Where a connection goes.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Placement {
    /// To the completion queue with this index.
    Existing(usize),
    /// To a new one.
    New {
        /// Where it is polled, if the partition has a CPU.
        cpu: Option<u32>,
        /// Whether it is needed because the others on that CPU are full.
        is_overflow: bool,
    },
}

/// One interface's view of one partition.
#[derive(Clone, Copy, Debug)]
pub struct Partition<'a> {
    /// The CPUs that may poll.
    pub cpus: &'a [Cpu],
    /// The interface's queues there.
    pub cqs: &'a [CqLoad],
    /// On how many of the CPUs it may have queues; any number unless this is positive.
    pub nscheds: i32,
}

impl Partition<'_> {
    /// The CPUs that are allowed, if the queue at `leaving` is left out of account.
    fn allowed(&self, leaving: Option<usize>) -> impl Iterator<Item = &Cpu> {
        let is_used = move |cpu: &&Cpu| {
            let mut cqs = self.cqs.iter().enumerate();

            cqs.any(|(index, cq)| Some(index) != leaving && cq.cpu == Some(cpu.id))
        };
        let may_add = match usize::try_from(self.nscheds) {
            Ok(most @ 1..) => self.cpus.iter().filter(is_used).count() < most,
            _ => true,
        };

        self.cpus.iter().filter(move |cpu| may_add || is_used(cpu))
    }

    fn with_room(&self, cpu: Option<u32>, entries: u32) -> Option<usize> {
        self.cqs
            .iter()
            .position(|cq| cq.cpu == cpu && cq.free >= entries)
    }

    /// Places a connection that needs `entries` on the least busy CPU. Among equals, one that has a
    /// queue with room is best, as each queue takes memory.
    pub fn place(&self, entries: u32) -> Placement {
        let needs_queue = |cpu: &Cpu| self.with_room(Some(cpu.id), entries).is_none();
        let cpu = self
            .allowed(None)
            .min_by_key(|cpu| (cpu.cost(1), needs_queue(cpu), cpu.is_remote))
            .map(|cpu| cpu.id);

        match self.with_room(cpu, entries) {
            Some(index) => Placement::Existing(index),
            None => Placement::New {
                cpu,
                is_overflow: self.cqs.iter().any(|cq| cq.cpu == cpu && cq.conns > 0),
            },
        }
    }

    /// Where the queue at `index` should move to: away from a CPU that is offline, or to one that
    /// would then still be less busy than its own is now. So no queue moves back and forth.
    pub fn better_cpu(&self, index: usize) -> Option<u32> {
        let cq = self.cqs.get(index)?;
        let best = self
            .allowed(Some(index))
            .min_by_key(|cpu| cpu.cost(cq.conns))?;

        match self.cpus.iter().find(|cpu| Some(cpu.id) == cq.cpu) {
            Some(own) if cq.conns == 0 || own.cost(0) <= best.cost(cq.conns) => None,
            _ => Some(best.id),
        }
    }
}
