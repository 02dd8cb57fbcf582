// SPDX-License-Identifier: GPL-2.0

//! Receive buffers, and the requests in them that the upper layer has yet to take.

use super::{
    conn::{Conn, ConnRef},
    cpt::AllocContext,
    fifo::{Boxed, Node},
    pending::PendingSend,
    Upper,
};
use crate::{
    proto::{
        credits::Release,
        errno,
        health::Failure,
        transfer::TransferMode,
        wire::{MAX_MESSAGE, PAYLOAD_OFFSET},
    },
    rdma::{Memory, RecvBuffer},
};
use kernel::{prelude::*, sync::Arc};

/// A receive buffer.
pub(crate) struct Rx<U: Upper> {
    pub(super) buffer: RecvBuffer,
    /// Whether its message was copied out of a bundle, and so took no receive of its own.
    pub(super) is_copy: bool,
    /// While the upper layer has it: its connection, what it holds, and the length of its payload.
    request: Option<(Arc<Conn<U>>, TransferMode, usize)>,
}

impl<U: Upper> Rx<U> {
    pub(super) fn new(alloc: &AllocContext) -> Result<Boxed<Self>> {
        Node::boxed(Self {
            buffer: RecvBuffer::new(alloc.hca.device(), MAX_MESSAGE, alloc.node)?,
            is_copy: false,
            request: None,
        })
    }
}

impl<U: Upper> AsMut<RecvBuffer> for Boxed<Rx<U>> {
    fn as_mut(&mut self) -> &mut RecvBuffer {
        &mut self.buffer
    }
}

/// What an [`Incoming`] points to.
#[cfg(ko2iblnd_lnet)]
pub(crate) type RxPrivate<U> = Node<Rx<U>>;

/// A request that has arrived. It holds a receive buffer and one of the peer's credits, and stays
/// valid when its connection closes, its device is removed or its interface stops.
///
/// Dropping it takes nothing of the request, and tells the peer so. That may sleep.
pub(crate) struct Incoming<U: Upper>(Option<Boxed<Rx<U>>>);

impl<U: Upper> Incoming<U> {
    pub(super) fn new(
        mut rx: Boxed<Rx<U>>,
        conn: &Arc<Conn<U>>,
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
    /// The message comes back through [`Upper::finalize`], perhaps before this returns. May sleep,
    /// but never waits for a pool.
    pub(crate) fn receive(mut self, message: U::Message) {
        self.complete(Some(message));
    }

    fn complete(&mut self, message: Option<U::Message>) {
        let Some(mut rx) = self.0.take() else { return };
        let Some((conn, mode, len)) = rx.request.take() else {
            return;
        };
        if mode != TransferMode::Immediate {
            return PendingSend::answer(rx, message).run(ConnRef::new(&conn));
        }

        let outcome = message.as_ref().map(|message| {
            let payload = rx.buffer.bytes().get(PAYLOAD_OFFSET..PAYLOAD_OFFSET + len);
            let span = message.span();
            let wanted = payload
                .and_then(|payload| payload.get(..span.len()))
                .ok_or(errno::EPROTO);

            wanted
                .and_then(|bytes| span.write(bytes).map_err(Error::to_errno))
                .map(|()| span.len())
                .map_err(Failure::local)
        });

        conn.release(rx, Release::Request);
        if let Some((message, outcome)) = message.zip(outcome) {
            U::finalize(conn.interface(), message, outcome);
        }
    }

    /// The request as one pointer, for C to hold.
    #[cfg(ko2iblnd_lnet)]
    pub(crate) fn into_private(mut self) -> Option<KBox<RxPrivate<U>>> {
        self.0.take()
    }

    /// Undoes [`Self::into_private`].
    #[cfg(ko2iblnd_lnet)]
    pub(crate) fn from_private(private: KBox<RxPrivate<U>>) -> Self {
        Self(Some(private))
    }
}

impl<U: Upper> Drop for Incoming<U> {
    fn drop(&mut self) {
        self.complete(None);
    }
}
