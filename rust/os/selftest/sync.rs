// SPDX-License-Identifier: GPL-2.0

//! References, atomics, locks, work items and time.

use super::{Case, Census, Token, Verdict};
use crate::os::{
    time::Time,
    work::{self, Task, WorkQueue},
};
use core::hint::black_box;
use kernel::{
    prelude::*,
    sync::{
        atomic::{Acquire, Atomic, Full, Relaxed, Release},
        new_mutex, new_spinlock, Arc, Completion, Mutex, SpinLock,
    },
    time::{delay::fsleep, ClockSource, Delta, Monotonic, RealTime},
    workqueue::{impl_has_delayed_work, new_delayed_work, DelayedWork, WorkItem},
};

pub(super) const CASES: &[Case] = &[
    ("references", references),
    ("atomics", atomics),
    ("held_locks", held_locks),
    ("contention", contention),
    ("pending_work", pending_work),
    ("clocks", clocks),
];

trait Numbered {
    fn number(&self) -> usize;
}

impl Numbered for Token<'_> {
    fn number(&self) -> usize {
        self.0
    }
}

fn references() -> Verdict {
    let census = Census::new();
    let first = Arc::new(census.token(4), GFP_KERNEL)?;
    // SAFETY: The pointer is that of `into_raw`, and is used once.
    let second = unsafe { Arc::from_raw(first.clone().into_raw()) };

    check!(Arc::ptr_eq(&first, &second));
    check!(!Arc::ptr_eq(
        &first,
        &Arc::new(census.token(4), GFP_KERNEL)?
    ));
    let erased: Arc<dyn Numbered> = second;
    drop(first);
    check!(erased.number() == 4 && census.alive() == 1);
    drop(erased);
    check!(census.alive() == 0);
    Ok(())
}

fn atomics() -> Verdict {
    let (word, flag) = (Atomic::new(u64::MAX), Atomic::new(false));

    check!(word.fetch_add(3, Full) == u64::MAX && word.fetch_sub(1, Release) == 2);
    check!(word.cmpxchg(0, 8, Full) == Err(1) && word.cmpxchg(1, 8, Acquire) == Ok(1));
    check!(word.xchg(1 << 40, Relaxed) == 8 && word.load(Acquire) == 1 << 40);
    flag.store(true, Release);
    check!(flag.xchg(false, Full) && !flag.load(Relaxed));
    Ok(())
}

const ROUNDS: usize = 20_000;

/// A work item that counts, in each of three ways.
#[pin_data]
struct Counter {
    #[pin]
    work: DelayedWork<Self>,
    #[pin]
    spinning: SpinLock<usize>,
    #[pin]
    sleeping: Mutex<usize>,
    atomic: Atomic<usize>,
    #[pin]
    done: Completion,
    queue: Arc<WorkQueue>,
}

impl_has_delayed_work! { impl HasDelayedWork<Self> for Counter { self.work } }

impl Counter {
    fn new(queue: &Arc<WorkQueue>) -> Result<Arc<Self>> {
        let counter = try_pin_init!(Self {
            work <- new_delayed_work!("Counter::work"),
            spinning <- new_spinlock!(0),
            sleeping <- new_mutex!(0),
            atomic: Atomic::new(0),
            done <- Completion::new(),
            queue: queue.clone(),
        });

        Arc::pin_init(counter, GFP_KERNEL)
    }

    fn count(&self) {
        for _ in 0..ROUNDS {
            *black_box(&mut *self.spinning.lock()) += 1;
            *black_box(&mut *self.sleeping.lock()) += 1;
            self.atomic.add(1, Relaxed);
        }
    }

    fn counts(&self) -> [usize; 3] {
        let sleeping = *self.sleeping.lock();

        [*self.spinning.lock(), sleeping, self.atomic.load(Relaxed)]
    }
}

impl WorkItem for Counter {
    type Pointer = Arc<Self>;

    fn run(this: Arc<Self>) {
        this.count();
        this.done.complete_all();
    }
}

impl Task for Counter {
    fn queue(&self) -> &WorkQueue {
        &self.queue
    }
}

/// The queue is dropped last, and not by its item.
fn with_counter(case: impl FnOnce(&Arc<Counter>) -> Verdict) -> Verdict {
    let queue = Arc::new(WorkQueue::unbound(c"o2ib_selftest")?, GFP_KERNEL)?;
    let verdict = case(&Counter::new(&queue)?);

    queue.flush();
    verdict
}

fn held_locks() -> Verdict {
    with_counter(|counter| {
        let guard = counter.sleeping.lock();

        check!(counter.sleeping.try_lock().is_none());
        drop(guard);
        check!(counter.sleeping.try_lock().is_some());
        check!(counter.spinning.try_lock().is_some());
        Ok(())
    })
}

fn contention() -> Verdict {
    with_counter(|counter| {
        work::kick(counter);
        counter.count();
        counter.done.wait_for_completion();
        // It stays complete.
        counter.done.wait_for_completion();
        check!(counter.counts() == [2 * ROUNDS; 3]);
        Ok(())
    })
}

/// However often a pending item is queued, it runs once.
fn pending_work() -> Verdict {
    with_counter(|counter| {
        let later = Time::now().after(3_600_000);

        work::arm(counter, later);
        work::arm(counter, later);
        let early = counter.counts();
        work::kick(counter);
        counter.queue.flush();
        check!(early == [0; 3] && counter.counts() == [ROUNDS; 3]);
        Ok(())
    })
}

fn clocks() -> Verdict {
    const YEAR_2020_NS: i64 = 1_577_836_800_000_000_000;
    let start = Monotonic::ktime_get();

    // A sleep is counted in ticks, which lag behind the clock while the host holds a CPU up.
    fsleep(Delta::from_millis(1000));
    check!(Monotonic::ktime_get() - start >= 30_000_000);
    check!(start < YEAR_2020_NS && RealTime::ktime_get() > YEAR_2020_NS);
    Ok(())
}
