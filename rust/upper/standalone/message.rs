// SPDX-License-Identifier: GPL-2.0

//! What the node hands to the driver.

use super::{backlog::PageGrant, run::Run, slots::Op, target::Caller, window::Window};
use crate::{os::pages::Span, rdma::Memory};
use kernel::sync::Arc;

/// Why a message was given to the driver, and so what its end sets off.
pub(super) enum Purpose {
    /// To send a request of a run.
    Request(Arc<Run>, Op),
    /// To receive the REPLY to one.
    Reply(Arc<Run>, Op),
    /// To receive a peer's PUT.
    Sink(Caller),
    /// To serve a peer's GET by RDMA.
    Source,
    /// To send an ACK or a REPLY, on this account of the quota.
    Response(usize),
    /// To send a PUT from inside parse, on this account of the quota.
    Echo(usize),
}

/// A message.
pub(crate) struct Message {
    pub(super) window: Window,
    /// The scratch memory that the window's buffer counts against.
    pub(super) _lease: Option<PageGrant>,
    pub(super) purpose: Purpose,
}

impl Message {
    pub(super) fn new(window: Window, purpose: Purpose) -> Self {
        Self {
            window,
            _lease: None,
            purpose,
        }
    }
}

impl Memory for Message {
    fn span(&self) -> Span<'_> {
        self.window.span()
    }
}
