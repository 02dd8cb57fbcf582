// SPDX-License-Identifier: GPL-2.0

//! Checks addresses, ARP and routes.
//!
//! RDMA goes to the adapter that answered ARP. Linux by default answers for any of its addresses on
//! any interface, and sends by the first interface of a subnet, which breaks rails that share one.

use super::finding::{Findings, Level};
use crate::{
    net::{
        ip::{self, Address},
        netdev::Netdev,
    },
    nid::Nid,
    node::Interface,
};
use anyhow::Result;

const ARP_REMEDY: &str = "sysctl -w net.ipv4.conf.all.arp_ignore=1 \
    net.ipv4.conf.all.arp_announce=2, and keep that in sysctl.d";

pub const PREFIX_REMEDY: &str = "give all nodes of the net the same prefix; if RoCE is routed \
    between them, add the routes";

fn address_of<'a>(interface: &Interface, all: &'a [Address]) -> Option<&'a Address> {
    all.iter().find(|it| it.local == interface.nid.addr())
}

fn rule_remedy(own: &Address) -> String {
    let Address {
        netdev,
        local,
        prefixlen,
        ..
    } = own;

    format!(
        "give it a table of its own, with a free number N: ip route add {}/{prefixlen} dev \
         {netdev} src {local} table N; ip rule add from {local} table N",
        own.network()
    )
}

/// Whether `netdev` answers ARP for the addresses of other interfaces.
fn answers_for_others(netdev: &str) -> bool {
    let netdev = Netdev::new(netdev);

    netdev.carrier() == Some(true)
        && netdev.setting("arp_filter") == Some(0)
        && !matches!(netdev.setting("arp_ignore"), Some(1 | 2 | 8))
}

fn check_own(own: &Address, all: &[Address], found: &mut Findings) -> Result<()> {
    let overlaps = |it: &&Address| it.contains(own.local) || own.contains(it.local);
    // An address on the loopback interface is on no wire.
    let is_other = |it: &&Address| it.netdev != own.netdev && it.netdev != "lo";
    let others: Vec<_> = all.iter().filter(is_other).filter(overlaps).collect();
    let is_subnet = |address: &Address| address.hosts().next().is_some();

    if let Some(other) = others
        .iter()
        .find(|it| it.prefixlen != own.prefixlen && is_subnet(it))
    {
        found.warning(
            "prefix_mismatch",
            format!("the prefixes of {own} and {other} disagree, and their subnets overlap"),
            "give both the prefix of the fabric, or subnets that don't overlap",
        );
    }
    if let Some(other) = others
        .iter()
        .find(|it| is_subnet(it) && answers_for_others(&it.netdev))
    {
        found.warning(
            "arp_flux",
            format!(
                "{} is in the same subnet as {own}, and answers ARP for that address too, so \
                 peers may send to the wrong adapter",
                other.netdev
            ),
            ARP_REMEDY,
        );
    }

    let Some(neighbour) = own
        .hosts()
        .find(|&host| all.iter().all(|it| it.local != host))
    else {
        return Ok(());
    };
    if let Some(exit) = ip::exit(own.local, neighbour)?.filter(|exit| *exit != own.netdev) {
        found.warning(
            "missing_rule",
            format!("packets from {own} leave by {exit}: no rule keeps them to their interface"),
            rule_remedy(own),
        );
    }
    Ok(())
}

pub fn check(interfaces: &[Interface], found: &mut Findings) -> Result<()> {
    let (all, before) = (ip::addresses()?, found.0.len());
    let up = interfaces.iter().filter(|it| it.is_up);
    let own: Vec<_> = up.filter_map(|it| address_of(it, &all)).collect();

    anyhow::ensure!(!own.is_empty(), "no interface is up");
    own.iter().try_for_each(|own| check_own(own, &all, found))?;
    if found.0.len() == before {
        found.ok(
            "addressing",
            "this node's addresses, ARP settings and routes agree",
        );
    }
    Ok(())
}

/// Says so if this node has no route to `peer` by `interface`, and returns whether that is the case.
///
/// Linux then still sends RDMA there, taking the peer for a neighbour, but accepts no connection.
pub fn blames_routes(
    interface: &Interface,
    peer: Nid,
    answers: bool,
    found: &mut Findings,
) -> Result<bool> {
    let (all, addr) = (ip::addresses()?, peer.addr());
    let Some(own) = address_of(interface, &all).filter(|own| !own.contains(addr)) else {
        return Ok(false);
    };
    let way = match ip::exit(own.local, addr)? {
        Some(exit) if exit == own.netdev => return Ok(false),
        Some(exit) => format!("the route to it leaves by {exit}"),
        None => "no route leads to it".into(),
    };

    found.add(
        if answers {
            Level::Warning
        } else {
            Level::Problem
        },
        "prefix_mismatch",
        format!("{peer} is on this node's net, but outside the subnet of {own}, and {way}"),
        PREFIX_REMEDY,
    );
    Ok(true)
}

/// Whether `peer` has lately answered ARP.
pub fn has_resolved(peer: Nid) -> Result<bool> {
    let is_it = |it: &ip::Neighbour| it.dst == peer.addr() && it.state == ["REACHABLE"];

    Ok(ip::neighbours()?.iter().any(is_it))
}

/// Finds two NIDs of one peer, on one net, for which the same adapter has answered ARP.
pub fn check_peers_arp(nids: &[Nid], found: &mut Findings) -> Result<()> {
    let neighbours = ip::neighbours()?;
    let entries = |nid: Nid| neighbours.iter().filter(move |it| it.dst == nid.addr());

    for (index, &one) in nids.iter().enumerate() {
        let later = nids[index + 1..].iter();

        for &other in later.filter(|it| it.net_number() == one.net_number()) {
            let shared = entries(one)
                .filter_map(|it| it.lladdr.as_ref())
                .find(|&lladdr| entries(other).any(|it| it.lladdr.as_ref() == Some(lladdr)));

            if let Some(lladdr) = shared {
                found.problem(
                    "arp_flux",
                    format!(
                        "one interface of the peer, {lladdr}, has answered ARP for both {one} \
                         and {other}"
                    ),
                    format!("on the peer, {ARP_REMEDY}; then here, ip neighbour flush all"),
                );
                return Ok(());
            }
        }
    }
    Ok(())
}
