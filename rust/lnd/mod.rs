// SPDX-License-Identifier: GPL-2.0

//! The driver: it runs [`proto`](crate::proto) over [`rdma`](crate::rdma) for a [`Upper`].
//!
//! `Documentation/architecture.md` has the objects, who owns them, and the order of the locks.

#![forbid(unsafe_code)]

mod accept;
mod conn;
mod cpt;
mod cq;
mod debugfs;
mod dev;
mod driver;
mod fifo;
mod hca;
mod incoming;
mod interface;
mod peer;
mod peers;
mod pending;
mod pool;
mod settings;
mod stats;
mod tx;
mod upper;
mod walk;

pub(crate) use driver::{DevRef, Driver};
pub(crate) use incoming::Incoming;
#[cfg(ko2iblnd_lnet)]
pub(crate) use incoming::RxPrivate;
pub(crate) use interface::{Interface, InterfaceGuard};
pub(crate) use settings::Settings;
pub(crate) use upper::{Outgoing, Upper};
