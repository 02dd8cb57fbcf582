// SPDX-License-Identifier: GPL-2.0

//! `o2ibctl doctor`: looks at each thing that traffic depends on, from the module outwards.

mod finding;
mod link;
mod modprobe;
mod options;
mod reach;
mod traffic;

use crate::{
    debugfs::{self, Record},
    nid::{self, Nid},
    output::{Exit, Output},
    params, units,
};
use anyhow::{bail, Result};
use finding::Findings;
use link::Netdev;
use modprobe::Config;
use serde::Serialize;
use std::{fmt, path::PathBuf, time::Duration};

const DEFAULT_INTERFACE: &str = "ib0";

#[derive(clap::Args)]
pub struct Options {
    /// A node to check the way to, such as 192.0.2.2@o2ib
    #[arg(value_parser = nid::parse)]
    nid: Option<Nid>,

    /// The network interface to check if the driver has none up [default: ipif_name]
    #[arg(long, value_name = "NAME")]
    interface: Option<String>,

    /// Read this file or directory instead of modprobe's own directories
    #[arg(long, value_name = "PATH", value_hint = clap::ValueHint::AnyPath)]
    config: Option<PathBuf>,

    /// How long each probe of the node may take
    #[arg(short, long, value_name = "SECONDS", default_value = "15")]
    #[arg(value_parser = units::parse_seconds)]
    timeout: Duration,
}

#[derive(Serialize)]
struct Report {
    ok: bool,
    findings: Findings,
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.findings
            .0
            .iter()
            .try_for_each(|finding| finding.fmt(f))
    }
}

/// Returns the driver's interfaces.
fn check_module(found: &mut Findings) -> Vec<Record> {
    if !debugfs::is_loaded() {
        let remedy = "modprobe ko2iblnd; if that fails, the kernel log says why";

        found.problem("not_loaded", "ko2iblnd is not loaded", remedy);
        return Vec::new();
    }

    let (host, interfaces) =
        match debugfs::host().and_then(|host| Ok((host, debugfs::records("interfaces")?))) {
            Ok(state) => state,
            Err(error) => {
                found.problem(
                    "no_statistics",
                    error.to_string(),
                    "run as root, with debugfs mounted and this project's module loaded",
                );
                return Vec::new();
            }
        };
    let nids: Vec<_> = interfaces
        .iter()
        .map(|interface| interface.text("ni"))
        .collect();

    match nids.is_empty() {
        true => found.problem(
            "no_net",
            "ko2iblnd is loaded, but LNet has no o2ib net",
            "lnetctl net add --net o2ib --if INTERFACE",
        ),
        false => found.ok(
            "module",
            format!("ko2iblnd is up as {}, with the {host} host", nids.join(" ")),
        ),
    }
    interfaces
}

fn check_config(options: &Options, found: &mut Findings) -> Result<Config> {
    let paths = match &options.config {
        Some(path) if !path.exists() => bail!("there is no {}", path.display()),
        Some(path) => vec![path.clone()],
        None => modprobe::DIRECTORIES.map(PathBuf::from).into(),
    };

    Ok(match Config::read(&paths) {
        Ok(config) => {
            options::check(&config, params::current, found);
            config
        }
        Err((path, error)) => {
            found.warning(
                "option_file",
                format!("cannot read {}: {error}", path.display()),
                "run as root",
            );
            Config::default()
        }
    })
}

fn netdev_of(interface: &Record) -> Netdev {
    Netdev::new(&interface.text("netdev"))
}

fn check_links(options: &Options, interfaces: &[Record], config: &Config, found: &mut Findings) {
    if interfaces.is_empty() {
        let name = (options.interface.clone())
            .or_else(|| params::current("ipif_name"))
            .or_else(|| config.get("ipif_name")?.value.clone());

        Netdev::new(name.as_deref().unwrap_or(DEFAULT_INTERFACE)).check(found);
    }
    for interface in interfaces {
        netdev_of(interface).check(found);
    }
}

/// The interface through which `peer` is reached directly.
fn netdev_for(peer: Nid, interfaces: &[Record]) -> Option<Netdev> {
    let is_on_net = |interface: &&Record| {
        nid::parse(&interface.text("ni")).is_ok_and(|own| own.net_number() == peer.net_number())
    };

    interfaces.iter().find(is_on_net).map(netdev_of)
}

pub fn run(options: &Options, output: Output) -> Result<Exit> {
    let mut found = Findings::default();
    let interfaces = check_module(&mut found);
    let config = check_config(options, &mut found)?;

    check_links(options, &interfaces, &config, &mut found);
    if !interfaces.is_empty() {
        // What is there already comes first: the probes add traffic and closes of their own.
        traffic::check_closes(options.nid, &mut found)?;
        let stuck = traffic::check_credits(options.nid, &mut found)?;

        if let Some(nid) = options.nid.filter(|_| !stuck) {
            reach::check(
                nid,
                netdev_for(nid, &interfaces).as_ref(),
                options.timeout,
                &mut found,
            )?;
        }
        traffic::check_depths(options.nid, &interfaces, &mut found)?;
    }

    let ok = !found.have_problem();
    output.result(&Report {
        ok,
        findings: found,
    })?;
    Ok(Exit::of(ok))
}
