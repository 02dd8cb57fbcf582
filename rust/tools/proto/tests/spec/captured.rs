// SPDX-License-Identifier: GPL-2.0

//! Real messages of the C driver.

use crate::common::{encode, limits, local, stamped};
use o2ib_proto::{
    codec::Order,
    handshake::Request,
    peer::{PeerState, RemoteReject},
    reject::Reject,
    wire::{Body, Endpoint, Frag, Message},
};

pub struct Capture {
    kind: &'static str,
    sender: &'static str,
    credits: &'static str,
    bytes: Vec<u8>,
}

pub fn captures() -> Vec<Capture> {
    let capture = |line: &'static str| match line.split(' ').collect::<Vec<_>>()[..] {
        [kind, sender, credits, bytes] => Capture {
            kind,
            sender,
            credits,
            bytes: hex::decode(bytes).unwrap(),
        },
        _ => panic!("bad line: {line}"),
    };
    let lines = include_str!("captured.txt").lines();

    lines.filter(|l| !l.starts_with('#')).map(capture).collect()
}

pub fn messages(captures: &[Capture]) -> Vec<Message<'_>> {
    let messages = captures.iter().filter(|capture| capture.kind != "REJECT");

    messages
        .map(|c| Message::parse(&c.bytes).unwrap())
        .collect()
}

#[test]
fn each_parses_and_encodes_to_the_same_bytes() {
    let captures = captures();

    assert_eq!(captures.len(), 13);
    for capture in captures {
        if capture.kind == "REJECT" {
            let reject = Reject::parse(&capture.bytes).unwrap();
            assert_eq!(reject.limits, limits(8, 257, 4096));
            assert_eq!(reject.encode(Order::Little)[..], capture.bytes);
            continue;
        }

        let Message { msg_header, body } = Message::parse(&capture.bytes).unwrap();
        let sender = format!("192.0.2.{}@o2ib", capture.sender);
        assert_eq!(body.kind().to_string(), capture.kind);
        assert_eq!(msg_header.from.nid.to_string(), sender);
        assert_eq!(msg_header.credits.to_string(), capture.credits);
        assert_eq!(encode(msg_header, body), capture.bytes);
    }
}

#[test]
fn the_bulk_exchanges_chain_by_their_cookies() {
    let captures = captures();
    let bodies: Vec<_> = messages(&captures).iter().map(|m| m.body).collect();
    let [.., Body::PutReq(_, offered), ack, Body::PutDone(put), get, Body::GetDone(got)] =
        bodies[..]
    else {
        panic!("{bodies:?}");
    };

    let Body::PutAck {
        source,
        sink,
        memory,
    } = ack
    else {
        panic!("{ack:?}");
    };
    let frag = Frag {
        addr: 0xff11_0000_16dc_9000,
        len: 8192,
    };
    assert_eq!((source, sink, put.status), (offered, put.cookie, 8192));
    assert_eq!((memory.key, memory.frags.get(0)), (0x1046, Some(frag)));

    let Body::GetReq(_, cookie, memory) = get else {
        panic!("{get:?}");
    };
    assert_eq!((cookie, got.status), (got.cookie, 8192));
    assert_eq!((memory.key, memory.frags.total()), (0xf95, 8192));
}

/// Playing both nodes, we say byte for byte what they said.
#[test]
#[cfg(target_endian = "little")]
fn our_handshake_is_the_captured_one() {
    let captures = captures();
    let granted = Message::parse(&captures[3].bytes).unwrap().msg_header;
    let (one, two): (Endpoint, Endpoint) = (granted.to, granted.from);
    let (client, server) = (local(one, 32), local(two, 8));
    let mut peer_state = PeerState::new(two.nid);

    peer_state.want(1);
    let offer = peer_state.start(&client).unwrap();
    assert_eq!(offer.peer, stamped(two, 0));
    assert_eq!(offer.request(one, None)[..], captures[0].bytes);

    let request = Request::parse(&captures[0].bytes, 1023, true).unwrap();
    let refusal = server.validate(&request).unwrap_err();
    let reject = refusal.reject(Some(&request), Some(&server));
    assert_eq!(reject.encode(Order::Little)[..], captures[1].bytes);

    peer_state.rejected(&offer, &RemoteReject::Peer(reject), true);
    let offer = peer_state.start(&client).unwrap();
    assert_eq!(offer.request(one, None)[..], captures[2].bytes);

    let request = Request::parse(&captures[2].bytes, 1023, true).unwrap();
    let config = server.validate(&request).unwrap();
    assert_eq!(config.ack(two, None)[..], captures[3].bytes);
    assert_eq!(offer.check_ack(one, &captures[3].bytes), Ok(offer));
}
