// SPDX-License-Identifier: GPL-2.0

//! The driver's workqueues, the load on their CPUs, and its registration with the RDMA core.

use super::cpus::CpuLoads;
use crate::{
    os::{
        mem,
        wait::{UseCount, UseGuard},
        work::WorkQueue,
    },
    rdma::Client,
};
use core::ops::Deref;
use kernel::{prelude::*, sync::Arc};

/// What exists from loading to unloading.
///
/// A work item only ever waits for items of the queues that are listed after its own.
pub(crate) struct Shared {
    pub(super) devs: WorkQueue,
    pub(super) conns: WorkQueue,
    pub(super) pools: WorkQueue,
    pub(super) pollers: WorkQueue,
    /// Ranks with `pollers`: neither waits for the other.
    pub(super) unbound_pollers: WorkQueue,
    pub(super) cpu_loads: CpuLoads,
    pub(super) client: Client,
}

/// The owner of [`Shared`]. Dropping it waits until no [`Workqueues`] is left.
pub(super) struct Owner {
    shared: Arc<Shared>,
    users: Arc<UseCount>,
}

impl Owner {
    pub(super) fn new() -> Result<Self> {
        let shared = mem::arc(Shared {
            devs: WorkQueue::unbound(c"o2ib_port")?,
            conns: WorkQueue::unbound(c"o2ib_conn")?,
            pools: WorkQueue::unbound(c"o2ib_pool")?,
            pollers: WorkQueue::per_cpu(c"o2ib_poll")?,
            unbound_pollers: WorkQueue::unbound(c"o2ib_poll_unbound")?,
            cpu_loads: CpuLoads::new()?,
            client: Client::new(c"ko2iblnd")?,
        })?;

        Ok(Self {
            shared,
            users: UseCount::new()?,
        })
    }

    pub(super) fn share(&self) -> Workqueues {
        Workqueues {
            shared: self.shared.clone(),
            _user: self.users.guard(),
        }
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        self.users.wait();
    }
}

/// A reference to [`Shared`] that is never the last. A work item may drop it, whereas destroying a
/// workqueue from one of its items would deadlock.
#[derive(Clone)]
pub(crate) struct Workqueues {
    shared: Arc<Shared>,
    _user: UseGuard,
}

impl Deref for Workqueues {
    type Target = Shared;

    fn deref(&self) -> &Shared {
        &self.shared
    }
}
