// SPDX-License-Identifier: GPL-2.0

//! Interfaces: the NIDs of this node, which are what an [`Upper`] layer starts and sends through.
//!
//! An [`Interface`] owns its table of peers and its share of a device, and holds its dev. It is the
//! only part of the driver that calls the upper layer.

mod accept;
#[cfg(ko2iblnd_lnet)]
mod ctl;
mod route;
mod upper;

pub(crate) use route::Route;
#[cfg(ko2iblnd_lnet)]
pub(crate) use upper::RxPrivate;
pub(crate) use upper::{Incoming, Outgoing, Upper};

use super::{
    conn::Conn,
    cpt::{HcaResources, HcaState},
    dev::{Dev, DevRef, DevUser},
    hca::Hca,
    ni::{Context, Ni},
    peer::{Peer, PeerOwner, Peers},
    settings::Settings,
};
use crate::{
    os::{log, mem, params, time::Time},
    proto::{
        errno,
        handshake::{LocalConfig, MAX_DEPTH},
        health::{Cause, Outcome},
        nid::Nid,
        wire::LnetHeader,
    },
    rdma::ConnectRequest,
};
use core::ops::Deref;
use kernel::{
    new_spinlock,
    prelude::*,
    sync::{Arc, SpinLock},
};

/// A connection of an interface of the upper layer `U`.
pub(super) type InterfaceConn<U> = Conn<Peer<Interface<U>>>;

/// The writable parameters that connections must act on: `timeout`, `keepalive` and `queue_depth`.
type Tuning = (i32, i32, u32);

/// One NID of this node.
#[pin_data]
pub(crate) struct Interface<U: Upper> {
    upper: U,
    pub(super) dev: Arc<Dev<Self>>,
    #[pin]
    pub(super) context: Context,
    pub(super) peers: Peers<Self>,
    #[pin]
    hca_state: SpinLock<HcaState<InterfaceConn<U>>>,
    #[pin]
    tuning: SpinLock<Tuning>,
}

/// Keeps an interface up. Dropping it finalizes every message, and ends all calls of the upper
/// layer.
pub(crate) struct InterfaceGuard<U: Upper> {
    interface: Arc<Interface<U>>,
    _dev: DevRef<Interface<U>>,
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
        for peer in self.peers.all() {
            peer.delete(Cause::Shutdown);
        }
        self.dev.remove(self);
        self.peers.wait();
    }
}

impl<U: Upper> Interface<U> {
    /// Brings an interface up on a dev, with a partition for each list of CPUs in `cpt_cpus`. Logs
    /// the cause if a setting is unusable.
    pub(crate) fn start(
        dev_ref: DevRef<Self>,
        settings: Settings,
        cpt_cpus: &[&[u32]],
        upper: U,
    ) -> Result<InterfaceGuard<U>> {
        let dev = &dev_ref.dev;
        let context = Context::new(
            dev.workqueues.clone(),
            dev.namespace.clone(),
            dev.local,
            settings.effective()?,
            cpt_cpus,
        )?;
        let (peers, shared_dev) = (Peers::new()?, dev.clone());
        let interface = mem::arc(pin_init!(Self {
            upper,
            dev: shared_dev,
            context <- context,
            peers,
            hca_state <- new_spinlock!(HcaState::Absent),
            tuning <- new_spinlock!(Tuning::default()),
        }))?;

        dev.add(&interface)?;
        Ok(InterfaceGuard {
            interface,
            _dev: dev_ref,
        })
    }

    /// Its NID.
    pub(crate) fn nid(&self) -> Nid {
        self.context.nid()
    }

    /// Its upper layer.
    pub(crate) fn upper(&self) -> &U {
        &self.upper
    }

    /// The settings in effect.
    pub(crate) fn settings(&self) -> Settings {
        self.context.settings()
    }

    /// The seconds that a message may take.
    pub(crate) fn timeout(&self) -> u32 {
        match u32::try_from(params::timeout()) {
            Ok(seconds @ 1..) => seconds,
            _ => self.upper.default_timeout().max(1),
        }
    }

    /// Its connections, in whatever state, though they may close at any time.
    pub(super) fn conns(&self) -> impl Iterator<Item = Arc<InterfaceConn<U>>> + '_ {
        self.peers.all().flat_map(Peer::conns)
    }

    pub(super) fn resources(&self) -> Option<Arc<HcaResources<InterfaceConn<U>>>> {
        match &*self.hca_state.lock() {
            HcaState::Attached(resources) => Some(resources.clone()),
            _ => None,
        }
    }

    fn wake_peers(&self) {
        for peer in self.peers.all() {
            peer.wake();
        }
    }
}

impl<U: Upper> Ni for Interface<U> {
    type Message = U::Message;

    fn context(&self) -> &Context {
        &self.context
    }

    fn timeout(&self) -> u32 {
        Interface::timeout(self)
    }

    fn has_peer(&self, peer: Nid) -> bool {
        self.peers.get(peer).is_some()
    }

    fn local(&self) -> LocalConfig {
        let most = self.resources().map_or(MAX_DEPTH, |on| on.hca.max_depth());

        LocalConfig {
            endpoint: self.context.endpoint,
            depth: self.context.wanted_depth().min(most),
        }
    }

    fn cpt_of(&self, peer: Nid) -> usize {
        self.upper.cpt_of(peer)
    }

    fn finalize(self: &Arc<Self>, message: U::Message, outcome: Outcome) {
        U::finalize(self, message, outcome);
    }

    fn schedule_check(&self) {
        self.dev.schedule_check();
    }

    fn lacks_port(&self, error: Error) -> bool {
        self.dev.lacks_port(error)
    }
}

impl<U: Upper> PeerOwner for Interface<U> {
    fn peers(&self) -> &Peers<Self> {
        &self.peers
    }

    fn hca_state(&self) -> &SpinLock<HcaState<InterfaceConn<U>>> {
        &self.hca_state
    }

    fn parse(
        self: &Arc<Self>,
        header: &LnetHeader,
        from: Nid,
        incoming: Incoming<U>,
    ) -> Result<(), i32> {
        U::parse(self, header, from, incoming)
    }

    fn peer_down(&self, peer: Nid, last_alive: Option<Time>) {
        self.upper.peer_down(peer, last_alive);
    }
}

impl<U: Upper> DevUser for Interface<U> {
    fn attach(&self, hca: &Arc<Hca>) -> Result {
        let (nid, device) = (self.nid(), hca.device());
        let resources = HcaResources::new(&self.context, hca).inspect_err(|error| {
            let error = errno::Described(error.to_errno());

            log::problem!("{nid}: setting up pools on {device} failed with {error}");
        })?;
        let (wanted, most) = (self.context.wanted_depth(), hca.max_depth());

        if wanted > most {
            log::info!("{nid}: the queues of {device} limit the depth to {most}, not {wanted}");
        }
        *self.hca_state.lock() = HcaState::Attached(resources);
        self.wake_peers();
        Ok(())
    }

    fn detach(&self, cause: Cause, changing: bool) {
        let next = if changing {
            HcaState::Changing
        } else {
            HcaState::Absent
        };
        let old = core::mem::replace(&mut *self.hca_state.lock(), next);

        if let HcaState::Attached(resources) = old {
            resources.shut_down();
            for peer in self.peers.all() {
                peer.close_conns(cause);
            }
            resources.close();
        }
        self.wake_peers();
    }

    fn is_attached(&self) -> bool {
        self.resources().is_some()
    }

    fn link_changed(&self, usable: bool) {
        self.upper.link_changed(usable);
    }

    fn tick(&self, now: Time) {
        let tuning = (
            params::timeout(),
            params::keepalive(),
            params::queue_depth(),
        );

        if core::mem::replace(&mut *self.tuning.lock(), tuning) != tuning {
            for conn in self.conns() {
                conn.wake();
            }
        }
        if let Some(resources) = self.resources() {
            resources.tick(now);
        }
    }

    fn connect_request(dev: &Arc<Dev<Self>>, request: ConnectRequest<'_>) {
        accept::connect_request(dev, request);
    }
}
