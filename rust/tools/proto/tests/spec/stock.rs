// SPDX-License-Identifier: GPL-2.0

//! The bookkeeping of a pool.

use crate::common::seeded;
use o2ib_proto::stock::{naps, Class, Stock, Take};
use proptest::{collection::vec, prelude::*};

fn grow(stock: &mut Stock) {
    stock.add(stock.wanted());
    stock.grown();
}

/// Four entries at a time, a reserve of two, and twelve at most.
fn stock() -> Stock {
    let mut stock = Stock::new(4, 2, 12);

    assert_eq!(stock.take(Class::Answer), Take::Wait);
    grow(&mut stock);
    stock
}

/// Returns how many entries `class` gets, and what it is told then.
fn drain(stock: &mut Stock, class: Class) -> (u32, Take) {
    let answers = (0..).map(|count| (count, stock.take(class)));

    answers
        .take(99)
        .find(|(_, take)| *take != Take::Granted)
        .unwrap()
}

#[test]
fn requests_leave_the_reserve_and_one_caller_starts_the_growth() {
    let mut stock = stock();

    assert_eq!(drain(&mut stock, Class::Request), (4, Take::Grow));
    assert_eq!(drain(&mut stock, Class::Request), (0, Take::Wait));
    assert_eq!(drain(&mut stock, Class::Answer), (2, Take::Wait));
    stock.put();
    assert!(stock.has(Class::Answer) && !stock.has(Class::Request));
}

#[test]
fn growth_is_by_steps_up_to_the_limit_and_may_be_tried_again() {
    let mut stock = stock();

    assert_eq!(drain(&mut stock, Class::Answer), (6, Take::Grow));
    stock.grown();
    for expected in [(0, Take::Grow), (4, Take::Grow), (2, Take::Wait)] {
        assert_eq!(drain(&mut stock, Class::Answer), expected);
        grow(&mut stock);
    }
    assert_eq!(Stock::new(4, 2, 1).limit(), 6);
}

#[test]
fn only_what_a_whole_period_left_unused_is_trimmed() {
    let mut stock = stock();

    drain(&mut stock, Class::Request);
    grow(&mut stock);
    (0..4).for_each(|_| stock.put());
    assert_eq!((stock.trim(), stock.size()), (0, 10));

    (0..5).for_each(|_| assert_eq!(stock.take(Class::Request), Take::Granted));
    (0..5).for_each(|_| stock.put());
    assert_eq!([stock.trim(), stock.trim(), stock.trim()], [3, 1, 0]);
    assert_eq!((stock.size(), stock.free()), (6, 6));
}

#[test]
fn naps_double_from_one_tick_to_a_second() {
    let naps: Vec<_> = naps(100).take(9).collect();

    assert_eq!(naps, [1, 2, 4, 8, 16, 32, 64, 100, 100]);
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn entries_are_conserved(steps in vec(0..7u8, 0..300)) {
        let (mut stock, mut out, mut growing) = (stock(), 0, false);

        for step in steps {
            match step {
                0..=2 => match stock.take([Class::Request, Class::Answer][usize::from(step / 2)]) {
                    Take::Granted => out += 1,
                    Take::Grow => prop_assert!(!std::mem::replace(&mut growing, true)),
                    Take::Wait => prop_assert!(growing || stock.size() == stock.limit()),
                },
                3 | 4 if out > 0 => {
                    stock.put();
                    out -= 1;
                }
                5 if std::mem::take(&mut growing) => grow(&mut stock),
                6 => prop_assert!(stock.trim() == 0 || stock.size() >= 6),
                _ => {}
            }
            prop_assert_eq!(stock.free() + out, stock.size());
            prop_assert!(stock.size() <= stock.limit());
        }
    }
}
