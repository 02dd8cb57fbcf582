// SPDX-License-Identifier: GPL-2.0

//! Message formats. `Documentation/protocol.md` draws them.

mod decode;
mod descriptor;
mod encode;

pub use decode::{Malformed, Message};
pub use descriptor::{Descriptor, Frag, Frags};
pub use encode::MsgHeader;

use super::{eager::Terms, nid::Nid};
use core::fmt;

/// Opens every message and reject.
pub const MAGIC: u32 = 0x0be9_1b91;
/// The size of the largest message, and of every receive buffer.
pub const MAX_MESSAGE: usize = 4096;
/// The size of the header common to all messages.
pub const HEADER_SIZE: usize = 48;
/// The size of a CONNREQ or CONNACK.
pub const HANDSHAKE_SIZE: usize = HEADER_SIZE + 8;
/// The size of the largest NOOP that we send.
pub const NOOP_SIZE: usize = HEADER_SIZE + 28;
/// The size of LNet's header.
pub const LNET_HEADER_SIZE: usize = 72;
/// Where an IMMEDIATE's payload starts.
pub const PAYLOAD_OFFSET: usize = HEADER_SIZE + LNET_HEADER_SIZE;
/// The largest payload of an IMMEDIATE.
pub const MAX_IMMEDIATE: usize = MAX_MESSAGE - PAYLOAD_OFFSET;
/// The largest payload of an LNet message.
pub const MAX_PAYLOAD: usize = 1 << 20;
/// The most fragments in a descriptor: an unaligned [`MAX_PAYLOAD`] in 4 KiB pages.
pub const MAX_FRAGS: u16 = 257;

/// LNet's header, which the driver carries untouched.
pub type LnetHeader = [u8; LNET_HEADER_SIZE];

/// The protocol version.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
#[repr(u16)]
pub enum Version {
    /// NOOPs cost a credit, and the depth is at most 8.
    V1 = 0x11,
    /// NOOPs are free, and the depth is negotiated.
    V2 = 0x12,
}

impl Version {
    /// The version with this wire code.
    pub fn from_code(code: u16) -> Option<Self> {
        [Self::V1, Self::V2].into_iter().find(|&v| v as u16 == code)
    }

    /// 1 or 2.
    pub fn number(self) -> u16 {
        self as u16 & 0xf
    }
}

/// The type of a message.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
#[repr(u8)]
pub enum Kind {
    /// Asks for a connection.
    ConnReq = 0xc0,
    /// Grants a connection.
    ConnAck = 0xc1,
    /// Returns credits, or keeps a connection alive.
    Noop = 0xd0,
    /// An LNet message with its payload.
    Immediate = 0xd1,
    /// Offers a payload.
    PutReq = 0xd2,
    /// Declines a payload.
    PutNak = 0xd3,
    /// Says where to write a payload.
    PutAck = 0xd4,
    /// Says that a payload was written.
    PutDone = 0xd5,
    /// Asks for data, and says where to write it.
    GetReq = 0xd6,
    /// Says that the data was written.
    GetDone = 0xd7,
    /// Some of the payload of an [eager transfer](super::eager).
    Part = 0xe0,
    /// An IMMEDIATE whose payload began in parts.
    Eager = 0xe1,
    /// A PUT_REQ whose payload began in parts, and comes with it.
    EagerReq = 0xe2,
}

impl Kind {
    /// The type with this wire code.
    pub fn from_code(code: u8) -> Option<Self> {
        Some(match code {
            0xc0 => Self::ConnReq,
            0xc1 => Self::ConnAck,
            0xd0 => Self::Noop,
            0xd1 => Self::Immediate,
            0xd2 => Self::PutReq,
            0xd3 => Self::PutNak,
            0xd4 => Self::PutAck,
            0xd5 => Self::PutDone,
            0xd6 => Self::GetReq,
            0xd7 => Self::GetDone,
            0xe0 => Self::Part,
            0xe1 => Self::Eager,
            0xe2 => Self::EagerReq,
            _ => return None,
        })
    }

    /// Its name.
    pub fn name(self) -> &'static str {
        match self {
            Self::ConnReq => "CONNREQ",
            Self::ConnAck => "CONNACK",
            Self::Noop => "NOOP",
            Self::Immediate => "IMMEDIATE",
            Self::PutReq => "PUT_REQ",
            Self::PutNak => "PUT_NAK",
            Self::PutAck => "PUT_ACK",
            Self::PutDone => "PUT_DONE",
            Self::GetReq => "GET_REQ",
            Self::GetDone => "GET_DONE",
            Self::Part => "PART",
            Self::Eager => "EAGER",
            Self::EagerReq => "EAGER_REQ",
        }
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// One incarnation of an interface: its NID, and a number that changes whenever it starts.
#[derive(Clone, Copy, Debug, Default, Eq, Hash, PartialEq)]
pub struct Endpoint {
    /// The interface's NID.
    pub nid: Nid,
    /// Its incarnation, or 0 if unknown.
    pub incarnation: u64,
}

/// Names an exchange. Its bytes are echoed, never swapped.
#[derive(Clone, Copy, Debug, Default, Eq, Hash, PartialEq)]
pub struct Cookie(pub [u8; 8]);

/// The limits in a CONNREQ, CONNACK or reject.
#[derive(Clone, Copy, Debug, Default, Eq, Hash, PartialEq)]
pub struct WireParams {
    /// The credits that each side starts with.
    pub depth: u16,
    /// The most fragments in a descriptor.
    pub frags: u16,
    /// The size of the largest message.
    pub message_size: u32,
}

/// What one of our nodes tells another in the trailing bytes of a NOOP, which C ignores.
#[derive(Clone, Copy, Debug, Default, Eq, Hash, PartialEq)]
pub struct Notice {
    /// What the sender can do, and how far it has drained.
    pub flags: Flags,
    /// The size of the largest bundle that the sender takes, if it says.
    pub bundle_size: Option<u32>,
    /// The eager transfers that the sender takes, if it takes any.
    pub eager: Option<Terms>,
}

impl Notice {
    /// Marks trailing bytes as a notice.
    pub const MAGIC: u32 = 0x6f32_7273;
    /// The type of the value [`bundle_size`](Self::bundle_size).
    pub const BUNDLE_SIZE: u16 = 1;
    /// The type of the value [`eager`](Self::eager).
    pub const EAGER: u16 = 2;
}

/// The flags of a [`Notice`].
#[derive(Clone, Copy, Debug, Default, Eq, Hash, PartialEq)]
pub struct Flags(pub u32);

impl Flags {
    /// The sender's keys may be invalidated by the DONE that ends their transfer.
    pub const REMOTE_INVALIDATE: Self = Self(1 << 0);
    /// The sender understands the three flags below.
    pub const RENEWS: Self = Self(1 << 1);
    /// The sender puts new messages on other connections, and asks the receiver to.
    pub const DRAINING: Self = Self(1 << 2);
    /// All that the sender started on this connection has finished.
    pub const DRAINED: Self = Self(1 << 3);
    /// The sender has seen the receiver's `DRAINED` too, and loses nothing if it now closes.
    pub const FINISHED: Self = Self(1 << 4);
    /// The sender takes several messages, one after the other, in one send, and may send them so.
    pub const BUNDLES: Self = Self(1 << 5);

    /// These flags and `flags`.
    pub fn with(self, flags: Self) -> Self {
        Self(self.0 | flags.0)
    }

    /// Whether every flag of `flags` is set.
    pub fn contains(self, flags: Self) -> bool {
        self.0 & flags.0 == flags.0
    }
}

/// How an exchange ended: a byte count, or a negative error number.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub struct Completion {
    /// The cookie that the receiver of this message chose.
    pub cookie: Cookie,
    /// The result.
    pub status: i32,
}

/// What follows the header.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Body<'a> {
    /// See [`Kind::ConnReq`].
    ConnReq(WireParams),
    /// See [`Kind::ConnAck`].
    ConnAck(WireParams),
    /// See [`Kind::Noop`].
    Noop(Option<Notice>),
    /// LNet's header and the payload.
    Immediate(&'a LnetHeader, &'a [u8]),
    /// LNet's header and the source's cookie.
    PutReq(&'a LnetHeader, Cookie),
    /// See [`Kind::PutNak`].
    PutNak(Completion),
    /// See [`Kind::PutAck`].
    PutAck {
        /// The cookie of the PUT_REQ.
        source: Cookie,
        /// The cookie for the PUT_DONE.
        sink: Cookie,
        /// Exactly the bytes wanted.
        memory: Descriptor<'a>,
    },
    /// See [`Kind::PutDone`].
    PutDone(Completion),
    /// LNet's header, the requester's cookie and its whole sink.
    GetReq(&'a LnetHeader, Cookie, Descriptor<'a>),
    /// See [`Kind::GetDone`].
    GetDone(Completion),
    /// The cookie of its request, and its data.
    Part(Cookie, &'a [u8]),
    /// LNet's header, the cookie of its parts, and the tail.
    Eager(&'a LnetHeader, Cookie, &'a [u8]),
    /// The same. The answer has that cookie too.
    EagerReq(&'a LnetHeader, Cookie, &'a [u8]),
}

impl Body<'_> {
    /// The type of a message with this body.
    pub fn kind(&self) -> Kind {
        match self {
            Self::ConnReq(_) => Kind::ConnReq,
            Self::ConnAck(_) => Kind::ConnAck,
            Self::Noop(_) => Kind::Noop,
            Self::Immediate(..) => Kind::Immediate,
            Self::PutReq(..) => Kind::PutReq,
            Self::PutNak(_) => Kind::PutNak,
            Self::PutAck { .. } => Kind::PutAck,
            Self::PutDone(_) => Kind::PutDone,
            Self::GetReq(..) => Kind::GetReq,
            Self::GetDone(_) => Kind::GetDone,
            Self::Part(..) => Kind::Part,
            Self::Eager(..) => Kind::Eager,
            Self::EagerReq(..) => Kind::EagerReq,
        }
    }
}
