// SPDX-License-Identifier: GPL-2.0

//! Copying the payload of an [eager transfer](crate::proto::eager) into its parts.
//!
//! Each part borrows the buffer of a tx, so the pool of those bounds their memory. Nobody waits for
//! one: if they are short, the transfer goes by RDMA.

use super::{Conn, ConnOwner, Message};
use crate::{
    lnd::{fifo::Queue, tx::Tx},
    proto::{
        eager::{self, PART_OFFSET, PART_SIZE, TAIL_OFFSET},
        engine::TxOp,
        pool::Class,
        transfer,
        wire::Kind,
    },
    rdma::Memory,
};
use kernel::sync::atomic::Relaxed;

impl<O: ConnOwner> Conn<O> {
    /// The largest payload that travels eagerly, as the engine last had it.
    pub(in crate::lnd) fn eager_size(&self) -> usize {
        self.eager_size.load(Relaxed)
    }

    /// Makes `tx`, which has its header and message, an eager transfer if it can be one. Returns
    /// what it posts then. The parts that it has taken go back with it either way.
    pub(super) fn load_eager(&self, tx: &mut Tx<Message<O>>) -> Option<TxOp> {
        let message = tx.message.as_ref().filter(|it| it.mapper().is_none())?;
        let span = message.span();
        let (len, count) = (span.len(), eager::parts(span.len()));

        // The peer goes by the length in the header.
        if !eager::suits(len, self.eager_size())
            || transfer::payload_of(Kind::Eager, &tx.header) != Ok(len)
        {
            return None;
        }
        for at in (0..count).map(|index| index * PART_SIZE) {
            let data = span.slice(at, PART_SIZE.min(len - at))?;
            let mut part = self.cpt.txs.take(Class::Request)?;
            let room = part.buffer.bytes_mut().get_mut(PART_OFFSET..);
            let copied = room
                .and_then(|room| room.split_at_mut_checked(data.len()))
                .and_then(|(filled, padding)| {
                    // It holds what was last sent, perhaps to another peer.
                    padding.fill(0);
                    data.read(filled).ok()
                });

            tx.parts.push(part);
            copied?;
        }

        let tail = span.slice(len - eager::tail(len), eager::tail(len))?;
        let room = tx.buffer.bytes_mut();

        tail.read(room.get_mut(TAIL_OFFSET..TAIL_OFFSET + tail.len())?)
            .ok()?;
        tx.state.parts = u8::try_from(count).ok()?;
        Some(
            match eager::needs_answer(&tx.header, self.context().nid()) {
                true => TxOp::PutReq,
                false => TxOp::Immediate,
            },
        )
    }
}
