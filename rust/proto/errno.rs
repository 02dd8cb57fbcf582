// SPDX-License-Identifier: GPL-2.0

//! The Linux error numbers that the protocol uses, negated as they travel and as LNet takes them.
//!
//! These are the generic values. A few architectures number them differently, so only the sign of
//! a peer's status is ever relied on.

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
