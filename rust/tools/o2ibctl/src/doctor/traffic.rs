// SPDX-License-Identifier: GPL-2.0

//! Checks what the driver has seen: closes, credits and depths.

use super::finding::Findings;
use crate::{
    debugfs::{self, Record},
    load::{Load, Sample},
    nid::{self, Nid},
    units,
};
use anyhow::Result;
use std::{collections::BTreeSet, fs, thread, time::Duration};

/// So many peers are named for each kind of finding.
const MOST: usize = 5;
const RECENT: Duration = Duration::from_secs(600);
const WATCH: Duration = Duration::from_secs(1);
const STARVED_PERCENT: f64 = 50.0;
const LNET_PEERS: &str = "/sys/kernel/debug/lnet/peers";
/// The reasons for closes and refusals that healthy nodes have too.
const ROUTINE: [&str; 9] = [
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
fn concerns(only: Option<Nid>, peer: &str) -> bool {
    only.is_none_or(|only| nid::parse(peer).is_ok_and(|peer| peer.addr() == only.addr()))
}

/// Names the latest failure with each peer.
pub fn check_closes(only: Option<Nid>, found: &mut Findings) -> Result<()> {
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
                format!("o2ibctl doctor {peer} tests the way there"),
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

/// The peers for which LNet itself holds messages back from the driver, with how many.
fn starved_in_lnet(table: &str) -> impl Iterator<Item = (&str, i64)> {
    let mut rows = table.lines().map(str::split_whitespace);
    let column = rows
        .next()
        .and_then(|mut heading| heading.position(|name| name == "tx"));

    rows.filter_map(move |mut row| {
        let credits: i64 = row.clone().nth(column?)?.parse().ok()?;

        Some((row.next()?, -credits)).filter(|_| credits < 0)
    })
}

/// Whether it has had no credit for the whole of the watch.
fn is_stuck(load: &Load) -> bool {
    u128::from(load.stalled_ms) >= WATCH.as_millis()
}

fn report_starved(load: &Load, found: &mut Findings) {
    let Load {
        peer,
        queued,
        stalled_percent,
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
        format!("messages to {peer} wait for credits {stalled_percent:.0}% of the time"),
        "raise peer_credits on both nodes; if that doesn't help, the peer or the \
         link is at its limit",
    );
}

/// Watches the peers for a moment. Returns whether any of them takes no messages at all.
pub fn check_credits(only: Option<Nid>, found: &mut Findings) -> Result<bool> {
    let before = Sample::take()?;
    if before.since(&before).is_empty() {
        return Ok(false);
    }
    thread::sleep(WATCH);

    let mut loads = Sample::take()?.since(&before);
    loads.retain(|load| {
        concerns(only, &load.peer) && (is_stuck(load) || load.stalled_percent >= STARVED_PERCENT)
    });
    loads.sort_by_key(|load| std::cmp::Reverse((load.stalled_ms, load.queued)));
    loads
        .iter()
        .take(MOST)
        .for_each(|load| report_starved(load, found));

    let table = fs::read_to_string(LNET_PEERS).unwrap_or_default();
    let held =
        starved_in_lnet(&table).filter(|(peer, _)| peer.contains("@o2ib") && concerns(only, peer));
    for (peer, count) in held.take(MOST) {
        found.warning(
            "credit_starvation",
            format!("LNet has used all its credits for {peer}, and holds {count} messages back"),
            "raise peer_credits on both nodes, and add the net again",
        );
    }
    Ok(loads.iter().any(is_stuck))
}

pub fn check_depths(only: Option<Nid>, interfaces: &[Record], found: &mut Findings) -> Result<()> {
    let peers = debugfs::records("peers")?;
    let lowered = peers.iter().filter_map(|peer| {
        let interface = interfaces
            .iter()
            .find(|interface| interface.text("ni") == peer.text("ni"))?;
        let (name, depth, offered) = (
            peer.text("peer"),
            peer.number("depth"),
            interface.number("depth"),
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
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn negative_credits_in_lnet_are_held_messages() {
        let table = "nid refs state last max rtr min tx min queue\n\
                     10.0.0.1@o2ib 1 up -1 8 8 8 8 -20 0\n\
                     10.0.0.2@o2ib 9 up -1 8 8 8 -5 -7 400\n";

        assert_eq!(
            starved_in_lnet(table).collect::<Vec<_>>(),
            [("10.0.0.2@o2ib", 5)]
        );
    }
}
