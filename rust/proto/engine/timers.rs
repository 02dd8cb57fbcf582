// SPDX-License-Identifier: GPL-2.0

//! What a connection does by the clock: deadlines, keepalives, and draining before a renewal.

use super::{
    super::{
        health::{Cause, Stage},
        tunables::Deadlines,
        wire::Flags,
    },
    Engine, Instant, Queue, Rx, Tx,
};

/// A C peer cannot be asked to drain, so its connection is renewed once it has been silent so long.
const SILENCE_MS: u64 = 2000;

#[derive(Clone, Debug, Default, Eq, Hash, PartialEq)]
pub(super) struct Timers<I> {
    pub(super) last_sent: I,
    /// `None` until the connection is established.
    pub(super) last_heard: Option<I>,
    /// Until when the passive side posts nothing, unless a message arrives.
    pub(super) hold_sends_until: Option<I>,
    /// When the active side sends a NOOP, unless a message arrives. siw overlooks what comes while
    /// it is still accepting, until more does, and any iWARP peer may be siw.
    pub(super) first_noop_at: Option<I>,
    /// Since when the oldest part has been the oldest. Its request must come in time.
    pub(super) parts_since: I,
    /// When either side asked the other to drain.
    draining_since: Option<I>,
    /// Whether the connection is being renewed, and takes no new messages.
    unlinked: bool,
}

impl<I> Timers<I> {
    pub(super) fn heard(&mut self, now: I) {
        self.last_heard = Some(now);
        (self.hold_sends_until, self.first_noop_at) = (None, None);
    }
}

impl<T: Tx<R>, R: Rx> Engine<T, R> {
    /// When the peer last sent anything, unless the connection was never established.
    pub fn last_heard(&self) -> Option<T::Time> {
        self.timers.last_heard
    }

    /// Since when the oldest message has waited, and for what. `posted` is the earliest
    /// [`since`](super::TxState::since) in the send queue.
    pub fn oldest(&self, posted: Option<T::Time>) -> Option<(T::Time, Stage)> {
        let since = |tx: &T| tx.state().since;
        let queued = self.unposted().into_iter().flat_map(|queue| queue.items());
        let parts = Some(self.timers.parts_since).filter(|_| !self.parts.is_empty());
        let stages = [
            (parts, Stage::Answer),
            (posted, Stage::Sending),
            (self.replies.waiting().map(since).min(), Stage::Answer),
            (queued.map(since).min(), Stage::Queued),
        ];

        stages
            .into_iter()
            .filter_map(|(since, stage)| Some((since?, stage)))
            .min_by_key(|(since, _)| *since)
    }

    /// Fails if a message has taken more than `timeout` seconds, and otherwise returns when the
    /// [`oldest`](Self::oldest) will have.
    pub fn check_deadlines(
        &self,
        now: T::Time,
        timeout: u32,
        posted: Option<T::Time>,
    ) -> Result<Option<T::Time>, Cause> {
        let Some((since, stage)) = self.oldest(posted) else {
            return Ok(None);
        };
        let deadline = since.after(Deadlines::new(timeout).message);
        if now >= deadline {
            return Err(Cause::Timeout(stage, timeout));
        }
        Ok(Some(deadline))
    }

    /// Ends the wait for the peer's first send, and asks for a NOOP if one is due. `keepalive` is
    /// the longest time without a send, in milliseconds. Returns when to call again.
    pub fn run_timers(&mut self, now: T::Time, keepalive: Option<u64>) -> Option<T::Time> {
        let timers = &mut self.timers;
        let mut next_keepalive = keepalive.map(|period| timers.last_sent.after(period));

        timers.hold_sends_until.take_if(|until| now >= *until);
        if timers.first_noop_at.take_if(|due| now >= *due).is_some() {
            self.credits.want_noop();
        }
        if next_keepalive.is_some_and(|due| now >= due) {
            self.credits.want_noop();
            next_keepalive = keepalive.map(|period| now.after(period));
        }

        let pending = [
            timers.hold_sends_until,
            timers.first_noop_at,
            next_keepalive,
        ];
        pending.into_iter().flatten().min()
    }

    /// Whether the connection is to take no new messages, and [`drain`](Self::drain). `outdated`
    /// says that we want it replaced, and `idle` that the caller holds no send or receive of it.
    ///
    /// Fails once it has drained for `timeout` seconds, as every message has had its time by then.
    pub fn should_unlink(
        &mut self,
        now: T::Time,
        timeout: u32,
        outdated: bool,
        idle: bool,
    ) -> Result<bool, Cause> {
        if self.features.should_drain(outdated) {
            let since = *self.timers.draining_since.get_or_insert(now);

            if now >= since.after(Deadlines::new(timeout).message) {
                return Err(Cause::Undrained(timeout));
            }
            self.timers.unlinked = true;
        }
        self.timers.unlinked |= outdated && idle && self.is_empty() && self.is_silent(now);
        Ok(self.timers.unlinked)
    }

    /// Takes a step towards closing without failing a message, and returns whether to close now.
    /// `idle` says that the caller holds no send or receive, and that no message is on its way
    /// here.
    pub fn drain(&mut self, now: T::Time, idle: bool) -> bool {
        let quiet = idle && self.is_empty();

        if !self.features.peer_says(Flags::RENEWS) {
            return quiet && self.is_silent(now);
        }
        let finished = self.features.drain(quiet);
        self.announce_features();
        finished
    }

    /// Whether no message of either side is in it.
    fn is_empty(&self) -> bool {
        self.queued() == 0 && self.awaiting() == 0 && self.credits.held() == 0
    }

    fn is_silent(&self, now: T::Time) -> bool {
        let heard = self.timers.last_heard.unwrap_or_default();

        now >= heard.max(self.timers.last_sent).after(SILENCE_MS)
    }
}
