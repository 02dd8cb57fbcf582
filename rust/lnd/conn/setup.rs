// SPDX-License-Identifier: GPL-2.0

//! The handshake, from either side. [`proto::cm`](crate::proto::cm) says what each event means.

use super::{channel::Channel, Conn, ConnOwner, Control, Reply};
use crate::{
    lnd::{cq::QpOwner, hca::Hca, ni::Ni},
    os::{params, task, time::Time},
    proto::{
        cm::{Action, Event, State as Phase},
        eager, engine, errno,
        handshake::{ConnConfig, UNPRIVILEGED_PORT},
        health::Cause,
        peer::{RemoteReject, Role},
        reject::Reject,
        tunables::Deadlines,
    },
    rdma::{self, ConnParams, EventHandler, Id, QpEvent, QpHandler},
};
use core::net::SocketAddrV4;
use kernel::{
    prelude::*,
    sync::{
        atomic::{Full, Release},
        Arc,
    },
};

/// RNR retries without end, 0.64 ms apart: a shared receive queue is oversubscribed, and running
/// dry must only slow a peer down.
const RNR_FOR_EVER: u8 = 7;
const RNR_TIMER: u8 = 12;
/// How long the CM's work item may take to act on a notice of early traffic.
const CONFIRM_MS: u64 = 2000;
/// How many of the highest privileged ports iWARP connections are spread over.
const IWARP_PORTS: u64 = 360;

/// Names the step that an error is from.
fn during(step: &'static str) -> impl Fn(Error) -> Cause {
    move |error| Cause::Local(step, error.to_errno())
}

impl<O: ConnOwner> EventHandler for Conn<O> {
    fn cm_event(this: &Arc<Self>, event: rdma::Event<'_>) {
        let event = match event {
            rdma::Event::AddrResolved => Event::AddrResolved,
            rdma::Event::AddrError => Event::AddrError,
            rdma::Event::RouteResolved => Event::RouteResolved,
            rdma::Event::RouteError => Event::RouteError,
            #[cfg(ko2iblnd_test)]
            rdma::Event::Established(_)
                if this.role == Role::Passive && params::take_lose_established() =>
            {
                return
            }
            rdma::Event::Established(data) => {
                let mut state = this.state.lock();

                state.reply = Some(Reply::Ack(
                    state.config.check_ack(this.context().endpoint, data),
                ));
                Event::Established
            }
            rdma::Event::Rejected(how) => {
                this.state
                    .lock()
                    .reply
                    .get_or_insert(Reply::Rejected(read_rejection(how)));
                Event::Rejected
            }
            rdma::Event::Unreachable => Event::Unreachable,
            rdma::Event::ConnectError => Event::ConnectError,
            rdma::Event::Disconnected => Event::Disconnected,
            rdma::Event::DeviceRemoval => Event::DeviceRemoval,
            rdma::Event::AddrChange | rdma::Event::Other => Event::Other,
        };

        this.signal(event);
    }
}

fn read_rejection(how: rdma::Rejection<'_>) -> RemoteReject {
    match how {
        rdma::Rejection::Consumer(status, data) => {
            Reject::parse(data).map_or(RemoteReject::Other(status), RemoteReject::Peer)
        }
        rdma::Rejection::StaleConnection => RemoteReject::StaleConnection,
        rdma::Rejection::NoListener => RemoteReject::NoListener,
        rdma::Rejection::Other(status) => RemoteReject::Other(status),
    }
}

impl<O: ConnOwner> QpHandler for Conn<O> {
    fn qp_event(this: &Arc<Self>, event: QpEvent) {
        match event {
            QpEvent::Traffic => this.signal(Event::Traffic),
            QpEvent::Error => this.signal(Event::QueueError),
            QpEvent::LastReceive => {
                this.last_receive.store(true, Release);
                this.wake();
            }
        }
    }
}

impl<O: ConnOwner> Conn<O> {
    /// Takes the first step if it is due, and handles the pending events.
    pub(super) fn advance(self: &Arc<Self>, control: &mut Control) -> Result<(), Cause> {
        let Some(hca) = control.hca_ref.as_ref().map(|hca_ref| hca_ref.hca.clone()) else {
            return Ok(());
        };

        if !core::mem::replace(&mut control.launched, true) && !self.is_closing() {
            match self.role {
                Role::Active => self.resolve(control, &hca)?,
                Role::Passive => self.accept(control, &hca)?,
            }
        }

        let mut pending = self.events.xchg(0, Full);
        if pending & Event::Established.bit() != 0 {
            control.confirm_by = None;
        }
        if Time::now() >= control.deadline {
            pending |= Event::Deadline.bit();
        }
        for event in Event::ALL
            .into_iter()
            .filter(|event| pending & event.bit() != 0)
        {
            let action = self.state.lock().phase.on(event);

            self.act(control, &hca, action)?;
        }
        Ok(())
    }

    fn act(
        self: &Arc<Self>,
        control: &mut Control,
        hca: &Hca,
        action: Action,
    ) -> Result<(), Cause> {
        let (config, reply) = {
            let state = self.state.lock();
            (state.config, state.reply)
        };

        match (action, reply) {
            (Action::Ignore, _) => Ok(()),
            (Action::Close(cause), _) => Err(cause),
            (Action::ResolveRoute, _) => {
                self.enter(&mut self.state.lock(), Phase::ResolvingRoute);
                let started = control
                    .id()?
                    .resolve_route(self.context().settings().tos, Deadlines::RESOLVE);
                started.map_err(during("resolving the route"))
            }
            (Action::Connect, _) => self.connect(control, hca),
            (Action::CheckAck, Some(Reply::Ack(granted))) => {
                self.establish(control, hca, granted.map_err(Cause::BadAck)?)
            }
            (Action::ReadReject, Some(Reply::Rejected(rejection))) => {
                Err(Cause::Rejected(rejection))
            }
            (Action::CheckAck | Action::ReadReject, _) => Err(Cause::ConnectError),
            (Action::Establish, _) => self.establish(control, hca, config),
            (Action::NotifyAndEstablish, _) => {
                // It fails if the CM has just seen the last packet after all, and always on iWARP.
                if control.id()?.notify_traffic().is_ok() {
                    control.confirm_by = Some(Time::now().after(CONFIRM_MS));
                }
                self.establish(control, hca, config)
            }
        }
    }

    fn resolve(self: &Arc<Self>, control: &mut Control, hca: &Hca) -> Result<(), Cause> {
        let (interface, context) = (self.interface(), self.context());
        let id = Id::new(&context.namespace, self.clone()).map_err(during("creating a CM id"))?;
        let id = control.id.insert(id);

        bind(id, context.address, hca.quirks.needs_distinct_ports).map_err(|error| {
            match (interface.lacks_port(error), params::use_privileged_port()) {
                (false, _) => during("binding to the local address")(error),
                (true, 0) => Cause::Local("finding a free source port", errno::EADDRINUSE),
                (true, _) => Cause::Local("finding a free privileged port", errno::EADDRINUSE),
            }
        })?;
        if !id
            .device(&context.workqueues.client)
            .is_ok_and(|(device, _)| device == *hca.device())
        {
            interface.schedule_check();
            return Err(Cause::DeviceGone);
        }

        let remote = SocketAddrV4::new(self.peer.nid().addr(), context.address.port());
        id.resolve_addr(remote, Deadlines::RESOLVE)
            .map_err(during("resolving the address"))
    }

    /// Creates the queues, and posts the receives. Returns the configuration to put to the peer.
    #[inline(never)]
    fn open(self: &Arc<Self>, control: &mut Control, hca: &Hca) -> Result<ConnConfig, Cause> {
        let (id, config) = (control.id()?, self.state.lock().config);
        let mtu = u16::try_from(params::ib_mtu()).ok().filter(|&mtu| mtu != 0);
        let mtu = id.path_mtu(mtu).map_err(during("setting the MTU"))?;

        if hca.shares_receives() {
            id.set_rnr_timer(RNR_TIMER)
                .map_err(during("setting the RNR timer"))?;
        }
        let channel =
            Channel::new(self, id, hca, &config, mtu).map_err(during("creating the queues"))?;
        let (cq, key) = (channel.qp.reservation.cq().clone(), channel.qp.pair.key());

        // In this order, so that the poller finds an engine to plug, and no completion is missed.
        self.state.lock().channel = Some(channel);
        cq.add_qp(key, self)?;
        if let Some(channel) = &mut self.state.lock().channel {
            channel.qp.post_receives()?;
        }

        control.deadline = Time::now().after(self.interface().deadlines().handshake);
        Ok(config)
    }

    fn connect(self: &Arc<Self>, control: &mut Control, hca: &Hca) -> Result<(), Cause> {
        let request = self
            .open(control, hca)?
            .request(self.context().endpoint, super::checksum());

        self.enter(&mut self.state.lock(), Phase::Connecting);
        control.announced = true;
        control
            .id()?
            .connect(&conn_params(hca, &request))
            .map_err(|error| match error.to_errno() {
                // siw makes its TCP connection within the call.
                errno::ECONNREFUSED => Cause::Rejected(RemoteReject::NoListener),
                errno::EHOSTUNREACH => Cause::NoAddress,
                errno::ETIMEDOUT => Cause::ConnectTimeout,
                _ if self.interface().lacks_port(error) => Cause::Rejected(RemoteReject::PortTaken),
                _ => during("connecting")(error),
            })
    }

    fn accept(self: &Arc<Self>, control: &mut Control, hca: &Hca) -> Result<(), Cause> {
        let ack = self
            .open(control, hca)?
            .ack(self.context().endpoint, super::checksum());

        control
            .id()?
            .accept(&conn_params(hca, &ack))
            .map_err(during("accepting"))?;
        control.announced = true;
        Ok(())
    }

    fn establish(
        self: &Arc<Self>,
        control: &mut Control,
        hca: &Hca,
        config: ConnConfig,
    ) -> Result<(), Cause> {
        let credits = self.context().settings().credits;
        let for_engine = engine::Config {
            role: self.role,
            header: config.msg_header(self.context().endpoint),
            depth: config.depth,
            high_water: credits.high_water(config.depth),
            max_sends: credits.max_sends(config.depth),
            active_sends_first: hca.quirks.active_sends_first,
            remote_invalidation: params::use_remote_invalidate() != 0,
            local_invalidation: hca.quirks.has_local_invalidate,
            eager: eager::Terms {
                size: params::eager_size().min(eager::MAX_SIZE as u32),
                parts_are_free: hca.shares_receives(),
            },
            invalidation_overtakes: hca.quirks.invalidation_overtakes,
        };
        let mut guard = self.state.lock();
        let state = &mut *guard;
        let (Some(channel), None) = (&mut state.channel, state.cause) else {
            return Ok(());
        };

        channel.engine.established(&for_engine, Time::now());
        // The sends that waited and the answers to what came early go with one doorbell.
        channel.engine.plug();
        let early = channel.early.take_all();
        state.config = config;
        self.enter(state, Phase::Established);
        drop(guard);

        #[cfg(ko2iblnd_test)]
        if params::take_close_established() {
            self.close(Cause::Requested);
        }
        control.handshake = None;
        self.peer.established(self, config);
        for rx in early {
            self.receive(rx, Ok(()));
        }
        self.unplug();
        Ok(())
    }
}

impl Control {
    fn id(&self) -> Result<&Id, Cause> {
        self.id.as_ref().ok_or(Cause::ConnectError)
    }
}

fn conn_params<'a>(hca: &Hca, private_data: &'a [u8]) -> ConnParams<'a> {
    let three_bits = |count: i32| count.clamp(0, 7) as u8;

    ConnParams {
        private_data,
        retry_count: three_bits(params::retry_count()),
        rnr_retry_count: if hca.shares_receives() {
            RNR_FOR_EVER
        } else {
            three_bits(params::rnr_retry_count())
        },
        atomics: 0,
    }
}

/// Binds `id` to the address of `local`, at a privileged port if the parameter asks for one. If
/// ports must be `distinct`, the search starts at a random one.
fn bind(id: &Id, mut local: SocketAddrV4, distinct: bool) -> Result {
    if params::use_privileged_port() == 0 {
        local.set_port(0);
        return id.bind(local, false);
    }

    let skipped = (u64::from(distinct) * task::random() % IWARP_PORTS) as u16;
    let mut result = Err(EBUSY);

    for port in (1..UNPRIVILEGED_PORT - skipped).rev() {
        local.set_port(port);
        result = id.bind(local, true);
        if !result.is_err_and(Id::may_lack_port) {
            break;
        }
    }
    result
}
