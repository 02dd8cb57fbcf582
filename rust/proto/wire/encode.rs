// SPDX-License-Identifier: GPL-2.0

//! Writing messages.

use super::super::{
    checksum,
    codec::{Order, Writer},
    eager::PART_SIZE,
};
use super::{Body, Cookie, Descriptor, Endpoint, Kind, LnetHeader, Notice, Version};
use super::{HEADER_SIZE, MAGIC, MAX_MESSAGE};

/// All that a message's header says besides its type and size.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub struct MsgHeader {
    /// The sender's byte order.
    pub order: Order,
    /// The protocol version.
    pub version: Version,
    /// Credits returned to the receiver.
    pub credits: u8,
    /// The form of the message's checksum, if it has one.
    pub checksum: Option<checksum::Form>,
    /// The sender.
    pub from: Endpoint,
    /// The receiver.
    pub to: Endpoint,
}

impl MsgHeader {
    /// A header in this host's byte order, with no credits and no checksum.
    pub fn new(version: Version, from: Endpoint, to: Endpoint) -> Self {
        Self {
            order: Order::NATIVE,
            version,
            credits: 0,
            checksum: None,
            from,
            to,
        }
    }

    /// Writes a message at the start of `buf`. Returns its size, or `None` if it doesn't fit.
    pub fn encode(&self, buf: &mut [u8], body: &Body<'_>) -> Option<usize> {
        self.wrap(buf, body.kind(), |out| write_body(out, body))
    }

    /// Writes an IMMEDIATE around `len` bytes of payload that stand at
    /// [`PAYLOAD_OFFSET`](super::PAYLOAD_OFFSET) already.
    pub fn encode_around(&self, buf: &mut [u8], lnet: &LnetHeader, len: usize) -> Option<usize> {
        self.wrap(buf, Kind::Immediate, |out| {
            out.bytes(lnet)?;
            out.skip(len).map(|_| ())
        })
    }

    /// Writes a PART around the data that stands in its place already.
    pub fn encode_part(&self, buf: &mut [u8], cookie: Cookie) -> Option<usize> {
        self.wrap(buf, Kind::Part, |out| {
            out.bytes(&cookie.0)?;
            out.skip(PART_SIZE).map(|_| ())
        })
    }

    /// Writes an EAGER or EAGER_REQ around a `tail` of so many bytes that stand in their place.
    pub fn encode_eager(
        &self,
        buf: &mut [u8],
        kind: Kind,
        lnet: &LnetHeader,
        cookie: Cookie,
        tail: usize,
    ) -> Option<usize> {
        self.wrap(buf, kind, |out| {
            out.bytes(lnet)?;
            out.bytes(&cookie.0)?;
            out.skip(tail).map(|_| ())
        })
    }

    fn wrap(
        &self,
        buf: &mut [u8],
        kind: Kind,
        body: impl FnOnce(&mut Writer<'_>) -> Option<()>,
    ) -> Option<usize> {
        let mut out = Writer::new(buf, self.order);
        out.skip(HEADER_SIZE)?;
        body(&mut out)?;

        let size = Some(out.position()).filter(|&size| size <= MAX_MESSAGE)?;
        let message = buf.get_mut(..size)?;

        let mut out = Writer::new(message, self.order);
        out.u32(MAGIC)?;
        out.u16(self.version as u16)?;
        out.u8(kind as u8)?;
        out.u8(self.credits)?;
        out.u32(size as u32)?;
        out.u32(0)?;
        for end in [self.from, self.to] {
            out.u64(end.nid.0)?;
            out.u64(end.incarnation)?;
        }

        if let Some(form) = self.checksum {
            let sum = form.sum(message);
            Writer::new(message.get_mut(checksum::FIELD)?, self.order).u32(sum)?;
        }
        Some(size)
    }
}

fn write_body(out: &mut Writer<'_>, body: &Body<'_>) -> Option<()> {
    match *body {
        Body::ConnReq(limits) | Body::ConnAck(limits) => limits.write(out),
        Body::Noop(None) => Some(()),
        Body::Noop(Some(notice)) => {
            out.u32(Notice::MAGIC)?;
            out.u32(notice.flags.0)?;
            if let Some(size) = notice.bundle_size {
                out.u16(Notice::BUNDLE_SIZE)?;
                out.u16(4)?;
                out.u32(size)?;
            }
            if let Some(terms) = notice.eager {
                out.u16(Notice::EAGER)?;
                out.u16(8)?;
                out.u32(terms.size)?;
                out.u32(terms.parts_are_free.into())?;
            }
            Some(())
        }
        Body::Part(cookie, data) => {
            out.bytes(&cookie.0)?;
            out.bytes(data)
        }
        Body::Eager(lnet, cookie, tail) | Body::EagerReq(lnet, cookie, tail) => {
            out.bytes(lnet)?;
            out.bytes(&cookie.0)?;
            out.bytes(tail)
        }
        Body::Immediate(lnet, payload) => {
            out.bytes(lnet)?;
            out.bytes(payload)
        }
        Body::PutReq(lnet, cookie) => {
            out.bytes(lnet)?;
            out.bytes(&cookie.0)
        }
        Body::PutAck {
            source,
            sink,
            memory,
        } => {
            out.bytes(&source.0)?;
            out.bytes(&sink.0)?;
            write_descriptor(out, &memory)
        }
        Body::GetReq(lnet, cookie, memory) => {
            out.bytes(lnet)?;
            out.bytes(&cookie.0)?;
            write_descriptor(out, &memory)
        }
        Body::PutNak(end) | Body::PutDone(end) | Body::GetDone(end) => {
            out.bytes(&end.cookie.0)?;
            out.i32(end.status)
        }
    }
}

fn write_descriptor(out: &mut Writer<'_>, memory: &Descriptor<'_>) -> Option<()> {
    out.u32(memory.key)?;
    out.u32(u32::try_from(memory.frags.count()).ok()?)?;
    memory.frags.iter().try_for_each(|frag| {
        out.u32(frag.len)?;
        out.u64(frag.addr)
    })
}

impl super::WireParams {
    pub(in super::super) fn write(&self, out: &mut Writer<'_>) -> Option<()> {
        out.u16(self.depth)?;
        out.u16(self.frags)?;
        out.u32(self.message_size)
    }
}
