// SPDX-License-Identifier: GPL-2.0

//! Tests, watches and debugs ko2iblnd.

#[path = "../../../upper/standalone/abi.rs"]
mod abi;
mod bench;
mod cli;
mod debugfs;
mod device;
mod doctor;
mod generate;
mod interrupt;
mod lnet;
mod load;
mod net;
mod nid;
mod node;
mod output;
mod parallel;
mod params;
mod peers;
mod ping;
mod report;
mod serve;
mod set;
mod stats;
mod survey;
mod table;
mod targets;
mod top;
mod units;

use anyhow::Result;
use clap::Parser;
use cli::{Cli, Command};
use output::{Exit, Output};
use std::process::ExitCode;

fn run(command: Command, output: Output) -> Result<Exit> {
    match command {
        Command::Ping(options) => ping::run(&options, output),
        Command::Bench(options) => bench::run(&options, output),
        Command::Stats(options) => stats::run(&options, output),
        Command::Peers(options) => peers::run(&options, output),
        Command::Top(options) => top::run(&options, output),
        Command::Doctor(options) => doctor::run(&options, output),
        Command::Survey(options) => survey::run(&options, output),
        Command::Report(options) => report::run(&options, output),
        Command::Serve => serve::run(),
        Command::Set(options) => set::run(&options, output),
        Command::Generate(options) => generate::run(&options),
    }
}

fn main() -> ExitCode {
    let cli = Cli::parse();
    let output = Output { json: cli.json };
    let exit = run(cli.command, output).unwrap_or_else(|error| output.error(&error));

    ExitCode::from(exit as u8)
}
