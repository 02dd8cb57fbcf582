// SPDX-License-Identifier: GPL-2.0

//! What all interfaces share.

use super::{debugfs, dev::Dev, walk, Interface, Upper};
use crate::{
    os::{
        debugfs::Directory,
        mem,
        net::{Name, Namespace},
        wait::{UseCount, UseGuard},
        work::WorkQueue,
    },
    rdma::Client,
};
use core::{net::Ipv4Addr, ops::Deref};
use kernel::{
    new_mutex,
    prelude::*,
    sync::{Arc, Mutex},
};

/// The workqueues, and the registration with the RDMA core.
///
/// An item only ever waits for items of the queues listed after its own.
pub(super) struct Shared {
    pub(super) devs: WorkQueue,
    pub(super) conns: WorkQueue,
    pub(super) pools: WorkQueue,
    pub(super) pollers: WorkQueue,
    /// Ranks with `pollers`: neither waits for the other.
    pub(super) unbound_pollers: WorkQueue,
    pub(super) client: Client,
}

/// A reference to [`Shared`] that is never the last, so that a work item may drop it.
#[derive(Clone)]
pub(super) struct Workqueues {
    shared: Arc<Shared>,
    _user: UseGuard,
}

impl Deref for Workqueues {
    type Target = Shared;

    fn deref(&self) -> &Shared {
        &self.shared
    }
}

struct OpenDev<U: Upper> {
    serial: u64,
    dev: Arc<Dev<U>>,
    users: u32,
}

impl<U: Upper> Unpin for OpenDev<U> {}

/// The devs that are open.
#[pin_data]
pub(super) struct Registry<U: Upper> {
    #[pin]
    devs: Mutex<KVec<OpenDev<U>>>,
}

impl<U: Upper> Registry<U> {
    /// Every interface that is running, though it may stop at any time.
    pub(super) fn interfaces(&self) -> impl Iterator<Item = Arc<Interface<U>>> + '_ {
        let devs = walk::by_key(|from| {
            let devs = self.devs.lock();
            let open = devs.iter().find(|open| open.serial >= from)?;

            Some((open.serial, open.dev.clone()))
        });

        devs.flat_map(|dev| walk::by_key(move |from| dev.interface_from(from)))
    }
}

/// The driver. Dropping it waits until every interface has stopped and been let go of.
pub(crate) struct Driver<U: Upper> {
    debugfs: Option<Directory<Registry<U>>>,
    registry: Arc<Registry<U>>,
    shared: Arc<Shared>,
    users: Arc<UseCount>,
}

impl<U: Upper> Driver<U> {
    /// Sets the driver up, with no interface.
    pub(crate) fn new() -> Result<Self> {
        let shared = mem::arc(Shared {
            devs: WorkQueue::unbound(c"o2ib_port")?,
            conns: WorkQueue::unbound(c"o2ib_conn")?,
            pools: WorkQueue::unbound(c"o2ib_pool")?,
            pollers: WorkQueue::per_cpu(c"o2ib_poll")?,
            unbound_pollers: WorkQueue::unbound(c"o2ib_poll_unbound")?,
            client: Client::new(c"ko2iblnd")?,
        })?;
        let registry = mem::arc(pin_init!(Registry { devs <- new_mutex!(KVec::new()) }))?;

        Ok(Self {
            debugfs: Some(debugfs::publish(registry.clone())?),
            registry,
            shared,
            users: UseCount::new()?,
        })
    }

    /// Listens at `addr` of the IP interface `name`, or shares the listener that is there. Logs the
    /// cause of a failure.
    pub(crate) fn dev(
        &self,
        namespace: &Namespace,
        name: Name,
        addr: Ipv4Addr,
    ) -> Result<DevRef<U>> {
        let mut devs = self.registry.devs.lock();
        let dev = match devs.iter_mut().find(|open| open.dev.is_at(namespace, addr)) {
            Some(open) => {
                open.users += 1;
                open.dev.clone()
            }
            None => {
                let workqueues = Workqueues {
                    shared: self.shared.clone(),
                    _user: self.users.guard(),
                };

                mem::allocate(|| devs.reserve(1, GFP_KERNEL))?;
                let dev = Dev::open(workqueues, namespace.clone(), name, addr)?;
                // There is room: it was just reserved.
                let _ = devs.push_within_capacity(OpenDev {
                    serial: walk::serial(),
                    dev: dev.clone(),
                    users: 1,
                });
                dev
            }
        };

        Ok(DevRef {
            dev,
            registry: self.registry.clone(),
        })
    }
}

impl<U: Upper> Drop for Driver<U> {
    fn drop(&mut self) {
        self.debugfs = None;
        self.users.wait();
    }
}

/// Keeps a dev open.
pub(crate) struct DevRef<U: Upper> {
    pub(super) dev: Arc<Dev<U>>,
    registry: Arc<Registry<U>>,
}

impl<U: Upper> Drop for DevRef<U> {
    fn drop(&mut self) {
        self.registry.devs.lock().retain(|open| {
            open.users -= u32::from(Arc::ptr_eq(&open.dev, &self.dev));
            if open.users == 0 {
                // Under the lock, so that the address is free for whoever opens it next.
                open.dev.close();
            }
            open.users > 0
        });
    }
}
