// SPDX-License-Identifier: GPL-2.0

//! Connection management, over IPv4.
//!
//! An id has one owner from birth: [`Id::new`] takes it, and [`ConnectRequest::adopt`] is the only
//! way to keep the id of a request. No handler can have the core destroy an id that has an owner.

mod event;
mod listen;

pub(crate) use event::{Event, EventHandler, Rejection};
pub(crate) use listen::{Adoption, ConnectRequest, Listener, RequestHandler};

use super::{
    context::Context,
    device::{created, Client, Device},
};
use crate::{
    bindings,
    os::{mem, net::Namespace},
};
use core::{
    net::SocketAddrV4,
    ptr::{self, NonNull},
};
use kernel::{
    error::to_result,
    new_mutex,
    prelude::*,
    sync::{Arc, Mutex},
};

type RawId = *mut bindings::rdma_cm_id;

/// A `struct sockaddr_in`.
#[repr(C, align(8))]
struct SockAddr {
    family: u16,
    port: [u8; 2],
    addr: [u8; 4],
    zero: [u8; 8],
}

impl SockAddr {
    fn new(addr: SocketAddrV4) -> Self {
        Self {
            family: kernel::bindings::AF_INET as u16,
            port: addr.port().to_be_bytes(),
            addr: addr.ip().octets(),
            zero: [0; 8],
        }
    }

    fn as_raw(&mut self) -> *mut bindings::sockaddr {
        ptr::from_mut(self).cast()
    }
}

/// # Invariants
///
/// `raw` is an id whose context is `_context`.
struct Live {
    raw: NonNull<bindings::rdma_cm_id>,
    _context: Context,
}

// SAFETY: An id may be used and destroyed on any thread.
unsafe impl Send for Live {}

impl Drop for Live {
    fn drop(&mut self) {
        // SAFETY: The id is live, and ours to destroy. No event follows this call's return.
        unsafe { bindings::rdma_destroy_id(self.raw.as_ptr()) };
    }
}

/// An id, shared with its queue pair so that either can destroy it. The queue pair of a live id is
/// therefore live.
#[pin_data]
pub(super) struct IdCore {
    #[pin]
    live: Mutex<Option<Live>>,
}

impl IdCore {
    fn new() -> Result<Arc<Self>> {
        mem::arc(pin_init!(Self { live <- new_mutex!(None) }))
    }

    /// Runs `call` on the id, which stays live meanwhile.
    pub(super) fn with<T>(&self, call: impl FnOnce(RawId) -> Result<T>) -> Result<T> {
        let live = self.live.lock();
        let gone = || Error::from_errno(-bindings::ENOTCONN);

        call(live.as_ref().ok_or_else(gone)?.raw.as_ptr())
    }

    pub(super) fn destroy(&self) {
        // Under the lock, so that a second caller too returns only once the id is gone.
        *self.live.lock() = None;
    }
}

/// What one side tells the other's transport when connecting.
pub(crate) struct ConnParams<'a> {
    /// For the peer's driver.
    pub(crate) private_data: &'a [u8],
    /// How often an unacknowledged packet is sent again, up to 7.
    pub(crate) retry_count: u8,
    /// How often the *peer* sends again when we have no buffer; 7 means for ever.
    pub(crate) rnr_retry_count: u8,
    /// How many reads and atomic operations may be outstanding.
    pub(crate) atomics: u8,
}

impl ConnParams<'_> {
    fn to_raw(&self) -> Result<bindings::rdma_conn_param> {
        Ok(bindings::rdma_conn_param {
            private_data: self.private_data.as_ptr().cast(),
            private_data_len: self.private_data.len().try_into()?,
            responder_resources: self.atomics,
            initiator_depth: self.atomics,
            flow_control: 1,
            retry_count: self.retry_count,
            rnr_retry_count: self.rnr_retry_count,
            ..Default::default()
        })
    }
}

/// The CM id of a connection.
///
/// Every method may sleep. Neither they nor `drop` may be called in the id's own handler, or under
/// a lock that the handler takes: they wait for it.
///
/// # Examples
///
/// ```
/// use crate::{
///     os::net::Namespace,
///     rdma::{Event, EventHandler, Id},
/// };
/// use core::net::SocketAddrV4;
/// use kernel::sync::{Arc, Completion};
///
/// struct Resolver(Arc<Completion>);
///
/// impl EventHandler for Resolver {
///     fn cm_event(this: &Arc<Self>, _event: Event<'_>) {
///         // The id is not used here, but by the thread that owns it.
///         this.0.complete_all();
///     }
/// }
///
/// fn resolve(resolver: &Arc<Resolver>, peer: SocketAddrV4) -> Result<Id> {
///     let id = Id::new(&Namespace::current()?, resolver.clone())?;
///
///     id.resolve_addr(peer, 5000)?;
///     resolver.0.wait_for_completion();
///     Ok(id)
/// }
/// ```
pub(crate) struct Id {
    pub(super) core: Arc<IdCore>,
}

impl Id {
    /// Creates an id in `namespace`. It holds `handler` until it is destroyed.
    pub(crate) fn new<T: EventHandler>(namespace: &Namespace, handler: Arc<T>) -> Result<Self> {
        // SAFETY: That is the function for a `T`.
        unsafe { Self::create(namespace, Some(event::dispatch::<T>), Context::new(handler)) }
    }

    /// # Safety
    ///
    /// `handler` must take `context`, and return 0 for every event of this id.
    unsafe fn create(
        namespace: &Namespace,
        handler: bindings::rdma_cm_event_handler,
        context: Context,
    ) -> Result<Self> {
        let core = IdCore::new()?;
        // SAFETY: The namespace is live, and the context outlives the id.
        let raw = created(|| unsafe {
            bindings::rdma_create_id(namespace.as_raw(), handler, context.as_raw())
        })?;

        // INVARIANT: It was just created so.
        *core.live.lock() = Some(Live {
            raw,
            _context: context,
        });
        Ok(Self { core })
    }

    /// Runs a CM function that returns an error number.
    #[cfg_attr(ko2iblnd_test, track_caller)]
    fn call(&self, function: impl FnOnce(RawId) -> c_int) -> Result {
        mem::allocate(|| self.core.with(|id| to_result(function(id))))
    }

    /// Binds to `local`, and so to its device. Port 0 takes any; with `reuse`, other ids that don't
    /// listen may share the port.
    pub(crate) fn bind(&self, local: SocketAddrV4, reuse: bool) -> Result {
        if reuse {
            // SAFETY: The id is live.
            self.call(|id| unsafe { bindings::rdma_set_reuseaddr(id, 1) })?;
        }
        // SAFETY: The id is live, and the address is valid.
        self.call(|id| unsafe { bindings::rdma_bind_addr(id, SockAddr::new(local).as_raw()) })
    }

    /// Whether `error`, from binding, listening or connecting, means that another port may do.
    ///
    /// `EADDRNOTAVAIL` has two meanings: no interface has the address, or somebody has the port on
    /// every address (`cma_check_port`). Only a look at the interfaces tells them apart.
    pub(crate) fn may_lack_port(error: Error) -> bool {
        [bindings::EADDRINUSE, bindings::EADDRNOTAVAIL].contains(&-error.to_errno())
    }

    /// Starts to resolve `remote`, from the address that the id is bound to.
    pub(crate) fn resolve_addr(&self, remote: SocketAddrV4, timeout_ms: u64) -> Result {
        let (mut remote, timeout) = (SockAddr::new(remote), timeout_ms.try_into()?);

        // SAFETY: The id is live, the address is valid, and a bound id needs no source.
        self.call(|id| unsafe {
            bindings::rdma_resolve_addr(id, ptr::null_mut(), remote.as_raw(), timeout)
        })
    }

    /// Starts to resolve the route, for the type of service `tos`.
    pub(crate) fn resolve_route(&self, tos: Option<u8>, timeout_ms: u64) -> Result {
        let timeout = timeout_ms.try_into()?;

        // SAFETY: The id is live.
        self.call(|id| unsafe {
            if let Some(tos) = tos {
                bindings::rdma_set_service_type(id, tos.into());
            }
            bindings::rdma_resolve_route(id, timeout)
        })
    }

    /// The device and the port that it is bound to.
    pub(crate) fn device(&self, client: &Client) -> Result<(Device, u32)> {
        let (raw, port) = self
            .core
            // SAFETY: The id is live.
            .with(|id| Ok(unsafe { ((*id).device, (*id).port_num) }))?;

        Ok((client.find(raw).ok_or(ENODEV)?, port))
    }

    /// Overrides the path's MTU if `mtu` is given. Returns the MTU, or 0 if the transport has no
    /// paths. For a passive id, or once the route is resolved.
    pub(crate) fn path_mtu(&self, mtu: Option<u16>) -> Result<u32> {
        self.core.with(|id| {
            // SAFETY: The id is live. The CM sets its path under the handler lock, and otherwise
            // only reads it, in calls that need our lock or the handler's.
            unsafe {
                bindings::rdma_lock_handler(id);
                let bytes = (*id).route.path_rec.as_mut().map_or(0, |path| {
                    if let Some(mtu) = mtu {
                        path.mtu = bindings::ib_mtu_int_to_enum(mtu.into()) as u8;
                    }
                    bindings::ib_mtu_enum_to_int(path.mtu.into())
                });
                bindings::rdma_unlock_handler(id);
                Ok(bytes.try_into().unwrap_or(0))
            }
        })
    }

    /// Sets how long a peer waits when we have no buffer, as an InfiniBand RNR timer code.
    pub(crate) fn set_rnr_timer(&self, code: u8) -> Result {
        // SAFETY: The id is live.
        self.call(|id| unsafe { bindings::rdma_set_min_rnr_timer(id, code & 0x1f) })
    }

    /// Sends the request. The id must have a queue pair.
    pub(crate) fn connect(&self, params: &ConnParams<'_>) -> Result {
        let mut params = params.to_raw()?;

        // SAFETY: The id is live, and so is the private data, which is copied.
        self.call(|id| unsafe { bindings::rdma_connect(id, &mut params) })
    }

    /// Accepts an adopted request. The id must have a queue pair.
    pub(crate) fn accept(&self, params: &ConnParams<'_>) -> Result {
        let mut params = params.to_raw()?;

        // SAFETY: The id is live, and so is the private data. The call needs the handler lock.
        self.call(|id| unsafe {
            bindings::rdma_lock_handler(id);
            let status = bindings::rdma_accept(id, &mut params);
            bindings::rdma_unlock_handler(id);
            status
        })
    }

    /// Rejects an adopted request.
    pub(crate) fn reject(&self, private_data: &[u8]) -> Result {
        // SAFETY: The id is live.
        self.call(|id| unsafe { listen::reject(id, private_data) })
    }

    /// Tells the CM that traffic has arrived, so that the handshake is complete.
    pub(crate) fn notify_traffic(&self) -> Result {
        // SAFETY: The id is live.
        self.call(|id| unsafe { bindings::rdma_notify(id, bindings::IB_EVENT_COMM_EST) })
    }

    /// Tells the peer, if there is one, that the connection is over.
    pub(crate) fn disconnect(&self) -> Result {
        // SAFETY: The id is live.
        self.call(|id| unsafe { bindings::rdma_disconnect(id) })
    }

    /// Moves its queue pair to the error state, which flushes every request.
    pub(crate) fn flush(&self) -> Result {
        let mut attr = bindings::ib_qp_attr {
            qp_state: bindings::IB_QPS_ERR,
            ..Default::default()
        };

        // SAFETY: The id is live, and therefore its queue pair if it has one.
        self.call(|id| match NonNull::new(unsafe { (*id).qp }) {
            // SAFETY: Likewise.
            Some(qp) => unsafe {
                bindings::ib_modify_qp(qp.as_ptr(), &mut attr, bindings::IB_QP_STATE as c_int)
            },
            None => 0,
        })
    }
}

impl Drop for Id {
    fn drop(&mut self) {
        self.core.destroy();
    }
}
