// SPDX-License-Identifier: GPL-2.0

//! The work item of a peer.
//!
//! It starts every attempt, so connecting doesn't depend on the sender's privileges or namespace.
//! It also passes waiting sends to a connection, fails those that wait too long, and takes the peer
//! out of the table once nothing is left of it.

use super::{Peer, PeerOwner};
use crate::{
    lnd::{
        conn::Conn,
        cpt::{HcaResources, HcaState},
        fifo::{Fifo, Queue},
    },
    os::{
        log,
        time::Time,
        work::{self, Task, WorkQueue},
    },
    proto::{
        handshake::ConnConfig,
        health::{Cause, Stage},
        peer::Role,
    },
};
use kernel::{prelude::*, sync::Arc, workqueue::WorkItem};

impl<I: PeerOwner> Peer<I> {
    /// Starts one pending attempt. Returns whether there was one that could be tried.
    fn connect(self: &Arc<Self>, now: Time) -> bool {
        let resources = match &*self.interface.hca_state().lock() {
            HcaState::Attached(resources) => Ok(resources.clone()),
            HcaState::Changing => return false,
            HcaState::Absent => Err(Cause::DeviceGone),
        };
        let local = self.interface.local();
        let mut state = self.state.lock();

        if now < state.not_before {
            return false;
        }
        let Some(offer) = state.protocol.start(&local) else {
            return false;
        };
        drop(state);

        if let Err(cause) = resources.and_then(|resources| self.attempt(&resources, offer)) {
            let mut state = self.state.lock();

            state.protocol.failed(Role::Active);
            let failing = state.give_up_if_idle(self.nid);
            drop(state);

            log::problem!("cannot connect to {}: {cause}", self.nid);
            self.interface.context().history.closed(self.nid, cause);
            self.interface.remember_close(self.nid, false, cause);
            self.conclude(failing, cause, None);
        }
        true
    }

    fn attempt(
        self: &Arc<Self>,
        resources: &HcaResources<Conn<Peer<I>>>,
        offer: ConnConfig,
    ) -> Result<(), Cause> {
        if let Some(limit) = self.interface.context().limit_reached() {
            return Err(Cause::Limit(limit));
        }

        let conn = Conn::new(self, resources, Role::Active, offer)
            .map_err(|error| Cause::Local("creating a connection", error.to_errno()))?;
        let mut state = self.state.lock();

        state.make_room(resources)?;
        state.list(&conn, self.nid.addr());
        drop(state);
        conn.begin(None);
        Ok(())
    }

    /// Fails the sends that have waited too long. Returns when the next one will have.
    fn expire(&self, now: Time) -> Option<Time> {
        let allowed = self.interface.deadlines().connection;
        let mut state = self.state.lock();
        let mut expired = Fifo::default();

        while let Some(send) = state
            .waiting
            .pop_if(|send| now >= send.since.after(allowed))
        {
            expired.push(send);
        }
        if state.waiting.is_empty() && (!expired.is_empty() || state.protocol.backs_off()) {
            state.protocol.cancel();
            state.give_up_if_idle(self.nid);
        }
        let next = state
            .waiting
            .front()
            .map(|pending| pending.since.after(allowed));
        drop(state);

        if !expired.is_empty() {
            let cause = Cause::Timeout(Stage::Connecting, (allowed / 1000) as u32);

            log::problem!("cannot reach {}: {cause}", self.nid);
            self.fail(expired, cause);
        }
        next
    }
}

impl<I: PeerOwner> WorkItem for Peer<I> {
    type Pointer = Arc<Self>;

    fn run(this: Arc<Self>) {
        this.dispatch();

        let now = Time::now();
        let expiry = this.expire(now);

        while this.connect(now) {}

        let state = this.state.lock();
        let retry =
            (state.protocol.has_pending() && state.not_before > now).then_some(state.not_before);
        drop(state);
        if let Some(next) = [expiry, retry].into_iter().flatten().min() {
            work::arm(&this, next);
        }

        let mut guard = None;
        this.interface.peers().reap(&this, || {
            let mut state = this.state.lock();
            let unused = state.refs == 0 && state.entries.is_empty() && state.protocol.is_idle();

            guard = state.guard.take_if(|_| unused);
            unused
        });
        if guard.is_some() {
            // Run down the timer, whose reference would keep the driver from unloading.
            this.wake();
        }
    }
}

impl<I: PeerOwner> Task for Peer<I> {
    fn queue(&self) -> &WorkQueue {
        &self.interface.context().workqueues.conns
    }
}
