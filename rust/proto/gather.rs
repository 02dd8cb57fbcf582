// SPDX-License-Identifier: GPL-2.0

//! How long small messages may gather for one doorbell.
//!
//! Sharing a doorbell saves CPU time at both ends, which helps only while CPUs are behind. That
//! shows in how much longer sends take than the quickest did. Messages gather for half of that
//! excess, so they never wait out the link's own round trip, and not at all on an idle path.

/// With fewer sends in flight, a message has no company to wait for.
const BUSY_SENDS: u16 = 2;
/// A shorter wait is not worth a timer.
const SHORTEST_NS: u64 = 5_000;
const LONGEST_NS: u64 = 4_000_000;

/// The times that a connection's sends take. One doorbell at a time is timed, in nanoseconds.
#[derive(Clone, Copy, Debug, Default)]
pub struct Gatherer {
    /// When it was rung, and how many work requests had been posted with it.
    timed: Option<(u64, u64)>,
    quickest: Option<u64>,
    /// A moving average of how much longer they took.
    excess: u64,
}

impl Gatherer {
    /// A doorbell has brought the work requests that were ever posted to `posted`.
    pub fn doorbell(&mut self, now: u64, posted: u64) {
        self.timed.get_or_insert((now, posted));
    }

    /// The first `retired` work requests have completed.
    pub fn completed(&mut self, now: impl FnOnce() -> u64, retired: u64) {
        if let Some((rung, _)) = self.timed.take_if(|(_, posted)| *posted <= retired) {
            let took = now().saturating_sub(rung);
            let quickest = *self
                .quickest
                .insert(took.min(self.quickest.unwrap_or(took)));
            // One retransmission must not be remembered for long.
            let excess = (took - quickest).min(4 * LONGEST_NS);

            self.excess = (3 * self.excess + excess) / 4;
        }
    }

    /// How long a small message waits for others, if at all, while `sends` are uncompleted.
    pub fn wait(&self, sends: u16) -> Option<u64> {
        let wait = (self.excess / 2).min(LONGEST_NS);

        (sends >= BUSY_SENDS && wait >= SHORTEST_NS).then_some(wait)
    }
}
