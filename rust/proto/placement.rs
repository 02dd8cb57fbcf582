// SPDX-License-Identifier: GPL-2.0

//! Which CPUs of a partition poll, and which completion queue a new connection goes to.

/// The CPUs that poll, of a partition's `cpus`. Unless `nscheds` gives their number, they are half
/// of them but two to four, as the C driver's schedulers are.
pub fn polling_cpus(cpus: &[u32], nscheds: i32) -> &[u32] {
    let count = match usize::try_from(nscheds) {
        Ok(given @ 1..) => given,
        _ => (cpus.len() / 2).clamp(2, 4),
    };

    cpus.get(..count).unwrap_or(cpus)
}

/// The entries of a completion queue.
#[derive(Clone, Copy, Debug)]
pub struct CqLoad {
    /// Those that connections have reserved.
    pub taken: u32,
    /// The rest.
    pub free: u32,
}

/// Where a connection goes.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Placement {
    /// To the completion queue with this index.
    Existing(usize),
    /// To a new one.
    New {
        /// Where it is polled, if the partition has a CPU.
        cpu: Option<u32>,
        /// Whether it is needed because the others are full.
        is_overflow: bool,
    },
}

/// Places a connection that needs `entries`. `made` is how many queues the partition has ever had.
///
/// Connections are spread over one queue for each of the polling `cpus`, and more queues are made
/// only when those are full.
pub fn place(
    cpus: &[u32],
    cqs: impl ExactSizeIterator<Item = CqLoad>,
    made: usize,
    entries: u32,
) -> Placement {
    let is_spread = cqs.len() >= cpus.len();

    match cqs.enumerate().max_by_key(|(_, cq)| cq.free) {
        Some((index, cq)) if cq.free >= entries && (is_spread || cq.taken == 0) => {
            Placement::Existing(index)
        }
        _ => Placement::New {
            cpu: made
                .checked_rem(cpus.len())
                .and_then(|index| cpus.get(index).copied()),
            is_overflow: is_spread,
        },
    }
}
