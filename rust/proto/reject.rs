// SPDX-License-Identifier: GPL-2.0

//! The private data of a rejected connection.

use super::{
    codec::{Order, Reader, Writer},
    wire::{Version, WireParams, MAGIC},
};

/// LNet's generic magic, which a reject may carry in place of ours.
pub const LNET_MAGIC: u32 = 0x4572_6963;
/// The size of reject data.
pub const REJECT_SIZE: usize = 24;

/// The reason in a reject.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub struct RejectReason(pub u8);

impl RejectReason {
    /// Both sides are connecting, and the requester lost.
    pub const CONN_RACE: Self = Self(1);
    /// The listener is short of something.
    pub const NO_RESOURCES: Self = Self(2);
    /// Asking again won't help.
    pub const FATAL: Self = Self(3);
    /// The versions are incompatible.
    pub const CONN_UNCOMPAT: Self = Self(4);
    /// One side has restarted.
    pub const CONN_STALE: Self = Self(5);
    /// The fragment limit is unacceptable.
    pub const RDMA_FRAGS: Self = Self(6);
    /// The depth is too large.
    pub const MSG_QUEUE_SIZE: Self = Self(7);
    /// Nobody listens on the port.
    pub const INVALID_SRV_ID: Self = Self(8);
    /// The listener's interface has not started.
    pub const EARLY: Self = Self(9);

    /// The names of the reasons, by code. The first stands for every unknown code.
    pub const NAMES: [&'static str; 10] = [
        "unknown",
        "conn_race",
        "no_resources",
        "fatal",
        "conn_uncompat",
        "conn_stale",
        "rdma_frags",
        "msg_queue_size",
        "invalid_srv_id",
        "early",
    ];

    /// This reason's place in [`Self::NAMES`].
    pub fn index(self) -> usize {
        Some(usize::from(self.0))
            .filter(|&code| code < Self::NAMES.len())
            .unwrap_or(0)
    }
}

/// What a listener says when it refuses a connection.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub struct Reject {
    /// The version that the listener speaks.
    pub version: Version,
    /// The reason.
    pub why: RejectReason,
    /// The listener's incarnation: 0 if it found no interface, all ones if its reject has no such
    /// field.
    pub incarnation: u64,
    /// The listener's limits, or zeros.
    pub limits: WireParams,
}

impl Reject {
    /// Parses reject data, or returns `None` if it isn't any.
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let order = Order::of_magic(bytes, MAGIC).or(Order::of_magic(bytes, LNET_MAGIC))?;
        let mut input = Reader::new(bytes, order);

        input.u32()?;
        let version = Version::from_code(input.u16()?)?;
        let why = RejectReason(input.u8()?);
        let mut details = || {
            input.u8()?;
            Some((input.u64()?, WireParams::read(&mut input)?))
        };
        let (incarnation, limits) = details()
            .filter(|_| version == Version::V2)
            .unwrap_or((u64::MAX, WireParams::default()));

        Some(Self {
            version,
            why,
            incarnation,
            limits,
        })
    }

    /// The wire form.
    pub fn encode(&self, order: Order) -> [u8; REJECT_SIZE] {
        let mut bytes = [0; REJECT_SIZE];
        let write = |out: &mut Writer<'_>| {
            out.u32(MAGIC)?;
            out.u16(self.version as u16)?;
            out.u8(self.why.0)?;
            out.u8(0)?;
            out.u64(self.incarnation)?;
            self.limits.write(out)
        };

        // The fields add up to `REJECT_SIZE`, so they fit.
        let _ = write(&mut Writer::new(&mut bytes, order));
        bytes
    }
}
