// SPDX-License-Identifier: GPL-2.0

//! A network interface, in sysfs.

use super::{
    port::{self, Port},
    sysfs::{self, entries, name_of},
};
use std::{
    path::{Path, PathBuf},
    str::FromStr,
};

const NET: &str = "/sys/class/net";

pub struct Netdev(String);

impl Netdev {
    /// `label` may be that of an address, such as `ib0:1`.
    pub fn new(label: &str) -> Self {
        Self(label.split(':').next().unwrap_or_default().into())
    }

    pub fn name(&self) -> &str {
        &self.0
    }

    fn path(&self) -> PathBuf {
        Path::new(NET).join(&self.0)
    }

    pub fn attribute<T: FromStr>(&self, name: &str) -> Option<T> {
        sysfs::read(self.path().join(name))
    }

    /// `None` if there is no such interface.
    pub fn mtu(&self) -> Option<u32> {
        self.attribute("mtu")
    }

    /// The largest IP packet that must pass for RDMA to work.
    ///
    /// RoCE sends no more than 4096 bytes and their headers. On InfiniBand the subnet manager gives
    /// each path an MTU that fits, whatever IPoIB has, so there it is a size that any carries.
    pub fn rdma_mtu(&self) -> u32 {
        let mtu = self.mtu().unwrap_or(0);

        match self.port() {
            _ if self.is_ipoib() => mtu.min(2044),
            Some(port) if port.is_iwarp() => mtu,
            _ => mtu.min(4200),
        }
    }

    /// `None` if it is switched off.
    pub fn carrier(&self) -> Option<bool> {
        self.attribute("carrier").map(|carrier: u8| carrier != 0)
    }

    /// In Mbit/s, if its driver tells.
    pub fn speed(&self) -> Option<u32> {
        self.attribute("speed").filter(|&speed| speed > 0)
    }

    pub fn is_ipoib(&self) -> bool {
        self.attribute("type") == Some(libc::ARPHRD_INFINIBAND)
    }

    /// An IPv4 setting of which the kernel takes the larger of this interface's and that of `all`.
    pub fn setting(&self, name: &str) -> Option<u8> {
        let of = |netdev| sysfs::read::<u8>(format!("/proc/sys/net/ipv4/conf/{netdev}/{name}"));

        Some(of("all")?.max(of(self.name())?))
    }

    fn is_under(&self, device: &Path) -> bool {
        let is_named = |path: PathBuf| sysfs::read(path).is_some_and(|name: String| name == self.0);
        let mut gids =
            entries(device.join("ports")).flat_map(|port| entries(port.join("gid_attrs/ndevs")));

        is_named(device.join("parent")) || gids.any(is_named)
    }

    /// That of its adapter, of a software device on top of it, or of a bond's or VLAN's port.
    pub fn port(&self) -> Option<Port> {
        let own = entries(self.path().join("device/infiniband"));
        let software = entries(port::DEVICES).filter(|device| self.is_under(device));
        let lower = |path: PathBuf| Self::new(name_of(&path).strip_prefix("lower_")?).port();

        let Some(device) = own.chain(software).next().map(|device| name_of(&device)) else {
            return entries(self.path()).find_map(lower);
        };
        let number = self.attribute("dev_port").unwrap_or(0) + 1;
        Port::new(&device, number).or_else(|| Port::new(&device, 1))
    }
}
