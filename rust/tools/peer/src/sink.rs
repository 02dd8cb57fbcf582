// SPDX-License-Identifier: GPL-2.0

//! Memory for the other node to write, with unused bytes around each fragment.

use crate::{rdma::Region, session::Session, wire::Descriptor};
use anyhow::{ensure, Result};
use std::ops::Range;

/// The bytes on both sides of a fragment. The odd number spoils any alignment.
const MARGIN: usize = 61;

pub struct Sink {
    region: Region,
    size: usize,
    frags: Vec<Range<usize>>,
}

impl Sink {
    /// A sink of `len` bytes, which is not 0. Scattered fragments run downwards in memory.
    pub fn new(session: &Session, len: usize) -> Result<Self> {
        let scatter = session.us.scatter;
        let count = scatter.map_or(1, usize::from).min(len);
        let size = len + (count + 1) * MARGIN;
        let frag = |index: usize| {
            let below = |part: usize| size - (index + 1) * MARGIN - part * len / count;

            below(index + 1)..below(index)
        };

        Ok(Self {
            region: session.link.region(size, scatter.is_some())?,
            size,
            frags: (0..count).map(frag).collect(),
        })
    }

    pub fn descriptor(&self) -> Descriptor {
        let frag = |range: &Range<usize>| (self.region.base + range.start as u64, range.len());

        Descriptor {
            key: self.region.key(),
            frags: self.frags.iter().map(frag).collect(),
        }
    }

    /// The first `len` bytes. Fails if any other byte has been written.
    pub fn take(self, len: usize) -> Result<Vec<u8>> {
        let (mut all, mut data) = (self.region.read(0..self.size), Vec::new());

        for frag in self.frags {
            let filled = frag.start..frag.end.min(frag.start + len - data.len());
            data.extend_from_slice(&all[filled.clone()]);
            all[filled].fill(0);
        }
        ensure!(data.len() == len, "{len} bytes don't fit the sink");
        ensure!(all.iter().all(|&byte| byte == 0), "a write went astray");
        Ok(data)
    }
}
