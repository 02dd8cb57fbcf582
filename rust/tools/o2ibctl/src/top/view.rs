// SPDX-License-Identifier: GPL-2.0

//! What `top` shows at one moment.

use crate::{debugfs::Record, load::Load, peers::Order, table::Table, units};
use serde::Serialize;
use std::fmt;

/// An interface, with the sums over its peers.
#[derive(Default, Serialize)]
struct Rail {
    ni: String,
    netdev: String,
    link: String,
    peers: usize,
    sent_bytes_per_s: f64,
    received_bytes_per_s: f64,
    messages_per_s: f64,
}

impl Rail {
    fn add(&mut self, load: &Load) {
        self.peers += 1;
        self.sent_bytes_per_s += load.sent_bytes_per_s;
        self.received_bytes_per_s += load.received_bytes_per_s;
        self.messages_per_s += load.messages_per_s;
    }
}

#[derive(Serialize)]
pub struct View {
    pub peers: Vec<Load>,
    rails: Vec<Rail>,
    #[serde(skip)]
    total: Rail,
}

fn rate(bytes: f64) -> String {
    units::bytes(bytes.round())
}

impl View {
    pub fn new(interfaces: &[Record], peers: Vec<Load>) -> Self {
        let rail = |interface: &Record| Rail {
            ni: interface.text("ni"),
            netdev: interface.text("netdev"),
            link: interface.text("link"),
            ..Rail::default()
        };
        let mut rails: Vec<_> = interfaces.iter().map(rail).collect();
        let mut total = Rail::default();

        for load in &peers {
            total.add(load);
            if let Some(rail) = rails.iter_mut().find(|rail| rail.ni == load.ni) {
                rail.add(load);
            }
        }
        Self {
            peers,
            rails,
            total,
        }
    }

    pub fn sort(&mut self, order: Order) {
        let key = |load: &Load| match order {
            Order::Nid => [0.0; 2],
            Order::Load => [
                load.sent_bytes_per_s + load.received_bytes_per_s,
                load.messages_per_s,
            ],
            Order::Stalls => [load.stalled_percent, load.queued as f64],
        };

        self.peers.sort_by(|a, b| {
            key(b)
                .partial_cmp(&key(a))
                .unwrap_or(std::cmp::Ordering::Equal)
                .then(a.nid.cmp(&b.nid))
        });
    }

    fn netdev(&self, load: &Load) -> &str {
        let rail = self.rails.iter().find(|rail| rail.ni == load.ni);

        rail.map_or("-", |rail| &rail.netdev)
    }

    /// The peers whose NID, or whose rail's network interface, has `text` in it.
    pub fn matching(&self, text: &str) -> Vec<&Load> {
        let matches = |load: &&Load| load.peer.contains(text) || self.netdev(load).contains(text);

        self.peers.iter().filter(matches).collect()
    }

    /// All that stands above the peers.
    pub fn head(&self) -> String {
        let mut table = Table::new(["RAIL", "NID", "LINK", "PEERS", "OUT/S", "IN/S", "MSG/S"]);

        for rail in &self.rails {
            table.push([
                rail.netdev.clone(),
                rail.ni.clone(),
                rail.link.clone(),
                rail.peers.to_string(),
                rate(rail.sent_bytes_per_s),
                rate(rail.received_bytes_per_s),
                format!("{:.0}", rail.messages_per_s),
            ]);
        }
        format!(
            "Peers: {}   Out: {}/s   In: {}/s   Messages: {:.0}/s\n\n{table}\n",
            self.total.peers,
            rate(self.total.sent_bytes_per_s),
            rate(self.total.received_bytes_per_s),
            self.total.messages_per_s,
        )
    }

    pub fn table<'a>(&self, peers: impl IntoIterator<Item = &'a Load>) -> Table {
        let has_rails = self.rails.len() > 1;
        let heading = [
            "PEER", "OUT/S", "IN/S", "MSG/S", "STALL", "QUEUE", "CREDITS",
        ];
        let mut table = Table::new(heading.into_iter().chain(has_rails.then_some("RAIL")));

        for load in peers {
            let row = [
                load.peer.clone(),
                rate(load.sent_bytes_per_s),
                rate(load.received_bytes_per_s),
                format!("{:.0}", load.messages_per_s),
                format!("{:.0}%", load.stalled_percent),
                load.queued.to_string(),
                load.credits.to_string(),
            ];

            table.push(
                row.into_iter()
                    .chain(has_rails.then(|| self.netdev(load).into())),
            );
        }
        table
    }
}

impl fmt::Display for View {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.head(), self.table(&self.peers))
    }
}
