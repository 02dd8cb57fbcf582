// SPDX-License-Identifier: GPL-2.0

//! Measures the paths to peers with echoes: loss, the largest packet, delay and speed.

use super::icmp::{Echo, Icmp};
use std::{io, net::Ipv4Addr, time::Duration};

/// A path that loses this share of its echoes is lossy.
const LOSSY_PERCENT: f64 = 1.0;
/// A path that has lost any echo gets so many in all, which tells 1% from 3% for certain.
const CONFIRMING: u32 = 1000;
/// An MTU is too small only if so many echoes of one size are all lost.
const TRIES: u32 = 12;
/// Above this loss, that can be chance.
const HOPELESS_PERCENT: f64 = 30.0;
/// It passes on any IP path.
const SMALL: u32 = 576;
/// The MTUs that switches and interfaces are commonly left at.
const COMMON_MTUS: [u32; 4] = [9000, 4200, 2044, 1500];
/// Too few to overflow any queue.
const WINDOW: usize = 32;
/// For a first round, in which many may be absent.
const WIDE_WINDOW: usize = 256;
/// A train is so many large echoes, sent back to back.
const TRAIN: usize = 16;
const TRAINS: usize = 10;

/// No fabric within a site takes so long for the quickest of its round trips.
pub const SLOW_RTT: Duration = Duration::from_millis(50);

/// What became of the echoes to one address.
#[derive(Clone, Copy, Debug, Default)]
pub struct Tally {
    pub sent: u32,
    pub answered: u32,
    /// The shortest.
    pub rtt: Duration,
}

impl Tally {
    pub fn loss_percent(&self) -> f64 {
        100.0 * f64::from(self.sent - self.answered) / f64::from(self.sent.max(1))
    }

    pub fn is_lossy(&self) -> bool {
        self.loss_percent() >= LOSSY_PERCENT
    }
}

/// The path to an address that answers echoes.
#[derive(Clone, Copy, Debug)]
pub struct Path {
    pub echoes: Tally,
    /// The largest of the sizes tried that passes, unless loss hides that.
    pub mtu: Option<u32>,
}

/// Measures many paths at once, so that all share each wait for lost echoes.
pub struct Prober<'a> {
    pub icmp: Icmp,
    /// The largest packet that must pass.
    pub mtu: u32,
    pub progress: &'a dyn Fn(),
}

impl Prober<'_> {
    /// Gives each path `count(index)` echoes of `size`, by turns, and adds them to its tally.
    fn round(
        &mut self,
        addrs: &[Ipv4Addr],
        tallies: &mut [Tally],
        (size, window): (u32, usize),
        count: impl Fn(usize, &Tally) -> u32,
    ) -> io::Result<()> {
        let counts: Vec<_> = tallies
            .iter()
            .enumerate()
            .map(|(at, it)| count(at, it))
            .collect();
        let counts = &counts;
        let turn = |turn| (0..addrs.len()).filter(move |&at| turn < counts[at]);
        let order: Vec<_> = (0..counts.iter().copied().max().unwrap_or(0))
            .flat_map(turn)
            .collect();
        let echoes: Vec<_> = order
            .iter()
            .map(|&at| Echo {
                to: addrs[at],
                size,
            })
            .collect();
        let replies = self.icmp.exchange(&echoes, window, self.progress)?;

        for (at, reply) in order.into_iter().zip(replies) {
            let tally = &mut tallies[at];

            tally.sent += 1;
            if let Some(reply) = reply {
                tally.answered += 1;
                if tally.answered == 1 || reply.rtt < tally.rtt {
                    tally.rtt = reply.rtt;
                }
            }
        }
        Ok(())
    }

    /// Which of the `wanted` addresses answer an echo of `size`.
    fn passes(
        &mut self,
        addrs: &[Ipv4Addr],
        shape: (u32, usize),
        wanted: impl Fn(usize) -> bool,
    ) -> io::Result<Vec<bool>> {
        let mut tallies = vec![Tally::default(); addrs.len()];

        for count in [1, TRIES - 1] {
            self.round(addrs, &mut tallies, shape, |at, tally| {
                count * u32::from(wanted(at) && tally.answered == 0)
            })?;
        }
        Ok(tallies.iter().map(|tally| tally.answered > 0).collect())
    }

    /// Each path gets `echoes` to show its loss. It is `None` if no echo is answered.
    pub fn measure(&mut self, addrs: &[Ipv4Addr], echoes: u32) -> io::Result<Vec<Option<Path>>> {
        // These wait for ARP, and so don't count.
        let present = self.passes(addrs, (SMALL, WIDE_WINDOW), |_| true)?;
        let mut tallies = vec![Tally::default(); addrs.len()];

        self.round(addrs, &mut tallies, (SMALL, WINDOW), |at, _| {
            echoes * u32::from(present[at])
        })?;
        self.round(addrs, &mut tallies, (SMALL, WINDOW), |_, tally| {
            CONFIRMING.saturating_sub(tally.sent) * u32::from(tally.answered < tally.sent)
        })?;

        let own = self.mtu;
        let can_tell = |at: usize| present[at] && tallies[at].loss_percent() < HOPELESS_PERCENT;
        let mut mtus = vec![None; addrs.len()];
        for size in [own]
            .into_iter()
            .chain(COMMON_MTUS.into_iter().filter(|&size| size < own))
        {
            let open = |at: usize| can_tell(at) && mtus[at].is_none();
            let passes = self.passes(addrs, (size, WINDOW), open)?;

            for (mtu, passes) in mtus.iter_mut().zip(passes) {
                *mtu = mtu.or(passes.then_some(size));
            }
        }

        let path = |at: usize| Path {
            echoes: tallies[at],
            mtu: mtus[at].or(can_tell(at).then_some(SMALL)),
        };
        Ok((0..addrs.len())
            .map(|at| present[at].then(|| path(at)))
            .collect())
    }

    /// The speed in Mbit/s at which the replies of the best train arrive, if all are below `floor`.
    ///
    /// The slowest hop spaces them out. A node answers echoes far more slowly than its adapter
    /// moves data, so this tells nothing of a fast link.
    pub fn speed_below(&mut self, to: Ipv4Addr, size: u32, floor: f64) -> io::Result<Option<f64>> {
        let mut best = 0.0;

        for _ in 0..TRAINS {
            let replies = self
                .icmp
                .exchange(&[Echo { to, size }; TRAIN], TRAIN, self.progress)?;
            let times = || replies.iter().flatten().map(|reply| reply.arrived);

            if let Some((first, last)) = times().min().zip(times().max()) {
                let bits = (times().count() - 1) as f64 * f64::from(size) * 8.0;

                best = f64::max(best, bits / (last - first).as_secs_f64() / 1e6);
            }
            if best >= floor {
                return Ok(None);
            }
        }
        Ok(Some(best))
    }
}
