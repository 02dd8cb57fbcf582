// SPDX-License-Identifier: GPL-2.0

//! The files in debugfs. `Documentation/ABI/testing/debugfs-ko2iblnd` describes them.
//!
//! They only read the other parts. Each line is a record of `key=value` pairs. A lock is held only
//! while one object is copied, so reading doesn't hold traffic up.

mod closes;
#[cfg(ko2iblnd_lnet)]
mod peer_log;
mod resources;
mod traffic;

use super::{
    dev,
    interface::{Interface, Upper},
};
use crate::os::debugfs::{Directory, File, Text};
use core::{fmt, marker::PhantomData};
use kernel::{prelude::*, sync::Arc};

type Registry<U> = dev::Registry<Interface<U>>;

/// A file that has some records for each interface.
trait Report {
    const NAME: &'static CStr;

    fn write<U: Upper>(interface: &Interface<U>, out: &mut Text<'_>) -> fmt::Result;
}

struct PerInterface<R>(PhantomData<R>);

impl<U: Upper, R: Report> File<Registry<U>> for PerInterface<R> {
    const NAME: &'static CStr = R::NAME;

    fn show(registry: &Registry<U>, out: &mut Text<'_>) -> fmt::Result {
        registry
            .interfaces()
            .try_for_each(|interface| R::write(&interface, out))
    }
}

struct HostName;

impl<U: Upper> File<Registry<U>> for HostName {
    const NAME: &'static CStr = c"host";

    fn show(_: &Registry<U>, out: &mut Text<'_>) -> fmt::Result {
        writeln!(out, "{}", U::NAME)
    }
}

/// Reading it runs the test of the RDMA wrappers on the first interface's address.
#[cfg(ko2iblnd_test)]
struct SelfTest;

#[cfg(ko2iblnd_test)]
impl<U: Upper> File<Registry<U>> for SelfTest {
    const NAME: &'static CStr = c"selftest";

    fn show(registry: &Registry<U>, out: &mut Text<'_>) -> fmt::Result {
        let Some(dev) = registry
            .interfaces()
            .next()
            .map(|interface| interface.dev.clone())
        else {
            return writeln!(out, "Bail out! There is no interface.");
        };

        crate::rdma::selftest::run(&dev.workqueues.client, &dev.namespace, *dev.local.ip(), out)
    }
}

/// Shows a value, or `none`.
struct Maybe<T>(Option<T>);

impl<T: fmt::Display> fmt::Display for Maybe<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Some(value) => value.fmt(f),
            None => f.write_str("none"),
        }
    }
}

/// Creates the directory and its files.
pub(super) fn publish<U: Upper>(registry: Arc<Registry<U>>) -> Result<Directory<Registry<U>>> {
    let mut directory = Directory::new(c"ko2iblnd", registry)?;

    directory.add::<HostName>();
    directory.add::<PerInterface<traffic::Interfaces>>();
    directory.add::<PerInterface<traffic::Peers>>();
    directory.add::<PerInterface<traffic::Connections>>();
    directory.add::<PerInterface<traffic::Latency>>();
    directory.add::<PerInterface<resources::Pools>>();
    directory.add::<PerInterface<resources::Pollers>>();
    directory.add::<PerInterface<closes::Counters>>();
    directory.add::<PerInterface<closes::Closes>>();
    #[cfg(ko2iblnd_test)]
    {
        directory.add::<SelfTest>();
        directory.add::<crate::os::fault::Sites>();
        directory.add::<crate::os::fault::Hits>();
    }
    Ok(directory)
}
