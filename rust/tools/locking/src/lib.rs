// SPDX-License-Identifier: GPL-2.0

//! Lost wake-ups, under loom.
//!
//! This crate compiles the module's own `lnd/pool.rs`, with its locks and work items, and gives it
//! loom's primitives in place of the kernel's. No sleep has a timeout here, so a lost wake-up is a
//! deadlock.

#![cfg(test)]

extern crate self as kernel;

mod kernel_crate;
#[allow(dead_code, reason = "the rest of the driver is not here")]
mod lnd;
mod os;
mod tests;

use kernel_crate::*;
use o2ib_proto as proto;
