// SPDX-License-Identifier: GPL-2.0

//! A few of a pool's entries for each CPU, so that CPUs seldom meet at the pool's lock.
//!
//! To the pool, cached entries are taken. It closes the caches, and so gets all of them back, before
//! anybody has to wait or draw on its reserve. A cache's lock is taken inside the pool's.

use super::fifo::{Boxed, Fifo, Queue};
use crate::os::{
    cpu,
    mem::{self, PinnedSlice},
};
use kernel::{new_spinlock, prelude::*, sync::SpinLock};

/// How many entries move between a cache and its pool at once. A cache holds twice as many.
pub(super) const BATCH: usize = 8;

struct Contents<E> {
    is_open: bool,
    entries: Fifo<E>,
}

impl<E> Unpin for Contents<E> {}

/// It has a cache line to itself.
#[pin_data]
#[repr(align(64))]
struct Cache<E> {
    #[pin]
    contents: SpinLock<Contents<E>>,
}

/// The caches of all CPUs. A thread that has moved uses another CPU's, which does no harm.
pub(super) struct Caches<E>(PinnedSlice<Cache<E>>);

impl<E> Caches<E> {
    /// They start closed.
    pub(super) fn new() -> Result<Self> {
        let cache = || {
            try_pin_init!(Cache {
                contents <- new_spinlock!(Contents { is_open: false, entries: Fifo::default() }),
            })
        };

        mem::pinned_slice(cpu::count(), cache).map(Self)
    }

    fn local(&self) -> Option<&SpinLock<Contents<E>>> {
        self.0.get(cpu::current()).map(|cache| &cache.contents)
    }

    pub(super) fn take(&self) -> Option<Boxed<E>> {
        self.local()?.lock().entries.pop()
    }

    /// Keeps `entry` if it may. Returns what is to go back to the pool.
    pub(super) fn put(&self, entry: Boxed<E>) -> Fifo<E> {
        let mut surplus = Fifo::default();

        match self.local().map(SpinLock::lock).filter(|it| it.is_open) {
            Some(mut contents) => {
                if contents.entries.len() >= 2 * BATCH {
                    for old in contents.entries.by_ref().take(BATCH) {
                        surplus.push(old);
                    }
                }
                contents.entries.push_front(entry);
            }
            None => surplus.push(entry),
        }
        surplus
    }

    /// Adds entries from `next` until there is a batch. They must be open.
    pub(super) fn fill(&self, next: impl FnMut() -> Option<Boxed<E>>) {
        if let Some(mut contents) = self.local().map(SpinLock::lock) {
            let missing = BATCH.saturating_sub(contents.entries.len());

            for entry in core::iter::from_fn(next).take(missing) {
                contents.entries.push_front(entry);
            }
        }
    }

    /// Passes all entries to `each`, and leaves the caches open or closed.
    pub(super) fn sweep(&self, is_open: bool, mut each: impl FnMut(Boxed<E>)) {
        for cache in self.0.iter() {
            let mut contents = cache.contents.lock();

            contents.is_open = is_open;
            contents.entries.by_ref().for_each(&mut each);
        }
    }
}
