// SPDX-License-Identifier: GPL-2.0

//! `o2ibctl report`: what a support ticket needs, in one archive.

use crate::{
    debugfs, doctor, lnet,
    net::sysfs,
    node::{self, Driver, Interface},
    output::{Draft, Exit, Output},
    params,
};
use anyhow::{ensure, Context, Result};
use flate2::{write::GzEncoder, Compression};
use serde::Serialize;
use std::{collections::BTreeMap, fmt, fs, io::Write, path::PathBuf, process::Command};

/// On a node in trouble, a command may hang.
const SECONDS_PER_COMMAND: &str = "20";

const COMMANDS: [&str; 13] = [
    "uname -a",
    "modinfo ko2iblnd",
    "lsmod",
    "dmesg",
    "lscpu",
    "ip -details -statistics address",
    "ip route show table all",
    "ip rule",
    "ip neighbour",
    "sysctl net.ipv4.conf",
    "rdma link",
    "rdma resource",
    "ibv_devinfo -v",
];
const LNET_COMMANDS: [&str; 3] = [
    "lnetctl export",
    "lnetctl stats show",
    "lctl get_param version",
];
const LNET_TABLES: [&str; 5] = ["nis", "peers", "routes", "routers", "buffers"];
const FILES: [&str; 5] = [
    "/etc/os-release",
    "/proc/cmdline",
    "/proc/meminfo",
    "/proc/interrupts",
    "/proc/uptime",
];

#[derive(clap::Args)]
#[group(skip)]
pub struct Options {
    /// The archive to write, such as report.tar.gz; only its owner may read it
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,

    #[command(flatten)]
    doctor: doctor::Options,
}

#[derive(Serialize)]
struct Report {
    output: String,
    #[serde(skip)]
    files: BTreeMap<String, Vec<u8>>,
    /// What could not be gathered, and why.
    missing: BTreeMap<String, String>,
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (name, why) in &self.missing {
            writeln!(f, "Left out {name}: {why}")?;
        }
        writeln!(f, "Wrote {}, with {} files.", self.output, self.files.len())?;
        writeln!(
            f,
            "It has this node's addresses and kernel log. Read it before you send it."
        )
    }
}

fn lines(
    pairs: impl IntoIterator<Item = (impl fmt::Display, impl fmt::Display)>,
    between: &str,
) -> String {
    let line = |(name, value)| format!("{name}{between}{value}\n");

    pairs.into_iter().map(line).collect::<Vec<_>>().concat()
}

fn output_of(words: &[&str]) -> Result<Vec<u8>> {
    let output = Command::new("timeout")
        .args(["--verbose", "--signal=KILL", SECONDS_PER_COMMAND])
        .args(words)
        .output()
        .context("cannot run timeout(1)")?;
    let complaint = String::from_utf8_lossy(&output.stderr);

    ensure!(
        output.status.success(),
        "{}",
        complaint
            .lines()
            .next()
            .unwrap_or("it failed, and did not say why")
    );
    Ok(output.stdout)
}

impl Report {
    fn add(&mut self, name: impl Into<String>, content: Result<impl Into<Vec<u8>>>) {
        match content {
            Ok(content) => drop(self.files.insert(name.into(), content.into())),
            Err(error) => drop(self.missing.insert(name.into(), format!("{error:#}"))),
        }
    }

    fn add_command(&mut self, words: &[&str]) {
        self.add(format!("commands/{}", words.join("_")), output_of(words));
    }

    fn add_file(&mut self, path: PathBuf) {
        let name = path.to_string_lossy().replace('/', "_");

        self.add(
            format!("files/{}", name.trim_start_matches(['_', '.'])),
            fs::read(&path).map_err(Into::into),
        );
    }

    fn add_driver(&mut self) {
        let setting = |file: PathBuf| {
            let value: String = sysfs::read(&file).unwrap_or_default();

            (sysfs::name_of(&file), value)
        };
        let parameters = params::directory().context("ko2iblnd is not loaded");

        self.add(
            "version",
            Ok(format!("o2ibctl {}\n", env!("CARGO_PKG_VERSION"))),
        );
        self.add(
            "parameters",
            parameters.map(|it| lines(sysfs::entries(it).map(setting), "=")),
        );
        let is_ours = matches!(Driver::loaded(), Driver::Standalone | Driver::Lnet);

        for file in debugfs::FILES.into_iter().filter(|_| is_ours) {
            self.add(format!("debugfs/{file}"), debugfs::read(file));
        }
    }

    fn add_interface(&mut self, interface: &Interface) {
        let netdev = interface.netdev.as_ref();
        let port = interface.port().context("it has no RDMA port");
        let counters = port.map(|port| lines(port.counters(netdev), "="));

        self.add(format!("ports/{}", interface.nid), counters);
        if let Some(netdev) = netdev {
            self.add_command(&["ethtool", netdev.name()]);
            self.add_command(&["ethtool", "--driver", netdev.name()]);
            self.add_command(&["ethtool", "--statistics", netdev.name()]);
        }
    }

    fn gather(&mut self, doctor: &doctor::Options) {
        let has_lnet = Driver::loaded().has_lnet();

        self.add_driver();
        for table in LNET_TABLES.iter().filter(|_| has_lnet) {
            self.add(format!("lnet/{table}"), lnet::read(table));
        }
        for command in COMMANDS
            .iter()
            .chain(LNET_COMMANDS.iter().filter(|_| has_lnet))
        {
            self.add_command(&command.split(' ').collect::<Vec<_>>());
        }
        for interface in node::interfaces().unwrap_or_default() {
            self.add_interface(&interface);
        }
        for path in FILES.map(PathBuf::from).into_iter().chain(doctor.files()) {
            self.add_file(path);
        }
    }

    fn write(&self, to: impl Write) -> Result<()> {
        let now = chrono::Utc::now();
        let host: String = sysfs::read("/proc/sys/kernel/hostname").unwrap_or_default();
        let top = format!("o2ibctl-{host}-{}", now.format("%Y%m%dT%H%M%SZ"));
        let mut archive = tar::Builder::new(GzEncoder::new(to, Compression::default()));

        for (name, content) in &self.files {
            let mut header = tar::Header::new_gnu();

            header.set_size(content.len() as u64);
            header.set_mode(0o600);
            header.set_mtime(now.timestamp().unsigned_abs());
            archive.append_data(&mut header, format!("{top}/{name}"), &content[..])?;
        }
        archive.into_inner()?.finish()?;
        Ok(())
    }
}

pub fn run(options: &Options, output: Output) -> Result<Exit> {
    let nids = options.doctor.nids()?;
    let draft = Draft::new(&options.output, 0o600)?;
    let mut report = Report {
        output: options.output.to_string_lossy().into(),
        files: BTreeMap::new(),
        missing: BTreeMap::new(),
    };

    // doctor comes last, as its probes change the counters.
    report.gather(&options.doctor);
    report.add(
        "doctor",
        doctor::examine(&options.doctor, &nids).map(|it| it.to_string()),
    );
    report.add("missing", Ok(lines(&report.missing, ": ")));

    draft.commit(|file| report.write(file))?;
    output.result(&report)?;
    Ok(Exit::Success)
}
