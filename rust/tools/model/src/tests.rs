// SPDX-License-Identifier: GPL-2.0

//! The models that are explored. `O2IB_BOUNDS=large` adds the slow ones.

use crate::{
    connect::Connect,
    traffic::{Traffic, Transfer},
};
use o2ib_proto::{
    eager::Terms,
    nid::Nid,
    wire::{Kind, Version, Version::*},
};
use stateright::{Checker, Expectation, HasDiscoveries, Model, Property};
use std::{fmt::Debug, hash::Hash};

fn large() -> bool {
    std::env::var_os("O2IB_BOUNDS").is_some_and(|bounds| bounds == "large")
}

/// How many more states are searched for other violations, once there is one. A broken model may
/// have no end.
const STATES_AFTER_A_FAILURE: usize = 1_000_000;

/// Prints a shortest trace to each violation that `checker` has found.
fn report<M, Step>(checker: &impl Checker<M>)
where
    M: Model<Action = (usize, Step), State: Debug>,
    Step: Debug,
{
    for property in checker.model().properties() {
        let (name, found) = (property.name, checker.discovery(property.name));
        if let (Expectation::Always, Some(path)) = (property.expectation, found) {
            let last = format!("{:?}", path.last_state());
            for (node, step) in path.into_actions() {
                println!("    node {node}: {step:?}");
            }
            println!("'{name}' is violated by the steps above, which lead to {last}");
        }
    }
}

/// Visits every state, breadth first, and fails if one breaks a property.
fn explore<M, Step>(model: M)
where
    M: Model<Action = (usize, Step)> + Clone + Debug + Send + Sync + 'static,
    M::State: Debug + Hash + Send + Sync,
    Step: Debug,
{
    let search = |until| model.clone().checker().finish_when(until);
    let checker = search(HasDiscoveries::AnyFailures).spawn_bfs().join();
    let holds = |property: &Property<M>| {
        property.expectation != Expectation::Always || checker.discovery(property.name).is_none()
    };

    println!("{} states: {model:?}", checker.unique_state_count());
    if !model.properties().iter().all(holds) {
        // The nearest violation may be only the first sign of a graver one, such as a deadlock.
        let states = checker.state_count() + STATES_AFTER_A_FAILURE;
        let further = search(HasDiscoveries::AllFailures).target_state_count(states);

        report(&further.spawn_bfs().join());
        panic!("the protocol breaks a property");
    }
    for property in model.properties() {
        let reached = checker.discovery(property.name).is_some();
        let wanted = property.expectation == Expectation::Sometimes;
        assert_eq!(reached, wanted, "the bounds must reach '{}'", property.name);
    }
}

/// A model without extensions, in which sends complete at once. The scripts have a letter for each message.
fn traffic(version: Version, depth: u16, scripts: [&str; 2]) -> Traffic {
    let kind = |letter| match letter {
        'P' => Kind::PutReq,
        'G' => Kind::GetReq,
        'E' => Kind::Eager,
        'R' => Kind::EagerReq,
        _ => Kind::Immediate,
    };

    Traffic {
        version,
        depth,
        high_water: [depth / 2, depth - 1],
        max_sends: None,
        scripts: scripts.map(|script| script.chars().map(kind).collect()),
        keepalives: 0,
        send_queue: 63,
        transfer: Transfer {
            len: 8 << 10,
            writes: 1,
        },
        extensions: false,
        settled: true,
        bundle: false,
        eager: Terms::default(),
        iwarp: false,
        outdated: [false; 2],
    }
}

fn immediates(version: Version) {
    let both = |depth, count| traffic(version, depth, [&*"I".repeat(count); 2]);

    explore(Traffic {
        keepalives: 1 + u8::from(large()),
        ..both(3, if large() { 6 } else { 4 })
    });
    explore(Traffic {
        max_sends: Some(2),
        ..both(3, 4)
    });
    explore(traffic(version, 5, ["IIIIIIII", "IIIII"]));
    explore(traffic(version, 8, [&"I".repeat(18), "I"]));
    if large() {
        explore(both(8, 9));
    }
}

fn bulk(version: Version) {
    let slow = |scripts| Traffic {
        max_sends: Some(2),
        ..traffic(version, 3, scripts)
    };

    explore(traffic(version, 3, ["PGIP", "G"]));
    explore(traffic(version, 3, ["GGGGI", "I"]));
    explore(slow(["PPGG", ""]));
    if large() {
        explore(traffic(version, 3, ["PGIP", "IGP"]));
        explore(slow(["PGPG", "P"]));
    }
}

#[test]
fn traffic_v1_immediates() {
    immediates(V1);
}

#[test]
fn traffic_v2_immediates() {
    immediates(V2);
}

#[test]
fn traffic_v1_bulk() {
    bulk(V1);
}

#[test]
fn traffic_v2_bulk() {
    bulk(V2);
}

/// Two nodes that send bundles, through a send queue of four work requests.
fn bundling(scripts: [&str; 2]) -> Traffic {
    Traffic {
        max_sends: Some(4),
        send_queue: 4,
        extensions: true,
        bundle: true,
        ..traffic(V2, 3, scripts)
    }
}

#[test]
fn traffic_in_bundles() {
    explore(bundling(["IIIII", if large() { "III" } else { "I" }]));
    explore(Traffic {
        settled: false,
        ..bundling(["III", ""])
    });
    explore(bundling(["GGGI", "I"]));
    explore(bundling(["PI", "GP"]));
}

#[test]
fn traffic_with_eager_transfers() {
    for parts_are_free in [true, false] {
        let eager = |scripts| Traffic {
            eager: Terms {
                size: 16 << 10,
                parts_are_free,
            },
            depth: 4,
            high_water: [2, 3],
            send_queue: 7,
            ..bundling(scripts)
        };

        explore(eager(["IEER", ""]));
        explore(eager(["RE", "I"]));
        explore(Traffic {
            settled: false,
            ..eager(["", "EE"])
        });
        explore(Traffic {
            outdated: [true, false],
            bundle: false,
            max_sends: Some(1),
            ..eager(["R", "E"])
        });
        if large() {
            explore(eager(["ERI", "RG"]));
        }
    }
}

#[test]
fn traffic_through_a_short_send_queue() {
    for len in [8 << 10, 1 << 20] {
        explore(Traffic {
            transfer: Transfer { len, writes: 5 },
            ..bundling(["GP", "II"])
        });
    }
}

#[test]
fn traffic_on_iwarp() {
    explore(Traffic {
        iwarp: true,
        settled: false,
        ..bundling(["I", "IG"])
    });
    explore(Traffic {
        iwarp: true,
        settled: false,
        ..traffic(V1, 3, ["", "IIIG"])
    });
}

/// Both nodes send once, and node 1 wins a race.
fn race() -> Connect {
    Connect {
        nids: [1, 2].map(|host| Nid::o2ib(0, [10, 0, 0, host].into())),
        depths: [8, 8],
        v1_only: None,
        conns_per_peer: 1,
        sends: [1, 1],
        restarts: 0,
        faults: 0,
    }
}

#[test]
fn connect_simultaneously() {
    let no_winner = [[10, 0, 0, 2], [10, 0, 1, 1]].map(|addr| Nid::o2ib(0, addr.into()));

    for nids in [race().nids, no_winner] {
        for depths in [[8, 8], [8, 32], [32, 8]] {
            explore(Connect {
                nids,
                depths,
                ..race()
            });
        }
    }
    if large() {
        explore(Connect {
            conns_per_peer: 2,
            ..race()
        });
    }
}

#[test]
fn connect_with_a_v1_node() {
    for v1_only in [Some(0), Some(1)] {
        explore(Connect { v1_only, ..race() });
    }
}

#[test]
fn connect_across_restarts() {
    explore(Connect {
        restarts: 1,
        ..race()
    });
    explore(Connect {
        sends: [1, 0],
        conns_per_peer: 2,
        restarts: 1,
        ..race()
    });
}

#[test]
fn connect_with_any_event_in_any_state() {
    explore(Connect {
        faults: 1 + u8::from(large()),
        ..race()
    });
    explore(Connect {
        sends: [2, 0],
        depths: [32, 8],
        faults: 3,
        restarts: 1,
        ..race()
    });
}

#[test]
fn renewal_fails_no_message() {
    for outdated in [[true, false], [false, true], [true, true]] {
        for scripts in [["IG", "P"], ["P", "GI"]] {
            explore(Traffic {
                outdated,
                extensions: true,
                ..traffic(V2, 3, scripts)
            });
        }
    }
}
