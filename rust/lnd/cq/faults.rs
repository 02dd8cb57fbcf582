// SPDX-License-Identifier: GPL-2.0

//! A shared CQ that can no longer be trusted.
//!
//! It is *retired*: it gets no more connections, and is stopped when its last one has gone. If one
//! of its queues has failed, its connections are closed too.

use super::{QpOwner, SharedCq};
use crate::{
    lnd::walk,
    os::{log, work},
    proto::health::{Cause, Fault},
};
use kernel::sync::{atomic::Relaxed, Arc};

/// How many queue pairs may have taken a shared buffer with them before a shared CQ is retired.
/// Until then the buffers are replaced, since the events are only late when many close at once.
const MAX_LATE_FLUSHES: u32 = 16;

impl<C: QpOwner> SharedCq<C> {
    /// Takes note of a fatal event. Any context may call this.
    pub(super) fn report(self: &Arc<Self>, fault: Fault) {
        match fault {
            Fault::Srq => self.srq_failed.store(true, Relaxed),
            _ => self.cq_failed.store(true, Relaxed),
        }
        work::wake(self);
    }

    fn reported(&self) -> Option<Fault> {
        if self.cq_failed.load(Relaxed) {
            return Some(Fault::Cq);
        }
        self.srq_failed.load(Relaxed).then_some(Fault::Srq)
    }

    /// Acts on what was reported, once. Only for the poller.
    #[inline]
    pub(super) fn check_faults(&self) {
        if let Some(fault) = self.reported() {
            self.fail(fault);
        }
    }

    #[cold]
    fn fail(&self, fault: Fault) {
        let mut inner = self.inner.lock();

        if inner.fault.is_some() {
            return;
        }
        inner.fault = Some(fault);
        let conns = inner.summary.conns;
        drop(inner);

        log::problem!("{fault}: closing its {conns} connections");
        self.faults.count(fault);
        let members = walk::by_key(|from| {
            let inner = self.inner.lock();
            let cursor = inner.members.cursor_lower_bound(&(from as usize))?;
            let (key, conn) = cursor.current();

            Some((*key as u64, conn.clone()))
        });
        for conn in members {
            conn.abort(Cause::Adapter(fault));
        }
    }

    /// What has failed, of its queues and their device. No flush can be waited for then.
    pub(in crate::lnd) fn fault(&self) -> Option<Fault> {
        let inner = self.inner.lock();
        let is_broken = inner
            .queues
            .as_ref()
            .is_some_and(|it| it.alloc.hca.is_broken());

        self.reported().or(is_broken.then_some(Fault::Device))
    }

    /// A queue pair is being destroyed without having said that it takes no more shared buffers.
    pub(in crate::lnd) fn note_late_flush(&self) {
        self.inner.lock().late_flushes += 1;
        self.faults.count_late_flush();
    }

    pub(super) fn is_retired(&self) -> bool {
        let inner = self.inner.lock();

        inner.fault.is_some() || inner.late_flushes >= MAX_LATE_FLUSHES
    }
}
