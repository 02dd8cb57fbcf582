// SPDX-License-Identifier: GPL-2.0

//! A peer: its connections, and the sends that wait for one.

mod connect;

use super::{
    conn::{Conn, ConnRef},
    cpt::HcaResources,
    fifo::{Fifo, Node},
    pending::PendingSend,
    walk, Interface, Upper,
};
use crate::{
    os::{mem, params, time::Time, wait::UseGuard, work},
    proto::{
        errno,
        handshake::{ConnConfig, LocalReject},
        health::{Cause, Failure, Stage},
        nid::Nid,
        peer::{Origin, PeerState},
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

#[derive(Clone, Copy, PartialEq)]
enum ConnStatus {
    Attempt,
    /// It is established under this configuration, and takes new messages.
    Ready(ConnConfig),
    /// It is draining or closing.
    Leaving,
}

struct ConnEntry<U: Upper> {
    conn: Arc<Conn<U>>,
    /// The connection's, so that a search among many touches none of them.
    id: u64,
    status: ConnStatus,
    /// The address at its other end.
    address: Ipv4Addr,
}

struct State<U: Upper> {
    peer_state: PeerState,
    /// In the order of their ids.
    members: KVec<ConnEntry<U>>,
    /// Where the next search for a ready member starts.
    next_conn: usize,
    /// Only while the record is not idle. If a member is ready, the work item is about to run.
    waiting: Fifo<PendingSend<U>>,
    not_before: Time,
    refs: u32,
    guard: Option<UseGuard>,
}

impl<U: Upper> Unpin for State<U> {}

#[pin_data]
pub(super) struct Peer<U: Upper> {
    pub(super) nid: Nid,
    pub(super) interface: Arc<Interface<U>>,
    #[pin]
    state: SpinLock<State<U>>,
    #[pin]
    work: DelayedWork<Self>,
}

impl_has_delayed_work! {
    impl{U: Upper} HasDelayedWork<Self> for Peer<U> { self.work }
}

/// Keeps a peer in the table.
pub(super) struct PeerRef<U: Upper>(Arc<Peer<U>>);

impl<U: Upper> Deref for PeerRef<U> {
    type Target = Arc<Peer<U>>;

    fn deref(&self) -> &Arc<Peer<U>> {
        &self.0
    }
}

impl<U: Upper> Drop for PeerRef<U> {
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

impl<U: Upper> State<U> {
    fn pick(&mut self) -> Option<ConnRef<U>> {
        let members = self.members.iter().enumerate();
        let mut rotated = members
            .cycle()
            .skip(self.next_conn)
            .take(self.members.len());
        let (index, member) =
            rotated.find(|(_, member)| matches!(member.status, ConnStatus::Ready(_)))?;

        self.next_conn = index + 1;
        Some(ConnRef::new(&member.conn))
    }

    fn status(&mut self, conn: &Conn<U>) -> Option<&mut ConnStatus> {
        let member = self
            .members
            .iter_mut()
            .find(|member| member.id == conn.id)?;

        Some(&mut member.status)
    }

    /// Makes room for one more member on `resources`, or says why not.
    fn make_room(&mut self, resources: &HcaResources<U>) -> Result<(), Cause> {
        // Tested under the peer's lock, so the scan that follows sealing misses no connection.
        if resources.is_shut_down() {
            Err(Cause::DeviceGone)
        } else if self.members.len() >= params::max_conns_per_peer() as usize {
            Err(Cause::Limit("max_conns_per_peer"))
        } else {
            let reserved = mem::allocate_atomic(|flags| self.members.reserve(1, flags));
            reserved.map_err(|error| Cause::Local("listing a connection", error.to_errno()))
        }
    }

    fn list(&mut self, conn: &Arc<Conn<U>>, address: Ipv4Addr) {
        let index = self.members.partition_point(|member| member.id < conn.id);
        let member = ConnEntry {
            conn: conn.clone(),
            id: conn.id,
            status: ConnStatus::Attempt,
            address,
        };

        // `make_room` has reserved its place.
        let _ = self.members.insert_within_capacity(index, member);
    }

    fn origin(&self, nid: Nid, source: Ipv4Addr) -> Origin {
        let uses = |member: &ConnEntry<U>| {
            member.address == source && member.status != ConnStatus::Leaving
        };

        if source == nid.addr() {
            Origin::Own
        } else if self.members.iter().any(uses) {
            Origin::Known
        } else {
            Origin::Foreign
        }
    }

    /// If no connection is left or coming, forgets the peer and returns the sends that waited.
    fn give_up_if_idle(&mut self, nid: Nid) -> Option<Fifo<PendingSend<U>>> {
        self.peer_state.is_idle().then(|| {
            self.peer_state = PeerState::new(nid);
            self.waiting.take_all()
        })
    }
}

impl<U: Upper> Peer<U> {
    pub(super) fn new(
        interface: &Arc<Interface<U>>,
        nid: Nid,
        guard: UseGuard,
    ) -> Result<Arc<Self>> {
        let peer_state = PeerState::new(nid);

        mem::arc(pin_init!(Self {
            nid,
            interface: interface.clone(),
            state <- new_spinlock!(State {
                peer_state,
                members: KVec::new(),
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
    pub(super) fn get_ref(self: &Arc<Self>) -> PeerRef<U> {
        self.state.lock().refs += 1;
        PeerRef(self.clone())
    }

    pub(super) fn wake(self: &Arc<Self>) {
        work::kick(self);
    }

    /// The next of its established connections.
    pub(super) fn pick(&self) -> Option<ConnRef<U>> {
        self.state.lock().pick()
    }

    pub(super) fn summary(&self) -> Summary {
        let state = self.state.lock();

        Summary {
            connected: state.peer_state.connected(),
            attempts: state.peer_state.attempts(),
            waiting: state.waiting.len(),
        }
    }

    /// Its members that are there throughout. No lock is held between two of them.
    fn members(self: Arc<Self>) -> impl Iterator<Item = (Arc<Conn<U>>, ConnStatus)> {
        walk::by_key(move |from| {
            let state = self.state.lock();
            let index = state.members.partition_point(|member| member.id < from);
            let member = state.members.get(index)?;

            Some((member.id, (member.conn.clone(), member.status)))
        })
    }

    pub(super) fn conns(self: Arc<Self>) -> impl Iterator<Item = Arc<Conn<U>>> {
        self.members().map(|(conn, _)| conn)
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
        let members = self.clone().members();
        let failing = members
            .filter(|(_, status)| matches!(status, ConnStatus::Ready(config) if chosen(config)));

        failing.map(|(conn, _)| conn.close(cause)).count()
    }

    /// Fails the waiting sends and closes everything. Returns whether there was any of it.
    pub(super) fn delete(self: &Arc<Self>, cause: Cause) -> bool {
        let active = self.summary().is_active();
        let mut state = self.state.lock();
        let waiting = state.waiting.take_all();

        state.peer_state.cancel();
        drop(state);
        self.close_conns(cause);
        self.fail(waiting, cause);
        self.wake();
        active
    }

    fn fail(&self, sends: Fifo<PendingSend<U>>, cause: Cause) {
        for pending in sends {
            Node::unbox(pending).fail(&self.interface, cause.failure(Stage::Connecting));
        }
    }

    /// Has the work item send `pending` once there is a connection. The caller's [`PeerRef`] wakes
    /// that.
    ///
    /// It is never run from here: a connection that refuses it calls this again.
    pub(super) fn send(&self, pending: PendingSend<U>) {
        let pending = match Node::try_box(pending) {
            Ok(pending) => pending,
            Err(pending) => return pending.fail(&self.interface, Failure::local(errno::ENOMEM)),
        };
        let mut state = self.state.lock();

        if self.interface.peers.is_shut_down() {
            drop(state);
            Node::unbox(pending).fail(&self.interface, Cause::Shutdown.failure(Stage::Connecting));
        } else {
            state.waiting.push(pending);
            state.peer_state.want(self.interface.wanted_conns());
        }
    }

    /// Puts the waiting sends on a connection, if one is ready.
    fn dispatch(&self) {
        let mut state = self.state.lock();
        let Some(conn_ref) = (!state.waiting.is_empty()).then(|| state.pick()).flatten() else {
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
        conn: &Arc<Conn<U>>,
        resources: &HcaResources<U>,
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
        let restarted = state.peer_state.connected() > 0 && !state.peer_state.matches(config);
        let verdict = room
            .or_else(|refusal| restarted.then_some(()).ok_or(refusal))
            .and_then(|()| {
                state
                    .peer_state
                    .accept(self.interface.nid(), config, origin)
            });

        if verdict.is_ok() {
            state.list(conn, source);
        }
        drop(state);
        if verdict == Err(LocalReject::PeerRestarted) {
            self.close_established(Cause::Stale, |_| true);
        }
        verdict
    }

    /// The attempt `conn` has succeeded, unless it is closing already. It then ends as one that
    /// failed, and the sends go on waiting for the others.
    pub(super) fn established(self: &Arc<Self>, conn: &Conn<U>, config: ConnConfig) {
        let mut state = self.state.lock();

        // Under this lock: a close that isn't seen here finds the connection ready, and retires it.
        if conn.is_closing() {
            return;
        }
        state.peer_state.established(conn.role, &config);
        if let Some(status) = state.status(conn) {
            *status = ConnStatus::Ready(config);
        }
        let peer_state = state.peer_state.clone();
        drop(state);

        self.close_established(Cause::Stale, |other| !peer_state.matches(other));
        self.dispatch();
    }

    /// Puts no more messages on `conn`, if it is established.
    pub(super) fn unlink(self: &Arc<Self>, conn: &Conn<U>) {
        let mut state = self.state.lock();
        let Some(status @ ConnStatus::Ready(_)) = state.status(conn) else {
            return;
        };

        *status = ConnStatus::Leaving;
        state.peer_state.disconnected();
        if let Some(waiting) = state
            .give_up_if_idle(self.nid)
            .filter(|sends| !sends.is_empty())
        {
            // These counted on this connection, and have not had an attempt of their own.
            state.waiting = waiting;
            state.peer_state.want(self.interface.wanted_conns());
            self.wake();
        }
    }

    /// `conn`, which made `offer` or was granted it, is closing. Returns whether it is retried.
    pub(super) fn closing(
        self: &Arc<Self>,
        conn: &Conn<U>,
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

                state.peer_state.rejected(offer, &rejection, waiting);
                retried = !state.peer_state.is_idle();
                if state.peer_state.backs_off() {
                    state.not_before = Time::now().after(BACK_OFF_MS);
                }
            } else {
                state.peer_state.failed(conn.role);
            }
        }
        let (failing, pending) = (
            state.give_up_if_idle(self.nid),
            state.peer_state.has_pending(),
        );
        drop(state);

        if pending {
            self.wake();
        }
        self.conclude(failing, cause, last_alive);
        retried
    }

    fn conclude(
        &self,
        failing: Option<Fifo<PendingSend<U>>>,
        cause: Cause,
        last_alive: Option<Time>,
    ) {
        if let Some(waiting) = failing {
            if cause.is_error() {
                self.interface.upper().peer_down(self.nid, last_alive);
            }
            self.fail(waiting, cause);
        }
    }

    /// `conn` has released everything.
    pub(super) fn closed(self: &Arc<Self>, conn: &Conn<U>) {
        let mut state = self.state.lock();

        state.members.retain(|member| member.id != conn.id);
        if state.members.is_empty() {
            self.wake();
        }
    }
}
