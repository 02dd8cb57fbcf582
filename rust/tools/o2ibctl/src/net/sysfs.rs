// SPDX-License-Identifier: GPL-2.0

//! The kernel's files of one value each.

use std::{
    fs,
    path::{Path, PathBuf},
    str::FromStr,
};

pub fn read<T: FromStr>(path: impl AsRef<Path>) -> Option<T> {
    fs::read_to_string(path).ok()?.trim().parse().ok()
}

/// What is in a directory, in order. One that doesn't exist is empty.
pub fn entries(directory: impl AsRef<Path>) -> impl Iterator<Item = PathBuf> {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    let mut paths: Vec<_> = entries.map(|entry| entry.path()).collect();

    paths.sort();
    paths.into_iter()
}

pub fn name_of(path: &Path) -> String {
    path.file_name()
        .unwrap_or_default()
        .to_string_lossy()
        .into()
}
