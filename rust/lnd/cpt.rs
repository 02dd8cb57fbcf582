// SPDX-License-Identifier: GPL-2.0

//! An interface's share of a device: for each CPU partition (CPT), two pools and some shared CQs.

use super::{
    cpus::Cpus,
    cq::{CqReservation, Demand, QpOwner, SharedCq, Surroundings},
    hca::{AllocContext, Hca},
    ni::Context,
    pool::{Entry, Pool, Resume},
    tx::{MrEntry, Tx},
    walk,
};
use crate::{
    os::{
        log, mem, params,
        time::Time,
        wait::{UseCount, UseGuard},
    },
    proto::{
        placement::{Partition, Placement},
        tunables::Sizes,
    },
    rdma::Memory,
};
use kernel::{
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

/// A connection, as its partition sees it.
pub(crate) trait CptUser: QpOwner {
    /// What its descriptors carry.
    type Message: Memory + Send + 'static;
    /// What waits for them.
    type Waiter: Resume<Tx<Self::Message>> + Resume<MrEntry<Self::Message>>;
}

/// The first size of each pool of `E`, if the parameter `name` asks for `total` entries in all and
/// the device can spare `most`. Asking for more than there is must not keep an interface down.
fn first_size<E: Entry>(context: &Context, name: &str, total: i32, most: u32) -> u32 {
    let pools = (context.cpt_cpus.len() as u32).max(1);
    let wanted = (u32::try_from(total).unwrap_or(0) / pools).max(MIN_POOL);
    let (size, bound) = [
        (E::limit(), "max_pool_mb"),
        (
            E::how_many_fit(mem::total() / MEMORY_SHARE) / pools,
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

struct SharedCqs<C: CptUser> {
    alloc: Option<AllocContext>,
    list: KVec<Arc<SharedCq<C>>>,
    next_trim: Time,
}

impl<C: CptUser> Unpin for SharedCqs<C> {}

/// What the connections of some peers share.
#[pin_data]
pub(super) struct Cpt<C: CptUser> {
    pub(super) txs: Arc<Pool<Tx<C::Message>, C::Waiter>>,
    pub(super) mrs: Arc<Pool<MrEntry<C::Message>, C::Waiter>>,
    around: Surroundings,
    #[pin]
    cqs: Mutex<SharedCqs<C>>,
}

impl<C: CptUser> Cpt<C> {
    fn new(
        context: &Context,
        hca: &Arc<Hca>,
        all_cpus: &[u32],
        (txs, mrs): (u32, u32),
    ) -> Result<Arc<Self>> {
        let workqueues = &context.workqueues;
        let around = Surroundings {
            workqueues: workqueues.clone(),
            cpus: Cpus::new(all_cpus, hca.device().numa_node())?,
            faults: context.faults.clone(),
        };
        let alloc = AllocContext {
            hca: hca.clone(),
            node: around.cpus.memory_node(),
        };
        let txs = Pool::new(workqueues, &alloc, txs)?;
        let mrs = Pool::new(workqueues, &alloc, mrs)?;

        mem::arc(pin_init!(Self {
            txs,
            mrs,
            around,
            cqs <- new_mutex!(SharedCqs { alloc: Some(alloc), list: KVec::new(), next_trim: Time::now() }),
        }))
    }

    /// Where its objects are made, unless it has closed.
    pub(super) fn alloc_context(&self) -> Result<AllocContext> {
        self.cqs.lock().alloc.clone().ok_or(ENODEV)
    }

    /// Lets `decide` look at the partition's CPUs and at its shared CQs, `list`.
    fn survey<T>(
        &self,
        list: &[Arc<SharedCq<C>>],
        decide: impl FnOnce(Partition<'_>) -> T,
    ) -> Result<T> {
        let cpus = self
            .around
            .cpus
            .snapshot(&self.around.workqueues.cpu_loads)?;
        let mut loads = list.iter().map(|cq| cq.load());
        let cqs = mem::filled(list.len(), || loads.next().unwrap_or_default())?;

        Ok(decide(Partition {
            cpus: &cpus,
            cqs: &cqs,
            nscheds: params::nscheds(),
        }))
    }

    /// Finds or makes a shared CQ with room for a connection.
    pub(super) fn reserve(&self, demand: Demand) -> Result<CqReservation<C>> {
        let mut cqs = self.cqs.lock();
        // Reservations are made only under this lock, so the room that is seen here stays.
        let (cpu, is_overflow) = match self.survey(&cqs.list, |it| it.place(demand.entries))? {
            Placement::New { cpu, is_overflow } => (cpu, is_overflow),
            Placement::Existing(index) => {
                let cq = cqs.list.get(index).ok_or(EINVAL)?;

                return cq.reserve(demand).ok_or(ENOSPC);
            }
        };

        // Memory, or the adapter's quota of queues, may run out while other CPUs' queues have room.
        let cq = self.add_cq(&mut cqs, cpu, is_overflow).or_else(|error| {
            let with_room = cqs
                .list
                .iter()
                .filter(|cq| cq.load().free >= demand.entries);

            with_room
                .min_by_key(|cq| cq.load().conns)
                .cloned()
                .ok_or(error)
        })?;
        cq.reserve(demand).ok_or(ENOSPC)
    }

    fn add_cq(
        &self,
        cqs: &mut SharedCqs<C>,
        cpu: Option<u32>,
        is_overflow: bool,
    ) -> Result<Arc<SharedCq<C>>> {
        mem::allocate(|| cqs.list.reserve(1, GFP_KERNEL))?;
        let alloc = cqs.alloc.as_ref().ok_or(ENODEV)?;
        let cq = SharedCq::start(&self.around, alloc, cpu, is_overflow)?;
        let listed = cqs.list.push_within_capacity(cq.clone());

        log::warn_on(listed.is_err(), "the room for a CQ was not reserved");
        Ok(cq)
    }

    /// Moves shared CQs, as CPUs have gone and come, or connections have closed.
    fn rebalance(&self, list: &[Arc<SharedCq<C>>]) -> Result {
        let next_move = |partition: Partition<'_>| {
            let mut cqs = list.iter().enumerate();

            cqs.find_map(|(index, cq)| Some((cq, partition.better_cpu(index)?)))
        };

        for _ in list {
            let Some((cq, cpu)) = self.survey(list, next_move)? else {
                break;
            };
            cq.move_to(cpu);
        }
        Ok(())
    }

    pub(super) fn cqs(&self) -> impl Iterator<Item = Arc<SharedCq<C>>> + '_ {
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
        self.txs.tick(now);
        self.mrs.tick(now);

        let mut cqs = self.cqs.lock();
        cqs.list.retain(|cq| cq.tick());
        // Without memory for that, it is done a second later.
        let _ = self.rebalance(&cqs.list);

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
        for cq in cqs.list.drain_all() {
            cq.stop();
        }
        drop(cqs);
        self.txs.close();
        self.mrs.close();
        self.around.workqueues.pools.flush();
    }
}

/// Whether an interface has a device.
pub(crate) enum HcaState<C: CptUser> {
    Attached(Arc<HcaResources<C>>),
    /// It is about to get another. Sends wait.
    Changing,
    /// It has none. Sends fail.
    Absent,
}

impl<C: CptUser> Unpin for HcaState<C> {}

/// What an interface has on a device.
pub(crate) struct HcaResources<C: CptUser> {
    pub(super) hca: Arc<Hca>,
    pub(super) cpts: KVec<Arc<Cpt<C>>>,
    /// Counts the connections that have not released everything.
    conns: Arc<UseCount>,
    shut: Atomic<bool>,
}

impl<C: CptUser> HcaResources<C> {
    pub(super) fn new(context: &Context, hca: &Arc<Hca>) -> Result<Arc<Self>> {
        let mut cpts = mem::allocate(|| KVec::with_capacity(context.cpt_cpus.len(), GFP_KERNEL))?;

        let Sizes {
            ntx, fmr_pool_size, ..
        } = context.settings().sizes;
        let sizes = (
            first_size::<Tx<C::Message>>(context, "ntx", ntx, u32::MAX),
            first_size::<MrEntry<C::Message>>(
                context,
                "fmr_pool_size",
                fmr_pool_size,
                hca.can.mrs / 4,
            ),
        );

        for cpus in &context.cpt_cpus {
            cpts.push_within_capacity(Cpt::new(context, hca, cpus, sizes)?)?;
        }
        mem::arc(Self {
            hca: hca.clone(),
            cpts,
            conns: UseCount::new()?,
            shut: Atomic::new(false),
        })
    }

    /// The partition at `index`, and the guard that a connection in it holds.
    pub(super) fn enter(&self, index: usize) -> Result<(Arc<Cpt<C>>, UseGuard)> {
        let chosen = self.cpts.get(index);

        Ok((
            chosen.or(self.cpts.first()).ok_or(EINVAL)?.clone(),
            self.conns.guard(),
        ))
    }

    pub(super) fn tick(&self, now: Time) {
        for cpt in &self.cpts {
            cpt.tick(now);
        }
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
        for cpt in &self.cpts {
            cpt.close();
        }
    }
}
