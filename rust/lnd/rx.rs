// SPDX-License-Identifier: GPL-2.0

//! Receive buffers.

use super::{
    fifo::{Boxed, Fifo, Node, Queue},
    hca::AllocContext,
};
use crate::{
    os::pages::Span,
    proto::{
        eager::{PART_OFFSET, TAIL_OFFSET},
        engine, errno,
        transfer::TransferMode,
        wire::{
            Cookie, LnetHeader, Malformed, Message, MsgHeader, HEADER_SIZE, LNET_HEADER_SIZE,
            MAX_MESSAGE, PAYLOAD_OFFSET,
        },
    },
    rdma::RecvBuffer,
};
use kernel::{prelude::*, sync::Arc};

/// A receive buffer, for connections `C`.
pub(crate) struct Rx<C> {
    pub(super) buffer: RecvBuffer,
    /// Whether its message was copied out of a bundle, and so took no receive of its own.
    pub(super) is_copy: bool,
    /// The parts of the eager transfer whose request it holds.
    pub(super) parts: Fifo<Self>,
    /// While the upper layer has it: its connection, what it holds, and the length of its payload.
    pub(super) request: Option<(Arc<C>, TransferMode, usize)>,
}

impl<C> Rx<C> {
    pub(super) fn new(alloc: &AllocContext) -> Result<Boxed<Self>> {
        Node::boxed(Self {
            buffer: RecvBuffer::new(alloc.hca.device(), MAX_MESSAGE, alloc.node)?,
            is_copy: false,
            parts: Fifo::default(),
            request: None,
        })
    }

    /// Fills `sink` with the first of the `len` bytes of payload that came with its request.
    pub(super) fn copy_payload(&mut self, len: usize, sink: Span<'_>) -> Result {
        let start = match self.parts.is_empty() {
            true => PAYLOAD_OFFSET,
            false => TAIL_OFFSET,
        };
        let parts = self.parts.items_mut();
        let pieces = parts.map(|part| part.buffer.bytes().get(PART_OFFSET..));
        let mut at = 0;

        for piece in Iterator::chain(pieces, [self.buffer.bytes().get(start..)]).flatten() {
            let count = piece.len().min(sink.len().min(len) - at);

            if let (Some(to), Some(bytes)) = (sink.slice(at, count), piece.get(..count)) {
                to.write(bytes)?;
                at += count;
            }
        }
        (at == sink.len())
            .then_some(())
            .ok_or(Error::from_errno(errno::EPROTO))
    }

    /// LNet's header, which every request has in the same place.
    pub(super) fn lnet_header(&self) -> LnetHeader {
        let body = self.buffer.bytes().get(HEADER_SIZE..).unwrap_or_default();

        body.first_chunk().copied().unwrap_or([0; LNET_HEADER_SIZE])
    }
}

impl<C> AsMut<RecvBuffer> for Boxed<Rx<C>> {
    fn as_mut(&mut self) -> &mut RecvBuffer {
        &mut self.buffer
    }
}

impl<C> engine::Rx for Boxed<Rx<C>> {
    type Queue = Fifo<Rx<C>>;

    fn part_cookie(&self) -> Option<Cookie> {
        let body = self.buffer.bytes().get(HEADER_SIZE..)?;

        body.first_chunk().copied().map(Cookie)
    }

    fn attach(&mut self, part: Self) {
        self.parts.push(part);
    }

    fn parse(&self, ours: Option<&MsgHeader>) -> Result<Message<'_>, Malformed> {
        match ours {
            Some(ours) => Message::parse_on(self.buffer.bytes(), ours),
            None => Message::parse(self.buffer.bytes()),
        }
    }
}
