// SPDX-License-Identifier: GPL-2.0

//! Notices, and the turn. The model checker and loom put them under concurrency.

use o2ib_proto::{renewal::Notices, turn::Turn, wire::Notice};

fn tell(from: &mut Notices, to: &mut Notices) {
    to.hear(from.take().expect("a notice is due"));
    assert_eq!((from.is_due(), from.take()), (false, None));
}

#[test]
fn a_node_that_sends_no_notice_gets_none_and_is_not_asked_to_drain() {
    let notices = Notices::default();

    assert!(!notices.is_due() && !notices.should_drain(true));
    assert!(!notices.peer_says(Notice::REMOTE_INVALIDATE));
}

#[test]
fn a_feature_is_agreed_only_once_both_notices_have_gone() {
    let (mut active, mut passive) = <(Notices, Notices)>::default();
    let agreed = |notices: &Notices| notices.have_agreed(Notice::BUNDLES);

    active.greet();
    tell(&mut active, &mut passive);
    assert!(!agreed(&active) && !agreed(&passive));
    tell(&mut passive, &mut active);
    assert!(agreed(&active) && agreed(&passive));
}

#[test]
fn a_connection_closes_once_each_side_knows_that_the_other_is_drained() {
    let (mut active, mut passive) = <(Notices, Notices)>::default();

    active.greet();
    tell(&mut active, &mut passive);
    tell(&mut passive, &mut active);
    assert!(!active.is_due() && active.peer_says(Notice::REMOTE_INVALIDATE));
    assert!(active.should_drain(true) && !passive.should_drain(false));

    assert!(!active.drain(true));
    tell(&mut active, &mut passive);
    assert!(passive.should_drain(false) && !passive.drain(false));
    tell(&mut passive, &mut active);
    assert!(!active.drain(true) && !passive.drain(true));
    tell(&mut passive, &mut active);
    assert_eq!([active.drain(false), active.drain(true)], [false, true]);
}

#[test]
fn the_turn_is_free_when_its_last_holder_lets_go() {
    let mut turn = Turn::default();

    turn.hold();
    turn.hold();
    turn.release();
    assert!(!turn.is_free());
    turn.release();
    assert!(turn.is_free());
}
