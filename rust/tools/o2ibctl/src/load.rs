// SPDX-License-Identifier: GPL-2.0

//! The traffic of each peer between two moments.

use crate::{
    debugfs::{self, Record},
    nid::{self, Nid},
};
use anyhow::Result;
use serde::Serialize;
use std::{collections::BTreeMap, time::Instant};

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
    /// The share of the time for which its connections waited for credits.
    pub stalled_percent: f64,
    /// The longest such wait that is under way.
    pub stalled_ms: u64,
    pub queued: u64,
    pub credits: u64,
}

/// Messages that wait for a connection to a peer, or on one.
pub fn queued(peer: &Record) -> u64 {
    peer.number("waiting") + peer.number("queued")
}

impl Load {
    fn new(now: &Record, before: Option<&Record>, seconds: f64) -> Self {
        // A peer's counters fall when one of its connections closes.
        let rate = |key| {
            let before = before.map_or(0, |record| record.number(key));

            now.number(key).saturating_sub(before) as f64 / seconds.max(1e-3)
        };
        let conns = now.number("conns").max(1) as f64;

        Self {
            nid: nid::parse(&now.text("peer")).ok(),
            ni: now.text("ni"),
            peer: now.text("peer"),
            sent_bytes_per_s: rate("bytes_sent"),
            received_bytes_per_s: rate("bytes_received"),
            messages_per_s: rate("messages_sent") + rate("messages_received"),
            stalled_percent: (rate("stalled_us") / 1e4 / conns).min(100.0),
            stalled_ms: now.number("stalled_ms"),
            queued: queued(now),
            credits: now.number("credits"),
        }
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

        self.peers
            .iter()
            .map(|(key, now)| Load::new(now, before.peers.get(key), seconds))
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
}
