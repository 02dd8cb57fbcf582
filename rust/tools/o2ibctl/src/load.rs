// SPDX-License-Identifier: GPL-2.0

//! The traffic of each peer between two moments.

use crate::{
    debugfs::{self, Record},
    nid::Nid,
};
use anyhow::Result;
use serde::Serialize;
use std::{collections::BTreeMap, time::Instant};

/// A message that has waited so long shows a peer to be hung. No queue on a working node is as long.
pub const HUNG_MS: u64 = 8000;

/// The peers' records at one moment, by interface and peer.
pub struct Sample {
    taken: Instant,
    peers: BTreeMap<(String, String), Record>,
}

#[derive(Debug, Serialize)]
pub struct Load {
    #[serde(skip)]
    pub nid: Option<Nid>,
    pub ni: String,
    pub peer: String,
    pub sent_bytes_per_s: f64,
    pub received_bytes_per_s: f64,
    pub messages_per_s: f64,
    /// The share of the time for which its connections waited for credits, or all of it if
    /// a message waited throughout and next to nothing moved.
    pub stalled_percent: f64,
    /// The share for credits alone.
    #[serde(skip)]
    pub starved_percent: f64,
    /// The longest wait for credits that is under way.
    pub stalled_ms: u64,
    /// How long its oldest message has waited, for anything.
    pub oldest_ms: u64,
    pub queued: u64,
    pub credits: u64,
}

/// Messages that wait for a connection to a peer, or on one.
pub fn queued(peer: &Record) -> u64 {
    peer.number("waiting") + peer.number("queued")
}

impl Load {
    fn new(now: &Record, before: &Record, seconds: f64) -> Self {
        // The counters start again when the interface does.
        let rate =
            |key| now.number(key).saturating_sub(before.number(key)) as f64 / seconds.max(1e-3);
        let conns = now.number("conns").max(1) as f64;
        let starved_percent = (rate("stalled_us") / 1e4 / conns).min(100.0);

        let mut load = Self {
            nid: now.nid("peer"),
            ni: now.text("ni"),
            peer: now.text("peer"),
            sent_bytes_per_s: rate("bytes_sent"),
            received_bytes_per_s: rate("bytes_received"),
            messages_per_s: rate("messages_sent") + rate("messages_received"),
            stalled_percent: starved_percent,
            starved_percent,
            stalled_ms: now.number("stalled_ms"),
            oldest_ms: now.number("oldest_ms"),
            queued: queued(now),
            credits: now.number("credits"),
        };
        if load.is_quiet() && load.oldest_ms as f64 >= seconds.max(1.0) * 1e3 {
            load.stalled_percent = 100.0;
        }
        load
    }

    /// Whether no more moves than the pings that a node with a hung service still answers.
    pub fn is_quiet(&self) -> bool {
        self.sent_bytes_per_s + self.received_bytes_per_s < 65536.0
    }
}

impl Sample {
    pub fn take() -> Result<Self> {
        Ok(Self::new(debugfs::records("peers")?, Instant::now()))
    }

    fn new(records: Vec<Record>, taken: Instant) -> Self {
        let keyed = |record: Record| ((record.text("ni"), record.text("peer")), record);

        Self {
            taken,
            peers: records.into_iter().map(keyed).collect(),
        }
    }

    pub fn since(&self, before: &Self) -> Vec<Load> {
        let seconds = self.taken.duration_since(before.taken).as_secs_f64();

        // A peer that has just come back brings the counts of its past, so its rates start later.
        self.peers
            .iter()
            .map(|(key, now)| Load::new(now, before.peers.get(key).unwrap_or(now), seconds))
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::time::Duration;

    #[test]
    fn rates_are_differences_and_never_negative() {
        let start = Instant::now();
        let sample = |line, seconds| {
            Sample::new(
                vec![Record::parse(line)],
                start + Duration::from_secs(seconds),
            )
        };
        let before = sample("peer=a bytes_sent=100 bytes_received=9 stalled_us=0", 0);
        let now = sample(
            "peer=a conns=2 bytes_sent=300 bytes_received=1 stalled_us=1000000",
            2,
        );
        let load = &now.since(&before)[0];

        assert_eq!(
            (load.sent_bytes_per_s, load.received_bytes_per_s),
            (100.0, 0.0)
        );
        assert_eq!(load.stalled_percent, 25.0);
    }

    #[test]
    fn a_peer_that_comes_back_has_not_just_moved_its_past() {
        let before = Sample::new(vec![], Instant::now());
        let now = Sample::new(vec![Record::parse("peer=a bytes_sent=300")], Instant::now());

        assert_eq!(now.since(&before)[0].sent_bytes_per_s, 0.0);
    }
}
