// SPDX-License-Identifier: GPL-2.0

//! How the last connections to one peer ended.
//!
//! The close that an administrator asks about is followed by hours of failed attempts to connect
//! again, and may have been one of many at once. Neither may push it out, so both are merged.

use super::health::Cause;

/// How many entries a peer has.
pub const KEPT: usize = 8;
/// Connections that close for one reason within so many microseconds share an entry.
const TOGETHER_US: u64 = 10_000_000;

/// One close, or several that belong together. The times are microseconds since 1970.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Close {
    /// When the first of them was.
    pub first: u64,
    /// When the last was.
    pub last: u64,
    /// How many there were.
    pub count: u32,
    /// Whether they were connections, and not attempts at one.
    pub established: bool,
    /// That of the first connection, or of the last attempt.
    pub cause: Cause,
}

/// The latest entries.
#[derive(Clone, Copy, Debug, Default)]
pub struct Closes([Option<Close>; KEPT]);

impl Closes {
    /// A connection or an attempt has ended at `now`.
    pub fn note(&mut self, now: u64, established: bool, cause: Cause) {
        let [.., latest] = &mut self.0;
        let belongs = |close: &&mut Close| match (close.established, established) {
            (false, false) => true,
            (true, true) => {
                close.cause.index() == cause.index() && now.abs_diff(close.first) <= TOGETHER_US
            }
            _ => false,
        };

        if let Some(close) = latest.as_mut().filter(belongs) {
            (close.last, close.count) = (now, close.count.saturating_add(1));
            if !established {
                close.cause = cause;
            }
            return;
        }
        self.0.rotate_left(1);
        let [.., latest] = &mut self.0;
        *latest = Some(Close {
            first: now,
            last: now,
            count: 1,
            established,
            cause,
        });
    }

    /// The entries, oldest first.
    pub fn iter(&self) -> impl Iterator<Item = &Close> {
        self.0.iter().flatten()
    }
}
