// SPDX-License-Identifier: GPL-2.0

//! `o2ibctl doctor`: looks at each thing that traffic depends on, from the module outwards.

mod addressing;
mod counters;
mod finding;
mod link;
mod lnet_conf;
mod modprobe;
mod next_load;
mod options;
mod reach;
mod refusal;
mod routes;
mod traffic;
mod way;

use crate::{
    debugfs,
    net::netdev::Netdev,
    nid::Nid,
    node::{self, Driver, Interface},
    output::{Exit, Output},
    params, targets, units,
};
use anyhow::{bail, Result};
use finding::{Finding, Findings, Level};
use lnet_conf::LnetConf;
use modprobe::Config;
use serde::Serialize;
use std::{fmt, path::PathBuf, time::Duration};

const DEFAULT_INTERFACE: &str = "ib0";
const LNET_CONF: &str = "/etc/lnet.conf";

#[derive(clap::Args)]
pub struct Options {
    #[arg(value_name = "NIDS", help = format!("Nodes to check the way to. {}", targets::HELP))]
    nids: Vec<String>,

    /// The network interface to check if the driver has none up [default: ipif_name]
    #[arg(long, value_name = "NAME")]
    interface: Option<String>,

    /// Read this file or directory instead of modprobe's own directories
    #[arg(long, value_name = "PATH", value_hint = clap::ValueHint::AnyPath)]
    config: Option<PathBuf>,

    /// Read this file instead of /etc/lnet.conf
    #[arg(long, value_name = "FILE", value_hint = clap::ValueHint::FilePath)]
    lnet_conf: Option<PathBuf>,

    /// How long each probe of a node may take
    #[arg(short, long, value_name = "SECONDS", default_value = "15")]
    #[arg(value_parser = units::parse_seconds)]
    timeout: Duration,
}

impl Options {
    /// Checks the arguments, too.
    pub fn nids(&self) -> Result<Vec<Nid>> {
        if let Some(path) = self
            .config
            .iter()
            .chain(&self.lnet_conf)
            .find(|it| !it.exists())
        {
            bail!("there is no {}", path.display());
        }
        targets::resolve(&self.nids)
    }

    fn modprobe_paths(&self) -> Vec<PathBuf> {
        match &self.config {
            Some(path) => vec![path.clone()],
            None => modprobe::DIRECTORIES.map(PathBuf::from).into(),
        }
    }

    fn lnet_conf(&self) -> Option<PathBuf> {
        // A standalone node has no use for one that it finds.
        let usual = (Driver::loaded() != Driver::Standalone).then(|| PathBuf::from(LNET_CONF));

        self.lnet_conf.clone().or(usual.filter(|it| it.exists()))
    }

    /// The files of configuration that concern the driver or LNet.
    pub fn files(&self) -> impl Iterator<Item = PathBuf> {
        let config = Config::read(&self.modprobe_paths()).unwrap_or_default();

        config.files.into_iter().chain(self.lnet_conf())
    }
}

#[derive(Serialize)]
pub struct Report {
    /// No problem was found, and each NID could be pinged.
    ok: bool,
    /// Every check could run.
    complete: bool,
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

fn describe_driver(nids: &str, found: &mut Findings) -> Result<()> {
    if Driver::loaded() == Driver::C {
        found.ok("module", format!("Lustre's own ko2iblnd is up as {nids}"));
        return Ok(());
    }

    let (host, version) = (debugfs::host()?, debugfs::version()?);
    let version = version.map_or(String::new(), |version| format!(" {version}"));
    found.ok(
        "module",
        format!("ko2iblnd{version} is up as {nids}, with the {host} host"),
    );
    Ok(())
}

/// Returns the driver's interfaces.
fn check_module(found: &mut Findings) -> Result<Vec<Interface>> {
    if Driver::loaded() == Driver::Absent {
        let remedy = "modprobe ko2iblnd; if that fails, the kernel log says why";

        found.problem("not_loaded", "ko2iblnd is not loaded", remedy);
        return Ok(Vec::new());
    }

    let interfaces = match node::interfaces() {
        Ok(interfaces) => interfaces,
        Err(error) => {
            let remedy = "run as root, with debugfs mounted";

            found.problem("no_statistics", format!("{error:#}"), remedy);
            return Ok(Vec::new());
        }
    };
    let nids: Vec<_> = interfaces.iter().map(|it| it.nid.to_string()).collect();

    match nids.is_empty() {
        true => found.problem(
            "no_net",
            "ko2iblnd is loaded, but LNet has no o2ib net",
            "lnetctl net add --net o2ib --if INTERFACE",
        ),
        false => describe_driver(&nids.join(" "), found)?,
    }
    Ok(interfaces)
}

fn check_config(options: &Options, interfaces: &[Interface], found: &mut Findings) -> Config {
    let before = found.0.len();
    let config = Config::read(&options.modprobe_paths()).unwrap_or_else(|(path, error)| {
        found.warning(
            "option_file",
            format!("cannot read {}: {error}", path.display()),
            "run as root",
        );
        Config::default()
    });
    let mut lnet_conf = LnetConf::default();

    if let Some(path) = options.lnet_conf() {
        found.attempt("lnet_conf", &path.to_string_lossy(), |found| {
            lnet_conf = LnetConf::read(&path, found)?;
            Ok(())
        });
    }
    options::check(&config, params::current, found);
    options::check_overrides(&config, &lnet_conf, interfaces, found);
    found.attempt("next_load", "what the next load needs", |found| {
        next_load::check(&config, &lnet_conf, found)
    });
    if found.0.len() == before {
        options::list(&config, found);
    }
    config
}

fn check_links(options: &Options, interfaces: &[Interface], config: &Config, found: &mut Findings) {
    if interfaces.is_empty() {
        let name = (options.interface.clone())
            .or_else(|| params::current("ipif_name"))
            .or_else(|| config.get("ipif_name")?.value.clone());

        link::check_netdev(
            &Netdev::new(name.as_deref().unwrap_or(DEFAULT_INTERFACE)),
            found,
        );
    }
    for interface in interfaces {
        link::check_interface(interface, found);
    }
}

fn check_traffic(nids: &[Nid], interfaces: &[Interface], timeout: Duration, found: &mut Findings) {
    let counters = counters::Watch::start(interfaces);

    found.attempt("addressing", "the addressing", |found| {
        addressing::check(interfaces, found)
    });
    let routes = routes::check(nids, found);

    // What is there already comes first: the probes add traffic and closes of their own.
    let stuck = traffic::check(nids, found);
    let way = reach::Reach {
        interfaces,
        routes: routes.as_deref(),
        timeout,
    };
    for &nid in nids {
        found.attempt("ping", &format!("the way to {nid}"), |found| {
            match stuck.contains(&nid) {
                true => bail!("a ping would only wait behind the other messages"),
                false => way.check(nid, found),
            }
        });
    }
    traffic::check_depths(nids, interfaces, found);
    counters.finish(found);
}

pub fn examine(options: &Options, nids: &[Nid]) -> Result<Report> {
    let mut found = Findings::default();
    let interfaces = check_module(&mut found)?;
    let config = check_config(options, &interfaces, &mut found);

    check_links(options, &interfaces, &config, &mut found);
    match interfaces.is_empty() {
        true => found.unknown(
            "traffic",
            "the traffic",
            "no interface of the driver is known",
        ),
        false => check_traffic(nids, &interfaces, options.timeout, &mut found),
    }
    let is_untried = |it: &Finding| it.level == Level::Unknown && it.check == "ping";

    Ok(Report {
        ok: !found.have(Level::Problem) && !found.0.iter().any(is_untried),
        complete: !found.have(Level::Unknown),
        findings: found,
    })
}

pub fn run(options: &Options, output: Output) -> Result<Exit> {
    let report = examine(options, &options.nids()?)?;

    output.result(&report)?;
    Ok(Exit::of(report.ok))
}
