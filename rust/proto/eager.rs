// SPDX-License-Identifier: GPL-2.0

//! Eager transfers: a payload that is too large for an IMMEDIATE travels with its request all the
//! same, with no registration and no rendezvous.
//!
//! Receive buffers stay as small as they are. The payload is cut into *parts*, each a message that
//! fills one buffer, and the request follows with what is left, the *tail*. A cookie ties them
//! together, since other messages may come between them.

use super::{
    nid::Nid,
    transfer,
    wire::{LnetHeader, HEADER_SIZE, MAX_IMMEDIATE, MAX_MESSAGE, PAYLOAD_OFFSET},
};

/// The largest payload of an eager transfer.
pub const MAX_SIZE: usize = 16 << 10;
/// Where a part's data starts, after its cookie.
pub const PART_OFFSET: usize = HEADER_SIZE + 8;
/// The data in every part. The last is padded if the payload ends in it.
pub const PART_SIZE: usize = MAX_MESSAGE - PART_OFFSET;
/// Where the tail starts, after LNet's header and the cookie.
pub const TAIL_OFFSET: usize = PAYLOAD_OFFSET + 8;
/// The most parts of one transfer.
pub const MAX_PARTS: usize = parts(MAX_SIZE);

/// How many parts go before the tail of `len` bytes.
pub const fn parts(len: usize) -> usize {
    len.saturating_sub(MAX_MESSAGE - TAIL_OFFSET)
        .div_ceil(PART_SIZE)
}

/// The length of the tail of `len` bytes.
pub const fn tail(len: usize) -> usize {
    len.saturating_sub(parts(len) * PART_SIZE)
}

/// Whether `len` bytes travel eagerly where up to `limit` may.
pub fn suits(len: usize, limit: usize) -> bool {
    len > MAX_IMMEDIATE && len <= limit.min(MAX_SIZE)
}

/// Whether the node `sender` must keep the payload of the message with `header` until the receiver
/// has taken it.
///
/// Only RDMA reaches a GPU's memory, and the sender cannot tell what the receiver's sink is. Lustre
/// has such sinks for its bulk PUTs alone, which ask for an ACK. The receiver's answer then shares
/// a send with that ACK, or else asks for RDMA after all. A routed GET may have one too.
pub fn needs_answer(header: &LnetHeader, sender: Nid) -> bool {
    transfer::wants_ack(header) || transfer::is_forwarded_reply(header, sender)
}

/// What a node declares about the eager transfers that it receives.
#[derive(Clone, Copy, Debug, Default, Eq, Hash, PartialEq)]
pub struct Terms {
    /// The largest payload.
    pub size: u32,
    /// Whether parts cost no credit. That needs a shared receive queue, which may be overdrawn.
    pub parts_are_free: bool,
}
