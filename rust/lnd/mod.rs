// SPDX-License-Identifier: GPL-2.0

//! The driver: it runs [`proto`](crate::proto) over [`rdma`](crate::rdma) for an [`Upper`] layer.
//!
//! The modules are declared from the bottom up, and none imports one of a later group. Where a part
//! must call the one that owns it, it declares a trait for that: [`cq::QpOwner`],
//! [`conn::ConnOwner`], [`peer::PeerOwner`] and [`dev::DevUser`]. Each has one implementation, so
//! the calls are direct.
//!
//! `Documentation/architecture.md` has the objects, who owns them, and the order of the locks.

#![forbid(unsafe_code)]

// Leaves.
mod cpus;
mod fifo;
mod settings;
mod stats;
mod walk;
mod workqueues;

// What the parts below share.
mod hca;
mod ni;
mod past;

// Descriptors and their pools.
mod caches;
mod pool;
mod rx;
mod tx;

// Completion queues, and the CPU partitions that own them and the pools.
mod cq;

mod cpt;

// Connections, and the peers that own them.
mod conn;

mod peer;

// IP addresses, and the interfaces that are on them.
mod dev;

mod interface;

// The whole.
mod debugfs;

mod driver;

pub(crate) use driver::Driver;
#[cfg(ko2iblnd_lnet)]
pub(crate) use interface::RxPrivate;
pub(crate) use interface::{Incoming, Interface, InterfaceGuard, Outgoing, Route, Upper};
pub(crate) use settings::Settings;
