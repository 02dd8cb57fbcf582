// SPDX-License-Identifier: GPL-2.0

//! What a survey makes of each peer.

use crate::{
    debugfs::Record,
    device::Fault,
    load::HUNG_MS,
    net::path::{Path, SLOW_RTT},
    nid::Nid,
    node::Interface,
    table::Table,
    units,
};
use serde::Serialize;
use std::{cmp::Reverse, fmt, time::Duration};

/// What the probes have found.
pub struct Evidence<'a> {
    pub nid: Nid,
    /// `None` for a peer on another net.
    pub interface: Option<&'a Interface>,
    pub ping: Result<Duration, Fault>,
    pub path: Option<Path>,
    /// Its line in the driver's `peers`.
    pub record: Option<Record>,
}

/// The worst comes first.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd, Serialize)]
#[serde(rename_all = "lowercase")]
enum State {
    /// It answers neither LNet nor IP.
    Absent,
    /// It has a connection, and does not handle its messages.
    Hung,
    /// It is there, but no ping succeeds.
    Failed,
    Lossy,
    /// Packets of this interface's size don't reach it.
    Mtu,
    Slow,
    Ok,
}

impl<'a> Evidence<'a> {
    pub fn new(nid: Nid, interface: Option<&'a Interface>) -> Self {
        Self {
            nid,
            interface,
            ping: Err(Fault::interrupted()),
            path: None,
            record: None,
        }
    }

    pub fn is_lossy(&self) -> bool {
        self.path.is_some_and(|path| path.echoes.is_lossy())
    }

    /// Its record, if it has a connection.
    fn connection(&self) -> Option<&Record> {
        self.record.as_ref().filter(|it| it.number("conns") > 0)
    }

    fn judge_failure(&self, fault: &Fault) -> (State, String) {
        let is_refusal = matches!(fault.cause.as_str(), "no_listener" | "rejected");

        match self.interface {
            None => (State::Failed, fault.message.clone()),
            Some(own) if !own.is_up => (State::Failed, format!("this node's {} is down", own.nid)),
            _ if self.connection().is_some() => (State::Hung, fault.message.clone()),
            _ if self.path.is_some() || is_refusal => (State::Failed, fault.message.clone()),
            _ => (State::Absent, "it answers neither LNet nor IP".into()),
        }
    }

    /// The state, and why it is so. Loss comes first, since it can cause all the rest.
    fn judge(&self) -> (State, String) {
        let own_mtu = self
            .interface
            .and_then(|it| Some(it.netdev.as_ref()?.rdma_mtu()));
        let oldest_ms = self.record.as_ref().map_or(0, |it| it.number("oldest_ms"));

        match (&self.ping, self.path) {
            (_, Some(Path { echoes, .. })) if echoes.is_lossy() => {
                let (lost, sent) = (echoes.sent - echoes.answered, echoes.sent);

                (State::Lossy, format!("{lost} of {sent} echoes were lost"))
            }
            (Err(fault), _) => self.judge_failure(fault),
            (_, Some(Path { mtu: Some(mtu), .. })) if own_mtu.is_some_and(|own| mtu < own) => (
                State::Mtu,
                format!("packets of {} bytes are lost", own_mtu.unwrap_or(0)),
            ),
            _ if oldest_ms >= HUNG_MS => {
                let time = units::micros(oldest_ms as f64 * 1e3);

                (
                    State::Hung,
                    format!("it answers pings, but a message has waited {time} for it"),
                )
            }
            (_, Some(Path { echoes, .. })) if echoes.rtt >= SLOW_RTT => {
                let time = units::micros(echoes.rtt.as_micros() as f64);

                (State::Slow, format!("the quickest echo took {time}"))
            }
            _ => (State::Ok, String::new()),
        }
    }
}

/// What could not be measured is `None`.
#[derive(Serialize)]
struct Row {
    nid: String,
    state: State,
    reachable: bool,
    driver: Option<&'static str>,
    depth: Option<u64>,
    mtu: Option<u32>,
    latency_us: Option<u64>,
    loss_percent: Option<f64>,
    cause: Option<String>,
}

impl Row {
    fn new(peer: &Evidence<'_>) -> Self {
        let (state, cause) = peer.judge();
        // This driver announces itself with its first message, so an answer comes after that.
        let extended = peer.connection().filter(|_| peer.ping.is_ok());
        let extended = extended.and_then(|it| it.0.get("extended"));

        Self {
            nid: peer.nid.to_string(),
            state,
            reachable: peer.ping.is_ok(),
            driver: extended.map(|extended| if extended == 1 { "rust" } else { "c" }),
            depth: peer.connection().map(|it| it.number("depth")),
            mtu: peer.path.and_then(|path| path.mtu),
            latency_us: peer.ping.as_ref().ok().map(|rtt| rtt.as_micros() as u64),
            loss_percent: peer.path.map(|path| path.echoes.loss_percent()),
            cause: (state != State::Ok).then_some(cause),
        }
    }

    fn cells(&self) -> [String; 8] {
        [
            Some(self.nid.clone()),
            Some(format!("{:?}", self.state).to_lowercase()),
            Some(if self.reachable { "yes" } else { "no" }.into()),
            self.driver.map(Into::into),
            self.depth.map(|depth| depth.to_string()),
            self.mtu.map(|mtu| mtu.to_string()),
            self.latency_us.map(|micros| units::micros(micros as f64)),
            self.loss_percent.map(|loss| format!("{loss:.1}%")),
        ]
        .map(|cell| cell.unwrap_or("-".into()))
    }
}

#[derive(Serialize)]
pub struct Survey {
    pub ok: bool,
    faulty: usize,
    /// Those of this node. No probe leaves by them.
    interfaces_down: Vec<String>,
    peers: Vec<Row>,
}

impl Survey {
    pub fn new(peers: &[Evidence<'_>], interfaces: &[Interface]) -> Self {
        let down = interfaces.iter().filter(|it| !it.is_up);
        let interfaces_down: Vec<_> = down.map(|it| it.nid.to_string()).collect();
        let mut peers: Vec<_> = peers.iter().map(Row::new).collect();
        let faulty = peers.iter().filter(|row| row.state != State::Ok).count();

        peers.sort_by_key(|row| (row.state, Reverse(row.latency_us)));
        Self {
            ok: faulty == 0 && interfaces_down.is_empty(),
            faulty,
            interfaces_down,
            peers,
        }
    }
}

impl fmt::Display for Survey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut table = Table::new([
            "PEER",
            "STATE",
            "REACHABLE",
            "DRIVER",
            "DEPTH",
            "MTU",
            "LATENCY",
            "LOSS",
        ]);
        let is_unmeasured = |row: &&Row| row.reachable && row.loss_percent.is_none();

        self.peers.iter().for_each(|row| table.push(row.cells()));
        writeln!(f, "{table}")?;
        for row in &self.peers {
            if let Some(cause) = &row.cause {
                writeln!(f, "{}: {cause}", row.nid)?;
            }
        }
        if let count @ 1.. = self.peers.iter().filter(is_unmeasured).count() {
            writeln!(
                f,
                "Loss and MTU are unknown for {count}: on another net, or no answer to ICMP."
            )?;
        }
        for nid in &self.interfaces_down {
            writeln!(f, "This node's {nid} is down: run o2ibctl doctor.")?;
        }
        writeln!(f, "Faulty peers: {} of {}", self.faulty, self.peers.len())
    }
}
