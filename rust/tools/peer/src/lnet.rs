// SPDX-License-Identifier: GPL-2.0

//! LNet's header, pings, and the benchmark service of the standalone node.

use crate::wire::{Field, Packet};
use std::net::Ipv4Addr;

pub const DEST: Field = Field(0, 8);
pub const SOURCE: Field = Field(8, 8);
const PIDS: [Field; 2] = [Field(16, 4), Field(20, 4)];
pub const TYPE: Field = Field(24, 4);
pub const PAYLOAD: Field = Field(28, 4);
pub const HANDLE: [Field; 2] = [Field(32, 8), Field(40, 8)];
pub const MATCH_BITS: Field = Field(48, 8);
/// In an ACK.
pub const ACCEPTED: Field = Field(56, 4);
/// The portal and the offset.
pub const PUT_AT: [Field; 2] = [Field(64, 4), Field(68, 4)];
pub const GET_AT: [Field; 2] = [Field(56, 4), Field(60, 4)];
pub const SINK_LENGTH: Field = Field(64, 4);

pub const ACK: u64 = 0;
pub const PUT: u64 = 1;
pub const GET: u64 = 2;
pub const REPLY: u64 = 3;

pub const NO_ACK: [u64; 2] = [u64::MAX; 2];
pub const PING_MAGIC: u64 = 0x7069_6e67;
const PID: u64 = 12345;

pub fn nid(net: u16, addr: Ipv4Addr) -> u64 {
    (5 << 48) | (u64::from(net) << 32) | u64::from(addr.to_bits())
}

/// A header between the NIDs `[from, to]`.
pub fn header(kind: u64, [from, to]: [u64; 2], handle: [u64; 2], payload: usize) -> Packet {
    Packet::default()
        .with_all(
            [SOURCE, DEST, TYPE, PAYLOAD],
            [from, to, kind, payload as u64],
        )
        .with_all(PIDS, [PID; 2])
        .with_all(HANDLE, handle)
}

/// The header of the response to `request`.
pub fn response(kind: u64, request: &Packet, payload: usize) -> Packet {
    let nids = [DEST, SOURCE].map(|field| request.get(field));

    header(kind, nids, HANDLE.map(|field| request.get(field)), payload)
}

pub fn ping_info(nid: u64, big_endian: bool) -> Vec<u8> {
    let word = |index: usize| Field(4 * index, 4);

    Packet::new(big_endian)
        .with_all([0, 1, 2, 3].map(word), [PING_MAGIC, 0x06, PID, 2])
        .with_all([Field(16, 8), word(6)], [9 << 48, 1])
        .with_all([Field(32, 8), word(10), word(11)], [nid, 0x15aa_c0de, 0])
        .bytes
}

/// The bytes that a request is for.
#[derive(Clone, Copy, Debug)]
pub struct Target {
    pub portal: u64,
    pub bits: u64,
    pub offset: u64,
    pub size: usize,
}

impl Target {
    pub const PING: Self = Self {
        portal: 0,
        bits: 1 << 63,
        offset: 0,
        size: 272,
    };
    pub const BENCH_PORTAL: u64 = 60;
    /// The match bits that ask the standalone node to wait ten seconds before it receives.
    pub const LATE: u64 = 10_000 << 41;
    const VERIFY: u64 = 1 << 60;

    /// A verified transfer of which the other node leaves out the last `cut` bytes.
    pub fn verified(seed: u64, offset: u64, size: usize, cut: usize) -> Self {
        Self {
            portal: Self::BENCH_PORTAL,
            bits: Self::VERIFY | ((cut as u64) << 20) | (seed & 0xf_ffff),
            offset,
            size,
        }
    }

    pub fn of(request: &Packet) -> Self {
        let (at, size) = match request.get(TYPE) {
            GET => (GET_AT, SINK_LENGTH),
            _ => (PUT_AT, PAYLOAD),
        };

        Self {
            portal: request.get(at[0]),
            bits: request.get(MATCH_BITS),
            offset: request.get(at[1]),
            size: request.get(size) as usize,
        }
    }

    pub fn put(&self, nids: [u64; 2], handle: [u64; 2]) -> Packet {
        header(PUT, nids, handle, self.size)
            .with(MATCH_BITS, self.bits)
            .with_all(PUT_AT, [self.portal, self.offset])
    }

    pub fn get(&self, nids: [u64; 2]) -> Packet {
        header(GET, nids, [1, 1], 0)
            .with_all([MATCH_BITS, SINK_LENGTH], [self.bits, self.size as u64])
            .with_all(GET_AT, [self.portal, self.offset])
    }

    pub fn is_verified(&self) -> bool {
        self.bits & Self::VERIFY != 0
    }

    /// How many bytes the serving node takes or gives.
    pub fn wanted(&self) -> usize {
        self.size
            .saturating_sub((self.bits >> 20) as usize & 0x1f_ffff)
    }

    /// The first `len` bytes of the pattern that the match bits select.
    pub fn pattern(&self, len: usize) -> Vec<u8> {
        let seed = ((self.bits & 0xf_ffff) + 1) << 24;
        let words = (self.offset / 8..).map(|at| (seed ^ at).wrapping_mul(0x9e37_79b9_7f4a_7c15));
        let bytes = words.flat_map(|word| (word ^ (word >> 32)).to_le_bytes());

        bytes.skip(self.offset as usize % 8).take(len).collect()
    }
}
