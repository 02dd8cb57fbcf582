// SPDX-License-Identifier: GPL-2.0

//! The queue of boxed values, whose links have no destructor.

use super::fifo::{Fifo, Node, Queue};
use std::rc::Rc;

/// A queue of `values`, of which the first `moved` have reached its front stack.
fn fifo_of<T>(values: impl IntoIterator<Item = T>, moved: usize) -> Fifo<T> {
    let mut fifo = Fifo::default();

    for value in values {
        fifo.push(Node::boxed(value).unwrap());
        if fifo.len() == moved {
            fifo.front();
        }
    }
    fifo
}

#[test]
fn dropping_it_frees_both_stacks() {
    let value = Rc::new(());

    for moved in 0..=3 {
        drop(fifo_of(vec![value.clone(); 3], moved));
        assert_eq!(Rc::strong_count(&value), 1, "{moved}");
    }
}

#[test]
fn its_values_come_oldest_first_whichever_stack_holds_them() {
    for moved in 0..=3 {
        let mut fifo = fifo_of([1, 2, 3], moved);
        let values: Vec<i32> = fifo.items_mut().map(|value| *value).collect();

        assert_eq!(values, [1, 2, 3], "{moved}");
    }
}
