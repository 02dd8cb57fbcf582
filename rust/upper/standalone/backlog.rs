// SPDX-License-Identifier: GPL-2.0

//! Requests that wait, for their time or for scratch memory. Both are bounded.

use super::{target::Request, Link};
use crate::os::{
    mem,
    time::Time,
    work::{self, Task, WorkQueue},
};
use kernel::{
    page::PAGE_SIZE,
    prelude::*,
    sync::{new_mutex, Arc, Mutex},
    workqueue::{impl_has_delayed_work, new_delayed_work, DelayedWork, WorkItem},
};

/// The pages that peers' requests may hold at once.
const SCRATCH_PAGES: usize = (64 << 20) / PAGE_SIZE;
/// The requests that may wait at once. Credits don't bound them: they outlast their connections.
const MAX_PARKED: usize = 4096;

struct Parked {
    link: Link,
    request: Request,
    due: Time,
}

struct State {
    parked: KVVec<Parked>,
    free_pages: usize,
    closed: bool,
}

#[pin_data]
pub(super) struct Backlog {
    #[pin]
    state: Mutex<State>,
    #[pin]
    work: DelayedWork<Self>,
    queue: WorkQueue,
}

/// The right to allocate some pages of scratch memory. Dropping it may sleep.
pub(super) struct PageGrant {
    backlog: Arc<Backlog>,
    pages: usize,
}

impl Backlog {
    pub(super) fn new() -> Result<Arc<Self>> {
        let queue = WorkQueue::unbound(c"ko2iblnd_host")?;

        mem::arc(pin_init!(Self {
            state <- new_mutex!(State {
                parked: KVVec::new(),
                free_pages: SCRATCH_PAGES,
                closed: false,
            }),
            work <- new_delayed_work!("ko2iblnd_backlog"),
            queue,
        }))
    }

    /// Grants `pages` pages, if so many are free.
    pub(super) fn grant(self: &Arc<Self>, pages: usize) -> Option<PageGrant> {
        self.grant_from(&mut self.state.lock(), pages)
    }

    fn grant_from(self: &Arc<Self>, state: &mut State, pages: usize) -> Option<PageGrant> {
        state.free_pages = state.free_pages.checked_sub(pages)?;
        Some(PageGrant {
            backlog: self.clone(),
            pages,
        })
    }

    /// Serves `request` once it is `due` and has its memory. Hands it back if it can't be kept.
    pub(super) fn park(
        self: &Arc<Self>,
        link: &Link,
        request: Request,
        due: Time,
    ) -> Option<Request> {
        let mut state = self.state.lock();
        let flags = GFP_KERNEL | __GFP_NOWARN;

        if state.closed
            || state.parked.len() >= MAX_PARKED
            || mem::allocate(|| state.parked.reserve(1, flags)).is_err()
        {
            return Some(request);
        }

        let link = link.clone();
        let refused = state
            .parked
            .push_within_capacity(Parked { link, request, due });

        work::kick(self);
        refused.err().map(|refused| refused.0.request)
    }

    /// Serves the oldest request that `is_due` and has its memory. Returns false if there is none.
    fn serve_one(self: &Arc<Self>, is_due: impl Fn(&Parked) -> bool) -> bool {
        let mut state = self.state.lock();
        let free = state.free_pages;
        let found = state
            .parked
            .iter()
            .position(|parked| is_due(parked) && parked.request.scratch_pages() <= free);
        let Some(parked) = found.and_then(|index| state.parked.remove(index).ok()) else {
            return false;
        };
        let grant = self.grant_from(&mut state, parked.request.scratch_pages());

        drop(state);
        parked.request.serve(&parked.link, grant);
        true
    }

    /// Serves, on this thread, a request that has asked for re-entry and for no delay.
    pub(super) fn reenter(self: &Arc<Self>) -> bool {
        self.serve_one(|parked| parked.request.awaits_echo())
    }

    /// Drops the requests that wait, takes no more, and ends the work item.
    fn close(self: &Arc<Self>) {
        let parked = {
            let mut state = self.state.lock();

            state.closed = true;
            core::mem::take(&mut state.parked)
        };

        drop(parked);
        work::kick(self);
        self.queue.flush();
    }
}

impl_has_delayed_work! {
    impl HasDelayedWork<Self> for Backlog { self.work }
}

impl Task for Backlog {
    fn queue(&self) -> &WorkQueue {
        &self.queue
    }
}

impl WorkItem for Backlog {
    type Pointer = Arc<Self>;

    fn run(this: Arc<Self>) {
        let now = Time::now();

        while this.serve_one(|parked| parked.due <= now) {
            crate::os::task::yield_if_due();
        }

        // Those that are due already lack memory, and the end of a grant wakes them.
        let state = this.state.lock();
        let dues = state.parked.iter().map(|parked| parked.due);
        if let Some(next) = dues.filter(|&due| due > now).min() {
            work::arm(&this, next);
        }
    }
}

impl Drop for PageGrant {
    fn drop(&mut self) {
        let mut state = self.backlog.state.lock();

        state.free_pages += self.pages;
        if self.pages > 0 && !state.parked.is_empty() {
            work::kick(&self.backlog);
        }
    }
}

/// Keeps a [`Backlog`] open. It must be dropped before the driver, whose messages wait there.
pub(super) struct BacklogGuard(pub(super) Arc<Backlog>);

impl Drop for BacklogGuard {
    fn drop(&mut self) {
        self.0.close();
    }
}
