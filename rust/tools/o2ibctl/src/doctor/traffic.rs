// SPDX-License-Identifier: GPL-2.0

//! Checks what the driver has seen: closes, credits and depths.

use super::finding::Findings;
use crate::{
    debugfs, lnet,
    load::{Load, Sample, HUNG_MS},
    nid::{self, Nid},
    node::{Driver, Interface},
    units,
};
use anyhow::{ensure, Result};
use std::{collections::BTreeSet, thread, time::Duration};

/// So many peers are named for each kind of finding.
const MOST: usize = 5;
const RECENT: Duration = Duration::from_secs(600);
const WATCH: Duration = Duration::from_secs(1);
const STARVED_PERCENT: f64 = 50.0;
/// The reasons for closes and refusals that healthy nodes have too.
const ROUTINE: [&str; 10] = [
    "renewed",
    "shutdown",
    "requested",
    "peer_deleted",
    "peer_closed",
    "stale",
    "conn_race",
    "conn_stale",
    "msg_queue_size",
    "rdma_frags",
];

/// A refused peer is known by its address alone.
fn concerns(only: &[Nid], peer: &str) -> bool {
    only.is_empty()
        || nid::parse(peer).is_ok_and(|peer| only.iter().any(|it| it.addr() == peer.addr()))
}

/// Names the latest failure with each peer.
fn check_closes(only: &[Nid], found: &mut Findings) -> Result<()> {
    let mut seen = BTreeSet::new();
    let closes = debugfs::records("closes")?;
    let failures = closes.iter().rev().filter(|close| {
        debugfs::age(close) < RECENT
            && !ROUTINE.contains(&close.text("reason").as_str())
            && concerns(only, &close.text("peer"))
            && seen.insert(close.text("peer"))
    });

    for close in failures.take(MOST) {
        let (peer, age) = (close.text("peer"), units::age(debugfs::age(close)));
        let (what, remedy) = match close.text("event").as_str() {
            "close" => (
                format!("a connection to {peer} failed"),
                format!("o2ibctl doctor {peer} tests the way there, and o2ibctl peers {peer} lists its closes"),
            ),
            _ => (
                format!("this node refused {peer}"),
                "run o2ibctl doctor there, with this node's NID".into(),
            ),
        };

        found.warning(
            "recent_close",
            format!("{age} ago {what}: {}", close.text("detail")),
            remedy,
        );
    }
    Ok(())
}

/// Whether it has had no credit for the whole of the watch.
fn is_stuck(load: &Load) -> bool {
    u128::from(load.stalled_ms) >= WATCH.as_millis()
}

fn report_starved(load: &Load, found: &mut Findings) {
    let Load {
        peer,
        queued,
        starved_percent,
        ..
    } = load;

    if is_stuck(load) {
        let time = units::micros(load.stalled_ms as f64 * 1e3);

        return found.problem(
            "credit_starvation",
            format!("{peer} has returned no credit for {time}, and {queued} messages wait"),
            "the peer is not taking its messages: look there for a hung service, or on \
             a router for full buffers",
        );
    }
    found.warning(
        "credit_starvation",
        format!("messages to {peer} wait for credits {starved_percent:.0}% of the time"),
        "raise peer_credits on both nodes; if that doesn't help, the peer or the \
         link is at its limit",
    );
}

fn report_hung(load: &Load, found: &mut Findings) {
    let (peer, time) = (&load.peer, units::micros(load.oldest_ms as f64 * 1e3));
    let remedy = "the peer returns credits, but does not finish transfers: look there for a \
        hung service or disk, or on a router for full buffers";

    match load.is_quiet() {
        true => found.problem(
            "hung_peer",
            format!("a message has waited {time} for {peer}, and no data moves"),
            remedy,
        ),
        false => found.warning(
            "hung_peer",
            format!("a message has waited {time} for {peer}, while other data moves"),
            remedy,
        ),
    }
}

/// Watches the peers for a moment. Returns those that take no messages at all.
fn check_stalls(only: &[Nid], found: &mut Findings) -> Result<Vec<Nid>> {
    let before = Sample::take()?;
    thread::sleep(WATCH);
    let mut loads = Sample::take()?.since(&before);
    let is_hung = |load: &Load| load.oldest_ms >= HUNG_MS;
    let is_starved = |load: &Load| is_stuck(load) || load.starved_percent >= STARVED_PERCENT;

    loads.retain(|load| concerns(only, &load.peer) && (is_hung(load) || is_starved(load)));
    loads.sort_by_key(|load| std::cmp::Reverse((load.oldest_ms, load.stalled_ms, load.queued)));
    for load in loads.iter().take(MOST) {
        match is_hung(load) && !is_stuck(load) {
            true => report_hung(load, found),
            false => report_starved(load, found),
        }
    }
    if loads.len() > MOST {
        let cause = format!("messages wait for {} more peers", loads.len() - MOST);

        found.warning(
            "credit_starvation",
            cause,
            "o2ibctl top --sort stalls lists them",
        );
    }
    Ok(loads
        .iter()
        .filter(|it| is_stuck(it))
        .filter_map(|it| it.nid)
        .collect())
}

fn check_lnet_credits(only: &[Nid], found: &mut Findings) -> Result<()> {
    let (mut peers, nis) = (lnet::peers()?, lnet::nis()?);
    let before = found.0.len();

    peers.retain(|it| it.left < 0 && concerns(only, &it.nid.to_string()));
    peers.sort_by_key(|it| it.left);
    for lnet::Credits { nid, left } in peers.iter().take(MOST) {
        found.warning(
            "credit_starvation",
            format!(
                "LNet has used all its credits for {nid}, and holds {} messages back",
                -left
            ),
            "raise peer_credits on both nodes, and add the net again",
        );
    }
    for lnet::Credits { nid, left } in nis.iter().filter(|it| it.left < 0).take(MOST) {
        found.warning(
            "credit_starvation",
            format!(
                "LNet has used all the credits of its interface {nid}, and holds {} messages back",
                -left
            ),
            "raise credits, and add the net again",
        );
    }
    if found.0.len() == before {
        found.ok(
            "lnet_credits",
            "LNet holds no message back for want of credits",
        );
    }
    Ok(())
}

/// Returns the peers that take no messages at all.
pub fn check(only: &[Nid], found: &mut Findings) -> Vec<Nid> {
    let driver = Driver::loaded();

    if driver.has_lnet() {
        found.attempt("lnet_credits", "LNet's credits", |found| {
            check_lnet_credits(only, found)
        });
    }
    let stuck = found.attempt("traffic", "closes, hung peers and depths", |found| {
        check_closes(only, found)?;
        let stuck = check_stalls(only, found)?;

        ensure!(
            debugfs::version()?.is_some(),
            "the loaded module is too old to show hung peers"
        );
        Ok(stuck)
    });
    stuck.unwrap_or_default()
}

/// [`check`] has already said so if the driver's files can't be read.
pub fn check_depths(only: &[Nid], interfaces: &[Interface], found: &mut Findings) {
    let peers = debugfs::records("peers").unwrap_or_default();
    let lowered = peers.iter().filter_map(|peer| {
        let interface = interfaces
            .iter()
            .find(|interface| Some(interface.nid) == peer.nid("ni"))?;
        let (name, depth, offered) = (
            peer.text("peer"),
            peer.number("depth"),
            interface.record.number("depth"),
        );

        ((1..offered).contains(&depth) && concerns(only, &name)).then_some((name, depth, offered))
    });

    for (peer, depth, offered) in lowered.take(MOST) {
        found.warning(
            "depth_lowered",
            format!(
                "the connection to {peer} has a depth of {depth}, although this node \
                 offers {offered}"
            ),
            "give both nodes the same peer_credits (or queue_depth); if they have it, \
             the adapter's queues are the limit, or the connection is older than the \
             setting",
        );
    }
}
