// SPDX-License-Identifier: GPL-2.0

//! The descriptor of a message being sent, which is the cookie of its work requests.
//!
//! A tx has one owner at a time: its pool, a queue, the send queue, the table of pending replies,
//! or another tx, whose bundle it is in or whose part it holds. It holds the upper layer's message,
//! so that can only be finalized once, by whoever finishes the tx.

use super::{
    fifo::{Boxed, Fifo},
    hca::AllocContext,
    pool::Entry,
    stats::Counters,
};
use crate::{
    os::{params, time::Time},
    proto::{
        codec::{Order, Writer},
        engine::{Instant, TxOp, TxState},
        errno,
        health::Failure,
        transfer::{Scatter, TransferMode},
        wire::{self, Completion, Cookie, Descriptor, Frag, Frags, Kind, LnetHeader},
    },
    rdma::{Costs, Memory, Region, SendBuffer},
};
use kernel::prelude::*;

/// Where in its buffer a tx keeps the peer's fragments: past any message that follows writes.
const FRAGS_AT: usize = 256;
const _: () = assert!(FRAGS_AT + wire::MAX_FRAGS as usize * Frag::SIZE <= wire::MAX_MESSAGE);

impl Instant for Time {
    fn after(self, millis: u64) -> Self {
        Time::after(self, millis)
    }
}

/// The writes that go before a DONE.
#[derive(Clone, Copy)]
pub(super) struct Writes {
    pub(super) key: u32,
    pub(super) frags: usize,
    pub(super) scatter: Scatter,
}

impl Writes {
    /// The peer's fragments, from the buffer of the tx.
    pub(super) fn sink<'a>(&self, buffer: &'a SendBuffer) -> Frags<'a> {
        let bytes = buffer
            .bytes()
            .get(FRAGS_AT..FRAGS_AT + self.frags * Frag::SIZE);

        Frags::Wire(bytes.unwrap_or_default(), Order::NATIVE)
    }
}

/// An MR, and the means to map the memory of a message `M` for the device.
pub(crate) type MrEntry<M> = Region<M>;

pub(crate) struct Tx<M> {
    pub(super) buffer: SendBuffer,
    pub(super) state: TxState<Time>,
    /// LNet's header, if it is a request.
    pub(super) header: LnetHeader,
    pub(super) writes: Option<Writes>,
    /// The upper layer's message, unless `mr` holds it.
    pub(super) message: Option<M>,
    pub(super) mr: Option<Boxed<MrEntry<M>>>,
    /// Whether the peer's answer invalidated its key.
    pub(super) remotely_invalidated: bool,
    /// The messages that follow it in the same send.
    pub(super) bundled: Fifo<Self>,
    /// Those whose buffers hold the parts of its payload. They are sent only if its state says so.
    pub(super) parts: Fifo<Self>,
    /// The number of its first posted request, which links its post to its completion in a trace.
    pub(super) post_id: u32,
    /// When the upper layer sent it, unless it is an answer.
    pub(super) born: Option<Time>,
}

impl<M: Memory> Tx<M> {
    /// A tx that is to post `op`, in messages of up to `size` bytes.
    pub(super) fn new(alloc: &AllocContext, op: TxOp, size: usize) -> Result<Self> {
        Ok(Self {
            buffer: SendBuffer::new(alloc.hca.device(), size, alloc.node)?,
            state: TxState::new(op),
            header: [0; wire::LNET_HEADER_SIZE],
            writes: None,
            message: None,
            mr: None,
            remotely_invalidated: false,
            bundled: Fifo::default(),
            parts: Fifo::default(),
            post_id: 0,
            born: None,
        })
    }

    /// If the upper layer sent it: how it travels, and when that was.
    pub(super) fn request(&self) -> Option<(TransferMode, Time)> {
        let mode = match self.state.op {
            TxOp::Immediate if self.state.parts == 0 => TransferMode::Immediate,
            TxOp::Immediate | TxOp::PutReq => TransferMode::Put,
            TxOp::GetReq => TransferMode::Get,
            _ => return None,
        };

        Some((mode, self.born?))
    }

    /// The length of the message's memory.
    pub(super) fn len(&self) -> usize {
        let mapped = self.mr.as_ref().and_then(|mr| mr.memory());

        self.message
            .as_ref()
            .or(mapped)
            .map_or(0, |message| message.span().len())
    }

    fn map(&mut self, map: impl FnOnce(&mut MrEntry<M>, M) -> Result<(), (Error, M)>) -> Result {
        let mr = self.mr.as_mut().ok_or(EINVAL)?;

        map(mr, self.message.take().ok_or(EINVAL)?).map_err(|(error, message)| {
            self.message = Some(message);
            error
        })
    }

    pub(super) fn map_source(&mut self) -> Result {
        self.map(Region::map_source)
    }

    pub(super) fn map_sink(&mut self) -> Result {
        self.map(Region::map_sink)
    }

    /// Ends the peer's exchange `cookie` with `status`, a length or an error, and no write.
    pub(super) fn refuse(&mut self, kind: Kind, cookie: Cookie, status: i32) {
        if status < 0 {
            self.state.status = Err(Failure::local(status));
        }
        self.state.op = TxOp::End(kind, Completion { cookie, status });
        self.writes = None;
    }

    /// Writes the first `len` bytes of the source to `sink`, and ends the peer's exchange `cookie`.
    pub(super) fn write_then(
        &mut self,
        kind: Kind,
        cookie: Cookie,
        sink: &Descriptor<'_>,
        len: usize,
    ) {
        let scatter = Scatter::new(&sink.frags, len).filter(|_| len <= self.len());
        let mut copy = Writer::new(self.buffer.bytes_mut(), Order::NATIVE);
        let copied = copy.skip(FRAGS_AT).is_some()
            && sink
                .frags
                .iter()
                .all(|frag| copy.u32(frag.len).and(copy.u64(frag.addr)).is_some());

        let (Some(scatter), Ok(status), true) = (scatter, i32::try_from(len), copied) else {
            return self.refuse(kind, cookie, errno::EPROTO);
        };
        let writes = Writes {
            key: sink.key,
            frags: sink.frags.count(),
            scatter,
        };

        self.state.status = Ok(len);
        self.state.op = TxOp::End(kind, Completion { cookie, status });
        self.writes = Some(writes);
    }

    /// The most work requests that it posts next.
    pub(super) fn work_requests(&self, costs: Costs) -> u32 {
        match (self.state.op, &self.writes, &self.mr) {
            (TxOp::GetReq | TxOp::PutAck(_), ..) => costs.registration + 1,
            // A write ends when its entries are used up, or at the end of a fragment.
            (TxOp::End(..), Some(writes), Some(mr)) if writes.scatter.left() > 0 => {
                mr.segments().checked_div(costs.sges).unwrap_or(0) + writes.frags as u32 + 1
            }
            _ => 1 + u32::from(self.state.parts),
        }
    }

    /// Whether it has a sink that a peer may be able to write to.
    pub(super) fn is_open(&self) -> bool {
        self.mr.as_ref().is_some_and(|mr| mr.is_open())
    }

    /// Counts it, as it is over `now`.
    pub(super) fn count_in(&self, traffic: &mut Counters, now: Time) {
        let mapped = self.mr.as_ref().filter(|mr| mr.memory().is_some());

        match self.state.status {
            Ok(len) if mapped.is_some_and(|mr| mr.remote_desc().is_some()) => {
                traffic.bytes_received += len as u64
            }
            Ok(len) => traffic.bytes_sent += len as u64,
            Err(_) => {
                traffic.messages_failed += u64::from(mapped.is_some() || self.message.is_some())
            }
        }
        traffic.remote_invalidations += u64::from(self.remotely_invalidated);
        if let (Ok(_), Some(born)) = (self.state.status, self.born) {
            traffic.messages_sent += 1;
            traffic.latency.record(now.nanos_since(born));
        }
    }

    /// Makes it idle. Returns the message, whose memory no device can reach, and the MR entry.
    /// May sleep.
    pub(super) fn unload(&mut self) -> (Option<M>, Option<Boxed<MrEntry<M>>>) {
        let mut mr = self.mr.take();
        let mapped = mr
            .as_mut()
            .and_then(|mr| mr.release(self.state.status.unwrap_or(0)));

        (self.state.op, self.state.packed, self.writes) = (TxOp::Idle, None, None);
        (self.state.parts, self.remotely_invalidated, self.born) = (0, false, None);
        (self.message.take().or(mapped), mr)
    }
}

impl<M: Memory + Send + 'static> Entry for Tx<M> {
    const NAME: &'static str = "tx";
    const BYTES: u32 = (wire::MAX_MESSAGE + size_of::<Self>()) as u32;

    fn make(alloc: &AllocContext) -> Result<Self> {
        Self::new(alloc, TxOp::Idle, wire::MAX_MESSAGE)
    }
}

impl<M: Memory + Send + 'static> Entry for MrEntry<M> {
    const NAME: &'static str = "mr";
    /// For each fragment, a scatterlist entry and the device's record of the page.
    const BYTES: u32 = wire::MAX_FRAGS as u32 * 48 + size_of::<Self>() as u32;

    fn make(alloc: &AllocContext) -> Result<Self> {
        let gaps = params::use_fastreg_gaps() != 0;

        Region::new(&alloc.hca.pd, wire::MAX_FRAGS.into(), gaps, alloc.node)
    }

    fn is_worn(&self) -> bool {
        self.lacks_mr()
    }

    fn mend(&mut self) -> Result {
        self.replace_mr()
    }
}
