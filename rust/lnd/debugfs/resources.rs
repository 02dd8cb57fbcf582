// SPDX-License-Identifier: GPL-2.0

//! Pools and pollers.

use super::Maybe;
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
use kernel::time::msecs_to_jiffies;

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

fn pool<E: Entry, W: Resume<E>>(
    nid: Nid,
    index: usize,
    pool: &Pool<E, W>,
    out: &mut Text<'_>,
) -> fmt::Result {
    let summary = pool.summary();
    let (counts, counters) = (&summary.counts, &summary.counters);

    fields!(
        out,
        ni = nid,
        partition = index,
        pool = E::NAME,
        size = counts.size(),
        free = counts.free(),
        limit = counts.limit(),
        memory = pool_memory(pool),
        sleepers = summary.sleepers,
        backlog = summary.backlog,
        growths = counters.growths,
        failed_growths = counters.failed_growths,
        growth_us = counters.growth_ns / 1000,
        trimmed = counters.trimmed,
        waits = counters.waits,
        trips = counters.trips,
        longest_nap_ms = counters.longest_backoff * 1000 / msecs_to_jiffies(1000).max(1),
        deferred = counters.deferred,
    )?;
    writeln!(out)
}

pub(super) fn pools<U: Upper>(interface: &Interface<U>, out: &mut Text<'_>) -> fmt::Result {
    let Some(resources) = interface.resources() else {
        return Ok(());
    };

    for (index, cpt) in resources.cpts.iter().enumerate() {
        pool(interface.nid(), index, &cpt.txs, out)?;
        pool(interface.nid(), index, &cpt.mrs, out)?;
    }
    Ok(())
}

pub(super) fn pollers<U: Upper>(interface: &Interface<U>, out: &mut Text<'_>) -> fmt::Result {
    let Some(resources) = interface.resources() else {
        return Ok(());
    };

    for (index, cpt) in resources.cpts.iter().enumerate() {
        for (number, cq) in cpt.cqs().enumerate() {
            let summary = cq.summary();

            fields!(
                out,
                ni = interface.nid(),
                partition = index,
                poller = number,
                cpu = Maybe(cq.cpu()),
                conns = summary.conns,
                cq_size = summary.capacity,
                cq_taken = summary.taken,
                srq_level = summary.srq_level,
                srq_ceiling = summary.srq_ceiling(),
                srq_low = summary.srq_low,
                wakeups = summary.wakeups,
                polls = summary.polls,
                completions = summary.completions,
                pauses = summary.pauses,
            )?;
            writeln!(out)?;
        }
    }
    Ok(())
}
