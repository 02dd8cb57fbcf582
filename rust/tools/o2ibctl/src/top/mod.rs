// SPDX-License-Identifier: GPL-2.0

//! `o2ibctl top`: the rails and the peers, busiest or most stalled first, as they are now.

mod screen;
mod view;

use crate::{
    debugfs,
    load::Sample,
    nid::Nid,
    output::{Exit, Output},
    peers::Order,
    targets, units,
};
use anyhow::Result;
use std::{
    collections::HashSet,
    io::{self, IsTerminal},
    thread,
    time::{Duration, Instant},
};
use view::View;

#[derive(clap::Args)]
pub struct Options {
    #[arg(value_name = "NIDS", help = targets::HELP)]
    nids: Vec<String>,

    /// The time between two views
    #[arg(short, long, value_name = "SECONDS", default_value = "1")]
    #[arg(value_parser = units::parse_seconds)]
    interval: Duration,

    /// What comes first
    #[arg(long, value_enum, default_value = "load")]
    sort: Order,

    /// Print this many views one after the other [default: 1 if not on a terminal]
    #[arg(short, long, value_name = "N")]
    count: Option<u32>,
}

/// Where the views come from.
struct Source {
    last: Sample,
    /// When the next one is.
    due: Instant,
    interval: Duration,
    /// All peers, if it is empty.
    only: HashSet<Nid>,
}

impl Source {
    fn new(options: &Options) -> Result<Self> {
        Ok(Self {
            only: targets::resolve(&options.nids)?.into_iter().collect(),
            due: Instant::now() + options.interval,
            last: Sample::take()?,
            interval: options.interval,
        })
    }

    fn view(&self, sample: &Sample) -> Result<View> {
        let mut view = View::new(&debugfs::records("interfaces")?, sample.since(&self.last));
        let is_wanted = |nid| self.only.contains(&nid);

        view.peers
            .retain(|load| self.only.is_empty() || load.nid.is_some_and(is_wanted));
        Ok(view)
    }

    /// Takes the next sample, and compares it with the last.
    fn advance(&mut self) -> Result<View> {
        let sample = Sample::take()?;
        let view = self.view(&sample)?;

        (self.last, self.due) = (sample, Instant::now() + self.interval);
        Ok(view)
    }

    fn time_left(&self) -> Duration {
        self.due.saturating_duration_since(Instant::now())
    }
}

pub fn run(options: &Options, output: Output) -> Result<Exit> {
    let mut source = Source::new(options)?;

    if options.count.is_none() && !output.json && io::stdout().is_terminal() {
        return screen::watch(source, options.sort).map(|()| Exit::Success);
    }
    for _ in 0..options.count.unwrap_or(1) {
        thread::sleep(source.time_left());
        let mut view = source.advance()?;

        view.sort(options.sort);
        output.result(&view)?;
    }
    Ok(Exit::Success)
}
