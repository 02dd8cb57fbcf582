// SPDX-License-Identifier: GPL-2.0

//! How long small messages gather.

use o2ib_proto::gather::{Due, Gatherer};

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

/// One whose sends are queued for a millisecond.
fn busy() -> Gatherer {
    after([10 * MS, 14 * MS])
}

fn batch(gatherer: &mut Gatherer, now: u64, arrivals: usize) {
    for _ in 0..arrivals {
        gatherer.arrived();
    }
    gatherer.batch_ended(|| now);
}

#[test]
fn nothing_waits_on_an_idle_path_however_long_it_is() {
    for round_trip in [2000, 100 * MS] {
        let mut gatherer = after([round_trip; 50]);

        batch(&mut gatherer, 0, 32);
        assert_eq!(gatherer.queued(|| 0, 64), Due::Unchanged);
    }
}

#[test]
fn behind_several_sends_messages_wait_for_half_of_the_time_that_those_are_queued() {
    assert_eq!(busy().queued(|| unreachable!(), 3), Due::Within(MS / 2));
}

#[test]
fn one_or_two_rpcs_at_a_time_never_wait() {
    let mut gatherer = busy();

    for sends in [0, 1, 2].repeat(10) {
        batch(&mut gatherer, 0, 2);
        assert_eq!(gatherer.queued(|| unreachable!(), sends), Due::Unchanged);
    }
}

#[test]
fn what_a_burst_leads_to_goes_with_the_last_of_it() {
    let mut gatherer = busy();

    batch(&mut gatherer, 0, 3);
    assert_eq!(gatherer.queued(|| 0, 0), Due::Within(2 * MS));
    // A straggler joins the burst, and does not prolong the wait.
    batch(&mut gatherer, MS, 1);
    assert_eq!(
        [(); 4].map(|()| gatherer.queued(|| MS, 0)),
        [Due::Within(MS), Due::Within(MS), Due::Now, Due::Unchanged]
    );
}

#[test]
fn messages_that_were_answered_within_their_batch_make_no_burst() {
    let mut gatherer = busy();

    for _ in 0..8 {
        gatherer.arrived();
        gatherer.queued(|| 0, 0);
    }
    gatherer.batch_ended(|| unreachable!());
    assert_eq!(gatherer.queued(|| 0, 0), Due::Unchanged);
}

#[test]
fn a_burst_that_led_to_nothing_is_forgotten() {
    let mut gatherer = busy();

    batch(&mut gatherer, 0, 32);
    assert_eq!({ gatherer }.queued(|| 2 * MS, 0), Due::Unchanged);

    batch(&mut gatherer, 2 * MS, 3);
    assert_eq!([(); 3].map(|()| gatherer.queued(|| 2 * MS, 0))[2], Due::Now);
}

#[test]
fn an_outage_is_soon_forgotten() {
    let since = |sends| after([MS, 2000 * MS].into_iter().chain(vec![MS; sends]));
    let mut gatherer = since(0);

    assert_eq!(gatherer.queued(|| 0, 3), Due::Within(2 * MS));
    batch(&mut gatherer, 0, 3);
    assert_eq!(gatherer.queued(|| 0, 0), Due::Within(4 * MS));
    assert_eq!(since(25).queued(|| 0, 3), Due::Unchanged);
}

#[test]
fn a_doorbell_is_timed_until_its_last_request_completes() {
    let mut gatherer = after([MS]);

    gatherer.doorbell(0, 5);
    gatherer.doorbell(8 * MS, 9);
    gatherer.completed(|| unreachable!(), 4);
    gatherer.completed(|| 9 * MS, 5);
    assert_eq!(gatherer.queued(|| 0, 3), Due::Within(MS));
}
