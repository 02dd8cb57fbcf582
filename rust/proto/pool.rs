// SPDX-License-Identifier: GPL-2.0

//! The bookkeeping of a pool: who may take an entry, and when it grows and shrinks.
//!
//! The driver calls this under the pool's lock, and does what it says after unlocking.

/// What an entry is wanted for.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub enum Class {
    /// A message that starts an exchange. It leaves the reserve alone.
    Request,
    /// A message that lets the peer finish one. Without a reserve for these, two nodes could fill
    /// their pools with requests that neither can answer.
    Answer,
}

/// The result of asking for an entry.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub enum Take {
    /// The caller takes a free entry.
    Granted,
    /// There is none for it. The caller starts the pool's growth, and waits.
    Grow,
    /// There is none for it, and growth is under way or impossible. The caller waits.
    Wait,
}

/// The counts of one pool.
#[derive(Clone, Debug, Eq, Hash, PartialEq)]
pub struct PoolState {
    /// The size at the start, and of each growth.
    step: u32,
    reserve: u32,
    limit: u32,
    size: u32,
    free: u32,
    /// The fewest entries that were free since the last [`trim`](Self::trim).
    low_water: u32,
    growing: bool,
}

impl PoolState {
    /// An empty pool that is growing to its first `step` entries, and `reserve` more.
    pub fn new(step: u32, reserve: u32, limit: u32) -> Self {
        Self {
            step,
            reserve,
            limit: limit.max(step.saturating_add(reserve)),
            size: 0,
            free: 0,
            low_water: 0,
            growing: true,
        }
    }

    /// How many entries exist.
    pub fn size(&self) -> u32 {
        self.size
    }

    /// How many are free.
    pub fn free(&self) -> u32 {
        self.free
    }

    /// How many may exist.
    pub fn limit(&self) -> u32 {
        self.limit
    }

    /// Whether [`take`](Self::take) would be granted.
    pub fn has(&self, class: Class) -> bool {
        match class {
            Class::Request => self.free > self.reserve,
            Class::Answer => self.free > 0,
        }
    }

    /// Asks for an entry. Of all who find none, exactly one is told to start the growth.
    pub fn take(&mut self, class: Class) -> Take {
        if self.has(class) {
            self.free -= 1;
            self.low_water = self.low_water.min(self.free);
            Take::Granted
        } else if self.growing || self.size >= self.limit {
            Take::Wait
        } else {
            self.growing = true;
            Take::Grow
        }
    }

    /// An entry came back.
    pub fn put(&mut self) {
        self.free = self.size.min(self.free.saturating_add(1));
    }

    /// How many entries the growth under way should make.
    pub fn wanted(&self) -> u32 {
        let missing = self.floor().saturating_sub(self.size);

        self.step
            .max(missing)
            .min(self.limit.saturating_sub(self.size))
    }

    /// The growth has made `count` more entries.
    pub fn add(&mut self, count: u32) {
        self.size = self.size.saturating_add(count);
        self.free = self.free.saturating_add(count);
    }

    /// The growth has ended, well or not. The caller wakes all who wait.
    pub fn grown(&mut self) {
        self.growing = false;
    }

    /// Ends an observation period. Returns how many free entries to destroy: those above the
    /// first size that nobody needed in it.
    pub fn trim(&mut self) -> u32 {
        let unused = self.low_water.saturating_sub(self.reserve);
        let surplus = unused.min(self.size.saturating_sub(self.floor()));

        self.size -= surplus;
        self.free -= surplus;
        self.low_water = self.free;
        surplus
    }

    fn floor(&self) -> u32 {
        self.step.saturating_add(self.reserve)
    }
}

/// The timeouts of one waiter, in ticks: one at first, and doubling up to `second`.
pub fn backoffs(second: usize) -> impl Iterator<Item = usize> {
    core::iter::successors(Some(1usize), move |backoff| {
        Some(backoff.saturating_mul(2).min(second))
    })
}
