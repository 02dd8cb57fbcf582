// SPDX-License-Identifier: GPL-2.0

//! Allocation. Unless it says otherwise, a function here may sleep. Each is a [`fault`] site of its
//! caller.

use super::fault;
use crate::bindings;
use core::{
    alloc::Layout,
    ops::{Deref, DerefMut},
    ptr::NonNull,
    slice,
};
use kernel::{
    alloc::{allocator::Kmalloc, AllocError, Allocator, Flags, NumaNode},
    prelude::*,
    sync::Arc,
    types::NotThreadSafe,
};

/// While this lives, the task's allocations start no I/O, which might need this driver to finish.
#[must_use]
pub(crate) struct NoIo(c_uint, NotThreadSafe);

impl NoIo {
    /// Opens the scope.
    pub(crate) fn enter() -> Self {
        // SAFETY: This only changes the flags of the current task.
        Self(unsafe { bindings::memalloc_noio_save() }, NotThreadSafe)
    }
}

impl Drop for NoIo {
    fn drop(&mut self) {
        // SAFETY: This only changes the flags of the task that saved them.
        unsafe { bindings::memalloc_noio_restore(self.0) };
    }
}

/// The bytes of memory that the kernel manages. Never sleeps.
pub(crate) fn total() -> u64 {
    // SAFETY: It has no requirements.
    (unsafe { bindings::totalram_pages() } as u64) << kernel::page::PAGE_SHIFT
}

/// Runs an allocation that starts no I/O.
#[cfg_attr(ko2iblnd_test, track_caller)]
pub(crate) fn allocate<T, E>(allocation: impl FnOnce() -> Result<T, E>) -> Result<T>
where
    Error: From<E>,
{
    fault::check(ENOMEM)?;
    let _scope = NoIo::enter();

    Ok(allocation()?)
}

/// Runs a small allocation with the flags that it is given, which never sleep.
#[cfg_attr(ko2iblnd_test, track_caller)]
pub(crate) fn allocate_atomic<T>(
    allocation: impl FnOnce(Flags) -> Result<T, AllocError>,
) -> Result<T> {
    fault::check(ENOMEM)?;
    Ok(allocation(GFP_ATOMIC)?)
}

/// Initializes a value in a new [`Arc`].
#[cfg_attr(ko2iblnd_test, track_caller)]
pub(crate) fn arc<T, E>(init: impl PinInit<T, E>) -> Result<Arc<T>>
where
    Error: From<E>,
{
    allocate::<_, Error>(|| Arc::pin_init(init, GFP_KERNEL))
}

/// A vector of `len` values from `make`.
#[cfg_attr(ko2iblnd_test, track_caller)]
pub(crate) fn filled<T>(len: usize, mut make: impl FnMut() -> T) -> Result<KVVec<T>> {
    let mut vec = allocate(|| KVVec::with_capacity(len, GFP_KERNEL))?;

    for _ in 0..len {
        vec.push_within_capacity(make())?;
    }
    Ok(vec)
}

/// Values that stay where they are.
pub(crate) type PinnedSlice<T> = Pin<KVBox<[T]>>;

/// A slice of `len` values from `make`.
#[cfg_attr(ko2iblnd_test, track_caller)]
pub(crate) fn pinned_slice<T, I: PinInit<T, Error>>(
    len: usize,
    make: impl Fn() -> I,
) -> Result<PinnedSlice<T>> {
    allocate(|| KVBox::pin_slice(|_| make(), len, GFP_KERNEL))
}

/// Zeroed bytes in the linear map, fit for DMA, on a chosen node. A size that is a power of two
/// is also their alignment.
///
/// # Invariants
///
/// `ptr` is an initialized `Kmalloc` allocation with `layout`, which this value owns.
pub(crate) struct Bytes {
    ptr: NonNull<u8>,
    layout: Layout,
}

// SAFETY: This is a uniquely owned byte array.
unsafe impl Send for Bytes {}
// SAFETY: Likewise.
unsafe impl Sync for Bytes {}

impl Bytes {
    /// Allocates `len` bytes.
    #[cfg_attr(ko2iblnd_test, track_caller)]
    pub(crate) fn new(len: usize, node: NumaNode) -> Result<Self> {
        let layout = Layout::array::<u8>(len).map_err(|_| ENOMEM)?;
        let ptr = allocate(|| Kmalloc::alloc(layout, GFP_KERNEL | __GFP_ZERO, node))?.cast();

        // INVARIANT: It was just allocated, and zeroed.
        Ok(Self { ptr, layout })
    }

    /// The address, for a device. Unlike a slice's, it stays valid across later borrows.
    pub(crate) fn as_raw(&self) -> *mut u8 {
        self.ptr.as_ptr()
    }

    /// The length, without borrowing bytes that a device may be writing.
    pub(crate) fn size(&self) -> usize {
        self.layout.size()
    }
}

impl Deref for Bytes {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        // SAFETY: By the type invariant.
        unsafe { slice::from_raw_parts(self.as_raw(), self.size()) }
    }
}

impl DerefMut for Bytes {
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: By the type invariant.
        unsafe { slice::from_raw_parts_mut(self.as_raw(), self.size()) }
    }
}

impl Drop for Bytes {
    fn drop(&mut self) {
        // SAFETY: By the type invariant.
        unsafe { Kmalloc::free(self.ptr, self.layout) };
    }
}
