// SPDX-License-Identifier: GPL-2.0

//! LNet's own tables in debugfs, and its ping. Both are there whichever driver it has.

mod ping;

pub use ping::ping;

use crate::nid::{self, Nid};
use anyhow::{Context, Result};
use std::{
    collections::HashMap,
    fs::File,
    io::{self, BufRead, BufReader},
    path::Path,
};

const DIRECTORY: &str = "/sys/kernel/debug/lnet";
/// LNet gives one entry for each read, and fails a read that has no room for it. An interface's
/// entry has a line for each CPU partition.
const READ_SIZE: usize = 64 << 10;
const REREADS: usize = 5;

/// The text of the table `name`.
pub fn read(name: &str) -> Result<String> {
    let path = Path::new(DIRECTORY).join(name);
    let once = || {
        let lines = BufReader::with_capacity(READ_SIZE, File::open(&path)?).lines();

        lines
            .map(|line| Ok(line? + "\n"))
            .collect::<io::Result<_>>()
    };
    // A table that changes while it is read is stale.
    let is_stale = |error: &io::Error| error.raw_os_error() == Some(libc::ESTALE);

    let mut text = once();
    for _ in 0..REREADS {
        if text.as_ref().is_err_and(is_stale) {
            text = once();
        }
    }
    text.with_context(|| format!("cannot read {}", path.display()))
}

/// The cells of each row under the given headings, of which the first must start the table.
fn columns<'a, const N: usize>(text: &'a str, names: [&str; N]) -> Result<Vec<[&'a str; N]>> {
    let mut rows = text
        .lines()
        .map(|line| line.split_whitespace().collect::<Vec<_>>())
        .skip_while(|row| row.first() != names.first());
    let heading = rows.next().unwrap_or_default();
    let places: HashMap<_, _> = heading.into_iter().zip(0..).collect();

    if let Some(name) = names.iter().find(|&name| !places.contains_key(name)) {
        anyhow::bail!("LNet's table has no column '{name}'");
    }
    rows.map(|row| {
        anyhow::ensure!(row.len() > places.values().copied().max().unwrap_or(0));
        Ok(names.map(|name| row[places[name]]))
    })
    .collect::<Result<_>>()
    .context("a row of LNet's table is cut short")
}

/// The send credits that LNet has for an interface or for a peer.
#[derive(Debug, PartialEq)]
pub struct Credits {
    pub nid: Nid,
    /// Below zero, it counts the messages that LNet holds back.
    pub left: i64,
}

fn credits(text: &str) -> Result<Vec<Credits>> {
    let mut rows = Vec::new();

    for [nid, left] in columns(text, ["nid", "tx"])? {
        if let Ok(nid) = nid::parse(nid) {
            let left = left
                .parse()
                .context("LNet's table has no number of credits")?;
            rows.push(Credits { nid, left });
        }
    }
    Ok(rows)
}

/// The o2ib interfaces, once for each CPU partition.
pub fn nis() -> Result<Vec<Credits>> {
    credits(&read("nis")?)
}

/// The o2ib NIDs of all peers, also of those behind routers.
pub fn peers() -> Result<Vec<Credits>> {
    credits(&read("peers")?)
}

#[derive(Debug, PartialEq)]
pub struct Route {
    pub net: String,
    pub gateway: String,
    pub is_up: bool,
}

impl Route {
    pub fn leads_to(&self, peer: Nid) -> bool {
        nid::parse_net(&self.net) == Ok(peer.net_number())
    }
}

fn parse_routes(text: &str) -> Result<Vec<Route>> {
    let route = |[net, gateway, state]: [&str; 3]| Route {
        net: net.into(),
        gateway: gateway.into(),
        is_up: state == "up",
    };

    Ok(columns(text, ["net", "router", "state"])?
        .into_iter()
        .map(route)
        .collect())
}

pub fn routes() -> Result<Vec<Route>> {
    parse_routes(&read("routes")?)
}

#[cfg(test)]
mod tests {
    use super::*;

    const PEERS: &str = "nid refs state last max rtr min tx min queue\n\
                         10.0.0.1@tcp 1 up -1 8 8 8 8 -20 0\n\
                         10.0.0.2@o2ib 9 up -1 8 8 8 -5 -7 400\n";

    #[test]
    fn credits_and_routes_are_read_by_heading() {
        let nid = nid::parse("10.0.0.2@o2ib").unwrap();
        let routes =
            "Routing disabled\nnet hops priority state router\no2ib1 1 0 down 1.1.1.1@o2ib";
        let routes = parse_routes(routes).unwrap();

        assert_eq!(credits(PEERS).unwrap(), [Credits { nid, left: -5 }]);
        assert!(matches!(&routes[..], [it] if !it.is_up && it.gateway == "1.1.1.1@o2ib"));
    }

    #[test]
    fn a_short_table_is_an_error() {
        for text in ["", "nid refs\n", &PEERS[..PEERS.len() - 12]] {
            assert!(credits(text).is_err(), "{text}");
        }
    }
}
