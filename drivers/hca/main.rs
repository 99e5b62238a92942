// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! InfiniBand driver for ConnectX adapters.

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
    name: "mlx5_rs",
    authors: ["The ibrs developers"],
    description: "InfiniBand driver for ConnectX adapters",
    license: "Dual MIT/GPL",
}
