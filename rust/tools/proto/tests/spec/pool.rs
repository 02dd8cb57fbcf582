// SPDX-License-Identifier: GPL-2.0

//! The bookkeeping of a pool.

use crate::common::seeded;
use o2ib_proto::pool::{backoffs, Class, PoolState, Take};
use proptest::{collection::vec, prelude::*};

fn grow(pool_state: &mut PoolState) {
    pool_state.add(pool_state.wanted());
    pool_state.grown();
}

/// Four entries at a time, a reserve of two, and twelve at most.
fn pool_state() -> PoolState {
    let mut pool_state = PoolState::new(4, 2, 12);

    assert_eq!(pool_state.take(Class::Answer), Take::Wait);
    grow(&mut pool_state);
    pool_state
}

/// Returns how many entries `class` gets, and what it is told then.
fn drain(pool_state: &mut PoolState, class: Class) -> (u32, Take) {
    let answers = (0..).map(|count| (count, pool_state.take(class)));

    answers
        .take(99)
        .find(|(_, take)| *take != Take::Granted)
        .unwrap()
}

#[test]
fn requests_leave_the_reserve_and_one_caller_starts_the_growth() {
    let mut pool_state = pool_state();

    assert_eq!(drain(&mut pool_state, Class::Request), (4, Take::Grow));
    assert_eq!(drain(&mut pool_state, Class::Request), (0, Take::Wait));
    assert_eq!(drain(&mut pool_state, Class::Answer), (2, Take::Wait));
    pool_state.put();
    assert!(pool_state.has(Class::Answer) && !pool_state.has(Class::Request));
}

#[test]
fn growth_is_by_steps_up_to_the_limit_and_may_be_tried_again() {
    let mut pool_state = pool_state();

    assert_eq!(drain(&mut pool_state, Class::Answer), (6, Take::Grow));
    pool_state.grown();
    for expected in [(0, Take::Grow), (4, Take::Grow), (2, Take::Wait)] {
        assert_eq!(drain(&mut pool_state, Class::Answer), expected);
        grow(&mut pool_state);
    }
    assert_eq!(PoolState::new(4, 2, 1).limit(), 6);
}

#[test]
fn only_what_a_whole_period_left_unused_is_trimmed() {
    let mut pool_state = pool_state();

    drain(&mut pool_state, Class::Request);
    grow(&mut pool_state);
    (0..4).for_each(|_| pool_state.put());
    assert_eq!((pool_state.trim(), pool_state.size()), (0, 10));

    (0..5).for_each(|_| assert_eq!(pool_state.take(Class::Request), Take::Granted));
    (0..5).for_each(|_| pool_state.put());
    assert_eq!(
        [pool_state.trim(), pool_state.trim(), pool_state.trim()],
        [3, 1, 0]
    );
    assert_eq!((pool_state.size(), pool_state.free()), (6, 6));
}

#[test]
fn naps_double_from_one_tick_to_a_second() {
    let backoffs: Vec<_> = backoffs(100).take(9).collect();

    assert_eq!(backoffs, [1, 2, 4, 8, 16, 32, 64, 100, 100]);
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn entries_are_conserved(steps in vec(0..7u8, 0..300)) {
        let (mut pool_state, mut out, mut growing) = (pool_state(), 0, false);

        for step in steps {
            match step {
                0..=2 => match pool_state.take([Class::Request, Class::Answer][usize::from(step / 2)]) {
                    Take::Granted => out += 1,
                    Take::Grow => prop_assert!(!std::mem::replace(&mut growing, true)),
                    Take::Wait => prop_assert!(growing || pool_state.size() == pool_state.limit()),
                },
                3 | 4 if out > 0 => {
                    pool_state.put();
                    out -= 1;
                }
                5 if std::mem::take(&mut growing) => grow(&mut pool_state),
                6 => prop_assert!(pool_state.trim() == 0 || pool_state.size() >= 6),
                _ => {}
            }
            prop_assert_eq!(pool_state.free() + out, pool_state.size());
            prop_assert!(pool_state.size() <= pool_state.limit());
        }
    }
}
