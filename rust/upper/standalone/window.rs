// SPDX-License-Identifier: GPL-2.0

//! The memory of a message, and its preparation and checking for verified transfers.

use super::{
    abi::sabotage,
    flags::{BenchFlags, Verdict},
    pattern::{Pattern, BLOCK},
};
use crate::os::{mem, page_list::PageList, pages::Span};
use kernel::{prelude::*, sync::Arc};

/// A range of a buffer.
pub(super) struct Window {
    buffer: Option<Arc<PageList>>,
    offset: u32,
    len: u32,
}

/// The size of a buffer for `len` bytes at `offset`. It has room after them to show an overrun.
pub(super) fn buffer_size(offset: u32, len: u32) -> usize {
    offset as usize + len as usize + 1
}

/// Allocates a buffer for `len` bytes at `offset`.
pub(super) fn buffer(offset: u32, len: u32, gap: bool) -> Result<Arc<PageList>> {
    let pages = PageList::new(buffer_size(offset, len), gap)?;

    mem::allocate(|| Arc::new(pages, GFP_KERNEL))
}

impl Window {
    pub(super) const EMPTY: Self = Self {
        buffer: None,
        offset: 0,
        len: 0,
    };

    pub(super) fn new(buffer: &Arc<PageList>, offset: u32, len: u32) -> Self {
        Self {
            buffer: Some(buffer.clone()),
            offset,
            len,
        }
    }

    pub(super) fn len(&self) -> u32 {
        self.len
    }

    pub(super) fn span(&self) -> Span<'_> {
        self.buffer
            .as_ref()
            .and_then(|buffer| buffer.span(self.offset as usize, self.len as usize))
            .unwrap_or(Span::EMPTY)
    }

    /// The whole buffer in blocks, each with its position.
    fn blocks(&self) -> impl Iterator<Item = (usize, Span<'_>)> {
        static_assert!(PageList::GAP % BLOCK == 0);
        let parts = self.buffer.iter().flat_map(|buffer| buffer.parts());

        (0..).step_by(BLOCK).zip(parts.flat_map(|part| {
            (0..)
                .step_by(BLOCK)
                .map_while(move |at| part.slice(at, BLOCK))
        }))
    }

    fn fill(&self, pattern: Pattern) {
        let mut bytes = [0; BLOCK];

        for (at, block) in self.blocks() {
            pattern.fill(at, &mut bytes);
            // A copy that fails shows as corruption.
            let _ = block.write(&bytes);
        }
    }

    fn poke(&self, at: usize, byte: u8) {
        if let Some(span) = self.buffer.as_ref().and_then(|buffer| buffer.span(at, 1)) {
            let _ = span.write(&[byte]);
        }
    }

    /// Fills the buffer with what the operation sends, if it is verified.
    pub(super) fn prepare_source(&self, flags: &BenchFlags) {
        if !flags.verify {
            return;
        }

        let stale = flags.sabotage == sabotage::STALE;
        let pattern = Pattern::new(flags.wire_seed().wrapping_sub(stale.into()));

        self.fill(pattern);
        if flags.sabotage == sabotage::FLIP {
            let at = self.offset as usize;

            self.poke(at, pattern.byte(at) ^ 1);
        }
    }

    /// Fills the buffer with bytes that all differ from those of `flags`, if it is verified.
    pub(super) fn prepare_sink(&self, flags: &BenchFlags) {
        if flags.verify {
            self.fill(Pattern::new(flags.wire_seed()).complement());
        }
    }

    /// Checks that the first `len` bytes, and no others, have been received, if `flags` ask.
    pub(super) fn judge(&self, flags: &BenchFlags, len: u32) -> Verdict {
        if !flags.verify {
            return Verdict::Intact;
        }

        let pattern = Pattern::new(flags.wire_seed());
        let range = self.offset as usize..self.offset as usize + len as usize;
        let mut bytes = [0; BLOCK];

        match (flags.sabotage, range.clone().next_back()) {
            (sabotage::MISSING, Some(last)) => self.poke(last, !pattern.byte(last)),
            (sabotage::OUTSIDE, _) => self.poke(range.end, pattern.byte(range.end)),
            _ => {}
        }
        self.blocks()
            .map(|(at, block)| match block.read(&mut bytes) {
                Ok(()) => pattern.judge(at, &bytes, &range),
                Err(_) => Verdict::NoMemory,
            })
            .find(|&verdict| verdict != Verdict::Intact)
            .unwrap_or(Verdict::Intact)
    }
}
