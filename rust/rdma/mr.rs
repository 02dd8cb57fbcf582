// SPDX-License-Identifier: GPL-2.0

//! Fast-registration memory regions, and whether their keys are live.

use super::device::{created, Pd};
use crate::{
    bindings,
    os::{fault, log, mem},
};
use core::ptr::NonNull;
use kernel::{
    page::PAGE_SIZE,
    prelude::*,
    sync::{
        atomic::{Atomic, Relaxed},
        Arc,
    },
};

/// Whether a peer may be able to use a key. It is on the heap, so that a send queue can keep a
/// pointer to it while the cookie that owns it moves.
pub(super) struct KeyState(Atomic<bool>);

impl KeyState {
    pub(super) fn set(&self, live: bool) {
        self.0.store(live, Relaxed);
    }

    pub(super) fn get(&self) -> bool {
        self.0.load(Relaxed)
    }
}

/// A memory region. Dropping it kills its key.
///
/// # Invariants
///
/// `raw` is a fast-registration region in `_pd`. Its key is dead unless `live` says otherwise.
pub(super) struct Mr {
    raw: NonNull<bindings::ib_mr>,
    pub(super) live: KBox<KeyState>,
    /// The key that the device knows it by, until the next registration.
    pub(super) posted_key: u32,
    _pd: Arc<Pd>,
}

// SAFETY: Verbs may be called on any thread.
unsafe impl Send for Mr {}

impl Mr {
    pub(super) fn new(pd: &Arc<Pd>, pages: u32, gaps: bool) -> Result<Self> {
        let live = mem::allocate(|| KBox::new(KeyState(Atomic::new(false)), GFP_KERNEL))?;
        let kind = if gaps {
            bindings::IB_MR_TYPE_SG_GAPS
        } else {
            bindings::IB_MR_TYPE_MEM_REG
        };
        // SAFETY: The domain is live, and outlives the region.
        let raw = created(|| unsafe { bindings::ib_alloc_mr(pd.as_raw(), kind, pages) })?;

        // INVARIANT: It was just allocated, and has never been registered.
        Ok(Self {
            raw,
            live,
            // SAFETY: The region is live.
            posted_key: unsafe { raw.as_ref() }.rkey,
            _pd: pd.clone(),
        })
    }

    pub(super) fn as_raw(&self) -> *mut bindings::ib_mr {
        self.raw.as_ptr()
    }

    pub(super) fn key(&self) -> u32 {
        // SAFETY: The region is live, and the field changes only through `&mut self`.
        unsafe { (*self.as_raw()).rkey }
    }

    /// Points the region at `count` entries and gives it a new key, for the next registration.
    /// Returns the address of its first byte under that key.
    ///
    /// # Safety
    ///
    /// `sg` must have `count` entries that are mapped for the region's device.
    pub(super) unsafe fn load(
        &mut self,
        sg: *mut bindings::scatterlist,
        count: c_int,
    ) -> Result<u64> {
        let (raw, no_offset) = (self.as_raw(), core::ptr::null_mut());

        if self.live.get() {
            return Err(EBUSY);
        }
        fault::check(EINVAL)?;
        // SAFETY: The region is live and not registered, and the caller promises the rest.
        let loaded = unsafe { bindings::ib_map_mr_sg(raw, sg, count, no_offset, PAGE_SIZE as u32) };
        if loaded != count {
            // A prefix is all that could be mapped: the rest is behind a gap.
            return Err(Error::from_errno(match loaded {
                ..0 => loaded,
                _ => -bindings::EPROTONOSUPPORT,
            }));
        }

        // SAFETY: The region is live and not registered, so only we use these fields.
        unsafe {
            bindings::ib_renew_fast_reg_key(raw);
            // The default is a DMA address, which on a software device is a kernel pointer.
            (*raw).iova &= PAGE_SIZE as u64 - 1;
            Ok((*raw).iova)
        }
    }
}

impl Drop for Mr {
    fn drop(&mut self) {
        // SAFETY: The region is live, and no posted request names it: the queue would own it.
        let status = unsafe { bindings::ib_dereg_mr(self.as_raw()) };

        if status != 0 && self.live.get() {
            log::problem!("the device failed to revoke a remote key, with error {status}");
        }
    }
}
