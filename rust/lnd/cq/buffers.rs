// SPDX-License-Identifier: GPL-2.0

//! A shared CQ's receive buffers: its spares, and keeping its shared receive queue filled.

use super::{QpOwner, Queues, SharedCq, BATCH};
use crate::{
    lnd::{
        fifo::{Boxed, Fifo, Queue},
        hca::AllocContext,
        rx::Rx,
    },
    os::{fault, task, work},
    proto::health::Fault,
    rdma::SrqHandler,
};
use kernel::{
    prelude::*,
    sync::{
        atomic::{Full, Relaxed},
        Arc,
    },
};

/// How many buffers must be missing from a shared receive queue to be worth a doorbell.
const REFILL_STEP: usize = 8;
/// The spares that refilling leaves, so that bundles can be taken apart when memory is short.
const RESERVE: usize = 32;

impl<C: QpOwner> SharedCq<C> {
    /// The spares that a shared CQ starts with.
    pub(super) fn first_spares(alloc: &AllocContext) -> Result<Fifo<Rx<C>>> {
        Fifo::filled(RESERVE, || Rx::new(alloc))
    }

    /// A buffer that no queue has. May sleep.
    pub(in crate::lnd) fn spare(&self) -> Result<Boxed<Rx<C>>> {
        task::might_sleep();
        fault::check(ENOMEM)?;
        let mut inner = self.inner.lock();

        if let Some(rx) = inner.spares.pop() {
            return Ok(rx);
        }
        let alloc = inner.queues.as_ref().ok_or(ENODEV)?.alloc.clone();
        drop(inner);
        Rx::new(&alloc)
    }

    pub(super) fn recycle(&self, rx: Boxed<Rx<C>>) {
        let mut inner = self.inner.lock();

        // What the upper layer held for long has been replaced, and would only pile up here.
        if inner.queues.is_some() && inner.spares.len() < RESERVE + BATCH {
            inner.spares.push_front(rx);
        }
    }

    /// Fills the shared receive queue to its level. Buffers that the upper layer holds are
    /// replaced, so that no peer can starve the others.
    pub(super) fn refill(&self, queues: &Queues<C>) -> Result {
        let Some(srq) = &queues.srq else {
            return Ok(());
        };
        let posted = srq.count();
        let mut inner = self.inner.lock();
        let level = inner.summary.srq_level as usize;
        let with_lost = (level + inner.late_flushes as usize).min(inner.summary.srq_depth as usize);
        let missing = with_lost.saturating_sub(posted);

        if missing < REFILL_STEP.min(level / 4) || inner.fault.is_some() {
            return Ok(());
        }

        let surplus = inner.spares.len().saturating_sub(RESERVE);
        let mut buffers = Fifo::default();

        for rx in inner.spares.by_ref().take(missing.min(surplus)) {
            buffers.push(rx);
        }
        drop(inner);

        let made = (buffers.len()..missing)
            .try_for_each(|_| Rx::new(&queues.alloc).map(|rx| buffers.push(rx)));
        srq.post(buffers).and(made)
    }

    /// Has the poller fill the shared receive queue, and only then watch its new level.
    pub(super) fn level_changed(self: &Arc<Self>) {
        self.rearm.store(true, Relaxed);
        work::wake(self);
    }

    /// Asks for notice when the shared receive queue runs low, unless it can't be raised anyway.
    fn watch_level(&self, queues: &Queues<C>) {
        let summary = self.summary();
        let level = summary.srq_level;

        if let Some(srq) = queues
            .srq
            .as_ref()
            .filter(|_| level < summary.srq_ceiling())
        {
            // Without the notice it stays at this level, and RNR retries cover the bursts.
            let _ = srq.arm(level / 4);
        }
    }

    pub(super) fn replenish(&self, queues: &Queues<C>) -> Result {
        let low = self.low.load(Relaxed) && self.low.xchg(false, Full);
        let rearm = self.rearm.load(Relaxed) && self.rearm.xchg(false, Full);

        if low {
            let summary = &mut self.inner.lock().summary;

            summary.srq_level = (summary.srq_level * 2).min(summary.srq_ceiling());
            summary.srq_low += 1;
        }
        let result = self.refill(queues);
        if low || rearm {
            self.watch_level(queues);
        }
        result
    }
}

impl<C: QpOwner> SrqHandler for SharedCq<C> {
    fn running_low(this: &Arc<Self>) {
        this.low.store(true, Relaxed);
        work::wake(this);
    }

    fn srq_failed(this: &Arc<Self>) {
        this.report(Fault::Srq);
    }
}
