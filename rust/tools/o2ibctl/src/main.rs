// SPDX-License-Identifier: GPL-2.0

//! Tests, watches and debugs ko2iblnd.

#[path = "../../../host/standalone/abi.rs"]
mod abi;
mod bench;
mod cli;
mod debugfs;
mod device;
mod interrupt;
mod lnetctl;
mod nid;
mod output;
mod ping;
mod stats;
mod table;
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
    }
}

fn main() -> ExitCode {
    let cli = Cli::parse();
    let output = Output { json: cli.json };
    let exit = run(cli.command, output).unwrap_or_else(|error| output.error(&error));

    ExitCode::from(exit as u8)
}
