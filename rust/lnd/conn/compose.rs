// SPDX-License-Identifier: GPL-2.0

//! Making a message, and then work requests, of a tx.

use super::super::{
    fifo::Boxed,
    stats::Counters,
    tx::{MrEntry, Packed, Tx, TxOp, Writes},
    Upper,
};
use crate::{
    os::trace,
    proto::wire::{Body, Cookie, Descriptor, Frag, Frags, Kind, MsgHeader, Notice},
    rdma::{Remote, SendBuffer, Source, WrBuilder},
};
use kernel::prelude::*;

/// Writes the message of `tx` to its buffer. `cookie` is that of the exchange that it opens.
pub(super) fn encode<U: Upper>(
    tx: &mut Tx<U>,
    msg_header: &MsgHeader,
    cookie: Option<Cookie>,
    notice: Option<Notice>,
) -> Option<()> {
    let len = tx.len();
    let remote_desc = tx.mr.as_ref().and_then(|mr| mr.remote_desc());
    let remote_desc = remote_desc.unwrap_or_default();
    let frags = remote_desc.ranges.map(|(addr, len)| Frag { addr, len });
    let memory = Descriptor {
        key: remote_desc.key,
        frags: Frags::Local(frags.split(|frag| frag.len == 0).next()?),
    };

    let (bytes, own) = (tx.buffer.bytes_mut(), cookie.unwrap_or_default());
    let body = match &tx.op {
        TxOp::Noop => Body::Noop(notice),
        TxOp::Immediate(lnet) => Body::Immediate(lnet, &[]),
        TxOp::PutReq(lnet) => Body::PutReq(lnet, own),
        TxOp::GetReq(lnet) => Body::GetReq(lnet, own, memory),
        TxOp::PutAck(source) => Body::PutAck {
            source: *source,
            sink: own,
            memory,
        },
        TxOp::End(Kind::PutNak, end, _) => Body::PutNak(*end),
        TxOp::End(Kind::PutDone, end, _) => Body::PutDone(*end),
        TxOp::End(Kind::GetDone, end, _) => Body::GetDone(*end),
        TxOp::End(..) | TxOp::Invalidate | TxOp::Idle => return None,
    };
    let size = match body {
        Body::Immediate(lnet, _) => msg_header.encode_around(bytes, lnet, len),
        _ => msg_header.encode(bytes, &body),
    }?;

    tx.packed = Some(Packed {
        kind: body.kind(),
        cookie,
        size,
    });
    Some(())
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

/// Adds the requests of `tx`: the registrations and writes of it and its bundled messages, and then
/// one send with all their messages. A tx that is not sealed has no send.
pub(super) fn build<'a, U: Upper>(
    tx: &'a mut Tx<U>,
    requests: &mut WrBuilder<'_, 'a>,
    mut context: PostContext<'_>,
) -> Result {
    let len = tx.len();
    let (buffer, op, size) = (&mut tx.buffer, &mut tx.op, tx.packed.map(|it| it.size));
    let count = context.prepare::<U>(op, &mut tx.mr, buffer, requests)?;

    context.trace(op, count + u32::from(size.is_some()), len);
    let Some(mut size) = size else {
        return Ok(());
    };

    for member in tx.bundled.items_mut() {
        let (len, message) = (member.len(), ..member.size());
        let count =
            context.prepare::<U>(&mut member.op, &mut member.mr, &member.buffer, requests)?;
        let message = member.buffer.bytes().get(message).ok_or(EMSGSIZE)?;
        let place = buffer.bytes_mut().get_mut(size..size + message.len());

        place.ok_or(EMSGSIZE)?.copy_from_slice(message);
        size += message.len();
        context.trace(&member.op, count, len);
    }

    // A send can invalidate one key. The peer kills those of the bundled messages itself.
    let key = match op {
        TxOp::End(_, _, Some(writes)) if context.invalidates => Some(writes.key),
        _ => None,
    };
    requests.send(buffer, size, key)
}

impl PostContext<'_> {
    fn trace(&self, op: &TxOp, requests: u32, len: usize) {
        trace::post(self.conn, self.id, requests, len as u32, op.name());
    }

    /// Adds what `op` needs besides a send. Returns how many requests that is.
    fn prepare<'a, U: Upper>(
        &mut self,
        op: &mut TxOp,
        mr: &'a mut Option<Boxed<MrEntry<U>>>,
        buffer: &SendBuffer,
        requests: &mut WrBuilder<'_, 'a>,
    ) -> Result<u32> {
        let mr = mr.as_mut().ok_or(EINVAL);

        match op {
            TxOp::GetReq(_) | TxOp::PutAck(_) => {
                let mr = mr?;
                let bounces = mr
                    .remote_desc()
                    .is_some_and(|remote_desc| remote_desc.ranges[1].1 > 0);

                self.counters.registrations += 1;
                self.counters.bounces += u64::from(bounces);
                requests.register(mr)
            }
            TxOp::End(_, _, Some(writes)) if writes.scatter.left() > 0 => {
                let source = mr?.source().ok_or(EINVAL)?;
                let count = write(requests, source, &writes.sink(buffer), writes)?;

                self.counters.rdma_writes += u64::from(count);
                Ok(count)
            }
            TxOp::Invalidate => {
                self.counters.local_invalidations += 1;
                requests.invalidate(mr?).map(|()| 1)
            }
            _ => Ok(0),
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
