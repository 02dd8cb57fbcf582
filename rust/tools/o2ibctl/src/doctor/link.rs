// SPDX-License-Identifier: GPL-2.0

//! Checks a network interface and its RDMA device, in sysfs.

use super::finding::Findings;
use std::{
    fs,
    path::{Path, PathBuf},
};

const NET: &str = "/sys/class/net";
const RDMA: &str = "/sys/class/infiniband";

fn read(path: impl AsRef<Path>) -> Option<String> {
    Some(fs::read_to_string(path).ok()?.trim().into())
}

fn entries(directory: PathBuf) -> impl Iterator<Item = PathBuf> {
    fs::read_dir(directory)
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.path())
}

fn name_of(path: &Path) -> String {
    path.file_name()
        .unwrap_or_default()
        .to_string_lossy()
        .into()
}

/// A network interface.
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

    pub fn mtu(&self) -> Option<u32> {
        read(self.path().join("mtu"))?.parse().ok()
    }

    fn is_under(&self, device: &Path) -> bool {
        let is_named = |path: PathBuf| read(path).is_some_and(|name| name == self.0);
        let mut gids =
            entries(device.join("ports")).flat_map(|port| entries(port.join("gid_attrs/ndevs")));

        is_named(device.join("parent")) || gids.any(is_named)
    }

    /// That of its adapter, a software device on top of it, or that of a bond's or VLAN's port.
    fn rdma_device(&self) -> Option<String> {
        let own = entries(self.path().join("device/infiniband"));
        let software = entries(RDMA.into()).filter(|device| self.is_under(device));
        let lower = |path: PathBuf| Self::new(name_of(&path).strip_prefix("lower_")?).rdma_device();

        (own.chain(software).next().map(|device| name_of(&device)))
            .or_else(|| entries(self.path()).find_map(lower))
    }

    pub fn check(&self, found: &mut Findings) {
        let name = self.name();
        let Some(mtu) = self.mtu() else {
            let remedy = "load the adapter's driver, or name another interface (ipif_name, or \
                LNet's configuration)";
            return found.problem(
                "no_interface",
                format!("there is no network interface {name}"),
                remedy,
            );
        };

        // The carrier of an interface that is set down can't be read.
        match read(self.path().join("carrier")).as_deref() {
            None => found.problem(
                "link_down",
                format!("the link of {name} is down: it is switched off"),
                format!("ip link set {name} up"),
            ),
            Some("0") => found.problem(
                "link_down",
                format!("the link of {name} is down: it has no carrier"),
                "check the cable and the switch port; on InfiniBand, the subnet manager too",
            ),
            Some(_) => found.ok("link", format!("{name} is up, with an MTU of {mtu}")),
        }
        match self.rdma_device() {
            Some(device) => found.ok(
                "rdma_device",
                format!("{name} has the RDMA device {device}"),
            ),
            None => found.problem(
                "no_rdma_device",
                format!("{name} has no RDMA device"),
                format!(
                    "load the adapter's RDMA driver (such as mlx5_ib), or add a software \
                     device: rdma link add rxe0 type rxe netdev {name}"
                ),
            ),
        }
    }
}
