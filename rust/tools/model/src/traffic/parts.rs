// SPDX-License-Identifier: GPL-2.0

//! The descriptors, buffers and clock that the model gives the engine. They carry no data.

use o2ib_proto::{
    eager,
    engine::{self, TxOp, TxState},
    replies::Slot,
    wire::{
        Body, Completion, Cookie, Descriptor, Endpoint, Frags, Kind, LnetHeader, Malformed,
        Message, MsgHeader, Notice, Version, LNET_HEADER_SIZE, MAX_MESSAGE, NOOP_SIZE,
    },
};
use std::collections::VecDeque;

/// Everything happens `Now`, except that a timer may be run `Later`.
#[derive(Clone, Copy, Debug, Default, Eq, Hash, Ord, PartialEq, PartialOrd)]
pub enum Time {
    #[default]
    Now,
    Later,
}

impl engine::Instant for Time {
    fn after(self, _: u64) -> Self {
        Self::Later
    }
}

/// A message on the wire, or in its receive buffer.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub struct Packet {
    pub kind: Kind,
    pub credits: u8,
    pub notice: Option<Notice>,
    /// The cookie that its answer is to have.
    pub cookie: Cookie,
    /// What it answers.
    pub end: Completion,
    /// Whether it came by SEND with invalidate.
    pub invalidates: bool,
    /// How many parts it has been given.
    pub parts: u8,
}

pub fn header(version: Version) -> MsgHeader {
    MsgHeader::new(version, Endpoint::default(), Endpoint::default())
}

const fn lnet_header(kind: u8, payload: u16) -> LnetHeader {
    let mut header = [0; LNET_HEADER_SIZE];

    header[24] = kind;
    [header[28], header[29]] = payload.to_le_bytes();
    header
}

static LNET_PUT: LnetHeader = lnet_header(1, 0);
static LNET_GET: LnetHeader = lnet_header(2, 0);
static LNET_EAGER: LnetHeader = lnet_header(1, EAGER.len as u16);
static TAIL: &[u8] = &[0; eager::tail(EAGER.len as usize)];

/// Every eager transfer, and how many parts it has.
pub const EAGER: Transfer = Transfer {
    len: 8 << 10,
    writes: 1,
};
pub const PARTS: u8 = eager::parts(EAGER.len as usize) as u8;

impl engine::Rx for Packet {
    type Queue = Queue<Self>;

    fn part_cookie(&self) -> Option<Cookie> {
        Some(self.cookie)
    }

    fn attach(&mut self, part: Self) {
        self.parts += u8::from(part.cookie == self.cookie);
    }

    fn parse(&self, _: Option<&MsgHeader>) -> Result<Message<'_>, Malformed> {
        let memory = Descriptor {
            key: 0,
            frags: Frags::Local(&[]),
        };
        let body = match self.kind {
            Kind::Noop => Body::Noop(self.notice),
            Kind::Immediate => Body::Immediate(&LNET_PUT, &[]),
            Kind::PutReq => Body::PutReq(&LNET_PUT, self.cookie),
            Kind::GetReq => Body::GetReq(&LNET_GET, self.cookie, memory),
            Kind::PutAck => Body::PutAck {
                source: self.end.cookie,
                sink: self.cookie,
                memory,
            },
            Kind::PutNak => Body::PutNak(self.end),
            Kind::PutDone => Body::PutDone(self.end),
            Kind::GetDone => Body::GetDone(self.end),
            Kind::Part => Body::Part(self.cookie, &[]),
            Kind::Eager => Body::Eager(&LNET_EAGER, self.cookie, TAIL),
            Kind::EagerReq => Body::EagerReq(&LNET_EAGER, self.cookie, TAIL),
            Kind::ConnReq | Kind::ConnAck => return Err(Malformed::Unexpected(self.kind)),
        };
        let msg_header = MsgHeader {
            credits: self.credits,
            ..header(Version::V2)
        };

        Ok(Message { msg_header, body })
    }
}

/// The size of each PUT and GET.
#[derive(Clone, Copy, Debug, Default, Eq, Hash, PartialEq)]
pub struct Transfer {
    pub len: u32,
    /// How many RDMA writes it takes.
    pub writes: u8,
}

#[derive(Clone, Debug, Eq, Hash, PartialEq)]
pub struct Tx {
    pub state: TxState<Time>,
    /// Its length, and the writes that are not posted yet.
    pub transfer: Transfer,
    /// Whether the peer can write to its memory.
    pub key_is_live: bool,
    /// Its message, from packing until posting.
    pub packet: Option<Packet>,
    pub bundled: Vec<Tx>,
}

impl Tx {
    pub fn new(op: TxOp, transfer: Transfer) -> Self {
        Self {
            state: TxState::new(op),
            transfer,
            key_is_live: false,
            packet: None,
            bundled: Vec::new(),
        }
    }

    /// An eager transfer that is to end in `op`.
    pub fn eager(op: TxOp) -> Self {
        let mut tx = Self::new(op, EAGER);

        tx.state.parts = PARTS;
        tx
    }

    /// The work requests that go before its send.
    pub fn preamble(&self) -> u32 {
        match self.state.op {
            TxOp::GetReq | TxOp::PutAck(_) => 1,
            TxOp::End(..) => self.transfer.writes.into(),
            _ => self.state.parts.into(),
        }
    }
}

impl engine::Tx<Packet> for Tx {
    type Time = Time;
    type Queue = Queue<Self>;
    type Slots = Vec<Slot<Self, Packet>>;

    fn state(&self) -> &TxState<Time> {
        &self.state
    }

    fn state_mut(&mut self) -> &mut TxState<Time> {
        &mut self.state
    }

    fn data_len(&self) -> usize {
        self.transfer.len as usize
    }

    fn buffer_size(&self) -> usize {
        match self.state.op {
            TxOp::Noop => NOOP_SIZE,
            _ => MAX_MESSAGE,
        }
    }

    fn encode(
        &mut self,
        header: &MsgHeader,
        cookie: Cookie,
        notice: Option<Notice>,
    ) -> Option<usize> {
        let end = |cookie| Completion { cookie, status: 0 };

        self.packet = Some(Packet {
            kind: self.state.kind()?,
            credits: header.credits,
            notice,
            cookie,
            end: match self.state.op {
                TxOp::End(_, end) => end,
                TxOp::PutAck(source) => end(source),
                _ => end(Cookie::default()),
            },
            invalidates: false,
            parts: 0,
        });
        Some(self.size().min(self.buffer_size()))
    }

    fn bundle(&mut self, other: Self) {
        self.bundled.push(other);
    }

    fn unbundle(mut self) -> impl Iterator<Item = Self> {
        let bundled = std::mem::take(&mut self.bundled);

        std::iter::once(self).chain(bundled)
    }

    fn write_put(&mut self, cookie: Cookie, _: &Descriptor<'_>) {
        let status = self.transfer.len as i32;

        self.state.op = TxOp::End(Kind::PutDone, Completion { cookie, status });
    }

    fn key_survives(&mut self, answer: &mut Packet, trusted: bool) -> bool {
        self.key_is_live &= !(answer.invalidates && trusted);
        self.key_is_live
    }
}

#[derive(Clone, Debug, Eq, Hash, PartialEq)]
pub struct Queue<T = Tx>(pub VecDeque<T>);

impl<T> Default for Queue<T> {
    fn default() -> Self {
        Self(VecDeque::new())
    }
}

impl<T> engine::Queue<T> for Queue<T> {
    fn len(&self) -> usize {
        self.0.len()
    }

    fn push(&mut self, item: T) {
        self.0.push_back(item);
    }

    fn push_front(&mut self, item: T) {
        self.0.push_front(item);
    }

    fn pop_if(&mut self, wanted: impl FnOnce(&T) -> bool) -> Option<T> {
        if !wanted(self.0.front()?) {
            return None;
        }
        self.0.pop_front()
    }

    fn items<'a>(&'a self) -> impl Iterator<Item = &'a T>
    where
        T: 'a,
    {
        self.0.iter()
    }
}
