// SPDX-License-Identifier: GPL-2.0

//! The model of connecting, with more connections, restarts and faults than can be explored whole.

#![no_main]

use libfuzzer_sys::fuzz_target;
use o2ib_model::connect::Connect;
use o2ib_proto::nid::Nid;

fuzz_target!(|input: ([u8; 2], [u8; 4], &[u8])| {
    let (depths, [nodes, conns, restarts, faults], choices) = input;
    let v1_only = [None, None, Some(0), Some(1)][usize::from(nodes % 4)];
    let model = Connect {
        nids: [[10, 0, 0, 2], [10, 0, 1, nodes / 4]].map(|addr| Nid::o2ib(0, addr.into())),
        depths: depths.map(|depth| v1_only.map_or(depth.max(3).into(), |_| 8)),
        v1_only,
        conns_per_peer: 1 + u16::from(conns % 4),
        sends: [4, 4],
        restarts: restarts % 4,
        faults: faults % 8,
    };

    o2ib_fuzz::walk(&model, choices);
});
