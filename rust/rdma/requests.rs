// SPDX-License-Identifier: GPL-2.0

//! Building work requests, and chaining them for one doorbell.

use super::{
    buffer::SendBuffer,
    cq::Tag,
    device::Pd,
    mr::KeyState,
    quirks::Quirks,
    region::{Memory, Region, Source},
};
use crate::{
    bindings,
    os::{fault, mem},
};
use core::{
    marker::PhantomData,
    ptr::{self, NonNull},
};
use kernel::{error::to_result, page::PAGE_SIZE, prelude::*, sync::Arc};

/// How many requests, and gather entries, one doorbell posts at most.
const STAGED_REQUESTS: usize = 16;
const STAGED_SGES: usize = 96;

/// Any work request. Each member starts with an `ib_send_wr`.
#[derive(Clone, Copy)]
#[repr(C)]
union Wr {
    send: bindings::ib_send_wr,
    rdma: bindings::ib_rdma_wr,
    reg: bindings::ib_reg_wr,
    #[cfg(ko2iblnd_test)]
    atomic: bindings::ib_atomic_wr,
}

impl Wr {
    fn common(&mut self) -> &mut bindings::ib_send_wr {
        // SAFETY: Every member starts with this one.
        unsafe { &mut self.send }
    }
}

fn common(opcode: bindings::ib_wr_opcode) -> bindings::ib_send_wr {
    bindings::ib_send_wr {
        opcode,
        ..Default::default()
    }
}

fn rdma(opcode: bindings::ib_wr_opcode, to: Remote) -> Wr {
    Wr {
        rdma: bindings::ib_rdma_wr {
            wr: common(opcode),
            remote_addr: to.addr,
            rkey: to.key,
        },
    }
}

fn local_invalidate(key: u32) -> Wr {
    let mut send = common(bindings::IB_WR_LOCAL_INV);

    send.ex.invalidate_rkey = key;
    Wr { send }
}

/// A place in a peer's memory.
#[derive(Clone, Copy, Default)]
pub(crate) struct Remote {
    /// Its address under `key`.
    pub(crate) addr: u64,
    /// The peer's key.
    pub(crate) key: u32,
}

/// What a send queue takes.
#[derive(Clone, Copy)]
pub(super) struct QpCaps {
    pub(super) depth: u32,
    pub(super) sges: u32,
    pub(super) inline: u32,
    pub(super) signal_all: bool,
    pub(super) quirks: Quirks,
}

/// The requests of a send queue, which are numbered from 0.
///
/// # Invariants
///
/// `qp` is a live queue pair in `pd`. `retired <= posted <= built`, and the requests from `posted`
/// to `built` are the first of `wrs`. Their entries are the first `used_sges` of `sges`, in order.
pub(super) struct Chain {
    qp: NonNull<bindings::ib_qp>,
    pd: Arc<Pd>,
    pub(super) tag: Tag,
    pub(super) caps: QpCaps,
    wrs: KVVec<Wr>,
    sges: KVVec<bindings::ib_sge>,
    used_sges: usize,
    /// The device has finished with the requests before this one.
    pub(super) retired: u64,
    /// It may have been given those before this one.
    pub(super) posted: u64,
    pub(super) built: u64,
    /// The number after the last request that goes on the wire, unless a fence follows that one.
    unfenced: u64,
    /// Why no more requests are taken.
    pub(super) failure: Option<Error>,
    pub(super) doorbells: u64,
}

// SAFETY: Verbs may be called on any thread, and the pointers in `wrs` are used only by `ring`.
unsafe impl Send for Chain {}

impl Chain {
    /// # Safety
    ///
    /// `qp` must be a queue pair in `pd`, which is live whenever a method is called.
    pub(super) unsafe fn new(
        qp: NonNull<bindings::ib_qp>,
        pd: &Arc<Pd>,
        caps: QpCaps,
    ) -> Result<Self> {
        let blank = rdma(bindings::IB_WR_RDMA_WRITE, Remote::default());

        // INVARIANT: The caller's promise, and there is no request yet.
        Ok(Self {
            qp,
            pd: pd.clone(),
            tag: Tag::new(false),
            caps,
            wrs: mem::filled(STAGED_REQUESTS, || blank)?,
            sges: mem::filled(STAGED_SGES.max(caps.sges as usize), Default::default)?,
            used_sges: 0,
            retired: 0,
            posted: 0,
            built: 0,
            unfenced: 0,
            failure: None,
            doorbells: 0,
        })
    }

    /// How many more requests fit. One slot is kept for the marker.
    pub(super) fn room(&self) -> u32 {
        match self.failure {
            Some(_) => 0,
            None => self
                .caps
                .depth
                .saturating_sub((self.built - self.retired) as u32 + 1),
        }
    }

    pub(super) fn footprint(&self) -> usize {
        size_of_val(&*self.wrs) + size_of_val(&*self.sges)
    }

    fn staged(&mut self) -> &mut [Wr] {
        let count = (self.built - self.posted) as usize;

        self.wrs.get_mut(..count).unwrap_or_default()
    }

    /// Forgets what has been added and not posted, and takes no more.
    pub(super) fn fail(&mut self, error: Error) -> Error {
        (self.built, self.used_sges) = (self.posted, 0);
        *self.failure.get_or_insert(error)
    }

    /// Adds `wr`, whose entries `gather` makes in the room that it is given and counts.
    fn add(
        &mut self,
        mut wr: Wr,
        max_sges: usize,
        gather: impl FnOnce(&Pd, &mut [bindings::ib_sge]) -> Result<usize>,
    ) -> Result {
        if self.staged().len() == self.wrs.len() || self.used_sges + max_sges > self.sges.len() {
            self.post_send()?;
        }

        let room = self.used_sges..self.used_sges + max_sges;
        let sges = self.sges.get_mut(room).ok_or(EINVAL)?;
        let count = gather(&self.pd, sges)?.min(max_sges);
        let bytes = || {
            sges.iter()
                .take(count)
                .map(|sge| sge.length as usize)
                .sum::<usize>()
        };

        let common = wr.common();
        common.__bindgen_anon_1.wr_id = self.tag.id(self.built as u32);
        common.num_sge = count as c_int;
        if self.caps.signal_all
            || (self.caps.quirks.lends_unsignalled_pages && bytes() >= PAGE_SIZE)
        {
            common.send_flags |= bindings::IB_SEND_SIGNALED as c_int;
        }

        match common.opcode {
            bindings::IB_WR_REG_MR => {}
            bindings::IB_WR_LOCAL_INV => self.unfenced = 0,
            _ => self.unfenced = self.built + 1,
        }

        let index = self.staged().len();
        *self.wrs.get_mut(index).ok_or(ENOSPC)? = wr;
        // INVARIANT: The request and its entries follow those added before.
        self.used_sges += count;
        self.built += 1;
        Ok(())
    }

    /// Whether a registration that is added now could be run twice.
    fn may_replay(&self) -> bool {
        self.caps.quirks.replays_local_requests && self.unfenced > self.retired
    }

    /// Has the last added request complete even if it succeeds.
    pub(super) fn signal(&mut self) {
        if let Some(wr) = self.staged().last_mut() {
            wr.common().send_flags |= bindings::IB_SEND_SIGNALED as c_int;
        }
    }

    /// Posts what has been added and not posted.
    pub(super) fn post_send(&mut self) -> Result {
        let count = self.staged().len();
        if count == 0 {
            return Ok(());
        }

        let (taken, result) = self.post(count);
        self.doorbells += 1;
        self.posted += taken as u64;
        self.used_sges = 0;
        result.map_err(|error| self.fail(error))
    }

    /// Posts the first `count` added requests. Returns how many the device may have taken.
    fn post(&mut self, count: usize) -> (usize, Result) {
        if let Err(error) = fault::check(ENOMEM) {
            return (0, Err(error));
        }
        #[cfg(ko2iblnd_test)]
        if count > 1 && crate::os::params::take_partial_post() {
            return (self.post(1).0, Err(ENOMEM));
        }

        let (first, mut sges) = (self.wrs.as_mut_ptr(), self.sges.as_mut_ptr());
        for index in 0..count {
            // SAFETY: `count` requests are added, and each starts with an `ib_send_wr`.
            let wr = unsafe { &mut *first.add(index).cast::<bindings::ib_send_wr>() };

            wr.sg_list = sges;
            sges = sges.wrapping_add(wr.num_sge as usize);
            wr.next = if index + 1 < count {
                first.wrapping_add(index + 1).cast()
            } else {
                ptr::null_mut()
            };
        }

        let mut bad = ptr::null();
        // SAFETY: The queue pair is live and the chain well-formed. All that it names belongs to
        // cookies that the send queue keeps until these requests are retired.
        let status = unsafe { bindings::ib_post_send(self.qp.as_ptr(), first.cast(), &mut bad) };
        // A provider that fails without naming a request may have taken them all.
        let refused = (0..count).find(|&at| status != 0 && bad == first.wrapping_add(at).cast());

        (refused.unwrap_or(count), to_result(status))
    }

    /// Posts a request that names no memory, for a queue pair in the error state to flush.
    pub(super) fn post_drain(&mut self) -> Result {
        if self.built - self.retired >= u64::from(self.caps.depth) {
            return Err(ENOSPC);
        }
        self.add(
            rdma(bindings::IB_WR_RDMA_WRITE, Remote::default()),
            0,
            |_, _| Ok(0),
        )?;
        self.signal();
        self.post_send()
    }
}

/// Adds the work requests of one cookie. They can only name what lives for `'a`, which is to say
/// what the cookie owns. They are unsignalled.
///
/// After an error the send queue takes no more requests.
pub(crate) struct WrBuilder<'q, 'a> {
    pub(super) chain: &'q mut Chain,
    /// The key that is dead once these requests have succeeded.
    pub(super) invalidates: Option<NonNull<KeyState>>,
    pub(super) _invariant: PhantomData<fn(&'a ()) -> &'a ()>,
}

impl<'a> WrBuilder<'_, 'a> {
    /// How many more requests fit.
    pub(crate) fn room(&self) -> u32 {
        self.chain.room()
    }

    fn add(
        &mut self,
        wr: Wr,
        max_sges: usize,
        gather: impl FnOnce(&Pd, &mut [bindings::ib_sge]) -> Result<usize>,
    ) -> Result {
        match self.room() {
            0 => Err(ENOSPC),
            _ => self.chain.add(wr, max_sges, gather),
        }
    }

    fn add_one(&mut self, wr: Wr, sge: impl FnOnce(&Pd) -> Result<bindings::ib_sge>) -> Result {
        self.add(wr, 1, |pd, sges| {
            *sges.first_mut().ok_or(EINVAL)? = sge(pd)?;
            Ok(1)
        })
    }

    /// Sends the first `len` bytes of `buffer`, inline if they fit. On arrival they invalidate the
    /// peer's key `invalidate`, if that is given.
    pub(crate) fn send(
        &mut self,
        buffer: &'a SendBuffer,
        len: usize,
        invalidate: Option<u32>,
    ) -> Result {
        let caps = self.chain.caps;
        let inline = len <= caps.inline as usize
            && !(caps.quirks.fails_inline_invalidation && invalidate.is_some());
        let mut send = common(bindings::IB_WR_SEND);

        if let Some(key) = invalidate {
            send.opcode = bindings::IB_WR_SEND_WITH_INV;
            send.ex.invalidate_rkey = key;
        }
        if inline {
            send.send_flags = bindings::IB_SEND_INLINE as c_int;
        }
        self.add_one(Wr { send }, |pd| {
            if inline {
                buffer.inline(pd.device(), len)
            } else {
                buffer.lend(pd.device(), len, pd.local_key())
            }
        })
    }

    /// Writes the next bytes of `source`: `max` of them, or as many as one request gathers.
    /// Returns how many.
    pub(crate) fn write(&mut self, source: &mut Source<'a>, to: Remote, max: u32) -> Result<u32> {
        self.gather(rdma(bindings::IB_WR_RDMA_WRITE, to), source, max)
    }

    fn gather(&mut self, wr: Wr, source: &mut Source<'a>, max: u32) -> Result<u32> {
        let max_sges = self.chain.caps.sges.min(source.segments()) as usize;
        let mut left = max;

        self.add(wr, max_sges, |pd, sges| {
            let mut count = 0;

            if !ptr::eq(source.0.pd, pd) {
                return Err(EINVAL);
            }
            for sge in sges {
                let Some((addr, length)) = (left > 0).then(|| source.0.take(left)).flatten() else {
                    break;
                };
                let lkey = pd.local_key();

                *sge = bindings::ib_sge { addr, length, lkey };
                left -= length;
                count += 1;
            }
            (left < max).then_some(count).ok_or(EINVAL)
        })?;
        Ok(max - left)
    }

    /// Opens the sink `region` to the peer's writes. Returns how many requests that took, which is
    /// at most what the queue's [`Costs`](super::Costs) say.
    pub(crate) fn register<M: Memory>(&mut self, region: &'a mut Region<M>) -> Result<u32> {
        self.register_for(region, bindings::IB_ACCESS_REMOTE_WRITE)
    }

    fn register_for<M: Memory>(&mut self, region: &'a mut Region<M>, access: u32) -> Result<u32> {
        let mr = region.sink(&self.chain.pd)?;
        let fence = self.chain.may_replay();

        // Run twice, a registration would break the queue pair, or revive a key that the peer has
        // invalidated since. rxe starts an invalidation only once all before it has completed, so
        // nothing is left to retransmit. The old key is dead already, and it doesn't mind that.
        if fence {
            self.add(local_invalidate(mr.posted_key), 0, |_, _| Ok(0))?;
        }
        let reg = bindings::ib_reg_wr {
            wr: common(bindings::IB_WR_REG_MR),
            mr: mr.as_raw(),
            key: mr.key(),
            access: (bindings::IB_ACCESS_LOCAL_WRITE | access) as c_int,
        };

        mr.live.set(true);
        mr.posted_key = mr.key();
        self.add(Wr { reg }, 0, |_, _| Ok(0))?;
        Ok(1 + u32::from(fence))
    }

    /// Closes the sink `region`. It counts as closed once the cookie is back after a success.
    pub(crate) fn invalidate<M: Memory>(&mut self, region: &'a mut Region<M>) -> Result {
        let mr = region.sink(&self.chain.pd)?;

        self.invalidates = Some(NonNull::from(&*mr.live));
        self.add(local_invalidate(mr.key()), 0, |_, _| Ok(0))
    }
}

/// The operations that no driver code uses yet.
#[cfg(ko2iblnd_test)]
impl<'a> WrBuilder<'_, 'a> {
    /// Like [`Self::write`], and completes one of the peer's receives with `data`.
    pub(crate) fn write_with_immediate(
        &mut self,
        source: &mut Source<'a>,
        to: Remote,
        max: u32,
        data: u32,
    ) -> Result<u32> {
        let mut wr = rdma(bindings::IB_WR_RDMA_WRITE_WITH_IMM, to);

        wr.common().ex.imm_data = data.to_be();
        self.gather(wr, source, max)
    }

    /// Like [`Self::register`], and opens it to atomic operations too.
    pub(crate) fn register_for_atomics<M: Memory>(&mut self, region: &'a mut Region<M>) -> Result {
        let access = bindings::IB_ACCESS_REMOTE_WRITE | bindings::IB_ACCESS_REMOTE_ATOMIC;

        self.register_for(region, access).map(drop)
    }

    /// Adds `addend` to the 64 bits at `at`. Their old value goes to `old`.
    pub(crate) fn fetch_and_add(
        &mut self,
        old: &'a mut super::buffer::AtomicResult,
        at: Remote,
        addend: u64,
    ) -> Result {
        self.atomic(bindings::IB_WR_ATOMIC_FETCH_AND_ADD, old, at, addend, 0)
    }

    /// Sets the 64 bits at `at` to `new` if they are `expected`. Their old value goes to `old`.
    pub(crate) fn compare_and_swap(
        &mut self,
        old: &'a mut super::buffer::AtomicResult,
        at: Remote,
        expected: u64,
        new: u64,
    ) -> Result {
        self.atomic(bindings::IB_WR_ATOMIC_CMP_AND_SWP, old, at, expected, new)
    }

    fn atomic(
        &mut self,
        opcode: bindings::ib_wr_opcode,
        old: &'a mut super::buffer::AtomicResult,
        at: Remote,
        compare_add: u64,
        swap: u64,
    ) -> Result {
        let atomic = bindings::ib_atomic_wr {
            wr: common(opcode),
            remote_addr: at.addr,
            rkey: at.key,
            compare_add,
            swap,
            ..Default::default()
        };

        self.add_one(Wr { atomic }, |pd| old.0.lend(pd.device(), pd.local_key()))
    }
}
