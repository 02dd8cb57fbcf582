// SPDX-License-Identifier: GPL-2.0

//! The LNet headers and the ping information in the captured messages.

use crate::captured::{captures, messages};
use o2ib_proto::{
    lnet::{Address, Command, Header, PingInfo, LOOPBACK},
    wire::Body,
};

#[test]
fn each_header_decodes_and_encodes_to_the_same_bytes() {
    let (captures, mut commands) = (captures(), Vec::new());

    for message in messages(&captures) {
        if let Body::Immediate(raw, _) | Body::PutReq(raw, _) | Body::GetReq(raw, ..) = message.body
        {
            let header = Header::decode(raw).unwrap();
            assert_eq!(
                (&header.encode(), header.from.nid),
                (raw, message.msg_header.from.nid)
            );
            commands.push(header.command);
        }
    }

    let ack = Command::Ack {
        match_bits: 1 << 63,
        accepted: 48,
    };
    let (ping, push) = (
        Command::Get(Address::PING, 3960),
        Command::Put(Address::PING),
    );
    assert_eq!(commands[..4], [ping, Command::Reply, push, ack]);
    assert_eq!(Header::decode(&[4; 72]), None);
}

#[test]
fn our_ping_information_lists_what_lustres_does() {
    let captures = captures();
    let reply = messages(&captures)[4];
    let (Body::Immediate(_, payload), nid) = (reply.body, reply.msg_header.from.nid) else {
        panic!("{reply:?}");
    };
    let ours = PingInfo::standalone(nid);

    for (bytes, features, sequence) in [(payload, 0x1e, 2), (&ours[..], 0x06, 1)] {
        let info = PingInfo::decode(bytes).unwrap();
        assert_eq!((info.features, info.pid, info.count), (features, 12345, 2));
        assert!(info
            .entries()
            .eq([(LOOPBACK, sequence), (nid, 0x15aa_c0de)]));
    }
}
