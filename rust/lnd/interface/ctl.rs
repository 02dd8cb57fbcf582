// SPDX-License-Identifier: GPL-2.0

//! What LNet and its tools ask of an interface.

use super::{Interface, InterfaceConn, Upper};
use crate::{
    lnd::{cpt::HcaState, peer::Peer},
    proto::{health::Cause, nid::Nid},
    rdma::Device,
};
use kernel::sync::{atomic::Relaxed, Arc};

impl<U: Upper> Interface<U> {
    /// Changes how many connections are opened to a peer that has none.
    pub(crate) fn set_conns_per_peer(&self, conns: u16) {
        self.context
            .conns_per_peer
            .store(conns.max(1).into(), Relaxed);
    }

    /// Calls `look` with its device, if it has one, under a spinlock.
    pub(crate) fn with_device<T>(&self, look: impl FnOnce(Option<&Device>) -> T) -> T {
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
        let established =
            |conn: Arc<InterfaceConn<U>>| Some((conn.peer.nid, conn.established_mtu()?));

        self.conns().filter_map(established).nth(index)
    }

    fn matching(&self, nid: Option<Nid>) -> impl Iterator<Item = Arc<Peer<Self>>> + '_ {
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
