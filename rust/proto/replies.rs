// SPDX-License-Identifier: GPL-2.0

//! The table of a connection's messages that await an answer.
//!
//! A cookie is a slot's index and a serial number, so a look-up takes constant time and an old
//! cookie matches nothing. An answer can be seen before its request's send completes; the slot
//! keeps whichever comes first until the other does.

use super::wire::{Cookie, Kind};
use core::{mem, ops::DerefMut};

/// A place in the table, for a message `T` and an answer `A`.
#[derive(Clone, Debug, Eq, Hash, PartialEq)]
pub struct Slot<T, A> {
    cookie: Cookie,
    /// The type of the message that opened the exchange.
    opener: Kind,
    state: State<T, A>,
}

#[derive(Clone, Debug, Eq, Hash, PartialEq)]
enum State<T, A> {
    /// On the free list, before the slot with this index.
    Free(u16),
    Sending,
    Answered(A),
    Sent(T),
}

const END: u16 = u16::MAX;

impl<T, A> Default for Slot<T, A> {
    fn default() -> Self {
        Self {
            cookie: Cookie::default(),
            opener: Kind::Noop,
            state: State::Free(END),
        }
    }
}

/// How many slots a connection needs: one for each of our requests and each of the peer's PUTs.
pub fn slots(depth: u16) -> usize {
    2 * usize::from(depth)
}

/// What came of giving the table one half of an exchange.
#[derive(Debug, Eq, PartialEq)]
pub enum Match<T, A, Given> {
    /// The table keeps it.
    Kept,
    /// The other half was there. The exchange is over, and its slot free.
    Joined(T, A),
    /// No exchange awaits it.
    Unmatched(Given),
}

/// The table, in slots `S` that the caller provides.
#[derive(Clone, Debug, Eq, Hash, PartialEq)]
pub struct PendingReplies<S> {
    slots: S,
    free: u16,
    open: u16,
    serial: u64,
}

impl<T, A, S: DerefMut<Target = [Slot<T, A>]>> PendingReplies<S> {
    /// An empty table. A random `serial` makes its cookies hard to guess.
    pub fn new(mut slots: S, serial: u64) -> Self {
        let mut free = END;

        for (index, slot) in (0..END).zip(slots.iter_mut()) {
            slot.state = State::Free(mem::replace(&mut free, index));
        }
        Self {
            slots,
            free,
            open: 0,
            serial,
        }
    }

    /// How many exchanges are open.
    pub fn count(&self) -> u16 {
        self.open
    }

    /// Opens an exchange for a PUT_REQ, PUT_ACK or GET_REQ that is being posted.
    pub fn open(&mut self, opener: Kind) -> Option<Cookie> {
        let index = self.free;
        let slot = self.slots.get_mut(usize::from(index))?;
        let State::Free(next) = slot.state else {
            return None;
        };

        self.free = next;
        self.open += 1;
        *slot = Slot {
            cookie: next_cookie(&mut self.serial, index),
            opener,
            state: State::Sending,
        };
        Some(slot.cookie)
    }

    /// A new cookie that no answer can match.
    pub fn unanswered_cookie(&mut self) -> Cookie {
        next_cookie(&mut self.serial, END)
    }

    /// The send of `message`, which opened the exchange `cookie`, has completed.
    pub fn sent(&mut self, cookie: Cookie, message: T) -> Match<T, A, T> {
        let Some(slot) = self.find(cookie) else {
            return Match::Unmatched(message);
        };

        match mem::replace(&mut slot.state, State::Sending) {
            State::Sending => {
                slot.state = State::Sent(message);
                Match::Kept
            }
            State::Answered(answer) => self.join(cookie, message, answer),
            other => {
                slot.state = other;
                Match::Unmatched(message)
            }
        }
    }

    /// `answer`, of type `kind`, arrived for the exchange `cookie`.
    pub fn answer(&mut self, cookie: Cookie, kind: Kind, answer: A) -> Match<T, A, A> {
        let fits = |slot: &&mut Slot<T, A>| {
            matches!(
                (slot.opener, kind),
                (Kind::PutReq, Kind::PutAck | Kind::PutNak)
                    | (Kind::PutAck, Kind::PutDone)
                    | (Kind::GetReq, Kind::GetDone)
            )
        };
        let Some(slot) = self.find(cookie).filter(fits) else {
            return Match::Unmatched(answer);
        };

        match mem::replace(&mut slot.state, State::Sending) {
            State::Sending => {
                slot.state = State::Answered(answer);
                Match::Kept
            }
            State::Sent(message) => self.join(cookie, message, answer),
            other => {
                slot.state = other;
                Match::Unmatched(answer)
            }
        }
    }

    /// The messages that are sent and await their answers.
    pub fn waiting<'a>(&'a self) -> impl Iterator<Item = &'a T>
    where
        T: 'a,
        A: 'a,
    {
        self.slots.iter().filter_map(|slot| match &slot.state {
            State::Sent(message) => Some(message),
            _ => None,
        })
    }

    /// Passes on the messages that awaited their answers. The table is of no more use then.
    pub fn abandon(&mut self, mut each: impl FnMut(T)) {
        for slot in self.slots.iter_mut() {
            if let State::Sent(message) = mem::take(slot).state {
                each(message);
            }
        }
    }

    fn find(&mut self, cookie: Cookie) -> Option<&mut Slot<T, A>> {
        self.slots
            .get_mut(usize::from(index_of(cookie)))
            .filter(|slot| slot.cookie == cookie)
    }

    fn join<Given>(&mut self, cookie: Cookie, message: T, answer: A) -> Match<T, A, Given> {
        let index = index_of(cookie);

        if let Some(slot) = self.slots.get_mut(usize::from(index)) {
            *slot = Slot::default();
            slot.state = State::Free(mem::replace(&mut self.free, index));
            self.open -= 1;
        }
        Match::Joined(message, answer)
    }
}

fn next_cookie(serial: &mut u64, index: u16) -> Cookie {
    *serial = serial.wrapping_add(1);
    Cookie(((*serial << 16) | u64::from(index)).to_le_bytes())
}

fn index_of(cookie: Cookie) -> u16 {
    u64::from_le_bytes(cookie.0) as u16
}
