// SPDX-License-Identifier: GPL-2.0

//! The node's own account of its messages, against which the driver's can be checked.

use crate::{os::debugfs, proto::nid::Nid};
use core::fmt;
use kernel::{
    prelude::*,
    sync::atomic::{Atomic, Relaxed},
};

/// A number that only goes up.
pub(super) struct Counter(Atomic<u64>);

impl Default for Counter {
    fn default() -> Self {
        Self(Atomic::new(0))
    }
}

impl Counter {
    pub(super) fn count(&self) {
        self.0.add(1, Relaxed);
    }

    pub(super) fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }
}

#[derive(Default)]
pub(super) struct Counters {
    pub(super) nid: Nid,
    /// Messages given to the driver, to send or to receive into.
    pub(super) given: Counter,
    /// Messages that it has given back.
    pub(super) finalized: Counter,
    /// Those of them that failed.
    pub(super) failed: Counter,
    /// Messages that arrived for no buffer, or for no request.
    pub(super) unmatched: Counter,
    /// Requests and responses dropped for want of memory or at a limit.
    pub(super) dropped: Counter,
    /// Requests that were not received at once.
    pub(super) parked: Counter,
    /// Requests received from inside finalize.
    pub(super) reentered: Counter,
    /// PUTs that arrived damaged.
    pub(super) corrupt: Counter,
    /// Pings answered.
    pub(super) pings: Counter,
    /// Discovery pushes taken.
    pub(super) pushes: Counter,
}

impl debugfs::File<Self> for Counters {
    const NAME: &'static CStr = c"messages";

    fn show(this: &Self, out: &mut debugfs::Text<'_>) -> fmt::Result {
        write!(out, "ni={}", this.nid)?;
        // Read in this order, `finalized` is never above `given`.
        for (name, counter) in [
            ("finalized", &this.finalized),
            ("given", &this.given),
            ("failed", &this.failed),
            ("unmatched", &this.unmatched),
            ("dropped", &this.dropped),
            ("parked", &this.parked),
            ("reentered", &this.reentered),
            ("corrupt", &this.corrupt),
            ("pings", &this.pings),
            ("pushes", &this.pushes),
        ] {
            write!(out, " {name}={}", counter.get())?;
        }
        writeln!(out)
    }
}
