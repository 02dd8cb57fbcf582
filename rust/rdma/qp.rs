// SPDX-License-Identifier: GPL-2.0

//! Reliable-connection queue pairs.

use super::{
    buffer::RecvBuffer,
    cm::{Id, IdCore},
    context::Context,
    cq::{Completion, Cq},
    device::Pd,
    recv::{Posted, Srq},
    requests::{Chain, QpCaps},
    send::{Ring, SendQueue, SendStatus},
};
use crate::{bindings, os::mem};
use core::ptr::{self, NonNull};
use kernel::{error::to_result, prelude::*, sync::Arc};

/// What a queue pair reports outside its completions.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum QpEvent {
    /// A packet arrived before the handshake's last one.
    Traffic,
    /// It has gone to the error state, and takes no more from its shared receive queue.
    LastReceive,
    /// It has broken.
    Error,
}

/// Is told of a queue pair's events.
pub(crate) trait QpHandler: Send + Sync + 'static {
    /// May run in an interrupt, so it should only take note and queue work.
    fn qp_event(this: &Arc<Self>, event: QpEvent);
}

/// Where a queue pair's receive buffers come from.
pub(crate) enum Receives<R> {
    /// A queue of its own, of this depth.
    Own(u32),
    /// A shared queue.
    Shared(Arc<Srq<R>>),
}

/// What to make a queue pair of.
pub(crate) struct QpSpec<'a, R> {
    /// Its domain.
    pub(crate) pd: &'a Arc<Pd>,
    /// Takes all its completions. It needs room for every request of both queues.
    pub(crate) cq: &'a Arc<Cq>,
    /// The depth of its send queue.
    pub(crate) sends: u32,
    /// The gather entries of a request.
    pub(crate) sges: u32,
    /// The bytes of an inline send. The device may grant fewer.
    pub(crate) inline: u32,
    /// Whether every request completes, and not only those that are signalled.
    pub(crate) signal_all: bool,
    /// Its receive queue.
    pub(crate) receives: Receives<R>,
}

/// # Invariants
///
/// `raw` is the queue pair of `id`, and was made of the other fields.
struct Handle<R> {
    raw: NonNull<bindings::ib_qp>,
    id: Arc<IdCore>,
    _context: Context,
    _srq: Option<Arc<Srq<R>>>,
    _cq: Arc<Cq>,
    _pd: Arc<Pd>,
}

// SAFETY: Verbs may be called on any thread, and the other fields are `Send` if `R` is.
unsafe impl<R: Send> Send for Handle<R> {}

impl<R> Drop for Handle<R> {
    fn drop(&mut self) {
        // The id points to the queue pair, and on iWARP holds a reference that this would await.
        self.id.destroy();
        // SAFETY: The queue pair is live, and nothing refers to it any more. Once this returns, the
        // device uses none of its requests' memory, and no event follows.
        unsafe { bindings::ib_destroy_qp(self.raw.as_ptr()) };
    }
}

/// A queue pair, with the cookies `S` of its sends and `R` of its receives.
///
/// Dropping it destroys its CM id too, so that must not be done in the id's own handler.
///
/// # Examples
///
/// ```
/// use crate::{
///     os::time::Time,
///     rdma::{Completion, QueuePair, RecvBuffer, SendBuffer, SendStatus},
/// };
///
/// type Qp = QueuePair<SendBuffer, RecvBuffer>;
///
/// /// The buffer is its own cookie, so nobody can change or free it while the device reads it.
/// fn send(qp: &mut Qp, buffer: SendBuffer, len: usize) -> Result {
///     let mut sends = qp.sends();
///
///     sends
///         .add(buffer, Time::now(), |buffer, wrs| wrs.send(buffer, len, None))
///         .map_err(|_buffer| EBUSY)?;
///     sends.signal();
///     sends.post_send()
/// }
///
/// fn sent(qp: &mut Qp, completion: Completion<'_>) -> Option<(SendBuffer, SendStatus)> {
///     qp.sends().complete(completion);
///     qp.sends().collect()
/// }
/// ```
pub(crate) struct QueuePair<S, R> {
    // Dropped first, so that the device has let go before the cookies do.
    handle: Handle<R>,
    sends: Ring<S>,
    receives: Option<Posted<R>>,
}

impl<S: 'static, R: AsMut<RecvBuffer> + Unpin + 'static> QueuePair<S, R> {
    /// Creates the queue pair of `id`. It holds `handler` until it is dropped. Fails with `EINVAL`
    /// unless the parts are all of one device.
    #[inline(never)] // The attributes take much stack.
    pub(crate) fn new<T: QpHandler>(id: &Id, spec: QpSpec<'_, R>, handler: Arc<T>) -> Result<Self> {
        let (srq, receives) = match spec.receives {
            Receives::Own(depth) => (None, Some((depth, Posted::new(spec.pd, depth)?))),
            Receives::Shared(srq) => (Some(srq), None),
        };

        // The core checks only the domain against the id. The provider would take another's queue
        // for one of its own.
        let device = spec.pd.device();
        if spec.cq.device != *device || srq.as_ref().is_some_and(|srq| !srq.is_on(device)) {
            return Err(EINVAL);
        }

        let context = Context::new(handler);
        let mut attr = bindings::ib_qp_init_attr {
            event_handler: Some(event::<T>),
            qp_context: context.as_raw(),
            send_cq: spec.cq.as_raw(),
            recv_cq: spec.cq.as_raw(),
            srq: srq.as_ref().map_or(ptr::null_mut(), |srq| srq.as_raw()),
            cap: bindings::ib_qp_cap {
                max_send_wr: spec.sends,
                max_recv_wr: receives.as_ref().map_or(0, |(depth, _)| *depth),
                max_send_sge: spec.sges,
                max_recv_sge: receives.is_some().into(),
                max_inline_data: spec.inline,
                ..Default::default()
            },
            sq_sig_type: bindings::IB_SIGNAL_REQ_WR,
            qp_type: bindings::IB_QPT_RC,
            ..Default::default()
        };

        let (raw, port) = id.core.with(|id| {
            // SAFETY: The id is live, and only calls under its lock change its queue pair.
            if !unsafe { (*id).qp }.is_null() {
                return Err(EBUSY);
            }
            mem::allocate(|| {
                // SAFETY: The id is live, and `Handle` keeps all that `attr` names.
                to_result(unsafe { bindings::rdma_create_qp(id, spec.pd.as_raw(), &mut attr) })
            })?;
            // SAFETY: The id is live.
            unsafe { Ok((NonNull::new((*id).qp).ok_or(EINVAL)?, (*id).port_num)) }
        })?;
        // INVARIANT: It was just created so.
        let handle = Handle {
            raw,
            id: id.core.clone(),
            _context: context,
            _srq: srq,
            _cq: spec.cq.clone(),
            _pd: spec.pd.clone(),
        };

        // A provider may succeed and grant less. More would not fit the completion queue.
        let caps = QpCaps {
            depth: spec.sends.min(attr.cap.max_send_wr),
            sges: spec.sges.min(attr.cap.max_send_sge),
            inline: spec.inline.min(attr.cap.max_inline_data),
            signal_all: spec.signal_all,
            quirks: device.quirks(port),
        };
        // SAFETY: The queue pair is in that domain. Only `destroy` parts the two, and it posts
        // nothing afterwards.
        let chain = unsafe { Chain::new(raw, spec.pd, caps) }?;
        Ok(Self {
            sends: Ring::new(chain)?,
            handle,
            receives: receives.map(|(_, posted)| posted),
        })
    }

    /// What its [completions](Completion::queue_pair) name it by.
    pub(crate) fn key(&self) -> usize {
        self.handle.raw.as_ptr() as usize
    }

    /// Its send queue.
    pub(crate) fn sends(&mut self) -> SendQueue<'_, S> {
        SendQueue(&mut self.sends)
    }

    /// Posts `cookies` on its own receive queue. Those that are refused are dropped.
    pub(crate) fn post_receives(&mut self, cookies: impl Iterator<Item = R>) -> Result {
        let raw = self.handle.raw.as_ptr();
        // SAFETY: The queue pair is live, and `Posted` gives valid requests for buffers it keeps.
        let verb = |wr, bad| unsafe { bindings::ib_post_recv(raw, wr, bad) };

        self.receives.as_mut().ok_or(EINVAL)?.post(cookies, verb)
    }

    /// Whether its own receive queue holds any cookie.
    pub(crate) fn has_receives(&self) -> bool {
        self.receives
            .as_ref()
            .is_some_and(|posted| posted.count() > 0)
    }

    /// Hands back the cookie of `completion`, if it is from its own receive queue.
    pub(crate) fn complete_receive(&mut self, completion: Completion<'_>) -> Option<R> {
        self.receives.as_mut()?.complete(completion)
    }

    /// Destroys it and its CM id, and then hands back the cookie of every send that is left.
    #[inline(never)]
    pub(crate) fn destroy(self, each: impl FnMut(S, SendStatus)) {
        drop(self.handle);
        self.sends.abandon(each);
    }
}

/// # Safety
///
/// `event` must be valid, and `context` from a live `Context` of a `T`.
unsafe extern "C" fn event<T: QpHandler>(event: *mut bindings::ib_event, context: *mut c_void) {
    // SAFETY: As the caller promises.
    let (event, handler) = unsafe { ((*event).event, Context::borrow(context)) };
    let event = match event {
        bindings::IB_EVENT_COMM_EST => QpEvent::Traffic,
        bindings::IB_EVENT_QP_LAST_WQE_REACHED => QpEvent::LastReceive,
        bindings::IB_EVENT_QP_FATAL
        | bindings::IB_EVENT_QP_REQ_ERR
        | bindings::IB_EVENT_QP_ACCESS_ERR => QpEvent::Error,
        _ => return,
    };

    T::qp_event(&*handler, event);
}
