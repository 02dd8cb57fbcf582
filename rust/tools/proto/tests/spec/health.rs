// SPDX-License-Identifier: GPL-2.0

//! The error and the health status of each kind of failure.

use crate::common::assert_says;
use o2ib_proto::{
    errno::Described,
    handshake::LocalReject,
    health::{Cause, Failure, Health, Health::*, Stage, Violation},
    peer::RemoteReject,
    wire::{Kind, Malformed},
};

const TIMEOUT: Cause = Cause::Timeout(Stage::Answer, 50);

/// Each cause, with its name, words of its text, and the fate of a send that awaits a connection.
#[rustfmt::skip]
const CAUSES: [(Cause, &str, &str, i32, Health); 22] = [
    (Cause::Shutdown, "shutdown", "stopping", 108, LocalError),
    (Cause::Requested, "requested", "administrator", 103, LocalAborted),
    (Cause::PeerDeleted, "peer_deleted", "deleted", 5, LocalError),
    (Cause::PeerClosed, "peer_closed", "peer closed", 104, LocalDropped),
    (Cause::Stale, "stale", "restarted", 103, LocalAborted),
    (TIMEOUT, "timeout", "50 s for the peer's answer", 110, NetworkTimeout),
    (Cause::Protocol(Violation::Payload), "protocol", "payload_length", 103, LocalError),
    (Cause::Completion("retry"), "completion", "retry", 5, LocalDropped),
    (Cause::QueueError, "queue_error", "queue pair", 5, LocalDropped),
    (Cause::DeviceGone, "device_gone", "device", 100, LocalDropped),
    (Cause::Local("bind", -98), "local", "bind failed with error -98", 98, LocalDropped),
    (Cause::Limit("max_conns"), "limit", "max_conns", 12, LocalDropped),
    (Cause::NoAddress, "no_address", "address", 113, NetworkTimeout),
    (Cause::NoRoute, "no_route", "route", 113, NetworkTimeout),
    (Cause::Unreachable, "unreachable", "did not answer", 100, LocalDropped),
    (Cause::ConnectError, "connect_error", "transport", 107, LocalDropped),
    (Cause::Reset, "reset", "gave up", 104, LocalDropped),
    (Cause::ConnectTimeout, "connect_timeout", "in time", 110, NetworkTimeout),
    (Cause::Rejected(RemoteReject::NoListener), "no_listener", "listens", 113, NetworkTimeout),
    (Cause::Rejected(RemoteReject::Other(1)), "rejected", "rejected", 111, RemoteDropped),
    (Cause::BadAck(LocalReject::MessageSize(9)), "bad_ack", "max_msg_size", 103, LocalError),
    (Cause::Renewed, "renewed", "another depth", 103, LocalAborted),
];

fn fate(cause: Cause, stage: Stage) -> (i32, Health) {
    let failure = cause.failure(stage);

    assert_eq!(failure.cause, Some(cause));
    (-failure.errno, failure.health)
}

#[test]
fn row_23_a_failed_attempt_has_its_status() {
    assert_eq!(CAUSES.map(|row| row.1), Cause::NAMES);
    for (cause, name, words, errno, health) in CAUSES {
        assert_eq!(fate(cause, Stage::Connecting), (errno, health), "{name}");
        assert_eq!(cause.name(), name);
        assert_says(cause, words);
    }
}

#[test]
fn a_timeout_blames_by_how_far_the_message_came() {
    for (stage, expected, awaited) in [
        (Stage::Connecting, (110, NetworkTimeout), "a connection"),
        (Stage::Queued, (103, LocalTimeout), "credits"),
        (Stage::Sending, (103, NetworkTimeout), "send to complete"),
        (Stage::Answer, (103, RemoteTimeout), "answer"),
    ] {
        assert_eq!(fate(TIMEOUT, stage), expected);
        assert_says(Cause::Timeout(stage, 1), awaited);
        assert_eq!(fate(Cause::Undrained(1), stage), expected);
    }
    assert_eq!(Cause::Undrained(7).name(), "timeout");
    assert_says(Cause::Undrained(7), "draining it in 7 s");
}

#[test]
fn a_close_never_has_a_delivered_message_resent_or_called_healthy() {
    for (cause, ..) in CAUSES {
        assert_eq!(fate(cause, Stage::Flushed), (5, RemoteDropped));
        if cause == TIMEOUT {
            continue;
        }

        let errno = if cause.name() == "local" { 98 } else { 103 };
        assert_eq!(fate(cause, Stage::Queued), (103, LocalError));
        for stage in [Stage::Sending, Stage::Answer] {
            let fates = [(errno, LocalError), (errno, RemoteError)];
            assert!(fates.contains(&fate(cause, stage)), "{cause:?}");
        }
    }
    assert_eq!(fate(Cause::Shutdown, Stage::Answer).1, LocalError);
    assert_eq!(fate(Cause::PeerClosed, Stage::Answer).1, RemoteError);
}

#[test]
fn a_fault_of_the_adapter_is_held_against_this_node_alone() {
    use o2ib_proto::health::Fault;

    for (fault, name, words) in [
        (Fault::Cq, "queue_error", "completion queue"),
        (Fault::Srq, "queue_error", "shared receive queue"),
        (Fault::Device, "device_gone", "fatal error"),
    ] {
        let cause = Cause::Adapter(fault);

        assert_eq!(cause.name(), name);
        assert_says(cause, words);
        assert!(cause.is_error() && !cause.blames_peer());
        for stage in [Stage::Connecting, Stage::Flushed] {
            assert_eq!(fate(cause, stage), (5, LocalDropped));
        }
        for stage in [Stage::Queued, Stage::Sending, Stage::Answer] {
            assert_eq!(fate(cause, stage), (103, LocalError));
        }
    }
    assert!(Cause::QueueError.blames_peer());
}

#[test]
fn an_error_number_is_shown_with_its_meaning() {
    let shown = |number| Described(number).to_string();
    let explained = (-600..0).filter(|&number| shown(number).ends_with(')'));

    assert_eq!(shown(-12), "error -12 (out of memory)");
    assert_eq!(shown(-600), "error -600");
    assert_eq!(explained.count(), 26);
    assert_says(Cause::Local("bind", -98), "error -98 (address in use)");
    assert_eq!(
        Cause::Rejected(RemoteReject::PortTaken).to_string(),
        "our source port is in use"
    );
}

#[test]
fn only_errors_mark_a_peer_down() {
    let quiet = CAUSES.iter().filter(|row| !row.0.is_error());
    let quiet: Vec<_> = quiet.map(|row| row.1).collect();

    assert_eq!(
        quiet,
        [
            "shutdown",
            "requested",
            "peer_deleted",
            "peer_closed",
            "renewed"
        ]
    );
}

#[test]
fn statuses_have_lnet_numbers_and_errors_stay_errors() {
    let local = [Ok, LocalDropped, LocalAborted, LocalError, LocalTimeout];
    let remote = [RemoteError, RemoteDropped, RemoteTimeout, NetworkTimeout];
    let pair = |failure: Failure| (failure.errno, failure.health);

    assert_eq!(local.map(|health| health as u8), [0, 2, 3, 5, 6]);
    assert_eq!(remote.map(|health| health as u8), [7, 8, 9, 10]);
    assert_eq!(pair(Failure::local(-12)), (-12, LocalError));
    assert_eq!(pair(Failure::remote(-61)), (-61, RemoteError));
    assert_eq!(pair(Failure::remote(i32::MIN)), (-5, RemoteError));
}

#[test]
fn a_violation_names_its_field() {
    for (violation, words) in [
        (Violation::Malformed(Malformed::Type(1)), "type 0x1"),
        (Violation::Credits(9), "credits 9"),
        (Violation::Overdraft, "credits"),
        (Violation::Cookie(Kind::PutNak), "cookie of a PUT_NAK"),
        (
            Violation::Length(Kind::GetDone, 7),
            "status 7 of a GET_DONE",
        ),
        (Violation::Oversize, "max_msg_size"),
        (
            Violation::TransferMode(Kind::GetReq, 1),
            "GET_REQ can't carry",
        ),
        (Violation::Header(-71), "LNet header"),
    ] {
        assert_says(violation, words);
    }
}
