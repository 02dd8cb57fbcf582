// SPDX-License-Identifier: GPL-2.0

//! What benchmark messages say to each other. `o2ibctl`'s tests compile this file too.
//!
//! A target keeps no state about a run: each request has its [`BenchFlags`] in its match bits.

/// The portal of benchmark traffic, which Lustre does not use.
pub(super) const PORTAL: u32 = 60;
/// A portal with no buffers.
pub(super) const EMPTY_PORTAL: u32 = 61;

/// How a target is to serve a request. Match bits of 0 ask for nothing special.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct BenchFlags {
    /// Selects the pattern. Only the low 20 bits travel.
    pub(super) seed: u32,
    /// How many bytes to leave out at the end.
    pub(super) cut: u32,
    /// How long to wait before receiving.
    pub(super) delay_ms: u16,
    /// One of `abi::sabotage`, or 0.
    pub(super) sabotage: u8,
    /// Send the pattern, or check for it.
    pub(super) verify: bool,
    /// Use a buffer with a gap.
    pub(super) gap: bool,
    /// Call back into the driver.
    pub(super) reenter: bool,
}

/// A range of the match bits: its lowest bit and its width.
struct Field(u32, u32);

impl Field {
    const SEED: Self = Self(0, 20);
    const CUT: Self = Self(20, 21);
    const DELAY: Self = Self(41, 16);
    const SABOTAGE: Self = Self(57, 3);
    const VERIFY: Self = Self(60, 1);
    const GAP: Self = Self(61, 1);
    const REENTER: Self = Self(62, 1);

    fn put(self, value: impl Into<u64>) -> u64 {
        (value.into() & ((1 << self.1) - 1)) << self.0
    }

    fn get(self, bits: u64) -> u32 {
        ((bits >> self.0) & ((1 << self.1) - 1)) as u32
    }
}

impl BenchFlags {
    pub(super) fn match_bits(&self) -> u64 {
        Field::SEED.put(self.seed)
            | Field::CUT.put(self.cut)
            | Field::DELAY.put(self.delay_ms)
            | Field::SABOTAGE.put(self.sabotage)
            | Field::VERIFY.put(self.verify)
            | Field::GAP.put(self.gap)
            | Field::REENTER.put(self.reenter)
    }

    pub(super) fn from_match_bits(bits: u64) -> Self {
        Self {
            seed: Field::SEED.get(bits),
            cut: Field::CUT.get(bits),
            delay_ms: Field::DELAY.get(bits) as u16,
            sabotage: Field::SABOTAGE.get(bits) as u8,
            verify: Field::VERIFY.get(bits) != 0,
            gap: Field::GAP.get(bits) != 0,
            reenter: Field::REENTER.get(bits) != 0,
        }
    }

    /// The seed, as the other node sees it.
    pub(super) fn wire_seed(&self) -> u32 {
        Field::SEED.get(self.seed.into())
    }
}

/// What the receiver of a transfer made of it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Verdict {
    /// Nothing is wrong.
    Intact,
    /// The byte at this position of the transfer is wrong.
    Wrong(u32),
    /// The byte at this position of the transfer was never written.
    Missing(u32),
    /// The byte at this position of the buffer is outside the transfer, and was written.
    Outside(u32),
    /// There was no memory to receive it in.
    NoMemory,
}

impl Verdict {
    /// The match bits of the ACK of a PUT that had `bits`: the same, as in LNet, if all is well.
    pub(super) fn match_bits(self, bits: u64) -> u64 {
        let (kind, at) = match self {
            Self::Intact => (0u64, 0),
            Self::Wrong(at) => (1, at),
            Self::Missing(at) => (2, at),
            Self::Outside(at) => (3, at),
            Self::NoMemory => (4, 0),
        };

        bits ^ (kind << 32) ^ u64::from(at)
    }

    pub(super) fn from_match_bits(put: u64, ack: u64) -> Self {
        match ((put ^ ack) >> 32, (put ^ ack) as u32) {
            (0, 0) => Self::Intact,
            (2, at) => Self::Missing(at),
            (3, at) => Self::Outside(at),
            (4, _) => Self::NoMemory,
            (_, at) => Self::Wrong(at),
        }
    }
}
