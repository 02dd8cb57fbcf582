// SPDX-License-Identifier: GPL-2.0

//! Draining a connection with notices, while both sides send requests on it.

use crate::split;
use o2ib_proto::{features::Features, wire::Notice};
use stateright::{Model, Property};
use std::collections::VecDeque;

/// The bounds of a model.
#[derive(Clone, Debug)]
pub struct Renewal {
    /// Which sides want the connection gone.
    pub outdated: [bool; 2],
    /// How many requests each side may start.
    pub requests: u8,
}

#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
enum Packet {
    Notice(Notice),
    /// An IMMEDIATE, which is finished for its sender once it is sent.
    Immediate,
    Request,
    Answer,
}

/// One end of the connection.
#[derive(Clone, Debug, Default, Eq, Hash, PartialEq)]
pub struct Side {
    features: Features,
    inbox: VecDeque<Packet>,
    started: u8,
    awaiting: u8,
    to_answer: u8,
    retired: bool,
    closed: bool,
}

/// What may happen next on one side.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Step {
    Send { answered: bool },
    Answer,
    Notify,
    Receive,
    Upkeep,
}

impl Renewal {
    fn is_at_rest(&self, sides: &[Side; 2]) -> bool {
        self.next_states(sides).iter().all(|next| next == sides)
    }
}

fn is_closed(sides: &[Side; 2]) -> bool {
    sides.iter().any(|side| side.closed)
}

impl Model for Renewal {
    type State = [Side; 2];
    type Action = (usize, Step);

    fn init_states(&self) -> Vec<Self::State> {
        let mut sides = <[Side; 2]>::default();

        sides[0].features.offer();
        vec![sides]
    }

    fn actions(&self, sides: &Self::State, actions: &mut Vec<Self::Action>) {
        for (index, side) in sides.iter().enumerate().filter(|_| !is_closed(sides)) {
            let may_send = !side.retired && side.started < self.requests;
            let steps = [
                (may_send, Step::Send { answered: false }),
                (may_send, Step::Send { answered: true }),
                (side.to_answer > 0, Step::Answer),
                (side.features.is_due(), Step::Notify),
                (!side.inbox.is_empty(), Step::Receive),
                (
                    side.features.should_drain(self.outdated[index]),
                    Step::Upkeep,
                ),
            ];

            actions.extend(
                steps
                    .into_iter()
                    .filter_map(|(due, step)| due.then_some((index, step))),
            );
        }
    }

    fn next_state(&self, sides: &Self::State, (index, step): Self::Action) -> Option<Self::State> {
        let mut sides = sides.clone();
        let (side, peer) = split(&mut sides, index);

        match step {
            Step::Send { answered } => {
                side.started += 1;
                side.awaiting += u8::from(answered);
                peer.inbox.push_back(if answered {
                    Packet::Request
                } else {
                    Packet::Immediate
                });
            }
            Step::Answer => {
                side.to_answer -= 1;
                peer.inbox.push_back(Packet::Answer);
            }
            Step::Notify => peer.inbox.push_back(Packet::Notice(side.features.take()?)),
            Step::Receive => match side.inbox.pop_front()? {
                Packet::Notice(notice) => side.features.receive(notice),
                Packet::Immediate => {}
                Packet::Request => side.to_answer += 1,
                Packet::Answer => side.awaiting -= 1,
            },
            Step::Upkeep => {
                side.retired = true;
                side.closed = side.features.drain(side.awaiting + side.to_answer == 0);
            }
        }
        Some(sides)
    }

    fn properties(&self) -> Vec<Property<Self>> {
        vec![
            Property::always("the close loses nothing", |_, sides: &Self::State| {
                let is_finished = |side: &Side| {
                    side.awaiting + side.to_answer == 0
                        && side.inbox.iter().all(|p| matches!(p, Packet::Notice(_)))
                };

                !is_closed(sides) || sides.iter().all(is_finished)
            }),
            Property::always("the close comes", |model: &Self, sides| {
                is_closed(sides) || !model.is_at_rest(sides)
            }),
        ]
    }
}
