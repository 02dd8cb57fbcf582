// SPDX-License-Identifier: GPL-2.0

//! The network under the driver: interfaces, RDMA ports, addresses, and the paths to peers.
//!
//! Nothing here depends on the driver, so all of it works beside C too.

pub mod icmp;
pub mod ip;
pub mod netdev;
pub mod path;
pub mod port;
pub mod sysfs;
