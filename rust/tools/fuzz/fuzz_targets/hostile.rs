// SPDX-License-Identifier: GPL-2.0

//! One node's state machines under calls in any order, with any values. None may panic or leave
//! its bounds.

#![no_main]

use libfuzzer_sys::fuzz_target;
use o2ib_proto::{
    credits::{CreditState, Queued, Release},
    handshake::{ConnConfig, LocalConfig, MIN_DEPTH, MIN_FRAGS},
    nid::Nid,
    peer::{Origin, PeerState, RemoteReject, Role},
    reject::{Reject, RejectReason},
    wire::{Endpoint, Kind, Version, WireParams},
};

const ORIGINS: [Origin; 3] = [Origin::Own, Origin::Known, Origin::Foreign];

fn pick<T: Copy, const N: usize>(choices: [T; N], byte: u8) -> T {
    choices[usize::from(byte) % N]
}

fn version(byte: u8) -> Version {
    pick([Version::V1, Version::V2], byte)
}

fn step_flow(flow: &mut CreditState, [call, a, b]: [u8; 3]) {
    use Release::*;
    let kind = Kind::from_code(0xd0 | (a & 7)).unwrap();
    let (answers, requests) = (a & 1 != 0, a & 2 != 0);

    match call % 6 {
        0 => _ = flow.receive(kind, b),
        1 => flow.release(pick([Request, Accepted, PutDone, Answer, Noop], a)),
        2 => {
            _ = flow
                .next(Queued { answers, requests })
                .map(|source| flow.post(source))
        }
        3 => flow.sent(kind),
        4 => _ = flow.reserve(),
        _ => flow.want_noop(),
    }
}

fn step_record(
    peer_state: &mut PeerState,
    local: &LocalConfig,
    config: &mut ConnConfig,
    [call, a, b]: [u8; 3],
) {
    let role = pick([Role::Active, Role::Passive], a);
    let reject = Reject {
        version: version(call >> 7),
        why: RejectReason(a % 11),
        incarnation: pick([0, 1, 2, u64::MAX], a >> 4),
        limits: WireParams {
            depth: b.into(),
            frags: 2 * u16::from(b),
            message_size: 0,
        },
    };

    match call % 9 {
        0 => peer_state.want(a.into()),
        1 => *config = peer_state.start(local).unwrap_or(*config),
        2 => _ = peer_state.accept(Nid(a.into()), config, pick(ORIGINS, b)),
        3 => peer_state.established(role, config),
        4 => peer_state.failed(role),
        5 => peer_state.disconnected(),
        6 => peer_state.rejected(config, &RemoteReject::Peer(reject), call & 0x40 != 0),
        7 => peer_state.rejected(config, &RemoteReject::StaleConnection, a & 1 != 0),
        _ => (config.version, config.peer.incarnation) = (reject.version, reject.incarnation),
    }
}

fuzz_target!(|input: ([u8; 4], Vec<[u8; 3]>)| {
    let ([first, depth, high_water, max_sends], steps) = input;
    let (endpoint, depth) = (Endpoint::default(), u16::from(depth).max(MIN_DEPTH));
    let local = LocalConfig { endpoint, depth };
    let mut flow = CreditState::new(version(first), depth, high_water.into(), max_sends.into());
    let mut peer_state = PeerState::new(Nid(128));

    peer_state.want(1);
    let mut config = peer_state.start(&local).unwrap();
    for step in steps {
        step_flow(&mut flow, step);
        assert!(
            flow.credits()
                .max(flow.reserved())
                .max(flow.held() + flow.outstanding())
                <= depth
        );

        step_record(&mut peer_state, &local, &mut config, step);
        assert!((MIN_DEPTH..=depth).contains(&config.depth));
        assert!((MIN_FRAGS..=257).contains(&config.frags));
    }
});
