// SPDX-License-Identifier: GPL-2.0

//! LNet network identifiers, in their 64-bit wire form.

use core::{fmt, net::Ipv4Addr};

/// A network type, a net number and an IPv4 address.
#[derive(Clone, Copy, Debug, Default, Eq, Hash, Ord, PartialEq, PartialOrd)]
pub struct Nid(pub u64);

impl Nid {
    /// The wildcard.
    pub const ANY: Self = Self(u64::MAX);
    /// LNet's network type for o2ib.
    pub const O2IB: u16 = 5;

    /// The NID of `addr` on o2ib net number `net`.
    pub fn o2ib(net: u16, addr: Ipv4Addr) -> Self {
        Self((u64::from(Self::O2IB) << 48) | (u64::from(net) << 32) | u64::from(addr.to_bits()))
    }

    /// The network type.
    pub fn net_type(self) -> u16 {
        (self.0 >> 48) as u16
    }

    /// The net number.
    pub fn net_number(self) -> u16 {
        (self.0 >> 32) as u16
    }

    /// The address.
    pub fn addr(self) -> Ipv4Addr {
        Ipv4Addr::from_bits(self.0 as u32)
    }

    /// Whether this node wins a connection race against `other`.
    ///
    /// Lustre up to 2.15 orders racers by NID, and later releases by a hash of it that depends on
    /// the host's byte order. The wire doesn't say which the peer uses. A win under all three
    /// never has two nodes reject each other; the worst case is two valid connections.
    pub fn beats(self, other: Self) -> bool {
        let big = |nid: Self| (nid.0 >> 32) as u32 ^ nid.0 as u32;
        let little = |nid: Self| (nid.0 >> 32) as u32 ^ (nid.0 as u32).swap_bytes();

        self > other && big(self) > big(other) && little(self) > little(other)
    }
}

impl fmt::Display for Nid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.net_type(), self.net_number()) {
            (Self::O2IB, 0) => write!(f, "{}@o2ib", self.addr()),
            (Self::O2IB, net) => write!(f, "{}@o2ib{net}", self.addr()),
            _ => write!(f, "{:#018x}", self.0),
        }
    }
}
