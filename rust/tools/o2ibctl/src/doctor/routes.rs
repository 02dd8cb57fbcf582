// SPDX-License-Identifier: GPL-2.0

//! Checks LNet's routes.

use super::finding::{Findings, Level};
use crate::{
    lnet::{self, Route},
    nid::Nid,
    node::Driver,
};

fn report_down(route: &Route, routes: &[Route], nids: &[Nid], found: &mut Findings) {
    let Route { net, gateway, .. } = route;
    let has_other = routes.iter().any(|it| it.net == *net && it.is_up);
    let matters = nids.is_empty() || nids.iter().any(|&nid| route.leads_to(nid));
    let level = if matters && !has_other {
        Level::Problem
    } else {
        Level::Warning
    };
    let rest = match has_other {
        true => "other routers carry its traffic",
        false => "no other route to that net is up",
    };

    found.add(
        level,
        "route_down",
        format!("the route to {net} through {gateway} is down, and {rest}"),
        format!(
            "on {gateway}, check that it is up, that lnetctl routing show says it routes, and \
             with o2ibctl doctor its interface on {net}"
        ),
    );
}

/// Returns the routes, or `None` if they could not be read.
pub fn check(nids: &[Nid], found: &mut Findings) -> Option<Vec<Route>> {
    if !Driver::loaded().has_lnet() {
        return Some(Vec::new());
    }

    let routes = found.attempt("routes", "LNet's routes", |_| lnet::routes())?;
    for route in routes.iter().filter(|route| !route.is_up) {
        report_down(route, &routes, nids, found);
    }
    if !routes.is_empty() && routes.iter().all(|route| route.is_up) {
        found.ok(
            "routes",
            format!("all of LNet's routes are up: it has {}", routes.len()),
        );
    }
    Some(routes)
}
