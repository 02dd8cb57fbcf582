// SPDX-License-Identifier: GPL-2.0

//! Receive buffers, and the requests in them that the host has yet to take.

use super::{
    conn::{Claim, Conn},
    fifo::{Boxed, Node},
    job::Job,
    partition::Site,
    Host,
};
use crate::{
    proto::{
        credits::Release,
        errno,
        health::Failure,
        transfer::Carriage,
        wire::{MAX_MESSAGE, PAYLOAD_OFFSET},
    },
    rdma::{Memory, RecvBuffer},
};
use kernel::{prelude::*, sync::Arc};

/// A receive buffer.
pub(crate) struct Rx<H: Host> {
    pub(super) buffer: RecvBuffer,
    /// Whether its message was copied out of a bundle, and so took no receive of its own.
    pub(super) is_copy: bool,
    /// While the host has it: its connection, what it holds, and the length of its payload.
    request: Option<(Arc<Conn<H>>, Carriage, usize)>,
}

impl<H: Host> Rx<H> {
    pub(super) fn new(site: &Site) -> Result<Boxed<Self>> {
        Node::boxed(Self {
            buffer: RecvBuffer::new(site.adapter.device(), MAX_MESSAGE, site.node)?,
            is_copy: false,
            request: None,
        })
    }
}

impl<H: Host> AsMut<RecvBuffer> for Boxed<Rx<H>> {
    fn as_mut(&mut self) -> &mut RecvBuffer {
        &mut self.buffer
    }
}

/// What an [`Incoming`] points to.
#[cfg(ko2iblnd_lnet)]
pub(crate) type Parcel<H> = Node<Rx<H>>;

/// A request that has arrived. It holds a receive buffer and one of the peer's credits, and stays
/// valid when its connection closes, its device is removed or its interface stops.
///
/// Dropping it takes nothing of the request, and tells the peer so. That may sleep.
pub(crate) struct Incoming<H: Host>(Option<Boxed<Rx<H>>>);

impl<H: Host> Incoming<H> {
    pub(super) fn new(
        mut rx: Boxed<Rx<H>>,
        conn: &Arc<Conn<H>>,
        carriage: Carriage,
        payload: usize,
    ) -> Self {
        rx.request = Some((conn.clone(), carriage, payload));
        Self(Some(rx))
    }

    /// How the request came.
    pub(crate) fn carriage(&self) -> Carriage {
        let request = self.0.as_ref().and_then(|rx| rx.request.as_ref());

        request.map_or(Carriage::Immediate, |(_, carriage, _)| *carriage)
    }

    /// Takes the request. The memory of `message` is the source for a [`Carriage::Get`], and
    /// otherwise exactly the bytes wanted, which may be fewer than offered.
    ///
    /// The message comes back through [`Host::finalize`], perhaps before this returns. May sleep,
    /// but never waits for a pool.
    pub(crate) fn receive(mut self, message: H::Message) {
        self.settle(Some(message));
    }

    fn settle(&mut self, message: Option<H::Message>) {
        let Some(mut rx) = self.0.take() else { return };
        let Some((conn, carriage, len)) = rx.request.take() else {
            return;
        };
        if carriage != Carriage::Immediate {
            return Job::answer(rx, message).run(Claim::new(&conn));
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
            H::finalize(conn.interface(), message, outcome);
        }
    }

    /// The request as one pointer, for C to hold.
    #[cfg(ko2iblnd_lnet)]
    pub(crate) fn into_parcel(mut self) -> Option<KBox<Parcel<H>>> {
        self.0.take()
    }

    /// Undoes [`Self::into_parcel`].
    #[cfg(ko2iblnd_lnet)]
    pub(crate) fn from_parcel(parcel: KBox<Parcel<H>>) -> Self {
        Self(Some(parcel))
    }
}

impl<H: Host> Drop for Incoming<H> {
    fn drop(&mut self) {
        self.settle(None);
    }
}
