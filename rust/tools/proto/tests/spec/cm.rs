// SPDX-License-Identifier: GPL-2.0

//! Every pair of a connection's state and an event.

use o2ib_proto::{
    cm::{Action, Event, Event::*, State},
    health::{Cause, Stage},
};
use std::collections::HashSet;

const STATES: [State; 7] = [
    State::ResolvingAddr,
    State::ResolvingRoute,
    State::Connecting,
    State::Accepting,
    State::Established,
    State::Closing,
    State::Closed,
];

/// An action's word in the table. A close shows the error of the sends that await a connection.
fn word(action: Action) -> String {
    match action {
        Action::Ignore => "-".into(),
        Action::ResolveRoute => "route".into(),
        Action::Connect => "connect".into(),
        Action::CheckAck => "ack".into(),
        Action::Establish => "up".into(),
        Action::NotifyAndEstablish => "notify".into(),
        Action::ReadReject => "reject".into(),
        Action::Close(Cause::PeerClosed) => "close".into(),
        Action::Close(cause) => (-cause.failure(Stage::Connecting).errno).to_string(),
    }
}

#[test]
fn row_01_every_pair_is_defined() {
    let table = [
        (AddrResolved, "route - - - - - -"),
        (RouteResolved, "- connect - - - - -"),
        (Established, "- - ack up - - -"),
        (Traffic, "- - - notify - - -"),
        (Rejected, "104 104 reject 104 104 - -"),
        (AddrError, "113 113 113 113 - - -"),
        (RouteError, "113 113 113 113 - - -"),
        (Unreachable, "100 100 100 100 - - -"),
        (ConnectError, "107 107 107 107 - - -"),
        (Disconnected, "104 104 104 104 close - -"),
        (DeviceRemoval, "100 100 100 100 100 - -"),
        (QueueError, "5 5 5 5 5 - -"),
        (Deadline, "110 110 110 110 - - -"),
        (Other, "- - - - - - -"),
    ];

    assert_eq!(table.map(|(event, _)| event), Event::ALL);
    for (event, row) in table {
        let actions = STATES.map(|state| word(state.on(event)));
        assert_eq!(actions.join(" "), row, "{event:?}");
    }
}

#[test]
fn events_and_states_can_be_told_apart() {
    let bits = Event::ALL.iter().fold(0, |bits, event| bits | event.bit());

    assert_eq!(bits.count_ones() as usize, Event::ALL.len());
    assert_eq!(HashSet::from(STATES.map(State::name)).len(), STATES.len());
}
