// SPDX-License-Identifier: GPL-2.0

//! Pools and pollers.

use super::{Maybe, Report};
use crate::{
    lnd::{
        cpt::{CptUser, HcaResources},
        interface::{Interface, Upper},
        pool::{Entry, Pool, Resume},
    },
    os::debugfs::Text,
    proto::{nid::Nid, wire::MAX_MESSAGE},
};
use core::fmt;
use kernel::{prelude::*, time::msecs_to_jiffies};

fn pool_memory<E: Entry, W: Resume<E>>(pool: &Pool<E, W>) -> usize {
    pool.summary().counts.size() as usize * E::BYTES as usize
}

/// The memory of all pools and shared receive buffers.
pub(super) fn memory<C: CptUser>(resources: &HcaResources<C>) -> usize {
    let per_cpt = resources.cpts.iter().map(|cpt| {
        let buffers: usize = cpt.cqs().map(|cq| cq.summary().srq_level as usize).sum();

        pool_memory(&cpt.txs) + pool_memory(&cpt.mrs) + buffers * MAX_MESSAGE
    });

    per_cpt.sum()
}

pub(super) struct Pools;

impl Pools {
    fn line<E: Entry, W: Resume<E>>(
        nid: Nid,
        index: usize,
        pool: &Pool<E, W>,
        out: &mut Text<'_>,
    ) -> fmt::Result {
        let summary = pool.summary();
        let (counts, counters) = (&summary.counts, &summary.counters);

        write!(out, "ni={nid} partition={index} pool={} ", E::NAME)?;
        write!(
            out,
            "size={} free={} limit={} ",
            counts.size(),
            counts.free(),
            counts.limit()
        )?;
        write!(out, "memory={} ", pool_memory(pool))?;
        write!(
            out,
            "sleepers={} backlog={} ",
            summary.sleepers, summary.backlog
        )?;
        write!(
            out,
            "growths={} failed_growths={} ",
            counters.growths, counters.failed_growths
        )?;
        write!(
            out,
            "growth_us={} trimmed={} ",
            counters.growth_ns / 1000,
            counters.trimmed
        )?;
        write!(out, "waits={} trips={} ", counters.waits, counters.trips)?;
        write!(
            out,
            "longest_nap_ms={} ",
            counters.longest_backoff * 1000 / msecs_to_jiffies(1000).max(1)
        )?;
        writeln!(out, "deferred={}", counters.deferred)
    }
}

impl Report for Pools {
    const NAME: &'static CStr = c"pools";

    fn write<U: Upper>(interface: &Interface<U>, out: &mut Text<'_>) -> fmt::Result {
        let Some(resources) = interface.resources() else {
            return Ok(());
        };

        for (index, cpt) in resources.cpts.iter().enumerate() {
            Self::line(interface.nid(), index, &cpt.txs, out)?;
            Self::line(interface.nid(), index, &cpt.mrs, out)?;
        }
        Ok(())
    }
}

pub(super) struct Pollers;

impl Report for Pollers {
    const NAME: &'static CStr = c"pollers";

    fn write<U: Upper>(interface: &Interface<U>, out: &mut Text<'_>) -> fmt::Result {
        let Some(resources) = interface.resources() else {
            return Ok(());
        };

        for (index, cpt) in resources.cpts.iter().enumerate() {
            for (number, cq) in cpt.cqs().enumerate() {
                let summary = cq.summary();

                write!(
                    out,
                    "ni={} partition={index} poller={number} ",
                    interface.nid()
                )?;
                write!(out, "cpu={} conns={} ", Maybe(cq.cpu), summary.conns)?;
                write!(
                    out,
                    "cq_size={} cq_taken={} ",
                    summary.capacity, summary.taken
                )?;
                write!(
                    out,
                    "srq_level={} srq_low={} ",
                    summary.srq_level, summary.srq_low
                )?;
                write!(out, "wakeups={} polls={} ", summary.wakeups, summary.polls)?;
                writeln!(out, "completions={}", summary.completions)?;
            }
        }
        Ok(())
    }
}
