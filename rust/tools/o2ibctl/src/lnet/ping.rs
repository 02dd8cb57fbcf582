// SPDX-License-Identifier: GPL-2.0

//! Pings through LNet.
//!
//! This uses LNet's ioctl, which is the same from Lustre 2.15 on. `lnetctl ping` is not: its
//! options and its output differ between releases.

use crate::{
    debugfs,
    device::Fault,
    nid::{self, Nid},
    ping::{self, Answer, Peer, PeerNid},
};
use anyhow::{anyhow, bail, Result};
use o2ib_proto::lnet::LOOPBACK;
use std::{
    ffi::c_long,
    fs::File,
    io,
    os::fd::AsRawFd,
    time::{Duration, Instant},
};

const DEVICE: &str = "/dev/lnet";
/// The other version is for requests of one fixed layout.
const VERSION: u32 = 0x0001_000b;
/// Few enough for the answer to be a small message, whose sender doesn't wait for the peer.
const MOST_NIDS: u32 = 128;
/// LNet returns all that fits its own buffer, whatever was asked for: at most 247 NIDs.
const ROOM: usize = 256;
/// LNet replaces a longer timeout with this one.
const LONGEST: Duration = Duration::from_secs(180);

#[derive(Clone, Copy, Default)]
#[repr(C)]
struct Process {
    nid: u64,
    pid: u32,
}

#[repr(C)]
struct Request {
    len: u32,
    version: u32,
    timeout_ms: u32,
    /// How many NIDs are asked for, and afterwards how many are in `answer`.
    count: u32,
    flags: u32,
    is_multi_rail: u32,
    target: Process,
    answer: *mut Process,
    source: u64,
}

fn ask(device: &File, from: Option<Nid>, nid: Nid, timeout: Duration) -> io::Result<Vec<Nid>> {
    let mut answer = [Process::default(); ROOM];
    let mut request = Request {
        len: size_of::<Request>() as u32,
        version: VERSION,
        timeout_ms: timeout.min(LONGEST).as_millis() as u32,
        count: MOST_NIDS,
        flags: 0,
        is_multi_rail: 0,
        // All ones stand for any process, and for any source.
        target: Process {
            nid: nid.0,
            pid: u32::MAX,
        },
        answer: answer.as_mut_ptr(),
        source: from.map_or(u64::MAX, |from| from.0),
    };
    let number = libc::_IOWR::<c_long>(b'e'.into(), 62);

    // SAFETY: LNet reads and writes `len` bytes of `request`, and writes fewer than `ROOM` entries
    // to `answer`. Both outlive the call, and any bytes are valid in them.
    if unsafe { libc::ioctl(device.as_raw_fd(), number, &raw mut request) } < 0 {
        return Err(io::Error::last_os_error());
    }
    let listed = answer.iter().take(request.count as usize);
    Ok(listed.map(|process| Nid(process.nid)).collect())
}

/// LNet keeps only an error number. This driver knows the cause, and C does not tell.
fn explain(nid: Nid, error: &io::Error, took: Duration, timeout: Duration) -> Fault {
    let errno = error.raw_os_error().unwrap_or(libc::EIO);
    let (cause, message) = match debugfs::last_close(nid, took) {
        Some(close) => close,
        None if took >= timeout.min(LONGEST) => return ping::overdue(nid, timeout),
        None => ("lnet".into(), "LNet could not deliver the ping".into()),
    };

    Fault {
        errno,
        health: None,
        cause,
        message,
    }
}

/// Without `from`, Multi-Rail may send the ping to any NID of the peer.
///
/// LNet waits until the driver has given the message back, which may be after `timeout`.
pub fn ping(from: Option<Nid>, nid: Nid, timeout: Duration) -> Result<Result<Answer, Fault>> {
    let device = File::open(DEVICE).map_err(|error| match error.kind() {
        io::ErrorKind::PermissionDenied => anyhow!("only root may use {DEVICE}: {error}"),
        _ => anyhow!("cannot open {DEVICE}: {error}"),
    })?;
    let began = Instant::now();
    let answer = ask(&device, from, nid, timeout);
    let rtt = began.elapsed();
    let listed = |nid| PeerNid {
        nid: nid::name(nid),
        up: None,
    };

    Ok(match answer {
        Ok(nids) => {
            let nids = nids.into_iter().filter(|&nid| nid != LOOPBACK);
            let peer = Peer {
                features: None,
                pid: None,
                nids: nids.map(listed).collect(),
            };
            Ok(Answer { peer, rtt })
        }
        Err(error)
            if matches!(
                error.raw_os_error(),
                Some(libc::EACCES | libc::EPERM | libc::ENOMEM)
            ) =>
        {
            bail!("LNet will not send a ping: {error}")
        }
        Err(error) => Err(explain(nid, &error, rtt, timeout)),
    })
}
