// SPDX-License-Identifier: GPL-2.0

//! How long small messages may gather for one doorbell.
//!
//! Sharing a doorbell saves CPU time at both ends, which helps only while CPUs are behind. That
//! shows in how much longer sends take than the quickest did. Every wait is in proportion to that
//! excess, so none is for the link's own round trip, and there is none on an idle path.
//!
//! A message waits only if others are likely to follow: while several sends are uncompleted, or
//! while the upper layer works through a *burst*, which is several messages that it was given in
//! one batch of completions. It sends about one for each, a reply or its next request.

/// With fewer sends in flight, a message has no company to wait for.
const BUSY_SENDS: u16 = 3;
/// One RPC brings fewer messages with a payload than this: a reply, and perhaps its bulk data.
const BURST: u16 = 3;
/// A shorter wait is not worth a timer.
const SHORTEST_NS: u64 = 5_000;
const LONGEST_NS: u64 = 4_000_000;

/// When a small message is to be posted.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Due {
    /// At once, with all that have gathered: it is the last that a burst leads to.
    Now,
    /// With those that have gathered, or else at once.
    Unchanged,
    /// Within so many nanoseconds.
    Within(u64),
}

/// What a connection knows of its load. One doorbell at a time is timed, in nanoseconds.
#[derive(Clone, Copy, Debug, Default)]
pub struct Gatherer {
    /// When it was rung, and how many work requests had been posted with it.
    timed: Option<(u64, u64)>,
    quickest: Option<u64>,
    /// A moving average of how much longer they took.
    excess: u64,
    /// The messages of the present batch, less those that were sent meanwhile.
    arrivals: u16,
    /// How many more messages bursts should lead to, and until when they are waited for.
    expected: u16,
    until: u64,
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

    /// The upper layer is given a message with a payload.
    pub fn arrived(&mut self) {
        self.arrivals = self.arrivals.saturating_add(1);
    }

    /// The poller has handled a batch of completions.
    pub fn batch_ended(&mut self, now: impl FnOnce() -> u64) {
        let arrivals = core::mem::take(&mut self.arrivals);

        if arrivals >= BURST {
            let now = now();

            if now >= self.until {
                self.expected = 0;
            }
            self.until = now + (2 * self.excess).min(LONGEST_NS);
        } else if self.expected == 0 {
            return;
        }
        self.expected = self.expected.saturating_add(arrivals);
    }

    /// A small message is queued, while `sends` are uncompleted.
    pub fn queued(&mut self, now: impl FnOnce() -> u64, sends: u16) -> Due {
        if self.arrivals > 0 {
            self.arrivals -= 1;
        } else if self.expected > 0 {
            let left = self.until.saturating_sub(now());

            self.expected -= 1;
            match (self.expected, left) {
                (_, ..SHORTEST_NS) => self.expected = 0,
                (0, _) => return Due::Now,
                _ => return Due::Within(left),
            }
        }

        match (self.excess / 2).min(LONGEST_NS) {
            wait @ SHORTEST_NS.. if sends >= BUSY_SENDS => Due::Within(wait),
            _ => Due::Unchanged,
        }
    }
}
