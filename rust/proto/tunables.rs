// SPDX-License-Identifier: GPL-2.0

//! The settings of an interface and their clamps, and the deadlines.

use super::handshake::{MAX_DEPTH, MIN_DEPTH};

/// Credit settings, as given or as in effect.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub struct Credits {
    /// How many sends the upper layer has in flight on the interface.
    pub credits: i32,
    /// How many it has in flight to one peer; also the depth that connections offer.
    pub peer_credits: i32,
    /// How many outstanding credits make a NOOP due.
    pub peer_credits_hiw: i32,
    /// How many sends may be uncompleted on a connection. 0 means `peer_credits`.
    pub concurrent_sends: i32,
}

impl Credits {
    /// The values in effect. Applying this twice changes nothing more.
    pub fn clamped(self) -> Self {
        let peer_credits = self
            .peer_credits
            .clamp(8, MAX_DEPTH.into())
            .min(self.credits.max(1));
        let concurrent_sends = match self.concurrent_sends {
            0 => peer_credits,
            given => given,
        };

        Self {
            credits: self.credits,
            peer_credits,
            peer_credits_hiw: self
                .peer_credits_hiw
                .max(peer_credits / 2)
                .min(peer_credits - 1),
            concurrent_sends: concurrent_sends
                .min(2 * peer_credits)
                .max(peer_credits / 2)
                .max(1),
        }
    }

    /// The depth that connections offer.
    pub fn depth(&self) -> u16 {
        self.peer_credits.clamp(MIN_DEPTH.into(), MAX_DEPTH.into()) as u16
    }

    /// The high-water mark of a connection with `depth`: the same share of it as was configured.
    pub fn high_water(&self, depth: u16) -> u16 {
        self.scale(self.peer_credits_hiw, depth)
    }

    /// The most uncompleted sends on a connection with `depth`. A smaller depth doesn't lower it.
    pub fn max_sends(&self, depth: u16) -> u16 {
        self.scale(self.concurrent_sends, depth.max(self.depth()))
    }

    fn scale(&self, value: i32, depth: u16) -> u16 {
        let scaled = (i64::from(value) * i64::from(depth)).checked_div(self.depth().into());

        scaled.unwrap_or(1).clamp(1, u16::MAX.into()) as u16
    }
}

/// How many of each resource an interface has, as given or as in effect.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub struct Sizes {
    /// The connections that it opens to a peer.
    pub conns_per_peer: u32,
    /// The first size of its tx pools, all partitions together.
    pub ntx: i32,
    /// The first size of its MR pools, all partitions together.
    pub fmr_pool_size: i32,
}

impl Sizes {
    /// The values in effect. LNet keeps the first two in 16 bits, and the C driver wants a region
    /// for every four descriptors. Applying this twice changes nothing more.
    pub fn clamped(self) -> Self {
        let ntx = self.ntx.clamp(0, u16::MAX.into());

        Self {
            conns_per_peer: self.conns_per_peer.clamp(1, u16::MAX.into()),
            ntx,
            fmr_pool_size: self.fmr_pool_size.max(ntx / 4),
        }
    }
}

/// The deadlines that follow from the `timeout` parameter, in milliseconds.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub struct Deadlines {
    /// From queueing a message until it has finished.
    pub message: u64,
    /// For a handshake, once the route is known.
    pub handshake: u64,
    /// For a send to get a connection.
    pub connection: u64,
    /// Between two looks at a connection's deadlines.
    pub check: u64,
}

impl Deadlines {
    /// For resolving an address, and again for a route.
    pub const RESOLVE: u64 = 5000;

    /// The deadlines for a timeout of `seconds`.
    pub fn new(seconds: u32) -> Self {
        let message = u64::from(seconds.max(1)) * 1000;
        let handshake = (message / 4).max(5000);

        Self {
            message,
            handshake,
            connection: handshake + 2 * Self::RESOLVE,
            check: message / 4,
        }
    }
}
