// SPDX-License-Identifier: GPL-2.0

//! Choosing the IP address of an interface.

use super::ffi::{Address, Addresses};
use crate::os::{log, net::Name, params};
use core::net::Ipv4Addr;
use kernel::prelude::*;

/// The first address that has the label `name` and is `ip`, as far as those were given. With
/// neither, the label is the parameter `ipif_name`. Logs the cause if there is none.
pub(super) fn choose<'a>(
    addresses: &'a Addresses,
    name: Option<&[u8]>,
    ip: Ipv4Addr,
) -> Result<(Address<'a>, Name)> {
    let ip = (!ip.is_unspecified()).then_some(ip);
    let name = name.or(ip.is_none().then(|| params::ipif_name().to_bytes()));
    let found = addresses.iter().find(|address| {
        name.is_none_or(|name| name == address.label()) && ip.is_none_or(|ip| ip == address.ip())
    });

    let Some(address) = found else {
        match (name.map(<[u8]>::escape_ascii), ip) {
            (Some(name), Some(ip)) => log::error!("{name} is absent, down or without {ip}"),
            (Some(name), None) => log::error!("{name} is absent, down or without an IPv4 address"),
            (None, Some(ip)) => log::error!("no interface that is up has the address {ip}"),
            (None, None) => {}
        }
        return Err(ENODEV);
    };
    let label = Name::new(address.label()).ok_or(E2BIG)?;

    Ok((address, label))
}
