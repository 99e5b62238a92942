// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The methods that concern no object.

use super::{answer, limits, DevxContext};
use crate::ib::{IbDev, User};
use connectx::{
    devx::{visible_caps, General},
    ifc::{MboxOut, QueryHcaVportContextOut},
    Layout,
};
use kernel::prelude::*;
use rdma::uverbs::ioctl::{kind, Attr, AttrSpec, Attrs, BytesIn, BytesOut, In, Method, Out};

pub(super) type Devx = kind::Global<{ abi::MLX5_IB_OBJECT_DEVX }>;

const CMD_IN: Attr<BytesIn> = answer::command_attr(abi::MLX5_IB_ATTR_DEVX_OTHER_CMD_IN);
const CMD_OUT: Attr<BytesOut> = answer::reply_attr(abi::MLX5_IB_ATTR_DEVX_OTHER_CMD_OUT);

/// The start of a capability page, as it was when the card started. A page that the driver does not
/// know has only zeros, which promise nothing.
fn caps_page(device: &IbDev, page_type: u16) -> [u8; 256] {
    let caps = &device.hca.caps;
    match page_type {
        0 => visible_caps(&caps.general).0,
        2 => caps.odp.0,
        3 => caps.atomic.0,
        _ => [0; 256],
    }
}

/// Serves `mlx5dv_devx_general_cmd`.
pub(super) struct Other;

impl Method<IbDev> for Other {
    type Object = Devx;
    const ID: u32 = abi::MLX5_IB_METHOD_DEVX_OTHER;
    const ATTRS: &'static [AttrSpec] = &[CMD_IN.spec(), CMD_OUT.spec()];

    fn handle(device: &IbDev, user: User<'_>, attrs: &Attrs<'_, IbDev>) -> Result {
        let input = attrs.bytes_in(CMD_IN)?;
        let command = General::parse(&input, &limits(device))
            .map_err(|refusal| answer::refuse(device, &input, refusal))?;
        let mut reply = KVec::from_elem(0, MboxOut::SIZE, GFP_KERNEL)?;
        let outcome = match command {
            // libmlx5 asks this without DEVX too.
            General::Caps(page_type) => {
                reply.extend_from_slice(&caps_page(device, page_type), GFP_KERNEL)?;
                Ok(())
            }
            General::Vport(command) => {
                reply.resize(QueryHcaVportContextOut::SIZE, 0, GFP_KERNEL)?;
                DevxContext::of(&user)?.uctx.exec(&command, &mut reply)
            }
            General::Lag(command) => DevxContext::of(&user)?.uctx.exec(&command, &mut reply),
        };
        outcome.map_err(|error| answer::fail(attrs, CMD_OUT, error))?;
        attrs.bytes_out(CMD_OUT, &reply)
    }
}

const USER_VEC: Attr<In<u32>> = Attr::input(abi::MLX5_IB_ATTR_DEVX_QUERY_EQN_USER_VEC);
const DEV_EQN: Attr<Out<u32>> = Attr::output(abi::MLX5_IB_ATTR_DEVX_QUERY_EQN_DEV_EQN);

/// Tells the number of a completion vector's EQ, which a CQ's context names.
pub(super) struct QueryEqn;

impl Method<IbDev> for QueryEqn {
    type Object = Devx;
    const ID: u32 = abi::MLX5_IB_METHOD_DEVX_QUERY_EQN;
    const ATTRS: &'static [AttrSpec] = &[USER_VEC.spec(), DEV_EQN.spec()];

    fn handle(device: &IbDev, _: User<'_>, attrs: &Attrs<'_, IbDev>) -> Result {
        attrs.output(DEV_EQN, &device.hca.comp_eqn(attrs.input(USER_VEC)?)?)
    }
}
