// SPDX-License-Identifier: GPL-2.0

//! `o2ibctl peers`.

use crate::{
    debugfs::{self, Record},
    load,
    nid::Nid,
    output::{Exit, Output},
    table::Table,
    targets, units,
};
use anyhow::Result;
use chrono::{DateTime, Local};
use clap::ValueEnum;
use serde::Serialize;
use std::{cmp::Reverse, collections::HashSet, fmt, time::UNIX_EPOCH};

/// Which peers come first.
#[derive(Clone, Copy, Debug, ValueEnum)]
pub enum Order {
    /// The lowest NID
    Nid,
    /// The most bytes moved
    Load,
    /// The longest wait for credits
    Stalls,
}

#[derive(clap::Args)]
pub struct Options {
    #[arg(value_name = "NIDS", help = targets::HELP)]
    nids: Vec<String>,

    /// What comes first
    #[arg(long, value_enum, default_value = "nid")]
    sort: Order,
}

#[derive(Serialize)]
struct Peers {
    peers: Vec<Record>,
    /// Only for peers that were asked for.
    #[serde(skip_serializing_if = "Option::is_none")]
    closes: Option<Vec<Record>>,
}

fn local_time(close: &Record, key: &str) -> impl fmt::Display {
    DateTime::<Local>::from(UNIX_EPOCH + debugfs::time(close, key)).format("%F %T %z")
}

fn write_close(f: &mut fmt::Formatter<'_>, close: &Record) -> fmt::Result {
    let what = match (close.number("established") != 0, close.number("count")) {
        (true, 1) => "a connection closed".into(),
        (true, count) => format!("{count} connections closed"),
        (false, 1) => "an attempt to connect failed".into(),
        (false, count) => format!(
            "{count} attempts to connect failed, the last at {}",
            local_time(close, "last_time")
        ),
    };

    writeln!(f, "  {}  {what}", local_time(close, "time"))?;
    writeln!(
        f,
        "      {}: {}",
        close.text("reason"),
        close.text("detail")
    )
}

fn write_history(f: &mut fmt::Formatter<'_>, closes: &[Record]) -> fmt::Result {
    let ends = |close: &Record| (close.text("peer"), close.text("ni"));

    if closes.is_empty() {
        writeln!(
            f,
            "
The driver remembers no close."
        )?;
    }
    for of_one in closes.chunk_by(|a, b| ends(a) == ends(b)) {
        let (peer, ni) = ends(&of_one[0]);

        writeln!(
            f,
            "
The last closes between {ni} and {peer}, oldest first"
        )?;
        of_one.iter().try_for_each(|close| write_close(f, close))?;
    }
    Ok(())
}

/// The peers that have connections or await one, and then those that only had some.
pub fn present_and_past() -> Result<Vec<Record>> {
    let mut peers = debugfs::records("peers")?;
    let ends = |peer: &Record| (peer.nid("ni"), peer.nid("peer"));
    let present: HashSet<_> = peers.iter().map(ends).collect();

    for mut peer in debugfs::records_if_present("past_peers")? {
        if !present.contains(&ends(&peer)) {
            peer.0.insert("conns".into(), 0.into());
            peers.push(peer);
        }
    }
    Ok(peers)
}

impl fmt::Display for Peers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut table = Table::new([
            "PEER", "CONNS", "DEPTH", "QUEUE", "SENT", "RECEIVED", "STALLED", "P99",
        ]);

        for peer in &self.peers {
            table.push([
                peer.text("peer"),
                peer.text("conns"),
                peer.number("depth").to_string(),
                load::queued(peer).to_string(),
                units::bytes(peer.number("bytes_sent") as f64),
                units::bytes(peer.number("bytes_received") as f64),
                units::micros(peer.number("stalled_us") as f64),
                units::micros(peer.number("latency_p99_us") as f64),
            ]);
        }
        table.fmt(f)?;
        self.closes
            .iter()
            .try_for_each(|closes| write_history(f, closes))
    }
}

pub fn run(options: &Options, output: Output) -> Result<Exit> {
    let wanted: HashSet<Nid> = targets::resolve(&options.nids)?.into_iter().collect();
    let of_wanted = |mut records: Vec<Record>| {
        records.retain(|it| it.nid("peer").is_some_and(|peer| wanted.contains(&peer)));
        records
    };
    let (mut peers, closes) = match wanted.is_empty() {
        true => (debugfs::records("peers")?, None),
        false => (
            of_wanted(present_and_past()?),
            Some(of_wanted(debugfs::records("peer_closes")?)),
        ),
    };

    peers.sort_by_cached_key(|peer| {
        let weight = match options.sort {
            Order::Nid => 0,
            Order::Load => peer
                .number("bytes_sent")
                .saturating_add(peer.number("bytes_received")),
            Order::Stalls => peer.number("stalled_us"),
        };

        (Reverse(weight), peer.nid("peer"))
    });
    output.result(&Peers { peers, closes })?;
    Ok(Exit::Success)
}
