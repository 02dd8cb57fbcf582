// SPDX-License-Identifier: GPL-2.0

//! What an established connection does by the clock: deadlines, keepalives and renewal.

use super::{super::Upper, channel::Channel, Conn, Control};
use crate::{
    os::{params, time::Time},
    proto::{
        cm::State as Phase,
        health::{Cause, Stage},
        wire::Notice,
    },
};
use kernel::sync::{atomic::Acquire, Arc};

/// How often a connection that is to be renewed is looked at.
const RENEWAL_POLL_MS: u64 = 100;
/// How long one to a C node, which can't be asked to drain, must have been silent.
const RENEWAL_IDLE_MS: u64 = 2000;
/// How often bundles that are held back try for buffers.
const BUNDLE_RETRY_MS: u64 = 10;

impl<U: Upper> Conn<U> {
    /// Returns when to look again.
    pub(super) fn check_timers(self: &Arc<Self>, control: &Control) -> Result<Option<Time>, Cause> {
        if self.state.lock().phase != Phase::Established {
            return Ok(Some(control.deadline));
        }

        let held_back = self.resume_bundles();
        let (now, interface) = (Time::now(), self.interface());
        let (timeout, deadlines) = (interface.timeout(), interface.deadlines());
        let renewing = self.renew(now)?;
        let mut next = now.after(if held_back {
            BUNDLE_RETRY_MS
        } else if renewing {
            RENEWAL_POLL_MS
        } else {
            deadlines.check
        });

        self.update(|state| {
            let Some(channel) = &mut state.channel else {
                return Ok(());
            };

            if let Some((since, stage)) = channel.oldest() {
                if now >= since.after(deadlines.message) {
                    return Err(Cause::Timeout(stage, timeout));
                }
                next = next.min(since.after(deadlines.message));
            }
            channel.hold_sends_until.take_if(|until| now >= *until);
            if channel.first_noop_at.take_if(|due| now >= *due).is_some() {
                channel.flow.want_noop();
            }
            next = [
                channel.hold_sends_until,
                channel.first_noop_at,
                channel.keep_alive(now),
            ]
            .into_iter()
            .flatten()
            .fold(next, Time::min);
            Ok(())
        });
        Ok(Some(next))
    }

    /// Works towards closing a connection whose depth is outdated, on either side, without failing
    /// a message. Returns whether that is under way.
    fn renew(self: &Arc<Self>, now: Time) -> Result<bool, Cause> {
        let interface = self.interface();
        let outdated = self.wanted_depth != interface.wanted_depth();
        let mut state = self.state.lock();
        let Some(channel) = &mut state.channel else {
            return Ok(false);
        };
        let last = channel
            .last_heard
            .unwrap_or_default()
            .max(channel.last_sent);
        let silent = channel.is_quiet() && now >= last.after(RENEWAL_IDLE_MS);

        if channel.features.should_drain(outdated) {
            let since = *channel.draining_since.get_or_insert(now);

            // Every message that was on it has had its time by then.
            if now >= since.after(interface.deadlines().message) {
                return Err(Cause::Undrained(interface.timeout()));
            }
        }
        channel.unlinked |= channel.draining_since.is_some() || (outdated && silent);
        if !channel.unlinked {
            return Ok(outdated);
        }
        drop(state);

        // From here on it gets no new reference, except for an answer to the peer.
        self.peer.unlink(self);
        let unused = self.refs.load(Acquire) == 0;

        let mut state = self.state.lock();
        let Some(channel) = &mut state.channel else {
            return Ok(false);
        };
        let quiet = unused && channel.is_quiet();
        let finished = match channel.features.peer_says(Notice::RENEWS) {
            true => channel.features.drain(quiet),
            false => quiet && silent,
        };

        match finished {
            true => Err(Cause::Renewed),
            false => Ok(true),
        }
    }
}

impl<U: Upper> Channel<U> {
    /// Since when, and at what stage, the message with the nearest deadline has waited.
    fn oldest(&mut self) -> Option<(Time, Stage)> {
        let sending = self.qp.sends().oldest();
        let queued = self
            .queued()
            .into_iter()
            .flat_map(|queue| queue.items())
            .map(|tx| tx.since)
            .min();
        let awaiting = self.replies.waiting().map(|tx| tx.since).min();

        [
            (sending, Stage::Sending),
            (awaiting, Stage::Answer),
            (queued, Stage::Queued),
        ]
        .into_iter()
        .filter_map(|(since, stage)| Some((since?, stage)))
        .min_by_key(|(since, _)| *since)
    }

    /// Asks for a NOOP if nothing has been sent for long. Returns when to look again.
    fn keep_alive(&mut self, now: Time) -> Option<Time> {
        let period = u64::try_from(params::keepalive())
            .ok()
            .filter(|&seconds| seconds > 0)?
            * 1000;

        if now < self.last_sent.after(period) {
            return Some(self.last_sent.after(period));
        }
        self.flow.want_noop();
        Some(now.after(period))
    }
}
