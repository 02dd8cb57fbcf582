// SPDX-License-Identifier: GPL-2.0

//! Choosing what to post, and taking it back when its send completes.
//!
//! Credits do not bound the send queue, because one transfer may take many RDMA writes. So the
//! caller says how much room there is, and a transfer that needs more takes several doorbells.
//!
//! To a peer that takes bundles, the small messages of one doorbell share a send. They come
//! together while the connection is plugged, [gathering](Engine::gather) or out of credits.

use super::{
    super::{
        checksum::Form,
        credits::{Queued, Source},
        health::{Cause, Stage, Violation},
        replies::Match,
        wire::{Flags, Kind, MsgHeader},
    },
    Engine, Packed, Queue, Rx, Tx, TxOp, INCONSISTENT,
};

/// The module parameters that posting follows. They may change at any time.
#[derive(Clone, Copy, Debug)]
pub struct PostParams {
    /// Whether we may send bundles.
    pub bundle: bool,
    /// The checksum that messages get.
    pub checksum: Option<Form>,
}

/// The state of the send queue, in work requests.
#[derive(Clone, Copy, Debug)]
pub struct SendRoom {
    /// How many more fit.
    pub free: u32,
    /// How many fit when it is empty.
    pub capacity: u32,
}

impl<T: Tx<R>, R: Rx> Engine<T, R> {
    /// Whether nothing holds its messages back but credits and the send queue.
    pub fn may_post(&self) -> bool {
        !self.is_plugged() && !self.gathering && self.timers.hold_sends_until.is_none()
    }

    /// Whether [`next_post`](Self::next_post) finds a tx, given room in the send queue.
    #[inline]
    pub fn has_next_post(&self) -> bool {
        self.may_post() && (!self.queues.invalidations.is_empty() || self.next_source().is_some())
    }

    /// The next tx for the send queue, if there is one. `work_requests` gives the most that a tx
    /// takes, its send included.
    ///
    /// A tx that comes [packed](super::TxState::packed) fits whole, with its bundle. Any other is
    /// an invalidation, or a transfer of which the caller posts as many writes as fit, and no send.
    pub fn next_post(
        &mut self,
        room: SendRoom,
        params: PostParams,
        work_requests: impl Fn(&T) -> u32,
    ) -> Result<Option<T>, Cause> {
        if !self.has_next_post() || room.free == 0 {
            return Ok(None);
        }
        if let Some(tx) = self.queues.invalidations.pop() {
            return Ok(Some(tx));
        }

        // A transfer may need more work requests than the send queue holds. It waits until it fits
        // or half the queue is free, since each instalment costs a doorbell and a completion.
        let fits = |tx: &T| match tx.state().op {
            TxOp::End(..) => work_requests(tx).min(room.capacity / 2) <= room.free,
            _ => work_requests(tx) <= room.free,
        };
        let Some((mut tx, source)) = self.take_next(fits) else {
            return Ok(None);
        };
        let Some(free) = room.free.checked_sub(work_requests(&tx)) else {
            return Ok(Some(tx));
        };

        let packed = self
            .pack(&mut tx, source, params)
            .and_then(|()| self.fill_bundle(&mut tx, free, params, work_requests));
        if let Err(cause) = packed {
            self.failed(tx, cause, Stage::Queued);
            return Err(cause);
        }
        Ok(Some(tx))
    }

    /// The caller posts all that it has taken, and has the last work request signalled.
    pub fn doorbell(&mut self, now: T::Time) {
        self.timers.last_sent = now;
    }

    /// The work requests of `head` and its bundle have succeeded. `repost` gets the buffers of the
    /// answers that came before this completion. Only for those is the clock `now` read.
    pub fn sent(
        &mut self,
        head: T,
        now: impl Fn() -> T::Time,
        mut repost: impl FnMut(R),
    ) -> Result<(), Cause> {
        let mut result = Ok(());

        for tx in head.unbundle() {
            result = result.and(self.sent_one(tx, &now, &mut repost));
        }
        result
    }

    fn sent_one(
        &mut self,
        mut tx: T,
        now: impl Fn() -> T::Time,
        repost: impl FnOnce(R),
    ) -> Result<(), Cause> {
        let (op, packed) = (tx.state().op, tx.state_mut().packed.take());

        if let (Some(kind), Some(_)) = (op.kind(), packed) {
            self.credits.sent(kind);
        }
        match (op, packed.map(|packed| packed.cookie)) {
            (TxOp::Noop, _) => self.queues.noops.push(tx),
            // Only some of its writes fitted.
            (TxOp::End(..), None) => self.queues.tx_nocred.push_front(tx),
            (_, Some(Some(cookie))) => match self.replies.sent(cookie, tx) {
                Match::Kept => {}
                Match::Joined(tx, rx) => {
                    let trusted = !self.invalidation_overtakes;

                    repost(
                        self.answered(tx, rx, now(), trusted)
                            .map_err(Cause::Protocol)?,
                    );
                }
                Match::Unmatched(tx) => {
                    self.failed(tx, INCONSISTENT, Stage::Answer);
                    return Err(INCONSISTENT);
                }
            },
            _ => self.queues.done.push(tx),
        }
        Ok(())
    }

    fn bundles(&self, params: PostParams) -> bool {
        params.bundle && self.features.have_agreed(Flags::BUNDLES)
    }

    #[inline]
    fn next_source(&self) -> Option<Source> {
        self.credits.next(Queued {
            answers: !self.queues.tx_nocred.is_empty(),
            requests: !self.queues.tx_queue.is_empty(),
        })
    }

    /// Takes the message that the credits allow next, if it `fits`.
    fn take_next(&mut self, fits: impl FnOnce(&T) -> bool) -> Option<(T, Source)> {
        let source = self.next_source()?;
        let queue = match source {
            Source::Answer => &mut self.queues.tx_nocred,
            Source::Noop => &mut self.queues.noops,
            Source::Request => &mut self.queues.tx_queue,
        };

        Some((queue.pop_if(fits)?, source))
    }

    /// Adds to `head` the messages that fit its buffer, and whose work requests fit in `free`.
    fn fill_bundle(
        &mut self,
        head: &mut T,
        mut free: u32,
        params: PostParams,
        work_requests: impl Fn(&T) -> u32,
    ) -> Result<(), Cause> {
        if !self.bundles(params) {
            return Ok(());
        }

        let most = head.buffer_size().min(self.features.bundle_size());
        let mut space = most.saturating_sub(head.size());
        while let Some((mut tx, source)) =
            self.take_next(|tx| !tx.is_large() && tx.size() <= space && work_requests(tx) <= free)
        {
            // It has no send of its own.
            free -= work_requests(&tx).saturating_sub(1);

            let packed = self.pack(&mut tx, source, params);
            space = space.saturating_sub(tx.size());
            head.bundle(tx);
            packed?;
        }
        Ok(())
    }

    /// Gives `tx` its cookie and its credits, and has it write its message.
    fn pack(&mut self, tx: &mut T, source: Source, params: PostParams) -> Result<(), Cause> {
        let cookie = match tx.state().op.kind() {
            Some(kind @ (Kind::PutReq | Kind::GetReq | Kind::PutAck)) => {
                let cookie = self.replies.open(kind);

                Some(cookie.ok_or(Cause::Protocol(Violation::Overdraft))?)
            }
            _ => None,
        };
        let notice = match source {
            Source::Noop => self.features.take(),
            _ => None,
        };
        let price = self.price_of_parts(tx);
        let written = match cookie {
            None if tx.state().parts > 0 => self.replies.unanswered_cookie(),
            _ => cookie.unwrap_or_default(),
        };

        self.pledged = self.pledged.saturating_sub(price);
        self.credits.spend(price);

        let header = MsgHeader {
            credits: self.credits.post(source),
            checksum: params.checksum,
            ..self.header
        };
        let size = tx.encode(&header, written, notice);

        tx.state_mut().packed = Some(Packed {
            cookie,
            size: size.ok_or(INCONSISTENT)?,
        });
        Ok(())
    }
}
