// SPDX-License-Identifier: GPL-2.0

//! Connecting: races, negotiation, restarts, and CM events at any moment.

mod world;

use o2ib_proto::{
    cm::{Event, State},
    nid::Nid,
    peer::MAX_RACES,
    wire::Endpoint,
};
use stateright::{Model, Property};
use world::{Link, Node, World};

/// The bounds of a model.
#[derive(Clone, Debug)]
pub struct Connect {
    pub nids: [Nid; 2],
    pub depths: [u16; 2],
    /// The node that knows only version 1, if one does.
    pub v1_only: Option<usize>,
    pub conns_per_peer: u16,
    /// How many sends each node makes in each of its lives.
    pub sends: [u8; 2],
    /// How many times either node restarts.
    pub restarts: u8,
    /// How many events of any kind come unprovoked, to any end in any state.
    pub faults: u8,
}

/// What may happen next on one node.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Step {
    /// The host sends a message.
    Send,
    /// A pending attempt starts.
    Start,
    /// The CM brings what is next on this link.
    Deliver(usize),
    /// The handshake on this link times out, as the other end is gone.
    TimeOut(usize),
    /// An event comes unprovoked on this link.
    Fault(usize, Event),
    /// The node restarts.
    Restart,
}

/// The steps that are bound to happen.
fn due_steps(world: &World, node: usize) -> impl Iterator<Item = Step> + '_ {
    let start = world.nodes[node]
        .peer_state
        .has_pending()
        .then_some(Step::Start);
    let on_link = move |(id, link): (usize, &Link)| {
        let shaking = link.live(node).is_some() && link.established(node).is_none();
        let deserted = link.ends[1 - node].is_none() && link.signals[1 - node].is_empty();

        match link.signals[node].is_empty() {
            false => Some(Step::Deliver(id)),
            true => (shaking && deserted).then_some(Step::TimeOut(id)),
        }
    };

    start
        .into_iter()
        .chain(world.links.iter().enumerate().filter_map(on_link))
}

fn is_at_rest(world: &World) -> bool {
    (0..2).all(|node| due_steps(world, node).next().is_none())
}

fn is_whole(link: &Link) -> bool {
    (0..2).all(|node| link.established(node).is_some())
}

impl Connect {
    fn records_count_right(&self, world: &World) -> bool {
        world.nodes.iter().enumerate().all(|(index, node)| {
            let ends = || world.links.iter().filter_map(|link| link.live(index));
            let up = ends().filter(|end| end.state == State::Established).count();

            usize::from(node.peer_state.connected()) == up
                && usize::from(node.peer_state.attempts()) == ends().count() - up
        })
    }

    fn both_ends_agree(&self, world: &World) -> bool {
        let depth = self.depths[0].min(self.depths[1]);

        world.links.iter().all(|link| {
            let (Some(a), Some(b)) = (link.established(0), link.established(1)) else {
                return true;
            };

            (a.version, a.depth, a.frags) == (b.version, b.depth, b.frags)
                && a.depth == depth
                && [b.peer, a.peer] == world.nodes.each_ref().map(|node| node.local.endpoint)
        })
    }

    fn nothing_is_left_waiting(&self, world: &World) -> bool {
        let idle = |node: &Node| !node.waiting && node.peer_state.attempts() == 0;

        !is_at_rest(world) || world.nodes.iter().all(idle)
    }

    /// Once the nodes have met, no connection to an earlier incarnation remains.
    fn stale_connections_close(&self, world: &World) -> bool {
        !is_at_rest(world) || !world.links.iter().any(is_whole) || world.links.iter().all(is_whole)
    }

    fn sends_fail_only_for_a_cause(&self, world: &World) -> bool {
        !world.a_send_failed || world.faults + world.restarts > 0
    }

    /// Each attempt may lose a full race and be told to adjust a few times.
    fn retries_end(&self, world: &World) -> bool {
        let lives = u16::from(1 + world.restarts + world.faults);
        let limit = (u16::from(MAX_RACES) + 4) * lives * self.conns_per_peer;

        world.nodes.iter().all(|node| node.attempts <= limit)
    }
}

impl Model for Connect {
    type State = World;
    type Action = (usize, Step);

    fn init_states(&self) -> Vec<World> {
        let node = |index: usize| {
            let (nid, incarnation) = (self.nids[index], 100 + 100 * index as u64);

            Node::new(
                Endpoint { nid, incarnation },
                self.depths[index],
                self.nids[1 - index],
            )
        };

        vec![World {
            nodes: [0, 1].map(node),
            links: Vec::new(),
            restarts: 0,
            faults: 0,
            a_send_failed: false,
        }]
    }

    fn actions(&self, world: &World, actions: &mut Vec<Self::Action>) {
        for (index, node) in world.nodes.iter().enumerate() {
            let mut offer = |step| actions.push((index, step));

            due_steps(world, index).for_each(&mut offer);
            if node.sends < self.sends[index] && !node.waiting {
                offer(Step::Send);
            }
            if world.restarts < self.restarts {
                offer(Step::Restart);
            }
            for (id, link) in world.links.iter().enumerate() {
                if world.faults < self.faults && link.ends[index].is_some() {
                    Event::ALL
                        .iter()
                        .for_each(|&event| offer(Step::Fault(id, event)));
                }
            }
        }
    }

    fn next_state(&self, world: &World, (node, step): Self::Action) -> Option<World> {
        let mut next = world.clone();

        match step {
            Step::Send => next.send(node, self.conns_per_peer),
            Step::Start => next.start(self, node)?,
            Step::Deliver(link) => next.deliver(self, link, node)?,
            Step::TimeOut(link) => next.handle(link, node, Event::Deadline, &[])?,
            Step::Restart => next.restart(self, node),
            Step::Fault(link, event) => {
                next.handle(link, node, event, &[])?;
                // An event that is ignored leaves the budget for one that isn't.
                next.faults += u8::from(next != *world);
            }
        }
        next.settle(self);
        Some(next)
    }

    fn properties(&self) -> Vec<Property<Self>> {
        vec![
            Property::always("records count right", Self::records_count_right),
            Property::always("both ends agree", Self::both_ends_agree),
            Property::always("nothing is left waiting", Self::nothing_is_left_waiting),
            Property::always("stale connections close", Self::stale_connections_close),
            Property::always(
                "sends fail only for a cause",
                Self::sends_fail_only_for_a_cause,
            ),
            Property::always("retries end", Self::retries_end),
            Property::sometimes("the nodes connect", |_, world: &World| {
                world.links.iter().any(is_whole)
            }),
        ]
    }
}
