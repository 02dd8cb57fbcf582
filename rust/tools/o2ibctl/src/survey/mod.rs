// SPDX-License-Identifier: GPL-2.0

//! `o2ibctl survey`: probes many peers at once.

mod row;

use crate::{
    debugfs,
    device::Fault,
    interrupt::Interrupt,
    lnet,
    net::{path::Path, sysfs},
    nid::Nid,
    node::{self, Driver, Interface},
    output::{Exit, Output, Usage},
    parallel, ping, targets, units,
};
use anyhow::Result;
use clap::value_parser;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use row::{Evidence, Survey};
use std::{collections::HashMap, panic::resume_unwind, thread, time::Duration};

/// Few enough pings at once for them not to wait for each other.
const TIMED_AT_ONCE: usize = 4;

#[derive(clap::Args)]
pub struct Options {
    #[arg(value_name = "NIDS", help = format!("{} [default: all peers]", targets::HELP))]
    nids: Vec<String>,

    /// How long each peer may take to connect and answer
    #[arg(short, long, value_name = "SECONDS", default_value = "10")]
    #[arg(value_parser = units::parse_seconds)]
    timeout: Duration,

    /// How many peers to wait for at once
    #[arg(long, value_name = "N", default_value_t = 64, value_parser = value_parser!(u16).range(1..=512))]
    concurrency: u16,

    /// ICMP echoes for each peer, to find loss; one that loses any gets 1000
    #[arg(long, value_name = "N", default_value_t = 200, value_parser = value_parser!(u32).range(1..=1000))]
    echoes: u32,
}

fn known_peers(interfaces: &[Interface]) -> Result<Vec<Nid>> {
    let mut nids: Vec<_> = match Driver::loaded().has_lnet() {
        true => lnet::peers()?.iter().map(|peer| peer.nid).collect(),
        false => (debugfs::records("peers")?.iter())
            .filter_map(|peer| peer.nid("peer"))
            .collect(),
    };

    nids.retain(|&nid| interfaces.iter().all(|own| own.nid != nid));
    nids.sort();
    nids.dedup();
    match nids.is_empty() {
        true => Err(Usage("this node knows no peer yet: name those to survey".into()).into()),
        false => Ok(nids),
    }
}

/// The probes, and how far they have come.
struct Probes<'a> {
    options: &'a Options,
    bar: ProgressBar,
}

impl<'a> Probes<'a> {
    /// The bar is on standard error, and only if that is a terminal.
    fn new(options: &'a Options, peers: usize) -> Result<Self> {
        let style = ProgressStyle::with_template("Probing [{wide_bar}] {percent:>3}%")?;
        // A peer's echoes, and each of its two pings, are a third of its work.
        let bar = ProgressBar::new(3 * u64::from(options.echoes) * peers as u64)
            .with_style(style.progress_chars("=> "))
            .with_finish(ProgressFinish::AndClear);

        Ok(Self { options, bar })
    }

    /// Returns the time that the answer took.
    fn ping(&self, peer: &Evidence<'_>) -> Result<Result<Duration, Fault>> {
        let from = peer.interface.map(|interface| interface.nid);
        let answer = match from.is_some() || Driver::loaded().has_lnet() {
            true => ping::once(from, peer.nid, self.options.timeout, &Interrupt::default())?,
            false => Err(Fault::no_route(peer.nid)),
        };

        self.bar.inc(self.options.echoes.into());
        Ok(answer.map(|answer| answer.rtt))
    }

    /// The paths to those of the peers that `own` reaches.
    fn paths(&self, peers: &[Evidence<'_>], own: &Interface) -> Result<Vec<(Nid, Option<Path>)>> {
        let is_here = |peer: &&Evidence<'_>| peer.interface.is_some_and(|it| it.nid == own.nid);
        let nids: Vec<_> = peers.iter().filter(is_here).map(|peer| peer.nid).collect();
        if nids.is_empty() || !own.is_up {
            return Ok(Vec::new());
        }

        let addrs: Vec<_> = nids.iter().map(|nid| nid.addr()).collect();
        let paths = own
            .prober(&|| self.bar.inc(1))?
            .measure(&addrs, self.options.echoes)?;
        Ok(nids.into_iter().zip(paths).collect())
    }

    /// The echoes go out while the pings wait for connections, and for hung peers.
    fn explore(&self, peers: &mut [Evidence<'_>], interfaces: &[Interface]) -> Result<()> {
        let (pings, paths) = thread::scope(|scope| {
            let paths = || parallel::map(interfaces, 1, |own| self.paths(peers, own));
            let paths = thread::Builder::new().spawn_scoped(scope, paths)?;
            let pings = parallel::map(peers, self.options.concurrency.into(), |it| self.ping(it))?;

            anyhow::Ok((pings, paths.join().unwrap_or_else(|it| resume_unwind(it))?))
        })?;
        let paths: HashMap<_, _> = paths.into_iter().flatten().collect();

        for (peer, ping) in peers.iter_mut().zip(pings) {
            (peer.ping, peer.path) = (ping, paths.get(&peer.nid).copied().flatten());
        }
        Ok(())
    }

    /// The first ping has waited for the connection, and for the others.
    fn time(&self, peers: &mut [Evidence<'_>]) -> Result<()> {
        let pings = parallel::map(peers, TIMED_AT_ONCE, |peer| match &peer.ping {
            Ok(first) if !peer.is_lossy() => Ok(self.ping(peer)?.map(|second| second.min(*first))),
            first => Ok(first.clone()),
        })?;

        for (peer, ping) in peers.iter_mut().zip(pings) {
            peer.ping = ping;
        }
        Ok(())
    }
}

/// Packets to neighbours that the kernel has no room for would look lost.
fn check_room(peers: &[Evidence<'_>]) -> Result<()> {
    const LIMIT: &str = "net.ipv4.neigh.default.gc_thresh3";

    let count = peers.iter().filter(|peer| peer.interface.is_some()).count();
    match sysfs::read::<usize>(format!("/proc/sys/{}", LIMIT.replace('.', "/"))) {
        Some(room) if count >= room => anyhow::bail!(
            "the neighbour table has room for {room} entries, and there are {count} peers: \
             raise {LIMIT}, or survey fewer at a time"
        ),
        _ => Ok(()),
    }
}

/// Adds what the driver knows of each peer. C doesn't tell.
fn look_up(peers: &mut [Evidence<'_>]) -> Result<()> {
    if Driver::loaded() == Driver::C {
        return Ok(());
    }

    let records = debugfs::records("peers")?.into_iter();
    let mut records: HashMap<_, _> = records
        .map(|it| ((it.nid("ni"), it.nid("peer")), it))
        .collect();
    for peer in peers {
        peer.record = records.remove(&(peer.interface.map(|it| it.nid), Some(peer.nid)));
    }
    Ok(())
}

pub fn run(options: &Options, output: Output) -> Result<Exit> {
    let mut nids = targets::resolve(&options.nids)?;
    let interfaces = node::interfaces()?;

    anyhow::ensure!(!interfaces.is_empty(), "LNet has no o2ib net");
    if nids.is_empty() {
        nids = known_peers(&interfaces)?;
    }
    let evidence = |&nid: &Nid| Evidence::new(nid, node::interface_for(&interfaces, nid));
    let mut peers: Vec<_> = nids.iter().map(evidence).collect();

    check_room(&peers)?;
    let probes = Probes::new(options, peers.len())?;
    probes.explore(&mut peers, &interfaces)?;
    probes.time(&mut peers)?;
    drop(probes);
    look_up(&mut peers)?;

    let survey = Survey::new(&peers, &interfaces);
    output.result(&survey)?;
    Ok(Exit::of(survey.ok))
}
