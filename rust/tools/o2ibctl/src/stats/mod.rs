// SPDX-License-Identifier: GPL-2.0

//! `o2ibctl stats`.

mod prometheus;
mod summary;

use crate::{
    debugfs::{self, Record, Unparsed},
    node::{Driver, Interface},
    output::{self, Draft, Exit, Output, Usage},
    peers,
};
use anyhow::Result;
use serde::Serialize;
use std::{collections::BTreeMap, io::Write, path::PathBuf};

/// The files that hold one word.
const WORDS: [&str; 2] = ["host", "version"];
/// With more connections than this, the summary only counts them.
const MOST_CONNECTIONS: u64 = 100;

#[derive(clap::Args)]
pub struct Options {
    /// Print metrics in Prometheus's text format
    #[arg(long)]
    prometheus: bool,

    /// Leave out the metrics of each peer, which are many on a server
    #[arg(long, requires = "prometheus")]
    no_peers: bool,

    /// Replace this file with the metrics in one step, as node_exporter needs
    #[arg(short, long, value_name = "FILE", requires = "prometheus")]
    output: Option<PathBuf>,
}

/// Everything in debugfs, and the counters of the adapters' ports.
#[derive(Default, Serialize)]
struct Stats {
    host: String,
    version: Option<String>,
    #[serde(flatten)]
    files: BTreeMap<&'static str, Vec<Record>>,
}

/// With the file that may have tens of thousands of lines.
#[derive(Serialize)]
struct Whole {
    #[serde(flatten)]
    stats: Stats,
    connections: Unparsed,
}

/// One record for each counter of the interface's port.
fn port_records(interface: &Interface) -> Vec<Record> {
    let Some(port) = interface.port() else {
        return Vec::new();
    };
    let record = |(counter, count)| {
        let (ni, device, port) = (interface.nid, &port.device, port.number);

        Record::parse(&format!(
            "ni={ni} device={device} port={port} counter={counter} count={count}"
        ))
    };

    port.counters(interface.netdev.as_ref())
        .into_iter()
        .map(record)
        .collect()
}

impl Stats {
    /// With the interfaces and their ports.
    fn new() -> Result<Self> {
        let (host, version) = (debugfs::host()?, debugfs::version()?);
        let records = debugfs::records("interfaces")?;
        let interfaces = records.iter().cloned().filter_map(Interface::of);
        let ports = interfaces.flat_map(|it| port_records(&it)).collect();

        Ok(Self {
            host,
            version,
            files: [("interfaces", records), ("ports", ports)].into(),
        })
    }

    fn with(mut self, files: impl IntoIterator<Item = &'static str>) -> Result<Self> {
        for file in files {
            self.files.insert(file, debugfs::records_if_present(file)?);
        }
        Ok(self)
    }

    fn whole() -> Result<Whole> {
        let stats = Self::new()?;
        let is_left = |file: &&str| {
            !WORDS.contains(file) && *file != "connections" && !stats.files.contains_key(file)
        };
        let messages = (stats.host == "standalone").then_some(debugfs::MESSAGES);
        let files: Vec<_> = debugfs::FILES
            .into_iter()
            .filter(is_left)
            .chain(messages)
            .collect();

        Ok(Whole {
            stats: stats.with(files)?,
            connections: Unparsed(debugfs::read("connections")?),
        })
    }

    fn for_summary() -> Result<Self> {
        let stats = Self::new()?.with(["pools", "closes"])?;
        let conns = stats
            .records("interfaces")
            .iter()
            .map(|it| it.number("conns"));
        let are_few = conns.sum::<u64>() <= MOST_CONNECTIONS;

        stats.with(are_few.then_some("connections"))
    }

    fn for_metrics(with_peers: bool) -> Result<Self> {
        let mut stats = Self::new()?.with(["pools", "pollers", "counters", "latency"])?;

        if with_peers {
            stats.files.insert("peers", peers::present_and_past()?);
        }
        Ok(stats)
    }

    fn records(&self, file: &str) -> &[Record] {
        self.files.get(file).map_or(&[], Vec::as_slice)
    }
}

fn export(options: &Options) -> Result<()> {
    // Without the module there are metrics too: an old file would look like a healthy node.
    let stats = match Driver::loaded() {
        Driver::Absent | Driver::C => None,
        Driver::Standalone | Driver::Lnet => Some(Stats::for_metrics(!options.no_peers)?),
    };
    let text = prometheus::Metrics(stats.as_ref()).to_string();

    match &options.output {
        Some(path) => Draft::new(path, 0o666)?.commit(|mut to| Ok(to.write_all(text.as_bytes())?)),
        None => output::print(text),
    }
}

pub fn run(options: &Options, output: Output) -> Result<Exit> {
    match (options.prometheus, output.json) {
        (true, true) => Err(Usage("--json and --prometheus exclude each other".into()).into()),
        (true, false) => export(options),
        (false, true) => output::print(serde_json::to_string(&Stats::whole()?)? + "\n"),
        (false, false) => output.result(&Stats::for_summary()?),
    }
    .map(|()| Exit::Success)
}
