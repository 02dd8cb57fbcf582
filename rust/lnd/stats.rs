// SPDX-License-Identifier: GPL-2.0

//! What is counted, and the record of the latest closes.

use crate::{
    os::time,
    proto::{
        handshake::LocalReject,
        health::{Cause, Fault},
        nid::Nid,
        peer::RemoteReject,
        reject::RejectReason,
    },
};
use core::{fmt, net::Ipv4Addr};
use kernel::{
    new_spinlock,
    prelude::*,
    sync::{
        atomic::{Atomic, Relaxed},
        SpinLock,
    },
};

/// Counts times by their order of magnitude.
#[derive(Clone, Copy, Default)]
pub(super) struct Histogram {
    /// Bucket `n` has the times above 2^(n-1) and up to 2^n microseconds; the last has the rest.
    pub(super) buckets: [u64; 26],
    pub(super) sum_us: u64,
}

impl Histogram {
    pub(super) fn record(&mut self, nanos: u64) {
        let micros = nanos.div_ceil(1000);
        let index = (u64::BITS - micros.saturating_sub(1).leading_zeros()) as usize;

        if let Some(bucket) = self.buckets.iter_mut().take(index + 1).next_back() {
            *bucket += 1;
        }
        self.sum_us = self.sum_us.wrapping_add(micros);
    }

    pub(super) fn count(&self) -> u64 {
        self.buckets.iter().sum()
    }

    /// The upper bound, in microseconds, of the bucket that holds the given percentile.
    pub(super) fn percentile(&self, percent: u64) -> u64 {
        let mut left = self.count().saturating_mul(percent).div_ceil(100);
        let reached = |&count| {
            left = left.saturating_sub(count);
            left == 0
        };

        self.buckets
            .iter()
            .position(reached)
            .filter(|_| self.count() > 0)
            .map_or(0, |index| 1 << index)
    }

    fn add(&mut self, other: &Self) {
        for (ours, theirs) in self.buckets.iter_mut().zip(other.buckets) {
            *ours += theirs;
        }
        self.sum_us = self.sum_us.wrapping_add(other.sum_us);
    }
}

macro_rules! traffic {
    ($($(#[$doc:meta])* $name:ident,)*) => {
        /// The counters of a connection, or of several.
        #[derive(Clone, Copy, Default)]
        pub(super) struct Counters {
            $($(#[$doc])* pub(super) $name: u64,)*
            /// From a send by the upper layer until it succeeded.
            pub(super) latency: Histogram,
        }

        impl Counters {
            pub(super) fn add(&mut self, other: &Self) {
                $(self.$name = self.$name.wrapping_add(other.$name);)*
                self.latency.add(&other.latency);
            }
        }

        impl fmt::Display for Counters {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                $(write!(f, concat!(stringify!($name), "={} "), self.$name)?;)*
                write!(f, "latency_p50_us={} ", self.latency.percentile(50))?;
                write!(f, "latency_p99_us={}", self.latency.percentile(99))
            }
        }
    };
}

traffic! {
    /// The upper layer's messages that were sent with success.
    messages_sent,
    /// The requests that were given to the upper layer.
    messages_received,
    /// The upper layer's messages, sent or being received, that failed on a connection.
    messages_failed,
    /// Payload, whether in messages or written.
    bytes_sent,
    bytes_received,
    noops_sent,
    noops_received,
    /// Messages that shared the send of an earlier one.
    bundled,
    /// Messages whose payload went with them, in parts.
    eager,
    doorbells,
    work_requests,
    completions,
    rdma_writes,
    registrations,
    local_invalidations,
    remote_invalidations,
    /// Sinks whose ends went through a bounce page.
    bounces,
    /// How often, and how long, requests waited for the peer's credits.
    stalls,
    stalled_us,
}

/// What has gone wrong in an interface's adapter.
pub(super) struct FaultCounts([Atomic<u64>; 4]);

impl FaultCounts {
    /// A word for each [`Fault`], and one for a queue pair that did not say in time that it had
    /// left its shared receive queue.
    pub(super) const NAMES: [&'static str; 4] = ["cq_error", "srq_error", "fatal", "late_flush"];

    pub(super) fn new() -> Self {
        Self(Self::NAMES.map(|_| Atomic::new(0)))
    }

    pub(super) fn count(&self, fault: Fault) {
        let [cq, srq, device, _] = &self.0;
        let counter = match fault {
            Fault::Cq => cq,
            Fault::Srq => srq,
            Fault::Device => device,
        };

        counter.add(1, Relaxed);
    }

    pub(super) fn count_late_flush(&self) {
        self.0[3].add(1, Relaxed);
    }

    pub(super) fn get(&self) -> [u64; 4] {
        self.0.each_ref().map(|counter| counter.load(Relaxed))
    }
}

/// Something that ended a connection or a request.
#[derive(Clone, Copy)]
pub(super) enum CloseEvent {
    Closed(Nid, Cause),
    Refused(Ipv4Addr, LocalReject, RejectReason),
}

/// The counts of closes and rejects.
#[derive(Clone, Copy, Default)]
pub(super) struct CloseCounts {
    pub(super) closes: [u64; Cause::NAMES.len()],
    pub(super) rejects_sent: [u64; RejectReason::NAMES.len()],
    pub(super) rejects_received: [u64; RejectReason::NAMES.len()],
    /// Requests and attempts that met one of the `max_` parameters.
    pub(super) limited: u64,
}

const LATEST: usize = 64;

struct CloseLog {
    counts: CloseCounts,
    /// A ring, with the wall-clock microseconds of each.
    latest: [Option<(u64, CloseEvent)>; LATEST],
    written: usize,
}

/// How an interface's connections and requests have ended.
#[pin_data]
pub(super) struct History {
    #[pin]
    log: SpinLock<CloseLog>,
}

fn count(counters: &mut [u64], index: usize) {
    if let Some(counter) = counters.get_mut(index) {
        *counter += 1;
    }
}

impl History {
    pub(super) fn new() -> impl PinInit<Self> {
        pin_init!(Self {
            log <- new_spinlock!(init!(CloseLog {
                counts: CloseCounts::default(),
                latest <- pin_init::init_array_from_fn(|_| None),
                written: 0,
            })),
        })
    }

    fn note(&self, event: CloseEvent, tally: impl FnOnce(&mut CloseCounts)) {
        let when = time::wall_micros();
        let log = &mut *self.log.lock();

        tally(&mut log.counts);
        if let Some(slot) = log.latest.get_mut(log.written % LATEST) {
            *slot = Some((when, event));
        }
        log.written += 1;
    }

    pub(super) fn closed(&self, peer: Nid, cause: Cause) {
        self.note(CloseEvent::Closed(peer, cause), |counts| {
            count(&mut counts.closes, cause.index());
            match cause {
                Cause::Rejected(RemoteReject::Peer(reject)) => {
                    count(&mut counts.rejects_received, reject.why.index())
                }
                Cause::Limit(_) => counts.limited += 1,
                _ => {}
            }
        });
    }

    pub(super) fn refused(&self, source: Ipv4Addr, refusal: LocalReject, why: RejectReason) {
        self.note(CloseEvent::Refused(source, refusal, why), |counts| {
            count(&mut counts.rejects_sent, why.index());
            counts.limited += u64::from(matches!(refusal, LocalReject::Limit(_)));
        });
    }

    pub(super) fn counts(&self) -> CloseCounts {
        self.log.lock().counts
    }

    /// The latest closes and rejects with their times, oldest first.
    pub(super) fn latest(&self) -> impl Iterator<Item = (u64, CloseEvent)> + '_ {
        let end = self.log.lock().written;

        (end.saturating_sub(LATEST)..end)
            .filter_map(|at| *self.log.lock().latest.get(at % LATEST)?)
    }
}
