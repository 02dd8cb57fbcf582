// SPDX-License-Identifier: GPL-2.0

//! Queues of boxed values, which never allocate.
//!
//! Unlike the items of a `kernel::list::List`, these have one owner and so can be changed freely.

use crate::os::mem;
pub(super) use crate::proto::engine::Queue;
use core::{
    iter,
    mem::ManuallyDrop,
    ops::{Deref, DerefMut},
};
use kernel::prelude::*;

/// The top of a stack. Only a [`Fifo`] links nodes, and it frees them too. So a link needs no
/// destructor, which would recurse, and cost a call each time that one is set.
type Link<T> = ManuallyDrop<Option<Boxed<T>>>;

/// A value with room for a link.
pub(crate) struct Node<T> {
    next: Link<T>,
    value: T,
}

/// What a [`Fifo`] holds.
pub(crate) type Boxed<T> = KBox<Node<T>>;

impl<T> Node<T> {
    /// Boxes `value`, or gives it back.
    #[cfg_attr(ko2iblnd_test, track_caller)]
    pub(super) fn try_box(value: T) -> Result<Boxed<T>, T> {
        match mem::allocate(|| KBox::new_uninit(GFP_KERNEL)) {
            Ok(room) => Ok(room.write(Self {
                next: Link::default(),
                value,
            })),
            Err(_) => Err(value),
        }
    }

    /// Boxes `value`, or drops it.
    #[cfg_attr(ko2iblnd_test, track_caller)]
    pub(super) fn boxed(value: T) -> Result<Boxed<T>> {
        Self::try_box(value).map_err(|_| ENOMEM)
    }

    pub(super) fn unbox(node: Boxed<T>) -> T {
        KBox::into_inner(node).value
    }
}

impl<T> Deref for Node<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

impl<T> DerefMut for Node<T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.value
    }
}

/// A first-in, first-out queue made of two stacks. As an iterator it yields its front.
pub(crate) struct Fifo<T> {
    /// The oldest items, oldest on top.
    front: Link<T>,
    /// The newest items, newest on top.
    back: Link<T>,
    len: usize,
}

fn push<T>(stack: &mut Link<T>, mut node: Boxed<T>) {
    node.next = Link::new(stack.take());
    *stack = Link::new(Some(node));
}

fn pop<T>(stack: &mut Link<T>) -> Option<Boxed<T>> {
    let mut node = stack.take()?;

    *stack = Link::new(node.next.take());
    Some(node)
}

impl<T> Fifo<T> {
    /// A queue of `count` items from `make`.
    pub(super) fn filled(count: usize, make: impl Fn() -> Result<Boxed<T>>) -> Result<Self> {
        let mut fifo = Self::default();

        for _ in 0..count {
            fifo.push(make()?);
        }
        Ok(fifo)
    }

    pub(super) fn front(&mut self) -> Option<&T> {
        if self.front.is_none() {
            while let Some(node) = pop(&mut self.back) {
                push(&mut self.front, node);
            }
        }
        self.front.as_ref().map(|node| &node.value)
    }

    /// Its values, oldest first.
    pub(super) fn items_mut(&mut self) -> impl Iterator<Item = &mut T> {
        if self.front.is_some() {
            // They all go to the back, and from there to the front.
            for node in self.take_all() {
                self.push(node);
            }
        }
        self.front();

        let mut rest = self.front.as_mut();
        iter::from_fn(move || {
            let Node { next, value } = &mut **rest.take()?;

            rest = next.as_mut();
            Some(value)
        })
    }

    /// Takes all its items.
    pub(super) fn take_all(&mut self) -> Self {
        core::mem::take(self)
    }

    /// Takes the items that `chosen` holds for.
    pub(super) fn take_if(&mut self, chosen: impl Fn(&T) -> bool) -> Self {
        let mut taken = Self::default();

        for node in self.take_all() {
            if chosen(&node) {
                taken.push(node)
            } else {
                self.push(node)
            }
        }
        taken
    }

    /// Most queues are empty when they are dropped.
    #[cold]
    fn clear(&mut self) {
        while self.pop().is_some() {}
    }
}

impl<T> Queue<Boxed<T>> for Fifo<T> {
    fn len(&self) -> usize {
        self.len
    }

    fn push(&mut self, node: Boxed<T>) {
        push(&mut self.back, node);
        self.len += 1;
    }

    fn push_front(&mut self, node: Boxed<T>) {
        push(&mut self.front, node);
        self.len += 1;
    }

    fn pop_if(&mut self, wanted: impl FnOnce(&Boxed<T>) -> bool) -> Option<Boxed<T>> {
        self.front()?;
        if !wanted(self.front.as_ref()?) {
            return None;
        }
        self.len -= 1;
        pop(&mut self.front)
    }

    fn items<'a>(&'a self) -> impl Iterator<Item = &'a Boxed<T>>
    where
        T: 'a,
    {
        [&self.front, &self.back]
            .into_iter()
            .flat_map(|top| iter::successors(top.as_ref(), |node| node.next.as_ref()))
    }
}

impl<T> Default for Fifo<T> {
    fn default() -> Self {
        Self {
            front: Link::default(),
            back: Link::default(),
            len: 0,
        }
    }
}

impl<T> Iterator for Fifo<T> {
    type Item = Boxed<T>;

    fn next(&mut self) -> Option<Boxed<T>> {
        self.pop()
    }
}

impl<T> Drop for Fifo<T> {
    #[inline]
    fn drop(&mut self) {
        if !self.is_empty() {
            self.clear();
        }
    }
}
