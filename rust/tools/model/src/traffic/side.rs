// SPDX-License-Identifier: GPL-2.0

//! One end of an established connection: the module's engine, with a send queue below it and an
//! upper layer above.

use super::{
    parts::{header, Packet, Queue, Time, Transfer, Tx, PARTS},
    Traffic,
};
use o2ib_proto::{
    credits::{Release, MAX_NOOPS},
    engine::{Arrival, Config, Engine, PostParams, SendRoom, Tx as _, TxOp},
    peer::Role,
    replies::{slots, PendingReplies, Slot},
    wire::{Completion, Cookie, Kind},
};
use std::{collections::VecDeque, mem::take};

/// Why a connection would have closed, or what rule the engine has broken.
pub type Broken = &'static str;

/// The tx that one completion ends, and how many work requests they took.
type Signalled = (Vec<Tx>, u32);

#[derive(Clone, Debug, Eq, Hash, PartialEq)]
pub struct Side {
    pub engine: Engine<Tx, Packet>,
    /// How many messages the upper layer has sent.
    pub submitted: usize,
    /// The send queue.
    pub uncompleted: VecDeque<Signalled>,
    /// What the peer has posted and this side has not seen. Each needs a buffer.
    pub inbox: VecDeque<Packet>,
    /// Requests that the upper layer has been told of and has not received.
    pub held: Vec<(Kind, Cookie)>,
    /// Answers that came before their request's send completed. They keep their buffers.
    pub early: u16,
    /// The parts that have arrived and are not released. They keep their buffers too.
    pub parts: u8,
    /// How many tx the engine has been given and has not finished.
    pub unfinished: u16,
    /// Whether it takes no new messages, as it is being renewed.
    pub unlinked: bool,
    pub closed: bool,
}

impl Side {
    pub fn new(model: &Traffic, role: Role, high_water: u16) -> Self {
        let noops = vec![Tx::new(TxOp::Noop, Transfer::default()); MAX_NOOPS.into()];
        let replies = PendingReplies::new(vec![Slot::default(); slots(model.depth)], 0);
        let config = Config {
            role,
            header: header(model.version),
            depth: model.depth,
            high_water,
            max_sends: model.max_sends.unwrap_or(1),
            active_sends_first: model.iwarp,
            remote_invalidation: true,
            local_invalidation: true,
            eager: model.eager,
            invalidation_overtakes: model.iwarp,
        };
        let mut engine = Engine::new(config.header, model.depth, Queue(noops.into()), replies);

        engine.established(&config, Time::Now);
        Self {
            engine,
            submitted: 0,
            uncompleted: VecDeque::new(),
            inbox: VecDeque::new(),
            held: Vec::new(),
            early: 0,
            parts: 0,
            unfinished: 0,
            unlinked: false,
            closed: false,
        }
    }

    /// How many messages in the inbox are of the `kinds`.
    pub fn arriving(&self, kinds: &[Kind]) -> usize {
        let packets = self.inbox.iter();

        packets
            .filter(|packet| kinds.contains(&packet.kind))
            .count()
    }

    pub fn submit(&mut self, tx: Tx) -> Result<(), Broken> {
        self.unfinished += 1;
        self.engine
            .submit(tx)
            .map_err(|_| "too many answers are queued")
    }

    /// Posts all that the engine allows, with one doorbell. Returns the messages in their order.
    pub fn post(&mut self, model: &Traffic) -> Result<Vec<Packet>, Broken> {
        let params = PostParams {
            bundle: model.bundle,
            checksum: None,
        };
        let capacity = model.send_queue;
        let mut before = capacity - self.uncompleted.iter().map(|(_, n)| n).sum::<u32>();
        let (mut free, mut posted, mut packets) = (before, Vec::new(), Vec::new());
        let mut added = false;

        while let Some(mut tx) = self
            .engine
            .next_post(SendRoom { free, capacity }, params, |tx| tx.preamble() + 1)
            .map_err(|_| "a message could not be packed")?
        {
            let taken = self.add(&mut tx, free, &mut packets);

            free = free.checked_sub(taken).ok_or("the send queue overflows")?;
            let is_signalled = tx.is_signalled();

            added = true;
            posted.push(tx);
            if is_signalled {
                self.uncompleted
                    .push_back((take(&mut posted), before - free));
                before = free;
            }
        }
        if added {
            self.engine.doorbell(Time::Now);
        }
        if !posted.is_empty() {
            self.uncompleted.push_back((posted, before - free));
        }
        Ok(packets)
    }

    /// Turns `head` into work requests, as the driver does. Returns how many.
    fn add(&self, head: &mut Tx, free: u32, packets: &mut Vec<Packet>) -> u32 {
        // The parts of all its messages go ahead of the bundle.
        for tx in std::iter::once(&*head).chain(&head.bundled) {
            let part = tx.packet.map(|packet| Packet {
                kind: Kind::Part,
                credits: 0,
                ..packet
            });

            packets.extend((0..tx.state.parts).filter_map(|_| part));
        }

        let mut prepare = |tx: &mut Tx, invalidates: bool| {
            let count = tx.preamble();

            match tx.state.op {
                TxOp::GetReq | TxOp::PutAck(_) => tx.key_is_live = true,
                TxOp::End(..) => tx.transfer.writes = 0,
                _ => {}
            }
            packets.extend(tx.packet.take().map(|packet| Packet {
                invalidates: invalidates && matches!(packet.kind, Kind::PutDone | Kind::GetDone),
                ..packet
            }));
            count
        };

        if head.state.op == TxOp::Invalidate {
            head.key_is_live = false;
            return 1;
        }
        if head.state.packed.is_none() {
            let writes = head.preamble().min(free);

            head.transfer.writes -= writes as u8;
            // A post of no work request would never complete.
            return writes.max(1);
        }

        let own = prepare(head, self.engine.invalidates());
        let bundled: u32 = head.bundled.iter_mut().map(|tx| prepare(tx, false)).sum();
        own + bundled + 1
    }

    /// The oldest signalled work request completes.
    pub fn complete(&mut self) -> Result<(), Broken> {
        let (posted, _) = self.uncompleted.pop_front().ok_or("nothing is posted")?;

        for tx in posted {
            self.engine
                .sent(tx, || Time::Now, |_| self.early -= 1)
                .map_err(|_| "a completion matches no exchange")?;
        }
        self.finalize()
    }

    pub fn receive(&mut self) -> Result<(), Broken> {
        let packet = self.inbox.pop_front().ok_or("nothing has arrived")?;
        let arrival = self.engine.received(packet, Time::Now, |_, _| ());

        match arrival.map_err(|_| "the peer seems to break the rules")? {
            Arrival::Kept if packet.kind == Kind::Part => self.parts += 1,
            Arrival::Kept => self.early += 1,
            Arrival::Deliver(request, _, 1..) if request.parts != PARTS => {
                return Err("an eager transfer arrives without its parts")
            }
            Arrival::Repost(_) | Arrival::Notice(_) => {}
            Arrival::Deliver(request, ..) => self.held.push((request.kind, request.cookie)),
        }
        self.finalize()
    }

    fn finalize(&mut self) -> Result<(), Broken> {
        for tx in self.engine.take_done().0 {
            if tx.key_is_live {
                return Err("pages go back while the peer can write to them");
            }
            tx.state.status.map_err(|_| "a message fails")?;
            self.unfinished -= 1;
        }
        Ok(())
    }

    /// The upper layer receives the request at `index`, and wants this much of a `transfer` by
    /// RDMA.
    pub fn release(&mut self, index: usize, transfer: Option<Transfer>) -> Result<(), Broken> {
        let (kind, cookie) = self.held.remove(index);
        let status = transfer.unwrap_or_default().len as i32;
        let end = |kind| TxOp::End(kind, Completion { cookie, status });
        let (release, answer) = match kind {
            Kind::PutReq | Kind::EagerReq if transfer.is_some() => {
                (Release::Accepted, Some(TxOp::PutAck(cookie)))
            }
            Kind::PutReq | Kind::EagerReq => (Release::Request, Some(end(Kind::PutNak))),
            Kind::GetReq => (Release::Request, Some(end(Kind::GetDone))),
            _ => (Release::Request, None),
        };

        if matches!(kind, Kind::Eager | Kind::EagerReq) {
            (0..PARTS).for_each(|_| self.engine.released_part());
            self.parts -= PARTS;
        }
        self.engine.released(release);
        answer.map_or(Ok(()), |op| {
            self.submit(Tx::new(op, transfer.unwrap_or_default()))
        })
    }

    /// The work item looks at whether to drain the connection, or to close it.
    pub fn renew(&mut self, outdated: bool) -> Result<(), Broken> {
        let idle = self.uncompleted.is_empty();

        self.unlinked = self
            .engine
            .should_unlink(Time::Now, 1, outdated, idle)
            .map_err(|_| "draining times out")?;
        self.closed = self.unlinked && self.engine.drain(Time::Now, idle);
        Ok(())
    }
}
