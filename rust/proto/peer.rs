// SPDX-License-Identifier: GPL-2.0

//! What a node remembers of a peer while connecting to it: incarnations, limits, races and retries.

use super::{
    errno,
    handshake::{ConnConfig, LocalConfig, LocalReject, MIN_DEPTH, MIN_FRAGS, V1_FRAGS},
    nid::Nid,
    reject::{Reject, RejectReason},
    wire::{Endpoint, Version, MAX_FRAGS},
};
use core::fmt;

/// How often a requester loses the race before we suspect our own attempt and let it in.
pub const MAX_RACES: u8 = 20;
/// How many retries in a row start at once. Later ones are a second apart.
pub const PROMPT_RETRIES: u8 = 10;

/// How our request was turned down.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub enum RemoteReject {
    /// By the peer's driver.
    Peer(Reject),
    /// By the peer's CM, which still holds an old connection with the same identifiers.
    StaleConnection,
    /// By our own TCP on iWARP, which has a connection from that source port already.
    PortTaken,
    /// By the peer's CM, as nothing listens on the port.
    NoListener,
    /// With this transport status, and no reject data that we can read.
    Other(i32),
}

/// What InfiniBand's CM means by the reason in a reject.
fn cm_reason(status: i32) -> &'static str {
    match status {
        1..=3 | 27 => "its CM is out of resources",
        4 => "its CM gave up waiting",
        12..=23 => "its CM finds the path invalid",
        26 => "its port does not take the path's MTU",
        28 => "no o2ib driver listens at that address, or it has no route back",
        _ => "its CM refused",
    }
}

impl fmt::Display for RemoteReject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let reject = match *self {
            Self::Peer(reject) => reject,
            Self::StaleConnection => return f.write_str("its CM holds a stale connection"),
            Self::PortTaken => return f.write_str("our source port is in use"),
            Self::NoListener => {
                return f
                    .write_str("nothing listens there (driver not up, or another service port)")
            }
            Self::Other(errno @ ..0) => {
                return write!(f, "the transport reports {}", errno::Described(errno))
            }
            Self::Other(status) => {
                return write!(f, "{} (transport status {status})", cm_reason(status))
            }
        };

        match reject.why {
            RejectReason::CONN_RACE => f.write_str("its own attempt wins the race"),
            RejectReason::NO_RESOURCES => f.write_str("it is out of resources"),
            RejectReason::FATAL if reject.incarnation == 0 => {
                f.write_str("it has no such NID (check the net number) or wants a privileged port")
            }
            RejectReason::FATAL => {
                f.write_str("it finds the request unacceptable; its log says why")
            }
            RejectReason::CONN_UNCOMPAT => f.write_str("its protocol version is incompatible"),
            RejectReason::CONN_STALE => f.write_str("one side has restarted"),
            RejectReason::RDMA_FRAGS => write!(f, "it needs max_frags {}", reject.limits.frags),
            RejectReason::MSG_QUEUE_SIZE => {
                write!(f, "it needs queue_depth {}", reject.limits.depth)
            }
            RejectReason::EARLY => f.write_str("its interface has not started"),
            RejectReason(code) => {
                write!(f, "it gives a reason that this driver doesn't know, {code}")
            }
        }
    }
}

/// Which side asked for a connection.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub enum Role {
    /// This node.
    Active,
    /// The peer.
    Passive,
}

/// Where a request comes from.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub enum Origin {
    /// The address in its NID.
    Own,
    /// Another address, which a connection of that NID has too, as behind address translation.
    Known,
    /// Any other address.
    Foreign,
}

/// The handshake state of one peer.
///
/// Each attempt that [`start`](Self::start) or [`accept`](Self::accept) begins is ended by one call
/// of [`established`](Self::established), [`rejected`](Self::rejected) or
/// [`failed`](Self::failed).
#[derive(Clone, Debug, Eq, Hash, PartialEq)]
pub struct PeerState {
    nid: Nid,
    version: Option<Version>,
    incarnation: u64,
    /// Limits learned from rejects.
    depth: u16,
    frags: u16,
    /// Attempts of ours that have yet to start.
    pending: u16,
    connecting: u16,
    accepting: u16,
    connected: u16,
    races: u8,
    retries: u8,
}

impl PeerState {
    /// A peer of which nothing is known.
    pub fn new(nid: Nid) -> Self {
        Self {
            nid,
            version: None,
            incarnation: 0,
            depth: u16::MAX,
            frags: MAX_FRAGS,
            pending: 0,
            connecting: 0,
            accepting: 0,
            connected: 0,
            races: 0,
            retries: 0,
        }
    }

    /// Whether there is no connection, and none on its way. Waiting sends then have no hope.
    pub fn is_idle(&self) -> bool {
        self.pending == 0 && self.attempts() == 0 && self.connected == 0
    }

    /// How many handshakes are under way.
    pub fn attempts(&self) -> u16 {
        self.connecting.saturating_add(self.accepting)
    }

    /// How many connections are established.
    pub fn connected(&self) -> u16 {
        self.connected
    }

    /// Whether [`start`](Self::start) has an attempt to give.
    pub fn has_pending(&self) -> bool {
        self.pending > 0
    }

    /// Whether the next attempt should wait a second.
    pub fn backs_off(&self) -> bool {
        self.retries > PROMPT_RETRIES
    }

    /// A send found no connection: asks for `conns` of them, unless some are on their way.
    pub fn want(&mut self, conns: u16) {
        if self.is_idle() {
            self.pending = conns.max(1);
        }
    }

    /// Gives up the attempts that have not started.
    pub fn cancel(&mut self) {
        self.pending = 0;
    }

    /// Begins a pending attempt, and returns its offer.
    pub fn start(&mut self, local: &LocalConfig) -> Option<ConnConfig> {
        self.pending = self.pending.checked_sub(1)?;
        self.connecting = self.connecting.saturating_add(1);

        let version = self.version.unwrap_or(Version::V2);
        Some(ConnConfig {
            version,
            peer: Endpoint {
                nid: self.nid,
                incarnation: self.incarnation,
            },
            depth: local.depth_for(version).min(self.depth),
            frags: match version {
                Version::V1 => self.frags.min(V1_FRAGS),
                Version::V2 => self.frags,
            },
        })
    }

    /// Decides on a validated request, and begins a passive attempt if it is accepted.
    ///
    /// After [`LocalReject::PeerRestarted`] the caller closes the peer's connections.
    pub fn accept(
        &mut self,
        local: Nid,
        config: &ConnConfig,
        origin: Origin,
    ) -> Result<(), LocalReject> {
        let in_use = self.connected > 0 || self.accepting > 0;

        // The right incarnation proves nothing: any reject tells it.
        if in_use && origin == Origin::Foreign {
            return Err(LocalReject::Impostor);
        }

        // A version 1 reject has no incarnation. If not knowing one counted as a restart, two
        // racing nodes could refuse each other for ever.
        if self.incarnation == 0 && !in_use {
            self.adopt(config);
        } else if !self.matches(config) {
            if origin != Origin::Own {
                return Err(LocalReject::Impostor);
            }
            self.adopt(config);
            (self.depth, self.frags) = (u16::MAX, MAX_FRAGS);
            return Err(LocalReject::PeerRestarted);
        }

        if self.connecting > 0 && local.beats(self.nid) && self.races < MAX_RACES {
            self.races += 1;
            return Err(LocalReject::Race);
        }

        self.races = 0;
        self.pending = 0;
        self.accepting = self.accepting.saturating_add(1);
        Ok(())
    }

    fn adopt(&mut self, config: &ConnConfig) {
        self.version = Some(config.version);
        self.incarnation = config.peer.incarnation;
    }

    /// Whether a connection with `config` is to the peer's present incarnation.
    pub fn matches(&self, config: &ConnConfig) -> bool {
        self.version == Some(config.version) && self.incarnation == config.peer.incarnation
    }

    /// An attempt succeeded. The caller closes the connections that no longer
    /// [match](Self::matches).
    pub fn established(&mut self, role: Role, config: &ConnConfig) {
        self.failed(role);
        self.adopt(config);
        self.connected = self.connected.saturating_add(1);
        self.retries = 0;
    }

    /// An attempt ended without a connection.
    pub fn failed(&mut self, role: Role) {
        let count = match role {
            Role::Active => &mut self.connecting,
            Role::Passive => &mut self.accepting,
        };

        *count = count.saturating_sub(1);
    }

    /// An established connection is out of use.
    pub fn disconnected(&mut self) {
        self.connected = self.connected.saturating_sub(1);
    }

    /// The attempt with `offer` was rejected. Learns from that, and makes another attempt pending
    /// if one is of use. `waiting` says that sends wait for a connection.
    pub fn rejected(&mut self, offer: &ConnConfig, rejection: &RemoteReject, waiting: bool) {
        self.failed(Role::Active);
        if !self.learn(offer, rejection) || self.accepting > 0 {
            return;
        }

        // With no send waiting, a retry only completes the set of `conns_per_peer`. That isn't
        // worth backing off for, and the winner of a race brings its own set.
        let lost_race =
            matches!(rejection, RemoteReject::Peer(r) if r.why == RejectReason::CONN_RACE);
        if waiting || (!lost_race && self.retries < PROMPT_RETRIES) {
            self.pending = self.pending.saturating_add(1);
            self.retries = (self.retries + 1).min(PROMPT_RETRIES + 1);
        }
    }

    /// Returns whether another attempt may fare better.
    fn learn(&mut self, offer: &ConnConfig, rejection: &RemoteReject) -> bool {
        let reject = match rejection {
            RemoteReject::Peer(reject) => reject,
            RemoteReject::StaleConnection => {
                if self.connected == 0 {
                    self.version = Some(Version::V2);
                }
                return true;
            }
            RemoteReject::PortTaken => return true,
            // An iWARP listener closes its socket right after a reject, and siw drops a reject
            // that it finds together with the close. The next may be read.
            RemoteReject::Other(status) => {
                return *status == errno::ECONNRESET && self.retries < PROMPT_RETRIES
            }
            RemoteReject::NoListener => return false,
        };
        let (depth, frags) = (reject.limits.depth, reject.limits.frags);

        match reject.why {
            RejectReason::CONN_RACE | RejectReason::CONN_STALE | RejectReason::CONN_UNCOMPAT => {}
            RejectReason::MSG_QUEUE_SIZE if (MIN_DEPTH..offer.depth).contains(&depth) => {
                self.depth = depth
            }
            RejectReason::RDMA_FRAGS if (MIN_FRAGS..offer.frags).contains(&frags) => {
                self.frags = frags
            }
            RejectReason::FATAL
                if (reject.version, offer.version) == (Version::V1, Version::V2) => {}
            _ => return false,
        }

        self.version = Some(reject.version);
        match reject.incarnation {
            0 => {}
            // No incarnation was given. Ask for "any", as a made-up one would be refused as stale.
            u64::MAX if self.connected == 0 => self.incarnation = 0,
            u64::MAX => {}
            incarnation => self.incarnation = incarnation,
        }
        true
    }
}
