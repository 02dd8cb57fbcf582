// SPDX-License-Identifier: GPL-2.0

//! Listeners, and the requests that they get.

use super::{
    super::{
        context::Context,
        device::{Client, Device},
    },
    event::{self, EventHandler},
    Id, IdCore, Live, RawId, SockAddr,
};
use crate::{bindings, os::net::Namespace};
use core::{cell::Cell, net::SocketAddrV4, ptr::NonNull};
use kernel::{prelude::*, sync::Arc};

/// Is told of a listener's requests, one at a time. Its other events go to [`EventHandler`].
pub(crate) trait RequestHandler: EventHandler {
    /// May sleep, but holds up other requests. One that is just dropped is rejected.
    fn connect_request(this: &Arc<Self>, request: ConnectRequest<'_>);
}

/// A request for a connection. It exists only inside its handler.
///
/// # Invariants
///
/// `id` is the request's new id, whose handler lock is held. The core destroys it after the handler
/// unless `adopted` is set.
pub(crate) struct ConnectRequest<'a> {
    id: NonNull<bindings::rdma_cm_id>,
    private_data: &'a [u8],
    adopted: &'a Cell<bool>,
}

/// What adopting a request needs, so that doing it can't fail.
pub(crate) struct Adoption(Arc<IdCore>);

/// # Safety
///
/// `id` must be live.
pub(super) unsafe fn reject(id: RawId, data: &[u8]) -> c_int {
    let len = u8::try_from(data.len()).unwrap_or(u8::MAX);
    let reason = bindings::IB_CM_REJ_CONSUMER_DEFINED as u8;

    // SAFETY: The id is live, and so are `len` bytes of data, which are copied.
    unsafe { bindings::rdma_reject(id, data.as_ptr().cast(), len, reason) }
}

impl<'a> ConnectRequest<'a> {
    /// What the requester's driver says. It may be padded.
    pub(crate) fn private_data(&self) -> &'a [u8] {
        self.private_data
    }

    /// Where it comes from.
    pub(crate) fn source(&self) -> SocketAddrV4 {
        // SAFETY: The id is live. The field is large and aligned enough, any bytes are a valid
        // `SockAddr`, and a listener on an IPv4 address gets only IPv4 requests.
        let source = unsafe {
            (&raw const (*self.id.as_ptr()).route.addr.dst_addr)
                .cast::<SockAddr>()
                .read()
        };

        SocketAddrV4::new(source.addr.into(), u16::from_be_bytes(source.port))
    }

    /// Whether it arrived on `device`.
    pub(crate) fn is_on(&self, device: &Device) -> bool {
        // SAFETY: The id is live.
        unsafe { (*self.id.as_ptr()).device == device.as_raw() }
    }

    /// Rejects it.
    pub(crate) fn reject(self, private_data: &[u8]) {
        // SAFETY: The id is live. If this fails, destroying the id still rejects it.
        unsafe { reject(self.id.as_ptr(), private_data) };
    }

    /// Allocates what [`adopt`](Self::adopt) needs.
    pub(crate) fn prepare(&self) -> Result<Adoption> {
        IdCore::new().map(Adoption)
    }

    /// Makes `owner` the owner of the request's id, which it then accepts or rejects. The id must
    /// be handed to another thread for that: using or dropping it waits for this handler.
    pub(crate) fn adopt<T: EventHandler>(self, Adoption(core): Adoption, owner: Arc<T>) -> Id {
        let context = Context::new(owner);

        // SAFETY: The handler lock is held, so no event sees one of the two without the other.
        unsafe {
            (*self.id.as_ptr()).context = context.as_raw();
            (*self.id.as_ptr()).event_handler = Some(event::dispatch::<T>);
        }
        self.adopted.set(true);

        // Nobody else knows this lock yet. Trying it keeps lockdep from ordering it after the
        // handler lock, which is otherwise taken inside it.
        if let Some(mut live) = core.live.try_lock() {
            // INVARIANT: The id has that context, and is ours to destroy from now on.
            *live = Some(Live {
                raw: self.id,
                _context: context,
            });
        }
        Id { core }
    }
}

/// # Safety
///
/// Only the CM may call this, for a listener whose context is a live `Context` of a `T`.
unsafe extern "C" fn dispatch<T: RequestHandler>(
    id: RawId,
    event: *mut bindings::rdma_cm_event,
) -> c_int {
    // SAFETY: The event is valid.
    let is_request = unsafe { (*event).event } == bindings::RDMA_CM_EVENT_CONNECT_REQUEST;
    let Some(new_id) = NonNull::new(id).filter(|_| is_request) else {
        // SAFETY: As the caller promises.
        return unsafe { event::dispatch::<T>(id, event) };
    };

    let adopted = Cell::new(false);
    // SAFETY: The new id has the listener's context, and the listener's handler lock is held too.
    let (owner, private_data) = unsafe {
        (
            Context::borrow::<T>((*id).context),
            event::private_data(&*event),
        )
    };
    // INVARIANT: That is how the CM delivers a request, and what the result below tells it.
    let request = ConnectRequest {
        id: new_id,
        private_data,
        adopted: &adopted,
    };

    T::connect_request(&owner, request);
    if adopted.get() {
        0
    } else {
        -bindings::ECONNREFUSED
    }
}

/// An id that is bound to one address, and may listen there. Like an [`Id`], it must not be dropped
/// in its own handler.
///
/// # Examples
///
/// ```
/// use crate::{
///     os::net::Namespace,
///     rdma::{ConnectRequest, Event, EventHandler, Listener, RequestHandler},
/// };
/// use kernel::sync::Arc;
///
/// struct Closed;
///
/// impl EventHandler for Closed {
///     fn cm_event(_this: &Arc<Self>, _event: Event<'_>) {}
/// }
///
/// impl RequestHandler for Closed {
///     fn connect_request(_this: &Arc<Self>, request: ConnectRequest<'_>) {
///         request.reject(b"closed");
///     }
/// }
///
/// let local = core::net::SocketAddrV4::new([192, 0, 2, 1].into(), 987);
/// let listener = Listener::bind(&Namespace::current()?, local, Arc::new(Closed, GFP_KERNEL)?)?;
/// listener.listen(16)?;
/// ```
pub(crate) struct Listener(Id);

impl Listener {
    /// Binds to `local`. It holds `handler` until it is dropped.
    pub(crate) fn bind<T: RequestHandler>(
        namespace: &Namespace,
        local: SocketAddrV4,
        handler: Arc<T>,
    ) -> Result<Self> {
        // SAFETY: That is the function for a `T`. It returns an error only for a request's new id.
        let id = unsafe { Id::create(namespace, Some(dispatch::<T>), Context::new(handler)) }?;

        id.bind(local, false)?;
        Ok(Self(id))
    }

    /// The device and the port that have its address.
    pub(crate) fn device(&self, client: &Client) -> Result<(Device, u32)> {
        self.0.device(client)
    }

    /// Starts to take requests.
    pub(crate) fn listen(&self, backlog: u16) -> Result {
        self.0
            // SAFETY: The id is live.
            .call(|id| unsafe { bindings::rdma_listen(id, backlog.into()) })
    }
}
