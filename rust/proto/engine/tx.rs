// SPDX-License-Identifier: GPL-2.0

//! What the engine knows of a tx, and what it asks of the types that the caller brings.

use super::super::{
    eager,
    health::{Cause, Outcome, Stage},
    replies::Slot,
    wire::{
        Completion, Cookie, Descriptor, Kind, Malformed, Message, MsgHeader, Notice, PAYLOAD_OFFSET,
    },
};
use core::ops::DerefMut;

/// The most that a message without a payload takes: a GET_REQ with two fragments.
const CONTROL_SIZE: usize = 160;
/// A transfer of more than this is worth a doorbell and a send of its own.
const LARGE: usize = 16 << 10;

/// What a tx posts next, or has posted.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub enum TxOp {
    /// Nothing.
    Idle,
    /// A NOOP.
    Noop,
    /// An IMMEDIATE.
    Immediate,
    /// A PUT_REQ.
    PutReq,
    /// The registration of a sink, and a GET_REQ.
    GetReq,
    /// The registration of a sink, and a PUT_ACK for the PUT_REQ with this cookie.
    PutAck(Cookie),
    /// Any RDMA writes, and a PUT_NAK, PUT_DONE or GET_DONE.
    End(Kind, Completion),
    /// The invalidation of a sink whose transfer is over.
    Invalidate,
}

impl TxOp {
    /// The type of its message, if it has one.
    pub fn kind(self) -> Option<Kind> {
        match self {
            Self::Noop => Some(Kind::Noop),
            Self::Immediate => Some(Kind::Immediate),
            Self::PutReq => Some(Kind::PutReq),
            Self::GetReq => Some(Kind::GetReq),
            Self::PutAck(_) => Some(Kind::PutAck),
            Self::End(kind, _) => Some(kind),
            Self::Idle | Self::Invalidate => None,
        }
    }

    /// What it posts, as a word.
    pub fn name(self) -> &'static str {
        match self {
            Self::Invalidate => "LOCAL_INV",
            _ => self.kind().map_or("none", Kind::name),
        }
    }
}

/// A message that has its credits, and stands in the buffer of its tx.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub struct Packed {
    /// The cookie that its answer will have, if it expects one.
    pub cookie: Option<Cookie>,
    /// Its size on the wire.
    pub size: usize,
}

/// The part of a tx that the engine works on.
#[derive(Clone, Debug, Eq, Hash, PartialEq)]
pub struct TxState<I> {
    /// What it posts next, or has posted.
    pub op: TxOp,
    /// What the upper layer is told if nothing else goes wrong.
    pub status: Outcome,
    /// How many parts go before its IMMEDIATE or PUT_REQ, which make that an eager transfer. The
    /// engine may decide against them, so the tx must be able to go by RDMA too.
    pub parts: u8,
    /// The message that is being posted, until its send completes.
    pub packed: Option<Packed>,
    /// When its present deadline began to run.
    pub since: I,
}

impl<I: Instant> TxState<I> {
    /// The state of a tx that is to post `op`.
    pub fn new(op: TxOp) -> Self {
        Self {
            op,
            status: Ok(0),
            parts: 0,
            packed: None,
            since: I::default(),
        }
    }

    /// The type that its message has on the wire.
    pub fn kind(&self) -> Option<Kind> {
        match (self.op, self.parts) {
            (TxOp::Immediate, 1..) => Some(Kind::Eager),
            (TxOp::PutReq, 1..) => Some(Kind::EagerReq),
            (op, _) => op.kind(),
        }
    }

    /// What it posts, as a word.
    pub fn name(&self) -> &'static str {
        self.kind().map_or(self.op.name(), Kind::name)
    }

    /// Gives it the status for having reached `stage` when its connection failed.
    pub(super) fn abort(&mut self, cause: Cause, stage: Stage) {
        match self.op {
            // Its transfer is over, and destroying the MR kills the key too.
            TxOp::Invalidate => {}
            // The peer has its PUT_REQ, so LNet must not take it for unsent.
            TxOp::End(Kind::PutDone, _) if stage == Stage::Queued => {
                self.status = Err(cause.failure(Stage::Sending))
            }
            _ => self.status = Err(cause.failure(stage)),
        }
    }
}

/// A point in time.
pub trait Instant: Copy + Default + Ord {
    /// The time `millis` later.
    fn after(self, millis: u64) -> Self;
}

/// A first-in, first-out queue whose operations cannot fail.
pub trait Queue<T>: Default {
    /// How many items it has.
    fn len(&self) -> usize;

    /// Whether it has none.
    fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Adds `item` at the back.
    fn push(&mut self, item: T);

    /// Adds `item` at the front.
    fn push_front(&mut self, item: T);

    /// Takes the front item, if it is `wanted`.
    fn pop_if(&mut self, wanted: impl FnOnce(&T) -> bool) -> Option<T>;

    /// Takes the front item.
    fn pop(&mut self) -> Option<T> {
        self.pop_if(|_| true)
    }

    /// Its items, in any order.
    fn items<'a>(&'a self) -> impl Iterator<Item = &'a T>
    where
        T: 'a;
}

/// A receive buffer that holds one message.
pub trait Rx: Sized {
    /// A queue of buffers.
    type Queue: Queue<Self>;

    /// The cookie of the part that it holds, which has been parsed before.
    fn part_cookie(&self) -> Option<Cookie>;

    /// Takes the next part of the eager transfer whose request it holds.
    fn attach(&mut self, part: Self);

    /// Parses the message. With `ours`, the header that we send, it must be of that connection.
    fn parse(&self, ours: Option<&MsgHeader>) -> Result<Message<'_>, Malformed>;
}

/// The descriptor of a message that is being sent, whose answer comes in an `R`.
pub trait Tx<R>: Sized {
    /// The clock of its deadline.
    type Time: Instant;
    /// A queue of descriptors.
    type Queue: Queue<Self>;
    /// The memory of the table of pending replies.
    type Slots: DerefMut<Target = [Slot<Self, R>]>;

    /// The engine's part of it.
    fn state(&self) -> &TxState<Self::Time>;

    /// The same, to change.
    fn state_mut(&mut self) -> &mut TxState<Self::Time>;

    /// The length of the upper layer's memory.
    fn data_len(&self) -> usize;

    /// The size of its send buffer.
    fn buffer_size(&self) -> usize;

    /// Writes its message and any parts, with `cookie` if it needs one. Returns the message's size.
    fn encode(
        &mut self,
        header: &MsgHeader,
        cookie: Cookie,
        notice: Option<Notice>,
    ) -> Option<usize>;

    /// Has the message of `other` follow its own in the same send.
    fn bundle(&mut self, other: Self);

    /// Itself, and then those that were bundled with it.
    fn unbundle(self) -> impl Iterator<Item = Self>;

    /// Becomes the RDMA writes to `sink`, and the PUT_DONE with `cookie`.
    fn write_put(&mut self, cookie: Cookie, sink: &Descriptor<'_>);

    /// Whether it has a sink whose key is still valid, now that `answer` has come. That may have
    /// invalidated the key, which counts only if it is `trusted`.
    fn key_survives(&mut self, answer: &mut R, trusted: bool) -> bool;

    /// The size of its message. Until it is packed, that may be too much.
    fn size(&self) -> usize {
        match (self.state().packed, self.state().op) {
            (Some(packed), _) => packed.size,
            _ if self.state().parts > 0 => eager::TAIL_OFFSET + eager::tail(self.data_len()),
            (None, TxOp::Immediate) => PAYLOAD_OFFSET + self.data_len(),
            (None, _) => CONTROL_SIZE,
        }
    }

    /// Whether its transfer is too large for a bundle.
    fn is_large(&self) -> bool {
        self.data_len() > LARGE
    }

    /// Whether its last work request is signalled wherever it stands in a doorbell. Otherwise a
    /// send queue full of writes would run empty before any of its slots came back.
    fn is_signalled(&self) -> bool {
        matches!(self.state().op, TxOp::End(..)) && self.is_large()
    }
}
