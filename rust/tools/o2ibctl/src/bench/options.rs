// SPDX-License-Identifier: GPL-2.0

//! The options of `o2ibctl bench`, and the plan that they make.

use crate::{
    abi::{self, flag, operation, sabotage, Plan},
    nid::Nid,
    output::Usage,
    targets, units,
};
use clap::{value_parser, ValueEnum};
use serde::Serialize;
use std::time::Duration;

const CORNERS: &str = "Corners of LNet's contract";
const DEFAULT_TIME: Duration = Duration::from_secs(5);
const DEFAULT_CONCURRENCY: u32 = 8;

#[derive(Clone, Copy, PartialEq, Serialize, ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Operation {
    /// Send data to the node
    Put = operation::PUT as isize,
    /// Fetch data from it
    Get = operation::GET as isize,
    /// Ping it; a Lustre node answers these too
    Ping = operation::PING as isize,
}

#[derive(Clone, Copy, ValueEnum)]
enum Side {
    Local,
    Remote,
    Both,
}

#[derive(Clone, Copy, ValueEnum)]
enum Sabotage {
    /// The source has one wrong bit
    Flip = sabotage::FLIP as isize,
    /// The source holds the bytes of the transfer before
    Stale = sabotage::STALE as isize,
    /// The last byte of the sink is left as it was
    Missing = sabotage::MISSING as isize,
    /// The byte after the sink is written too
    Outside = sabotage::OUTSIDE as isize,
}

#[derive(clap::Args)]
pub struct Options {
    #[arg(value_name = "NIDS", required = true, help = targets::HELP)]
    pub nids: Vec<String>,

    /// The operation
    #[arg(long, value_enum, default_value = "put")]
    pub op: Operation,

    /// The bytes in each transfer, from 0 to 1M [default: 1M]
    #[arg(long, value_name = "BYTES", value_parser = units::parse_size)]
    size: Option<u32>,

    /// Where the transfers start in the buffers of both nodes, from 0 to 4095
    #[arg(long, value_name = "BYTES", default_value_t = 0)]
    offset: u32,

    /// Operations in flight, up to 1024 [default: 8, or the number of threads]
    #[arg(long, value_name = "N")]
    concurrency: Option<u32>,

    /// Do this many operations
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..))]
    pub count: Option<u64>,

    /// Begin operations for this long [default: 5]
    #[arg(long, value_name = "SECONDS", conflicts_with = "count")]
    #[arg(value_parser = units::parse_seconds)]
    time: Option<Duration>,

    /// Check every byte on the receiving side, and the bytes around them
    #[arg(long)]
    verify: bool,

    /// Have every PUT acknowledged, so that its latency is a round trip
    #[arg(long)]
    ack: bool,

    /// Send from this many threads instead of from the driver's completions
    #[arg(long, value_name = "N")]
    #[arg(value_parser = value_parser!(u32).range(1..=i64::from(abi::MAX_CONCURRENCY)))]
    pub threads: Option<u32>,

    /// Go on after a failed or corrupt operation
    #[arg(long)]
    keep_going: bool,

    /// How long to wait for the opening ping, for an answer, and for the rest after an interrupt
    #[arg(long, value_name = "SECONDS", default_value = "30")]
    #[arg(value_parser = units::parse_seconds)]
    pub timeout: Duration,

    /// Leave out the opening ping, and the acknowledged empty PUT that stops the clock
    #[arg(long)]
    pub bare: bool,

    /// The node leaves each request unreceived for this long
    #[arg(long, value_name = "MS", help_heading = CORNERS)]
    late: Option<u16>,

    /// The node takes only this much of a PUT, or answers a GET with only this much
    #[arg(long, visible_alias = "short-reply", value_name = "BYTES", help_heading = CORNERS)]
    #[arg(value_parser = units::parse_size)]
    truncate: Option<u32>,

    /// The requests match no buffer on the node
    #[arg(long, help_heading = CORNERS)]
    no_match: bool,

    /// The node sends from inside parse, and receives from inside finalize
    #[arg(long, help_heading = CORNERS)]
    reenter: bool,

    /// The buffers on this side have a gap after their first page
    #[arg(long, value_enum, value_name = "SIDE", help_heading = CORNERS)]
    gap: Option<Side>,

    /// Damage every transfer, to show that --verify notices
    #[arg(long, value_enum, value_name = "HOW", requires = "verify", help_heading = CORNERS)]
    corrupt: Option<Sabotage>,
}

impl Options {
    fn flags(&self) -> u32 {
        [
            (self.verify, flag::VERIFY),
            (self.ack, flag::ACK),
            (self.threads.is_some(), flag::THREADS),
            (self.keep_going, flag::KEEP_GOING),
            (self.bare, flag::NO_FENCE),
            (self.no_match, flag::NO_MATCH),
            (self.reenter, flag::REENTER),
            (
                matches!(self.gap, Some(Side::Local | Side::Both)),
                flag::LOCAL_GAP,
            ),
            (
                matches!(self.gap, Some(Side::Remote | Side::Both)),
                flag::REMOTE_GAP,
            ),
        ]
        .into_iter()
        .filter_map(|(wanted, flag)| wanted.then_some(flag))
        .sum()
    }

    pub fn plan(&self, nid: Nid) -> Result<Plan, Usage> {
        // Scripts pass one set of options for all operations.
        let size = match self.op {
            Operation::Ping => 0,
            _ => self.size.unwrap_or(abi::MAX_SIZE),
        };
        let cut = size.checked_sub(self.truncate.unwrap_or(size));
        let time = match self.count {
            Some(_) => Duration::ZERO,
            None => self.time.unwrap_or(DEFAULT_TIME),
        };
        let plan = Plan {
            operation: self.op as u32,
            target: nid.0,
            count: self.count.unwrap_or(0),
            millis: time.as_millis() as u64,
            flags: self.flags(),
            size,
            offset: self.offset,
            cut: cut.ok_or_else(|| Usage("--truncate is above the size".into()))?,
            concurrency: self
                .concurrency
                .or(self.threads)
                .unwrap_or(DEFAULT_CONCURRENCY),
            timeout_ms: self.timeout.as_millis() as u32,
            delay_ms: self.late.unwrap_or(0),
            sabotage: self.corrupt.map_or(0, |how| how as u8),
            ..Plan::default()
        };

        plan.check().map_err(|why| Usage(why.into()))?;
        Ok(plan)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cli::{Cli, Command};
    use clap::Parser;

    fn plan(options: &str) -> Result<Plan, String> {
        let words = ["o2ibctl", "bench", "192.0.2.2@o2ib"].into_iter();
        let cli = Cli::try_parse_from(words.chain(options.split_whitespace()));

        match cli.map_err(|error| error.to_string())?.command {
            Command::Bench(options) => options.plan(Nid(1)).map_err(|error| error.0),
            _ => unreachable!(),
        }
    }

    #[test]
    fn the_default_is_five_seconds_of_large_puts() {
        let plan = plan("").unwrap();

        assert_eq!((plan.operation, plan.size), (operation::PUT, 1 << 20));
        assert_eq!((plan.count, plan.millis), (0, 5000));
        assert_eq!((plan.concurrency, plan.flags, plan.cut), (8, 0, 0));
    }

    #[test]
    fn options_reach_the_plan() {
        let options = "--op get --size 8K --short-reply 100 --count 3 --threads 32 --gap remote";
        let plan = plan(options).unwrap();

        assert_eq!((plan.operation, plan.cut), (operation::GET, 8092));
        assert_eq!((plan.count, plan.millis, plan.concurrency), (3, 0, 32));
        assert_eq!(plan.flags, flag::THREADS | flag::REMOTE_GAP);
    }

    #[test]
    fn bad_options_are_named() {
        for (options, complaint) in [
            ("--size 1048577", "size is above"),
            ("--offset 4096", "offset is above"),
            ("--concurrency 0", "concurrency is not"),
            ("--concurrency 1025", "concurrency is not"),
            ("--concurrency 257 --verify", "256 MiB"),
            ("--size 1 --truncate 2", "--truncate is above"),
            ("--op ping --late 1", "a ping has no"),
            ("--corrupt flip", "--verify"),
            ("--corrupt flip --verify --size 0", "no byte to corrupt"),
            ("--count 1 --time 1", "cannot be used with"),
        ] {
            assert!(plan(options).unwrap_err().contains(complaint), "{options}");
        }
    }
}
