// SPDX-License-Identifier: GPL-2.0

//! Completion queues that connections share.
//!
//! A [`SharedCq`] owns a completion queue, the work item that polls it, and on InfiniBand and RoCE
//! the receive queue that its connections share. It knows them only as [`QpOwner`]s, and calls them
//! with no spinlock held. The mutex `poller` is held while polling.
//!
//! When a queue pair fails, all its work requests complete at once, and an overflow would break
//! every connection on the queue. So each takes a [`CqReservation`] for all that it can post.

mod buffers;
mod faults;
mod gathering;
mod poller;

use self::{gathering::Gathering, poller::Poller};
use super::{
    cpus::Cpus,
    fifo::{Boxed, Fifo},
    hca::AllocContext,
    rx::Rx,
    stats::FaultCounts,
    walk,
    workqueues::Workqueues,
};
use crate::{
    os::{mem, work},
    proto::{
        health::{Cause, Fault},
        moderation::Activity,
        placement::CqLoad,
    },
    rdma::{Completion, Cq, Srq, WcError},
};
use kernel::{
    impl_has_work, new_mutex, new_spinlock, new_work,
    prelude::*,
    rbtree::{RBTree, RBTreeNodeReservation},
    sync::{
        atomic::{Atomic, Relaxed},
        Arc, Mutex, SpinLock,
    },
    workqueue::Work,
};

/// The entries of a completion queue. A shared CQ that is made because others are full gets more,
/// so that its receive buffers serve more connections.
const CQ_ENTRIES: u32 = 8191;
const OVERFLOW_CQ_ENTRIES: u32 = 32767;
/// The completions of one poll, and so of one doorbell per connection.
const BATCH: usize = 64;
/// A shared receive queue gets the entries of its completion queue, divided by this. With the
/// default credits, that is more than its connections can be promised.
const SRQ_SHARE: u32 = 4;
/// The fewest buffers that a shared receive queue is filled to.
const SRQ_FLOOR: u32 = 64;
const NO_CPU: u32 = u32::MAX;

/// The owner of a queue pair, as its poller sees it. These may sleep.
pub(crate) trait QpOwner: Send + Sync + Sized + 'static {
    /// Keeps other threads from posting until [`unplug`](Self::unplug) does it for them.
    fn plug(&self);

    /// Returns what the connection has done since the last call.
    fn unplug(self: &Arc<Self>) -> Activity;

    /// Posts the messages that have [gathered](SharedCq::flush_by).
    fn flush(self: &Arc<Self>);

    /// Handles a completion of its send queue, or of its own receive queue.
    fn complete(self: &Arc<Self>, completion: Completion<'_>);

    /// Handles a buffer that a receive queue has given back. The caller has plugged the queue pair.
    fn receive(self: &Arc<Self>, rx: Boxed<Rx<Self>>, status: Result<(), WcError>);

    /// Closes its connection, since a shared queue has failed.
    fn abort(self: &Arc<Self>, cause: Cause);
}

/// What the shared CQs of a partition have in common.
pub(super) struct Surroundings {
    pub(super) workqueues: Workqueues,
    pub(super) cpus: Arc<Cpus>,
    pub(super) faults: Arc<FaultCounts>,
}

/// What a connection needs of a shared CQ.
#[derive(Clone, Copy)]
pub(super) struct Demand {
    /// The work requests that its own queues hold.
    pub(super) entries: u32,
    /// The receive buffers that its credits promise the peer.
    pub(super) buffers: u32,
}

/// What a shared CQ's queue pairs are made with.
pub(super) struct Queues<C: QpOwner> {
    pub(super) cq: Arc<Cq>,
    pub(super) srq: Option<Arc<Srq<Boxed<Rx<C>>>>>,
    pub(super) alloc: AllocContext,
}

impl<C: QpOwner> Clone for Queues<C> {
    fn clone(&self) -> Self {
        Self {
            cq: self.cq.clone(),
            srq: self.srq.clone(),
            alloc: self.alloc.clone(),
        }
    }
}

/// A shared CQ at one moment.
#[derive(Clone, Copy, Default)]
pub(super) struct Summary {
    pub(super) conns: u32,
    /// The entries of the completion queue that connections may have, and those that they have.
    pub(super) capacity: u32,
    pub(super) taken: u32,
    /// The buffers that the shared receive queue is filled to, or 0 if there is none.
    pub(super) srq_level: u32,
    srq_depth: u32,
    /// The buffers that its connections promise: all together, and the most that one has since it
    /// was last without any.
    promised: u32,
    largest_promise: u32,
    pub(super) srq_low: u64,
    pub(super) wakeups: u64,
    pub(super) polls: u64,
    pub(super) completions: u64,
    pub(super) pauses: u64,
}

impl Summary {
    /// Adds `more` buffers to what is promised, by a connection that then promises `total`.
    fn promise(&mut self, more: u32, total: u32) {
        self.promised += more;
        self.largest_promise = self.largest_promise.max(total);
        self.srq_level = self.srq_level.max(self.srq_floor());
    }

    /// The lowest level, at which no single peer can empty the shared receive queue.
    fn srq_floor(&self) -> u32 {
        self.largest_promise.max(SRQ_FLOOR).min(self.srq_depth)
    }

    /// The highest level, which is all that its peers could use at once.
    pub(super) fn srq_ceiling(&self) -> u32 {
        self.promised.min(self.srq_depth).max(self.srq_floor())
    }
}

/// A poller's counts at some moment, to tell when it has handled all that its queue held then.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct PollMark {
    polls: u64,
    completions: u64,
}

struct SharedCqInner<C: QpOwner> {
    /// `None` once the shared CQ has stopped.
    queues: Option<Queues<C>>,
    /// By the key of their queue pairs.
    members: RBTree<usize, Arc<C>>,
    /// There is one as long as there are queues.
    gathering: Option<Gathering<C>>,
    /// Taken entries of destroyed queue pairs, whose completions may not all have been polled.
    draining: u32,
    /// Buffers for the shared receive queue, and for messages that are copied out of bundles.
    spares: Fifo<Rx<C>>,
    /// What its connections have been closed for, if they have.
    fault: Option<Fault>,
    /// How many queue pairs may have been destroyed with a shared buffer, which then stays posted.
    late_flushes: u32,
    /// Whether the shared receive queue is short because memory was.
    starved: bool,
    /// The number of the last poll that emptied the queue.
    emptied: u64,
    /// The completions at the last trim.
    seen: u64,
    summary: Summary,
}

impl<C: QpOwner> Unpin for SharedCqInner<C> {}

#[pin_data]
pub(super) struct SharedCq<C: QpOwner> {
    pub(super) serial: u64,
    workqueues: Workqueues,
    cpus: Arc<Cpus>,
    faults: Arc<FaultCounts>,
    /// The CPU that polls, or [`NO_CPU`]. It changes only under `inner`.
    cpu: Atomic<u32>,
    /// Whether its poller may run near that CPU, instead of on it.
    is_unbound: bool,
    // Events, for the poller to act on.
    low: Atomic<bool>,
    /// The level or its ceiling has changed, so the notice of running low must be asked for anew.
    rearm: Atomic<bool>,
    cq_failed: Atomic<bool>,
    srq_failed: Atomic<bool>,
    #[pin]
    poller: Mutex<Option<Poller<C>>>,
    #[pin]
    inner: SpinLock<SharedCqInner<C>>,
    #[pin]
    work: Work<Self>,
}

impl_has_work! {
    impl{C: QpOwner} HasWork<Self> for SharedCq<C> { self.work }
}

/// Room in a shared CQ for the whole flush of one queue pair. It must outlive that.
pub(super) struct CqReservation<C: QpOwner> {
    cq: Arc<SharedCq<C>>,
    demand: Demand,
}

impl<C: QpOwner> CqReservation<C> {
    pub(super) fn queues(&self) -> Result<Queues<C>> {
        self.cq.inner.lock().queues.clone().ok_or(ENODEV)
    }

    pub(super) fn cq(&self) -> &Arc<SharedCq<C>> {
        &self.cq
    }

    /// Undoes [`SharedCq::add_qp`]. Comes before the queue pair is destroyed and its key reused.
    pub(super) fn remove_qp(&self, key: usize) {
        let _member = self.cq.inner.lock().members.remove_node(&key);
    }

    /// Where the poller is now.
    pub(super) fn poll_mark(&self) -> PollMark {
        let Summary {
            polls, completions, ..
        } = self.cq.summary();

        PollMark { polls, completions }
    }

    /// Whether the poller has handled all that its queue held at `poll_mark`. If not, it is woken.
    pub(super) fn has_polled_past(&self, poll_mark: PollMark) -> bool {
        let inner = self.cq.inner.lock();
        // The poll that was under way then doesn't count, and a busy queue may never be empty.
        let polled = inner.emptied > poll_mark.polls + 1
            || inner.summary.completions - poll_mark.completions
                > u64::from(OVERFLOW_CQ_ENTRIES) + BATCH as u64;

        drop(inner);
        if !polled {
            work::wake(&self.cq);
        }
        polled
    }

    /// Promises the peer `more` buffers of the shared receive queue.
    pub(super) fn promise(&mut self, more: u32) {
        self.demand.buffers += more;
        self.cq
            .inner
            .lock()
            .summary
            .promise(more, self.demand.buffers);
        self.cq.level_changed();
    }

    /// Gives a buffer back to the shared receive queue.
    pub(super) fn recycle(&self, rx: Boxed<Rx<C>>) {
        self.cq.recycle(rx);
    }
}

impl<C: QpOwner> Drop for CqReservation<C> {
    fn drop(&mut self) {
        let mut inner = self.cq.inner.lock();

        inner.draining += self.demand.entries;
        inner.summary.conns -= 1;
        inner.summary.promised -= self.demand.buffers;
        if inner.summary.conns == 0 {
            inner.summary.largest_promise = 0;
        }
        self.cq.workqueues.cpu_loads.remove(self.cq.cpu(), 1);
        drop(inner);
        work::wake(&self.cq);
    }
}

impl<C: QpOwner> SharedCq<C> {
    /// A shared CQ that polls on or near `cpu`. Its queues hold it until it is
    /// [stopped](Self::stop).
    pub(super) fn start(
        around: &Surroundings,
        alloc: &AllocContext,
        cpu: Option<u32>,
        is_overflow: bool,
    ) -> Result<Arc<Self>> {
        let hca = &alloc.hca;
        let wanted = if is_overflow {
            OVERFLOW_CQ_ENTRIES
        } else {
            CQ_ENTRIES
        };
        let entries = wanted.min(hca.can.cq_entries);
        let srq_depth =
            (entries / SRQ_SHARE).min(hca.can.srq_depth) * u32::from(hca.shares_receives());
        let summary = Summary {
            capacity: entries - srq_depth,
            srq_level: SRQ_FLOOR.min(srq_depth),
            srq_depth,
            ..Summary::default()
        };
        let spares = Self::first_spares(alloc)?;
        let cq = mem::arc(pin_init!(Self {
            serial: walk::serial(),
            workqueues: around.workqueues.clone(),
            cpus: around.cpus.clone(),
            faults: around.faults.clone(),
            cpu: Atomic::new(cpu.unwrap_or(NO_CPU)),
            // A module has no way to keep an unbound work item off some CPUs.
            is_unbound: hca.quirks.completes_in_workers && around.cpus.is_whole_machine(),
            low: Atomic::new(false),
            rearm: Atomic::new(false),
            cq_failed: Atomic::new(false),
            srq_failed: Atomic::new(false),
            poller <- new_mutex!(None),
            inner <- new_spinlock!(SharedCqInner {
                queues: None,
                members: RBTree::new(),
                gathering: None,
                draining: 0,
                spares,
                fault: None,
                late_flushes: 0,
                starved: false,
                emptied: 0,
                seen: 0,
                summary,
            }),
            work <- new_work!("SharedCq::work"),
        }))?;

        let queues = Queues {
            cq: Cq::new(hca.device(), entries, cpu.unwrap_or(0), cq.clone())?,
            srq: (srq_depth > 0)
                .then(|| Srq::new(&hca.pd, srq_depth, cq.clone()))
                .transpose()?,
            alloc: alloc.clone(),
        };
        let (poller, gathering) = (Poller::new(queues.clone())?, Gathering::new(&cq)?);

        cq.refill(&queues)?;
        cq.inner.lock().queues = Some(queues);
        cq.inner.lock().gathering = Some(gathering);
        *cq.poller.lock() = Some(poller);
        // Its first run arms the completion queue.
        work::wake(&cq);
        Ok(cq)
    }

    /// Has the completions of the queue pair `key` go to `conn`, which holds a reservation here.
    pub(super) fn add_qp(&self, key: usize, conn: &Arc<C>) -> Result<(), Cause> {
        let node = mem::allocate(|| RBTreeNodeReservation::new(GFP_KERNEL))
            .map_err(|error| Cause::Local("joining a poller", error.to_errno()))?;
        let node = node.into_node(key, conn.clone());
        let mut inner = self.inner.lock();

        inner.members.insert(node);
        // It was not among those that were closed for that.
        inner
            .fault
            .map_or(Ok(()), |fault| Err(Cause::Adapter(fault)))
    }

    /// The CPU that it is meant to be polled on.
    pub(super) fn cpu(&self) -> Option<u32> {
        Some(self.cpu.load(Relaxed)).filter(|&cpu| cpu != NO_CPU)
    }

    /// Has `cpu` poll from now on. Its interrupt vector cannot follow.
    pub(super) fn move_to(&self, cpu: u32) {
        let (inner, loads) = (self.inner.lock(), &self.workqueues.cpu_loads);

        loads.remove(self.cpu(), inner.summary.conns);
        loads.add(Some(cpu), inner.summary.conns);
        self.cpu.store(cpu, Relaxed);
    }

    /// Waits for the poller, and destroys the queues. No reservation may be left.
    pub(super) fn stop(&self) {
        let poller = self.poller.lock().take();
        let mut inner = self.inner.lock();
        let rest = (
            inner.queues.take(),
            inner.spares.take_all(),
            inner.gathering.take(),
        );

        drop(inner);
        drop((poller, rest));
    }

    pub(super) fn load(&self) -> CqLoad {
        let summary = self.summary();

        CqLoad {
            cpu: self.cpu(),
            conns: summary.conns,
            free: match self.is_retired() {
                true => 0,
                false => summary.capacity - summary.taken,
            },
        }
    }

    pub(super) fn summary(&self) -> Summary {
        self.inner.lock().summary
    }

    /// Takes room for a connection, if that much is left.
    pub(super) fn reserve(self: &Arc<Self>, demand: Demand) -> Option<CqReservation<C>> {
        let mut inner = self.inner.lock();
        let summary = &mut inner.summary;
        let (level, could_grow) = (summary.srq_level, summary.srq_level < summary.srq_ceiling());

        summary.taken = summary
            .taken
            .checked_add(demand.entries)
            .filter(|&taken| taken <= summary.capacity)?;
        summary.conns += 1;
        summary.promise(demand.buffers, demand.buffers);
        self.workqueues.cpu_loads.add(self.cpu(), 1);

        let has_changed = summary.srq_level != level || !could_grow;
        drop(inner);

        if has_changed {
            self.level_changed();
        }
        Some(CqReservation {
            cq: self.clone(),
            demand,
        })
    }

    /// Called every second. Returns false if it has stopped, being retired and unused.
    pub(super) fn tick(self: &Arc<Self>) -> bool {
        if self.is_retired() && self.summary().conns == 0 {
            self.stop();
            return false;
        }
        // An empty receive queue brings no completion that would refill it.
        if self.inner.lock().starved {
            work::wake(self);
        }
        true
    }

    /// Shrinks if it was idle since the last call. Returns false if it has stopped, being unused.
    pub(super) fn trim(self: &Arc<Self>) -> bool {
        let mut inner = self.inner.lock();
        let Summary {
            conns,
            completions,
            srq_level,
            ..
        } = inner.summary;
        let busy =
            completions - core::mem::replace(&mut inner.seen, completions) > srq_level.into();

        if !busy {
            // The surplus goes as messages use it up.
            inner.summary.srq_level = inner.summary.srq_floor();
        }
        let has_changed = inner.summary.srq_level != srq_level;
        drop(inner);

        if has_changed {
            self.level_changed();
        }
        if conns == 0 && !busy {
            self.stop();
        }
        conns > 0 || busy
    }
}
