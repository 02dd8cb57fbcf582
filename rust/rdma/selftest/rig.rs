// SPDX-License-Identifier: GPL-2.0

//! Two connected queue pairs, and a sink that the far one has opened to the near one.

use super::{
    super::{buffer::AtomicResult, list::Mapper, *},
    check, Failed, Verdict,
};
use crate::{
    bindings,
    os::{
        mem::{self, Bytes},
        net::Namespace,
        pages::Span,
        task,
        time::Time,
    },
};
use core::net::{Ipv4Addr, SocketAddrV4};
use kernel::{
    alloc::NumaNode,
    new_spinlock,
    page::PAGE_SIZE,
    prelude::*,
    sync::{
        atomic::{Atomic, Relaxed},
        Arc, SpinLock,
    },
    time::{delay::fsleep, Delta},
};

const PAGES: usize = 4;
/// The size of the source and of the sink.
pub(super) const LEN: usize = PAGES * PAGE_SIZE;
pub(super) const SINK_FILL: u8 = 0xa5;
pub(super) const MESSAGE: &[u8] = b"a message";
pub(super) const IMMEDIATE: u32 = 0x0102_0304;
const PATIENCE_MS: u64 = 20_000;
const DEPTH: u32 = 8;

fn source_byte(at: usize) -> u8 {
    (at % 251) as u8
}

/// Polls `ready` until it gives something, or for `millis`.
fn within<T>(millis: u64, mut ready: impl FnMut() -> Option<T>) -> Result<T> {
    let deadline = Time::now().after(millis);

    loop {
        match ready() {
            Some(value) => return Ok(value),
            None if Time::now() > deadline => return Err(ETIMEDOUT),
            None => fsleep(Delta::from_millis(2)),
        }
    }
}

/// Contiguous pages, listed one by one.
pub(super) struct Pages {
    _bytes: Bytes,
    vecs: [bindings::bio_vec; PAGES],
    mapper: Option<&'static Mapper>,
}

impl Pages {
    fn new(byte: impl Fn(usize) -> u8, mapper: Option<&'static Mapper>) -> Result<Self> {
        let mut bytes = Bytes::new(LEN, NumaNode::NO_NODE)?;

        bytes
            .iter_mut()
            .enumerate()
            .for_each(|(at, to)| *to = byte(at));
        let vecs = core::array::from_fn(|index| bindings::bio_vec {
            // SAFETY: The address is within `bytes`, which are in the linear map.
            bv_page: unsafe {
                bindings::virt_to_page(bytes.as_raw().add(index * PAGE_SIZE).cast())
            },
            bv_len: PAGE_SIZE as u32,
            bv_offset: 0,
        });
        Ok(Self {
            _bytes: bytes,
            vecs,
            mapper,
        })
    }
}

impl Memory for Pages {
    fn span(&self) -> Span<'_> {
        // SAFETY: The vectors describe the bytes, which are page-aligned and live as long.
        unsafe { Span::from_raw(self.vecs.as_ptr(), PAGES, 0, LEN) }.unwrap_or(Span::EMPTY)
    }

    fn mapper(&self) -> Option<&'static Mapper> {
        self.mapper
    }
}

/// All that any of the operations needs.
pub(super) struct Cookie {
    pub(super) number: u32,
    pub(super) buffer: SendBuffer,
    pub(super) region: Region<Pages>,
    pub(super) old: AtomicResult,
}

/// Counts the steps of the handshake, and keeps the id of its request.
#[pin_data]
struct Mailbox {
    steps: Atomic<u32>,
    #[pin]
    adopted: SpinLock<Adopted>,
}

impl Mailbox {
    fn new() -> Result<Arc<Self>> {
        mem::arc(pin_init!(Self {
            steps: Atomic::new(0),
            adopted <- new_spinlock!(Adopted(None)),
        }))
    }
}

struct Adopted(Option<Id>);

impl Unpin for Adopted {}

impl EventHandler for Mailbox {
    fn cm_event(this: &Arc<Self>, event: Event<'_>) {
        if matches!(
            event,
            Event::AddrResolved | Event::RouteResolved | Event::Established(_)
        ) {
            this.steps.add(1, Relaxed);
        }
    }
}

impl RequestHandler for Mailbox {
    fn connect_request(this: &Arc<Self>, request: ConnectRequest<'_>) {
        let is_first = this.adopted.lock().0.is_none();

        if let (true, Ok(adoption)) = (is_first, request.prepare()) {
            let id = request.adopt(adoption, this.clone());
            this.adopted.lock().0 = Some(id);
        }
    }
}

impl CqHandler for Mailbox {
    fn completions_ready(_: &Arc<Self>) {}
}

impl SrqHandler for Mailbox {
    fn running_low(_: &Arc<Self>) {}
}

impl QpHandler for Mailbox {
    fn qp_event(_: &Arc<Self>, _: QpEvent) {}
}

/// Tries to make a queue pair at `addr` with a completion queue, or else a shared receive queue,
/// of another device.
pub(super) fn mix_devices(
    client: &Client,
    namespace: &Namespace,
    addr: Ipv4Addr,
    is_cq: bool,
) -> Verdict {
    let mailbox = Mailbox::new()?;
    let id = Id::new(namespace, mailbox.clone())?;

    id.bind(SocketAddrV4::new(addr, 0), false)?;
    let own = id.device(client)?.0;
    let other = client.other_than(&own).ok_or(ENODEV)?;
    let (of_cq, of_srq) = if is_cq {
        (&other, &own)
    } else {
        (&own, &other)
    };
    let spec = QpSpec {
        pd: &Pd::new(&own)?,
        cq: &Cq::new(of_cq, 2 * DEPTH, 0, mailbox.clone())?,
        sends: DEPTH,
        sges: 1,
        inline: 0,
        signal_all: false,
        receives: Receives::Shared(Srq::new(&Pd::new(of_srq)?, DEPTH, mailbox.clone())?),
    };
    let made = QueuePair::<KBox<Cookie>, RecvBuffer>::new(&id, spec, mailbox);

    check(made.is_err_and(|error| error == EINVAL), "the refusal")
}

/// One end of the connection.
pub(super) struct End {
    pub(super) qp: QueuePair<KBox<Cookie>, RecvBuffer>,
    pub(super) id: Id,
    cq: Arc<Cq>,
    batch: Batch,
    /// The first receive that has not been taken, with its immediate data.
    received: Option<(RecvBuffer, Option<u32>)>,
    flushed: bool,
}

impl End {
    fn new(id: Id, pd: &Arc<Pd>, mailbox: &Arc<Mailbox>) -> Result<Self> {
        let cq = Cq::new(pd.device(), 2 * DEPTH, 0, mailbox.clone())?;
        let spec = QpSpec {
            pd,
            cq: &cq,
            sends: DEPTH,
            sges: PAGES as u32,
            inline: 0,
            signal_all: false,
            receives: Receives::Own(DEPTH),
        };
        let mut qp = QueuePair::new(&id, spec, mailbox.clone())?;

        for _ in 0..DEPTH / 2 {
            qp.post_receives([RecvBuffer::new(pd.device(), 64, NumaNode::NO_NODE)?].into_iter())?;
        }
        Ok(Self {
            qp,
            id,
            cq,
            batch: Batch::new(1)?,
            received: None,
            flushed: false,
        })
    }

    pub(super) fn post(
        &mut self,
        cookie: KBox<Cookie>,
        signalled: bool,
        build: impl for<'a> FnOnce(&'a mut Cookie, &mut WrBuilder<'_, 'a>) -> Result,
    ) -> Result {
        let mut sends = self.qp.sends();

        sends
            .add(cookie, Time::now(), |cookie, requests| {
                build(cookie, requests)
            })
            .map_err(|_| ENOSPC)?;
        if signalled {
            sends.signal();
        }
        sends.post_send()
    }

    fn poll(&mut self) {
        for completion in self.cq.poll(&mut self.batch) {
            if !completion.is_receive() {
                self.qp.sends().complete(completion);
                continue;
            }

            let immediate = completion.extra(bindings::IB_WC_WITH_IMM).map(u32::from_be);
            self.flushed |= completion.status().is_err();
            let buffer = self
                .qp
                .complete_receive(completion)
                .map(|buffer| (buffer, immediate));
            self.received = self.received.take().or(buffer);
        }
    }

    fn reap_within(&mut self, millis: u64) -> Result<(KBox<Cookie>, SendStatus)> {
        within(millis, || {
            self.poll();
            self.qp.sends().collect()
        })
    }

    /// Waits for a cookie to come back.
    pub(super) fn reap(&mut self) -> Result<(KBox<Cookie>, SendStatus)> {
        self.reap_within(PATIENCE_MS)
    }

    /// Whether no cookie comes back for a while.
    pub(super) fn is_silent(&mut self) -> bool {
        self.reap_within(100).is_err()
    }

    /// Waits until the queue pair has broken.
    pub(super) fn await_flush(&mut self) -> Result {
        within(PATIENCE_MS, || {
            self.poll();
            self.flushed.then_some(())
        })
    }
}

pub(super) struct Rig {
    pub(super) near: End,
    pub(super) far: End,
    pub(super) device: Device,
    pub(super) is_iwarp: bool,
    pub(super) remote: Remote,
    sink: Option<KBox<Cookie>>,
    pd: Arc<Pd>,
}

impl Rig {
    pub(super) fn new(
        client: &Client,
        namespace: &Namespace,
        addr: Ipv4Addr,
    ) -> Result<Self, Failed> {
        let mailbox = Mailbox::new()?;
        let step = |count| {
            within(PATIENCE_MS, || {
                (mailbox.steps.load(Relaxed) >= count).then_some(())
            })
        };
        // Below the ephemeral ports, and unlikely to be in TIME_WAIT from an earlier case.
        let service = SocketAddrV4::new(addr, 10_000 + (task::random() % 20_000) as u16);
        let params = ConnParams {
            private_data: &[],
            retry_count: 7,
            rnr_retry_count: 7,
            atomics: 1,
        };

        let listener = Listener::bind(namespace, service, mailbox.clone())?;
        let (device, port) = listener.device(client)?;
        let pd = Pd::new(&device)?;
        listener.listen(1)?;

        let id = Id::new(namespace, mailbox.clone())?;
        id.bind(SocketAddrV4::new(addr, 0), false)?;
        id.resolve_addr(service, PATIENCE_MS)?;
        step(1)?;
        id.resolve_route(None, PATIENCE_MS)?;
        step(2)?;
        let near = End::new(id, &pd, &mailbox)?;
        near.id.connect(&params)?;

        let adopted = within(PATIENCE_MS, || mailbox.adopted.lock().0.take());
        drop(listener);
        // One that came too late holds the mailbox, which holds it.
        let late = mailbox.adopted.lock().0.take();
        drop(late);
        let far = End::new(adopted?, &pd, &mailbox)?;
        far.id.accept(&params)?;
        step(4)?;

        let is_iwarp = device.is_iwarp(port);
        let mut rig = Self {
            near,
            far,
            device,
            is_iwarp,
            remote: Remote::default(),
            sink: None,
            pd,
        };
        rig.open_sink()?;
        Ok(rig)
    }

    fn blank_cookie(&self, number: u32) -> Result<KBox<Cookie>> {
        let mut buffer = SendBuffer::new(&self.device, MESSAGE.len(), NumaNode::NO_NODE)?;

        buffer
            .bytes_mut()
            .iter_mut()
            .zip(MESSAGE)
            .for_each(|(to, &byte)| *to = byte);
        let cookie = Cookie {
            number,
            buffer,
            region: Region::new(&self.pd, 2 * PAGES as u32, false, NumaNode::NO_NODE)?,
            old: AtomicResult::new(&self.device)?,
        };
        mem::allocate(|| KBox::new(cookie, GFP_KERNEL))
    }

    /// A cookie whose region is a source.
    pub(super) fn cookie(
        &self,
        number: u32,
        mapper: Option<&'static Mapper>,
    ) -> Result<KBox<Cookie>> {
        let mut cookie = self.blank_cookie(number)?;

        cookie
            .region
            .map_source(Pages::new(source_byte, mapper)?)
            .map_err(|(error, _)| error)?;
        Ok(cookie)
    }

    fn open_sink(&mut self) -> Verdict {
        let mut cookie = self.blank_cookie(0)?;

        cookie
            .region
            .map_sink(Pages::new(|_| SINK_FILL, None)?)
            .map_err(|(error, _)| error)?;
        let remote_desc = cookie.region.remote_desc().ok_or(EINVAL)?;
        self.remote = Remote {
            addr: remote_desc.ranges[0].0,
            key: remote_desc.key,
        };
        check(
            self.remote.addr < PAGE_SIZE as u64,
            "the sink's address, which must tell nothing",
        )?;

        self.far.post(cookie, true, |cookie, requests| {
            requests.register_for_atomics(&mut cookie.region)
        })?;
        let (cookie, send_status) = self.far.reap()?;
        check(
            send_status == SendStatus::Done && cookie.region.is_open(),
            "the registration",
        )?;
        self.sink = Some(cookie);
        Ok(())
    }

    pub(super) fn close_sink(&mut self) -> Verdict {
        let cookie = self.sink.take().ok_or(EINVAL)?;

        self.far.post(cookie, true, |cookie, requests| {
            requests.invalidate(&mut cookie.region)
        })?;
        let (cookie, send_status) = self.far.reap()?;
        check(
            send_status == SendStatus::Done && !cookie.region.is_open(),
            "the invalidation",
        )?;
        self.sink = Some(cookie);
        Ok(())
    }

    /// Waits for a message, or immediate data, at the far end.
    pub(super) fn receive(&mut self) -> Result<(RecvBuffer, Option<u32>)> {
        within(PATIENCE_MS, || {
            self.far.poll();
            self.far.received.take()
        })
    }

    /// A copy of the sink.
    pub(super) fn sink(&self) -> Result<Bytes> {
        let mut copy = Bytes::new(LEN, NumaNode::NO_NODE)?;

        self.sink
            .as_ref()
            .and_then(|sink| sink.region.memory())
            .ok_or(EINVAL)?
            .span()
            .read(&mut copy)?;
        Ok(copy)
    }

    /// Waits until the sink equals a source. On iWARP a write completes before it arrives.
    pub(super) fn holds_source(&self) -> Verdict {
        let equal = |sink: Bytes| {
            sink.iter()
                .enumerate()
                .all(|(at, &byte)| byte == source_byte(at))
        };

        check(
            within(PATIENCE_MS, || self.sink().is_ok_and(equal).then_some(())).is_ok(),
            "the remote memory",
        )
    }

    pub(super) fn is_untouched(&self) -> Verdict {
        check(
            self.sink()?.iter().all(|&byte| byte == SINK_FILL),
            "the remote memory, which changed",
        )
    }
}
