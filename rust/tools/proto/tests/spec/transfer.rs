// SPDX-License-Identifier: GPL-2.0

//! The choice of mode, the end of a transfer, and cutting a payload into writes.

use crate::common::seeded;
use o2ib_proto::{
    health::{Failure, Violation},
    transfer::{conclude, Scatter, TransferMode, TransferMode::*},
    wire::{Frag, Frags, Kind},
};
use proptest::{collection::vec, prelude::*};

#[test]
fn rdma_goes_the_way_that_the_lnet_header_says() {
    let header = |kind: u32, payload: u32| {
        let mut header = [0; 72];
        header[24..28].copy_from_slice(&kind.to_le_bytes());
        header[28..32].copy_from_slice(&payload.to_le_bytes());
        header
    };
    let allowed =
        |way: TransferMode| [0, 1, 2, 3, 4].map(|kind| way.check(&header(kind, 0), 0).is_ok());

    assert_eq!(allowed(Put), [false, true, false, true, false]);
    assert_eq!(allowed(Get), [false, false, true, false, false]);
    assert_eq!(Immediate.check(&header(1, 7), 8), Ok(7));
    assert_eq!(Immediate.check(&header(1, 9), 8), Err(Violation::Payload));
}

#[test]
fn rdma_starts_above_3976_bytes_or_with_device_memory() {
    let payload = |device| [0, 1, 3976, 3977].map(|len| TransferMode::of_payload(len, device));
    let get =
        |device, routed| [1, 3976, 3977].map(|len| TransferMode::of_get(len, device, routed, 0));

    assert_eq!(payload(false), [Immediate, Immediate, Immediate, Put]);
    assert_eq!(payload(true), [Immediate, Put, Put, Put]);
    assert_eq!(get(false, false), [Immediate, Immediate, Get]);
    assert_eq!(get(true, false), [Get; 3]);
    assert_eq!([get(false, true), get(true, true)], [[Immediate; 3]; 2]);
}

#[test]
fn a_get_whose_reply_can_come_eagerly_offers_no_sink_unless_that_is_a_gpus() {
    let get = |device| [3977, 8192, 8193].map(|len| TransferMode::of_get(len, device, false, 8192));

    assert_eq!(get(false), [Immediate, Immediate, Get]);
    assert_eq!(get(true), [Get; 3]);
}

#[test]
fn every_eager_size_is_cut_into_at_least_one_part_and_a_tail_that_fits() {
    use o2ib_proto::eager::{parts, suits, tail, MAX_PARTS, PART_SIZE, TAIL_OFFSET};

    for len in (0..20_000).filter(|&len| suits(len, usize::MAX)) {
        assert!((1..=MAX_PARTS).contains(&parts(len)) && TAIL_OFFSET + tail(len) <= 4096);
        assert_eq!(len.min(parts(len) * PART_SIZE) + tail(len), len);
    }
    assert_eq!(
        [3976, 3977, 16384, 16385].map(|len| suits(len, 1 << 20)),
        [false, true, true, false]
    );
    assert_eq!(
        [4096, 16384].map(|len| (parts(len), tail(len))),
        [(1, 56), (4, 224)]
    );
}

#[test]
fn a_put_that_asks_for_an_ack_and_a_forwarded_reply_are_kept_until_they_are_taken() {
    let needs_answer = |kind, handle, sender| {
        let mut header = [0; 72];

        header[24] = kind;
        header[32..48].fill(handle);
        o2ib_proto::eager::needs_answer(&header, o2ib_proto::nid::Nid(sender))
    };

    assert!(needs_answer(1, 0, 0) && !needs_answer(1, 0xff, 7));
    assert!(needs_answer(3, 0, 7) && !needs_answer(3, 0, 0));
}

#[test]
fn a_status_must_fit_its_transfer() {
    for (kind, status) in [
        (Kind::PutDone, 100),
        (Kind::GetDone, 100),
        (Kind::GetDone, 1),
    ] {
        assert_eq!(conclude(kind, status, 100), Ok(Ok(status as usize)));
    }
    for (kind, status) in [
        (Kind::PutDone, 99),
        (Kind::PutDone, 101),
        (Kind::GetDone, 101),
    ] {
        assert_eq!(
            conclude(kind, status, 100),
            Err(Violation::Length(kind, status))
        );
    }
    for kind in [Kind::PutNak, Kind::PutDone, Kind::GetDone] {
        assert_eq!(conclude(kind, -61, 100), Ok(Err(Failure::remote(-61))));
    }
    assert_eq!(conclude(Kind::PutNak, 0, 100), Ok(Ok(0)));
    assert_eq!(conclude(Kind::GetDone, 0, 100), Ok(Ok(0)));
}

#[test]
fn huge_fragments_do_not_overflow() {
    let huge = [Frag {
        addr: 0,
        len: u32::MAX,
    }; 257];
    let sink = Frags::Local(&huge);
    let scatter = Scatter::new(&sink, 1 << 20).unwrap();

    assert_eq!(scatter.next(&sink).map(|frag| frag.len), Some(1 << 20));
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn writes_fill_the_start_of_the_sink_in_order(
        lengths in vec(1..40u32, 1..20),
        len in 0..400usize,
        largest_write in 1..50u32,
    ) {
        // The addresses go down, and no two fragments touch.
        let frags = lengths.iter().zip(1..).map(|(&len, n)| Frag { addr: 9000 - 100 * n, len });
        let frags: Vec<_> = frags.collect();
        let bytes = |frag: &Frag| frag.addr..frag.addr + u64::from(frag.len);
        let wanted: Vec<_> = frags.iter().flat_map(bytes).take(len).collect();
        let sink = Frags::Local(&frags);

        let Some(mut scatter) = Scatter::new(&sink, len) else {
            prop_assert!(wanted.len() < len);
            return Ok(());
        };
        let mut written = Vec::new();
        while let Some(mut write) = scatter.next(&sink) {
            prop_assert!(write.len > 0);
            write.len = write.len.min(largest_write);
            written.extend(bytes(&write));
            scatter.advance(&sink, write.len);
            prop_assert_eq!(scatter.left(), len - written.len());
        }
        prop_assert_eq!((written.len(), written), (len, wanted));
    }
}
