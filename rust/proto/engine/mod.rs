// SPDX-License-Identifier: GPL-2.0

//! The logic of an established connection: what it posts and when, and what each message means.
//!
//! The driver calls an [`Engine`] under the connection's lock, and the model checker and the fuzzer
//! call the same code. The engine owns each tx from [`submit`](Engine::submit) until it is
//! [done](Engine::take_done), except while the send queue has it.
//!
//! | Event | Call | Action |
//! |---|---|---|
//! | The upper layer sends or answers | [`submit`](Engine::submit) | |
//! | It gives a buffer back | [`released`](Engine::released) | |
//! | A message arrives | [`received`](Engine::received) | An [`Arrival`] |
//! | A send completes | [`sent`](Engine::sent), [`failed`](Engine::failed) | Buffers to repost |
//! | Time passes | [`run_timers`](Engine::run_timers) and its like | When to call again |
//!
//! After any of these the caller reposts buffers, adds each tx from
//! [`next_post`](Engine::next_post) to the send queue, and rings one
//! [`doorbell`](Engine::doorbell). An error is the cause for which it must close the connection.

mod eager;
mod post;
mod receive;
mod timers;
mod tx;

pub use post::{PostParams, SendRoom};
pub use receive::Arrival;
pub use tx::{Instant, Packed, Queue, Rx, Tx, TxOp, TxState};

use super::{
    credits::{self, CreditState, Release},
    eager::Terms,
    errno,
    features::Features,
    health::{Cause, Stage, Violation},
    peer::Role,
    replies::PendingReplies,
    wire::{Flags, MsgHeader, Version},
};
use core::mem;

/// The cause for a state that our own bookkeeping rules out.
pub const INCONSISTENT: Cause = Cause::Local("tracking a message", errno::EPROTO);

/// How long the passive side waits for the other to send first.
const HOLD_SENDS_MS: u64 = 1000;
/// How long the active side waits for a sign that its first messages were noticed.
const FIRST_NOOP_MS: u64 = 500;

/// What a connection is established with.
#[derive(Clone, Copy, Debug)]
pub struct Config {
    /// Which side we are.
    pub role: Role,
    /// The header of the messages that we send.
    pub header: MsgHeader,
    /// The credits that each side starts with.
    pub depth: u16,
    /// How many outstanding credits make a NOOP due.
    pub high_water: u16,
    /// How many sends may be uncompleted.
    pub max_sends: u16,
    /// Whether the transport needs the active side to send first.
    pub active_sends_first: bool,
    /// Whether a DONE may invalidate its key, in either direction.
    pub remote_invalidation: bool,
    /// Whether the device can invalidate a key. If not, a tx may be done with its key still valid,
    /// and the caller destroys the MR.
    pub local_invalidation: bool,
    /// The eager transfers that we take.
    pub eager: Terms,
    /// Whether the peer's invalidation of a key can overtake that key's registration.
    pub invalidation_overtakes: bool,
}

/// The state of one side of a connection, for descriptors `T` and receive buffers `R`.
#[derive(Clone, Debug, Eq, Hash, PartialEq)]
pub struct Engine<T: Tx<R>, R: Rx> {
    header: MsgHeader,
    depth: u16,
    invalidation_overtakes: bool,
    local_invalidation: bool,
    credits: CreditState,
    features: Features,
    replies: PendingReplies<T::Slots>,
    queues: Queues<T::Queue>,
    /// How many threads have it plugged.
    plugs: u32,
    /// Whether small messages wait for others to join them.
    gathering: bool,
    /// The credits that are set aside for the parts of queued eager transfers.
    pledged: u16,
    /// The parts that have arrived ahead of their requests.
    parts: R::Queue,
    timers: timers::Timers<T::Time>,
}

#[derive(Clone, Debug, Default, Eq, Hash, PartialEq)]
struct Queues<Q> {
    /// Sinks whose keys are to be invalidated.
    invalidations: Q,
    /// Answers, which need no credit.
    tx_nocred: Q,
    /// PUT_REQs and GET_REQs for whose answer no buffer is reserved yet.
    tx_rsrvd: Q,
    /// Requests that need only a credit.
    tx_queue: Q,
    /// Idle descriptors for NOOPs. They are the connection's own, so that an empty pool cannot keep
    /// credits from the peer.
    noops: Q,
    /// Messages that have their final status.
    done: Q,
}

impl<T: Tx<R>, R: Rx> Engine<T, R> {
    /// An engine that has no credits until it is [established](Self::established).
    ///
    /// `header` and `depth` are those on offer. `noops` holds [`credits::MAX_NOOPS`] descriptors,
    /// and `replies` has the [`slots`](super::replies::slots) for `depth`.
    pub fn new(
        header: MsgHeader,
        depth: u16,
        noops: T::Queue,
        replies: PendingReplies<T::Slots>,
    ) -> Self {
        Self {
            header,
            depth,
            invalidation_overtakes: false,
            local_invalidation: true,
            credits: CreditState::new(header.version, 0, 0, 0),
            features: Features::default(),
            replies,
            queues: Queues {
                noops,
                ..Queues::default()
            },
            plugs: 0,
            gathering: false,
            pledged: 0,
            parts: R::Queue::default(),
            timers: timers::Timers::default(),
        }
    }

    /// The handshake has ended.
    pub fn established(&mut self, config: &Config, now: T::Time) {
        let version = config.header.version;

        (self.header, self.depth) = (config.header, config.depth);
        self.invalidation_overtakes = config.invalidation_overtakes;
        self.local_invalidation = config.local_invalidation;
        self.credits = CreditState::new(version, config.depth, config.high_water, config.max_sends);
        (self.timers.last_sent, self.timers.last_heard) = (now, Some(now));

        if version == Version::V2 {
            self.features.take_eager(config.eager);
        }
        if !config.remote_invalidation {
            self.features.decline_invalidation();
        }
        if (config.role, version) == (Role::Active, Version::V2) {
            self.features.offer();
            self.announce_features();
        }
        if config.active_sends_first {
            match config.role {
                Role::Active => self.timers.first_noop_at = Some(now.after(FIRST_NOOP_MS)),
                Role::Passive => self.timers.hold_sends_until = Some(now.after(HOLD_SENDS_MS)),
            }
        }
    }

    /// Queues `tx`, whatever the result.
    pub fn submit(&mut self, mut tx: T) -> Result<(), Cause> {
        // A large transfer must keep the link busy.
        self.gathering &= !tx.is_large();
        if tx.state().parts > 0 {
            self.admit_eager(&mut tx);
        }
        match tx.state().op {
            TxOp::Immediate => self.queues.tx_queue.push(tx),
            TxOp::PutReq | TxOp::GetReq => {
                self.queues.tx_rsrvd.push(tx);
                self.reserve_replies();
            }
            TxOp::Invalidate => self.queues.invalidations.push(tx),
            _ => self.queues.tx_nocred.push(tx),
        }

        // There is one answer for each request that the peer may have open, and each PUT of ours.
        if self.queues.tx_nocred.len() > 2 * usize::from(self.depth) {
            return Err(Cause::Protocol(Violation::Overdraft));
        }
        Ok(())
    }

    /// The upper layer has finished with a buffer, which the caller reposts before it posts again.
    pub fn released(&mut self, release: Release) {
        self.credits.release(release);
        self.reserve_replies();
    }

    /// Defers posting until a matching [`unplug`](Self::unplug), so that a batch of completions
    /// takes one doorbell, as with the block layer's plug. A thread that queues a message meanwhile
    /// leaves it for the last to unplug.
    pub fn plug(&mut self) {
        self.plugs = self.plugs.saturating_add(1);
    }

    /// Undoes one [`plug`](Self::plug), and ends the gathering.
    pub fn unplug(&mut self) {
        self.plugs = self.plugs.saturating_sub(1);
        self.stop_gathering();
    }

    /// Defers posting until a large transfer is submitted, or the caller
    /// [stops](Self::stop_gathering) it. [`Gatherer`](super::gather::Gatherer) says when.
    pub fn gather(&mut self) {
        self.gathering = true;
    }

    /// Lets what has gathered be posted.
    pub fn stop_gathering(&mut self) {
        self.gathering = false;
    }

    /// Whether somebody else will post what is queued.
    pub fn is_plugged(&self) -> bool {
        self.plugs > 0
    }

    /// Ends `tx` and its bundle, which had reached `stage` when the connection failed.
    pub fn failed(&mut self, tx: T, cause: Cause, stage: Stage) {
        for tx in tx.unbundle() {
            Self::fail(&mut self.queues.done, tx, cause, stage);
        }
    }

    fn fail(done: &mut T::Queue, mut tx: T, cause: Cause, stage: Stage) {
        // A NOOP is nobody's message and no pool's entry, so it is just dropped.
        if tx.state().op != TxOp::Noop {
            tx.state_mut().abort(cause, stage);
            done.push(tx);
        }
    }

    /// Whether any message has its final status.
    pub fn has_done(&self) -> bool {
        !self.queues.done.is_empty()
    }

    /// The messages that have their final status, for the caller to finalize once it has unlocked.
    pub fn take_done(&mut self) -> T::Queue {
        mem::take(&mut self.queues.done)
    }

    /// Fails every message that is queued or awaits its answer, and returns all that are done.
    pub fn close(&mut self, cause: Cause) -> T::Queue {
        let Queues {
            invalidations,
            tx_nocred,
            tx_queue,
            tx_rsrvd,
            mut done,
            ..
        } = mem::take(&mut self.queues);

        self.replies
            .abandon(|tx| Self::fail(&mut done, tx, cause, Stage::Answer));
        for mut queue in [invalidations, tx_nocred, tx_queue, tx_rsrvd] {
            while let Some(tx) = queue.pop() {
                Self::fail(&mut done, tx, cause, Stage::Queued);
            }
        }
        done
    }

    fn reserve_replies(&mut self) {
        while !self.queues.tx_rsrvd.is_empty() && self.credits.reserve() {
            if let Some(tx) = self.queues.tx_rsrvd.pop() {
                self.queues.tx_queue.push(tx);
            }
        }
    }

    fn announce_features(&mut self) {
        if self.features.is_due() {
            self.credits.want_noop();
        }
    }

    fn unposted(&self) -> [&T::Queue; 4] {
        let queues = &self.queues;

        [
            &queues.invalidations,
            &queues.tx_nocred,
            &queues.tx_rsrvd,
            &queues.tx_queue,
        ]
    }

    /// How many messages wait to be posted.
    pub fn queued(&self) -> usize {
        self.unposted().iter().map(|queue| queue.len()).sum()
    }

    /// Whether a request is queued that lacks nothing but a credit or room in the send queue.
    pub fn has_requests(&self) -> bool {
        !self.queues.tx_queue.is_empty()
    }

    /// Whether a request waits for the peer to return credits.
    pub fn is_stalled(&self) -> bool {
        self.has_requests() && self.credits.is_starved()
    }

    /// How many messages await their answers.
    pub fn awaiting(&self) -> u16 {
        self.replies.count()
    }

    /// Its credits.
    pub fn credits(&self) -> &CreditState {
        &self.credits
    }

    /// The credits that each side started with.
    pub fn depth(&self) -> u16 {
        self.depth
    }

    /// The most receive buffers that a peer within its credits can fill.
    pub fn receive_buffers(&self) -> usize {
        credits::receive_buffers(self.header.version, self.depth) as usize
    }

    /// Whether a DONE is to invalidate the peer's key.
    pub fn invalidates(&self) -> bool {
        self.features.invalidates()
    }

    /// Whether the peer has announced all of `flags`.
    pub fn peer_says(&self, flags: Flags) -> bool {
        self.features.peer_says(flags)
    }
}
