// SPDX-License-Identifier: GPL-2.0

//! What two of our nodes tell each other in NOOPs: their features, and how a connection is drained
//! so that it can close without failing a message.

use super::{
    eager::Terms,
    wire::{Flags, Notice, MAX_MESSAGE},
};

/// The notices of one connection. Flags are only ever added, so a later notice replaces an unsent
/// one.
#[derive(Clone, Debug, Default, Eq, Hash, PartialEq)]
pub struct Features {
    ours: Flags,
    theirs: Flags,
    sent: Flags,
    peer_bundle_size: Option<u32>,
    declines_invalidation: bool,
    eager: Terms,
    /// From the first notice that had any. Credits may have been set aside by them.
    peer_eager: Option<Terms>,
}

impl Features {
    /// Offers our features. The side that connects does this first; the other answers only if it
    /// hears a notice, so a C node that connects never gets one.
    pub fn offer(&mut self) {
        self.say(Flags::RENEWS.with(Flags::BUNDLES));
        if !self.declines_invalidation {
            self.say(Flags::REMOTE_INVALIDATE);
        }
    }

    /// Neither offers remote invalidation nor uses it. Comes before any offer.
    pub fn decline_invalidation(&mut self) {
        self.declines_invalidation = true;
    }

    /// Takes eager transfers on these `terms`. Comes before any offer.
    pub fn take_eager(&mut self, terms: Terms) {
        self.eager = terms;
    }

    /// Our terms for eager transfers, and the peer's. A side that has declared none has size 0.
    pub fn eager_terms(&self) -> (Terms, Terms) {
        let ours = Some(self.eager).filter(|_| self.ours != Flags::default());

        (
            ours.unwrap_or_default(),
            self.peer_eager.unwrap_or_default(),
        )
    }

    /// Whether our DONEs invalidate the peer's keys.
    pub fn invalidates(&self) -> bool {
        !self.declines_invalidation && self.peer_says(Flags::REMOTE_INVALIDATE)
    }

    fn say(&mut self, flags: Flags) {
        self.ours = self.ours.with(flags);
    }

    /// A notice arrived.
    pub fn receive(&mut self, notice: Notice) {
        self.theirs = self.theirs.with(notice.flags);
        self.peer_bundle_size = notice.bundle_size.or(self.peer_bundle_size);
        self.peer_eager = self.peer_eager.or(notice.eager);
        self.offer();
    }

    /// Whether the peer has said all of `flags`.
    pub fn peer_says(&self, flags: Flags) -> bool {
        self.theirs.contains(flags)
    }

    /// Whether the peer has said `flags`, and will have heard them from us before anything that
    /// is posted now.
    pub fn have_agreed(&self, flags: Flags) -> bool {
        self.peer_says(flags) && self.sent.contains(flags)
    }

    /// The size of the largest bundle that the peer takes. Its receive buffers bound that, unless
    /// it has said otherwise.
    pub fn bundle_size(&self) -> usize {
        self.peer_bundle_size
            .map_or(MAX_MESSAGE, |size| size as usize)
    }

    /// Whether a NOOP should be sent for the sake of its notice.
    pub fn is_due(&self) -> bool {
        self.ours != self.sent
    }

    /// The notice for a NOOP that is being posted, if one is due.
    pub fn take(&mut self) -> Option<Notice> {
        let due = self.is_due().then_some(Notice {
            flags: self.ours,
            bundle_size: Some(MAX_MESSAGE as u32),
            eager: Some(self.eager).filter(|terms| terms.size > 0),
        });

        self.sent = self.ours;
        due
    }

    /// Whether the connection should take no new messages. `outdated` says that we want it gone.
    pub fn should_drain(&self, outdated: bool) -> bool {
        self.ours.with(self.theirs).contains(Flags::DRAINING)
            || (outdated && self.peer_says(Flags::RENEWS))
    }

    /// One step for a connection that takes no new messages. `quiet` says that no message is on its
    /// way to it, in it or awaiting an answer. Returns whether to close it now.
    ///
    /// A disconnect can overtake messages that the peer has received but not yet handled, so it is
    /// not enough that both sides are drained: the peer must have seen that we are.
    pub fn drain(&mut self, quiet: bool) -> bool {
        self.say(Flags::DRAINING);
        if quiet {
            self.say(Flags::DRAINED);
        }
        if quiet && self.peer_says(Flags::DRAINED) {
            self.say(Flags::FINISHED);
        }
        quiet && self.peer_says(Flags::FINISHED)
    }
}
