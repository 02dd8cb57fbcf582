// SPDX-License-Identifier: GPL-2.0

//! Posting what is queued: as much as credits and the send queue allow, with one doorbell, and
//! with only the last request signalled.

use super::{
    super::{
        fifo::Boxed,
        stats::Traffic,
        tx::{Step, Tx, Writes},
        Host,
    },
    channel::{Channel, INCONSISTENT},
};
use crate::{
    os::{params, time::Time, trace},
    proto::{
        credits::{Flow, Queued, Source},
        health::{Cause, Violation},
        wire::{Body, Cookie, Descriptor, Envelope, Frag, Frags, Kind, Notice},
    },
    rdma::{Remote, Requests},
};
use kernel::prelude::*;

/// What a message is completed with as it is posted.
struct Stamp<'c> {
    envelope: Envelope,
    flow: &'c mut Flow,
    source: Source,
    /// The exchange that it opens.
    cookie: Option<Cookie>,
    notice: Option<Notice>,
    /// Whether a DONE is to invalidate the peer's key.
    invalidates: bool,
    counters: &'c mut Traffic,
}

impl<H: Host> Channel<H> {
    pub(super) fn post(&mut self) -> Result<(), Cause> {
        self.post_receives()?;
        if self.mute.is_some() {
            return Ok(());
        }

        while !self.unreserved.is_empty() && self.flow.reserve() {
            self.unreserved
                .pop()
                .into_iter()
                .for_each(|tx| self.requests.push(tx));
        }
        if self.notices.is_due() {
            self.flow.want_noop();
        }

        let mut staged = false;
        let result = loop {
            match self.next().map(|(tx, source)| self.stage(tx, source)) {
                Some(Ok(())) => staged = true,
                Some(Err(cause)) => break Err(cause),
                None => break Ok(()),
            }
        };

        self.note_stall();
        match staged {
            true => self.ring().and(result),
            false => result,
        }
    }

    fn trace_credits(&self) {
        let (flow, stalled) = (&self.flow, self.stalled_since.is_some());

        trace::credits(
            self.conn,
            flow.credits(),
            flow.reserved(),
            flow.owed(),
            stalled,
        );
    }

    fn ring(&mut self) -> Result<(), Cause> {
        self.trace_credits();

        let mut sends = self.qp.sends();
        self.last_sent = Time::now();
        sends.signal();
        sends
            .ring()
            .map_err(|error| Cause::Local("posting a send", error.to_errno()))
    }

    /// Takes the next tx that may be posted and fits. An invalidation is no message, and so has no
    /// source.
    fn next(&mut self) -> Option<(Boxed<Tx<H>>, Option<Source>)> {
        let sends = self.qp.sends();
        let queued = Queued {
            answers: !self.answers.is_empty(),
            requests: !self.requests.is_empty(),
        };
        let source = match self.invalidations.is_empty() {
            true => Some(self.flow.next(queued)?),
            false => None,
        };
        let queue = match source {
            None => &mut self.invalidations,
            Some(Source::Answer) => &mut self.answers,
            Some(Source::Noop) => &mut self.noops,
            Some(Source::Request) => &mut self.requests,
        };

        // A long transfer goes in parts, but not in crumbs.
        let needed = queue
            .front()?
            .slots(sends.max_sges())
            .min(sends.capacity() / 2);
        (sends.room() >= needed)
            .then(|| queue.pop())?
            .map(|tx| (tx, source))
    }

    fn stage(&mut self, mut tx: Boxed<Tx<H>>, source: Option<Source>) -> Result<(), Cause> {
        let opens = match tx.step {
            Step::PutReq(_) => Some(Kind::PutReq),
            Step::GetReq(_) => Some(Kind::GetReq),
            Step::PutAck(_) => Some(Kind::PutAck),
            _ => None,
        };
        let cookie = opens.and_then(|kind| self.exchanges.open(kind));
        if opens.is_some() && cookie.is_none() {
            self.answers.push_front(tx);
            return Err(Cause::Protocol(Violation::Overdraft));
        }
        if source == Some(Source::Noop) {
            tx.since = Time::now();
            self.counters.noops_sent += 1;
        }

        let (id, name, len) = (self.qp.sends().next_number(), tx.step.name(), tx.len());
        tx.post_id = id;
        let staged = match source {
            Some(source) => {
                let stamp = Stamp {
                    envelope: self.envelope,
                    flow: &mut self.flow,
                    source,
                    cookie,
                    notice: (source == Source::Noop)
                        .then(|| self.notices.take())
                        .flatten(),
                    invalidates: self.notices.peer_says(Notice::REMOTE_INVALIDATE),
                    counters: &mut self.counters,
                };
                self.qp
                    .sends()
                    .stage(tx, |tx, requests| build(tx, requests, stamp))
            }
            None => {
                self.counters.local_invalidations += 1;
                self.qp.sends().stage(tx, |tx, requests| {
                    requests.invalidate(tx.bulk.as_mut().ok_or(EINVAL)?)
                })
            }
        };

        let requests = self.qp.sends().next_number().wrapping_sub(id);
        trace::post(self.conn, id, requests, len as u32, name);

        // `next` saw room for it.
        staged.map_err(|tx| {
            self.abort(tx, INCONSISTENT, crate::proto::health::Stage::Queued);
            INCONSISTENT
        })
    }

    fn note_stall(&mut self) {
        let stalled = !self.requests.is_empty() && self.flow.is_starved();

        match (stalled, self.stalled_since) {
            (true, None) => {
                self.stalled_since = Some(Time::now());
                self.counters.stalls += 1;
                self.trace_credits();
            }
            (false, Some(since)) => {
                self.stalled_since = None;
                self.counters.stalled_us += Time::now().nanos_since(since) / 1000;
            }
            _ => {}
        }
    }
}

/// Adds the requests of `tx`: a registration or writes if it has any, and then its message.
fn build<'a, H: Host>(
    tx: &'a mut Tx<H>,
    requests: &mut Requests<'_, 'a>,
    stamp: Stamp<'_>,
) -> Result {
    let len = tx.len();
    let Tx {
        buffer,
        step,
        bulk,
        posted,
        ..
    } = tx;
    let window = bulk
        .as_ref()
        .and_then(|bulk| bulk.window())
        .unwrap_or_default();
    let frags = window.ranges.map(|(addr, len)| Frag { addr, len });
    let frags = frags.split(|frag| frag.len == 0).next().unwrap_or_default();
    let mut invalidate = None;

    match step {
        Step::GetReq(_) | Step::PutAck(_) => {
            requests.register(bulk.as_mut().ok_or(EINVAL)?)?;
            stamp.counters.registrations += 1;
            stamp.counters.bounces += u64::from(frags.len() > 1);
        }
        Step::End(_, _, Some(writes)) => {
            if writes.scatter.left() > 0 {
                let source = bulk.as_mut().and_then(|bulk| bulk.source()).ok_or(EINVAL)?;
                stamp.counters.rdma_writes +=
                    write(requests, source, &writes.sink(buffer), writes)?;
            }
            if requests.room() == 0 {
                // The rest is posted when this part has completed.
                return Ok(());
            }
            invalidate = stamp.invalidates.then_some(writes.key);
        }
        _ => {}
    }

    let envelope = Envelope {
        credits: stamp.flow.post(stamp.source),
        checksum: params::cksum() != 0,
        ..stamp.envelope
    };
    let (bytes, cookie) = (buffer.bytes_mut(), stamp.cookie.unwrap_or_default());
    let memory = Descriptor {
        key: window.key,
        frags: Frags::Local(frags),
    };
    let body = match &*step {
        Step::Noop => Body::Noop(stamp.notice),
        Step::Immediate(lnet) => Body::Immediate(lnet, &[]),
        Step::PutReq(lnet) => Body::PutReq(lnet, cookie),
        Step::GetReq(lnet) => Body::GetReq(lnet, cookie, memory),
        Step::PutAck(source) => Body::PutAck {
            source: *source,
            sink: cookie,
            memory,
        },
        Step::End(Kind::PutNak, end, _) => Body::PutNak(*end),
        Step::End(Kind::PutDone, end, _) => Body::PutDone(*end),
        Step::End(Kind::GetDone, end, _) => Body::GetDone(*end),
        Step::End(..) | Step::Invalidate | Step::Idle => return Err(EINVAL),
    };
    let size = match body {
        Body::Immediate(lnet, _) => envelope.encode_around(bytes, lnet, len),
        _ => envelope.encode(bytes, &body),
    };

    *posted = Some((body.kind(), stamp.cookie));
    requests.send(buffer, size.ok_or(EMSGSIZE)?, invalidate)
}

/// Adds writes until all is written or there is no room. Returns how many.
fn write<'a>(
    requests: &mut Requests<'_, 'a>,
    mut source: crate::rdma::Source<'a>,
    sink: &Frags<'_>,
    writes: &mut Writes,
) -> Result<u64> {
    let mut count = 0;

    while writes.scatter.left() > 0 && requests.room() > 0 {
        let frag = writes.scatter.next(sink).ok_or(EINVAL)?;
        let to = Remote {
            addr: frag.addr,
            key: writes.key,
        };

        writes
            .scatter
            .advance(sink, requests.write(&mut source, to, frag.len)?);
        count += 1;
    }
    Ok(count)
}
