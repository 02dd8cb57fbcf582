// SPDX-License-Identifier: GPL-2.0

//! Plugging a connection, as the block layer plugs a queue.
//!
//! While a thread works through a batch of completions it has the connection plugged. Any thread
//! that queues a message meanwhile leaves it there and returns, and everything is posted with one
//! doorbell when the last plug is pulled. Every call is made under the connection's lock.

/// Who posts what is queued.
#[derive(Clone, Debug, Default, Eq, Hash, PartialEq)]
pub struct Plug {
    holders: u32,
}

impl Plug {
    /// Plugs the connection, until a matching [`release`](Self::release).
    pub fn hold(&mut self) {
        self.holders = self.holders.saturating_add(1);
    }

    /// Lets go. The caller then asks [`is_free`](Self::is_free), like any other.
    pub fn release(&mut self) {
        self.holders = self.holders.saturating_sub(1);
    }

    /// Whether the caller must post what is queued before it unlocks. If not, a holder will.
    pub fn is_free(&self) -> bool {
        self.holders == 0
    }
}
