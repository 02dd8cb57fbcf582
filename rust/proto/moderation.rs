// SPDX-License-Identifier: GPL-2.0

//! CQ moderation: when a poller pauses, and leaves its completion queue unarmed.
//!
//! A poller that is quicker than its peers is woken for every message, and so its messages leave
//! one by one too. If it pauses, a dozen share the interrupt, the wake-up and the doorbell, and
//! reach the peer together. That costs nothing only while the peers have other work, which no node
//! can see. So the poller finds out: it samples the rate of messages without pauses, and then
//! pauses for as long as the rate is higher.
//!
//! Times are in nanoseconds. The clock is read only while sampling or pausing.

/// A pause lasts as long as so many messages took to arrive, and at least half of that.
const BATCH: u64 = 12;
/// More messages than one small RPC brings. Sampling starts only when a poll finds so many.
const LARGE_BURST: u32 = 4;
/// The messages of a sample.
const SAMPLE: u32 = 256;
/// Polls that find so many messages on average have little left to share.
const PLENTY: u32 = 4;
/// A pause is no longer than so many typical polls, so only a busy CPU makes any.
const POLLS_PER_PAUSE: u64 = 128;
const FIRST_GUESS_NS: u64 = 1000;
const LONGEST_NS: u64 = 10_000_000;
/// Pausing must beat the sample's rate by one part in so many. Where it only keeps up, the senders
/// set the rate, and their messages would wait for nothing.
const GAIN: u64 = 32;
/// The messages by which pausing may fall behind that rate: at first, and at most.
const FIRST_LEAD: u64 = 4 * BATCH;
const MOST_LEAD: u64 = 16 * BATCH;
/// The messages after which a sample is out of date.
const SAMPLE_LIFE: u32 = 32 * SAMPLE;
/// A rest lasts for so many messages for each that pausing has cost: at first, and at most. That
/// doubles with every loss in a row.
const FIRST_REST: u32 = 64;
const LONGEST_REST: u32 = 1024;

/// What a poll has found.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub struct Activity {
    /// The messages that arrived, other than NOOPs and parts.
    pub messages: u32,
    /// Whether a large transfer was under way. It must not wait, lest the link run idle.
    pub has_bulk: bool,
}

impl Activity {
    /// Adds that of another connection.
    pub fn merge(&mut self, other: Self) {
        self.messages = self.messages.saturating_add(other.messages);
        self.has_bulk |= other.has_bulk;
    }
}

#[derive(Clone, Copy, Debug)]
struct Sample {
    began: u64,
    poll_began: u64,
    messages: u32,
    /// The polls that found a message, and when the last of them ended.
    polls: u32,
    last_poll: u64,
    /// The longest time between two of those. A stall would make any pause look like a gain, so
    /// this one is left out.
    longest_gap: u64,
    /// About the median time of a poll, which one that was preempted hardly moves.
    typical: u64,
}

impl Sample {
    fn new(now: u64) -> Self {
        Self {
            began: now,
            poll_began: now,
            messages: 0,
            polls: 0,
            last_poll: now,
            longest_gap: 0,
            typical: FIRST_GUESS_NS,
        }
    }

    fn add(&mut self, now: u64, messages: u32) {
        self.messages = self.messages.saturating_add(messages);
        self.polls += 1;
        self.longest_gap = self.longest_gap.max(now.saturating_sub(self.last_poll));
        self.last_poll = now;
        if now.saturating_sub(self.poll_began) > self.typical {
            self.typical += self.typical / 8;
        } else {
            self.typical -= self.typical / 9;
        }
    }

    /// The pauses that are worth trying, if any are.
    fn pauses(&self, now: u64) -> Option<Pauses> {
        let spacing = now
            .saturating_sub(self.began + self.longest_gap)
            .checked_div(self.messages.into())?;
        let longest = self.typical.saturating_mul(POLLS_PER_PAUSE).min(LONGEST_NS);
        let is_busy = spacing <= longest / (BATCH / 2);

        (is_busy && self.messages < self.polls * PLENTY).then(|| Pauses {
            length: longest.min(BATCH * spacing),
            spacing: spacing - spacing / GAIN,
            deadline: now + FIRST_LEAD * spacing,
            messages: 0,
        })
    }
}

#[derive(Clone, Copy, Debug)]
struct Pauses {
    length: u64,
    /// The mean time between two messages that pausing must achieve.
    spacing: u64,
    /// When pausing has failed. Each message puts that off by the spacing.
    deadline: u64,
    messages: u32,
}

impl Pauses {
    /// Returns whether the rate holds.
    fn add(&mut self, now: u64, messages: u32) -> bool {
        let earned = self.deadline + u64::from(messages) * self.spacing;

        self.messages = self.messages.saturating_add(messages);
        self.deadline = earned.min(now + MOST_LEAD * self.spacing);
        now < self.deadline
    }

    /// About how many messages it is behind the sample's rate, once it has failed.
    fn loss(&self) -> u32 {
        FIRST_LEAD.saturating_sub(u64::from(self.messages) / GAIN) as u32
    }
}

#[derive(Clone, Copy, Debug)]
enum Phase {
    /// For so many more messages, and then until a large burst.
    Resting(u32),
    Sampling(Sample),
    Pausing(Pauses),
}

/// Decides for one poller.
#[derive(Clone, Copy, Debug)]
pub struct Moderator {
    phase: Phase,
    /// The next rest, for each message lost.
    rest: u32,
}

impl Default for Moderator {
    fn default() -> Self {
        Self {
            phase: Phase::Resting(0),
            rest: FIRST_REST,
        }
    }
}

impl Moderator {
    /// A poll begins.
    pub fn polling(&mut self, now: impl FnOnce() -> u64) {
        if let Phase::Sampling(sample) = &mut self.phase {
            sample.poll_began = now();
        }
    }

    /// The poll has ended. Returns how long to pause before the next, if at all.
    pub fn polled(&mut self, now: impl FnOnce() -> u64, found: Activity) -> Option<u64> {
        match &mut self.phase {
            Phase::Resting(left) if found.has_bulk => *left = SAMPLE.max(*left),
            _ if found.has_bulk => self.phase = Phase::Resting(SAMPLE),
            _ if found.messages == 0 => {}
            Phase::Resting(0) if found.messages >= LARGE_BURST => {
                self.phase = Phase::Sampling(Sample::new(now()))
            }
            Phase::Resting(left) => *left = left.saturating_sub(found.messages),
            Phase::Sampling(sample) => {
                let now = now();

                sample.add(now, found.messages);
                if sample.messages >= SAMPLE {
                    match sample.pauses(now) {
                        Some(pauses) => self.phase = Phase::Pausing(pauses),
                        None => self.phase = Phase::Resting(SAMPLE),
                    }
                }
            }
            Phase::Pausing(pauses) => {
                let now = now();
                let holds = pauses.add(now, found.messages);

                if holds && pauses.messages < SAMPLE_LIFE {
                    return Some(pauses.length);
                }

                let loss = pauses.loss();
                self.phase = match holds {
                    true => Phase::Sampling(Sample::new(now)),
                    false => Phase::Resting(SAMPLE + loss * self.rest),
                };
                self.rest = match loss {
                    0 => FIRST_REST,
                    _ => (2 * self.rest).min(LONGEST_REST),
                };
            }
        }
        None
    }
}
