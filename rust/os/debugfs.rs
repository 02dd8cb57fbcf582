// SPDX-License-Identifier: GPL-2.0

//! A debugfs directory of text files that may be open while the module unloads.
//!
//! File operations that live in a module must pin it, so that a monitoring tool could make `rmmod`
//! fail; those of the `kernel` crate don't pin it, and are used after it is gone. The files here
//! use debugfs's own operations, which call into the module only while the directory exists.

use crate::bindings;
use core::{fmt, marker::PhantomData, ptr};
use kernel::{device::Device, faux, prelude::*, seq_file::SeqFile, sync::Arc};

/// The text of a file, as it is being produced.
pub(crate) struct Text<'a> {
    raw: *mut bindings::seq_file,
    file: &'a SeqFile,
}

impl Text<'_> {
    /// Appends to the text, so that `write!` works. An error means that the buffer is full: the
    /// caller should return, and is called again with a larger one.
    pub(crate) fn write_fmt(&mut self, args: fmt::Arguments<'_>) -> fmt::Result {
        self.file.call_printf(args);
        // SAFETY: `raw` is the file that `self.file` borrows.
        match unsafe { bindings::seq_has_overflowed(self.raw) } {
            true => Err(fmt::Error),
            false => Ok(()),
        }
    }

    /// Reports a full buffer at once, unless it has room for `len` bytes for each of `lines`.
    ///
    /// The buffer begins as a page and is doubled, so without this a long text is produced up to
    /// three times over.
    pub(crate) fn reserve(&mut self, mut lines: impl Iterator, len: usize) -> fmt::Result {
        // SAFETY: `raw` is the file that `self.file` borrows, which is locked.
        let (size, count) = unsafe { ((*self.raw).size, (*self.raw).count) };

        if lines.nth(size.saturating_sub(count) / len.max(1)).is_none() {
            return Ok(());
        }
        // SAFETY: As above. This marks an overflow, after which the buffer is discarded unread.
        unsafe { (*self.raw).count = size };
        Err(fmt::Error)
    }
}

/// A file that shows some of a `T`.
pub(crate) trait File<T> {
    /// The file's name.
    const NAME: &'static CStr;

    /// Produces the whole text. May sleep.
    fn show(data: &T, out: &mut Text<'_>) -> fmt::Result;
}

/// A directory at the top of debugfs, whose files show a `T`.
///
/// # Invariants
///
/// The driver data of `device` points to `*data`. `dentry` is the directory, or an error pointer.
///
/// # Examples
///
/// ```
/// use crate::os::debugfs::{Directory, File, Text};
/// use kernel::sync::Arc;
///
/// struct Answer;
///
/// impl File<u32> for Answer {
///     const NAME: &'static CStr = c"answer";
///
///     fn show(answer: &u32, out: &mut Text<'_>) -> core::fmt::Result {
///         writeln!(out, "{answer}")
///     }
/// }
///
/// let mut directory = Directory::new(c"example", Arc::new(42, GFP_KERNEL)?)?;
/// directory.add::<Answer>();
/// ```
pub(crate) struct Directory<T> {
    dentry: *mut bindings::dentry,
    /// debugfs allocates the files' state as this device's resources.
    device: faux::Registration,
    _data: Arc<T>,
    _not_covariant: PhantomData<fn(T) -> T>,
}

// SAFETY: debugfs entries may be made and removed on any thread, and `T` is shared as in an `Arc`.
unsafe impl<T: Send + Sync> Send for Directory<T> {}
// SAFETY: No method takes `&self`.
unsafe impl<T: Send + Sync> Sync for Directory<T> {}

fn raw_device(device: &faux::Registration) -> *mut bindings::device {
    // Since Linux 7.3 the first step gives a `faux::Device`.
    #[allow(clippy::useless_asref)]
    let device: &Device<_> = device.as_ref().as_ref();

    // `Device` is a transparent wrapper of `struct device`.
    ptr::from_ref(device).cast_mut().cast()
}

impl<T: Send + Sync + 'static> Directory<T> {
    /// Creates the directory. As is usual for debugfs, it is no error if that can't be done.
    pub(crate) fn new(name: &'static CStr, data: Arc<T>) -> Result<Self> {
        super::fault::check(ENOMEM)?;
        let device = faux::Registration::new(name, None)?;

        // SAFETY: The device is live, and the faux bus has no use for its driver data.
        unsafe { bindings::dev_set_drvdata(raw_device(&device), Arc::as_ptr(&data) as *mut _) };
        // SAFETY: `name` is a C string, and a null parent means the top.
        let dentry =
            unsafe { kernel::bindings::debugfs_create_dir(name.as_char_ptr(), ptr::null_mut()) };

        // INVARIANT: Both were just established.
        Ok(Self {
            dentry,
            device,
            _data: data,
            _not_covariant: PhantomData,
        })
    }

    /// Adds the file `F`.
    pub(crate) fn add<F: File<T>>(&mut self) {
        // SAFETY: The device is live and bound, the name is a C string, and debugfs takes an error
        // pointer for a parent. `show` is called as it requires, and not after `drop`.
        unsafe {
            bindings::debugfs_create_devm_seqfile(
                raw_device(&self.device),
                F::NAME.as_char_ptr(),
                self.dentry,
                Some(show::<T, F>),
            )
        };
    }
}

/// # Safety
///
/// `raw` must be an open file of a live `Directory<T>`, locked by the caller.
unsafe extern "C" fn show<T, F: File<T>>(raw: *mut bindings::seq_file, _: *mut c_void) -> c_int {
    // SAFETY: The private data of such a file is the directory's device, whose driver data is a
    // live `T` by the type invariant.
    let data = unsafe { &*bindings::dev_get_drvdata((*raw).private.cast()).cast::<T>() };
    // SAFETY: The caller has locked the file.
    let file = unsafe { SeqFile::from_raw(raw) };

    // The caller sees an overflow for itself.
    let _ = F::show(data, &mut Text { raw, file });
    0
}

impl<T> Drop for Directory<T> {
    fn drop(&mut self) {
        // SAFETY: debugfs takes an error pointer too. It waits for reads under way and fails later
        // ones, so nothing uses the device or the data once this returns.
        unsafe { kernel::bindings::debugfs_remove(self.dentry) };
    }
}
