// SPDX-License-Identifier: GPL-2.0

//! The data path of a connection: its engine, and the queue pair that carries out what that
//! decides.
//!
//! Between `new` and `destroy`, which sleep, every method runs under the connection's spinlock.

use super::{qp::ConnQp, Conn, ConnOwner, Message, RxBox, TxBox};
use crate::{
    lnd::{
        fifo::{Fifo, Node, Queue},
        hca::Hca,
        rx::Rx,
        stats::Counters,
        tx::Tx,
    },
    os::{mem, task, time::Time},
    proto::{
        credits::{Release, MAX_NOOPS},
        engine::{Engine, TxOp},
        gather::Gatherer,
        handshake::ConnConfig,
        health::Cause,
        moderation::Activity,
        replies::{self, PendingReplies, Slot},
        wire::{self, Flags},
    },
    rdma::Id,
};
use kernel::{prelude::*, sync::Arc};

/// A channel's levels at one moment.
#[derive(Clone, Copy, Default)]
pub(in crate::lnd) struct Gauges {
    pub(in crate::lnd) credits: u16,
    pub(in crate::lnd) reserved: u16,
    pub(in crate::lnd) outstanding: u16,
    pub(in crate::lnd) held: u16,
    pub(in crate::lnd) queued: usize,
    pub(in crate::lnd) sending: u16,
    pub(in crate::lnd) awaiting: u16,
    pub(in crate::lnd) send_slots: u32,
    pub(in crate::lnd) send_slots_free: u32,
    pub(in crate::lnd) send_sges: u32,
    pub(in crate::lnd) inline: u32,
    pub(in crate::lnd) mtu: u32,
    pub(in crate::lnd) cpu: Option<u32>,
    pub(in crate::lnd) extended: bool,
    pub(in crate::lnd) stalled_ms: u64,
    pub(in crate::lnd) oldest_ms: u64,
    pub(in crate::lnd) memory: usize,
}

pub(super) struct Channel<O: ConnOwner> {
    /// The id of its connection.
    pub(super) conn: u64,
    pub(super) qp: ConnQp<O>,
    pub(super) engine: Engine<TxBox<O>, RxBox<O>>,
    pub(super) gatherer: Gatherer,
    /// What its poller has yet to hear of.
    pub(super) activity: Activity,
    pub(super) mtu: u32,
    /// What arrived before the handshake was seen to end.
    pub(super) early: Fifo<Rx<Conn<O>>>,
    /// Bundles that wait for buffers to be taken apart into.
    pub(super) held_back: Fifo<Rx<Conn<O>>>,
    /// Messages that are over but for their keys, which only destroying the MR can kill. That waits
    /// for an adapter's firmware, so it is left to the connection's work item.
    pub(super) unrevoked: Fifo<Tx<Message<O>>>,
    pub(super) stalled_since: Option<Time>,
    pub(super) counters: Counters,
}

impl<O: ConnOwner> Channel<O> {
    /// The queues for a connection with up to `config`, over a path with `mtu`.
    #[inline(never)]
    pub(super) fn new(
        conn: &Arc<Conn<O>>,
        id: &Id,
        hca: &Hca,
        config: &ConnConfig,
        mtu: u32,
    ) -> Result<KBox<Self>> {
        let room = mem::allocate(|| KBox::new_uninit(GFP_KERNEL))?;
        let slots = mem::filled(replies::slots(config.depth), Slot::default)?;
        let alloc = conn.cpt.alloc_context()?;
        let noops = Fifo::filled(MAX_NOOPS.into(), || {
            Node::boxed(Tx::new(&alloc, TxOp::Noop, wire::NOOP_SIZE)?)
        })?;
        let qp = ConnQp::new(conn, id, hca, config)?;

        let header = config.msg_header(conn.context().endpoint);
        let channel = init!(Self {
            conn: conn.id,
            qp,
            engine: Engine::new(
                header,
                config.depth,
                noops,
                PendingReplies::new(slots, task::random()),
            ),
            gatherer: Gatherer::default(),
            activity: Activity::default(),
            mtu,
            early: Fifo::default(),
            held_back: Fifo::default(),
            unrevoked: Fifo::default(),
            stalled_since: None,
            counters: Counters::default(),
        });
        Ok(room.write_init(channel)?)
    }

    /// Takes back a buffer that the upper layer has finished with.
    pub(super) fn release(&mut self, mut rx: RxBox<O>, release: Release) {
        for part in rx.parts.by_ref() {
            self.engine.released_part();
            self.qp.recycle(part);
        }
        self.engine.released(release);
        self.qp.recycle(rx);
    }

    /// Counts the messages that have their final status, and returns those whose keys are dead.
    pub(super) fn take_done(&mut self) -> Fifo<Tx<Message<O>>> {
        let mut done = self.engine.take_done();
        let (mut any_open, now) = (false, Time::now());

        for tx in done.items() {
            tx.count_in(&mut self.counters, now);
            any_open |= tx.is_open();
        }
        if any_open {
            for tx in done.take_if(Tx::is_open) {
                self.unrevoked.push(tx);
            }
        }
        done
    }

    /// Whether it has no send or receive that the engine does not know of.
    pub(super) fn is_idle(&mut self) -> bool {
        self.held_back.is_empty() && self.qp.is_flushed()
    }

    /// Its counters, with the stall under way.
    pub(super) fn traffic(&mut self, now: Time) -> Counters {
        let (doorbells, work_requests) = self.qp.pair.sends().totals();
        let stalled = self
            .stalled_since
            .map_or(0, |since| now.nanos_since(since) / 1000);

        Counters {
            doorbells,
            work_requests,
            stalled_us: self.counters.stalled_us + stalled,
            ..self.counters
        }
    }

    pub(super) fn gauges(&mut self, now: Time) -> Gauges {
        let (engine, credits) = (&self.engine, self.engine.credits());
        let sends = self.qp.pair.sends();
        let (send_slots, send_slots_free, queue_bytes) =
            (sends.capacity(), sends.room(), sends.footprint());
        let (send_sges, inline) = (sends.costs().sges, sends.inline());
        // Most of a server's connections are idle, and their queues need no search.
        let busy = engine.queued() > 0 || engine.awaiting() > 0 || credits.sends() > 0;
        let oldest = busy.then(|| engine.oldest(sends.oldest())).flatten();
        let memory = size_of::<Conn<O>>()
            + size_of::<Self>()
            + queue_bytes
            + replies::slots(engine.depth()) * size_of::<Slot<usize, usize>>()
            + usize::from(MAX_NOOPS) * (size_of::<Tx<Message<O>>>() + wire::NOOP_SIZE)
            + self.qp.own_receives as usize * (size_of::<Rx<Conn<O>>>() + wire::MAX_MESSAGE);

        Gauges {
            credits: credits.credits(),
            reserved: credits.reserved(),
            outstanding: credits.outstanding(),
            held: credits.held(),
            queued: engine.queued(),
            sending: credits.sends(),
            awaiting: engine.awaiting(),
            send_slots,
            send_slots_free,
            send_sges,
            inline,
            mtu: self.mtu,
            cpu: self.qp.reservation.cq().cpu(),
            extended: engine.peer_says(Flags::REMOTE_INVALIDATE) || engine.peer_says(Flags::RENEWS),
            stalled_ms: self
                .stalled_since
                .map_or(0, |since| now.millis_since(since)),
            oldest_ms: oldest.map_or(0, |(since, _)| now.millis_since(since)),
            memory,
        }
    }

    /// Destroys the queue pair. Returns the messages that were left, each with its status.
    #[inline(never)]
    pub(super) fn destroy(boxed: KBox<Self>, cause: Cause) -> Fifo<Tx<Message<O>>> {
        let mut this = KBox::into_inner(boxed);

        this.qp.reservation.remove_qp(this.qp.pair.key());
        this.qp.pair.destroy(|tx, status| {
            super::post::trace_completion(this.conn, &tx, status);
            this.engine.failed(tx, cause, super::post::stage_of(status));
        });
        this.engine.close(cause)
    }
}
