// SPDX-License-Identifier: GPL-2.0

//! Lustre's network layer (LNet) over InfiniBand, RoCE and iWARP.
//!
//! [`proto`] is the o2ib protocol, [`lnd`] the driver that runs it over [`rdma`] and [`os`], and
//! [`upper`] what the driver moves messages for. `Documentation/architecture.md` shows how they
//! fit.

// A panic in the kernel is a crash.
#![warn(
    clippy::expect_used,
    clippy::indexing_slicing,
    clippy::panic,
    clippy::unreachable,
    clippy::unwrap_used
)]

mod bindings;
mod lnd;
mod os;
mod proto;
mod rdma;
mod upper;

/// The examples in the documentation, which are compiled and never run. Some use wrappers that
/// only the standalone build has.
#[cfg(all(ko2iblnd_test, not(ko2iblnd_lnet)))]
const _: () = include!(env!("KO2IBLND_EXAMPLES"));

use kernel::prelude::*;

module! {
    type: Ko2iblnd,
    name: "ko2iblnd",
    description: "LNet over InfiniBand, RoCE and iWARP, in Rust",
    license: "GPL",
}

struct Ko2iblnd {
    _node: upper::Node,
}

impl kernel::Module for Ko2iblnd {
    fn init(_module: &'static ThisModule) -> Result<Self> {
        Ok(Self {
            _node: upper::Node::start()?,
        })
    }
}
