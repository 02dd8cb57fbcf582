// SPDX-License-Identifier: GPL-2.0

//! What a connection does with a completion, and with each message that arrives.
//!
//! The engine judges a message under the lock. The upper layer is called once that is dropped, as
//! it may sleep, and may send on this very connection.

use super::{channel::Channel, incoming::Incoming, Conn, ConnOwner, RxBox, State};
use crate::{
    lnd::{cq::QpOwner, fifo::Queue},
    os::{time::Time, trace},
    proto::{
        cm::{Event, State as Phase},
        engine::Arrival,
        health::{Cause, Violation},
        moderation::Activity,
        transfer::TransferMode,
        wire::Kind,
    },
    rdma::{Completion, WcError},
};
use kernel::{
    error::Result,
    sync::{atomic::Relaxed, Arc},
};

/// What is left to do about a message once the lock is dropped.
enum RxAction<O: ConnOwner> {
    Nothing,
    /// Give the upper layer this request, which has this much payload with it.
    Parse(RxBox<O>, TransferMode, usize),
    /// Have the work item look at the handshake.
    Early,
    /// Have the work item look at the peer's notice.
    Notice,
}

impl<O: ConnOwner> QpOwner for Conn<O> {
    fn plug(&self) {
        if let Some(channel) = &mut self.state.lock().channel {
            channel.engine.plug();
        }
    }

    fn unplug(self: &Arc<Self>) -> Activity {
        let mut activity = Activity::default();

        self.update(|state| {
            if let Some(channel) = &mut state.channel {
                activity = core::mem::take(&mut channel.activity);
                channel.gatherer.batch_ended(|| Time::now().as_nanos());
                channel.engine.unplug();
            }
            Ok(())
        });
        activity
    }

    fn flush(self: &Arc<Self>) {
        self.update(|state| {
            if let Some(channel) = &mut state.channel {
                channel.engine.stop_gathering();
            }
            Ok(())
        });
    }

    fn complete(self: &Arc<Self>, completion: Completion<'_>) {
        let (status, is_receive) = (completion.status(), completion.is_receive());
        let mut received = None;

        self.update(|State { channel, cause, .. }| {
            let Some(channel) = channel else {
                return Ok(());
            };

            if is_receive {
                received = channel.qp.pair.complete_receive(completion);
                return Ok(());
            }
            channel.counters.completions += 1;
            channel.qp.pair.sends().complete(completion);

            // The request that failed may not be its cookie's last, which is flushed later.
            let failed = status.map_err(|error| channel.qp.blame(error));
            let collected = channel.collect(cause.or(failed.err()));
            if cause.is_some() {
                return Ok(());
            }
            failed.and(collected)
        });
        if let Some(rx) = received {
            self.receive(rx, status);
        }
    }

    fn receive(self: &Arc<Self>, mut rx: RxBox<O>, status: Result<(), WcError>) {
        rx.is_copy = false;
        match status {
            Ok(()) => self.unbundle(rx),
            Err(_) => self.receive_one(rx, status),
        }
    }

    fn abort(self: &Arc<Self>, cause: Cause) {
        self.close(cause);
    }
}

impl<O: ConnOwner> Conn<O> {
    /// Handles a buffer that holds one message. The caller has plugged the connection.
    pub(super) fn receive_one(self: &Arc<Self>, rx: RxBox<O>, status: Result<(), WcError>) {
        let mut action = RxAction::Nothing;

        self.update(|State { channel, phase, .. }| {
            let Some(channel) = channel else {
                return Ok(());
            };

            match (status, *phase) {
                (Ok(()), Phase::Established) => {
                    action = channel.arrive(rx).map_err(Cause::Protocol)?;
                    if matches!(action, RxAction::Notice) {
                        self.eager_size.store(channel.engine.eager_size(), Relaxed);
                    }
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
                    return Err(channel.qp.blame(error));
                }
                _ => channel.qp.recycle(rx),
            }
            Ok(())
        });

        match action {
            RxAction::Nothing => {}
            RxAction::Early => self.signal(Event::Traffic),
            RxAction::Notice => self.wake(),
            RxAction::Parse(rx, mode, payload) => {
                // A copy, as the upper layer may give the buffer back while it reads the header.
                let header = rx.lnet_header();
                let incoming = Incoming::new(rx, self, mode, payload);

                // As it is plugged, the answer that dropping a refused request makes is never sent.
                // It would tell the peer of a success.
                if let Err(errno) = self.peer.parse(&header, incoming) {
                    self.close(Cause::Protocol(Violation::Header(errno)));
                }
            }
        }
    }
}

impl<O: ConnOwner> Channel<O> {
    fn hold_early(&mut self, rx: RxBox<O>) -> Result<RxAction<O>, Cause> {
        self.early.push(rx);
        if self.early.len() > self.engine.receive_buffers() {
            return Err(Cause::Protocol(Violation::Overdraft));
        }
        Ok(RxAction::Early)
    }

    fn arrive(&mut self, rx: RxBox<O>) -> Result<RxAction<O>, Violation> {
        let is_copy = rx.is_copy;
        let arrival = self.engine.received(rx, Time::now(), |kind, credits| {
            trace::receive(self.conn, credits, kind);
            self.counters.completions += u64::from(!is_copy);
            self.counters.noops_received += u64::from(kind == Kind::Noop);
            self.activity.messages += u32::from(!matches!(kind, Kind::Noop | Kind::Part));
        })?;

        Ok(match arrival {
            Arrival::Kept => RxAction::Nothing,
            Arrival::Repost(rx) => {
                self.qp.recycle(rx);
                RxAction::Nothing
            }
            Arrival::Notice(rx) => {
                self.qp.recycle(rx);
                RxAction::Notice
            }
            Arrival::Deliver(rx, mode, payload) => {
                if !rx.parts.is_empty() {
                    self.qp.expect_parts(self.engine.depth());
                }
                if payload > 0 {
                    self.gatherer.arrived();
                }
                self.counters.messages_received += 1;
                self.counters.bytes_received += payload as u64;
                RxAction::Parse(rx, mode, payload)
            }
        })
    }
}
