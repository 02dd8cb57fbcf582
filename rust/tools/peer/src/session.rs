// SPDX-License-Identifier: GPL-2.0

//! An established connection: credits, and checks that the other node keeps the rules.

use crate::{
    persona::{Persona, Terms},
    rdma::{Arrival, Link},
    wire::*,
};
use anyhow::{bail, ensure, Context, Result};
use std::{collections::VecDeque, time::Instant};

/// What has arrived.
#[derive(Default)]
pub struct Seen {
    pub messages: u64,
    pub noops: u64,
    pub checksummed: u64,
    /// Messages that followed another in the same send.
    pub bundled: u64,
}

pub struct Session {
    pub us: Persona,
    pub link: Link,
    pub terms: Terms,
    pub seen: Seen,
    pub closed: bool,
    /// Return no credits.
    pub withholding: bool,
    credits: u64,
    /// The other node's credits, counting those on their way to it.
    theirs: u64,
    owed: u64,
    /// Requests that await a credit.
    queue: VecDeque<Packet>,
    /// Whether the other node has agreed to bundles.
    bundles: bool,
    /// What is left of the last bundle that arrived.
    riders: Vec<u8>,
}

fn is_request(kind: u64) -> bool {
    matches!(kind, IMMEDIATE | PUT_REQ | GET_REQ | EAGER)
}

impl Session {
    pub fn new(us: &Persona, link: Link, terms: Terms) -> Self {
        us.report("connected", terms.to_json());
        Self {
            us: us.clone(),
            link,
            terms,
            seen: Seen::default(),
            closed: false,
            withholding: false,
            credits: terms.depth,
            theirs: terms.depth,
            owed: 0,
            queue: VecDeque::new(),
            bundles: false,
            riders: Vec::new(),
        }
    }

    /// This node's NID, and the other's.
    pub fn nids(&self) -> [u64; 2] {
        [self.us.nid(), self.terms.peer[0]]
    }

    pub fn header(&self, kind: u64) -> Packet {
        self.us.header(kind, &self.terms)
    }

    /// A NAK or DONE.
    pub fn completion(&self, kind: u64, cookie: u64, status: i32) -> Packet {
        let packet = self.header(kind).with_cookie(COOKIE, cookie);

        packet.with(STATUS, status as u64)
    }

    /// 1 in version 1, where a NOOP costs a credit and only a NOOP may spend the last.
    fn noop_cost(&self) -> u64 {
        (self.terms.version == V1).into()
    }

    fn cost(&self, kind: u64) -> u64 {
        match kind {
            NOOP => self.noop_cost(),
            _ => is_request(kind).into(),
        }
    }

    /// Gives `packet` its credits, and returns its bytes.
    fn seal(&mut self, packet: Packet) -> Vec<u8> {
        let returned = if self.withholding { 0 } else { self.owed };

        self.credits -= self.cost(packet.get(TYPE));
        self.owed -= returned;
        self.theirs += returned;
        packet
            .with(CREDITS, returned)
            .sealed(self.us.checksum)
            .bytes
    }

    fn transmit(&mut self, packet: Packet) -> Result<()> {
        let bytes = self.seal(packet);

        self.link.send(&bytes).context("a send failed")
    }

    /// Sends a notice with `flags`.
    pub fn notify(&mut self, flags: u64) -> Result<()> {
        self.send(self.header(NOOP).with_all(NOTICE, [NOTICE_MAGIC, flags]))
    }

    /// Offers bundles, and waits until the other node has too.
    pub fn agree_on_bundles(&mut self) -> Result<()> {
        self.notify(BUNDLES)?;
        while !self.bundles {
            let notice = self.expect(NOOP)?;
            let [magic, flags] = NOTICE.map(|field| notice.get(field));

            self.bundles = magic == NOTICE_MAGIC && flags & BUNDLES != 0;
        }
        Ok(())
    }

    /// The messages of an eager transfer, for a node whose parts are free.
    pub fn eager(&self, header: &Packet, cookie: u64, payload: &[u8]) -> Vec<Packet> {
        let (mut messages, mut rest) = (Vec::new(), payload);

        while rest.len() > MAX_TAIL {
            let (data, after) = rest.split_at(rest.len().min(PART_DATA));
            let part = self.header(PART).with_cookie(COOKIE, cookie);

            messages.push(part.with_bytes(56, &[0; PART_DATA]).with_bytes(56, data));
            rest = after;
        }
        let request = self.header(EAGER).with_lnet(header);
        messages.push(
            request
                .with_cookie(REQUEST_COOKIE, cookie)
                .with_bytes(128, rest),
        );
        messages
    }

    /// Sends `requests` in one send.
    pub fn send_bundle(&mut self, requests: Vec<Packet>) -> Result<()> {
        ensure!(
            requests.len() as u64 <= self.credits,
            "too few credits for the bundle"
        );
        let bytes: Vec<u8> = requests.into_iter().flat_map(|it| self.seal(it)).collect();

        self.link.send(&bytes).context("a send failed")
    }

    /// Sends `packet` now, or queues it for a credit.
    pub fn send(&mut self, packet: Packet) -> Result<()> {
        match is_request(packet.get(TYPE)) {
            true => self.queue.push_back(packet),
            false => self.transmit(packet)?,
        }
        self.flush()
    }

    fn flush(&mut self) -> Result<()> {
        while self.credits > self.noop_cost() {
            let Some(packet) = self.queue.pop_front() else {
                break;
            };
            self.transmit(packet)?;
        }

        let high_water = self.terms.depth.saturating_sub(1).max(1);
        if self.owed >= high_water && !self.withholding && self.credits >= self.noop_cost() {
            self.transmit(self.header(NOOP))?;
        }
        Ok(())
    }

    /// The buffer of a request is free again, or that of the PUT_DONE that took over its credit.
    pub fn release(&mut self) {
        self.owed += 1;
    }

    fn check(&mut self, bytes: Vec<u8>) -> Result<Packet> {
        let packet = Packet::parse(bytes.clone())?;
        let (kind, terms) = (packet.get(TYPE), self.terms);
        let fields = [VERSION, SRCNID, SRCSTAMP, DSTNID, DSTSTAMP].map(|field| packet.get(field));
        let [nid, stamp] = terms.peer;

        ensure!(fields == [terms.version, nid, stamp, self.us.nid(), self.us.stamp]);
        if matches!(kind, PUT_ACK | GET_REQ) {
            let count = packet.descriptor().frags.len() as u64;
            ensure!((1..=terms.frags).contains(&count), "{count} fragments");
        }

        self.riders = bytes[packet.bytes.len()..].to_vec();
        ensure!(
            self.bundles || self.riders.is_empty(),
            "a bundle that was not agreed"
        );
        self.seen.bundled += u64::from(!self.riders.is_empty());

        self.credits += packet.get(CREDITS);
        ensure!(self.credits <= terms.depth, "too many credits returned");
        let kept = self.noop_cost() * u64::from(is_request(kind));
        ensure!(
            self.theirs >= self.cost(kind) + kept,
            "sent without a credit"
        );
        self.theirs -= self.cost(kind);

        self.seen.messages += 1;
        self.seen.noops += u64::from(kind == NOOP);
        self.seen.checksummed += u64::from(packet.get(CKSUM) != 0);
        self.owed += self.noop_cost() * u64::from(kind == NOOP);
        Ok(packet)
    }

    /// The next message, or `None` at `deadline` or once the connection has closed.
    pub fn receive(&mut self, deadline: Instant) -> Result<Option<Packet>> {
        self.closed |= self.flush().is_err();
        let arrival = match self.riders.is_empty() {
            true => self.link.receive(deadline)?,
            false => Arrival::Message(std::mem::take(&mut self.riders)),
        };

        match arrival {
            Arrival::Message(bytes) => {
                return self
                    .check(bytes)
                    .context("the other node broke the protocol")
                    .map(Some);
            }
            Arrival::Closed => self.closed = true,
            Arrival::Nothing => {}
        }
        Ok(None)
    }

    /// The next message, which must come before `deadline`.
    pub fn demand(&mut self, deadline: Instant) -> Result<Packet> {
        match self.receive(deadline)? {
            Some(packet) => Ok(packet),
            None if self.closed => bail!("the connection closed"),
            None => bail!("no message came"),
        }
    }

    /// Passes over messages until one of type `kind` comes.
    pub fn expect(&mut self, kind: u64) -> Result<Packet> {
        let deadline = self.us.deadline();

        loop {
            let packet = self.demand(deadline)?;
            if packet.get(TYPE) == kind {
                return Ok(packet);
            }
        }
    }

    /// Passes over messages until the connection closes.
    pub fn await_close(&mut self) -> Result<()> {
        let deadline = self.us.deadline();

        while self.receive(deadline)?.is_some() {}
        ensure!(self.closed, "the connection is still open");
        Ok(())
    }

    /// Writes `data` to the start of `sink`.
    pub fn write(&mut self, sink: &Descriptor, data: &[u8]) -> Result<()> {
        let (source, mut at) = (self.link.region(data.len(), false)?, 0);

        ensure!(data.len() <= sink.size(), "the sink is too small");
        source.write(0, data);
        for &(addr, len) in &sink.frags {
            let end = data.len().min(at + len);
            if at < end {
                self.link.write(&source, at..end, sink.key, addr)?;
            }
            at = end;
        }
        Ok(())
    }
}
