// SPDX-License-Identifier: GPL-2.0

//! A bound on the messages that peers can make the node send.
//!
//! Responses queue in the driver for as long as a peer withholds credits. Peers are spread over
//! several accounts, so that one which does so leaves most others alone.

use crate::proto::nid::Nid;
use kernel::sync::atomic::{Atomic, Relaxed};

const ACCOUNTS: usize = 16;
const PER_ACCOUNT: u32 = 2048;

pub(super) struct Quota([Atomic<u32>; ACCOUNTS]);

impl Quota {
    pub(super) fn new() -> Self {
        Self([const { Atomic::new(0) }; ACCOUNTS])
    }

    /// Counts a message to `peer`, and returns the account, unless that is full.
    pub(super) fn take(&self, peer: Nid) -> Option<usize> {
        let account = peer.addr().to_bits() as usize % ACCOUNTS;

        if self.0.get(account)?.fetch_add(1, Relaxed) < PER_ACCOUNT {
            return Some(account);
        }
        self.give_back(account);
        None
    }

    pub(super) fn give_back(&self, account: usize) {
        if let Some(used) = self.0.get(account) {
            used.fetch_sub(1, Relaxed);
        }
    }
}
