// SPDX-License-Identifier: GPL-2.0

//! Retries, incarnations and the connection race.

use crate::common::{assert_says, conn_config, limits, local, seeded, stamped, HIGH, LOW};
use o2ib_proto::{
    handshake::{ConnConfig, LocalReject},
    nid::Nid,
    peer::{Origin, PeerState, RemoteReject, Role},
    reject::{Reject, RejectReason},
    wire::{Version, Version::*},
};
use proptest::prelude::*;

/// [`HIGH`], with depth 32, connecting to [`LOW`].
struct Dialler {
    peer_state: PeerState,
    offer: ConnConfig,
}

impl Dialler {
    fn new() -> Self {
        let mut peer_state = PeerState::new(LOW.nid);

        peer_state.want(1);
        let offer = peer_state.start(&local(HIGH, 32)).unwrap();
        Self { peer_state, offer }
    }

    /// The next offer, if there is one.
    fn retry(&mut self, rejection: RemoteReject, waiting: bool) -> Option<ConnConfig> {
        self.peer_state.rejected(&self.offer, &rejection, waiting);
        self.offer = self.peer_state.start(&local(HIGH, 32))?;
        Some(self.offer)
    }
}

fn reject(
    version: Version,
    why: RejectReason,
    incarnation: u64,
    depth: u16,
    frags: u16,
) -> RemoteReject {
    RemoteReject::Peer(Reject {
        version,
        why,
        incarnation,
        limits: limits(depth, frags, 4096),
    })
}

fn because(why: RejectReason) -> RemoteReject {
    reject(V2, why, LOW.incarnation, 8, 256)
}

#[test]
fn each_reject_has_its_retry() {
    let old = |why| reject(V1, why, u64::MAX, 0, 0);
    let limited = |why, depth, frags| reject(V2, why, 1, depth, frags);
    let cases = [
        (
            because(RejectReason::CONN_RACE),
            Some((V2, 1, 32, 257)),
            "race",
        ),
        (
            because(RejectReason::CONN_STALE),
            Some((V2, 1, 32, 257)),
            "restart",
        ),
        (
            because(RejectReason::CONN_UNCOMPAT),
            Some((V2, 1, 32, 257)),
            "version",
        ),
        (
            because(RejectReason::MSG_QUEUE_SIZE),
            Some((V2, 1, 8, 257)),
            "depth 8",
        ),
        (
            because(RejectReason::RDMA_FRAGS),
            Some((V2, 1, 32, 256)),
            "frags 256",
        ),
        (
            RemoteReject::StaleConnection,
            Some((V2, 0, 32, 257)),
            "stale",
        ),
        (
            RemoteReject::PortTaken,
            Some((V2, 0, 32, 257)),
            "source port",
        ),
        // A node that knows only version 1 refuses more than 256 fragments for good.
        (
            old(RejectReason::FATAL),
            Some((V1, 0, 8, 256)),
            "unacceptable",
        ),
        (
            old(RejectReason::CONN_UNCOMPAT),
            Some((V1, 0, 8, 256)),
            "version",
        ),
        (
            limited(RejectReason::MSG_QUEUE_SIZE, 32, 256),
            None,
            "depth 32",
        ),
        (
            limited(RejectReason::MSG_QUEUE_SIZE, 0, 256),
            None,
            "depth 0",
        ),
        (limited(RejectReason::RDMA_FRAGS, 8, 257), None, "frags 257"),
        (limited(RejectReason::RDMA_FRAGS, 8, 0), None, "frags 0"),
        (
            reject(V2, RejectReason::FATAL, 0, 0, 0),
            None,
            "no such NID",
        ),
        (because(RejectReason::FATAL), None, "unacceptable"),
        (because(RejectReason::NO_RESOURCES), None, "resources"),
        (because(RejectReason::EARLY), None, "not started"),
        (
            because(RejectReason::INVALID_SRV_ID),
            None,
            "doesn't know, 8",
        ),
        (RemoteReject::NoListener, None, "nothing listens"),
        (
            RemoteReject::Other(-104),
            Some((V2, 0, 32, 257)),
            "connection reset",
        ),
        (RemoteReject::Other(28), None, "status 28"),
    ];

    for (rejection, expected, words) in cases {
        let mut dialler = Dialler::new();
        let retry = dialler.retry(rejection, true);
        let retry = retry.map(|t| (t.version, t.peer.incarnation, t.depth, t.frags));

        assert_eq!(retry, expected, "{rejection:?}");
        assert_eq!(dialler.peer_state.is_idle(), expected.is_none());
        assert_says(rejection, words);
    }
}

#[test]
fn a_peer_that_resets_every_request_is_given_up() {
    let mut dialler = Dialler::new();
    let retries = std::iter::from_fn(|| dialler.retry(RemoteReject::Other(-104), true));

    assert_eq!(retries.take(100).count(), 10);
    assert!(dialler.peer_state.is_idle());
}

#[test]
fn limits_and_stamps_are_kept_across_retries() {
    let mut dialler = Dialler::new();

    dialler.retry(because(RejectReason::MSG_QUEUE_SIZE), true);
    dialler.retry(because(RejectReason::RDMA_FRAGS), true);
    let offer = dialler.retry(reject(V2, RejectReason::CONN_RACE, 0, 0, 0), true);
    assert_eq!(
        offer.map(|t| (t.depth, t.frags, t.peer)),
        Some((8, 256, LOW))
    );
}

#[test]
fn version_1_is_tried_once_and_left_on_a_stale_connection() {
    let fatal = reject(V1, RejectReason::FATAL, u64::MAX, 0, 0);
    let mut dialler = Dialler::new();

    assert!(dialler.retry(fatal, false).is_some());
    let offer = dialler.retry(RemoteReject::StaleConnection, true).unwrap();
    assert_eq!((offer.version, offer.frags), (V2, 257));
    assert!(dialler.retry(fatal, true).is_some());
    assert_eq!(dialler.retry(fatal, true), None);
}

#[test]
fn ten_retries_are_prompt_and_the_rest_never_end() {
    let mut dialler = Dialler::new();

    for retry in 1..1000 {
        assert!(dialler
            .retry(because(RejectReason::CONN_STALE), true)
            .is_some());
        assert_eq!(dialler.peer_state.backs_off(), retry > 10, "retry {retry}");
    }
    dialler
        .peer_state
        .established(Role::Active, &conn_config(LOW));
    assert!(!dialler.peer_state.backs_off());
}

#[test]
fn retries_end_when_no_send_waits() {
    let mut dialler = Dialler::new();
    let retries = (0..100).map_while(|_| dialler.retry(because(RejectReason::CONN_STALE), false));

    assert_eq!(retries.count(), 10);
    assert_eq!(
        Dialler::new().retry(because(RejectReason::CONN_RACE), false),
        None
    );
}

#[test]
fn a_passive_attempt_replaces_a_retry() {
    let mut peer_state = PeerState::new(HIGH.nid);
    let race = reject(V2, RejectReason::CONN_RACE, HIGH.incarnation, 8, 257);

    peer_state.want(2);
    let offer = peer_state.start(&local(LOW, 8)).unwrap();
    assert!(peer_state.has_pending());
    assert_eq!(
        peer_state.accept(LOW.nid, &conn_config(HIGH), Origin::Own),
        Ok(())
    );
    assert_eq!(
        (peer_state.has_pending(), peer_state.attempts()),
        (false, 2)
    );

    peer_state.rejected(&offer, &race, true);
    assert_eq!(
        (peer_state.has_pending(), peer_state.attempts()),
        (false, 1)
    );
    peer_state.failed(Role::Passive);
    assert!(peer_state.is_idle());
}

#[test]
fn attempts_start_together_and_lost_ones_are_not_replaced() {
    let (mut peer_state, us) = (PeerState::new(LOW.nid), local(HIGH, 8));

    peer_state.want(4);
    assert_eq!((0..9).map_while(|_| peer_state.start(&us)).count(), 4);
    (0..3).for_each(|_| peer_state.failed(Role::Active));
    peer_state.established(Role::Active, &conn_config(LOW));
    peer_state.want(4);
    assert_eq!(
        (peer_state.connected(), peer_state.has_pending()),
        (1, false)
    );

    peer_state.disconnected();
    peer_state.want(0);
    assert!(peer_state.has_pending());
    peer_state.cancel();
    assert!(peer_state.is_idle());
}

#[test]
fn a_restarted_peer_is_refused_once_and_an_impostor_always() {
    let v1 = ConnConfig {
        version: V1,
        ..conn_config(LOW)
    };

    for changed in [conn_config(stamped(LOW, 9)), v1] {
        let mut peer_state = PeerState::new(LOW.nid);
        peer_state
            .accept(HIGH.nid, &conn_config(LOW), Origin::Own)
            .unwrap();
        peer_state.established(Role::Passive, &conn_config(LOW));

        let mut accept = |origin| peer_state.accept(HIGH.nid, &changed, origin);
        assert_eq!(
            [accept(Origin::Foreign), accept(Origin::Known)],
            [Err(LocalReject::Impostor); 2]
        );
        assert_eq!(
            [accept(Origin::Own), accept(Origin::Own)],
            [Err(LocalReject::PeerRestarted), Ok(())]
        );
        assert!(peer_state.matches(&changed) && !peer_state.matches(&conn_config(LOW)));
    }
}

#[test]
fn a_nid_in_use_is_joined_only_from_an_address_that_it_has() {
    let mut peer_state = PeerState::new(LOW.nid);
    let accept = |peer_state: &PeerState, origin| {
        peer_state
            .clone()
            .accept(HIGH.nid, &conn_config(LOW), origin)
    };

    assert_eq!(
        peer_state.accept(HIGH.nid, &conn_config(LOW), Origin::Foreign),
        Ok(())
    );
    assert_eq!(
        accept(&peer_state, Origin::Foreign),
        Err(LocalReject::Impostor)
    );

    peer_state.established(Role::Passive, &conn_config(LOW));
    assert_eq!(
        [Origin::Own, Origin::Known, Origin::Foreign].map(|origin| accept(&peer_state, origin)),
        [Ok(()), Ok(()), Err(LocalReject::Impostor)]
    );

    peer_state.disconnected();
    assert_eq!(accept(&peer_state, Origin::Foreign), Ok(()));
}

#[test]
fn a_peer_whose_stamp_is_unknown_has_not_restarted() {
    let mut dialler = Dialler::new();
    let offer = dialler.retry(reject(V1, RejectReason::FATAL, u64::MAX, 0, 0), true);
    let theirs = ConnConfig {
        peer: LOW,
        ..offer.unwrap()
    };

    dialler.peer_state.failed(Role::Active);
    assert_eq!(
        dialler.peer_state.accept(HIGH.nid, &theirs, Origin::Own),
        Ok(())
    );
}

#[test]
fn a_reject_without_a_stamp_leaves_a_live_connection_current() {
    for rejection in [
        reject(V2, RejectReason::CONN_RACE, u64::MAX, 0, 0),
        RemoteReject::StaleConnection,
    ] {
        let mut dialler = Dialler::new();
        dialler
            .peer_state
            .established(Role::Passive, &conn_config(LOW));
        dialler.retry(rejection, false);
        assert!(dialler.peer_state.matches(&conn_config(LOW)));
    }
}

#[test]
fn the_winner_of_a_race_yields_after_twenty_rejects() {
    let mut peer_state = Dialler::new().peer_state;

    for _round in 0..2 {
        for _ in 0..20 {
            assert_eq!(
                peer_state.accept(HIGH.nid, &conn_config(LOW), Origin::Own),
                Err(LocalReject::Race)
            );
        }
        assert_eq!(
            peer_state.accept(HIGH.nid, &conn_config(LOW), Origin::Own),
            Ok(())
        );
    }
}

#[test]
fn waiting_to_retry_is_not_racing() {
    let Dialler {
        mut peer_state,
        offer,
    } = Dialler::new();

    peer_state.rejected(&offer, &because(RejectReason::CONN_STALE), true);
    assert_eq!(
        peer_state.accept(HIGH.nid, &conn_config(LOW), Origin::Own),
        Ok(())
    );
    assert!(!peer_state.has_pending());
}

/// The race keys of Lustre up to 2.15, and of later releases on either byte order.
fn keys(nid: Nid) -> [u64; 3] {
    let (upper, octets) = (nid.0 >> 32, nid.addr().octets());
    let hash = |addr: u32| upper ^ u64::from(addr);

    [
        nid.0,
        hash(u32::from_le_bytes(octets)),
        hash(u32::from_be_bytes(octets)),
    ]
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn no_c_node_rejects_us_while_we_reject_it(net: u16, us: [u8; 3], them: [u8; 3]) {
        let nid = |[b, c, d]: [u8; 3]| Nid::o2ib(net, [10, b % 8, c, d].into());
        let (us, them) = (nid(us), nid(them));
        let we_win = keys(us).into_iter().zip(keys(them)).all(|(ours, theirs)| ours > theirs);

        prop_assert_eq!(us.beats(them), we_win);
    }

    #[test]
    fn one_subnet_always_has_a_winner(a: u8, b: u8) {
        let nid = |host| Nid::o2ib(0, [192, 0, 2, host].into());

        prop_assert_eq!(nid(a).beats(nid(b)), a > b);
    }
}
