// SPDX-License-Identifier: GPL-2.0

//! Fault injection for test builds. In others it compiles to nothing.
//!
//! Every allocation, mapping, post and CM call first calls [`check`]. Such a call is a *site*,
//! named `file:line`. The parameters `fail_site`, `fail_skip` and `fail_count` make one fail.

use kernel::prelude::*;

/// Fails with `error` if this site is chosen to.
#[cfg(not(ko2iblnd_test))]
#[inline(always)]
pub(crate) fn check(_error: Error) -> Result {
    Ok(())
}

#[cfg(ko2iblnd_test)]
pub(crate) use enabled::{check, Sites};

#[cfg(ko2iblnd_test)]
mod enabled {
    use super::{
        super::{debugfs, params},
        Error, Result,
    };
    use core::{fmt, panic::Location, ptr};
    use kernel::{
        str::CStr,
        sync::atomic::{Atomic, Relaxed},
    };

    /// The addresses of the locations of the sites that have been reached.
    static REACHED: [Atomic<usize>; 256] = [const { Atomic::new(0) }; 256];

    /// The last two components of the site's path.
    fn file(site: &Location<'static>) -> &'static str {
        let path = site.file();
        let start = path.rmatch_indices('/').nth(1).map_or(0, |(at, _)| at + 1);

        // SAFETY: The file name of a `Location<'static>` is static, whatever `file` says.
        unsafe { &*ptr::from_ref(path.get(start..).unwrap_or(path)) }
    }

    fn is_chosen(site: &Location<'static>) -> Option<bool> {
        let chosen = params::fail_site();
        let chosen = CStr::from_bytes_until_nul(&chosen).ok()?.to_str().ok()?;
        let (name, line) = chosen.trim().split_once(':')?;

        Some(name == file(site) && line.parse() == Ok(site.line()))
    }

    /// Fails with `error` if this site is chosen to.
    #[track_caller]
    pub(crate) fn check(error: Error) -> Result {
        let site = Location::caller();
        let address = ptr::from_ref(site) as usize;

        for slot in REACHED.iter().cycle().skip(address / 8 % 128).take(128) {
            if slot.cmpxchg(0, address, Relaxed).is_ok() || slot.load(Relaxed) == address {
                break;
            }
        }

        let armed = params::fail_count() > 0 && is_chosen(site) == Some(true);
        if armed && !params::take_fail_skip() && params::take_fail_count() {
            super::super::log::info!("injecting a fault at {}:{}", file(site), site.line());
            return Err(error);
        }
        Ok(())
    }

    /// The debugfs file that lists the sites reached so far.
    pub(crate) struct Sites;

    impl<T> debugfs::File<T> for Sites {
        const NAME: &'static CStr = c"fault_sites";

        fn show(_: &T, out: &mut debugfs::Text<'_>) -> fmt::Result {
            for slot in &REACHED {
                let site = slot.load(Relaxed) as *const Location<'static>;

                // SAFETY: A slot is zero, or the address of a static location.
                if let Some(site) = unsafe { site.as_ref() } {
                    writeln!(out, "{}:{}", file(site), site.line())?;
                }
            }
            Ok(())
        }
    }
}
