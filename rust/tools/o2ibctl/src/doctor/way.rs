// SPDX-License-Identifier: GPL-2.0

//! Checks the path to a peer that is there: loss, MTU, speed and bulk data.

use super::finding::Findings;
use crate::{
    abi::{flag, operation, Plan},
    device::{Fault, Run},
    net::path::{Path, SLOW_RTT},
    nid::Nid,
    node::Interface,
    units,
};
use anyhow::{bail, Context, Result};
use std::{
    thread,
    time::{Duration, Instant},
};

/// With so many, a loss of 3% goes unseen once in 10,000 runs.
const ECHOES: u32 = 300;
/// Many packets at any MTU.
const BULK: u32 = 64 << 10;
/// A link is slow below a hundredth of its speed, within these bounds in Mbit/s. Echoes can't be
/// relied on to go faster than the upper one.
const SLOW_MBITS: (f64, f64) = (20.0, 200.0);

/// `None` if the peer answers no echo.
pub fn measure(own: &Interface, nid: Nid) -> Result<Option<Path>> {
    Ok(own
        .prober(&|| {})?
        .measure(&[nid.addr()], ECHOES)?
        .pop()
        .flatten())
}

/// Moves bulk data each way between two standalone nodes.
fn probe_bulk(nid: Nid, timeout: Duration) -> Result<Option<Fault>> {
    for operation in [operation::PUT, operation::GET] {
        let deadline = Instant::now() + timeout;
        let run = Run::start(Plan {
            operation,
            size: BULK,
            flags: flag::VERIFY,
            ..Plan::single(nid)
        })?;

        while !run.drive()? {
            if Instant::now() >= deadline {
                return Ok(Some(Fault::deadline(format!(
                    "it did not end in {} s",
                    timeout.as_secs_f64()
                ))));
            }
        }
        if let Some(fault) = Fault::of(&run.status()?) {
            return Ok(Some(fault));
        }
    }
    Ok(None)
}

/// The Mbit/s that the interface carries just now. An adapter counts RDMA in words, and apart.
fn load_on(own: &Interface) -> Result<f64> {
    const TIME: Duration = Duration::from_millis(500);

    let (netdev, port) = (own.netdev()?, own.port());
    let bytes = || {
        let ip = ["statistics/rx_bytes", "statistics/tx_bytes"].map(|it| netdev.attribute(it));
        let rdma = ["counters/port_rcv_data", "counters/port_xmit_data"]
            .map(|it| Some(port.as_ref()?.attribute::<f64>(it)? * 4.0));

        ip.into_iter().chain(rdma).flatten().sum::<f64>()
    };
    let before = bytes();

    thread::sleep(TIME);
    Ok((bytes() - before) * 8.0 / TIME.as_secs_f64() / 1e6)
}

/// `size` is that of a packet which passes.
fn check_speed(
    own: &Interface,
    nid: Nid,
    path: &Path,
    size: u32,
    found: &mut Findings,
) -> Result<()> {
    let nominal = own.netdev()?.speed().map_or(0.0, f64::from);
    let floor = (nominal / 100.0).clamp(SLOW_MBITS.0, SLOW_MBITS.1);
    let evidence = if path.echoes.rtt >= SLOW_RTT {
        format!(
            "the quickest echo took {}",
            units::micros(path.echoes.rtt.as_micros() as f64)
        )
    } else if let Some(speed) = own.prober(&|| {})?.speed_below(nid.addr(), size, floor)? {
        format!("echoes pass at only {speed:.1} Mbit/s")
    } else {
        return Ok(());
    };

    match load_on(own)? {
        load if load >= floor => bail!("{evidence}, but beside {load:.0} Mbit/s of other traffic"),
        _ => found.warning(
            "slow_link",
            format!("the path to {nid} is far slower than a fabric should be: {evidence}"),
            "look for a port that came up at a low speed, a rate limit (tc qdisc, or on the \
             switch), or a route over another network; a very busy peer looks the same",
        ),
    }
    Ok(())
}

/// Returns the evidence if the path's MTU is too small, and reports the rest.
fn check_path(
    own: &Interface,
    nid: Nid,
    path: &Path,
    found: &mut Findings,
) -> Result<Option<String>> {
    let (netdev, echoes) = (own.netdev()?, path.echoes);
    let (name, mtu) = (netdev.name(), netdev.rdma_mtu());

    if echoes.is_lossy() {
        found.problem(
            "packet_loss",
            format!(
                "the path from {} to {nid} has {:.1}% packet loss: {} of {} echoes were answered",
                own.nid,
                echoes.loss_percent(),
                echoes.answered,
                echoes.sent
            ),
            "read the error counters of both adapters and of the switch ports between them, and \
             replace the cable at fault; on RoCE, check flow control. A firewall that limits the \
             rate of ICMP looks the same",
        );
    } else if let Some(size) = path.mtu {
        let before = found.0.len();

        found.attempt(
            "slow_link",
            &format!("the speed of the path to {nid}"),
            |found| check_speed(own, nid, path, size, found),
        );
        if found.0.len() == before && size == mtu {
            let (answered, sent) = (echoes.answered, echoes.sent);

            found.ok(
                "path",
                format!("{nid} answers {answered} of {sent} echoes, and packets of {size} bytes"),
            );
        }
    }
    Ok(path.mtu.filter(|&size| size < mtu).map(|size| {
        format!(
            "{name} has an MTU of {}, but IP packets of {mtu} bytes, which RDMA needs, are lost \
             and those of {size} bytes pass",
            netdev.mtu().unwrap_or(0)
        )
    }))
}

/// `bulk` is the time for a transfer, if the peer serves one.
pub fn check(
    own: &Interface,
    nid: Nid,
    path: Result<Option<Path>>,
    bulk: Option<Duration>,
    found: &mut Findings,
) -> Result<()> {
    let is_lossy = matches!(&path, Ok(Some(path)) if path.echoes.is_lossy());
    let too_small = found.attempt(
        "path",
        &format!("the loss and the MTU on the way to {nid}"),
        |found| check_path(own, nid, &path?.context("it answers no ICMP echo")?, found),
    );
    let remedy = format!(
        "give {}, the peer's interface and every switch port between them the same MTU, and \
         then reconnect",
        own.netdev()?.name()
    );
    let bulk = bulk
        .filter(|_| !is_lossy)
        .map(|timeout| probe_bulk(nid, timeout));
    let fails = format!("pings to {nid} pass and bulk data does not");

    match (bulk.transpose()?, too_small.flatten()) {
        (Some(Some(fault)), _) if fault.cause == "corrupt" => found.problem(
            "corrupt",
            format!(
                "bulk data to or from {nid} arrives damaged: {}",
                fault.message
            ),
            "suspect the adapters and the memory of both nodes; o2ibctl bench --verify \
             repeats the test",
        ),
        (Some(Some(_)), Some(why)) => {
            found.problem("mtu_mismatch", format!("{fails}: {why}"), remedy)
        }
        (Some(Some(fault)), None) => found.problem(
            "bulk",
            format!("{fails}: {}", fault.message),
            "run o2ibctl doctor there, and read both kernel logs",
        ),
        (Some(None), Some(why)) => {
            found.warning("mtu_mismatch", format!("bulk data passes; {why}"), remedy)
        }
        (None, Some(why)) => found.problem(
            "mtu_mismatch",
            format!("bulk data may not reach {nid}: {why}"),
            remedy,
        ),
        (Some(None), None) => found.ok(
            "bulk",
            format!("bulk data passes to and from {nid}, verified"),
        ),
        (None, None) => {}
    }
    Ok(())
}
