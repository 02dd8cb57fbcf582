// SPDX-License-Identifier: GPL-2.0

//! Checks whether the ports' error counters rise while `doctor` runs.
//!
//! Their totals say little: they count from the adapter's start, faults long mended included.

use super::finding::Findings;
use crate::{
    net::port::{Counters, Kind},
    node::Interface,
};
use std::{
    thread,
    time::{Duration, Instant},
};

const SHORTEST: Duration = Duration::from_secs(1);
/// After a gap, a queue pair may wait out a timeout, so one gap calls for a longer look.
const AFTER_A_GAP: Duration = Duration::from_secs(8);
/// A busy, sound fabric may reorder or drop a packet now and then.
const PACKETS_PER_GAP: u64 = 1000;
const FEWEST_GAPS: u64 = 3;
/// Where InfiniBand's standard and rxe count the packets received.
const PACKETS: [&str; 2] = ["port_rcv_packets", "rcvd_pkts"];

pub struct Watch<'a> {
    began: Instant,
    before: Vec<(&'a Interface, Counters)>,
}

fn read(interface: &Interface) -> Option<Counters> {
    Some(interface.port()?.counters(interface.netdev.as_ref()))
}

fn gaps(counters: &Counters) -> u64 {
    let of_gaps = counters
        .iter()
        .filter(|(name, _)| Kind::of(name) == Kind::Sequence);

    of_gaps.map(|(_, count)| count).sum()
}

fn judge(nid: &str, before: &Counters, now: &Counters, seconds: f64, found: &mut Findings) {
    let rise = |name: &str| now.get(name).zip(before.get(name));
    let rise = |name: &str| rise(name).map_or(0, |(now, before)| now.saturating_sub(*before));
    let risen = |kind| {
        now.keys()
            .filter(move |it| Kind::of(it) == kind && rise(it) > 0)
    };
    let list = |kind| {
        let parts: Vec<_> = risen(kind)
            .map(|it| format!("{it} by {}", rise(it)))
            .collect();

        format!("{} in {seconds:.0} s", parts.join(", "))
    };
    let gaps = gaps(now).saturating_sub(gaps(before));
    let packets = PACKETS.map(rise).into_iter().max().unwrap_or(0);

    if risen(Kind::Error).next().is_some() {
        found.warning(
            "port_errors",
            format!(
                "the error counters of the port of {nid} are rising: {}",
                list(Kind::Error)
            ),
            "clean, reseat or replace the cable, and read the switch port's counters; \
             discards alone point to congestion",
        );
    } else if gaps >= FEWEST_GAPS.max(packets / PACKETS_PER_GAP) {
        found.warning(
            "port_errors",
            format!(
                "RDMA packets of {nid} are lost and retransmitted: the port's counters rose, {}",
                list(Kind::Sequence)
            ),
            "o2ibctl survey finds the peers that lose packets; if RoCE loses them only under \
             load, check flow control (PFC or ECN) on both adapters and on the switches",
        );
    } else {
        let fact = format!("the port of {nid} had no rising error counters in {seconds:.0} s");

        found.ok("port_errors", fact);
    }
}

impl<'a> Watch<'a> {
    pub fn start(interfaces: &'a [Interface]) -> Self {
        let before = interfaces
            .iter()
            .map(|it| (it, read(it).unwrap_or_default()));

        Self {
            began: Instant::now(),
            before: before.collect(),
        }
    }

    pub fn finish(self, found: &mut Findings) {
        thread::sleep(SHORTEST.saturating_sub(self.began.elapsed()));
        if self
            .before
            .iter()
            .any(|(it, before)| read(it).is_some_and(|now| gaps(&now) > gaps(before)))
        {
            thread::sleep(AFTER_A_GAP.saturating_sub(self.began.elapsed()));
        }
        let seconds = self.began.elapsed().as_secs_f64();

        for (interface, before) in &self.before {
            let nid = interface.nid.to_string();

            match read(interface).filter(|_| !before.is_empty()) {
                Some(now) => judge(&nid, before, &now, seconds, found),
                None => found.unknown(
                    "port_errors",
                    &format!("the port of {nid}"),
                    "it shows no counters",
                ),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{super::finding::Level, *};

    #[test]
    fn only_a_rise_counts_and_gaps_only_if_they_are_frequent() {
        let counters = |[symbols, gaps, packets]: [u64; 3]| -> Counters {
            let names = ["symbol_error", "packet_seq_err", "port_rcv_packets"];

            names
                .map(String::from)
                .into_iter()
                .zip([symbols, gaps, packets])
                .collect()
        };

        for (now, level, words) in [
            ([500, 500, 9000], Level::Ok, "no rising"),
            ([0, 0, 0], Level::Ok, "no rising"),
            ([501, 500, 0], Level::Warning, "symbol_error by 1 in 2 s"),
            ([500, 510, 1000], Level::Warning, "packet_seq_err by 10"),
            ([500, 510, 1_000_000], Level::Ok, "no rising"),
        ] {
            let mut found = Findings::default();

            judge(
                "n",
                &counters([500, 500, 0]),
                &counters(now),
                2.0,
                &mut found,
            );
            assert!(matches!(&found.0[..], [it] if it.level == level && it.cause.contains(words)));
        }
    }
}
