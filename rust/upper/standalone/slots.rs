// SPDX-License-Identifier: GPL-2.0

//! The bookkeeping of a run: which operations are in flight, and what became of the others.
//!
//! A *slot* carries one operation at a time. That ends when its send has returned, the driver has
//! given its messages back, and its answer has come. Whoever sees the last of these goes on.

use super::{
    abi::{flag, operation, Plan, Status},
    fault::Fault,
    histogram::{self, Histogram},
};
use crate::{
    os::{mem, time::Time},
    proto::{lnet::Handle, transfer::TransferMode},
};
use kernel::prelude::*;
use zerocopy::FromZeros;

/// One operation.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct Op {
    pub(super) slot: u16,
    /// Its number in the run.
    pub(super) serial: u32,
    /// It is the empty, acknowledged PUT that ends a run of unacknowledged ones.
    pub(super) is_fence: bool,
    /// It is a GET whose REPLY can come eagerly.
    pub(super) is_eager: bool,
}

impl Op {
    /// The handle of its request, in the run with `id`.
    pub(super) fn handle(self, id: u64) -> Handle {
        Handle(id, (u64::from(self.serial) << 16) | u64::from(self.slot))
    }

    /// Whether an ACK or a REPLY answers it.
    pub(super) fn is_answered(self, plan: &Plan) -> bool {
        match plan.operation {
            operation::PUT => self.is_fence || plan.has(flag::ACK | flag::VERIFY),
            _ => self.mode_of_get(plan) == TransferMode::Immediate,
        }
    }

    pub(super) fn mode_of_get(self, plan: &Plan) -> TransferMode {
        let len = plan.size as usize;

        TransferMode::of_get(len, false, false, if self.is_eager { len } else { 0 })
    }
}

#[derive(Default)]
struct Slot {
    op: Op,
    began: Time,
    /// A thread is inside the driver's send.
    sending: bool,
    /// How many of its messages, or answers to them, are being dealt with.
    held: u8,
    /// Its answer has yet to come.
    awaiting: bool,
    /// When its request was finalized, if it is awaiting.
    sent: Time,
    bytes: u32,
    fault: Option<Fault>,
}

/// What to do after an event.
#[must_use]
pub(super) enum Next {
    Nothing,
    Send(Op),
    /// Wake a task that drives the run.
    Wake,
}

pub(super) struct Slots {
    plan: Plan,
    slots: KVVec<Slot>,
    idle: KVVec<u16>,
    /// No more operations are to begin.
    closed: bool,
    fence_due: bool,
    began: Option<Time>,
    ended: Option<Time>,
    begun: u64,
    completed: u64,
    failed: u64,
    corrupt: u64,
    bytes: u64,
    latency: Histogram<KVVec<u64>>,
    first_fault: Option<Fault>,
}

impl Slots {
    pub(super) fn new(plan: Plan) -> Result<Self> {
        let count = plan.concurrency as usize;
        let mut slots = (0..count as u16).rev();

        Ok(Self {
            plan,
            slots: mem::filled(count, Slot::default)?,
            idle: mem::filled(count, || slots.next().unwrap_or(0))?,
            closed: false,
            fence_due: plan.operation == operation::PUT
                && !plan.has(flag::ACK | flag::VERIFY | flag::NO_FENCE),
            began: None,
            ended: None,
            begun: 0,
            completed: 0,
            failed: 0,
            corrupt: 0,
            bytes: 0,
            latency: Histogram::new(mem::filled(histogram::BUCKETS, || 0)?),
            first_fault: None,
        })
    }

    fn is_quiet(&self) -> bool {
        self.idle.len() == self.slots.len()
    }

    /// Whether [`begin`](Self::begin) has anything to do, or the run has ended.
    pub(super) fn needs_driving(&self) -> bool {
        self.is_quiet() || !(self.closed || self.idle.is_empty())
    }

    pub(super) fn has_ended(&self) -> bool {
        self.ended.is_some()
    }

    /// Lets no more operations begin.
    pub(super) fn stop(&mut self) {
        self.closed = true;
    }

    /// Lets nothing more be sent.
    pub(super) fn abandon(&mut self) {
        self.closed = true;
        self.fence_due = false;
    }

    /// Begins an operation, if one is due. The caller sends it, and then calls [`Self::sent`].
    pub(super) fn begin(&mut self, now: Time) -> Option<Op> {
        let Plan { count, millis, .. } = self.plan;
        let began = *self.began.get_or_insert(now);

        self.closed |=
            (count > 0 && self.begun >= count) || (millis > 0 && now >= began.after(millis));
        if self.closed {
            if !self.is_quiet() {
                return None;
            }
            if !core::mem::take(&mut self.fence_due) {
                self.ended.get_or_insert(now);
                return None;
            }
        }

        let op = Op {
            slot: self.idle.pop()?,
            serial: self.begun as u32,
            is_fence: self.closed,
            is_eager: false,
        };
        self.begun += u64::from(!op.is_fence);
        *self.slots.get_mut(usize::from(op.slot))? = Slot {
            op,
            began: now,
            sending: true,
            held: 1,
            awaiting: op.is_answered(&self.plan),
            ..Slot::default()
        };
        Some(op)
    }

    /// Has a GET that is about to be sent await an eager REPLY.
    pub(super) fn make_eager(&mut self, op: &mut Op) {
        if let Some(slot) = self.slots.get_mut(usize::from(op.slot)) {
            op.is_eager = true;
            (slot.op, slot.awaiting) = (*op, true);
        }
    }

    /// The driver's send has returned. The caller can send another if it is `willing`.
    pub(super) fn sent(&mut self, op: Op, willing: bool) -> Next {
        self.update(op.slot, willing, |slot| slot.sending = false)
    }

    /// An answer with `handle` has come. If it is awaited, [`Self::settle`] must follow.
    pub(super) fn take_op(&mut self, handle: Handle) -> Option<Op> {
        let slot = self.slots.get_mut(usize::from(handle.1 as u16))?;

        (slot.awaiting && slot.op.handle(handle.0) == handle).then(|| {
            slot.awaiting = false;
            slot.held += 1;
            slot.op
        })
    }

    /// A request, or the answer to it, has been dealt with. It shows that some bytes have moved.
    pub(super) fn settle(&mut self, op: Op, result: Result<u32, Fault>) -> Next {
        self.update(op.slot, true, |slot| {
            slot.held = slot.held.saturating_sub(1);
            match result {
                Ok(bytes) => slot.bytes = slot.bytes.max(bytes),
                Err(fault) => {
                    slot.fault.get_or_insert(fault);
                    slot.awaiting = false;
                }
            }
            if slot.awaiting {
                slot.sent = Time::now();
            }
        })
    }

    /// Fails the operations whose answers are overdue. The driver times the rest out itself.
    pub(super) fn expire(&mut self, now: Time) {
        let limit = self
            .plan
            .timeout_ms
            .saturating_add(self.plan.delay_ms.into());
        let is_overdue = |slot: &Slot| {
            slot.awaiting && slot.held == 0 && now.millis_since(slot.sent) >= limit.into()
        };

        for index in 0..self.slots.len() {
            if self.slots.get(index).is_some_and(is_overdue) {
                // The caller drives the run.
                let _ = self.update(index as u16, false, |slot| {
                    slot.awaiting = false;
                    slot.fault = Some(Fault::Silence(limit));
                });
            }
        }
    }

    /// Applies `change` to a slot in flight, and ends its operation if nothing is left of it.
    fn update(&mut self, index: u16, willing: bool, change: impl FnOnce(&mut Slot)) -> Next {
        let Some(slot) = self.slots.get_mut(usize::from(index)) else {
            return Next::Nothing;
        };

        change(slot);
        if slot.sending || slot.held > 0 || slot.awaiting {
            return Next::Nothing;
        }

        let now = Time::now();
        let fault = slot.fault;
        if fault.is_none() && !slot.op.is_fence {
            self.completed += 1;
            self.bytes += u64::from(slot.bytes);
            self.latency.record(now.nanos_since(slot.began));
        }
        // There is room for every slot.
        let _ = self.idle.push_within_capacity(index);

        // After a failure a task sends, so that failing at once can't keep a worker busy.
        if let Some(fault) = fault {
            self.fail(fault);
        } else if willing && !self.plan.has(flag::THREADS) {
            if let Some(op) = self.begin(now) {
                return Next::Send(op);
            }
        }
        if self.needs_driving() {
            Next::Wake
        } else {
            Next::Nothing
        }
    }

    fn fail(&mut self, fault: Fault) {
        if fault.is_corruption() {
            self.corrupt += 1;
        } else {
            self.failed += 1;
        }
        self.first_fault.get_or_insert(fault);
        if !self.plan.has(flag::KEEP_GOING) {
            self.abandon();
        }
    }

    pub(super) fn status(&self) -> Status {
        let end = self.ended.unwrap_or_else(Time::now);
        let mut status = Status {
            begun: self.begun,
            completed: self.completed,
            failed: self.failed,
            corrupt: self.corrupt,
            bytes: self.bytes,
            nanos: self.began.map_or(0, |began| end.nanos_since(began)),
            latency: self.latency.summary(),
            ..Status::new_zeroed()
        };

        if let Some(fault) = self.first_fault {
            fault.describe(&mut status);
        }
        status
    }
}
