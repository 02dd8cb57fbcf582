// SPDX-License-Identifier: GPL-2.0

//! Lost wake-ups, under loom.
//!
//! The decisions are made by the shipped `PoolState` and `Plug`. The locking around them follows
//! `rust/lnd/pool.rs` and `Conn::update` step by step, as those build only in the kernel. No sleep
//! has a timeout here, so a lost wake-up is a deadlock.

use loom::{
    sync::{Arc, Condvar, Mutex},
    thread,
};
use o2ib_proto::{
    plug::Plug,
    pool::{Class, PoolState, Take},
};
use std::collections::VecDeque;

/// The kernel's wait queue with exclusive waiters. A wake-up takes its task off the queue, and is
/// used up even if that task has not gone to sleep.
#[derive(Default)]
struct WaitQueue {
    tasks: Mutex<VecDeque<thread::ThreadId>>,
    woken: Condvar,
}

impl WaitQueue {
    fn sleep(&self, ready: impl FnOnce() -> bool) -> bool {
        let task = thread::current().id();

        self.tasks.lock().unwrap().push_back(task);
        let ready = ready();
        let mut tasks = self.tasks.lock().unwrap();
        while !ready && tasks.contains(&task) {
            tasks = self.woken.wait(tasks).unwrap();
        }
        tasks.retain(|&other| other != task);
        ready
    }

    fn wake(&self, count: usize) {
        let mut tasks = self.tasks.lock().unwrap();
        let count = count.min(tasks.len());

        tasks.drain(..count);
        self.woken.notify_all();
    }
}

struct State {
    pool_state: PoolState,
    sleepers: u32,
    backlog: u32,
}

/// A work item that is queued runs at once on the thread that queued it, outside the lock.
struct Pool {
    state: Mutex<State>,
    sleepers: WaitQueue,
}

impl Pool {
    /// A pool of two entries, both taken.
    fn exhausted(limit: u32) -> Arc<Self> {
        let mut pool_state = PoolState::new(2, 0, limit);

        pool_state.add(pool_state.wanted());
        pool_state.grown();
        (0..2).for_each(|_| assert_eq!(pool_state.take(Class::Request), Take::Granted));
        Arc::new(Self {
            state: Mutex::new(State {
                pool_state,
                sleepers: 0,
                backlog: 0,
            }),
            sleepers: WaitQueue::default(),
        })
    }

    fn take(&self) -> Take {
        let mut state = self.state.lock().unwrap();

        match state.backlog {
            0 => state.pool_state.take(Class::Request),
            _ => Take::Wait,
        }
    }

    fn wait(&self) {
        self.state.lock().unwrap().sleepers += 1;
        while !self.sleepers.sleep(|| self.take() == Take::Granted) {}

        let mut state = self.state.lock().unwrap();
        state.sleepers -= 1;
        let spare = state.sleepers > 0 && state.pool_state.has(Class::Request);
        drop(state);
        // It may have used up the wake-up of an entry that it didn't take.
        if spare {
            self.sleepers.wake(1);
        }
    }

    fn shelve(&self, count: impl FnOnce(&mut PoolState)) {
        let mut state = self.state.lock().unwrap();

        count(&mut state.pool_state);
        let (backlog, sleepers) = (state.backlog > 0, state.sleepers > 0);
        drop(state);
        if backlog {
            self.drain();
        } else if sleepers {
            self.sleepers.wake(1);
        }
    }

    fn defer(&self) {
        self.state.lock().unwrap().backlog += 1;
        self.drain();
    }

    fn drain(&self) {
        loop {
            let mut state = self.state.lock().unwrap();
            if state.backlog > 0 && state.pool_state.take(Class::Request) == Take::Granted {
                state.backlog -= 1;
                continue;
            }

            let spare = state.sleepers > 0 && state.pool_state.has(Class::Request);
            drop(state);
            if spare {
                self.sleepers.wake(usize::MAX);
            }
            return;
        }
    }

    fn grow(&self) {
        let wanted = self.state.lock().unwrap().pool_state.wanted();

        (0..wanted).for_each(|_| self.shelve(|pool_state| pool_state.add(1)));
        self.state.lock().unwrap().pool_state.grown();
        self.sleepers.wake(usize::MAX);
        self.drain();
    }
}

/// Runs `main` and the `others` at once, in every order that has at most three preemptions.
fn interleave<T: 'static>(new: fn() -> Arc<T>, main: fn(&T), others: [fn(&T); 2], check: fn(&T)) {
    let mut model = loom::model::Builder::new();

    model.preemption_bound.get_or_insert(3);
    model.check(move || {
        let shared = new();
        let threads = others.map(|other| {
            let shared = shared.clone();
            thread::spawn(move || other(&shared))
        });

        main(&shared);
        threads.into_iter().for_each(|other| other.join().unwrap());
        check(&shared);
    });
}

fn put_both(pool: &Pool) {
    (0..2).for_each(|_| pool.shelve(PoolState::put));
}

fn both_were_taken(pool: &Pool) {
    let state = pool.state.lock().unwrap();

    assert_eq!((state.pool_state.free(), state.backlog), (0, 0));
}

#[test]
fn returned_entries_wake_all_sleepers() {
    interleave(
        || Pool::exhausted(2),
        put_both,
        [Pool::wait; 2],
        both_were_taken,
    );
}

#[test]
fn returned_entries_serve_the_backlog_and_a_sleeper() {
    let takers = [Pool::wait, Pool::defer];

    interleave(|| Pool::exhausted(2), put_both, takers, both_were_taken);
}

#[test]
fn growth_serves_the_backlog_and_a_sleeper() {
    let growing = || {
        let pool = Pool::exhausted(4);
        assert_eq!(pool.take(), Take::Grow);
        pool
    };

    interleave(
        growing,
        Pool::grow,
        [Pool::wait, Pool::defer],
        both_were_taken,
    );
}

#[derive(Default)]
struct Queues {
    turn: Plug,
    queued: u32,
    posted: u32,
}

fn update(conn: &Mutex<Queues>, change: impl FnOnce(&mut Queues)) {
    let queues = &mut *conn.lock().unwrap();

    change(queues);
    if queues.turn.is_free() {
        queues.posted += std::mem::take(&mut queues.queued);
    }
}

#[test]
fn what_is_queued_under_a_plug_gets_posted() {
    fn send(conn: &Mutex<Queues>) {
        update(conn, |queues| queues.queued += 1);
    }

    /// A batch of completions, from which the upper layer sends.
    fn poll(conn: &Mutex<Queues>) {
        conn.lock().unwrap().turn.hold();
        send(conn);
        assert_ne!(conn.lock().unwrap().queued, 0, "a second consumer");
        update(conn, |queues| queues.turn.release());
    }

    interleave(Arc::default, send, [poll; 2], |conn| {
        assert_eq!(conn.lock().unwrap().posted, 3);
    });
}
