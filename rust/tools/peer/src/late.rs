// SPDX-License-Identifier: GPL-2.0

//! Writing to a key whose transfer has ended.

use crate::{
    bad::offer,
    handshake::dial,
    lnet::Target,
    node::Node,
    persona::Persona,
    session::Session,
    wire::{Descriptor, PUT_DONE, SINK_COOKIE},
};
use anyhow::{ensure, Result};
use clap::ValueEnum;
use serde_json::json;
use std::{net::Ipv4Addr, time::Instant};

const SIZE: usize = 65536;
const EIO: i32 = 5;

/// How the transfer ends.
#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Ending {
    /// Well, with an ACK.
    Done,
    /// With a failed PUT_DONE.
    Failed,
    /// With the close of its connection.
    Closed,
}

/// A PUT whose data is written, and whose PUT_DONE is not sent.
struct Unfinished {
    node: Node,
    target: Target,
    sink: Descriptor,
    cookie: u64,
}

impl Unfinished {
    fn new(mut session: Session, seed: u64) -> Result<Self> {
        let target = Target::verified(seed, 0, SIZE, 0);
        let ack = offer(&mut session, &target)?;

        session.write(&ack.descriptor(), &target.pattern(SIZE))?;
        Ok(Self {
            node: Node::new(session),
            target,
            sink: ack.descriptor(),
            cookie: ack.cookie(SINK_COOKIE),
        })
    }

    fn end(&mut self, status: i32) -> Result<()> {
        let session = &mut self.node.session;

        session.send(session.completion(PUT_DONE, self.cookie, status))
    }

    fn finish(&mut self) -> Result<()> {
        self.end(SIZE as i32)?;
        self.node.acknowledged(&self.target)
    }
}

/// Writes rubbish to `sink`. iWARP completes a write unacknowledged, so a ping follows it.
fn scribble(node: &mut Node, sink: &Descriptor) -> Result<()> {
    node.session.write(sink, &[0x5a; SIZE])?;
    node.get(&Target::PING, false).map(drop)
}

/// The late write must be refused, while a later transfer, which is likely to have the same pages
/// and the same memory region, stays intact.
pub fn write_late(us: &Persona, target: Ipv4Addr, ending: Ending) -> Result<()> {
    let mut first = Unfinished::new(dial(us, target, None)?, 1)?;
    // With a NID of its own, it gets none of the first one's replies.
    let mut other = us.clone();
    other.claim = Some((u32::from(us.addr) ^ 1).into());
    let (witness, sink) = (dial(&other, target, None)?, first.sink.clone());

    match ending {
        Ending::Done => first.finish()?,
        Ending::Failed => first.end(-EIO)?,
        Ending::Closed => first.node = Node::new(dial(us, target, None)?),
    }
    let mut witness = Unfinished::new(witness, 2)?;

    // Only an ACK shows when the other node has ended the transfer.
    let deadline = if ending == Ending::Done {
        Instant::now()
    } else {
        us.deadline()
    };
    let error = loop {
        if let Err(error) = scribble(&mut first.node, &sink) {
            break error;
        }
        ensure!(Instant::now() < deadline, "the key still works");
    };

    first.node.session.await_close()?;
    witness.finish()?;
    us.report("late_write", json!({"refused": format!("{error:#}")}));
    Ok(())
}
