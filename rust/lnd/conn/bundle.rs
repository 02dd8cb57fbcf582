// SPDX-License-Identifier: GPL-2.0

//! Taking bundles apart.
//!
//! The upper layer may keep any message for any time, so each needs a buffer of its own. If none
//! can be had, the rest of the bundle is held back, and the connection's work item tries again. The
//! peer is short of those credits meanwhile. Other messages pass it: nothing relies on their order.

use super::{Conn, ConnOwner, RxBox};
use crate::{
    lnd::{
        cq::{QpOwner, SharedCq},
        fifo::{Fifo, Queue},
        rx::Rx,
    },
    proto::{
        health::{Cause, Violation},
        wire::{Flags, Message},
    },
};
use kernel::sync::Arc;

/// The size of the first message in `rx`, if another follows it.
fn leader<C>(rx: &Rx<C>) -> Option<usize> {
    let bytes = rx.buffer.bytes();
    let first = Message::split(bytes).next()?;

    (first.len() < bytes.len()).then_some(first.len())
}

impl<O: ConnOwner> Conn<O> {
    /// Handles each message of `rx`. The last one keeps the buffer. The caller has plugged the
    /// connection.
    pub(super) fn unbundle(self: &Arc<Self>, rx: RxBox<O>) {
        if let Some(rest) = self.take_apart(rx) {
            self.hold_back(rest);
            self.wake();
        }
    }

    /// Returns what is left of `rx` if it runs out of buffers.
    fn take_apart(self: &Arc<Self>, mut rx: RxBox<O>) -> Option<RxBox<O>> {
        if let Some(cq) = leader(&rx).and_then(|_| self.cq_for_bundles()) {
            while let Some(len) = leader(&rx) {
                let Ok(mut copy) = cq.spare() else {
                    return Some(rx);
                };

                // All buffers are of one size, so this fails only by a fault of ours.
                if let Err(error) = rx.buffer.split_to(len, &mut copy.buffer) {
                    self.close(Cause::Local("taking a bundle apart", error.to_errno()));
                    break;
                }
                copy.is_copy = true;
                self.receive_one(copy, Ok(()));
            }
        }
        self.receive_one(rx, Ok(()));
        None
    }

    /// Where spare buffers come from, if the peer sends bundles. From anybody else, excess bytes
    /// mean nothing.
    fn cq_for_bundles(&self) -> Option<Arc<SharedCq<Self>>> {
        let state = self.state.lock();
        let channel = state.channel.as_ref().filter(|_| state.cause.is_none())?;
        let agreed = channel.engine.peer_says(Flags::BUNDLES);

        agreed.then(|| channel.qp.reservation.cq().clone())
    }

    fn hold_back(self: &Arc<Self>, rx: RxBox<O>) {
        self.update(|state| {
            let Some(channel) = &mut state.channel else {
                return Ok(());
            };

            channel.held_back.push(rx);
            if channel.held_back.len() > channel.engine.receive_buffers() {
                return Err(Cause::Protocol(Violation::Overdraft));
            }
            Ok(())
        });
    }

    /// Goes on with the bundles that were held back. Returns whether some still are.
    pub(super) fn resume_bundles(self: &Arc<Self>) -> bool {
        let bundles = match &mut self.state.lock().channel {
            Some(channel) => channel.held_back.take_all(),
            None => Fifo::default(),
        };
        let mut short = false;

        if bundles.is_empty() {
            return false;
        }
        self.plug();
        for rest in bundles.filter_map(|rx| self.take_apart(rx)) {
            self.hold_back(rest);
            short = true;
        }
        self.unplug();
        short
    }
}
