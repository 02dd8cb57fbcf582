// SPDX-License-Identifier: GPL-2.0

//! Addresses, routes and neighbours, as ip(8) reports them.

use anyhow::{bail, Context, Result};
use serde::{de::DeserializeOwned, Deserialize};
use std::{fmt, net::Ipv4Addr, process::Command};

/// The inner error is the kernel's answer.
fn ask<T: DeserializeOwned>(arguments: &[&str]) -> Result<Result<Vec<T>, String>> {
    let output = Command::new("ip")
        .args(["-4", "-json"])
        .args(arguments)
        .output()
        .context("cannot run ip(8)")?;
    let complaint = String::from_utf8_lossy(&output.stderr);

    match (output.status.success(), complaint.trim()) {
        (true, _) => serde_json::from_slice(&output.stdout)
            .map(Ok)
            .context("cannot understand ip(8)"),
        (false, answer) if answer.starts_with("RTNETLINK") => Ok(Err(answer.into())),
        (false, complaint) => bail!("ip(8) failed: {complaint}"),
    }
}

fn list<T: DeserializeOwned>(object: &str) -> Result<Vec<T>> {
    ask(&[object])?.map_err(anyhow::Error::msg)
}

#[derive(Deserialize)]
pub struct Address {
    #[serde(skip)]
    pub netdev: String,
    pub local: Ipv4Addr,
    pub prefixlen: u8,
    #[serde(default)]
    pub label: String,
}

impl Address {
    fn mask(&self) -> u32 {
        !u32::MAX.checked_shr(self.prefixlen.into()).unwrap_or(0)
    }

    pub fn contains(&self, addr: Ipv4Addr) -> bool {
        (addr.to_bits() ^ self.local.to_bits()) & self.mask() == 0
    }

    pub fn network(&self) -> Ipv4Addr {
        (self.local.to_bits() & self.mask()).into()
    }

    /// The addresses that nodes of its subnet can have.
    pub fn hosts(&self) -> impl Iterator<Item = Ipv4Addr> {
        let broadcast = self.local.to_bits() | !self.mask();

        (self.network().to_bits()..broadcast)
            .skip(1)
            .map(Into::into)
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{} on {}", self.local, self.prefixlen, self.netdev)
    }
}

pub fn addresses() -> Result<Vec<Address>> {
    /// Older versions leave an empty object for a link that has no address.
    #[derive(Default, Deserialize)]
    #[serde(default)]
    struct Link {
        ifname: String,
        addr_info: Vec<Address>,
    }

    let named = |link: Link| {
        link.addr_info.into_iter().map(move |address| Address {
            netdev: link.ifname.clone(),
            ..address
        })
    };
    Ok(list("address")?.into_iter().flat_map(named).collect())
}

/// The interface by which packets leave, if there is a route.
pub fn exit(from: Ipv4Addr, to: Ipv4Addr) -> Result<Option<String>> {
    #[derive(Deserialize)]
    struct Route {
        dev: String,
    }

    let routes = ask::<Route>(&["route", "get", &to.to_string(), "from", &from.to_string()])?;
    Ok(routes.into_iter().flatten().next().map(|route| route.dev))
}

#[derive(Deserialize)]
pub struct Neighbour {
    pub dst: Ipv4Addr,
    pub lladdr: Option<String>,
    #[serde(default)]
    pub state: Vec<String>,
}

pub fn neighbours() -> Result<Vec<Neighbour>> {
    list("neighbour")
}
