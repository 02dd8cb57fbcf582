// SPDX-License-Identifier: GPL-2.0

//! An interface's share of a device: for each CPU partition, two pools and some shared CQs.

use super::{
    cq::{CqReservation, SharedCq},
    driver::Workqueues,
    hca::Hca,
    pool::{Entry, Pool},
    tx::{MrEntry, Tx},
    walk, Interface, Upper,
};
use crate::os::{
    cpu, log, mem, params,
    time::Time,
    wait::{UseCount, UseGuard},
};
use crate::proto::{nid::Nid, tunables::Sizes};
use kernel::{
    alloc::NumaNode,
    new_mutex,
    prelude::*,
    sync::{
        atomic::{Atomic, Relaxed},
        Arc, Mutex,
    },
};

/// The smallest first size of a pool.
const MIN_POOL: u32 = 8;
/// The pools of one kind start with no more than the machine's memory divided by this.
const MEMORY_SHARE: u64 = 16;

/// The first size of each pool of `E`, if the parameter `name` asks for `total` entries in all and
/// the device can spare `most`. Asking for more than there is must not keep an interface down.
fn first_size<U: Upper, E: Entry<U>>(
    interface: &Interface<U>,
    name: &str,
    total: i32,
    most: u32,
) -> u32 {
    let pools = (interface.cpt_cpus.len() as u32).max(1);
    let wanted = (u32::try_from(total).unwrap_or(0) / pools).max(MIN_POOL);
    let (size, bound) = [
        (Pool::<U, E>::limit(), "max_pool_mb"),
        (
            Pool::<U, E>::entries_in(mem::total() / MEMORY_SHARE) / pools,
            "the machine's memory",
        ),
        (most / pools, "the device"),
    ]
    .into_iter()
    .min()
    .unwrap_or_default();

    if size < wanted {
        log::info!(
            "{name}={total} is too much for {bound}, using {}",
            size.max(1) * pools
        );
    }
    size.min(wanted).max(1)
}

/// Where a partition's objects are made. Unlike the [`Cpt`], it holds the device.
#[derive(Clone)]
pub(super) struct AllocContext {
    pub(super) hca: Arc<Hca>,
    pub(super) node: NumaNode,
}

struct SharedCqs<U: Upper> {
    alloc: Option<AllocContext>,
    list: KVec<Arc<SharedCq<U>>>,
    /// How many have been made, which picks the CPU of the next.
    made: usize,
    next_trim: Time,
}

impl<U: Upper> Unpin for SharedCqs<U> {}

/// What the connections of some peers share.
#[pin_data]
pub(super) struct Cpt<U: Upper> {
    pub(super) txs: Arc<Pool<U, Tx<U>>>,
    pub(super) mrs: Arc<Pool<U, MrEntry<U>>>,
    workqueues: Workqueues,
    /// The CPUs that poll.
    cpus: KVec<u32>,
    #[pin]
    cqs: Mutex<SharedCqs<U>>,
}

impl<U: Upper> Cpt<U> {
    fn new(
        interface: &Interface<U>,
        hca: &Arc<Hca>,
        all_cpus: &[u32],
        (txs, mrs): (u32, u32),
    ) -> Result<Arc<Self>> {
        let workqueues = &interface.dev.workqueues;
        let alloc = AllocContext {
            hca: hca.clone(),
            node: all_cpus
                .first()
                .map_or(NumaNode::NO_NODE, |&cpu| cpu::node_of(cpu)),
        };
        let pollers = match usize::try_from(params::nscheds()) {
            Ok(given @ 1..) => given,
            _ => (all_cpus.len() / 2).clamp(2, 4),
        };

        let mut cpus = KVec::new();
        mem::allocate(|| {
            cpus.extend_from_slice(all_cpus.get(..pollers).unwrap_or(all_cpus), GFP_KERNEL)
        })?;
        let txs = Pool::new(workqueues, &alloc, txs)?;
        let mrs = Pool::new(workqueues, &alloc, mrs)?;

        mem::arc(pin_init!(Self {
            txs,
            mrs,
            workqueues: workqueues.clone(),
            cpus,
            cqs <- new_mutex!(SharedCqs { alloc: Some(alloc), list: KVec::new(), made: 0, next_trim: Time::now() }),
        }))
    }

    /// Finds a shared CQ with room for `entries` more completions. Connections are spread over one
    /// shared CQ for each polling CPU, and more are made only when those are full.
    pub(super) fn reserve(&self, entries: u32) -> Result<CqReservation<U>> {
        let mut cqs = self.cqs.lock();
        let emptiest = cqs.list.iter().max_by_key(|cq| cq.room());
        let spread = cqs.list.len() >= self.cpus.len();

        if let Some(reservation) = emptiest
            .filter(|cq| spread || cq.summary().taken == 0)
            .and_then(|cq| cq.reserve(entries))
        {
            return Ok(reservation);
        }

        mem::allocate(|| cqs.list.reserve(1, GFP_KERNEL))?;
        let cpu = self
            .cpus
            .iter()
            .cycle()
            .nth(cqs.made % self.cpus.len().max(1))
            .copied();
        let alloc = cqs.alloc.as_ref().ok_or(ENODEV)?;
        let cq = SharedCq::start(&self.workqueues, alloc, cpu, spread)?;

        cqs.made += 1;
        // There is room: it was just reserved.
        let _ = cqs.list.push_within_capacity(cq.clone());
        cq.reserve(entries).ok_or(ENOSPC)
    }

    pub(super) fn cqs(&self) -> impl Iterator<Item = Arc<SharedCq<U>>> + '_ {
        walk::by_key(|from| {
            let cqs = self.cqs.lock();
            let cq = cqs.list.iter().find(|cq| cq.serial >= from)?;

            Some((cq.serial, cq.clone()))
        })
    }

    /// Fails the pending sends that wait for an entry in vain, and wakes the senders that may be
    /// doing so.
    pub(super) fn purge(&self) {
        self.txs.purge();
        self.mrs.purge();
    }

    fn tick(&self, now: Time) {
        self.txs.expire(now);
        self.mrs.expire(now);
        self.cqs().for_each(|cq| cq.tick());

        let mut cqs = self.cqs.lock();
        let idle_ms = u64::from(params::pool_idle().max(1)) * 1000;
        if now < cqs.next_trim.after(idle_ms) {
            return;
        }
        cqs.next_trim = now;
        cqs.list.retain(|cq| cq.trim());
        drop(cqs);

        self.txs.trim();
        self.mrs.trim();
    }

    /// Lets go of the device. Its connections must be closed.
    fn close(&self) {
        let mut cqs = self.cqs.lock();

        cqs.alloc = None;
        cqs.list.drain_all().for_each(|cq| cq.stop());
        drop(cqs);
        self.txs.close();
        self.mrs.close();
        self.workqueues.pools.flush();
    }
}

/// An interface on an adapter.
pub(super) struct HcaResources<U: Upper> {
    pub(super) hca: Arc<Hca>,
    pub(super) cpts: KVec<Arc<Cpt<U>>>,
    /// Counts the connections that have not released everything.
    conns: Arc<UseCount>,
    shut: Atomic<bool>,
}

impl<U: Upper> HcaResources<U> {
    pub(super) fn new(interface: &Interface<U>, hca: &Arc<Hca>) -> Result<Arc<Self>> {
        let mut cpts = mem::allocate(|| KVec::with_capacity(interface.cpt_cpus.len(), GFP_KERNEL))?;

        let Sizes {
            ntx, fmr_pool_size, ..
        } = interface.settings().sizes;
        let sizes = (
            first_size::<U, Tx<U>>(interface, "ntx", ntx, u32::MAX),
            first_size::<U, MrEntry<U>>(interface, "fmr_pool_size", fmr_pool_size, hca.can.mrs / 4),
        );

        for cpus in &interface.cpt_cpus {
            cpts.push_within_capacity(Cpt::new(interface, hca, cpus, sizes)?)?;
        }
        mem::arc(Self {
            hca: hca.clone(),
            cpts,
            conns: UseCount::new()?,
            shut: Atomic::new(false),
        })
    }

    /// The partition for a connection to `peer`, and the token that the connection counts by.
    pub(super) fn enter(&self, upper: &U, peer: Nid) -> Result<(Arc<Cpt<U>>, UseGuard)> {
        let chosen = self.cpts.get(upper.cpt_of(peer));

        Ok((
            chosen.or(self.cpts.first()).ok_or(EINVAL)?.clone(),
            self.conns.guard(),
        ))
    }

    pub(super) fn tick(&self, now: Time) {
        self.cpts.iter().for_each(|cpt| cpt.tick(now));
    }

    /// Admits no more connections.
    pub(super) fn shut_down(&self) {
        self.shut.store(true, Relaxed);
    }

    pub(super) fn is_shut_down(&self) -> bool {
        self.shut.load(Relaxed)
    }

    /// Waits for its connections, which must have been told to close, and frees the rest.
    pub(super) fn close(&self) {
        self.conns.wait();
        self.cpts.iter().for_each(|cpt| cpt.close());
    }
}
