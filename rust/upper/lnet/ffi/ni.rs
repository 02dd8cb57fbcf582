// SPDX-License-Identifier: GPL-2.0

//! LNet's network interfaces.

use super::{bindings, Lnd, NetTunables, NiTunables, Partition};
use crate::{
    os::net::Namespace,
    proto::{nid::Nid, wire::LnetHeader},
};
use core::{marker::PhantomData, net::Ipv4Addr, ptr};
use kernel::{
    error::to_result,
    prelude::*,
    sync::{Arc, Completion},
};

/// What the administrator asked of an interface.
pub(crate) struct Config<'a> {
    /// The network namespace.
    pub(crate) namespace: Namespace,
    /// The IP interface or address label, if one was named.
    pub(crate) name: Option<&'a [u8]>,
    /// The NID, with the address 0 if none was given. `None` if it has no 64-bit form.
    pub(crate) nid: Option<Nid>,
    /// The interface's tunables, if any were given.
    pub(crate) ni: Option<NiTunables>,
    /// The net's tunables.
    pub(crate) net: NetTunables,
}

/// An interface that LNet is starting, and that no other thread of LNet's can see yet.
///
/// # Invariants
///
/// The interface stays so for `'a`, and stays allocated until `released` completes or is dropped.
pub(crate) struct Starting<'a, T> {
    raw: *mut bindings::lnet_ni,
    released: &'a Arc<Completion>,
    shared: &'a mut bool,
    _lnd: PhantomData<T>,
}

impl<'a, T: Lnd> Starting<'a, T> {
    /// # Safety
    ///
    /// `raw` must be an interface of `T`'s whose startup call lasts for `'a`. If `shared` is set
    /// afterwards, the caller must wait for `released` before it lets LNet free the interface.
    pub(super) unsafe fn new(
        raw: *mut bindings::lnet_ni,
        released: &'a Arc<Completion>,
        shared: &'a mut bool,
    ) -> Self {
        // INVARIANT: As the caller promises.
        Self {
            raw,
            released,
            shared,
            _lnd: PhantomData,
        }
    }

    /// What was asked for.
    pub(crate) fn config(&self) -> Result<Config<'_>> {
        let mut raw = bindings::o2ib_lnet_config::default();

        // SAFETY: The interface is live. It holds its namespace, and a name that is null or a C
        // string, which only `bind` changes.
        let (namespace, name) = unsafe {
            bindings::o2ib_lnet_ni_config(self.raw, &mut raw);
            let name = (!raw.name.is_null()).then(|| CStr::from_char_ptr(raw.name).to_bytes());
            (Namespace::from_raw(raw.net_ns)?, name)
        };

        Ok(Config {
            namespace,
            name: name.filter(|name| !name.is_empty()),
            nid: (!raw.large_nid).then_some(Nid(raw.nid)),
            ni: raw.has_tunables.then_some(raw.ni),
            net: raw.net,
        })
    }

    /// The addresses of the IP interfaces that are up in its namespace.
    pub(crate) fn addresses(&self) -> Result<Addresses> {
        let mut list = ptr::null_mut();

        // SAFETY: The interface is live.
        let len = unsafe { bindings::o2ib_lnet_ni_addresses(self.raw, &mut list) };
        to_result(len)?;
        // INVARIANT: That is what the call returns.
        Ok(Addresses { list, len })
    }

    /// Gives it its address, and the CPU partitions near that one's device if it has none yet.
    pub(crate) fn bind(&mut self, address: &Address<'_>) -> Result {
        // SAFETY: Nobody else sees the interface, and the address's label is a C string.
        to_result(unsafe { bindings::o2ib_lnet_ni_bind(self.raw, &address.0) })
    }

    /// Reports the tunables in effect, and returns the handle for the rest of its life.
    pub(crate) fn finish(self, ni: &NiTunables, net: &NetTunables) -> Ni<T> {
        // SAFETY: Nobody else sees the interface.
        unsafe { bindings::o2ib_lnet_ni_set_tunables(self.raw, ni, net) };

        *self.shared = true;
        // INVARIANT: Now that `shared` is set, the creator of `self` waits for `released`.
        Ni {
            raw: self.raw,
            released: self.released.clone(),
            _lnd: PhantomData,
        }
    }
}

/// A list of IP addresses.
///
/// # Invariants
///
/// `list` is null or a `kmalloc` allocation that this value owns, and has `len` entries.
pub(crate) struct Addresses {
    list: *mut bindings::lnet_inetdev,
    len: i32,
}

impl Addresses {
    /// Those that are IPv4.
    pub(crate) fn iter(&self) -> impl Iterator<Item = Address<'_>> {
        (0..self.len).filter_map(|index| {
            let mut raw = bindings::o2ib_lnet_address::default();

            // SAFETY: The list has this entry.
            unsafe { bindings::o2ib_lnet_address_at(self.list, index, &mut raw) };
            // INVARIANT: The label lies in the list.
            (raw.ipv4 != 0).then_some(Address(raw, PhantomData))
        })
    }
}

impl Drop for Addresses {
    fn drop(&mut self) {
        // SAFETY: By the type invariant.
        unsafe { kernel::bindings::kfree(self.list.cast()) };
    }
}

/// An entry of [`Addresses`].
///
/// # Invariants
///
/// The label is a C string that lives for `'a`.
pub(crate) struct Address<'a>(bindings::o2ib_lnet_address, PhantomData<&'a Addresses>);

impl Address<'_> {
    /// The name of its interface, or an alias such as `ib0:1`.
    pub(crate) fn label(&self) -> &[u8] {
        // SAFETY: By the type invariant.
        unsafe { CStr::from_char_ptr(self.0.label) }.to_bytes()
    }

    /// The address.
    pub(crate) fn ip(&self) -> Ipv4Addr {
        Ipv4Addr::from_bits(self.0.ipv4)
    }
}

/// An interface. Its shutdown does not return to LNet until this has been dropped.
///
/// # Invariants
///
/// `raw` is an interface of `T`'s, which stays allocated until `released` completes.
pub(crate) struct Ni<T> {
    raw: *mut bindings::lnet_ni,
    released: Arc<Completion>,
    _lnd: PhantomData<fn(T)>,
}

// SAFETY: LNet takes every call below from any thread.
unsafe impl<T> Send for Ni<T> {}
// SAFETY: And from several at once.
unsafe impl<T> Sync for Ni<T> {}

impl<T: Lnd> Ni<T> {
    pub(super) fn as_raw(&self) -> *mut bindings::lnet_ni {
        self.raw
    }

    /// Its CPU partitions.
    pub(crate) fn partitions(&self) -> impl Iterator<Item = Partition> + '_ {
        (0..)
            // SAFETY: The interface is live.
            .map(|index| unsafe { bindings::o2ib_lnet_ni_cpt_at(self.raw, index) })
            .take_while(|&number| number >= 0)
            // INVARIANT: LNet gives an interface only partitions that exist.
            .map(Partition)
    }

    /// The partition in which LNet handles `peer`.
    pub(crate) fn cpt_of(&self, peer: Nid) -> Partition {
        // SAFETY: The interface is live.
        // INVARIANT: The result is one of its partitions.
        Partition(unsafe { bindings::o2ib_lnet_ni_cpt_of(self.raw, peer.0) })
    }

    /// The tunable `conns_per_peer`, which `lnetctl` changes without telling the driver.
    pub(crate) fn conns_per_peer(&self) -> u16 {
        // SAFETY: The interface is live.
        unsafe { bindings::o2ib_lnet_ni_conns_per_peer(self.raw) }
    }

    /// Whether LNet has finished adding it, and not begun to remove it. Takes LNet's net lock.
    pub(crate) fn is_listed(&self) -> bool {
        // SAFETY: The interface is live.
        unsafe { bindings::o2ib_lnet_ni_is_listed(self.raw) }
    }

    /// Takes it out of LNet's selection, or puts it back. Returns the old state.
    pub(crate) fn set_fatal(&self, fatal: bool) -> bool {
        // SAFETY: The interface is live.
        unsafe { bindings::o2ib_lnet_ni_set_fatal(self.raw, fatal) }
    }

    /// Has LNet show its new state to peers, if it is in use.
    pub(crate) fn announce(&self) {
        // SAFETY: The interface is live.
        unsafe { bindings::o2ib_lnet_ni_announce(self.raw) }
    }

    /// Reports that `peer` is down, and was last alive that many seconds after boot. May sleep.
    pub(crate) fn peer_down(&self, peer: Nid, last_alive: u64) {
        // SAFETY: The interface is live.
        unsafe { bindings::o2ib_lnet_ni_peer_down(self.raw, peer.0, last_alive as i64) }
    }

    /// Hands LNet a message that has arrived. `private` comes back through [`Lnd::receive`], now or
    /// later, unless LNet refuses the header: then it comes back with the error. May sleep.
    pub(crate) fn parse(
        &self,
        header: &LnetHeader,
        from: Nid,
        rdma: bool,
        private: KBox<T::RxPrivate>,
    ) -> Result<(), (i32, KBox<T::RxPrivate>)> {
        let header: &[u8; bindings::O2IB_LNET_HEADER_SIZE as usize] = header;
        let private = KBox::into_raw(private);

        // SAFETY: The interface is live, the header is whole, and `private` is of the type that
        // the interface's receive callback expects.
        let status = unsafe {
            bindings::o2ib_lnet_ni_parse(self.raw, header.as_ptr(), from.0, private.cast(), rdma)
        };
        if status < 0 {
            // SAFETY: After an error, LNet has not kept `private` and will not return it.
            return Err((status, unsafe { KBox::from_raw(private) }));
        }
        Ok(())
    }
}

impl<T> Drop for Ni<T> {
    fn drop(&mut self) {
        self.released.complete_all();
    }
}
