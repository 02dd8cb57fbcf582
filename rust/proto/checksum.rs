// SPDX-License-Identifier: GPL-2.0

//! The message checksum.
//!
//! The C driver adds bytes as plain `char`, which x86 kernels before 6.2 sign-extend and others
//! zero-extend. We send the second form and accept both.

use core::ops::Range;

/// Where the checksum stands in a message. These bytes count as zero.
pub const FIELD: Range<usize> = 12..16;

fn sum(message: &[u8], widen: impl Fn(u8) -> u32) -> u32 {
    let sum = message.iter().enumerate().fold(0u32, |sum, (at, &byte)| {
        let byte = if FIELD.contains(&at) { 0 } else { byte };
        sum.rotate_left(1).wrapping_add(widen(byte))
    });

    // Zero on the wire means "no checksum".
    sum.max(1)
}

/// The checksum of `message` with its bytes zero-extended.
pub fn unsigned(message: &[u8]) -> u32 {
    sum(message, u32::from)
}

/// The checksum of `message` with its bytes sign-extended.
pub fn signed(message: &[u8]) -> u32 {
    sum(message, |byte| i32::from(byte as i8) as u32)
}

/// Whether `claimed` is absent, or right in either form.
pub fn verify(message: &[u8], claimed: u32) -> bool {
    claimed == 0 || claimed == unsigned(message) || claimed == signed(message)
}
