// SPDX-License-Identifier: GPL-2.0

//! Notices. The model checker puts them under concurrency.

use o2ib_proto::{features::Features, wire::Flags};

fn tell(from: &mut Features, to: &mut Features) {
    to.receive(from.take().expect("a notice is due"));
    assert_eq!((from.is_due(), from.take()), (false, None));
}

#[test]
fn a_node_that_sends_no_notice_gets_none_and_is_not_asked_to_drain() {
    let features = Features::default();

    assert!(!features.is_due() && !features.should_drain(true));
    assert!(!features.peer_says(Flags::REMOTE_INVALIDATE));
}

#[test]
fn a_feature_is_agreed_only_once_both_notices_have_gone() {
    let (mut active, mut passive) = <(Features, Features)>::default();
    let agreed = |features: &Features| features.have_agreed(Flags::BUNDLES);

    active.offer();
    tell(&mut active, &mut passive);
    assert!(!agreed(&active) && !agreed(&passive));
    tell(&mut passive, &mut active);
    assert!(agreed(&active) && agreed(&passive));
}

#[test]
fn a_connection_closes_once_each_side_knows_that_the_other_is_drained() {
    let (mut active, mut passive) = <(Features, Features)>::default();

    active.offer();
    tell(&mut active, &mut passive);
    tell(&mut passive, &mut active);
    assert!(!active.is_due() && active.peer_says(Flags::REMOTE_INVALIDATE));
    assert!(active.should_drain(true) && !passive.should_drain(false));

    assert!(!active.drain(true));
    tell(&mut active, &mut passive);
    assert!(passive.should_drain(false) && !passive.drain(false));
    tell(&mut passive, &mut active);
    assert!(!active.drain(true) && !passive.drain(true));
    tell(&mut passive, &mut active);
    assert_eq!([active.drain(false), active.drain(true)], [false, true]);
}
