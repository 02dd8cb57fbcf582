// SPDX-License-Identifier: GPL-2.0

//! How long small messages gather.

use o2ib_proto::gather::Gatherer;

const MS: u64 = 1_000_000;

/// A connection whose sends have taken these `times`, one after the other.
fn after(times: impl IntoIterator<Item = u64>) -> Gatherer {
    let mut gatherer = Gatherer::default();

    for (posted, time) in (1..).zip(times) {
        gatherer.doorbell(0, posted);
        gatherer.completed(|| time, posted);
    }
    gatherer
}

#[test]
fn nothing_waits_on_an_idle_path_however_long_it_is() {
    for round_trip in [2000, 100 * MS] {
        assert_eq!(after([round_trip; 50]).wait(64), None);
    }
}

#[test]
fn messages_wait_for_half_of_the_time_that_sends_are_queued_and_a_lone_one_never() {
    let gatherer = after([10 * MS].into_iter().chain([12 * MS; 50]));

    assert!((MS - 1000..=MS).contains(&gatherer.wait(2).unwrap()));
    assert_eq!([0, 1].map(|sends| gatherer.wait(sends)), [None; 2]);
}

#[test]
fn an_outage_is_soon_forgotten() {
    let wait = |since| after([MS, 2000 * MS].into_iter().chain(vec![MS; since])).wait(2);

    assert!(wait(0).unwrap() <= 4 * MS);
    assert_eq!(wait(25), None);
}

#[test]
fn a_doorbell_is_timed_until_its_last_request_completes() {
    let mut gatherer = after([MS]);

    gatherer.doorbell(0, 5);
    gatherer.doorbell(8 * MS, 9);
    gatherer.completed(|| unreachable!(), 4);
    gatherer.completed(|| 9 * MS, 5);
    assert_eq!(gatherer.wait(2), Some(MS));
}
