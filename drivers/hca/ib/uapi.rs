// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The ioctl objects and methods that the driver adds for libmlx5. The structures of
//! `rdma/mlx5-abi.h`, and all the numbers, are in the `abi` crate.

use super::{pd::QueryPd, uar, IbDev};
use kernel::prelude::*;
use rdma::uverbs::ioctl::Definition;

/// Declares the driver's objects and methods.
pub(super) fn declare(definition: &mut Definition<IbDev>) -> Result {
    definition.object::<uar::UarObject>()?;
    definition.method::<uar::AllocUar>()?;
    definition.method::<QueryPd>()
}
