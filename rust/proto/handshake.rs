// SPDX-License-Identifier: GPL-2.0

//! The checks on a CONNREQ and a CONNACK that need no memory of the peer.
//!
//! [`super::peer`] has the rest: incarnations, races and retries.

use super::{
    checksum::Form,
    nid::Nid,
    reject::{Reject, RejectReason},
    wire::{Body, Endpoint, Kind, Malformed, Message, MsgHeader, Version, WireParams},
    wire::{HANDSHAKE_SIZE, MAX_FRAGS, MAX_MESSAGE},
};
use core::fmt;

/// The smallest depth. Below it the C driver's high-water mark can be 0, and its NOOPs never end.
pub const MIN_DEPTH: u16 = 3;
/// The largest depth, since a message returns all outstanding credits in one byte.
pub const MAX_DEPTH: u16 = 255;
/// The largest depth of version 1.
pub const V1_DEPTH: u16 = 8;
/// The fragment limit of a node that knows only version 1, which cannot negotiate it.
pub const V1_FRAGS: u16 = 256;
/// The smallest fragment limit: a sink that bounces its ends takes two.
pub const MIN_FRAGS: u16 = 2;
/// The first port that any user may bind.
pub const UNPRIVILEGED_PORT: u16 = 1024;

/// This node's side of a handshake.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub struct LocalConfig {
    /// The interface.
    pub endpoint: Endpoint,
    /// The largest depth that it runs.
    pub depth: u16,
}

/// What a connection runs with, or what one side proposes that it should.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub struct ConnConfig {
    /// The protocol version.
    pub version: Version,
    /// The other side. An offer may have 0 for its incarnation.
    pub peer: Endpoint,
    /// The credits that each side starts with.
    pub depth: u16,
    /// The most fragments in a descriptor.
    pub frags: u16,
}

/// A well-formed message at the listener.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub struct Request {
    msg_header: MsgHeader,
    kind: Kind,
    limits: WireParams,
}

/// Why a CONNREQ or a CONNACK was not accepted.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub enum LocalReject {
    /// The source port is not privileged, and must be.
    Unprivileged(u16),
    /// The message is malformed.
    Malformed(Malformed),
    /// No interface has started on the address yet.
    Early,
    /// No interface on the address has the destination NID.
    NoSuchNid(Nid),
    /// The request is for an earlier incarnation of this interface.
    WeRestarted,
    /// The depth is above ours.
    Depth {
        /// What the peer asked for.
        theirs: u16,
        /// The most that we take.
        ours: u16,
    },
    /// The fragment limit is above ours.
    Frags {
        /// What the peer asked for.
        theirs: u16,
        /// The most that we take.
        ours: u16,
    },
    /// The depth or the fragment limit is too small to work with.
    TooSmall(WireParams),
    /// The message size is above ours.
    MessageSize(u32),
    /// The peer has another incarnation or version than the one on record.
    PeerRestarted,
    /// It claims the NID of a known peer, but doesn't come from that peer's address.
    Impostor,
    /// Our own attempt wins.
    Race,
    /// The limit with this name has been reached.
    Limit(&'static str),
    /// Memory is short.
    NoResources,
    /// The interface has no RDMA device, or another than the one that the request came by.
    NoDevice,
}

impl LocalReject {
    /// The reject that tells the requester. `local` is the interface asked for, if it was found.
    pub fn reject(&self, request: Option<&Request>, local: Option<&LocalConfig>) -> Reject {
        let version = match (self, request) {
            (Self::Early | Self::NoSuchNid(_) | Self::WeRestarted, _) | (_, None) => Version::V2,
            (_, Some(request)) => request.msg_header.version,
        };
        let why = match (self, version) {
            (Self::Early, _) => RejectReason::EARLY,
            (Self::WeRestarted | Self::PeerRestarted, _) => RejectReason::CONN_STALE,
            (Self::Depth { .. }, Version::V2) => RejectReason::MSG_QUEUE_SIZE,
            (Self::Frags { .. }, Version::V2) => RejectReason::RDMA_FRAGS,
            (Self::Race, _) => RejectReason::CONN_RACE,
            (Self::Limit(_) | Self::NoResources | Self::NoDevice, _) => RejectReason::NO_RESOURCES,
            _ => RejectReason::FATAL,
        };
        let (incarnation, depth, frags) = local.map_or((0, 0, 0), |local| {
            (
                local.endpoint.incarnation,
                local.depth_for(version),
                MAX_FRAGS,
            )
        });

        Reject {
            version,
            why,
            incarnation,
            limits: limits(depth, frags),
        }
    }

    /// Whether the requester is expected to adjust and try again, so that nothing is amiss.
    pub fn is_routine(&self) -> bool {
        matches!(
            self,
            Self::WeRestarted
                | Self::PeerRestarted
                | Self::Race
                | Self::Depth { .. }
                | Self::Frags { .. }
        )
    }
}

impl fmt::Display for LocalReject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Unprivileged(port) => write!(
                f,
                "its source port is {port}, and require_privileged_port wants one below 1024"
            ),
            Self::Malformed(why) => why.fmt(f),
            Self::Early => f.write_str("the interface has not started"),
            Self::NoSuchNid(nid) => write!(f, "its dstnid {nid} is not a NID of this interface"),
            Self::WeRestarted => f.write_str("its dststamp is from before this interface started"),
            Self::Depth { theirs, ours } => {
                write!(f, "its queue_depth {theirs} is above our {ours}")
            }
            Self::Frags { theirs, ours } => write!(f, "its max_frags {theirs} is above our {ours}"),
            Self::TooSmall(WireParams { depth, frags, .. }) => write!(
                f,
                "its queue_depth {depth} is below {MIN_DEPTH}, or max_frags {frags} below {MIN_FRAGS}"
            ),
            Self::MessageSize(size) => {
                write!(f, "its max_msg_size {size} is above our {MAX_MESSAGE}")
            }
            Self::PeerRestarted => f.write_str("it has restarted"),
            Self::Impostor => f.write_str("its srcnid is a connected peer's, at another address"),
            Self::Race => f.write_str("our own attempt wins the race"),
            Self::Limit(name) => write!(f, "{name} has been reached"),
            Self::NoResources => f.write_str("memory is short"),
            Self::NoDevice => f.write_str("the interface is not on the RDMA device that it came by"),
        }
    }
}

fn limits(depth: u16, frags: u16) -> WireParams {
    WireParams {
        depth,
        frags,
        message_size: MAX_MESSAGE as u32,
    }
}

/// Checks `theirs` against the most that we take.
fn check_limits(theirs: WireParams, depth: u16, frags: u16) -> Result<(), LocalReject> {
    if theirs.depth > depth {
        Err(LocalReject::Depth {
            theirs: theirs.depth,
            ours: depth,
        })
    } else if theirs.frags > frags {
        Err(LocalReject::Frags {
            theirs: theirs.frags,
            ours: frags,
        })
    } else if theirs.message_size as usize > MAX_MESSAGE {
        Err(LocalReject::MessageSize(theirs.message_size))
    } else if theirs.depth < MIN_DEPTH || theirs.frags < MIN_FRAGS {
        Err(LocalReject::TooSmall(theirs))
    } else {
        Ok(())
    }
}

impl Request {
    /// Parses the private data of a connection request that came from port `port`.
    pub fn parse(data: &[u8], port: u16, require_privileged: bool) -> Result<Self, LocalReject> {
        if require_privileged && port >= UNPRIVILEGED_PORT {
            return Err(LocalReject::Unprivileged(port));
        }

        let Message { msg_header, body } = Message::parse(data).map_err(LocalReject::Malformed)?;
        let limits = match body {
            Body::ConnReq(limits) => limits,
            _ => WireParams::default(),
        };
        Ok(Self {
            msg_header,
            kind: body.kind(),
            limits,
        })
    }

    /// The NID of the interface asked for.
    pub fn destination(&self) -> Nid {
        self.msg_header.to.nid
    }
}

impl LocalConfig {
    /// The largest depth that the interface runs with `version`.
    pub fn depth_for(&self, version: Version) -> u16 {
        match version {
            Version::V1 => self.depth.min(V1_DEPTH),
            Version::V2 => self.depth,
        }
    }

    /// Checks a request for this interface. The configuration is the request's, never lowered: the
    /// C driver mishandles a lowered CONNACK, so a lower depth is had by rejecting.
    pub fn validate(&self, request: &Request) -> Result<ConnConfig, LocalReject> {
        let MsgHeader { version, to, .. } = request.msg_header;

        if to.incarnation != 0 && to.incarnation != self.endpoint.incarnation {
            return Err(LocalReject::WeRestarted);
        }
        if request.kind != Kind::ConnReq {
            return Err(LocalReject::Malformed(Malformed::Unexpected(request.kind)));
        }
        check_limits(request.limits, self.depth_for(version), MAX_FRAGS)?;

        Ok(ConnConfig {
            version,
            peer: request.msg_header.from,
            depth: request.limits.depth,
            frags: request.limits.frags,
        })
    }
}

impl ConnConfig {
    /// The header of the messages that `local` sends under this configuration.
    pub fn msg_header(&self, local: Endpoint) -> MsgHeader {
        MsgHeader::new(self.version, local, self.peer)
    }

    /// The CONNREQ in which `local` offers this configuration.
    pub fn request(&self, local: Endpoint, checksum: Option<Form>) -> [u8; HANDSHAKE_SIZE] {
        self.encode(local, checksum, Body::ConnReq)
    }

    /// The CONNACK in which `local` grants this configuration.
    pub fn ack(&self, local: Endpoint, checksum: Option<Form>) -> [u8; HANDSHAKE_SIZE] {
        self.encode(local, checksum, Body::ConnAck)
    }

    fn encode(
        &self,
        local: Endpoint,
        checksum: Option<Form>,
        body: fn(WireParams) -> Body<'static>,
    ) -> [u8; HANDSHAKE_SIZE] {
        let mut bytes = [0; HANDSHAKE_SIZE];
        let msg_header = MsgHeader {
            checksum,
            ..self.msg_header(local)
        };

        // Both bodies make a message of exactly `HANDSHAKE_SIZE`.
        let _ = msg_header.encode(&mut bytes, &body(limits(self.depth, self.frags)));
        bytes
    }

    /// Checks the answer to this offer from `local`, and returns the configuration that it grants.
    pub fn check_ack(&self, local: Endpoint, data: &[u8]) -> Result<ConnConfig, LocalReject> {
        let Message { msg_header, body } = Message::parse(data).map_err(LocalReject::Malformed)?;
        let MsgHeader { from, to, .. } = msg_header;
        let bad = |why| Err(LocalReject::Malformed(why));

        let Body::ConnAck(limits) = body else {
            return bad(Malformed::Unexpected(body.kind()));
        };
        if msg_header.version != self.version {
            return bad(Malformed::Version(msg_header.version as u16));
        }
        if from.nid != self.peer.nid {
            return bad(Malformed::SourceNid(from.nid));
        }
        if to.nid != local.nid {
            return bad(Malformed::DestNid(to.nid));
        }
        if to.incarnation != local.incarnation {
            return bad(Malformed::DestIncarnation(to.incarnation));
        }
        check_limits(limits, self.depth, self.frags)?;

        Ok(ConnConfig {
            version: self.version,
            peer: from,
            depth: limits.depth,
            frags: limits.frags,
        })
    }
}
