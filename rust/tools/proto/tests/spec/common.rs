// SPDX-License-Identifier: GPL-2.0

//! Two nodes, and the settings of the property tests.

use o2ib_proto::{
    handshake::{ConnConfig, LocalConfig},
    nid::Nid,
    wire::{Body, Endpoint, MsgHeader, Version, WireParams, MAX_MESSAGE},
};
use proptest::test_runner::{Config, RngSeed};

/// 10.0.0.1@o2ib, which loses a race against [`HIGH`].
pub const LOW: Endpoint = Endpoint {
    nid: Nid(0x0005_0000_0a00_0001),
    incarnation: 1,
};
/// 10.0.0.2@o2ib.
pub const HIGH: Endpoint = Endpoint {
    nid: Nid(0x0005_0000_0a00_0002),
    incarnation: 2,
};

/// A fixed seed, unless `PROPTEST_RNG_SEED` gives one.
pub fn seeded() -> Config {
    let mut config = Config {
        failure_persistence: None,
        ..Config::default()
    };

    if config.rng_seed == RngSeed::Random {
        config.rng_seed = RngSeed::Fixed(987);
    }
    config
}

pub fn local(endpoint: Endpoint, depth: u16) -> LocalConfig {
    LocalConfig { endpoint, depth }
}

pub fn limits(depth: u16, frags: u16, message_size: u32) -> WireParams {
    WireParams {
        depth,
        frags,
        message_size,
    }
}

/// What a node with default settings runs with `peer`.
pub fn conn_config(peer: Endpoint) -> ConnConfig {
    ConnConfig {
        version: Version::V2,
        peer,
        depth: 8,
        frags: 257,
    }
}

pub fn stamped(endpoint: Endpoint, incarnation: u64) -> Endpoint {
    Endpoint {
        incarnation,
        ..endpoint
    }
}

pub fn encode(msg_header: MsgHeader, body: Body<'_>) -> Vec<u8> {
    let mut bytes = vec![0; MAX_MESSAGE];
    let size = msg_header.encode(&mut bytes, &body).expect("it fits");

    bytes.truncate(size);
    bytes
}

/// Asserts that the text of `value` has `words` in it.
#[track_caller]
pub fn assert_says(value: impl ToString, words: &str) {
    let text = value.to_string();

    assert!(text.contains(words), "'{text}' lacks '{words}'");
}
