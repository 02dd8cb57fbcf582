// SPDX-License-Identifier: GPL-2.0

//! The files in debugfs. `Documentation/ABI/testing/debugfs-ko2iblnd` describes them.
//!
//! They only read the other parts. Each line is a record of `key=value` pairs. A lock is held only
//! while one object is copied, so reading doesn't hold traffic up.

/// Writes `key=value` pairs, with spaces between them.
macro_rules! fields {
    ($out:expr, $first:ident = $value:expr, $($key:ident = $values:expr),* $(,)?) => {
        write!(
            $out,
            concat!(stringify!($first), "={}", $(" ", stringify!($key), "={}"),*),
            $value,
            $($values),*
        )
    };
}

mod closes;
#[cfg(ko2iblnd_lnet)]
mod peer_log;
mod resources;
mod traffic;

use super::{
    dev,
    interface::{Interface, Upper},
};
use crate::os::{
    debugfs::{Directory, File, Text},
    params,
};
use core::fmt;
use kernel::{prelude::*, sync::Arc};

type Registry<U> = dev::Registry<Interface<U>>;

/// Adds the file `$name`, to which `$write` gives some records for each interface.
macro_rules! per_interface {
    ($directory:ident, $name:literal, $write:path) => {{
        struct Records;

        impl<U: Upper> File<Registry<U>> for Records {
            const NAME: &'static CStr = $name;

            fn show(registry: &Registry<U>, out: &mut Text<'_>) -> fmt::Result {
                registry.interfaces().try_for_each(|it| $write(&it, out))
            }
        }
        $directory.add::<Records>();
    }};
}

struct UpperName;

impl<U: Upper> File<Registry<U>> for UpperName {
    const NAME: &'static CStr = c"host";

    fn show(_: &Registry<U>, out: &mut Text<'_>) -> fmt::Result {
        writeln!(out, "{}", U::NAME)
    }
}

struct Version;

impl<U: Upper> File<Registry<U>> for Version {
    const NAME: &'static CStr = c"version";

    fn show(_: &Registry<U>, out: &mut Text<'_>) -> fmt::Result {
        writeln!(out, "{}", params::version())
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

    directory.add::<UpperName>();
    directory.add::<Version>();
    per_interface!(directory, c"interfaces", traffic::interfaces);
    per_interface!(directory, c"peers", traffic::peers);
    per_interface!(directory, c"past_peers", traffic::past_peers);
    per_interface!(directory, c"connections", traffic::connections);
    per_interface!(directory, c"latency", traffic::latency);
    per_interface!(directory, c"pools", resources::pools);
    per_interface!(directory, c"pollers", resources::pollers);
    per_interface!(directory, c"counters", closes::counters);
    per_interface!(directory, c"closes", closes::closes);
    per_interface!(directory, c"peer_closes", closes::peer_closes);
    #[cfg(ko2iblnd_test)]
    {
        directory.add::<SelfTest>();
        directory.add::<crate::os::fault::Sites>();
        directory.add::<crate::os::fault::Hits>();
    }
    Ok(directory)
}
