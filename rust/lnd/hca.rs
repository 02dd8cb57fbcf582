// SPDX-License-Identifier: GPL-2.0

//! An RDMA device's port, and the sizes that the driver uses on it.

use crate::{
    os::{mem, params},
    proto::{
        credits,
        handshake::{ConnConfig, MAX_DEPTH, MIN_DEPTH},
        wire::{Version, MAX_FRAGS, MAX_PAYLOAD},
    },
    rdma::{Capabilities, Device, Pd, Quirks},
};
use core::fmt;
use kernel::{
    alloc::NumaNode,
    page::PAGE_SIZE,
    prelude::*,
    sync::{
        atomic::{Atomic, Relaxed},
        Arc,
    },
};

/// The gather entries and inline bytes of a send queue's slots.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Shape {
    pub(super) sges: u32,
    pub(super) inline: u32,
}

/// The shapes to try. No device tells its inline limit, and mlx4 and mlx5 may report more entries
/// than fit a slot. 288 bytes take the room of the 18 entries that most devices get, the second
/// shape fits a slot of 512 bytes, and the last is what the C driver asks for.
const SHAPES: [(u32, u32); 4] = [(u32::MAX, 288), (22, 288), (8, 80), (2, 0)];
/// How many transfers of the largest size an adapter's send queue holds, if the credits allow as
/// many. At 400 Gb/s they take over 160 microseconds, which is time enough to post more.
const BULK_TRANSFERS: u32 = 8;
const MAX_SEND_DEPTH: u32 = 1023;

/// Where sends complete before they arrive, more than two NOOPs can be on their way.
fn spare_receives(quirks: &Quirks) -> u32 {
    if quirks.sends_complete_early {
        4
    } else {
        0
    }
}

/// Why the driver cannot use a device.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Unsuitable {
    /// An MR has this many pages.
    SmallMrs(u32),
    /// A queue has this many slots.
    ShortQueues(u32),
}

impl fmt::Display for Unsuitable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let needed = MAX_PAYLOAD / PAGE_SIZE;

        match self {
            Self::SmallMrs(0) => f.write_str("has no fast memory registration"),
            Self::SmallMrs(pages) => write!(
                f,
                "registers {pages} pages at most, and LNet needs {needed}"
            ),
            Self::ShortQueues(slots) => {
                write!(f, "has queues of {slots} slots, too few for a connection")
            }
        }
    }
}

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
    /// How many fatal events the device had had when this was made.
    failures: u32,
    /// The index of the first of [`SHAPES`] that the device has not refused.
    shape: Atomic<usize>,
}

impl Hca {
    pub(super) fn new(device: &Device, port: u32) -> Result<Arc<Self>> {
        mem::arc(Self {
            failures: device.failures(),
            pd: Pd::new(device)?,
            port,
            quirks: device.quirks(port),
            can: device.capabilities(),
            shape: Atomic::new(0),
        })
    }

    pub(super) fn check(&self) -> Result<(), Unsuitable> {
        if (self.can.mr_pages.min(MAX_FRAGS.into()) as usize) < MAX_PAYLOAD / PAGE_SIZE {
            return Err(Unsuitable::SmallMrs(self.can.mr_pages));
        }
        if self.own_queue_depth() < MIN_DEPTH {
            return Err(Unsuitable::ShortQueues(self.can.queue_depth));
        }
        Ok(())
    }

    pub(super) fn device(&self) -> &Device {
        self.pd.device()
    }

    /// Whether the device has had a fatal event since, even if it has recovered.
    pub(super) fn is_broken(&self) -> bool {
        self.device().failures() != self.failures
    }

    /// Whether connections share receive queues.
    pub(super) fn shares_receives(&self) -> bool {
        let is_safe = self.quirks.has_rnr_retry && self.quirks.raises_last_wqe;

        is_safe && self.can.srq_depth > 0 && params::use_srq() != 0
    }

    /// The largest depth whose receives fit a queue of the device.
    fn own_queue_depth(&self) -> u16 {
        let fixed = credits::receive_buffers(Version::V2, 0) + spare_receives(&self.quirks);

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
            credits::receive_buffers(config.version, config.depth) + spare_receives(&self.quirks)
        }
    }

    /// The depth of a send queue for `sends` messages. A transfer that does not fit takes several
    /// doorbells.
    pub(super) fn send_depth(&self, sends: u16, shape: Shape) -> u32 {
        // Providers round up to a power of two after adding a slot.
        let messages = (2 * u32::from(sends)).next_power_of_two().clamp(64, 512) - 1;
        // The writes of separate pages and their DONE, as `Tx::work_requests` reckons them.
        let pages = (MAX_PAYLOAD / PAGE_SIZE) as u32 + 1;
        let transfer = pages.checked_div(shape.sges).unwrap_or(pages) + 2;
        let bulk = match self.quirks.is_software {
            true => 0,
            false => u32::from(sends).min(BULK_TRANSFERS) * transfer + 1,
        };

        messages
            .max(bulk)
            .min(MAX_SEND_DEPTH)
            .min(self.can.queue_depth)
    }

    /// Calls `create` with ever smaller shapes, until the device takes one.
    pub(super) fn with_shape<T>(&self, mut create: impl FnMut(Shape) -> Result<T>) -> Result<T> {
        let most_sges = match params::max_send_sge() {
            0 => self.quirks.useful_sges,
            given => given.min(MAX_FRAGS.into()),
        };
        let is_inline = self.quirks.sends_inline && params::use_inline() != 0;
        let mut refused = None;

        for (index, (sges, inline)) in SHAPES
            .into_iter()
            .enumerate()
            .skip(self.shape.load(Relaxed))
        {
            let shape = Shape {
                sges: sges.min(most_sges).min(self.can.send_sges).max(1),
                inline: if is_inline { inline } else { 0 },
            };

            if refused.replace(shape) == Some(shape) {
                continue;
            }
            match create(shape) {
                Err(error) if error == EINVAL => {}
                result => return result.inspect(|_| self.shape.store(index, Relaxed)),
            }
        }
        Err(EINVAL)
    }
}
