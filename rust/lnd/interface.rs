// SPDX-License-Identifier: GPL-2.0

//! An interface: one NID of this node, with its peers and its share of a device.

use super::{
    conn::Conn,
    cpt::HcaResources,
    dev::Dev,
    hca::Hca,
    peer::{Peer, PeerRef},
    peers::Peers,
    pending::PendingSend,
    stats::{Counters, History},
    DevRef, Outgoing, Settings, Upper,
};
use crate::{
    os::{
        fault, log, mem, params,
        time::{self, Time},
        wait::UseCount,
    },
    proto::{
        errno,
        handshake::{LocalConfig, MAX_DEPTH, MIN_DEPTH},
        health::{Cause, Failure, Stage},
        nid::Nid,
        tunables::Deadlines,
        wire::{Endpoint, MAX_PAYLOAD},
    },
    rdma::Memory,
};
use core::ops::Deref;
use kernel::{
    new_mutex, new_spinlock,
    prelude::*,
    sync::{
        atomic::{Atomic, Relaxed},
        Arc, Mutex, SpinLock,
    },
};

/// Whether an interface has a device.
pub(super) enum HcaState<U: Upper> {
    Attached(Arc<HcaResources<U>>),
    /// It is about to get another. Sends wait.
    Changing,
    /// It has none. Sends fail.
    Absent,
}

impl<U: Upper> Unpin for HcaState<U> {}

/// The writable parameters that connections must act on: `timeout`, `keepalive` and `queue_depth`.
type Tuning = (i32, i32, u32);

/// One NID of this node.
#[pin_data]
pub(crate) struct Interface<U: Upper> {
    upper: U,
    pub(super) endpoint: Endpoint,
    pub(super) dev: Arc<Dev<U>>,
    settings: Settings,
    conns_per_peer: Atomic<u32>,
    /// The CPUs of each partition.
    pub(super) cpt_cpus: KVVec<KVec<u32>>,
    pub(super) peers: Peers<U>,
    /// Counts the connections that exist. A closed one does while the upper layer holds its
    /// requests.
    pub(super) living: Arc<UseCount>,
    /// Counts the passive handshakes under way.
    pub(super) handshakes: Arc<UseCount>,
    #[pin]
    pub(super) hca_state: SpinLock<HcaState<U>>,
    #[pin]
    tuning: SpinLock<Tuning>,
    #[pin]
    pub(super) history: History,
    /// The traffic of connections that are gone. Held while summing the others', so that none is
    /// counted twice or missed.
    #[pin]
    pub(super) past_counters: Mutex<Counters>,
}

/// Keeps an interface up. Dropping it finalizes every message, and ends all calls of the upper
/// layer.
pub(crate) struct InterfaceGuard<U: Upper> {
    interface: Arc<Interface<U>>,
    _port: DevRef<U>,
}

impl<U: Upper> Deref for InterfaceGuard<U> {
    type Target = Arc<Interface<U>>;

    fn deref(&self) -> &Arc<Interface<U>> {
        &self.interface
    }
}

impl<U: Upper> Drop for InterfaceGuard<U> {
    fn drop(&mut self) {
        self.peers.shut_down();
        self.peers
            .all()
            .for_each(|peer| _ = peer.delete(Cause::Shutdown));
        self.dev.remove(self);
        self.peers.wait();
    }
}

impl<U: Upper> Interface<U> {
    /// Brings an interface up on `dev`, with a partition for each list of CPUs in `cpt_cpus`. Logs
    /// the cause if a setting is unusable.
    pub(crate) fn start(
        dev: DevRef<U>,
        settings: Settings,
        cpt_cpus: &[&[u32]],
        upper: U,
    ) -> Result<InterfaceGuard<U>> {
        let settings = settings.effective()?;
        let endpoint = Endpoint {
            nid: Nid::o2ib(settings.net, *dev.dev.local.ip()),
            incarnation: time::wall_micros().max(1),
        };
        let mut cpus = mem::filled(cpt_cpus.len().max(1), KVec::new)?;
        for (list, given) in cpus.iter_mut().zip(cpt_cpus) {
            mem::allocate(|| list.extend_from_slice(given, GFP_KERNEL))?;
        }

        let (peers, shared_dev) = (Peers::new()?, dev.dev.clone());
        let (living, handshakes) = (UseCount::new()?, UseCount::new()?);
        let interface = mem::arc(try_pin_init!(Self {
            upper,
            endpoint,
            dev: shared_dev,
            settings,
            conns_per_peer: Atomic::new(settings.sizes.conns_per_peer),
            cpt_cpus: cpus,
            peers,
            living,
            handshakes,
            hca_state <- new_spinlock!(HcaState::Absent),
            tuning <- new_spinlock!(Tuning::default()),
            history <- History::new(),
            past_counters <- new_mutex!(Counters::default()),
        }))?;

        dev.dev.add(&interface)?;
        Ok(InterfaceGuard {
            interface,
            _port: dev,
        })
    }

    /// Its NID.
    pub(crate) fn nid(&self) -> Nid {
        self.endpoint.nid
    }

    /// Its upper layer.
    pub(crate) fn upper(&self) -> &U {
        &self.upper
    }

    /// The settings in effect.
    pub(crate) fn settings(&self) -> Settings {
        let mut settings = self.settings;

        settings.sizes.conns_per_peer = self.conns_per_peer.load(Relaxed);
        settings
    }

    /// The seconds that a message may take.
    pub(crate) fn timeout(&self) -> u32 {
        match u32::try_from(params::timeout()) {
            Ok(seconds @ 1..) => seconds,
            _ => self.upper.default_timeout().max(1),
        }
    }

    pub(super) fn deadlines(&self) -> Deadlines {
        Deadlines::new(self.timeout())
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

    /// Our side of a handshake.
    pub(super) fn local(&self) -> LocalConfig {
        let most = self.resources().map_or(MAX_DEPTH, |on| on.hca.max_depth());

        LocalConfig {
            endpoint: self.endpoint,
            depth: self.wanted_depth().min(most),
        }
    }

    /// Sends a message. It always comes back through [`Upper::finalize`], perhaps before this
    /// returns. May sleep; unless called from a work item, also until a pool has an entry.
    pub(crate) fn send(self: &Arc<Self>, outgoing: Outgoing<U>) {
        let (to, too_long) = (outgoing.to, outgoing.message.span().len() > MAX_PAYLOAD);
        let pending = PendingSend::send(outgoing);

        if too_long {
            return pending.fail(self, Failure::local(errno::EMSGSIZE));
        }
        if let Some(conn_ref) = self.peers.pick(to) {
            fault::stall("send");
            return pending.run(conn_ref);
        }
        match self.peer(to) {
            Ok(peer) => peer.send(pending),
            Err(_) if self.peers.is_shut_down() => {
                pending.fail(self, Cause::Shutdown.failure(Stage::Connecting))
            }
            Err(error) => pending.fail(self, Failure::local(error.to_errno())),
        }
    }

    /// The peer `nid`, which is created if need be.
    pub(super) fn peer(self: &Arc<Self>, nid: Nid) -> Result<PeerRef<U>> {
        self.peers.get_ref(nid, |guard| Peer::new(self, nid, guard))
    }

    /// Its connections, in whatever state, though they may close at any time.
    pub(super) fn conns(&self) -> impl Iterator<Item = Arc<Conn<U>>> + '_ {
        self.peers.all().flat_map(Peer::conns)
    }

    /// The limit that forbids one more connection, if one does.
    pub(super) fn limit_reached(&self) -> Option<&'static str> {
        (self.living.count() >= params::max_conns()).then_some("max_conns")
    }

    pub(super) fn resources(&self) -> Option<Arc<HcaResources<U>>> {
        match &*self.hca_state.lock() {
            HcaState::Attached(resources) => Some(resources.clone()),
            _ => None,
        }
    }

    /// Sets up pools on `hca`, and lets connections use it.
    pub(super) fn attach(self: &Arc<Self>, hca: &Arc<Hca>) -> Result {
        let (nid, device) = (self.nid(), hca.device());
        let resources = HcaResources::new(self, hca).inspect_err(|error| {
            let error = errno::Described(error.to_errno());

            log::problem!("{nid}: setting up pools on {device} failed with {error}");
        })?;
        let (wanted, most) = (self.wanted_depth(), hca.max_depth());

        if wanted > most {
            log::info!("{nid}: the queues of {device} limit the depth to {most}, not {wanted}");
        }
        *self.hca_state.lock() = HcaState::Attached(resources);
        self.peers.all().for_each(|peer| peer.wake());
        Ok(())
    }

    /// Closes every connection for `cause`, waits for them, and lets go of the device. `changing`
    /// says that another device is about to follow.
    pub(super) fn detach(&self, cause: Cause, changing: bool) {
        let next = match changing {
            true => HcaState::Changing,
            false => HcaState::Absent,
        };
        let old = core::mem::replace(&mut *self.hca_state.lock(), next);

        if let HcaState::Attached(resources) = old {
            resources.shut_down();
            self.peers.all().for_each(|peer| peer.close_conns(cause));
            resources.close();
        }
        self.peers.all().for_each(|peer| peer.wake());
    }

    /// Called every second.
    pub(super) fn tick(&self, now: Time) {
        let tuning = (
            params::timeout(),
            params::keepalive(),
            params::queue_depth(),
        );

        if core::mem::replace(&mut *self.tuning.lock(), tuning) != tuning {
            self.conns().for_each(|conn| conn.wake());
        }
        if let Some(resources) = self.resources() {
            resources.tick(now);
        }
    }
}

/// What LNet's tools ask for.
#[cfg(ko2iblnd_lnet)]
impl<U: Upper> Interface<U> {
    /// Changes how many connections are opened to a peer that has none.
    pub(crate) fn set_conns_per_peer(&self, conns: u16) {
        self.conns_per_peer.store(conns.max(1).into(), Relaxed);
    }

    /// Calls `look` with its device, if it has one, under a spinlock.
    pub(crate) fn with_device<T>(&self, look: impl FnOnce(Option<&crate::rdma::Device>) -> T) -> T {
        match &*self.hca_state.lock() {
            HcaState::Attached(resources) => look(Some(resources.hca.device())),
            _ => look(None),
        }
    }

    /// The NID of the peer at `index`, and a count that stands for C's references to it: one for
    /// the table and one for each connection.
    pub(crate) fn peer_at(&self, index: usize) -> Option<(Nid, u32)> {
        let active = self.peers.all().map(|peer| (peer.nid, peer.summary()));
        let (nid, summary) = active
            .filter(|(_, summary)| summary.is_active())
            .nth(index)?;

        Some((
            nid,
            1 + u32::from(summary.connected) + u32::from(summary.attempts),
        ))
    }

    /// The peer's NID and the path MTU of the established connection at `index`.
    pub(crate) fn conn_at(&self, index: usize) -> Option<(Nid, u32)> {
        let established = |conn: Arc<Conn<U>>| Some((conn.peer.nid, conn.established_mtu()?));

        self.conns().filter_map(established).nth(index)
    }

    fn matching(&self, nid: Option<Nid>) -> impl Iterator<Item = Arc<Peer<U>>> + '_ {
        self.peers
            .all()
            .filter(move |peer| nid.is_none_or(|nid| nid == peer.nid))
    }

    /// Closes the connections to `nid`, or to every peer. Returns how many were established.
    pub(crate) fn close_connections(&self, nid: Option<Nid>) -> usize {
        let conns = self
            .matching(nid)
            .map(|peer| peer.close_established(Cause::Requested, |_| true));

        conns.sum()
    }

    /// Also fails the sends that wait for those peers. Returns how many peers there were.
    pub(crate) fn delete_peers(&self, nid: Option<Nid>) -> usize {
        self.matching(nid)
            .filter(|peer| peer.delete(Cause::PeerDeleted))
            .count()
    }
}
