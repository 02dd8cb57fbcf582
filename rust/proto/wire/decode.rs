// SPDX-License-Identifier: GPL-2.0

//! Parsing and checking messages. Nothing in them is trusted.

use super::super::{
    checksum,
    codec::{Order, Reader},
    eager::{Terms, PART_SIZE},
    nid::Nid,
};
use super::{Body, Completion, Cookie, Descriptor, Endpoint, Flags, Frag, Frags, MsgHeader};
use super::{Kind, Notice, Version, WireParams, HEADER_SIZE, MAGIC, MAX_FRAGS};
use core::fmt;

/// Why a message was refused. The text names the field.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub enum Malformed {
    /// So few bytes arrived that they hold no header.
    Runt(u32),
    /// The magic is not ours in either byte order.
    Magic(u32),
    /// The version is unknown, or not the connection's.
    Version(u16),
    /// The size field is below a header or above what arrived.
    Size(u32),
    /// The checksum is wrong.
    Checksum(u32),
    /// The type is unknown.
    Type(u8),
    /// The size field is too small for the type.
    Short(Kind, u32),
    /// The number of fragments is out of range.
    FragCount(u32),
    /// The fragment with this index is empty, or wraps around the address space.
    Fragment(u16),
    /// The source NID is a wildcard, or not the connection's.
    SourceNid(Nid),
    /// The destination NID is not the connection's.
    DestNid(Nid),
    /// The source incarnation is not the connection's.
    SourceIncarnation(u64),
    /// The destination incarnation is not the connection's.
    DestIncarnation(u64),
    /// The type is not allowed at this point.
    Unexpected(Kind),
}

impl fmt::Display for Malformed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Runt(len) => write!(f, "only {len} bytes, less than a header"),
            Self::Magic(magic) => write!(f, "bad magic {magic:#010x}"),
            Self::Version(code) => write!(f, "bad version {code:#x}"),
            Self::Size(nob) => write!(f, "nob {nob} is below a header or above what arrived"),
            Self::Checksum(sum) => write!(f, "bad cksum {sum:#010x}"),
            Self::Type(code) => write!(f, "unknown type {code:#x}"),
            Self::Short(kind, nob) => write!(f, "nob {nob} is too small for its {kind}"),
            Self::FragCount(n) => write!(f, "nfrags {n} is outside 1..={MAX_FRAGS}"),
            Self::Fragment(index) => write!(f, "fragment {index} is empty or wraps"),
            Self::SourceNid(nid) => write!(f, "wrong srcnid {nid}"),
            Self::DestNid(nid) => write!(f, "wrong dstnid {nid}"),
            Self::SourceIncarnation(incarnation) => write!(f, "wrong srcstamp {incarnation}"),
            Self::DestIncarnation(incarnation) => write!(f, "wrong dststamp {incarnation}"),
            Self::Unexpected(kind) => write!(f, "type {kind} is not allowed here"),
        }
    }
}

/// A well-formed message.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Message<'a> {
    /// Its header.
    pub msg_header: MsgHeader,
    /// Its body.
    pub body: Body<'a>,
}

/// The header's fields, unchecked.
struct RawHeader {
    version: u16,
    kind: u8,
    credits: u8,
    size: u32,
    checksum: u32,
    from: Endpoint,
    to: Endpoint,
}

impl RawHeader {
    fn read(mut input: Reader<'_>) -> Option<Self> {
        let endpoint = |input: &mut Reader<'_>| {
            Some(Endpoint {
                nid: Nid(input.u64()?),
                incarnation: input.u64()?,
            })
        };

        input.u32()?;
        Some(Self {
            version: input.u16()?,
            kind: input.u8()?,
            credits: input.u8()?,
            size: input.u32()?,
            checksum: input.u32()?,
            from: endpoint(&mut input)?,
            to: endpoint(&mut input)?,
        })
    }
}

impl<'a> Message<'a> {
    /// Cuts a bundle into its messages, by their size fields alone. What can't be cut is the last
    /// piece, and fails to parse.
    pub fn split(mut bytes: &'a [u8]) -> impl Iterator<Item = &'a [u8]> {
        core::iter::from_fn(move || {
            let size = claimed_size(bytes).filter(|&size| size >= HEADER_SIZE);
            let (first, rest) = size
                .and_then(|size| bytes.split_at_checked(size))
                .unwrap_or((bytes, &[]));

            bytes = rest;
            (!first.is_empty()).then_some(first)
        })
    }

    /// Parses what arrived. Bytes past the message's own size are ignored.
    pub fn parse(bytes: &'a [u8]) -> Result<Self, Malformed> {
        let runt = Malformed::Runt(bytes.len() as u32);
        let magic = Reader::new(bytes, Order::Little).u32().ok_or(runt)?;
        let order = Order::of_magic(bytes, MAGIC).ok_or(Malformed::Magic(magic))?;
        let raw = RawHeader::read(Reader::new(bytes, order)).ok_or(runt)?;
        let version = Version::from_code(raw.version).ok_or(Malformed::Version(raw.version))?;

        let bad_size = Malformed::Size(raw.size);
        let message = bytes.get(..raw.size as usize).ok_or(bad_size)?;
        let body = message.get(HEADER_SIZE..).ok_or(bad_size)?;
        let checksum = match raw.checksum {
            0 => None,
            sum => Some(checksum::Form::of(message, sum).ok_or(Malformed::Checksum(sum))?),
        };
        // LNet takes any NID of the wildcard type for "any".
        if raw.from.nid.net_type() & 0xff == 0xff {
            return Err(Malformed::SourceNid(raw.from.nid));
        }

        let kind = Kind::from_code(raw.kind).ok_or(Malformed::Type(raw.kind))?;
        let body = read_body(kind, &mut Reader::new(body, order), order)
            .unwrap_or(Err(Malformed::Short(kind, raw.size)))?;
        let msg_header = MsgHeader {
            order,
            version,
            credits: raw.credits,
            checksum,
            from: raw.from,
            to: raw.to,
        };
        Ok(Self { msg_header, body })
    }

    /// Parses what arrived on the connection whose own messages go out in `ours`.
    pub fn parse_on(bytes: &'a [u8], ours: &MsgHeader) -> Result<Self, Malformed> {
        let message = Self::parse(bytes)?;
        let MsgHeader { from, to, .. } = message.msg_header;
        let kind = message.body.kind();

        if message.msg_header.version != ours.version {
            Err(Malformed::Version(message.msg_header.version as u16))
        } else if from.nid != ours.to.nid {
            Err(Malformed::SourceNid(from.nid))
        } else if to.nid != ours.from.nid {
            Err(Malformed::DestNid(to.nid))
        } else if from.incarnation != ours.to.incarnation {
            Err(Malformed::SourceIncarnation(from.incarnation))
        } else if to.incarnation != ours.from.incarnation {
            Err(Malformed::DestIncarnation(to.incarnation))
        } else if matches!(kind, Kind::ConnReq | Kind::ConnAck) {
            Err(Malformed::Unexpected(kind))
        } else {
            Ok(message)
        }
    }
}

/// Returns `None` if the input ends early.
fn read_body<'a>(
    kind: Kind,
    input: &mut Reader<'a>,
    order: Order,
) -> Option<Result<Body<'a>, Malformed>> {
    let cookie = |input: &mut Reader<'_>| input.array().copied().map(Cookie);
    let completion = |input: &mut Reader<'_>| {
        Some(Completion {
            cookie: cookie(input)?,
            status: input.i32()?,
        })
    };

    Some(match kind {
        Kind::ConnReq => Ok(Body::ConnReq(WireParams::read(input)?)),
        Kind::ConnAck => Ok(Body::ConnAck(WireParams::read(input)?)),
        Kind::Noop => Ok(Body::Noop(notice(input))),
        Kind::Immediate => Ok(Body::Immediate(input.array()?, input.rest())),
        Kind::PutReq => Ok(Body::PutReq(input.array()?, cookie(input)?)),
        Kind::PutNak => Ok(Body::PutNak(completion(input)?)),
        Kind::PutDone => Ok(Body::PutDone(completion(input)?)),
        Kind::GetDone => Ok(Body::GetDone(completion(input)?)),
        Kind::Part => Ok(Body::Part(cookie(input)?, input.bytes(PART_SIZE)?)),
        Kind::Eager => Ok(Body::Eager(input.array()?, cookie(input)?, input.rest())),
        Kind::EagerReq => Ok(Body::EagerReq(input.array()?, cookie(input)?, input.rest())),
        Kind::PutAck => {
            let (source, sink) = (cookie(input)?, cookie(input)?);
            read_descriptor(input, order)?.map(|memory| Body::PutAck {
                source,
                sink,
                memory,
            })
        }
        Kind::GetReq => {
            let (lnet, cookie) = (input.array()?, cookie(input)?);
            read_descriptor(input, order)?.map(|memory| Body::GetReq(lnet, cookie, memory))
        }
    })
}

fn read_descriptor<'a>(
    input: &mut Reader<'a>,
    order: Order,
) -> Option<Result<Descriptor<'a>, Malformed>> {
    let (key, count) = (input.u32()?, input.u32()?);
    if !(1..=u32::from(MAX_FRAGS)).contains(&count) {
        return Some(Err(Malformed::FragCount(count)));
    }

    let frags = Frags::Wire(input.bytes(count as usize * Frag::SIZE)?, order);
    let unusable = |frag: Frag| {
        let last = frag.len.checked_sub(1);
        last.is_none_or(|last| frag.addr.checked_add(last.into()).is_none())
    };
    let bad = frags.iter().position(unusable);

    Some(match bad {
        Some(index) => Err(Malformed::Fragment(index as u16)),
        None => Ok(Descriptor { key, frags }),
    })
}

impl WireParams {
    pub(in super::super) fn read(input: &mut Reader<'_>) -> Option<Self> {
        Some(Self {
            depth: input.u16()?,
            frags: input.u16()?,
            message_size: input.u32()?,
        })
    }
}

/// The size field of the message at the start of `bytes`.
fn claimed_size(bytes: &[u8]) -> Option<usize> {
    let (magic, size) = (*bytes.first_chunk()?, *bytes.get(8..)?.first_chunk()?);

    if u32::from_le_bytes(magic) == MAGIC {
        u32::from_le_bytes(size).try_into().ok()
    } else {
        u32::from_be_bytes(size).try_into().ok()
    }
}

/// The notice in the bytes that follow a NOOP, if they are one. After its flags come values, each
/// with a type and a length. One that is unknown or cut short is ignored, as a later release may
/// have more of them.
fn notice(input: &mut Reader<'_>) -> Option<Notice> {
    input.u32().filter(|&magic| magic == Notice::MAGIC)?;

    let mut notice = Notice {
        flags: Flags(input.u32()?),
        ..Notice::default()
    };
    while let (Some(kind), Some(len)) = (input.u16(), input.u16()) {
        if (kind, len) == (Notice::BUNDLE_SIZE, 4) {
            notice.bundle_size = input.u32().or(notice.bundle_size);
        } else if (kind, len) == (Notice::EAGER, 8) {
            let terms = input.u32().zip(input.u32()).map(|(size, flags)| Terms {
                size,
                parts_are_free: flags & 1 != 0,
            });

            notice.eager = terms.or(notice.eager);
        } else if input.bytes(len.into()).is_none() {
            break;
        }
    }
    Some(notice)
}
