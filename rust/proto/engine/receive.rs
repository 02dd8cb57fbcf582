// SPDX-License-Identifier: GPL-2.0

//! What each message that arrives means.
//!
//! A request goes to the upper layer with its buffer. An answer is matched with its tx, which then
//! writes its data, invalidates its key or is done.

use super::{
    super::{
        credits::Release,
        eager,
        health::{Cause, Stage, Violation},
        replies::Match,
        transfer::{self, TransferMode},
        wire::{Body, Cookie, Kind, Message},
    },
    Engine, Queue, Rx, Tx, TxOp,
};

/// What the caller does with a buffer that it has shown to the engine.
pub enum Arrival<R> {
    /// Nothing. The engine keeps an answer until the send of its request completes, and a part
    /// until its request arrives.
    Kept,
    /// Reposts it.
    Repost(R),
    /// Reposts it, and calls [`Engine::should_unlink`] soon, as it held a notice.
    Notice(R),
    /// Gives the upper layer this request, which has this much payload with it.
    Deliver(R, TransferMode, usize),
}

impl<T: Tx<R>, R: Rx> Engine<T, R> {
    /// The message in `rx` has arrived. If it is well-formed, `observe` is told its type and the
    /// credits that it returns.
    pub fn received(
        &mut self,
        mut rx: R,
        now: T::Time,
        observe: impl FnOnce(Kind, u8),
    ) -> Result<Arrival<R>, Violation> {
        let Message { msg_header, body } =
            rx.parse(Some(&self.header)).map_err(Violation::Malformed)?;
        let kind = body.kind();

        observe(kind, msg_header.credits);
        self.credits
            .receive(self.counts_as(kind), msg_header.credits)?;
        self.timers.heard(now);

        let (header, mode, room) = match body {
            Body::Immediate(header, payload) => (header, TransferMode::Immediate, payload.len()),
            Body::PutReq(header, _) => (header, TransferMode::Put, 0),
            Body::GetReq(header, ..) => (header, TransferMode::Get, 0),
            Body::Part(..) => return self.keep_part(rx, now).map(|()| Arrival::Kept),
            Body::Eager(header, cookie, tail) | Body::EagerReq(header, cookie, tail) => {
                let len = self.check_eager(kind, header, tail)?;
                let mode = match kind {
                    Kind::Eager => TransferMode::Immediate,
                    _ => TransferMode::Put,
                };

                if !self.attach_parts(&mut rx, cookie, eager::parts(len), now) {
                    return Err(Violation::Eager(kind));
                }
                return Ok(Arrival::Deliver(rx, mode, len));
            }
            Body::PutAck { source, .. } => return self.answer_arrived(source, kind, rx, now),
            Body::PutNak(end) | Body::PutDone(end) | Body::GetDone(end) => {
                return self.answer_arrived(end.cookie, kind, rx, now)
            }
            Body::Noop(notice) => {
                self.credits.release(Release::Noop);
                let Some(notice) = notice else {
                    return Ok(Arrival::Repost(rx));
                };

                self.features.receive(notice);
                self.announce_features();
                return Ok(Arrival::Notice(rx));
            }
            // Parsing has refused these.
            Body::ConnReq(_) | Body::ConnAck(_) => return Ok(Arrival::Repost(rx)),
        };
        let payload = mode.check(header, room)?;

        Ok(Arrival::Deliver(rx, mode, payload))
    }

    fn answer_arrived(
        &mut self,
        cookie: Cookie,
        kind: Kind,
        rx: R,
        now: T::Time,
    ) -> Result<Arrival<R>, Violation> {
        match self.replies.answer(cookie, kind, rx) {
            Match::Kept => Ok(Arrival::Kept),
            Match::Joined(tx, rx) => self.answered(tx, rx, now, true).map(Arrival::Repost),
            Match::Unmatched(_) => Err(Violation::Cookie(kind)),
        }
    }

    /// Goes on with `tx`, now that both its send and its answer `rx` are in. Returns `rx`, to be
    /// reposted. For `trusted`, see [`Tx::key_survives`].
    pub(super) fn answered(
        &mut self,
        mut tx: T,
        mut rx: R,
        now: T::Time,
        trusted: bool,
    ) -> Result<R, Violation> {
        match apply_answer(&mut tx, &rx) {
            Ok(release) => self.released(release),
            Err(violation) => {
                self.failed(tx, Cause::Protocol(violation), Stage::Answer);
                return Err(violation);
            }
        }

        // The peer must not be able to write to pages that the upper layer has back.
        if tx.key_survives(&mut rx, trusted) && self.local_invalidation {
            tx.state_mut().op = TxOp::Invalidate;
        }
        tx.state_mut().since = now;
        match tx.state().op {
            TxOp::End(..) => self.queues.tx_nocred.push(tx),
            TxOp::Invalidate => self.queues.invalidations.push(tx),
            _ => self.queues.done.push(tx),
        }
        Ok(rx)
    }
}

/// Gives `tx` the writes or the status that the answer in `rx` calls for.
fn apply_answer<T: Tx<R>, R: Rx>(tx: &mut T, rx: &R) -> Result<Release, Violation> {
    let body = rx.parse(None).map_err(Violation::Malformed)?.body;

    match body {
        Body::PutAck { sink, memory, .. } => {
            tx.state_mut().parts = 0;
            tx.write_put(sink, &memory);
        }
        Body::PutNak(end) if tx.state().parts > 0 => {
            tx.state_mut().status = transfer::conclude(Kind::EagerReq, end.status, tx.data_len())?;
        }
        Body::PutNak(end) | Body::PutDone(end) | Body::GetDone(end) => {
            tx.state_mut().status = transfer::conclude(body.kind(), end.status, tx.data_len())?;
        }
        _ => return Err(Violation::Cookie(body.kind())),
    }
    Ok(match body {
        Body::PutDone(_) => Release::PutDone,
        _ => Release::Answer,
    })
}
