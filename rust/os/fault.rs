// SPDX-License-Identifier: GPL-2.0

//! Fault injection for test builds. In others it compiles to nothing.
//!
//! Every allocation, mapping, post and CM call first calls [`check`]. Such a call is a *site*,
//! named `file:line`. The parameters `fail_site`, `fail_skip` and `fail_count` make one fail.
//!
//! A [`stall`] holds a race's window open, for as long as the parameter `test_stall` names it.

use kernel::prelude::*;

/// Fails with `error` if this site is chosen to.
#[cfg(not(ko2iblnd_test))]
#[inline(always)]
pub(crate) fn check(_error: Error) -> Result {
    Ok(())
}

/// Sleeps while `test_stall` is `point`.
#[cfg(not(ko2iblnd_test))]
#[inline(always)]
pub(crate) fn stall(_point: &str) {}

#[cfg(ko2iblnd_test)]
pub(crate) use enabled::{check, stall, Hits, Sites};

#[cfg(ko2iblnd_test)]
mod enabled {
    use super::{
        super::{debugfs, log, params},
        Error, Result,
    };
    use core::{fmt, panic::Location, ptr};
    use kernel::{
        str::CStr,
        sync::atomic::{Atomic, Relaxed},
        time::{delay::fsleep, Delta},
    };

    /// The address of the location of each site that has been reached, and how often it has.
    static REACHED: [(Atomic<usize>, Atomic<u32>); 256] =
        [const { (Atomic::new(0), Atomic::new(0)) }; 256];

    /// The last two components of the site's path.
    fn file(site: &Location<'static>) -> &'static str {
        let path = site.file();
        let start = path.rmatch_indices('/').nth(1).map_or(0, |(at, _)| at + 1);

        // SAFETY: The file name of a `Location<'static>` is static, whatever `file` says.
        unsafe { &*ptr::from_ref(path.get(start..).unwrap_or(path)) }
    }

    fn text(parameter: &[u8]) -> Option<&str> {
        Some(
            CStr::from_bytes_until_nul(parameter)
                .ok()?
                .to_str()
                .ok()?
                .trim(),
        )
    }

    fn is_chosen(site: &Location<'static>) -> Option<bool> {
        let chosen = params::fail_site();
        let (name, line) = text(&chosen)?.split_once(':')?;

        Some(name == file(site) && line.parse() == Ok(site.line()))
    }

    /// Sleeps while `test_stall` is `point`.
    pub(crate) fn stall(point: &str) {
        // The benchmark counts a test build's instructions, so the usual answer must be cheap.
        let is_named = || match params::test_stall() {
            [0, ..] => false,
            name => text(&name) == Some(point),
        };

        if is_named() {
            log::info!("stalling at {point}");
        }
        while is_named() {
            fsleep(Delta::from_millis(20));
        }
    }

    /// Fails with `error` if this site is chosen to.
    #[track_caller]
    pub(crate) fn check(error: Error) -> Result {
        let site = Location::caller();
        let address = ptr::from_ref(site) as usize;

        for (slot, hits) in REACHED.iter().cycle().skip(address / 8 % 128).take(128) {
            if slot.cmpxchg(0, address, Relaxed).is_ok() || slot.load(Relaxed) == address {
                hits.add(1, Relaxed);
                break;
            }
        }

        let armed = params::fail_count() > 0 && is_chosen(site) == Some(true);
        if armed && !params::take_fail_skip() && params::take_fail_count() {
            log::info!("injecting a fault at {}:{}", file(site), site.line());
            return Err(error);
        }
        Ok(())
    }

    /// A site in generic code comes once for each of its instances.
    fn reached() -> impl Iterator<Item = (&'static Location<'static>, u32)> {
        REACHED.iter().filter_map(|(slot, hits)| {
            let site = slot.load(Relaxed) as *const Location<'static>;

            // SAFETY: A slot is zero, or the address of a static location.
            Some((unsafe { site.as_ref() }?, hits.load(Relaxed)))
        })
    }

    /// The debugfs file that lists the sites reached so far.
    pub(crate) struct Sites;

    impl<T> debugfs::File<T> for Sites {
        const NAME: &'static CStr = c"fault_sites";

        fn show(_: &T, out: &mut debugfs::Text<'_>) -> fmt::Result {
            reached().try_for_each(|(site, _)| writeln!(out, "{}:{}", file(site), site.line()))
        }
    }

    /// The same list, with how often each site has been reached.
    pub(crate) struct Hits;

    impl<T> debugfs::File<T> for Hits {
        const NAME: &'static CStr = c"fault_hits";

        fn show(_: &T, out: &mut debugfs::Text<'_>) -> fmt::Result {
            reached()
                .try_for_each(|(site, hits)| writeln!(out, "{}:{} {hits}", file(site), site.line()))
        }
    }
}
