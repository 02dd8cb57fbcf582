// SPDX-License-Identifier: GPL-2.0

//! The settings of an interface, and the checks on the parameters that they come from.

use crate::{
    os::{log, params},
    proto::tunables::Credits,
};
use kernel::prelude::*;

/// What an interface starts with.
#[derive(Clone, Copy)]
pub(crate) struct Settings {
    /// The number of its o2ib net.
    pub(crate) net: u16,
    /// The credit settings.
    pub(crate) credits: Credits,
    /// How many connections it opens to a peer.
    pub(crate) conns_per_peer: u16,
    /// The first size of its tx pools, all partitions together.
    pub(crate) ntx: u16,
    /// The first size of its MR pools, all partitions together.
    pub(crate) fmr_pool_size: i32,
    /// The type of service of the connections that it opens.
    pub(crate) tos: Option<u8>,
}

impl Settings {
    /// The module parameters' values, unclamped.
    pub(crate) fn from_params(net: u16) -> Self {
        Self {
            net,
            credits: Credits {
                credits: params::credits(),
                peer_credits: params::peer_credits(),
                peer_credits_hiw: params::peer_credits_hiw(),
                concurrent_sends: params::concurrent_sends(),
            },
            // The C driver keeps these two in 16 bits.
            conns_per_peer: params::conns_per_peer() as u16,
            ntx: params::ntx() as u16,
            fmr_pool_size: params::fmr_pool_size(),
            tos: u8::try_from(params::tos()).ok(),
        }
    }

    /// The values in effect. Logs each one that is clamped, and the cause if one is unusable.
    pub(super) fn effective(self) -> Result<Self> {
        let (given, credits) = (self.credits, self.credits.clamped());
        let defaulted = |value| (value != 0).then_some(value);

        if given.credits < 1 {
            log::error!("credits={} must be at least 1", given.credits);
            return Err(EINVAL);
        }
        if self.fmr_pool_size < i32::from(self.ntx / 4) {
            let (size, ntx) = (self.fmr_pool_size, self.ntx);
            log::error!("fmr_pool_size={size} is below a quarter of ntx={ntx}");
            return Err(EINVAL);
        }
        if ![0, 256, 512, 1024, 2048, 4096].contains(&params::ib_mtu()) {
            let mtu = params::ib_mtu();
            log::error!("ib_mtu={mtu} is not 0, 256, 512, 1024, 2048 or 4096");
            return Err(EINVAL);
        }

        for (name, given, used) in [
            (
                "peer_credits",
                Some(given.peer_credits),
                credits.peer_credits,
            ),
            (
                "peer_credits_hiw",
                defaulted(given.peer_credits_hiw),
                credits.peer_credits_hiw,
            ),
            (
                "concurrent_sends",
                defaulted(given.concurrent_sends),
                credits.concurrent_sends,
            ),
        ] {
            if let Some(given) = given.filter(|&given| given != used) {
                log::info!("{name}={given} is out of range, using {used}");
            }
        }

        Ok(Self {
            credits,
            conns_per_peer: self.conns_per_peer.max(1),
            ..self
        })
    }
}

/// The port that peers listen on. Logs the cause if the parameter is unusable.
pub(super) fn service() -> Result<u16> {
    let service = params::service();

    u16::try_from(service)
        .ok()
        .filter(|&port| port != 0)
        .ok_or_else(|| {
            log::error!("service={service} is not a port in 1..65535");
            EINVAL
        })
}
