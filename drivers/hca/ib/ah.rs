// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Routes to remote ports, in address handles and in the contexts of QPs.

use super::Provider;
use crate::wq::Route;
use connectx::{
    ifc::{AddressPath, GeneralCaps},
    rate,
    wqe::Av,
    Layout,
};
use kernel::prelude::*;
use rdma::{provider::Ah, AhAttr, Gid, GlobalRoute};

/// Checks a route, and returns the card's code for its rate.
fn check(device: &Provider, route: &AhAttr) -> Result<u8> {
    let port = device.port_numbered(route.port)?;
    if route
        .grh
        .is_some_and(|grh| u16::from(grh.sgid_index) >= port.gids)
    {
        return Err(EINVAL);
    }
    rate::encode(
        route.static_rate,
        device.cap(GeneralCaps::STAT_RATE_SUPPORT),
    )
    .ok_or(EINVAL)
}

impl Ah<Provider> for Route {
    fn create_ah(device: &Provider, route: &AhAttr) -> Result<Self> {
        let grh = route.grh.unwrap_or_default();
        let datagram = Av::ZERO
            .with(Av::STAT_RATE, check(device, route)?)
            .with(Av::SL, route.sl)
            .with(Av::MLID, route.src_path_bits)
            .with(Av::RLID, route.dlid)
            .with(Av::GRH, route.grh.is_some())
            .with(Av::TCLASS, grh.traffic_class)
            .with(Av::HOP_LIMIT, grh.hop_limit)
            .with(Av::SRC_ADDR_INDEX, grh.sgid_index)
            .with(Av::FLOW_LABEL, grh.flow_label)
            .with(Av::RGID, grh.dgid.0);
        Ok(Self(datagram))
    }
}

/// Encodes all of a path but its port, partition and time-out.
pub(super) fn encode_path(device: &Provider, route: &AhAttr) -> Result<AddressPath> {
    let grh = route.grh.unwrap_or_default();
    Ok(AddressPath::ZERO
        .with(AddressPath::STAT_RATE, check(device, route)?)
        .with(AddressPath::SL, route.sl)
        .with(AddressPath::MLID, route.src_path_bits)
        .with(AddressPath::RLID, route.dlid)
        .with(AddressPath::GRH, route.grh.is_some())
        .with(AddressPath::TCLASS, grh.traffic_class)
        .with(AddressPath::HOP_LIMIT, grh.hop_limit)
        .with(AddressPath::SRC_ADDR_INDEX, grh.sgid_index)
        .with(AddressPath::FLOW_LABEL, grh.flow_label)
        .with(AddressPath::RGID_RIP, grh.dgid.0))
}

pub(super) fn decode_path(path: &AddressPath) -> AhAttr {
    AhAttr {
        port: path.get(AddressPath::VHCA_PORT_NUM).into(),
        dlid: path.get(AddressPath::RLID),
        src_path_bits: path.get(AddressPath::MLID),
        sl: path.get(AddressPath::SL),
        static_rate: rate::decode(path.get(AddressPath::STAT_RATE)),
        grh: path.get(AddressPath::GRH).then(|| GlobalRoute {
            dgid: Gid(path.get(AddressPath::RGID_RIP)),
            flow_label: path.get(AddressPath::FLOW_LABEL),
            sgid_index: path.get(AddressPath::SRC_ADDR_INDEX),
            hop_limit: path.get(AddressPath::HOP_LIMIT),
            traffic_class: path.get(AddressPath::TCLASS),
        }),
        dmac: None,
    }
}
