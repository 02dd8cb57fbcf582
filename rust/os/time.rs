// SPDX-License-Identifier: GPL-2.0

//! Points in time that, unlike the `kernel` crate's, can be compared, stored and handed to C.

use kernel::time::{msecs_to_jiffies, ClockSource, Jiffies, Monotonic, RealTime};

/// Nanoseconds on the monotonic clock.
#[derive(Clone, Copy, Default, Eq, Ord, PartialEq, PartialOrd)]
pub(crate) struct Time(u64);

const NANOS_PER_MILLI: u64 = 1_000_000;

impl Time {
    /// The present.
    pub(crate) fn now() -> Self {
        Self(Monotonic::ktime_get() as u64)
    }

    /// Milliseconds since boot.
    pub(crate) fn as_millis(self) -> u64 {
        self.0 / NANOS_PER_MILLI
    }

    /// Nanoseconds since boot.
    pub(crate) fn as_nanos(self) -> u64 {
        self.0
    }

    /// The time `nanos` later.
    pub(crate) fn after_nanos(self, nanos: u64) -> Self {
        Self(self.0.saturating_add(nanos))
    }

    /// The time `millis` later.
    pub(crate) fn after(self, millis: u64) -> Self {
        self.after_nanos(millis.saturating_mul(NANOS_PER_MILLI))
    }

    /// Nanoseconds since `earlier`, or 0 if that is later.
    pub(crate) fn nanos_since(self, earlier: Self) -> u64 {
        self.0.saturating_sub(earlier.0)
    }

    /// Milliseconds since `earlier`, or 0 if that is later.
    pub(crate) fn millis_since(self, earlier: Self) -> u64 {
        self.nanos_since(earlier) / NANOS_PER_MILLI
    }

    /// A timeout that ends no sooner than this time.
    pub(crate) fn as_timeout(self) -> Jiffies {
        let millis = self.millis_since(Self::now()).saturating_add(1);

        msecs_to_jiffies(millis.min(i32::MAX as u64) as u32)
    }
}

/// Microseconds since 1970.
pub(crate) fn wall_micros() -> u64 {
    RealTime::ktime_get() as u64 / 1000
}
