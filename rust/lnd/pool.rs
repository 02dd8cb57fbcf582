// SPDX-License-Identifier: GPL-2.0

//! Pools that grow without anybody spinning.
//!
//! One work item grows a pool, outside its lock. Meanwhile a thread that may wait sleeps; any other
//! leaves its message in a backlog, which a second work item runs as entries come back. A third
//! mends the entries that come back worn, which may wait for an adapter's firmware.
//!
//! While there are plenty, most entries come from and go to the [`Caches`] of the CPUs.

use super::{
    caches::Caches,
    fifo::{Boxed, Fifo, Node, Queue},
    hca::AllocContext,
    workqueues::Workqueues,
};
use crate::{
    os::{
        log, mem, params, task,
        time::Time,
        trace,
        wait::WaitQueue,
        work::{self, Task, WorkQueue},
    },
    proto::{
        errno::Described,
        pool::{self, Class, PoolState, Take},
    },
};
use kernel::{
    impl_has_delayed_work, impl_has_work, new_delayed_work, new_spinlock, new_work,
    prelude::*,
    sync::{Arc, SpinLock},
    time::msecs_to_jiffies,
    workqueue::{DelayedWork, Work, WorkItem},
};

/// How long a pool waits after a growth has failed.
const COOL_OFF_MS: u64 = 1000;
const GROW: u64 = 0;
const DRAIN: u64 = 1;
const MEND: u64 = 2;

/// What a pool holds.
pub(crate) trait Entry: Send + Sized + 'static {
    /// The pool's name in debugfs.
    const NAME: &'static str;
    /// About how much memory one takes.
    const BYTES: u32;

    /// Makes one. May sleep.
    fn make(alloc: &AllocContext) -> Result<Self>;

    /// Whether it must be mended before it is used again.
    fn is_worn(&self) -> bool {
        false
    }

    /// Makes it fit for use. May sleep.
    fn mend(&mut self) -> Result {
        Ok(())
    }

    /// How many fit in `bytes`.
    fn how_many_fit(bytes: u64) -> u32 {
        let count = bytes.checked_div(Self::BYTES.into()).unwrap_or(0);

        u32::try_from(count).unwrap_or(u32::MAX)
    }

    /// How many a pool may grow to.
    fn limit() -> u32 {
        Self::how_many_fit(u64::from(params::max_pool_mb()) << 20)
    }
}

/// What waits in a pool's backlog.
pub(crate) trait Waiter: Send + Sized + 'static {
    fn class(&self) -> Class;

    /// Whether there is no point in waiting any longer. Called under the pool's spinlock.
    fn is_hopeless(&self, now: Time) -> bool;

    /// It gets no entry. May sleep.
    fn give_up(self);
}

/// A waiter for an `E`.
pub(crate) trait Resume<E>: Waiter {
    /// Goes on with `entry`. May sleep.
    fn resume(self, entry: Boxed<E>);
}

/// What has happened to a pool.
#[derive(Clone, Copy, Default)]
pub(super) struct Counters {
    pub(super) growths: u64,
    pub(super) failed_growths: u64,
    pub(super) growth_ns: u64,
    /// Entries destroyed because nobody needed them.
    pub(super) trimmed: u64,
    /// Senders that had to sleep.
    pub(super) waits: u64,
    /// Their sleeps: each trip round the loop is one.
    pub(super) trips: u64,
    /// The longest timeout of a sleep, in jiffies.
    pub(super) longest_backoff: usize,
    /// Pending sends that joined the backlog.
    pub(super) deferred: u64,
}

/// A pool at one moment.
pub(super) struct Summary {
    pub(super) counts: PoolState,
    pub(super) sleepers: u32,
    pub(super) backlog: usize,
    pub(super) counters: Counters,
}

struct State<E, W> {
    /// `None` once the pool is closed.
    alloc: Option<AllocContext>,
    counts: PoolState,
    /// As many as `counts` has free, the last to come back first.
    free: Fifo<E>,
    /// These still count as taken.
    worn: Fifo<E>,
    answers: Fifo<W>,
    requests: Fifo<W>,
    sleepers: u32,
    cooling: bool,
    /// Whether the caches are open. Nobody waits then, and the reserve is whole.
    caching: bool,
    counters: Counters,
}

impl<E, W> Unpin for State<E, W> {}

impl<E, W> State<E, W> {
    fn backlog(&mut self, class: Class) -> &mut Fifo<W> {
        match class {
            Class::Answer => &mut self.answers,
            Class::Request => &mut self.requests,
        }
    }

    fn has_backlog(&self) -> bool {
        !self.answers.is_empty() || !self.requests.is_empty()
    }
}

#[pin_data]
pub(super) struct Pool<E: Entry, W: Resume<E>> {
    workqueues: Workqueues,
    caches: Caches<E>,
    #[pin]
    state: SpinLock<State<E, W>>,
    /// Only requests sleep here, so any of them can use the entry that it is woken for.
    #[pin]
    sleepers: WaitQueue,
    #[pin]
    grow: DelayedWork<Self, GROW>,
    #[pin]
    drain: Work<Self, DRAIN>,
    #[pin]
    mend: Work<Self, MEND>,
}

impl_has_delayed_work! {
    impl{E: Entry, W: Resume<E>} HasDelayedWork<Self, GROW> for Pool<E, W> { self.grow }
}

impl_has_work! {
    impl{E: Entry, W: Resume<E>} HasWork<Self, DRAIN> for Pool<E, W> { self.drain }
}

impl_has_work! {
    impl{E: Entry, W: Resume<E>} HasWork<Self, MEND> for Pool<E, W> { self.mend }
}

impl<E: Entry, W: Resume<E>> Pool<E, W> {
    /// A pool of `step` entries and a reserve, which grows by as many at a time.
    pub(super) fn new(
        workqueues: &Workqueues,
        alloc: &AllocContext,
        step: u32,
    ) -> Result<Arc<Self>> {
        let (limit, caches) = (E::limit(), Caches::new()?);
        let pool = mem::arc(pin_init!(Self {
            workqueues: workqueues.clone(),
            caches,
            state <- new_spinlock!(State {
                alloc: Some(alloc.clone()),
                counts: PoolState::new(step, (step / 16).max(2), limit),
                free: Fifo::default(),
                worn: Fifo::default(),
                answers: Fifo::default(),
                requests: Fifo::default(),
                sleepers: 0,
                cooling: false,
                caching: false,
                counters: Counters::default(),
            }),
            sleepers <- WaitQueue::new(),
            grow <- new_delayed_work!("Pool::grow"),
            drain <- new_work!("Pool::drain"),
            mend <- new_work!("Pool::mend"),
        }))?;

        pool.fill(alloc)?;
        pool.state.lock().counts.grown();
        pool.open_caches();
        Ok(pool)
    }

    /// Makes the entries that `counts` wants. Each can be taken as soon as it exists.
    fn fill(self: &Arc<Self>, alloc: &AllocContext) -> Result {
        let wanted = self.state.lock().counts.wanted();

        for _ in 0..wanted {
            let entry = Node::boxed(E::make(alloc)?)?;

            if !self.insert([entry], |counts| counts.add(1)) {
                return Err(ENODEV);
            }
            task::yield_if_due();
        }
        Ok(())
    }

    /// Makes `entries` free, and tells whoever waits. If the pool is closed, drops them instead.
    fn insert(
        self: &Arc<Self>,
        entries: impl IntoIterator<Item = Boxed<E>>,
        count: impl Fn(&mut PoolState),
    ) -> bool {
        let mut state = self.state.lock();

        if state.alloc.is_none() {
            drop(state);
            return false;
        }
        for entry in entries {
            count(&mut state.counts);
            state.free.push_front(entry);
        }

        let (backlog, sleepers) = (state.has_backlog(), state.sleepers > 0);
        drop(state);
        if backlog {
            work::wake::<_, DRAIN>(self);
        } else if sleepers {
            self.sleepers.wake_one();
        }
        true
    }

    /// Gives an entry back. May sleep.
    pub(super) fn put(self: &Arc<Self>, entry: Boxed<E>) {
        if !entry.is_worn() {
            let surplus = self.caches.put(entry);

            if !surplus.is_empty() {
                self.insert(surplus, PoolState::put);
            }
        } else if self.keep_worn(entry) {
            work::wake::<_, MEND>(self);
        }
    }

    /// If the pool is closed, drops `entry` instead.
    fn keep_worn(&self, entry: Boxed<E>) -> bool {
        let mut state = self.state.lock();

        if state.alloc.is_none() {
            drop(state);
            return false;
        }
        state.worn.push(entry);
        true
    }

    /// Takes back what the caches hold, and leaves them open or closed.
    fn sweep(&self, state: &mut State<E, W>, caching: bool) {
        if core::mem::replace(&mut state.caching, caching) || caching {
            self.caches.sweep(caching, |entry| {
                state.counts.put();
                state.free.push_front(entry);
            });
        }
    }

    /// Empties the caches, and opens them unless entries are short.
    fn open_caches(&self) {
        let state = &mut *self.state.lock();
        let is_wanted = state.sleepers > 0 || state.has_backlog();

        if state.alloc.is_some() && !is_wanted && state.counts.has(Class::Request) {
            self.sweep(state, true);
        }
    }

    /// Called every second. Tries again if an entry could not be mended.
    pub(super) fn tick(self: &Arc<Self>, now: Time) {
        self.expire(now);
        self.open_caches();
        if !self.state.lock().worn.is_empty() {
            work::wake::<_, MEND>(self);
        }
    }

    fn take_locked(self: &Arc<Self>, state: &mut State<E, W>, class: Class) -> Option<Boxed<E>> {
        state.alloc.as_ref()?;
        if state.caching && !state.counts.has(Class::Request) {
            // It is too small to fill its caches too, even if they hold what is needed now.
            if state.counts.take(Class::Request) == Take::Grow {
                work::kick(self);
            }
            self.sweep(state, false);
        }
        match state.counts.take(class) {
            Take::Granted => return state.free.pop(),
            Take::Grow => work::kick(self),
            Take::Wait => {}
        }
        None
    }

    /// Takes an entry if one is free, and no waiter of `class` is waiting for it.
    pub(super) fn take(self: &Arc<Self>, class: Class) -> Option<Boxed<E>> {
        self.caches.take().or_else(|| self.take_uncached(class))
    }

    fn take_uncached(self: &Arc<Self>, class: Class) -> Option<Boxed<E>> {
        let state = &mut *self.state.lock();

        if !state.backlog(class).is_empty() {
            return None;
        }
        let entry = self.take_locked(state, class)?;

        if state.caching {
            self.caches.fill(|| {
                state.counts.has(Class::Request).then_some(())?;
                state.counts.take(Class::Request);
                state.free.pop()
            });
        }
        Some(entry)
    }

    /// Sleeps until it can take an entry for a request. Gives up when `hopeless` holds, which must
    /// not sleep, or when the task is killed.
    pub(super) fn wait(self: &Arc<Self>, hopeless: impl Fn() -> bool) -> Option<Boxed<E>> {
        let mut entry = None;
        let mut state = self.state.lock();

        state.sleepers += 1;
        state.counters.waits += 1;
        drop(state);

        for backoff in pool::backoffs(msecs_to_jiffies(1000)) {
            let mut done = false;

            self.sleepers.sleep(backoff, || {
                entry = self.take(Class::Request);

                let mut state = self.state.lock();
                done = entry.is_some() || state.alloc.is_none() || hopeless() || task::is_dying();
                if !done {
                    trace::pool_sleep(backoff, E::NAME);
                    state.counters.trips += 1;
                    state.counters.longest_backoff = state.counters.longest_backoff.max(backoff);
                }
                done
            });
            if done {
                break;
            }
        }

        let mut state = self.state.lock();
        state.sleepers -= 1;
        let spare = state.sleepers > 0 && state.counts.has(Class::Request);
        drop(state);
        // It may have used up the wake-up of an entry that it didn't take.
        if spare {
            self.sleepers.wake_one();
        }
        entry
    }

    /// Leaves `waiter` to be resumed with an entry, or to fail at its deadline.
    pub(super) fn defer(self: &Arc<Self>, waiter: W) {
        let class = waiter.class();
        let deferred = match Node::try_box(waiter) {
            Ok(deferred) => deferred,
            Err(waiter) => return waiter.give_up(),
        };
        let mut state = self.state.lock();

        if state.alloc.is_none() {
            drop(state);
            return Self::give_up([deferred]);
        }
        state.backlog(class).push(deferred);
        state.counters.deferred += 1;
        drop(state);
        // An entry may have come back since the caller found none.
        work::wake::<_, DRAIN>(self);
    }

    fn give_up(deferred: impl IntoIterator<Item = Boxed<W>>) {
        for waiter in deferred {
            Node::unbox(waiter).give_up();
        }
    }

    /// Fails the waiters whose deadline has passed or whose connection has closed.
    fn expire(&self, now: Time) {
        let hopeless = |waiter: &W| waiter.is_hopeless(now);
        let mut state = self.state.lock();
        let expired = [
            state.answers.take_if(hopeless),
            state.requests.take_if(hopeless),
        ];

        drop(state);
        Self::give_up(expired.into_iter().flatten());
    }

    /// Like [`Self::expire`], and has the sleepers check whether to give up.
    pub(super) fn purge(&self) {
        self.expire(Time::now());
        self.sleepers.wake_all();
    }

    /// Destroys the entries above its first size that nobody has needed since the last call.
    pub(super) fn trim(&self) {
        let mut surplus = Fifo::default();
        let mut state = self.state.lock();
        let count = state.counts.trim();

        state.counters.trimmed += u64::from(count);
        for entry in state.free.by_ref().take(count as usize) {
            surplus.push(entry);
        }
        // Destroying an MR sleeps.
        drop(state);
    }

    /// Frees its entries, now or as they come back. Its work items may still be running.
    pub(super) fn close(self: &Arc<Self>) {
        let mut state = self.state.lock();

        self.sweep(&mut state, false);
        let (alloc, free) = (
            state.alloc.take(),
            [state.free.take_all(), state.worn.take_all()],
        );
        let backlog = [state.answers.take_all(), state.requests.take_all()];

        drop(state);
        drop((free, alloc));
        Self::give_up(backlog.into_iter().flatten());
        self.sleepers.wake_all();
        work::kick(self);
    }

    pub(super) fn summary(&self) -> Summary {
        let state = &mut *self.state.lock();

        self.sweep(state, state.caching);
        Summary {
            counts: state.counts.clone(),
            sleepers: state.sleepers,
            backlog: state.answers.len() + state.requests.len(),
            counters: state.counters,
        }
    }

    /// Grows by one step. Returns whether that went well.
    fn grow(self: &Arc<Self>, alloc: &AllocContext) -> bool {
        let start = Time::now();
        #[cfg(ko2iblnd_test)]
        while Time::now() < start.after(params::test_grow_delay_ms().into())
            && self.state.lock().alloc.is_some()
        {
            kernel::time::delay::fsleep(kernel::time::Delta::from_millis(50));
        }
        let result = self.fill(alloc);

        let mut state = self.state.lock();
        let (nanos, errno) = (
            Time::now().nanos_since(start),
            result.err().map_or(0, Error::to_errno),
        );
        trace::pool_growth(state.counts.size(), nanos / 1000, errno, E::NAME);
        state.counters.growth_ns += nanos;
        match result {
            Ok(()) => state.counters.growths += 1,
            Err(_) if state.alloc.is_none() => {}
            Err(_) => {
                state.counters.failed_growths += 1;
                state.cooling = true;
                drop(state);
                log::problem!(
                    "growing the {} pool failed with {}",
                    E::NAME,
                    Described(errno)
                );
                return false;
            }
        }
        true
    }
}

impl<E: Entry, W: Resume<E>> WorkItem<GROW> for Pool<E, W> {
    type Pointer = Arc<Self>;

    fn run(this: Arc<Self>) {
        let mut state = this.state.lock();
        let (alloc, cooled) = (state.alloc.clone(), core::mem::take(&mut state.cooling));
        drop(state);

        let Some(alloc) = alloc else { return };
        if !cooled && !this.grow(&alloc) {
            // The pool still counts as growing, so nobody starts another growth meanwhile.
            return work::arm(&this, Time::now().after(COOL_OFF_MS));
        }

        this.state.lock().counts.grown();
        this.sleepers.wake_all();
        work::wake::<_, DRAIN>(&this);
    }
}

impl<E: Entry, W: Resume<E>> WorkItem<DRAIN> for Pool<E, W> {
    type Pointer = Arc<Self>;

    fn run(this: Arc<Self>) {
        let next = |state: &mut State<E, W>, class| {
            state.backlog(class).front()?;
            Some((this.take_locked(state, class)?, state.backlog(class).pop()?))
        };

        loop {
            let mut state = this.state.lock();
            let ready =
                next(&mut state, Class::Answer).or_else(|| next(&mut state, Class::Request));
            let spare = state.sleepers > 0 && state.counts.has(Class::Request);
            drop(state);

            let Some((entry, deferred)) = ready else {
                // The sleepers were not woken while the backlog came first.
                if spare {
                    this.sleepers.wake_all();
                }
                return;
            };

            Node::unbox(deferred).resume(entry);
            task::yield_if_due();
        }
    }
}

impl<E: Entry, W: Resume<E>> WorkItem<MEND> for Pool<E, W> {
    type Pointer = Arc<Self>;

    fn run(this: Arc<Self>) {
        let next = || this.state.lock().worn.pop();

        while let Some(mut entry) = next() {
            if let Err(error) = entry.mend() {
                let error = Described(error.to_errno());

                log::problem!(
                    "replacing an entry of the {} pool failed with {error}",
                    E::NAME
                );
                this.keep_worn(entry);
                return;
            }
            this.insert([entry], PoolState::put);
            task::yield_if_due();
        }
    }
}

impl<E: Entry, W: Resume<E>, const ID: u64> Task<ID> for Pool<E, W>
where
    Self: WorkItem<ID, Pointer = Arc<Self>> + kernel::workqueue::HasWork<Self, ID>,
{
    fn queue(&self) -> &WorkQueue {
        &self.workqueues.pools
    }
}
