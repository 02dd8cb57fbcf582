// SPDX-License-Identifier: GPL-2.0

//! The KUnit suite of these wrappers.

use kernel::prelude::*;

#[kunit_tests(ko2iblnd_os)]
mod tests {
    use crate::os::{
        cpu,
        log::RateLimit,
        mem::{self, Bytes},
        net::{Name, Namespace},
        page_list::PageList,
        task,
        time::Time,
        wait::{UseCount, WaitQueue},
        work::{self, Task, WorkQueue},
    };
    use core::net::Ipv4Addr;
    use kernel::{
        alloc::NumaNode,
        page::PAGE_SIZE,
        prelude::*,
        sync::{
            atomic::{Atomic, Relaxed},
            Arc,
        },
        workqueue::{impl_has_delayed_work, new_delayed_work, DelayedWork, WorkItem},
    };

    #[pin_data]
    struct Counter {
        queue: Arc<WorkQueue>,
        runs: Atomic<u32>,
        #[pin]
        work: DelayedWork<Self>,
    }

    impl_has_delayed_work! {
        impl HasDelayedWork<Self> for Counter { self.work }
    }

    impl WorkItem for Counter {
        type Pointer = Arc<Self>;

        fn run(this: Arc<Self>) {
            this.runs.add(u32::from(task::is_work_item()), Relaxed);
        }
    }

    impl Task for Counter {
        fn queue(&self) -> &WorkQueue {
            &self.queue
        }
    }

    #[test]
    fn a_kick_overtakes_the_timer() -> Result {
        let queue = mem::arc(WorkQueue::unbound(c"o2ib_kunit")?)?;
        let shared = queue.clone();
        let counter = mem::arc(pin_init!(Counter {
            queue: shared,
            runs: Atomic::new(0),
            work <- new_delayed_work!("Counter::work"),
        }))?;

        work::arm(&counter, Time::now().after(3_600_000));
        queue.flush();
        let before = counter.runs.load(Relaxed);
        work::kick(&counter);
        queue.flush();

        assert_eq!((before, counter.runs.load(Relaxed)), (0, 1));
        assert!(!task::is_work_item());
        Ok(())
    }

    #[test]
    fn a_use_count_follows_its_guards() -> Result {
        let users = UseCount::new()?;
        let first = users.guard();
        let second = first.clone();

        assert_eq!(users.count(), 2);
        drop((first, second));
        users.wait();
        assert_eq!(users.count(), 0);
        Ok(())
    }

    #[test]
    fn a_sleep_ends_at_its_timeout_or_never_begins() -> Result {
        let queue = KBox::pin_init(WaitQueue::new(), GFP_KERNEL)?;
        let start = Time::now();

        queue.sleep(usize::MAX, || true);
        queue.sleep(start.after(50).as_timeout(), || false);
        assert!(Time::now().millis_since(start) >= 40);
        Ok(())
    }

    #[test]
    fn time_saturates() {
        let (now, end) = (Time::now(), Time::now().after(u64::MAX));

        assert_eq!(now.after(1500).millis_since(now), 1500);
        assert_eq!(now.nanos_since(end), 0);
        assert!(end.after(1) == end && end.as_timeout() > 0);
    }

    #[test]
    fn a_span_is_copied_across_pages_and_gaps() -> Result {
        let pages = PageList::new(3 * PAGE_SIZE, true)?;
        let span = pages.span(PAGE_SIZE - 3, 8).ok_or(EINVAL)?;
        let mut around = [0xff; 10];

        span.write(b"12345678")?;
        pages
            .span(PAGE_SIZE - 4, 10)
            .ok_or(EINVAL)?
            .read(&mut around)?;
        assert_eq!(&around, b"\x0012345678\0");
        assert_eq!(span.chunks().count(), 2);
        assert!(span.slice(1, 8).is_none() && span.slice(usize::MAX, 2).is_none());
        assert!(pages.span(4 * PAGE_SIZE, 1).is_none());
        Ok(())
    }

    #[test]
    fn bytes_start_as_zeros() -> Result {
        let bytes = Bytes::new(PAGE_SIZE, NumaNode::NO_NODE)?;

        assert!(bytes.len() == PAGE_SIZE && bytes.iter().all(|&byte| byte == 0));
        Ok(())
    }

    #[test]
    fn a_flood_of_log_lines_is_cut_short() {
        let limit = RateLimit::new();
        let admitted = (0..1000).filter(|_| limit.admit()).count();

        // A second period may have begun.
        assert!((10..=20).contains(&admitted));
    }

    #[test]
    fn interfaces_are_found_by_name() -> Result {
        let namespace = Namespace::current()?;
        let address_of = |name: &[u8]| namespace.address_of(&Name::new(name).ok_or(E2BIG)?);

        assert_eq!(address_of(b"lo"), Ok(Ipv4Addr::LOCALHOST));
        assert_eq!(address_of(b"absent0"), Err(ENODEV));
        assert_eq!(address_of(b"sixteen_letters_"), Err(E2BIG));
        Ok(())
    }

    #[test]
    fn a_cpu_that_does_not_exist_has_no_node() {
        assert!(cpu::is_online(0) && cpu::node_of(0).is_some());
        assert!(cpu::node_of(u32::MAX).is_none());
    }
}
