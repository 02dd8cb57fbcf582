// SPDX-License-Identifier: GPL-2.0

//! When a poller pauses, against a model of a peer.

use o2ib_proto::moderation::{Activity, Moderator};
use std::collections::VecDeque;

const US: u64 = 1000;
const MESSAGES: u64 = 200_000;

/// A peer that answers one request after the other. Each answer leads to the next request.
#[derive(Clone, Copy)]
struct Load {
    concurrency: usize,
    /// What the peer spends on each request, and on being woken for those of one doorbell.
    service: u64,
    wake_up: u64,
    /// What a poll takes here.
    poll: u64,
    /// Each poll with such a number is preempted for as long as 200 requests take.
    preempted: u64,
    /// Each poll with such a number sees a large transfer.
    bulk: u64,
}

const BUSY: Load = Load {
    concurrency: 32,
    service: 8 * US,
    wake_up: 2 * US,
    poll: 2 * US,
    preempted: u64::MAX,
    bulk: u64::MAX,
};

#[derive(Default)]
struct Outcome {
    time: u64,
    polls: u64,
    pauses: u64,
    longest: u64,
}

impl Load {
    /// All the requests are answered at time 0, which is a burst if they are enough.
    fn run(self, mut moderator: Option<&mut Moderator>, start: u64) -> Outcome {
        let mut answers = VecDeque::from(vec![start; self.concurrency]);
        let (mut now, mut peer_free, mut received) = (start, start, 0);
        let mut outcome = Outcome::default();

        while received < MESSAGES {
            let messages = answers.partition_point(|&arrival| arrival <= now);

            if let Some(moderator) = &mut moderator {
                moderator.polling(|| now);
            }
            outcome.polls += 1;
            now += self.poll + 200 * self.service * u64::from(outcome.polls % self.preempted == 0);
            received += messages as u64;
            peer_free = peer_free.max(now) + self.wake_up * u64::from(messages > 0);
            answers.drain(..messages);
            answers.extend((0..messages).map(|_| {
                peer_free += self.service;
                peer_free
            }));

            let found = Activity {
                messages: messages as u32,
                has_bulk: outcome.polls % self.bulk == 0,
            };
            match moderator.as_mut().and_then(|it| it.polled(|| now, found)) {
                Some(pause) => {
                    outcome.pauses += 1;
                    outcome.longest = outcome.longest.max(pause);
                    now += pause;
                }
                None => now = now.max(answers[0]),
            }
        }
        outcome.time = now - start;
        outcome
    }

    fn moderated(self) -> Outcome {
        self.run(Some(&mut Moderator::default()), 0)
    }

    /// The rate with moderation, divided by that without.
    fn gain(self) -> f64 {
        self.run(None, 0).time as f64 / self.moderated().time as f64
    }
}

#[test]
fn a_dozen_messages_share_a_poll_while_the_peer_has_other_work() {
    assert!(BUSY.run(None, 0).polls > MESSAGES * 9 / 10);
    assert!(BUSY.moderated().polls < MESSAGES / 8);
    assert!(BUSY.gain() > 1.15);
}

#[test]
fn a_few_rpcs_never_wait_nor_is_the_clock_read_for_them() {
    let mut moderator = Moderator::default();

    for messages in (0..4).cycle().take(10_000) {
        let found = Activity {
            messages,
            has_bulk: false,
        };

        moderator.polling(|| unreachable!());
        assert_eq!(moderator.polled(|| unreachable!(), found), None);
    }
}

#[test]
fn trials_cost_little_at_any_concurrency() {
    for concurrency in 1..40 {
        let load = Load {
            concurrency,
            // So that there are bursts.
            preempted: 1000,
            ..BUSY
        };

        assert!(load.gain() > 0.995, "{concurrency}: {}", load.gain());
    }
}

#[test]
fn it_gives_up_where_the_rate_only_holds() {
    let load = Load { wake_up: 0, ..BUSY };

    assert!((1..200).contains(&load.moderated().pauses));
}

#[test]
fn an_idle_cpu_makes_no_pause_though_some_of_its_polls_are_slow() {
    for preempted in [u64::MAX, 100] {
        let load = Load {
            service: 50 * US,
            preempted,
            ..BUSY
        };

        assert_eq!(load.moderated().pauses, 0);
    }
}

#[test]
fn a_pause_is_bounded_by_the_time_of_a_poll_and_by_the_clock() {
    let longest = |service, poll| {
        let load = Load {
            service,
            poll,
            ..BUSY
        };

        load.moderated().longest
    };

    assert!((200 * US..300 * US).contains(&longest(30 * US, 2 * US)));
    assert_eq!(longest(1200 * US, 500 * US), 10_000 * US);
}

#[test]
fn large_transfers_keep_pauses_off() {
    let load = Load {
        bulk: 400,
        preempted: 50,
        ..BUSY
    };
    let without = Load {
        bulk: u64::MAX,
        ..load
    };

    assert!(without.moderated().pauses > 0);
    assert_eq!(Load { bulk: 50, ..load }.moderated().pauses, 0);
    assert!(load.moderated().pauses < without.moderated().pauses);
}

#[test]
fn it_stops_soon_when_the_load_shrinks_to_a_lone_rpc() {
    let mut moderator = Moderator::default();
    let end = BUSY.run(Some(&mut moderator), 0).time;
    let lone = Load {
        concurrency: 1,
        ..BUSY
    };

    assert!((1..20).contains(&lone.run(Some(&mut moderator), end).pauses));
}
