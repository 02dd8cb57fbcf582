// SPDX-License-Identifier: GPL-2.0

//! A connection's queue pair, and where its receive buffers go when they are free again.

use super::{Conn, ConnOwner, RxBox, TxBox};
use crate::{
    lnd::{
        cq::{CqReservation, Demand},
        fifo::{Fifo, Queue},
        hca::Hca,
        rx::Rx,
    },
    os::params,
    proto::{credits, eager::MAX_PARTS, handshake::ConnConfig, health::Cause},
    rdma::{Id, QpSpec, QueuePair, Receives, WcError},
};
use kernel::{prelude::*, sync::Arc};

pub(super) struct ConnQp<O: ConnOwner> {
    pub(super) pair: QueuePair<TxBox<O>, RxBox<O>>,
    /// After `pair`, which it must outlive.
    pub(super) reservation: CqReservation<Conn<O>>,
    /// How many buffers its own receive queue has; 0 if it shares one.
    pub(super) own_receives: u32,
    /// Buffers on their way back to its own receive queue.
    reposts: Fifo<Rx<Conn<O>>>,
    flush_means_peer_closed: bool,
    /// Whether a shared receive queue has been told to reckon with the peer's eager transfers.
    expects_parts: bool,
}

impl<O: ConnOwner> ConnQp<O> {
    /// Creates the queue pair of `id` for a connection with up to `config`. The caller posts its
    /// receives, once its completions can find it.
    pub(super) fn new(
        conn: &Arc<Conn<O>>,
        id: &Id,
        hca: &Hca,
        config: &ConnConfig,
    ) -> Result<Self> {
        let max_sends = conn.context().settings().credits.max_sends(config.depth);
        let (own_receives, alloc) = (hca.own_receives(config), conn.cpt.alloc_context()?);
        let reposts = Fifo::filled(own_receives as usize, || Rx::new(&alloc))?;

        let (pair, reservation) = hca.with_shape(|shape| {
            let sends = hca.send_depth(max_sends, shape);
            let reservation = conn.cpt.reserve(Demand {
                entries: sends + own_receives,
                buffers: credits::receive_buffers(config.version, config.depth),
            })?;
            let queues = reservation.queues()?;
            let spec = QpSpec {
                pd: &hca.pd,
                cq: &queues.cq,
                sends,
                sges: shape.sges,
                inline: shape.inline,
                signal_all: params::signal_all() != 0,
                receives: queues
                    .srq
                    .map_or(Receives::Own(own_receives), Receives::Shared),
            };

            Ok((QueuePair::new(id, spec, conn.clone())?, reservation))
        })?;

        Ok(Self {
            pair,
            reservation,
            own_receives,
            reposts,
            flush_means_peer_closed: hca.quirks.flush_means_peer_closed,
            expects_parts: false,
        })
    }

    /// The peer makes eager transfers, so each of its `depth` credits may bring some parts too.
    /// Until then no buffer is kept for those.
    pub(super) fn expect_parts(&mut self, depth: u16) {
        if !core::mem::replace(&mut self.expects_parts, true) && self.own_receives == 0 {
            self.reservation
                .promise(u32::from(depth) * MAX_PARTS as u32);
        }
    }

    /// Takes back a buffer, which is posted again before any message that its credit is in.
    pub(super) fn recycle(&mut self, rx: RxBox<O>) {
        if self.own_receives == 0 || rx.is_copy {
            self.reservation.recycle(rx);
        } else {
            self.reposts.push(rx);
        }
    }

    #[inline]
    pub(super) fn post_receives(&mut self) -> Result<(), Cause> {
        if self.reposts.is_empty() {
            return Ok(());
        }

        let posted = self.pair.post_receives(self.reposts.take_all());
        posted.map_err(|error| Cause::Local("posting a receive", error.to_errno()))
    }

    /// Whether the send queue has completed all that it was given.
    pub(super) fn is_flushed(&mut self) -> bool {
        self.pair.sends().is_idle()
    }

    /// What a failed completion says about the connection.
    pub(super) fn blame(&self, error: WcError) -> Cause {
        self.root_cause(if !error.is_flush() {
            Cause::Completion(error.text())
        } else if self.flush_means_peer_closed {
            Cause::PeerClosed
        } else {
            Cause::QueueError
        })
    }

    /// A failed adapter shows in other errors before it is acted on, which would blame the peer.
    #[cold]
    pub(super) fn root_cause(&self, seen: Cause) -> Cause {
        match self.reservation.cq().fault() {
            Some(fault) if seen.is_error() => Cause::Adapter(fault),
            _ => seen,
        }
    }
}
