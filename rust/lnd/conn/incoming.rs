// SPDX-License-Identifier: GPL-2.0

//! Requests that the upper layer has yet to take.

use super::{Conn, ConnOwner, ConnRef, Message, PendingSend, RxBox};
use crate::{
    lnd::{fifo::Queue, ni::Ni},
    os::{log, task},
    proto::{credits::Release, errno, health::Failure, transfer::TransferMode},
    rdma::Memory,
};
use kernel::sync::Arc;

/// A request that has arrived. It holds a receive buffer and one of the peer's credits, and stays
/// valid when its connection closes, its device is removed or its interface stops.
///
/// Dropping it takes nothing of the request, and tells the peer so. That may sleep.
pub(crate) struct Incoming<O: ConnOwner>(Option<RxBox<O>>);

impl<O: ConnOwner> Incoming<O> {
    pub(super) fn new(
        mut rx: RxBox<O>,
        conn: &Arc<Conn<O>>,
        mode: TransferMode,
        payload: usize,
    ) -> Self {
        rx.request = Some((conn.clone(), mode, payload));
        Self(Some(rx))
    }

    /// How the request came.
    pub(crate) fn mode(&self) -> TransferMode {
        let request = self.0.as_ref().and_then(|rx| rx.request.as_ref());

        request.map_or(TransferMode::Immediate, |(_, mode, _)| *mode)
    }

    /// Takes the request. The memory of `message` is the source for a [`TransferMode::Get`], and
    /// otherwise exactly the bytes wanted, which may be fewer than offered.
    ///
    /// The message comes back through [`Ni::finalize`], perhaps before this returns. May sleep,
    /// but never waits for a pool.
    pub(crate) fn receive(mut self, message: Message<O>) {
        if let Some(rx) = self.0.take() {
            Self::complete(rx, Some(message));
        }
    }

    fn complete(mut rx: RxBox<O>, message: Option<Message<O>>) {
        let Some((conn, mode, len)) = rx.request.take() else {
            return;
        };

        task::might_sleep();
        // The pages of a GPU's buffer only stand for it, and a copy to them would go unnoticed.
        let needs_rdma = |it: &Message<O>| it.mapper().is_some() && it.span().len() > 0;
        let is_answered = mode != TransferMode::Immediate;

        if is_answered && (rx.parts.is_empty() || message.as_ref().is_some_and(needs_rdma)) {
            return PendingSend::answer(rx, message).run(ConnRef::new(&conn));
        }

        let outcome = message.as_ref().map(|message| {
            if needs_rdma(message) {
                log::problem!("{} sent data for GPU memory without RDMA", conn.peer.nid());
                return Err(Failure::local(errno::EPROTO));
            }
            rx.copy_payload(len, message.span())
                .map(|()| message.span().len())
                .map_err(|error| Failure::local(error.to_errno()))
        });

        if is_answered {
            PendingSend::receipt(rx, outcome.unwrap_or(Ok(0))).run(ConnRef::new(&conn));
        } else {
            conn.release(rx, Release::Request);
        }
        if let Some((message, outcome)) = message.zip(outcome) {
            conn.interface().finalize(message, outcome);
        }
    }

    /// The request as one pointer, for C to hold.
    #[cfg(ko2iblnd_lnet)]
    pub(crate) fn into_private(mut self) -> Option<RxBox<O>> {
        self.0.take()
    }

    /// Undoes [`Self::into_private`].
    #[cfg(ko2iblnd_lnet)]
    pub(crate) fn from_private(private: RxBox<O>) -> Self {
        Self(Some(private))
    }
}

impl<O: ConnOwner> Drop for Incoming<O> {
    fn drop(&mut self) {
        if let Some(rx) = self.0.take() {
            Self::complete(rx, None);
        }
    }
}
