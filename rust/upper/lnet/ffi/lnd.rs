// SPDX-License-Identifier: GPL-2.0

//! Registration with LNet, and the calls that LNet then makes.

use super::{bindings, Envelope, Message, NetTunables, NiTunables, Starting};
use crate::{os::mem, proto::nid::Nid};
use core::{marker::PhantomData, ptr::NonNull};
use kernel::{
    error::{from_result, to_result},
    prelude::*,
    sync::{
        atomic::{Atomic, Full},
        Arc, Completion,
    },
};

/// A tunable of an interface.
#[derive(Clone, Copy)]
pub(crate) enum Key {
    PeercreditsHiw,
    ConcurrentSends,
    MapOnDemand,
    FmrPoolSize,
    FmrFlushTrigger,
    FmrCache,
    Ntx,
    ConnsPerPeer,
    Timeout,
    Tos,
}

impl Key {
    fn from_raw(raw: c_uint) -> Option<Self> {
        Some(match raw {
            bindings::O2IB_LNET_KEY_PEERCREDITS_HIW => Self::PeercreditsHiw,
            bindings::O2IB_LNET_KEY_CONCURRENT_SENDS => Self::ConcurrentSends,
            bindings::O2IB_LNET_KEY_MAP_ON_DEMAND => Self::MapOnDemand,
            bindings::O2IB_LNET_KEY_FMR_POOL_SIZE => Self::FmrPoolSize,
            bindings::O2IB_LNET_KEY_FMR_FLUSH_TRIGGER => Self::FmrFlushTrigger,
            bindings::O2IB_LNET_KEY_FMR_CACHE => Self::FmrCache,
            bindings::O2IB_LNET_KEY_NTX => Self::Ntx,
            bindings::O2IB_LNET_KEY_CONNS_PER_PEER => Self::ConnsPerPeer,
            bindings::O2IB_LNET_KEY_TIMEOUT => Self::Timeout,
            bindings::O2IB_LNET_KEY_TOS => Self::Tos,
            _ => return None,
        })
    }
}

/// A request from `lctl`.
pub(crate) enum Command<'a> {
    /// `peer_list`: give the NID and the reference count of the peer with this index.
    /// `lnetctl debug peer` sends it too, with the NID of a peer whose state is to be logged.
    GetPeer(usize, &'a mut u64, &'a mut u32),
    /// `conn_list`: give the peer's NID and the path MTU of the connection with this index.
    GetConn(usize, &'a mut u64, &'a mut u32),
    /// `disconnect`, perhaps of [`Nid::ANY`].
    Disconnect(Nid),
    /// `del_peer`, perhaps of [`Nid::ANY`].
    DeletePeer(Nid),
}

/// The driver of o2ib nets. Only `startup`, `control`, `send` and `receive` may sleep.
pub(crate) trait Lnd: Send + Sync + Sized + 'static {
    /// A running interface. Dropping it must lead to its [`Ni`](super::Ni) being dropped.
    type Interface: Send + Sync;
    /// The way of one message. It does not borrow its interface, which may stop as soon as that
    /// message is finalized.
    type Route;
    /// What LNet holds between [`Ni::parse`](super::Ni::parse) and [`receive`](Self::receive).
    type RxPrivate: Send;

    /// Starts an interface.
    fn startup(&self, ni: Starting<'_, Self>) -> Result<Self::Interface>;

    /// Serves `lctl`.
    fn control(interface: &Self::Interface, command: Command<'_>) -> Result;

    /// Finds the way to the next hop `to`.
    fn route(interface: &Self::Interface, to: Nid) -> Self::Route;

    /// Sends `message`, whose memory is still to be chosen.
    fn send(route: Self::Route, envelope: Envelope<'_>, message: Message);

    /// Receives into `message`, whose memory is the bytes wanted, or takes nothing.
    fn receive(private: KBox<Self::RxPrivate>, message: Option<Message>);

    /// See [`gpu_priority`](super::gpu_priority). LNet's net lock is held.
    fn gpu_priority(interface: &Self::Interface, gpu: u32) -> u32;

    /// The seconds that a message may take.
    fn timeout() -> u32;

    /// Fills in `net`, and returns the tunables that a request from `lnetctl` starts with.
    fn defaults(net: &mut NetTunables) -> NiTunables;

    /// The value to show for a tunable, if any. `backup` is for output that is to be imported.
    fn show(tunables: &NiTunables, key: Key, backup: bool) -> Option<i64>;

    /// Stores a tunable.
    fn store(tunables: &mut NiTunables, key: Key, value: i64) -> Result;
}

/// What `ni_data` points to.
struct Data<T: Lnd> {
    interface: T::Interface,
    released: Arc<Completion>,
}

/// The callbacks. In all of them, `data` must be what `startup` stored and `shutdown` has not had.
/// LNet calls `shutdown` only once it has no reference to the interface left.
struct Callbacks<T>(PhantomData<T>);

impl<T: Lnd> Callbacks<T> {
    const TABLE: bindings::o2ib_lnet_ops = bindings::o2ib_lnet_ops {
        startup: Some(Self::startup),
        shutdown: Some(Self::shutdown),
        ctl: Some(Self::ctl),
        send: Some(Self::send),
        recv: Some(Self::recv),
        gpu_priority: Some(Self::gpu_priority),
        timeout: Some(Self::timeout),
        defaults: Some(Self::defaults),
        get: Some(Self::get),
        set: Some(Self::set),
    };

    /// # Safety
    ///
    /// `data` must be valid for `'a`.
    unsafe fn interface<'a>(data: *mut c_void) -> &'a T::Interface {
        // SAFETY: As the caller promises.
        unsafe { &(*data.cast::<Data<T>>()).interface }
    }

    /// # Safety
    ///
    /// `context` must be the registered one, `ni` an interface that is starting, `data` writable.
    unsafe extern "C" fn startup(
        context: *mut c_void,
        ni: *mut bindings::lnet_ni,
        data: *mut *mut c_void,
    ) -> c_int {
        from_result(|| {
            let slot = mem::allocate(|| KBox::new_uninit(GFP_KERNEL))?;
            let released = mem::arc(Completion::new())?;
            let mut shared = false;

            // SAFETY: As the caller promises. The error path and `shutdown` wait for `released`.
            let (lnd, starting) = unsafe {
                (
                    &*context.cast::<T>(),
                    Starting::new(ni, &released, &mut shared),
                )
            };
            let interface = lnd.startup(starting).inspect_err(|_| {
                if shared {
                    released.wait_for_completion();
                }
            })?;

            if !shared {
                released.complete_all();
            }
            let slot = KBox::write(
                slot,
                Data::<T> {
                    interface,
                    released,
                },
            );
            // SAFETY: As the caller promises.
            unsafe { data.write(KBox::into_raw(slot).cast()) };
            Ok(0)
        })
    }

    /// # Safety
    ///
    /// `data` must be valid, and not be used again.
    unsafe extern "C" fn shutdown(data: *mut c_void) {
        // SAFETY: As the caller promises.
        let data = unsafe { KBox::from_raw(data.cast::<Data<T>>()) };
        let released = data.released.clone();

        drop(data);
        released.wait_for_completion();
    }

    /// # Safety
    ///
    /// `data` must be valid, and `query` the caller's alone.
    unsafe extern "C" fn ctl(
        data: *mut c_void,
        command: c_uint,
        query: *mut bindings::o2ib_lnet_query,
    ) -> c_int {
        // SAFETY: As the caller promises.
        let (interface, query) = unsafe { (Self::interface(data), &mut *query) };
        let bindings::o2ib_lnet_query { nid, count, mtu } = query;
        let command = match command {
            bindings::O2IB_LNET_GET_PEER => Command::GetPeer(*count as usize, nid, count),
            bindings::O2IB_LNET_GET_CONN => Command::GetConn(*count as usize, nid, mtu),
            bindings::O2IB_LNET_CLOSE_CONN => Command::Disconnect(Nid(*nid)),
            bindings::O2IB_LNET_DEL_PEER => Command::DeletePeer(Nid(*nid)),
            _ => return EINVAL.to_errno(),
        };

        from_result(|| T::control(interface, command).map(|()| 0))
    }

    /// # Safety
    ///
    /// `data` must be valid, and `msg` the message to send that `envelope` describes.
    unsafe extern "C" fn send(
        data: *mut c_void,
        msg: *mut bindings::lnet_msg,
        envelope: *const bindings::o2ib_lnet_envelope,
    ) {
        // SAFETY: As the caller promises.
        let (interface, raw) = unsafe { (Self::interface(data), &*envelope) };
        let Some(msg) = NonNull::new(msg) else { return };
        // SAFETY: The shim tells LNet that the message was taken.
        let message = unsafe { Message::from_raw(msg, raw.is_get && !raw.routed) };
        let envelope = Envelope {
            header: (!raw.large_nid).then_some(&raw.header),
            len: raw.len as usize,
            is_get: raw.is_get,
            routed: raw.routed,
        };

        T::send(T::route(interface, Nid(raw.to)), envelope, message);
    }

    /// # Safety
    ///
    /// `private` must be LNet's one return of what `Ni::parse` gave it. `msg` must be null, or a
    /// message to receive whose pages are `wanted`.
    unsafe extern "C" fn recv(
        private: *mut c_void,
        msg: *mut bindings::lnet_msg,
        wanted: *const bindings::o2ib_lnet_pages,
    ) {
        // SAFETY: As the caller promises.
        let private = unsafe { KBox::from_raw(private.cast()) };
        let message = NonNull::new(msg).and_then(|msg| {
            // SAFETY: As the caller promises. The shim tells LNet that the message was taken.
            unsafe { Message::from_raw(msg, false).with_pages(&*wanted) }
        });

        T::receive(private, message);
    }

    /// # Safety
    ///
    /// `data` must be valid.
    unsafe extern "C" fn gpu_priority(data: *mut c_void, gpu: c_uint) -> c_uint {
        // SAFETY: As the caller promises.
        T::gpu_priority(unsafe { Self::interface(data) }, gpu)
    }

    extern "C" fn timeout() -> c_uint {
        T::timeout()
    }

    /// # Safety
    ///
    /// Both must be initialized, and the caller's alone.
    unsafe extern "C" fn defaults(ni: *mut NiTunables, net: *mut NetTunables) {
        // SAFETY: As the caller promises.
        let (ni, net) = unsafe { (&mut *ni, &mut *net) };

        *ni = T::defaults(net);
    }

    /// # Safety
    ///
    /// `ni` must be readable, and `value` writable.
    unsafe extern "C" fn get(
        ni: *const NiTunables,
        key: c_uint,
        backup: bool,
        value: *mut i64,
    ) -> bool {
        // SAFETY: As the caller promises.
        let ni = unsafe { &*ni };
        let shown = Key::from_raw(key).and_then(|key| T::show(ni, key, backup));

        // SAFETY: As the caller promises.
        unsafe { value.write(shown.unwrap_or_default()) };
        shown.is_some()
    }

    /// # Safety
    ///
    /// `ni` must be initialized, and the caller's alone.
    unsafe extern "C" fn set(ni: *mut NiTunables, key: c_uint, value: i64) -> c_int {
        // SAFETY: As the caller promises.
        let ni = unsafe { &mut *ni };

        from_result(|| T::store(ni, Key::from_raw(key).ok_or(EINVAL)?, value).map(|()| 0))
    }
}

/// LNet asserts that a type of net has one driver.
static REGISTERED: Atomic<u32> = Atomic::new(0);

/// Makes `T` LNet's o2ib driver until it is dropped.
///
/// # Invariants
///
/// `_lnd` is the context that the shim has registered.
pub(crate) struct Registration<T: Lnd> {
    _lnd: Arc<T>,
}

impl<T: Lnd> Registration<T> {
    /// Registers `lnd`. Every interface pins the module, so none is up when the module exits.
    pub(crate) fn new(lnd: Arc<T>) -> Result<Self> {
        let table: &'static _ = &Callbacks::<T>::TABLE;
        let context = Arc::as_ptr(&lnd).cast_mut().cast();

        if REGISTERED.xchg(1, Full) != 0 {
            return Err(EBUSY);
        }
        // SAFETY: This is the only registration ever, and `drop` ends it before `lnd` is released.
        to_result(unsafe { bindings::o2ib_lnet_register(table, context) })?;
        // INVARIANT: It was just registered.
        Ok(Self { _lnd: lnd })
    }
}

impl<T: Lnd> Drop for Registration<T> {
    fn drop(&mut self) {
        // SAFETY: It is registered, by the type invariant. This waits for a running `startup`.
        unsafe { bindings::o2ib_lnet_unregister() };
    }
}
