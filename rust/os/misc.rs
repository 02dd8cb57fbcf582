// SPDX-License-Identifier: GPL-2.0

//! A misc device for the administrator, that takes ioctls.
//!
//! The `kernel` crate's misc device has no owner, so an open file would outlive the module.

use super::{fault, mem};
use kernel::{
    bindings as c, container_of,
    error::{from_result, to_result},
    ioctl::{_IOC_NR, _IOC_SIZE, _IOC_TYPE},
    prelude::*,
    types::Opaque,
    uaccess::UserSlice,
};
use zerocopy::Immutable;

/// An open file. It is dropped when it is closed.
pub(crate) trait File: Send + Sync + Sized + 'static {
    /// What the files of a device share.
    type Shared: Send + Sync + 'static;

    /// The state of a new file.
    fn open(shared: &Self::Shared) -> impl PinInit<Self, Error>;

    /// Handles an ioctl, perhaps on several threads at once.
    fn ioctl(&self, call: &Ioctl) -> Result<usize>;
}

/// An ioctl whose argument is a structure that may grow at its end.
pub(crate) struct Ioctl {
    command: u32,
    argument: UserPtr,
}

impl Ioctl {
    /// The type and the number of the command.
    pub(crate) fn number(&self) -> (u32, u32) {
        (_IOC_TYPE(self.command), _IOC_NR(self.command))
    }

    fn user(&self) -> UserSlice {
        UserSlice::new(self.argument, _IOC_SIZE(self.command))
    }

    /// Reads the argument. Fields that the caller lacks are zero. Fails with `E2BIG` if the caller
    /// has set one that `T` lacks.
    pub(crate) fn read<T: FromBytes + IntoBytes>(&self) -> Result<T> {
        let mut value = T::new_zeroed();
        let mut user = self.user().reader();

        user.read_slice_partial(value.as_mut_bytes(), 0)?;
        while !user.is_empty() {
            if user.read::<u8>()? != 0 {
                return Err(E2BIG);
            }
        }
        Ok(value)
    }

    /// Writes as much of `value` as the argument holds, and returns how many bytes that is.
    pub(crate) fn write<T: IntoBytes + Immutable + ?Sized>(&self, value: &T) -> Result<usize> {
        self.user()
            .writer()
            .write_slice_partial(value.as_bytes(), 0)
    }
}

struct Inner<F: File> {
    misc: Opaque<c::miscdevice>,
    shared: F::Shared,
}

/// The device. Only a task with `CAP_SYS_ADMIN` can open it, and an open file pins the module.
///
/// # Invariants
///
/// `misc` is registered, with [`Self::OPERATIONS`].
pub(crate) struct Device<F: File>(Pin<KBox<Inner<F>>>);

// SAFETY: A misc device may be deregistered on any thread, and what it shares is `Send`.
unsafe impl<F: File> Send for Device<F> {}
// SAFETY: It has no methods.
unsafe impl<F: File> Sync for Device<F> {}

impl<F: File> Device<F> {
    /// In the module's own memory, as an open file uses them after the device has gone.
    const OPERATIONS: &'static c::file_operations = &c::file_operations {
        // The `kernel` crate's name for it differs between Linux 7.2 and 7.3.
        owner: &raw mut c::__this_module,
        open: Some(open::<F>),
        release: Some(release::<F>),
        unlocked_ioctl: Some(ioctl::<F>),
        #[cfg(CONFIG_COMPAT)]
        compat_ioctl: Some(c::compat_ptr_ioctl),
        ..pin_init::zeroed()
    };

    /// Registers `/dev/<name>`.
    ///
    /// The kernel frees a module whose loading fails even if a file pins it. So, as in any driver,
    /// this should be the last step of loading that can fail.
    pub(crate) fn register(name: &'static CStr, shared: F::Shared) -> Result<Self> {
        let inner = Inner::<F> {
            misc: Opaque::zeroed(),
            shared,
        };
        let inner = mem::allocate(|| KBox::pin(inner, GFP_KERNEL))?;
        let misc = inner.misc.get();

        fault::check(ENOMEM)?;
        // SAFETY: Nothing else knows of `misc` yet. It is pinned until `drop` has deregistered it,
        // and the name and the operations are static.
        to_result(unsafe {
            (*misc).minor = c::MISC_DYNAMIC_MINOR as c_int;
            (*misc).name = name.as_char_ptr();
            (*misc).fops = Self::OPERATIONS;
            (*misc).mode = 0o600;
            c::misc_register(misc)
        })?;
        // INVARIANT: It was just registered.
        Ok(Self(inner))
    }
}

impl<F: File> Drop for Device<F> {
    fn drop(&mut self) {
        // SAFETY: It is registered, by the type invariant. No `open` runs after this returns.
        unsafe { c::misc_deregister(self.0.misc.get()) };
    }
}

/// The debugfs file whose reader has `/dev/ko2iblnd-test` exist while it stalls at `misc`.
#[cfg(ko2iblnd_test)]
pub(crate) struct SelfTest;

#[cfg(ko2iblnd_test)]
impl File for SelfTest {
    type Shared = ();

    fn open((): &()) -> impl PinInit<Self, Error> {
        Ok(Self)
    }

    fn ioctl(&self, _: &Ioctl) -> Result<usize> {
        Err(EXDEV)
    }
}

#[cfg(ko2iblnd_test)]
impl<T> super::debugfs::File<T> for SelfTest {
    const NAME: &'static CStr = c"misc_selftest";

    fn show(_: &T, out: &mut super::debugfs::Text<'_>) -> core::fmt::Result {
        let device = Device::<Self>::register(c"ko2iblnd-test", ());

        fault::stall("misc");
        writeln!(out, "{:?}", device.map(drop))
    }
}

/// # Safety
///
/// `file` must be a file of a registered `Device<F>`, being opened by the misc core.
unsafe extern "C" fn open<F: File>(inode: *mut c::inode, file: *mut c::file) -> c_int {
    from_result(|| {
        // SAFETY: This only looks at the current task.
        if !unsafe { c::capable(c::CAP_SYS_ADMIN as c_int) } {
            return Err(EPERM);
        }

        // SAFETY: The misc core points the private data to the `miscdevice`, and holds the lock
        // that deregistration takes.
        let inner = unsafe {
            let misc = (*file).private_data.cast::<Opaque<c::miscdevice>>();
            &*container_of!(misc, Inner<F>, misc)
        };
        let state = mem::allocate::<_, Error>(|| {
            KBox::<F>::try_pin_init(F::open(&inner.shared), GFP_KERNEL)
        })?;

        // SAFETY: Nothing else uses the file yet. The state stays in place until `release`.
        unsafe {
            (*file).private_data = KBox::into_raw(Pin::into_inner_unchecked(state)).cast();
            Ok(c::nonseekable_open(inode, file))
        }
    })
}

/// # Safety
///
/// `file` must have been opened by `open::<F>`, and have no other user.
unsafe extern "C" fn release<F: File>(_: *mut c::inode, file: *mut c::file) -> c_int {
    // SAFETY: `open` left a box in the private data.
    drop(unsafe { KBox::from_raw((*file).private_data.cast::<F>()) });
    0
}

/// # Safety
///
/// `file` must have been opened by `open::<F>`, and stay open for the call.
unsafe extern "C" fn ioctl<F: File>(file: *mut c::file, command: c_uint, at: c_ulong) -> c_long {
    // SAFETY: `open` left a box in the private data, which only `release` frees.
    let state = unsafe { &*(*file).private_data.cast::<F>() };
    let argument = UserPtr::from_addr(at);

    match state.ioctl(&Ioctl { command, argument }) {
        Ok(value) => value as c_long,
        Err(error) => error.to_errno() as c_long,
    }
}
