// SPDX-License-Identifier: GPL-2.0

//! Serving other nodes: pings, discovery pushes, and benchmark PUTs and GETs.

use super::{
    abi,
    backlog::PageGrant,
    flags::{self, BenchFlags, Verdict},
    message::{Message, Purpose},
    window::{self, Window},
    Link, Standalone,
};
use crate::{
    lnd::Incoming,
    os::{log, page_list::PageList, time::Time},
    proto::{
        health::Outcome,
        lnet::{Address, Command, Handle, Header, PingInfo, Process, PING_MATCH_BITS, PING_PORTAL},
        nid::Nid,
        transfer::TransferMode,
    },
};
use kernel::prelude::*;

/// How long a request that asks for re-entry waits for its echo. Waiting for ever would deadlock
/// two nodes whose echoes each need a credit that the other's requests hold.
const ECHO_WAIT_MS: u64 = 20;

/// Where a response goes.
#[derive(Clone, Copy)]
pub(super) struct Caller {
    process: Process,
    hop: Nid,
    handle: Handle,
    match_bits: u64,
}

impl Caller {
    /// The match bits of a push ask for nothing special.
    fn flags(&self) -> BenchFlags {
        BenchFlags::from_match_bits(self.match_bits)
    }

    /// Sends a message that the caller has asked for, unless its account of the quota is full.
    fn send(&self, link: &Link, command: Command, message: impl FnOnce(usize) -> Message) {
        let upper = link.upper();
        let Some(account) = upper.quota.take(self.hop) else {
            log::problem!("{} has too many responses waiting; dropping one", self.hop);
            return upper.counters.dropped.count();
        };
        let message = message(account);
        let header = Header {
            to: self.process,
            from: Process::kernel(link.nid()),
            payload: message.window.len(),
            handle: self.handle,
            command,
        };
        let mode = TransferMode::of_payload(header.payload as usize, false);

        Standalone::send(link, link.route(self.hop), &header, mode, message);
    }

    fn acknowledge(&self, link: &Link, accepted: u32, verdict: Verdict) {
        if self.handle == Handle::NONE {
            return;
        }

        let ack = Command::Ack {
            match_bits: verdict.match_bits(self.match_bits),
            accepted,
        };
        self.send(link, ack, |account| {
            Message::new(Window::EMPTY, Purpose::Response(account))
        });
    }

    /// Sends a PUT of `len` bytes that the caller sinks and doesn't answer.
    fn echo(&self, link: &Link, len: u32) {
        let window = Window::new(&link.upper().source, 0, len);
        let put = Command::Put(Address {
            portal: flags::PORTAL,
            match_bits: 0,
            offset: 0,
        });
        let unanswered = Self {
            handle: Handle::NONE,
            ..*self
        };

        unanswered.send(link, put, |account| {
            Message::new(window, Purpose::Echo(account))
        });
    }

    /// The caller's PUT has ended in `window`.
    pub(super) fn received(&self, link: &Link, window: &Window, outcome: Outcome) {
        if outcome.is_err() {
            return;
        }

        let verdict = window.judge(&self.flags(), window.len());
        if verdict != Verdict::Intact {
            link.upper().counters.corrupt.count();
        }
        self.acknowledge(link, window.len(), verdict);
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Service {
    Ping,
    Sink,
    Source,
}

/// A PUT or a GET that has matched, and has not been received.
pub(super) struct Request {
    incoming: Incoming<Standalone>,
    caller: Caller,
    service: Service,
    offset: u32,
    /// What the caller offers or asks for.
    size: u32,
}

impl Request {
    /// Takes a PUT or a GET for `size` bytes at `address`, now or later.
    pub(super) fn arrive(
        link: &Link,
        header: &Header,
        (address, size): (Address, u32),
        hop: Nid,
        incoming: Incoming<Standalone>,
    ) {
        let counters = &link.upper().counters;
        let is_put = matches!(header.command, Command::Put(_));
        let service = match (address.portal, address.match_bits) {
            _ if address.offset > abi::MAX_OFFSET => return counters.unmatched.count(),
            (PING_PORTAL, PING_MATCH_BITS) if is_put => {
                counters.pushes.count();
                Service::Sink
            }
            (PING_PORTAL, PING_MATCH_BITS) => {
                counters.pings.count();
                Service::Ping
            }
            (flags::PORTAL, _) if is_put => Service::Sink,
            (flags::PORTAL, _) => Service::Source,
            _ => return counters.unmatched.count(),
        };
        let request = Self {
            incoming,
            caller: Caller {
                process: header.from,
                hop,
                handle: header.handle,
                match_bits: address.match_bits,
            },
            service,
            offset: address.offset,
            size: size.min(abi::MAX_SIZE),
        };

        request.schedule(link);
    }

    fn schedule(self, link: &Link) {
        let (upper, caller, size) = (link.upper(), self.caller, self.size);
        let flags = caller.flags();
        let wait = if self.awaits_echo() {
            ECHO_WAIT_MS
        } else {
            flags.delay_ms.into()
        };

        if wait == 0 {
            let pages = self.scratch_pages();

            if pages == 0 {
                return self.serve(link, None);
            }
            if let Some(grant) = upper.backlog.grant(pages) {
                return self.serve(link, Some(grant));
            }
        }

        upper.counters.parked.count();
        match upper.backlog.park(link, self, Time::now().after(wait)) {
            Some(refused) => refused.refuse(link),
            None if flags.reenter => caller.echo(link, size),
            None => {}
        }
    }

    /// Whether the end of an echo may serve it.
    pub(super) fn awaits_echo(&self) -> bool {
        let flags = self.caller.flags();

        flags.reenter && flags.delay_ms == 0
    }

    /// The pages of the buffer that it needs for itself. Plain requests share one.
    pub(super) fn scratch_pages(&self) -> usize {
        let flags = self.caller.flags();

        if flags.verify || flags.gap {
            PageList::pages_for(window::buffer_size(self.offset, self.size), flags.gap)
        } else {
            0
        }
    }

    fn window(&self, upper: &Standalone, flags: &BenchFlags) -> Result<Window> {
        let len = self.size.saturating_sub(flags.cut);

        Ok(match self.service {
            Service::Ping => {
                let left = (PingInfo::STANDALONE_SIZE as u32).saturating_sub(self.offset);

                Window::new(&upper.ping_info, self.offset, len.min(left))
            }
            _ if self.scratch_pages() > 0 => {
                let buffer = window::buffer(self.offset, self.size, flags.gap)?;

                Window::new(&buffer, self.offset, len)
            }
            Service::Sink => Window::new(&upper.sink, self.offset, len),
            Service::Source => Window::new(&upper.source, self.offset, len),
        })
    }

    /// Receives it. `grant` covers its [`scratch_pages`](Self::scratch_pages).
    pub(super) fn serve(self, link: &Link, grant: Option<PageGrant>) {
        let flags = self.caller.flags();
        let Ok(window) = self.window(link.upper(), &flags) else {
            return self.refuse(link);
        };

        match self.service {
            Service::Sink => window.prepare_sink(&flags),
            Service::Ping | Service::Source => window.prepare_source(&flags),
        }

        let message = |purpose| Message {
            window,
            _lease: grant,
            purpose,
        };
        if self.service == Service::Sink {
            Standalone::receive(link, self.incoming, message(Purpose::Sink(self.caller)));
        } else if self.incoming.mode() == TransferMode::Get {
            Standalone::receive(link, self.incoming, message(Purpose::Source));
        } else {
            drop(self.incoming);
            self.caller.send(link, Command::Reply, |account| {
                message(Purpose::Response(account))
            });
        }
    }

    fn refuse(self, link: &Link) {
        link.upper().counters.dropped.count();
        drop(self.incoming);
        if self.service == Service::Sink {
            self.caller.acknowledge(link, 0, Verdict::NoMemory);
        }
    }
}
