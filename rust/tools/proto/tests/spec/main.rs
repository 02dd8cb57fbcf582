// SPDX-License-Identifier: GPL-2.0

//! Tests of `rust/proto` against the protocol as the C driver speaks it.

mod captured;
mod closes;
mod cm;
mod common;
mod credits;
mod engine;
mod features;
mod gather;
mod handshake;
mod health;
mod lnet;
mod moderation;
mod peer;
mod placement;
mod pool;
mod replies;
mod transfer;
mod tunables;
mod wire;
