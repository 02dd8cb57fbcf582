// SPDX-License-Identifier: GPL-2.0

//! `o2ibctl bench`.

mod options;
mod report;

pub use options::Options;

use crate::{
    abi::{Plan, Status},
    device::{Fault, Run},
    interrupt::Interrupt,
    nid::Nid,
    node::Driver,
    output::{Exit, Output},
    ping, targets,
};
use anyhow::{bail, Context, Result};
use options::Operation;
use report::Report;
use std::{
    io::{self, IsTerminal},
    sync::{
        atomic::{AtomicBool, Ordering},
        Arc,
    },
    thread,
    time::{Duration, Instant},
};
use zerocopy::FromZeros;

const USE_LST: &str = "use lnet_selftest (lst), which runs over this driver";

/// A line on standard error: rewritten in place on a terminal, and rarer in a log.
struct Progress {
    terminal: bool,
    last: Instant,
}

impl Progress {
    fn new() -> Self {
        Self {
            terminal: io::stderr().is_terminal(),
            last: Instant::now(),
        }
    }

    fn is_due(&self) -> bool {
        self.last.elapsed() >= Duration::from_millis(if self.terminal { 500 } else { 10_000 })
    }

    fn show(&mut self, line: &str) {
        self.last = Instant::now();
        match self.terminal {
            true => eprint!("\r{line}\x1b[K"),
            false => eprintln!("{line}"),
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if self.terminal {
            eprint!("\r\x1b[K");
        }
    }
}

/// Threads that drive a run beside the main one, until it ends or this is dropped.
struct Helpers(Arc<AtomicBool>);

impl Helpers {
    fn spawn(run: &Arc<Run>, count: u32) -> Result<Self> {
        let this = Self(Arc::default());

        for _ in 0..count {
            let (run, quit) = (run.clone(), this.0.clone());
            let drive =
                move || while !quit.load(Ordering::Relaxed) && matches!(run.drive(), Ok(false)) {};

            thread::Builder::new()
                .spawn(drive)
                .context("cannot start a thread")?;
        }
        Ok(this)
    }
}

impl Drop for Helpers {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

fn measure(options: &Options, plan: Plan, output: Output, interrupt: &Interrupt) -> Result<Report> {
    let run = Arc::new(Run::start(plan)?);
    let report = |fault| anyhow::Ok(Report::new(options, &plan, &run.status()?, fault));
    let _helpers = Helpers::spawn(&run, options.threads.map_or(0, |threads| threads - 1))?;
    let mut progress = (!output.json).then(Progress::new);
    let mut stopped = None;

    while !run.drive()? {
        if interrupt.has_come() {
            run.stop()?;
            if stopped.get_or_insert_with(Instant::now).elapsed() >= options.timeout {
                return report(Some(Fault::deadline(
                    "operations are still in flight".into(),
                )));
            }
        }
        if let Some(progress) = progress.as_mut().filter(|progress| progress.is_due()) {
            progress.show(&report(None)?.progress(options.count));
        }
    }
    report(None)
}

/// Connects before the clock starts, and makes sure that the node can serve the run.
fn greet(nid: Nid, options: &Options, interrupt: &Interrupt) -> Result<Option<Fault>> {
    match ping::once(None, nid, options.timeout, interrupt)? {
        Ok(answer) if options.op != Operation::Ping && !answer.peer.is_standalone() => {
            bail!("{nid} is a Lustre node, which serves only --op ping: {USE_LST}")
        }
        answer => Ok(answer.err()),
    }
}

fn run_for(nid: Nid, options: &Options, output: Output, interrupt: &Interrupt) -> Result<Exit> {
    let plan = options.plan(nid)?;

    if Driver::loaded().has_lnet() {
        bail!("bench needs the standalone host, and this module's is LNet: {USE_LST}");
    }

    let fault = match options.bare {
        true => None,
        false => greet(nid, options, interrupt)?,
    };
    let mut report = match fault {
        Some(_) => Report::new(options, &plan, &Status::new_zeroed(), fault),
        None => measure(options, plan, output, interrupt)?,
    };

    report.interrupted = interrupt.has_come();
    output.result(&report)?;
    Ok(match report.interrupted {
        true => Exit::Interrupted,
        false => Exit::of(report.ok),
    })
}

pub fn run(options: &Options, output: Output) -> Result<Exit> {
    let (nids, interrupt) = (targets::resolve(&options.nids)?, Interrupt::catch()?);

    Ok(targets::for_each(&nids, output, |nid| {
        run_for(nid, options, output, &interrupt)
    }))
}
