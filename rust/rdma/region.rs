// SPDX-License-Identifier: GPL-2.0

//! Bulk memory that is lent to a device, as the source or the sink of RDMA writes.

use super::{
    buffer::RecvBuffer,
    device::Pd,
    list::{Cursor, List, Mapper},
    mr::Mr,
};
use crate::{
    bindings,
    os::{mem::Bytes, pages::Span},
};
use core::ops::Range;
use kernel::{alloc::NumaNode, page::PAGE_SIZE, prelude::*, sync::Arc};

/// The owner of pages. They stay allocated while it is borrowed, so a [`Region`] that holds it
/// knows that they do.
pub(crate) trait Memory: 'static {
    /// The bytes.
    fn span(&self) -> Span<'_>;

    /// How to map them, if they may be a device's own memory.
    fn mapper(&self) -> Option<&'static Mapper> {
        None
    }
}

/// What a peer needs to write to a sink.
#[derive(Clone, Copy, Default)]
pub(crate) struct RemoteDesc {
    /// The remote key.
    pub(crate) key: u32,
    /// The addresses and lengths to fill, in order. The second is empty unless the sink bounces.
    pub(crate) ranges: [(u64, u32); 2],
}

/// The bytes of a source that are yet to be written.
pub(crate) struct Source<'a>(pub(super) &'a mut Cursor);

impl Source<'_> {
    /// How many DMA segments they are in.
    pub(crate) fn segments(&self) -> u32 {
        self.0.segments()
    }
}

enum Role {
    Idle,
    Source(Cursor),
    /// With the bytes, if any, that go straight to the memory while its two ends bounce.
    Sink(RemoteDesc, Option<Range<usize>>),
}

/// Reusable means to lend one [`Memory`] at a time to a device.
///
/// The memory comes back only once it is unmapped and its remote key is dead.
///
/// # Invariants
///
/// `list` is mapped only while `memory` is set, and only for that memory and `bounce`. The key of
/// `mr` is live only while `role` is a sink.
///
/// # Examples
///
/// ```
/// use crate::rdma::{Memory, Region};
///
/// /// Returns the key to tell the peer, once a queue pair has registered the region.
/// fn offer<M: Memory>(region: &mut Region<M>, memory: M) -> Result<u32> {
///     region.map_sink(memory).map_err(|(error, _memory)| error)?;
///     Ok(region.remote_desc().ok_or(EINVAL)?.key)
/// }
///
/// /// The memory comes back only with its key dead.
/// fn finish<M: Memory>(region: &mut Region<M>, written: usize) -> Option<M> {
///     region.release(written)
/// }
/// ```
pub(crate) struct Region<M> {
    // The order of the fields is the order of teardown.
    mr: Option<Mr>,
    list: List,
    /// Holds both ends of a sink that spans one page more than an MR.
    bounce: Option<Bytes>,
    memory: Option<M>,
    role: Role,
    mr_pages: u32,
    gaps: bool,
}

impl<M: Memory> Region<M> {
    /// Means for up to `max_len` bytes at any alignment, in up to `max_chunks` pieces. With
    /// `gaps`, a sink's pieces needn't meet at page boundaries if the device can do that.
    pub(crate) fn new(
        pd: &Arc<Pd>,
        max_len: usize,
        max_chunks: u32,
        gaps: bool,
        node: NumaNode,
    ) -> Result<Self> {
        let can = pd.device().capabilities();
        let (mr_pages, gaps) = (max_chunks.min(can.mr_pages), gaps && can.mr_gaps);
        let too_small = mr_pages as usize <= max_len.div_ceil(PAGE_SIZE);

        Ok(Self {
            mr: Some(Mr::new(pd, mr_pages, gaps)?),
            list: List::new(pd, max_chunks)?,
            bounce: too_small.then(|| Bytes::new(PAGE_SIZE, node)).transpose()?,
            memory: None,
            role: Role::Idle,
            mr_pages,
            gaps,
        })
    }

    /// Takes `memory` and runs `map` on it, or gives it back.
    fn lend(&mut self, memory: M, map: fn(&mut Self) -> Result<Role>) -> Result<(), (Error, M)> {
        if self.memory.is_some() {
            return Err((EBUSY, memory));
        }

        self.memory = Some(memory);
        match map(self) {
            Ok(role) => self.role = role,
            Err(error) => {
                return self
                    .release(0)
                    .map_or(Ok(()), |memory| Err((error, memory)))
            }
        }
        Ok(())
    }

    /// Maps `memory` as the source of writes. It needs no registration.
    pub(crate) fn map_source(&mut self, memory: M) -> Result<(), (Error, M)> {
        self.lend(memory, |this| {
            let memory = this.memory.as_ref().ok_or(EINVAL)?;
            let (list, way) = (&mut this.list, bindings::DMA_TO_DEVICE);

            // SAFETY: The region was idle, and keeps the memory until it has unmapped it.
            unsafe { list.map(None, memory.span(), way, memory.mapper()) }?;
            // SAFETY: `release` drops the role before it unmaps the list.
            Ok(Role::Source(unsafe { list.cursor() }))
        })
    }

    /// Maps `memory` as a sink, ready to be [registered](super::WrBuilder::register). May sleep.
    pub(crate) fn map_sink(&mut self, memory: M) -> Result<(), (Error, M)> {
        self.lend(memory, Self::prepare_sink)
    }

    fn prepare_sink(&mut self) -> Result<Role> {
        let memory = self.memory.as_ref().ok_or(EINVAL)?;
        let (span, way) = (memory.span(), bindings::DMA_FROM_DEVICE);
        let len = u32::try_from(span.len())?;
        let start = span.chunks().next().ok_or(EINVAL)?.offset as usize % PAGE_SIZE;
        let mr = match &mut self.mr {
            Some(mr) => mr,
            none => none.insert(Mr::new(&self.list.pd, self.mr_pages, self.gaps)?),
        };

        let direct = if (start + span.len()).div_ceil(PAGE_SIZE) <= self.mr_pages as usize {
            // SAFETY: The region was idle, and keeps the memory until it has unmapped it.
            unsafe { self.list.map(None, span, way, memory.mapper()) }?;
            None
        } else {
            // The two partial pages at the ends share the bounce page, at their own offsets.
            let fits =
                span.len() <= self.mr_pages as usize * PAGE_SIZE && memory.mapper().is_none();
            let bounce = self.bounce.as_mut().filter(|_| fits).ok_or(EMSGSIZE)?;
            let direct = PAGE_SIZE - start..span.len() - (start + span.len()) % PAGE_SIZE;
            let middle = span.slice(direct.start, direct.len()).ok_or(EMSGSIZE)?;

            // A peer that writes less than it says must not pass on an earlier transfer's bytes.
            bounce.fill(0);
            // SAFETY: As above, and the region keeps the bounce page too.
            unsafe { self.list.map(Some(bounce), middle, way, None) }?;
            Some(direct)
        };

        let (sg, segments) = self.list.segments();
        // SAFETY: The list has just been mapped, for the device of the same domain.
        let addr = unsafe { mr.load(sg, segments) }?;
        let ranges = match &direct {
            None => [(addr, len), (0, 0)],
            Some(direct) => {
                let most = direct.end as u32;
                [(addr + start as u64, most), (addr, len - most)]
            }
        };
        let key = mr.key();
        Ok(Role::Sink(RemoteDesc { key, ranges }, direct))
    }

    /// The memory that it holds.
    pub(crate) fn memory(&self) -> Option<&M> {
        self.memory.as_ref()
    }

    /// What a peer needs to write to it, if it is a sink.
    pub(crate) fn remote_desc(&self) -> Option<RemoteDesc> {
        match self.role {
            Role::Sink(remote_desc, _) => Some(remote_desc),
            _ => None,
        }
    }

    /// The bytes that are yet to be written, if it is a source.
    pub(crate) fn source(&mut self) -> Option<Source<'_>> {
        match &mut self.role {
            Role::Source(cursor) => Some(Source(cursor)),
            _ => None,
        }
    }

    /// How many DMA segments those bytes are in.
    pub(crate) fn segments(&self) -> u32 {
        match &self.role {
            Role::Source(cursor) => cursor.segments(),
            _ => 0,
        }
    }

    /// Its MR, if it is a sink in `pd`.
    pub(super) fn sink(&mut self, pd: &Arc<Pd>) -> Result<&mut Mr> {
        let usable = matches!(self.role, Role::Sink(..)) && Arc::ptr_eq(&self.list.pd, pd);

        self.mr.as_mut().filter(|_| usable).ok_or(EINVAL)
    }

    /// Whether a peer may be able to write to it.
    pub(crate) fn is_open(&self) -> bool {
        self.mr.as_ref().is_some_and(|mr| mr.live.get())
    }

    /// Takes note if the message in `buffer` invalidated this region's key as it arrived.
    pub(crate) fn observe(&mut self, buffer: &mut RecvBuffer) {
        if let Some(mr) = &self.mr {
            if buffer.take_invalidated(self.list.pd.device()) == Some(mr.key()) {
                mr.live.set(false);
            }
        }
    }

    /// Gives the memory back. The first `filled` bytes of a sink hold what the peer wrote.
    ///
    /// If it [is open](Self::is_open), this destroys the MR to kill the key, and so may sleep.
    pub(crate) fn release(&mut self, filled: usize) -> Option<M> {
        if self.is_open() {
            self.mr = None;
        }
        let role = core::mem::replace(&mut self.role, Role::Idle);
        self.list.unmap();

        let memory = self.memory.take()?;
        if let (Role::Sink(_, Some(direct)), Some(bounce)) = (role, &self.bounce) {
            let span = memory.span();
            let head = bounce.get(PAGE_SIZE - direct.start..).unwrap_or_default();

            for (at, bytes) in [(0, head), (direct.end, &bounce[..])] {
                let len = filled.min(span.len()).saturating_sub(at).min(bytes.len());
                if let (Some(to), Some(bytes)) = (span.slice(at, len), bytes.get(..len)) {
                    // The lengths are equal, and copying to kernel pages can't fault.
                    let _ = to.write(bytes);
                }
            }
        }
        Some(memory)
    }
}
