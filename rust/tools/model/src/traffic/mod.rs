// SPDX-License-Identifier: GPL-2.0

//! Traffic on one connection: credits, NOOPs and exchanges, with upper layers that receive late.

mod side;

use crate::split;
use o2ib_proto::{
    credits::{receive_buffers, CreditState, Source, MAX_NOOPS},
    wire::{Kind, Version},
};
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
    /// What each upper layer sends, in order: IMMEDIATEs, PUT_REQs and GET_REQs.
    pub scripts: [Vec<Kind>; 2],
    /// How many keepalives fall due, on either side.
    pub keepalives: u8,
}

/// Both sides.
#[derive(Clone, Debug, Eq, Hash, PartialEq)]
pub struct Pair {
    sides: [Side; 2],
    keepalives: u8,
    /// Whether a NOOP has been asked for on each side, and not been posted yet.
    asked: [bool; 2],
    broken: Option<Broken>,
}

/// What may happen next on one side.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Step {
    /// The upper layer sends a message.
    Submit(Kind),
    /// A keepalive falls due.
    Keepalive,
    /// The driver posts from a queue.
    Post(Source),
    /// The oldest send completes.
    Complete(Kind),
    /// The driver sees the next message, with its credits.
    Receive(Kind, u8),
    /// The upper layer receives a request that it has held, with its payload.
    Take(usize),
    /// The upper layer receives a PUT_REQ that it has held, and wants none of it.
    Decline(usize),
}

/// The steps that need nothing from the upper layer or the clock.
fn driver_steps(side: &Side) -> impl Iterator<Item = Step> {
    let post = side.next().map(Step::Post);
    let complete = side.uncompleted.front().map(|send| Step::Complete(send.0));
    let receive = side.inbox.front().map(|p| Step::Receive(p.kind, p.credits));

    [post, complete, receive].into_iter().flatten()
}

impl Pair {
    /// Whether the drivers have nothing to do.
    fn is_quiet(&self) -> bool {
        self.sides.iter().flat_map(driver_steps).next().is_none()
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

    fn apply(&self, pair: &mut Pair, index: usize, step: Step) -> Result<(), Broken> {
        let (side, peer) = split(&mut pair.sides, index);

        match step {
            Step::Submit(kind) => side.submit(kind),
            Step::Keepalive => {
                pair.keepalives += 1;
                pair.asked[index] = true;
                side.flow.want_noop();
            }
            Step::Post(source) => {
                let packet = side.post(source)?;
                peer.inbox.push_back(packet);
                // Unless asked for, each NOOP lowers the sum of what is owed and of what NOOPs
                // under way will add to that. So there is a last one.
                let unasked = source == Source::Noop && !std::mem::take(&mut pair.asked[index]);
                if unasked && packet.credits <= self.noop_cost() {
                    return Err("NOOPs may never die down");
                }
                if self.max_sends.is_none() {
                    side.complete()?;
                }
            }
            Step::Complete(_) => side.complete()?,
            Step::Receive(..) => side.receive()?,
            Step::Take(held) => side.release(held, true),
            Step::Decline(held) => side.release(held, false),
        }
        Ok(())
    }

    fn nothing_is_stuck(&self, pair: &Pair) -> bool {
        let at_rest = pair.is_quiet() && pair.sides.iter().all(|side| side.held.is_empty());

        !at_rest || pair.both_ways(|side, _| !side.has_work() && side.flow.reserved() == self.depth)
    }

    /// A request waits for credits only while the peer's upper layer holds those that it could
    /// have. Version 1 keeps one credit, and doesn't spend one to return one.
    fn held_requests_block_no_others(&self, pair: &Pair) -> bool {
        let usable = self.depth - 2 * u16::from(self.noop_cost());

        !pair.is_quiet()
            || pair.both_ways(|side, peer| side.requests.is_empty() || peer.flow.held() >= usable)
    }

    fn credits_are_conserved(&self, pair: &Pair) -> bool {
        let spenders = [Kind::Immediate, Kind::PutReq, Kind::GetReq, Kind::Noop];
        let spenders = &spenders[..3 + usize::from(self.noop_cost())];

        pair.both_ways(|side, peer| {
            let returning: u16 = side.inbox.iter().map(|p| u16::from(p.credits)).sum();
            let spent = peer.arriving(spenders) as u16 + peer.flow.held() + peer.flow.outstanding();

            side.flow.credits() + spent + returning == self.depth
        })
    }

    /// A NOOP's buffer is reposted whatever the upper layer does, so no send waits for good if all
    /// else fits. Without keepalives the NOOPs fit too, which iWARP needs: it has no RNR retry.
    fn every_send_has_a_buffer(&self, pair: &Pair) -> bool {
        let spare = usize::from(MAX_NOOPS * (1 - self.noop_cost()));
        let buffers = receive_buffers(self.version, self.depth) as usize - spare;

        pair.both_ways(|side, _| {
            let noops = side.arriving(&[Kind::Noop]) * usize::from(spare > 0);
            let others = side.inbox.len() - noops + side.held.len() + usize::from(side.early);

            others <= buffers && noops <= spare + usize::from(pair.keepalives)
        })
    }
}

impl Model for Traffic {
    type State = Pair;
    type Action = (usize, Step);

    fn init_states(&self) -> Vec<Pair> {
        let max_sends = self.max_sends.unwrap_or(1);
        let flow = |high_water| CreditState::new(self.version, self.depth, high_water, max_sends);

        vec![Pair {
            sides: self.high_water.map(flow).map(Side::new),
            keepalives: 0,
            asked: [false; 2],
            broken: None,
        }]
    }

    fn actions(&self, pair: &Pair, actions: &mut Vec<Self::Action>) {
        for (index, side) in pair.sides.iter().enumerate() {
            let mut offer = |step| actions.push((index, step));

            driver_steps(side).for_each(&mut offer);
            // The rules see only whether a request is queued, so one at a time is enough.
            match self.scripts[index].get(side.submitted) {
                Some(&kind) if side.requests.is_empty() => offer(Step::Submit(kind)),
                _ => {}
            }
            if pair.keepalives < self.keepalives && !pair.asked[index] {
                offer(Step::Keepalive);
            }
            for (held, request) in side.held.iter().enumerate() {
                if !side.held[..held].contains(request) {
                    offer(Step::Take(held));
                }
                if request.0 == Kind::PutReq {
                    offer(Step::Decline(held));
                }
            }
        }
    }

    fn next_state(&self, pair: &Pair, (index, step): Self::Action) -> Option<Pair> {
        let mut pair = pair.broken.is_none().then(|| pair.clone())?;

        pair.broken = self.apply(&mut pair, index, step).err();
        Some(pair)
    }

    fn properties(&self) -> Vec<Property<Self>> {
        vec![
            Property::always("no deadlock", Self::nothing_is_stuck),
            Property::always("late receives", Self::held_requests_block_no_others),
            Property::always("credits are conserved", Self::credits_are_conserved),
            Property::always("every send has a buffer", Self::every_send_has_a_buffer),
            Property::always("nothing breaks", |_, pair: &Pair| pair.broken.is_none()),
            Property::sometimes("a request waits", |_, pair: &Pair| {
                let starved = |side: &Side| !side.requests.is_empty() && side.flow.is_starved();

                pair.sides.iter().any(starved)
            }),
        ]
    }
}
