// SPDX-License-Identifier: GPL-2.0

//! The KUnit suite of these wrappers, on the interface `ipif_name` and the first device. What takes
//! two connected queue pairs is in [`selftest`](super::selftest).

use kernel::prelude::*;

#[kunit_tests(ko2iblnd_rdma)]
mod tests {
    use crate::{
        os::{
            mem,
            net::{Name, Namespace},
            page_list::PageList,
            pages::Span,
            params,
        },
        rdma::{quirks::Provider, *},
    };
    use core::net::SocketAddrV4;
    use kernel::{alloc::NumaNode, page::PAGE_SIZE, prelude::*, sync::Arc};

    const LEN: usize = 4 * PAGE_SIZE;

    struct Deaf;

    impl EventHandler for Deaf {
        fn cm_event(_: &Arc<Self>, _: Event<'_>) {}
    }

    impl RequestHandler for Deaf {
        fn connect_request(_: &Arc<Self>, _: ConnectRequest<'_>) {}
    }

    impl CqHandler for Deaf {
        fn completions_ready(_: &Arc<Self>) {}
    }

    impl SrqHandler for Deaf {
        fn running_low(_: &Arc<Self>) {}
    }

    /// So many bytes of pages that are not adjacent.
    struct Pages(PageList, usize);

    impl Memory for Pages {
        fn span(&self) -> Span<'_> {
            self.0.span(0, self.1).unwrap_or(Span::EMPTY)
        }
    }

    fn pages(len: usize, gap: bool) -> Result<Pages> {
        Ok(Pages(PageList::new(len, gap)?, len))
    }

    fn bind(port: u16) -> Result<Listener> {
        let namespace = Namespace::current()?;
        let name = Name::new(params::ipif_name().to_bytes()).ok_or(E2BIG)?;
        let local = SocketAddrV4::new(namespace.address_of(&name)?, port);

        Listener::bind(&namespace, local, mem::arc(Deaf)?)
    }

    /// A failed assertion ends the thread and drops nothing, and unloading would then wait for the
    /// device for ever. So `test` only gathers what is asserted afterwards.
    fn with_pd<T>(test: impl FnOnce(&Arc<Pd>) -> Result<T>) -> Result<T> {
        // SAFETY: KUnit runs this once the module has loaded, and loading creates the client.
        let device = unsafe { Client::first_device() }.ok_or(ENODEV)?;
        let pd = Pd::new(&device)?;

        test(&pd)
    }

    fn region(pd: &Arc<Pd>) -> Result<Region<Pages>> {
        Region::new(pd, 5, false, NumaNode::NO_NODE)
    }

    #[test]
    fn a_port_has_one_listener() -> Result {
        let first = bind(20_987)?;

        first.listen(1)?;
        let second = bind(20_987).and_then(|second| second.listen(1));
        drop(first);

        assert!(second.is_err_and(Id::may_lack_port));
        bind(20_987)?.listen(1)
    }

    #[test]
    fn an_unknown_provider_gets_the_cautious_choices() {
        let unknown = Provider::from_id(crate::bindings::RDMA_DRIVER_USNIC);
        let quirks = Quirks::of(unknown, false);

        assert!(!quirks.sends_inline && !quirks.raises_last_wqe && !quirks.completes_in_workers);
    }

    #[test]
    fn an_iwarp_adapter_gets_none_of_the_workarounds_for_siw() {
        for (provider, expected) in [(Provider::Irdma, false), (Provider::Siw, true)] {
            let quirks = Quirks::of(provider, true);
            let workarounds = [
                quirks.invalidation_overtakes,
                quirks.lends_unsignalled_pages,
                quirks.fails_inline_invalidation,
            ];

            assert_eq!(workarounds, [expected; 3]);
            assert!(quirks.active_sends_first && !quirks.has_rnr_retry);
        }
    }

    #[test]
    fn an_idle_cq_is_empty_and_can_be_armed() -> Result {
        let (polled, missed) = with_pd(|pd| {
            let cq = Cq::new(pd.device(), 16, 0, mem::arc(Deaf)?)?;
            let polled = cq.poll(&mut Batch::new(4)?).len();

            Ok((polled, cq.arm()))
        })?;

        assert_eq!((polled, missed), (0, false));
        Ok(())
    }

    #[test]
    fn an_srq_takes_no_more_than_its_depth() -> Result {
        let (posted, count, excess) = with_pd(|pd| {
            let srq = Srq::new(pd, 4, mem::arc(Deaf)?)?;
            let buffer = |()| RecvBuffer::new(pd.device(), 64, NumaNode::NO_NODE).ok();
            // Beforehand, as posting takes them under a spinlock.
            let mut buffers = [(); 5].map(buffer).into_iter().flatten();
            let posted = srq.post(buffers.by_ref().take(4));
            let excess = srq.post(buffers);

            Ok((posted, srq.count(), excess))
        })?;

        assert_eq!((posted, count, excess.is_err()), (Ok(()), 4, true));
        Ok(())
    }

    #[test]
    fn a_sink_is_described_whole_and_is_shut_until_registered() -> Result {
        let (ranges, is_open, back) = with_pd(|pd| {
            let mut region = region(pd)?;

            region
                .map_sink(pages(LEN, false)?)
                .map_err(|(error, _)| error)?;
            let ranges = region.remote_desc().ok_or(EINVAL)?.ranges;
            Ok((ranges, region.is_open(), region.release(0).is_some()))
        })?;

        assert_eq!(ranges.map(|(_, len)| len as usize), [LEN, 0]);
        assert_eq!((is_open, back), (false, true));
        Ok(())
    }

    #[test]
    fn memory_that_cannot_be_a_sink_comes_back() -> Result {
        for (len, gap) in [(0, false), (LEN, true), (2 * LEN, false)] {
            let (returned, kept) = with_pd(|pd| {
                let mut region = region(pd)?;
                let refused = region.map_sink(pages(len, gap)?).err();

                Ok((
                    refused.map(|(_, memory)| memory.1),
                    region.memory().is_some(),
                ))
            })?;

            assert_eq!((returned, kept), (Some(len), false));
        }
        Ok(())
    }

    #[test]
    fn a_region_maps_one_source_at_a_time() -> Result {
        let (segments, second) = with_pd(|pd| {
            let mut region = region(pd)?;

            region
                .map_source(pages(LEN, false)?)
                .map_err(|(error, _)| error)?;
            let second = region
                .map_source(pages(1, false)?)
                .map_err(|(error, _)| error);
            Ok((region.segments(), second))
        })?;

        assert!((1..=4).contains(&segments));
        assert_eq!(second, Err(EBUSY));
        Ok(())
    }
}
