// SPDX-License-Identifier: GPL-2.0

//! Matching answers to requests.

use crate::common::seeded;
use o2ib_proto::{
    replies::{slots, Match, PendingReplies, Slot},
    wire::{Cookie, Kind},
};
use proptest::{collection::vec, prelude::*};
use std::collections::HashSet;

fn table(serial: u64) -> PendingReplies<Vec<Slot<usize, char>>> {
    PendingReplies::new(vec![Slot::default(); slots(3)], serial)
}

#[test]
fn an_answer_must_be_of_the_awaited_type() {
    let mut matches = Vec::new();

    for opener in [Kind::PutReq, Kind::PutAck, Kind::GetReq] {
        for kind in (0..=255).filter_map(Kind::from_code) {
            let mut table = table(0);
            let cookie = table.open(opener).unwrap();
            if table.answer(cookie, kind, 'a') == Match::Kept {
                matches.push(format!("{opener}:{kind}"));
            }
        }
    }
    assert_eq!(
        matches.join(" "),
        "PUT_REQ:PUT_NAK PUT_REQ:PUT_ACK PUT_ACK:PUT_DONE GET_REQ:GET_DONE"
    );
}

#[test]
fn closing_returns_the_messages_that_await_an_answer() {
    let mut table = table(0);
    let [sent, answered, _sending] = [(); 3].map(|()| table.open(Kind::GetReq).unwrap());
    let mut returned = Vec::new();

    table.sent(sent, 7);
    table.answer(answered, Kind::GetDone, 'a');
    assert_eq!(table.waiting().collect::<Vec<_>>(), [&7]);
    table.abandon(|message| returned.push(message));
    assert_eq!(returned, [7]);
}

proptest! {
    #![proptest_config(seeded())]

    /// Halves come in any order, twice, and for exchanges that are long over.
    #[test]
    fn each_exchange_joins_exactly_once(
        serial in prop_oneof![any::<u64>(), Just(u64::MAX)],
        steps in vec((0..3u8, 0..9usize), 0..200),
    ) {
        let mut table = table(serial);
        let mut history: Vec<(Cookie, [bool; 2])> = Vec::new();

        for (step, age) in steps {
            let open = history.iter().filter(|(_, seen)| *seen != [true; 2]).count();
            prop_assert_eq!(usize::from(table.count()), open);
            if step == 2 {
                let cookie = table.open(Kind::GetReq);
                prop_assert_eq!(cookie.is_some(), open < slots(3));
                history.extend(cookie.map(|cookie| (cookie, [false; 2])));
            } else if let Some((id, (cookie, seen))) = history.iter_mut().enumerate().nth_back(age) {
                let (this, other) = (usize::from(step), usize::from(1 - step));
                let expected = (!seen[this]).then_some(seen[other].then_some((id, 'a')));
                let result = match step {
                    0 => outcome(table.sent(*cookie, id)),
                    _ => outcome(table.answer(*cookie, Kind::GetDone, 'a')),
                };
                prop_assert_eq!(result, expected);
                seen[this] = true;
            }
        }
        let cookies: HashSet<_> = history.iter().map(|(cookie, _)| cookie).collect();
        prop_assert_eq!(cookies.len(), history.len());
    }

    #[test]
    fn a_made_up_cookie_matches_nothing(guess in prop_oneof![any::<u64>(), 0..8u64]) {
        let (mut table, guess) = (table(1 << 40), Cookie(guess.to_le_bytes()));

        table.open(Kind::GetReq);
        prop_assert_eq!(table.answer(guess, Kind::GetDone, 'a'), Match::Unmatched('a'));
        prop_assert_eq!(table.sent(guess, 1), Match::Unmatched(1));
    }
}

/// `None` if the half was refused, and otherwise the pair if it is complete.
fn outcome<Given>(half: Match<usize, char, Given>) -> Option<Option<(usize, char)>> {
    match half {
        Match::Unmatched(_) => None,
        Match::Kept => Some(None),
        Match::Joined(message, answer) => Some(Some((message, answer))),
    }
}
