// SPDX-License-Identifier: GPL-2.0

//! The ioctls of `/dev/ko2iblnd`. The module and `o2ibctl` both compile this file.
//!
//! An open file has one *run* of operations at a time. A command carries the size of its argument,
//! so a structure may grow at its end if zero there means what happened before. Any other change
//! takes a new [`VERSION`].

use zerocopy_derive::{FromBytes, Immutable, IntoBytes};

/// The device's name.
pub(crate) const DEVICE: &core::ffi::CStr = c"ko2iblnd";
/// What [`Plan::version`] must be. [`START`] fails with `EPROTO` otherwise.
pub(crate) const VERSION: u32 = 1;

/// The type of the ioctls.
pub(crate) const TYPE: u32 = 0xb9;
/// Takes a [`Plan`] and begins a run, abandoning the file's last. Sends nothing yet. Fails with
/// `ENETUNREACH` if the target is on another net.
pub(crate) const START: u32 = 0x40;
/// Takes milliseconds as a `u32`, and for at most so long sends what is due and times answers out.
/// Returns 1 once the run has ended. Any number of threads may call it.
pub(crate) const DRIVE: u32 = 0x41;
/// Lets the run begin no more operations.
pub(crate) const STOP: u32 = 0x42;
/// Gives a [`Status`].
pub(crate) const STATUS: u32 = 0x43;
/// Gives the bytes that answered a run of one ping, and returns how many there are.
pub(crate) const ANSWER: u32 = 0x44;

/// The largest [`Plan::size`].
pub(crate) const MAX_SIZE: u32 = 1 << 20;
/// The largest [`Plan::offset`].
pub(crate) const MAX_OFFSET: u32 = 4095;
/// The largest [`Plan::concurrency`].
pub(crate) const MAX_CONCURRENCY: u32 = 1024;
/// The most bytes that a run may have in flight in buffers of its own.
pub(crate) const MAX_PRIVATE: u64 = 256 << 20;
/// The most that a ping asks for. It travels as an immediate message.
pub(crate) const PING_SIZE: u32 = 3960;

/// The values of [`Plan::operation`].
pub(crate) mod operation {
    /// Sends bytes to the target.
    pub(crate) const PUT: u32 = 0;
    /// Fetches bytes from it.
    pub(crate) const GET: u32 = 1;
    /// Fetches its ping information.
    pub(crate) const PING: u32 = 2;
}

/// The bits of [`Plan::flags`].
pub(crate) mod flag {
    /// The receiver checks every byte.
    pub(crate) const VERIFY: u32 = 1 << 0;
    /// Every PUT asks for an ACK.
    pub(crate) const ACK: u32 = 1 << 1;
    /// Only [`DRIVE`](super::DRIVE) sends.
    pub(crate) const THREADS: u32 = 1 << 2;
    /// A failure doesn't stop the run.
    pub(crate) const KEEP_GOING: u32 = 1 << 3;
    /// No acknowledged message ends a run of unacknowledged ones.
    pub(crate) const NO_FENCE: u32 = 1 << 4;
    /// The requests match no buffer.
    pub(crate) const NO_MATCH: u32 = 1 << 5;
    /// The target sends from inside parse, and receives from inside finalize.
    pub(crate) const REENTER: u32 = 1 << 6;
    /// This node's buffers have a gap.
    pub(crate) const LOCAL_GAP: u32 = 1 << 7;
    /// The target's buffers have a gap.
    pub(crate) const REMOTE_GAP: u32 = 1 << 8;
    /// All of the above.
    pub(crate) const ALL: u32 = (1 << 9) - 1;
}

/// The values of [`Plan::sabotage`], besides 0.
pub(crate) mod sabotage {
    /// The source has one wrong bit.
    pub(crate) const FLIP: u8 = 1;
    /// The source holds the bytes of the transfer before.
    pub(crate) const STALE: u8 = 2;
    /// The last byte of the sink is left as it was.
    pub(crate) const MISSING: u8 = 3;
    /// The byte after the sink is written too.
    pub(crate) const OUTSIDE: u8 = 4;
}

/// What a run is to do.
#[derive(Clone, Copy, Debug, Default, FromBytes, Immutable, IntoBytes)]
#[repr(C)]
pub(crate) struct Plan {
    /// [`VERSION`].
    pub(crate) version: u32,
    /// An [`operation`].
    pub(crate) operation: u32,
    /// The target's NID.
    pub(crate) target: u64,
    /// How many operations to begin, or 0 for no limit.
    pub(crate) count: u64,
    /// For how long to begin them, or 0 for no limit.
    pub(crate) millis: u64,
    /// Some [`flag`]s.
    pub(crate) flags: u32,
    /// The bytes that a PUT offers or a GET asks for.
    pub(crate) size: u32,
    /// Where they start in the buffers of both nodes.
    pub(crate) offset: u32,
    /// How many of the last of them the target leaves out.
    pub(crate) cut: u32,
    /// How many operations are in flight.
    pub(crate) concurrency: u32,
    /// How long an ACK or a REPLY may take once its request is sent.
    pub(crate) timeout_ms: u32,
    /// How long the target leaves each request unreceived.
    pub(crate) delay_ms: u16,
    /// A [`sabotage`], or 0.
    pub(crate) sabotage: u8,
    /// Zero.
    pub(crate) reserved: [u8; 5],
}

impl Plan {
    /// Whether any of `flags` is set.
    pub(crate) fn has(&self, flags: u32) -> bool {
        self.flags & flags != 0
    }

    /// Whether each operation in flight has a buffer to itself.
    pub(crate) fn has_private_buffers(&self) -> bool {
        self.has(flag::VERIFY | flag::LOCAL_GAP) || self.operation == operation::PING
    }

    /// Says what is wrong with the plan, if anything is.
    pub(crate) fn check(&self) -> Result<(), &'static str> {
        let require = |holds: bool, complaint| holds.then_some(()).ok_or(complaint);
        let in_flight = u64::from(self.size) * u64::from(self.concurrency);
        let for_data = flag::ACK | flag::NO_MATCH | flag::REENTER | flag::LOCAL_GAP;
        let shaped = self.has(for_data | flag::REMOTE_GAP)
            || self.size | self.offset | u32::from(self.delay_ms) | u32::from(self.sabotage) != 0;

        require(
            [operation::PUT, operation::GET, operation::PING].contains(&self.operation)
                && !self.has(!flag::ALL)
                && self.sabotage <= sabotage::OUTSIDE
                && self.reserved == [0; 5],
            "an option is unknown",
        )?;
        require(self.size <= MAX_SIZE, "the size is above 1 MiB")?;
        require(self.offset <= MAX_OFFSET, "the offset is above 4095")?;
        require(self.cut <= self.size, "more is cut off than there is")?;
        require(self.timeout_ms > 0, "the timeout is 0")?;
        require(
            (1..=MAX_CONCURRENCY).contains(&self.concurrency),
            "the concurrency is not in 1..1024",
        )?;
        require(
            !self.has_private_buffers() || in_flight <= MAX_PRIVATE,
            "size times concurrency is above 256 MiB, the most for verified or gapped transfers",
        )?;
        require(
            self.operation != operation::PING || !shaped,
            "a ping has no size, offset or other option of a transfer",
        )?;
        require(
            self.sabotage == 0 || self.has(flag::VERIFY),
            "only verified transfers can be corrupted",
        )?;
        require(
            matches!(self.sabotage, 0 | sabotage::OUTSIDE) || self.cut < self.size,
            "an empty transfer has no byte to corrupt",
        )
    }
}

/// The times that the completed operations took, in nanoseconds.
#[derive(Clone, Copy, Debug, Default, FromBytes, Immutable, IntoBytes, PartialEq)]
#[repr(C)]
pub(crate) struct Latency {
    /// The least.
    pub(crate) min: u64,
    /// The mean.
    pub(crate) mean: u64,
    /// The 50th, 90th, 99th and 99.9th percentiles, within about 3%.
    pub(crate) percentiles: [u64; 4],
    /// The most.
    pub(crate) max: u64,
}

/// How far a run has come.
#[derive(Clone, Copy, Debug, FromBytes, Immutable, IntoBytes)]
#[repr(C)]
pub(crate) struct Status {
    /// Operations begun.
    pub(crate) begun: u64,
    /// Operations that ended well.
    pub(crate) completed: u64,
    /// Operations that ended in an error.
    pub(crate) failed: u64,
    /// Operations that moved wrong bytes, or a wrong number of them.
    pub(crate) corrupt: u64,
    /// The payload of the completed ones.
    pub(crate) bytes: u64,
    /// The time from the first send to the end of the run, or to now.
    pub(crate) nanos: u64,
    /// Of the completed ones.
    pub(crate) latency: Latency,
    /// The negative error number of the first that was failed or corrupt, or 0.
    pub(crate) errno: i32,
    /// Its LNet health status, or 0 if the driver saw nothing wrong.
    pub(crate) health: u32,
    /// A word for its cause, padded with zeros.
    pub(crate) cause: [u8; 24],
    /// Its cause in words, padded with zeros.
    pub(crate) words: [u8; 200],
}

const _: () = assert!(core::mem::size_of::<Plan>() == 64);
const _: () = assert!(core::mem::size_of::<Status>() == 336);
