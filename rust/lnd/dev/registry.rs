// SPDX-License-Identifier: GPL-2.0

//! The list of open devs. Interfaces with the same IP address share one.

use super::{Dev, DevUser};
use crate::{
    lnd::{walk, workqueues::Workqueues},
    os::{
        log, mem,
        net::{Name, Namespace},
    },
};
use core::net::Ipv4Addr;
use kernel::{
    new_mutex,
    prelude::*,
    sync::{Arc, Mutex},
};

struct OpenDev<I: DevUser> {
    serial: u64,
    dev: Arc<Dev<I>>,
    users: u32,
}

impl<I: DevUser> Unpin for OpenDev<I> {}

#[pin_data]
pub(in crate::lnd) struct Registry<I: DevUser> {
    #[pin]
    devs: Mutex<KVec<OpenDev<I>>>,
}

impl<I: DevUser> Registry<I> {
    pub(in crate::lnd) fn new() -> Result<Arc<Self>> {
        mem::arc(pin_init!(Self { devs <- new_mutex!(KVec::new()) }))
    }

    /// The dev at `addr`, which is opened if need be. Logs the cause of a failure.
    pub(in crate::lnd) fn get(
        self: &Arc<Self>,
        workqueues: Workqueues,
        namespace: &Namespace,
        name: Name,
        addr: Ipv4Addr,
    ) -> Result<DevRef<I>> {
        let mut devs = self.devs.lock();
        let dev = match devs.iter_mut().find(|open| open.dev.is_at(namespace, addr)) {
            Some(open) => {
                open.users += 1;
                open.dev.clone()
            }
            None => {
                mem::allocate(|| devs.reserve(1, GFP_KERNEL))?;
                let dev = Dev::open(workqueues, namespace.clone(), name, addr)?;
                let listed = devs.push_within_capacity(OpenDev {
                    serial: walk::serial(),
                    dev: dev.clone(),
                    users: 1,
                });
                log::warn_on(listed.is_err(), "the room for a dev was not reserved");
                dev
            }
        };

        Ok(DevRef {
            dev,
            registry: self.clone(),
        })
    }

    /// Every interface that is running, though it may stop at any time.
    pub(in crate::lnd) fn interfaces(&self) -> impl Iterator<Item = Arc<I>> + '_ {
        let devs = walk::by_key(|from| {
            let devs = self.devs.lock();
            let open = devs.iter().find(|open| open.serial >= from)?;

            Some((open.serial, open.dev.clone()))
        });

        devs.flat_map(|dev| walk::by_key(move |from| dev.interface_from(from)))
    }
}

/// Keeps a dev open.
pub(crate) struct DevRef<I: DevUser> {
    pub(in crate::lnd) dev: Arc<Dev<I>>,
    registry: Arc<Registry<I>>,
}

impl<I: DevUser> Drop for DevRef<I> {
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
