// SPDX-License-Identifier: GPL-2.0

//! What the pool uses of the module's `os`, with loom's threads and locks.

pub mod wait {
    use loom::{
        sync::{Condvar, Mutex},
        thread,
    };
    use std::collections::VecDeque;

    /// The kernel's wait queue with exclusive waiters. A wake-up takes its task off the queue, and
    /// is used up even if that task has not gone to sleep.
    #[derive(Default)]
    pub struct WaitQueue {
        tasks: Mutex<VecDeque<thread::ThreadId>>,
        woken: Condvar,
    }

    impl WaitQueue {
        pub fn new() -> Self {
            Self::default()
        }

        pub fn sleep(&self, _timeout: usize, ready: impl FnOnce() -> bool) {
            let task = thread::current().id();

            self.tasks.lock().unwrap().push_back(task);
            let ready = ready();
            let mut tasks = self.tasks.lock().unwrap();
            while !ready && tasks.contains(&task) {
                tasks = self.woken.wait(tasks).unwrap();
            }
            tasks.retain(|&other| other != task);
        }

        pub fn wake_one(&self) {
            self.tasks.lock().unwrap().pop_front();
            self.woken.notify_all();
        }

        pub fn wake_all(&self) {
            self.tasks.lock().unwrap().clear();
            self.woken.notify_all();
        }
    }
}

pub mod work {
    use crate::workqueue::WorkItem;
    use loom::{
        sync::{Condvar, Mutex},
        thread,
    };
    use std::{collections::VecDeque, sync::Arc};

    #[derive(Default)]
    struct State {
        /// By their ids. An item that is pending is not queued again, but one that is running is.
        pending: VecDeque<(u64, Box<dyn FnOnce() + Send>)>,
        finishing: bool,
    }

    /// A workqueue with one thread, for the items of one owner.
    #[derive(Clone, Default)]
    pub struct WorkQueue(Arc<(Mutex<State>, Condvar)>);

    pub struct Worker(WorkQueue, thread::JoinHandle<()>);

    impl WorkQueue {
        pub fn start(&self) -> Worker {
            let queue = self.clone();
            let thread = thread::spawn(move || {
                while let Some(item) = queue.next() {
                    item();
                }
            });

            Worker(self.clone(), thread)
        }

        fn next(&self) -> Option<Box<dyn FnOnce() + Send>> {
            let (state, changed) = &*self.0;
            let mut state = state.lock().unwrap();

            while state.pending.is_empty() && !state.finishing {
                state = changed.wait(state).unwrap();
            }
            state.pending.pop_front().map(|(_, item)| item)
        }

        fn change(&self, change: impl FnOnce(&mut State)) {
            let (state, changed) = &*self.0;

            change(&mut state.lock().unwrap());
            changed.notify_one();
        }
    }

    impl Worker {
        /// Waits until no item is left.
        pub fn finish(self) {
            self.0.change(|state| state.finishing = true);
            self.1.join().unwrap();
        }
    }

    pub trait Task<const ID: u64 = 0>:
        WorkItem<ID, Pointer = Arc<Self>> + Send + Sync + Sized + 'static
    {
        fn queue(&self) -> &WorkQueue;
    }

    pub fn wake<T: Task<ID>, const ID: u64>(task: &Arc<T>) {
        let this = task.clone();

        task.queue().change(|state| {
            if state.pending.iter().all(|(id, _)| *id != ID) {
                state.pending.push_back((ID, Box::new(|| T::run(this))));
            }
        });
    }

    pub fn kick<T: Task>(task: &Arc<T>) {
        wake(task);
    }

    pub fn arm<T: Task>(task: &Arc<T>, _when: super::time::Time) {
        wake(task);
    }
}

pub mod mem {
    use crate::prelude::Result;
    use std::sync::Arc;

    pub fn allocate<T>(allocation: impl FnOnce() -> Result<T>) -> Result<T> {
        allocation()
    }

    pub fn arc<T>(value: T) -> Result<Arc<T>> {
        Ok(Arc::new(value))
    }

    pub type PinnedSlice<T> = Vec<T>;

    pub fn pinned_slice<T>(len: usize, make: impl Fn() -> T) -> Result<Vec<T>> {
        Ok((0..len).map(|_| make()).collect())
    }
}

/// The main thread has one CPU, and the others share a second.
pub mod cpu {
    pub fn count() -> usize {
        2
    }

    pub fn current() -> usize {
        (format!("{:?}", loom::thread::current().id()) != "ThreadId(0)").into()
    }
}

/// It stands still.
pub mod time {
    #[derive(Clone, Copy)]
    pub struct Time;

    impl Time {
        pub fn now() -> Self {
            Self
        }

        pub fn after(self, _millis: u64) -> Self {
            self
        }

        pub fn nanos_since(self, _earlier: Self) -> u64 {
            0
        }
    }
}

pub mod task {
    pub fn is_dying() -> bool {
        false
    }

    pub fn yield_if_due() {}
}

pub mod params {
    pub fn max_pool_mb() -> u32 {
        unreachable!("the tests' entries have their own limit")
    }
}

pub mod trace {
    pub fn pool_sleep(_jiffies: usize, _pool: &str) {}

    pub fn pool_growth(_size: u32, _micros: u64, _errno: i32, _pool: &str) {}
}

pub mod log {
    pub use std::eprintln as problem;
}
