// SPDX-License-Identifier: GPL-2.0

//! The listener's answer to a request for a connection.
//!
//! This runs in the CM's handler, which holds up every other request, so it only decides. The
//! connection's own work item creates its queues and accepts.

use super::{Interface, InterfaceConn, Upper};
use crate::{
    lnd::{conn::Conn, dev::Dev, ni::Ni, peer::Peer},
    os::{fault, log, params},
    proto::{
        codec::Order,
        handshake::{LocalConfig, LocalReject, Request},
        peer::Role,
    },
    rdma::{Adoption, ConnectRequest},
};
use kernel::sync::Arc;

/// As much as is known of a request, for its reject.
struct Findings<U: Upper> {
    request: Option<Request>,
    target: Option<(Arc<Interface<U>>, LocalConfig)>,
}

pub(super) fn connect_request<U: Upper>(dev: &Arc<Dev<Interface<U>>>, cm: ConnectRequest<'_>) {
    let mut found = Findings {
        request: None,
        target: None,
    };

    match consider(dev, &cm, &mut found) {
        Ok((conn, adoption)) => conn.begin(Some(cm.adopt(adoption, conn.clone()))),
        Err(refusal) => refuse(dev, cm, &found, refusal),
    }
}

fn consider<U: Upper>(
    dev: &Arc<Dev<Interface<U>>>,
    cm: &ConnectRequest<'_>,
    found: &mut Findings<U>,
) -> Result<(Arc<InterfaceConn<U>>, Adoption), LocalReject> {
    let (source, privileged) = (cm.source(), params::require_privileged_port() != 0);
    let request = found.request.insert(Request::parse(
        cm.private_data(),
        source.port(),
        privileged,
    )?);

    let wanted = request.destination();
    let ready = |interface: &Arc<Interface<U>>| interface.upper().is_ready();
    let Some(interface) = dev
        .interfaces()
        .inspect(|_| fault::stall("accept"))
        .filter(ready)
        .find(|other| other.nid() == wanted)
    else {
        let started =
            dev.interfaces().next().is_some() && dev.interfaces().all(|other| ready(&other));
        return Err(if started {
            LocalReject::NoSuchNid(wanted)
        } else {
            LocalReject::Early
        });
    };
    let local = interface.local();
    let (interface, _) = found.target.insert((interface, local));
    let config = local.validate(request)?;

    let resources = interface.resources().ok_or(LocalReject::NoDevice)?;
    if !cm.is_on(resources.hca.device()) {
        dev.schedule_check();
        return Err(LocalReject::NoDevice);
    }
    if interface.context.handshakes.count() >= params::max_handshakes() {
        return Err(LocalReject::Limit("max_handshakes"));
    }
    if let Some(limit) = interface.context.limit_reached() {
        return Err(LocalReject::Limit(limit));
    }

    let short = |_| {
        if interface.peers.is_shut_down() {
            LocalReject::NoDevice
        } else {
            LocalReject::NoResources
        }
    };
    let adoption = cm.prepare().map_err(short)?;
    let peer = Peer::get(interface, config.peer.nid).map_err(short)?;
    let conn = Conn::new(&peer, &resources, Role::Passive, config).map_err(short)?;

    peer.accept(&conn, &resources, &config, *source.ip())?;
    Ok((conn, adoption))
}

fn refuse<U: Upper>(
    dev: &Dev<Interface<U>>,
    cm: ConnectRequest<'_>,
    found: &Findings<U>,
    refusal: LocalReject,
) {
    let source = cm.source();
    let reject = refusal.reject(
        found.request.as_ref(),
        found.target.as_ref().map(|(_, local)| local),
    );

    if !refusal.is_routine() {
        log::problem!(
            "{}: refused a connection from {source}: {refusal}",
            dev.name()
        );
    }
    // A request for no interface is counted on the dev's first interface.
    let target = found
        .target
        .as_ref()
        .map(|(interface, _)| interface.clone());
    if let Some(interface) = target.or_else(|| dev.interfaces().next()) {
        interface
            .context
            .history
            .refused(*source.ip(), refusal, reject.why);
    }
    cm.reject(&reject.encode(Order::NATIVE));
}
