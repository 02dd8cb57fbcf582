// SPDX-License-Identifier: GPL-2.0

//! A port of an RDMA device, and its counters.

use super::{
    netdev::Netdev,
    sysfs::{self, entries, name_of},
};
use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    str::FromStr,
};

pub const DEVICES: &str = "/sys/class/infiniband";

/// What a counter counts.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    /// Damaged or discarded packets, and losses of the link. None happens on a sound link.
    Error,
    /// Gaps in what a queue pair received, or was told that its peer had: packets were lost.
    Sequence,
    Other,
}

/// The network interface's own counts of errors, which is where RoCE has them.
const NETDEV_ERRORS: [&str; 3] = ["rx_errors", "rx_crc_errors", "tx_errors"];

impl Kind {
    pub fn of(counter: &str) -> Self {
        match counter {
            "symbol_error"
            | "link_error_recovery"
            | "link_downed"
            | "port_rcv_errors"
            | "port_rcv_remote_physical_errors"
            | "local_link_integrity_errors"
            | "excessive_buffer_overrun_errors"
            | "port_xmit_discards"
            | "rx_icrc_encapsulated" => Self::Error,
            _ if NETDEV_ERRORS.contains(&counter) => Self::Error,
            // Those of mlx5, of bnxt_re and of rxe.
            "out_of_sequence" | "packet_seq_err" | "oos_drop_count" | "seq_err_naks_rcvd"
            | "out_of_seq_request" | "rcvd_seq_err" => Self::Sequence,
            _ => Self::Other,
        }
    }
}

pub type Counters = BTreeMap<String, u64>;

pub struct Port {
    pub device: String,
    pub number: u64,
}

impl Port {
    /// `None` if there is no such port.
    pub fn new(device: &str, number: u64) -> Option<Self> {
        let device = device.into();

        Some(Self { device, number }).filter(|port| port.path().exists())
    }

    fn path(&self) -> PathBuf {
        Path::new(DEVICES).join(format!("{}/ports/{}", self.device, self.number))
    }

    pub fn attribute<T: FromStr>(&self, name: &str) -> Option<T> {
        sysfs::read(self.path().join(name))
    }

    pub fn is_iwarp(&self) -> bool {
        let kind = sysfs::read::<String>(Path::new(DEVICES).join(&self.device).join("node_type"));

        kind.is_some_and(|kind| kind.ends_with("RNIC"))
    }

    /// The lanes of the adapter's PCIe link: those in use, and those that it has.
    pub fn pcie_lanes(&self) -> Option<(u32, u32)> {
        let device = Path::new(DEVICES).join(&self.device).join("device");
        let lanes = |name| sysfs::read(device.join(name)).filter(|&lanes| lanes > 0);

        lanes("current_link_width").zip(lanes("max_link_width"))
    }

    /// All that the provider shows, and the errors of `netdev`.
    pub fn counters(&self, netdev: Option<&Netdev>) -> Counters {
        let files = ["counters", "hw_counters"].map(|group| entries(self.path().join(group)));
        let own = files.into_iter().flatten();
        let own = own.filter_map(|file| Some((name_of(&file), sysfs::read(&file)?)));
        let errors = NETDEV_ERRORS.into_iter().filter_map(|name| {
            Some((
                name.into(),
                netdev?.attribute(&format!("statistics/{name}"))?,
            ))
        });

        // `lifespan` is a setting.
        own.chain(errors)
            .filter(|(name, _)| name != "lifespan")
            .collect()
    }
}
