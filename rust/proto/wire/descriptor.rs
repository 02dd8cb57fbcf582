// SPDX-License-Identifier: GPL-2.0

//! Descriptors of the memory that a sink opens to its peer.

use super::super::codec::{Order, Reader};

/// One contiguous range of remote memory.
#[derive(Clone, Copy, Debug, Default, Eq, Hash, PartialEq)]
pub struct Frag {
    /// Its address under the descriptor's key.
    pub addr: u64,
    /// Its length.
    pub len: u32,
}

impl Frag {
    /// The size of a fragment on the wire.
    pub const SIZE: usize = 12;
}

/// A list of fragments.
#[derive(Clone, Copy, Debug)]
pub enum Frags<'a> {
    /// As received.
    Wire(&'a [u8], Order),
    /// As built by this node.
    Local(&'a [Frag]),
}

impl Frags<'_> {
    /// How many there are.
    pub fn count(&self) -> usize {
        match self {
            Self::Wire(bytes, _) => bytes.len() / Frag::SIZE,
            Self::Local(frags) => frags.len(),
        }
    }

    /// The fragment at `index`.
    pub fn get(&self, index: usize) -> Option<Frag> {
        match *self {
            Self::Wire(bytes, order) => {
                let mut reader = Reader::new(bytes.get(index.checked_mul(Frag::SIZE)?..)?, order);

                Some(Frag {
                    len: reader.u32()?,
                    addr: reader.u64()?,
                })
            }
            Self::Local(frags) => frags.get(index).copied(),
        }
    }

    /// All of them, in order.
    pub fn iter(&self) -> impl Iterator<Item = Frag> + '_ {
        (0..).map_while(|index| self.get(index))
    }

    /// The sum of their lengths.
    pub fn total(&self) -> u64 {
        self.iter().map(|frag| u64::from(frag.len)).sum()
    }
}

impl PartialEq for Frags<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.iter().eq(other.iter())
    }
}

/// Remote memory: fragments under one key.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Descriptor<'a> {
    /// The remote key.
    pub key: u32,
    /// The fragments, to be filled in order.
    pub frags: Frags<'a>,
}
