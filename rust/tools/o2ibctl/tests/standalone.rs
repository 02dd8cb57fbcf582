// SPDX-License-Identifier: GPL-2.0

//! The pure parts of the standalone host, compiled from the module's own files.

#[allow(dead_code)]
#[path = "../../../upper/standalone/abi.rs"]
mod abi;
#[path = "../../../upper/standalone/flags.rs"]
mod flags;
#[path = "../../../upper/standalone/histogram.rs"]
mod histogram;
#[path = "../../../upper/standalone/pattern.rs"]
mod pattern;

use flags::{BenchFlags, Verdict};
use histogram::{Histogram, BUCKETS};
use o2ib_proto::{
    lnet::{Address, Command, Handle, Header, Process},
    nid::Nid,
};
use pattern::{Pattern, BLOCK};
use std::ops::Range;

const BUFFER: usize = 4 * BLOCK;

fn filled(pattern: Pattern) -> Vec<u8> {
    (0..BUFFER)
        .step_by(BLOCK)
        .flat_map(|at| {
            let mut block = [0; BLOCK];

            pattern.fill(at, &mut block);
            block
        })
        .collect()
}

/// A sink for seed 7, after `range` has been copied into it from `source`.
fn received(source: &[u8], range: Range<usize>) -> Vec<u8> {
    let mut sink = filled(Pattern::new(7).complement());

    sink[range.clone()].copy_from_slice(&source[range]);
    sink
}

fn judge(sink: &[u8], range: Range<usize>) -> Verdict {
    (0..)
        .step_by(BLOCK)
        .zip(sink.chunks(BLOCK))
        .map(|(at, block)| Pattern::new(7).judge(at, block.try_into().unwrap(), &range))
        .find(|&verdict| verdict != Verdict::Intact)
        .unwrap_or(Verdict::Intact)
}

#[test]
fn any_changed_byte_is_found_and_placed() {
    let source = filled(Pattern::new(7));

    for range in [0..0, 1..2, 511..1537, 512..1024] {
        let good = received(&source, range.clone());
        assert_eq!(judge(&good, range.clone()), Verdict::Intact);

        for at in 0..BUFFER {
            let verdicts = [0x01, 0xff].map(|bits| {
                let mut sink = good.clone();

                sink[at] ^= bits;
                judge(&sink, range.clone())
            });
            let inside = at.wrapping_sub(range.start) as u32;

            match range.contains(&at) {
                true => assert_eq!(verdicts, [Verdict::Wrong(inside), Verdict::Missing(inside)]),
                false => assert_eq!(verdicts, [Verdict::Outside(at as u32); 2]),
            }
        }
    }
}

#[test]
fn bytes_of_another_transfer_or_position_are_wrong() {
    let stale = filled(Pattern::new(6));
    assert_ne!(judge(&received(&stale, 0..8), 0..8), Verdict::Intact);

    for shift in [1, 8, BLOCK] {
        let shifted = &filled(Pattern::new(7))[shift..];
        assert_ne!(judge(&received(shifted, 0..8), 0..8), Verdict::Intact);
    }
}

#[test]
fn orders_and_verdicts_survive_the_wire() {
    let flags = BenchFlags {
        seed: 0xf_ffff,
        cut: abi::MAX_SIZE,
        delay_ms: u16::MAX,
        sabotage: abi::sabotage::OUTSIDE,
        verify: true,
        gap: false,
        reenter: true,
    };
    let bits = flags.match_bits();

    assert_eq!(BenchFlags::from_match_bits(bits), flags);
    assert_eq!(
        BenchFlags {
            seed: u32::MAX,
            ..flags
        }
        .match_bits(),
        bits
    );
    assert_eq!(
        BenchFlags {
            seed: u32::MAX,
            ..flags
        }
        .wire_seed(),
        flags.seed
    );
    assert_eq!(
        BenchFlags::from_match_bits(Address::PING.match_bits),
        BenchFlags::default()
    );
    assert_eq!(Verdict::Intact.match_bits(bits), bits);
    for verdict in [
        Verdict::Wrong(0),
        Verdict::Missing(9),
        Verdict::Outside(1 << 20),
        Verdict::NoMemory,
    ] {
        assert_eq!(
            Verdict::from_match_bits(bits, verdict.match_bits(bits)),
            verdict
        );
    }
}

#[test]
fn percentiles_are_within_their_stated_error() {
    for scale in [1, 37, 1_000_003] {
        let mut histogram = Histogram::new(vec![0; BUCKETS]);
        assert_eq!(histogram.summary(), abi::Latency::default());

        (1..=1000).for_each(|value| histogram.record(value * scale));
        let summary = histogram.summary();

        assert_eq!((summary.min, summary.max), (scale, 1000 * scale));
        assert_eq!(summary.mean, 1001 * scale / 2);
        for (found, exact) in summary.percentiles.into_iter().zip([500, 900, 990, 999]) {
            assert!(
                found.abs_diff(exact * scale) * 32 <= exact * scale,
                "{found} for {exact}"
            );
        }
    }
}

#[test]
fn a_time_beyond_the_buckets_is_kept() {
    let mut histogram = Histogram::new(vec![0; BUCKETS]);

    histogram.record(u64::MAX);
    assert_eq!(histogram.summary().percentiles, [u64::MAX; 4]);
}

#[test]
fn headers_have_lnets_layout() {
    let address = |portal| Address {
        portal,
        match_bits: 0xa1,
        offset: 0xa2,
    };
    let ack = Command::Ack {
        match_bits: 0xa1,
        accepted: 0xa3,
    };

    for (command, kind, tail) in [
        (ack, 0, [0xa1, 0, 0xa3, 0, 0, 0]),
        (
            Command::Put(address(flags::PORTAL)),
            1,
            [0xa1, 0, 0, 0, 60, 0xa2],
        ),
        (
            Command::Get(address(flags::EMPTY_PORTAL), 0xa3),
            2,
            [0xa1, 0, 61, 0xa2, 0xa3, 0],
        ),
        (Command::Reply, 3, [0; 6]),
    ] {
        let header = Header {
            to: Process {
                nid: Nid(1),
                pid: 3,
            },
            from: Process {
                nid: Nid(2),
                pid: 4,
            },
            payload: 5,
            handle: Handle(6, 7),
            command,
        };
        let words = [1, 0, 2, 0, 3, 4, kind, 5, 6, 0, 7, 0]
            .into_iter()
            .chain(tail);
        let mut bytes = header.encode();

        assert!(words.flat_map(u32::to_le_bytes).eq(bytes), "{command:?}");
        assert_eq!(Header::decode(&bytes), Some(header));
        bytes[24] = 4;
        assert_eq!(Header::decode(&bytes), None);
    }
}
