// SPDX-License-Identifier: GPL-2.0

//! Posting what is queued: as much as credits and the send queue allow, with one doorbell, and
//! with only the last request signalled.
//!
//! To a peer that takes bundles, small messages also share a send, as *bundled messages* of the
//! first. They gather by waiting for the completion of the doorbell before, so one that is alone
//! never waits.

use super::{
    super::{
        fifo::Boxed,
        tx::{Tx, TxOp},
        Upper,
    },
    channel::{Channel, INCONSISTENT},
    compose::{self, PostContext},
};
use crate::{
    os::{params, time::Time, trace},
    proto::{
        credits::{Queued, Source},
        health::{Cause, Stage, Violation},
        wire::{Kind, MsgHeader, Notice},
    },
    rdma::Costs,
};

impl<U: Upper> Channel<U> {
    pub(super) fn post(&mut self) -> Result<(), Cause> {
        self.post_receives()?;
        if self.hold_sends_until.is_some() || self.corked {
            return Ok(());
        }

        while !self.unreserved.is_empty() && self.flow.reserve() {
            self.unreserved
                .pop()
                .into_iter()
                .for_each(|tx| self.requests.push(tx));
        }
        if self.features.is_due() {
            self.flow.want_noop();
        }

        let mut staged = false;
        let result = loop {
            match self.stage_next() {
                Ok(true) => staged = true,
                Ok(false) => break Ok(()),
                Err(cause) => break Err(cause),
            }
        };

        self.note_stall();
        match staged {
            true => self.post_send().and(result),
            false => result,
        }
    }

    fn bundles(&self) -> bool {
        self.features.have_agreed(Notice::BUNDLES) && params::bundle() != 0
    }

    fn post_send(&mut self) -> Result<(), Cause> {
        self.trace_credits();
        (self.last_sent, self.corked) = (Time::now(), self.bundles());

        let mut sends = self.qp.sends();
        #[cfg(ko2iblnd_test)]
        if params::take_unsignalled() {
            return sends.post_send().map_err(|_| INCONSISTENT);
        }
        sends.signal();
        sends
            .post_send()
            .map_err(|error| Cause::Local("posting a send", error.to_errno()))
    }

    /// Takes the next message that may be posted, if it `fits`.
    fn take(&mut self, fits: impl FnOnce(&Tx<U>) -> bool) -> Option<(Boxed<Tx<U>>, Source)> {
        let source = self.flow.next(Queued {
            answers: !self.answers.is_empty(),
            requests: !self.requests.is_empty(),
        })?;
        let queue = match source {
            Source::Answer => &mut self.answers,
            Source::Noop => &mut self.noops,
            Source::Request => &mut self.requests,
        };

        fits(queue.front()?).then(|| Some((queue.pop()?, source)))?
    }

    /// Stages an invalidation, or one send and what goes before it. Returns whether there was any.
    fn stage_next(&mut self) -> Result<bool, Cause> {
        let sends = self.qp.sends();
        let (room, half, costs) = (sends.room(), sends.capacity() / 2, sends.costs());

        if let Some(tx) = (room > 0).then(|| self.invalidations.pop()).flatten() {
            return self.add(tx).map(|()| true);
        }
        // A long transfer goes in parts, but not in crumbs.
        let Some((mut tx, source)) = self.take(|tx| tx.slots(costs).min(half) <= room) else {
            return Ok(false);
        };

        // Otherwise only some of its writes fit, and the rest follows when they have completed.
        if let Some(room) = room.checked_sub(tx.slots(costs)) {
            let packed = self
                .pack(&mut tx, source)
                .and_then(|()| self.fill_bundle(&mut tx, room, costs));

            if let Err(cause) = packed {
                Tx::with_bundled(tx).for_each(|tx| self.abort(tx, cause, Stage::Queued));
                return Err(cause);
            }
        }
        self.add(tx).map(|()| true)
    }

    /// Adds to `head` the messages that fit its buffer, and whose own requests fit in `room`.
    fn fill_bundle(&mut self, head: &mut Tx<U>, mut room: u32, costs: Costs) -> Result<(), Cause> {
        let mut space = head.buffer.bytes().len().saturating_sub(head.size());

        while self.bundles() {
            let fits = |tx: &Tx<U>| !tx.is_large() && tx.size() <= space && tx.slots(costs) <= room;
            let Some((mut member, source)) = self.take(fits) else {
                break;
            };

            // It has no send of its own.
            room -= member.slots(costs) - 1;
            let packed = self.pack(&mut member, source);
            space = space.saturating_sub(member.size());
            head.bundled.push(member);
            packed?;
            self.counters.bundled += 1;
        }
        Ok(())
    }

    /// Gives `tx` its cookie and its credits, and writes its message.
    fn pack(&mut self, tx: &mut Tx<U>, source: Source) -> Result<(), Cause> {
        let opens = match tx.op {
            TxOp::PutReq(_) => Some(Kind::PutReq),
            TxOp::GetReq(_) => Some(Kind::GetReq),
            TxOp::PutAck(_) => Some(Kind::PutAck),
            _ => None,
        };
        let overdraft = Cause::Protocol(Violation::Overdraft);
        let cookie = opens
            .map(|kind| self.replies.open(kind).ok_or(overdraft))
            .transpose()?;
        let mut notice = None;

        if source == Source::Noop {
            (tx.since, notice) = (Time::now(), self.features.take());
            self.counters.noops_sent += 1;
        }
        let msg_header = MsgHeader {
            credits: self.flow.post(source),
            checksum: super::checksum(),
            ..self.msg_header
        };

        compose::encode(tx, &msg_header, cookie, notice).ok_or(INCONSISTENT)
    }

    fn add(&mut self, mut tx: Boxed<Tx<U>>) -> Result<(), Cause> {
        let mut sends = self.qp.sends();
        let context = PostContext {
            conn: self.conn,
            id: sends.next_number(),
            invalidates: self.features.peer_says(Notice::REMOTE_INVALIDATE),
            counters: &mut self.counters,
        };

        let bundled = tx.bundled.items().map(|member| member.since);
        let since = bundled.fold(tx.since, Time::min);

        tx.post_id = context.id;
        // The caller saw room for it.
        sends
            .add(tx, since, |tx, requests| {
                compose::build(tx, requests, context)
            })
            .map_err(|tx| {
                Tx::with_bundled(tx).for_each(|tx| self.abort(tx, INCONSISTENT, Stage::Queued));
                INCONSISTENT
            })
    }

    fn trace_credits(&self) {
        let (flow, stalled) = (&self.flow, self.stalled_since.is_some());

        trace::credits(
            self.conn,
            flow.credits(),
            flow.reserved(),
            flow.outstanding(),
            stalled,
        );
    }

    fn note_stall(&mut self) {
        let stalled = !self.requests.is_empty() && self.flow.is_starved();

        match (stalled, self.stalled_since) {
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
