// SPDX-License-Identifier: GPL-2.0

//! Safe verbs and rdma_cm, for reliable connections. Nothing here knows of o2ib.
//!
//! Three rules make the interface safe:
//!
//! - Every object holds what it was made from, down to the [`Device`], whose removal waits.
//! - A work request can only name memory that belongs to its *cookie*. The queue owns the cookie
//!   from before the post until the device has let go, and then always hands it back.
//! - A work request's id is a number, never a pointer. A completion that outlives its queue pair
//!   matches nothing, so teardown needn't wait for a flush that doesn't come. Poll what has come
//!   before destroying a queue pair, though: providers don't all cope otherwise.
//!
//! Creating and dropping objects may sleep, except for dropping a buffer. Posting and polling
//! never do.

mod buffer;
mod cm;
mod context;
mod cq;
mod device;
#[cfg(ko2iblnd_kunit)]
mod kunit;
mod list;
mod mr;
mod qp;
mod quirks;
mod recv;
mod region;
mod requests;
#[cfg(ko2iblnd_test)]
pub(crate) mod selftest;
mod send;

pub(crate) use buffer::{RecvBuffer, SendBuffer};
pub(crate) use cm::{
    Adoption, ConnParams, ConnectRequest, Event, EventHandler, Id, Listener, Rejection,
    RequestHandler,
};
pub(crate) use cq::{Batch, Completion, Cq, CqHandler, WcError};
pub(crate) use device::{Capabilities, Client, Device, Pd, Watch, Watcher};
#[cfg(ko2iblnd_lnet)]
pub(crate) use list::Mapper;
pub(crate) use qp::{QpEvent, QpHandler, QpSpec, QueuePair, Receives};
pub(crate) use quirks::Quirks;
pub(crate) use recv::{Srq, SrqHandler};
pub(crate) use region::{Memory, Region, Source};
pub(crate) use requests::{Remote, WrBuilder};
pub(crate) use send::{Costs, SendStatus};
