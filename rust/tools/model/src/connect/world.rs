// SPDX-License-Identifier: GPL-2.0

//! Two nodes and the connections between them. They exchange real private data.

use super::Connect;
use o2ib_proto::{
    cm::{Action, Event, State},
    codec::Order,
    handshake::{ConnConfig, LocalConfig, LocalReject, Request},
    nid::Nid,
    peer::{Origin, PeerState, RemoteReject, Role},
    reject::{Reject, RejectReason},
    wire::{Endpoint, Version, WireParams},
};
use std::collections::VecDeque;

/// What the CM brings to one end.
#[derive(Clone, Debug, Eq, Hash, PartialEq)]
pub enum Signal {
    Request(Vec<u8>),
    Event(Event, Vec<u8>),
}

#[derive(Clone, Debug, Eq, Hash, PartialEq)]
pub struct End {
    pub state: State,
    pub config: ConnConfig,
}

/// A connection, or an attempt at one. Its arrays are indexed by node.
#[derive(Clone, Debug, Eq, Hash, PartialEq)]
pub struct Link {
    pub initiator: usize,
    pub ends: [Option<End>; 2],
    pub signals: [VecDeque<Signal>; 2],
}

#[derive(Clone, Debug, Eq, Hash, PartialEq)]
pub struct Node {
    pub local: LocalConfig,
    pub peer_state: PeerState,
    /// Whether a send waits for a connection.
    pub waiting: bool,
    pub sends: u8,
    /// How many attempts it has started since its last send.
    pub attempts: u16,
}

/// Everything.
#[derive(Clone, Debug, Eq, Hash, PartialEq)]
pub struct World {
    pub(super) nodes: [Node; 2],
    pub(super) links: Vec<Link>,
    pub(super) restarts: u8,
    pub(super) faults: u8,
    pub(super) a_send_failed: bool,
}

impl Link {
    /// The end at `node`, if it has not begun to close.
    pub fn live(&self, node: usize) -> Option<&End> {
        self.ends[node]
            .as_ref()
            .filter(|end| end.state < State::Closing)
    }

    /// The configuration at `node`, if it is established there.
    pub fn established(&self, node: usize) -> Option<ConnConfig> {
        let end = self.live(node)?;

        (end.state == State::Established).then_some(end.config)
    }

    fn role(&self, node: usize) -> Role {
        match node == self.initiator {
            true => Role::Active,
            false => Role::Passive,
        }
    }

    fn signal(&mut self, node: usize, event: Event, data: &[u8]) {
        self.signals[node].push_back(Signal::Event(event, data.to_vec()));
    }
}

impl Node {
    pub fn new(endpoint: Endpoint, depth: u16, peer: Nid) -> Self {
        Self {
            local: LocalConfig { endpoint, depth },
            peer_state: PeerState::new(peer),
            waiting: false,
            sends: 0,
            attempts: 0,
        }
    }
}

impl World {
    pub(super) fn send(&mut self, node: usize, conns: u16) {
        let node = &mut self.nodes[node];

        (node.sends, node.attempts, node.waiting) = (node.sends + 1, 0, true);
        node.peer_state.want(conns);
    }

    pub(super) fn start(&mut self, model: &Connect, index: usize) -> Option<()> {
        let node = &mut self.nodes[index];
        let mut config = node.peer_state.start(&node.local)?;
        if model.v1_only == Some(index) {
            (config.version, config.depth, config.frags) = (Version::V1, 8, 256);
        }

        let mut link = Link {
            initiator: index,
            ends: [None, None],
            signals: Default::default(),
        };
        let state = State::ResolvingAddr;
        link.ends[index] = Some(End { state, config });
        link.signal(index, Event::AddrResolved, &[]);
        node.attempts += 1;
        self.links.push(link);
        Some(())
    }

    /// The node loses its memory, and its peer hears nothing of that.
    pub(super) fn restart(&mut self, model: &Connect, index: usize) {
        let node = &mut self.nodes[index];

        self.restarts += 1;
        node.local.endpoint.incarnation += 1;
        node.peer_state = PeerState::new(model.nids[1 - index]);
        (node.waiting, node.sends, node.attempts) = (false, 0, 0);
        for link in &mut self.links {
            link.ends[index] = None;
        }
    }

    pub(super) fn deliver(&mut self, model: &Connect, link: usize, node: usize) -> Option<()> {
        match self.links[link].signals[node].pop_front()? {
            Signal::Event(event, data) => self.handle(link, node, event, &data),
            Signal::Request(data) => {
                if let Err(reject) = self.listen(model, link, node, &data) {
                    let data = reject.encode(Order::NATIVE);
                    self.links[link].signal(1 - node, Event::Rejected, &data);
                }
                Some(())
            }
        }
    }

    fn listen(
        &mut self,
        model: &Connect,
        link: usize,
        at: usize,
        data: &[u8],
    ) -> Result<(), Reject> {
        let local = self.nodes[at].local;
        let request = Request::parse(data, 1023, true).map_err(|why| why.reject(None, None))?;
        let reject = |why: LocalReject| why.reject(Some(&request), Some(&local));
        let screened = local.validate(&request);

        let fits_v1 = screened.is_ok_and(|t| t.version == Version::V1 && t.frags <= 256);
        if model.v1_only == Some(at) && !fits_v1 {
            return Err(Reject {
                version: Version::V1,
                why: RejectReason::FATAL,
                incarnation: 0,
                limits: WireParams::default(),
            });
        }

        let config = screened.map_err(reject)?;
        let admitted = self.nodes[at]
            .peer_state
            .accept(local.endpoint.nid, &config, Origin::Own);
        if admitted == Err(LocalReject::PeerRestarted) {
            self.close_stale(at);
        }
        admitted.map_err(reject)?;

        let (link, state) = (&mut self.links[link], State::Accepting);
        link.ends[at] = Some(End { state, config });
        link.signal(
            1 - at,
            Event::Established,
            &config.ack(local.endpoint, None),
        );
        Ok(())
    }

    pub(super) fn handle(&mut self, id: usize, at: usize, event: Event, data: &[u8]) -> Option<()> {
        let (link, node) = (&mut self.links[id], &mut self.nodes[at]);
        let (end, local) = (link.ends[at].as_mut()?, node.local.endpoint);
        let config = end.config;

        match end.state.on(event) {
            Action::Ignore => {}
            Action::ResolveRoute => {
                end.state = State::ResolvingRoute;
                link.signal(at, Event::RouteResolved, &[]);
            }
            Action::Connect => {
                end.state = State::Connecting;
                let request = Signal::Request(config.request(local, None).to_vec());
                link.signals[1 - at].push_back(request);
            }
            Action::CheckAck => match config.check_ack(local, data) {
                Ok(config) => {
                    link.signal(1 - at, Event::Established, &[]);
                    self.establish(id, at, config);
                }
                Err(_) => self.close(id, at),
            },
            Action::Establish | Action::NotifyAndEstablish => self.establish(id, at, config),
            Action::ReadReject => {
                let rejection =
                    Reject::parse(data).map_or(RemoteReject::Other(0), RemoteReject::Peer);
                end.state = State::Closing;
                node.peer_state.rejected(&config, &rejection, node.waiting);
                link.signal(1 - at, Event::Rejected, &[]);
            }
            Action::Close(_) => self.close(id, at),
        }
        Some(())
    }

    fn establish(&mut self, link: usize, at: usize, config: ConnConfig) {
        let (link, state) = (&mut self.links[link], State::Established);

        link.ends[at] = Some(End { state, config });
        self.nodes[at]
            .peer_state
            .established(link.role(at), &config);
        self.close_stale(at);
    }

    fn close_stale(&mut self, at: usize) {
        for link in 0..self.links.len() {
            let config = self.links[link].established(at);
            if config.is_some_and(|config| !self.nodes[at].peer_state.matches(&config)) {
                self.close(link, at);
            }
        }
    }

    fn close(&mut self, link: usize, at: usize) {
        let (link, peer_state) = (&mut self.links[link], &mut self.nodes[at].peer_state);

        if link.established(at).is_some() {
            peer_state.disconnected();
            link.signal(1 - at, Event::Disconnected, &[]);
        } else {
            peer_state.failed(link.role(at));
            link.signal(1 - at, Event::Rejected, &[]);
        }
        if let Some(end) = &mut link.ends[at] {
            end.state = State::Closing;
        }
    }

    /// Ends the sends that have their answer, and forgets what can have no more effect.
    pub(super) fn settle(&mut self, model: &Connect) {
        for (index, node) in self.nodes.iter_mut().enumerate() {
            node.waiting &= node.peer_state.connected() == 0;
            if node.peer_state.is_idle() {
                self.a_send_failed |= std::mem::take(&mut node.waiting);
                node.peer_state = PeerState::new(model.nids[1 - index]);
            }
        }
        for link in &mut self.links {
            for node in 0..2 {
                let asked = matches!(link.signals[node].front(), Some(Signal::Request(_)));
                if link.ends[node].is_none() && !asked {
                    link.signals[node].clear();
                }
            }
        }
        self.links.retain(|link| {
            (0..2).any(|node| {
                link.live(node).is_some()
                    || (link.ends[node].is_none() && !link.signals[node].is_empty())
            })
        });
        // Which attempt began first makes no difference.
        self.links.sort_by_key(|link| {
            (
                link.initiator,
                link.ends
                    .each_ref()
                    .map(|end| end.as_ref().map(|end| end.state)),
            )
        });
    }
}
