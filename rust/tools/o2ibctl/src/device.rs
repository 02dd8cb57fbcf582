// SPDX-License-Identifier: GPL-2.0

//! Runs of the standalone node, through its device.

use crate::{
    abi::{self, Plan, Status},
    nid::Nid,
};
use anyhow::{anyhow, Context, Result};
use serde::Serialize;
use std::{fmt, fs::File, io, os::fd::AsRawFd, time::Duration};
use zerocopy::{FromBytes, FromZeros, IntoBytes};

/// How long a thread stays in the kernel before it looks at signals and deadlines.
pub const SLICE: Duration = Duration::from_millis(100);

/// A run. Dropping it abandons what is left of it.
pub struct Run(File);

fn open() -> Result<File> {
    let path = format!("/dev/{}", abi::DEVICE.to_string_lossy());

    File::open(&path).map_err(|error| match error.kind() {
        io::ErrorKind::NotFound => anyhow!("ko2iblnd is not loaded: there is no {path}"),
        io::ErrorKind::PermissionDenied => {
            anyhow!("only root, with CAP_SYS_ADMIN, may use {path}: {error}")
        }
        _ => anyhow!("cannot open {path}: {error}"),
    })
}

impl Plan {
    /// One operation, whose deadline the caller keeps.
    pub fn single(target: Nid) -> Self {
        Self {
            target: target.0,
            count: 1,
            concurrency: 1,
            timeout_ms: u32::MAX,
            ..Self::default()
        }
    }
}

impl Run {
    pub fn start(mut plan: Plan) -> Result<Self> {
        let run = Self(open()?);

        plan.version = abi::VERSION;
        match run.ioctl(abi::START, &mut plan) {
            Ok(_) => Ok(run),
            Err(error) if matches!(error.raw_os_error(), Some(libc::EPROTO | libc::E2BIG)) => Err(
                anyhow!("this o2ibctl and the loaded module are of different versions"),
            ),
            Err(error) if error.raw_os_error() == Some(libc::ENETUNREACH) => {
                Err(anyhow!(Fault::no_route(Nid(plan.target)).message))
            }
            Err(error) => Err(error).context("the module cannot start the run"),
        }
    }

    fn ioctl<T: FromBytes + IntoBytes>(&self, number: u32, argument: &mut T) -> io::Result<usize> {
        let request = libc::_IOWR::<T>(abi::TYPE, number);

        // SAFETY: The module reads and writes no more than the size in the request, which is that
        // of `argument`, and any bytes make a valid `T`.
        let result = unsafe { libc::ioctl(self.0.as_raw_fd(), request, &raw mut *argument) };
        usize::try_from(result).map_err(|_| io::Error::last_os_error())
    }

    /// Sends what is due, for a [`SLICE`] at most. Returns whether the run has ended.
    pub fn drive(&self) -> io::Result<bool> {
        Ok(self.ioctl(abi::DRIVE, &mut (SLICE.as_millis() as u32))? != 0)
    }

    /// Lets no more operations begin.
    pub fn stop(&self) -> io::Result<()> {
        self.ioctl(abi::STOP, &mut ()).map(drop)
    }

    pub fn status(&self) -> io::Result<Status> {
        let mut status = Status::new_zeroed();

        self.ioctl(abi::STATUS, &mut status)?;
        Ok(status)
    }

    /// The answer to a run of one ping.
    pub fn answer(&self) -> io::Result<Vec<u8>> {
        let mut bytes = [0u8; abi::PING_SIZE as usize];
        let len = self.ioctl(abi::ANSWER, &mut bytes)?;

        Ok(bytes.into_iter().take(len).collect())
    }
}

/// Why an operation went wrong.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Fault {
    pub errno: i32,
    /// LNet's health status, if the driver failed the message.
    pub health: Option<&'static str>,
    pub cause: String,
    pub message: String,
}

/// The names of LNet's health statuses, from 1 on.
const HEALTH: [&str; 10] = [
    "local_interrupt",
    "local_dropped",
    "local_aborted",
    "local_no_route",
    "local_error",
    "local_timeout",
    "remote_error",
    "remote_dropped",
    "remote_timeout",
    "network_timeout",
];

impl Fault {
    /// The first fault of a run.
    pub fn of(status: &Status) -> Option<Self> {
        let text = |bytes| String::from_utf8_lossy(bytes).replace('\0', "");
        let health = (status.health as usize).checked_sub(1);

        (status.errno != 0).then(|| Self {
            errno: status.errno.saturating_abs(),
            health: health.and_then(|index| HEALTH.get(index)).copied(),
            cause: text(&status.cause),
            message: text(&status.words),
        })
    }

    pub fn no_route(target: Nid) -> Self {
        Self {
            errno: libc::ENETUNREACH,
            health: None,
            cause: "no_route".into(),
            message: format!(
                "{target} is not on this node's net, and a standalone node has no routes"
            ),
        }
    }

    /// The user has stopped waiting.
    pub fn interrupted() -> Self {
        Self {
            errno: libc::EINTR,
            health: None,
            cause: "interrupted".into(),
            message: "interrupted".into(),
        }
    }

    /// Nothing came within the user's deadline.
    pub fn deadline(message: String) -> Self {
        Self {
            errno: libc::ETIMEDOUT,
            health: None,
            cause: "no_answer".into(),
            message,
        }
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let error = io::Error::from_raw_os_error(self.errno).to_string();
        let error = error.split(" (").next().unwrap_or_default();

        write!(f, "{} (errno {}, {error}", self.message, self.errno)?;
        if let Some(health) = self.health {
            write!(f, "; health {health}")?;
        }
        f.write_str(")")
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use o2ib_proto::health::Health;

    #[test]
    fn a_fault_has_errno_health_and_words() {
        let mut status = Status::new_zeroed();
        assert_eq!(Fault::of(&status), None);

        status.errno = -libc::EHOSTUNREACH;
        status.health = Health::NetworkTimeout as u32;
        status.words[..4].copy_from_slice(b"gone");
        assert_eq!(
            Fault::of(&status).unwrap().to_string(),
            "gone (errno 113, No route to host; health network_timeout)"
        );
    }
}
