// SPDX-License-Identifier: GPL-2.0

//! What differs between RDMA devices, beyond the limits that they report. No other part of `lnd`
//! asks what kind of device it is on.

use crate::rdma::Device;

#[derive(Clone, Copy)]
pub(super) struct Quirks {
    /// A send that finds no receive buffer is retried, which a shared receive queue relies on.
    /// iWARP ends the connection instead.
    pub(super) has_rnr_retry: bool,
    /// Receives beyond the protocol's. iWARP's sends complete before they arrive, so more than two
    /// NOOPs can be on their way.
    pub(super) spare_receives: u32,
    /// iWARP lets the passive side send only once it has received.
    pub(super) active_sends_first: bool,
    /// iWARP flushes a queue pair when the peer closes, before the CM says so.
    pub(super) flush_means_peer_closed: bool,
    /// On iWARP only a disconnect flushes a queue pair.
    pub(super) flush_needs_disconnect: bool,
    /// TCP tells two connections to one peer apart only by their source ports.
    pub(super) needs_distinct_ports: bool,
    /// siw lets a peer invalidate a key ahead of its registration, which then revives it.
    pub(super) invalidation_overtakes: bool,
    /// Soft-RoCE's completions come from an unbound work item, and not from an interrupt. An
    /// unbound poller can then follow in the same thread, with no task switch.
    pub(super) completes_in_workers: bool,
    /// The soft-RoCE of some kernels sends the wrong bytes for an inline send.
    pub(super) garbles_inline: bool,
}

impl Quirks {
    pub(super) fn of(device: &Device, port: u32) -> Self {
        let is_iwarp = device.is_iwarp(port);

        Self {
            has_rnr_retry: !is_iwarp,
            spare_receives: if is_iwarp { 4 } else { 0 },
            active_sends_first: is_iwarp,
            flush_means_peer_closed: is_iwarp,
            flush_needs_disconnect: is_iwarp,
            needs_distinct_ports: is_iwarp,
            invalidation_overtakes: is_iwarp,
            completes_in_workers: !is_iwarp && device.dma_device().is_null(),
            garbles_inline: device.garbles_inline(),
        }
    }
}
