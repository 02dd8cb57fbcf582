// SPDX-License-Identifier: GPL-2.0

//! `o2ibctl stats`.

use crate::{
    debugfs::{self, Record},
    output::{Exit, Output},
};
use anyhow::Result;
use serde::Serialize;
use std::{collections::BTreeMap, fmt};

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
pub struct Options {}

/// Everything in debugfs.
#[derive(Serialize)]
pub struct Stats {
    host: String,
    #[serde(flatten)]
    files: BTreeMap<&'static str, Vec<Record>>,
}

impl Stats {
    fn read() -> Result<Self> {
        let host = debugfs::host()?;
        let mut files = BTreeMap::new();

        for file in FILES {
            files.insert(file, debugfs::records(file)?);
        }
        if host == "standalone" {
            files.insert("messages", debugfs::messages()?);
        }
        Ok(Self { host, files })
    }
}

impl fmt::Display for Stats {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (name, records) in &self.files {
            let mut table =
                crate::table::Table::new(records.first().iter().flat_map(|record| record.0.keys()));
            for record in records {
                table.push(record.0.values().map(debugfs::plain));
            }
            writeln!(f, "{name}\n{table}")?;
        }
        Ok(())
    }
}

pub fn run(_: &Options, output: Output) -> Result<Exit> {
    output.result(&Stats::read()?)?;
    Ok(Exit::Success)
}
