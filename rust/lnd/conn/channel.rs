// SPDX-License-Identifier: GPL-2.0

//! The data path of a connection. Every method runs under the connection's spinlock.

use super::{
    super::{
        cpt::AllocContext,
        cq::CqReservation,
        fifo::{Boxed, Fifo, Node},
        incoming::Rx,
        stats::Counters,
        tx::{Tx, TxOp},
        Upper,
    },
    Conn,
};
use crate::{
    os::{mem, task, time::Time, trace},
    proto::{
        credits::{CreditState, Release, MAX_NOOPS},
        errno,
        features::Features,
        handshake::ConnConfig,
        health::{Cause, Stage, Violation},
        replies::{self, PendingReplies, Slot},
        wire::{self, Kind, MsgHeader, Notice},
    },
    rdma::{Id, QpSpec, QueuePair, Receives, SendStatus, WcError},
};
use kernel::{prelude::*, sync::Arc};

type Table<U> = PendingReplies<KVVec<Slot<Boxed<Tx<U>>, Boxed<Rx<U>>>>>;

/// A channel's levels at one moment.
#[derive(Clone, Copy, Default)]
pub(in super::super) struct Gauges {
    pub(in super::super) credits: u16,
    pub(in super::super) reserved: u16,
    pub(in super::super) outstanding: u16,
    pub(in super::super) held: u16,
    pub(in super::super) queued: usize,
    pub(in super::super) sending: u16,
    pub(in super::super) awaiting: u16,
    pub(in super::super) send_slots: u32,
    pub(in super::super) send_slots_free: u32,
    pub(in super::super) mtu: u32,
    pub(in super::super) cpu: Option<u32>,
    pub(in super::super) extended: bool,
    pub(in super::super) stalled_ms: u64,
    pub(in super::super) memory: usize,
}

pub(super) struct Channel<U: Upper> {
    /// The id of its connection.
    pub(super) conn: u64,
    pub(super) qp: QueuePair<Boxed<Tx<U>>, Boxed<Rx<U>>>,
    pub(super) reservation: CqReservation<U>,
    /// How many buffers its own receive queue has; 0 if it shares one.
    pub(super) own_receives: u32,
    pub(super) is_iwarp: bool,
    pub(super) mtu: u32,
    pub(super) depth: u16,
    pub(super) msg_header: MsgHeader,
    pub(super) flow: CreditState,
    pub(super) features: Features,
    pub(super) replies: Table<U>,

    /// Sinks whose keys are to be killed.
    pub(super) invalidations: Fifo<Tx<U>>,
    /// Messages that need no credit.
    pub(super) answers: Fifo<Tx<U>>,
    /// PUT_REQs and GET_REQs that have no room for their answer yet.
    pub(super) unreserved: Fifo<Tx<U>>,
    /// Messages that need a credit.
    pub(super) requests: Fifo<Tx<U>>,
    /// The connection's own reserve for NOOPs, so that no pool can hold credits back.
    pub(super) noops: Fifo<Tx<U>>,
    /// Messages that are over, for the caller to finish once it has unlocked.
    pub(super) done: Fifo<Tx<U>>,
    /// Buffers on their way back to its own receive queue.
    pub(super) reposts: Fifo<Rx<U>>,
    /// What arrived before the handshake was seen to end.
    pub(super) early: Fifo<Rx<U>>,
    /// Bundles that wait for buffers to be taken apart into.
    pub(super) held_back: Fifo<Rx<U>>,

    /// Until when it posts nothing, unless a message arrives. On iWARP the side that connects has
    /// to send first.
    pub(super) hold_sends_until: Option<Time>,
    /// When it sends a NOOP, unless a message arrives. siw overlooks what comes while it is still
    /// accepting, until more does.
    pub(super) first_noop_at: Option<Time>,
    /// Whether small messages wait for the next send completion, to go in a bundle.
    pub(super) corked: bool,
    /// Whether it is being renewed, and takes no new messages.
    pub(super) unlinked: bool,
    /// When either side asked the other to drain it.
    pub(super) draining_since: Option<Time>,
    pub(super) last_sent: Time,
    pub(super) last_heard: Option<Time>,
    pub(super) stalled_since: Option<Time>,
    pub(super) counters: Counters,
}

impl<U: Upper> Channel<U> {
    /// Creates the queue pair of `id` for a connection with up to `config`. The caller posts its
    /// receives, once its completions can find it.
    #[inline(never)]
    pub(super) fn new(
        conn: &Arc<Conn<U>>,
        id: &Id,
        hca: &super::super::hca::Hca,
        config: &ConnConfig,
    ) -> Result<KBox<Self>> {
        let room = mem::allocate(|| KBox::new_uninit(GFP_KERNEL))?;
        let interface = conn.interface();
        let sends = hca.send_depth(interface.settings().credits.max_sends(config.depth));
        let own_receives = hca.own_receives(config);
        let reservation = conn.cpt.reserve(sends + own_receives)?;
        let queues = reservation.queues()?;

        let slots = mem::filled(replies::slots(config.depth), Slot::default)?;
        let noops = Fifo::filled(MAX_NOOPS.into(), || Self::noop(&queues.alloc))?;
        let reposts = Fifo::filled(own_receives as usize, || Rx::new(&queues.alloc))?;
        let qp = hca.with_inline(|inline| {
            let spec = QpSpec {
                pd: &hca.pd,
                cq: &queues.cq,
                sends,
                sges: hca.send_sges(),
                inline,
                receives: queues
                    .srq
                    .clone()
                    .map_or(Receives::Own(own_receives), Receives::Shared),
            };
            QueuePair::new(id, spec, conn.clone())
        })?;

        let channel = init!(Self {
            conn: conn.id,
            qp,
            reservation,
            own_receives,
            is_iwarp: hca.is_iwarp,
            mtu: 0,
            depth: config.depth,
            msg_header: config.msg_header(interface.endpoint),
            flow: CreditState::new(config.version, 0, 0, 0),
            features: Features::default(),
            replies: PendingReplies::new(slots, task::random()),
            invalidations: Fifo::default(),
            answers: Fifo::default(),
            unreserved: Fifo::default(),
            requests: Fifo::default(),
            noops,
            done: Fifo::default(),
            reposts,
            early: Fifo::default(),
            held_back: Fifo::default(),
            hold_sends_until: None,
            first_noop_at: None,
            corked: false,
            unlinked: false,
            draining_since: None,
            last_sent: Time::now(),
            last_heard: None,
            stalled_since: None,
            counters: Counters::default(),
        });
        Ok(room.write_init(channel)?)
    }

    fn noop(alloc: &AllocContext) -> Result<Boxed<Tx<U>>> {
        let mut tx = Node::boxed(Tx::new(alloc, wire::NOOP_SIZE)?)?;

        tx.op = TxOp::Noop;
        Ok(tx)
    }

    pub(super) fn enqueue(&mut self, tx: Boxed<Tx<U>>) -> Result<(), Cause> {
        self.corked &= !tx.is_large();
        match tx.op {
            TxOp::Immediate(_) => self.requests.push(tx),
            TxOp::PutReq(_) | TxOp::GetReq(_) => self.unreserved.push(tx),
            TxOp::Invalidate => self.invalidations.push(tx),
            _ => self.answers.push(tx),
        }

        // One for each request that the peer has room to have answered, and each PUT of ours.
        match self.answers.len() > 2 * usize::from(self.depth) {
            true => Err(Cause::Protocol(Violation::Overdraft)),
            false => Ok(()),
        }
    }

    /// Takes back a buffer, which is posted again before any message that its credit is in.
    pub(super) fn release(&mut self, rx: Boxed<Rx<U>>, release: Release) {
        self.flow.release(release);
        self.recycle(rx);
    }

    pub(super) fn recycle(&mut self, rx: Boxed<Rx<U>>) {
        match self.own_receives == 0 || rx.is_copy {
            true => self.reservation.recycle(rx),
            false => self.reposts.push(rx),
        }
    }

    /// What a failed completion says about the connection.
    pub(super) fn blame(&self, error: WcError) -> Cause {
        match (error.is_flush(), self.is_iwarp) {
            (false, _) => Cause::Completion(error.text()),
            // iWARP flushes when the peer closes, before the CM says so.
            (true, true) => Cause::PeerClosed,
            (true, false) => Cause::QueueError,
        }
    }

    /// Handles the messages that the send queue has finished with. `cause` is why the connection
    /// is closing, if it is.
    pub(super) fn collect(&mut self, cause: Option<Cause>) -> Result<(), Cause> {
        let mut result = Ok(());

        self.corked = false;
        while let Some((tx, send_status)) = self.qp.sends().collect() {
            let id = tx.post_id;
            let failure = match send_status {
                SendStatus::Done => None,
                SendStatus::Failed(error) => Some((self.blame(error), Stage::Flushed)),
                SendStatus::Refused(error) => Some((
                    Cause::Local("posting a send", error.to_errno()),
                    Stage::Sending,
                )),
                SendStatus::Abandoned => Some((Cause::QueueError, Stage::Sending)),
            };

            for tx in Tx::with_bundled(tx) {
                trace::completion(self.conn, id, send_status);
                let Some((blamed, stage)) = failure else {
                    result = result.and(self.sent(tx));
                    continue;
                };

                result = result.and(Err(blamed));
                self.abort(tx, cause.or(result.err()).unwrap_or(blamed), stage);
            }
        }
        result
    }

    /// The requests of `tx` have succeeded.
    fn sent(&mut self, mut tx: Boxed<Tx<U>>) -> Result<(), Cause> {
        let posted = tx.packed.take().map(|packed| (packed.kind, packed.cookie));

        if let Some((kind, _)) = posted {
            self.flow.sent(kind);
        }
        match (posted, &tx.op) {
            (Some((Kind::Noop, _)), _) => self.noops.push(tx),
            (Some((_, Some(cookie))), _) => return self.request_sent(cookie, tx),
            // Only a part of its writes fitted.
            (None, TxOp::End(..)) => self.answers.push_front(tx),
            _ => self.conclude(tx),
        }
        Ok(())
    }

    /// Ends `tx`, which had reached `stage` when the connection failed.
    pub(super) fn abort(&mut self, mut tx: Boxed<Tx<U>>, cause: Cause, stage: Stage) {
        if tx.abort(cause, stage) {
            self.conclude(tx);
        }
    }

    /// Ends `tx` with its status.
    pub(super) fn conclude(&mut self, tx: Boxed<Tx<U>>) {
        tx.count_in(&mut self.counters);
        self.done.push(tx);
    }

    pub(super) fn post_receives(&mut self) -> Result<(), Cause> {
        if self.reposts.is_empty() {
            return Ok(());
        }

        let posted = self.qp.post_receives(self.reposts.take_all());
        posted.map_err(|error| Cause::Local("posting a receive", error.to_errno()))
    }

    /// Whether the send queue has completed all that it was given.
    pub(super) fn is_flushed(&mut self) -> bool {
        self.qp.sends().is_idle()
    }

    /// The messages that have not been posted.
    pub(super) fn queued(&self) -> [&Fifo<Tx<U>>; 4] {
        [
            &self.invalidations,
            &self.answers,
            &self.unreserved,
            &self.requests,
        ]
    }

    /// Whether no message of either side is in it.
    pub(super) fn is_quiet(&mut self) -> bool {
        self.queued().iter().all(|queue| queue.is_empty())
            && self.replies.count() == 0
            && self.flow.held() == 0
            && self.held_back.is_empty()
            && self.is_flushed()
    }

    /// Its counters, with the stall under way.
    pub(super) fn traffic(&mut self, now: Time) -> Counters {
        let (doorbells, work_requests) = self.qp.sends().totals();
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
        let sends = self.qp.sends();
        let (send_slots, send_slots_free, queue_bytes) =
            (sends.capacity(), sends.room(), sends.footprint());
        let memory = size_of::<Conn<U>>()
            + size_of::<Self>()
            + queue_bytes
            + replies::slots(self.depth) * size_of::<Slot<usize, usize>>()
            + usize::from(MAX_NOOPS) * (size_of::<Tx<U>>() + wire::NOOP_SIZE)
            + self.own_receives as usize * (size_of::<Rx<U>>() + wire::MAX_MESSAGE);

        Gauges {
            credits: self.flow.credits(),
            reserved: self.flow.reserved(),
            outstanding: self.flow.outstanding(),
            held: self.flow.held(),
            queued: self.queued().iter().map(|queue| queue.len()).sum(),
            sending: self.flow.sends(),
            awaiting: self.replies.count(),
            send_slots,
            send_slots_free,
            mtu: self.mtu,
            cpu: self.reservation.cq().cpu,
            extended: self.features.peer_says(Notice::REMOTE_INVALIDATE),
            stalled_ms: self
                .stalled_since
                .map_or(0, |since| now.millis_since(since)),
            memory,
        }
    }
}

/// The cause for a state that the driver's own bookkeeping rules out.
pub(super) const INCONSISTENT: Cause = Cause::Local("tracking a message", errno::EPROTO);
