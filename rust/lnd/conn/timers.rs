// SPDX-License-Identifier: GPL-2.0

//! The part of a connection's work item that runs the engine's timers, and renews the connection
//! when its depth is outdated.

use super::{Conn, ConnOwner, Control};
use crate::{
    lnd::ni::Ni,
    os::{params, time::Time},
    proto::{cm::State as Phase, health::Cause},
};
use kernel::sync::{atomic::Acquire, Arc};

/// How often a connection that is to be renewed is looked at.
const RENEWAL_POLL_MS: u64 = 100;
/// How often bundles that are held back try for buffers.
const BUNDLE_RETRY_MS: u64 = 10;

impl<O: ConnOwner> Conn<O> {
    /// Returns when to look again.
    pub(super) fn check_timers(self: &Arc<Self>, control: &Control) -> Result<Option<Time>, Cause> {
        if self.state.lock().phase != Phase::Established {
            return Ok(Some(control.deadline));
        }

        let held_back = self.resume_bundles();
        let (now, timeout) = (Time::now(), self.interface().timeout());
        let renewing = self.renew(now, timeout)?;
        let keepalive = match u64::try_from(params::keepalive()) {
            Ok(seconds @ 1..) => Some(seconds * 1000),
            _ => None,
        };
        let mut next = now.after(if held_back {
            BUNDLE_RETRY_MS
        } else if renewing {
            RENEWAL_POLL_MS
        } else {
            self.interface().deadlines().check
        });

        self.update(|state| {
            let Some(channel) = &mut state.channel else {
                return Ok(());
            };
            let posted = channel.qp.pair.sends().oldest();
            let deadline = channel.engine.check_deadlines(now, timeout, posted)?;
            let timer = channel.engine.run_timers(now, keepalive);

            next = [deadline, timer]
                .into_iter()
                .flatten()
                .fold(next, Time::min);
            Ok(())
        });
        Ok(Some(next))
    }

    /// Works towards closing a connection whose depth is outdated, on either side, without failing
    /// a message. Returns whether that is under way.
    fn renew(self: &Arc<Self>, now: Time, timeout: u32) -> Result<bool, Cause> {
        let outdated = self.wanted_depth != self.context().wanted_depth();
        let mut state = self.state.lock();
        let Some(channel) = &mut state.channel else {
            return Ok(false);
        };
        let idle = channel.is_idle();

        if !channel.engine.should_unlink(now, timeout, outdated, idle)? {
            return Ok(outdated);
        }
        drop(state);

        // From here on it gets no new `ConnRef`, except for an answer to the peer.
        self.peer.unlink(self);
        let unused = self.refs.load(Acquire) == 0;

        let mut state = self.state.lock();
        let Some(channel) = &mut state.channel else {
            return Ok(false);
        };
        let idle = unused && channel.is_idle();

        if channel.engine.drain(now, idle) {
            return Err(Cause::Renewed);
        }
        Ok(true)
    }
}
