// SPDX-License-Identifier: GPL-2.0

//! What a connection does with a completion, and with each message that arrives.

use super::{
    super::{
        fifo::Boxed,
        incoming::{Incoming, Rx},
        tx::{Tx, TxOp},
        Upper,
    },
    channel::{Channel, INCONSISTENT},
    Conn, State,
};
use crate::{
    os::{time::Time, trace},
    proto::{
        cm::{Event, State as Phase},
        credits::{self, Release},
        health::{Cause, Stage, Violation},
        replies::Match,
        transfer::{self, TransferMode},
        wire::{Body, Cookie, Kind, LnetHeader, Message},
    },
    rdma::{Completion, WcError},
};
use kernel::{error::Result, sync::Arc};

/// What is left to do about a message once the lock is dropped.
enum RxAction<U: Upper> {
    Nothing,
    /// Give the upper layer this request, whose buffer holds this much payload.
    Parse(Boxed<Rx<U>>, LnetHeader, TransferMode, usize),
    /// Have the work item look at the handshake.
    Early,
    /// Have the work item look at the peer's notice.
    Notice,
}

impl<U: Upper> Conn<U> {
    /// Handles a completion of its send queue, or of its own receive queue.
    pub(in super::super) fn complete(self: &Arc<Self>, completion: Completion<'_>) {
        let (status, is_receive) = (completion.status(), completion.is_receive());
        let mut received = None;

        self.update(|State { channel, cause, .. }| {
            let Some(channel) = channel else {
                return Ok(());
            };

            if is_receive {
                received = channel.qp.complete_receive(completion);
                return Ok(());
            }
            channel.counters.completions += 1;
            channel.qp.sends().complete(completion);

            // The request that failed may not be its cookie's last, which is flushed later.
            let failed = status.map_err(|error| channel.blame(error));
            let collected = channel.collect(cause.or(failed.err()));
            failed
                .and(collected)
                .or_else(|new| cause.map_or(Err(new), |_| Ok(())))
        });
        if let Some(rx) = received {
            self.receive(rx, status);
        }
    }

    /// Handles a buffer that a receive queue has given back. The caller has plugged it.
    pub(in super::super) fn receive(
        self: &Arc<Self>,
        mut rx: Boxed<Rx<U>>,
        status: Result<(), WcError>,
    ) {
        rx.is_copy = false;
        match status {
            Ok(()) => self.unbundle(rx),
            Err(_) => self.receive_one(rx, status),
        }
    }

    /// Handles a buffer that holds one message.
    pub(super) fn receive_one(self: &Arc<Self>, rx: Boxed<Rx<U>>, status: Result<(), WcError>) {
        let mut action = RxAction::Nothing;

        self.update(|State { channel, phase, .. }| {
            let Some(channel) = channel else {
                return Ok(());
            };

            match (status, *phase) {
                (Ok(()), Phase::Established) => {
                    action = channel.arrive(rx).map_err(Cause::Protocol)?
                }
                (Ok(()), Phase::Connecting | Phase::Accepting) => {
                    action = channel.hold_early(rx)?
                }
                (Err(error), Phase::Established) if error.is_overrun() => {
                    return Err(Cause::Protocol(Violation::Oversize));
                }
                // A reject flushes the queue pair before the CM reports it.
                (Err(error), phase)
                    if phase == Phase::Established
                        || (phase < Phase::Closing && !error.is_flush()) =>
                {
                    return Err(channel.blame(error));
                }
                _ => channel.recycle(rx),
            }
            Ok(())
        });

        match action {
            RxAction::Nothing => {}
            RxAction::Early => self.signal(Event::Traffic),
            RxAction::Notice => self.wake(),
            RxAction::Parse(rx, header, mode, payload) => {
                let incoming = Incoming::new(rx, self, mode, payload);

                // As the turn is held, the answer that dropping a refused request makes is never
                // sent. It would tell the peer of a success.
                if let Err(errno) = U::parse(self.interface(), &header, self.peer.nid, incoming) {
                    self.close(Cause::Protocol(Violation::Header(errno)));
                }
            }
        }
    }
}

impl<U: Upper> Channel<U> {
    fn hold_early(&mut self, rx: Boxed<Rx<U>>) -> Result<RxAction<U>, Cause> {
        let most = credits::receive_buffers(self.msg_header.version, self.depth);

        self.early.push(rx);
        match self.early.len() > most as usize {
            true => Err(Cause::Protocol(Violation::Overdraft)),
            false => Ok(RxAction::Early),
        }
    }

    fn arrive(&mut self, rx: Boxed<Rx<U>>) -> Result<RxAction<U>, Violation> {
        let Message { msg_header, body } =
            Message::parse_on(rx.buffer.bytes(), &self.msg_header).map_err(Violation::Malformed)?;
        let kind = body.kind();

        trace::receive(self.conn, msg_header.credits, kind);
        self.flow.receive(kind, msg_header.credits)?;
        self.counters.completions += u64::from(!rx.is_copy);
        (self.hold_sends_until, self.first_noop_at, self.last_heard) =
            (None, None, Some(Time::now()));

        let (header, mode, room) = match body {
            Body::Immediate(header, payload) => (*header, TransferMode::Immediate, payload.len()),
            Body::PutReq(header, _) => (*header, TransferMode::Put, 0),
            Body::GetReq(header, ..) => (*header, TransferMode::Get, 0),
            Body::PutAck { source, .. } => return self.answer_arrived(source, kind, rx),
            Body::PutNak(end) | Body::PutDone(end) | Body::GetDone(end) => {
                return self.answer_arrived(end.cookie, kind, rx)
            }
            Body::Noop(notice) => {
                self.counters.noops_received += 1;
                self.release(rx, Release::Noop);
                notice
                    .into_iter()
                    .for_each(|notice| self.features.receive(notice));
                return Ok(notice.map_or(RxAction::Nothing, |_| RxAction::Notice));
            }
            // `parse_on` has refused these.
            Body::ConnReq(_) | Body::ConnAck(_) => return Ok(RxAction::Nothing),
        };

        let payload = mode.check(&header, room)?;

        self.counters.messages_received += 1;
        self.counters.bytes_received += payload as u64;
        Ok(RxAction::Parse(rx, header, mode, payload))
    }

    fn answer_arrived(
        &mut self,
        cookie: Cookie,
        kind: Kind,
        rx: Boxed<Rx<U>>,
    ) -> Result<RxAction<U>, Violation> {
        match self.replies.answer(cookie, kind, rx) {
            Match::Kept => {}
            Match::Joined(tx, rx) => self.join(tx, rx)?,
            Match::Unmatched(_) => return Err(Violation::Cookie(kind)),
        }
        Ok(RxAction::Nothing)
    }

    /// The send of `tx`, which opened the exchange `cookie`, has completed.
    pub(super) fn request_sent(&mut self, cookie: Cookie, tx: Boxed<Tx<U>>) -> Result<(), Cause> {
        match self.replies.sent(cookie, tx) {
            Match::Kept => Ok(()),
            Match::Joined(tx, mut rx) => {
                // siw lets a peer invalidate a key ahead of its registration, which then revives
                // it.
                if self.is_iwarp {
                    rx.buffer.forget_invalidated();
                }
                self.join(tx, rx).map_err(Cause::Protocol)
            }
            Match::Unmatched(tx) => {
                self.abort(tx, INCONSISTENT, Stage::Answer);
                Err(INCONSISTENT)
            }
        }
    }

    /// Goes on with `tx`, now that both its send and its answer `rx` are in.
    fn join(&mut self, mut tx: Boxed<Tx<U>>, mut rx: Boxed<Rx<U>>) -> Result<(), Violation> {
        let release = match take_answer(&mut tx, &rx) {
            Ok(release) => release,
            Err(violation) => {
                self.abort(tx, Cause::Protocol(violation), Stage::Answer);
                return Err(violation);
            }
        };

        if let Some(mr) = tx.mr.as_mut().filter(|mr| mr.is_open()) {
            mr.observe(&mut rx.buffer);
            match mr.is_open() {
                true => tx.op = TxOp::Invalidate,
                false => self.counters.remote_invalidations += 1,
            }
        }
        self.release(rx, release);

        tx.since = Time::now();
        self.corked &= !tx.is_large();
        match tx.op {
            TxOp::End(..) => self.answers.push(tx),
            TxOp::Invalidate => self.invalidations.push(tx),
            _ => self.conclude(tx),
        }
        Ok(())
    }
}

/// Gives `tx` the writes or the status that the answer in `rx` calls for.
fn take_answer<U: Upper>(tx: &mut Tx<U>, rx: &Rx<U>) -> Result<Release, Violation> {
    let body = Message::parse(rx.buffer.bytes())
        .map_err(Violation::Malformed)?
        .body;

    match body {
        Body::PutAck { sink, memory, .. } => {
            let wanted = usize::try_from(memory.frags.total()).unwrap_or(usize::MAX);
            tx.write_then(Kind::PutDone, sink, &memory, wanted);
        }
        Body::PutNak(end) | Body::PutDone(end) | Body::GetDone(end) => {
            tx.status = transfer::conclude(body.kind(), end.status, tx.len())?;
        }
        _ => return Err(Violation::Cookie(body.kind())),
    }
    Ok(match body {
        Body::PutDone(_) => Release::PutDone,
        _ => Release::Answer,
    })
}
