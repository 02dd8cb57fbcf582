// SPDX-License-Identifier: GPL-2.0

//! Receive queues, of one queue pair or shared. A receive's cookie is whatever holds its buffer.

use super::{
    buffer::RecvBuffer,
    context::Context,
    cq::{Completion, Tag},
    device::{created, Device, Pd},
};
use crate::{
    bindings,
    os::{fault, mem},
};
use core::ptr::{self, NonNull};
use kernel::{
    error::to_result,
    new_spinlock,
    prelude::*,
    sync::{Arc, SpinLock},
};

/// How many receives one doorbell posts.
const BATCH: usize = 8;

/// The cookies of the receives that a device holds. It must outlive the device's queue.
pub(super) struct Posted<R> {
    slots: KVVec<Option<R>>,
    free: KVVec<u32>,
    tag: Tag,
    pd: Arc<Pd>,
}

impl<R: AsMut<RecvBuffer>> Posted<R> {
    pub(super) fn new(pd: &Arc<Pd>, depth: u32) -> Result<Self> {
        let mut indices = 0..depth;

        Ok(Self {
            slots: mem::filled(depth as usize, || None)?,
            free: mem::filled(depth as usize, || indices.next().unwrap_or(0))?,
            tag: Tag::new(true),
            pd: pd.clone(),
        })
    }

    pub(super) fn count(&self) -> usize {
        self.slots.len() - self.free.len()
    }

    fn take(&mut self, index: u32) -> Option<R> {
        let cookie = self.slots.get_mut(index as usize)?.take()?;

        // There is room: the index came from this list.
        let _ = self.free.push_within_capacity(index);
        Some(cookie)
    }

    /// Keeps `cookie`, and returns its index and the entry for its buffer.
    fn keep(&mut self, mut cookie: R) -> Result<(u32, bindings::ib_sge)> {
        let sge = cookie
            .as_mut()
            .lend(self.pd.device(), self.pd.local_key())?;
        let index = self.free.pop().ok_or(ENOSPC)?;

        *self.slots.get_mut(index as usize).ok_or(ENOSPC)? = Some(cookie);
        Ok((index, sge))
    }

    /// Posts every cookie of `cookies` with `verb`. Those that it refuses are dropped.
    pub(super) fn post(
        &mut self,
        mut cookies: impl Iterator<Item = R>,
        verb: impl Fn(*const bindings::ib_recv_wr, *mut *const bindings::ib_recv_wr) -> c_int,
    ) -> Result {
        let mut sges = [bindings::ib_sge::default(); BATCH];
        let mut wrs = [bindings::ib_recv_wr::default(); BATCH];

        loop {
            let (mut count, mut result) = (0, Ok(()));

            for ((wr, sge), cookie) in wrs.iter_mut().zip(&mut sges).zip(&mut cookies) {
                match self.keep(cookie) {
                    Ok((index, entry)) => {
                        *sge = entry;
                        (wr.sg_list, wr.num_sge) = (sge, 1);
                        wr.__bindgen_anon_1.wr_id = self.tag.id(index);
                        count += 1;
                    }
                    Err(error) => result = Err(error),
                }
                if result.is_err() {
                    break;
                }
            }

            self.post_chain(wrs.get_mut(..count).unwrap_or_default(), &verb)?;
            if count < BATCH {
                return result;
            }
        }
    }

    fn post_chain(
        &mut self,
        wrs: &mut [bindings::ib_recv_wr],
        verb: impl Fn(*const bindings::ib_recv_wr, *mut *const bindings::ib_recv_wr) -> c_int,
    ) -> Result {
        let first = wrs.iter_mut().rev().fold(ptr::null_mut(), |next, wr| {
            wr.next = next;
            ptr::from_mut(wr)
        });
        if first.is_null() {
            return Ok(());
        }

        let mut bad = first.cast_const();
        let result = fault::check(ENOMEM).and_then(|()| {
            // A provider that names no request may have taken them all.
            bad = ptr::null();
            to_result(verb(first, &mut bad))
        });

        if result.is_err() {
            for wr in wrs.iter().skip_while(|&wr| !ptr::eq(wr, bad)) {
                // SAFETY: `post` set this member of the union.
                self.take(unsafe { wr.__bindgen_anon_1.wr_id } as u32);
            }
        }
        result
    }

    /// Hands back the cookie of `completion`, if it is from here. Its buffer holds the message, or
    /// nothing if the receive failed.
    pub(super) fn complete(&mut self, completion: Completion<'_>) -> Option<R> {
        let mut cookie = self.take(completion.own_id(self.tag)?)?;

        if completion.status().is_ok() {
            let buffer = cookie.as_mut();

            buffer.reclaim(self.pd.device(), completion.0.byte_len);
            buffer.invalidated = completion.extra(bindings::IB_WC_WITH_INVALIDATE);
        }
        Some(cookie)
    }
}

/// Is told of a shared receive queue's events. It may be in an interrupt, so it should only queue
/// work.
pub(crate) trait SrqHandler: Send + Sync + 'static {
    /// The queue has fallen below its [limit](Srq::arm).
    fn running_low(this: &Arc<Self>);

    /// The queue has broken, and gives its queue pairs no more buffers.
    fn srq_failed(_this: &Arc<Self>) {}
}

/// # Invariants
///
/// `raw` is a shared receive queue, whose context is `_context`.
struct SrqHandle {
    raw: NonNull<bindings::ib_srq>,
    _context: Context,
}

// SAFETY: Verbs may be called on any thread.
unsafe impl Send for SrqHandle {}
// SAFETY: Likewise.
unsafe impl Sync for SrqHandle {}

impl Drop for SrqHandle {
    fn drop(&mut self) {
        // SAFETY: The queue is live, and each queue pair on it held a reference to its owner.
        unsafe { bindings::ib_destroy_srq(self.raw.as_ptr()) };
    }
}

/// A shared receive queue.
#[pin_data]
pub(crate) struct Srq<R> {
    // Dropped first, so that the device has let go before the buffers and the domain do.
    handle: SrqHandle,
    #[pin]
    posted: SpinLock<Posted<R>>,
}

impl<R: AsMut<RecvBuffer> + Unpin + 'static> Srq<R> {
    /// Creates an empty queue. It holds `handler` until it is dropped.
    pub(crate) fn new<T: SrqHandler>(
        pd: &Arc<Pd>,
        depth: u32,
        handler: Arc<T>,
    ) -> Result<Arc<Self>> {
        /// # Safety
        ///
        /// `event` must be valid, and `context` from a live `Context` of a `T`.
        unsafe extern "C" fn event<T: SrqHandler>(
            event: *mut bindings::ib_event,
            context: *mut c_void,
        ) {
            // SAFETY: As the caller promises.
            let (event, handler) = unsafe { ((*event).event, Context::borrow(context)) };

            match event {
                bindings::IB_EVENT_SRQ_LIMIT_REACHED => T::running_low(&*handler),
                bindings::IB_EVENT_SRQ_ERR => T::srq_failed(&*handler),
                _ => {}
            }
        }

        let posted = Posted::new(pd, depth)?;
        let context = Context::new(handler);
        let mut attr = bindings::ib_srq_init_attr {
            event_handler: Some(event::<T>),
            srq_context: context.as_raw(),
            attr: bindings::ib_srq_attr {
                max_wr: depth,
                max_sge: 1,
                ..Default::default()
            },
            srq_type: bindings::IB_SRQT_BASIC,
            ..Default::default()
        };
        // SAFETY: The domain is live. It and the context outlive the queue.
        let raw = created(|| unsafe { bindings::ib_create_srq(pd.as_raw(), &mut attr) })?;
        // INVARIANT: It was just created so.
        let handle = SrqHandle {
            raw,
            _context: context,
        };

        mem::arc(pin_init!(Self {
            handle,
            posted <- new_spinlock!(posted),
        }))
    }

    pub(super) fn as_raw(&self) -> *mut bindings::ib_srq {
        self.handle.raw.as_ptr()
    }

    pub(super) fn is_on(&self, device: &Device) -> bool {
        self.posted.lock().pd.device() == device
    }

    /// How many receives are posted, or completed and not yet handed back.
    pub(crate) fn count(&self) -> usize {
        self.posted.lock().count()
    }

    /// Posts `cookies`, which is read under a spinlock. Those that are refused are dropped.
    pub(crate) fn post(&self, cookies: impl Iterator<Item = R>) -> Result {
        // SAFETY: The queue is live, and `Posted` gives valid requests for buffers that it keeps.
        let verb = |wr, bad| unsafe { bindings::ib_post_srq_recv(self.as_raw(), wr, bad) };

        self.posted.lock().post(cookies, verb)
    }

    /// Hands back the cookie of `completion`, if it is from here.
    pub(crate) fn complete(&self, completion: Completion<'_>) -> Option<R> {
        self.posted.lock().complete(completion)
    }

    /// Asks for one notice when fewer than `limit` receives are left. May sleep.
    pub(crate) fn arm(&self, limit: u32) -> Result {
        let mut attr = bindings::ib_srq_attr {
            srq_limit: limit,
            ..Default::default()
        };

        mem::allocate(|| {
            // SAFETY: The queue is live.
            to_result(unsafe {
                bindings::ib_modify_srq(self.as_raw(), &mut attr, bindings::IB_SRQ_LIMIT)
            })
        })
    }
}
