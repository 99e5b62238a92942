// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The ioctl objects and methods that the driver adds for libmlx5. The structures of
//! `rdma/mlx5-abi.h`, and all the numbers, are in the `abi` crate.

use super::{devx, dm::QueryDm, pd::QueryPd, uar, IbDev, User};
use kernel::prelude::*;
use rdma::uverbs::ioctl::{kind, Attr, AttrSpec, Attrs, BytesOut, Definition, In, Method};

/// Declares the driver's objects and methods.
pub(super) fn declare(device: &IbDev, definition: &mut Definition<IbDev>) -> Result {
    devx::declare(device, definition)?;
    definition.object::<uar::UarObject>()?;
    definition.method::<uar::AllocUar>()?;
    definition.method::<QueryPd>()?;
    definition.method::<QueryDm>()?;
    definition.method::<QueryPort>()
}

const PORT_NUM: Attr<In<u32>> = Attr::input(abi::MLX5_IB_ATTR_QUERY_PORT_PORT_NUM);
const PORT_INFO: Attr<BytesOut> = Attr::bytes_out(abi::MLX5_IB_ATTR_QUERY_PORT, size_of::<u64>());

/// Serves `mlx5dv_query_port`. All that it can report is about the card's Ethernet switch.
struct QueryPort;

impl Method<IbDev> for QueryPort {
    type Object = kind::Device;

    const ID: u32 = abi::MLX5_IB_METHOD_QUERY_PORT;
    const ATTRS: &'static [AttrSpec] = &[PORT_NUM.spec(), PORT_INFO.spec()];

    fn handle(device: &IbDev, _: User<'_>, attrs: &Attrs<'_, IbDev>) -> Result {
        device.port(attrs.input(PORT_NUM)?)?;
        attrs.bytes_out(
            PORT_INFO,
            abi::mlx5_ib_uapi_query_port::default().as_bytes(),
        )
    }
}
