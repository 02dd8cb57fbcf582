// SPDX-License-Identifier: GPL-2.0

//! A network interface, as its peers, connections and CPU partitions see it.

use super::{
    past::Past,
    settings::Settings,
    stats::{FaultCounts, History},
    workqueues::Workqueues,
};
use crate::{
    os::{mem, net::Namespace, params, time, wait::UseCount},
    proto::{
        handshake::{LocalConfig, MAX_DEPTH, MIN_DEPTH},
        health::{Cause, Outcome},
        nid::Nid,
        tunables::Deadlines,
        wire::Endpoint,
    },
    rdma::Memory,
};
use core::net::SocketAddrV4;
use kernel::{
    new_mutex,
    prelude::*,
    sync::{
        atomic::{Atomic, Relaxed},
        Arc, Mutex,
    },
};

/// What the parts of an interface may ask of it.
pub(crate) trait Ni: Send + Sync + Sized + 'static {
    /// A message of the upper layer.
    type Message: Memory + Send;

    fn context(&self) -> &Context;

    /// The seconds that a message may take.
    fn timeout(&self) -> u32;

    fn deadlines(&self) -> Deadlines {
        Deadlines::new(self.timeout())
    }

    /// Our side of a handshake.
    fn local(&self) -> LocalConfig;

    /// The index of the CPU partition that serves `peer`. May sleep.
    fn cpt_of(&self, peer: Nid) -> usize;

    /// Gives `message` back to the upper layer. May sleep, and send.
    fn finalize(self: &Arc<Self>, message: Self::Message, outcome: Outcome);

    /// Has the link and the device looked at soon. Any context may call this.
    fn schedule_check(&self);

    /// Whether `error`, from using a port of its address, is for want of that port.
    fn lacks_port(&self, error: Error) -> bool;

    /// Whether `peer` is in its table.
    fn has_peer(&self, peer: Nid) -> bool;

    /// Adds the end of a connection, or of an attempt at one, to the past of `peer`.
    ///
    /// It waits for any reader of the statistics.
    fn remember_close(&self, peer: Nid, established: bool, cause: Cause) {
        if cause != Cause::Shutdown {
            let mut past = self.context().past.lock();

            // Without memory, only the interface's own records have it.
            let _ = past.closed(peer, established, cause, |nid| self.has_peer(nid));
        }
    }
}

/// The data that the parts of an interface share.
#[pin_data]
pub(crate) struct Context {
    pub(super) endpoint: Endpoint,
    pub(super) namespace: Namespace,
    /// Where it listens. Peers listen on the same port.
    pub(super) address: SocketAddrV4,
    pub(super) workqueues: Workqueues,
    settings: Settings,
    pub(super) conns_per_peer: Atomic<u32>,
    /// The CPUs of each partition.
    pub(super) cpt_cpus: KVVec<KVec<u32>>,
    /// Counts the connections that exist. A closed one does while the upper layer holds its
    /// requests.
    pub(super) conns: Arc<UseCount>,
    /// Counts the passive handshakes under way.
    pub(super) handshakes: Arc<UseCount>,
    pub(super) faults: Arc<FaultCounts>,
    #[pin]
    pub(super) history: History,
    /// Held while summing the counters of live connections, so that none is counted twice or
    /// missed.
    #[pin]
    pub(super) past: Mutex<Past>,
}

impl Context {
    /// A context with a partition for each list of CPUs in `cpt_cpus`.
    pub(super) fn new(
        workqueues: Workqueues,
        namespace: Namespace,
        address: SocketAddrV4,
        settings: Settings,
        cpt_cpus: &[&[u32]],
    ) -> Result<impl PinInit<Self>> {
        let mut cpus = mem::filled(cpt_cpus.len().max(1), KVec::new)?;
        for (list, given) in cpus.iter_mut().zip(cpt_cpus) {
            mem::allocate(|| list.extend_from_slice(given, GFP_KERNEL))?;
        }
        let (conns, handshakes) = (UseCount::new()?, UseCount::new()?);
        let faults = mem::arc(FaultCounts::new())?;

        Ok(pin_init!(Self {
            endpoint: Endpoint {
                nid: Nid::o2ib(settings.net, *address.ip()),
                incarnation: time::wall_micros().max(1),
            },
            namespace,
            address,
            workqueues,
            conns_per_peer: Atomic::new(settings.sizes.conns_per_peer),
            settings,
            cpt_cpus: cpus,
            conns,
            handshakes,
            faults,
            history <- History::new(),
            past <- new_mutex!(Past::new()),
        }))
    }

    pub(super) fn nid(&self) -> Nid {
        self.endpoint.nid
    }

    /// The settings in effect.
    pub(super) fn settings(&self) -> Settings {
        let mut settings = self.settings;

        settings.sizes.conns_per_peer = self.conns_per_peer.load(Relaxed);
        settings
    }

    /// The depth that the settings and the parameters ask for.
    pub(super) fn wanted_depth(&self) -> u16 {
        match params::queue_depth() {
            0 => self.settings.credits.depth(),
            depth => depth.clamp(MIN_DEPTH.into(), MAX_DEPTH.into()) as u16,
        }
    }

    /// How many connections to open to a peer that has none.
    pub(super) fn wanted_conns(&self) -> u16 {
        let wanted = self.conns_per_peer.load(Relaxed);

        u16::try_from(wanted.min(params::max_conns_per_peer())).unwrap_or(u16::MAX)
    }

    /// The limit that forbids one more connection, if one does.
    pub(super) fn limit_reached(&self) -> Option<&'static str> {
        (self.conns.count() >= params::max_conns()).then_some("max_conns")
    }
}
