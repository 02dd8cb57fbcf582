// SPDX-License-Identifier: GPL-2.0

//! Checks that what the configuration names is there, so that the next load succeeds.

use super::{finding::Findings, lnet_conf::LnetConf, modprobe::Config};
use crate::{
    net::{ip, netdev::Netdev},
    node::Driver,
};
use anyhow::Result;
use std::path::Path;

/// The interfaces of the o2ib nets in LNet's parameter, such as `tcp(eth0),o2ib1(ib0,ib1)[0]`.
/// A net that names none takes `ipif_name`, which is `None` here.
fn interfaces_in(networks: &str) -> Vec<Option<&str>> {
    let mut depth = 0;
    let is_break = |c: char| {
        depth += i32::from("([".contains(c)) - i32::from(")]".contains(c));
        c == ',' && depth == 0
    };
    let nets = networks.split(is_break).map(str::trim);
    let mut interfaces = Vec::new();

    for net in nets.filter(|net| net.starts_with("o2ib")) {
        let Some((list, _)) = net
            .split_once('(')
            .and_then(|(_, rest)| rest.split_once(')'))
        else {
            interfaces.push(None);
            continue;
        };
        // An interface may have a list of CPU partitions, whose parts are no names.
        let names = list
            .split(',')
            .filter_map(|part| part.split('[').next())
            .map(str::trim);

        interfaces.extend(
            names
                .filter(|it| it.starts_with(char::is_alphabetic))
                .map(Some),
        );
    }
    interfaces
}

/// Each interface that the next load takes, with the place that names it.
fn interfaces<'a>(config: &'a Config, lnet_conf: &'a LnetConf) -> Vec<(&'a str, &'a str)> {
    let has_lnet = Driver::loaded() != Driver::Standalone;
    let mut named: Vec<_> = lnet_conf
        .interfaces()
        .map(|it| (&*it.place, &*it.value))
        .collect();
    let mut takes_default = !has_lnet;

    if let Some(networks) = config.networks.as_ref().filter(|_| has_lnet) {
        for name in interfaces_in(networks.value.as_deref().unwrap_or_default()) {
            takes_default |= name.is_none();
            named.extend(name.map(|name| (&*networks.place, name)));
        }
    }
    if let Some(setting) = config.get("ipif_name").filter(|_| takes_default) {
        named.extend(setting.value.as_deref().map(|name| (&*setting.place, name)));
    }
    named
}

fn check_install(config: &Config, found: &mut Findings) {
    let Some(install) = &config.install else {
        return;
    };
    let (place, program) = (&install.place, Path::new(&install.name));
    let why = match program.file_name().and_then(|name| name.to_str()) {
        Some("true" | "false") => "which loads nothing",
        _ if program.is_absolute() && !program.exists() => "which is not there",
        _ => return,
    };

    found.problem(
        "next_load",
        format!(
            "{place}: modprobe runs {} to load ko2iblnd, {why}",
            install.name
        ),
        "remove that line",
    );
}

pub fn check(config: &Config, lnet_conf: &LnetConf, found: &mut Findings) -> Result<()> {
    let named = interfaces(config, lnet_conf);

    check_install(config, found);
    if named.is_empty() {
        return Ok(());
    }

    let addresses = ip::addresses()?;
    for (place, name) in named {
        // CPU partitions may follow it.
        let name = name.split('[').next().unwrap_or(name);
        let netdev = Netdev::new(name);
        let why = if netdev.mtu().is_none() {
            "there is no such network interface"
        } else if netdev.port().is_none() {
            "it has no RDMA device"
        } else if addresses
            .iter()
            .all(|it| it.label != name && it.netdev != name)
        {
            "it has no IPv4 address"
        } else {
            continue;
        };

        found.problem(
            "next_load",
            format!(
                "{place}: the next load will fail on {}, as {why}",
                name.escape_debug()
            ),
            "correct the name, or bring the interface up before LNet starts",
        );
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_interfaces_of_o2ib_nets_are_taken() {
        assert_eq!(
            interfaces_in("tcp(eth0,eth1), o2ib1(ib0[0,1], ib1:2)[0,1],o2ib[2]"),
            [Some("ib0"), Some("ib1:2"), None]
        );
    }
}
