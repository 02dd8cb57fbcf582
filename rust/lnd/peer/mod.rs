// SPDX-License-Identifier: GPL-2.0

//! Peers, and the table of them.
//!
//! A [`Peer`] owns its connections and the sends that wait for one, and decides when to connect. It
//! knows its interface only as a [`PeerOwner`]. Its one spinlock is taken inside the table's, and
//! is never held while it takes the lock of a connection, or calls the upper layer.

mod connect;
mod table;

pub(crate) use table::Peers;

use super::{
    conn::{Conn, ConnOwner, ConnRef, Incoming, PendingSend},
    cpt::{HcaResources, HcaState},
    fifo::{Fifo, Node, Queue},
    ni::Ni,
    walk,
};
use crate::{
    os::{log, mem, params, time::Time, wait::UseGuard, work},
    proto::{
        errno,
        handshake::{ConnConfig, LocalReject},
        health::{Cause, Failure, Stage},
        nid::Nid,
        peer::{Origin, PeerState},
        wire::LnetHeader,
    },
};
use core::{net::Ipv4Addr, ops::Deref};
use kernel::{
    impl_has_delayed_work, new_delayed_work, new_spinlock,
    prelude::*,
    sync::{Arc, SpinLock},
    workqueue::DelayedWork,
};

const BACK_OFF_MS: u64 = 1000;

/// The interface that a peer belongs to.
pub(crate) trait PeerOwner: Ni {
    fn peers(&self) -> &Peers<Self>;

    fn hca_state(&self) -> &SpinLock<HcaState<Conn<Peer<Self>>>>;

    /// Gives the upper layer a request from the peer `from`.
    fn parse(
        self: &Arc<Self>,
        header: &LnetHeader,
        from: Nid,
        incoming: Incoming<Peer<Self>>,
    ) -> Result<(), i32>;

    /// Tells the upper layer that the last connection to `peer`, or attempt at one, has failed.
    fn peer_down(&self, peer: Nid, last_alive: Option<Time>);
}

#[derive(Clone, Copy, PartialEq)]
enum ConnStatus {
    Attempt,
    /// It is established under this configuration, and takes new messages.
    Ready(ConnConfig),
    /// It is draining or closing.
    Leaving,
}

struct ConnEntry<I: PeerOwner> {
    conn: Arc<Conn<Peer<I>>>,
    /// The connection's, so that a search among many touches none of them.
    id: u64,
    status: ConnStatus,
    /// The address at its other end.
    address: Ipv4Addr,
}

struct State<I: PeerOwner> {
    protocol: PeerState,
    /// In the order of their ids.
    entries: KVec<ConnEntry<I>>,
    /// Where the next search for a ready connection starts.
    next_conn: usize,
    /// Only while `protocol` is not idle. If a connection is ready, the work item is about to run.
    waiting: Fifo<PendingSend<Peer<I>>>,
    not_before: Time,
    refs: u32,
    guard: Option<UseGuard>,
}

impl<I: PeerOwner> Unpin for State<I> {}

#[pin_data]
pub(crate) struct Peer<I: PeerOwner> {
    pub(super) nid: Nid,
    pub(super) interface: Arc<I>,
    #[pin]
    state: SpinLock<State<I>>,
    #[pin]
    work: DelayedWork<Self>,
}

impl_has_delayed_work! {
    impl{I: PeerOwner} HasDelayedWork<Self> for Peer<I> { self.work }
}

/// Keeps a peer in the table.
pub(super) struct PeerRef<I: PeerOwner>(Arc<Peer<I>>);

impl<I: PeerOwner> Deref for PeerRef<I> {
    type Target = Arc<Peer<I>>;

    fn deref(&self) -> &Arc<Peer<I>> {
        &self.0
    }
}

impl<I: PeerOwner> Drop for PeerRef<I> {
    fn drop(&mut self) {
        self.state.lock().refs -= 1;
        self.wake();
    }
}

/// A peer's counts at one moment.
pub(super) struct Summary {
    pub(super) connected: u16,
    pub(super) attempts: u16,
    pub(super) waiting: usize,
}

impl Summary {
    /// Whether more is left of the peer than connections that are closing.
    pub(super) fn is_active(&self) -> bool {
        self.connected > 0 || self.attempts > 0 || self.waiting > 0
    }
}

impl<I: PeerOwner> State<I> {
    fn pick(&mut self) -> Option<ConnRef<Peer<I>>> {
        let first_ready = |from| {
            let mut entries = self.entries.iter().enumerate().skip(from);

            entries.find(|(_, entry)| matches!(entry.status, ConnStatus::Ready(_)))
        };
        let (index, entry) = first_ready(self.next_conn).or_else(|| first_ready(0))?;

        self.next_conn = index + 1;
        Some(ConnRef::new(&entry.conn))
    }

    fn status(&mut self, conn: &Conn<Peer<I>>) -> Option<&mut ConnStatus> {
        let entry = self.entries.iter_mut().find(|entry| entry.id == conn.id)?;

        Some(&mut entry.status)
    }

    /// Makes room for one more connection on `resources`, or says why not.
    fn make_room(&mut self, resources: &HcaResources<Conn<Peer<I>>>) -> Result<(), Cause> {
        // Tested under the peer's lock, so the scan that follows `shut_down` misses no connection.
        if resources.is_shut_down() {
            Err(Cause::DeviceGone)
        } else if self.entries.len() >= params::max_conns_per_peer() as usize {
            Err(Cause::Limit("max_conns_per_peer"))
        } else {
            let reserved = mem::allocate_atomic(|flags| self.entries.reserve(1, flags));
            reserved.map_err(|error| Cause::Local("listing a connection", error.to_errno()))
        }
    }

    fn list(&mut self, conn: &Arc<Conn<Peer<I>>>, address: Ipv4Addr) {
        let index = self.entries.partition_point(|entry| entry.id < conn.id);
        let entry = ConnEntry {
            conn: conn.clone(),
            id: conn.id,
            status: ConnStatus::Attempt,
            address,
        };

        let listed = self.entries.insert_within_capacity(index, entry);
        log::warn_on(
            listed.is_err(),
            "the room for a connection was not reserved",
        );
    }

    fn origin(&self, nid: Nid, source: Ipv4Addr) -> Origin {
        let uses =
            |entry: &ConnEntry<I>| entry.address == source && entry.status != ConnStatus::Leaving;

        if source == nid.addr() {
            Origin::Own
        } else if self.entries.iter().any(uses) {
            Origin::Known
        } else {
            Origin::Foreign
        }
    }

    /// If no connection is left or coming, forgets the peer and returns the sends that waited.
    fn give_up_if_idle(&mut self, nid: Nid) -> Option<Fifo<PendingSend<Peer<I>>>> {
        self.protocol.is_idle().then(|| {
            self.protocol = PeerState::new(nid);
            self.waiting.take_all()
        })
    }
}

impl<I: PeerOwner> Peer<I> {
    /// The peer `nid` of `interface`, which is created if need be.
    pub(super) fn get(interface: &Arc<I>, nid: Nid) -> Result<PeerRef<I>> {
        interface
            .peers()
            .get_ref(nid, |guard| Self::new(interface, nid, guard))
    }

    fn new(interface: &Arc<I>, nid: Nid, guard: UseGuard) -> Result<Arc<Self>> {
        let protocol = PeerState::new(nid);

        mem::arc(pin_init!(Self {
            nid,
            interface: interface.clone(),
            state <- new_spinlock!(State {
                protocol,
                entries: KVec::new(),
                next_conn: 0,
                waiting: Fifo::default(),
                not_before: Time::default(),
                refs: 0,
                guard: Some(guard),
            }),
            work <- new_delayed_work!("Peer::work"),
        }))
    }

    /// For the table, under its lock.
    fn get_ref(self: &Arc<Self>) -> PeerRef<I> {
        self.state.lock().refs += 1;
        PeerRef(self.clone())
    }

    pub(super) fn wake(self: &Arc<Self>) {
        work::kick(self);
    }

    /// The next of its established connections.
    fn pick(&self) -> Option<ConnRef<Self>> {
        self.state.lock().pick()
    }

    pub(super) fn summary(&self) -> Summary {
        let state = self.state.lock();

        Summary {
            connected: state.protocol.connected(),
            attempts: state.protocol.attempts(),
            waiting: state.waiting.len(),
        }
    }

    /// Its connections that are there throughout. No lock is held between two of them.
    fn entries(self: Arc<Self>) -> impl Iterator<Item = (Arc<Conn<Self>>, ConnStatus)> {
        walk::by_key(move |from| {
            let state = self.state.lock();
            let index = state.entries.partition_point(|entry| entry.id < from);
            let entry = state.entries.get(index)?;

            Some((entry.id, (entry.conn.clone(), entry.status)))
        })
    }

    pub(super) fn conns(self: Arc<Self>) -> impl Iterator<Item = Arc<Conn<Self>>> {
        self.entries().map(|(conn, _)| conn)
    }

    /// Closes its connections and attempts.
    pub(super) fn close_conns(self: &Arc<Self>, cause: Cause) {
        for conn in self.clone().conns().filter(|conn| !conn.is_closing()) {
            conn.close(cause);
        }
    }

    /// Closes the established connections whose configuration is `chosen`. Returns how many there
    /// were.
    pub(super) fn close_established(
        self: &Arc<Self>,
        cause: Cause,
        chosen: impl Fn(&ConnConfig) -> bool,
    ) -> usize {
        let entries = self.clone().entries();
        let failing = entries
            .filter(|(_, status)| matches!(status, ConnStatus::Ready(config) if chosen(config)));

        failing.map(|(conn, _)| conn.close(cause)).count()
    }

    /// Fails the waiting sends and closes everything. Returns whether there was any of it.
    pub(super) fn delete(self: &Arc<Self>, cause: Cause) -> bool {
        let active = self.summary().is_active();
        let mut state = self.state.lock();
        let waiting = state.waiting.take_all();

        state.protocol.cancel();
        drop(state);
        self.close_conns(cause);
        self.fail(waiting, cause);
        self.wake();
        active
    }

    fn fail(&self, sends: Fifo<PendingSend<Self>>, cause: Cause) {
        for pending in sends {
            Node::unbox(pending).fail(&self.interface, cause.failure(Stage::Connecting));
        }
    }

    /// Has the work item send `pending` once there is a connection. The caller's [`PeerRef`] wakes
    /// that.
    ///
    /// It is never run from here: a connection that refuses it calls this again.
    pub(super) fn send(&self, pending: PendingSend<Self>) {
        let pending = match Node::try_box(pending) {
            Ok(pending) => pending,
            Err(pending) => return pending.fail(&self.interface, Failure::local(errno::ENOMEM)),
        };
        let mut state = self.state.lock();

        if self.interface.peers().is_shut_down() {
            drop(state);
            Node::unbox(pending).fail(&self.interface, Cause::Shutdown.failure(Stage::Connecting));
        } else {
            state.waiting.push(pending);
            state.protocol.want(self.interface.context().wanted_conns());
        }
    }

    /// Puts the waiting sends on a connection, if one is ready.
    fn dispatch(&self) {
        let mut state = self.state.lock();

        if state.waiting.is_empty() {
            return;
        }
        let Some(conn_ref) = state.pick() else {
            return;
        };
        let waiting = state.waiting.take_all();

        drop(state);
        for pending in waiting {
            Node::unbox(pending).restart().run(ConnRef::new(&conn_ref));
        }
    }

    /// Makes `conn` a passive attempt, unless its request from `source` is to be refused.
    pub(super) fn accept(
        self: &Arc<Self>,
        conn: &Arc<Conn<Self>>,
        resources: &HcaResources<Conn<Self>>,
        config: &ConnConfig,
        source: Ipv4Addr,
    ) -> Result<(), LocalReject> {
        let mut state = self.state.lock();
        let origin = state.origin(self.nid, source);
        let room = state.make_room(resources).map_err(|cause| match cause {
            Cause::Limit(name) => LocalReject::Limit(name),
            Cause::DeviceGone => LocalReject::NoDevice,
            _ => LocalReject::NoResources,
        });
        // A peer that restarts must get rid of its old connections, however many they are.
        let restarted = state.protocol.connected() > 0 && !state.protocol.matches(config);
        let result = room
            .or_else(|refusal| restarted.then_some(()).ok_or(refusal))
            .and_then(|()| {
                state
                    .protocol
                    .accept(self.interface.context().nid(), config, origin)
            });

        if result.is_ok() {
            state.list(conn, source);
        }
        drop(state);
        if result == Err(LocalReject::PeerRestarted) {
            self.close_established(Cause::Stale, |_| true);
        }
        result
    }

    fn conclude(
        &self,
        failing: Option<Fifo<PendingSend<Self>>>,
        cause: Cause,
        last_alive: Option<Time>,
    ) {
        if let Some(waiting) = failing {
            if cause.blames_peer() {
                self.interface.peer_down(self.nid, last_alive);
            }
            self.fail(waiting, cause);
        }
    }
}

impl<I: PeerOwner> ConnOwner for Peer<I> {
    type Interface = I;

    fn nid(&self) -> Nid {
        self.nid
    }

    fn interface(&self) -> &Arc<I> {
        &self.interface
    }

    fn parse(&self, header: &LnetHeader, incoming: Incoming<Self>) -> Result<(), i32> {
        self.interface.parse(header, self.nid, incoming)
    }

    fn reroute(&self, send: PendingSend<Self>, failure: Failure) {
        // This peer may have left the table.
        match Self::get(&self.interface, self.nid) {
            Ok(peer) => peer.send(send),
            Err(_) => send.fail(&self.interface, failure),
        }
    }

    /// The attempt `conn` has succeeded, unless it is closing already. It then ends as one that
    /// failed, and the sends go on waiting for the others.
    fn established(self: &Arc<Self>, conn: &Conn<Self>, config: ConnConfig) {
        let mut state = self.state.lock();

        // Under this lock: a close that isn't seen here finds the connection ready, and unlinks it.
        if conn.is_closing() {
            return;
        }
        state.protocol.established(conn.role, &config);
        if let Some(status) = state.status(conn) {
            *status = ConnStatus::Ready(config);
        }
        let protocol = state.protocol.clone();
        drop(state);

        self.close_established(Cause::Stale, |other| !protocol.matches(other));
        self.dispatch();
    }

    fn unlink(self: &Arc<Self>, conn: &Conn<Self>) {
        let mut state = self.state.lock();
        let Some(status @ ConnStatus::Ready(_)) = state.status(conn) else {
            return;
        };

        *status = ConnStatus::Leaving;
        state.protocol.disconnected();
        if let Some(waiting) = state
            .give_up_if_idle(self.nid)
            .filter(|sends| !sends.is_empty())
        {
            // These counted on this connection, and have not had an attempt of their own.
            state.waiting = waiting;
            state.protocol.want(self.interface.context().wanted_conns());
            self.wake();
        }
    }

    fn closing(
        self: &Arc<Self>,
        conn: &Conn<Self>,
        offer: &ConnConfig,
        cause: Cause,
        last_alive: Option<Time>,
    ) -> bool {
        self.unlink(conn);

        let mut state = self.state.lock();
        let mut retried = false;
        if let Some(status @ ConnStatus::Attempt) = state.status(conn) {
            *status = ConnStatus::Leaving;
            if let Cause::Rejected(rejection) = cause {
                let waiting = !state.waiting.is_empty();

                state.protocol.rejected(offer, &rejection, waiting);
                retried = !state.protocol.is_idle();
                if state.protocol.backs_off() {
                    state.not_before = Time::now().after(BACK_OFF_MS);
                }
            } else {
                state.protocol.failed(conn.role);
            }
        }
        let (failing, pending) = (
            state.give_up_if_idle(self.nid),
            state.protocol.has_pending(),
        );
        drop(state);

        if pending {
            self.wake();
        }
        self.conclude(failing, cause, last_alive);
        retried
    }

    fn closed(self: &Arc<Self>, conn: &Conn<Self>) {
        let mut state = self.state.lock();

        state.entries.retain(|entry| entry.id != conn.id);
        if state.entries.is_empty() {
            self.wake();
        }
    }
}
