// SPDX-License-Identifier: GPL-2.0

//! The o2ib protocol as pure state machines: events in, actions out.
//!
//! Nothing here allocates, locks, reads a clock or calls the kernel. Cargo compiles these same
//! files for the host tests, so they may name only `core` and each other (through `super`).

#![forbid(unsafe_code)]
// The items are public for the host build, where this module is a crate's interface, and no one
// build of the kernel module uses them all.
#![allow(dead_code, unreachable_pub)]

pub mod checksum;
pub mod closes;
pub mod cm;
pub mod codec;
pub mod credits;
pub mod eager;
pub mod engine;
pub mod errno;
pub mod features;
pub mod gather;
pub mod handshake;
pub mod health;
pub mod lnet;
pub mod moderation;
pub mod nid;
pub mod peer;
pub mod placement;
pub mod pool;
pub mod reject;
pub mod replies;
pub mod transfer;
pub mod tunables;
pub mod wire;
