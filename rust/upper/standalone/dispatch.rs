// SPDX-License-Identifier: GPL-2.0

//! The node as the driver sees it: every message passes through here, in both directions.

use super::{
    abi,
    backlog::Backlog,
    counters::Counters,
    message::{Message, Purpose},
    quota::Quota,
    run::Run,
    target::Request,
    window, Link,
};
use crate::{
    lnd::{Incoming, Outgoing, Route, Upper},
    os::{mem, page_list::PageList},
    proto::{
        errno,
        health::Outcome,
        lnet::{Command, Header, PingInfo},
        nid::Nid,
        transfer::TransferMode,
        wire::{LnetHeader, MAX_PAYLOAD},
    },
};
use kernel::{
    prelude::*,
    sync::{new_mutex, Arc, Mutex},
};

static_assert!(abi::MAX_SIZE as usize == MAX_PAYLOAD);

/// The upper layer of the node's one interface.
pub(crate) struct Standalone {
    /// The zeros that all unverified transfers read.
    pub(super) source: Arc<PageList>,
    /// What they all write, and nobody reads.
    pub(super) sink: Arc<PageList>,
    pub(super) ping_info: Arc<PageList>,
    /// The runs of the open files.
    pub(super) runs: Arc<Mutex<KVec<Arc<Run>>>>,
    pub(super) backlog: Arc<Backlog>,
    pub(super) quota: Quota,
    pub(super) counters: Arc<Counters>,
}

impl Standalone {
    pub(super) fn new(backlog: Arc<Backlog>, counters: Arc<Counters>) -> Result<Self> {
        let info = PingInfo::standalone(counters.nid);
        let ping_info = window::buffer(0, info.len() as u32, false)?;

        ping_info.span(0, info.len()).ok_or(EINVAL)?.write(&info)?;
        Ok(Self {
            source: window::buffer(abi::MAX_OFFSET, abi::MAX_SIZE, false)?,
            sink: window::buffer(abi::MAX_OFFSET, abi::MAX_SIZE, false)?,
            ping_info,
            runs: mem::arc(new_mutex!(KVec::new()))?,
            backlog,
            quota: Quota::new(),
            counters,
        })
    }

    pub(super) fn send(
        link: &Link,
        route: Route<Self>,
        header: &Header,
        mode: TransferMode,
        message: Message,
    ) {
        link.upper().counters.given.count();
        route.send(Outgoing {
            header: &header.encode(),
            mode,
            message,
        });
    }

    pub(super) fn receive(link: &Link, incoming: Incoming<Self>, message: Message) {
        link.upper().counters.given.count();
        incoming.receive(message);
    }

    fn answered(link: &Link, header: &Header, incoming: Incoming<Self>) {
        let upper = link.upper();
        let runs = upper.runs.lock();
        let run = runs.iter().find(|run| run.id == header.handle.0).cloned();

        drop(runs);
        if run
            .and_then(|run| run.answered(link, header, incoming))
            .is_none()
        {
            upper.counters.unmatched.count();
        }
    }
}

/// Whether `nid` is on the node's own net.
pub(super) fn is_neighbour(link: &Link, nid: Nid) -> bool {
    nid == Nid::o2ib(link.nid().net_number(), nid.addr())
}

/// Whether LNet would send such a header.
fn is_well_formed(header: &Header) -> bool {
    match header.command {
        Command::Ack { .. } | Command::Get(..) => header.payload == 0,
        Command::Put(_) | Command::Reply => header.payload <= abi::MAX_SIZE,
    }
}

impl Upper for Standalone {
    type Message = Message;

    const NAME: &'static str = "standalone";

    fn parse(link: &Link, raw: &LnetHeader, hop: Nid, incoming: Incoming<Self>) -> Result<(), i32> {
        let header = Header::decode(raw)
            .filter(is_well_formed)
            .ok_or(errno::EPROTO)?;

        if header.to.nid != link.nid() {
            // A peer may take this node for a router, but not for another node of its net.
            if is_neighbour(link, header.to.nid) {
                return Err(errno::EPROTO);
            }
            link.upper().counters.unmatched.count();
            return Ok(());
        }

        match header.command {
            Command::Put(at) => Request::arrive(link, &header, (at, header.payload), hop, incoming),
            Command::Get(at, sink) => Request::arrive(link, &header, (at, sink), hop, incoming),
            Command::Ack { .. } | Command::Reply => Self::answered(link, &header, incoming),
        }
        Ok(())
    }

    fn finalize(link: &Link, message: Message, outcome: Outcome) {
        let (upper, window) = (link.upper(), &message.window);

        upper.counters.finalized.count();
        if outcome.is_err() {
            upper.counters.failed.count();
        }
        match &message.purpose {
            Purpose::Request(run, op) => run.requested(link, *op, window, outcome),
            Purpose::Reply(run, op) => run.replied(link, *op, window, outcome),
            Purpose::Sink(caller) => caller.received(link, window, outcome),
            Purpose::Source => {}
            Purpose::Response(account) => upper.quota.give_back(*account),
            Purpose::Echo(account) => {
                upper.quota.give_back(*account);
                if upper.backlog.reenter() {
                    upper.counters.reentered.count();
                }
            }
        }
    }

    fn default_timeout(&self) -> u32 {
        // What LNet's defaults come to.
        49
    }
}
