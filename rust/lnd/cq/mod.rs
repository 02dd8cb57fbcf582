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
mod poller;

use self::poller::Poller;
use super::{
    fifo::{Boxed, Fifo},
    hca::AllocContext,
    rx::Rx,
    walk,
    workqueues::Workqueues,
};
use crate::{
    os::{mem, work},
    proto::placement::CqLoad,
    rdma::{Completion, Cq, Srq, WcError},
};
use kernel::{
    impl_has_work, new_mutex, new_spinlock, new_work,
    prelude::*,
    rbtree::{RBTree, RBTreeNodeReservation},
    sync::{atomic::Atomic, Arc, Mutex, SpinLock},
    workqueue::Work,
};

/// The entries of a completion queue. A shared CQ that is made because others are full gets more,
/// so that its receive buffers serve more connections.
const CQ_ENTRIES: u32 = 8191;
const OVERFLOW_CQ_ENTRIES: u32 = 32767;
/// The completions of one poll, and so of one doorbell per connection.
const BATCH: usize = 64;
/// The fewest and the most buffers that a shared receive queue is filled to.
const SRQ_FLOOR: u32 = 64;
const SRQ_DEPTH: u32 = 1023;

/// The owner of a queue pair, as its poller sees it. These may sleep.
pub(crate) trait QpOwner: Send + Sync + Sized + 'static {
    /// Keeps other threads from posting until [`unplug`](Self::unplug) does it for them.
    fn plug(&self);

    fn unplug(self: &Arc<Self>);

    /// Handles a completion of its send queue, or of its own receive queue.
    fn complete(self: &Arc<Self>, completion: Completion<'_>);

    /// Handles a buffer that a receive queue has given back. The caller has plugged the queue pair.
    fn receive(self: &Arc<Self>, rx: Boxed<Rx<Self>>, status: Result<(), WcError>);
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
    pub(super) srq_low: u64,
    pub(super) wakeups: u64,
    pub(super) polls: u64,
    pub(super) completions: u64,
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
    /// Taken entries of destroyed queue pairs, whose completions may not all have been polled.
    draining: u32,
    /// Buffers for the shared receive queue, and for messages that are copied out of bundles.
    spares: Fifo<Rx<C>>,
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
    pub(super) cpu: Option<u32>,
    /// Whether its poller may run near that CPU, instead of on it.
    is_unbound: bool,
    srq_depth: u32,
    low: Atomic<bool>,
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
    entries: u32,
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

    /// Gives a buffer back to the shared receive queue.
    pub(super) fn recycle(&self, rx: Boxed<Rx<C>>) {
        self.cq.recycle(rx);
    }
}

impl<C: QpOwner> Drop for CqReservation<C> {
    fn drop(&mut self) {
        let mut inner = self.cq.inner.lock();

        inner.draining += self.entries;
        inner.summary.conns -= 1;
        drop(inner);
        work::wake(&self.cq);
    }
}

impl<C: QpOwner> SharedCq<C> {
    /// A shared CQ that polls on or near `cpu`. Its queues hold it until it is
    /// [stopped](Self::stop).
    pub(super) fn start(
        workqueues: &Workqueues,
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
            SRQ_DEPTH.min(hca.can.srq_depth).min(entries / 2) * u32::from(hca.shares_receives());
        let summary = Summary {
            capacity: entries - srq_depth,
            srq_level: SRQ_FLOOR.min(srq_depth),
            ..Summary::default()
        };
        let spares = Self::first_spares(alloc)?;
        let cq = mem::arc(pin_init!(Self {
            serial: walk::serial(),
            workqueues: workqueues.clone(),
            cpu,
            is_unbound: hca.quirks.completes_in_workers,
            srq_depth,
            low: Atomic::new(false),
            poller <- new_mutex!(None),
            inner <- new_spinlock!(SharedCqInner {
                queues: None,
                members: RBTree::new(),
                draining: 0,
                spares,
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
        let poller = Poller::new(queues.clone())?;

        cq.refill(&queues)?;
        cq.watch_level(&queues);
        cq.inner.lock().queues = Some(queues);
        *cq.poller.lock() = Some(poller);
        // Its first run arms the completion queue.
        work::wake(&cq);
        Ok(cq)
    }

    /// Has the completions of the queue pair `key` go to `conn`, which holds a reservation here.
    pub(super) fn add_qp(&self, key: usize, conn: &Arc<C>) -> Result {
        let node = mem::allocate(|| RBTreeNodeReservation::new(GFP_KERNEL))?;
        let node = node.into_node(key, conn.clone());

        self.inner.lock().members.insert(node);
        Ok(())
    }

    /// Waits for the poller, and destroys the queues. No reservation may be left.
    pub(super) fn stop(&self) {
        let poller = self.poller.lock().take();
        let mut inner = self.inner.lock();
        let rest = (inner.queues.take(), inner.spares.take_all());

        drop(inner);
        drop((poller, rest));
    }

    pub(super) fn load(&self) -> CqLoad {
        let Summary {
            capacity, taken, ..
        } = self.summary();

        CqLoad {
            taken,
            free: capacity - taken,
        }
    }

    pub(super) fn summary(&self) -> Summary {
        self.inner.lock().summary
    }

    /// Takes `entries` of the completion queue, if that many are left.
    pub(super) fn reserve(self: &Arc<Self>, entries: u32) -> Option<CqReservation<C>> {
        let summary = &mut self.inner.lock().summary;

        summary.taken = summary
            .taken
            .checked_add(entries)
            .filter(|&taken| taken <= summary.capacity)?;
        summary.conns += 1;
        Some(CqReservation {
            cq: self.clone(),
            entries,
        })
    }

    /// Called every second. An empty receive queue brings no completion that would refill it.
    pub(super) fn tick(self: &Arc<Self>) {
        if self.inner.lock().starved {
            work::wake(self);
        }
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
            inner.summary.srq_level = SRQ_FLOOR.min(self.srq_depth);
        }
        let queues = inner
            .queues
            .clone()
            .filter(|_| inner.summary.srq_level != srq_level);
        drop(inner);

        if let Some(queues) = queues {
            self.watch_level(&queues);
        }
        if conns == 0 && !busy {
            self.stop();
        }
        conns > 0 || busy
    }
}
