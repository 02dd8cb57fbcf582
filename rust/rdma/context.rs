// SPDX-License-Identifier: GPL-2.0

//! The `void *context` of a callback.

use core::mem::ManuallyDrop;
use kernel::{prelude::*, sync::Arc};

/// Owns a reference to the object that a callback gets. It must outlive the last callback.
///
/// # Invariants
///
/// `raw` is from `Arc::<T>::into_raw`, and `release` is made for that `T`.
pub(super) struct Context {
    raw: *mut c_void,
    release: unsafe fn(*mut c_void),
}

// SAFETY: It is an `Arc` of something `Send` and `Sync`.
unsafe impl Send for Context {}
// SAFETY: Likewise.
unsafe impl Sync for Context {}

impl Context {
    pub(super) fn new<T: Send + Sync + 'static>(object: Arc<T>) -> Self {
        // INVARIANT: Both are for `T`.
        Self {
            raw: Arc::into_raw(object).cast_mut().cast(),
            release: |raw| {
                // SAFETY: Only `drop` calls this, once, with the pointer above.
                drop(unsafe { Arc::from_raw(raw.cast::<T>()) })
            },
        }
    }

    pub(super) fn as_raw(&self) -> *mut c_void {
        self.raw
    }

    /// Borrows the object in a callback.
    ///
    /// # Safety
    ///
    /// `raw` must be from a `Context` made of a `T`, which outlives the result.
    pub(super) unsafe fn borrow<T>(raw: *mut c_void) -> ManuallyDrop<Arc<T>> {
        // SAFETY: As the caller promises. The reference is not dropped here.
        ManuallyDrop::new(unsafe { Arc::from_raw(raw.cast::<T>()) })
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        // SAFETY: By the type invariant.
        unsafe { (self.release)(self.raw) };
    }
}
