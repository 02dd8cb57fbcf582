// SPDX-License-Identifier: GPL-2.0

//! The listener's checks with their rejects, and the checks on a CONNACK.

use crate::common::{assert_says, conn_config, encode, limits, local, stamped, HIGH, LOW};
use o2ib_proto::{
    checksum::Form,
    codec::Order,
    handshake::{ConnConfig, LocalReject, Request},
    reject::{Reject, RejectReason},
    wire::{Body, Endpoint, MsgHeader, Version, Version::*},
};

fn request(version: Version, incarnation: u64, body: Body<'_>) -> Vec<u8> {
    encode(
        MsgHeader::new(version, LOW, stamped(HIGH, incarnation)),
        body,
    )
}

fn asking(version: Version, depth: u16, frags: u16, size: u32) -> Vec<u8> {
    request(version, 0, Body::ConnReq(limits(depth, frags, size)))
}

/// What a listener of depth 32 that requires a privileged port makes of `data`.
fn listen(data: &[u8], port: u16) -> Result<ConnConfig, (LocalReject, Reject)> {
    let us = local(HIGH, 32);
    let request = Request::parse(data, port, true).map_err(|r| (r, r.reject(None, None)))?;

    assert_eq!(request.destination(), HIGH.nid);
    us.validate(&request)
        .map_err(|r| (r, r.reject(Some(&request), Some(&us))))
}

#[test]
fn a_request_is_granted_as_it_stands() {
    for (version, depth, frags) in [(V2, 32, 257), (V2, 8, 256), (V2, 3, 2), (V1, 8, 256)] {
        for (order, incarnation) in [(Order::Little, 0), (Order::Big, HIGH.incarnation)] {
            let msg_header = MsgHeader {
                order,
                ..MsgHeader::new(version, LOW, stamped(HIGH, incarnation))
            };
            let mut data = encode(msg_header, Body::ConnReq(limits(depth, frags, 512)));
            data.resize(92, 0);

            let ack = Body::ConnAck(limits(depth, frags, 4096));
            let expected = encode(MsgHeader::new(version, HIGH, LOW), ack);
            assert_eq!(listen(&data, 1023).unwrap().ack(HIGH, None)[..], expected);
        }
    }
    assert!(Request::parse(&asking(V2, 8, 257, 4096), 1024, false).is_ok());
}

/// Most of these requests also fail the later checks, which shows the order.
#[test]
fn each_passive_check_has_its_reject() {
    let worst = Body::ConnReq(limits(33, 258, 4097));
    let noop = Body::Noop(None);
    let cases = [
        (
            request(V1, 9, noop),
            V2,
            RejectReason::CONN_STALE,
            "dststamp",
        ),
        (
            request(V2, 9, worst),
            V2,
            RejectReason::CONN_STALE,
            "dststamp",
        ),
        (request(V1, 0, noop), V1, RejectReason::FATAL, "type NOOP"),
        (
            request(V2, 0, worst),
            V2,
            RejectReason::MSG_QUEUE_SIZE,
            "queue_depth 33",
        ),
        (
            asking(V1, 9, 256, 4096),
            V1,
            RejectReason::FATAL,
            "queue_depth 9",
        ),
        (
            asking(V2, 32, 258, 4097),
            V2,
            RejectReason::RDMA_FRAGS,
            "max_frags 258",
        ),
        (
            asking(V1, 8, 258, 4096),
            V1,
            RejectReason::FATAL,
            "max_frags 258",
        ),
        (
            asking(V2, 32, 257, 4097),
            V2,
            RejectReason::FATAL,
            "max_msg_size 4097",
        ),
        (
            asking(V2, 2, 257, 4096),
            V2,
            RejectReason::FATAL,
            "queue_depth 2",
        ),
        (
            asking(V2, 8, 0, 4096),
            V2,
            RejectReason::FATAL,
            "max_frags 0",
        ),
    ];

    for (data, version, why, words) in cases {
        let (refusal, reject) = listen(&data, 1).expect_err(words);
        let expected = Reject {
            version,
            why,
            incarnation: HIGH.incarnation,
            limits: limits(if version == V1 { 8 } else { 32 }, 257, 4096),
        };
        assert_eq!(reject, expected, "{words}");
        assert_says(refusal, words);
    }
}

#[test]
fn a_reject_tells_nothing_before_the_interface_is_found() {
    let blank = |why| Reject {
        version: V2,
        why,
        incarnation: 0,
        limits: limits(0, 0, 4096),
    };
    let v1 = Request::parse(&asking(V1, 8, 256, 4096), 1, true).unwrap();
    let unknown = |refusal: LocalReject| (refusal, refusal.reject(Some(&v1), None));

    for ((refusal, reject), why, words) in [
        (
            listen(&[], 1024).unwrap_err(),
            RejectReason::FATAL,
            "port is 1024",
        ),
        (
            listen(b"cirE", 1).unwrap_err(),
            RejectReason::FATAL,
            "magic",
        ),
        (
            unknown(LocalReject::Early),
            RejectReason::EARLY,
            "not started",
        ),
        (
            unknown(LocalReject::NoSuchNid(LOW.nid)),
            RejectReason::FATAL,
            "dstnid",
        ),
    ] {
        assert_eq!(reject, blank(why));
        assert_says(refusal, words);
        assert!(!refusal.is_routine());
    }
}

#[test]
fn later_refusals_answer_in_the_version_of_the_request() {
    for (refusal, why, routine, words) in [
        (
            LocalReject::PeerRestarted,
            RejectReason::CONN_STALE,
            true,
            "restarted",
        ),
        (LocalReject::Race, RejectReason::CONN_RACE, true, "race"),
        (LocalReject::Impostor, RejectReason::FATAL, false, "srcnid"),
        (
            LocalReject::NoResources,
            RejectReason::NO_RESOURCES,
            false,
            "memory",
        ),
        (
            LocalReject::NoDevice,
            RejectReason::NO_RESOURCES,
            false,
            "RDMA device",
        ),
        (
            LocalReject::Limit("max_x"),
            RejectReason::NO_RESOURCES,
            false,
            "max_x",
        ),
    ] {
        for version in [V1, V2] {
            let request = Request::parse(&asking(version, 8, 256, 4096), 1, true).unwrap();
            let reject = refusal.reject(Some(&request), Some(&local(HIGH, 8)));
            assert_eq!((reject.version, reject.why), (version, why));
        }
        assert_eq!(refusal.is_routine(), routine);
        assert_says(refusal, words);
    }
}

#[test]
fn a_connack_may_lower_the_offer_and_nothing_else() {
    let offer = conn_config(stamped(HIGH, 0));
    let check = |version, from, to, body| {
        offer.check_ack(LOW, &encode(MsgHeader::new(version, from, to), body))
    };
    let granting = |d, f, size| check(V2, HIGH, LOW, Body::ConnAck(limits(d, f, size)));
    let stranger = |endpoint| Endpoint {
        nid: o2ib_proto::nid::Nid(5 << 48),
        ..endpoint
    };
    let ack = Body::ConnAck(limits(8, 257, 4096));

    let lowered = granting(7, 256, 100).unwrap();
    assert_eq!((lowered.depth, lowered.frags, lowered.peer), (7, 256, HIGH));
    for (result, words) in [
        (offer.check_ack(LOW, &[]), "0 bytes"),
        (check(V2, HIGH, LOW, Body::Noop(None)), "type NOOP"),
        (check(V1, HIGH, LOW, ack), "version"),
        (check(V2, stranger(HIGH), LOW, ack), "srcnid"),
        (check(V2, HIGH, stranger(LOW), ack), "dstnid"),
        (check(V2, HIGH, stamped(LOW, 0), ack), "dststamp"),
        (granting(9, 257, 4096), "queue_depth 9"),
        (granting(0, 257, 4096), "queue_depth 0"),
        (granting(8, 258, 4096), "max_frags 258"),
        (granting(8, 257, 4097), "max_msg_size"),
    ] {
        assert_says(result.expect_err(words), words);
    }
}

#[test]
fn a_handshake_carries_a_checksum_when_asked() {
    let mut data = conn_config(HIGH).request(LOW, Some(Form::Signed));

    assert_eq!(listen(&data, 1), Ok(conn_config(LOW)));
    data[48] = 9;
    assert_says(listen(&data, 1).unwrap_err().0, "cksum");
}
