// SPDX-License-Identifier: GPL-2.0

//! Workqueues of the module's own, for the `kernel` crate's work items.
//!
//! A pending item holds a reference to its owner, and the owner holds its queue. So no queue is
//! destroyed under a pending item, and nothing ever has to be cancelled.

use super::{fault, time::Time};
use crate::bindings;
use core::ptr::NonNull;
use kernel::{
    bindings as c, container_of,
    cpu::nr_cpu_ids,
    prelude::*,
    sync::Arc,
    workqueue::{HasDelayedWork, HasWork, RawWorkItem, WorkItem},
};

/// A workqueue that makes progress under memory pressure.
///
/// Dropping it waits for its items, so its last owner must not be one of them.
pub(crate) struct WorkQueue(NonNull<bindings::workqueue_struct>);

// SAFETY: A workqueue may be used and destroyed on any thread.
unsafe impl Send for WorkQueue {}
// SAFETY: Likewise.
unsafe impl Sync for WorkQueue {}

impl WorkQueue {
    /// A queue whose items run on the CPU that they are queued on, and may keep it busy.
    pub(crate) fn per_cpu(name: &CStr) -> Result<Self> {
        Self::new(name, c::wq_flags_WQ_PERCPU | c::wq_flags_WQ_CPU_INTENSIVE)
    }

    /// A queue whose items run on any CPU.
    pub(crate) fn unbound(name: &CStr) -> Result<Self> {
        Self::new(name, c::wq_flags_WQ_UNBOUND)
    }

    fn new(name: &CStr, flags: c_uint) -> Result<Self> {
        let flags = flags | c::wq_flags_WQ_MEM_RECLAIM;

        fault::check(ENOMEM)?;
        // SAFETY: `name` is a C string, which is copied.
        let raw = unsafe { bindings::alloc_workqueue(name.as_char_ptr(), flags, 0) };
        NonNull::new(raw).map(Self).ok_or(ENOMEM)
    }

    /// Waits for the items that are queued or running now. Not for one of those to call.
    pub(crate) fn flush(&self) {
        // SAFETY: The queue is live.
        unsafe { c::__flush_workqueue(self.0.as_ptr()) };
    }
}

impl Drop for WorkQueue {
    fn drop(&mut self) {
        // SAFETY: The queue is live. No timer is pending for it: that item would hold its owner,
        // from which this queue was borrowed.
        unsafe { c::destroy_workqueue(self.0.as_ptr()) };
    }
}

/// The owner of work item `ID`, which says where that runs.
///
/// # Examples
///
/// ```
/// use crate::os::work::{self, Task, WorkQueue};
/// use kernel::{
///     sync::Arc,
///     workqueue::{impl_has_work, Work, WorkItem},
/// };
///
/// #[pin_data]
/// struct Reaper {
///     queue: Arc<WorkQueue>,
///     #[pin]
///     work: Work<Self>,
/// }
///
/// impl_has_work! {
///     impl HasWork<Self> for Reaper { self.work }
/// }
///
/// impl WorkItem for Reaper {
///     type Pointer = Arc<Self>;
///
///     fn run(_this: Arc<Self>) {}
/// }
///
/// impl Task for Reaper {
///     fn queue(&self) -> &WorkQueue {
///         &self.queue
///     }
/// }
///
/// fn interrupt(reaper: &Arc<Reaper>) {
///     work::wake(reaper);
/// }
/// ```
pub(crate) trait Task<const ID: u64 = 0>:
    WorkItem<ID, Pointer = Arc<Self>> + HasWork<Self, ID> + Send + Sync + Sized + 'static
{
    /// The queue.
    fn queue(&self) -> &WorkQueue;

    /// The CPU, if it matters.
    fn cpu(&self) -> Option<u32> {
        None
    }
}

/// Gives a reference to `task` to its work item, if `queue` returns true.
///
/// # Safety
///
/// `queue` must return true exactly if it has made the item go from idle to pending.
unsafe fn submit<T: Task<ID>, const ID: u64>(
    task: &Arc<T>,
    queue: impl FnOnce(c_int, *mut c::workqueue_struct, *mut c::work_struct) -> bool,
) {
    let cpu = task.cpu().filter(|&cpu| cpu < nr_cpu_ids());
    let cpu = cpu.unwrap_or(c::wq_misc_consts_WORK_CPU_UNBOUND) as c_int;
    let raw = task.queue().0.as_ptr();

    // SAFETY: As the caller promises; `T` is `Send` and `'static`. A refused reference comes back
    // and is dropped, and is not the last.
    let _ = unsafe { RawWorkItem::<ID>::__enqueue(task.clone(), |work| queue(cpu, raw, work)) };
}

/// Makes sure that the item runs once more. Any context may call this.
pub(crate) fn wake<T: Task<ID>, const ID: u64>(task: &Arc<T>) {
    // SAFETY: The queue and the item are live, and this returns whether the item was idle.
    unsafe { submit(task, |cpu, queue, work| c::queue_work_on(cpu, queue, work)) };
}

/// Makes sure that a delayed item runs once more, now. Any context may call this.
pub(crate) fn kick<T: Task + HasDelayedWork<T>>(task: &Arc<T>) {
    // SAFETY: The queue and the item are live, and the item is part of a `delayed_work`. The call
    // returns whether the item was pending already.
    unsafe {
        submit::<T, 0>(task, |cpu, queue, work| {
            !c::mod_delayed_work_on(cpu, queue, container_of!(work, c::delayed_work, work), 0)
        })
    };
}

/// Makes a delayed item run at `when`, unless it is pending. It never postpones a [`kick`].
pub(crate) fn arm<T: Task + HasDelayedWork<T>>(task: &Arc<T>, when: Time) {
    let delay = when.as_timeout();

    // SAFETY: The queue and the item are live, and the item is part of a `delayed_work`. The call
    // returns whether the item was idle.
    unsafe {
        submit::<T, 0>(task, |cpu, queue, work| {
            let work = container_of!(work, c::delayed_work, work);
            c::queue_delayed_work_on(cpu, queue, work, delay)
        })
    };
}
