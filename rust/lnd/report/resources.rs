// SPDX-License-Identifier: GPL-2.0

//! Pools and pollers.

use super::{
    super::{
        partition::Attachment,
        pool::{Entry, Pool},
        Host, Interface,
    },
    Maybe, Report,
};
use crate::{
    os::debugfs::Text,
    proto::{nid::Nid, wire::MAX_MESSAGE},
};
use core::fmt;
use kernel::{prelude::*, time::msecs_to_jiffies};

fn pool_memory<H: Host, E: Entry<H>>(pool: &Pool<H, E>) -> usize {
    pool.summary().stock.size() as usize * E::BYTES as usize
}

/// The memory of all pools and shared receive buffers.
pub(super) fn memory<H: Host>(attachment: &Attachment<H>) -> usize {
    let per_partition = attachment.partitions.iter().map(|partition| {
        let buffers: usize = partition
            .lanes()
            .map(|lane| lane.summary().srq_level as usize)
            .sum();

        pool_memory(&partition.txs) + pool_memory(&partition.bulks) + buffers * MAX_MESSAGE
    });

    per_partition.sum()
}

pub(super) struct Pools;

impl Pools {
    fn line<H: Host, E: Entry<H>>(
        nid: Nid,
        index: usize,
        pool: &Pool<H, E>,
        out: &mut Text<'_>,
    ) -> fmt::Result {
        let summary = pool.summary();
        let (stock, counters) = (&summary.stock, &summary.counters);

        write!(out, "ni={nid} partition={index} pool={} ", E::NAME)?;
        write!(
            out,
            "size={} free={} limit={} ",
            stock.size(),
            stock.free(),
            stock.limit()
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
            counters.longest_nap * 1000 / msecs_to_jiffies(1000).max(1)
        )?;
        writeln!(out, "deferred={}", counters.deferred)
    }
}

impl Report for Pools {
    const NAME: &'static CStr = c"pools";

    fn write<H: Host>(interface: &Interface<H>, out: &mut Text<'_>) -> fmt::Result {
        let Some(attachment) = interface.attachment() else {
            return Ok(());
        };

        for (index, partition) in attachment.partitions.iter().enumerate() {
            Self::line(interface.nid(), index, &partition.txs, out)?;
            Self::line(interface.nid(), index, &partition.bulks, out)?;
        }
        Ok(())
    }
}

pub(super) struct Pollers;

impl Report for Pollers {
    const NAME: &'static CStr = c"pollers";

    fn write<H: Host>(interface: &Interface<H>, out: &mut Text<'_>) -> fmt::Result {
        let Some(attachment) = interface.attachment() else {
            return Ok(());
        };

        for (index, partition) in attachment.partitions.iter().enumerate() {
            for (number, lane) in partition.lanes().enumerate() {
                let summary = lane.summary();

                write!(
                    out,
                    "ni={} partition={index} poller={number} ",
                    interface.nid()
                )?;
                write!(out, "cpu={} conns={} ", Maybe(lane.cpu), summary.conns)?;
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
