// SPDX-License-Identifier: GPL-2.0

//! The o2ib formats, as fields at offsets. This shares nothing with the driver, so that a mistake
//! there is not repeated here.

use anyhow::{bail, ensure, Result};
use clap::ValueEnum;

pub const V1: u64 = 0x11;
pub const V2: u64 = 0x12;
pub const MAX_IMMEDIATE: usize = 3976;
pub const NOTICE_MAGIC: u64 = 0x6f32_7273;
pub const RENEWS: u64 = 1 << 1;
pub const DRAINING: u64 = 1 << 2;
pub const BUNDLES: u64 = 1 << 5;
const MAGIC_VALUE: u64 = 0x0be9_1b91;

/// An integer's offset and size.
#[derive(Clone, Copy)]
pub struct Field(pub usize, pub usize);

pub const MAGIC: Field = Field(0, 4);
pub const VERSION: Field = Field(4, 2);
pub const TYPE: Field = Field(6, 1);
pub const CREDITS: Field = Field(7, 1);
pub const NOB: Field = Field(8, 4);
pub const CKSUM: Field = Field(12, 4);
pub const SRCNID: Field = Field(16, 8);
pub const SRCSTAMP: Field = Field(24, 8);
pub const DSTNID: Field = Field(32, 8);
pub const DSTSTAMP: Field = Field(40, 8);
/// In a CONNREQ or CONNACK: the depth, the fragment limit and the message size.
pub const LIMITS: [Field; 3] = [Field(48, 2), Field(50, 2), Field(52, 4)];
/// In a PUT_REQ or GET_REQ.
pub const REQUEST_COOKIE: Field = Field(120, 8);
/// In an answer: the cookie of what it answers. In a PART: that of its request.
pub const COOKIE: Field = Field(48, 8);
/// In a PUT_ACK.
pub const SINK_COOKIE: Field = Field(56, 8);
/// In a NAK or DONE.
pub const STATUS: Field = Field(56, 4);
/// In a NOOP: the magic and the flags of a notice.
pub const NOTICE: [Field; 2] = [Field(48, 4), Field(52, 4)];
/// In a reject.
pub const WHY: Field = Field(6, 1);
pub const INCARNATION: Field = Field(8, 8);
pub const REJECT_LIMITS: [Field; 3] = [Field(16, 2), Field(18, 2), Field(20, 4)];

pub const CONNREQ: u64 = 0xc0;
pub const CONNACK: u64 = 0xc1;
pub const NOOP: u64 = 0xd0;
pub const IMMEDIATE: u64 = 0xd1;
pub const PUT_REQ: u64 = 0xd2;
pub const PUT_NAK: u64 = 0xd3;
pub const PUT_ACK: u64 = 0xd4;
pub const PUT_DONE: u64 = 0xd5;
pub const GET_REQ: u64 = 0xd6;
pub const GET_DONE: u64 = 0xd7;
pub const PART: u64 = 0xe0;
pub const EAGER: u64 = 0xe1;

/// The data in a PART, from offset 56, and the most that follows an EAGER's cookie.
pub const PART_DATA: usize = 4040;
pub const MAX_TAIL: usize = 3968;

/// The reason in a reject.
#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
#[value(rename_all = "snake_case")]
pub enum Why {
    ConnRace = 1,
    NoResources,
    Fatal,
    ConnUncompat,
    ConnStale,
    RdmaFrags,
    MsgQueueSize,
    InvalidSrvId,
    Early,
}

/// How bytes are widened for the checksum.
#[derive(Clone, Copy, Debug, ValueEnum)]
pub enum Checksum {
    Signed,
    Unsigned,
}

/// Remote memory: a key, and the address and length of each fragment.
#[derive(Clone, Debug)]
pub struct Descriptor {
    pub key: u32,
    pub frags: Vec<(u64, usize)>,
}

impl Descriptor {
    pub fn size(&self) -> usize {
        self.frags.iter().map(|frag| frag.1).sum()
    }
}

/// A message, a reject or an LNet header. It grows as fields are set, and reads as zeros beyond.
///
/// Cookies are kept little-endian in either byte order, so that an echo has the same bytes.
#[derive(Clone, Debug, Default)]
pub struct Packet {
    pub bytes: Vec<u8>,
    pub big_endian: bool,
}

impl Packet {
    pub fn new(big_endian: bool) -> Self {
        let bytes = Vec::new();

        Self { bytes, big_endian }.with(MAGIC, MAGIC_VALUE)
    }

    /// Takes bytes that start with the magic in either order.
    pub fn recognize(bytes: Vec<u8>) -> Result<Self> {
        let big_endian = bytes.first() == Some(&0x0b);
        let packet = Self { bytes, big_endian };

        ensure!(packet.get(MAGIC) == MAGIC_VALUE, "bad magic");
        Ok(packet)
    }

    /// Takes a message whose size suits its type and whose checksum, if it has one, is right.
    pub fn parse(bytes: Vec<u8>) -> Result<Self> {
        let mut packet = Self::recognize(bytes)?;
        let nob = packet.get(NOB) as usize;
        let listed = || 12 * packet.get(Field(packet.descriptor_at() + 4, 4)) as usize;
        let size = match packet.get(TYPE) {
            CONNREQ | CONNACK => 56,
            NOOP => nob.max(48),
            IMMEDIATE => 120 + packet.lnet().get(crate::lnet::PAYLOAD) as usize,
            PUT_REQ => 128,
            PUT_ACK => 72 + listed(),
            GET_REQ => 136 + listed(),
            PUT_NAK | PUT_DONE | GET_DONE => 60,
            other => bail!("unknown type {other:#x}"),
        };
        ensure!(nob == size && nob <= packet.bytes.len(), "bad nob {nob}");

        packet.bytes.truncate(nob);
        let sums = [Checksum::Signed, Checksum::Unsigned].map(|form| packet.checksum(form));
        let sum = packet.get(CKSUM);
        ensure!(sum == 0 || sums.contains(&sum), "bad cksum {sum:#x}");
        Ok(packet)
    }

    fn read(&self, Field(at, len): Field, big_endian: bool) -> u64 {
        let byte = |index| u64::from(self.bytes.get(at + index).copied().unwrap_or(0));
        let place = |index| if big_endian { len - 1 - index } else { index };

        (0..len)
            .map(|index| byte(index) << (8 * place(index)))
            .sum()
    }

    pub fn get(&self, field: Field) -> u64 {
        self.read(field, self.big_endian)
    }

    pub fn cookie(&self, field: Field) -> u64 {
        self.read(field, false)
    }

    pub fn status(&self) -> i32 {
        self.get(STATUS) as i32
    }

    pub fn with_bytes(mut self, at: usize, bytes: &[u8]) -> Self {
        let end = at + bytes.len();

        self.bytes.resize(end.max(self.bytes.len()), 0);
        self.bytes[at..end].copy_from_slice(bytes);
        self
    }

    pub fn with(self, Field(at, len): Field, value: u64) -> Self {
        match self.big_endian {
            true => self.with_bytes(at, &value.to_be_bytes()[8 - len..]),
            false => self.with_bytes(at, &value.to_le_bytes()[..len]),
        }
    }

    pub fn with_all<const N: usize>(self, fields: [Field; N], values: [u64; N]) -> Self {
        let pairs = fields.into_iter().zip(values);

        pairs.fold(self, |packet, (field, value)| packet.with(field, value))
    }

    pub fn with_cookie(self, field: Field, cookie: u64) -> Self {
        self.with_bytes(field.0, &cookie.to_le_bytes())
    }

    pub fn lnet(&self) -> Self {
        Self::default().with_bytes(0, self.bytes.get(48..120).unwrap_or_default())
    }

    pub fn with_lnet(self, header: &Self) -> Self {
        self.with_bytes(48, &[0; 72]).with_bytes(48, &header.bytes)
    }

    fn descriptor_at(&self) -> usize {
        match self.get(TYPE) {
            PUT_ACK => 64,
            _ => 128,
        }
    }

    pub fn descriptor(&self) -> Descriptor {
        let start = self.descriptor_at();
        let frag = |at| (self.get(Field(at + 4, 8)), self.get(Field(at, 4)) as usize);

        Descriptor {
            key: self.get(Field(start, 4)) as u32,
            frags: (start + 8..self.bytes.len())
                .step_by(12)
                .map(frag)
                .collect(),
        }
    }

    pub fn with_descriptor(self, Descriptor { key, frags }: &Descriptor) -> Self {
        let start = self.descriptor_at();
        let head = [Field(start, 4), Field(start + 4, 4)];
        let packet = self.with_all(head, [(*key).into(), frags.len() as u64]);

        frags.iter().fold(packet, |packet, &(addr, len)| {
            let at = packet.bytes.len();
            packet.with_all([Field(at, 4), Field(at + 4, 8)], [len as u64, addr])
        })
    }

    fn checksum(&self, form: Checksum) -> u64 {
        let mut sum = 0u32;

        for byte in self.clone().with(CKSUM, 0).bytes {
            sum = sum.rotate_left(1).wrapping_add(match form {
                Checksum::Signed => byte as i8 as u32,
                Checksum::Unsigned => byte.into(),
            });
        }
        sum.max(1).into()
    }

    /// Fills in the size and the checksum.
    pub fn sealed(self, checksum: Option<Checksum>) -> Self {
        let nob = self.bytes.len() as u64;
        let packet = self.with(NOB, nob);
        let sum = checksum.map_or(0, |form| packet.checksum(form));

        packet.with(CKSUM, sum)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_reference_request_has_the_reference_checksums() {
        let request = Packet::new(false)
            .with_all([VERSION, TYPE, SRCSTAMP], [V2, CONNREQ, 1])
            .with_all([SRCNID, DSTNID], [0x5_0000_0a00_0001, 0x5_0000_0a00_0002])
            .with_all(LIMITS, [8, 257, 4096]);
        let sum = |form| request.clone().sealed(Some(form)).get(CKSUM);

        assert_eq!(sum(Checksum::Signed), 0x4f66_059a);
        assert_eq!(sum(Checksum::Unsigned), 0xf0e6_059a);
    }

    #[test]
    fn the_messages_of_the_c_driver_parse() {
        let lines = include_str!("../../proto/tests/spec/captured.txt").lines();
        let mut sizes = Vec::new();

        for line in lines.filter(|line| !line.starts_with(['#', 'R'])) {
            let hex = line.rsplit(' ').next().unwrap();
            let byte = |at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap();
            let packet = Packet::parse((0..hex.len()).step_by(2).map(byte).collect()).unwrap();
            if matches!(packet.get(TYPE), PUT_ACK | GET_REQ) {
                sizes.push(packet.descriptor().size());
            }
        }
        assert_eq!(sizes, [8192, 8192]);
    }
}
