// SPDX-License-Identifier: GPL-2.0

//! What differs between devices, where the verbs have no capability that tells. No other file asks
//! what kind of device it is on.
//!
//! A provider is trusted with an optimization only once its source has been read for that, so an
//! unknown one gets the cautious choice of each. `Documentation/adapters.md` has the evidence.

use crate::bindings;

/// The drivers that are told apart.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Provider {
    BnxtRe,
    Hfi1,
    Hns,
    Irdma,
    Mlx4,
    Mlx5,
    Qedr,
    Rxe,
    Siw,
    Other,
}

impl Provider {
    pub(super) fn from_id(id: bindings::rdma_driver_id) -> Self {
        match id {
            bindings::RDMA_DRIVER_BNXT_RE => Self::BnxtRe,
            bindings::RDMA_DRIVER_HFI1 => Self::Hfi1,
            bindings::RDMA_DRIVER_HNS => Self::Hns,
            // irdma has the number of i40iw, which it replaced.
            bindings::RDMA_DRIVER_I40IW => Self::Irdma,
            bindings::RDMA_DRIVER_MLX4 => Self::Mlx4,
            bindings::RDMA_DRIVER_MLX5 => Self::Mlx5,
            bindings::RDMA_DRIVER_QEDR => Self::Qedr,
            bindings::RDMA_DRIVER_RXE => Self::Rxe,
            bindings::RDMA_DRIVER_SIW => Self::Siw,
            _ => Self::Other,
        }
    }

    /// Its name.
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::BnxtRe => "bnxt_re",
            Self::Hfi1 => "hfi1",
            Self::Hns => "hns",
            Self::Irdma => "irdma",
            Self::Mlx4 => "mlx4",
            Self::Mlx5 => "mlx5",
            Self::Qedr => "qedr",
            Self::Rxe => "rxe",
            Self::Siw => "siw",
            Self::Other => "other",
        }
    }
}

/// How one port of a device behaves.
#[derive(Clone, Copy)]
pub(crate) struct Quirks {
    /// A send that finds no receive buffer is retried, which a shared receive queue relies on.
    /// iWARP ends the connection instead.
    pub(crate) has_rnr_retry: bool,
    /// iWARP's sends complete before they arrive.
    pub(crate) sends_complete_early: bool,
    /// iWARP lets the passive side send only once it has received.
    pub(crate) active_sends_first: bool,
    /// iWARP flushes a queue pair when the peer closes, before the CM says so.
    pub(crate) flush_means_peer_closed: bool,
    /// On iWARP only a disconnect flushes a queue pair.
    pub(crate) flush_needs_disconnect: bool,
    /// TCP tells two connections to one peer apart only by their source ports.
    pub(crate) needs_distinct_ports: bool,

    /// An inline send arrives intact. bnxt_re grants them and then sends no bytes.
    pub(crate) sends_inline: bool,
    /// A failed queue pair says when it takes no more from its shared receive queue. irdma and qedr
    /// never do, and bnxt_re leaves that to its firmware.
    pub(crate) raises_last_wqe: bool,
    /// hns registers memory, but has no request that invalidates it.
    pub(crate) has_local_invalidate: bool,
    /// The most gather entries that are worth having, as every slot of a send queue pays for them.
    /// With 18, a slot of mlx4, mlx5 or rxe stays within 512 bytes, and 1 MiB takes 15 writes.
    /// hfi1 uses TID RDMA only for writes of 256 KiB, which are 64 separate pages.
    pub(crate) useful_sges: u32,
    /// A CPU moves the data, so no link falls idle while a send queue is being refilled.
    pub(crate) is_software: bool,

    /// siw lets a peer invalidate a key ahead of its registration, which then revives it.
    pub(crate) invalidation_overtakes: bool,
    /// siw lends the pages of a large unsignalled request to TCP, which may still hold them when a
    /// later request completes. It copies those of a signalled one.
    pub(super) lends_unsignalled_pages: bool,
    /// siw takes an inline send that invalidates, and then fails it.
    pub(super) fails_inline_invalidation: bool,
    /// To retransmit, rxe rewinds its send queue to the oldest unacknowledged request
    /// (`req_retry`), and runs every registration behind that one again (`rxe_requester`).
    pub(super) replays_local_requests: bool,
    /// rxe's completions come from an unbound work item, and not from an interrupt. An unbound
    /// poller can then follow in the same thread, with no task switch.
    pub(crate) completes_in_workers: bool,
}

impl Quirks {
    pub(super) fn of(provider: Provider, is_iwarp: bool) -> Self {
        use Provider::*;

        // SAFETY: The helper only returns a constant.
        let rxe_is_sound = !unsafe { bindings::rxe_garbles_inline() };

        Self {
            has_rnr_retry: !is_iwarp,
            sends_complete_early: is_iwarp,
            active_sends_first: is_iwarp,
            flush_means_peer_closed: is_iwarp,
            flush_needs_disconnect: is_iwarp,
            needs_distinct_ports: is_iwarp,

            sends_inline: matches!(provider, Mlx5 | Siw) || (provider == Rxe && rxe_is_sound),
            raises_last_wqe: matches!(provider, Hfi1 | Hns | Mlx4 | Mlx5 | Rxe),
            has_local_invalidate: provider != Hns,
            useful_sges: if provider == Hfi1 { 64 } else { 18 },
            is_software: matches!(provider, Rxe | Siw),

            invalidation_overtakes: provider == Siw,
            lends_unsignalled_pages: provider == Siw,
            fails_inline_invalidation: provider == Siw,
            replays_local_requests: provider == Rxe,
            completes_in_workers: provider == Rxe,
        }
    }
}
