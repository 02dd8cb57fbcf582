// SPDX-License-Identifier: GPL-2.0

//! How connections and requests have ended.

use crate::{
    lnd::{
        interface::{Interface, Upper},
        stats::{CloseEvent, FaultCounts},
        walk,
    },
    os::{debugfs::Text, task},
    proto::{health::Cause, nid::Nid, reject::RejectReason},
};
use core::fmt;

/// Shows microseconds as seconds.
struct Seconds(u64);

impl fmt::Display for Seconds {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{:06}", self.0 / 1_000_000, self.0 % 1_000_000)
    }
}

pub(super) fn counters<U: Upper>(interface: &Interface<U>, out: &mut Text<'_>) -> fmt::Result {
    let counts = interface.context.history.counts();
    let groups: [(&str, &[&str], &[u64]); 5] = [
        ("close", &Cause::NAMES, &counts.closes),
        ("reject_sent", &RejectReason::NAMES, &counts.rejects_sent),
        (
            "reject_received",
            &RejectReason::NAMES,
            &counts.rejects_received,
        ),
        ("limit", &["reached"], &[counts.limited]),
        (
            "adapter",
            &FaultCounts::NAMES,
            &interface.context.faults.get(),
        ),
    ];

    for (event, reasons, counts) in groups {
        for (reason, count) in reasons.iter().zip(counts) {
            writeln!(
                out,
                "ni={} event={event} reason={reason} count={count}",
                interface.nid()
            )?;
        }
    }
    Ok(())
}

pub(super) fn closes<U: Upper>(interface: &Interface<U>, out: &mut Text<'_>) -> fmt::Result {
    let nid = interface.nid();

    for (micros, event) in interface.context.history.latest() {
        write!(out, "ni={nid} time={} ", Seconds(micros))?;
        match event {
            CloseEvent::Closed(peer, cause) => writeln!(
                out,
                "event=close peer={peer} reason={} detail=\"{cause}\"",
                cause.name()
            )?,
            CloseEvent::Refused(source, refusal, why) => {
                let peer = Nid::o2ib(nid.net_number(), source);
                let reason = RejectReason::NAMES
                    .get(why.index())
                    .copied()
                    .unwrap_or_default();

                writeln!(
                    out,
                    "event=reject_sent peer={peer} reason={reason} detail=\"{refusal}\""
                )?
            }
        }
    }
    Ok(())
}

pub(super) fn peer_closes<U: Upper>(interface: &Interface<U>, out: &mut Text<'_>) -> fmt::Result {
    let past = &interface.context.past;

    for nid in walk::by_key(|from| past.lock().nid_from(from)) {
        for close in past.lock().peer(nid).iter().flat_map(|it| it.closes.iter()) {
            fields!(
                out,
                ni = interface.nid(),
                peer = nid,
                time = Seconds(close.first),
                last_time = Seconds(close.last),
                count = close.count,
                established = u8::from(close.established),
                reason = close.cause.name(),
            )?;
            writeln!(out, " detail=\"{}\"", close.cause)?;
        }
        task::yield_if_due();
    }
    Ok(())
}
