// SPDX-License-Identifier: GPL-2.0

//! The work item of a shared CQ, which is the one path of all completions.
//!
//! It never runs twice at once and runs again if woken meanwhile, so the queue has one consumer and
//! no wake-up is lost.

use super::{
    gathering::{self, Conns},
    QpOwner, Queues, SharedCq, BATCH,
};
use crate::{
    os::{
        cpu, fault, log,
        mem::{self, NoIo},
        params,
        time::Time,
        work::{self, Task, WorkQueue},
    },
    proto::{
        errno::Described,
        health::Fault,
        moderation::{Activity, Moderator},
    },
    rdma::{Batch, Completion, CqHandler},
};
use kernel::{prelude::*, sync::Arc, workqueue::WorkItem};

/// How many polls the work item makes before it lets others have the CPU.
const BUDGET: usize = 4;

/// What only the work item uses.
pub(super) struct Poller<C: QpOwner> {
    queues: Queues<C>,
    batch: Batch,
    /// The connections that are plugged for this batch, by the key of their queue pairs.
    touched: KVec<(usize, Arc<C>)>,
    /// Those whose messages have gathered.
    gathered: Conns<C>,
    moderator: Moderator,
}

/// What follows a poll.
enum Next {
    /// The queue may hold more.
    Poll,
    Arm,
    /// For so many nanoseconds.
    Pause(u64),
}

impl<C: QpOwner> Unpin for Poller<C> {}

impl<C: QpOwner> Poller<C> {
    pub(super) fn new(queues: Queues<C>) -> Result<Self> {
        Ok(Self {
            queues,
            batch: Batch::new(BATCH)?,
            touched: mem::allocate(|| KVec::with_capacity(BATCH, GFP_KERNEL))?,
            gathered: gathering::no_conns()?,
            moderator: Moderator::default(),
        })
    }
}

impl<C: QpOwner> SharedCq<C> {
    /// Finds the connection of `completion`, and plugs it until the end of the batch.
    fn touch<'a>(
        &self,
        touched: &'a mut KVec<(usize, Arc<C>)>,
        completion: &Completion<'_>,
    ) -> Option<&'a Arc<C>> {
        let key = completion.queue_pair();

        if let Some(index) = touched.iter().rposition(|(known, _)| *known == key) {
            return touched.get(index).map(|(_, conn)| conn);
        }

        let conn = self.inner.lock().members.get(&key)?.clone();
        // There is room: a batch has no more connections than completions.
        touched.push_within_capacity((key, conn)).ok()?;
        touched
            .last()
            .map(|(_, conn)| conn)
            .inspect(|conn| conn.plug())
    }

    /// Handles one batch of completions.
    fn poll(
        &self,
        Poller {
            queues,
            batch,
            touched,
            gathered,
            moderator,
        }: &mut Poller<C>,
        woken: bool,
    ) -> Next {
        let now = || Time::now().as_nanos();

        moderator.polling(now);
        let mut inner = self.inner.lock();
        let draining = inner.draining;

        if let Some(gathering) = &mut inner.gathering {
            gathering.hand_over(gathered);
        }
        drop(inner);

        let completions = queues.cq.poll(batch);
        let count = completions.len();

        for completion in completions {
            let conn = self.touch(touched, &completion);

            match (
                queues.srq.as_ref().filter(|_| completion.is_receive()),
                conn,
            ) {
                (Some(srq), conn) => {
                    let status = completion.status();
                    match (srq.complete(completion), conn) {
                        (Some(rx), Some(conn)) => conn.receive(rx, status),
                        (Some(rx), None) => self.recycle(rx),
                        (None, _) => {}
                    }
                }
                (None, Some(conn)) => conn.complete(completion),
                (None, None) => {}
            }
        }

        // The buffers go back before the credits that promise them.
        let refilled = self.replenish(queues);
        if let Err(error) = refilled {
            let error = Described(error.to_errno());

            log::problem!("refilling a shared receive queue failed with {error}");
        }
        let mut found = Activity::default();
        for (_, conn) in touched.drain_all() {
            found.merge(conn.unplug());
        }
        for conn in gathered.drain_all() {
            conn.flush();
        }

        let mut inner = self.inner.lock();
        inner.starved = refilled.is_err();
        inner.summary.wakeups += u64::from(woken);
        inner.summary.polls += 1;
        inner.summary.completions += count as u64;
        if count < BATCH {
            inner.emptied = inner.summary.polls;
            inner.draining -= draining;
            inner.summary.taken -= draining;
        }
        drop(inner);

        let pause = match params::cq_moderation() {
            0 => None,
            _ => moderator.polled(now, found),
        };
        match count {
            BATCH => Next::Poll,
            _ => pause.map_or(Next::Arm, Next::Pause),
        }
    }
}

impl<C: QpOwner> WorkItem for SharedCq<C> {
    type Pointer = Arc<Self>;

    fn run(this: Arc<Self>) {
        // The upper layer allocates in its upcalls, and I/O would need these very completions.
        let _scope = NoIo::enter();
        let mut poller = this.poller.lock();
        let Some(poller) = &mut *poller else { return };

        fault::stall("poll");
        this.check_faults();
        for round in 0..BUDGET {
            match this.poll(poller, round == 0) {
                Next::Pause(nanos) => return this.pause_until(Time::now().after_nanos(nanos)),
                Next::Arm if !poller.queues.cq.arm() => return,
                Next::Arm | Next::Poll => {}
            }
        }
        work::wake(&this);
    }
}

impl<C: QpOwner> Task for SharedCq<C> {
    fn queue(&self) -> &WorkQueue {
        if self.is_unbound {
            &self.workqueues.unbound_pollers
        } else {
            &self.workqueues.pollers
        }
    }

    /// Work for a CPU that is offline would run on any, inside the partition or not.
    fn cpu(&self) -> Option<u32> {
        let own = SharedCq::cpu(self).filter(|&cpu| cpu::is_online(cpu));

        own.or_else(|| self.cpus.online().next())
    }
}

impl<C: QpOwner> CqHandler for SharedCq<C> {
    fn completions_ready(this: &Arc<Self>) {
        work::wake(this);
    }

    fn cq_failed(this: &Arc<Self>) {
        this.report(Fault::Cq);
    }
}
