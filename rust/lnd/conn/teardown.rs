// SPDX-License-Identifier: GPL-2.0

//! The end of a connection.
//!
//! It disconnects, and gives the queue pair a moment to flush, so that each send is judged by its
//! own completion. If that doesn't come, it still waits until the poller has taken what did: some
//! providers lose a destroyed queue pair's completions, and others follow their pointers to it. It
//! then destroys the queue pair, which takes every cookie back. No step waits for the peer.
//!
//! When the interface is stopping, the disconnect is left to the destruction of the CM id, except
//! on iWARP.

use super::{
    super::{cq::PollMark, fifo::Fifo, tx::Tx, Upper},
    channel::Channel,
    Conn, Control,
};
use crate::{
    os::{fault, log, time::Time, trace},
    proto::{
        cm::State as Phase,
        codec::Order,
        handshake::LocalReject,
        health::{Cause, Stage},
        peer::Role,
        reject::Reject,
    },
    rdma::SendStatus,
};
use kernel::{
    prelude::KBox,
    sync::{atomic::Acquire, Arc},
};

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

impl<U: Upper> Conn<U> {
    /// Takes teardown as far as it goes now. Returns when to go on, unless it is complete.
    #[inline(never)]
    pub(super) fn tear_down(self: &Arc<Self>, control: &mut Control, cause: Cause) -> Option<Time> {
        control.hca_ref.as_ref()?;
        if control.progress == Progress::Open {
            self.disconnect(control, cause);
        }
        if control.announced && !self.has_flushed(control) {
            let now = Time::now();

            if now < control.deadline {
                return Some(control.deadline);
            }
            if !self.is_polled(control) {
                return Some(now.after(OVERDUE_POLL_MS));
            }
        }

        self.destroy(control, cause);
        None
    }

    fn disconnect(self: &Arc<Self>, control: &mut Control, cause: Cause) {
        let state = self.state.lock();
        let (config, last_heard) = (
            state.config,
            state
                .channel
                .as_ref()
                .and_then(|channel| channel.last_heard),
        );
        drop(state);

        let is_iwarp = control.hca_ref.as_ref().is_some_and(|it| it.hca.is_iwarp);

        fault::stall("disconnect");
        // If any of these fails, destroying the id and the queue pair has the same effect.
        match &control.id {
            // The CM keeps a disconnect until it is answered, and searches all that it keeps to
            // cancel one, which makes closing thousands quadratic. Destroying the id tells the peer
            // too, a moment later, and keeps nothing. On iWARP only a disconnect flushes.
            Some(id) if control.announced && cause == Cause::Shutdown && !is_iwarp => {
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

        self.interface().history.closed(self.peer.nid, cause);
        let retried = self.peer.closing(self, &config, cause, last_heard);
        if cause.is_error() && !retried {
            self.interface().dev.schedule_check();
            log_close(self, cause, last_heard.is_some());
        }
        self.cpt.purge();
    }

    /// Whether every completion of the queue pair has been handled.
    fn has_flushed(&self, control: &mut Control) -> bool {
        let mut state = self.state.lock();
        let Some(channel) = &mut state.channel else {
            return true;
        };

        // Until that event it may take more shared buffers, which would be lost with it.
        if channel.own_receives == 0 && !self.last_receive.load(Acquire) {
            return false;
        }
        if control.progress == Progress::Disconnected {
            // Without the marker it is only the sends that are waited for.
            let _ = channel.qp.sends().post_drain();
            control.progress = Progress::Marked;
        }
        control.progress == Progress::Marked && channel.is_flushed() && !channel.qp.has_receives()
    }

    /// Whether the poller has handled what its queue held at the first call.
    fn is_polled(&self, control: &mut Control) -> bool {
        let state = self.state.lock();
        let Some(channel) = &state.channel else {
            return true;
        };

        if let Progress::Overdue(poll_mark) = control.progress {
            return channel.reservation.has_polled_past(poll_mark);
        }
        control.progress = Progress::Overdue(channel.reservation.poll_mark());
        false
    }

    fn destroy(self: &Arc<Self>, control: &mut Control, cause: Cause) {
        let mut past = self.interface().past_counters.lock();
        let channel = self.state.lock().channel.take();
        let channel = channel.map(|mut channel| {
            past.add(&channel.traffic(Time::now()));
            channel
        });
        drop(past);

        let remains = channel
            .map(|channel| Channel::destroy(channel, cause))
            .unwrap_or_default();
        control.id = None;
        if !remains.is_empty() {
            let mut past = self.interface().past_counters.lock();

            remains.items().for_each(|tx| tx.count_in(&mut past));
        }
        remains.for_each(|tx| self.finish(tx));

        self.enter(&mut self.state.lock(), Phase::Closed);
        self.peer.closed(self);
        control.hca_ref = None;
    }
}

fn log_close<U: Upper>(conn: &Conn<U>, cause: Cause, was_established: bool) {
    let peer = conn.peer.nid;

    // Each kind of line has its own limit, so that a flood of one doesn't hide the others.
    match (cause, was_established, conn.role) {
        (Cause::Protocol(_), ..) => log::problem!("closing the connection to {peer}: {cause}"),
        (_, true, _) => log::problem!("lost a connection to {peer}: {cause}"),
        (_, false, Role::Active) => log::problem!("cannot connect to {peer}: {cause}"),
        (_, false, Role::Passive) => log::problem!("cannot accept {peer}: {cause}"),
    }
}

impl<U: Upper> Channel<U> {
    /// Destroys the queue pair. Returns the messages that were left, each with its status.
    #[inline(never)]
    fn destroy(boxed: KBox<Self>, cause: Cause) -> Fifo<Tx<U>> {
        let this = KBox::into_inner(boxed);
        let mut remains = Fifo::default();
        let mut abort = |mut tx: super::Boxed<Tx<U>>, stage| {
            if tx.abort(cause, stage) {
                remains.push(tx);
            }
        };

        this.reservation.remove_qp(this.qp.key());
        this.qp.destroy(|tx, send_status| {
            let stage = match send_status {
                SendStatus::Failed(_) => Stage::Flushed,
                SendStatus::Done | SendStatus::Refused(_) | SendStatus::Abandoned => Stage::Sending,
            };
            let id = tx.post_id;

            for tx in Tx::with_bundled(tx) {
                trace::completion(this.conn, id, send_status);
                abort(tx, stage);
            }
        });
        this.replies.abandon(|tx| abort(tx, Stage::Answer));
        for queue in [
            this.invalidations,
            this.answers,
            this.requests,
            this.unreserved,
        ] {
            queue.for_each(|tx| abort(tx, Stage::Queued));
        }
        remains
    }
}
