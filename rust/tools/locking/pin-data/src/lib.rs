// SPDX-License-Identifier: GPL-2.0

//! The kernel's `#[pin_data]`, for where nothing needs pinning.

use proc_macro::TokenStream;

/// Leaves the structure as it is, less the `#[pin]` of its fields.
#[proc_macro_attribute]
pub fn pin_data(_: TokenStream, item: TokenStream) -> TokenStream {
    let plain = item.to_string().replace("#[pin]", "");

    plain.parse().expect("it was a structure before")
}
