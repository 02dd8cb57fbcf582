// SPDX-License-Identifier: GPL-2.0

//! Raw bindings to what the `kernel` crate's own lack. Only the wrapper layers use them.

#![allow(
    clippy::all,
    clippy::as_underscore,
    clippy::cast_lossless,
    clippy::indexing_slicing,
    clippy::ptr_as_ptr,
    clippy::ref_as_ptr,
    clippy::undocumented_unsafe_blocks,
    dead_code,
    improper_ctypes,
    missing_docs,
    non_camel_case_types,
    non_snake_case,
    non_upper_case_globals,
    unreachable_pub,
    unsafe_op_in_unsafe_fn
)]

pub use kernel::bindings::{bio_vec, dentry, page, seq_file, workqueue_struct};

#[cfg(CONFIG_TRACEPOINTS)]
pub use kernel::bindings::tracepoint;

include!(env!("KO2IBLND_BINDINGS"));
