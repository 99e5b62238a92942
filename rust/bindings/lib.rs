// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Raw bindings: those of the `kernel` crate, plus all that `include/` and the shims declare.
//!
//! A type that the `kernel` crate defines is the same type here. One that it only declares, such
//! as `net_device`, is defined afresh, so a pointer to it taken from a shared type needs a cast.

#![allow(warnings, clippy::all, missing_docs, unreachable_pub)]
#![allow(unsafe_op_in_unsafe_fn, clippy::undocumented_unsafe_blocks)]

mod compat;

pub use compat::*;
pub use kernel::bindings::*;
use kernel::ffi;

type __kernel_size_t = usize;
type __kernel_ssize_t = isize;
type __kernel_ptrdiff_t = isize;

include!(env!("IBRS_BINDINGS"));
