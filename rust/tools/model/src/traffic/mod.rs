// SPDX-License-Identifier: GPL-2.0

//! Traffic on one connection, between two of the module's engines whose upper layers receive late.
//!
//! The driver posts as soon as the connection is unplugged, which may be after any number of other
//! events. So posting is a step of its own here.

mod parts;
mod side;

pub use parts::Transfer;

use crate::split;
use o2ib_proto::{
    credits::{receive_buffers, MAX_NOOPS},
    eager::Terms,
    engine::TxOp,
    peer::Role,
    wire::{Kind, Version},
};
use parts::{Time, Tx};
use side::{Broken, Side};
use stateright::{Model, Property};

/// The bounds of a model.
#[derive(Clone, Debug)]
pub struct Traffic {
    pub version: Version,
    pub depth: u16,
    /// Each side's high-water mark.
    pub high_water: [u16; 2],
    /// The limit on uncompleted sends, or `None` if sends complete as they are posted.
    pub max_sends: Option<u16>,
    /// How many work requests the send queue holds.
    pub send_queue: u32,
    /// What each upper layer sends, in order: requests of any type. An eager one needs a
    /// `transfer` of 8 KiB.
    pub scripts: [Vec<Kind>; 2],
    pub transfer: Transfer,
    /// How many keepalives fall due, on either side.
    pub keepalives: u8,
    /// Whether notices arrive. A C peer ignores them.
    pub extensions: bool,
    /// Whether the first notices have been exchanged before anything else happens.
    pub settled: bool,
    /// The parameter `bundle`.
    pub bundle: bool,
    /// The eager transfers that each side takes.
    pub eager: Terms,
    /// Whether the active side must send first.
    pub iwarp: bool,
    /// Which sides want the connection renewed.
    pub outdated: [bool; 2],
}

/// Both sides. The first is the one that connected.
#[derive(Clone, Debug, Eq, Hash, PartialEq)]
pub struct Pair {
    sides: [Side; 2],
    keepalives: u8,
    /// Whether a timer has asked for a NOOP on each side, and it has not been posted yet.
    asked: [bool; 2],
    /// How many NOOPs are under way to each side, at most, that were asked for or hold a notice.
    extra_noops: [u8; 2],
    broken: Option<Broken>,
}

/// What may happen next on one side.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Step {
    /// The upper layer sends a message.
    Submit(Kind),
    /// A keepalive falls due.
    Keepalive,
    /// The wait for the active side's first send ends.
    Timer,
    /// The driver posts all that it may.
    Post,
    /// The oldest signalled work request completes.
    Complete,
    /// The driver sees the next message, with its credits.
    Receive(Kind, u8),
    /// The upper layer receives a request that it has held, with its payload.
    Take(usize),
    /// The upper layer receives a PUT_REQ or EAGER_REQ that it has held, and wants no RDMA.
    Decline(usize),
    /// The driver takes a step towards a renewal.
    Renew,
}

impl Pair {
    fn is_closed(&self) -> bool {
        self.sides.iter().any(|side| side.closed)
    }

    fn both_ways(&self, holds: impl Fn(&Side, &Side) -> bool) -> bool {
        let [first, second] = &self.sides;

        self.broken.is_some() || (holds(first, second) && holds(second, first))
    }
}

impl Traffic {
    /// How many credits a NOOP costs. Just as many are kept back for one.
    fn noop_cost(&self) -> u8 {
        u8::from(self.version == Version::V1)
    }

    fn renews(&self) -> bool {
        self.outdated.contains(&true)
    }

    /// The steps that need nothing from the upper layer. Some may turn out to change nothing.
    fn driver_steps(&self, side: &Side) -> impl Iterator<Item = Step> {
        let receive = side.inbox.front().map(|p| Step::Receive(p.kind, p.credits));

        [
            side.engine.may_post().then_some(Step::Post),
            (!side.uncompleted.is_empty()).then_some(Step::Complete),
            receive,
            self.iwarp.then_some(Step::Timer),
            self.renews().then_some(Step::Renew),
        ]
        .into_iter()
        .flatten()
    }

    /// A state that the drivers can reach from `pair` by themselves, in one step.
    fn driver_successor(&self, pair: &Pair) -> Option<Pair> {
        (0..2).find_map(|index| {
            self.driver_steps(&pair.sides[index])
                .find_map(|step| self.next_state(pair, (index, step)))
        })
    }

    /// Whether no completion, arrival or timer lies ahead, and nothing can be posted.
    fn is_quiet(&self, pair: &Pair) -> bool {
        let is_busy = |side: &Side| !side.inbox.is_empty() || !side.uncompleted.is_empty();

        !pair.is_closed()
            && !pair.sides.iter().any(is_busy)
            && self.driver_successor(pair).is_none()
    }

    fn apply(&self, pair: &mut Pair, index: usize, step: Step) -> Result<(), Broken> {
        let side = &mut pair.sides[index];

        match step {
            Step::Submit(kind) => {
                side.submitted += 1;
                side.submit(match kind {
                    Kind::PutReq => Tx::new(TxOp::PutReq, self.transfer),
                    Kind::GetReq => Tx::new(TxOp::GetReq, self.transfer),
                    Kind::Eager => Tx::eager(TxOp::Immediate),
                    Kind::EagerReq => Tx::eager(TxOp::PutReq),
                    _ => Tx::new(TxOp::Immediate, Transfer::default()),
                })?;
            }
            Step::Keepalive => {
                pair.keepalives += 1;
                pair.asked[index] = true;
                side.engine.run_timers(Time::Later, Some(1));
            }
            Step::Timer => {
                let is_pending = side.engine.run_timers(Time::Now, None).is_some();

                pair.asked[index] |= is_pending && index == 0;
                side.engine.run_timers(Time::Later, None);
            }
            Step::Post => self.post(pair, index)?,
            Step::Complete => side.complete()?,
            Step::Receive(..) => side.receive()?,
            Step::Take(held) => side.release(held, Some(self.transfer))?,
            Step::Decline(held) => side.release(held, None)?,
            Step::Renew => side.renew(self.outdated[index])?,
        }
        // Otherwise states that differ only in their past would count as different.
        if pair.sides[index].inbox.is_empty() {
            pair.extra_noops[index] = 0;
        }
        Ok(())
    }

    fn post(&self, pair: &mut Pair, index: usize) -> Result<(), Broken> {
        let (side, peer) = split(&mut pair.sides, index);

        for mut packet in side.post(self)? {
            if packet.kind == Kind::Noop {
                // Unless asked for, each NOOP lowers the sum of what is outstanding and of what
                // NOOPs under way will add to that. So there is a last one.
                if std::mem::take(&mut pair.asked[index]) || packet.notice.is_some() {
                    pair.extra_noops[1 - index] += 1;
                } else if packet.credits <= self.noop_cost() {
                    return Err("NOOPs may never die down");
                }
            }
            packet.notice.take_if(|_| !self.extensions);
            peer.inbox.push_back(packet);
        }
        if self.max_sends.is_none() && !side.uncompleted.is_empty() {
            side.complete()?;
        }
        Ok(())
    }

    fn nothing_is_stuck(&self, pair: &Pair) -> bool {
        let is_finished = |side: &Side, _: &Side| {
            side.unfinished == 0
                && side.parts == 0
                && side.engine.credits().reserved() == self.depth
        };

        pair.both_ways(is_finished)
            || pair.sides.iter().any(|side| !side.held.is_empty())
            || !self.is_quiet(pair)
    }

    /// A request waits for credits only while the peer's upper layer holds those that it could
    /// have. Version 1 keeps one credit, and doesn't spend one to return one.
    fn held_requests_block_no_others(&self, pair: &Pair) -> bool {
        let usable = self.depth - 2 * u16::from(self.noop_cost());

        pair.both_ways(|side, peer| {
            !side.engine.has_requests() || peer.engine.credits().held() >= usable
        }) || !self.is_quiet(pair)
    }

    fn credits_are_conserved(&self, pair: &Pair) -> bool {
        use Kind::*;

        let mut spenders = vec![Immediate, PutReq, GetReq, Eager, EagerReq];
        spenders.extend((self.noop_cost() > 0).then_some(Noop));
        spenders.extend((!self.eager.parts_are_free).then_some(Part));

        pair.both_ways(|side, peer| {
            let theirs = peer.engine.credits();
            let returning: u16 = side.inbox.iter().map(|p| u16::from(p.credits)).sum();
            let spent = peer.arriving(&spenders) as u16 + theirs.held() + theirs.outstanding();

            side.engine.credits().credits() + spent + returning == self.depth
        })
    }

    /// A NOOP's buffer is reposted whatever the upper layer does, so no send waits for good if all
    /// else fits. Without keepalives and notices the NOOPs fit too, which iWARP needs: it has no RNR
    /// retry. Parts that are free rely on that retry.
    fn every_send_has_a_buffer(&self, pair: &Pair) -> bool {
        let spare = usize::from(MAX_NOOPS * (1 - self.noop_cost()));
        let buffers = receive_buffers(self.version, self.depth) as usize - spare;

        pair.sides
            .iter()
            .zip(pair.extra_noops)
            .all(|(side, extra)| {
                let noops = side.arriving(&[Kind::Noop]) * usize::from(spare > 0);
                let kept = side.held.len() + usize::from(side.early);
                let others = match self.eager.parts_are_free {
                    true => side.inbox.len() - noops + kept - side.arriving(&[Kind::Part]),
                    false => side.inbox.len() - noops + kept + usize::from(side.parts),
                };

                pair.broken.is_some() || (others <= buffers && noops <= spare + usize::from(extra))
            })
    }

    fn the_close_loses_nothing(&self, pair: &Pair) -> bool {
        let is_finished = |side: &Side, _: &Side| {
            side.unfinished == 0
                && side.held.is_empty()
                && side.arriving(&[Kind::Noop]) == side.inbox.len()
        };

        !pair.is_closed() || pair.both_ways(is_finished)
    }

    fn the_close_comes(&self, pair: &Pair) -> bool {
        pair.broken.is_some()
            || pair.sides.iter().any(|side| !side.held.is_empty())
            || !self.is_quiet(pair)
    }
}

fn is_posted(pair: &Pair, chosen: impl Fn(&Tx) -> bool) -> bool {
    let doorbells = pair.sides.iter().flat_map(|side| &side.uncompleted);

    doorbells.flat_map(|(posted, _)| posted).any(chosen)
}

impl Model for Traffic {
    type State = Pair;
    type Action = (usize, Step);

    fn init_states(&self) -> Vec<Pair> {
        let mut pair = Pair {
            sides: [
                Side::new(self, Role::Active, self.high_water[0]),
                Side::new(self, Role::Passive, self.high_water[1]),
            ],
            keepalives: 0,
            asked: [false; 2],
            extra_noops: [0; 2],
            broken: None,
        };

        let before_renewal = Self {
            outdated: [false; 2],
            ..self.clone()
        };

        while let Some(next) = before_renewal
            .driver_successor(&pair)
            .filter(|_| self.settled)
        {
            pair = next;
        }
        vec![pair]
    }

    fn actions(&self, pair: &Pair, actions: &mut Vec<Self::Action>) {
        for (index, side) in pair.sides.iter().enumerate() {
            let mut offer = |step| actions.push((index, step));
            // Without bundles the engine looks at one request at a time, so one is enough.
            let may_submit = !side.unlinked && (self.bundle || !side.engine.has_requests());

            self.driver_steps(side).for_each(&mut offer);
            match self.scripts[index].get(side.submitted) {
                Some(&kind) if may_submit => offer(Step::Submit(kind)),
                _ => {}
            }
            if pair.keepalives < self.keepalives && !pair.asked[index] {
                offer(Step::Keepalive);
            }
            for (held, request) in side.held.iter().enumerate() {
                if !side.held[..held].contains(request) {
                    offer(Step::Take(held));
                }
                if matches!(request.0, Kind::PutReq | Kind::EagerReq) {
                    offer(Step::Decline(held));
                }
            }
        }
    }

    fn next_state(&self, pair: &Pair, (index, step): Self::Action) -> Option<Pair> {
        if pair.broken.is_some() || pair.is_closed() {
            return None;
        }
        let mut next = pair.clone();

        next.broken = self.apply(&mut next, index, step).err();
        (next != *pair).then_some(next)
    }

    fn properties(&self) -> Vec<Property<Self>> {
        let mut properties = vec![
            Property::always("no deadlock", Self::nothing_is_stuck),
            Property::always("late receives", Self::held_requests_block_no_others),
            Property::always("credits are conserved", Self::credits_are_conserved),
            Property::always("every send has a buffer", Self::every_send_has_a_buffer),
            Property::always("nothing breaks", |_, pair: &Pair| pair.broken.is_none()),
        ];

        // The bounds must reach what each model is for.
        if self.renews() {
            properties.extend([
                Property::always("the close loses nothing", Self::the_close_loses_nothing),
                Property::always("the close comes", Self::the_close_comes),
                Property::sometimes("it closes after traffic", |_, pair: &Pair| {
                    pair.is_closed() && pair.sides.iter().all(|side| side.submitted > 0)
                }),
            ]);
        } else if self.scripts.iter().any(|it| it.len() > self.depth.into()) {
            properties.push(Property::sometimes("a request waits", |_, pair: &Pair| {
                pair.sides.iter().any(|side| side.engine.is_stalled())
            }));
        }
        if self.bundle {
            properties.push(Property::sometimes("a bundle is sent", |_, pair| {
                is_posted(pair, |tx| !tx.bundled.is_empty())
            }));
        }
        if self.eager.size > 0 {
            properties.push(Property::sometimes("a transfer is eager", |_, pair| {
                is_posted(pair, |tx| tx.state.parts > 0)
            }));
        }
        if u32::from(self.transfer.writes) >= self.send_queue {
            properties.push(Property::sometimes(
                "a transfer takes several doorbells",
                |_, pair| {
                    is_posted(pair, |tx| {
                        matches!(tx.state.op, TxOp::End(..)) && tx.state.packed.is_none()
                    })
                },
            ));
        }
        properties
    }
}
