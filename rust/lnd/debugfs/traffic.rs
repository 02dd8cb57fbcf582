// SPDX-License-Identifier: GPL-2.0

//! Interfaces, peers and connections, and what they have carried.

use super::{resources, Maybe};
use crate::{
    lnd::{
        interface::{Interface, InterfaceConn, Upper},
        ni::Ni,
        stats::Counters,
        walk,
    },
    os::{debugfs::Text, params, task, time::Time},
    proto::{cm::State, nid::Nid, peer::Role},
};
use core::fmt;
use kernel::sync::Arc;

/// The sums over some connections.
#[derive(Default)]
struct Totals {
    traffic: Counters,
    established: u32,
    /// The smallest depth of those that are established.
    depth: Option<u16>,
    credits: u64,
    queued: usize,
    /// The longest stall under way.
    stalled_ms: u64,
    awaiting: u64,
    oldest_ms: u64,
    extended: bool,
    memory: usize,
}

impl Totals {
    #[inline(never)]
    fn add<U: Upper>(&mut self, conns: impl Iterator<Item = Arc<InterfaceConn<U>>>) {
        for conn in conns {
            let summary = conn.summary();

            self.traffic.add(&summary.traffic);
            self.queued += summary.gauges.queued;
            self.memory += summary.gauges.memory;
            self.stalled_ms = self.stalled_ms.max(summary.gauges.stalled_ms);
            self.awaiting += u64::from(summary.gauges.awaiting);
            self.oldest_ms = self.oldest_ms.max(summary.gauges.oldest_ms);
            self.extended |= summary.gauges.extended;
            if summary.phase == State::Established {
                self.established += 1;
                self.credits += u64::from(summary.gauges.credits);
                self.depth = Some(summary.config.depth.min(self.depth.unwrap_or(u16::MAX)));
            }
            task::yield_if_due();
        }
    }

    /// With the traffic of the interface's past connections too.
    #[inline(never)]
    fn of_interface<U: Upper>(interface: &Interface<U>) -> Self {
        let past = interface.context.past.lock();
        let mut totals = Self {
            traffic: past.traffic,
            ..Self::default()
        };

        totals.add(interface.conns());
        totals
    }

    /// With the traffic of the peer's past connections too.
    #[inline(never)]
    fn of_peer<U: Upper>(interface: &Interface<U>, nid: Nid) -> Self {
        let past = interface.context.past.lock();
        let mut totals = Self::default();

        if let Some(peer) = past.peer(nid) {
            totals.traffic = peer.traffic;
        }
        if let Some(peer) = interface.peers.get(nid) {
            totals.add(peer.conns());
        }
        totals
    }
}

pub(super) fn interfaces<U: Upper>(interface: &Interface<U>, out: &mut Text<'_>) -> fmt::Result {
    let (dev, settings) = (&interface.dev, interface.settings());
    let ((link, down_reason), resources) = (dev.link(), interface.resources());
    let hca = resources.as_ref().map(|resources| &resources.hca);
    let transport = hca.map(|hca| hca.device().transport(hca.port));
    let totals = Totals::of_interface(interface);
    let shared = resources.as_deref().map_or(0, resources::memory);
    let (credits, sizes) = (settings.credits, settings.sizes);
    let remembered = interface.context.past.lock().len();
    let active = interface.peers.all().filter(|it| it.summary().is_active());

    fields!(
        out,
        ni = interface.nid(),
        netdev = link.name,
        device = Maybe(hca.map(|hca| hca.device())),
        port = Maybe(hca.map(|hca| hca.port)),
        transport = Maybe(transport),
        provider = Maybe(hca.map(|hca| hca.device().provider().name())),
        numa_node = Maybe(hca.and_then(|hca| hca.device().numa_node())),
        link = if down_reason.is_none() { "up" } else { "down" },
        down_reason = Maybe(down_reason),
        netdev_mtu = link.mtu,
        service = dev.local.port(),
        stamp = interface.context.endpoint.incarnation,
        credits = credits.credits,
        peer_credits = credits.peer_credits,
        peer_credits_hiw = credits.peer_credits_hiw,
        concurrent_sends = credits.concurrent_sends,
        conns_per_peer = sizes.conns_per_peer,
        ntx = sizes.ntx,
        fmr_pool_size = sizes.fmr_pool_size,
        tos = settings.tos.map_or(-1, i32::from),
        depth = interface.local().depth,
        timeout = interface.timeout(),
        keepalive = params::keepalive(),
        partitions = interface.context.cpt_cpus.len(),
        peers = active.count(),
        past_peers = remembered,
        conns = totals.established,
        handshakes = interface.context.handshakes.count(),
        memory = totals.memory + shared,
    )?;
    writeln!(out, " {}", totals.traffic)
}

pub(super) fn peers<U: Upper>(interface: &Interface<U>, out: &mut Text<'_>) -> fmt::Result {
    for peer in interface.peers.all() {
        let summary = peer.summary();

        if !summary.is_active() {
            continue;
        }
        let totals = Totals::of_peer(interface, peer.nid);
        fields!(
            out,
            ni = interface.nid(),
            peer = peer.nid,
            conns = summary.connected,
            attempts = summary.attempts,
            waiting = summary.waiting,
            depth = totals.depth.unwrap_or(0),
            extended = u8::from(totals.extended),
            credits = totals.credits,
            queued = totals.queued,
            awaiting = totals.awaiting,
            stalled_ms = totals.stalled_ms,
            oldest_ms = totals.oldest_ms,
            memory = totals.memory,
        )?;
        writeln!(out, " {}", totals.traffic)?;
    }
    Ok(())
}

pub(super) fn past_peers<U: Upper>(interface: &Interface<U>, out: &mut Text<'_>) -> fmt::Result {
    for nid in walk::by_key(|from| interface.context.past.lock().nid_from(from)) {
        let traffic = Totals::of_peer(interface, nid).traffic;

        writeln!(out, "ni={} peer={nid} {traffic}", interface.nid())?;
        task::yield_if_due();
    }
    Ok(())
}

pub(super) fn connections<U: Upper>(interface: &Interface<U>, out: &mut Text<'_>) -> fmt::Result {
    /// Less than the keys of a line alone take.
    const LINE: usize = 400;

    out.reserve(interface.conns(), LINE)?;
    for conn in interface.conns() {
        let summary = conn.summary();
        let (config, gauges) = (&summary.config, &summary.gauges);
        let role = match conn.role {
            Role::Active => "active",
            Role::Passive => "passive",
        };

        fields!(
            out,
            ni = interface.nid(),
            peer = conn.peer.nid,
            id = conn.id,
            state = summary.phase.name(),
            role = role,
            age_ms = Time::now().millis_since(summary.created),
            version = config.version.number(),
            extended = u8::from(gauges.extended),
            depth = config.depth,
            max_frags = config.frags,
            mtu = gauges.mtu,
            cpu = Maybe(gauges.cpu),
            credits = gauges.credits,
            reserved = gauges.reserved,
            owed = gauges.outstanding,
            held = gauges.held,
            queued = gauges.queued,
            sending = gauges.sending,
            awaiting = gauges.awaiting,
            send_slots = gauges.send_slots,
            send_slots_free = gauges.send_slots_free,
            send_sges = gauges.send_sges,
            inline = gauges.inline,
            eager_size = conn.eager_size(),
            stalled_ms = gauges.stalled_ms,
            oldest_ms = gauges.oldest_ms,
            memory = gauges.memory,
        )?;
        writeln!(out, " {}", summary.traffic)?;
        task::yield_if_due();
    }
    Ok(())
}

pub(super) fn latency<U: Upper>(interface: &Interface<U>, out: &mut Text<'_>) -> fmt::Result {
    let latency = Totals::of_interface(interface).traffic.latency;
    let (count, mut below) = (latency.count(), 0);
    // The last bucket has no bound.
    let [bounded @ .., _] = &latency.buckets;

    fields!(
        out,
        ni = interface.nid(),
        count = count,
        sum_us = latency.sum_us
    )?;
    for (index, count) in bounded.iter().enumerate() {
        below += count;
        write!(out, " le_{}us={below}", 1u64 << index)?;
    }
    writeln!(out)
}
