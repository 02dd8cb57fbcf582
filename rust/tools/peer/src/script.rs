// SPDX-License-Identifier: GPL-2.0

//! The steps that the peer takes on a connection.

use crate::{
    bad::Bad,
    handshake::name,
    lnet::{self, Target},
    node::Node,
    session::Session,
    wire::{
        Field, Packet, DRAINING, IMMEDIATE, NOOP, PUT_NAK, PUT_REQ, RENEWS, REQUEST_COOKIE, TYPE,
    },
};
use anyhow::{anyhow, bail, ensure, Context, Result};
use clap::ValueEnum;
use serde_json::json;
use std::{
    str::FromStr,
    time::{Duration, Instant},
};

const STEPS: &str = "\
Steps:
  ping                    Fetch the other node's ping information
  put:SIZE[:OFFSET[:CUT]] A verified PUT to a standalone node, which leaves out the last CUT bytes
  get:...                 Likewise a GET
  routed-get:...          Likewise a GET that is an IMMEDIATE whatever its size
  flood:COUNT             Send empty PUTs as fast as credits allow, and wait for an ACK of the last
  extend                  Agree on bundles
  drain                   Ask for the connection to be drained, and never finish that
  bundle:COUNT:SIZE       So many verified PUTs in one send
  eager:...               A verified eager PUT, after extend, to a shared receive queue
  noops:COUNT             Serve requests until so many more NOOPs have come
  serve[:SECONDS]         Serve pings, PUTs and GETs until the other node closes, or for so long
  decline                 Wait for a PUT_REQ, and take nothing of it
  withhold, relent        Stop returning credits, and start again
  stall                   Answer nothing until the other node closes
  bad:KIND                Send a bad message, and wait for the other node to close";

pub fn help() -> String {
    let kinds: Vec<_> = Bad::value_variants().iter().map(name).collect();
    let lines: Vec<_> = kinds.chunks(7).map(|line| line.join(" ")).collect();

    format!("{STEPS}\n\nKinds:\n  {}", lines.join("\n  "))
}

#[derive(Clone, Copy, Debug)]
pub enum Step {
    Ping,
    Put(Target),
    Get(Target, bool),
    Flood(u32),
    Extend,
    Drain,
    Bundle(u32, u32),
    Eager(Target),
    Noops(u32),
    Serve(u32),
    Decline,
    Withhold(bool),
    Stall,
    Bad(Bad),
}

fn target(numbers: &[u32]) -> Result<Target> {
    let [size, offset, cut] = [0, 1, 2].map(|at| numbers.get(at).copied().unwrap_or(0));

    ensure!(size <= 1 << 20, "the size is above 1 MiB");
    ensure!(offset < 4096, "the offset is above 4095");
    ensure!(cut <= size, "more is cut off than there is");
    Ok(Target::verified(
        (size ^ offset).into(),
        offset.into(),
        size as usize,
        cut as usize,
    ))
}

impl FromStr for Step {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        if let Some(kind) = text.strip_prefix("bad:") {
            return Bad::from_str(kind, false)
                .map(Self::Bad)
                .map_err(|e| anyhow!(e));
        }

        let mut words = text.split(':');
        let verb = words.next().unwrap_or_default();
        let numbers: Vec<u32> = words.map(str::parse).collect::<Result<_, _>>()?;
        Ok(match (verb, numbers.len()) {
            ("ping", 0) => Self::Ping,
            ("put", 1..=3) => Self::Put(target(&numbers)?),
            ("get" | "routed-get", 1..=3) => Self::Get(target(&numbers)?, verb != "get"),
            ("flood", 1) => Self::Flood(numbers[0]),
            ("extend", 0) => Self::Extend,
            ("drain", 0) => Self::Drain,
            ("bundle", 2) => Self::Bundle(numbers[0], numbers[1]),
            ("eager", 1..=3) => Self::Eager(target(&numbers)?),
            ("noops", 1) => Self::Noops(numbers[0]),
            ("serve", 0..=1) => Self::Serve(numbers.first().copied().unwrap_or(u32::MAX)),
            ("decline", 0) => Self::Decline,
            ("withhold" | "relent", 0) => Self::Withhold(verb == "withhold"),
            ("stall", 0) => Self::Stall,
            _ => bail!("no such step; see --help"),
        })
    }
}

fn ping(node: &mut Node) -> Result<()> {
    let bytes = node.get(&Target::PING, false)?;
    let big_endian = bytes.first() == Some(&b'p');
    let info = Packet { bytes, big_endian };

    ensure!(
        info.get(Field(0, 4)) == lnet::PING_MAGIC,
        "the reply is not ping information"
    );
    Ok(())
}

fn flood(node: &mut Node, count: u32) -> Result<()> {
    let target = Target::verified(0, 0, 0, 0);
    let header = target.put(node.session.nids(), lnet::NO_ACK);

    (1..count).try_for_each(|_| node.carry(&header, Vec::new()))?;
    node.put(&target)
}

fn bundle(node: &mut Node, count: u32, size: usize) -> Result<()> {
    let session = &mut node.session;
    let targets = || (0..count).map(|seed| Target::verified(seed.into(), 0, size, 0));
    let request = |target: Target| {
        let packet = session
            .header(IMMEDIATE)
            .with_bytes(120, &target.pattern(size));
        packet.with_lnet(&target.put(session.nids(), [1, 1]))
    };

    ensure!(
        count as usize * (120 + size) <= 4096,
        "they don't fit one send"
    );
    session.send_bundle(targets().map(request).collect())?;
    targets().try_for_each(|target| node.acknowledged(&target))
}

fn eager(node: &mut Node, target: &Target) -> Result<()> {
    let header = target.put(node.session.nids(), [1, 1]);

    for message in node.session.eager(&header, 7, &target.pattern(target.size)) {
        node.session.send(message)?;
    }
    node.acknowledged(target)
}

fn noops(node: &mut Node, mut count: u32) -> Result<()> {
    let deadline = node.session.us.deadline();

    while count > 0 {
        let packet = node.session.demand(deadline)?;
        count -= u32::from(packet.get(TYPE) == NOOP);
        node.handle(&packet)?;
    }
    Ok(())
}

fn decline(session: &mut Session) -> Result<()> {
    let cookie = session.expect(PUT_REQ)?.cookie(REQUEST_COOKIE);

    session.send(session.completion(PUT_NAK, cookie, 0))
}

impl Step {
    fn take(self, node: &mut Node) -> Result<()> {
        match self {
            Self::Ping => ping(node)?,
            Self::Put(target) => node.put(&target)?,
            Self::Get(target, routed) => {
                let data = node.get(&target, routed)?;
                ensure!(
                    data == target.pattern(target.wanted()),
                    "a GET arrived damaged"
                );
            }
            Self::Flood(count) => flood(node, count)?,
            Self::Extend => node.session.agree_on_bundles()?,
            Self::Drain => node.session.notify(RENEWS | DRAINING)?,
            Self::Bundle(count, size) => bundle(node, count, size as usize)?,
            Self::Eager(target) => eager(node, &target)?,
            Self::Noops(count) => noops(node, count)?,
            Self::Serve(seconds) => {
                node.serve(Instant::now() + Duration::from_secs(seconds.into()))?
            }
            Self::Decline => decline(&mut node.session)?,
            Self::Withhold(withholding) => node.session.withholding = withholding,
            Self::Stall => node.session.await_close()?,
            Self::Bad(bad) => bad.send(&mut node.session)?,
        }
        Ok(())
    }
}

pub fn run(session: Session, steps: &[Step]) -> Result<()> {
    let mut node = Node::new(session);

    for (number, step) in (1..).zip(steps) {
        step.take(&mut node)
            .with_context(|| format!("step {number}"))?;
    }

    let Node {
        session, served, ..
    } = node;
    let fields = json!({
        "closed": session.closed,
        "served": served,
        "messages": session.seen.messages,
        "noops": session.seen.noops,
        "checksummed": session.seen.checksummed,
        "bundled": session.seen.bundled,
    });
    session.us.report("done", fields);
    Ok(())
}
