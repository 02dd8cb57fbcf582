// SPDX-License-Identifier: GPL-2.0

//! Connections whose small messages [gather](crate::proto::gather) for one doorbell.
//!
//! A sender lists such a connection, and the poller flushes it in its next run. A completion on any
//! connection brings that about, or else an alarm. The same alarm ends the poller's
//! [pauses](crate::proto::moderation).

use super::{QpOwner, SharedCq, BATCH};
use crate::os::{alarm::Alarm, mem, time::Time};
use kernel::{prelude::*, sync::Arc};

/// A list of connections, which has room for a batch of them.
pub(super) type Conns<C> = KVec<Arc<C>>;

pub(super) fn no_conns<C>() -> Result<Conns<C>> {
    mem::allocate(|| KVec::with_capacity(BATCH, GFP_KERNEL))
}

/// It is under the spinlock of its shared CQ.
pub(super) struct Gathering<C: QpOwner> {
    conns: Conns<C>,
    alarm: Alarm<SharedCq<C>>,
    /// When the alarm rings, if it is set.
    due: Option<Time>,
}

impl<C: QpOwner> Gathering<C> {
    pub(super) fn new(cq: &Arc<SharedCq<C>>) -> Result<Self> {
        Ok(Self {
            conns: no_conns()?,
            alarm: Alarm::new(cq.clone())?,
            due: None,
        })
    }

    /// Has the poller run by `when`.
    fn wake_by(&mut self, when: Time) {
        if self.due.is_none_or(|due| when < due) {
            self.due = Some(when);
            self.alarm.set(when);
        }
    }

    /// Moves its connections to `empty`, for the poller to flush.
    pub(super) fn hand_over(&mut self, empty: &mut Conns<C>) {
        if self.due.take().is_some() {
            self.alarm.cancel();
            core::mem::swap(&mut self.conns, empty);
        }
    }
}

impl<C: QpOwner> SharedCq<C> {
    /// Has the poller flush `conn` by `when`. Returns false if it will not.
    pub(in crate::lnd) fn flush_by(&self, conn: &Arc<C>, when: Time) -> bool {
        let mut inner = self.inner.lock();
        let Some(gathering) = &mut inner.gathering else {
            return false;
        };

        if gathering.conns.push_within_capacity(conn.clone()).is_err() {
            return false;
        }
        gathering.wake_by(when);
        true
    }

    /// Has the poller run by `when`, though its completion queue is not armed.
    pub(super) fn pause_until(&self, when: Time) {
        let inner = &mut *self.inner.lock();

        inner.summary.pauses += 1;
        if let Some(gathering) = &mut inner.gathering {
            gathering.wake_by(when);
        }
    }
}
