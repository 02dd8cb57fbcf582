// SPDX-License-Identifier: GPL-2.0

//! The Linux error numbers that the protocol uses, negated as they travel and as LNet takes them.
//!
//! These are the generic values. A few architectures number them differently, so only the sign of
//! a peer's status is ever relied on.

use core::fmt;

/// A send failed or was flushed.
pub const EIO: i32 = -5;
/// Memory or a pool entry could not be had.
pub const ENOMEM: i32 = -12;
/// A GET matched nothing.
pub const ENODATA: i32 = -61;
/// The peer broke the protocol, or a buffer is too short.
pub const EPROTO: i32 = -71;
/// The message is larger than the protocol carries.
pub const EMSGSIZE: i32 = -90;
/// Somebody else has the port.
pub const EADDRINUSE: i32 = -98;
/// No interface has the address.
pub const EADDRNOTAVAIL: i32 = -99;
/// The path or the device went away.
pub const ENETDOWN: i32 = -100;
/// The connection closed with the message unfinished.
pub const ECONNABORTED: i32 = -103;
/// The peer gave up during the handshake.
pub const ECONNRESET: i32 = -104;
/// The transport could not complete the handshake.
pub const ENOTCONN: i32 = -107;
/// The interface is stopping.
pub const ESHUTDOWN: i32 = -108;
/// A deadline passed.
pub const ETIMEDOUT: i32 = -110;
/// The peer rejected the connection.
pub const ECONNREFUSED: i32 = -111;
/// No address, route or listener was found.
pub const EHOSTUNREACH: i32 = -113;

/// Shows an error number, and what it means if the RDMA stack or LNet is known to return it.
#[derive(Clone, Copy, Debug)]
pub struct Described(pub i32);

impl fmt::Display for Described {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let meaning = match self.0 {
            -1 | -13 => "not permitted",
            -2 => "not found",
            EIO => "input/output error",
            ENOMEM => "out of memory",
            -16 => "busy",
            -17 => "it exists already",
            -19 => "no such device",
            -22 => "invalid argument",
            -28 => "no room left",
            -34 => "out of range",
            EPROTO => "protocol error",
            EMSGSIZE => "message too long",
            -95 | -524 => "not supported",
            EADDRINUSE => "address in use",
            EADDRNOTAVAIL => "address not available",
            ENETDOWN => "network is down",
            -101 => "no route to the network",
            ECONNABORTED => "connection aborted",
            ECONNREFUSED => "connection refused",
            ESHUTDOWN => "shutting down",
            ECONNRESET => "connection reset",
            ENOTCONN => "not connected",
            ETIMEDOUT => "timed out",
            EHOSTUNREACH => "no route to the host",
            number => return write!(f, "error {number}"),
        };

        write!(f, "error {} ({meaning})", self.0)
    }
}
