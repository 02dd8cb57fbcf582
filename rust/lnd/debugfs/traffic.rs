// SPDX-License-Identifier: GPL-2.0

//! Interfaces, peers and connections, and what they have carried.

use super::{resources, Maybe, Report};
use crate::{
    lnd::{
        interface::{Interface, InterfaceConn, Upper},
        ni::Ni,
        stats::Counters,
    },
    os::{debugfs::Text, params, task, time::Time},
    proto::{cm::State, peer::Role},
};
use core::fmt;
use kernel::{prelude::*, sync::Arc};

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
        let past = interface.context.past_counters.lock();
        let mut totals = Self {
            traffic: *past,
            ..Self::default()
        };

        totals.add(interface.conns());
        totals
    }
}

pub(super) struct Interfaces;

impl Report for Interfaces {
    const NAME: &'static CStr = c"interfaces";

    fn write<U: Upper>(interface: &Interface<U>, out: &mut Text<'_>) -> fmt::Result {
        let (dev, settings) = (&interface.dev, interface.settings());
        let ((link, usable), resources) = (dev.link(), interface.resources());
        let hca = resources.as_ref().map(|resources| &resources.hca);
        let transport = hca.map(|hca| hca.device().transport(hca.port));
        let totals = Totals::of_interface(interface);
        let shared = resources.as_deref().map_or(0, resources::memory);

        write!(out, "ni={} netdev={} ", interface.nid(), link.name)?;
        write!(out, "device={} ", Maybe(hca.map(|hca| hca.device())))?;
        write!(out, "transport={} ", Maybe(transport))?;
        write!(out, "link={} ", if usable { "up" } else { "down" })?;
        write!(out, "netdev_mtu={} service={} ", link.mtu, dev.local.port())?;
        write!(
            out,
            "stamp={} credits={} ",
            interface.context.endpoint.incarnation, settings.credits.credits
        )?;
        write!(out, "peer_credits={} ", settings.credits.peer_credits)?;
        write!(
            out,
            "peer_credits_hiw={} ",
            settings.credits.peer_credits_hiw
        )?;
        write!(
            out,
            "concurrent_sends={} ",
            settings.credits.concurrent_sends
        )?;
        write!(
            out,
            "conns_per_peer={} ntx={} ",
            settings.sizes.conns_per_peer, settings.sizes.ntx
        )?;
        write!(
            out,
            "fmr_pool_size={} tos={} ",
            settings.sizes.fmr_pool_size,
            settings.tos.map_or(-1, i32::from)
        )?;
        write!(
            out,
            "depth={} timeout={} ",
            interface.local().depth,
            interface.timeout()
        )?;
        write!(
            out,
            "keepalive={} partitions={} ",
            params::keepalive(),
            interface.context.cpt_cpus.len()
        )?;
        write!(
            out,
            "peers={} ",
            interface
                .peers
                .all()
                .filter(|peer| peer.summary().is_active())
                .count()
        )?;
        write!(
            out,
            "conns={} handshakes={} ",
            totals.established,
            interface.context.handshakes.count()
        )?;
        writeln!(out, "memory={} {}", totals.memory + shared, totals.traffic)
    }
}

pub(super) struct Peers;

impl Report for Peers {
    const NAME: &'static CStr = c"peers";

    fn write<U: Upper>(interface: &Interface<U>, out: &mut Text<'_>) -> fmt::Result {
        for peer in interface.peers.all() {
            let (summary, mut totals) = (peer.summary(), Totals::default());

            if !summary.is_active() {
                continue;
            }
            totals.add(peer.clone().conns());
            write!(out, "ni={} peer={} ", interface.nid(), peer.nid)?;
            write!(
                out,
                "conns={} attempts={} ",
                summary.connected, summary.attempts
            )?;
            write!(
                out,
                "waiting={} depth={} ",
                summary.waiting,
                totals.depth.unwrap_or(0)
            )?;
            write!(out, "credits={} queued={} ", totals.credits, totals.queued)?;
            writeln!(
                out,
                "stalled_ms={} memory={} {}",
                totals.stalled_ms, totals.memory, totals.traffic
            )?;
        }
        Ok(())
    }
}

pub(super) struct Connections;

impl Report for Connections {
    const NAME: &'static CStr = c"connections";

    fn write<U: Upper>(interface: &Interface<U>, out: &mut Text<'_>) -> fmt::Result {
        for conn in interface.conns() {
            let summary = conn.summary();
            let (config, gauges) = (&summary.config, &summary.gauges);
            let role = match conn.role {
                Role::Active => "active",
                Role::Passive => "passive",
            };

            write!(
                out,
                "ni={} peer={} id={} ",
                interface.nid(),
                conn.peer.nid,
                conn.id
            )?;
            write!(out, "state={} role={role} ", summary.phase.name())?;
            write!(out, "age_ms={} ", Time::now().millis_since(summary.created))?;
            write!(
                out,
                "version={} extended={} ",
                config.version.number(),
                u8::from(gauges.extended)
            )?;
            write!(out, "depth={} max_frags={} ", config.depth, config.frags)?;
            write!(out, "mtu={} cpu={} ", gauges.mtu, Maybe(gauges.cpu))?;
            write!(
                out,
                "credits={} reserved={} ",
                gauges.credits, gauges.reserved
            )?;
            write!(
                out,
                "owed={} held={} queued={} ",
                gauges.outstanding, gauges.held, gauges.queued
            )?;
            write!(
                out,
                "sending={} awaiting={} ",
                gauges.sending, gauges.awaiting
            )?;
            write!(
                out,
                "send_slots={} send_slots_free={} ",
                gauges.send_slots, gauges.send_slots_free
            )?;
            writeln!(
                out,
                "stalled_ms={} memory={} {}",
                gauges.stalled_ms, gauges.memory, summary.traffic
            )?;
            task::yield_if_due();
        }
        Ok(())
    }
}

pub(super) struct Latency;

impl Report for Latency {
    const NAME: &'static CStr = c"latency";

    fn write<U: Upper>(interface: &Interface<U>, out: &mut Text<'_>) -> fmt::Result {
        let latency = Totals::of_interface(interface).traffic.latency;
        let mut below = 0;

        write!(
            out,
            "ni={} count={} sum_us={}",
            interface.nid(),
            latency.count(),
            latency.sum_us
        )?;
        for (index, count) in latency
            .buckets
            .iter()
            .enumerate()
            .take(latency.buckets.len() - 1)
        {
            below += count;
            write!(out, " le_{}us={below}", 1u64 << index)?;
        }
        writeln!(out)
    }
}
