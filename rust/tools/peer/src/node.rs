// SPDX-License-Identifier: GPL-2.0

//! A well-behaved LNet node on one connection: it makes requests, and serves the other's.

use crate::{
    lnet::{self, Target},
    session::Session,
    sink::Sink,
    wire::*,
};
use anyhow::{bail, ensure, Context, Result};
use std::{
    collections::{HashMap, VecDeque},
    time::Instant,
};

const ENODATA: i32 = 61;

/// A message of ours that awaits its answer.
enum Exchange {
    /// A PUT_REQ, with its payload.
    Offered(Vec<u8>),
    /// A PUT_ACK, with the LNet header that it answers.
    Accepted(Packet, Sink),
    /// A GET_REQ.
    Asked(Sink),
}

enum Response {
    Ack(Packet),
    Data(Vec<u8>),
}

pub struct Node {
    pub session: Session,
    exchanges: HashMap<u64, Exchange>,
    responses: VecDeque<Response>,
    cookies: u64,
    /// How many of the other node's PUTs and GETs have been served.
    pub served: u64,
}

impl Node {
    pub fn new(session: Session) -> Self {
        Self {
            session,
            exchanges: HashMap::new(),
            responses: VecDeque::new(),
            cookies: 0,
            served: 0,
        }
    }

    /// The first cookie is 0, as the C driver's is.
    fn open(&mut self, exchange: Exchange) -> u64 {
        self.exchanges.insert(self.cookies, exchange);
        self.cookies += 1;
        self.cookies - 1
    }

    /// Sends an LNet message with its payload.
    pub fn carry(&mut self, header: &Packet, payload: Vec<u8>) -> Result<()> {
        let packet = if payload.len() <= MAX_IMMEDIATE {
            let packet = self.session.header(IMMEDIATE);
            packet.with_bytes(120, &payload)
        } else {
            let cookie = self.open(Exchange::Offered(payload));
            let packet = self.session.header(PUT_REQ);
            packet.with_cookie(REQUEST_COOKIE, cookie)
        };

        self.session.send(packet.with_lnet(header))
    }

    fn response(&mut self) -> Result<Response> {
        let deadline = self.session.us.deadline();

        loop {
            if let Some(response) = self.responses.pop_front() {
                return Ok(response);
            }
            let packet = self.session.demand(deadline)?;
            self.handle(&packet)?;
        }
    }

    /// Waits for the ACK which says that a PUT to `target` arrived intact.
    pub fn acknowledged(&mut self, target: &Target) -> Result<()> {
        let Response::Ack(ack) = self.response()? else {
            bail!("a PUT was answered with data");
        };

        ensure!(
            ack.get(lnet::MATCH_BITS) == target.bits,
            "a PUT arrived damaged"
        );
        ensure!(ack.get(lnet::ACCEPTED) as usize == target.wanted());
        Ok(())
    }

    pub fn put(&mut self, target: &Target) -> Result<()> {
        let header = target.put(self.session.nids(), [1, 1]);

        self.carry(&header, target.pattern(target.size))?;
        self.acknowledged(target)
    }

    /// A `routed` GET is an IMMEDIATE whatever its size.
    pub fn get(&mut self, target: &Target, routed: bool) -> Result<Vec<u8>> {
        let header = target.get(self.session.nids());

        if routed || target.size <= MAX_IMMEDIATE {
            self.carry(&header, Vec::new())?;
        } else {
            let sink = Sink::new(&self.session, target.size)?;
            let request = self.session.header(GET_REQ).with_lnet(&header);
            let request = request.with_descriptor(&sink.descriptor());
            let cookie = self.open(Exchange::Asked(sink));
            self.session
                .send(request.with_cookie(REQUEST_COOKIE, cookie))?;
        }
        match self.response()? {
            Response::Data(data) => Ok(data),
            Response::Ack(_) => bail!("a GET was answered with an ACK"),
        }
    }

    /// Serves requests until the connection closes, or until `deadline`.
    pub fn serve(&mut self, deadline: Instant) -> Result<()> {
        while let Some(packet) = self.session.receive(deadline)? {
            self.handle(&packet)?;
        }
        Ok(())
    }

    pub fn handle(&mut self, packet: &Packet) -> Result<()> {
        match packet.get(TYPE) {
            NOOP => Ok(()),
            IMMEDIATE => self.deliver(&packet.lnet(), packet.bytes[120..].to_vec()),
            PUT_REQ => self.accept(packet),
            GET_REQ => self.supply(packet),
            _ => self.conclude(packet),
        }
    }

    fn accept(&mut self, request: &Packet) -> Result<()> {
        let (header, theirs) = (request.lnet(), request.cookie(REQUEST_COOKIE));
        let wanted = match header.get(lnet::TYPE) {
            lnet::PUT => Target::of(&header).wanted(),
            _ => header.get(lnet::PAYLOAD) as usize,
        };
        if wanted == 0 {
            self.deliver(&header, Vec::new())?;
            return self
                .session
                .send(self.session.completion(PUT_NAK, theirs, 0));
        }

        let sink = Sink::new(&self.session, wanted)?;
        let ack = self.session.header(PUT_ACK).with_cookie(COOKIE, theirs);
        let ack = ack.with_descriptor(&sink.descriptor());
        let ours = self.open(Exchange::Accepted(header, sink));
        self.session.send(ack.with_cookie(SINK_COOKIE, ours))
    }

    fn supply(&mut self, request: &Packet) -> Result<()> {
        let mut status = -ENODATA;

        self.session.release();
        if let Some(data) = self.source(&request.lnet()) {
            self.session.write(&request.descriptor(), &data)?;
            status = data.len().try_into()?;
        }
        let cookie = request.cookie(REQUEST_COOKIE);
        self.session
            .send(self.session.completion(GET_DONE, cookie, status))
    }

    fn source(&mut self, get: &Packet) -> Option<Vec<u8>> {
        let (target, us) = (Target::of(get), &self.session.us);
        let mut data = match target.portal {
            0 => lnet::ping_info(us.nid(), us.big_endian),
            Target::BENCH_PORTAL => target.pattern(target.wanted()),
            _ => return None,
        };

        self.served += 1;
        data.truncate(target.size);
        Some(data)
    }

    fn conclude(&mut self, answer: &Packet) -> Result<()> {
        let exchange = self.exchanges.remove(&answer.cookie(COOKIE));
        let status = answer.status();
        let length = || usize::try_from(status).with_context(|| format!("status {status}"));

        match (answer.get(TYPE), exchange) {
            (PUT_NAK, Some(Exchange::Offered(_))) => length().map(drop),
            (PUT_ACK, Some(Exchange::Offered(payload))) => {
                let (sink, cookie) = (answer.descriptor(), answer.cookie(SINK_COOKIE));
                let wanted = payload
                    .get(..sink.size())
                    .context("more is wanted than offered")?;
                self.session.write(&sink, wanted)?;
                let done = self
                    .session
                    .completion(PUT_DONE, cookie, wanted.len().try_into()?);
                self.session.send(done)
            }
            (PUT_DONE, Some(Exchange::Accepted(header, sink))) => {
                ensure!(length()? == sink.descriptor().size());
                self.deliver(&header, sink.take(length()?)?)
            }
            (GET_DONE, Some(Exchange::Asked(sink))) => {
                self.responses
                    .push_back(Response::Data(sink.take(length()?)?));
                Ok(())
            }
            (kind, _) => bail!("a message of type {kind:#x} answers nothing"),
        }
    }

    /// An LNet message has arrived, with as much of its payload as was wanted.
    fn deliver(&mut self, header: &Packet, mut payload: Vec<u8>) -> Result<()> {
        self.session.release();
        match header.get(lnet::TYPE) {
            lnet::ACK => self.responses.push_back(Response::Ack(header.clone())),
            lnet::REPLY => self.responses.push_back(Response::Data(payload)),
            lnet::GET => {
                if let Some(data) = self.source(header) {
                    self.carry(&lnet::response(lnet::REPLY, header, data.len()), data)?;
                }
            }
            lnet::PUT => {
                let target = Target::of(header);
                payload.truncate(target.wanted());
                let intact = !target.is_verified() || payload == target.pattern(target.wanted());
                ensure!(intact, "a PUT of {} bytes arrived damaged", target.size);
                self.served += 1;
                if lnet::HANDLE.map(|field| header.get(field)) != lnet::NO_ACK {
                    let fields = [lnet::MATCH_BITS, lnet::ACCEPTED];
                    let ack = lnet::response(lnet::ACK, header, 0)
                        .with_all(fields, [target.bits, payload.len() as u64]);
                    self.carry(&ack, Vec::new())?;
                }
            }
            other => bail!("unknown LNet type {other}"),
        }
        Ok(())
    }
}
