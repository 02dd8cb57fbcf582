// SPDX-License-Identifier: GPL-2.0

//! The engine's share in [eager transfers](super::super::eager): paying for parts, and keeping those
//! that arrive until their request does.

use super::{
    super::{
        credits::Release,
        eager::{self, MAX_PARTS},
        health::Violation,
        transfer,
        wire::{Cookie, Kind, LnetHeader},
    },
    Engine, Queue, Rx, Tx, TxOp,
};

impl<T: Tx<R>, R: Rx> Engine<T, R> {
    /// The largest payload that travels eagerly, in either direction. It is 0 until the peer has
    /// declared one.
    pub fn eager_size(&self) -> usize {
        let (ours, theirs) = self.features.eager_terms();

        ours.size.min(theirs.size) as usize
    }

    /// How many credits the parts of `tx` cost.
    pub(super) fn price_of_parts(&self, tx: &T) -> u16 {
        let (_, theirs) = self.features.eager_terms();

        u16::from(tx.state().parts) * u16::from(!theirs.parts_are_free)
    }

    /// Sets credits aside for the parts of `tx`, or else makes it an ordinary PUT_REQ.
    ///
    /// It must never wait for those credits: a peer returns none while it thinks that we have some.
    pub(super) fn admit_eager(&mut self, tx: &mut T) {
        let price = self.price_of_parts(tx);
        let ahead = self.queues.tx_queue.len() + usize::from(self.pledged);
        let is_next = tx.state().op == TxOp::Immediate
            || (self.queues.tx_rsrvd.is_empty() && self.credits.reserved() > 0);
        let can_pay = is_next && ahead + usize::from(price) < self.credits.credits().into();

        if eager::suits(tx.data_len(), self.eager_size()) && (price == 0 || can_pay) {
            self.pledged += price;
        } else {
            (tx.state_mut().op, tx.state_mut().parts) = (TxOp::PutReq, 0);
        }
    }

    /// The type of the plain protocol that a message of type `kind` counts as, for credits.
    pub(super) fn counts_as(&self, kind: Kind) -> Kind {
        let (ours, _) = self.features.eager_terms();

        match kind {
            Kind::Part if ours.parts_are_free => Kind::Part,
            Kind::Part | Kind::Eager => Kind::Immediate,
            Kind::EagerReq => Kind::PutReq,
            other => other,
        }
    }

    /// Keeps a part. A peer may have as many under way as go with the requests that it may send.
    pub(super) fn keep_part(&mut self, rx: R, now: T::Time) -> Result<(), Violation> {
        let (ours, _) = self.features.eager_terms();
        let requests = match ours.parts_are_free {
            true => self.depth.saturating_sub(self.credits.held()),
            false => self.depth,
        };

        if ours.size == 0 {
            return Err(Violation::Eager(Kind::Part));
        }
        if self.parts.len() >= MAX_PARTS * usize::from(requests) {
            return Err(Violation::Overdraft);
        }
        if self.parts.is_empty() {
            self.timers.parts_since = now;
        }
        self.parts.push(rx);
        Ok(())
    }

    /// Checks an eager request, and returns the length of its payload.
    pub(super) fn check_eager(
        &self,
        kind: Kind,
        header: &LnetHeader,
        tail: &[u8],
    ) -> Result<usize, Violation> {
        let (ours, _) = self.features.eager_terms();
        let len = transfer::payload_of(kind, header)?;

        (eager::suits(len, ours.size as usize) && tail.len() == eager::tail(len))
            .then_some(len)
            .ok_or(Violation::Eager(kind))
    }

    /// Gives the request `rx` the first `count` parts with its `cookie`. They are nearly always the
    /// oldest, but a request may pass others that are held back in a bundle.
    pub(super) fn attach_parts(
        &mut self,
        rx: &mut R,
        cookie: Cookie,
        mut count: usize,
        now: T::Time,
    ) -> bool {
        let mut passed = R::Queue::default();

        while let Some(part) = self.parts.pop_if(|_| count > 0) {
            if part.part_cookie() == Some(cookie) {
                rx.attach(part);
                count -= 1;
            } else {
                passed.push_front(part);
            }
        }
        if passed.is_empty() {
            self.timers.parts_since = now;
        }
        while let Some(part) = passed.pop() {
            self.parts.push_front(part);
        }
        count == 0
    }

    /// The upper layer has finished with a part, which the caller reposts before it posts again.
    pub fn released_part(&mut self) {
        if self.counts_as(Kind::Part) != Kind::Part {
            self.credits.release(Release::Request);
        }
    }
}
