// SPDX-License-Identifier: GPL-2.0

//! The module parameters, as given. `bindings/params_list.h` declares them.

use crate::bindings::{self, o2ib_params};
use kernel::{
    prelude::*,
    sync::atomic::{Atomic, Relaxed},
};

macro_rules! parameter {
    ($name:ident) => {
        // SAFETY: The field is static and aligned. After loading, only sysfs writes to it, with
        // one store of its whole width.
        unsafe { Atomic::from_ptr(&raw mut o2ib_params.$name) }
    };
}

macro_rules! getter {
    (PARAM $name:ident int) => { getter!($name: i32); };
    (PARAM $name:ident tos) => { getter!($name: i32); };
    (PARAM $name:ident uint) => { getter!($name: u32); };
    (PARAM $name:ident charp) => {
        #[doc = concat!("The value of `", stringify!($name), "`.")]
        pub(crate) fn $name() -> &'static CStr {
            // SAFETY: A text parameter is a C string that can't change after loading, and is freed
            // only after the module has exited.
            unsafe { CStr::from_char_ptr(o2ib_params.$name) }
        }
    };
    (TEST_PARAM $name:ident $type:ident) => {
        #[cfg(ko2iblnd_test)]
        getter!(PARAM $name $type);
    };
    ($name:ident: $type:ty) => {
        #[doc = concat!("The value of `", stringify!($name), "`.")]
        #[allow(dead_code, reason = "some are only accepted, or serve one upper layer")]
        pub(crate) fn $name() -> $type {
            parameter!($name).load(Relaxed)
        }
    };
}

bindings::for_each_param!(getter);

/// Whether this kernel's `char` is signed, on which the meaning of `cksum` depends.
pub(crate) fn char_is_signed() -> bool {
    // SAFETY: The helper only returns a constant.
    unsafe { bindings::char_is_signed() }
}

#[cfg(ko2iblnd_test)]
pub(crate) use hooks::*;

#[cfg(ko2iblnd_test)]
mod hooks {
    use super::{o2ib_params, Atomic, Relaxed};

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

    countdowns!(take_fail_skip: fail_skip, take_fail_count: fail_count);
    countdowns!(take_partial_post: test_partial_post, take_lose_established: test_lose_established);
    countdowns!(take_close_established: test_close_established, take_unsignalled: test_unsignalled);

    /// A copy of `test_stall`.
    pub(crate) fn test_stall() -> [u8; 64] {
        // SAFETY: The field is static, and a copy that sysfs tears is still an array of bytes.
        unsafe { (&raw const o2ib_params.test_stall).read_volatile() }
    }

    /// A copy of `fail_site`.
    pub(crate) fn fail_site() -> [u8; 64] {
        // SAFETY: The field is static, and a copy that sysfs tears is still an array of bytes.
        unsafe { (&raw const o2ib_params.fail_site).read_volatile() }
    }
}
