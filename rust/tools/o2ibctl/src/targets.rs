// SPDX-License-Identifier: GPL-2.0

//! The nodes that a command is for, written as Lustre's tools take them.

use crate::{
    nid::{self, Nid},
    node,
    output::{Exit, Output, Usage},
};
use anyhow::{Context, Result};
use std::{collections::HashSet, net::Ipv4Addr, ops::RangeInclusive, process::Command};

/// The most nodes that one command takes.
pub const LIMIT: usize = 16384;

pub const HELP: &str = "NIDs, addresses or host names, with ranges and commas: 192.0.2.2@o2ib, \
    oss[01-16], 192.0.2.[2-40,50]@o2ib1";

/// Some numbers between brackets, such as `02-40/2`.
struct Range {
    numbers: RangeInclusive<u32>,
    step: usize,
    /// The digits to fill up to with zeros.
    width: usize,
}

impl Range {
    fn parse(text: &str) -> Result<Self, String> {
        let (bounds, step) = text.split_once('/').unwrap_or((text, "1"));
        let (first, last) = bounds.split_once('-').unwrap_or((bounds, bounds));
        let [first, last, step] = [first, last, step].map(str::trim);

        match (first.parse(), last.parse(), step.parse()) {
            (Ok(low), Ok(high), Ok(step @ 1..)) if low <= high => Ok(Self {
                numbers: low..=high,
                step,
                width: first.len(),
            }),
            _ => Err(format!("'{text}' is no range such as 2, 2-40 or 2-40/2")),
        }
    }

    fn len(&self) -> usize {
        (self.numbers.end() - self.numbers.start()) as usize / self.step + 1
    }

    fn texts(&self) -> impl Iterator<Item = String> + '_ {
        let numbers = self.numbers.clone().step_by(self.step);

        numbers.map(|number| format!("{number:0width$}", width = self.width))
    }
}

fn too_many() -> String {
    format!("that is more than {LIMIT} nodes, the most that one command takes")
}

/// Writes out the ranges of one item, if that makes no more than `room` items.
fn expand(item: &str, room: usize) -> Result<Vec<String>, String> {
    let item = item.replace('*', "[0-255]");
    let (mut heads, mut rest) = (vec![String::new()], item.as_str());

    while let Some((text, tail)) = rest.split_once('[') {
        let (list, tail) = tail
            .split_once(']')
            .ok_or_else(|| format!("'{item}' lacks a ']'"))?;
        let ranges: Vec<_> = list
            .split(',')
            .map(Range::parse)
            .collect::<Result<_, _>>()?;

        if heads
            .len()
            .saturating_mul(ranges.iter().map(Range::len).sum())
            > room
        {
            return Err(too_many());
        }
        let numbers: Vec<_> = ranges.iter().flat_map(Range::texts).collect();
        heads = heads
            .iter()
            .flat_map(|head| numbers.iter().map(move |it| format!("{head}{text}{it}")))
            .collect();
        rest = tail;
    }
    match room {
        0 => Err(too_many()),
        _ => Ok(heads.into_iter().map(|head| head + rest).collect()),
    }
}

/// Each `HOST` or `HOST@NET` that the arguments stand for.
fn items(arguments: &[String]) -> Result<Vec<String>, String> {
    let mut all = Vec::new();

    for argument in arguments {
        let (mut in_range, before) = (false, all.len());
        // A mount's list of servers has colons.
        let is_break = |c: char| {
            in_range = c == '[' || (in_range && c != ']');
            !in_range && (c == ',' || c == ':' || c.is_whitespace())
        };

        for item in argument.split(is_break).filter(|item| !item.is_empty()) {
            all.extend(expand(item, LIMIT - all.len())?);
        }
        if all.len() == before {
            return Err(format!("'{argument}' names no node"));
        }
    }
    Ok(all)
}

fn address(host: &str) -> Result<Ipv4Addr> {
    let is_numeric = |c: char| c.is_ascii_digit() || c == '.';

    // The resolver would make an address of "10.1", too.
    if host.chars().all(is_numeric) {
        let bad = |_| Usage(format!("'{host}' is not an IPv4 address"));
        return Ok(host.parse().map_err(bad)?);
    }

    // The packaged tool is static, and so cannot load the node's name services itself.
    let answer = Command::new("getent")
        .args(["--", "ahostsv4", host])
        .output()
        .context("cannot run getent to resolve a host name")?;
    let answer = String::from_utf8_lossy(&answer.stdout);
    let first = answer.split_whitespace().next();

    first.and_then(|addr| addr.parse().ok()).ok_or_else(|| {
        let host = host.escape_debug();

        Usage(format!(
            "the host name '{host}' has no IPv4 address; give a NID, such as 192.0.2.1@o2ib"
        ))
        .into()
    })
}

/// The net of an address that was given without one: that of the nearest of this node's NIDs.
fn nearest_net(addr: Ipv4Addr, own: &[Nid]) -> u16 {
    own.iter()
        .min_by_key(|&&nid| nid::distance(addr, nid))
        .map_or(0, |nid| nid.net_number())
}

fn resolve_among(arguments: &[String], own: impl Fn() -> Vec<Nid>) -> Result<Vec<Nid>> {
    let own = std::cell::LazyCell::new(own);
    let (mut nids, mut seen) = (Vec::new(), HashSet::new());

    for item in items(arguments).map_err(Usage)? {
        let (host, net) = item.split_once('@').unzip();
        let number = net.map(nid::parse_net).transpose().map_err(Usage)?;
        let addr = address(host.unwrap_or(&item))?;
        let nid = Nid::o2ib(number.unwrap_or_else(|| nearest_net(addr, &own)), addr);

        if seen.insert(nid.0) {
            nids.push(nid);
        }
    }
    Ok(nids)
}

/// The NIDs, each once, in the order in which they were given.
pub fn resolve(arguments: &[String]) -> Result<Vec<Nid>> {
    let own = || node::interfaces().unwrap_or_default();

    resolve_among(arguments, || own().iter().map(|it| it.nid).collect())
}

/// Runs a command for one node after the other, and goes on after a failure.
pub fn for_each(nids: &[Nid], output: Output, run: impl Fn(Nid) -> Result<Exit>) -> Exit {
    let mut worst = Exit::Success;

    for &nid in nids {
        match run(nid).unwrap_or_else(|error| output.error(&error)) {
            Exit::Success => {}
            Exit::Failure => worst = Exit::Failure,
            exit => return exit,
        }
    }
    worst
}

#[cfg(test)]
mod tests {
    use super::*;

    fn resolved(arguments: &[&str]) -> Result<String, String> {
        let own = || ["10.1.0.1@o2ib", "10.2.0.1@o2ib7"].map(|it| nid::parse(it).unwrap());
        let arguments: Vec<_> = arguments.iter().map(|it| it.to_string()).collect();
        let nids = resolve_among(&arguments, || own().into()).map_err(|error| {
            assert!(error.is::<Usage>(), "{error}");
            error.to_string()
        })?;

        Ok(nids
            .iter()
            .map(Nid::to_string)
            .collect::<Vec<_>>()
            .join(" "))
    }

    #[test]
    fn lustres_forms_are_taken() {
        for (text, nids) in [
            (
                "1.2.3.[2-3,50]@o2ib",
                "1.2.3.2@o2ib 1.2.3.3@o2ib 1.2.3.50@o2ib",
            ),
            ("1.2.[1-4/2].9@o2ib1", "1.2.1.9@o2ib1 1.2.3.9@o2ib1"),
            ("1.2.3.4@o2ib[0, 2]", "1.2.3.4@o2ib 1.2.3.4@o2ib2"),
            ("10.2.0.9,10.1.0.9", "10.2.0.9@o2ib7 10.1.0.9@o2ib"),
            (
                "1.1.1.1@o2ib:1.1.1.2@o2ib\r\n1.1.1.1@o2ib0",
                "1.1.1.1@o2ib 1.1.1.2@o2ib",
            ),
            ("localhost@o2ib3", "127.0.0.1@o2ib3"),
        ] {
            assert_eq!(resolved(&[text]).as_deref(), Ok(nids));
        }
        assert_eq!(
            expand("oss[08-10]-ib", 3).unwrap(),
            ["oss08-ib", "oss09-ib", "oss10-ib"]
        );
        assert_eq!(expand("10.0.[0-63].*", LIMIT).unwrap().len(), LIMIT);
    }

    #[test]
    fn the_wrong_part_is_named() {
        for (text, part) in [
            ("1.2.3.[4-2]", "'4-2' is no range"),
            ("1.2.3.[1-4/0]", "'1-4/0' is no range"),
            ("1.2.3.[1-4", "lacks a ']'"),
            ("1.2.3.[255-256]", "'1.2.3.256' is not"),
            ("10.1", "'10.1' is not"),
            ("1.2.3.4@tcp", "'tcp'"),
            (",", "names no node"),
        ] {
            assert!(resolved(&[text]).unwrap_err().contains(part), "{text}");
        }
    }

    #[test]
    fn too_many_are_refused_before_any_is_resolved() {
        for arguments in [
            &["*.*.*.*@o2ib"][..],
            &["node[0-4294967295,0-4294967295]"],
            &["10.0.[0-63].*", "node1"],
        ] {
            assert!(resolved(arguments).unwrap_err().contains("more than 16384"));
        }
    }
}
