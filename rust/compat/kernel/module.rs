// SPDX-License-Identifier: GPL-2.0

//! Being a module. `module.c` has the entry points, since C's macros know what each kernel wants.

use crate::error::Result;

/// The state of a loaded module, which is dropped when it unloads.
pub trait Module: Send + Sync + Sized {
    /// Loads it.
    fn init(module: &'static ThisModule) -> Result<Self>;
}

/// Stands for C's `THIS_MODULE`, which the driver takes from the bindings.
pub struct ThisModule;

/// The bytes of `text`, which has `N`.
pub const fn modinfo<const N: usize>(text: &str) -> [u8; N] {
    *text.as_bytes().first_chunk().unwrap()
}

/// Declares the [`Module`].
#[macro_export]
macro_rules! module {
    (
        type: $type:ty,
        name: $name:literal,
        description: $description:literal,
        license: $license:literal,
    ) => {
        const __LOG_PREFIX: &::core::ffi::CStr =
            match ::core::ffi::CStr::from_bytes_with_nul(concat!($name, "\0").as_bytes()) {
                Ok(name) => name,
                Err(_) => panic!("the module's name has a zero byte"),
            };

        const _: () = {
            use ::core::mem::MaybeUninit;

            const INFO: &str = concat!("description=", $description, "\0license=", $license, "\0");

            #[link_section = ".modinfo"]
            #[used(compiler)]
            static MODINFO: [u8; INFO.len()] = $crate::modinfo(INFO);

            static mut STATE: MaybeUninit<$type> = MaybeUninit::uninit();

            /// # Safety
            ///
            /// Only the module's `init` may call this.
            #[no_mangle]
            unsafe extern "C" fn o2ib_compat_init() -> $crate::ffi::c_int {
                $crate::error::from_result(|| {
                    let state = <$type as $crate::Module>::init(&$crate::ThisModule)?;

                    // SAFETY: Nothing else uses it before this has returned.
                    unsafe { (&raw mut STATE).write(MaybeUninit::new(state)) };
                    Ok(0)
                })
            }

            /// # Safety
            ///
            /// Only the module's `exit` may call this.
            #[no_mangle]
            unsafe extern "C" fn o2ib_compat_exit() {
                // SAFETY: That runs once, and only if `init` has succeeded.
                unsafe { (&raw mut STATE).cast::<$type>().drop_in_place() };
            }
        };
    };
}
