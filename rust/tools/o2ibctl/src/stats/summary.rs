// SPDX-License-Identifier: GPL-2.0

//! The statistics for people: what matters most, within 80 columns.

use super::Stats;
use crate::{
    debugfs::{self, Record},
    net::port::Kind,
    table::Table,
    units,
};
use std::fmt;

/// A longer list of connections or closes is cut short.
const MOST_ROWS: usize = 10;

fn bytes(record: &Record, key: &str) -> String {
    units::bytes(record.number(key) as f64)
}

fn micros(record: &Record, key: &str) -> String {
    units::micros(record.number(key) as f64)
}

fn write_interface(f: &mut fmt::Formatter<'_>, host: &str, ni: &Record) -> fmt::Result {
    let [nid, netdev, device, link] = ["ni", "netdev", "device", "link"].map(|key| ni.text(key));
    let [sent, received, failed] =
        ["messages_sent", "messages_received", "messages_failed"].map(|key| ni.number(key));
    let [p50, p99, stalled] =
        ["latency_p50_us", "latency_p99_us", "stalled_us"].map(|key| micros(ni, key));

    writeln!(f, "{nid} on {netdev} ({device}), link {link}, {host} host")?;
    writeln!(
        f,
        "  sent      {} in {sent} messages",
        bytes(ni, "bytes_sent")
    )?;
    writeln!(
        f,
        "  received  {} in {received} messages",
        bytes(ni, "bytes_received")
    )?;
    writeln!(f, "  failed    {failed} messages")?;
    writeln!(f, "  latency   p50 up to {p50}, p99 up to {p99}")?;
    writeln!(
        f,
        "  stalled   {stalled} on credits, in {} stalls",
        ni.number("stalls")
    )?;
    writeln!(f, "  memory    {}", bytes(ni, "memory"))
}

fn write_port<'a>(
    f: &mut fmt::Formatter<'_>,
    counters: impl Iterator<Item = &'a Record>,
) -> fmt::Result {
    let errors = counters.filter(|it| Kind::of(&it.text("counter")) != Kind::Other);

    for error in errors.filter(|it| it.number("count") > 0) {
        writeln!(
            f,
            "  port      {} {}",
            error.number("count"),
            error.text("counter")
        )?;
    }
    Ok(())
}

fn write_connections<'a>(
    f: &mut fmt::Formatter<'_>,
    conns: impl Iterator<Item = &'a Record>,
) -> fmt::Result {
    let conns: Vec<_> = conns.collect();
    let mut table = Table::new([
        "CONNECTION",
        "STATE",
        "DEPTH",
        "CREDITS",
        "QUEUE",
        "SENT",
        "RECEIVED",
    ]);

    for conn in conns.iter().take(MOST_ROWS) {
        let texts = ["peer", "state", "depth", "credits", "queued"].map(|key| conn.text(key));

        table.push(
            texts
                .into_iter()
                .chain(["bytes_sent", "bytes_received"].map(|key| bytes(conn, key))),
        );
    }
    match conns.len() {
        0 => writeln!(f, "\nNo connections"),
        1..=MOST_ROWS => write!(f, "\n{table}"),
        all => writeln!(
            f,
            "\n{table}and {} more: see o2ibctl peers",
            all - MOST_ROWS
        ),
    }
}

fn write_pools<'a>(
    f: &mut fmt::Formatter<'_>,
    pools: impl Iterator<Item = &'a Record>,
) -> fmt::Result {
    let mut table = Table::new([
        "POOL",
        "PARTITION",
        "SIZE",
        "FREE",
        "GROWTHS",
        "WAITS",
        "TRIPS",
        "GROWING",
    ]);

    for pool in pools {
        let texts = [
            "pool",
            "partition",
            "size",
            "free",
            "growths",
            "waits",
            "trips",
        ]
        .map(|key| pool.text(key));

        table.push(texts.into_iter().chain([micros(pool, "growth_us")]));
    }
    write!(f, "\n{table}")
}

fn write_closes<'a>(
    f: &mut fmt::Formatter<'_>,
    closes: impl DoubleEndedIterator<Item = &'a Record>,
) -> fmt::Result {
    for (index, close) in closes.rev().take(MOST_ROWS).enumerate() {
        if index == 0 {
            writeln!(f, "\nLatest closes and refusals")?;
        }
        let age = units::age(debugfs::age(close));
        writeln!(
            f,
            "  {age} ago, {}: {}",
            close.text("peer"),
            close.text("detail")
        )?;
    }
    Ok(())
}

impl fmt::Display for Stats {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.records("interfaces").is_empty() {
            return writeln!(f, "No interface is up");
        }
        for (index, ni) in self.records("interfaces").iter().enumerate() {
            let of_it = |file| {
                self.records(file)
                    .iter()
                    .filter(|record| record.0.get("ni") == ni.0.get("ni"))
            };

            if index > 0 {
                writeln!(f)?;
            }
            write_interface(f, &self.host, ni)?;
            write_port(f, of_it("ports"))?;
            match self.files.contains_key("connections") {
                true => write_connections(f, of_it("connections"))?,
                false => writeln!(f, "\n{} connections: see o2ibctl peers", ni.number("conns"))?,
            }
            write_pools(f, of_it("pools"))?;
            write_closes(f, of_it("closes"))?;
        }
        Ok(())
    }
}
