// SPDX-License-Identifier: GPL-2.0

//! The first step of a send: finding the connection.

use super::{Interface, Outgoing, Upper};
use crate::{
    lnd::{
        conn::{ConnRef, PendingSend},
        peer::Peer,
    },
    os::fault,
    proto::{
        errno,
        health::{Cause, Failure, Stage},
        nid::Nid,
        wire::MAX_PAYLOAD,
    },
    rdma::Memory,
};
use kernel::sync::Arc;

enum Via<U: Upper> {
    Conn(ConnRef<Peer<Interface<U>>>),
    /// The peer with this NID has no connection yet.
    Peer(Arc<Interface<U>>, Nid),
}

/// The way that one message takes to the next hop. It holds its interface through the connection,
/// as all CPUs would otherwise write to the interface's count of references.
pub(crate) struct Route<U: Upper>(Via<U>);

impl<U: Upper> Interface<U> {
    /// The way to the next hop `to`. Never sleeps.
    pub(crate) fn route(self: &Arc<Self>, to: Nid) -> Route<U> {
        Route(match self.peers.pick(to) {
            Some(conn) => Via::Conn(conn),
            None => Via::Peer(self.clone(), to),
        })
    }
}

impl<U: Upper> Route<U> {
    /// Where it starts.
    #[cfg(ko2iblnd_lnet)]
    pub(crate) fn interface(&self) -> &Arc<Interface<U>> {
        match &self.0 {
            Via::Conn(conn) => &conn.peer.interface,
            Via::Peer(interface, _) => interface,
        }
    }

    /// The largest payload that travels eagerly here, in either direction.
    pub(crate) fn eager_size(&self) -> usize {
        match &self.0 {
            Via::Conn(conn) => conn.eager_size(),
            Via::Peer(..) => 0,
        }
    }

    /// Sends a message. It always comes back through [`Upper::finalize`], perhaps before this
    /// returns. May sleep; unless called from a work item, also until a pool has an entry.
    pub(crate) fn send(self, outgoing: Outgoing<'_, U>) {
        let too_long = outgoing.message.span().len() > MAX_PAYLOAD;
        let pending = PendingSend::send(outgoing.header, outgoing.mode, outgoing.message);
        let oversize = || Failure::local(errno::EMSGSIZE);

        match self.0 {
            Via::Conn(conn) if too_long => pending.fail(&conn.peer.interface, oversize()),
            Via::Peer(interface, _) if too_long => pending.fail(&interface, oversize()),
            Via::Conn(conn) => {
                fault::stall("send");
                pending.run(conn);
            }
            Via::Peer(interface, to) => match Peer::get(&interface, to) {
                Ok(peer) => peer.send(pending),
                Err(_) if interface.peers.is_shut_down() => {
                    pending.fail(&interface, Cause::Shutdown.failure(Stage::Connecting))
                }
                Err(error) => pending.fail(&interface, Failure::local(error.to_errno())),
            },
        }
    }
}
