// SPDX-License-Identifier: GPL-2.0

//! Network namespaces, IP interfaces, and notice of their changes.

use super::{fault, mem};
use crate::bindings;
use core::{fmt, net::Ipv4Addr, ptr::NonNull};
use kernel::{
    container_of,
    error::to_result,
    prelude::*,
    sync::{rcu, Arc},
    types::Opaque,
};

/// A counted reference to a network namespace.
#[derive(PartialEq)]
pub(crate) struct Namespace(NonNull<bindings::net>);

// SAFETY: A namespace may be used and released on any thread.
unsafe impl Send for Namespace {}
// SAFETY: Likewise.
unsafe impl Sync for Namespace {}

impl Namespace {
    /// The namespace of the current task, which must not be exiting.
    #[cfg(not(ko2iblnd_lnet))]
    pub(crate) fn current() -> Result<Self> {
        // SAFETY: A task keeps its own namespace alive.
        unsafe { Self::from_raw(bindings::current_net().cast()) }
    }

    /// Takes a reference to a `struct net`.
    ///
    /// # Safety
    ///
    /// `net` must be null or a live namespace.
    pub(crate) unsafe fn from_raw(net: *mut c_void) -> Result<Self> {
        let net = NonNull::new(net.cast()).ok_or(EINVAL)?;

        // SAFETY: It is live, as the caller promises.
        unsafe { bindings::get_net(net.as_ptr()) };
        Ok(Self(net))
    }

    /// The `struct net`.
    pub(crate) fn as_raw(&self) -> *mut bindings::net {
        self.0.as_ptr()
    }

    /// Looks at the interface `name`, as it is now. Addresses go to `each`, with their labels.
    fn inspect(&self, name: &Name, mut each: impl FnMut(Ipv4Addr, Name)) -> Option<Link> {
        let _rcu = rcu::read_lock();

        // SAFETY: The namespace is live and the name is a C string. The device, its IP state and
        // its addresses are freed only after an RCU grace period, and each is checked for null.
        unsafe {
            let dev = bindings::dev_get_by_name_rcu(self.as_raw(), name.device().0.as_ptr());
            let dev = NonNull::new(dev)?.as_ptr();

            if let Some(in_dev) = NonNull::new(bindings::in_dev_get_rcu(dev)) {
                let mut ifa = bindings::in_dev_first_ifa_rcu(in_dev.as_ptr());

                while !ifa.is_null() {
                    let label = Name::truncated(&(&raw const (*ifa).ifa_label).read_volatile());
                    each(Ipv4Addr::from_bits(u32::from_be((*ifa).ifa_local)), label);
                    ifa = bindings::in_dev_next_ifa_rcu(ifa);
                }
            }
            Some(Link {
                up: bindings::netif_running(dev)
                    && bindings::netif_oper_up(dev)
                    && bindings::netif_carrier_ok(dev),
                mtu: bindings::netdev_mtu(dev),
                has_address: false,
            })
        }
    }

    /// The first IPv4 address with the label `name`. Fails with `ENODEV` if there is no such
    /// interface, and with `ENOENT` if it has no such address.
    #[cfg(not(ko2iblnd_lnet))]
    pub(crate) fn address_of(&self, name: &Name) -> Result<Ipv4Addr> {
        let mut found = None;

        self.inspect(name, |addr, label| {
            found = found.or((label == *name).then_some(addr));
        })
        .ok_or(ENODEV)?;
        found.ok_or(ENOENT)
    }

    /// The state of the interface `name`, which should have `addr`.
    pub(crate) fn link(&self, name: &Name, addr: Ipv4Addr) -> Option<Link> {
        let mut has_address = false;
        let link = self.inspect(name, |other, _| has_address |= other == addr)?;

        Some(Link {
            has_address,
            ..link
        })
    }
}

impl Clone for Namespace {
    fn clone(&self) -> Self {
        // SAFETY: `self` keeps it alive.
        unsafe { bindings::get_net(self.as_raw()) };
        Self(self.0)
    }
}

impl Drop for Namespace {
    fn drop(&mut self) {
        // SAFETY: `self` owns a reference.
        unsafe { bindings::put_net(self.as_raw()) };
    }
}

/// The state of an interface.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct Link {
    /// It is up, and has a carrier.
    pub(crate) up: bool,
    /// It has the address asked about.
    pub(crate) has_address: bool,
    /// Its MTU.
    pub(crate) mtu: u32,
}

/// The name of an interface, or the label of an address such as `ib0:1`.
///
/// # Invariants
///
/// The last byte is zero, and so is every byte after the first zero.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Name([u8; Self::SIZE]);

impl Name {
    const SIZE: usize = 16;

    /// Returns `None` if `name` is too long to be one.
    pub(crate) fn new(name: &[u8]) -> Option<Self> {
        (name.len() < Self::SIZE).then(|| Self::truncated(name))
    }

    fn truncated(name: &[u8]) -> Self {
        let mut bytes = [0; Self::SIZE];
        let text = name.iter().take_while(|&&c| c != 0).take(Self::SIZE - 1);

        bytes.iter_mut().zip(text).for_each(|(to, &c)| *to = c);
        // INVARIANT: At most `SIZE - 1` bytes were set, none of them zero.
        Self(bytes)
    }

    fn device(&self) -> Self {
        Self::truncated(self.0.split(|&c| c == b':').next().unwrap_or_default())
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = self.0.split(|&c| c == 0).next().unwrap_or_default();

        text.escape_ascii().fmt(f)
    }
}

/// Is told that some interface or address has changed.
pub(crate) trait Observer: Send + Sync + 'static {
    /// Runs under the RTNL lock, so it should only queue work.
    fn network_changed(this: &Arc<Self>);
}

/// One of the kernel's notifier chains.
struct Chain {
    register: unsafe extern "C" fn(*mut bindings::notifier_block) -> c_int,
    unregister: unsafe extern "C" fn(*mut bindings::notifier_block) -> c_int,
}

struct Block<T> {
    raw: Opaque<bindings::notifier_block>,
    observer: Arc<T>,
}

/// # Invariants
///
/// `block.raw` is on the chain that `unregister` takes it off.
struct Notifier<T> {
    block: Pin<KBox<Block<T>>>,
    unregister: unsafe extern "C" fn(*mut bindings::notifier_block) -> c_int,
}

impl<T: Observer> Notifier<T> {
    fn new(chain: Chain, observer: Arc<T>) -> Result<Self> {
        let raw = Opaque::new(bindings::notifier_block {
            notifier_call: Some(Self::call),
            ..Default::default()
        });
        let block = mem::allocate(|| KBox::pin(Block { raw, observer }, GFP_KERNEL))?;

        fault::check(ENOMEM)?;
        // SAFETY: The block is pinned, and `drop` takes it off the chain before it is freed.
        to_result(unsafe { (chain.register)(block.raw.get()) })?;
        // INVARIANT: It was just registered.
        Ok(Self {
            block,
            unregister: chain.unregister,
        })
    }

    /// # Safety
    ///
    /// `raw` must be the field of a live `Block<T>`.
    unsafe extern "C" fn call(
        raw: *mut bindings::notifier_block,
        _event: c_ulong,
        _data: *mut c_void,
    ) -> c_int {
        // SAFETY: As the caller promises.
        let block = unsafe { &*container_of!(Opaque::cast_from(raw), Block<T>, raw) };

        T::network_changed(&block.observer);
        0
    }
}

impl<T> Drop for Notifier<T> {
    fn drop(&mut self) {
        // SAFETY: It is on that chain, by the type invariant. No call follows this one's return.
        unsafe { (self.unregister)(self.block.raw.get()) };
    }
}

/// Tells an [`Observer`] of changes until it is dropped. Both take the RTNL lock.
pub(crate) struct Subscription<T> {
    _notifiers: [Notifier<T>; 2],
}

// SAFETY: Notifiers may be unregistered on any thread, and the observer is `Send` and `Sync`.
unsafe impl<T: Observer> Send for Subscription<T> {}
// SAFETY: It has no methods.
unsafe impl<T: Observer> Sync for Subscription<T> {}

impl<T: Observer> Subscription<T> {
    /// Subscribes `observer`.
    pub(crate) fn new(observer: &Arc<T>) -> Result<Self> {
        let links = Chain {
            register: bindings::register_netdevice_notifier,
            unregister: bindings::unregister_netdevice_notifier,
        };
        let addresses = Chain {
            register: bindings::register_inetaddr_notifier,
            unregister: bindings::unregister_inetaddr_notifier,
        };

        Ok(Self {
            _notifiers: [
                Notifier::new(links, observer.clone())?,
                Notifier::new(addresses, observer.clone())?,
            ],
        })
    }
}
