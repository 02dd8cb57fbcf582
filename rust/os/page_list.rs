// SPDX-License-Identifier: GPL-2.0

//! Buffers made of single pages, no one of which follows its predecessor in memory.

use super::{mem, pages::Span};
use crate::bindings;
use core::slice;
use kernel::{
    page::{Page, PAGE_SIZE},
    prelude::*,
};

/// Zeroed pages that devices and threads may read and write at once.
///
/// # Invariants
///
/// Each of `vecs` lies within one of `_pages`, and they hold `len` bytes together.
pub(crate) struct PageList {
    vecs: KVec<bindings::bio_vec>,
    len: usize,
    _pages: KVec<Page>,
}

// SAFETY: The vectors only point to the pages, which are owned and belong to no thread.
unsafe impl Send for PageList {}
// SAFETY: The vectors never change, and the bytes are only reached through a `Span`.
unsafe impl Sync for PageList {}

impl PageList {
    /// The bytes that a list with a gap leaves out at the start of its second page.
    pub(crate) const GAP: usize = 512;

    /// How many pages a list of at least `len` bytes has.
    pub(crate) fn pages_for(len: usize, gap: bool) -> usize {
        len.saturating_add(if gap { Self::GAP } else { 0 })
            .div_ceil(PAGE_SIZE)
    }

    /// Allocates at least `len` bytes. May sleep.
    pub(crate) fn new(len: usize, gap: bool) -> Result<Self> {
        let count = Self::pages_for(len, gap);
        let flags = GFP_KERNEL | __GFP_ZERO | __GFP_NOWARN;
        let mut pages = mem::allocate(|| KVec::with_capacity(count, flags))?;
        let mut vecs = mem::allocate(|| KVec::with_capacity(count, flags))?;

        // In descending order, no page can be merged with the one before it.
        for _ in 0..count {
            let page = mem::allocate(|| Page::alloc_page(flags))?;
            let place = pages.partition_point(|other: &Page| other.as_ptr() > page.as_ptr());

            pages.insert_within_capacity(place, page)?;
        }

        for (index, page) in pages.iter().enumerate() {
            let start = if gap && index == 1 { Self::GAP } else { 0 };

            vecs.push_within_capacity(bindings::bio_vec {
                bv_page: page.as_ptr(),
                bv_len: (PAGE_SIZE - start) as u32,
                bv_offset: start as u32,
            })?;
        }

        // INVARIANT: Each vector was made from a page, and ends where that does.
        Ok(Self {
            len: vecs.iter().map(|vec| vec.bv_len as usize).sum(),
            vecs,
            _pages: pages,
        })
    }

    /// The `len` bytes at `offset`, or `None` if they reach past the end.
    pub(crate) fn span(&self, offset: usize, len: usize) -> Option<Span<'_>> {
        let end = offset.checked_add(len).filter(|&end| end <= self.len)?;
        // Leaving out the pages past the end keeps a short span cheap.
        let count = Self::pages_for(end, true).min(self.vecs.len());

        Self::span_of(self.vecs.get(..count)?, offset, len)
    }

    /// All of its bytes, page by page.
    pub(crate) fn parts(&self) -> impl Iterator<Item = Span<'_>> {
        self.vecs
            .iter()
            .filter_map(|vec| Self::span_of(slice::from_ref(vec), 0, vec.bv_len as usize))
    }

    /// `vecs` are borrowed from a list.
    fn span_of(vecs: &[bindings::bio_vec], offset: usize, len: usize) -> Option<Span<'_>> {
        // SAFETY: By the type invariant the vectors describe pages of the list, which outlives
        // the borrow.
        unsafe { Span::from_raw(vecs.as_ptr(), vecs.len(), offset, len) }
    }
}
