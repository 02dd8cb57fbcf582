// SPDX-License-Identifier: GPL-2.0

//! Connecting and accepting.

use crate::{
    persona::{Persona, Terms},
    rdma::{Event, Id, Link},
    session::Session,
    wire::*,
};
use anyhow::{bail, ensure, Context, Result};
use clap::{Args, ValueEnum};
use serde_json::json;
use std::{
    net::{Ipv4Addr, SocketAddrV4},
    time::Instant,
};

/// More than a race and a negotiation take.
const MAX_ATTEMPTS: usize = 32;
/// The status of every reject on iWARP.
const RESET: i32 = -libc::ECONNRESET;

/// A field of a CONNREQ or CONNACK to get wrong.
#[derive(Clone, Copy, Debug, ValueEnum)]
pub enum Spoil {
    Magic,
    Version,
    Type,
    Nob,
    Cksum,
    Srcnid,
    Dstnid,
    Dststamp,
    ZeroDepth,
    HugeDepth,
    ZeroFrags,
    HugeFrags,
    MessageSize,
}

impl Spoil {
    fn apply(spoil: Option<Self>, packet: Packet) -> Packet {
        let (field, value) = match spoil {
            None => return packet,
            Some(Self::Magic) => (MAGIC, 0x4572_6963),
            Some(Self::Version) => (VERSION, 0x13),
            Some(Self::Type) => (TYPE, NOOP),
            Some(Self::Nob) => (NOB, 55),
            Some(Self::Cksum) => (CKSUM, 2),
            Some(Self::Srcnid) => (SRCNID, u64::MAX),
            Some(Self::Dstnid) => (DSTNID, packet.get(DSTNID) ^ (1 << 32)),
            Some(Self::Dststamp) => (DSTSTAMP, 1),
            Some(Self::ZeroDepth) => (LIMITS[0], 0),
            Some(Self::HugeDepth) => (LIMITS[0], 0xffff),
            Some(Self::ZeroFrags) => (LIMITS[1], 0),
            Some(Self::HugeFrags) => (LIMITS[1], 0xffff),
            Some(Self::MessageSize) => (LIMITS[2], 4097),
        };

        packet.with(CKSUM, 0).with(field, value)
    }
}

/// The name that `value` has on the command line.
pub fn name(value: &impl ValueEnum) -> String {
    let value = value.to_possible_value();

    value
        .map(|value| value.get_name().into())
        .unwrap_or_default()
}

/// A connection that has its route and its queues, and has not been answered.
pub struct Attempt {
    pub link: Link,
    offer: Terms,
}

pub enum Answer {
    Granted(Terms),
    Rejected(Why, Packet),
    /// The listener closed its socket, and no reject was read. siw drops a reject that it finds
    /// together with the close.
    Reset,
}

impl Attempt {
    pub fn prepare(us: &Persona, target: Ipv4Addr, offer: Terms) -> Result<Self> {
        let from = SocketAddrV4::new(us.addr, us.source_port);
        let id = Id::resolve(from, SocketAddrV4::new(target, us.service))?;
        let link = us.link(id, &offer)?;

        Ok(Self { link, offer })
    }

    pub fn ask(&self, us: &Persona, spoil: Option<Spoil>) -> Result<()> {
        let request = Spoil::apply(spoil, us.greeting(CONNREQ, &self.offer));

        self.link.handshake(true, &request.bytes, us.rnr_retries)
    }

    pub fn answer(&self, us: &Persona) -> Result<Answer> {
        match self.link.id().event(us.deadline())? {
            Some(Event::Established(data)) => self.check(us, data).context("bad CONNACK"),
            Some(Event::Rejected(RESET, data)) if data.is_empty() => Ok(Answer::Reset),
            Some(Event::Rejected(status, data)) => {
                let reject = Packet::recognize(data)
                    .with_context(|| format!("rejected by the CM with status {status}"))?;
                let mut known = Why::value_variants().iter();
                let why = known.find(|&&why| why as u64 == reject.get(WHY));
                Ok(Answer::Rejected(*why.context("unknown reject")?, reject))
            }
            Some(Event::Ended(name)) => bail!("the handshake ended in {name}"),
            _ => bail!("the request got no answer"),
        }
    }

    fn check(&self, us: &Persona, data: Vec<u8>) -> Result<Answer> {
        let (ack, offer) = (Packet::parse(data)?, &self.offer);
        let terms = Terms::of(&ack);
        let header = [VERSION, TYPE, SRCNID, DSTNID, DSTSTAMP].map(|field| ack.get(field));

        ensure!(header == [offer.version, CONNACK, offer.peer[0], us.nid(), us.stamp]);
        ensure!(terms.depth <= offer.depth && terms.frags <= offer.frags);
        ensure!(ack.get(LIMITS[2]) == 4096);
        Ok(Answer::Granted(terms))
    }
}

/// Connects to `target`, adjusting to its rejects. A spoilt request ends at the first reject.
pub fn dial(us: &Persona, target: Ipv4Addr, spoil: Option<Spoil>) -> Result<Session> {
    let mut offer = us.offer(target);

    for _ in 0..MAX_ATTEMPTS {
        let attempt = Attempt::prepare(us, target, offer)?;
        attempt.ask(us, spoil)?;
        let (why, reject) = match attempt.answer(us)? {
            Answer::Granted(terms) => {
                if attempt.link.id().is_iwarp() {
                    // siw overlooks what arrives before its accept has returned.
                    std::thread::sleep(std::time::Duration::from_millis(200));
                }
                return Ok(Session::new(us, attempt.link, terms));
            }
            Answer::Rejected(why, reject) => (why, reject),
            Answer::Reset => {
                us.report("reset", json!({}));
                continue;
            }
        };

        let [depth, frags, _] = REJECT_LIMITS.map(|field| reject.get(field));
        let version = reject.get(VERSION) & 0xf;
        let fields = json!({"why": name(&why), "version": version, "depth": depth, "frags": frags});
        us.report("rejected", fields);
        match why {
            _ if spoil.is_some() => bail!("rejected"),
            Why::ConnRace | Why::ConnStale => {}
            Why::MsgQueueSize if depth < offer.depth => offer.depth = depth,
            Why::RdmaFrags if frags < offer.frags => offer.frags = frags,
            _ => bail!("rejected"),
        }
        offer.peer[1] = reject.get(INCARNATION);
    }
    bail!("still rejected after {MAX_ATTEMPTS} attempts")
}

/// How a listener treats requests.
#[derive(Args, Debug, Default)]
pub struct Manners {
    /// Reject requests for this reason
    #[arg(long, value_name = "WHY")]
    reject: Option<Why>,
    /// Reject only so many, and accept the next
    #[arg(long, requires = "reject")]
    times: Option<usize>,
    /// Reject so many requests first with no private data, as if siw had dropped it
    #[arg(long, value_name = "N", default_value_t = 0)]
    reset: usize,
    /// Answer no request
    #[arg(long, conflicts_with = "reject")]
    silent: bool,
    /// Get this field of the CONNACK wrong
    #[arg(long, value_name = "FIELD")]
    spoil: Option<Spoil>,
}

pub struct Listener<'a> {
    us: &'a Persona,
    id: Id,
    first_request: Option<Instant>,
}

impl<'a> Listener<'a> {
    pub fn new(us: &'a Persona) -> Result<Self> {
        let id = Id::listen(SocketAddrV4::new(us.addr, us.service))?;

        us.report("listening", json!({}));
        Ok(Self {
            us,
            id,
            first_request: None,
        })
    }

    /// The next request, which stays unanswered while its id is kept.
    pub fn request(&mut self) -> Result<(Id, Packet)> {
        let Some(Event::Request(id, data)) = self.id.event(self.us.deadline())? else {
            bail!("no request came");
        };
        let request = Packet::parse(data).context("bad CONNREQ")?;
        ensure!([TYPE, DSTNID].map(|field| request.get(field)) == [CONNREQ, self.us.nid()]);

        let mut fields = Terms::of(&request).to_json();
        let since = self
            .first_request
            .get_or_insert_with(Instant::now)
            .elapsed();
        fields["ms"] = json!(since.as_millis());
        self.us.report("request", fields);
        Ok((id, request))
    }

    /// Why this kind of node would reject `request`.
    fn objection(&self, request: &Packet) -> Option<Why> {
        let (theirs, ours) = (Terms::of(request), self.us.offer(self.us.addr));
        let limits = |terms: &Terms| (terms.version, terms.depth, terms.frags);

        if self.us.v1 {
            (limits(&theirs) != limits(&ours)).then_some(Why::Fatal)
        } else if ![0, self.us.stamp].contains(&request.get(DSTSTAMP)) {
            Some(Why::ConnStale)
        } else if theirs.depth > ours.depth {
            Some(Why::MsgQueueSize)
        } else {
            (theirs.frags > ours.frags).then_some(Why::RdmaFrags)
        }
    }

    fn reject(&self, id: Id, why: Why) -> Result<()> {
        let (us, ours) = (self.us, self.us.offer(self.us.addr));
        let reject = Packet::new(us.big_endian)
            .with_all(
                [VERSION, WHY, INCARNATION],
                [ours.version, why as u64, us.stamp],
            )
            .with_all(REJECT_LIMITS, [ours.depth, ours.frags, 4096]);

        id.reject(&reject.bytes[..if us.v1 { 7 } else { 24 }])
    }

    pub fn accept(&mut self, manners: &Manners) -> Result<Session> {
        let mut excuses =
            std::iter::repeat(manners.reject).take(manners.times.unwrap_or(usize::MAX));
        let (us, mut unanswered) = (self.us, Vec::new());

        for _ in 0..manners.reset {
            self.request()?.0.reject(&[])?;
        }
        loop {
            let (id, request) = self.request()?;
            if manners.silent {
                unanswered.push(id);
            } else if let Some(why) = excuses.next().flatten().or(self.objection(&request)) {
                self.reject(id, why)?;
            } else {
                let terms = Terms::of(&request);
                let ack = Spoil::apply(manners.spoil, us.greeting(CONNACK, &terms));
                let link = us.link(id, &terms)?;
                link.handshake(false, &ack.bytes, us.rnr_retries)?;
                return Ok(Session::new(us, link, terms));
            }
        }
    }
}
