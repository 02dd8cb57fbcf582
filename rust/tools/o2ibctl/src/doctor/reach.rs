// SPDX-License-Identifier: GPL-2.0

//! Checks that small and large messages reach a peer, and says why they don't.

use super::{finding::Findings, link::Netdev};
use crate::{
    abi::{flag, operation, Plan},
    debugfs,
    device::{Fault, Run},
    interrupt::Interrupt,
    nid::Nid,
    params, ping, units,
};
use anyhow::Result;
use o2ib_proto::{
    health::Cause,
    peer::RemoteReject,
    reject::{Reject, RejectReason},
    wire::{Version, WireParams},
};
use std::{
    process::Command,
    time::{Duration, Instant},
};

/// Several packets at any MTU.
const BULK: u32 = 64 << 10;
/// The IP and ICMP headers of an echo request.
const ICMP_HEADERS: u32 = 28;
/// The MTUs that switches and interfaces are commonly left at.
const COMMON_MTUS: [u32; 4] = [9000, 4200, 2044, 1500];

/// Whether the peer's reject is the one that a wrong NID and an unprivileged port both get.
fn is_blank_reject(fault: &Fault) -> bool {
    let reject = Reject {
        version: Version::V2,
        why: RejectReason::FATAL,
        incarnation: 0,
        limits: WireParams::default(),
    };

    fault
        .message
        .contains(&Cause::Rejected(RemoteReject::Peer(reject)).to_string())
}

fn diagnose(nid: Nid, fault: &Fault, found: &mut Findings) {
    let addr = nid.addr();
    let param = |name| params::current(name).unwrap_or_default();

    match fault.cause.as_str() {
        "no_listener" => found.problem(
            "no_listener",
            format!(
                "{addr} is there, but nothing listens on its service port {}",
                param("service")
            ),
            "load ko2iblnd there and bring its net up, and give both nodes the same \
             service parameter",
        ),
        _ if is_blank_reject(fault) && param("use_privileged_port") == "0" => found.problem(
            "privileged_port",
            format!("{addr} refuses the connection, which comes from an unprivileged port"),
            "o2ibctl set use_privileged_port=1 here, or require_privileged_port=0 \
             there; if it still refuses, the net number is wrong",
        ),
        _ if is_blank_reject(fault) => found.problem(
            "wrong_net",
            format!(
                "{addr} runs the driver, but has no NID {nid}: its net number is not {}",
                nid.net_number()
            ),
            "put both nodes on the same o2ib net (net_number, or LNet's \
             configuration); o2ibctl stats there shows its NID",
        ),
        "no_address" | "no_route" | "unreachable" | "connect_timeout" | "no_answer" => found
            .problem(
                "unreachable",
                format!("{nid} does not answer: {}", fault.message),
                format!(
                    "check that {addr} is up and answers ping(8), that its RDMA driver is \
                     loaded, and that no firewall drops RDMA traffic (UDP port 4791 for RoCE)"
                ),
            ),
        _ => found.problem(
            "ping",
            format!("a ping to {nid} failed: {fault}"),
            "run o2ibctl doctor there, and read both kernel logs",
        ),
    }
}

/// Whether an IP packet of `size` bytes gets there unfragmented. `None` if there is no ping(8).
fn ip_passes(nid: Nid, netdev: &Netdev, size: u32) -> Option<bool> {
    let output = Command::new("ping")
        .args(["-n", "-c1", "-w2", "-i0.3", "-Mdo", "-I", netdev.name()])
        .arg(format!("-s{}", size.saturating_sub(ICMP_HEADERS)))
        .arg(nid.addr().to_string())
        .output();

    output.ok().map(|output| output.status.success())
}

/// If packets of the interface's MTU are lost and smaller ones are not, a size that passes.
fn smaller_mtu(nid: Nid, netdev: &Netdev, mtu: u32) -> Option<u32> {
    const LEAST: u32 = 576;

    if !ip_passes(nid, netdev, LEAST)? || ip_passes(nid, netdev, mtu)? {
        return None;
    }
    let passes = |&size: &u32| size < mtu && ip_passes(nid, netdev, size) == Some(true);
    Some(COMMON_MTUS.into_iter().find(passes).unwrap_or(LEAST))
}

/// Moves bulk data each way between two standalone nodes.
fn probe_bulk(nid: Nid, timeout: Duration) -> Result<Option<Fault>> {
    for operation in [operation::PUT, operation::GET] {
        let deadline = Instant::now() + timeout;
        let run = Run::start(Plan {
            operation,
            size: BULK,
            flags: flag::VERIFY,
            ..Plan::single(nid)
        })?;

        while !run.drive()? {
            if Instant::now() >= deadline {
                return Ok(Some(Fault::deadline(format!(
                    "it did not end in {} s",
                    timeout.as_secs_f64()
                ))));
            }
        }
        if let Some(fault) = Fault::of(&run.status()?) {
            return Ok(Some(fault));
        }
    }
    Ok(None)
}

/// `bulk` is what [`probe_bulk`] found, if the peer could be probed.
fn check_size(nid: Nid, netdev: &Netdev, bulk: Option<Option<Fault>>, found: &mut Findings) {
    let (name, mtu) = (netdev.name(), netdev.mtu().unwrap_or(0));
    let remedy = format!(
        "give {name}, the peer's interface and every switch port between them the \
         same MTU, and then reconnect"
    );
    let loss = smaller_mtu(nid, netdev, mtu).map(|size| {
        format!(
            "{name} has an MTU of {mtu}, but IP packets of that size are lost and \
             those of {size} bytes pass"
        )
    });

    match (bulk, loss) {
        (Some(Some(fault)), _) if fault.cause == "corrupt" => found.problem(
            "corrupt",
            format!(
                "bulk data to or from {nid} arrives damaged: {}",
                fault.message
            ),
            "suspect the adapters and the memory of both nodes; o2ibctl bench --verify \
             repeats the test",
        ),
        (Some(Some(fault)), loss) => {
            let evidence = loss.unwrap_or_else(|| {
                format!(
                    "the likely cause is a smaller MTU on the way ({})",
                    fault.message
                )
            });

            found.problem(
                "mtu_mismatch",
                format!("pings to {nid} pass and bulk data does not: {evidence}"),
                remedy,
            );
        }
        (Some(None), Some(loss)) => {
            found.warning("mtu_mismatch", format!("bulk data passes; {loss}"), remedy)
        }
        (None, Some(loss)) => found.problem(
            "mtu_mismatch",
            format!("pings to {nid} pass, and bulk data may not: {loss}"),
            remedy,
        ),
        (Some(None), None) => found.ok(
            "bulk",
            format!("bulk data passes to and from {nid}, verified"),
        ),
        (None, None) => {}
    }
}

/// `netdev` is this node's interface on the peer's net, if it has one.
pub fn check(
    nid: Nid,
    netdev: Option<&Netdev>,
    timeout: Duration,
    found: &mut Findings,
) -> Result<()> {
    let mut wrong_net = || {
        found.problem(
            "wrong_net",
            format!(
                "{nid} is on net number {}, and no interface of this node is",
                nid.net_number()
            ),
            "correct the NID, or put both nodes on the same o2ib net (net_number, or \
             LNet's configuration), or add an LNet route",
        )
    };

    // Only LNet has routes to other nets.
    if netdev.is_none() && !debugfs::is_lnet() {
        wrong_net();
        return Ok(());
    }
    match (ping::once(nid, timeout, &Interrupt::default())?, netdev) {
        (Err(_), None) => wrong_net(),
        (Err(fault), Some(_)) => diagnose(nid, &fault, found),
        (Ok(ping::Answer { peer, rtt }), netdev) => {
            let rtt = units::micros(rtt.as_micros() as f64);

            found.ok("ping", format!("{nid} answers in {rtt}: {peer}"));
            if let Some(netdev) = netdev {
                let bulk = peer
                    .is_standalone()
                    .then(|| probe_bulk(nid, timeout))
                    .transpose()?;

                check_size(nid, netdev, bulk, found);
            }
        }
    }
    Ok(())
}
