// SPDX-License-Identifier: GPL-2.0

//! Two nodes that run the module's protocol code, and what must hold between them.
//!
//! The models supply only what the driver and the fabric would: queues, and an order of events.
//! Every decision is made by `rust/proto`. The tests explore small models exhaustively, and the
//! fuzzer walks through large ones.

pub mod connect;
pub mod traffic;

#[cfg(test)]
mod tests;

/// The side `index` of a pair, and the other one.
fn split<T>([first, second]: &mut [T; 2], index: usize) -> (&mut T, &mut T) {
    match index {
        0 => (first, second),
        _ => (second, first),
    }
}
