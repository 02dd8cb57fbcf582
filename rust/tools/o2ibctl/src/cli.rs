// SPDX-License-Identifier: GPL-2.0

//! The command line. The help, the man pages and the completions all come from it.

use crate::{bench, doctor, generate, peers, ping, report, set, stats, survey, top};
use clap::{Parser, Subcommand};

const EXIT_STATUS: &str = "Exit status: 0 if all is well; 1 if a transfer failed or was corrupt, \
    doctor or survey found a problem, or the command could not run; 2 for bad usage; 130 if interrupted.";

/// Test, watch and debug ko2iblnd, the o2ib driver of Lustre's network layer
#[derive(Parser)]
#[command(name = "o2ibctl", version, after_long_help = EXIT_STATUS)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,

    /// Print the result as JSON
    #[arg(long, global = true, display_order = 100)]
    pub json: bool,
}

#[derive(Subcommand)]
pub enum Command {
    /// Ask a standalone or Lustre node for its NIDs, and time the answer
    Ping(ping::Options),
    /// Move data to or from a standalone node; measure it, and check it on request
    Bench(bench::Options),
    /// Show the driver's statistics
    Stats(stats::Options),
    /// List the peers, with their traffic, stalls and latency; for some, their last closes too
    Peers(peers::Options),
    /// Watch the peers, busiest or most stalled first
    Top(top::Options),
    /// Find out why traffic fails or is slow, and what to do
    Doctor(doctor::Options),
    /// Probe many peers at once, and list the faulty ones first
    Survey(survey::Options),
    /// Gather what a support ticket needs into one archive
    Report(report::Options),
    /// Answer one request for statistics on standard input; o2ibctl.socket runs this
    Serve,
    /// Change parameters without a reload
    Set(set::Options),
    /// Print the man page or a shell's completions
    Generate(generate::Options),
}
