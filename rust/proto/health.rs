// SPDX-License-Identifier: GPL-2.0

//! Why connections close, and what that makes of the messages on them.

use super::{
    errno::{self, Described},
    handshake::LocalReject,
    peer::RemoteReject,
    wire::{Kind, Malformed},
};
use core::fmt;

/// LNet's health statuses, with its numbering. They decide whom LNet blames and what it resends.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub enum Health {
    /// Success.
    Ok = 0,
    /// Never left this node; may be resent.
    LocalDropped = 2,
    /// Withdrawn on this node; may be resent.
    LocalAborted = 3,
    /// Failed on this node.
    LocalError = 5,
    /// Timed out before it was sent; may be resent.
    LocalTimeout = 6,
    /// Failed on the peer.
    RemoteError = 7,
    /// Not taken by the peer; may be resent.
    RemoteDropped = 8,
    /// The peer did not answer.
    RemoteTimeout = 9,
    /// Nobody can tell where it failed.
    NetworkTimeout = 10,
}

/// How a message failed.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub struct Failure {
    /// A negative error number.
    pub errno: i32,
    /// Never [`Health::Ok`].
    pub health: Health,
    /// Why its connection closed or never came up, if that is how it failed.
    pub cause: Option<Cause>,
}

/// How a message ended: with the number of bytes that it moved, or a failure.
pub type Outcome = Result<usize, Failure>;

impl Failure {
    /// A failure on this node that leaves the connection open.
    pub fn local(errno: i32) -> Self {
        Self {
            errno,
            health: Health::LocalError,
            cause: None,
        }
    }

    /// A negative status from the peer.
    pub fn remote(status: i32) -> Self {
        Self {
            // The kernel takes nothing below -4095 for an error.
            errno: if status < -4095 { errno::EIO } else { status },
            health: Health::RemoteError,
            cause: None,
        }
    }
}

/// How far a message had come when its connection ended.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub enum Stage {
    /// It was waiting for a connection.
    Connecting,
    /// It was waiting for a pool entry, a credit or room in the send queue.
    Queued,
    /// It was posted, and no completion came.
    Sending,
    /// It was posted, and completed with an error or a flush.
    Flushed,
    /// It was sent, and its answer had not come.
    Answer,
}

/// A way in which a peer breaks the protocol.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub enum Violation {
    /// It sent a malformed message.
    Malformed(Malformed),
    /// It sent a message that did not fit a receive buffer.
    Oversize,
    /// It returned this many credits, more than it had taken.
    Credits(u8),
    /// It sent a request without a credit, or without room for the answer.
    Overdraft,
    /// It sent an answer of this type whose cookie awaits none.
    Cookie(Kind),
    /// It sent a DONE or NAK whose status is not a length that the transfer can have.
    Length(Kind, i32),
    /// It sent an IMMEDIATE with less payload than LNet's header claims.
    Payload,
    /// It sent a message of this type that is no piece of an eager transfer on our terms.
    Eager(Kind),
    /// It sent a request of this kind with an LNet header of this type, which goes the other way.
    TransferMode(Kind, u32),
    /// The upper layer refused its LNet header, with this error number.
    Header(i32),
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Malformed(why) => why.fmt(f),
            Self::Oversize => f.write_str("a message's length is above max_msg_size"),
            Self::Credits(n) => write!(f, "credits {n} takes the total above the depth"),
            Self::Overdraft => f.write_str("more requests than its credits allow"),
            Self::Cookie(kind) => write!(f, "the cookie of a {kind} matches no exchange"),
            Self::Length(kind, n) => write!(f, "status {n} of a {kind} doesn't fit the transfer"),
            Self::Payload => f.write_str("payload_length is above what the IMMEDIATE holds"),
            Self::Eager(kind) => write!(f, "the {kind} is of no whole eager transfer that we take"),
            Self::TransferMode(kind, n) => write!(f, "{kind} can't carry LNet's type {n}"),
            Self::Header(errno) => {
                write!(f, "the LNet header was refused with {}", Described(errno))
            }
        }
    }
}

/// What an adapter has reported as broken.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub enum Fault {
    /// A completion queue.
    Cq,
    /// A shared receive queue.
    Srq,
    /// The whole device.
    Device,
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Cq => "a completion queue has failed",
            Self::Srq => "a shared receive queue has failed",
            Self::Device => "the RDMA device has reported a fatal error",
        })
    }
}

/// Why a connection closed, or never came up.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub enum Cause {
    /// The interface is stopping.
    Shutdown,
    /// An administrator closed it.
    Requested,
    /// An administrator deleted the peer.
    PeerDeleted,
    /// The peer closed it.
    PeerClosed,
    /// The peer has restarted.
    Stale,
    /// A message has been at this stage for this many seconds.
    Timeout(Stage, u32),
    /// Draining it for a renewal has taken this many seconds.
    Undrained(u32),
    /// The peer broke the protocol.
    Protocol(Violation),
    /// A work request completed with the error that this text names.
    Completion(&'static str),
    /// The queue pair broke.
    QueueError,
    /// The RDMA device was removed, or the address moved to another.
    DeviceGone,
    /// This node's adapter has broken something that the connection needs.
    Adapter(Fault),
    /// The step with this name failed on this node, with this error number.
    Local(&'static str, i32),
    /// The limit with this name has been reached.
    Limit(&'static str),
    /// The peer's address was not resolved.
    NoAddress,
    /// No route to the peer was found.
    NoRoute,
    /// The peer did not answer the handshake.
    Unreachable,
    /// The transport failed during the handshake.
    ConnectError,
    /// The peer gave up during the handshake.
    Reset,
    /// The handshake took too long.
    ConnectTimeout,
    /// The peer rejected our request.
    Rejected(RemoteReject),
    /// The peer's CONNACK is unacceptable.
    BadAck(LocalReject),
    /// It makes way for one with another depth.
    Renewed,
}

impl Cause {
    /// A word for each kind of cause, for statistics.
    pub const NAMES: [&'static str; 22] = [
        "shutdown",
        "requested",
        "peer_deleted",
        "peer_closed",
        "stale",
        "timeout",
        "protocol",
        "completion",
        "queue_error",
        "device_gone",
        "local",
        "limit",
        "no_address",
        "no_route",
        "unreachable",
        "connect_error",
        "reset",
        "connect_timeout",
        "no_listener",
        "rejected",
        "bad_ack",
        "renewed",
    ];

    /// This cause's place in [`Self::NAMES`].
    pub fn index(&self) -> usize {
        match self {
            Self::Shutdown => 0,
            Self::Requested => 1,
            Self::PeerDeleted => 2,
            Self::PeerClosed => 3,
            Self::Stale => 4,
            Self::Timeout(..) | Self::Undrained(_) => 5,
            Self::Protocol(_) => 6,
            Self::Completion(_) => 7,
            Self::QueueError | Self::Adapter(Fault::Cq | Fault::Srq) => 8,
            Self::DeviceGone | Self::Adapter(Fault::Device) => 9,
            Self::Local(..) => 10,
            Self::Limit(_) => 11,
            Self::NoAddress => 12,
            Self::NoRoute => 13,
            Self::Unreachable => 14,
            Self::ConnectError => 15,
            Self::Reset => 16,
            Self::ConnectTimeout => 17,
            Self::Rejected(RemoteReject::NoListener) => 18,
            Self::Rejected(_) => 19,
            Self::BadAck(_) => 20,
            Self::Renewed => 21,
        }
    }

    /// This cause's word.
    pub fn name(&self) -> &'static str {
        Self::NAMES.get(self.index()).copied().unwrap_or_default()
    }

    /// Whether it was somebody's decision on this node.
    fn is_deliberate(&self) -> bool {
        matches!(
            self,
            Self::Shutdown | Self::Requested | Self::PeerDeleted | Self::Renewed
        )
    }

    /// Whether something went wrong.
    pub fn is_error(&self) -> bool {
        !self.is_deliberate() && *self != Self::PeerClosed
    }

    /// Whether the upper layer should take the peer for down, when no connection is left.
    pub fn blames_peer(&self) -> bool {
        self.is_error() && !matches!(self, Self::Adapter(_))
    }

    /// What becomes of a message that had reached `stage`.
    pub fn failure(self, stage: Stage) -> Failure {
        let timeout = matches!(self, Self::Timeout(..) | Self::Undrained(_));
        let aborted = |health| (errno::ECONNABORTED, health);
        let (errno, health) = match stage {
            Stage::Connecting => self.connect_failure(),
            Stage::Flushed if matches!(self, Self::Adapter(_)) => {
                (errno::EIO, Health::LocalDropped)
            }
            Stage::Flushed => (errno::EIO, Health::RemoteDropped),
            Stage::Queued if timeout => aborted(Health::LocalTimeout),
            Stage::Queued => aborted(Health::LocalError),
            Stage::Sending if timeout => aborted(Health::NetworkTimeout),
            Stage::Answer if timeout => aborted(Health::RemoteTimeout),
            // The message may have arrived, so neither status lets LNet resend it.
            Stage::Sending | Stage::Answer => match self {
                Self::Local(_, errno) => (errno, Health::LocalError),
                Self::DeviceGone | Self::Adapter(_) => aborted(Health::LocalError),
                _ if self.is_deliberate() => aborted(Health::LocalError),
                _ => aborted(Health::RemoteError),
            },
        };

        Failure {
            errno,
            health,
            cause: Some(self),
        }
    }

    fn connect_failure(self) -> (i32, Health) {
        match self {
            Self::NoAddress | Self::NoRoute | Self::Rejected(RemoteReject::NoListener) => {
                (errno::EHOSTUNREACH, Health::NetworkTimeout)
            }
            Self::ConnectTimeout | Self::Timeout(..) | Self::Undrained(_) => {
                (errno::ETIMEDOUT, Health::NetworkTimeout)
            }
            Self::Rejected(_) => (errno::ECONNREFUSED, Health::RemoteDropped),
            Self::Shutdown => (errno::ESHUTDOWN, Health::LocalError),
            Self::PeerDeleted => (errno::EIO, Health::LocalError),
            Self::Requested | Self::Stale | Self::Renewed => {
                (errno::ECONNABORTED, Health::LocalAborted)
            }
            Self::BadAck(_) | Self::Protocol(_) => (errno::ECONNABORTED, Health::LocalError),
            Self::Unreachable | Self::DeviceGone => (errno::ENETDOWN, Health::LocalDropped),
            Self::ConnectError => (errno::ENOTCONN, Health::LocalDropped),
            Self::Reset | Self::PeerClosed => (errno::ECONNRESET, Health::LocalDropped),
            Self::Completion(_) | Self::QueueError | Self::Adapter(_) => {
                (errno::EIO, Health::LocalDropped)
            }
            Self::Limit(_) => (errno::ENOMEM, Health::LocalDropped),
            Self::Local(_, errno) => (errno, Health::LocalDropped),
        }
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match *self {
            Self::Shutdown => "the interface is stopping",
            Self::Requested => "an administrator closed it",
            Self::PeerDeleted => "an administrator deleted the peer",
            Self::PeerClosed => "the peer closed it",
            Self::Renewed => "it was renewed, for another depth",
            Self::Stale => "the peer has restarted",
            Self::QueueError => "its queue pair broke",
            Self::DeviceGone => "the RDMA device is gone",
            Self::NoAddress => "the address did not resolve (node absent or link down)",
            Self::NoRoute => "no route to the peer was found",
            Self::Unreachable => "the peer did not answer the handshake",
            Self::ConnectError => "the transport failed during the handshake",
            Self::Reset => "the peer gave up during the handshake",
            Self::ConnectTimeout => "the handshake did not finish in time",
            Self::Timeout(stage, seconds) => {
                let awaited = match stage {
                    Stage::Connecting => "a connection",
                    Stage::Queued => "credits or room to be sent",
                    Stage::Sending | Stage::Flushed => "its send to complete",
                    Stage::Answer => "the peer's answer",
                };
                return write!(f, "a message waited {seconds} s for {awaited}");
            }
            Self::Undrained(seconds) => {
                return write!(f, "the peer did not finish draining it in {seconds} s")
            }
            Self::Adapter(fault) => return fault.fmt(f),
            Self::Protocol(why) => return write!(f, "the peer broke the protocol: {why}"),
            Self::Completion(status) => return write!(f, "a work request failed: {status}"),
            Self::Local(step, errno) => {
                return write!(f, "{step} failed with {}", Described(errno))
            }
            Self::Limit(name) => return write!(f, "{name} has been reached"),
            Self::Rejected(why @ RemoteReject::PortTaken) => return why.fmt(f),
            Self::Rejected(why) => return write!(f, "the peer rejected it: {why}"),
            Self::BadAck(why) => return write!(f, "the peer's CONNACK is bad: {why}"),
        })
    }
}
