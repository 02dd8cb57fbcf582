// SPDX-License-Identifier: GPL-2.0

//! `o2ibctl stats`.

mod prometheus;
mod summary;

use crate::{
    debugfs::{self, Record},
    output::{self, Exit, Output, Usage},
};
use anyhow::{Context, Result};
use serde::Serialize;
use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
};

const FILES: [&str; 8] = [
    "interfaces",
    "peers",
    "connections",
    "pools",
    "pollers",
    "counters",
    "latency",
    "closes",
];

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

/// Everything in debugfs.
#[derive(Default, Serialize)]
struct Stats {
    host: String,
    #[serde(flatten)]
    files: BTreeMap<&'static str, Vec<Record>>,
}

impl Stats {
    fn read(wanted: impl Fn(&str) -> bool) -> Result<Self> {
        let host = debugfs::host()?;
        let mut files = BTreeMap::new();

        for file in FILES.into_iter().filter(|file| wanted(file)) {
            files.insert(file, debugfs::records(file)?);
        }
        if host == "standalone" {
            files.insert("messages", debugfs::messages()?);
        }
        Ok(Self { host, files })
    }

    fn records(&self, file: &str) -> &[Record] {
        self.files.get(file).map_or(&[], Vec::as_slice)
    }
}

fn replace(path: &Path, text: &str) -> Result<()> {
    let mut draft = path.as_os_str().to_owned();

    draft.push(format!(".{}", std::process::id()));
    fs::write(&draft, text)
        .and_then(|()| fs::rename(&draft, path))
        .inspect_err(|_| drop(fs::remove_file(&draft)))
        .with_context(|| format!("cannot write {}", path.display()))
}

fn export(options: &Options) -> Result<()> {
    let wanted = |file: &str| file != "connections" && !(options.no_peers && file == "peers");
    // Without the module there are metrics too: an old file would look like a healthy node.
    let stats = debugfs::is_loaded()
        .then(|| Stats::read(wanted))
        .transpose()?;
    let text = prometheus::Metrics(stats.as_ref()).to_string();

    match &options.output {
        Some(path) => replace(path, &text),
        None => output::print(text),
    }
}

pub fn run(options: &Options, output: Output) -> Result<Exit> {
    match (options.prometheus, output.json) {
        (true, true) => Err(Usage("--json and --prometheus exclude each other".into()).into()),
        (true, false) => export(options),
        (false, _) => output.result(&Stats::read(|_| true)?),
    }
    .map(|()| Exit::Success)
}
