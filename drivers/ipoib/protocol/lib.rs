// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The driver's `protocol` module as a crate, so that its tests can run on the host.

#[path = ".."]
mod driver {
    pub mod protocol;
}

pub use driver::protocol::*;
