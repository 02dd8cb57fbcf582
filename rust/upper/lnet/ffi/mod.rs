// SPDX-License-Identifier: GPL-2.0

//! Safe wrappers for LNet, by way of `shim.c`.
//!
//! The types carry LNet's ownership rules. A [`Message`] is finalized exactly once, a request comes
//! back from LNet exactly once, and LNet frees no interface while its [`Ni`] exists.

mod bindings;
mod lnd;
mod message;
mod ni;

pub(super) use lnd::{Command, Key, Lnd, Registration};
pub(super) use message::{Envelope, Message, Reply};
pub(super) use ni::{Address, Addresses, Ni, Starting};

/// The tunables of one interface.
pub(super) type NiTunables = bindings::o2ib_lnet_ni_tunables;
/// The tunables that the interfaces of a net share. -1 asks for the default.
pub(super) type NetTunables = bindings::o2ib_lnet_net_tunables;

use crate::rdma::Device;
use core::ptr;

/// The seconds that LNet allows a driver for one attempt at a message.
pub(super) fn timeout() -> u32 {
    // SAFETY: It has no requirements.
    unsafe { bindings::o2ib_lnet_timeout() }
}

/// How far `device` is from GPU number `gpu`. LNet prefers the interface with the lowest value.
pub(super) fn gpu_priority(device: Option<&Device>, gpu: u32) -> u32 {
    let device = device.map_or(ptr::null_mut(), Device::dma_device);

    // SAFETY: It takes null, or a live `struct device`.
    unsafe { bindings::o2ib_lnet_gpu_priority(device, gpu) }
}

/// One of LNet's CPU partitions.
///
/// # Invariants
///
/// The number is that of a partition. Their table is fixed while LNet is loaded.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Partition(i32);

impl Partition {
    /// Its CPUs, online or not.
    pub(super) fn cpus(self) -> impl Iterator<Item = u32> {
        (0..kernel::cpu::nr_cpu_ids()).filter(move |&cpu| {
            // SAFETY: The partition exists by the type invariant, and the CPU is a possible one.
            unsafe { bindings::o2ib_lnet_cpt_has_cpu(self.0, cpu) }
        })
    }
}
