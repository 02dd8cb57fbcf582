// SPDX-License-Identifier: GPL-2.0

//! The kind of node that the peer plays.

use crate::{
    lnet,
    rdma::{Id, Link},
    wire::*,
};
use anyhow::Result;
use clap::Args;
use serde_json::Value;
use std::{
    net::Ipv4Addr,
    time::{Duration, Instant, SystemTime},
};

fn microseconds() -> u64 {
    let since = SystemTime::UNIX_EPOCH.elapsed();

    since.map_or(1, |since| since.as_micros() as u64)
}

#[derive(Args, Clone, Debug)]
pub struct Persona {
    /// This node's address, which must be on an RDMA device
    #[arg(long)]
    pub addr: Ipv4Addr,
    /// Put this address in the NID instead
    #[arg(long, global = true, value_name = "ADDR")]
    pub claim: Option<Ipv4Addr>,
    /// The o2ib net number
    #[arg(long, global = true, default_value_t = 0)]
    pub net: u16,
    /// The listeners' port
    #[arg(long, global = true, default_value_t = 987)]
    pub service: u16,
    /// The port to connect from; 0 takes any
    #[arg(long, global = true, default_value_t = 0)]
    pub source_port: u16,
    /// This node's stamp
    #[arg(long, global = true, default_value_t = microseconds(), hide_default_value = true)]
    pub stamp: u64,
    /// Know only version 1, with depth 8 and 256 fragments
    #[arg(long, global = true, conflicts_with_all = ["depth", "frags"])]
    pub v1: bool,
    /// Send in big-endian byte order
    #[arg(long, global = true)]
    pub big_endian: bool,
    /// The queue depth to offer, and the most to accept
    #[arg(long, global = true, default_value_t = 8)]
    depth: u16,
    /// The fragment limit to offer, and the most to accept
    #[arg(long, global = true, default_value_t = 257)]
    frags: u16,
    /// Give each sink as this many scattered fragments, with zero-based addresses
    #[arg(long, global = true, value_parser = clap::value_parser!(u16).range(1..=257))]
    pub scatter: Option<u16>,
    /// Send checksums
    #[arg(long, global = true)]
    pub checksum: Option<Checksum>,
    /// Post this many receives, and not what the depth calls for
    #[arg(long, global = true)]
    pub receives: Option<u16>,
    /// How often the other node may resend when there is no receive; 7 means for ever
    #[arg(long, global = true, default_value_t = 6, value_parser = clap::value_parser!(u8).range(..8))]
    pub rnr_retries: u8,
    /// How many seconds to wait for anything
    #[arg(long, global = true, default_value_t = 60)]
    timeout: u32,
    /// Report in JSON, one object a line
    #[arg(long, global = true)]
    json: bool,
}

/// What a connection runs with, or what one side proposes.
#[derive(Clone, Copy, Debug)]
pub struct Terms {
    pub version: u64,
    pub depth: u64,
    pub frags: u64,
    /// The other node's NID and stamp.
    pub peer: [u64; 2],
}

impl Terms {
    /// What a CONNREQ or CONNACK says.
    pub fn of(packet: &Packet) -> Self {
        Self {
            version: packet.get(VERSION),
            depth: packet.get(LIMITS[0]),
            frags: packet.get(LIMITS[1]),
            peer: [packet.get(SRCNID), packet.get(SRCSTAMP)],
        }
    }

    pub fn to_json(self) -> Value {
        serde_json::json!({"version": self.version & 0xf, "depth": self.depth, "frags": self.frags})
    }
}

impl Persona {
    pub fn nid(&self) -> u64 {
        lnet::nid(self.net, self.claim.unwrap_or(self.addr))
    }

    pub fn patience(&self) -> Duration {
        Duration::from_secs(self.timeout.into())
    }

    pub fn deadline(&self) -> Instant {
        Instant::now() + self.patience()
    }

    /// The most that it runs with the node at `addr`.
    pub fn offer(&self, addr: Ipv4Addr) -> Terms {
        Terms {
            version: if self.v1 { V1 } else { V2 },
            depth: self.depth.into(),
            frags: if self.v1 { 256 } else { self.frags.into() },
            peer: [lnet::nid(self.net, addr), 0],
        }
    }

    pub fn link(&self, id: Id, terms: &Terms) -> Result<Link> {
        let due = 2 * terms.depth.min(255) as usize + if terms.version == V1 { 0 } else { 2 };

        Link::new(id, self.receives.map_or(due, usize::from), self.patience())
    }

    /// The header of a message of type `kind`.
    pub fn header(&self, kind: u64, terms: &Terms) -> Packet {
        Packet::new(self.big_endian)
            .with_all([VERSION, TYPE], [terms.version, kind])
            .with_all([SRCNID, SRCSTAMP], [self.nid(), self.stamp])
            .with_all([DSTNID, DSTSTAMP], terms.peer)
    }

    /// A CONNREQ or CONNACK.
    pub fn greeting(&self, kind: u64, terms: &Terms) -> Packet {
        self.header(kind, terms)
            .with_all(LIMITS, [terms.depth, terms.frags, 4096])
            .sealed(self.checksum)
    }

    /// Prints the name of an event, and the `fields` of a JSON object.
    pub fn report(&self, event: &str, mut fields: Value) {
        if self.json {
            fields["event"] = event.into();
            return println!("{fields}");
        }

        let text = |(key, value): (&String, &Value)| match value.as_str() {
            Some(word) if !word.contains(' ') => format!(" {key}={word}"),
            _ => format!(" {key}={value}"),
        };
        let fields: String = fields.as_object().into_iter().flatten().map(text).collect();
        println!("{event}{fields}");
    }
}
