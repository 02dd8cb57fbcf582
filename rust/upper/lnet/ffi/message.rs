// SPDX-License-Identifier: GPL-2.0

//! LNet's messages, and their memory.

use super::{bindings, Lnd, Ni};
use crate::{
    os::pages::Span,
    proto::{errno, health::Health, wire::LnetHeader},
    rdma::{Mapper, Memory},
};
use core::{mem::ManuallyDrop, ptr::NonNull};
use kernel::prelude::*;

/// What LNet says of a message that is to be sent.
pub(crate) struct Envelope<'a> {
    /// LNet's header, or `None` if one of its NIDs or the next hop's has no 64-bit form.
    pub(crate) header: Option<&'a LnetHeader>,
    /// The length of the payload, or of a GET's sink.
    pub(crate) len: usize,
    /// It is a GET.
    pub(crate) is_get: bool,
    /// A router sends or receives it.
    pub(crate) routed: bool,
}

/// A message that LNet is waiting to get back. Dropping it finalizes it with an error.
///
/// # Invariants
///
/// `raw` is a live message, whose one finalize this value owes. LNet keeps the pages of `span`
/// until then. `direct_get` is set only for a GET of this node's that no router will see.
pub(crate) struct Message {
    raw: NonNull<bindings::lnet_msg>,
    span: Span<'static>,
    gpu: bool,
    direct_get: bool,
}

// SAFETY: LNet lets any thread finalize a message, and use its pages until then.
unsafe impl Send for Message {}
// SAFETY: Shared access only reads the fields.
unsafe impl Sync for Message {}

// SAFETY: Both functions take the arguments that a mapper gets, and the first returns what it must.
static GPU: Mapper = unsafe { Mapper::new(map_gpu, unmap_gpu) };

/// # Safety
///
/// `sg` must be a scatterlist of `nents` entries, and `device` null or a live `struct device`.
unsafe fn map_gpu(device: *mut c_void, sg: *mut c_void, nents: c_int, way: c_int) -> c_int {
    if device.is_null() {
        return ENODEV.to_errno();
    }
    // SAFETY: As the caller promises.
    unsafe { bindings::o2ib_lnet_gpu_map(device, sg, nents, way) }
}

/// # Safety
///
/// [`map_gpu`] must have mapped the list, with the same arguments.
unsafe fn unmap_gpu(device: *mut c_void, sg: *mut c_void, nents: c_int, way: c_int) {
    // SAFETY: As the caller promises.
    unsafe { bindings::o2ib_lnet_gpu_unmap(device, sg, nents, way) }
}

impl Message {
    /// Takes over a message, with no memory chosen yet.
    ///
    /// # Safety
    ///
    /// LNet must have handed `raw` over to be finalized. `direct_get` must be as the invariant
    /// says.
    pub(super) unsafe fn from_raw(raw: NonNull<bindings::lnet_msg>, direct_get: bool) -> Self {
        // INVARIANT: As the caller promises.
        Self {
            raw,
            span: Span::EMPTY,
            // SAFETY: The message is live.
            gpu: unsafe { bindings::o2ib_lnet_msg_is_gpu(raw.as_ptr()) },
            direct_get,
        }
    }

    /// Makes `pages` its memory. If they hold too few bytes, it is finalized with an error.
    ///
    /// # Safety
    ///
    /// LNet must keep `pages` until the message is finalized.
    pub(super) unsafe fn with_pages(mut self, pages: &bindings::o2ib_lnet_pages) -> Option<Self> {
        let (vecs, count) = (pages.vecs, pages.count);

        if pages.len > 0 {
            // SAFETY: As the caller promises. The span is only lent out for a borrow of `self`.
            self.span = unsafe { Span::from_raw(vecs, count, pages.offset, pages.len) }?;
        }
        Some(self)
    }

    /// Makes the payload to be sent its memory. `None` means that it has been finalized.
    pub(crate) fn with_payload(self) -> Option<Self> {
        let mut pages = bindings::o2ib_lnet_pages::default();

        // SAFETY: The message is live, and LNet keeps its payload until it is finalized.
        unsafe {
            bindings::o2ib_lnet_msg_payload(self.raw.as_ptr(), &mut pages);
            self.with_pages(&pages)
        }
    }

    /// Makes a GET's sink its memory, and creates the reply that no peer will send. `None` means
    /// that it has been finalized, mostly because its owner had already withdrawn the sink.
    pub(crate) fn with_sink<T: Lnd>(mut self, ni: &Ni<T>) -> Option<(Self, Reply)> {
        let mut pages = bindings::o2ib_lnet_pages::default();

        if !core::mem::take(&mut self.direct_get) {
            return None;
        }
        // SAFETY: Such a GET holds its sink until it is finalized.
        let get = unsafe {
            bindings::o2ib_lnet_msg_sink(self.raw.as_ptr(), &mut pages);
            self.with_pages(&pages)
        }?;
        // SAFETY: Both are live, and the GET is of the kind that LNet asserts.
        let reply = unsafe { bindings::o2ib_lnet_msg_create_reply(ni.as_raw(), get.raw.as_ptr()) };
        // SAFETY: The creator of a reply finalizes it.
        let message = unsafe { Self::from_raw(NonNull::new(reply)?, false) };

        // INVARIANT: LNet made the reply as long as the sink.
        let room = pages.len;
        Some((get, Reply { message, room }))
    }

    /// Whether its memory is a GPU's.
    pub(crate) fn is_gpu(&self) -> bool {
        self.gpu
    }

    /// Gives it back with 0 or a negative error number. May sleep, and call back into the driver.
    pub(crate) fn finalize(self, status: i32, health: Health) {
        let raw = ManuallyDrop::new(self).raw;

        // SAFETY: This is the one finalize that the value owed.
        unsafe { bindings::o2ib_lnet_msg_finalize(raw.as_ptr(), status, health as u32) };
    }
}

impl Drop for Message {
    fn drop(&mut self) {
        // An error with this status makes LNet neither blame anybody nor resend.
        let health = Health::Ok as u32;

        // SAFETY: This is the one finalize that the value owed.
        unsafe { bindings::o2ib_lnet_msg_finalize(self.raw.as_ptr(), errno::EIO, health) };
    }
}

impl Memory for Message {
    fn span(&self) -> Span<'_> {
        self.span
    }

    fn mapper(&self) -> Option<&'static Mapper> {
        self.gpu.then_some(&GPU)
    }
}

/// The REPLY to a GET whose sink the peer writes directly. It is finalized after its GET.
///
/// # Invariants
///
/// `room` is the length that LNet gave `message`.
pub(crate) struct Reply {
    message: Message,
    room: usize,
}

impl Reply {
    /// Gives it back with the number of bytes that arrived, or a negative error number.
    pub(crate) fn finalize<T: Lnd>(self, ni: &Ni<T>, arrived: Result<usize, i32>) {
        let status = match arrived {
            Ok(len) if len <= self.room => {
                let raw = self.message.raw.as_ptr();
                // SAFETY: Both are live, and the length is no more than LNet asserts.
                unsafe { bindings::o2ib_lnet_msg_set_reply_len(ni.as_raw(), raw, len as u32) };
                0
            }
            Ok(_) => errno::EMSGSIZE,
            Err(errno) => errno,
        };

        // The GET has already told LNet who is to blame.
        self.message.finalize(status, Health::Ok);
    }
}
