// SPDX-License-Identifier: GPL-2.0

//! Making a message, and then work requests, of a tx.

use crate::{
    lnd::{
        fifo::{Boxed, Fifo, Queue},
        rx::Rx,
        stats::Counters,
        tx::{MrEntry, Tx, Writes},
    },
    os::{time::Time, trace},
    proto::{
        eager,
        engine::{self, TxOp, TxState},
        replies::Slot,
        wire::{Body, Cookie, Descriptor, Frag, Frags, Kind, MsgHeader, Notice, MAX_MESSAGE},
    },
    rdma::{Memory, Remote, SendBuffer, Source, WrBuilder},
};
use kernel::prelude::*;

impl<M: Memory, C> engine::Tx<Boxed<Rx<C>>> for Boxed<Tx<M>> {
    type Time = Time;
    type Queue = Fifo<Tx<M>>;
    type Slots = KVVec<Slot<Self, Boxed<Rx<C>>>>;

    fn state(&self) -> &TxState<Time> {
        &self.state
    }

    fn state_mut(&mut self) -> &mut TxState<Time> {
        &mut self.state
    }

    fn data_len(&self) -> usize {
        self.len()
    }

    fn buffer_size(&self) -> usize {
        self.buffer.bytes().len()
    }

    fn encode(
        &mut self,
        header: &MsgHeader,
        cookie: Cookie,
        notice: Option<Notice>,
    ) -> Option<usize> {
        encode(self, header, cookie, notice)
    }

    fn bundle(&mut self, other: Self) {
        self.bundled.push(other);
    }

    fn unbundle(mut self) -> impl Iterator<Item = Self> {
        let mut all = self.bundled.take_all();

        all.push_front(self);
        all
    }

    fn write_put(&mut self, cookie: Cookie, sink: &Descriptor<'_>) {
        let wanted = usize::try_from(sink.frags.total()).unwrap_or(usize::MAX);

        // One that was to go eagerly is not mapped yet.
        match self.message.is_some().then(|| self.map_source()) {
            Some(Err(error)) => self.refuse(Kind::PutDone, cookie, error.to_errno()),
            _ => self.write_then(Kind::PutDone, cookie, sink, wanted),
        }
    }

    fn key_survives(&mut self, answer: &mut Boxed<Rx<C>>, trusted: bool) -> bool {
        let Some(mr) = self.mr.as_mut().filter(|mr| mr.is_open()) else {
            return false;
        };

        if !trusted {
            answer.buffer.forget_invalidated();
        }
        mr.observe(&mut answer.buffer);
        self.remotely_invalidated = !mr.is_open();
        !self.remotely_invalidated
    }
}

fn encode<M: Memory>(
    tx: &mut Tx<M>,
    header: &MsgHeader,
    cookie: Cookie,
    notice: Option<Notice>,
) -> Option<usize> {
    let len = tx.len();

    if tx.state.parts > 0 {
        let for_parts = MsgHeader {
            credits: 0,
            ..*header
        };

        for part in tx.parts.items_mut() {
            for_parts.encode_part(part.buffer.bytes_mut(), cookie)?;
        }
        let (kind, tail) = (tx.state.kind()?, eager::tail(len));
        return header.encode_eager(tx.buffer.bytes_mut(), kind, &tx.header, cookie, tail);
    }

    let remote_desc = tx.mr.as_ref().and_then(|mr| mr.remote_desc());
    let remote_desc = remote_desc.unwrap_or_default();
    let frags = remote_desc.ranges.map(|(addr, len)| Frag { addr, len });
    let memory = Descriptor {
        key: remote_desc.key,
        frags: Frags::Local(frags.split(|frag| frag.len == 0).next()?),
    };

    let body = match tx.state.op {
        TxOp::Noop => Body::Noop(notice),
        // Its payload is in the buffer already.
        TxOp::Immediate => return header.encode_around(tx.buffer.bytes_mut(), &tx.header, len),
        TxOp::PutReq => Body::PutReq(&tx.header, cookie),
        TxOp::GetReq => Body::GetReq(&tx.header, cookie, memory),
        TxOp::PutAck(source) => Body::PutAck {
            source,
            sink: cookie,
            memory,
        },
        TxOp::End(Kind::PutNak, end) => Body::PutNak(end),
        TxOp::End(Kind::PutDone, end) => Body::PutDone(end),
        TxOp::End(Kind::GetDone, end) => Body::GetDone(end),
        TxOp::End(..) | TxOp::Invalidate | TxOp::Idle => return None,
    };
    header.encode(tx.buffer.bytes_mut(), &body)
}

/// What the requests of one tx are built with.
pub(super) struct PostContext<'c> {
    /// The connection's id, and that of this post.
    pub(super) conn: u64,
    pub(super) id: u32,
    /// Whether a DONE is to invalidate the peer's key.
    pub(super) invalidates: bool,
    pub(super) counters: &'c mut Counters,
}

/// Adds the requests of `tx`: the registrations, writes and parts of it and of the messages bundled
/// with it, and then one send with all their messages. A tx that is not packed has no send.
pub(super) fn build<'a, M: Memory>(
    tx: &'a mut Tx<M>,
    requests: &mut WrBuilder<'_, 'a>,
    mut context: PostContext<'_>,
) -> Result {
    let (len, op, packed) = (tx.len(), tx.state.op, tx.state.packed);
    let count = match tx.state.parts {
        0 => context.prepare(op, &mut tx.writes, &mut tx.mr, &tx.buffer, requests)?,
        _ => context.send_parts(&mut tx.parts, requests)?,
    };

    context.trace(&tx.state, count + u32::from(packed.is_some()), len);
    let Some(mut size) = packed.map(|packed| packed.size) else {
        return Ok(());
    };

    for next in tx.bundled.items_mut() {
        let (len, op, packed) = (next.len(), next.state.op, next.state.packed.ok_or(EINVAL)?);
        let count = match next.state.parts {
            0 => context.prepare(op, &mut next.writes, &mut next.mr, &next.buffer, requests)?,
            _ => context.send_parts(&mut next.parts, requests)?,
        };
        let message = next.buffer.bytes().get(..packed.size).ok_or(EMSGSIZE)?;
        let place = tx.buffer.bytes_mut().get_mut(size..size + message.len());

        place.ok_or(EMSGSIZE)?.copy_from_slice(message);
        size += message.len();
        context.counters.bundled += 1;
        context.trace(&next.state, count, len);
    }

    // A send can invalidate one key. The peer kills those of the bundled messages itself.
    let key = tx.writes.filter(|_| context.invalidates).map(|it| it.key);
    requests.send(&tx.buffer, size, key)
}

impl PostContext<'_> {
    fn trace(&self, state: &TxState<Time>, requests: u32, len: usize) {
        trace::post(self.conn, self.id, requests, len as u32, state.name());
    }

    /// Adds a send for each of the `parts` of an eager transfer. Returns how many.
    fn send_parts<'a, M>(
        &mut self,
        parts: &'a mut Fifo<Tx<M>>,
        requests: &mut WrBuilder<'_, 'a>,
    ) -> Result<u32> {
        let count = parts.len() as u32;

        self.counters.eager += 1;
        for part in parts.items_mut() {
            requests.send(&part.buffer, MAX_MESSAGE, None)?;
        }
        Ok(count)
    }

    /// Adds what `op` needs besides a send. Returns how many requests that is.
    fn prepare<'a, M: Memory>(
        &mut self,
        op: TxOp,
        writes: &mut Option<Writes>,
        mr: &'a mut Option<Boxed<MrEntry<M>>>,
        buffer: &SendBuffer,
        requests: &mut WrBuilder<'_, 'a>,
    ) -> Result<u32> {
        let mr = mr.as_mut().ok_or(EINVAL);

        match (op, writes) {
            (TxOp::GetReq | TxOp::PutAck(_), _) => {
                let mr = mr?;

                self.counters.registrations += 1;
                self.counters.bounces += u64::from(mr.bounces());
                requests.register(mr)
            }
            (TxOp::End(..), Some(writes)) if writes.scatter.left() > 0 => {
                let source = mr?.source().ok_or(EINVAL)?;
                let count = write(requests, source, &writes.sink(buffer), writes)?;

                self.counters.rdma_writes += u64::from(count);
                Ok(count)
            }
            (TxOp::Invalidate, _) => {
                self.counters.local_invalidations += 1;
                requests.invalidate(mr?).map(|()| 1)
            }
            _ => {
                self.counters.noops_sent += u64::from(op == TxOp::Noop);
                Ok(0)
            }
        }
    }
}

/// Adds writes until all is written or there is no room. Returns how many.
fn write<'a>(
    requests: &mut WrBuilder<'_, 'a>,
    mut source: Source<'a>,
    sink: &Frags<'_>,
    writes: &mut Writes,
) -> Result<u32> {
    let mut count = 0;

    while writes.scatter.left() > 0 && requests.room() > 0 {
        let frag = writes.scatter.next(sink).ok_or(EINVAL)?;
        let to = Remote {
            addr: frag.addr,
            key: writes.key,
        };

        writes
            .scatter
            .advance(sink, requests.write(&mut source, to, frag.len)?);
        count += 1;
    }
    Ok(count)
}
