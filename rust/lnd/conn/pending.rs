// SPDX-License-Identifier: GPL-2.0

//! A message on its way from the upper layer to a connection's queue: getting pool entries, and
//! filling them in.

use super::{Conn, ConnOwner, ConnRef, Message, RxBox, TxBox};
use crate::{
    lnd::{
        fifo::Boxed,
        ni::Ni,
        pool::{Entry, Pool, Resume, Waiter},
        tx::{MrEntry, Tx},
    },
    os::{task, time::Time},
    proto::{
        credits::Release,
        engine::TxOp,
        errno,
        health::{Cause, Failure, Outcome, Stage},
        pool::Class,
        transfer::TransferMode,
        wire::{self, Body, Kind, LnetHeader, PAYLOAD_OFFSET},
    },
    rdma::{Memory, RecvBuffer},
};
use kernel::{prelude::*, sync::Arc};

enum Purpose<O: ConnOwner> {
    Send(LnetHeader, TransferMode),
    /// To answer the request in this buffer. If no RDMA follows, a PUT_NAK has this status.
    Answer(RxBox<O>, i32),
}

/// Something to send that has no tx yet. It must be run, or failed.
pub(crate) struct PendingSend<O: ConnOwner> {
    purpose: Purpose<O>,
    /// `None` in an answer for which the upper layer wants nothing.
    message: Option<Message<O>>,
    /// Taken before the tx, and kept while waiting for that. No holder of a tx waits for one.
    mr: Option<Boxed<MrEntry<Message<O>>>>,
    /// When the upper layer handed it over.
    born: Time,
    /// When its present deadline began to run.
    pub(in crate::lnd) since: Time,
}

impl<O: ConnOwner> PendingSend<O> {
    fn new(purpose: Purpose<O>, message: Option<Message<O>>) -> Self {
        let now = Time::now();

        Self {
            purpose,
            message,
            mr: None,
            born: now,
            since: now,
        }
    }

    pub(in crate::lnd) fn send(
        header: &LnetHeader,
        mode: TransferMode,
        message: Message<O>,
    ) -> Self {
        Self::new(Purpose::Send(*header, mode), Some(message))
    }

    /// A send that the upper layer made at `born`, taken out of its tx again.
    pub(super) fn resend(
        header: LnetHeader,
        mode: TransferMode,
        message: Option<Message<O>>,
        born: Time,
    ) -> Self {
        Self {
            born,
            ..Self::new(Purpose::Send(header, mode), message)
        }
    }

    pub(super) fn answer(request: RxBox<O>, message: Option<Message<O>>) -> Self {
        Self::new(Purpose::Answer(request, 0), message)
    }

    /// The answer to an EAGER_REQ whose payload has been copied, with this `outcome`.
    pub(super) fn receipt(request: RxBox<O>, outcome: Outcome) -> Self {
        let status = outcome.map_or_else(|failure| failure.errno, |taken| taken as i32);

        Self::new(Purpose::Answer(request, status), None)
    }

    /// Gives it a fresh deadline, now that it has a connection or needs another.
    pub(in crate::lnd) fn restart(mut self) -> Self {
        self.since = Time::now();
        self
    }

    fn class(&self) -> Class {
        match self.purpose {
            Purpose::Send(..) => Class::Request,
            Purpose::Answer(..) => Class::Answer,
        }
    }

    fn needs_mr(&self) -> bool {
        match &self.purpose {
            Purpose::Send(_, mode) => *mode != TransferMode::Immediate,
            Purpose::Answer(..) => self
                .message
                .as_ref()
                .is_some_and(|message| message.span().len() > 0),
        }
    }

    /// Gives the message back to the upper layer. For a pending send that has not been run.
    pub(in crate::lnd) fn fail(self, interface: &Arc<O::Interface>, failure: Failure) {
        if let Some(message) = self.message {
            interface.finalize(message, Err(failure));
        }
    }

    /// Whether there is no point in waiting any longer. Takes no lock.
    fn is_hopeless(&self, conn: &Conn<O>, now: Time) -> bool {
        conn.is_closing() || now >= self.since.after(conn.interface().deadlines().message)
    }

    /// Finds another connection for a send that `conn`, which is closing for `cause`, never took.
    pub(super) fn reroute(self, conn: &Conn<O>, cause: Cause) {
        let interface = conn.interface();
        // Without a deadline, connections that keep closing could pass it on for ever.
        let in_time = Time::now() < self.born.after(interface.deadlines().message);
        let wanted = !matches!(cause, Cause::Shutdown | Cause::PeerDeleted);
        let failure = cause.failure(Stage::Queued);

        if in_time && wanted {
            conn.peer.reroute(self.restart(), failure);
        } else {
            self.fail(interface, failure);
        }
    }

    /// Fails a pending send that can't have its pool entries, unless another connection may do for
    /// it.
    fn give_up(mut self, conn: &Arc<Conn<O>>) {
        let cause = match conn.cause() {
            Some(cause) => cause,
            None if self.is_hopeless(conn, Time::now()) => {
                Cause::Timeout(Stage::Queued, conn.interface().timeout())
            }
            None => Cause::Local("waiting for a pool entry", errno::ENOMEM),
        };

        if let Some(mr) = self.mr.take() {
            conn.cpt.mrs.put(mr);
        }
        match self.class() {
            // Only so does the peer learn that no answer is coming.
            Class::Answer => conn.close(cause),
            Class::Request if conn.is_closing() => return self.reroute(conn, cause),
            Class::Request => {}
        }
        self.fail(conn.interface(), cause.failure(Stage::Queued));
    }

    /// Takes the entries that it needs and queues it on the connection, now or when there are some.
    /// May sleep.
    pub(in crate::lnd) fn run(mut self, conn_ref: ConnRef<O>) {
        task::might_sleep();
        if self.needs_mr() && self.mr.is_none() {
            self.mr = self.obtain(&conn_ref.cpt.mrs, &conn_ref);
            if self.mr.is_none() {
                return conn_ref.cpt.mrs.clone().defer(Deferred(self, conn_ref));
            }
        }
        match self.obtain(&conn_ref.cpt.txs, &conn_ref) {
            Some(tx) => self.run_in(tx, conn_ref),
            None => conn_ref.cpt.txs.clone().defer(Deferred(self, conn_ref)),
        }
    }

    fn obtain<E: Entry>(&self, pool: &Arc<Pool<E, Deferred<O>>>, conn: &Conn<O>) -> Option<Boxed<E>>
    where
        Deferred<O>: Resume<E>,
    {
        if let Some(entry) = pool.take(self.class()) {
            return Some(entry);
        }
        // A work item may be the one whose completions would free an entry.
        if self.class() == Class::Answer || task::is_work_item() {
            return None;
        }
        pool.wait(|| self.is_hopeless(conn, Time::now()))
    }

    fn run_in(self, mut tx: TxBox<O>, conn: ConnRef<O>) {
        (tx.message, tx.mr, tx.state.since) = (self.message, self.mr, self.since);

        match self.purpose {
            Purpose::Send(header, mode) => match load_request(&conn, &mut tx, header, mode) {
                Ok(()) => {
                    tx.born = Some(self.born);
                    conn.enqueue(tx, None);
                }
                Err(error) => {
                    tx.state.status = Err(Failure::local(error.to_errno()));
                    conn.finish(tx);
                }
            },
            Purpose::Answer(request, status) => {
                let release = load_answer(&mut tx, &request.buffer, status);

                conn.enqueue(tx, Some((request, release)));
            }
        }
    }
}

/// A pending send in the backlog of a pool.
pub(crate) struct Deferred<O: ConnOwner>(PendingSend<O>, ConnRef<O>);

impl<O: ConnOwner> Waiter for Deferred<O> {
    fn class(&self) -> Class {
        self.0.class()
    }

    fn is_hopeless(&self, now: Time) -> bool {
        self.0.is_hopeless(&self.1, now)
    }

    fn give_up(self) {
        self.0.give_up(&self.1);
    }
}

impl<O: ConnOwner> Resume<MrEntry<Message<O>>> for Deferred<O> {
    fn resume(mut self, mr: Boxed<MrEntry<Message<O>>>) {
        self.0.mr = Some(mr);
        self.0.run(self.1);
    }
}

impl<O: ConnOwner> Resume<Tx<Message<O>>> for Deferred<O> {
    fn resume(self, tx: TxBox<O>) {
        self.0.run_in(tx, self.1);
    }
}

fn load_request<O: ConnOwner>(
    conn: &Conn<O>,
    tx: &mut Tx<Message<O>>,
    header: LnetHeader,
    mode: TransferMode,
) -> Result {
    let len = tx.len();

    tx.state.status = Ok(len);
    tx.header = header;
    tx.state.op = match mode {
        TransferMode::Immediate => {
            let payload = tx
                .buffer
                .bytes_mut()
                .get_mut(PAYLOAD_OFFSET..PAYLOAD_OFFSET + len);

            tx.message
                .as_ref()
                .ok_or(EINVAL)?
                .span()
                .read(payload.ok_or(EMSGSIZE)?)?;
            TxOp::Immediate
        }
        TransferMode::Put => match conn.load_eager(tx) {
            Some(op) => op,
            None => tx.map_source().map(|()| TxOp::PutReq)?,
        },
        TransferMode::Get => tx.map_sink().map(|()| TxOp::GetReq)?,
    };
    Ok(())
}

/// Makes `tx` the answer to `request`. A failure on our side is an answer too, with its number.
fn load_answer<M: Memory>(tx: &mut Tx<M>, request: &RecvBuffer, status: i32) -> Release {
    let (len, matched) = (tx.len(), tx.message.is_some());

    tx.state.status = Ok(len);
    match wire::Message::parse(request.bytes()).map(|message| message.body) {
        Ok(Body::GetReq(_, cookie, sink)) if matched => {
            let mapped = if len > 0 { tx.map_source() } else { Ok(()) };

            match mapped {
                Ok(()) => tx.write_then(Kind::GetDone, cookie, &sink, len),
                Err(error) => tx.refuse(Kind::GetDone, cookie, error.to_errno()),
            }
        }
        Ok(Body::GetReq(_, cookie, _)) => tx.refuse(Kind::GetDone, cookie, errno::ENODATA),
        Ok(Body::PutReq(_, cookie) | Body::EagerReq(_, cookie, _)) if len == 0 => {
            tx.refuse(Kind::PutNak, cookie, status)
        }
        Ok(Body::PutReq(_, cookie) | Body::EagerReq(_, cookie, _)) => match tx.map_sink() {
            Ok(()) => {
                tx.state.op = TxOp::PutAck(cookie);
                return Release::Accepted;
            }
            Err(error) => tx.refuse(Kind::PutNak, cookie, error.to_errno()),
        },
        // It was parsed as one of those on arrival. An idle tx is failed, not sent.
        _ => tx.state.op = TxOp::Idle,
    }
    Release::Request
}
