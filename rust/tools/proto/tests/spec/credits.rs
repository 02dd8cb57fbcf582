// SPDX-License-Identifier: GPL-2.0

//! The credit rules of one side. The model checker puts two sides together.

use o2ib_proto::{
    credits::{receive_buffers, CreditState, Queued, Release, Source},
    health::Violation,
    wire::{Kind, Version, Version::*},
};

const IDLE: Queued = Queued {
    answers: false,
    requests: false,
};
const REQUESTS: Queued = Queued {
    requests: true,
    ..IDLE
};

/// A side with the default settings that is down to `credits`, and owes `outstanding`.
fn flow(version: Version, credits: u16, outstanding: u16) -> CreditState {
    let mut flow = CreditState::new(version, 8, 4, 8);

    for _ in credits..8 {
        flow.post(Source::Request);
        flow.sent(Kind::Immediate);
    }
    for _ in 0..outstanding {
        flow.receive(Kind::Immediate, 0).unwrap();
        flow.release(Release::Request);
    }
    assert_eq!((flow.credits(), flow.outstanding()), (credits, outstanding));
    flow
}

#[test]
fn version_2_has_two_more_buffers() {
    assert_eq!(
        [receive_buffers(V1, 8), receive_buffers(V2, 255)],
        [16, 512]
    );
}

#[test]
fn every_message_returns_all_that_is_owed_and_some_spend_a_credit() {
    for (version, source, left) in [
        (V2, Source::Request, 7),
        (V2, Source::Answer, 8),
        (V2, Source::Noop, 8),
        (V1, Source::Request, 7),
        (V1, Source::Answer, 8),
        (V1, Source::Noop, 7),
    ] {
        let mut flow = flow(version, 8, 3);
        assert_eq!(flow.post(source), 3);
        assert_eq!(
            (flow.credits(), flow.outstanding(), flow.sends()),
            (left, 0, 1)
        );
    }
}

#[test]
fn a_reposted_buffer_is_owed_by_its_type() {
    for (version, kind, release, outstanding) in [
        (V2, Kind::Immediate, Release::Request, 1),
        (V2, Kind::GetReq, Release::Request, 1),
        (V2, Kind::PutReq, Release::Request, 1),
        (V2, Kind::PutReq, Release::Accepted, 0),
        (V2, Kind::GetDone, Release::Answer, 0),
        (V2, Kind::Noop, Release::Noop, 0),
        (V1, Kind::Noop, Release::Noop, 1),
    ] {
        let mut flow = flow(version, 8, 0);
        flow.receive(kind, 0).unwrap();
        assert_eq!(flow.outstanding(), 0);
        flow.release(release);
        assert_eq!(flow.outstanding(), outstanding, "{kind} {release:?}");

        flow.release(Release::PutDone);
        let settled = outstanding + u16::from(release == Release::Accepted);
        assert_eq!(
            (flow.outstanding(), flow.held(), flow.reserved()),
            (settled, 0, 8)
        );
    }
}

#[test]
fn there_is_room_for_depth_answers() {
    let mut flow = flow(V2, 8, 0);

    assert_eq!((0..20).filter(|_| flow.reserve()).count(), 8);
    flow.release(Release::Answer);
    assert_eq!([flow.reserve(), flow.reserve()], [true, false]);
}

#[test]
fn too_many_credits_or_requests_break_the_protocol() {
    let returning = |credits| flow(V2, 5, 0).receive(Kind::Noop, credits);

    assert_eq!(
        [returning(3), returning(4)],
        [Ok(()), Err(Violation::Credits(4))]
    );
    assert_eq!(flow(V2, 8, 8).receive(Kind::Noop, 0), Ok(()));
    assert_eq!(
        flow(V1, 8, 8).receive(Kind::Noop, 0),
        Err(Violation::Overdraft)
    );
    assert_eq!(
        flow(V2, 8, 8).receive(Kind::PutReq, 0),
        Err(Violation::Overdraft)
    );
}

#[test]
fn a_peer_cannot_pile_up_answers() {
    let mut flow = flow(V2, 8, 0);
    let ask = |flow: &mut CreditState| {
        let result = flow.receive(Kind::GetReq, 0);
        flow.release(Release::Request);
        result
    };

    (0..8).for_each(|_| ask(&mut flow).unwrap());
    assert_eq!(flow.post(Source::Answer), 8);
    assert_eq!(ask(&mut flow), Ok(()));
    assert_eq!(ask(&mut flow.clone()), Err(Violation::Overdraft));
    flow.sent(Kind::GetDone);
    assert_eq!(ask(&mut flow), Err(Violation::Overdraft));
}

#[test]
fn the_posting_order_and_the_noop_rules_are_the_protocols() {
    let states = (0..=8).flat_map(|credits| (0..=8).map(move |outstanding| (credits, outstanding)));

    for ((credits, outstanding), requests, keepalive) in states.flat_map(|state| {
        [(false, false), (false, true), (true, false), (true, true)].map(|(r, k)| (state, r, k))
    }) {
        let v2_noop = (outstanding >= 4 || keepalive) && (!requests || credits == 0);
        let v1_noop = (outstanding >= 7 || keepalive)
            && credits > 0
            && !(credits == 1 && outstanding == 0)
            && (!requests || credits == 1);

        for (version, noop, kept) in [(V2, v2_noop, 0), (V1, v1_noop, 1)] {
            let mut flow = flow(version, credits, outstanding);
            if keepalive {
                flow.want_noop();
            }
            let request = (requests && credits > kept).then_some(Source::Request);
            let expected = noop.then_some(Source::Noop).or(request);
            let next = |answers| flow.next(Queued { answers, requests });

            assert_eq!(next(false), expected, "{flow:?} requests={requests}");
            assert_eq!(next(true), Some(Source::Answer));
        }
    }
}

#[test]
fn uncompleted_sends_are_limited() {
    for (version, wish, limit) in [(V2, 3, 3), (V2, 0, 1), (V1, 1, 4), (V1, 99, 16)] {
        let mut flow = CreditState::new(version, 32, 16, wish);
        while let Some(source) = flow.next(REQUESTS) {
            flow.post(source);
        }
        assert_eq!(flow.sends(), limit);
        flow.sent(Kind::Immediate);
        assert_eq!(flow.next(REQUESTS), Some(Source::Request));
    }
}

#[test]
fn two_version_2_noops_may_be_uncompleted() {
    let mut flow = flow(V2, 8, 0);

    for _ in 0..2 {
        flow.want_noop();
        flow.post(flow.next(IDLE).unwrap());
        assert_eq!(flow.next(IDLE), None);
    }
    flow.want_noop();
    assert_eq!(flow.next(IDLE), None);
    flow.sent(Kind::Noop);
    assert_eq!(flow.next(IDLE), Some(Source::Noop));
}

#[test]
fn requests_that_the_host_holds_do_not_hold_up_the_other_credits() {
    // The peer has sent all that it may, and the host sits on five of them.
    for (version, outstanding) in [(V2, 3), (V1, 2)] {
        let mut flow = flow(version, 8, outstanding);
        for _ in 0..5 {
            assert_eq!(flow.next(IDLE), None);
            flow.receive(Kind::Immediate, 0).unwrap();
        }
        assert_eq!(flow.next(IDLE), Some(Source::Noop), "{version:?}");
    }
}
