// SPDX-License-Identifier: GPL-2.0

//! Send queues, which own the cookie of every work request until the device has let go of it.

use super::{
    cq::{Completion, WcError},
    mr::KeyState,
    requests::{Chain, WrBuilder},
};
use crate::os::{mem, time::Time};
use core::{fmt, marker::PhantomData, ptr::NonNull};
use kernel::prelude::*;

/// What became of a cookie's requests.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum SendStatus {
    /// They succeeded.
    Done,
    /// One completed with this error.
    Failed(WcError),
    /// The device never got any of them.
    Refused(Error),
    /// The queue pair was destroyed before all had completed.
    Abandoned,
}

impl fmt::Display for SendStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Done => "success",
            Self::Failed(error) => error.text(),
            Self::Refused(_) => "refused",
            Self::Abandoned => "abandoned",
        })
    }
}

/// What decides how many requests an operation takes.
#[derive(Clone, Copy)]
pub(crate) struct Costs {
    /// The most entries that a write gathers.
    pub(crate) sges: u32,
    /// The most requests of a registration.
    pub(crate) registration: u32,
}

/// A cookie, and the numbers of its requests.
///
/// # Invariants
///
/// `invalidates` points to something that `cookie` owns on the heap.
struct Entry<S> {
    cookie: S,
    since: Time,
    first: u64,
    count: u32,
    error: Option<WcError>,
    invalidates: Option<NonNull<KeyState>>,
}

impl<S> Entry<S> {
    fn end(&self) -> u64 {
        self.first + u64::from(self.count)
    }
}

/// The state of a send queue.
pub(super) struct Ring<S> {
    chain: Chain,
    /// A ring of `len` entries from `head`.
    entries: KVVec<Option<Entry<S>>>,
    head: usize,
    len: usize,
    /// The requests before this one are known to have succeeded.
    proven: u64,
    broken: bool,
}

// SAFETY: The only pointers are into the cookies, and move with them.
unsafe impl<S: Send> Send for Ring<S> {}

impl<S> Ring<S> {
    pub(super) fn new(chain: Chain) -> Result<Self> {
        Ok(Self {
            entries: mem::filled(chain.caps.depth.max(1) as usize, || None)?,
            chain,
            head: 0,
            len: 0,
            proven: 0,
            broken: false,
        })
    }

    fn slot(&mut self, offset: usize) -> Option<&mut Option<Entry<S>>> {
        let index = (self.head + offset).checked_rem(self.entries.len())?;

        self.entries.get_mut(index)
    }

    fn collect(&mut self) -> Option<(S, SendStatus)> {
        let last = self.len.checked_sub(1)?;
        let (retired, posted) = (self.chain.retired, self.chain.posted);

        if let Some(error) = self.chain.failure {
            if let Some(entry) = self.slot(last)?.take_if(|entry| entry.first >= posted) {
                self.len = last;
                return Some((entry.cookie, SendStatus::Refused(error)));
            }
        }

        let entry = self.slot(0)?.take_if(|entry| entry.end() <= retired)?;
        self.head = (self.head + 1).checked_rem(self.entries.len())?;
        self.len = last;
        if let Some(key) = entry.invalidates.filter(|_| entry.end() <= self.proven) {
            // SAFETY: By the invariant of `Entry`, which still holds the cookie.
            unsafe { key.as_ref() }.set(false);
        }
        Some((
            entry.cookie,
            entry.error.map_or(SendStatus::Done, SendStatus::Failed),
        ))
    }

    /// Hands back every cookie. Only for when the queue pair has been destroyed.
    pub(super) fn abandon(mut self, mut each: impl FnMut(S, SendStatus)) {
        self.chain.fail(EPIPE);
        while let Some((cookie, send_status)) = self.collect() {
            each(cookie, send_status);
        }
        for offset in 0..self.len {
            if let Some(entry) = self.slot(offset).and_then(Option::take) {
                each(
                    entry.cookie,
                    entry
                        .error
                        .map_or(SendStatus::Abandoned, SendStatus::Failed),
                );
            }
        }
    }
}

/// The send queue of a queue pair, for cookies `S`.
///
/// Requests complete in order, so a completion also retires the unsignalled requests before it. A
/// cookie may have several requests, such as writes and the send that follows them. Any of them may
/// complete with an error, and each leads to that cookie, which comes back once, after the last.
pub(crate) struct SendQueue<'q, S>(pub(super) &'q mut Ring<S>);

impl<S> SendQueue<'_, S> {
    /// How many requests it holds when full.
    pub(crate) fn capacity(&self) -> u32 {
        self.0.chain.caps.depth.saturating_sub(1)
    }

    /// The most bytes that it sends inline.
    pub(crate) fn inline(&self) -> u32 {
        self.0.chain.caps.inline
    }

    /// How many more requests fit.
    pub(crate) fn room(&self) -> u32 {
        self.0.chain.room()
    }

    /// What its operations take.
    pub(crate) fn costs(&self) -> Costs {
        let caps = self.0.chain.caps;

        Costs {
            sges: caps.sges,
            registration: 1 + u32::from(caps.quirks.replays_local_requests),
        }
    }

    /// How many doorbells have been rung, and how many requests they posted.
    pub(crate) fn totals(&self) -> (u64, u64) {
        (self.0.chain.doorbells, self.0.chain.posted)
    }

    /// How many requests are known to have completed.
    pub(crate) fn retired(&self) -> u64 {
        self.0.chain.retired
    }

    /// The number of the next request, which is part of its `wr_id`.
    pub(crate) fn next_number(&self) -> u32 {
        self.0.chain.built as u32
    }

    /// How much memory it takes, besides the device's queue.
    pub(crate) fn footprint(&self) -> usize {
        size_of_val(&*self.0.entries) + self.0.chain.footprint()
    }

    /// Whether every request is known to have completed.
    pub(crate) fn is_idle(&self) -> bool {
        self.0.chain.retired == self.0.chain.built
    }

    /// The earliest time that was [added](Self::add) with a cookie that it holds.
    ///
    /// The cookies themselves are never lent: through a cell or a lock, a shared reference could
    /// free memory that the device is using.
    pub(crate) fn oldest(&self) -> Option<Time> {
        self.0
            .entries
            .iter()
            .flatten()
            .map(|entry| entry.since)
            .min()
    }

    /// Takes `cookie`, and adds the requests that `build` makes of it for the next
    /// [`post_send`](Self::post_send). The cookie comes straight back only if there is no
    /// [room](Self::room).
    ///
    /// If `build` fails or adds nothing, the queue takes no more requests and `post_send` says why.
    pub(crate) fn add(
        &mut self,
        mut cookie: S,
        since: Time,
        build: impl for<'q, 'a> FnOnce(&'a mut S, &mut WrBuilder<'q, 'a>) -> Result,
    ) -> Result<(), S> {
        // Room for a request is not room for an entry while finished ones are uncollected.
        if self.room() == 0 || self.0.len == self.0.entries.len() {
            return Err(cookie);
        }

        let first = self.0.chain.built;
        let mut requests = WrBuilder {
            chain: &mut self.0.chain,
            invalidates: None,
            _invariant: PhantomData,
        };
        let result = build(&mut cookie, &mut requests);
        let invalidates = requests.invalidates;
        let count = self.0.chain.built.saturating_sub(first) as u32;
        let whole = result.and((count > 0).then_some(()).ok_or(EINVAL));

        // INVARIANT: `WrBuilder` took the pointer from a borrow of the cookie that lasted until
        // now.
        let entry = Entry {
            cookie,
            since,
            first,
            // A cookie that lacks some of its requests never counts as done.
            count: match whole.map_err(|error| self.0.chain.fail(error)) {
                Ok(()) if self.0.chain.failure.is_none() => count,
                _ => u32::MAX,
            },
            error: None,
            invalidates,
        };
        if let Some(slot) = self.0.slot(self.0.len) {
            *slot = Some(entry);
            self.0.len += 1;
        }
        Ok(())
    }

    /// Has the last added request complete even if it succeeds. Slots come free only so.
    pub(crate) fn signal(&mut self) {
        self.0.chain.signal();
    }

    /// Posts the added requests with one doorbell.
    ///
    /// After an error the queue takes no more. [`collect`](Self::collect) then hands back the
    /// cookies that the device never saw; the others may stay until the queue pair is destroyed.
    pub(crate) fn post_send(&mut self) -> Result {
        self.0.chain.post_send()?;
        self.0.chain.failure.map_or(Ok(()), Err)
    }

    /// On a queue pair in the error state, posts a request that completes after all that is in the
    /// completion queue now. The queue is not [idle](Self::is_idle) until it has.
    pub(crate) fn post_drain(&mut self) -> Result {
        // It would take the number of a request that was never posted, and retire that one's
        // cookie.
        self.0
            .chain
            .failure
            .map_or_else(|| self.0.chain.post_drain(), Err)
    }

    /// Takes note of `completion`, unless it is of another queue.
    pub(crate) fn complete(&mut self, completion: Completion<'_>) {
        let Some(id) = completion.own_id(self.0.chain.tag) else {
            return;
        };
        let retired = self.0.chain.retired;
        let number = retired + u64::from(id.wrapping_sub(retired as u32));
        if number >= self.0.chain.posted {
            return;
        }

        self.0.chain.retired = number + 1;
        match completion.status() {
            Ok(()) if !self.0.broken => self.0.proven = number + 1,
            Ok(()) => {}
            Err(error) => {
                self.0.broken = true;
                let owner = (0..self.0.len).find(|&offset| {
                    matches!(self.0.slot(offset), Some(Some(entry)) if number < entry.end())
                });
                if let Some(Some(entry)) = owner.and_then(|offset| self.0.slot(offset)) {
                    entry.error = entry.error.or((entry.first <= number).then_some(error));
                }
            }
        }
    }

    /// Hands back a cookie that the device has finished with, or never got.
    pub(crate) fn collect(&mut self) -> Option<(S, SendStatus)> {
        self.0.collect()
    }
}
