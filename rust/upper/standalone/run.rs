// SPDX-License-Identifier: GPL-2.0

//! A run: the operations that one user aims at one peer.

use super::{
    abi::{self, flag, operation, Plan, Status},
    fault::Fault,
    flags::{self, BenchFlags, Verdict},
    message::{Message, Purpose},
    slots::{Next, Op, Slots},
    window::{self, Window},
    Link, Standalone,
};
use crate::{
    lnd::Incoming,
    os::{mem, page_list::PageList, task, time::Time, wait::WaitQueue},
    proto::{
        eager,
        health::Outcome,
        lnet::{Address, Command, Handle, Header, PingInfo, Process},
        nid::Nid,
        transfer::TransferMode,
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
    /// One for each slot, or one for all.
    buffers: KVVec<Arc<PageList>>,
    #[pin]
    slots: SpinLock<Slots>,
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

fn buffers(upper: &Standalone, plan: &Plan) -> Result<KVVec<Arc<PageList>>> {
    if !plan.has_private_buffers() {
        return mem::filled(1, || match plan.operation {
            operation::PUT => upper.source.clone(),
            _ => upper.sink.clone(),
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
    pub(super) fn new(upper: &Standalone, plan: Plan) -> Result<Arc<Self>> {
        let (buffers, slots) = (buffers(upper, &plan)?, Slots::new(plan)?);

        mem::arc(pin_init!(Self {
            id: task::random(),
            plan,
            buffers,
            slots <- new_spinlock!(slots),
            drivers <- WaitQueue::new(),
        }))
    }

    /// Sends what is due until the run ends, and then returns true, or until `deadline`.
    pub(super) fn drive(self: &Arc<Self>, link: &Link, deadline: Time) -> bool {
        self.slots.lock().expire(Time::now());
        loop {
            let mut slots = self.slots.lock();
            let (op, ended) = (slots.begin(Time::now()), slots.has_ended());

            drop(slots);
            match op {
                Some(op) => self.follow(link, Next::Send(op)),
                None if ended => {
                    self.drivers.wake_one();
                    return true;
                }
                None => self
                    .drivers
                    .sleep(deadline.as_timeout(), || self.slots.lock().needs_driving()),
            }
            if Time::now() >= deadline || task::is_dying() {
                return false;
            }
            task::yield_if_due();
        }
    }

    pub(super) fn stop(&self) {
        self.slots.lock().stop();
    }

    /// Sends nothing more. The messages that the driver has keep the run alive.
    pub(super) fn abandon(&self) {
        self.slots.lock().abandon();
    }

    pub(super) fn status(&self) -> Status {
        self.slots.lock().status()
    }

    /// The answer to a run of one ping.
    pub(super) fn answer(&self) -> Result<Window> {
        if self.plan.operation != operation::PING || self.plan.count != 1 {
            return Err(EINVAL);
        }
        Ok(self.window(Op::default(), self.status().bytes as u32))
    }

    /// An operation that ends within its send is followed up by this loop, not by recursion.
    fn follow(self: &Arc<Self>, link: &Link, mut next: Next) {
        for round in 1..=BURST + 1 {
            match next {
                Next::Nothing => return,
                Next::Wake => return self.drivers.wake_one(),
                Next::Send(op) => {
                    self.send(link, op);
                    next = self.slots.lock().sent(op, round < BURST);
                }
            }
        }
    }

    fn flags(&self, op: Op) -> BenchFlags {
        let plan = &self.plan;
        let plain = BenchFlags {
            delay_ms: plan.delay_ms,
            ..BenchFlags::default()
        };

        if op.is_fence || plan.operation == operation::PING {
            return plain;
        }
        BenchFlags {
            seed: (self.id as u32).wrapping_add(op.serial),
            cut: plan.cut,
            sabotage: plan.sabotage,
            verify: plan.has(flag::VERIFY),
            gap: plan.has(flag::REMOTE_GAP),
            reenter: plan.has(flag::REENTER),
            ..plain
        }
    }

    fn window(&self, op: Op, len: u32) -> Window {
        let own = self.buffers.get(usize::from(op.slot));

        own.or(self.buffers.first())
            .map_or(Window::EMPTY, |buffer| {
                Window::new(buffer, self.plan.offset, len)
            })
    }

    fn size(&self, op: Op) -> u32 {
        if op.is_fence {
            0
        } else {
            size_of_each(&self.plan)
        }
    }

    fn address(&self, op: Op) -> Address {
        if self.plan.operation == operation::PING {
            return Address::PING;
        }
        Address {
            portal: if self.plan.has(flag::NO_MATCH) && !op.is_fence {
                flags::EMPTY_PORTAL
            } else {
                flags::PORTAL
            },
            match_bits: self.flags(op).match_bits(),
            offset: self.plan.offset,
        }
    }

    fn mode(&self, op: Op) -> TransferMode {
        match self.plan.operation {
            operation::PUT => TransferMode::of_payload(self.size(op) as usize, false),
            operation::PING => TransferMode::Immediate,
            _ => op.mode_of_get(&self.plan),
        }
    }

    fn send(self: &Arc<Self>, link: &Link, mut op: Op) {
        let (target, size) = (Nid(self.plan.target), self.size(op));
        let route = link.route(target);

        // Only a GET by RDMA is told that nothing matched.
        if self.plan.operation == operation::GET
            && !self.plan.has(flag::NO_MATCH)
            && eager::suits(size as usize, route.eager_size())
        {
            self.slots.lock().make_eager(&mut op);
        }

        let (address, mode) = (self.address(op), self.mode(op));
        let mut window = self.window(op, size);
        let mut header = Header {
            to: Process::kernel(target),
            from: Process::kernel(link.nid()),
            payload: 0,
            handle: op.handle(self.id),
            command: Command::Get(address, size),
        };

        if self.plan.operation == operation::PUT {
            window.prepare_source(&self.flags(op));
            (header.command, header.payload) = (Command::Put(address), size);
            if !op.is_answered(&self.plan) {
                header.handle = Handle::NONE;
            }
        } else {
            window.prepare_sink(&self.flags(op));
            if mode == TransferMode::Immediate {
                window = Window::EMPTY;
            }
        }

        let message = Message::new(window, Purpose::Request(self.clone(), op));
        Standalone::send(link, route, &header, mode, message);
    }

    /// How many bytes the target should take or give.
    fn due(&self, op: Op) -> u32 {
        if self.plan.has(flag::NO_MATCH) {
            0
        } else {
            self.size(op).saturating_sub(self.plan.cut)
        }
    }

    fn check_length(&self, op: Op, moved: usize) -> Result<u32, Fault> {
        let due = self.due(op);

        if moved == due as usize {
            Ok(due)
        } else {
            Err(Fault::Length(moved, due))
        }
    }

    fn check_sink(&self, op: Op, sink: &Window, moved: usize) -> Result<u32, Fault> {
        if self.plan.operation == operation::PING {
            let mut start = [0; 16];
            let valid = sink.span().read(&mut start).is_ok() && PingInfo::decode(&start).is_some();

            return valid.then_some(sink.len()).ok_or(Fault::NotPingInfo);
        }

        let len = self.check_length(op, moved)?;
        Fault::of_verdict(sink.judge(&self.flags(op), len)).map(|()| len)
    }

    fn settle(self: &Arc<Self>, link: &Link, op: Op, result: Result<u32, Fault>) {
        let next = self.slots.lock().settle(op, result);

        self.follow(link, next);
    }

    /// The driver has given a request back.
    pub(super) fn requested(self: &Arc<Self>, link: &Link, op: Op, at: &Window, end: Outcome) {
        let result = match (end, self.mode(op)) {
            (Err(failure), _) => Err(Fault::Driver(failure)),
            (Ok(moved), TransferMode::Get) => self.check_sink(op, at, moved),
            (Ok(_), _) if op.is_answered(&self.plan) => Ok(0),
            // A PUT that went eagerly counts as taken whole, as its sender is not told otherwise.
            (Ok(moved), _) if moved == self.size(op) as usize && moved <= eager::MAX_SIZE => {
                Ok(self.due(op))
            }
            (Ok(moved), _) => self.check_length(op, moved),
        };

        self.settle(link, op, result);
    }

    /// The driver has received a REPLY.
    pub(super) fn replied(self: &Arc<Self>, link: &Link, op: Op, at: &Window, end: Outcome) {
        let result = end
            .map_err(Fault::Driver)
            .and_then(|_| self.check_sink(op, at, at.len() as usize));

        self.settle(link, op, result);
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
        let op = self.slots.lock().take_op(header.handle)?;

        if let Command::Ack {
            match_bits,
            accepted,
        } = header.command
        {
            let verdict = Verdict::from_match_bits(self.flags(op).match_bits(), match_bits);
            let length = self.check_length(op, accepted as usize);

            drop(incoming);
            self.settle(link, op, Fault::of_verdict(verdict).and(length));
        } else {
            let sink = self.window(op, header.payload.min(self.size(op)));
            let message = Message::new(sink, Purpose::Reply(self.clone(), op));

            Standalone::receive(link, incoming, message);
        }
        Some(())
    }
}
