// SPDX-License-Identifier: GPL-2.0

//! The driver as a whole: what exists from loading to unloading.

use super::{
    debugfs,
    dev::{DevRef, Registry},
    interface::{Interface, Upper},
    workqueues,
};
use crate::os::{
    debugfs::Directory,
    net::{Name, Namespace},
};
use core::net::Ipv4Addr;
use kernel::{prelude::*, sync::Arc};

/// The driver. Dropping it waits until every interface has stopped and been let go of.
pub(crate) struct Driver<U: Upper> {
    // The fields are dropped in this order.
    _debugfs: Directory<Registry<Interface<U>>>,
    registry: Arc<Registry<Interface<U>>>,
    workqueues: workqueues::Owner,
}

impl<U: Upper> Driver<U> {
    /// Sets the driver up, with no interface.
    pub(crate) fn new() -> Result<Self> {
        let workqueues = workqueues::Owner::new()?;
        let registry = Registry::new()?;

        Ok(Self {
            _debugfs: debugfs::publish(registry.clone())?,
            registry,
            workqueues,
        })
    }

    /// Listens at `addr` of the IP interface `name`, or shares the listener that is there. Logs the
    /// cause of a failure.
    pub(crate) fn dev(
        &self,
        namespace: &Namespace,
        name: Name,
        addr: Ipv4Addr,
    ) -> Result<DevRef<Interface<U>>> {
        self.registry
            .get(self.workqueues.share(), namespace, name, addr)
    }
}
