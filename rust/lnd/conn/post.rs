// SPDX-License-Identifier: GPL-2.0

//! The send queue's side of a channel: posting what the engine chooses, and telling it what has
//! completed.
//!
//! All that may be posted goes with one doorbell. Only its last work request is signalled, and the
//! last of each large transfer.

use super::{
    channel::Channel,
    compose::{self, PostContext},
    Conn, ConnOwner, RxBox, TxBox,
};
use crate::{
    lnd::{fifo::Queue, tx::Tx},
    os::{params, time::Time, trace},
    proto::{
        engine::{self, PostParams, SendRoom, TxOp, INCONSISTENT},
        gather::Due,
        health::{Cause, Stage},
    },
    rdma::{Memory, SendStatus},
};
use kernel::sync::Arc;

/// How far a message had come whose work requests ended with `status`.
pub(super) fn stage_of(status: SendStatus) -> Stage {
    match status {
        SendStatus::Failed(_) => Stage::Flushed,
        SendStatus::Done | SendStatus::Refused(_) | SendStatus::Abandoned => Stage::Sending,
    }
}

/// Traces the end of the post of `head`, once for each message in it.
pub(super) fn trace_completion<M: Memory>(conn: u64, head: &Tx<M>, status: SendStatus) {
    for _ in 0..=head.bundled.len() {
        trace::completion(conn, head.post_id, status);
    }
}

impl<O: ConnOwner> Channel<O> {
    /// Leaves the posting of `tx` to the poller, if it is worth waiting for others to join it.
    pub(super) fn gather(&mut self, conn: &Arc<Conn<O>>, tx: &TxBox<O>) {
        let is_large = engine::Tx::<RxBox<O>>::is_large(tx);

        self.activity.has_bulk |= is_large;
        if is_large || params::bundle() == 0 {
            return;
        }

        let sends = self.engine.credits().sends();
        match self.gatherer.queued(|| Time::now().as_nanos(), sends) {
            Due::Now => self.engine.stop_gathering(),
            Due::Within(wait) if self.engine.may_post() => {
                let cq = self.qp.reservation.cq();

                if cq.flush_by(conn, Time::now().after_nanos(wait)) {
                    self.engine.gather();
                }
            }
            _ => {}
        }
    }

    /// Reposts its buffers, and then posts what the engine allows, unless it is plugged. Most calls
    /// find it plugged, gathering or with nothing to post, so that much is inline.
    #[inline(always)]
    pub(super) fn post(&mut self) -> Result<(), Cause> {
        if self.engine.is_plugged() {
            return Ok(());
        }
        self.qp.post_receives()?;
        if self.engine.has_next_post() {
            return self.post_sends();
        }
        if self.engine.may_post() {
            self.note_stall();
        }
        Ok(())
    }

    fn post_sends(&mut self) -> Result<(), Cause> {
        let params = PostParams {
            bundle: params::bundle() != 0,
            checksum: super::checksum(),
        };
        let mut added = false;
        let result = loop {
            match self.add_next(params) {
                Ok(true) => added = true,
                Ok(false) => break Ok(()),
                Err(cause) => break Err(cause),
            }
            if !self.engine.has_next_post() {
                break Ok(());
            }
        };

        self.note_stall();
        if added {
            self.ring_doorbell()?;
        }
        result
    }

    /// Adds the engine's next tx to the send queue. Returns whether there was one.
    fn add_next(&mut self, params: PostParams) -> Result<bool, Cause> {
        let mut sends = self.qp.pair.sends();
        let costs = sends.costs();
        let room = SendRoom {
            free: sends.room(),
            capacity: sends.capacity(),
        };
        let Some(mut tx) = self
            .engine
            .next_post(room, params, |tx| tx.work_requests(costs))?
        else {
            return Ok(false);
        };

        let context = PostContext {
            conn: self.conn,
            id: sends.next_number(),
            invalidates: self.engine.invalidates(),
            counters: &mut self.counters,
        };
        // A NOOP was never queued, so its deadline runs from now.
        let since = |tx: &TxBox<O>| match tx.state.op {
            TxOp::Noop => Time::now(),
            _ => tx.state.since,
        };
        let since = tx.bundled.items().map(since).fold(since(&tx), Time::min);
        let is_signalled = engine::Tx::<RxBox<O>>::is_signalled(&tx);

        tx.post_id = context.id;
        if let Err(tx) = sends.add(tx, since, |tx, wrs| compose::build(tx, wrs, context)) {
            // The engine saw room for it.
            self.engine.failed(tx, INCONSISTENT, Stage::Queued);
            return Err(INCONSISTENT);
        }
        if is_signalled {
            sends.signal();
        }
        Ok(true)
    }

    fn ring_doorbell(&mut self) -> Result<(), Cause> {
        let now = Time::now();

        self.trace_credits();
        self.engine.doorbell(now);

        let mut sends = self.qp.pair.sends();
        #[cfg(ko2iblnd_test)]
        let signalled = !params::take_unsignalled();
        #[cfg(not(ko2iblnd_test))]
        let signalled = true;

        if signalled {
            sends.signal();
        }
        let posted = sends.post_send();

        self.gatherer.doorbell(now.as_nanos(), sends.totals().1);
        posted.map_err(|error| Cause::Local("posting a send", error.to_errno()))
    }

    /// Gives the engine the messages that the send queue has finished with. `cause` is why the
    /// connection is closing, if it is.
    pub(super) fn collect(&mut self, cause: Option<Cause>) -> Result<(), Cause> {
        let (mut result, retired) = (Ok(()), self.qp.pair.sends().retired());

        self.gatherer.completed(|| Time::now().as_nanos(), retired);
        while let Some((tx, status)) = self.qp.pair.sends().collect() {
            result = result.and(self.completed(tx, status, cause.or(result.err())));
        }
        result
    }

    fn completed(
        &mut self,
        tx: TxBox<O>,
        status: SendStatus,
        cause: Option<Cause>,
    ) -> Result<(), Cause> {
        trace_completion(self.conn, &tx, status);

        let blamed = match status {
            SendStatus::Done => return self.engine.sent(tx, Time::now, |rx| self.qp.recycle(rx)),
            SendStatus::Failed(error) => self.qp.blame(error),
            SendStatus::Refused(error) => Cause::Local("posting a send", error.to_errno()),
            SendStatus::Abandoned => Cause::QueueError,
        };
        self.engine
            .failed(tx, cause.unwrap_or(blamed), stage_of(status));
        Err(blamed)
    }

    fn trace_credits(&self) {
        let credits = self.engine.credits();

        trace::credits(
            self.conn,
            credits.credits(),
            credits.reserved(),
            credits.outstanding(),
            self.stalled_since.is_some(),
        );
    }

    fn note_stall(&mut self) {
        match (self.engine.is_stalled(), self.stalled_since) {
            (true, None) => {
                self.stalled_since = Some(Time::now());
                self.counters.stalls += 1;
                self.trace_credits();
            }
            (false, Some(since)) => {
                self.stalled_since = None;
                self.counters.stalled_us += Time::now().nanos_since(since) / 1000;
            }
            _ => {}
        }
    }
}
