// SPDX-License-Identifier: GPL-2.0

//! One peer's state in the kernel's log, which is where `lnetctl debug peer` is known to put it.

use crate::{
    lnd::interface::{Interface, Upper},
    os::log,
    proto::nid::Nid,
};

impl<U: Upper> Interface<U> {
    /// Logs the peer `nid` and its connections, if there is such a peer. The keys are debugfs's.
    pub(crate) fn log_peer(&self, nid: Nid) {
        let Some(peer) = self.peers.get(nid) else {
            return;
        };
        let summary = peer.summary();

        log::info!(
            "ni={} peer={nid} conns={} attempts={} waiting={}",
            self.nid(),
            summary.connected,
            summary.attempts,
            summary.waiting
        );
        for conn in peer.conns() {
            let summary = conn.summary();
            let gauges = summary.gauges;

            log::info!(
                "peer={nid} id={} state={} depth={} credits={} reserved={} owed={} held={} \
                 queued={} sending={} awaiting={} stalled_ms={}",
                conn.id,
                summary.phase.name(),
                summary.config.depth,
                gauges.credits,
                gauges.reserved,
                gauges.outstanding,
                gauges.held,
                gauges.queued,
                gauges.sending,
                gauges.awaiting,
                gauges.stalled_ms
            );
        }
    }
}
