// SPDX-License-Identifier: GPL-2.0

//! The production upper layer: Lustre's LNet.
//!
//! [`Lnet`] serves LNet's calls to the driver, and [`Local`] the driver's calls to LNet.

#![deny(unsafe_code)]

mod address;
#[allow(unsafe_code)]
mod ffi;
mod local;
mod tunables;

use crate::{
    lnd::{Driver, Incoming, Interface, InterfaceGuard, Outgoing, Route, RxPrivate},
    os::{log, mem},
    proto::{errno, health::Health, nid::Nid, transfer::TransferMode},
};
use ffi::{Command, Envelope, Key, Lnd, Message, NetTunables, NiTunables, Registration, Starting};
use kernel::prelude::*;
use local::{Local, Transfer};

/// The driver, registered with LNet.
pub(crate) struct Node {
    _registration: Registration<Lnet>,
}

impl Node {
    /// Registers. LNet starts interfaces as nets are added.
    pub(crate) fn start() -> Result<Self> {
        let driver = Driver::new()?;

        Ok(Self {
            _registration: Registration::new(mem::arc(Lnet { driver })?)?,
        })
    }
}

struct Lnet {
    driver: Driver<Local>,
}

impl Lnet {
    fn start_interface(&self, mut ni: Starting<'_, Self>) -> Result<InterfaceGuard<Local>> {
        let config = ni.config()?;
        let Some(nid) = config.nid else {
            log::error!("the o2ib protocol has no form for an IPv6 NID");
            return Err(EINVAL);
        };
        let addresses = ni.addresses()?;
        let (address, name) = address::choose(&addresses, config.name, nid.addr())?;
        let plan = tunables::Plan::new(nid.net_number(), config.ni, config.net)?;
        let dev = self.driver.dev(&config.namespace, name, address.ip())?;

        ni.bind(&address)?;
        let local = Local::new(ni.finish(&plan.ni, &plan.net));
        let cpus = local.cpus()?;
        let mut lists = cpus.iter();
        let partitions = mem::filled(cpus.len(), || lists.next().map_or(&[][..], |list| list))?;

        Interface::start(dev, plan.settings, &partitions, local)
    }
}

impl Lnd for Lnet {
    type Interface = InterfaceGuard<Local>;
    type Route = Route<Local>;
    type RxPrivate = RxPrivate<Local>;

    fn startup(&self, ni: Starting<'_, Self>) -> Result<InterfaceGuard<Local>> {
        // Scripts know this error from the C driver. The log has the cause.
        self.start_interface(ni).map_err(|error| {
            log::error!(
                "could not start the interface: {}",
                errno::Described(error.to_errno())
            );
            Error::from_errno(errno::ENETDOWN)
        })
    }

    fn control(interface: &InterfaceGuard<Local>, command: Command<'_>) -> Result {
        let only = |nid| (nid != Nid::ANY).then_some(nid);
        let found = match command {
            Command::GetPeer(index, nid, references) => {
                interface.log_peer(Nid(*nid));
                interface
                    .peer_at(index)
                    .map(|peer| (Nid(*nid), *references) = peer)
                    .is_some()
            }
            Command::GetConn(index, nid, mtu) => interface
                .conn_at(index)
                .map(|conn| (Nid(*nid), *mtu) = conn)
                .is_some(),
            Command::Disconnect(nid) => {
                interface.close_connections(only(nid)) > 0 || nid == Nid::ANY
            }
            Command::DeletePeer(nid) => interface.delete_peers(only(nid)) > 0,
        };

        found.then_some(()).ok_or(ENOENT)
    }

    fn route(interface: &InterfaceGuard<Local>, to: Nid) -> Route<Local> {
        interface.route(to)
    }

    fn send(route: Route<Local>, envelope: Envelope<'_>, message: Message) {
        let interface = route.interface();
        let local = interface.upper();
        let Some(header) = envelope.header else {
            log::problem!(
                "{}: o2ib cannot carry a message with an IPv6 NID",
                interface.nid()
            );
            return message.finalize(errno::EHOSTUNREACH, Health::Ok);
        };
        let mode = if envelope.is_get {
            TransferMode::of_get(
                envelope.len,
                message.is_gpu(),
                envelope.routed,
                route.eager_size(),
            )
        } else {
            TransferMode::of_payload(envelope.len, message.is_gpu())
        };
        let transfer = match mode {
            TransferMode::Get => local.get(message),
            TransferMode::Immediate if envelope.is_get => Some(message.into()),
            TransferMode::Immediate | TransferMode::Put => {
                message.with_payload().map(Transfer::from)
            }
        };

        if let Some(count) = local.new_conns_per_peer() {
            interface.set_conns_per_peer(count);
        }
        if let Some(message) = transfer {
            route.send(Outgoing {
                header,
                mode,
                message,
            });
        }
    }

    fn receive(private: KBox<RxPrivate<Local>>, message: Option<Message>) {
        let incoming = Incoming::from_private(private);
        let message = match incoming.mode() {
            // LNet has turned the GET into its REPLY.
            TransferMode::Get => message.and_then(Message::with_payload),
            TransferMode::Immediate | TransferMode::Put => message,
        };

        if let Some(message) = message {
            incoming.receive(message.into());
        }
    }

    fn gpu_priority(interface: &InterfaceGuard<Local>, gpu: u32) -> u32 {
        interface.with_device(|device| ffi::gpu_priority(device, gpu))
    }

    fn timeout() -> u32 {
        tunables::timeout()
    }

    fn defaults(net: &mut NetTunables) -> NiTunables {
        tunables::defaults(net)
    }

    fn show(tunables: &NiTunables, key: Key, backup: bool) -> Option<i64> {
        tunables::show(tunables, key, backup)
    }

    fn store(tunables: &mut NiTunables, key: Key, value: i64) -> Result {
        tunables::store(tunables, key, value)
    }
}
