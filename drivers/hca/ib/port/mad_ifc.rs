// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A port, as its subnet management agent describes it.

use super::access::{Access, Constants, Node, HAS_SECOND_MASK};
use crate::ib::mad::query;
use connectx::{
    ifc::Pcap,
    mad::{GuidInfo, MlnxExtPortInfo, NodeDescription, NodeInfo, PkeyTable, PortInfo},
    Layout,
};
use kernel::prelude::*;
use rdma::{Gid, Mtu, PortAttr, PortState};

const HAS_EXTENDED_SPEEDS: u32 = 1 << 14;
const QDR: u16 = 4;
const FDR10: u16 = 8;

fn info(port: &Access) -> Result<PortInfo> {
    query(&port.hca, port.number, port.number.into())
}

pub(super) fn node(port: &Access) -> Result<Node> {
    let info: NodeInfo = query(&port.hca, port.number, 0)?;
    Ok(Node {
        guid: info.get(NodeInfo::NODE_GUID),
        system_image_guid: info.get(NodeInfo::SYSTEM_IMAGE_GUID),
        vendor_id: info.get(NodeInfo::VENDOR_ID),
        description: query::<NodeDescription>(&port.hca, port.number, 0)?.0,
        pkeys: info.get(NodeInfo::PARTITION_CAP),
    })
}

pub(super) fn constants(port: &Access) -> Result<Constants> {
    Ok(Constants {
        gids: info(port)?.get(PortInfo::GUID_CAP).into(),
        grh_required: false,
        has_smi: true,
    })
}

/// The core has one bit for each speed: SDR to QDR, FDR10, then the extended speeds.
fn speed(port: &Access, info: &PortInfo) -> u16 {
    let extended = u16::from(info.get(PortInfo::LINK_SPEED_EXT_ACTIVE));
    if info.get(PortInfo::CAP_MASK) & HAS_EXTENDED_SPEEDS != 0 && extended != 0 {
        return extended << 4;
    }
    let is_fdr10 = || {
        let vendor = query::<MlnxExtPortInfo>(&port.hca, port.number, port.number.into());
        vendor.is_ok_and(|vendor| vendor.get(MlnxExtPortInfo::FDR10))
    };
    match info.get(PortInfo::LINK_SPEED_ACTIVE).into() {
        QDR if is_fdr10() => FDR10,
        basic => basic,
    }
}

pub(super) fn state(port: &Access) -> Result<PortAttr> {
    let info = info(port)?;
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
        port_cap_flags2: if mask & HAS_SECOND_MASK != 0 {
            info.get(PortInfo::CAP_MASK2)
        } else {
            0
        },
        bad_pkey_cntr: info.get(PortInfo::PKEY_VIOLATIONS).into(),
        qkey_viol_cntr: info.get(PortInfo::QKEY_VIOLATIONS).into(),
        subnet_timeout: info.get(PortInfo::SUBNET_TIMEOUT),
        init_type_reply: info.get(PortInfo::INIT_TYPE_REPLY),
        active_width: info.get(PortInfo::LINK_WIDTH_ACTIVE),
        active_speed: speed(port, &info),
        max_mtu: mtu(PortInfo::MTU_CAP),
        active_mtu: mtu(PortInfo::NEIGHBOR_MTU),
        max_vl_num: info.get(PortInfo::VL_CAP),
        ..PortAttr::default()
    })
}

pub(super) fn gid(port: &Access, index: u16) -> Result<Gid> {
    const GUIDS_IN_BLOCK: u16 = 8;
    let block: GuidInfo = query(&port.hca, port.number, (index / GUIDS_IN_BLOCK).into())?;
    let guid = block
        .0
        .chunks_exact(8)
        .nth((index % GUIDS_IN_BLOCK).into())
        .ok_or(EINVAL)?;
    let mut gid = Gid::default();
    gid.0[..8].copy_from_slice(&info(port)?.get(PortInfo::GID_PREFIX).to_be_bytes());
    gid.0[8..].copy_from_slice(guid);
    Ok(gid)
}

pub(super) fn read_pkeys(port: &Access, table: &mut [u16]) -> Result {
    for (number, pkeys) in (0..).zip(table.chunks_mut(PkeyTable::SIZE / 2)) {
        let block: PkeyTable = query(&port.hca, port.number, number)?;
        for (pkey, bytes) in pkeys.iter_mut().zip(block.0.chunks_exact(2)) {
            *pkey = u16::from_be_bytes([bytes[0], bytes[1]]);
        }
    }
    Ok(())
}

pub(super) fn change_capabilities(port: &Access, set: u32, clear: u32) -> Result {
    let mask = (info(port)?.get(PortInfo::CAP_MASK) | set) & !clear;
    port.hca.write_register(
        &Pcap::ZERO
            .with(Pcap::LOCAL_PORT, port.number)
            .with(Pcap::MASK, mask),
    )?;
    Ok(())
}
