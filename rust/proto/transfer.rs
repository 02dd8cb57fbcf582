// SPDX-License-Identifier: GPL-2.0

//! Moving a payload: which messages carry it, how it is cut into writes, and how it ends.

use super::{
    eager,
    health::{Failure, Outcome, Violation},
    nid::Nid,
    wire::{Frag, Frags, Kind, LnetHeader, MAX_IMMEDIATE},
};

const LNET_SOURCE_AT: usize = 8;
const LNET_TYPE_AT: usize = 24;
const LNET_PAYLOAD_AT: usize = 28;
const LNET_ACK_HANDLE_AT: usize = 32;
const LNET_PUT: u32 = 1;
const LNET_GET: u32 = 2;
const LNET_REPLY: u32 = 3;

/// How an LNet message travels.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub enum TransferMode {
    /// In an IMMEDIATE, with its payload if it has one.
    Immediate,
    /// As a PUT_REQ; its payload is then written to the peer. The driver may make it an
    /// [eager] transfer instead.
    Put,
    /// As a GET_REQ; the peer then writes to its sink.
    Get,
}

impl TransferMode {
    /// For a PUT or a REPLY of `len` bytes. `device_memory` is memory that the CPU can't copy.
    pub fn of_payload(len: usize, device_memory: bool) -> Self {
        if needs_rdma(len, device_memory) {
            Self::Put
        } else {
            Self::Immediate
        }
    }

    /// For a GET whose sink has `len` bytes. One that a router sends or receives is `routed`, and
    /// its reply must come as a message of its own. So does one that can come eagerly, as up to
    /// `eager_size` bytes may.
    pub fn of_get(len: usize, device_memory: bool, routed: bool, eager_size: usize) -> Self {
        let is_eager = !device_memory && eager::suits(len, eager_size);

        if !routed && !is_eager && needs_rdma(len, device_memory) {
            Self::Get
        } else {
            Self::Immediate
        }
    }

    /// Checks a request that came in this way, with room for `room` bytes of payload. Returns how
    /// many of them `header` claims, as the upper layer will go by that.
    ///
    /// The header picks the upper layer's memory and the mode says which way RDMA goes. If they
    /// could disagree, a peer could write to what it may only read, and the reverse.
    pub fn check(self, header: &LnetHeader, room: usize) -> Result<usize, Violation> {
        let payload = word(header, LNET_PAYLOAD_AT) as usize;

        match (self, word(header, LNET_TYPE_AT)) {
            (Self::Immediate, _) if payload <= room => Ok(payload),
            (Self::Immediate, _) => Err(Violation::Payload),
            (Self::Put, LNET_PUT | LNET_REPLY) | (Self::Get, LNET_GET) => Ok(0),
            (Self::Put, other) => Err(Violation::TransferMode(Kind::PutReq, other)),
            (Self::Get, other) => Err(Violation::TransferMode(Kind::GetReq, other)),
        }
    }
}

fn word(header: &LnetHeader, at: usize) -> u32 {
    let bytes = header.get(at..).and_then(<[u8]>::first_chunk);

    bytes.map_or(u32::MAX, |bytes| u32::from_le_bytes(*bytes))
}

/// The length of the payload of `header`, which a request of type `kind` brings along. Only a PUT
/// and a REPLY have one.
pub fn payload_of(kind: Kind, header: &LnetHeader) -> Result<usize, Violation> {
    match word(header, LNET_TYPE_AT) {
        LNET_PUT | LNET_REPLY => Ok(word(header, LNET_PAYLOAD_AT) as usize),
        other => Err(Violation::TransferMode(kind, other)),
    }
}

/// Whether `header` is of a PUT that asks for LNet's ACK.
pub fn wants_ack(header: &LnetHeader) -> bool {
    let handle = header.iter().skip(LNET_ACK_HANDLE_AT).take(16);

    word(header, LNET_TYPE_AT) == LNET_PUT && handle.copied().any(|byte| byte != 0xff)
}

/// Whether `header` is of a REPLY that did not start at `sender`.
pub fn is_forwarded_reply(header: &LnetHeader, sender: Nid) -> bool {
    let source = header.get(LNET_SOURCE_AT..).and_then(<[u8]>::first_chunk);

    word(header, LNET_TYPE_AT) == LNET_REPLY && source != Some(&sender.0.to_le_bytes())
}

fn needs_rdma(len: usize, device_memory: bool) -> bool {
    len > MAX_IMMEDIATE || (device_memory && len > 0)
}

/// Judges the `status` of a PUT_NAK, PUT_DONE or GET_DONE, for memory of `len` bytes. The PUT_NAK
/// that says how much of an eager transfer was taken goes by the `kind` of its request.
pub fn conclude(kind: Kind, status: i32, len: usize) -> Result<Outcome, Violation> {
    let Ok(moved) = usize::try_from(status) else {
        return Ok(Err(Failure::remote(status)));
    };

    match kind {
        // The sink wanted nothing, which is no failure of the source.
        Kind::PutNak => Ok(Ok(0)),
        Kind::PutDone if moved == len => Ok(Ok(moved)),
        Kind::GetDone | Kind::EagerReq if moved <= len => Ok(Ok(moved)),
        _ => Err(Violation::Length(kind, status)),
    }
}

/// A position in the peer's fragments, from which the rest of a payload is to be written.
#[derive(Clone, Copy, Debug, Default, Eq, Hash, PartialEq)]
pub struct Scatter {
    index: usize,
    offset: u32,
    left: usize,
}

impl Scatter {
    /// Starts to write `len` bytes into `sink`. Returns `None` if they don't fit.
    pub fn new(sink: &Frags<'_>, len: usize) -> Option<Self> {
        (len as u64 <= sink.total()).then_some(Self {
            index: 0,
            offset: 0,
            left: len,
        })
    }

    /// How many bytes are not written yet.
    pub fn left(&self) -> usize {
        self.left
    }

    /// The most that the next write may fill; a write never spans two fragments.
    pub fn next(&self, sink: &Frags<'_>) -> Option<Frag> {
        let frag = sink.get(self.index).filter(|_| self.left > 0)?;
        let room = frag.len.checked_sub(self.offset)?;

        Some(Frag {
            addr: frag.addr.checked_add(self.offset.into())?,
            len: room.min(u32::try_from(self.left).unwrap_or(u32::MAX)),
        })
    }

    /// The first `len` bytes of what [`next`](Self::next) gave have been written.
    pub fn advance(&mut self, sink: &Frags<'_>, len: u32) {
        self.left = self.left.saturating_sub(len as usize);
        self.offset = self.offset.saturating_add(len);
        if sink.get(self.index).is_some_and(|f| self.offset >= f.len) {
            self.index += 1;
            self.offset = 0;
        }
    }
}
