// SPDX-License-Identifier: GPL-2.0

//! Wait queues with timed sleeps that an ordinary signal doesn't cut short.

use crate::bindings;
use core::mem::MaybeUninit;
use kernel::{
    bindings as c,
    prelude::*,
    static_lock_class,
    sync::atomic::{Acquire, Atomic, Full, Relaxed},
    sync::Arc,
    time::{msecs_to_jiffies, Jiffies},
    types::Opaque,
};

/// A place where tasks sleep. They don't count as load, or as hung.
///
/// # Examples
///
/// ```
/// use crate::os::wait::WaitQueue;
/// use kernel::sync::atomic::{Acquire, Atomic, Release};
///
/// fn consume(queue: &WaitQueue, ready: &Atomic<bool>) {
///     queue.wait(|| ready.load(Acquire));
/// }
///
/// fn produce(queue: &WaitQueue, ready: &Atomic<bool>) {
///     ready.store(true, Release);
///     queue.wake_all();
/// }
/// ```
#[pin_data]
pub(crate) struct WaitQueue {
    #[pin]
    head: Opaque<c::wait_queue_head>,
}

// SAFETY: A wait queue has its own lock, and may be used from any thread.
unsafe impl Send for WaitQueue {}
// SAFETY: Likewise.
unsafe impl Sync for WaitQueue {}

impl WaitQueue {
    /// An empty queue.
    pub(crate) fn new() -> impl PinInit<Self> {
        pin_init!(Self {
            // SAFETY: `slot` is writable, and the name and the key are static.
            head <- Opaque::ffi_init(|slot| unsafe {
                let key = static_lock_class!().as_ptr();
                c::__init_waitqueue_head(slot, c"ko2iblnd_wait".as_char_ptr(), key)
            }),
        })
    }

    /// Sleeps until a wake-up, a fatal signal or `timeout`, unless `ready` holds.
    ///
    /// `ready` runs once the task is on the queue, so a wake-up that follows the change it tests
    /// for is never lost. It must not sleep.
    pub(crate) fn sleep(&self, timeout: Jiffies, ready: impl FnOnce() -> bool) {
        self.sleep_as(bindings::TASK_IDLE_KILLABLE, timeout, ready);
    }

    /// Sleeps until `ready` holds, whatever signal comes. `ready` must not sleep.
    pub(crate) fn wait(&self, ready: impl Fn() -> bool) {
        while !ready() {
            self.sleep_as(bindings::TASK_IDLE, msecs_to_jiffies(1000), &ready);
        }
    }

    fn sleep_as(&self, state: u32, timeout: Jiffies, ready: impl FnOnce() -> bool) {
        let mut entry = MaybeUninit::<c::wait_queue_entry>::uninit();
        let entry = entry.as_mut_ptr();

        // SAFETY: The first call initializes the entry, which stays in place until `finish_wait`
        // has taken it off the queue.
        unsafe {
            bindings::init_wait(entry.cast());
            c::prepare_to_wait_exclusive(self.head.get(), entry, state as c_int);
        }
        if !ready() {
            // SAFETY: It has no requirement but a context that may sleep.
            unsafe { c::schedule_timeout(c_long::try_from(timeout).unwrap_or(c_long::MAX)) };
        }
        // SAFETY: The entry was prepared on this queue.
        unsafe { c::finish_wait(self.head.get(), entry) };
    }

    /// Wakes the task that has slept longest.
    pub(crate) fn wake_one(&self) {
        self.wake(1);
    }

    /// Wakes every task.
    pub(crate) fn wake_all(&self) {
        self.wake(0);
    }

    fn wake(&self, count: c_int) {
        // SAFETY: The queue is initialized.
        unsafe {
            c::__wake_up(
                self.head.get(),
                c::TASK_NORMAL,
                count,
                core::ptr::null_mut(),
            )
        };
    }
}

/// Counts the holders of [`UseGuard`]s, so that somebody can wait until there are none.
///
/// # Examples
///
/// ```
/// use crate::os::wait::UseCount;
///
/// let users = UseCount::new()?;
/// let guard = users.guard();
///
/// // Usually another thread drops it.
/// drop(guard);
/// users.wait();
/// ```
#[pin_data]
pub(crate) struct UseCount {
    count: Atomic<u32>,
    #[pin]
    none: WaitQueue,
}

/// One unit in a [`UseCount`].
pub(crate) struct UseGuard(Arc<UseCount>);

impl UseCount {
    /// A count of nobody.
    #[cfg_attr(ko2iblnd_test, track_caller)]
    pub(crate) fn new() -> Result<Arc<Self>> {
        super::mem::arc(pin_init!(Self {
            count: Atomic::new(0),
            none <- WaitQueue::new(),
        }))
    }

    /// Counts one more holder.
    pub(crate) fn guard(self: &Arc<Self>) -> UseGuard {
        self.count.add(1, Relaxed);
        UseGuard(self.clone())
    }

    /// How many guards there are.
    pub(crate) fn count(&self) -> u32 {
        self.count.load(Acquire)
    }

    /// Sleeps until there are none.
    pub(crate) fn wait(&self) {
        self.none.wait(|| self.count() == 0);
    }
}

impl Clone for UseGuard {
    fn clone(&self) -> Self {
        self.0.guard()
    }
}

impl Drop for UseGuard {
    fn drop(&mut self) {
        if self.0.count.fetch_sub(1, Full) == 1 {
            self.0.none.wake_all();
        }
    }
}
