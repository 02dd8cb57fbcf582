// SPDX-License-Identifier: GPL-2.0

//! A message on its way from the upper layer to a connection's queue: getting pool entries, and
//! filling them in.

use super::{
    conn::{Conn, ConnRef},
    fifo::Boxed,
    incoming::Rx,
    pool::{Entry, Pool},
    tx::{MrEntry, Tx, TxOp},
    Interface, Outgoing, Upper,
};
use crate::{
    os::{task, time::Time},
    proto::{
        credits::Release,
        errno,
        health::{Cause, Failure, Stage},
        pool::Class,
        transfer::TransferMode,
        wire::{Body, Kind, LnetHeader, Message, PAYLOAD_OFFSET},
    },
    rdma::Memory,
};
use kernel::{prelude::*, sync::Arc};

enum Purpose<U: Upper> {
    Send(LnetHeader, TransferMode),
    /// To answer the PUT_REQ or GET_REQ in this buffer.
    Answer(Boxed<Rx<U>>),
}

/// Something to send that has no tx yet. It must be run, or failed.
pub(super) struct PendingSend<U: Upper> {
    purpose: Purpose<U>,
    /// `None` in an answer for which the upper layer wants nothing.
    message: Option<U::Message>,
    /// Taken before the tx, and kept while waiting for that. No holder of a tx waits for one.
    mr: Option<Boxed<MrEntry<U>>>,
    /// When the upper layer handed it over.
    born: Time,
    /// When its present deadline began to run.
    pub(super) since: Time,
}

impl<U: Upper> PendingSend<U> {
    fn new(purpose: Purpose<U>, message: Option<U::Message>) -> Self {
        let now = Time::now();

        Self {
            purpose,
            message,
            mr: None,
            born: now,
            since: now,
        }
    }

    pub(super) fn send(outgoing: Outgoing<U>) -> Self {
        Self::new(
            Purpose::Send(outgoing.header, outgoing.mode),
            Some(outgoing.message),
        )
    }

    /// A send that the upper layer made at `born`, taken out of its tx again.
    pub(super) fn resend(
        header: LnetHeader,
        mode: TransferMode,
        message: Option<U::Message>,
        born: Time,
    ) -> Self {
        Self {
            born,
            ..Self::new(Purpose::Send(header, mode), message)
        }
    }

    pub(super) fn answer(request: Boxed<Rx<U>>, message: Option<U::Message>) -> Self {
        Self::new(Purpose::Answer(request), message)
    }

    /// Gives it a fresh deadline, now that it has a connection or needs another.
    pub(super) fn restart(mut self) -> Self {
        self.since = Time::now();
        self
    }

    pub(super) fn class(&self) -> Class {
        match self.purpose {
            Purpose::Send(..) => Class::Request,
            Purpose::Answer(_) => Class::Answer,
        }
    }

    fn needs_mr(&self) -> bool {
        match &self.purpose {
            Purpose::Send(_, mode) => *mode != TransferMode::Immediate,
            Purpose::Answer(_) => self
                .message
                .as_ref()
                .is_some_and(|message| message.span().len() > 0),
        }
    }

    /// Gives the message back to the upper layer. For a pending send that has not been run.
    pub(super) fn fail(self, interface: &Arc<Interface<U>>, failure: Failure) {
        if let Some(message) = self.message {
            U::finalize(interface, message, Err(failure));
        }
    }

    /// Whether there is no point in waiting any longer. Takes no lock.
    pub(super) fn is_hopeless(&self, conn: &Conn<U>, now: Time) -> bool {
        conn.is_closing() || now >= self.since.after(conn.interface().deadlines().message)
    }

    /// Finds another connection for a send that `conn`, which is closing for `cause`, never took.
    pub(super) fn reroute(self, conn: &Conn<U>, cause: Cause) {
        let interface = conn.interface();
        // Without a deadline, connections that keep closing could pass it on for ever.
        let in_time = Time::now() < self.born.after(interface.deadlines().message);
        let wanted = !matches!(cause, Cause::Shutdown | Cause::PeerDeleted);

        match (in_time && wanted).then(|| interface.peer(conn.peer.nid)) {
            Some(Ok(peer)) => peer.send(self.restart()),
            _ => self.fail(interface, cause.failure(Stage::Queued)),
        }
    }

    /// Fails a pending send that can't have its pool entries, unless another connection may do for
    /// it.
    pub(super) fn give_up(mut self, conn: &Arc<Conn<U>>) {
        let cause = conn
            .cause()
            .unwrap_or(match self.is_hopeless(conn, Time::now()) {
                true => Cause::Timeout(Stage::Queued, conn.interface().timeout()),
                false => Cause::Local("waiting for a pool entry", errno::ENOMEM),
            });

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
    pub(super) fn run(mut self, conn_ref: ConnRef<U>) {
        if self.needs_mr() && self.mr.is_none() {
            self.mr = self.obtain(&conn_ref.cpt.mrs, &conn_ref);
            if self.mr.is_none() {
                return conn_ref.cpt.mrs.clone().defer(self, conn_ref);
            }
        }
        match self.obtain(&conn_ref.cpt.txs, &conn_ref) {
            Some(tx) => self.run_in(tx, conn_ref),
            None => conn_ref.cpt.txs.clone().defer(self, conn_ref),
        }
    }

    fn obtain<E: Entry<U>>(&self, pool: &Arc<Pool<U, E>>, conn: &Conn<U>) -> Option<Boxed<E>> {
        // A work item may be the one whose completions would free an entry.
        let may_sleep = || self.class() == Class::Request && !task::is_work_item();

        pool.take(self.class())
            .or_else(|| may_sleep().then(|| pool.wait(|| self.is_hopeless(conn, Time::now())))?)
    }

    pub(super) fn run_with(mut self, mr: Boxed<MrEntry<U>>, conn_ref: ConnRef<U>) {
        self.mr = Some(mr);
        self.run(conn_ref);
    }

    pub(super) fn run_in(self, mut tx: Boxed<Tx<U>>, conn: ConnRef<U>) {
        (tx.message, tx.mr, tx.since) = (self.message, self.mr, self.since);

        match self.purpose {
            Purpose::Send(header, mode) => match load_request(&mut tx, header, mode) {
                Ok(()) => {
                    tx.born = Some(self.born);
                    conn.enqueue(tx, None);
                }
                Err(error) => {
                    tx.status = Err(Failure::local(error.to_errno()));
                    conn.finish(tx);
                }
            },
            Purpose::Answer(request) => {
                let release = load_answer(&mut tx, &request);

                conn.enqueue(tx, Some((request, release)));
            }
        }
    }
}

fn load_request<U: Upper>(tx: &mut Tx<U>, header: LnetHeader, mode: TransferMode) -> Result {
    let len = tx.len();

    tx.status = Ok(len);
    tx.op = match mode {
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
            TxOp::Immediate(header)
        }
        TransferMode::Put => tx.map_source().map(|()| TxOp::PutReq(header))?,
        TransferMode::Get => tx.map_sink().map(|()| TxOp::GetReq(header))?,
    };
    Ok(())
}

/// Makes `tx` the answer to `request`. A failure on our side is an answer too, with its number.
fn load_answer<U: Upper>(tx: &mut Tx<U>, request: &Rx<U>) -> Release {
    let (len, matched) = (tx.len(), tx.message.is_some());

    tx.status = Ok(len);
    match Message::parse(request.buffer.bytes()).map(|message| message.body) {
        Ok(Body::GetReq(_, cookie, sink)) if matched => {
            let mapped = (len > 0).then(|| tx.map_source()).unwrap_or(Ok(()));

            match mapped {
                Ok(()) => tx.write_then(Kind::GetDone, cookie, &sink, len),
                Err(error) => tx.refuse(Kind::GetDone, cookie, error.to_errno()),
            }
        }
        Ok(Body::GetReq(_, cookie, _)) => tx.refuse(Kind::GetDone, cookie, errno::ENODATA),
        Ok(Body::PutReq(_, cookie)) if len == 0 => tx.refuse(Kind::PutNak, cookie, 0),
        Ok(Body::PutReq(_, cookie)) => match tx.map_sink() {
            Ok(()) => {
                tx.op = TxOp::PutAck(cookie);
                return Release::Accepted;
            }
            Err(error) => tx.refuse(Kind::PutNak, cookie, error.to_errno()),
        },
        // It was parsed as one of the two on arrival. An idle tx is failed, not sent.
        _ => tx.op = TxOp::Idle,
    }
    Release::Request
}
