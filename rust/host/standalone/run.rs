// SPDX-License-Identifier: GPL-2.0

//! A run: the operations that one user aims at one peer.

use super::{
    abi::{self, flag, operation, Plan, Status},
    fault::Fault,
    lanes::{Lanes, Next, Turn},
    message::{Message, Purpose},
    order::{self, Order, Verdict},
    window::{self, Window},
    Link, Standalone,
};
use crate::{
    lnd::Incoming,
    os::{mem, page_list::PageList, task, time::Time, wait::WaitQueue},
    proto::{
        health::Outcome,
        lnet::{Address, Command, Handle, Header, PingInfo, Process},
        nid::Nid,
        transfer::Carriage,
    },
};
use kernel::{
    prelude::*,
    sync::{new_spinlock, Arc, SpinLock},
};

/// How many operations that end within their send a thread does in a row.
const BURST: u32 = 64;

#[pin_data]
pub(super) struct Run {
    /// The first cookie of its handles. It is random, so that only the target can answer.
    pub(super) id: u64,
    plan: Plan,
    /// One for each lane, or one for all.
    buffers: KVVec<Arc<PageList>>,
    #[pin]
    lanes: SpinLock<Lanes>,
    #[pin]
    drivers: WaitQueue,
}

/// The size of the payload or the sink of each operation.
fn size_of_each(plan: &Plan) -> u32 {
    match plan.operation {
        operation::PING => abi::PING_SIZE,
        _ => plan.size,
    }
}

fn buffers(host: &Standalone, plan: &Plan) -> Result<KVVec<Arc<PageList>>> {
    if !plan.has_private_buffers() {
        return mem::filled(1, || match plan.operation {
            operation::PUT => host.source.clone(),
            _ => host.sink.clone(),
        });
    }

    let count = plan.concurrency as usize;
    let mut buffers = mem::allocate(|| KVVec::with_capacity(count, GFP_KERNEL))?;
    for _ in 0..count {
        let buffer = window::buffer(plan.offset, size_of_each(plan), plan.has(flag::LOCAL_GAP))?;

        buffers.push_within_capacity(buffer)?;
    }
    Ok(buffers)
}

impl Run {
    /// `plan` has been checked.
    pub(super) fn new(host: &Standalone, plan: Plan) -> Result<Arc<Self>> {
        let (buffers, lanes) = (buffers(host, &plan)?, Lanes::new(plan)?);

        mem::arc(pin_init!(Self {
            id: task::random(),
            plan,
            buffers,
            lanes <- new_spinlock!(lanes),
            drivers <- WaitQueue::new(),
        }))
    }

    /// Sends what is due until the run ends, and then returns true, or until `deadline`.
    pub(super) fn drive(self: &Arc<Self>, link: &Link, deadline: Time) -> bool {
        self.lanes.lock().expire(Time::now());
        loop {
            let mut lanes = self.lanes.lock();
            let (turn, ended) = (lanes.begin(Time::now()), lanes.has_ended());

            drop(lanes);
            match turn {
                Some(turn) => self.follow(link, Next::Send(turn)),
                None if ended => {
                    self.drivers.wake_one();
                    return true;
                }
                None => self
                    .drivers
                    .sleep(deadline.as_timeout(), || self.lanes.lock().needs_driving()),
            }
            if Time::now() >= deadline || task::is_dying() {
                return false;
            }
            task::yield_if_due();
        }
    }

    pub(super) fn stop(&self) {
        self.lanes.lock().stop();
    }

    /// Sends nothing more. The messages that the driver has keep the run alive.
    pub(super) fn abandon(&self) {
        self.lanes.lock().abandon();
    }

    pub(super) fn status(&self) -> Status {
        self.lanes.lock().status()
    }

    /// The answer to a run of one ping.
    pub(super) fn answer(&self) -> Result<Window> {
        if self.plan.operation != operation::PING || self.plan.count != 1 {
            return Err(EINVAL);
        }
        Ok(self.window(Turn::default(), self.status().bytes as u32))
    }

    /// An operation that ends within its send is followed up by this loop, not by recursion.
    fn follow(self: &Arc<Self>, link: &Link, mut next: Next) {
        for round in 1..=BURST + 1 {
            match next {
                Next::Nothing => return,
                Next::Wake => return self.drivers.wake_one(),
                Next::Send(turn) => {
                    self.send(link, turn);
                    next = self.lanes.lock().sent(turn, round < BURST);
                }
            }
        }
    }

    fn order(&self, turn: Turn) -> Order {
        let plan = &self.plan;
        let plain = Order {
            delay_ms: plan.delay_ms,
            ..Order::default()
        };

        if turn.is_fence || plan.operation == operation::PING {
            return plain;
        }
        Order {
            seed: (self.id as u32).wrapping_add(turn.serial),
            cut: plan.cut,
            sabotage: plan.sabotage,
            verify: plan.has(flag::VERIFY),
            gap: plan.has(flag::REMOTE_GAP),
            reenter: plan.has(flag::REENTER),
            ..plain
        }
    }

    fn window(&self, turn: Turn, len: u32) -> Window {
        let own = self.buffers.get(usize::from(turn.lane));

        own.or(self.buffers.first())
            .map_or(Window::EMPTY, |buffer| {
                Window::new(buffer, self.plan.offset, len)
            })
    }

    fn size(&self, turn: Turn) -> u32 {
        match turn.is_fence {
            true => 0,
            false => size_of_each(&self.plan),
        }
    }

    fn address(&self, turn: Turn) -> Address {
        if self.plan.operation == operation::PING {
            return Address::PING;
        }
        Address {
            portal: match self.plan.has(flag::NO_MATCH) && !turn.is_fence {
                true => order::EMPTY_PORTAL,
                false => order::PORTAL,
            },
            match_bits: self.order(turn).match_bits(),
            offset: self.plan.offset,
        }
    }

    fn carriage(&self, turn: Turn) -> Carriage {
        match self.plan.operation {
            operation::PUT => Carriage::of_payload(self.size(turn) as usize, false),
            _ => Carriage::of_get(self.size(turn) as usize, false, false),
        }
    }

    fn send(self: &Arc<Self>, link: &Link, turn: Turn) {
        let (target, size) = (Nid(self.plan.target), self.size(turn));
        let (address, carriage) = (self.address(turn), self.carriage(turn));
        let mut window = self.window(turn, size);
        let mut header = Header {
            to: Process::kernel(target),
            from: Process::kernel(link.nid()),
            payload: 0,
            handle: turn.handle(self.id),
            command: Command::Get(address, size),
        };

        if self.plan.operation == operation::PUT {
            window.prepare_source(&self.order(turn));
            (header.command, header.payload) = (Command::Put(address), size);
            if !turn.is_answered(&self.plan) {
                header.handle = Handle::NONE;
            }
        } else {
            window.prepare_sink(&self.order(turn));
            if carriage == Carriage::Immediate {
                window = Window::EMPTY;
            }
        }

        let message = Message::new(window, Purpose::Request(self.clone(), turn));
        Standalone::send(link, target, &header, carriage, message);
    }

    /// How many bytes the target should take or give.
    fn due(&self, turn: Turn) -> u32 {
        match self.plan.has(flag::NO_MATCH) {
            true => 0,
            false => self.size(turn).saturating_sub(self.plan.cut),
        }
    }

    fn check_length(&self, turn: Turn, moved: usize) -> Result<u32, Fault> {
        let due = self.due(turn);

        match moved == due as usize {
            true => Ok(due),
            false => Err(Fault::Length(moved, due)),
        }
    }

    fn check_sink(&self, turn: Turn, sink: &Window, moved: usize) -> Result<u32, Fault> {
        if self.plan.operation == operation::PING {
            let mut start = [0; 16];
            let valid = sink.span().read(&mut start).is_ok() && PingInfo::decode(&start).is_some();

            return valid.then_some(sink.len()).ok_or(Fault::NotPingInfo);
        }

        let len = self.check_length(turn, moved)?;
        Fault::of_verdict(sink.judge(&self.order(turn), len)).map(|()| len)
    }

    fn settle(self: &Arc<Self>, link: &Link, turn: Turn, result: Result<u32, Fault>) {
        let next = self.lanes.lock().settle(turn, result);

        self.follow(link, next);
    }

    /// The driver has given a request back.
    pub(super) fn requested(self: &Arc<Self>, link: &Link, turn: Turn, at: &Window, end: Outcome) {
        let result = match (end, self.carriage(turn)) {
            (Err(failure), _) => Err(Fault::Driver(failure)),
            (Ok(moved), Carriage::Get) => self.check_sink(turn, at, moved),
            (Ok(_), _) if turn.is_answered(&self.plan) => Ok(0),
            (Ok(moved), Carriage::Put) => self.check_length(turn, moved),
            (Ok(_), Carriage::Immediate) => Ok(self.due(turn)),
        };

        self.settle(link, turn, result);
    }

    /// The driver has received a REPLY.
    pub(super) fn replied(self: &Arc<Self>, link: &Link, turn: Turn, at: &Window, end: Outcome) {
        let result = end
            .map_err(Fault::Driver)
            .and_then(|_| self.check_sink(turn, at, at.len() as usize));

        self.settle(link, turn, result);
    }

    /// Takes an ACK or a REPLY. Returns `None` if no operation awaits it.
    pub(super) fn answered(
        self: &Arc<Self>,
        link: &Link,
        header: &Header,
        incoming: Incoming<Standalone>,
    ) -> Option<()> {
        if (header.command == Command::Reply) == (self.plan.operation == operation::PUT) {
            return None;
        }
        let turn = self.lanes.lock().claim(header.handle)?;

        if let Command::Ack {
            match_bits,
            accepted,
        } = header.command
        {
            let verdict = Verdict::from_match_bits(self.order(turn).match_bits(), match_bits);
            let length = self.check_length(turn, accepted as usize);

            drop(incoming);
            self.settle(link, turn, Fault::of_verdict(verdict).and(length));
        } else {
            let sink = self.window(turn, header.payload.min(self.size(turn)));
            let message = Message::new(sink, Purpose::Reply(self.clone(), turn));

            Standalone::receive(link, incoming, message);
        }
        Some(())
    }
}
