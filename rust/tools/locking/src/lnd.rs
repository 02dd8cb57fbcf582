// SPDX-License-Identifier: GPL-2.0

//! The shipped pool, and the little that it needs from the rest of the driver.

#[path = "../../../lnd/caches.rs"]
mod caches;
#[path = "../../../lnd/fifo.rs"]
mod fifo;
#[path = "../../../lnd/pool.rs"]
mod pool;

mod hca {
    #[derive(Clone)]
    pub struct AllocContext;
}

mod workqueues {
    #[derive(Clone, Default)]
    pub struct Workqueues {
        pub pools: crate::os::work::WorkQueue,
    }
}

mod fifo_tests;
mod tests;
