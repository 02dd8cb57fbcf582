// SPDX-License-Identifier: GPL-2.0

//! Messages that must close the connection.

use crate::{
    lnet::{self, Target},
    session::Session,
    wire::*,
};
use anyhow::Result;
use clap::ValueEnum;

const SIZE: usize = 8192;

#[derive(Clone, Copy, Debug, ValueEnum)]
pub enum Bad {
    Runt,
    Oversize,
    Magic,
    Version,
    Type,
    Connreq,
    Connack,
    Credits,
    Overdraft,
    SmallNob,
    LargeNob,
    ShortBody,
    Cksum,
    AnySrcnid,
    Srcnid,
    Dstnid,
    Srcstamp,
    Dststamp,
    NoFrags,
    ManyFrags,
    MissingFrags,
    EmptyFrag,
    WrappingFrag,
    Key,
    PutAckCookie,
    PutNakCookie,
    PutDoneCookie,
    GetDoneCookie,
    AnswerType,
    ShortPutDone,
    LongPutDone,
    /// Waits for a GET_REQ, and claims to have written more than its sink.
    LongGetDone,
    PayloadLength,
    LnetType,
    LnetDest,
    /// Offers to write to what a GET may only read.
    PutReqWithGet,
    /// Asks to read what a PUT may only write.
    GetReqWithPut,
    /// A bundle that ends in less than a header.
    RuntRider,
    /// A bundle whose last message claims more than there is.
    LargeRider,
    /// A bundle whose last message is of another connection.
    StrayRider,
    /// A bundle of more requests than there are credits.
    BundledOverdraft,
    /// A part of an eager transfer, which is bad unless notices have been exchanged.
    Part,
    ShortPart,
    /// More parts than go with all the requests that there are credits for.
    ManyParts,
    /// An eager transfer without its parts.
    NoParts,
    /// The request of an eager transfer above 16 KiB.
    LargeEager,
    /// An eager transfer to what a GET may only read.
    EagerGet,
}

/// Offers a verified PUT to `target`, and returns the PUT_ACK.
pub fn offer(session: &mut Session, target: &Target) -> Result<Packet> {
    let header = target.put(session.nids(), [1, 1]);
    let request = session.header(PUT_REQ).with_lnet(&header);

    session.send(request.with_cookie(REQUEST_COOKIE, u64::MAX))?;
    session.expect(PUT_ACK)
}

/// Memory under a key that was never registered.
fn nowhere(frags: &[(u64, usize)]) -> Descriptor {
    let frags = frags.to_vec();

    Descriptor { key: !0xff, frags }
}

impl Bad {
    /// Sends it, and waits for the other node to close the connection.
    pub fn send(self, session: &mut Session) -> Result<()> {
        let packet = self.build(session)?.sealed(None);
        let after_noop = |rider: &[u8]| session.header(NOOP).sealed(None).with_bytes(48, rider);
        let packet = match self {
            Self::RuntRider => after_noop(&packet.bytes[..47]),
            Self::LargeRider => after_noop(&packet.with(NOB, 49).bytes),
            Self::StrayRider => after_noop(&packet.bytes),
            Self::BundledOverdraft => {
                let copies = packet.bytes.repeat(session.terms.depth as usize + 1);
                packet.with_bytes(0, &copies)
            }
            Self::SmallNob => packet.with(NOB, 47),
            Self::LargeNob => packet.with(NOB, 49),
            Self::Cksum => packet.with(CKSUM, 2),
            _ => packet,
        };
        let (copies, len) = match self {
            // On iWARP a part costs a credit, and many more would find no buffer.
            Self::ManyParts if !session.link.id().is_iwarp() => {
                (4 * session.terms.depth + 1, packet.bytes.len())
            }
            Self::Overdraft | Self::ManyParts => (session.terms.depth + 1, packet.bytes.len()),
            Self::Runt => (1, 47),
            _ => (1, packet.bytes.len()),
        };

        // The close may overtake the acknowledgement of the very send that causes it.
        let _ = (0..copies).try_for_each(|_| session.link.send(&packet.bytes[..len]));
        session.await_close()
    }

    fn build(self, session: &mut Session) -> Result<Packet> {
        let (noop, nids) = (session.header(NOOP), session.nids());
        let (empty, bulk) = (
            Target::verified(0, 0, 0, 0),
            Target::verified(0, 0, SIZE, 0),
        );
        let immediate = |header: Packet| session.header(IMMEDIATE).with_lnet(&header);
        let put = empty.put(nids, lnet::NO_ACK);
        let get = |frags: &[(u64, usize)]| {
            let request = session.header(GET_REQ).with_lnet(&bulk.get(nids));
            request.with_descriptor(&nowhere(frags))
        };
        let eager = |header: Packet, size| session.eager(&header, 1, &vec![0; size]);
        let part = session.header(PART).with_bytes(4094, &[0]);
        let changed = |field| noop.clone().with(field, noop.get(field) ^ 0x40);

        Ok(match self {
            Self::Runt | Self::SmallNob | Self::LargeNob | Self::Cksum => noop,
            Self::RuntRider | Self::LargeRider => noop,
            Self::Oversize => noop.with_bytes(4096, &[0]),
            Self::Magic => changed(MAGIC),
            Self::Version => changed(VERSION),
            Self::Type => changed(TYPE),
            Self::Connreq => session.us.greeting(CONNREQ, &session.terms),
            Self::Connack => session.us.greeting(CONNACK, &session.terms),
            Self::Credits => noop.with(CREDITS, 255),
            Self::Overdraft | Self::BundledOverdraft => {
                immediate(put.with(lnet::MATCH_BITS, Target::LATE))
            }
            Self::Part | Self::ManyParts => part.with_bytes(4095, &[0]),
            Self::ShortPart => part,
            Self::NoParts => eager(bulk.put(nids, lnet::NO_ACK), SIZE).remove(2),
            Self::LargeEager => eager(put.with(lnet::PAYLOAD, 16385), 16385).remove(4),
            Self::EagerGet => eager(bulk.get(nids), SIZE).remove(2),
            Self::ShortBody => noop.with(TYPE, PUT_REQ),
            Self::AnySrcnid => noop.with(SRCNID, u64::MAX),
            Self::Srcnid => changed(SRCNID),
            Self::Dstnid => changed(DSTNID),
            Self::Srcstamp | Self::StrayRider => changed(SRCSTAMP),
            Self::Dststamp => changed(DSTSTAMP),
            Self::NoFrags => get(&[]),
            Self::ManyFrags => get(&[(0, SIZE); 258]),
            Self::MissingFrags => get(&[(0, SIZE)]).with(Field(132, 4), 2),
            Self::EmptyFrag => get(&[(0, 0), (0, SIZE)]),
            Self::WrappingFrag => get(&[(u64::MAX, SIZE)]),
            Self::Key => get(&[(0, SIZE)]),
            Self::PutAckCookie => session.header(PUT_ACK).with_descriptor(&nowhere(&[(0, 1)])),
            Self::PutNakCookie => session.completion(PUT_NAK, 0, 0),
            Self::PutDoneCookie => session.completion(PUT_DONE, 1, 0),
            Self::GetDoneCookie => session.completion(GET_DONE, u64::MAX, 0),
            Self::AnswerType | Self::ShortPutDone | Self::LongPutDone => {
                let cookie = offer(session, &bulk)?.cookie(SINK_COOKIE);
                match self {
                    Self::AnswerType => session.completion(GET_DONE, cookie, SIZE as i32),
                    Self::ShortPutDone => session.completion(PUT_DONE, cookie, SIZE as i32 - 1),
                    _ => session.completion(PUT_DONE, cookie, SIZE as i32 + 1),
                }
            }
            Self::LongGetDone => {
                let request = session.expect(GET_REQ)?;
                let status = (request.descriptor().size() + 1).try_into()?;
                session.completion(GET_DONE, request.cookie(REQUEST_COOKIE), status)
            }
            Self::PayloadLength => immediate(put.with(lnet::PAYLOAD, 1)),
            Self::LnetType => immediate(put.with(lnet::TYPE, 4)),
            Self::LnetDest => immediate(put.with(lnet::DEST, nids[1] ^ 0x40)),
            Self::PutReqWithGet => {
                let request = session.header(PUT_REQ).with_lnet(&bulk.get(nids));
                request.with_cookie(REQUEST_COOKIE, 1)
            }
            Self::GetReqWithPut => {
                let request = session.header(GET_REQ).with_lnet(&put);
                request.with_descriptor(&nowhere(&[(0, SIZE)]))
            }
        })
    }
}
