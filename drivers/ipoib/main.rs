// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! IP over InfiniBand.

#![forbid(unsafe_code)]

use kernel::prelude::*;

struct Driver;

impl kernel::Module for Driver {
    fn init(_: &'static ThisModule) -> Result<Self> {
        Ok(Self)
    }
}

module! {
    type: Driver,
    name: "ipoib_rs",
    authors: ["The ibrs developers"],
    description: "IP over InfiniBand",
    license: "Dual MIT/GPL",
}
