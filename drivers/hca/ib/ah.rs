// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Address handles (AHs), and the address paths in the contexts of QPs.

use super::IbDev;
use crate::{core::hw::Path, wq::Ah};
use connectx::{ifc::GeneralCaps, rate};
use kernel::prelude::*;
use rdma::{provider, uverbs::Udata, AhAttr, Gid, GlobalRoute};

impl provider::Ah<IbDev> for Ah {
    const RESPOND: Option<fn(&AhAttr, &Udata<'_>) -> Result> = Some(|attr, udata| {
        udata.respond(&abi::mlx5_ib_create_ah_resp {
            response_length: core::mem::offset_of!(abi::mlx5_ib_create_ah_resp, reserved) as u32,
            dmac: attr.dmac.ok_or(EINVAL)?,
            ..Default::default()
        })
    });

    fn create_ah(device: &IbDev, attr: &AhAttr) -> Result<Self> {
        const ECN_CAPABLE: u8 = 2;
        let path = encode_path(device, attr)?;
        Ok(Self::from(match device.roce {
            None => path,
            // An AV has the UDP port in the place of the LID, and the priority in that of the SL.
            Some(_) => Path {
                rlid: path.udp_sport,
                sl: path.eth_prio << 1,
                grh: true,
                tclass: path.tclass | if path.udp_sport != 0 { ECN_CAPABLE } else { 0 },
                ..path
            },
        }))
    }
}

/// Checks and encodes all of a path but its port, P_Key index and ACK time-out.
pub(super) fn encode_path(device: &IbDev, attr: &AhAttr) -> Result<Path> {
    let (port, grh) = (device.port(attr.port)?, attr.grh.unwrap_or_default());
    if attr.grh.is_some() && u16::from(grh.sgid_index) >= port.constants.gid_tbl_len {
        return Err(EINVAL);
    }
    let rates = device.hca.cap(GeneralCaps::STAT_RATE_SUPPORT);
    let link = match (&device.roce, attr.grh.and(attr.dmac)) {
        (None, _) => Path {
            sl: attr.sl,
            mlid: attr.src_path_bits,
            rlid: attr.dlid,
            grh: attr.grh.is_some(),
            ..Path::default()
        },
        (Some(roce), Some(rmac)) => {
            let is_v2 = roce.is_v2(grh.sgid_index);
            Path {
                rmac,
                eth_prio: attr.sl & 7,
                dscp: u8::from(is_v2) * (grh.traffic_class >> 2),
                udp_sport: u16::from(is_v2) * provider::udp_sport(grh.flow_label, 0, 0),
                ..Path::default()
            }
        }
        (Some(_), None) => return Err(EINVAL),
    };
    Ok(Path {
        stat_rate: rate::encode(attr.static_rate, rates).ok_or(EINVAL)?,
        tclass: grh.traffic_class,
        hop_limit: grh.hop_limit,
        src_addr_index: grh.sgid_index,
        flow_label: grh.flow_label,
        rgid: grh.dgid.0,
        ..link
    })
}

pub(super) fn decode_path(path: &Path) -> AhAttr {
    let dmac = Some(path.rmac).filter(|&mac| mac != [0; 6]);
    AhAttr {
        port: path.port.into(),
        dlid: path.rlid,
        src_path_bits: path.mlid,
        sl: dmac.map_or(path.sl, |_| path.eth_prio),
        static_rate: rate::decode(path.stat_rate),
        grh: (path.grh || dmac.is_some()).then_some(GlobalRoute {
            dgid: Gid(path.rgid),
            flow_label: path.flow_label,
            sgid_index: path.src_addr_index,
            hop_limit: path.hop_limit,
            traffic_class: path.tclass,
        }),
        dmac,
    }
}
