// SPDX-License-Identifier: GPL-2.0

//! What one interface tells LNet.

use super::{
    ffi::{self, Message, Ni, Reply},
    Lnet,
};
use crate::{
    lnd::{Incoming, Interface, Upper},
    os::{mem, pages::Span, time::Time},
    proto::{
        errno,
        health::{Health, Outcome},
        nid::Nid,
        transfer::TransferMode,
        wire::LnetHeader,
    },
    rdma::{Mapper, Memory},
};
use kernel::{
    prelude::*,
    sync::{
        atomic::{Atomic, Relaxed},
        Arc,
    },
};

/// A message, with the reply that LNet also expects if it is a GET by RDMA.
pub(super) struct Transfer {
    // Dropped in this order, which is the one that LNet wants.
    message: Message,
    reply: Option<Reply>,
}

impl From<Message> for Transfer {
    fn from(message: Message) -> Self {
        Self {
            message,
            reply: None,
        }
    }
}

impl Memory for Transfer {
    fn span(&self) -> Span<'_> {
        self.message.span()
    }

    fn mapper(&self) -> Option<&'static Mapper> {
        self.message.mapper()
    }
}

/// LNet's side of an interface.
pub(super) struct Local {
    ni: Ni<Lnet>,
    /// As the driver last heard it.
    conns_per_peer: Atomic<u32>,
}

impl Local {
    pub(super) fn new(ni: Ni<Lnet>) -> Self {
        Self {
            conns_per_peer: Atomic::new(ni.conns_per_peer().into()),
            ni,
        }
    }

    /// The CPUs of each of its partitions, in the order of [`Upper::cpt_of`].
    pub(super) fn cpus(&self) -> Result<KVVec<KVVec<u32>>> {
        let mut lists = KVVec::new();

        for partition in self.ni.partitions() {
            let mut list = KVVec::new();

            for cpu in partition.cpus() {
                mem::allocate(|| list.push(cpu, GFP_KERNEL))?;
            }
            mem::allocate(|| lists.push(list, GFP_KERNEL))?;
        }
        Ok(lists)
    }

    /// `conns_per_peer`, if `lnetctl` has changed it since the last call.
    pub(super) fn new_conns_per_peer(&self) -> Option<u16> {
        let count = self.ni.conns_per_peer();

        (self.conns_per_peer.load(Relaxed) != u32::from(count)).then(|| {
            self.conns_per_peer.store(count.into(), Relaxed);
            count.max(1)
        })
    }

    /// Prepares a GET by RDMA. `None` means that it has been finalized instead.
    pub(super) fn get(&self, message: Message) -> Option<Transfer> {
        message
            .with_sink(&self.ni)
            .map(|(message, reply)| Transfer {
                message,
                reply: Some(reply),
            })
    }
}

impl Upper for Local {
    type Message = Transfer;

    const NAME: &'static str = "lnet";

    fn parse(
        interface: &Arc<Interface<Self>>,
        header: &LnetHeader,
        from: Nid,
        incoming: Incoming<Self>,
    ) -> Result<(), i32> {
        let rdma = incoming.mode() != TransferMode::Immediate;
        let private = incoming.into_private().ok_or(errno::EIO)?;
        let parsed = interface.upper().ni.parse(header, from, rdma, private);

        parsed.map_err(|(errno, private)| {
            drop(Incoming::from_private(private));
            errno
        })
    }

    fn finalize(interface: &Arc<Interface<Self>>, transfer: Transfer, outcome: Outcome) {
        match outcome {
            Ok(_) => transfer.message.finalize(0, Health::Ok),
            Err(failure) => transfer.message.finalize(failure.errno, failure.health),
        }
        if let Some(reply) = transfer.reply {
            reply.finalize(
                &interface.upper().ni,
                outcome.map_err(|failure| failure.errno),
            );
        }
    }

    fn peer_down(&self, peer: Nid, last_alive: Option<Time>) {
        #[cfg(ko2iblnd_test)]
        let last_alive =
            last_alive.map(|time| time.after(crate::os::params::test_clock_ahead_ms().into()));

        self.ni
            .peer_down(peer, last_alive.map_or(0, |time| time.as_millis() / 1000));
    }

    fn link_changed(&self, usable: bool) {
        let fatal = !usable;

        if self.ni.set_fatal(fatal) != fatal {
            self.ni.announce();
        }
    }

    fn is_ready(&self) -> bool {
        self.ni.is_listed()
    }

    fn cpt_of(&self, peer: Nid) -> usize {
        let partition = self.ni.cpt_of(peer);

        self.ni
            .partitions()
            .position(|other| other == partition)
            .unwrap_or(0)
    }

    fn default_timeout(&self) -> u32 {
        ffi::timeout()
    }
}
