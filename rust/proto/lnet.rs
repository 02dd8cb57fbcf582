// SPDX-License-Identifier: GPL-2.0

//! LNet's message header and ping information, for a node that has no LNet.

// With LNet as the upper layer, the header is opaque to the module.

use super::{
    codec::{Order, Reader, Writer},
    nid::Nid,
    wire::{LnetHeader, LNET_HEADER_SIZE},
};

/// The process id of a kernel's LNet.
pub const PID: u32 = 12345;
/// The portal of pings and discovery pushes.
pub const PING_PORTAL: u32 = 0;
/// Their match bits.
pub const PING_MATCH_BITS: u64 = 1 << 63;
/// `0@lo`, the first entry of all ping information.
pub const LOOPBACK: Nid = Nid(9 << 48);

/// Two cookies that a response echoes.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct Handle(pub u64, pub u64);

impl Handle {
    /// In a PUT: no ACK is wanted.
    pub const NONE: Self = Self(u64::MAX, u64::MAX);
}

/// One end of a message.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct Process {
    /// Its node.
    pub nid: Nid,
    /// Its process id.
    pub pid: u32,
}

impl Process {
    /// The kernel's LNet on `nid`.
    pub fn kernel(nid: Nid) -> Self {
        Self { nid, pid: PID }
    }
}

/// The buffer that a request is for.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct Address {
    /// Picks a list of buffers.
    pub portal: u32,
    /// Picks one of them.
    pub match_bits: u64,
    /// Where in it the transfer starts.
    pub offset: u32,
}

impl Address {
    /// A node's ping information.
    pub const PING: Self = Self {
        portal: PING_PORTAL,
        match_bits: PING_MATCH_BITS,
        offset: 0,
    };
}

/// The part of a header that depends on its type.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Command {
    /// A PUT has been received.
    Ack {
        /// The PUT's.
        match_bits: u64,
        /// How many of its bytes were taken.
        accepted: u32,
    },
    /// The payload is for this buffer.
    Put(Address),
    /// Asks for at most this many bytes of this buffer.
    Get(Address, u32),
    /// The payload answers a GET.
    Reply,
}

/// A decoded [`LnetHeader`].
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct Header {
    /// The final destination.
    pub to: Process,
    /// The origin.
    pub from: Process,
    /// The length of the payload.
    pub payload: u32,
    /// Ties a response to its request.
    pub handle: Handle,
    /// What it asks or answers.
    pub command: Command,
}

const ACK: u32 = 0;
const PUT: u32 = 1;
const GET: u32 = 2;
const REPLY: u32 = 3;

impl Header {
    /// Returns `None` if the type is unknown.
    pub fn decode(bytes: &LnetHeader) -> Option<Self> {
        let mut fields = Reader::new(bytes, Order::Little);
        let (to_nid, from_nid) = (Nid(fields.u64()?), Nid(fields.u64()?));
        let (to_pid, from_pid) = (fields.u32()?, fields.u32()?);
        let kind = fields.u32()?;

        Some(Self {
            to: Process {
                nid: to_nid,
                pid: to_pid,
            },
            from: Process {
                nid: from_nid,
                pid: from_pid,
            },
            payload: fields.u32()?,
            handle: Handle(fields.u64()?, fields.u64()?),
            command: Command::read(kind, &mut fields)?,
        })
    }

    /// The wire form.
    pub fn encode(&self) -> LnetHeader {
        let mut bytes = [0; LNET_HEADER_SIZE];

        // The longest header fills the array exactly.
        let _ = self.write(&mut Writer::new(&mut bytes, Order::Little));
        bytes
    }

    fn write(&self, out: &mut Writer<'_>) -> Option<()> {
        out.u64(self.to.nid.0)?;
        out.u64(self.from.nid.0)?;
        out.u32(self.to.pid)?;
        out.u32(self.from.pid)?;
        out.u32(self.command.kind())?;
        out.u32(self.payload)?;
        out.u64(self.handle.0)?;
        out.u64(self.handle.1)?;
        self.command.write(out)
    }
}

impl Command {
    fn kind(&self) -> u32 {
        match self {
            Self::Ack { .. } => ACK,
            Self::Put(_) => PUT,
            Self::Get(..) => GET,
            Self::Reply => REPLY,
        }
    }

    fn read(kind: u32, fields: &mut Reader<'_>) -> Option<Self> {
        let match_bits = fields.u64()?;

        if kind == PUT {
            let _user_data = fields.u64()?;
        }
        let (first, offset) = (fields.u32()?, fields.u32()?);
        let address = Address {
            portal: first,
            match_bits,
            offset,
        };

        match kind {
            ACK => Some(Self::Ack {
                match_bits,
                accepted: first,
            }),
            PUT => Some(Self::Put(address)),
            GET => Some(Self::Get(address, fields.u32()?)),
            REPLY => Some(Self::Reply),
            _ => None,
        }
    }

    fn write(&self, out: &mut Writer<'_>) -> Option<()> {
        match *self {
            Self::Ack {
                match_bits,
                accepted,
            } => {
                out.u64(match_bits)?;
                out.u32(accepted)
            }
            Self::Put(address) => {
                out.u64(address.match_bits)?;
                out.u64(0)?;
                out.u32(address.portal)?;
                out.u32(address.offset)
            }
            Self::Get(address, sink) => {
                out.u64(address.match_bits)?;
                out.u32(address.portal)?;
                out.u32(address.offset)?;
                out.u32(sink)
            }
            Self::Reply => Some(()),
        }
    }
}

/// What a node says of itself in answer to a ping.
#[derive(Clone, Debug, Eq, PartialEq)]
pub struct PingInfo<'a> {
    /// Its feature bits.
    pub features: u32,
    /// Its process id.
    pub pid: u32,
    /// How many entries it has, of which the last may have been cut off.
    pub count: u32,
    entries: &'a [u8],
    order: Order,
}

impl<'a> PingInfo<'a> {
    /// The features of a standalone node: interface status, and no routing.
    pub const STANDALONE: u32 = 0x06;
    /// The status of an interface that is up.
    pub const UP: u32 = 0x15aa_c0de;
    /// The size of a standalone node's information.
    pub const STANDALONE_SIZE: usize = 48;

    const MAGIC: u32 = 0x7069_6e67;
    const ENTRY_SIZE: usize = 16;

    /// The information of a standalone node.
    pub fn standalone(nid: Nid) -> [u8; PingInfo::STANDALONE_SIZE] {
        let mut bytes = [0; PingInfo::STANDALONE_SIZE];
        let mut out = Writer::new(&mut bytes, Order::NATIVE);

        // The fields fill the array exactly.
        for field in [Self::MAGIC, Self::STANDALONE, PID, 2] {
            let _ = out.u32(field);
        }
        // The status of the loopback entry is the information's sequence number.
        for (nid, status) in [(LOOPBACK, 1), (nid, Self::UP)] {
            let _ = (out.u64(nid.0), out.u32(status), out.u32(0));
        }
        bytes
    }

    /// Returns `None` if `bytes` don't start as ping information does, in either byte order.
    pub fn decode(bytes: &'a [u8]) -> Option<Self> {
        let order = Order::of_magic(bytes, Self::MAGIC)?;
        let mut fields = Reader::new(bytes, order);

        fields.u32()?;
        Some(Self {
            features: fields.u32()?,
            pid: fields.u32()?,
            count: fields.u32()?,
            entries: fields.rest(),
            order,
        })
    }

    /// The NID and the status of each entry that arrived whole.
    pub fn entries(&self) -> impl Iterator<Item = (Nid, u32)> + 'a {
        let order = self.order;

        self.entries
            .chunks_exact(Self::ENTRY_SIZE)
            .take(self.count as usize)
            .filter_map(move |entry| {
                let mut fields = Reader::new(entry, order);

                Some((Nid(fields.u64()?), fields.u32()?))
            })
    }
}
