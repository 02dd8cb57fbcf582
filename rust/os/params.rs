// SPDX-License-Identifier: GPL-2.0

//! The module parameters, as given. `bindings/params_list.h` declares them.

use crate::bindings;
use kernel::{
    prelude::*,
    sync::atomic::{Atomic, Relaxed},
};

macro_rules! parameter {
    ($name:ident) => {
        // SAFETY: The variable is static and aligned. After loading, only sysfs writes to it, with
        // one store of its whole width.
        unsafe { Atomic::from_ptr(&raw mut bindings::$name) }
    };
}

macro_rules! getter {
    (PARAM $name:ident int $variable:ident) => { getter!($name: i32 = $variable); };
    (PARAM $name:ident tos $variable:ident) => { getter!($name: i32 = $variable); };
    (PARAM $name:ident uint $variable:ident) => { getter!($name: u32 = $variable); };
    (PARAM $name:ident charp $variable:ident) => {
        #[doc = concat!("The value of `", stringify!($name), "`.")]
        pub(crate) fn $name() -> &'static CStr {
            // SAFETY: A text parameter is a C string that can't change after loading, and is freed
            // only after the module has exited.
            unsafe { CStr::from_char_ptr(bindings::$variable) }
        }
    };
    (TEST_PARAM $($entry:ident)*) => {
        #[cfg(ko2iblnd_test)]
        getter!(PARAM $($entry)*);
    };
    ($name:ident: $type:ty = $variable:ident) => {
        #[doc = concat!("The value of `", stringify!($name), "`.")]
        #[allow(dead_code, reason = "some are only accepted, or serve one upper layer")]
        pub(crate) fn $name() -> $type {
            parameter!($variable).load(Relaxed)
        }
    };
}

bindings::for_each_param!(getter);

/// The module's version, as `modinfo` shows it.
pub(crate) fn version() -> &'static str {
    let text = core::str::from_utf8(bindings::O2IB_VERSION);

    text.unwrap_or_default().trim_end_matches('\0')
}

/// Whether this kernel's `char` is signed, on which the meaning of `cksum` depends.
pub(crate) fn char_is_signed() -> bool {
    // SAFETY: The helper only returns a constant.
    unsafe { bindings::char_is_signed() }
}

#[cfg(ko2iblnd_test)]
pub(crate) use hooks::*;

#[cfg(ko2iblnd_test)]
mod hooks {
    use super::{bindings, Atomic, Relaxed};

    macro_rules! countdowns {
        ($($take:ident: $name:ident),*) => {$(
            #[doc = concat!("Counts `", stringify!($name), "` down, unless it is 0.")]
            pub(crate) fn $take() -> bool {
                let count: &Atomic<u32> = parameter!($name);

                loop {
                    let left = count.load(Relaxed);
                    if left == 0 || count.cmpxchg(left, left - 1, Relaxed).is_ok() {
                        return left > 0;
                    }
                }
            }
        )*};
    }

    countdowns!(
        take_fail_skip: o2ib_param_fail_skip,
        take_fail_count: o2ib_param_fail_count,
        take_partial_post: o2ib_param_test_partial_post,
        take_lose_established: o2ib_param_test_lose_established,
        take_close_established: o2ib_param_test_close_established,
        take_unsignalled: o2ib_param_test_unsignalled
    );

    /// A copy of `test_stall`.
    pub(crate) fn test_stall() -> [u8; 64] {
        // SAFETY: The variable is static, and a copy that sysfs tears is still an array of bytes.
        unsafe { (&raw const bindings::o2ib_param_test_stall).read_volatile() }
    }

    /// A copy of `fail_site`.
    pub(crate) fn fail_site() -> [u8; 64] {
        // SAFETY: The variable is static, and a copy that sysfs tears is still an array of bytes.
        unsafe { (&raw const bindings::o2ib_param_fail_site).read_volatile() }
    }
}
