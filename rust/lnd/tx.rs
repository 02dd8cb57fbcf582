// SPDX-License-Identifier: GPL-2.0

//! The descriptor of a message being sent, which is the cookie of its work requests.
//!
//! A tx has one owner at a time: its pool, a queue, the send queue or the table of pending replies.
//! It holds the upper layer's message, so that can only be finalized once, by whoever finishes the
//! tx.

use super::{
    conn::ConnRef,
    cpt::AllocContext,
    fifo::{Boxed, Fifo},
    pending::PendingSend,
    pool::Entry,
    stats::Counters,
    Upper,
};
use crate::{
    os::{params, time::Time},
    proto::{
        codec::{Order, Writer},
        errno,
        health::{Cause, Failure, Outcome, Stage},
        transfer::{Scatter, TransferMode},
        wire::{self, Completion, Cookie, Descriptor, Frag, Frags, Kind, LnetHeader},
    },
    rdma::{Costs, Memory, Region, SendBuffer},
};
use kernel::prelude::*;

/// Where in its buffer a tx keeps the peer's fragments: past any message that follows writes.
const FRAGS_AT: usize = 256;
const _: () = assert!(FRAGS_AT + wire::MAX_FRAGS as usize * Frag::SIZE <= wire::MAX_MESSAGE);

/// The most that a message without a payload takes: a GET_REQ with two fragments.
const CONTROL_SIZE: usize = 160;
/// A transfer of more than this is worth a doorbell and a send of its own.
const LARGE: usize = 16 << 10;

/// A message that has its credits, and stands in its tx's buffer.
#[derive(Clone, Copy)]
pub(super) struct Packed {
    pub(super) kind: Kind,
    /// The exchange that it opens.
    pub(super) cookie: Option<Cookie>,
    pub(super) size: usize,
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

/// What a tx posts next, or has posted.
pub(super) enum TxOp {
    Idle,
    Noop,
    /// With its payload in the buffer already.
    Immediate(LnetHeader),
    PutReq(LnetHeader),
    GetReq(LnetHeader),
    /// For the PUT_REQ with this cookie.
    PutAck(Cookie),
    /// A PUT_NAK, PUT_DONE or GET_DONE.
    End(Kind, Completion, Option<Writes>),
    /// Kills the key of a sink whose transfer is over.
    Invalidate,
}

impl TxOp {
    /// What it posts, as a word.
    pub(super) fn name(&self) -> &'static str {
        match self {
            Self::Idle => "none",
            Self::Noop => Kind::Noop.name(),
            Self::Immediate(_) => Kind::Immediate.name(),
            Self::PutReq(_) => Kind::PutReq.name(),
            Self::GetReq(_) => Kind::GetReq.name(),
            Self::PutAck(_) => Kind::PutAck.name(),
            Self::End(kind, ..) => kind.name(),
            Self::Invalidate => "LOCAL_INV",
        }
    }
}

/// The means to lend a message's memory to the device.
pub(super) type MrEntry<U> = Region<<U as Upper>::Message>;

pub(super) struct Tx<U: Upper> {
    pub(super) buffer: SendBuffer,
    pub(super) op: TxOp,
    /// The upper layer's message, unless `mr` holds it.
    pub(super) message: Option<U::Message>,
    pub(super) mr: Option<Boxed<MrEntry<U>>>,
    /// What the upper layer is told if nothing else goes wrong.
    pub(super) status: Outcome,
    /// The message that is being posted, until its send completes.
    pub(super) packed: Option<Packed>,
    /// The messages that follow it in the same send.
    pub(super) bundled: Fifo<Self>,
    /// The number of its first posted request, which links its post to its completion in a trace.
    pub(super) post_id: u32,
    /// When the upper layer sent it, unless it is an answer.
    pub(super) born: Option<Time>,
    /// When its present deadline began to run.
    pub(super) since: Time,
}

impl<U: Upper> Tx<U> {
    /// A tx for messages of up to `size` bytes.
    pub(super) fn new(alloc: &AllocContext, size: usize) -> Result<Self> {
        Ok(Self {
            buffer: SendBuffer::new(alloc.hca.device(), size, alloc.node)?,
            op: TxOp::Idle,
            message: None,
            mr: None,
            status: Ok(0),
            packed: None,
            bundled: Fifo::default(),
            post_id: 0,
            born: None,
            since: Time::default(),
        })
    }

    /// If the upper layer sent it: its header, how it travels, and when that was.
    pub(super) fn request(&self) -> Option<(LnetHeader, TransferMode, Time)> {
        let (header, mode) = match self.op {
            TxOp::Immediate(header) => (header, TransferMode::Immediate),
            TxOp::PutReq(header) => (header, TransferMode::Put),
            TxOp::GetReq(header) => (header, TransferMode::Get),
            _ => return None,
        };

        Some((header, mode, self.born?))
    }

    /// The length of the message's memory.
    pub(super) fn len(&self) -> usize {
        let mapped = self.mr.as_ref().and_then(|mr| mr.memory());

        self.message
            .as_ref()
            .or(mapped)
            .map_or(0, |message| message.span().len())
    }

    fn map(
        &mut self,
        map: impl FnOnce(&mut MrEntry<U>, U::Message) -> Result<(), (Error, U::Message)>,
    ) -> Result {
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

    /// Ends the peer's exchange `cookie` with `status`, which is 0 or an error, and no write.
    pub(super) fn refuse(&mut self, kind: Kind, cookie: Cookie, status: i32) {
        if status < 0 {
            self.status = Err(Failure::local(status));
        }
        self.op = TxOp::End(kind, Completion { cookie, status }, None);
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

        self.status = Ok(len);
        self.op = TxOp::End(kind, Completion { cookie, status }, Some(writes));
    }

    /// The most work requests that it posts next.
    pub(super) fn slots(&self, costs: Costs) -> u32 {
        match (&self.op, &self.mr) {
            (TxOp::GetReq(_) | TxOp::PutAck(_), _) => costs.registration + 1,
            // A write ends when its entries are used up, or at the end of a fragment.
            (TxOp::End(_, _, Some(writes)), Some(mr)) if writes.scatter.left() > 0 => {
                mr.segments().checked_div(costs.sges).unwrap_or(0) + writes.frags as u32 + 1
            }
            _ => 1,
        }
    }

    /// The size of its message. Until it is sealed, that may be too much.
    pub(super) fn size(&self) -> usize {
        match (self.packed, &self.op) {
            (Some(packed), _) => packed.size,
            (None, TxOp::Immediate(_)) => wire::PAYLOAD_OFFSET + self.len(),
            (None, _) => CONTROL_SIZE,
        }
    }

    /// Whether its transfer is too large to wait for company.
    pub(super) fn is_large(&self) -> bool {
        self.len() > LARGE
    }

    /// `tx`, and then its bundled messages.
    pub(super) fn with_bundled(mut tx: Boxed<Self>) -> impl Iterator<Item = Boxed<Self>> {
        let mut all = tx.bundled.take_all();

        all.push_front(tx);
        all
    }

    /// Gives it the status for having reached `stage` when its connection failed. Returns false
    /// for a NOOP, which is nobody's message and no pool's entry.
    pub(super) fn abort(&mut self, cause: Cause, stage: Stage) -> bool {
        match self.op {
            TxOp::Noop => return false,
            // Its transfer is over, and unloading kills the key another way.
            TxOp::Invalidate => {}
            // The peer has its PUT_REQ, so LNet must not take it for unsent.
            TxOp::End(Kind::PutDone, ..) if stage == Stage::Queued => {
                self.status = Err(cause.failure(Stage::Sending))
            }
            _ => self.status = Err(cause.failure(stage)),
        }
        true
    }

    /// Counts it, now that it is over.
    pub(super) fn count_in(&self, traffic: &mut Counters) {
        let mapped = self.mr.as_ref().filter(|mr| mr.memory().is_some());

        match self.status {
            Ok(len) if mapped.is_some_and(|mr| mr.remote_desc().is_some()) => {
                traffic.bytes_received += len as u64
            }
            Ok(len) => traffic.bytes_sent += len as u64,
            Err(_) => {
                traffic.messages_failed += u64::from(mapped.is_some() || self.message.is_some())
            }
        }
        if let (Ok(_), Some(born)) = (self.status, self.born) {
            traffic.messages_sent += 1;
            traffic.latency.record(Time::now().nanos_since(born));
        }
    }

    /// Makes it idle. Returns the message, whose memory no device can reach, and the MR entry.
    /// May sleep.
    pub(super) fn unload(&mut self) -> (Option<U::Message>, Option<Boxed<MrEntry<U>>>) {
        let mut mr = self.mr.take();
        let mapped = mr
            .as_mut()
            .and_then(|mr| mr.release(self.status.unwrap_or(0)));

        (self.op, self.packed, self.born) = (TxOp::Idle, None, None);
        (self.message.take().or(mapped), mr)
    }
}

impl<U: Upper> Entry<U> for Tx<U> {
    const NAME: &'static str = "tx";
    const BYTES: u32 = (wire::MAX_MESSAGE + size_of::<Self>()) as u32;

    fn make(alloc: &AllocContext) -> Result<Self> {
        Self::new(alloc, wire::MAX_MESSAGE)
    }

    fn resume(entry: Boxed<Self>, pending: PendingSend<U>, conn_ref: ConnRef<U>) {
        pending.run_in(entry, conn_ref);
    }
}

impl<U: Upper> Entry<U> for MrEntry<U> {
    const NAME: &'static str = "mr";
    /// For each fragment, a scatterlist entry and the device's record of the page.
    const BYTES: u32 = wire::MAX_FRAGS as u32 * 48 + size_of::<Self>() as u32;

    fn make(alloc: &AllocContext) -> Result<Self> {
        let gaps = params::use_fastreg_gaps() != 0;

        Region::new(
            &alloc.hca.pd,
            wire::MAX_PAYLOAD,
            wire::MAX_FRAGS.into(),
            gaps,
            alloc.node,
        )
    }

    fn resume(entry: Boxed<Self>, pending: PendingSend<U>, conn_ref: ConnRef<U>) {
        pending.run_with(entry, conn_ref);
    }
}
