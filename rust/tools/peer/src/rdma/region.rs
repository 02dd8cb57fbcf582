// SPDX-License-Identifier: GPL-2.0

//! Registered memory.

use super::{created, sys, Id};
use anyhow::Result;
use std::{
    alloc::{self, Layout},
    ops::Range,
    rc::Rc,
};

/// Zeroed pages that the device and the peer may write. No reference to them is ever made.
pub struct Region {
    mr: *mut sys::ibv_mr,
    pages: Pages,
    /// The address by which the device knows the first byte.
    pub base: u64,
    /// The protection domain lasts as long as an id on its device.
    _id: Rc<Id>,
}

struct Pages(*mut u8, Layout);

impl Drop for Pages {
    fn drop(&mut self) {
        // SAFETY: They were allocated with this layout.
        unsafe { alloc::dealloc(self.0, self.1) };
    }
}

impl Region {
    pub(super) fn new(id: &Rc<Id>, len: usize, zero_based: bool) -> Result<Self> {
        let layout = Layout::from_size_align(len.max(1), 4096)?;
        // SAFETY: The size is not zero.
        let start = created(unsafe { alloc::alloc_zeroed(layout) }, "allocating")?;
        let (pages, base) = (
            Pages(start, layout),
            if zero_based { 0 } else { start as u64 },
        );
        let access = sys::IBV_ACCESS_LOCAL_WRITE | sys::IBV_ACCESS_REMOTE_WRITE;
        // SAFETY: The id is on a device, and the pages outlast the registration.
        let mr = unsafe {
            sys::ibv_reg_mr_iova2((*id.raw).pd, start.cast(), layout.size(), base, access)
        };

        Ok(Self {
            mr: created(mr, "registering memory")?,
            pages,
            base,
            _id: id.clone(),
        })
    }

    pub fn key(&self) -> u32 {
        // SAFETY: The registration is live.
        unsafe { (*self.mr).rkey }
    }

    fn pointer(&self, range: &Range<usize>) -> *mut u8 {
        assert!(range.start <= range.end && range.end <= self.pages.1.size());
        self.pages.0.wrapping_add(range.start)
    }

    pub(super) fn sge(&self, range: Range<usize>) -> sys::ibv_sge {
        self.pointer(&range);
        sys::ibv_sge {
            addr: self.base + range.start as u64,
            length: range.len() as u32,
            // SAFETY: The registration is live.
            lkey: unsafe { (*self.mr).lkey },
        }
    }

    pub fn read(&self, range: Range<usize>) -> Vec<u8> {
        let mut bytes = vec![0; range.len()];

        // SAFETY: `pointer` has checked the range.
        unsafe {
            self.pointer(&range)
                .copy_to(bytes.as_mut_ptr(), bytes.len())
        };
        bytes
    }

    pub fn write(&self, at: usize, bytes: &[u8]) {
        let target = self.pointer(&(at..at + bytes.len()));

        // SAFETY: `pointer` has checked the range.
        unsafe { target.copy_from(bytes.as_ptr(), bytes.len()) };
    }
}

impl Drop for Region {
    fn drop(&mut self) {
        // SAFETY: The registration is live, and not used again.
        unsafe { sys::ibv_dereg_mr(self.mr) };
    }
}
