// SPDX-License-Identifier: GPL-2.0

//! The bytes of verified transfers. `o2ibctl`'s tests compile this file too.
//!
//! A source holds the pattern from end to end, and a sink starts as its complement. So every byte
//! that a transfer leaves out, and every byte that it writes beyond its range, shows.

use super::flags::Verdict;
use core::ops::Range;

/// Buffers are filled and checked in blocks of this size.
pub(super) const BLOCK: usize = 512;

/// A byte for each position of a buffer.
#[derive(Clone, Copy)]
pub(super) struct Pattern {
    seed: u64,
    mask: u64,
}

impl Pattern {
    pub(super) fn new(seed: u32) -> Self {
        Self {
            seed: u64::from(seed).wrapping_add(1) << 24,
            mask: 0,
        }
    }

    pub(super) fn complement(self) -> Self {
        Self {
            mask: !self.mask,
            ..self
        }
    }

    fn word(self, index: usize) -> [u8; 8] {
        let mixed = (self.seed ^ index as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15);

        (mixed ^ (mixed >> 32) ^ self.mask).to_le_bytes()
    }

    pub(super) fn byte(self, at: usize) -> u8 {
        self.word(at / 8).get(at % 8).copied().unwrap_or_default()
    }

    /// Makes the block that starts at `at`, a multiple of [`BLOCK`].
    pub(super) fn fill(self, at: usize, block: &mut [u8; BLOCK]) {
        for (index, word) in (at / 8..).zip(block.chunks_exact_mut(8)) {
            word.copy_from_slice(&self.word(index));
        }
    }

    fn matches(self, at: usize, block: &[u8; BLOCK]) -> bool {
        (at / 8..)
            .zip(block.chunks_exact(8))
            .all(|(index, word)| word == self.word(index))
    }

    /// Judges the block at `at` of a sink whose `range` has been received.
    pub(super) fn judge(self, at: usize, block: &[u8; BLOCK], range: &Range<usize>) -> Verdict {
        let inside = range.start <= at && at + BLOCK <= range.end;
        let outside = at + BLOCK <= range.start || range.end <= at;

        if (inside && self.matches(at, block)) || (outside && self.complement().matches(at, block))
        {
            return Verdict::Intact;
        }
        (at..)
            .zip(block)
            .map(|(at, &found)| self.judge_byte(at, found, range))
            .find(|&verdict| verdict != Verdict::Intact)
            .unwrap_or(Verdict::Intact)
    }

    fn judge_byte(self, at: usize, found: u8, range: &Range<usize>) -> Verdict {
        let untouched = found == !self.byte(at);

        match range.contains(&at) {
            false if untouched => Verdict::Intact,
            false => Verdict::Outside(at as u32),
            true if found == self.byte(at) => Verdict::Intact,
            true if untouched => Verdict::Missing((at - range.start) as u32),
            true => Verdict::Wrong((at - range.start) as u32),
        }
    }
}
