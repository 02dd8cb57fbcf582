// SPDX-License-Identifier: GPL-2.0

//! What an interface remembers of connections that are gone.

use super::{stats::Counters, walk};
use crate::{
    os::{mem, params, time},
    proto::{closes::Closes, health::Cause, nid::Nid},
};
use kernel::{
    prelude::*,
    rbtree::{RBTree, RBTreeNodeReservation},
};

/// The most peers that one close looks at to make room.
const STEPS: usize = 128;

/// The past of one peer.
pub(super) struct PeerPast {
    pub(super) traffic: Counters,
    pub(super) closes: Closes,
    /// Its key in [`Past::by_age`].
    serial: u64,
}

// The manual promises a KiB for each peer, and two small nodes.
const _: () = assert!(size_of::<PeerPast>() <= 1024);

/// It has at most `max_history` peers, unless more than that are in the peer table: forgetting one
/// of those would make its counters fall. A long search for one to forget adds up to 1% to that.
pub(super) struct Past {
    /// The counters of them all, whether or not their peers are remembered.
    pub(super) traffic: Counters,
    peers: RBTree<Nid, KBox<PeerPast>>,
    /// The same peers, in the order of their last closes.
    by_age: RBTree<u64, Nid>,
    len: u32,
    /// Where in `by_age` an unfinished search goes on.
    searched: u64,
}

impl Unpin for Past {}

impl Past {
    pub(super) fn new() -> Self {
        Self {
            traffic: Counters::default(),
            peers: RBTree::new(),
            by_age: RBTree::new(),
            len: 0,
            searched: 0,
        }
    }

    pub(super) fn len(&self) -> u32 {
        self.len
    }

    pub(super) fn peer(&self, nid: Nid) -> Option<&PeerPast> {
        self.peers.get(&nid).map(|peer| &**peer)
    }

    /// A step of [`walk::by_key`] through the NIDs of its peers.
    pub(super) fn nid_from(&self, from: u64) -> Option<(u64, Nid)> {
        let nid = *self.peers.cursor_lower_bound(&Nid(from))?.current().0;

        Some((nid.0, nid))
    }

    /// Calls `count` on the interface's counters, and on those of `nid` if it is remembered.
    pub(super) fn count(&mut self, nid: Nid, mut count: impl FnMut(&mut Counters)) {
        count(&mut self.traffic);
        if let Some(peer) = self.peers.get_mut(&nid) {
            count(&mut peer.traffic);
        }
    }

    /// A connection to `nid`, or an attempt, is closing. `is_listed` says who is in the peer table.
    #[inline(never)]
    pub(super) fn closed(
        &mut self,
        nid: Nid,
        established: bool,
        cause: Cause,
        is_listed: impl Fn(Nid) -> bool,
    ) -> Result {
        let age = mem::allocate(|| RBTreeNodeReservation::new(GFP_KERNEL))?;
        let serial = walk::serial();

        if self.peers.get(&nid).is_none() {
            self.make_room(is_listed);
            self.add(nid, serial)?;
        }
        if let Some(peer) = self.peers.get_mut(&nid) {
            self.by_age.remove(&peer.serial);
            self.by_age.insert(age.into_node(serial, nid));
            peer.serial = serial;
            peer.closes.note(time::wall_micros(), established, cause);
        }
        Ok(())
    }

    #[inline(never)]
    fn add(&mut self, nid: Nid, serial: u64) -> Result {
        let node = mem::allocate(|| RBTreeNodeReservation::new(GFP_KERNEL))?;
        let room = mem::allocate(|| KBox::new_uninit(GFP_KERNEL))?;
        let peer = room.write_init(init!(PeerPast {
            traffic: Counters::default(),
            closes: Closes::default(),
            serial,
        }))?;

        self.peers.insert(node.into_node(nid, peer));
        self.len += 1;
        Ok(())
    }

    /// Forgets the peers that have been gone longest.
    ///
    /// Every close waits for this, and thousands of the oldest may still be listed. So a search
    /// that takes too many steps is left for the next call to go on with.
    fn make_room(&mut self, is_listed: impl Fn(Nid) -> bool) {
        let mut from = core::mem::take(&mut self.searched);

        for _ in 0..STEPS {
            if self.len < params::max_history() {
                return;
            }
            let Some(cursor) = self.by_age.cursor_lower_bound(&from) else {
                return;
            };
            let (&serial, &nid) = cursor.current();

            if !is_listed(nid) {
                self.by_age.remove(&serial);
                self.peers.remove(&nid);
                self.len -= 1;
            }
            from = serial + 1;
        }
        self.searched = from;
    }
}
