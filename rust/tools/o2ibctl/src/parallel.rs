// SPDX-License-Identifier: GPL-2.0

//! Work that mostly waits, done side by side.

use anyhow::{Context, Result};
use std::{
    sync::{Mutex, PoisonError},
    thread,
};

/// Calls `work` for each item, for up to `most` at a time. The results are in the items' order.
pub fn map<T: Sync, R: Send>(
    items: &[T],
    most: usize,
    work: impl Fn(&T) -> Result<R> + Sync,
) -> Result<Vec<R>> {
    let mut results: Vec<Option<Result<R>>> = items.iter().map(|_| None).collect();
    let queue = Mutex::new(items.iter().zip(&mut results));
    let next = || queue.lock().unwrap_or_else(PoisonError::into_inner).next();
    let worker = || {
        while let Some((item, result)) = next() {
            *result = Some(work(item));
        }
    };

    thread::scope(|scope| {
        (0..most.min(items.len()))
            .try_for_each(|_| thread::Builder::new().spawn_scoped(scope, worker).map(drop))
    })
    .context("cannot start a thread")?;
    results.into_iter().flatten().collect()
}
