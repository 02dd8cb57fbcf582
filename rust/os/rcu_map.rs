// SPDX-License-Identifier: GPL-2.0

//! A map whose readers write to no memory of its own. The `kernel` crate's XArray locks to read.

use super::{fault, mem};
use crate::bindings;
use core::{marker::PhantomData, ptr::NonNull};
use kernel::{
    error::to_result,
    prelude::*,
    sync::{rcu, Arc},
    types::Opaque,
};

/// Maps numbers to shared objects.
///
/// # Invariants
///
/// `array` is initialized. Each of its entries is a reference from [`Arc::into_raw`], which is
/// dropped no sooner than a grace period after its removal.
pub(crate) struct RcuMap<T> {
    array: Arc<Opaque<bindings::xarray>>,
    _values: PhantomData<Arc<T>>,
}

// SAFETY: The array has its own lock, and any thread may use or drop an `Arc` of such a `T`.
unsafe impl<T: Send + Sync> Send for RcuMap<T> {}
// SAFETY: Likewise.
unsafe impl<T: Send + Sync> Sync for RcuMap<T> {}

impl<T> RcuMap<T> {
    /// An empty map.
    pub(crate) fn new() -> Result<Self> {
        // SAFETY: The slot is writable, and pinned from now on.
        let array = Opaque::ffi_init(|array| unsafe { bindings::xa_init(array) });

        // INVARIANT: It is initialized here, with no entry.
        Ok(Self {
            array: mem::arc(array)?,
            _values: PhantomData,
        })
    }

    /// Adds `value`, unless `key` is taken or memory is short. Never sleeps.
    pub(crate) fn insert(&self, key: u32, value: Arc<T>) -> Result {
        // The array keeps the two lowest bits of an entry for itself.
        const { assert!(align_of::<T>() >= 4) };
        fault::check(ENOMEM)?;
        let raw = Arc::into_raw(value);

        // SAFETY: The array is initialized, and the pointer aligned.
        // INVARIANT: On success the array has the reference.
        to_result(unsafe { bindings::xa_insert(self.array.get(), key, raw.cast_mut().cast()) })
            // SAFETY: The array has not taken the reference.
            .inspect_err(|_| drop(unsafe { Arc::from_raw(raw) }))
    }

    /// Shows the value of `key` to `read`, which must not sleep.
    pub(crate) fn with<R>(&self, key: u32, read: impl FnOnce(&T) -> R) -> Option<R> {
        let _section = rcu::read_lock();
        // SAFETY: The array is initialized.
        let raw = unsafe { bindings::xa_load(self.array.get(), key) };

        // SAFETY: By the type invariant, an entry stays allocated while this section lasts.
        unsafe { raw.cast::<T>().as_ref() }.map(read)
    }

    /// Takes the value of `key` out. Never sleeps.
    pub(crate) fn remove(&self, key: u32) -> Option<Removed<T>> {
        // SAFETY: The array is initialized.
        let raw = unsafe { bindings::xa_erase(self.array.get(), key) };

        // INVARIANT: The array has given up its reference.
        NonNull::new(raw.cast()).map(Removed)
    }
}

impl<T> Drop for RcuMap<T> {
    fn drop(&mut self) {
        // SAFETY: The array is initialized.
        while let Some(raw) = NonNull::new(unsafe { bindings::xa_pop(self.array.get()) }) {
            // SAFETY: The array has given up its reference, and no reader can borrow the map now.
            drop(unsafe { Arc::from_raw(raw.as_ptr().cast::<T>()) });
        }
    }
}

/// A value that readers may still see. Dropping it sleeps until none does.
///
/// # Invariants
///
/// It has a reference from [`Arc::into_raw`], which is in no map.
pub(crate) struct Removed<T>(NonNull<T>);

impl<T> Drop for Removed<T> {
    fn drop(&mut self) {
        // SAFETY: The first call has no requirement but a context that may sleep. After it, no
        // reader has the reference of the type invariant.
        unsafe {
            bindings::synchronize_rcu();
            drop(Arc::from_raw(self.0.as_ptr()));
        }
    }
}
