// SPDX-License-Identifier: GPL-2.0

//! This node: which driver it runs, and on which interfaces.

use crate::{
    debugfs::{self, Record},
    lnet,
    net::{icmp::Icmp, ip, netdev::Netdev, path::Prober, port::Port},
    nid::{self, Nid},
    params,
};
use anyhow::{bail, Context, Result};
use std::path::Path;

#[derive(Clone, Copy, PartialEq)]
pub enum Driver {
    Absent,
    Standalone,
    /// This driver, under LNet.
    Lnet,
    /// Lustre's own.
    C,
}

impl Driver {
    /// Goes by sysfs, which needs neither root nor debugfs.
    pub fn loaded() -> Self {
        match params::directory() {
            None => Self::Absent,
            Some(parameters) if !parameters.join("net_number").exists() => Self::C,
            Some(_) if Path::new("/sys/class/misc/ko2iblnd").exists() => Self::Standalone,
            Some(_) => Self::Lnet,
        }
    }

    pub fn has_lnet(self) -> bool {
        matches!(self, Self::Lnet | Self::C)
    }
}

/// One of the node's o2ib NIDs.
pub struct Interface {
    pub nid: Nid,
    /// With C it is found by the address, and so is unknown when that is gone.
    pub netdev: Option<Netdev>,
    pub is_up: bool,
    /// Its line in debugfs, which is empty with C.
    pub record: Record,
}

impl Interface {
    pub fn of(record: Record) -> Option<Self> {
        Some(Self {
            nid: nid::parse(&record.text("ni")).ok()?,
            netdev: Some(Netdev::new(&record.text("netdev"))),
            is_up: record.text("link") == "up",
            record,
        })
    }

    pub fn is_on_net_of(&self, peer: Nid) -> bool {
        self.nid.net_number() == peer.net_number()
    }

    pub fn netdev(&self) -> Result<&Netdev> {
        let addr = self.nid.addr();

        (self.netdev.as_ref()).with_context(|| format!("no network interface has {addr}"))
    }

    pub fn port(&self) -> Option<Port> {
        Port::new(&self.record.text("device"), self.record.number("port"))
            .or_else(|| self.netdev.as_ref()?.port())
    }

    /// Its echoes take the way of this interface's RDMA traffic.
    pub fn prober<'a>(&self, progress: &'a dyn Fn()) -> Result<Prober<'a>> {
        let (netdev, tos) = (self.netdev()?, self.record.number("tos") as u32);
        let icmp = Icmp::open(netdev.name(), self.nid.addr(), tos);

        Ok(Prober {
            icmp: icmp.context("cannot open a raw ICMP socket")?,
            mtu: netdev.rdma_mtu(),
            progress,
        })
    }
}

fn interfaces_of_c() -> Result<Vec<Interface>> {
    let addresses = ip::addresses()?;
    let mut interfaces: Vec<Interface> = Vec::new();

    for row in lnet::nis()? {
        let holder = addresses.iter().find(|it| it.local == row.nid.addr());
        let netdev = holder.map(|address| Netdev::new(&address.netdev));

        // There is a row for each CPU partition.
        if interfaces.iter().all(|known| known.nid != row.nid) {
            interfaces.push(Interface {
                nid: row.nid,
                // Some releases of C go on showing an interface as down while they use it.
                is_up: netdev.as_ref().and_then(Netdev::carrier) == Some(true),
                netdev,
                record: Record::default(),
            });
        }
    }
    Ok(interfaces)
}

pub fn interfaces() -> Result<Vec<Interface>> {
    match Driver::loaded() {
        Driver::Absent => bail!("ko2iblnd is not loaded"),
        Driver::C => interfaces_of_c(),
        Driver::Standalone | Driver::Lnet => {
            let records = debugfs::records("interfaces")?;

            Ok(records.into_iter().filter_map(Interface::of).collect())
        }
    }
}

/// The interface that reaches `peer` without a router: one that is up, and the nearest by address.
pub fn interface_for(interfaces: &[Interface], peer: Nid) -> Option<&Interface> {
    let rank = |it: &&Interface| (!it.is_up, nid::distance(peer.addr(), it.nid));

    interfaces
        .iter()
        .filter(|it| it.is_on_net_of(peer))
        .min_by_key(rank)
}
