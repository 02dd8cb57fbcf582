// SPDX-License-Identifier: GPL-2.0

//! Completion queues, which their owner polls.

use super::{
    context::Context,
    device::{created, Device},
};
use crate::{bindings, os::mem};
use core::{num::NonZeroU32, ptr::NonNull};
use kernel::{
    prelude::*,
    sync::{
        atomic::{Atomic, Relaxed},
        Arc,
    },
};

/// Is told of a queue's events. It may be in an interrupt, so it should only queue work.
pub(crate) trait CqHandler: Send + Sync + 'static {
    /// An [armed](Cq::arm) queue has a completion.
    fn completions_ready(this: &Arc<Self>);

    /// The queue has overflowed or broken, and may never yield another completion.
    fn cq_failed(_this: &Arc<Self>) {}
}

/// A completion queue.
///
/// # Invariants
///
/// `raw` is a completion queue of `device`, whose context is `_context`.
///
/// # Examples
///
/// ```
/// use crate::rdma::{Batch, Completion, Cq};
///
/// /// Handles completions until the queue is empty, and will tell its handler of the next.
/// fn drain(cq: &Cq, batch: &mut Batch, mut handle: impl FnMut(Completion<'_>)) {
///     loop {
///         for completion in cq.poll(batch) {
///             handle(completion);
///         }
///         if !cq.arm() {
///             return;
///         }
///     }
/// }
/// ```
pub(crate) struct Cq {
    raw: NonNull<bindings::ib_cq>,
    _context: Context,
    pub(super) device: Device,
}

// SAFETY: Verbs may be called on any thread, and providers serialize polling.
unsafe impl Send for Cq {}
// SAFETY: Likewise.
unsafe impl Sync for Cq {}

impl Cq {
    /// Creates an unarmed queue. It holds `handler` until it is dropped.
    pub(crate) fn new<T: CqHandler>(
        device: &Device,
        entries: u32,
        vector: u32,
        handler: Arc<T>,
    ) -> Result<Arc<Self>> {
        /// # Safety
        ///
        /// `context` must be from a live `Context` of a `T`.
        unsafe extern "C" fn notify<T: CqHandler>(_: *mut bindings::ib_cq, context: *mut c_void) {
            // SAFETY: As the caller promises.
            T::completions_ready(&*unsafe { Context::borrow(context) });
        }

        /// # Safety
        ///
        /// `event` must be valid, and `context` from a live `Context` of a `T`.
        unsafe extern "C" fn event<T: CqHandler>(
            event: *mut bindings::ib_event,
            context: *mut c_void,
        ) {
            // SAFETY: As the caller promises.
            let (event, handler) = unsafe { ((*event).event, Context::borrow(context)) };

            if event == bindings::IB_EVENT_CQ_ERR {
                T::cq_failed(&*handler);
            }
        }

        let (context, vectors) = (Context::new(handler), device.capabilities().vectors);
        let attr = bindings::ib_cq_init_attr {
            cqe: entries,
            comp_vector: vector.checked_rem(vectors).unwrap_or(0),
            ..Default::default()
        };
        // SAFETY: The device is registered, and the context outlives the queue.
        let raw = created(|| unsafe {
            bindings::ib_create_cq(
                device.as_raw(),
                Some(notify::<T>),
                Some(event::<T>),
                context.as_raw(),
                &attr,
            )
        })?;

        // INVARIANT: It was just created so.
        mem::arc(Self {
            raw,
            _context: context,
            device: device.clone(),
        })
    }

    pub(super) fn as_raw(&self) -> *mut bindings::ib_cq {
        self.raw.as_ptr()
    }

    /// Takes as many completions as `batch` holds.
    pub(crate) fn poll<'a>(
        &self,
        batch: &'a mut Batch,
    ) -> impl ExactSizeIterator<Item = Completion<'a>> + use<'a> {
        let room = c_int::try_from(batch.0.len()).unwrap_or(0);
        // SAFETY: The queue is live, and the batch has room for that many.
        let count = unsafe { bindings::ib_poll_cq(self.as_raw(), room, batch.0.as_mut_ptr()) };

        batch
            .0
            .iter()
            .take(count.try_into().unwrap_or(0))
            .map(Completion)
    }

    /// Asks for notice of the next completion. Returns true if one may have come before that, so
    /// that the caller must poll again.
    #[must_use]
    pub(crate) fn arm(&self) -> bool {
        let flags = bindings::IB_CQ_NEXT_COMP | bindings::IB_CQ_REPORT_MISSED_EVENTS;

        // SAFETY: The queue is live.
        unsafe { bindings::ib_req_notify_cq(self.as_raw(), flags) > 0 }
    }
}

impl Drop for Cq {
    fn drop(&mut self) {
        // SAFETY: The queue is live, and each queue pair on it held a reference to `self`. No
        // notification follows this call's return.
        unsafe { bindings::ib_destroy_cq(self.as_raw()) };
    }
}

/// Room for the completions of one poll.
pub(crate) struct Batch(KVVec<bindings::ib_wc>);

// SAFETY: The pointers in a completion are never followed.
unsafe impl Send for Batch {}

impl Batch {
    /// Room for `len` completions.
    pub(crate) fn new(len: usize) -> Result<Self> {
        mem::filled(len, Default::default).map(Self)
    }
}

/// Names a send or receive queue in the ids of its work requests.
///
/// An id is the tag, and 32 bits that are the queue's own. The lowest bit of a tag marks a receive
/// queue. The others repeat only after 2^31 queues, long after any completion was polled.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Tag(u32);

impl Tag {
    pub(super) fn new(receives: bool) -> Self {
        static NEXT: Atomic<u32> = Atomic::new(2);

        Self(NEXT.fetch_add(2, Relaxed) | u32::from(receives))
    }

    pub(super) fn id(self, own: u32) -> u64 {
        (u64::from(self.0) << 32) | u64::from(own)
    }
}

/// The status of a work request that failed.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct WcError(NonZeroU32);

impl WcError {
    /// Whether the request failed only because its queue pair had.
    pub(crate) fn is_flush(self) -> bool {
        self.0.get() == bindings::IB_WC_WR_FLUSH_ERR
    }

    /// Whether it means, for a receive, that the message was too long. rxe has its own way to say
    /// so.
    pub(crate) fn is_overrun(self) -> bool {
        [bindings::IB_WC_LOC_LEN_ERR, bindings::IB_WC_LOC_QP_OP_ERR].contains(&self.0.get())
    }

    /// The status in words.
    pub(crate) fn text(self) -> &'static str {
        // SAFETY: The call returns a static C string for any value.
        let text = unsafe { CStr::from_char_ptr(bindings::ib_wc_status_msg(self.0.get())) };

        text.to_str().unwrap_or_default()
    }
}

/// A completion, to be given once to the queue that its request was posted on.
pub(crate) struct Completion<'a>(pub(super) &'a bindings::ib_wc);

impl Completion<'_> {
    fn id(&self) -> u64 {
        // SAFETY: Both members of the union are plain numbers.
        unsafe { self.0.__bindgen_anon_1.wr_id }
    }

    /// The queue's own part of the id, if the request was posted with `tag`.
    pub(super) fn own_id(&self, tag: Tag) -> Option<u32> {
        ((self.id() >> 32) as u32 == tag.0).then_some(self.id() as u32)
    }

    /// Whether it is of a receive.
    pub(crate) fn is_receive(&self) -> bool {
        (self.id() >> 32) & 1 != 0
    }

    /// The [key](super::QueuePair::key) of its queue pair, which may be gone.
    pub(crate) fn queue_pair(&self) -> usize {
        self.0.qp as usize
    }

    /// Whether the request succeeded.
    pub(crate) fn status(&self) -> Result<(), WcError> {
        const _: () = assert!(bindings::IB_WC_SUCCESS == 0);

        NonZeroU32::new(self.0.status).map_or(Ok(()), |status| Err(WcError(status)))
    }

    /// The value that came with a successful receive, if `flag` says that one did.
    pub(super) fn extra(&self, flag: bindings::ib_wc_flags) -> Option<u32> {
        // SAFETY: Both members of the union are plain numbers.
        (self.0.wc_flags as u32 & flag != 0).then_some(unsafe { self.0.ex.invalidate_rkey })
    }
}
