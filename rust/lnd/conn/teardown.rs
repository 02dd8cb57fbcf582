// SPDX-License-Identifier: GPL-2.0

//! The end of a connection.
//!
//! It disconnects, and gives the queue pair a moment to flush, so that each send is judged by its
//! own completion. If that doesn't come, it still waits until the poller has taken what did: some
//! providers lose a destroyed queue pair's completions, and others follow their pointers to it. It
//! then destroys the queue pair, which takes every cookie back. No step waits for the peer.
//!
//! When the interface is stopping, the disconnect is left to the destruction of the CM id, except
//! on iWARP. Nor is a shared receive queue's last buffer waited for, as that queue goes too.

use super::{channel::Channel, Conn, ConnOwner, Control};
use crate::{
    lnd::{
        cq::PollMark,
        fifo::{Fifo, Queue},
        ni::Ni,
    },
    os::{fault, log, time::Time},
    proto::{
        cm::State as Phase, codec::Order, engine::INCONSISTENT, handshake::LocalReject,
        health::Cause, peer::Role, reject::Reject,
    },
};
use kernel::sync::{atomic::Acquire, Arc};

/// How long a flush may take.
const GRACE_MS: u64 = 2000;
/// How often the poller's progress is looked at after that.
const OVERDUE_POLL_MS: u64 = 10;

/// How far teardown has come.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Progress {
    Open,
    /// The queue pair is in the error state.
    Disconnected,
    /// The marker is posted, which completes after all else.
    Marked,
    /// The flush is overdue, and the poller is to get this far.
    Overdue(PollMark),
}

impl<O: ConnOwner> Conn<O> {
    /// Takes teardown as far as it goes now. Returns when to go on, unless it is complete.
    #[inline(never)]
    pub(super) fn tear_down(self: &Arc<Self>, control: &mut Control, cause: Cause) -> Option<Time> {
        control.hca_ref.as_ref()?;
        if control.progress == Progress::Open {
            // `cm_establish_handler` stops repeating our reply only if the id is still connected.
            // Otherwise that goes on for over a minute, and destroying the id waits for it.
            if let Some(when) = control.confirm_by.filter(|&when| Time::now() < when) {
                return Some(when);
            }
            self.disconnect(control, cause);
        }
        if control.announced && !self.has_flushed(control, cause) {
            let now = Time::now();

            if now < control.deadline && self.may_flush() {
                return Some(control.deadline);
            }
            if !self.is_polled(control) {
                return Some(now.after(OVERDUE_POLL_MS));
            }
            if self.may_lose_buffer(cause) {
                self.note_late_flush();
            }
        }

        self.destroy(control, cause);
        None
    }

    fn disconnect(self: &Arc<Self>, control: &mut Control, cause: Cause) {
        let state = self.state.lock();
        let cause = state.root_cause(cause);
        let (config, last_heard) = (
            state.config,
            state
                .channel
                .as_ref()
                .and_then(|channel| channel.engine.last_heard()),
        );
        drop(state);

        let must_disconnect = control
            .hca_ref
            .as_ref()
            .is_some_and(|it| it.hca.quirks.flush_needs_disconnect);

        fault::stall("disconnect");
        // If any of these fails, destroying the id and the queue pair has the same effect.
        match &control.id {
            // The CM keeps a disconnect until it is answered, and searches all that it keeps to
            // cancel one, which makes closing thousands quadratic. Destroying the id tells the peer
            // too, a moment later, and keeps nothing.
            Some(id) if control.announced && cause == Cause::Shutdown && !must_disconnect => {
                _ = id.flush()
            }
            Some(id) if control.announced => _ = (id.disconnect(), id.flush()),
            Some(id) if self.role == Role::Passive => {
                let local = self.interface().local();
                let reject = Reject {
                    version: config.version,
                    ..LocalReject::NoResources.reject(None, Some(&local))
                };
                _ = id.reject(&reject.encode(Order::NATIVE));
            }
            _ => {}
        }
        (control.progress, control.handshake) = (Progress::Disconnected, None);
        control.deadline = Time::now().after(GRACE_MS);

        self.context().history.closed(self.peer.nid(), cause);
        let retried = self.peer.closing(self, &config, cause, last_heard);
        if cause.is_error() && !retried {
            self.interface().schedule_check();
            log_close(self, cause, last_heard.is_some());
        }
        log::warn_on(
            cause == INCONSISTENT,
            "a connection lost track of a message",
        );
        self.cpt.purge();
        // Last, so that no reconnection waits for a reader.
        self.interface()
            .remember_close(self.peer.nid(), last_heard.is_some(), cause);
    }

    /// Whether the queue pair may yet take a buffer from a shared receive queue that stays in use.
    fn may_lose_buffer(&self, cause: Cause) -> bool {
        cause != Cause::Shutdown && !self.last_receive.load(Acquire)
    }

    /// Whether every completion of the queue pair that matters has been handled.
    fn has_flushed(&self, control: &mut Control, cause: Cause) -> bool {
        let mut state = self.state.lock();
        let Some(channel) = &mut state.channel else {
            return true;
        };

        if channel.qp.own_receives == 0 && self.may_lose_buffer(cause) {
            return false;
        }
        if control.progress == Progress::Disconnected {
            // Without the marker it is only the sends that are waited for.
            let _ = channel.qp.pair.sends().post_drain();
            control.progress = Progress::Marked;
        }
        control.progress == Progress::Marked
            && channel.qp.is_flushed()
            && !channel.qp.pair.has_receives()
    }

    /// Whether the queues that would report the flush still work.
    fn may_flush(&self) -> bool {
        let state = self.state.lock();

        state
            .channel
            .as_ref()
            .is_none_or(|it| it.qp.reservation.cq().fault().is_none())
    }

    /// Tells the shared receive queue if the queue pair may take one of its buffers along.
    fn note_late_flush(&self) {
        if !self.may_flush() {
            return;
        }
        if let Some(channel) = self
            .state
            .lock()
            .channel
            .as_ref()
            .filter(|it| it.qp.own_receives == 0)
        {
            channel.qp.reservation.cq().note_late_flush();
        }
    }

    /// Whether the poller has handled what its queue held at the first call.
    fn is_polled(&self, control: &mut Control) -> bool {
        let state = self.state.lock();
        let Some(channel) = &state.channel else {
            return true;
        };

        if let Progress::Overdue(poll_mark) = control.progress {
            return channel.qp.reservation.has_polled_past(poll_mark);
        }
        control.progress = Progress::Overdue(channel.qp.reservation.poll_mark());
        false
    }

    fn destroy(self: &Arc<Self>, control: &mut Control, cause: Cause) {
        let nid = self.peer.nid();
        let mut past = self.context().past.lock();
        let channel = self.state.lock().channel.take();
        let mut unrevoked = Fifo::default();
        let channel = channel.map(|mut channel| {
            unrevoked = channel.unrevoked.take_all();
            let traffic = channel.traffic(Time::now());

            past.count(nid, |counters| counters.add(&traffic));
            channel
        });
        drop(past);

        let remains = channel
            .map(|channel| Channel::destroy(channel, cause))
            .unwrap_or_default();
        control.id = None;
        if !remains.is_empty() {
            let mut past = self.context().past.lock();

            for tx in remains.items() {
                past.count(nid, |counters| tx.count_in(counters, Time::now()));
            }
        }
        for tx in unrevoked.chain(remains) {
            self.finish(tx);
        }

        self.enter(&mut self.state.lock(), Phase::Closed);
        self.peer.closed(self);
        control.hca_ref = None;
    }
}

fn log_close<O: ConnOwner>(conn: &Conn<O>, cause: Cause, was_established: bool) {
    let peer = conn.peer.nid();

    // Each kind of line has its own limit, so that a flood of one doesn't hide the others.
    match (cause, was_established, conn.role) {
        (Cause::Protocol(_), ..) => log::problem!("closing the connection to {peer}: {cause}"),
        (_, true, _) => log::problem!("lost a connection to {peer}: {cause}"),
        (_, false, Role::Active) => log::problem!("cannot connect to {peer}: {cause}"),
        (_, false, Role::Passive) => log::problem!("cannot accept {peer}: {cause}"),
    }
}
