// SPDX-License-Identifier: GPL-2.0

//! The table of an interface's peers. A send reads an index of it, and so takes none of its locks.

use super::{Peer, PeerOwner, PeerRef};
use crate::{
    lnd::{conn::ConnRef, walk},
    os::{
        mem::{self, PinnedSlice},
        rcu_map::RcuMap,
        wait::{UseCount, UseGuard},
    },
    proto::nid::Nid,
};
use kernel::{
    new_spinlock,
    prelude::*,
    rbtree::{Entry, RBTree, RBTreeNodeReservation},
    sync::{
        atomic::{Atomic, Relaxed},
        Arc, SpinLock,
    },
};

const BUCKET_BITS: u32 = 7;

struct Tree<I: PeerOwner>(RBTree<Nid, Arc<Peer<I>>>);

impl<I: PeerOwner> Unpin for Tree<I> {}

#[pin_data]
struct Bucket<I: PeerOwner> {
    #[pin]
    peers: SpinLock<Tree<I>>,
}

pub(crate) struct Peers<I: PeerOwner> {
    buckets: PinnedSlice<Bucket<I>>,
    /// The peers by their addresses. It changes under a bucket's lock, and lacks those for which
    /// there was no memory.
    index: RcuMap<Peer<I>>,
    /// Counts the peers that may still call the upper layer.
    use_count: Arc<UseCount>,
    /// Tested under a bucket's lock, so a scan that follows [`Self::shut_down`] misses no peer.
    shut: Atomic<bool>,
}

impl<I: PeerOwner> Peers<I> {
    pub(in crate::lnd) fn new() -> Result<Self> {
        let bucket = || try_pin_init!(Bucket { peers <- new_spinlock!(Tree(RBTree::new())) });

        Ok(Self {
            buckets: mem::pinned_slice(1 << BUCKET_BITS, bucket)?,
            index: RcuMap::new()?,
            use_count: UseCount::new()?,
            shut: Atomic::new(false),
        })
    }

    fn bucket(&self, nid: Nid) -> Option<&SpinLock<Tree<I>>> {
        // The kernel's `hash_64`.
        let index = nid.0.wrapping_mul(0x61c8_8646_80b5_83eb) >> (u64::BITS - BUCKET_BITS);

        self.buckets.get(index as usize).map(|bucket| &bucket.peers)
    }

    /// The next connection to `nid`, if it has an established one.
    pub(in crate::lnd) fn pick(&self, nid: Nid) -> Option<ConnRef<Peer<I>>> {
        let indexed = self.index.with(nid.addr().to_bits(), |peer| {
            (peer.nid == nid).then(|| peer.pick())
        });

        indexed
            .flatten()
            .unwrap_or_else(|| self.bucket(nid)?.lock().0.get(&nid)?.pick())
    }

    /// The peer `nid`, which may leave the table at any time.
    pub(in crate::lnd) fn get(&self, nid: Nid) -> Option<Arc<Peer<I>>> {
        self.bucket(nid)?.lock().0.get(&nid).cloned()
    }

    /// Keeps the peer `nid` in the table, where `create` puts it if need be.
    pub(super) fn get_ref(
        &self,
        nid: Nid,
        create: impl FnOnce(UseGuard) -> Result<Arc<Peer<I>>>,
    ) -> Result<PeerRef<I>> {
        let bucket = self.bucket(nid).ok_or(EINVAL)?;

        if let Some(peer) = bucket.lock().0.get(&nid) {
            return Ok(peer.get_ref());
        }

        let node = mem::allocate(|| RBTreeNodeReservation::new(GFP_KERNEL))?;
        let new = create(self.use_count.guard())?;
        let mut bucket = bucket.lock();

        match bucket.0.entry(nid) {
            Entry::Occupied(entry) => Ok(entry.get().get_ref()),
            Entry::Vacant(_) if self.is_shut_down() => Err(ENODEV),
            Entry::Vacant(entry) => {
                // Without that, a send finds it in its bucket.
                let _ = self.index.insert(nid.addr().to_bits(), new.clone());

                Ok(entry.insert(new.clone(), node).get_ref())
            }
        }
    }

    /// Takes `peer` out of the table if `unused` holds, which runs under the bucket's lock.
    /// May sleep.
    pub(super) fn reap(&self, peer: &Arc<Peer<I>>, unused: impl FnOnce() -> bool) {
        let Some(mut bucket) = self.bucket(peer.nid).map(SpinLock::lock) else {
            return;
        };

        if bucket
            .0
            .get(&peer.nid)
            .is_some_and(|listed| Arc::ptr_eq(listed, peer))
            && unused()
        {
            let key = peer.nid.addr().to_bits();
            let is_indexed = self.index.with(key, |it| it.nid == peer.nid) == Some(true);
            let removed = is_indexed.then(|| self.index.remove(key));

            bucket.0.remove(&peer.nid);
            drop(bucket);
            drop(removed);
        }
    }

    /// Every peer that is in the table throughout. No lock is held between two of them.
    pub(in crate::lnd) fn all(&self) -> impl Iterator<Item = Arc<Peer<I>>> + '_ {
        self.buckets.iter().flat_map(|bucket| {
            walk::by_key(move |from| {
                let tree = bucket.peers.lock();
                let cursor = tree.0.cursor_lower_bound(&Nid(from))?;
                let (nid, peer) = cursor.current();

                Some((nid.0, peer.clone()))
            })
        })
    }

    /// Admits no more peers.
    pub(in crate::lnd) fn shut_down(&self) {
        self.shut.store(true, Relaxed);
    }

    pub(in crate::lnd) fn is_shut_down(&self) -> bool {
        self.shut.load(Relaxed)
    }

    /// Sleeps until every peer has left.
    pub(in crate::lnd) fn wait(&self) {
        self.use_count.wait();
    }
}
