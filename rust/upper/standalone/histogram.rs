// SPDX-License-Identifier: GPL-2.0

//! Latency percentiles in constant space. `o2ibctl`'s tests compile this file too.

use super::abi::Latency;
use core::ops::DerefMut;

/// Each power of two is divided into `1 << FINE` buckets.
const FINE: u32 = 4;
/// Enough for 18 minutes. The last takes whatever is longer.
pub(super) const BUCKETS: usize = (41 - FINE as usize) << FINE;

/// Nanosecond values, counted in [`BUCKETS`] buckets.
pub(super) struct Histogram<B> {
    buckets: B,
    count: u64,
    sum: u64,
    min: u64,
    max: u64,
}

fn bucket_of(value: u64) -> usize {
    let shift = (value | 1).ilog2().saturating_sub(FINE);

    (((shift as usize) << FINE) + (value >> shift) as usize).min(BUCKETS - 1)
}

fn middle_of(bucket: usize) -> u64 {
    let shift = (bucket >> FINE).saturating_sub(1);

    (((bucket - (shift << FINE)) as u64) << shift) + (1 << shift) / 2
}

impl<B: DerefMut<Target = [u64]>> Histogram<B> {
    /// `buckets` are zero.
    pub(super) fn new(buckets: B) -> Self {
        Self {
            buckets,
            count: 0,
            sum: 0,
            min: u64::MAX,
            max: 0,
        }
    }

    pub(super) fn record(&mut self, value: u64) {
        if let Some(bucket) = self.buckets.get_mut(bucket_of(value)) {
            *bucket += 1;
        }
        self.count += 1;
        self.sum = self.sum.saturating_add(value);
        self.min = self.min.min(value);
        self.max = self.max.max(value);
    }

    fn percentile(&self, per_mille: u64) -> u64 {
        let rank = self.count.saturating_mul(per_mille).div_ceil(1000);
        let mut seen = 0;
        let bucket = self.buckets.iter().position(|count| {
            seen += count;
            seen >= rank
        });

        bucket.map_or(0, middle_of).max(self.min).min(self.max)
    }

    pub(super) fn summary(&self) -> Latency {
        Latency {
            min: self.min.min(self.max),
            mean: self.sum.checked_div(self.count).unwrap_or(0),
            percentiles: [500, 900, 990, 999].map(|per_mille| self.percentile(per_mille)),
            max: self.max,
        }
    }
}
