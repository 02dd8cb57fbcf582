// SPDX-License-Identifier: GPL-2.0

//! `o2ibctl peers`.

use crate::{
    debugfs::{self, Record},
    load, nid,
    output::{Exit, Output},
    table::Table,
    units,
};
use anyhow::Result;
use clap::ValueEnum;
use serde::Serialize;
use std::{cmp::Reverse, fmt};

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
    /// What comes first
    #[arg(long, value_enum, default_value = "nid")]
    sort: Order,
}

#[derive(Serialize)]
struct Peers {
    peers: Vec<Record>,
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
                peer.text("depth"),
                load::queued(peer).to_string(),
                units::bytes(peer.number("bytes_sent") as f64),
                units::bytes(peer.number("bytes_received") as f64),
                units::micros(peer.number("stalled_us") as f64),
                units::micros(peer.number("latency_p99_us") as f64),
            ]);
        }
        table.fmt(f)
    }
}

pub fn run(options: &Options, output: Output) -> Result<Exit> {
    let mut peers = debugfs::records("peers")?;

    peers.sort_by_cached_key(|peer| {
        let weight = match options.sort {
            Order::Nid => 0,
            Order::Load => peer
                .number("bytes_sent")
                .saturating_add(peer.number("bytes_received")),
            Order::Stalls => peer.number("stalled_us"),
        };

        (Reverse(weight), nid::parse(&peer.text("peer")).ok())
    });
    output.result(&Peers { peers })?;
    Ok(Exit::Success)
}
