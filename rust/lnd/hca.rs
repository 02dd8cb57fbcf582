// SPDX-License-Identifier: GPL-2.0

//! An RDMA device's port, and the sizes that the driver uses on it.

use super::quirks::Quirks;
use crate::{
    os::{mem, params},
    proto::{
        credits,
        handshake::{ConnConfig, MAX_DEPTH, MIN_DEPTH},
        wire::{Version, MAX_FRAGS, MAX_PAYLOAD},
    },
    rdma::{Capabilities, Device, Pd},
};
use kernel::{
    alloc::NumaNode,
    page::PAGE_SIZE,
    prelude::*,
    sync::{
        atomic::{Atomic, Relaxed},
        Arc,
    },
};

/// The most gather entries that a request is given, as every slot of a send queue pays for them.
const MAX_SGES: u32 = 32;
/// The inline sizes to try. No device tells its limit. The first holds LNet's usual small message.
const INLINE_SIZES: [u32; 3] = [320, 80, 0];

/// Where the objects of a CPU partition are made. Unlike the partition, it holds the device.
#[derive(Clone)]
pub(crate) struct AllocContext {
    pub(super) hca: Arc<Hca>,
    pub(super) node: NumaNode,
}

/// The port of an RDMA device that an IP address is on, with our protection domain there.
pub(crate) struct Hca {
    pub(super) pd: Arc<Pd>,
    pub(super) port: u32,
    pub(super) quirks: Quirks,
    pub(super) can: Capabilities,
    /// The largest inline size that the device has not refused.
    inline: Atomic<u32>,
}

impl Hca {
    /// Fails with `ENOTSUPP` if the device's queues or MRs are too small to work with.
    pub(super) fn new(device: &Device, port: u32) -> Result<Arc<Self>> {
        let quirks = Quirks::of(device, port);
        let hca = Self {
            pd: Pd::new(device)?,
            port,
            quirks,
            can: device.capabilities(),
            inline: Atomic::new(if quirks.garbles_inline { 0 } else { u32::MAX }),
        };
        let registers = hca.can.mr_pages.min(MAX_FRAGS.into()) as usize * PAGE_SIZE >= MAX_PAYLOAD;

        if !registers || hca.own_queue_depth() < MIN_DEPTH {
            return Err(ENOTSUPP);
        }
        mem::arc(hca)
    }

    pub(super) fn device(&self) -> &Device {
        self.pd.device()
    }

    /// Whether connections share receive queues.
    pub(super) fn shares_receives(&self) -> bool {
        self.quirks.has_rnr_retry && self.can.srq_depth > 0 && params::use_srq() != 0
    }

    /// The largest depth whose receives fit a queue of the device.
    fn own_queue_depth(&self) -> u16 {
        let fixed = credits::receive_buffers(Version::V2, 0) + self.quirks.spare_receives;

        (self.can.queue_depth.saturating_sub(fixed) / 2).min(MAX_DEPTH.into()) as u16
    }

    /// The largest depth of a connection.
    pub(super) fn max_depth(&self) -> u16 {
        if self.shares_receives() {
            MAX_DEPTH
        } else {
            self.own_queue_depth()
        }
    }

    /// How many receives a connection keeps on a queue of its own.
    pub(super) fn own_receives(&self, config: &ConnConfig) -> u32 {
        if self.shares_receives() {
            0
        } else {
            credits::receive_buffers(config.version, config.depth) + self.quirks.spare_receives
        }
    }

    /// The depth of a send queue for `sends` messages. Providers round up to a power of two after
    /// adding a slot. A transfer that needs more is posted in parts.
    pub(super) fn send_depth(&self, sends: u16) -> u32 {
        let depth = (2 * u32::from(sends)).next_power_of_two().clamp(64, 512) - 1;

        depth.min(self.can.queue_depth)
    }

    pub(super) fn send_sges(&self) -> u32 {
        self.can.send_sges.clamp(1, MAX_SGES)
    }

    /// Calls `create` with ever smaller inline sizes, until the device takes one.
    pub(super) fn with_inline<T>(&self, mut create: impl FnMut(u32) -> Result<T>) -> Result<T> {
        let mut result = Err(EINVAL);

        for size in INLINE_SIZES
            .into_iter()
            .filter(|&size| size <= self.inline.load(Relaxed))
        {
            result = create(size);
            match &result {
                Ok(_) => self.inline.store(size, Relaxed),
                Err(error) if *error != ENOMEM => continue,
                Err(_) => {}
            }
            break;
        }
        result
    }
}
