// SPDX-License-Identifier: GPL-2.0

//! Checks an interface: its link, its RDMA device, and whether the driver can use them.

use super::finding::Findings;
use crate::{
    net::{netdev::Netdev, port::Port},
    node::Interface,
};

/// In Mbit/s. No RDMA adapter is made for less.
const SLOWEST: u32 = 1000;

/// Finds links that have come up with less than their hardware has.
fn check_training(netdev: &Netdev, port: &Port, found: &mut Findings) {
    let name = netdev.name();
    let reseat = "reseat or replace the cable, and check the switch port's speed setting";
    let rate: String = port.attribute("rate").unwrap_or_default();
    let is_half_duplex = netdev.attribute::<String>("duplex").as_deref() == Some("half");

    if netdev.is_ipoib() && (rate.contains("(1X") || rate.contains("SDR")) {
        found.warning(
            "slow_link",
            format!("the link of {name} runs at only {rate}"),
            reseat,
        );
    } else if let Some(speed) = netdev.speed().filter(|&speed| speed < SLOWEST) {
        let cause = format!("the link of {name} runs at only {speed} Mbit/s");

        found.warning("slow_link", cause, reseat);
    } else if is_half_duplex {
        found.warning(
            "slow_link",
            format!("the link of {name} is half duplex"),
            reseat,
        );
    }
    if let Some((lanes, most)) = port.pcie_lanes().filter(|(lanes, most)| lanes < most) {
        found.warning(
            "slow_link",
            format!("{} uses only {lanes} of its {most} PCIe lanes", port.device),
            "reseat the adapter, or move it to a wider slot",
        );
    }
}

/// Returns whether it has a link and an RDMA device.
pub fn check_netdev(netdev: &Netdev, found: &mut Findings) -> bool {
    let name = netdev.name();
    let Some(mtu) = netdev.mtu() else {
        let remedy = "load the adapter's driver, or name another interface (ipif_name, or \
            LNet's configuration)";

        found.problem(
            "no_interface",
            format!("there is no network interface {name}"),
            remedy,
        );
        return false;
    };
    let (carrier, port) = (netdev.carrier(), netdev.port());

    match carrier {
        None => found.problem(
            "link_down",
            format!("the link of {name} is down: it is switched off"),
            format!("ip link set {name} up"),
        ),
        Some(false) => found.problem(
            "link_down",
            format!("the link of {name} is down: it has no carrier"),
            "check the cable and the switch port; on InfiniBand, the subnet manager too",
        ),
        Some(true) => found.ok("link", format!("{name} is up, with an MTU of {mtu}")),
    }
    let Some(port) = port else {
        found.problem(
            "no_rdma_device",
            format!("{name} has no RDMA device"),
            format!(
                "load the adapter's RDMA driver (such as mlx5_ib), or add a software \
                 device: rdma link add rxe0 type rxe netdev {name}"
            ),
        );
        return false;
    };

    found.ok(
        "rdma_device",
        format!("{name} has the RDMA device {}", port.device),
    );
    if carrier == Some(true) {
        check_training(netdev, &port, found);
    }
    carrier == Some(true)
}

/// The cause and the remedy for a `down_reason`.
fn explain(reason: &str, interface: &Interface) -> (String, String) {
    let (addr, record) = (interface.nid.addr(), &interface.record);
    let log = "the kernel log has the details";
    let (cause, remedy) = match reason {
        "no_address" => {
            let netdev = interface.netdev.as_ref().map_or("INTERFACE", Netdev::name);

            return (
                format!("its address {addr} is gone"),
                format!("ip address add {addr}/PREFIX dev {netdev}; no reload is needed"),
            );
        }
        "port_taken" => {
            return (
                format!(
                    "another program has its service port {}",
                    record.text("service")
                ),
                "find that with rdma resource show cm_id, and stop it".into(),
            )
        }
        // Its carrier has been checked already.
        "link_down" => (
            "its link has a carrier, but is not yet in operation",
            "run doctor again in a moment; if the interface's operstate stays dormant, look at \
             what holds it there, such as 802.1X",
        ),
        "port_down" => (
            "its RDMA port is not active",
            "check rdma link; on InfiniBand, that a subnet manager runs",
        ),
        "failover" => (
            "it is moving to another RDMA device",
            "run doctor again in a moment",
        ),
        "no_device" => (
            "its address is on no RDMA device",
            "load the adapter's RDMA driver; if the address has moved, set dev_failover=1",
        ),
        "unsuitable" => ("its RDMA device cannot carry LNet's transfers", log),
        "device_failed" => (
            "its RDMA device has failed",
            "reset the adapter, or reload its driver",
        ),
        "setup_failed" => ("its queues or pools could not be set up", log),
        _ => ("it cannot carry traffic", log),
    };

    (cause.into(), remedy.into())
}

pub fn check_interface(interface: &Interface, found: &mut Findings) {
    let reason = match &interface.netdev {
        None => "no_address".into(),
        Some(netdev) if !check_netdev(netdev, found) || interface.is_up => return,
        Some(_) => interface.record.text("down_reason"),
    };
    let (cause, remedy) = explain(&reason, interface);

    found.problem(
        "interface_down",
        format!("{} is down: {cause}", interface.nid),
        remedy,
    );
}
