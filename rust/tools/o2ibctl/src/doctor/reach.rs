// SPDX-License-Identifier: GPL-2.0

//! Checks that a peer can be reached: directly or through routers, and on every rail.

use super::{addressing, finding::Findings, refusal, way};
use crate::{
    device::Fault,
    interrupt::Interrupt,
    lnet::Route,
    nid::{self, Nid},
    node::{self, Driver, Interface},
    parallel,
    ping::{self, Answer},
    units,
};
use anyhow::{bail, Context, Result};
use std::time::Duration;

pub struct Reach<'a> {
    pub interfaces: &'a [Interface],
    /// `None` if they could not be read.
    pub routes: Option<&'a [Route]>,
    pub timeout: Duration,
}

/// An interface of this node, and a NID of the peer on the same net.
type Rail<'a> = (&'a Interface, Nid);

/// Pairs each end that is up with the nearest at the other node, which is in its subnet if any is.
fn rails<'a>(interfaces: &'a [Interface], nids: &[Nid]) -> Vec<Rail<'a>> {
    let from_here = interfaces.iter().filter_map(|own| {
        let theirs = nids.iter().filter(|&&nid| own.is_on_net_of(nid));

        Some((
            own,
            *theirs.min_by_key(|nid| nid::distance(nid.addr(), own.nid))?,
        ))
    });
    let from_there = nids
        .iter()
        .filter_map(|&nid| Some((node::interface_for(interfaces, nid)?, nid)));
    let mut rails: Vec<_> = from_here
        .chain(from_there)
        .filter(|(own, _)| own.is_up)
        .collect();

    rails.sort_by_key(|&(own, nid)| (own.nid, nid));
    rails.dedup_by_key(|&mut (own, nid)| (own.nid, nid));
    rails
}

fn nids_in(answer: &Answer) -> impl Iterator<Item = Nid> + '_ {
    answer
        .peer
        .nids
        .iter()
        .filter_map(|it| nid::parse(&it.nid).ok())
}

fn answers(nid: Nid, answer: &Answer) -> String {
    let rtt = units::micros(answer.rtt.as_micros() as f64);

    format!("{nid} answers in {rtt}: {}", answer.peer)
}

fn dead_rail((own, nid): Rail<'_>, fault: &Fault, found: &mut Findings) {
    found.problem(
        "dead_rail",
        format!(
            "the rail from {} to {nid} is dead, and Multi-Rail reaches the peer by another: {}",
            own.nid, fault.message
        ),
        "run o2ibctl doctor there; if both ends find their interface up, check the cables and \
         switch ports between the two",
    );
}

impl Reach<'_> {
    fn ping(&self, from: Option<Nid>, nid: Nid) -> Result<Result<Answer, Fault>> {
        ping::once(from, nid, self.timeout, &Interrupt::default())
    }

    /// The peer's o2ib NIDs, if it answers at all.
    fn nids_of(&self, nid: Nid, first: &Result<Answer, Fault>) -> Result<Vec<Nid>> {
        let other;
        let answer = match first {
            // Without a source, LNet takes whichever rail is healthiest.
            Err(_) if Driver::loaded().has_lnet() => {
                other = self.ping(None, nid)?;
                &other
            }
            answer => answer,
        };

        Ok(answer.iter().flat_map(nids_in).collect())
    }

    fn check_rail(
        &self,
        rail @ (own, nid): Rail<'_>,
        ping: &Result<Answer, Fault>,
        has_other: bool,
        found: &mut Findings,
    ) -> Result<()> {
        let has_no_route = found.attempt("addressing", &format!("the route to {nid}"), |found| {
            addressing::blames_routes(own, nid, ping.is_ok(), found)
        });
        let path = way::measure(own, nid);
        let is_lossy = matches!(&path, Ok(Some(path)) if path.echoes.is_lossy());
        let has_ip = path.as_ref().ok().map(Option::is_some);

        match ping {
            Ok(answer) => found.ok("ping", answers(nid, answer)),
            Err(_) if is_lossy || has_no_route == Some(true) => {}
            Err(fault) if has_other => dead_rail(rail, fault, found),
            Err(fault) => refusal::explain(nid, fault, has_ip, found),
        }
        if ping.is_ok() || is_lossy {
            let is_standalone = ping.as_ref().is_ok_and(|it| it.peer.is_standalone());

            way::check(own, nid, path, is_standalone.then_some(self.timeout), found)?;
        }
        Ok(())
    }

    /// Returns whether any rail works.
    fn check_direct(&self, own: &Interface, nid: Nid, found: &mut Findings) -> Result<bool> {
        if !own.is_up {
            bail!("this node's {} is down", own.nid);
        }

        let first = self.ping(Some(own.nid), nid)?;
        let nids = self.nids_of(nid, &first)?;
        let mut others = rails(self.interfaces, &nids);

        // A standalone node has no Multi-Rail, and takes no answer from the peer's other NIDs.
        others.retain(|&(it, to)| Driver::loaded().has_lnet() && (it.nid, to) != (own.nid, nid));
        let pings = parallel::map(&others, others.len(), |&(it, to)| {
            self.ping(Some(it.nid), to)
        })?;
        let works = !nids.is_empty();

        self.check_rail((own, nid), &first, works, found)?;
        for (&rail, ping) in others.iter().zip(&pings) {
            self.check_rail(rail, ping, works, found)?;
        }
        if nids.len() > 1 {
            found.attempt("arp_flux", &format!("the ARP entries of {nid}"), |found| {
                addressing::check_peers_arp(&nids, found)
            });
        }
        Ok(works)
    }

    /// Multi-Rail needs no route to a known peer that has another NID on one of this node's nets.
    fn check_without_route(&self, nid: Nid, found: &mut Findings) -> Result<()> {
        let answer = match Driver::loaded().has_lnet() {
            true => self.ping(None, nid)?.ok(),
            false => None,
        };
        let rail = |nid| Some((node::interface_for(self.interfaces, nid)?, nid));
        let rail = answer.iter().flat_map(nids_in).find_map(rail);

        match rail {
            Some((own, other)) => self.check_direct(own, other, found).map(drop),
            None => {
                refusal::no_such_net(nid, found);
                Ok(())
            }
        }
    }

    fn check_routed(&self, nid: Nid, found: &mut Findings) -> Result<()> {
        let routes = self
            .routes
            .context("it is on another net, and the routes are unknown")?;
        let routes: Vec<_> = routes.iter().filter(|it| it.leads_to(nid)).collect();
        let gateways = routes
            .iter()
            .filter(|it| it.is_up)
            .map(|it| it.gateway.as_str());
        let gateways: Vec<_> = gateways.collect();

        if routes.is_empty() {
            return self.check_without_route(nid, found);
        }
        if gateways.is_empty() {
            bail!("it is behind routers, and every route to its net is down");
        }

        let mut have_failed = false;
        for gateway in gateways.iter().filter_map(|it| nid::parse(it).ok()) {
            if let Some(own) = node::interface_for(self.interfaces, gateway) {
                have_failed |= !self.check_direct(own, gateway, found)?;
            }
        }

        let behind = format!("{nid} is behind {}", gateways.join(" and "));
        match self.ping(None, nid)? {
            Ok(answer) => {
                found.ok("ping", format!("{behind}; {}", answers(nid, &answer)));
                found.unknown(
                    "path",
                    "the path beyond the router",
                    "run doctor on the router",
                );
            }
            Err(_) if have_failed => bail!("it is behind a router that does not answer"),
            Err(_) => found.problem(
                "behind_router",
                format!("{behind}, and does not answer although the route is up"),
                format!(
                    "run o2ibctl doctor {nid} on the router; if that passes, the node lacks a \
                     route back to this net (lnetctl route show)"
                ),
            ),
        }
        Ok(())
    }

    pub fn check(&self, nid: Nid, found: &mut Findings) -> Result<()> {
        match node::interface_for(self.interfaces, nid) {
            Some(own) => self.check_direct(own, nid, found).map(drop),
            None => self.check_routed(nid, found),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::debugfs::Record;

    #[test]
    fn every_end_that_is_up_is_in_a_rail() {
        let interfaces = [
            "1@o2ib link=up",
            "2@o2ib link=up",
            "3@o2ib link=down",
            "4@o2ib1 link=up",
        ]
        .map(|rest| Interface::of(Record::parse(&format!("ni=1.0.0.{rest}"))).unwrap());
        let nids = ["5@o2ib", "6@o2ib1", "7@o2ib1", "8@o2ib2"]
            .map(|rest| nid::parse(&format!("2.0.0.{rest}")).unwrap());
        let ends = |(own, nid): Rail<'_>| [own.nid, nid].map(|it| it.addr().octets()[3]);

        assert_eq!(
            rails(&interfaces, &nids)
                .into_iter()
                .map(ends)
                .collect::<Vec<_>>(),
            [[1, 5], [2, 5], [4, 6], [4, 7]]
        );
    }
}
