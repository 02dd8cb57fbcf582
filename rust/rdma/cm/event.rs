// SPDX-License-Identifier: GPL-2.0

//! The events of a CM id.

use super::{super::context::Context, RawId};
use crate::bindings;
use core::slice;
use kernel::{prelude::*, sync::Arc};

/// How a request was rejected.
#[derive(Clone, Copy)]
pub(crate) enum Rejection<'a> {
    /// By the peer's driver, with this status and private data, which may be padded.
    Consumer(i32, &'a [u8]),
    /// By the peer's CM, which still holds an old connection with the same identifiers.
    StaleConnection,
    /// Because nothing listens on the port.
    NoListener,
    /// With this status: an InfiniBand reason, or on iWARP an error number.
    Other(i32),
}

/// An event of a CM id. The names are those of `enum rdma_cm_event_type`.
#[derive(Clone, Copy)]
pub(crate) enum Event<'a> {
    AddrResolved,
    AddrError,
    RouteResolved,
    RouteError,
    /// With the acceptor's private data on the active side, which may be padded.
    Established(&'a [u8]),
    Rejected(Rejection<'a>),
    Unreachable,
    ConnectError,
    Disconnected,
    /// The removal waits until the id is destroyed.
    DeviceRemoval,
    AddrChange,
    Other,
}

/// Is told of an id's events, one at a time.
pub(crate) trait EventHandler: Send + Sync + 'static {
    /// May sleep, but holds up other users of the CM. It must not use or drop the id.
    fn cm_event(this: &Arc<Self>, event: Event<'_>);
}

/// # Safety
///
/// Unless it is null, `data` must point to `len` bytes that are valid for `'a`.
unsafe fn bytes<'a>(data: *const c_void, len: u8) -> &'a [u8] {
    match data.is_null() {
        true => &[],
        // SAFETY: As the caller promises.
        false => unsafe { slice::from_raw_parts(data.cast(), len.into()) },
    }
}

/// The private data of a connect request, an establishment or a rejection.
///
/// # Safety
///
/// `event` must be from the CM, for a connected id.
pub(super) unsafe fn private_data(event: &bindings::rdma_cm_event) -> &[u8] {
    // SAFETY: Such an event uses this member of the union, and its data lasts as long as it does.
    unsafe {
        bytes(
            event.param.conn.private_data,
            event.param.conn.private_data_len,
        )
    }
}

/// # Safety
///
/// `event` must be a rejection that the CM is delivering for `id`.
unsafe fn rejection(id: RawId, event: &mut bindings::rdma_cm_event) -> Rejection<'_> {
    let (status, mut len) = (event.status, 0);
    // SAFETY: As the caller promises. The data is part of the event.
    let data = unsafe {
        match status == -bindings::ECONNRESET {
            // That is how siw reports a consumer's reject, and the core doesn't take it for one.
            true => private_data(event),
            false => bytes(
                bindings::rdma_consumer_reject_data(id, event, &mut len),
                len,
            ),
        }
    };
    let is = |reason: bindings::ib_cm_rej_reason| status == reason as c_int;

    if !data.is_empty() {
        Rejection::Consumer(status, data)
    } else if is(bindings::IB_CM_REJ_STALE_CONN) {
        Rejection::StaleConnection
    } else if is(bindings::IB_CM_REJ_INVALID_SERVICE_ID) || status == -bindings::ECONNREFUSED {
        Rejection::NoListener
    } else {
        Rejection::Other(status)
    }
}

/// The CM's handler for an id whose owner is a `T`. It never has the core destroy the id.
///
/// # Safety
///
/// Only the CM may call this, for an id whose context is a live `Context` of a `T`.
pub(super) unsafe extern "C" fn dispatch<T: EventHandler>(
    id: RawId,
    event: *mut bindings::rdma_cm_event,
) -> c_int {
    // SAFETY: As the caller promises.
    let (owner, raw) = unsafe { (Context::borrow::<T>((*id).context), &mut *event) };
    let event = match (raw.event, raw.status) {
        (bindings::RDMA_CM_EVENT_ADDR_RESOLVED, 0) => Event::AddrResolved,
        (bindings::RDMA_CM_EVENT_ROUTE_RESOLVED, 0) => Event::RouteResolved,
        (bindings::RDMA_CM_EVENT_ADDR_RESOLVED | bindings::RDMA_CM_EVENT_ADDR_ERROR, _) => {
            Event::AddrError
        }
        (bindings::RDMA_CM_EVENT_ROUTE_RESOLVED | bindings::RDMA_CM_EVENT_ROUTE_ERROR, _) => {
            Event::RouteError
        }
        (bindings::RDMA_CM_EVENT_ESTABLISHED, _) => {
            // SAFETY: The event is from the CM, and our ids are all connected ones.
            Event::Established(unsafe { private_data(raw) })
        }
        // SAFETY: It is a rejection, for this id.
        (bindings::RDMA_CM_EVENT_REJECTED, _) => Event::Rejected(unsafe { rejection(id, raw) }),
        (bindings::RDMA_CM_EVENT_UNREACHABLE, _) => Event::Unreachable,
        (bindings::RDMA_CM_EVENT_CONNECT_ERROR, _) => Event::ConnectError,
        (bindings::RDMA_CM_EVENT_DISCONNECTED, _) => Event::Disconnected,
        (bindings::RDMA_CM_EVENT_DEVICE_REMOVAL, _) => Event::DeviceRemoval,
        (bindings::RDMA_CM_EVENT_ADDR_CHANGE, _) => Event::AddrChange,
        _ => Event::Other,
    };

    T::cm_event(&owner, event);
    0
}
