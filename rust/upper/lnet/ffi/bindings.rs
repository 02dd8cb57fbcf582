// SPDX-License-Identifier: GPL-2.0

//! Raw bindings to `shim.h`.

#![allow(
    clippy::all,
    clippy::undocumented_unsafe_blocks,
    dead_code,
    improper_ctypes,
    missing_docs,
    non_camel_case_types,
    unreachable_pub
)]

use kernel::bindings::bio_vec;

include!(env!("KO2IBLND_LNET_BINDINGS"));
