// SPDX-License-Identifier: GPL-2.0

//! An IP address that interfaces are on: its listener, its RDMA device and its link.
//!
//! One work item looks at how things stand, every second and whenever told of a change, and brings
//! the interfaces into line. It lets go of a device that is being removed, and takes up whichever
//! device has the address when there is one again.

use super::{adapter::Adapter, driver::Services, settings, Host, Interface};
use crate::{
    os::{
        log, mem,
        net::{Link, Name, Namespace, Observer, Subscription},
        params,
        time::Time,
        work::{self, Task, WorkQueue},
    },
    proto::health::Cause,
    rdma::{Event, EventHandler, Listener, Watch, Watcher},
};
use core::{
    fmt,
    net::{Ipv4Addr, SocketAddrV4},
};
use kernel::{
    impl_has_delayed_work, new_delayed_work, new_mutex, new_spinlock,
    prelude::*,
    sync::{
        atomic::{Atomic, Full, Relaxed},
        Arc, Mutex, SpinLock,
    },
    workqueue::{DelayedWork, WorkItem},
};

const TICK_MS: u64 = 1000;
/// How often the link and the device are looked at when nothing is said to have changed.
const SURVEY_MS: u64 = 10_000;
/// The least time between two failovers that nothing but `dev_failover` asks for.
const FORCED_FAILOVER_MS: u64 = 3000;
const BACKLOG: u16 = 1024;

/// A listener on a device.
struct Binding {
    _listener: Listener,
    _watch: Watch,
    adapter: Arc<Adapter>,
    since: Time,
}

/// What only the work item, and whoever starts or stops an interface, may touch.
struct Control<H: Host> {
    binding: Option<Binding>,
    subscription: Option<Subscription<Port<H>>>,
    next_survey: Time,
}

impl<H: Host> Unpin for Control<H> {}

/// What any thread may look at. Changed only under the control lock.
struct View<H: Host> {
    adapter: Option<Arc<Adapter>>,
    interfaces: KVec<Arc<Interface<H>>>,
    link: Link,
    usable: bool,
}

impl<H: Host> Unpin for View<H> {}

#[pin_data]
pub(super) struct Port<H: Host> {
    pub(super) services: Services,
    pub(super) namespace: Namespace,
    pub(super) name: Name,
    pub(super) local: SocketAddrV4,
    changed: Atomic<bool>,
    #[pin]
    control: Mutex<Control<H>>,
    #[pin]
    view: SpinLock<View<H>>,
    #[pin]
    work: DelayedWork<Self>,
}

impl_has_delayed_work! {
    impl{H: Host} HasDelayedWork<Self> for Port<H> { self.work }
}

/// A step of binding that failed.
enum Unbound {
    NoDevice,
    Unsuitable,
    Taken(u16),
    Other(Error),
}

impl From<Error> for Unbound {
    fn from(error: Error) -> Self {
        Self::Other(error)
    }
}

impl fmt::Display for Unbound {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NoDevice => f.write_str("there is no RDMA device on it"),
            Self::Unsuitable => f.write_str("its RDMA device's queues or MRs are too small"),
            Self::Taken(port) => write!(f, "service port {port} is in use"),
            Self::Other(error) => write!(f, "listening failed with {error:?}"),
        }
    }
}

impl<H: Host> Port<H> {
    /// Starts to listen. Logs the cause of a failure.
    pub(super) fn open(
        services: Services,
        namespace: Namespace,
        name: Name,
        addr: Ipv4Addr,
    ) -> Result<Arc<Self>> {
        let local = SocketAddrV4::new(addr, settings::service()?);
        let port = mem::arc(pin_init!(Self {
            services,
            namespace,
            name,
            local,
            changed: Atomic::new(false),
            control <- new_mutex!(Control { binding: None, subscription: None, next_survey: Time::default() }),
            view <- new_spinlock!(View { adapter: None, interfaces: KVec::new(), link: Link::default(), usable: true }),
            work <- new_delayed_work!("Port::work"),
        }))?;

        let mut control = port.control.lock();
        let subscription = Subscription::new(&port)?;
        let binding = port.bind().map_err(|why| {
            log::error!("cannot use interface {name} ({addr}): {why}");
            match why {
                Unbound::NoDevice | Unbound::Unsuitable => ENODEV,
                Unbound::Taken(_) => EBUSY,
                Unbound::Other(error) => error,
            }
        })?;

        port.view.lock().adapter = Some(binding.adapter.clone());
        (control.binding, control.subscription) = (Some(binding), Some(subscription));
        port.judge_link();
        drop(control);

        work::kick(&port);
        Ok(port)
    }

    /// Stops listening. Its interfaces must have been removed.
    pub(super) fn close(self: &Arc<Self>) {
        let mut control = self.control.lock();

        (control.subscription, control.binding) = (None, None);
        let adapter = self.view.lock().adapter.take();
        drop((adapter, control));
        // The work item finds the port closed, and doesn't set its timer again.
        work::kick(self);
    }

    pub(super) fn is_at(&self, namespace: &Namespace, addr: Ipv4Addr) -> bool {
        self.namespace == *namespace && *self.local.ip() == addr
    }

    pub(super) fn adapter(&self) -> Option<Arc<Adapter>> {
        self.view.lock().adapter.clone()
    }

    /// The state of the IP interface, and whether it and the device can carry traffic.
    pub(super) fn link(&self) -> (Link, bool) {
        let view = self.view.lock();

        (view.link, view.usable)
    }

    pub(super) fn interface_at(&self, index: usize) -> Option<Arc<Interface<H>>> {
        self.view.lock().interfaces.get(index).cloned()
    }

    pub(super) fn interfaces(&self) -> impl Iterator<Item = Arc<Interface<H>>> + '_ {
        (0..).map_while(|index| self.interface_at(index))
    }

    /// Puts `interface` on the port's device, and lets it take requests.
    pub(super) fn add(&self, interface: &Arc<Interface<H>>) -> Result {
        let control = self.control.lock();
        let Some(binding) = &control.binding else {
            log::error!("cannot use interface {}: {}", self.name, Unbound::NoDevice);
            return Err(ENODEV);
        };

        let mut interfaces =
            mem::allocate(|| KVec::with_capacity(self.interfaces().count() + 1, GFP_KERNEL))?;
        for other in self.interfaces() {
            if other.nid() == interface.nid() {
                log::error!("{} is up already", interface.nid());
                return Err(EEXIST);
            }
            interfaces.push_within_capacity(other)?;
        }
        interfaces.push_within_capacity(interface.clone())?;

        interface.attach(&binding.adapter)?;
        interface.host().link_changed(self.link().1);
        core::mem::swap(&mut self.view.lock().interfaces, &mut interfaces);
        Ok(())
    }

    /// Undoes [`Self::add`].
    pub(super) fn remove(&self, interface: &Arc<Interface<H>>) {
        let _control = self.control.lock();

        self.view
            .lock()
            .interfaces
            .retain(|other| !Arc::ptr_eq(other, interface));
        interface.detach(Cause::Shutdown, false);
    }

    /// Has the work item look at the link and the device soon. Any context may call this.
    pub(super) fn suspect(self: &Arc<Self>) {
        self.changed.store(true, Relaxed);
        work::kick(self);
    }

    fn bind(self: &Arc<Self>) -> Result<Binding, Unbound> {
        let classify = |error: Error| match error {
            _ if error == ENODEV || Listener::is_address_absent(error) => Unbound::NoDevice,
            _ if Listener::is_address_taken(error) => Unbound::Taken(self.local.port()),
            _ if error == ENOTSUPP => Unbound::Unsuitable,
            _ => Unbound::Other(error),
        };
        let listener =
            Listener::bind(&self.namespace, self.local, self.clone()).map_err(classify)?;
        let (device, port) = listener.device(&self.services.client).map_err(classify)?;
        let adapter = Adapter::new(&device, port).map_err(classify)?;
        let watch = device.watch(self.clone())?;

        if device.is_removed() {
            return Err(Unbound::NoDevice);
        }
        listener.listen(BACKLOG).map_err(classify)?;
        Ok(Binding {
            _listener: listener,
            _watch: watch,
            adapter,
            since: Time::now(),
        })
    }

    /// Whether `dev_failover` wants the port moved off the device of `binding`.
    fn has_moved(self: &Arc<Self>, binding: &Binding) -> bool {
        let probe = || {
            let any_port = SocketAddrV4::new(*self.local.ip(), 0);
            Listener::bind(&self.namespace, any_port, self.clone())?.device(&self.services.client)
        };
        let Binding { adapter, since, .. } = binding;

        match params::dev_failover() {
            ..=0 => false,
            2.. if Time::now() >= since.after(FORCED_FAILOVER_MS) => true,
            _ => probe()
                .is_ok_and(|(device, port)| device != *adapter.device() || port != adapter.port),
        }
    }

    /// Leaves a device that is going or no longer has the address, and takes up one that has.
    fn follow_device(self: &Arc<Self>, control: &mut Control<H>) {
        let leaving = |old: &mut Binding| old.adapter.device().is_removed() || self.has_moved(old);

        if let Some(old) = control.binding.take_if(leaving) {
            let removed = old.adapter.device().is_removed();

            log::problem!(
                "{}: leaving RDMA device {}",
                self.name,
                old.adapter.device()
            );
            self.view.lock().adapter = None;
            drop(old);
            self.interfaces()
                .for_each(|interface| interface.detach(Cause::DeviceGone, !removed));
        }

        if control.binding.is_none() {
            control.binding = self.bind().ok();
            if let Some(new) = &control.binding {
                log::problem!("{}: now on RDMA device {}", self.name, new.adapter.device());
                self.view.lock().adapter = Some(new.adapter.clone());
            }
        }

        for interface in self
            .interfaces()
            .filter(|interface| interface.attachment().is_none())
        {
            let adapter = control.binding.as_ref().map(|binding| &binding.adapter);
            if adapter.is_none_or(|adapter| interface.attach(adapter).is_err()) {
                interface.detach(Cause::DeviceGone, false);
            }
        }
    }

    /// Tells the hosts if the link has become usable or unusable.
    fn judge_link(&self) {
        let link = self.namespace.link(&self.name, *self.local.ip());
        let attached = self
            .interfaces()
            .all(|interface| interface.attachment().is_some());
        let trouble = match (link, self.adapter()) {
            (None, _) => Some("the interface is gone"),
            (Some(link), _) if !link.up => Some("the link is down"),
            (Some(link), _) if !link.has_address => Some("its address is gone"),
            (_, None) => Some("there is no RDMA device on it"),
            (_, Some(adapter)) if !adapter.device().is_active(adapter.port) => {
                Some("its RDMA port is not active")
            }
            _ if !attached => Some("memory is short"),
            _ => None,
        };

        let mut view = self.view.lock();
        view.link = link.unwrap_or_default();
        if core::mem::replace(&mut view.usable, trouble.is_none()) == trouble.is_none() {
            return;
        }
        drop(view);

        match trouble {
            Some(trouble) => log::problem!("{} is unusable: {trouble}", self.name),
            None => log::problem!("{} is usable again", self.name),
        }
        self.interfaces()
            .for_each(|interface| interface.host().link_changed(trouble.is_none()));
    }
}

impl<H: Host> WorkItem for Port<H> {
    type Pointer = Arc<Self>;

    fn run(this: Arc<Self>) {
        let mut control = this.control.lock();
        let now = Time::now();

        if control.subscription.is_none() {
            return;
        }
        if this.changed.xchg(false, Full) || now >= control.next_survey || !this.link().1 {
            control.next_survey = now.after(SURVEY_MS);
            this.follow_device(&mut control);
            this.judge_link();
        }
        this.interfaces().for_each(|interface| interface.tick(now));
        work::arm(&this, now.after(TICK_MS));
    }
}

impl<H: Host> Task for Port<H> {
    fn queue(&self) -> &WorkQueue {
        &self.services.ports
    }
}

impl<H: Host> Observer for Port<H> {
    fn network_changed(this: &Arc<Self>) {
        this.suspect();
    }
}

impl<H: Host> Watcher for Port<H> {
    fn device_changed(self: Arc<Self>) {
        self.suspect();
    }
}

impl<H: Host> EventHandler for Port<H> {
    fn cm_event(this: &Arc<Self>, _event: Event<'_>) {
        this.suspect();
    }
}
