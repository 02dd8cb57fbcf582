// SPDX-License-Identifier: GPL-2.0

//! The ways in which an operation goes wrong, and their words.

use super::{abi::Status, flags::Verdict};
use crate::proto::{
    errno,
    health::{Failure, Health},
};
use core::fmt::{self, Write};

const EBADMSG: i32 = -(kernel::bindings::EBADMSG as i32);

#[derive(Clone, Copy)]
pub(super) enum Fault {
    /// The driver failed a message.
    Driver(Failure),
    /// The request was sent, and no ACK or REPLY came in this many milliseconds.
    Silence(u32),
    /// The first number of bytes moved, and the second should have.
    Length(usize, u32),
    /// The receiver's verdict, which is not [`Verdict::Intact`].
    Verdict(Verdict),
    /// The answer to a ping is something else than ping information.
    NotPingInfo,
}

impl Fault {
    pub(super) fn of_verdict(verdict: Verdict) -> Result<(), Self> {
        match verdict {
            Verdict::Intact => Ok(()),
            _ => Err(Self::Verdict(verdict)),
        }
    }

    /// Whether the driver took the transfer for a success although it was none.
    pub(super) fn is_corruption(&self) -> bool {
        !matches!(
            self,
            Self::Driver(_) | Self::Silence(_) | Self::Verdict(Verdict::NoMemory)
        )
    }

    pub(super) fn describe(&self, status: &mut Status) {
        let (errno, health, cause) = match *self {
            Self::Driver(failure) => {
                let cause = failure.cause.map_or("message", |cause| cause.name());

                (failure.errno, failure.health, cause)
            }
            Self::Silence(_) => (errno::ETIMEDOUT, Health::Ok, "no_answer"),
            Self::Verdict(Verdict::NoMemory) => (errno::ENOMEM, Health::Ok, "no_memory"),
            _ => (EBADMSG, Health::Ok, "corrupt"),
        };

        status.errno = errno;
        status.health = health as u32;
        // Text that doesn't fit is cut short.
        let _ = Text(status.cause.iter_mut()).write_str(cause);
        let _ = write!(Text(status.words.iter_mut()), "{self}");
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Driver(failure) => match (failure.cause, failure.health, failure.errno) {
                (Some(cause), ..) => cause.fmt(f),
                (_, Health::RemoteError, errno::ENODATA) => {
                    f.write_str("the request matched no buffer on the peer")
                }
                (_, Health::RemoteError, _) => f.write_str("the peer failed the transfer"),
                _ => f.write_str("the transfer failed on this node"),
            },
            Self::Silence(ms) => write!(f, "the request was sent, and no answer came in {ms} ms"),
            Self::Length(moved, due) => write!(f, "{moved} bytes moved instead of {due}"),
            Self::NotPingInfo => f.write_str("the answer is not ping information"),
            Self::Verdict(Verdict::Intact) => Ok(()),
            Self::Verdict(Verdict::Wrong(at)) => write!(f, "byte {at} arrived wrong"),
            Self::Verdict(Verdict::Missing(at)) => write!(f, "byte {at} never arrived"),
            Self::Verdict(Verdict::Outside(at)) => {
                write!(f, "byte {at} of the buffer, outside the transfer, changed")
            }
            Self::Verdict(Verdict::NoMemory) => f.write_str("the peer had no memory for it"),
        }
    }
}

struct Text<'a>(core::slice::IterMut<'a, u8>);

impl Write for Text<'_> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        for byte in text.bytes() {
            *self.0.next().ok_or(fmt::Error)? = byte;
        }
        Ok(())
    }
}
