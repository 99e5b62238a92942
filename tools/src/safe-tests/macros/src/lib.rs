// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Stands in for the attribute macros of `pin_init`. Nothing on the host needs a fixed address.

use proc_macro::TokenStream;

/// Removes the `#[pin]` marks.
#[proc_macro_attribute]
pub fn pin_data(_: TokenStream, item: TokenStream) -> TokenStream {
    item.to_string().replace("#[pin]", "").parse().unwrap()
}

/// Adds a `Drop` that calls the `PinnedDrop`.
#[proc_macro_attribute]
pub fn pinned_drop(_: TokenStream, item: TokenStream) -> TokenStream {
    let item = item.to_string();
    let head = item[..item.find('{').unwrap()].replace("PinnedDrop", "Drop");
    let call = "PinnedDrop::drop(unsafe { Pin::new_unchecked(self) })";
    format!("{item} {head} {{ fn drop(&mut self) {{ {call} }} }}")
        .parse()
        .unwrap()
}
