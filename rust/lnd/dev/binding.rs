// SPDX-License-Identifier: GPL-2.0

//! A dev's listener on an RDMA device, and the reasons why it may have none.

use super::{Dev, DevUser};
use crate::{
    lnd::hca::{Hca, Unsuitable},
    os::{params, time::Time},
    proto::errno::{self, Described},
    rdma::{ConnectRequest, Event, EventHandler, Id, Listener, RequestHandler, Watch, Watcher},
};
use core::{fmt, net::SocketAddrV4};
use kernel::{prelude::*, sync::Arc};

/// The least time between two failovers that nothing but `dev_failover` asks for.
const FORCED_FAILOVER_MS: u64 = 3000;
const BACKLOG: u16 = 1024;

/// A listener on a device.
pub(super) struct Binding {
    _listener: Listener,
    _watch: Watch,
    pub(super) hca: Arc<Hca>,
    since: Time,
}

/// Why a dev has no binding.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Unbound {
    /// Its connections on the last device are still closing.
    Leaving,
    NoAddress,
    NoDevice,
    Unsuitable(Unsuitable),
    /// The device has had a fatal event, and has not recovered.
    DeviceFailed,
    Taken(u16),
    /// The step with this name failed.
    Failed(&'static str, Error),
}

impl From<Unbound> for Error {
    fn from(why: Unbound) -> Self {
        match why {
            Unbound::Leaving
            | Unbound::NoAddress
            | Unbound::NoDevice
            | Unbound::Unsuitable(_)
            | Unbound::DeviceFailed => ENODEV,
            Unbound::Taken(_) => EBUSY,
            Unbound::Failed(_, error) => error,
        }
    }
}

impl fmt::Display for Unbound {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Leaving => f.write_str("it is changing its RDMA device"),
            Self::NoAddress => f.write_str("its address is gone"),
            Self::NoDevice => f.write_str("there is no RDMA device on it"),
            Self::Unsuitable(why) => write!(f, "its RDMA device {why}"),
            Self::DeviceFailed => f.write_str("its RDMA device has reported a fatal error"),
            Self::Taken(port) => write!(f, "service port {port} is in use"),
            Self::Failed(step, error) => {
                write!(f, "{step} failed with {}", Described(error.to_errno()))
            }
        }
    }
}

impl<I: DevUser> Dev<I> {
    /// Whether `error`, from using a port of this address, is for want of that port.
    pub(in crate::lnd) fn lacks_port(&self, error: Error) -> bool {
        Id::may_lack_port(error) && self.find_link().is_some_and(|link| link.has_address)
    }

    pub(super) fn bind(self: &Arc<Self>) -> Result<Binding, Unbound> {
        let of_listener = |error: Error| match error {
            _ if self.lacks_port(error) => Unbound::Taken(self.local.port()),
            _ if error.to_errno() == errno::EADDRNOTAVAIL => Unbound::NoAddress,
            _ if error == ENODEV => Unbound::NoDevice,
            _ => Unbound::Failed("listening", error),
        };
        let of_device = |error| Unbound::Failed("setting up its RDMA device", error);

        let listener =
            Listener::bind(&self.namespace, self.local, self.clone()).map_err(of_listener)?;
        let (device, port) = listener
            .device(&self.workqueues.client)
            .map_err(of_listener)?;
        let hca = Hca::new(&device, port);

        // Afterwards, so that a fatal event shows either here or as the HCA being broken.
        if device.has_failed() {
            return Err(Unbound::DeviceFailed);
        }
        let hca = hca.map_err(of_device)?;
        hca.check().map_err(Unbound::Unsuitable)?;
        let watch = device.watch(self.clone()).map_err(of_device)?;

        if device.is_removed() {
            return Err(Unbound::NoDevice);
        }
        listener.listen(BACKLOG).map_err(of_listener)?;
        Ok(Binding {
            _listener: listener,
            _watch: watch,
            hca,
            since: Time::now(),
        })
    }

    /// Whether `dev_failover` wants the dev moved off the device of `binding`.
    pub(super) fn has_moved(self: &Arc<Self>, binding: &Binding) -> bool {
        let probe = || {
            let any_port = SocketAddrV4::new(*self.local.ip(), 0);
            Listener::bind(&self.namespace, any_port, self.clone())?.device(&self.workqueues.client)
        };
        let Binding { hca, since, .. } = binding;

        match params::dev_failover() {
            ..=0 => false,
            2.. if Time::now() >= since.after(FORCED_FAILOVER_MS) => true,
            _ => probe().is_ok_and(|(device, port)| device != *hca.device() || port != hca.port),
        }
    }
}

impl<I: DevUser> RequestHandler for Dev<I> {
    fn connect_request(this: &Arc<Self>, request: ConnectRequest<'_>) {
        I::connect_request(this, request);
    }
}

impl<I: DevUser> Watcher for Dev<I> {
    fn device_changed(self: Arc<Self>) {
        self.schedule_check();
    }
}

impl<I: DevUser> EventHandler for Dev<I> {
    fn cm_event(this: &Arc<Self>, _event: Event<'_>) {
        this.schedule_check();
    }
}
