// SPDX-License-Identifier: GPL-2.0

//! Senders that sleep, senders that leave their message, and entries that come back or are made.

use super::{
    fifo::Boxed,
    hca::AllocContext,
    pool::{Entry, Pool, Resume, Waiter},
    workqueues::Workqueues,
};
use crate::{os::time::Time, prelude::Result, proto::pool::Class, tests::interleave};
use std::sync::{
    atomic::{AtomicU32, Ordering::Relaxed},
    Arc, Mutex,
};

/// An entry of a pool that may grow to `LIMIT`.
struct Item<const LIMIT: u32>;

impl<const LIMIT: u32> Entry for Item<LIMIT> {
    const NAME: &'static str = "test";
    const BYTES: u32 = 1;

    fn make(_: &AllocContext) -> Result<Self> {
        Ok(Self)
    }

    fn limit() -> u32 {
        LIMIT
    }
}

/// A deferred request, which counts that it was served.
struct Request(Arc<AtomicU32>);

impl Waiter for Request {
    fn class(&self) -> Class {
        Class::Request
    }

    fn is_hopeless(&self, _: Time) -> bool {
        false
    }

    fn give_up(self) {}
}

impl<E> Resume<E> for Request {
    fn resume(self, _: Boxed<E>) {
        self.0.fetch_add(1, Relaxed);
    }
}

/// A pool with two entries for requests, both of which are taken.
struct Exhausted<const LIMIT: u32> {
    pool: Arc<Pool<Item<LIMIT>, Request>>,
    workqueues: Workqueues,
    // Loom does not see these two, so they add no interleavings.
    taken: Mutex<Vec<Boxed<Item<LIMIT>>>>,
    served: Arc<AtomicU32>,
}

impl<const LIMIT: u32> Exhausted<LIMIT> {
    fn new() -> Self {
        let workqueues = Workqueues::default();
        let pool = Pool::new(&workqueues, &AllocContext, 2).unwrap();
        let taken = [(); 2].map(|()| pool.take(Class::Request).unwrap());

        Self {
            pool,
            workqueues,
            taken: Mutex::new(taken.into()),
            served: Arc::default(),
        }
    }

    fn put_both(&self) {
        let taken = std::mem::take(&mut *self.taken.lock().unwrap());

        for entry in taken {
            self.pool.put(entry);
        }
    }

    fn wait(&self) {
        let entry = self.pool.wait(|| false);

        self.served.fetch_add(entry.is_some().into(), Relaxed);
    }

    fn defer(&self) {
        self.pool.defer(Request(self.served.clone()));
    }

    /// Runs the three at once, beside the work items. Then `served` requests must have their entry.
    fn race(main: fn(&Self), others: [fn(&Self); 2], served: u32) {
        interleave(2, move || {
            let this = Arc::new(Self::new());
            let worker = this.workqueues.pools.start();

            crate::tests::at_once(&this, main, others);
            worker.finish();
            assert_eq!(this.served.load(Relaxed), served);
            assert_eq!(this.pool.summary().backlog, 0);
        });
    }
}

/// With the reserve for answers, it has all that it may have.
type Full = Exhausted<4>;
type Growing = Exhausted<6>;

#[test]
fn returned_entries_wake_all_sleepers() {
    Full::race(Full::put_both, [Full::wait; 2], 2);
}

#[test]
fn returned_entries_serve_the_backlog_and_a_sleeper() {
    Full::race(Full::put_both, [Full::wait, Full::defer], 2);
}

#[test]
fn growth_serves_the_backlog_and_a_sleeper() {
    Growing::race(|_| (), [Growing::wait, Growing::defer], 2);
}

#[test]
fn entries_in_another_cpus_cache_serve_whoever_finds_none() {
    interleave(1, || {
        let this = Full::new();

        this.put_both();
        let other = loom::thread::spawn(move || [(); 3].map(|()| this.pool.take(Class::Request)));
        assert_eq!(
            other.join().unwrap().map(|it| it.is_some()),
            [true, true, false]
        );
    });
}

#[test]
fn an_entry_of_the_reserve_goes_back_to_it_and_not_to_a_cache() {
    interleave(1, || {
        let Exhausted { pool, .. } = Full::new();

        pool.put(pool.take(Class::Answer).unwrap());
        assert!(pool.take(Class::Request).is_none());
    });
}

#[test]
fn closing_wakes_all_sleepers() {
    Full::race(|this| this.pool.close(), [Full::wait, Full::defer], 0);
}
