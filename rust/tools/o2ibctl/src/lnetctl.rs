// SPDX-License-Identifier: GPL-2.0

//! Pings through LNet, when that is the host.

use crate::{
    debugfs,
    device::Fault,
    nid::Nid,
    ping::{Answer, Peer, PeerNid},
};
use anyhow::{Context, Result};
use std::{
    process::Command,
    time::{Duration, Instant},
};

/// The values of `key` in lnetctl's YAML, at any depth.
fn values<'a>(yaml: &'a str, key: &'a str) -> impl Iterator<Item = &'a str> {
    yaml.lines().filter_map(move |line| {
        let (name, value) = line.trim_start_matches([' ', '-']).split_once(':')?;

        (name == key).then(|| value.trim_matches([' ', '"', '\'']))
    })
}

/// lnetctl may report a failure with an exit status of 0, and on either stream.
fn parse(yaml: &str) -> Result<Peer, Fault> {
    let errno = values(yaml, "errno").find_map(|value| value.parse::<i32>().ok());
    let nids = values(yaml, "nid").filter(|&nid| nid != "0@lo");
    let nids: Vec<_> = nids
        .map(|nid| PeerNid {
            nid: nid.into(),
            up: None,
        })
        .collect();

    if errno.is_none() && !nids.is_empty() {
        return Ok(Peer {
            features: None,
            pid: None,
            nids,
        });
    }
    Err(Fault {
        // -1 is lnetctl's code for any error.
        errno: errno
            .map(i32::saturating_abs)
            .filter(|&errno| errno > 1)
            .unwrap_or(libc::EIO),
        health: None,
        cause: "lnet".into(),
        message: format!(
            "lnetctl: {}",
            values(yaml, "descr").next().unwrap_or(yaml.trim())
        ),
    })
}

/// The time includes starting lnetctl.
pub fn ping(nid: Nid, timeout: Duration) -> Result<Result<Answer, Fault>> {
    let began = Instant::now();
    let seconds = timeout.as_millis().div_ceil(1000).to_string();
    let output = Command::new("lnetctl")
        .args(["ping", "--timeout", &seconds, &nid.to_string()])
        .output()
        .context("the host is LNet, and its lnetctl cannot be run")?;
    let rtt = began.elapsed();
    let yaml = [output.stdout, output.stderr].concat();

    Ok(match parse(&String::from_utf8_lossy(&yaml)) {
        Ok(peer) => Ok(Answer { peer, rtt }),
        // LNet keeps only an error number. The driver knows the cause.
        Err(fault) => Err(match debugfs::last_close(nid, began.elapsed()) {
            Some((cause, message)) => Fault {
                cause,
                message,
                ..fault
            },
            None => fault,
        }),
    })
}
