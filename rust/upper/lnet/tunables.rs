// SPDX-License-Identifier: GPL-2.0

//! The tunables of `lnetctl`, and how they combine with the module parameters.

use super::ffi::{self, Key, NetTunables, NiTunables};
use crate::{
    lnd::Settings,
    os::{log, params},
    proto::tunables::Credits,
};
use kernel::prelude::*;

/// The version of the tunables' layout that LNet's tools expect.
const VERSION: u32 = 1;
const MAX_CONNS_PER_PEER: u16 = 127;

/// The seconds that a message may take.
pub(super) fn timeout() -> u32 {
    u32::try_from(params::timeout())
        .ok()
        .filter(|&seconds| seconds != 0)
        .unwrap_or_else(ffi::timeout)
}

/// The nearest value that is unsigned and has 32 bits.
fn wide(value: impl Into<i64>) -> u32 {
    value.into().clamp(0, u32::MAX.into()) as u32
}

/// The nearest value that is unsigned and has 16 bits.
fn narrow(value: impl Into<i64>) -> u16 {
    value.into().clamp(0, u16::MAX.into()) as u16
}

/// The module parameters, unclamped, as far as they fit the widths that LNet keeps them in.
fn from_params() -> NiTunables {
    let Settings {
        credits,
        sizes,
        tos,
        ..
    } = Settings::from_params(0);

    NiTunables {
        version: VERSION,
        peercredits_hiw: wide(credits.peer_credits_hiw),
        concurrent_sends: wide(credits.concurrent_sends),
        map_on_demand: 1,
        fmr_pool_size: wide(sizes.fmr_pool_size),
        fmr_flush_trigger: wide(params::fmr_flush_trigger()),
        fmr_cache: wide(params::fmr_cache()),
        ntx: narrow(sizes.ntx),
        conns_per_peer: narrow(sizes.conns_per_peer),
        timeout: timeout(),
        tos: tos.map_or(-1, i16::from),
    }
}

/// `net`, with the module's value wherever it asks for the default.
fn with_params(net: NetTunables) -> NetTunables {
    let or = |given, default| if given == -1 { default } else { given };

    NetTunables {
        peer_timeout: or(net.peer_timeout, params::peer_timeout()),
        peer_credits: or(net.peer_credits, params::peer_credits()),
        peer_buffer_credits: or(net.peer_buffer_credits, params::peer_buffer_credits()),
        credits: or(net.credits, params::credits()),
    }
}

fn credits(ni: &NiTunables, net: &NetTunables) -> Credits {
    Credits {
        credits: net.credits,
        peer_credits: net.peer_credits,
        peer_credits_hiw: signed(ni.peercredits_hiw),
        concurrent_sends: signed(ni.concurrent_sends),
    }
}

fn signed(value: u32) -> i32 {
    i32::try_from(value).unwrap_or(i32::MAX)
}

fn or_default<T: Default + PartialEq>(given: T, default: T) -> T {
    if given == T::default() {
        default
    } else {
        given
    }
}

/// Fills in `net`, and returns the tunables that a request from `lnetctl` starts with.
pub(super) fn defaults(net: &mut NetTunables) -> NiTunables {
    let ni = from_params();

    *net = with_params(*net);
    net.peer_credits = credits(&ni, net).clamped().peer_credits;
    ni
}

/// The settings of an interface that is about to start.
pub(super) struct Plan {
    /// For the driver, which clamps them again and says so in the log.
    pub(super) settings: Settings,
    /// The values in effect, for LNet to show.
    pub(super) ni: NiTunables,
    /// The values in effect, for LNet to enforce.
    pub(super) net: NetTunables,
}

impl Plan {
    /// A zero in `given` takes the module's value, except in `concurrent_sends`.
    pub(super) fn new(number: u16, given: Option<NiTunables>, net: NetTunables) -> Result<Self> {
        let module = from_params();
        let given = given.unwrap_or(module);
        let mut net = with_params(net);
        let mut ni = NiTunables {
            peercredits_hiw: or_default(given.peercredits_hiw, module.peercredits_hiw),
            concurrent_sends: given.concurrent_sends,
            fmr_pool_size: or_default(given.fmr_pool_size, module.fmr_pool_size),
            fmr_flush_trigger: or_default(given.fmr_flush_trigger, module.fmr_flush_trigger),
            fmr_cache: or_default(given.fmr_cache, module.fmr_cache),
            ntx: or_default(given.ntx, module.ntx),
            conns_per_peer: or_default(given.conns_per_peer, module.conns_per_peer).max(1),
            tos: if given.tos < 0 { module.tos } else { given.tos },
            ..module
        };

        if ni.tos > u8::MAX.into() {
            log::error!("tos={} is neither -1 nor in 0..255", ni.tos);
            return Err(ERANGE);
        }
        // Where a value is the module's, the log is to show that as it was before it was narrowed.
        let mut settings = Settings::from_params(number);
        if ni.conns_per_peer != module.conns_per_peer {
            settings.sizes.conns_per_peer = ni.conns_per_peer.into();
        }
        if ni.ntx != module.ntx {
            settings.sizes.ntx = ni.ntx.into();
        }
        settings.sizes.fmr_pool_size = signed(ni.fmr_pool_size);
        settings.credits = credits(&ni, &net);
        settings.tos = u8::try_from(ni.tos).ok();

        let used = settings.credits.clamped();
        net.peer_credits = used.peer_credits;
        ni.peercredits_hiw = wide(used.peer_credits_hiw);
        ni.concurrent_sends = wide(used.concurrent_sends);
        ni.fmr_pool_size = wide(settings.sizes.clamped().fmr_pool_size);
        Ok(Self { settings, ni, net })
    }
}

/// The value that `lnetctl` shows for `key`.
pub(super) fn show(ni: &NiTunables, key: Key, backup: bool) -> Option<i64> {
    Some(match key {
        Key::PeercreditsHiw => ni.peercredits_hiw.into(),
        Key::ConcurrentSends => ni.concurrent_sends.into(),
        Key::MapOnDemand => 1,
        Key::FmrPoolSize => ni.fmr_pool_size.into(),
        Key::FmrFlushTrigger => ni.fmr_flush_trigger.into(),
        Key::FmrCache => ni.fmr_cache.into(),
        Key::Ntx => ni.ntx.into(),
        Key::ConnsPerPeer => ni.conns_per_peer.into(),
        // It belongs to the module, and can't be imported.
        Key::Timeout if backup => return None,
        Key::Timeout => timeout().into(),
        Key::Tos => ni.tos.into(),
    })
}

/// Takes a value from `lnetctl`. One that is too wide becomes the nearest that fits.
pub(super) fn store(ni: &mut NiTunables, key: Key, value: i64) -> Result {
    match key {
        Key::PeercreditsHiw => ni.peercredits_hiw = wide(value),
        Key::ConcurrentSends => ni.concurrent_sends = wide(value),
        Key::FmrPoolSize => ni.fmr_pool_size = wide(value),
        Key::FmrFlushTrigger => ni.fmr_flush_trigger = wide(value),
        Key::FmrCache => ni.fmr_cache = wide(value),
        Key::Ntx => ni.ntx = narrow(value),
        Key::ConnsPerPeer => {
            let count = u16::try_from(value)
                .ok()
                .filter(|&n| n <= MAX_CONNS_PER_PEER);
            ni.conns_per_peer = count.ok_or(ERANGE)?;
        }
        // The lnetctl of 2.16 writes -1, its default, as an unsigned number.
        Key::Tos if value == u32::MAX.into() => ni.tos = -1,
        Key::Tos => ni.tos = value.clamp(-1, i16::MAX.into()) as i16,
        Key::MapOnDemand | Key::Timeout => {}
    }
    Ok(())
}
