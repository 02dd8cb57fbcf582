// SPDX-License-Identifier: GPL-2.0

//! What the driver asks of the layer above it.

use super::Interface;
use crate::{
    lnd::{conn, peer::Peer},
    os::time::Time,
    proto::{health::Outcome, nid::Nid, transfer::TransferMode, wire::LnetHeader},
    rdma::Memory,
};
use kernel::sync::Arc;

/// A request that has arrived for the upper layer `U`.
pub(crate) type Incoming<U> = conn::Incoming<Peer<Interface<U>>>;

/// What an [`Incoming`] points to, for C to hold.
#[cfg(ko2iblnd_lnet)]
pub(crate) type RxPrivate<U> =
    crate::lnd::fifo::Node<crate::lnd::rx::Rx<conn::Conn<Peer<Interface<U>>>>>;

/// The user of one [`Interface`], with LNet's contract.
///
/// The driver calls [`parse`](Self::parse), [`finalize`](Self::finalize) and
/// [`peer_down`](Self::peer_down) from threads that may sleep, with no lock held that a send or a
/// receive needs, and they may call back into it. They should be brief: the thread may be the one
/// that handles completions. No call is made once the interface has stopped.
pub(crate) trait Upper: Send + Sync + Sized + 'static {
    /// A message, with the memory that the driver reads or fills for it.
    type Message: Memory + Send;

    /// The upper layer's name in debugfs.
    const NAME: &'static str;

    /// A message has arrived from the directly connected peer `from`.
    ///
    /// The upper layer gives `incoming` a message with [`Incoming::receive`], or drops it to take
    /// nothing, now or at any later time on any thread. Until then the peer is short of one credit.
    /// Returning a negative error number closes the connection.
    fn parse(
        interface: &Arc<Interface<Self>>,
        header: &LnetHeader,
        from: Nid,
        incoming: Incoming<Self>,
    ) -> Result<(), i32>;

    /// Gives back a message from [`Route::send`](super::Route::send) or [`Incoming::receive`],
    /// exactly once and perhaps before that call returns. No device can reach its memory any more.
    ///
    /// For a [`TransferMode::Get`], the outcome's length is that of the reply, at most the sink's.
    fn finalize(interface: &Arc<Interface<Self>>, message: Self::Message, outcome: Outcome);

    /// The last connection to `peer`, or the last attempt at one, has ended in an error.
    fn peer_down(&self, _peer: Nid, _last_alive: Option<Time>) {}

    /// The link has become usable or unusable. Also called once while the interface starts. May
    /// sleep, but must not start or stop an interface.
    fn link_changed(&self, _usable: bool) {}

    /// Whether the upper layer takes connections yet. Must not sleep.
    fn is_ready(&self) -> bool {
        true
    }

    /// The index, among the settings' partitions, of the one that serves `peer`. May sleep.
    fn cpt_of(&self, _peer: Nid) -> usize {
        0
    }

    /// The seconds that a message may take if the `timeout` parameter is 0. Must not sleep.
    fn default_timeout(&self) -> u32;
}

/// A message for [`Route::send`](super::Route::send).
pub(crate) struct Outgoing<'a, U: Upper> {
    /// LNet's header, in wire form.
    pub(crate) header: &'a LnetHeader,
    /// How it travels. The message's memory is the sink of a [`TransferMode::Get`], and otherwise
    /// the payload: empty for an ACK, or for a GET that goes as an IMMEDIATE.
    pub(crate) mode: TransferMode,
    /// What [`Upper::finalize`] gets back.
    pub(crate) message: U::Message,
}
