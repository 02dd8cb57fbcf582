// SPDX-License-Identifier: GPL-2.0

//! The result of `o2ibctl bench`.

use super::options::{Operation, Options};
use crate::{
    abi::{self, flag, Plan, Status},
    device::Fault,
    units,
};
use serde::Serialize;
use std::fmt;

#[derive(Serialize)]
struct Latency {
    min: f64,
    mean: f64,
    p50: f64,
    p90: f64,
    p99: f64,
    p999: f64,
    max: f64,
}

impl From<abi::Latency> for Latency {
    fn from(nanos: abi::Latency) -> Self {
        let micros = |nanos| nanos as f64 / 1e3;
        let [p50, p90, p99, p999] = nanos.percentiles.map(micros);
        let [min, mean, max] = [nanos.min, nanos.mean, nanos.max].map(micros);

        Self {
            min,
            mean,
            p50,
            p90,
            p99,
            p999,
            max,
        }
    }
}

#[derive(Serialize)]
pub struct Report {
    nid: String,
    op: Operation,
    size: u32,
    offset: u32,
    concurrency: u32,
    verify: bool,
    pub ok: bool,
    pub interrupted: bool,
    begun: u64,
    completed: u64,
    failed: u64,
    corrupt: u64,
    bytes: u64,
    seconds: f64,
    mib_per_s: f64,
    ops_per_s: f64,
    latency_us: Latency,
    error: Option<Fault>,
}

impl Report {
    /// `fault` is one that the run itself doesn't know of.
    pub fn new(options: &Options, plan: &Plan, status: &Status, fault: Option<Fault>) -> Self {
        let seconds = status.nanos as f64 / 1e9;
        let rate = |count| count as f64 / seconds.max(1e-9);
        let error = Fault::of(status).or(fault);

        Self {
            nid: crate::nid::Nid(plan.target).to_string(),
            op: options.op,
            size: plan.size,
            offset: plan.offset,
            concurrency: plan.concurrency,
            verify: plan.has(flag::VERIFY),
            ok: error.is_none(),
            interrupted: false,
            begun: status.begun,
            completed: status.completed,
            failed: status.failed,
            corrupt: status.corrupt,
            bytes: status.bytes,
            seconds,
            mib_per_s: rate(status.bytes) / f64::from(1 << 20),
            ops_per_s: rate(status.completed),
            latency_us: status.latency.into(),
            error,
        }
    }

    fn rates(&self) -> String {
        match self.op {
            Operation::Ping => format!("{:.0} op/s", self.ops_per_s),
            _ => format!("{:.2} MiB/s, {:.0} op/s", self.mib_per_s, self.ops_per_s),
        }
    }

    /// One line, while the run goes on.
    pub fn progress(&self, count: Option<u64>) -> String {
        let of = count.map_or(String::new(), |count| format!(" of {count}"));
        let bad = match self.failed + self.corrupt {
            0 => String::new(),
            bad => format!(", {bad} bad"),
        };

        format!(
            "{:.0} s: {}{of} done{bad}, {}",
            self.seconds,
            self.completed,
            self.rates()
        )
    }

    fn write_figures(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Latency {
            min,
            p50,
            p90,
            p99,
            max,
            ..
        } = self.latency_us;
        let [min, p50, p90, p99, max] = [min, p50, p90, p99, max].map(units::micros);
        let (bytes, time) = (
            units::bytes(self.bytes as f64),
            units::micros(self.seconds * 1e6),
        );
        let verified = if self.verify { ", verified" } else { "" };

        writeln!(
            f,
            "  completed   {} in {time} ({bytes}{verified})",
            self.completed
        )?;
        writeln!(f, "  throughput  {}", self.rates())?;
        writeln!(
            f,
            "  latency     min {min}, p50 {p50}, p90 {p90}, p99 {p99}, max {max}"
        )
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let size = units::bytes(self.size.into());

        match self.op {
            Operation::Put => write!(f, "PUT {size} to")?,
            Operation::Get => write!(f, "GET {size} from")?,
            Operation::Ping => write!(f, "Ping")?,
        }
        writeln!(f, " {}, {} in flight", self.nid, self.concurrency)?;
        if self.completed > 0 {
            self.write_figures(f)?;
        }
        if self.failed + self.corrupt > 0 {
            writeln!(
                f,
                "  bad         {} failed, {} corrupt",
                self.failed, self.corrupt
            )?;
        }
        if let Some(fault) = &self.error {
            writeln!(f, "  error       {fault}")?;
        }
        if self.interrupted {
            writeln!(f, "  interrupted")?;
        }
        Ok(())
    }
}
