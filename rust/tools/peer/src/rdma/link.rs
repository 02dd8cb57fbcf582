// SPDX-License-Identifier: GPL-2.0

//! A queue pair on which each send and write is awaited, and each receive is reposted at once.

use super::{check, created, readable, sys, Event, Id, Region};
use anyhow::{bail, Context, Result};
use std::{
    collections::VecDeque,
    ffi::CStr,
    ops::Range,
    ptr::null_mut,
    rc::Rc,
    time::{Duration, Instant},
};

const BUFFER: usize = 4096;
/// The work request id of sends and writes. A receive has the index of its buffer.
const OUTGOING: u64 = u64::MAX;
/// How long a request may outlast its connection. siw loses one that is posted as that fails.
const FLUSH_TIME: Duration = Duration::from_secs(2);

/// What came of waiting for a message.
pub enum Arrival {
    Message(Vec<u8>),
    Closed,
    Nothing,
}

pub struct Link {
    id: Rc<Id>,
    channel: *mut sys::ibv_comp_channel,
    cq: *mut sys::ibv_cq,
    /// The receive buffers, and then room for a send that is larger than any should be.
    buffers: Region,
    receives: usize,
    patience: Duration,
    inbox: VecDeque<Vec<u8>>,
    /// The status of the last send or write, once it has one.
    outcome: Option<sys::ibv_wc_status>,
    closed: bool,
}

impl Link {
    /// Gives `id` its queues, with `receives` posted. A send may take as long as `patience`.
    pub fn new(id: Id, receives: usize, patience: Duration) -> Result<Self> {
        let id = Rc::new(id);
        let mut link = Self {
            buffers: Region::new(&id, (receives + 2) * BUFFER, false)?,
            id,
            channel: null_mut(),
            cq: null_mut(),
            receives,
            patience,
            inbox: VecDeque::new(),
            outcome: None,
            closed: false,
        };

        link.create_queues().context("creating queues")?;
        (0..receives).try_for_each(|index| link.post_receive(index))?;
        Ok(link)
    }

    fn create_queues(&mut self) -> Result<()> {
        let cap = sys::ibv_qp_cap {
            max_send_wr: 2,
            max_recv_wr: self.receives as u32 + 1,
            max_send_sge: 1,
            max_recv_sge: 1,
            max_inline_data: 0,
        };
        let entries = (cap.max_send_wr + cap.max_recv_wr).try_into()?;

        // SAFETY: The id is on a device. Each object is checked before the next one uses it.
        unsafe {
            let device = (*self.id.raw).verbs;
            self.channel = created(sys::ibv_create_comp_channel(device), "channel")?;
            let cq = sys::ibv_create_cq(device, entries, null_mut(), self.channel, 0);
            self.cq = created(cq, "CQ")?;

            let mut attributes = sys::ibv_qp_init_attr {
                send_cq: cq,
                recv_cq: cq,
                cap,
                qp_type: sys::IBV_QPT_RC,
                sq_sig_all: 1,
                ..Default::default()
            };
            check(
                sys::rdma_create_qp(self.id.raw, null_mut(), &mut attributes),
                "QP",
            )?;
        }
        self.arm()
    }

    pub fn id(&self) -> &Id {
        &self.id
    }

    pub fn region(&self, len: usize, zero_based: bool) -> Result<Region> {
        // siw ignores the address that a registration asks for.
        Region::new(&self.id, len, zero_based && !self.id.is_iwarp())
    }

    /// Sends a request with `data`, or accepts one. `rnr_retries` is for the peer's sends.
    pub fn handshake(&self, active: bool, data: &[u8], rnr_retries: u8) -> Result<()> {
        let mut parameters = sys::rdma_conn_param {
            private_data: data.as_ptr().cast(),
            private_data_len: data.len().try_into()?,
            flow_control: 1,
            retry_count: 7,
            rnr_retry_count: rnr_retries,
            ..Default::default()
        };
        let call = if active {
            sys::rdma_connect
        } else {
            sys::rdma_accept
        };

        // SAFETY: The id is live, and `data` outlasts the call.
        check(
            unsafe { call(self.id.raw, &mut parameters) },
            "starting the handshake",
        )
    }

    /// The provider's functions, which libibverbs calls from inline wrappers.
    fn ops(&self) -> &sys::ibv_context_ops {
        // SAFETY: The id keeps its device open.
        unsafe { &(*(*self.id.raw).verbs).ops }
    }

    fn arm(&self) -> Result<()> {
        let notify = self.ops().req_notify_cq.context("no req_notify_cq")?;

        // SAFETY: The CQ is live.
        check(unsafe { notify(self.cq, 0) }, "arming the CQ")
    }

    fn post_receive(&self, index: usize) -> Result<()> {
        let post = self.ops().post_recv.context("no post_recv")?;
        let mut sge = self.buffers.sge(index * BUFFER..(index + 1) * BUFFER);
        let mut request = sys::ibv_recv_wr {
            wr_id: index as u64,
            next: null_mut(),
            sg_list: &mut sge,
            num_sge: 1,
        };

        // SAFETY: The QP is live, and the buffers outlast it.
        let status = unsafe { post((*self.id.raw).qp, &mut request, &mut null_mut()) };
        check(status, "posting a receive")
    }

    pub fn send(&mut self, bytes: &[u8]) -> Result<()> {
        let at = self.receives * BUFFER;
        let request = sys::ibv_send_wr {
            opcode: sys::IBV_WR_SEND,
            ..Default::default()
        };

        self.buffers.write(at, bytes);
        self.run(request, self.buffers.sge(at..at + bytes.len()))
    }

    pub fn write(&mut self, from: &Region, range: Range<usize>, key: u32, addr: u64) -> Result<()> {
        let mut request = sys::ibv_send_wr {
            opcode: sys::IBV_WR_RDMA_WRITE,
            ..Default::default()
        };

        (request.wr.rdma.rkey, request.wr.rdma.remote_addr) = (key, addr);
        self.run(request, from.sge(range))
    }

    fn run(&mut self, mut request: sys::ibv_send_wr, mut sge: sys::ibv_sge) -> Result<()> {
        let post = self.ops().post_send.context("no post_send")?;
        let deadline = Instant::now() + self.patience;

        (request.wr_id, request.sg_list, request.num_sge) = (OUTGOING, &mut sge, 1);
        // SAFETY: The QP is live. The device checks the key, should the memory go first.
        let status = unsafe { post((*self.id.raw).qp, &mut request, &mut null_mut()) };
        check(status, "posting a send")?;

        self.wait(deadline, |link| link.outcome.is_some() || link.closed)?;
        if self.closed {
            self.wait(Instant::now() + FLUSH_TIME, |link| link.outcome.is_some())?;
        }
        match self.outcome.take().context("a send did not complete")? {
            sys::IBV_WC_SUCCESS => Ok(()),
            status => {
                // SAFETY: The names are static strings.
                let name = unsafe { CStr::from_ptr(sys::ibv_wc_status_str(status)) };
                bail!("{}", name.to_string_lossy())
            }
        }
    }

    pub fn receive(&mut self, deadline: Instant) -> Result<Arrival> {
        self.wait(deadline, |link| link.closed || !link.inbox.is_empty())?;
        Ok(match self.inbox.pop_front() {
            Some(message) => Arrival::Message(message),
            None if self.closed => Arrival::Closed,
            None => Arrival::Nothing,
        })
    }

    fn wait(&mut self, deadline: Instant, done: impl Fn(&Self) -> bool) -> Result<()> {
        // SAFETY: The channel is open.
        let fds = [unsafe { (*self.channel).fd }, self.id.fd()];

        while !done(self) {
            let [completed, cm] = readable(fds, deadline)?;
            if completed {
                // SAFETY: The channel is open, and has an event of our one CQ.
                unsafe {
                    let status =
                        sys::ibv_get_cq_event(self.channel, &mut null_mut(), &mut null_mut());
                    check(status, "reading a CQ event")?;
                    sys::ibv_ack_cq_events(self.cq, 1);
                }
                self.arm()?;
                self.drain()?;
            } else if !cm {
                break;
            } else if !matches!(self.id.event(deadline)?, Some(Event::Established(_))) {
                self.closed = true;
                // SAFETY: The id is live. This flushes what is posted.
                unsafe { sys::rdma_disconnect(self.id.raw) };
            }
        }
        Ok(())
    }

    fn drain(&mut self) -> Result<()> {
        let poll = self.ops().poll_cq.context("no poll_cq")?;
        let mut completion = sys::ibv_wc::default();

        // SAFETY: The CQ is live, and there is room for one completion.
        while unsafe { poll(self.cq, 1, &mut completion) } == 1 {
            self.closed |= completion.status != sys::IBV_WC_SUCCESS;
            if completion.wr_id == OUTGOING {
                self.outcome = Some(completion.status);
            } else if completion.status == sys::IBV_WC_SUCCESS {
                let (index, len) = (completion.wr_id as usize, completion.byte_len as usize);
                let message = self.buffers.read(index * BUFFER..index * BUFFER + len);
                self.inbox.push_back(message);
                self.closed |= self.post_receive(index).is_err();
            }
        }
        Ok(())
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        // SAFETY: Each object is destroyed once, if it was created, after those that use it.
        unsafe {
            if !(*self.id.raw).qp.is_null() {
                sys::rdma_disconnect(self.id.raw);
                sys::rdma_destroy_qp(self.id.raw);
            }
            if !self.cq.is_null() {
                sys::ibv_destroy_cq(self.cq);
            }
            if !self.channel.is_null() {
                sys::ibv_destroy_comp_channel(self.channel);
            }
        }
    }
}
