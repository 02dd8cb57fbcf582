// SPDX-License-Identifier: GPL-2.0

//! `o2ibctl ping`.

use crate::{
    abi::{operation, Plan},
    debugfs,
    device::{Fault, Run, SLICE},
    interrupt::Interrupt,
    lnet,
    nid::{self, Nid},
    node::Driver,
    output::{Exit, Output},
    targets, units,
};
use anyhow::{Context, Result};
use o2ib_proto::lnet::{PingInfo, LOOPBACK};
use serde::Serialize;
use std::{
    fmt, thread,
    time::{Duration, Instant},
};

#[derive(clap::Args)]
pub struct Options {
    #[arg(value_name = "NIDS", required = true, help = targets::HELP)]
    nids: Vec<String>,

    /// How many pings to send; the first that fails is the last
    #[arg(short, long, value_name = "N", default_value_t = 1)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    count: u32,

    /// How long each may take, connecting included
    #[arg(short, long, value_name = "SECONDS", default_value = "10")]
    #[arg(value_parser = units::parse_seconds)]
    timeout: Duration,

    /// The pause between two
    #[arg(short, long, value_name = "SECONDS", default_value = "0")]
    #[arg(value_parser = units::parse_pause)]
    interval: Duration,
}

/// An interface of the peer. LNet doesn't tell whether it is up.
#[derive(Debug, PartialEq, Serialize)]
pub struct PeerNid {
    pub nid: String,
    pub up: Option<bool>,
}

/// What the peer says of itself.
#[derive(Debug, PartialEq, Serialize)]
pub struct Peer {
    pub features: Option<u32>,
    pub pid: Option<u32>,
    pub nids: Vec<PeerNid>,
}

impl Peer {
    fn decode(answer: &[u8]) -> Option<Self> {
        let info = PingInfo::decode(answer)?;
        let entries = info.entries().filter(|&(nid, _)| nid != LOOPBACK);

        Some(Self {
            features: Some(info.features),
            pid: Some(info.pid),
            nids: entries
                .map(|(nid, status)| PeerNid {
                    nid: nid::name(nid),
                    up: Some(status == PingInfo::UP),
                })
                .collect(),
        })
    }

    /// Whether it serves `o2ibctl bench`.
    pub fn is_standalone(&self) -> bool {
        self.features == Some(PingInfo::STANDALONE)
    }
}

impl fmt::Display for Peer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self.features {
            Some(PingInfo::STANDALONE) => "a standalone node with",
            Some(_) => "a Lustre node with",
            None => "a node with",
        })?;
        for PeerNid { nid, up } in &self.nids {
            write!(
                f,
                " {nid}{}",
                if *up == Some(false) { " (down)" } else { "" }
            )?;
        }
        Ok(())
    }
}

pub struct Answer {
    pub peer: Peer,
    pub rtt: Duration,
}

/// Says what a message to `nid` that has run out of time was waiting for.
pub fn overdue(nid: Nid, timeout: Duration) -> Fault {
    let seconds = timeout.as_secs_f64();

    Fault::deadline(match debugfs::is_connected(nid) {
        Some(true) => format!("no answer came in {seconds} s, although the peer is connected"),
        Some(false) => {
            format!("no connection was made in {seconds} s (node absent, or packets dropped)")
        }
        None => format!("no answer came in {seconds} s"),
    })
}

/// Pings once, through LNet if that is there. `from` keeps the ping to one rail.
pub fn once(
    from: Option<Nid>,
    nid: Nid,
    timeout: Duration,
    interrupt: &Interrupt,
) -> Result<Result<Answer, Fault>> {
    if Driver::loaded().has_lnet() {
        return lnet::ping(from, nid, timeout);
    }

    let deadline = Instant::now() + timeout;
    let run = Run::start(Plan {
        operation: operation::PING,
        ..Plan::single(nid)
    })?;

    while !run.drive()? {
        if Instant::now() >= deadline {
            return Ok(Err(overdue(nid, timeout)));
        }
        if interrupt.has_come() {
            return Ok(Err(Fault::interrupted()));
        }
    }

    let status = run.status()?;
    if let Some(fault) = Fault::of(&status) {
        return Ok(Err(fault));
    }
    Ok(Ok(Answer {
        peer: Peer::decode(&run.answer()?).context("the answer is not ping information")?,
        rtt: Duration::from_nanos(status.latency.max),
    }))
}

#[derive(Default, Serialize)]
struct Report {
    nid: String,
    ok: bool,
    sent: u32,
    answered: u32,
    rtt_us: Vec<f64>,
    peer: Option<Peer>,
    error: Option<Fault>,
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(fault) = &self.error {
            writeln!(f, "{}: ping failed: {fault}", self.nid)?;
        }
        if self.sent > 1 {
            let times = || self.rtt_us.iter().copied();
            let [min, mean, max] = [
                times().fold(f64::MAX, f64::min),
                times().sum::<f64>() / f64::from(self.answered),
                times().fold(0.0, f64::max),
            ]
            .map(units::micros);

            let (answered, sent) = (self.answered, self.sent);
            writeln!(
                f,
                "{answered} of {sent} answered: min {min}, mean {mean}, max {max}"
            )?;
        }
        Ok(())
    }
}

fn pause(time: Duration, interrupt: &Interrupt) {
    let end = Instant::now() + time;

    while Instant::now() < end && !interrupt.has_come() {
        thread::sleep(end.saturating_duration_since(Instant::now()).min(SLICE));
    }
}

fn run_for(nid: Nid, options: &Options, output: Output, interrupt: &Interrupt) -> Result<Exit> {
    let mut report = Report {
        nid: nid.to_string(),
        ..Report::default()
    };

    while report.sent < options.count && report.error.is_none() && !interrupt.has_come() {
        report.sent += 1;
        match once(None, nid, options.timeout, interrupt)? {
            Ok(Answer { peer, rtt }) => {
                let rtt = rtt.as_nanos() as f64 / 1e3;

                output.line(format!("{nid} answered in {}: {peer}", units::micros(rtt)))?;
                report.answered += 1;
                report.rtt_us.push(rtt);
                report.peer = Some(peer);
                if report.sent < options.count {
                    pause(options.interval, interrupt);
                }
            }
            Err(fault) => report.error = Some(fault),
        }
    }

    report.ok = report.answered == options.count;
    output.result(&report)?;
    Ok(match interrupt.has_come() {
        true => Exit::Interrupted,
        false => Exit::of(report.ok),
    })
}

pub fn run(options: &Options, output: Output) -> Result<Exit> {
    let (nids, interrupt) = (targets::resolve(&options.nids)?, Interrupt::catch()?);

    Ok(targets::for_each(&nids, output, |nid| {
        run_for(nid, options, output, &interrupt)
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lustre_node_of_the_other_byte_order_is_listed() {
        let words: [u32; 16] = [
            0x7069_6e67,
            0x1e,
            12345,
            3,
            0x0009_0000,
            0,
            7,
            0,
            0x0005_0001,
            0xc000_0202,
            0x15aa_c0de,
            0,
            0x0002_0000,
            0x0a00_0002,
            0xdead_face,
            0,
        ];
        let bytes: Vec<u8> = words.into_iter().flat_map(u32::to_be_bytes).collect();
        let peer = Peer::decode(&bytes).unwrap();

        assert!(!peer.is_standalone());
        assert_eq!(
            peer.to_string(),
            "a Lustre node with 192.0.2.2@o2ib1 10.0.0.2@tcp (down)"
        );
        assert_eq!(Peer::decode(&bytes[..63]).unwrap().nids.len(), 1);
        assert_eq!(Peer::decode(&bytes[..15]), None);
        assert_eq!(Peer::decode(&bytes[4..]), None);
    }

    #[test]
    fn a_standalone_node_is_told_apart() {
        let peer = Peer::decode(&PingInfo::standalone(nid::parse("192.0.2.1@o2ib").unwrap()));

        assert_eq!(
            peer.unwrap().to_string(),
            "a standalone node with 192.0.2.1@o2ib"
        );
    }
}
