// SPDX-License-Identifier: GPL-2.0

//! Flow control: which message may be posted next, and when a NOOP is due.
//!
//! With depth D, each side keeps D receive buffers for the peer's requests, D for answers to its
//! own, and in version 2 two more for NOOPs. A credit is the right to one of the first kind.

use super::{
    health::Violation,
    wire::{Kind, Version},
};

/// How many version 2 NOOPs may be uncompleted.
pub const MAX_NOOPS: u8 = 2;

/// The queues that a connection posts from.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub enum Source {
    /// PUT_ACK, PUT_NAK and the DONEs, which need no credit.
    Answer,
    /// A NOOP, made on the spot. It never waits behind requests.
    Noop,
    /// IMMEDIATEs, and the PUT_REQs and GET_REQs that hold a [reservation](CreditState::reserve).
    Request,
}

/// Which queues hold a message.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub struct Queued {
    /// See [`Source::Answer`].
    pub answers: bool,
    /// See [`Source::Request`].
    pub requests: bool,
}

/// What a reposted receive buffer held.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub enum Release {
    /// An IMMEDIATE, a GET_REQ, or a PUT_REQ that is declined.
    Request,
    /// A PUT_REQ that is answered with PUT_ACK. Its credit stays out, for the PUT_DONE.
    Accepted,
    /// A PUT_DONE.
    PutDone,
    /// A PUT_ACK, PUT_NAK or GET_DONE.
    Answer,
    /// A NOOP.
    Noop,
}

/// The credit state of one side of a connection.
#[derive(Clone, Debug, Eq, Hash, PartialEq)]
pub struct CreditState {
    version: Version,
    depth: u16,
    high_water: u16,
    max_sends: u16,
    credits: u16,
    reserved: u16,
    outstanding: u16,
    /// The peer's credits that are in buffers not yet reposted.
    held: u16,
    /// The peer's credits that await a PUT_DONE.
    accepted: u16,
    /// The peer's PUT_REQs and GET_REQs whose answers have not completed.
    unanswered: u16,
    sends: u16,
    noops: u8,
    noop_wanted: bool,
}

/// How many receive buffers a connection needs.
pub fn receive_buffers(version: Version, depth: u16) -> u32 {
    let noops = match version {
        Version::V1 => 0,
        Version::V2 => MAX_NOOPS,
    };

    2 * u32::from(depth) + u32::from(noops)
}

impl CreditState {
    /// The state at establishment. `high_water` and `max_sends` are wishes, which are brought
    /// into the range that `version` and `depth` can work with.
    pub fn new(version: Version, depth: u16, high_water: u16, max_sends: u16) -> Self {
        let (high_water, max_sends) = match version {
            Version::V1 => (u16::MAX, max_sends.clamp(4, 16)),
            // Below half the depth, more NOOPs could be under way than the peer has buffers for.
            Version::V2 => (high_water.max(depth.div_ceil(2)), max_sends.max(1)),
        };

        Self {
            version,
            depth,
            high_water: high_water.min(depth.saturating_sub(1)).max(1),
            max_sends,
            credits: depth,
            reserved: depth,
            outstanding: 0,
            held: 0,
            accepted: 0,
            unanswered: 0,
            sends: 0,
            noops: 0,
            noop_wanted: false,
        }
    }

    /// How many requests may be sent.
    pub fn credits(&self) -> u16 {
        self.credits
    }

    /// How many more answers there is room for.
    pub fn reserved(&self) -> u16 {
        self.reserved
    }

    /// How many credits the next message returns.
    pub fn outstanding(&self) -> u16 {
        self.outstanding
    }

    /// How many of the peer's credits are in requests that are not finished.
    pub fn held(&self) -> u16 {
        self.held + self.accepted
    }

    /// How many messages are posted and uncompleted.
    pub fn sends(&self) -> u16 {
        self.sends
    }

    /// Whether a request would have to wait for the peer to return credits.
    pub fn is_starved(&self) -> bool {
        // Version 1 keeps its last credit for a NOOP that returns credits. Otherwise two nodes
        // could each spend all they have, and each wait for the other.
        self.credits <= self.noop_cost()
    }

    fn noop_cost(&self) -> u16 {
        u16::from(self.version == Version::V1)
    }

    /// Takes room for the answer to a PUT_REQ or GET_REQ, if there is any.
    pub fn reserve(&mut self) -> bool {
        let granted = self.reserved > 0;

        self.reserved -= u16::from(granted);
        granted
    }

    /// Asks for a NOOP whatever is outstanding, as a keepalive or to carry a notice.
    pub fn want_noop(&mut self) {
        self.noop_wanted = true;
    }

    /// The queue to post from next, if any may be.
    #[inline]
    pub fn next(&self, queued: Queued) -> Option<Source> {
        if self.sends >= self.max_sends {
            None
        } else if queued.answers {
            Some(Source::Answer)
        } else if queued.requests && !self.is_starved() {
            Some(Source::Request)
        } else {
            (self.noop_is_due() && self.noop_is_allowed()).then_some(Source::Noop)
        }
    }

    fn noop_is_due(&self) -> bool {
        // The upper layer may hold requests for any time. If it holds so many that the mark is out
        // of reach, the peer must still get the rest. A NOOP that returned no more than it cost
        // could provoke one in return, without end.
        let cost = self.noop_cost();
        let rest_is_owed =
            self.outstanding > cost && self.outstanding + self.held + cost >= self.depth;

        self.noop_wanted || self.outstanding >= self.high_water || rest_is_owed
    }

    fn noop_is_allowed(&self) -> bool {
        match self.version {
            Version::V1 => self.credits > 1 || (self.credits == 1 && self.outstanding > 0),
            Version::V2 => self.noops < MAX_NOOPS,
        }
    }

    /// A message from the queue that [`next`](Self::next) named is being posted. Returns its
    /// `credits` field.
    pub fn post(&mut self, source: Source) -> u8 {
        if source == Source::Noop {
            self.noops = self.noops.saturating_add(1);
            self.noop_wanted = false;
        }
        if source == Source::Request || (source, self.version) == (Source::Noop, Version::V1) {
            self.credits = self.credits.saturating_sub(1);
        }
        self.sends = self.sends.saturating_add(1);

        let returned = u8::try_from(self.outstanding).unwrap_or(u8::MAX);
        self.outstanding -= u16::from(returned);
        returned
    }

    /// Pays for the parts of an eager transfer that is being posted.
    pub fn spend(&mut self, credits: u16) {
        self.credits = self.credits.saturating_sub(credits);
    }

    /// The send of a message of type `kind` has completed.
    pub fn sent(&mut self, kind: Kind) {
        self.sends = self.sends.saturating_sub(1);
        match kind {
            Kind::Noop => self.noops = self.noops.saturating_sub(1),
            Kind::PutAck | Kind::PutNak | Kind::GetDone => {
                self.unanswered = self.unanswered.saturating_sub(1);
            }
            _ => {}
        }
    }

    /// A message of type `kind` arrived, with `credits` in its header.
    pub fn receive(&mut self, kind: Kind, credits: u8) -> Result<(), Violation> {
        let total = self.credits.saturating_add(credits.into());
        if total > self.depth {
            return Err(Violation::Credits(credits));
        }

        let spent_credit = match kind {
            Kind::Immediate | Kind::PutReq | Kind::GetReq => true,
            Kind::Noop => self.version == Version::V1,
            _ => false,
        };
        if spent_credit && self.held() + self.outstanding >= self.depth {
            return Err(Violation::Overdraft);
        }

        // Each answer returns the credits of all that wait behind it, so credits alone would let
        // the queue of answers grow without bound. The peer may have seen any that is posted.
        if matches!(kind, Kind::PutReq | Kind::GetReq) {
            if self.unanswered >= self.depth.saturating_add(self.sends) {
                return Err(Violation::Overdraft);
            }
            self.unanswered += 1;
        }

        self.credits = total;
        self.held += u16::from(spent_credit);
        Ok(())
    }

    /// A receive buffer has been reposted, or will be before the next message is.
    pub fn release(&mut self, release: Release) {
        let (from, to) = match (release, self.version) {
            (Release::Request, _) | (Release::Noop, Version::V1) => {
                (&mut self.held, &mut self.outstanding)
            }
            (Release::Accepted, _) => (&mut self.held, &mut self.accepted),
            (Release::PutDone, _) => (&mut self.accepted, &mut self.outstanding),
            (Release::Answer, _) => {
                self.reserved = self.depth.min(self.reserved.saturating_add(1));
                return;
            }
            (Release::Noop, Version::V2) => return,
        };

        if let Some(rest) = from.checked_sub(1) {
            *from = rest;
            *to += 1;
        }
    }
}
