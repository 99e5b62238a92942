// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A port, as its subnet management agent (SMA) describes it.

use super::{Node, PortAccess, PortConstants, CAP_MASK2_SUPPORTED};
use crate::core::hw;
use connectx::{
    mad::{GuidInfo, MlnxExtPortInfo, NodeDescription, NodeInfo, PkeyTable, PortInfo},
    Layout,
};
use kernel::prelude::*;
use rdma::{Gid, Mtu, PortAttr, PortState};

const EXTENDED_SPEEDS_SUPPORTED: u32 = 1 << 14;
const QDR: u16 = 4;
const FDR10: u16 = 8;

pub(super) struct Sma;

fn port_info(port: &hw::Port) -> Result<PortInfo> {
    port.query_sma(port.number.into())
}

/// The core has one bit for each speed: SDR to QDR, FDR10, then the extended speeds.
fn speed(port: &hw::Port, info: &PortInfo) -> u16 {
    let extended = u16::from(info.get(PortInfo::LINK_SPEED_EXT_ACTIVE));
    if info.get(PortInfo::CAP_MASK) & EXTENDED_SPEEDS_SUPPORTED != 0 && extended != 0 {
        return extended << 4;
    }
    let is_fdr10 = || {
        let vendor = port.query_sma::<MlnxExtPortInfo>(port.number.into());
        vendor.is_ok_and(|vendor| vendor.get(MlnxExtPortInfo::FDR10))
    };
    match info.get(PortInfo::LINK_SPEED_ACTIVE).into() {
        QDR if is_fdr10() => FDR10,
        basic => basic,
    }
}

impl PortAccess for Sma {
    fn node(&self, port: &hw::Port) -> Result<Node> {
        let info: NodeInfo = port.query_sma(0)?;
        Ok(Node {
            guid: info.get(NodeInfo::NODE_GUID),
            sys_image_guid: info.get(NodeInfo::SYSTEM_IMAGE_GUID),
            vendor_id: info.get(NodeInfo::VENDOR_ID),
            description: port.query_sma::<NodeDescription>(0)?.0,
            pkey_tbl_len: info.get(NodeInfo::PARTITION_CAP),
        })
    }

    fn constants(&self, port: &hw::Port) -> Result<PortConstants> {
        let info = port_info(port)?;
        Ok(PortConstants {
            gid_tbl_len: info.get(PortInfo::GUID_CAP).into(),
            grh_required: false,
            has_smi: true,
            max_vl_num: info.get(PortInfo::VL_CAP),
        })
    }

    fn query(&self, port: &hw::Port) -> Result<PortAttr> {
        let info = port_info(port)?;
        let mask = info.get(PortInfo::CAP_MASK);
        let mtu = |field| Mtu::from_raw(u8::into(info.get(field))).unwrap_or_default();
        Ok(PortAttr {
            state: PortState::from_raw(info.get(PortInfo::PORT_STATE).into()).unwrap_or_default(),
            phys_state: info.get(PortInfo::PORT_PHYS_STATE),
            lid: info.get(PortInfo::LID).into(),
            lmc: info.get(PortInfo::LMC),
            sm_lid: info.get(PortInfo::SM_LID).into(),
            sm_sl: info.get(PortInfo::SM_SL),
            port_cap_flags: mask,
            port_cap_flags2: match mask & CAP_MASK2_SUPPORTED {
                0 => 0,
                _ => info.get(PortInfo::CAP_MASK2),
            },
            bad_pkey_cntr: info.get(PortInfo::PKEY_VIOLATIONS).into(),
            qkey_viol_cntr: info.get(PortInfo::QKEY_VIOLATIONS).into(),
            subnet_timeout: info.get(PortInfo::SUBNET_TIMEOUT),
            init_type_reply: info.get(PortInfo::INIT_TYPE_REPLY),
            active_width: info.get(PortInfo::LINK_WIDTH_ACTIVE),
            active_speed: speed(port, &info),
            max_mtu: mtu(PortInfo::MTU_CAP),
            active_mtu: mtu(PortInfo::NEIGHBOR_MTU),
            ..PortAttr::default()
        })
    }

    fn gid(&self, port: &hw::Port, index: u16) -> Result<Gid> {
        const GUIDS_IN_BLOCK: u16 = 8;
        let block: GuidInfo = port.query_sma((index / GUIDS_IN_BLOCK).into())?;
        let guid = block.0.chunks_exact(8).nth((index % GUIDS_IN_BLOCK).into());
        let mut gid = Gid::default();
        gid.0[..8].copy_from_slice(&port_info(port)?.get(PortInfo::GID_PREFIX).to_be_bytes());
        gid.0[8..].copy_from_slice(guid.ok_or(EINVAL)?);
        Ok(gid)
    }

    fn read_pkeys(&self, port: &hw::Port, _has_smi: bool, table: &mut [u16]) -> Result {
        for (number, pkeys) in table.chunks_mut(PkeyTable::SIZE / 2).enumerate() {
            let block: PkeyTable = port.query_sma(number as u32)?;
            let bytes = pkeys.as_mut_bytes();
            bytes.copy_from_slice(&block.0[..bytes.len()]);
            pkeys
                .iter_mut()
                .for_each(|pkey| *pkey = u16::from_be(*pkey));
        }
        Ok(())
    }

    fn change_cap_mask(&self, port: &hw::Port, set: u32, clear: u32) -> Result {
        port.set_pcap((port_info(port)?.get(PortInfo::CAP_MASK) | set) & !clear)
    }
}
