// SPDX-License-Identifier: GPL-2.0

//! Connections.
//!
//! A [`Conn`] owns a CM id, a queue pair and the [engine](crate::proto::engine) that decides what
//! to post. It takes descriptors and a completion queue from its CPU partition, and knows its peer
//! only as a [`ConnOwner`].
//!
//! The data path is a [`Channel`] under one spinlock, `state`, which any thread may take. All that
//! sleeps (the handshake, deadlines and teardown) is done by one work item, under `control`. Event
//! handlers only leave a note for it. So the CM id has a single user, and any context may ask for a
//! close.

mod bundle;
mod channel;
mod compose;
mod eager;
mod incoming;
mod pending;
mod post;
mod qp;
mod receive;
mod setup;
mod teardown;
mod timers;

use self::{channel::Channel, pending::Deferred};
use super::{
    cpt::{Cpt, CptUser, HcaResources},
    fifo::{Boxed, Fifo, Queue},
    hca::Hca,
    ni::{Context, Ni},
    rx::Rx,
    stats::Counters,
    tx::Tx,
};
use crate::{
    os::{
        mem::{self, NoIo},
        params, task,
        time::Time,
        trace,
        wait::UseGuard,
        work::{self, Task, WorkQueue},
    },
    proto::{
        checksum::Form,
        cm::{Event, State as Phase},
        credits::Release,
        handshake::{ConnConfig, LocalReject},
        health::{Cause, Failure, Stage},
        nid::Nid,
        peer::{RemoteReject, Role},
        wire::LnetHeader,
    },
    rdma::Id,
};
use core::ops::Deref;
use kernel::{
    impl_has_delayed_work, new_delayed_work, new_mutex, new_spinlock,
    prelude::*,
    sync::{
        atomic::{Acquire, Atomic, Full, Relaxed},
        Arc, Mutex, SpinLock,
    },
    workqueue::{DelayedWork, WorkItem},
};

pub(super) use channel::Gauges;
pub(crate) use incoming::Incoming;
pub(crate) use pending::PendingSend;

/// The peer that a connection belongs to. It is called with no spinlock held.
pub(crate) trait ConnOwner: Send + Sync + Sized + 'static {
    type Interface: Ni;

    fn nid(&self) -> Nid;

    fn interface(&self) -> &Arc<Self::Interface>;

    /// Gives a request to the upper layer. An error number closes the connection.
    fn parse(&self, header: &LnetHeader, incoming: Incoming<Self>) -> Result<(), i32>;

    /// Finds another connection for `send`, or fails it with `failure`.
    fn reroute(&self, send: PendingSend<Self>, failure: Failure);

    /// The handshake of `conn` has ended with `config`.
    fn established(self: &Arc<Self>, conn: &Conn<Self>, config: ConnConfig);

    /// Puts no more messages on `conn`. Never sleeps.
    fn unlink(self: &Arc<Self>, conn: &Conn<Self>);

    /// `conn`, which made `offer` or was granted it, is closing. Returns whether it is retried.
    fn closing(
        self: &Arc<Self>,
        conn: &Conn<Self>,
        offer: &ConnConfig,
        cause: Cause,
        last_alive: Option<Time>,
    ) -> bool;

    /// `conn` has released everything.
    fn closed(self: &Arc<Self>, conn: &Conn<Self>);
}

type Message<O> = <<O as ConnOwner>::Interface as Ni>::Message;
type TxBox<O> = Boxed<Tx<Message<O>>>;
type RxBox<O> = Boxed<Rx<Conn<O>>>;

/// The checksum that a message gets now.
fn checksum() -> Option<Form> {
    if params::cksum() == 0 {
        None
    } else if params::char_is_signed() {
        Some(Form::Signed)
    } else {
        Some(Form::Unsigned)
    }
}

/// What the CM's handler learned with an event.
#[derive(Clone, Copy)]
enum Reply {
    Ack(Result<ConnConfig, LocalReject>),
    Rejected(RemoteReject),
}

struct State<O: ConnOwner> {
    phase: Phase,
    /// What was offered, and from establishment on what was granted.
    config: ConnConfig,
    /// The first reason to close. Set along with [`Phase::Closing`].
    cause: Option<Cause>,
    /// Whether the work item may start, and the id of an adopted request for it to take.
    begun: bool,
    adopted: Option<Id>,
    reply: Option<Reply>,
    /// Boxed, since moving it would take much of the stack.
    channel: Option<KBox<Channel<O>>>,
}

impl<O: ConnOwner> Unpin for State<O> {}

impl<O: ConnOwner> State<O> {
    fn root_cause(&self, seen: Cause) -> Cause {
        self.channel
            .as_ref()
            .map_or(seen, |it| it.qp.root_cause(seen))
    }
}

/// What only the work item uses.
struct Control {
    id: Option<Id>,
    /// `None` once the connection has released everything.
    hca_ref: Option<HcaRef>,
    /// Counts a passive handshake until it ends.
    handshake: Option<UseGuard>,
    /// Whether the first step has been taken.
    launched: bool,
    /// Whether the peer may have been told of the queue pair.
    announced: bool,
    /// Until when the CM's answer to a notice of early traffic is waited for.
    confirm_by: Option<Time>,
    /// For the handshake, or for the flush.
    deadline: Time,
    progress: teardown::Progress,
}

impl Unpin for Control {}

/// A connection's hold on its device.
struct HcaRef {
    hca: Arc<Hca>,
    _guard: UseGuard,
}

#[pin_data]
pub(crate) struct Conn<O: ConnOwner> {
    /// Unique, and larger for a later connection.
    pub(super) id: u64,
    pub(super) role: Role,
    pub(super) peer: Arc<O>,
    pub(super) cpt: Arc<Cpt<Self>>,
    _living: UseGuard,
    created: Time,
    /// The depth that the interface wanted then. It is renewed when that changes.
    wanted_depth: u16,
    /// The [`Event`]s that the work item has yet to handle.
    events: Atomic<u32>,
    /// Whether the queue pair will take no more from a shared receive queue.
    last_receive: Atomic<bool>,
    /// Whether the phase has reached [`Phase::Closing`], for those who can't take the lock.
    closing: Atomic<bool>,
    refs: Atomic<u32>,
    /// The engine's, for senders that have yet to take the lock.
    eager_size: Atomic<usize>,
    #[pin]
    control: Mutex<Control>,
    #[pin]
    state: SpinLock<State<O>>,
    #[pin]
    work: DelayedWork<Self>,
}

impl_has_delayed_work! {
    impl{O: ConnOwner} HasDelayedWork<Self> for Conn<O> { self.work }
}

impl<O: ConnOwner> CptUser for Conn<O> {
    type Message = Message<O>;
    type Waiter = Deferred<O>;
}

/// A reference to a connection that a pending send is on its way to. The connection is not drained
/// while there is one.
pub(crate) struct ConnRef<O: ConnOwner>(Arc<Conn<O>>);

impl<O: ConnOwner> ConnRef<O> {
    pub(super) fn new(conn: &Arc<Conn<O>>) -> Self {
        conn.refs.add(1, Relaxed);
        Self(conn.clone())
    }
}

impl<O: ConnOwner> Deref for ConnRef<O> {
    type Target = Arc<Conn<O>>;

    fn deref(&self) -> &Arc<Conn<O>> {
        &self.0
    }
}

impl<O: ConnOwner> Drop for ConnRef<O> {
    fn drop(&mut self) {
        self.refs.fetch_sub(1, Full);
    }
}

/// A connection at one moment.
pub(super) struct Summary {
    pub(super) phase: Phase,
    pub(super) config: ConnConfig,
    pub(super) created: Time,
    pub(super) gauges: Gauges,
    pub(super) traffic: Counters,
}

impl<O: ConnOwner> Conn<O> {
    /// A connection that does nothing until it is [begun](Self::begin).
    pub(super) fn new(
        peer: &Arc<O>,
        resources: &HcaResources<Self>,
        role: Role,
        config: ConnConfig,
    ) -> Result<Arc<Self>> {
        static NEXT_ID: Atomic<u64> = Atomic::new(1);

        let (interface, now) = (peer.interface(), Time::now());
        let context = interface.context();
        let (cpt, guard) = resources.enter(interface.cpt_of(peer.nid()))?;
        let control = Control {
            id: None,
            hca_ref: Some(HcaRef {
                hca: resources.hca.clone(),
                _guard: guard,
            }),
            handshake: (role == Role::Passive).then(|| context.handshakes.guard()),
            launched: false,
            announced: false,
            confirm_by: None,
            deadline: now.after(interface.deadlines().connection),
            progress: teardown::Progress::Open,
        };
        let phase = match role {
            Role::Active => Phase::ResolvingAddr,
            Role::Passive => Phase::Accepting,
        };

        mem::arc(pin_init!(Self {
            id: NEXT_ID.fetch_add(1, Relaxed),
            role,
            peer: peer.clone(),
            cpt,
            _living: context.conns.guard(),
            created: now,
            wanted_depth: context.wanted_depth(),
            events: Atomic::new(0),
            last_receive: Atomic::new(false),
            closing: Atomic::new(false),
            refs: Atomic::new(0),
            eager_size: Atomic::new(0),
            control <- new_mutex!(control),
            state <- new_spinlock!(State {
                phase,
                config,
                cause: None,
                begun: false,
                adopted: None,
                reply: None,
                channel: None,
            }),
            work <- new_delayed_work!("Conn::work"),
        }))
    }

    /// Lets the work item start, once the peer lists the connection. A passive one brings its id.
    pub(super) fn begin(self: &Arc<Self>, adopted: Option<Id>) {
        let mut state = self.state.lock();

        self.trace_phase(&state);
        (state.begun, state.adopted) = (true, adopted);
        drop(state);
        self.wake();
    }

    fn interface(&self) -> &Arc<O::Interface> {
        self.peer.interface()
    }

    fn context(&self) -> &Context {
        self.interface().context()
    }

    /// Has the work item run soon. Any context may call this.
    pub(super) fn wake(self: &Arc<Self>) {
        work::kick(self);
    }

    /// Leaves `event` for the work item. Any context may call this.
    fn signal(self: &Arc<Self>, event: Event) {
        let mut pending = self.events.load(Relaxed);

        trace::cm_event(self.id, self.peer.nid(), format_args!("{event:?}"));
        while let Err(changed) = self.events.cmpxchg(pending, pending | event.bit(), Full) {
            pending = changed;
        }
        self.wake();
    }

    pub(super) fn is_closing(&self) -> bool {
        self.closing.load(Acquire)
    }

    /// Why it is closing, if it is.
    fn cause(&self) -> Option<Cause> {
        self.state.lock().cause
    }

    /// Moves on to `phase`, unless it is past that.
    fn enter(&self, state: &mut State<O>, phase: Phase) {
        if phase > state.phase {
            state.phase = phase;
            self.trace_phase(state);
        }
    }

    fn trace_phase(&self, state: &State<O>) {
        let cause = state.cause.map_or("none", |cause| cause.name());

        trace::conn_state(self.id, self.peer.nid(), state.phase.name(), cause);
    }

    /// The part of [`Self::close`] that can't wait until the lock is dropped.
    fn start_close(&self, state: &mut State<O>, cause: Cause) {
        let cause = state.root_cause(cause);

        state.cause.get_or_insert(cause);
        self.closing.store(true, Relaxed);
        self.enter(state, Phase::Closing);
    }

    /// Closes the connection, unless that has begun. Never sleeps. Once this returns, no new
    /// message is put on it.
    pub(super) fn close(self: &Arc<Self>, cause: Cause) {
        self.start_close(&mut self.state.lock(), cause);
        self.peer.unlink(self);
        self.wake();
    }

    /// Runs `change` under the lock. Then posts what can be, unless it is plugged,
    /// and outside the lock finishes the messages that are over. An error closes the connection.
    fn update(self: &Arc<Self>, change: impl FnOnce(&mut State<O>) -> Result<(), Cause>) {
        let mut guard = self.state.lock();
        let state = &mut *guard;
        let mut result = change(state);
        let mut done = Fifo::default();
        let mut has_work = false;

        if let Some(channel) = &mut state.channel {
            if result.is_ok() && state.phase == Phase::Established {
                result = channel.post();
            }
            if channel.engine.has_done() {
                done = channel.take_done();
            }
            has_work = !channel.unrevoked.is_empty()
                || (state.phase == Phase::Closing && channel.qp.is_flushed());
        }
        if let Err(cause) = result {
            self.start_close(state, cause);
        }
        drop(guard);

        match result {
            Err(cause) => self.close(cause),
            Ok(()) if has_work => self.wake(),
            Ok(()) => {}
        }
        if !done.is_empty() {
            self.finish_all(done);
        }
    }

    #[inline(never)]
    fn finish_all(&self, txs: Fifo<Tx<Message<O>>>) {
        for tx in txs {
            self.finish(tx);
        }
    }

    /// Queues `tx`. If it is an answer, the buffer of its request goes back first. A message
    /// of the upper layer's that comes too late goes back to the peer, for another connection.
    fn enqueue(self: &Arc<Self>, tx: TxBox<O>, request: Option<(RxBox<O>, Release)>) {
        let mut refused = None;

        self.update(|state| match (&mut state.channel, state.cause) {
            (Some(channel), None) => {
                if let Some((rx, release)) = request {
                    channel.release(rx, release);
                }
                channel.gather(self, &tx);
                channel.engine.submit(tx)
            }
            (_, cause) => {
                refused = Some((tx, cause.unwrap_or(Cause::Shutdown)));
                Ok(())
            }
        });
        let Some((mut tx, cause)) = refused else {
            return;
        };

        tx.state.status = Err(cause.failure(Stage::Queued));
        match tx.request() {
            Some((mode, born)) => {
                let header = tx.header;
                let pending = PendingSend::resend(header, mode, self.recycle(tx), born);

                pending.reroute(self, cause);
            }
            None => self.finish(tx),
        }
    }

    /// Takes back a buffer that the upper layer has finished with.
    fn release(self: &Arc<Self>, rx: RxBox<O>, release: Release) {
        self.update(|state| {
            if let Some(channel) = &mut state.channel {
                channel.release(rx, release);
            }
            Ok(())
        });
    }

    /// Gives the entries of `tx` back, and returns its message. May sleep.
    fn recycle(&self, mut tx: TxBox<O>) -> Option<Message<O>> {
        task::might_sleep();

        let (message, mr) = tx.unload();

        if let Some(mr) = mr {
            self.cpt.mrs.put(mr);
        }
        for part in tx.parts.by_ref() {
            self.cpt.txs.put(part);
        }
        self.cpt.txs.put(tx);
        message
    }

    /// Gives the entries of `tx` back, and then its message, with its status. May sleep.
    fn finish(&self, tx: TxBox<O>) {
        let outcome = tx.state.status;

        if let Some(message) = self.recycle(tx) {
            self.interface().finalize(message, outcome);
        }
    }

    /// Finishes the messages whose MRs must be destroyed first. Only for the work item.
    #[inline(never)]
    fn revoke_keys(&self) {
        let mut state = self.state.lock();
        let unrevoked = state.channel.as_mut().map(|it| it.unrevoked.take_all());

        drop(state);
        self.finish_all(unrevoked.unwrap_or_default());
    }

    #[inline(never)]
    pub(super) fn summary(&self) -> Summary {
        let state = &mut *self.state.lock();
        let now = Time::now();
        let mut summary = Summary {
            phase: state.phase,
            config: state.config,
            created: self.created,
            gauges: Gauges::default(),
            traffic: Counters::default(),
        };

        if let Some(channel) = &mut state.channel {
            (summary.gauges, summary.traffic) = (channel.gauges(now), channel.traffic(now));
        }
        summary
    }

    /// The path MTU, if it is established.
    #[cfg(ko2iblnd_lnet)]
    pub(super) fn established_mtu(&self) -> Option<u32> {
        let state = self.state.lock();

        state
            .channel
            .as_ref()
            .filter(|_| state.phase == Phase::Established)
            .map(|channel| channel.mtu)
    }
}

impl<O: ConnOwner> WorkItem for Conn<O> {
    type Pointer = Arc<Self>;

    // The larger steps are never inlined, lest their frames add up in this one.
    fn run(this: Arc<Self>) {
        let _scope = NoIo::enter();
        let control = &mut *this.control.lock();
        let mut state = this.state.lock();

        if !state.begun {
            return;
        }
        control.id = control.id.take().or(state.adopted.take());
        drop(state);

        this.revoke_keys();
        let next = this
            .advance(control)
            .and_then(|()| this.check_timers(control))
            .unwrap_or_else(|cause| {
                this.close(cause);
                None
            });
        let next = match this.cause() {
            Some(cause) => this.tear_down(control, cause),
            None => next,
        };
        if let Some(next) = next {
            work::arm(&this, next);
        }
    }
}

impl<O: ConnOwner> Task for Conn<O> {
    fn queue(&self) -> &WorkQueue {
        &self.context().workqueues.conns
    }
}
