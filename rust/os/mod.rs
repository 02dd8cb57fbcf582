// SPDX-License-Identifier: GPL-2.0

//! Safe wrappers for the kernel facilities that the `kernel` crate lacks.

pub(crate) mod alarm;
pub(crate) mod cpu;
pub(crate) mod debugfs;
pub(crate) mod fault;
#[cfg(ko2iblnd_kunit)]
mod kunit;
pub(crate) mod log;
pub(crate) mod mem;
#[cfg(not(ko2iblnd_lnet))]
pub(crate) mod misc;
pub(crate) mod net;
#[cfg(not(ko2iblnd_lnet))]
pub(crate) mod page_list;
pub(crate) mod pages;
pub(crate) mod params;
pub(crate) mod rcu_map;
#[cfg(all(ko2iblnd_test, not(ko2iblnd_lnet)))]
pub(crate) mod selftest;
pub(crate) mod task;
pub(crate) mod time;
pub(crate) mod trace;
pub(crate) mod wait;
pub(crate) mod work;
