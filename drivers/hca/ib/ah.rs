// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Address handles (AHs), and the address paths in the contexts of QPs.

use super::IbDev;
use crate::{core::hw::Path, wq::Ah};
use connectx::{ifc::GeneralCaps, rate};
use kernel::prelude::*;
use rdma::{provider, AhAttr, Gid, GlobalRoute};

impl provider::Ah<IbDev> for Ah {
    fn create_ah(device: &IbDev, attr: &AhAttr) -> Result<Self> {
        encode_path(device, attr).map(Self::from)
    }
}

/// Checks and encodes all of a path but its port, P_Key index and ACK time-out.
pub(super) fn encode_path(device: &IbDev, attr: &AhAttr) -> Result<Path> {
    let (port, grh) = (device.port(attr.port)?, attr.grh.unwrap_or_default());
    if attr.grh.is_some() && u16::from(grh.sgid_index) >= port.constants.gid_tbl_len {
        return Err(EINVAL);
    }
    let rates = device.hca.cap(GeneralCaps::STAT_RATE_SUPPORT);
    Ok(Path {
        stat_rate: rate::encode(attr.static_rate, rates).ok_or(EINVAL)?,
        sl: attr.sl,
        mlid: attr.src_path_bits,
        rlid: attr.dlid,
        grh: attr.grh.is_some(),
        tclass: grh.traffic_class,
        hop_limit: grh.hop_limit,
        src_addr_index: grh.sgid_index,
        flow_label: grh.flow_label,
        rgid: grh.dgid.0,
        ..Path::default()
    })
}

pub(super) fn decode_path(path: &Path) -> AhAttr {
    AhAttr {
        port: path.port.into(),
        dlid: path.rlid,
        src_path_bits: path.mlid,
        sl: path.sl,
        static_rate: rate::decode(path.stat_rate),
        grh: path.grh.then_some(GlobalRoute {
            dgid: Gid(path.rgid),
            flow_label: path.flow_label,
            sgid_index: path.src_addr_index,
            hop_limit: path.hop_limit,
            traffic_class: path.tclass,
        }),
        dmac: None,
    }
}
