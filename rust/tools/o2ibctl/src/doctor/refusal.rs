// SPDX-License-Identifier: GPL-2.0

//! Says why a ping has failed.

use super::{addressing, finding::Findings};
use crate::{debugfs, device::Fault, nid::Nid, params};
use o2ib_proto::{
    health::Cause,
    peer::RemoteReject,
    reject::{Reject, RejectReason},
    wire::{Version, WireParams},
};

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

/// Whether the peer's CM refused without words of a driver, as it does if it can't find the way back.
fn is_bare_reject(fault: &Fault) -> bool {
    const BY_CONSUMER: i32 = 28;

    (fault.message).contains(&RemoteReject::Other(BY_CONSUMER).to_string())
}

fn unreachable(nid: Nid, fault: &Fault, has_ip: Option<bool>, found: &mut Findings) {
    let addr = nid.addr();
    let rdma = "that its RDMA driver is loaded, and that no firewall drops RDMA traffic (UDP port \
        4791 for RoCE)";
    let (cause, remedy) = match has_ip {
        Some(true) => (
            format!("{nid} does not answer, although {addr} answers over IP: {}", fault.message),
            format!("run o2ibctl doctor there; check that its net is up with the same number and service port, {rdma}"),
        ),
        Some(false) if addressing::has_resolved(nid).unwrap_or(false) => (
            format!("{nid} does not answer, nor does {addr} over IP, although it has answered ARP"),
            "unless it has just gone down, it has no route back: check that its prefix takes in \
             this node's address, and its firewall"
                .into(),
        ),
        _ => (
            format!("{nid} does not answer: {}", fault.message),
            format!("check that {addr} is up and answers ping(8), {rdma}"),
        ),
    };

    found.problem("unreachable", cause, remedy);
}

/// `has_ip` is whether the peer answers ICMP echoes, if that could be tried.
pub fn explain(nid: Nid, fault: &Fault, has_ip: Option<bool>, found: &mut Findings) {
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
        "rejected" if has_ip == Some(false) && is_bare_reject(fault) => found.problem(
            "prefix_mismatch",
            format!(
                "{addr} refuses the connection before its driver sees it, and does not answer \
                 over IP: it has no route back, as when its prefix leaves this node out"
            ),
            addressing::PREFIX_REMEDY,
        ),
        "no_answer" if debugfs::is_connected(nid) == Some(true) => found.problem(
            "hung_peer",
            format!("{nid} does not answer: {}", fault.message),
            "the peer has died just now or is hung: read its kernel log, and run o2ibctl doctor \
             there",
        ),
        // The last is all that LNet says beside C.
        "no_address" | "no_route" | "unreachable" | "connect_timeout" | "no_answer" | "lnet" => {
            unreachable(nid, fault, has_ip, found)
        }
        _ => found.problem(
            "ping",
            format!("a ping to {nid} failed: {}", fault.message),
            "run o2ibctl doctor there, and read both kernel logs",
        ),
    }
}

pub fn no_such_net(nid: Nid, found: &mut Findings) {
    found.problem(
        "wrong_net",
        format!(
            "{nid} is on net number {}, and no interface of this node is",
            nid.net_number()
        ),
        "correct the NID, or put both nodes on the same o2ib net (net_number, or \
         LNet's configuration), or add an LNet route",
    );
}
