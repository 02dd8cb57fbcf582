// SPDX-License-Identifier: GPL-2.0

//! The model of traffic, at depths and lengths that cannot be explored whole.

#![no_main]

use libfuzzer_sys::fuzz_target;
use o2ib_model::traffic::{Traffic, Transfer};
use o2ib_proto::{
    eager::Terms,
    wire::{Kind, Version},
};

fuzz_target!(|input: (bool, [u8; 5], [u8; 3], [u64; 2], &[u8])| {
    let (v1, [depth, first, second, max_sends, keepalives], more, scripts, choices) = input;
    let [send_queue, writes, flags] = more;
    let flag = |bit: u8| flags & (1 << bit) != 0;
    let extensions = !v1 && flag(0);
    let is_eager = extensions && !flag(1) && keepalives & 0x40 != 0;
    let script = |bits: u64| {
        let kinds = match is_eager {
            true => [Kind::Immediate, Kind::Eager, Kind::EagerReq, Kind::GetReq],
            false => [Kind::Immediate, Kind::Immediate, Kind::PutReq, Kind::GetReq],
        };
        (0..96)
            .map(|at| kinds[bits.rotate_right(2 * at) as usize % 4])
            .collect()
    };
    let model = Traffic {
        version: if v1 { Version::V1 } else { Version::V2 },
        depth: 3 + u16::from(depth % if v1 { 6 } else { 30 }),
        high_water: [first.into(), second.into()],
        max_sends: (max_sends > 0).then_some(max_sends.into()),
        scripts: scripts.map(script),
        keepalives: keepalives % 16,
        send_queue: 4 + u32::from(send_queue % 60),
        transfer: Transfer {
            len: if flag(1) { 1 << 20 } else { 8 << 10 },
            writes: 1 + writes % 100,
        },
        extensions,
        settled: false,
        bundle: flag(2),
        eager: Terms {
            size: u32::from(is_eager) << 14,
            parts_are_free: keepalives & 0x80 != 0,
        },
        iwarp: flag(3),
        outdated: [4, 5].map(|bit| extensions && flag(bit) && flag(6) && flag(7)),
    };

    o2ib_fuzz::walk(&model, choices);
});
