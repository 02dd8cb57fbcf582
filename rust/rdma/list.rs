// SPDX-License-Identifier: GPL-2.0

//! Scatterlists and their DMA mappings.

use super::device::Pd;
use crate::{
    bindings,
    os::{
        fault, log,
        mem::{self, Bytes},
        pages::{Chunk, Span},
    },
};
use core::ptr::NonNull;
use kernel::{error::to_result, prelude::*, sync::Arc};

type MapFn = unsafe fn(*mut c_void, *mut c_void, c_int, c_int) -> c_int;
type UnmapFn = unsafe fn(*mut c_void, *mut c_void, c_int, c_int);

/// Maps memory that the DMA API can't, such as a GPU's.
pub(crate) struct Mapper {
    map: MapFn,
    unmap: UnmapFn,
}

impl Mapper {
    /// Both functions take a `struct device`, a scatterlist, its length and a DMA direction.
    ///
    /// # Safety
    ///
    /// `map` must act as `dma_map_sg` does and return the number of mapped entries, or leave the
    /// list alone and return 0 or an error number. `unmap` must undo a successful `map`.
    #[cfg(any(ko2iblnd_lnet, ko2iblnd_test))]
    pub(crate) const unsafe fn new(map: MapFn, unmap: UnmapFn) -> Self {
        Self { map, unmap }
    }
}

/// A scatterlist, and its mapping while it has one.
///
/// # Invariants
///
/// `table` is allocated. If `mapped` is not 0, its first `used` entries are mapped for the device
/// of `pd` in `direction`, by `mapper` if that is set, and have become `mapped` DMA segments.
pub(super) struct List {
    table: bindings::sg_table,
    used: c_int,
    mapped: c_int,
    direction: bindings::dma_data_direction,
    mapper: Option<&'static Mapper>,
    pub(super) pd: Arc<Pd>,
}

// SAFETY: The list is uniquely owned, and may be unmapped on any thread.
unsafe impl Send for List {}

impl List {
    pub(super) fn new(pd: &Arc<Pd>, entries: u32) -> Result<Self> {
        let mut table = bindings::sg_table::default();

        // SAFETY: `table` is writable.
        mem::allocate(|| to_result(unsafe { bindings::sg_alloc_table(&mut table, entries) }))?;
        // INVARIANT: It was just allocated, and nothing is mapped.
        Ok(Self {
            table,
            used: 0,
            mapped: 0,
            direction: bindings::DMA_NONE,
            mapper: None,
            pd: pd.clone(),
        })
    }

    /// Maps `span`, between the pages `before` and `after` it if there are any.
    ///
    /// # Safety
    ///
    /// All must stay allocated until [`Self::unmap`], and nothing may be mapped now.
    pub(super) unsafe fn map(
        &mut self,
        span: Span<'_>,
        [before, after]: [Option<&Bytes>; 2],
        direction: bindings::dma_data_direction,
        mapper: Option<&'static Mapper>,
    ) -> Result {
        let (mut next, mut used, mut is_p2p) = (self.table.sgl, 0, false);
        let mut entry = || {
            let sg = NonNull::new(next).ok_or(EMSGSIZE)?.as_ptr();

            // SAFETY: `sg` is an entry of the table.
            next = unsafe { bindings::sg_next(sg) };
            used += 1;
            Ok::<_, Error>(sg)
        };
        let set_bytes = |sg, bytes: &Bytes| {
            // SAFETY: `sg` is from `entry`, and the bytes are in the linear map.
            unsafe { bindings::sg_set_buf(sg, bytes.as_raw().cast(), bytes.size() as u32) }
        };

        if let Some(bytes) = before {
            set_bytes(entry()?, bytes);
        }
        // Adjacent pages share an entry, and so a mapping and a gather entry. A GPU's driver needs
        // to see each of its pages.
        let mut last = None;
        for Chunk { page, offset, len } in span.chunks() {
            // SAFETY: `sg` is an entry that has been set, and the chunk is allocated memory.
            if last.is_some_and(|sg| unsafe { bindings::sg_extend(sg, page, len, offset) }) {
                continue;
            }
            let sg = entry()?;

            // SAFETY: `sg` is an entry of the table, and the chunk is allocated memory.
            is_p2p |= unsafe { bindings::sg_set_page(sg, page, len, offset) };
            last = mapper.is_none().then_some(sg);
        }
        if let Some(bytes) = after {
            set_bytes(entry()?, bytes);
        }
        if used == 0 {
            return Err(EINVAL);
        }

        fault::check(EIO)?;
        // SAFETY: That many entries were just set, and the caller keeps their memory allocated.
        let mapped = unsafe { self.map_entries(used, direction, mapper, is_p2p) }?;

        // INVARIANT: That is what was just done. An IOMMU may have merged entries.
        (self.used, self.mapped, self.direction) = (used, mapped, direction);
        self.mapper = mapper;
        Ok(())
    }

    /// Returns the number of DMA segments. A device's memory is never mapped as if it were the
    /// host's: the transfer would succeed, and move other bytes.
    ///
    /// # Safety
    ///
    /// The first `used` entries must be set to allocated memory, and not mapped.
    unsafe fn map_entries(
        &mut self,
        used: c_int,
        direction: bindings::dma_data_direction,
        mapper: Option<&Mapper>,
        is_p2p: bool,
    ) -> Result<c_int> {
        let (head, device) = (self.table.sgl, self.pd.device());
        let mapped = match mapper {
            // SAFETY: As the caller promises.
            Some(mapper) => unsafe {
                (mapper.map)(device.dma_device(), head.cast(), used, direction as c_int)
            },
            None if is_p2p && !device.maps_p2p() => 0,
            // SAFETY: Likewise, and the device is registered.
            None => unsafe { bindings::ib_dma_map_sg(device.as_raw(), head, used, direction) },
        };

        if mapped > 0 {
            return Ok(mapped);
        }
        if mapper.is_some() {
            let why = match mapped {
                _ if device.dma_device().is_null() => "it does no DMA",
                0 => "the GPU's driver is absent or does not own the pages",
                _ => "the GPU's driver reported an error",
            };

            log::problem!("cannot map GPU memory for {device}: {why}");
            return to_result(mapped).and(Err(ENODEV));
        }
        if is_p2p {
            log::problem!("cannot map peer-to-peer memory for {device}: it has no PCI path there");
            return Err(Error::from_errno(-bindings::EREMOTEIO));
        }
        Err(EIO)
    }

    /// The first DMA segment, and how many there are.
    pub(super) fn segments(&self) -> (*mut bindings::scatterlist, c_int) {
        (self.table.sgl, self.mapped)
    }

    /// A cursor at the first byte.
    ///
    /// # Safety
    ///
    /// It must be dropped before [`Self::unmap`].
    pub(super) unsafe fn cursor(&self) -> Cursor {
        // INVARIANT: The list has that many segments, for as long as the caller promises.
        Cursor {
            sg: self.table.sgl,
            segments: self.mapped,
            offset: 0,
            pd: Arc::as_ptr(&self.pd),
        }
    }

    pub(super) fn unmap(&mut self) {
        let (head, device) = (self.table.sgl, self.pd.device());

        if core::mem::take(&mut self.mapped) == 0 {
            return;
        }
        match self.mapper {
            // SAFETY: By the type invariant, this mapper mapped these entries.
            Some(mapper) => unsafe {
                (mapper.unmap)(
                    device.dma_device(),
                    head.cast(),
                    self.used,
                    self.direction as c_int,
                )
            },
            // SAFETY: By the type invariant, these entries are mapped for this device.
            None => unsafe {
                bindings::ib_dma_unmap_sg(device.as_raw(), head, self.used, self.direction)
            },
        }
    }
}

impl Drop for List {
    fn drop(&mut self) {
        self.unmap();
        // SAFETY: The table is allocated.
        unsafe { bindings::sg_free_table(&mut self.table) };
    }
}

/// How far the writes from a source have come.
///
/// # Invariants
///
/// Unless `segments` is 0, `sg` is the first of that many DMA segments of a mapped [`List`], and
/// `offset` is within it.
pub(super) struct Cursor {
    sg: *mut bindings::scatterlist,
    segments: c_int,
    offset: u32,
    /// The address of the domain that the list is mapped for.
    pub(super) pd: *const Pd,
}

// SAFETY: It points into a `List` of the same owner, which is `Send`.
unsafe impl Send for Cursor {}

impl Cursor {
    /// How many DMA segments are not used up.
    pub(super) fn segments(&self) -> u32 {
        self.segments as u32
    }

    /// Takes up to `max` contiguous bytes. Returns their DMA address and length.
    pub(super) fn take(&mut self, max: u32) -> Option<(u64, u32)> {
        if self.segments == 0 {
            return None;
        }

        // SAFETY: `sg` is a DMA segment, by the type invariant.
        let (addr, size) = unsafe {
            (
                bindings::sg_dma_address(self.sg),
                bindings::sg_dma_len(self.sg),
            )
        };
        let (start, len) = (self.offset, max.min(size - self.offset));

        self.offset += len;
        if self.offset == size {
            // INVARIANT: Another segment follows, unless this was the last.
            // SAFETY: `sg` is an entry of a table.
            self.sg = unsafe { bindings::sg_next(self.sg) };
            (self.segments, self.offset) = (self.segments - 1, 0);
        }
        Some((addr + u64::from(start), len))
    }
}
