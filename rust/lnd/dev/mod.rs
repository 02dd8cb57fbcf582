// SPDX-License-Identifier: GPL-2.0

//! Devs: the IP addresses that interfaces are on.
//!
//! A [`Dev`] owns the listener at its address and the [`Hca`] behind it, follows the link, and
//! fails over when the address moves. It knows its interfaces only as [`DevUser`]s.
//!
//! LNet starts an interface under a mutex that a poller may be waiting for. So whatever starting
//! takes, `control` above all, is never held while waiting for a poller or a connection.

mod binding;
mod check;
mod registry;
mod trouble;

pub(crate) use registry::DevRef;
pub(super) use registry::Registry;

use self::{
    binding::{Binding, Unbound},
    trouble::Trouble,
};
use super::{hca::Hca, ni::Ni, settings, walk, workqueues::Workqueues};
use crate::{
    os::{
        log, mem,
        net::{Link, Name, Namespace, Subscription},
        time::Time,
        work,
    },
    proto::health::Cause,
    rdma::ConnectRequest,
};
use core::net::{Ipv4Addr, SocketAddrV4};
use kernel::{
    impl_has_delayed_work, new_delayed_work, new_mutex, new_spinlock,
    prelude::*,
    sync::{
        atomic::{Atomic, Relaxed},
        Arc, Mutex, SpinLock,
    },
    workqueue::DelayedWork,
};

/// An interface, as its dev sees it. These may sleep.
pub(crate) trait DevUser: Ni {
    /// Sets up pools on `hca`, and lets connections use it.
    fn attach(&self, hca: &Arc<Hca>) -> Result;

    /// Closes every connection for `cause`, waits for them, and lets go of the device. `changing`
    /// says that another device is about to follow.
    fn detach(&self, cause: Cause, changing: bool);

    fn is_attached(&self) -> bool;

    /// The link has become usable or unusable.
    fn link_changed(&self, usable: bool);

    /// Called every second.
    fn tick(&self, now: Time);

    /// Accepts or rejects a request that has come to `dev`, for any of its interfaces.
    fn connect_request(dev: &Arc<Dev<Self>>, request: ConnectRequest<'_>);
}

/// What only the work item, and whoever starts or stops an interface, may touch.
struct Control<I: DevUser> {
    binding: Result<Binding, Unbound>,
    /// `None` until the dev is open, and once it is closed.
    subscription: Option<Subscription<Dev<I>>>,
    next_check: Time,
}

impl<I: DevUser> Unpin for Control<I> {}

/// What any thread may look at. Changed only under the control lock.
struct View<I: DevUser> {
    /// In the order of their serials.
    interfaces: KVec<(u64, Arc<I>)>,
    link: Link,
    trouble: Option<Trouble>,
}

impl<I: DevUser> Unpin for View<I> {}

#[pin_data]
pub(crate) struct Dev<I: DevUser> {
    pub(super) workqueues: Workqueues,
    pub(super) namespace: Namespace,
    pub(super) local: SocketAddrV4,
    changed: Atomic<bool>,
    /// Held by the work item while it runs, so that stopping an interface can wait for that.
    #[pin]
    running: Mutex<()>,
    #[pin]
    control: Mutex<Control<I>>,
    #[pin]
    view: SpinLock<View<I>>,
    #[pin]
    work: DelayedWork<Self>,
}

impl_has_delayed_work! {
    impl{I: DevUser} HasDelayedWork<Self> for Dev<I> { self.work }
}

impl<I: DevUser> Dev<I> {
    /// Starts to listen. Logs the cause of a failure.
    fn open(
        workqueues: Workqueues,
        namespace: Namespace,
        name: Name,
        addr: Ipv4Addr,
    ) -> Result<Arc<Self>> {
        let local = SocketAddrV4::new(addr, settings::service()?);
        let control = Control {
            binding: Err(Unbound::NoDevice),
            subscription: None,
            next_check: Time::default(),
        };
        let view = View {
            interfaces: KVec::new(),
            link: Link::absent(name),
            trouble: None,
        };
        let dev = mem::arc(pin_init!(Self {
            workqueues,
            namespace,
            local,
            changed: Atomic::new(false),
            running <- new_mutex!(()),
            control <- new_mutex!(control),
            view <- new_spinlock!(view),
            work <- new_delayed_work!("Dev::work"),
        }))?;

        let mut control = dev.control.lock();
        let subscription = Subscription::new(&dev)?;

        control.binding = Ok(dev.bind().map_err(|why| dev.cannot_use(why))?);
        control.subscription = Some(subscription);
        dev.judge_link(&control);
        drop(control);

        work::kick(&dev);
        Ok(dev)
    }

    fn cannot_use(&self, why: Unbound) -> Error {
        log::error!(
            "cannot use interface {} ({}): {why}",
            self.name(),
            self.local.ip()
        );
        why.into()
    }

    /// Stops listening. Its interfaces must have been removed.
    fn close(self: &Arc<Self>) {
        let mut control = self.control.lock();

        (control.subscription, control.binding) = (None, Err(Unbound::NoDevice));
        drop(control);
        // The work item finds the dev closed, and doesn't set its timer again.
        work::kick(self);
    }

    fn is_at(&self, namespace: &Namespace, addr: Ipv4Addr) -> bool {
        self.namespace == *namespace && *self.local.ip() == addr
    }

    /// The IP interface as it was last seen, and a word for why it can carry no traffic, if so.
    pub(super) fn link(&self) -> (Link, Option<&'static str>) {
        let view = self.view.lock();

        (view.link, view.trouble.map(Trouble::name))
    }

    /// What the IP interface was last seen to be called.
    pub(super) fn name(&self) -> Name {
        self.link().0.name
    }

    /// The IP interface as it is now, unless it is gone.
    fn find_link(&self) -> Option<Link> {
        self.namespace.link(*self.local.ip(), &self.link().0)
    }

    /// A step of [`walk::by_key`] through its interfaces.
    fn interface_from(&self, from: u64) -> Option<(u64, Arc<I>)> {
        let view = self.view.lock();

        view.interfaces
            .iter()
            .find(|(serial, _)| *serial >= from)
            .cloned()
    }

    /// Its interfaces, oldest first. None is missed because another is removed meanwhile.
    pub(super) fn interfaces(&self) -> impl Iterator<Item = Arc<I>> + '_ {
        walk::by_key(|from| self.interface_from(from))
    }

    /// Puts `interface` on the dev's HCA, and lets it take requests.
    pub(super) fn add(&self, interface: &Arc<I>) -> Result {
        let nid = interface.context().nid();
        let control = self.control.lock();

        if self.interfaces().any(|other| other.context().nid() == nid) {
            log::error!("{} is up already", nid);
            return Err(EEXIST);
        }

        let count = self.interfaces().count() + 1;
        let mut interfaces = mem::allocate(|| KVec::with_capacity(count, GFP_KERNEL))?;
        for other in &self.view.lock().interfaces {
            interfaces.push_within_capacity(other.clone())?;
        }
        interfaces.push_within_capacity((walk::serial(), interface.clone()))?;

        match &control.binding {
            Ok(binding) => interface.attach(&binding.hca)?,
            // The work item attaches it with the others.
            Err(Unbound::Leaving) => interface.detach(Cause::DeviceGone, true),
            Err(why) => return Err(self.cannot_use(*why)),
        }
        interface.link_changed(self.link().1.is_none());
        core::mem::swap(&mut self.view.lock().interfaces, &mut interfaces);
        Ok(())
    }

    /// Undoes [`Self::add`].
    pub(super) fn remove(&self, interface: &Arc<I>) {
        let control = self.control.lock();

        self.view
            .lock()
            .interfaces
            .retain(|(_, other)| !Arc::ptr_eq(other, interface));
        drop(control);

        // A run of the work item that found it listed may yet attach it.
        drop(self.running.lock());
        interface.detach(Cause::Shutdown, false);
    }

    /// Has the work item look at the link and the device soon. Any context may call this.
    pub(super) fn schedule_check(self: &Arc<Self>) {
        self.changed.store(true, Relaxed);
        work::kick(self);
    }
}
