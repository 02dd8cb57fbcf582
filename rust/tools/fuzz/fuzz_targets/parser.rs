// SPDX-License-Identifier: GPL-2.0

//! Any bytes as a message, as private data, and as what LNet's messages carry.

#![no_main]

use libfuzzer_sys::fuzz_target;
use o2ib_proto::{
    checksum::Form,
    handshake::{LocalConfig, Request},
    lnet::{Header, PingInfo},
    reject::Reject,
    transfer::Scatter,
    wire::{Body, Frags, Message, MAX_MESSAGE, MAX_PAYLOAD},
};

fn fill(sink: &Frags<'_>) {
    let len = sink.total().min(MAX_PAYLOAD as u64) as usize;
    let mut scatter = Scatter::new(sink, len).unwrap();

    while let Some(frag) = scatter.next(sink) {
        assert!(frag.len > 0 && frag.addr.checked_add(u64::from(frag.len) - 1).is_some());
        scatter.advance(sink, frag.len);
    }
    assert_eq!(scatter.left(), 0);
}

fn check(message: Message<'_>) {
    let mut again = [0; MAX_MESSAGE];
    let size = message
        .msg_header
        .encode(&mut again, &message.body)
        .unwrap();

    assert_eq!(Message::parse(&again[..size]), Ok(message));
    match message.body {
        Body::PutAck { memory, .. } | Body::GetReq(_, _, memory) => fill(&memory.frags),
        Body::Immediate(header, payload) => {
            let header = Header::decode(header);
            assert_eq!(header.and_then(|h| Header::decode(&h.encode())), header);
            let entries = PingInfo::decode(payload).map_or(0, |info| info.entries().count());
            assert!(16 * entries <= payload.len());
        }
        _ => {}
    }
}

/// Whatever a listener grants, the requester takes.
fn listen(data: &[u8], message: &Message<'_>) {
    let (mut endpoint, from) = (message.msg_header.to, message.msg_header.from);
    endpoint.incarnation |= 2;
    let local = LocalConfig {
        endpoint,
        depth: 32,
    };
    let request = Request::parse(data, 1023, true).unwrap();

    match local.validate(&request) {
        Ok(config) => {
            let mut offer = config;
            offer.peer = endpoint;
            // A wildcard is no interface's NID.
            if endpoint.nid.net_type() & 0xff != 0xff {
                assert_eq!(
                    offer.check_ack(from, &config.ack(endpoint, Some(Form::Signed))),
                    Ok(offer)
                );
            }
        }
        Err(refusal) => {
            let reject = refusal.reject(Some(&request), Some(&local));
            let read = Reject::parse(&reject.encode(message.msg_header.order));
            assert_eq!(read.map(|read| read.why), Some(reject.why));
        }
    }
}

fuzz_target!(|data: &[u8]| {
    assert_eq!(Message::split(data).collect::<Vec<_>>().concat(), data);
    let data = &data[..data.len().min(MAX_MESSAGE)];

    Reject::parse(data);
    match Message::parse(data) {
        Ok(message) => {
            check(message);
            listen(data, &message);
        }
        Err(why) => assert!(!why.to_string().is_empty()),
    }
});
