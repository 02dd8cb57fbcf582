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
    /// The addresses and lengths to fill, in order. The second is empty unless the sink's two ends
    /// share a bounce page.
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
    Sink(RemoteDesc, Ends),
}

/// Where a sink's partial first and last pages are written. Each keeps its offset in the page.
#[derive(Clone, Copy, PartialEq)]
enum Ends {
    /// In place.
    Direct,
    /// In one bounce page, for a sink that spans one page more than an MR.
    Shared,
    /// In a bounce page each. swiotlb moves a partial page to any 2 KiB boundary, which leaves a
    /// gap that no MR can have, but keeps a whole page aligned.
    Separate,
}

/// The bytes of `span` that fill whole pages.
fn whole_pages(span: Span<'_>) -> Range<usize> {
    let start = span
        .chunks()
        .next()
        .map_or(0, |chunk| chunk.offset as usize);
    let head = (start.next_multiple_of(PAGE_SIZE) - start).min(span.len());

    head..span.len() - (span.len() - head) % PAGE_SIZE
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
    /// For the [`Ends`] of a sink. They are allocated when they are first needed.
    bounce: [Option<Bytes>; 2],
    node: NumaNode,
    memory: Option<M>,
    role: Role,
    mr_pages: u32,
    gaps: bool,
}

impl<M: Memory> Region<M> {
    /// Means for memory in up to `max_chunks` pieces. With `gaps`, a sink's pieces needn't meet at
    /// page boundaries if the device can do that.
    pub(crate) fn new(pd: &Arc<Pd>, max_chunks: u32, gaps: bool, node: NumaNode) -> Result<Self> {
        let can = pd.device().capabilities();
        let (mr_pages, gaps) = (max_chunks.min(can.mr_pages), gaps && can.mr_gaps);

        Ok(Self {
            mr: Some(Mr::new(pd, mr_pages, gaps)?),
            list: List::new(pd, max_chunks)?,
            bounce: [None, None],
            node,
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
            unsafe { list.map(memory.span(), [None, None], way, memory.mapper()) }?;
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
        let (len, whole) = (memory.span().len(), whole_pages(memory.span()));
        let partial = usize::from(whole.start > 0) + usize::from(whole.end < len);
        let may_bounce = partial > 0 && memory.mapper().is_none();
        let most = self.mr_pages as usize;

        if whole.len() / PAGE_SIZE + partial > most {
            return match may_bounce && len <= most * PAGE_SIZE {
                true => self.load(Ends::Shared),
                false => Err(EMSGSIZE),
            };
        }
        match self.load(Ends::Direct) {
            Err(error) if may_bounce && error.to_errno() == -bindings::EPROTONOSUPPORT => {
                self.list.unmap();
                self.load(Ends::Separate)
            }
            loaded => loaded,
        }
    }

    /// Maps the memory with its `ends` so, and points the MR at it. Nothing is mapped before.
    fn load(&mut self, ends: Ends) -> Result<Role> {
        let memory = self.memory.as_ref().ok_or(EINVAL)?;
        let len = memory.span().len();
        let direct = match ends {
            Ends::Direct => 0..len,
            _ => whole_pages(memory.span()),
        };
        let wanted = [direct.start > 0, direct.end < len && ends == Ends::Separate];
        let mut pages = [None, None];

        for ((page, slot), _) in pages
            .iter_mut()
            .zip(&mut self.bounce)
            .zip(wanted)
            .filter(|it| it.1)
        {
            let bytes = match slot {
                Some(bytes) => bytes,
                None => slot.insert(Bytes::new(PAGE_SIZE, self.node)?),
            };

            // A peer that writes less than it says must not pass on an earlier transfer's bytes.
            bytes.fill(0);
            *page = Some(&*bytes);
        }

        let middle = memory
            .span()
            .slice(direct.start, direct.len())
            .ok_or(EINVAL)?;
        let (mr, way) = (self.mr.as_mut().ok_or(EINVAL)?, bindings::DMA_FROM_DEVICE);
        // SAFETY: Nothing is mapped. The region keeps the memory and the bounce pages until it has
        // unmapped them.
        unsafe { self.list.map(middle, pages, way, memory.mapper()) }?;
        let (sg, segments) = self.list.segments();
        // SAFETY: The list has just been mapped, for the device of the same domain.
        let base = unsafe { mr.load(sg, segments) }?;

        let first = base + ((PAGE_SIZE - direct.start) % PAGE_SIZE) as u64;
        let (len, most) = (u32::try_from(len)?, direct.end as u32);
        let ranges = match ends {
            Ends::Shared => [(first, most), (base, len - most)],
            _ => [(first, len), (0, 0)],
        };
        let key = mr.key();
        Ok(Role::Sink(RemoteDesc { key, ranges }, ends))
    }

    /// Whether it can be no sink until it has a [new MR](Self::replace_mr).
    pub(crate) fn lacks_mr(&self) -> bool {
        self.mr.is_none()
    }

    /// Makes an MR, if it lacks one. On an adapter that waits for the firmware.
    pub(crate) fn replace_mr(&mut self) -> Result {
        if self.lacks_mr() {
            self.mr = Some(Mr::new(&self.list.pd, self.mr_pages, self.gaps)?);
        }
        Ok(())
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

    /// Whether it is a sink whose ends are copied.
    pub(crate) fn bounces(&self) -> bool {
        matches!(self.role, Role::Sink(_, Ends::Shared | Ends::Separate))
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
    /// If it [is open](Self::is_open), this destroys the MR to kill the key, which on an adapter
    /// waits for the firmware. The region then [lacks one](Self::lacks_mr).
    pub(crate) fn release(&mut self, filled: usize) -> Option<M> {
        if self.is_open() {
            self.mr = None;
        }
        let role = core::mem::replace(&mut self.role, Role::Idle);
        self.list.unmap();

        let memory = self.memory.take()?;
        let tail = match role {
            Role::Sink(_, Ends::Shared) => &self.bounce[0],
            Role::Sink(_, Ends::Separate) => &self.bounce[1],
            _ => return Some(memory),
        };
        let (span, direct) = (memory.span(), whole_pages(memory.span()));
        let head = self.bounce[0]
            .as_ref()
            .and_then(|page| page.get(PAGE_SIZE - direct.start..));

        for (at, bytes) in [(0, head), (direct.end, tail.as_deref())] {
            let bytes = bytes.unwrap_or_default();
            let len = filled.min(span.len()).saturating_sub(at).min(bytes.len());

            if let (Some(to), Some(bytes)) = (span.slice(at, len), bytes.get(..len)) {
                // The lengths are equal, and copying to kernel pages can't fault.
                let _ = to.write(bytes);
            }
        }
        Some(memory)
    }
}
