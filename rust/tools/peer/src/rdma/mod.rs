// SPDX-License-Identifier: GPL-2.0

//! Blocking wrappers of librdmacm and libibverbs. All of the program's `unsafe` is in here.

#![allow(unsafe_code)]

mod cm;
mod link;
mod region;

#[allow(warnings, clippy::all)]
mod sys {
    include!(concat!(env!("OUT_DIR"), "/rdma.rs"));
}

pub use cm::{Event, Id};
pub use link::{Arrival, Link};
pub use region::Region;

use anyhow::{Context, Result};
use std::{ffi::c_int, io, time::Instant};

/// For calls that return 0, or -1 with `errno` set, or an error number.
fn check(status: c_int, what: &'static str) -> Result<()> {
    match status {
        0 => Ok(()),
        1.. => Err(io::Error::from_raw_os_error(status)).context(what),
        _ => Err(io::Error::last_os_error()).context(what),
    }
}

/// For calls that return an object, or null with `errno` set.
fn created<T>(object: *mut T, what: &'static str) -> Result<*mut T> {
    check(-c_int::from(object.is_null()), what).map(|()| object)
}

/// Waits until one of `fds` can be read, or until `deadline`. Says which can.
fn readable<const N: usize>(fds: [c_int; N], deadline: Instant) -> Result<[bool; N]> {
    let mut polled = fds.map(|fd| libc::pollfd {
        fd,
        events: libc::POLLIN,
        revents: 0,
    });
    let left = deadline.saturating_duration_since(Instant::now());
    let millis = left.as_micros().div_ceil(1000).try_into();

    // SAFETY: `polled` has `N` entries.
    let ready = unsafe { libc::poll(polled.as_mut_ptr(), N as _, millis.unwrap_or(c_int::MAX)) };
    check(ready.min(0), "poll")?;
    Ok(polled.map(|fd| fd.revents != 0))
}

/// Lets the process have as many files as it may. Each connection takes two.
pub fn raise_file_limit() -> Result<()> {
    let mut limit = libc::rlimit {
        rlim_cur: 0,
        rlim_max: 0,
    };

    // SAFETY: `limit` is valid for both calls.
    unsafe {
        check(
            libc::getrlimit(libc::RLIMIT_NOFILE, &mut limit),
            "getrlimit",
        )?;
        limit.rlim_cur = limit.rlim_max;
        check(libc::setrlimit(libc::RLIMIT_NOFILE, &limit), "setrlimit")
    }
}
