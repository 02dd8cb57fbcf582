// SPDX-License-Identifier: GPL-2.0

//! Byte ranges of page lists.

use crate::bindings;
use core::{mem::MaybeUninit, slice};
use kernel::{bindings as c, prelude::*};

/// A range of bytes in an array of `struct bio_vec`.
///
/// Devices and other threads may be writing the bytes, so they are only ever copied.
///
/// # Invariants
///
/// The pages of `vecs` stay allocated for `'a`, and hold at least `offset + len` bytes.
///
/// # Examples
///
/// ```
/// use crate::os::pages::Span;
///
/// /// Copies a header out of a message, wherever its pages end.
/// fn header(message: Span<'_>) -> Result<[u8; 16]> {
///     let mut header = [0; 16];
///
///     message.slice(0, 16).ok_or(EMSGSIZE)?.read(&mut header)?;
///     Ok(header)
/// }
/// ```
#[derive(Clone, Copy)]
pub(crate) struct Span<'a> {
    vecs: &'a [bindings::bio_vec],
    offset: usize,
    len: usize,
}

/// A physically contiguous part of a [`Span`].
pub(crate) struct Chunk {
    /// The page that `offset` counts from. The chunk may start in a later one.
    pub(crate) page: *mut bindings::page,
    /// Where it starts.
    pub(crate) offset: u32,
    /// Its length, never 0.
    pub(crate) len: u32,
}

impl<'a> Span<'a> {
    /// No bytes.
    pub(crate) const EMPTY: Self = Self {
        vecs: &[],
        offset: 0,
        len: 0,
    };

    /// The `len` bytes at `offset` of `count` vectors, or `None` if those hold too few.
    ///
    /// # Safety
    ///
    /// Unless `count` is 0, `vecs` must point to `count` vectors that don't change for `'a`. They
    /// must describe pages that stay allocated for `'a`, whose bytes may be read and written.
    pub(crate) unsafe fn from_raw(
        vecs: *const bindings::bio_vec,
        count: usize,
        offset: usize,
        len: usize,
    ) -> Option<Self> {
        let vecs = match count {
            0 => &[],
            // SAFETY: As the caller promises.
            _ => unsafe { slice::from_raw_parts(vecs, count) },
        };
        let total: usize = vecs.iter().map(|vec| vec.bv_len as usize).sum();

        // INVARIANT: The caller's promise, and this check.
        (offset.checked_add(len)? <= total).then_some(Self { vecs, offset, len })
    }

    /// How many bytes it has.
    pub(crate) fn len(&self) -> usize {
        self.len
    }

    /// The `len` bytes at `offset`, or `None` if they reach past the end.
    pub(crate) fn slice(&self, offset: usize, len: usize) -> Option<Self> {
        // INVARIANT: The new range lies within the old one.
        (offset.checked_add(len)? <= self.len).then_some(Self {
            vecs: self.vecs,
            offset: self.offset + offset,
            len,
        })
    }

    /// Its parts, in order.
    pub(crate) fn chunks(&self) -> impl Iterator<Item = Chunk> + 'a {
        let (mut skip, mut left) = (self.offset, self.len);

        self.vecs
            .iter()
            .map_while(move |vec| {
                let skipped = skip.min(vec.bv_len as usize);
                let len = (left > 0).then_some(left.min(vec.bv_len as usize - skipped))?;

                skip -= skipped;
                left -= len;
                Some(Chunk {
                    page: vec.bv_page,
                    offset: vec.bv_offset + skipped as u32,
                    len: len as u32,
                })
            })
            .filter(|chunk| chunk.len > 0)
    }

    /// Copies its first bytes into `to`. Fails if it has too few.
    pub(crate) fn read(&self, to: &mut [u8]) -> Result {
        self.copy(to.len(), c::ITER_SOURCE, |iter| {
            // SAFETY: `to` is writable for its length, and `iter` is valid.
            unsafe { c::_copy_from_iter(to.as_mut_ptr().cast(), to.len(), iter) }
        })
    }

    /// Copies `from` over its first bytes. Fails if it has too few.
    pub(crate) fn write(&self, from: &[u8]) -> Result {
        self.copy(from.len(), c::ITER_DEST, |iter| {
            // SAFETY: `from` is readable for its length, and `iter` is valid.
            unsafe { c::_copy_to_iter(from.as_ptr().cast(), from.len(), iter) }
        })
    }

    fn copy(&self, len: usize, way: u32, copy: impl FnOnce(*mut c::iov_iter) -> usize) -> Result {
        if len > self.len {
            return Err(EINVAL);
        }
        if len == 0 {
            return Ok(());
        }

        let mut iter = MaybeUninit::<c::iov_iter>::uninit();
        let (vecs, count) = (self.vecs.as_ptr(), self.vecs.len());
        // SAFETY: By the type invariant the vectors hold this many bytes.
        unsafe { c::iov_iter_bvec(iter.as_mut_ptr(), way, vecs, count, self.offset + len) };
        if self.offset > 0 {
            // SAFETY: The iterator has just been initialized, with more bytes than that.
            unsafe { c::iov_iter_advance(iter.as_mut_ptr(), self.offset) };
        }
        (copy(iter.as_mut_ptr()) == len).then_some(()).ok_or(EFAULT)
    }
}
