// SPDX-License-Identifier: GPL-2.0

//! A small LNet node that needs no Lustre.
//!
//! It answers pings and serves benchmark traffic ([`target`]), and sends both on behalf of
//! `o2ibctl` ([`control`], [`run`]). All of that is in scratch memory of its own.

#![forbid(unsafe_code)]

mod abi;
mod backlog;
mod control;
mod counters;
mod dispatch;
mod fault;
mod flags;
mod histogram;
mod message;
mod pattern;
mod quota;
mod run;
mod slots;
mod target;
mod window;

use crate::{
    lnd::{Driver, Interface, InterfaceGuard, Settings},
    os::{
        debugfs, log, mem, misc,
        net::{Name, Namespace},
        params,
    },
    proto::nid::Nid,
};
use backlog::{Backlog, BacklogGuard};
use control::Control;
use core::net::Ipv4Addr;
use counters::Counters;
use dispatch::Standalone;
use kernel::{prelude::*, sync::Arc};

/// The node's interface.
type Link = Arc<Interface<Standalone>>;

/// The node. Its fields stop in the order in which they stand.
pub(crate) struct Node {
    _device: misc::Device<Control>,
    _running: InterfaceGuard<Standalone>,
    /// After the connections, so that no peer is told that its parked request matched nothing.
    _backlog_guard: BacklogGuard,
    _driver: Driver<Standalone>,
    _audit: Audit,
    /// The last reference, so that no work item of the driver has to destroy its queue.
    _backlog: Arc<Backlog>,
}

impl Node {
    /// Brings the node up on the interface that the parameters name.
    pub(crate) fn start() -> Result<Self> {
        let namespace = Namespace::current()?;
        let (name, addr) = find_address(&namespace)?;
        let net = net_number()?;
        let cpus = all_cpus()?;

        // If a step fails, these too must stop in the order of the fields.
        let backlog = Backlog::new()?;
        let audit = Audit::new(Nid::o2ib(net, addr))?;
        let upper = Standalone::new(backlog.clone(), audit.counters.clone())?;
        let driver = Driver::new()?;
        let backlog_guard = BacklogGuard(backlog.clone());
        let dev = driver.dev(&namespace, name, addr)?;
        let running = Interface::start(dev, Settings::from_params(net), &[&cpus], upper)?;

        Ok(Self {
            _device: misc::Device::register(abi::DEVICE, Link::clone(&running))?,
            _running: running,
            _backlog_guard: backlog_guard,
            _driver: driver,
            _audit: audit,
            _backlog: backlog,
        })
    }
}

fn find_address(namespace: &Namespace) -> Result<(Name, Ipv4Addr)> {
    let given = params::ipif_name().to_bytes();
    let Some(name) = Name::new(given) else {
        let given = given.escape_ascii();
        log::error!("ipif_name={given}: no such network interface, the name is too long");
        return Err(ENODEV);
    };

    match namespace.address_of(&name) {
        Ok(addr) => Ok((name, addr)),
        Err(error) if error == ENODEV => {
            log::error!("ipif_name={name}: no such network interface");
            Err(error)
        }
        Err(_) => {
            log::error!("ipif_name={name}: the interface has no IPv4 address");
            Err(Error::from_errno(
                -(kernel::bindings::EADDRNOTAVAIL as c_int),
            ))
        }
    }
}

fn net_number() -> Result<u16> {
    let net = params::net_number();

    u16::try_from(net).map_err(|_| {
        log::error!("net_number={net} is not in 0..65535");
        EINVAL
    })
}

/// The node has one partition, which also takes in the CPUs that come online later.
fn all_cpus() -> Result<KVVec<u32>> {
    let mut ids = 0..kernel::cpu::nr_cpu_ids();

    mem::filled(ids.len(), || ids.next().unwrap_or(0))
}

/// Shows the counters, and checks at the end that the driver has given every message back.
struct Audit {
    counters: Arc<Counters>,
    _directory: debugfs::Directory<Counters>,
}

impl Audit {
    fn new(nid: Nid) -> Result<Self> {
        let counters = Counters {
            nid,
            ..Counters::default()
        };
        let counters = mem::allocate(|| Arc::new(counters, GFP_KERNEL))?;
        let mut directory = debugfs::Directory::new(c"ko2iblnd-standalone", counters.clone())?;

        directory.add::<Counters>();
        #[cfg(ko2iblnd_test)]
        {
            directory.add::<misc::SelfTest>();
            directory.add::<crate::os::selftest::CrateTest>();
        }
        Ok(Self {
            counters,
            _directory: directory,
        })
    }
}

impl Drop for Audit {
    fn drop(&mut self) {
        let (given, finalized) = (self.counters.given.get(), self.counters.finalized.get());

        if given != finalized {
            log::bug(format_args!(
                "the driver was given {given} messages and finalized {finalized}"
            ));
        }
    }
}
