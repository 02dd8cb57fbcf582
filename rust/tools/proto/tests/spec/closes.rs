// SPDX-License-Identifier: GPL-2.0

//! The record of a peer's last closes.

use o2ib_proto::{
    closes::{Closes, KEPT},
    health::Cause,
};

const SECOND: u64 = 1_000_000;

fn entries(closes: &Closes) -> Vec<(u64, u64, u32, Cause)> {
    closes
        .iter()
        .map(|it| (it.first / SECOND, it.last / SECOND, it.count, it.cause))
        .collect()
}

#[test]
fn a_night_of_attempts_does_not_hide_the_close() {
    let mut closes = Closes::default();

    closes.note(SECOND, true, Cause::QueueError);
    for second in 2..10_000 {
        let cause = [Cause::NoAddress, Cause::Unreachable][second as usize % 2];

        closes.note(second * SECOND, false, cause);
    }
    assert_eq!(
        entries(&closes),
        [
            (1, 1, 1, Cause::QueueError),
            (2, 9999, 9998, Cause::Unreachable)
        ]
    );
}

#[test]
fn connections_share_an_entry_if_they_close_together_and_alike() {
    let mut closes = Closes::default();

    for (second, cause) in [
        (1, Cause::Stale),
        (11, Cause::Stale),
        (12, Cause::Stale),
        (12, Cause::PeerClosed),
    ] {
        closes.note(second * SECOND, true, cause);
    }
    assert_eq!(
        entries(&closes),
        [
            (1, 11, 2, Cause::Stale),
            (12, 12, 1, Cause::Stale),
            (12, 12, 1, Cause::PeerClosed)
        ]
    );
}

#[test]
fn the_oldest_entry_makes_way() {
    let mut closes = Closes::default();

    for minute in 0..=KEPT as u64 {
        closes.note(minute * 60 * SECOND, true, Cause::Stale);
    }
    assert_eq!(closes.iter().count(), KEPT);
    assert_eq!(entries(&closes)[0].0, 60);
}
