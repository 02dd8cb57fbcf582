// SPDX-License-Identifier: GPL-2.0

//! Receive buffers.

use super::{
    fifo::{Boxed, Node},
    hca::AllocContext,
};
use crate::{
    proto::{
        engine,
        transfer::TransferMode,
        wire::{
            LnetHeader, Malformed, Message, MsgHeader, HEADER_SIZE, LNET_HEADER_SIZE, MAX_MESSAGE,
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
    /// While the upper layer has it: its connection, what it holds, and the length of its payload.
    pub(super) request: Option<(Arc<C>, TransferMode, usize)>,
}

impl<C> Rx<C> {
    pub(super) fn new(alloc: &AllocContext) -> Result<Boxed<Self>> {
        Node::boxed(Self {
            buffer: RecvBuffer::new(alloc.hca.device(), MAX_MESSAGE, alloc.node)?,
            is_copy: false,
            request: None,
        })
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
    fn parse(&self, ours: Option<&MsgHeader>) -> Result<Message<'_>, Malformed> {
        match ours {
            Some(ours) => Message::parse_on(self.buffer.bytes(), ours),
            None => Message::parse(self.buffer.bytes()),
        }
    }
}
