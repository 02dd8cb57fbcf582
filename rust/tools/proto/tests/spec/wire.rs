// SPDX-License-Identifier: GPL-2.0

//! Formats, checksums and the parser's checks.

use crate::common::{assert_says, encode, limits, seeded, stamped, HIGH, LOW};
use o2ib_proto::{
    checksum::Form,
    codec::Order,
    nid::Nid,
    reject::{Reject, RejectReason},
    wire::*,
};
use proptest::{collection::vec, prelude::*, sample::select};

const LNET: LnetHeader = [0xa5; 72];
const COOKIE: Cookie = Cookie([1, 2, 3, 4, 5, 6, 7, 8]);
const PAGE: [Frag; 1] = [Frag { addr: 0, len: 4096 }];
const REQUEST: &str = "911be90b1200c00038000000000000000100000a000005000100000000000000\
                       0200000a0000050000000000000000000800010100100000";

fn msg_header(order: Order) -> MsgHeader {
    MsgHeader {
        order,
        ..MsgHeader::new(Version::V2, LOW, HIGH)
    }
}

fn memory(frags: &[Frag]) -> Descriptor<'_> {
    Descriptor {
        key: 0x1122_3344,
        frags: Frags::Local(frags),
    }
}

/// A body of every type, with its code and its message's size.
fn bodies<'a>(frags: &'a [Frag], payload: &'a [u8], status: i32) -> [(Body<'a>, u8, usize); 14] {
    let end = Completion {
        cookie: COOKIE,
        status,
    };
    let (memory, listed) = (memory(frags), 12 * frags.len());
    let tail = &payload[..payload.len().min(3968)];
    let ack = Body::PutAck {
        source: COOKIE,
        sink: Cookie([9; 8]),
        memory,
    };

    [
        (Body::ConnReq(limits(8, 257, 4096)), 0xc0, 56),
        (Body::ConnAck(limits(255, 256, 1)), 0xc1, 56),
        (Body::Noop(None), 0xd0, 48),
        (
            Body::Noop(Some(Notice {
                flags: Flags(status as u32),
                ..Notice::default()
            })),
            0xd0,
            56,
        ),
        (Body::Immediate(&LNET, payload), 0xd1, 120 + payload.len()),
        (Body::PutReq(&LNET, COOKIE), 0xd2, 128),
        (Body::PutNak(end), 0xd3, 60),
        (ack, 0xd4, 72 + listed),
        (Body::PutDone(end), 0xd5, 60),
        (Body::GetReq(&LNET, COOKIE, memory), 0xd6, 136 + listed),
        (Body::GetDone(end), 0xd7, 60),
        (Body::Part(COOKIE, &[7; 4040]), 0xe0, 4096),
        (Body::Eager(&LNET, COOKIE, tail), 0xe1, 128 + tail.len()),
        (Body::EagerReq(&LNET, COOKIE, tail), 0xe2, 128 + tail.len()),
    ]
}

fn patched(mut bytes: Vec<u8>, at: usize, patch: &[u8]) -> Vec<u8> {
    bytes[at..at + patch.len()].copy_from_slice(patch);
    bytes
}

fn get_req(frags: &[Frag]) -> Vec<u8> {
    let body = Body::GetReq(&LNET, COOKIE, memory(frags));

    encode(msg_header(Order::Little), body)
}

#[test]
fn a_bundle_splits_into_its_messages() {
    for order in [Order::Little, Order::Big] {
        let messages =
            bodies(&PAGE, b"payload", 7).map(|(body, ..)| encode(msg_header(order), body));

        assert_eq!(
            Message::split(&messages.concat()).collect::<Vec<_>>(),
            messages
        );
    }
}

#[test]
fn what_cannot_be_split_is_the_last_piece_and_does_not_parse() {
    let noop = encode(msg_header(Order::Little), Body::Noop(None));

    for rest in [
        vec![0; 3],
        patched(noop.clone(), 8, &[0]),
        patched(noop.clone(), 8, &[49]),
    ] {
        let bundle = [&noop[..], &rest].concat();

        assert_eq!(Message::split(&bundle).collect::<Vec<_>>(), [&noop, &rest]);
        assert!(Message::parse(&rest).is_err());
    }
}

prop_compose! {
    fn any_envelope()(
        order in select(&[Order::Little, Order::Big][..]),
        version in select(&[Version::V1, Version::V2][..]),
        credits in any::<u8>(),
        checksum in select(&[None, Some(Form::Unsigned), Some(Form::Signed)][..]),
        (net, addr, incarnation, to, their_stamp) in any::<(u16, u32, u64, u64, u64)>(),
    ) -> MsgHeader {
        let from = Endpoint { nid: Nid::o2ib(net, addr.into()), incarnation };
        let to = Endpoint { nid: Nid(to), incarnation: their_stamp };
        MsgHeader { order, version, credits, checksum, from, to }
    }
}

fn any_frags() -> impl Strategy<Value = Vec<Frag>> {
    let frag = (0..u64::MAX << 32, 1..=u32::MAX).prop_map(|(addr, len)| Frag { addr, len });

    prop_oneof![4 => vec(frag.clone(), 1..4), 1 => vec(frag, 255..=257)]
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn every_message_survives_the_wire(
        msg_header in any_envelope(),
        frags in any_frags(),
        payload in vec(any::<u8>(), 0..200),
        status: i32,
    ) {
        for (body, code, size) in bodies(&frags, &payload, status) {
            let mut bytes = encode(msg_header, body);
            prop_assert_eq!((bytes[6], bytes.len()), (code, size));
            prop_assert!(Message::parse(&bytes[..size - 1]).is_err());
            prop_assert_eq!(msg_header.encode(&mut vec![0; size - 1], &body), None);

            bytes.extend([0xee; 9]);
            prop_assert_eq!(Message::parse(&bytes), Ok(Message { msg_header, body }));
        }
    }

    #[test]
    fn a_checksum_catches_a_flipped_bit(msg_header in any_envelope(), bit in 128..128 * 8usize) {
        let body = Body::PutReq(&LNET, COOKIE);
        let mut bytes = encode(MsgHeader { checksum: Some(Form::Unsigned), ..msg_header }, body);

        bytes[bit / 8] ^= 1 << (bit % 8);
        prop_assert!(matches!(Message::parse(&bytes), Err(Malformed::Checksum(_))));
    }

    #[test]
    fn a_payload_in_place_gives_the_same_message(msg_header in any_envelope(), len in 0..=3976usize) {
        let mut bytes = vec![7; MAX_MESSAGE];
        let size = msg_header.encode_around(&mut bytes, &LNET, len).unwrap();

        prop_assert_eq!(&bytes[..size], encode(msg_header, Body::Immediate(&LNET, &vec![7; len])));
    }
}

#[test]
fn big_endian_swaps_integers_and_not_cookies() {
    let frags = [Frag {
        addr: 0x0102_0304_0506_0708,
        len: 0x1000,
    }];
    let expected = [
        "0be91b91 0012 d4 00 00000054 00000000",
        "000500000a000001 0000000000000001 000500000a000002 0000000000000002",
        "0102030405060708 0909090909090909 11223344 00000001 00001000 0102030405060708",
    ];
    let bytes = encode(msg_header(Order::Big), bodies(&frags, &[], 0)[7].0);

    assert_eq!(hex::encode(bytes), expected.concat().replace(' ', ""));
}

#[test]
fn both_checksum_vectors_are_accepted_and_sent() {
    let plain = hex::decode(REQUEST).unwrap();
    let summed = |sum: u32| patched(plain.clone(), 12, &sum.to_le_bytes());

    assert_eq!(Form::Signed.sum(&plain), 0x4f66_059a);
    assert_eq!(Form::Unsigned.sum(&plain), 0xf0e6_059a);
    for bytes in [summed(0x4f66_059a), summed(0xf0e6_059a)] {
        let Message { msg_header, body } = Message::parse(&bytes).unwrap();
        assert_eq!(encode(msg_header, body), bytes);
    }
    assert_eq!(Form::Unsigned.sum(&[0; 48]), 1, "0 would mean none");
}

#[test]
fn nothing_above_4096_bytes_is_encoded() {
    let encode = |len| msg_header(Order::Little).encode_around(&mut [0; 8192], &LNET, len);

    assert_eq!((encode(3976), encode(3977)), (Some(4096), None));
    assert_eq!(encode(usize::MAX), None);
}

#[test]
fn each_parse_check_names_its_field() {
    let with = |at, patch: &[u8]| patched(get_req(&PAGE), at, patch);
    let second = |addr, len| get_req(&[PAGE[0], Frag { addr, len }]);
    let cases = [
        (vec![], "only 0 bytes"),
        (get_req(&PAGE)[..47].to_vec(), "only 47 bytes"),
        (with(0, b"cirE"), "magic 0x45726963"),
        (with(4, &[0x13]), "version 0x13"),
        (with(8, &[47]), "nob 47"),
        (with(8, &[149]), "nob 149"),
        (with(8, &[0xff; 4]), "nob 4294967295"),
        (with(12, &[5]), "cksum 0x00000005"),
        (with(16, &[0xff; 8]), "srcnid 0xffffffffffffffff"),
        (with(22, &[0xff]), "srcnid 0x00ff"),
        (with(6, &[0xd8]), "type 0xd8"),
        (with(132, &[0]), "nfrags 0"),
        (with(132, &[2]), "nob 148 is too small for its GET_REQ"),
        (with(132, &[0xff; 4]), "nfrags 4294967295"),
        (get_req(&[PAGE[0]; 258]), "nfrags 258"),
        (second(1, 0), "fragment 1"),
        (second(u64::MAX, 2), "fragment 1"),
    ];

    for (bytes, words) in cases {
        assert_says(Message::parse(&bytes).expect_err(words), words);
    }
    assert!(Message::parse(&second(u64::MAX, 1)).is_ok());
}

#[test]
fn nob_must_hold_the_whole_body_whatever_arrived() {
    for (body, _, size) in bodies(&PAGE, &[], 0) {
        for nob in (48..size as u8).filter(|_| body.kind() != Kind::Noop) {
            let bytes = patched(encode(msg_header(Order::Little), body), 8, &[nob]);
            let short = Malformed::Short(body.kind(), nob.into());
            assert_eq!(Message::parse(&bytes), Err(short));
            assert_says(short, &body.kind().to_string());
        }
    }
}

#[test]
fn a_connection_takes_only_its_own_messages() {
    let ours = MsgHeader::new(Version::V2, HIGH, LOW);
    let parse = |version, from, to, body| {
        let bytes = encode(MsgHeader::new(version, from, to), body);
        Message::parse_on(&bytes, &ours).map(|_| ())
    };
    let other = |endpoint| Endpoint {
        nid: Nid::o2ib(3, [10, 0, 0, 9].into()),
        ..endpoint
    };
    let (v2, noop, any) = (Version::V2, Body::Noop(None), limits(8, 257, 4096));

    assert_eq!(parse(v2, LOW, HIGH, noop), Ok(()));
    for (result, words) in [
        (parse(Version::V1, LOW, HIGH, noop), "version 0x11"),
        (parse(v2, other(LOW), HIGH, noop), "srcnid 10.0.0.9@o2ib3"),
        (parse(v2, LOW, other(HIGH), noop), "dstnid 10.0.0.9@o2ib3"),
        (parse(v2, stamped(LOW, 7), HIGH, noop), "srcstamp 7"),
        (parse(v2, LOW, stamped(HIGH, 0), noop), "dststamp 0"),
        (parse(v2, LOW, HIGH, Body::ConnReq(any)), "type CONNREQ"),
        (parse(v2, LOW, HIGH, Body::ConnAck(any)), "type CONNACK"),
    ] {
        assert_says(result.expect_err(words), words);
    }
}

#[test]
fn trailing_bytes_of_a_noop_are_a_notice_only_if_marked() {
    let mut bytes = encode(msg_header(Order::Little), Body::Noop(None));

    bytes.resize(4096, 0xff);
    let bytes = patched(bytes, 8, &4096u32.to_le_bytes());
    assert_eq!(Message::parse(&bytes).unwrap().body, Body::Noop(None));

    let marked = patched(bytes, 48, b"sr2o");
    let Body::Noop(Some(notice)) = Message::parse(&marked).unwrap().body else {
        panic!("no notice");
    };
    assert!(notice.flags.contains(Flags::REMOTE_INVALIDATE));
    assert!(!Flags(!1).contains(Flags::REMOTE_INVALIDATE));

    let cut = patched(marked, 8, &55u32.to_le_bytes());
    assert_eq!(Message::parse(&cut).unwrap().body, Body::Noop(None));
}

#[test]
fn a_notice_carries_values_after_its_flags() {
    let notice = Notice {
        flags: Flags::BUNDLES,
        bundle_size: Some(1000),
        eager: None,
    };
    let header = MsgHeader {
        order: Order::Little,
        ..MsgHeader::new(Version::V2, LOW, HIGH)
    };
    let mut bytes = [0; 64];
    header
        .encode(&mut bytes, &Body::Noop(Some(notice)))
        .unwrap();
    let size_in = |values: &[&[u8]]| {
        let mut bytes = [&bytes[..56], &values.concat()].concat();
        bytes[8] = bytes.len() as u8;
        match Message::parse(&bytes).unwrap().body {
            Body::Noop(Some(read)) if read.flags == notice.flags => read.bundle_size,
            other => panic!("{other:?}"),
        }
    };
    let value = [1, 0, 4, 0, 0xe8, 3, 0, 0];

    assert_eq!(bytes[48..], [&b"sr2o"[..], &[32, 0, 0, 0], &value].concat());
    assert_eq!(size_in(&[&value]), Some(1000));
    assert_eq!(size_in(&[]), None, "the first release sends none");
    assert_eq!(size_in(&[&[9, 0, 3, 0, 1, 1, 1], &value, &[9]]), Some(1000));
    assert_eq!(size_in(&[&value[..7]]), None);
    assert_eq!(
        size_in(&[&[1, 0, 2, 0, 1, 1]]),
        None,
        "a length that it cannot have"
    );
    assert_eq!(size_in(&[&[9, 0, 200, 0], &value]), None);
}

#[test]
fn the_largest_notice_fits_the_buffer_of_a_noop() {
    let body = Body::Noop(Some(Notice {
        flags: Flags::BUNDLES,
        bundle_size: Some(4096),
        eager: Some(o2ib_proto::eager::Terms {
            size: 16384,
            parts_are_free: true,
        }),
    }));
    let bytes = encode(msg_header(Order::Little), body);

    assert_eq!(bytes.len(), NOOP_SIZE);
    assert_eq!(bytes[64..], [2, 0, 8, 0, 0, 0x40, 0, 0, 1, 0, 0, 0]);
    assert_eq!(Message::parse(&bytes).unwrap().body, body);
}

#[test]
fn eager_messages_are_written_around_their_data() {
    let header = msg_header(Order::Little);
    let (mut part, mut request) = ([7; 4096], [7; 4096]);

    assert_eq!(header.encode_part(&mut part, COOKIE), Some(4096));
    assert_eq!(part[..], encode(header, Body::Part(COOKIE, &[7; 4040])));
    let size = header.encode_eager(&mut request, Kind::Eager, &LNET, COOKIE, 56);
    assert_eq!(
        request[..size.unwrap()],
        encode(header, Body::Eager(&LNET, COOKIE, &[7; 56]))
    );
}

#[test]
fn a_reject_needs_seven_bytes_and_has_details_only_in_v2() {
    let full = Reject {
        version: Version::V2,
        why: RejectReason::RDMA_FRAGS,
        incarnation: 0x0102,
        limits: limits(8, 256, 4096),
    };
    let bare = |version| Reject {
        version,
        incarnation: u64::MAX,
        limits: WireParams::default(),
        ..full
    };

    for (order, lnet_magic) in [(Order::Little, b"cirE"), (Order::Big, b"Eric")] {
        let bytes = full.encode(order).to_vec();
        let with = |at, patch: &[u8]| Reject::parse(&patched(bytes.clone(), at, patch));
        let version_at = if order == Order::Little { 4 } else { 5 };

        assert_eq!(Reject::parse(&bytes), Some(full));
        assert_eq!(with(0, lnet_magic), Some(full));
        assert_eq!(Reject::parse(&bytes[..23]), Some(bare(Version::V2)));
        assert_eq!(Reject::parse(&bytes[..7]), Some(bare(Version::V2)));
        assert_eq!(with(version_at, &[0x11]), Some(bare(Version::V1)));
        assert_eq!(Reject::parse(&bytes[..6]), None);
        assert_eq!((with(0, &[0]), with(version_at, &[0x13])), (None, None));
    }
}

#[test]
fn reject_reasons_and_versions_have_names() {
    let name = |code| RejectReason::NAMES[RejectReason(code).index()];

    assert_eq!(
        [name(1), name(7), name(9)],
        ["conn_race", "msg_queue_size", "early"]
    );
    assert_eq!([name(0), name(10), name(255)], ["unknown"; 3]);
    assert_eq!((Version::V1.number(), Version::V2.number()), (1, 2));
}
