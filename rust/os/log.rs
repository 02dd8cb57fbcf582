// SPDX-License-Identifier: GPL-2.0

//! Log lines that format with `core::fmt`, as the types of `proto` do, and may be rate-limited.

use super::time::Time;
use kernel::sync::atomic::{Atomic, Relaxed};

/// Lets a burst of lines through in each period.
pub(crate) struct RateLimit {
    period: Atomic<u64>,
    lines: Atomic<u32>,
}

impl RateLimit {
    const PERIOD_MS: u64 = 5000;
    const BURST: u32 = 10;

    /// A limit that has seen no line.
    pub(crate) const fn new() -> Self {
        Self {
            period: Atomic::new(0),
            lines: Atomic::new(0),
        }
    }

    /// Whether to print a line now. Reports the lines dropped in the last period.
    pub(crate) fn admit(&self) -> bool {
        let period = Time::now().as_millis() / Self::PERIOD_MS;

        if self.period.xchg(period, Relaxed) != period {
            let dropped = self.lines.xchg(0, Relaxed).saturating_sub(Self::BURST);
            if dropped > 0 {
                info!("{dropped} lines like the next were left out");
            }
        }
        self.lines.fetch_add(1, Relaxed) < Self::BURST
    }
}

/// Logs a fault of the driver's own, and raises a kernel warning.
#[cold]
pub(crate) fn bug(what: core::fmt::Arguments<'_>) {
    error!("BUG: {what}");
    // SAFETY: It has no requirements.
    unsafe { crate::bindings::warn() };
}

/// Calls [`bug`] if `broken`, which no peer may be able to bring about.
pub(crate) fn warn_on(broken: bool, what: &str) {
    if broken {
        bug(format_args!("{what}"));
    }
}

/// Logs a line of information.
macro_rules! info {
    ($($arg:tt)*) => {
        ::kernel::pr_info!("{}\n", ::core::format_args!($($arg)*))
    };
}

/// Logs a line about an error that an administrator's own action met.
macro_rules! error {
    ($($arg:tt)*) => {
        ::kernel::pr_err!("{}\n", ::core::format_args!($($arg)*))
    };
}

/// Logs a line about a problem that others can cause, rate-limited per call site.
macro_rules! problem {
    ($($arg:tt)*) => {{
        static LIMIT: $crate::os::log::RateLimit = $crate::os::log::RateLimit::new();

        if LIMIT.admit() {
            ::kernel::pr_warn!("{}\n", ::core::format_args!($($arg)*));
        }
    }};
}

pub(crate) use {error, info, problem};
