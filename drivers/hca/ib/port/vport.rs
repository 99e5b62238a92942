// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A port, as the commands and registers of a card with `ib_virt` describe it.

use super::{
    access::{Access, Constants, Node, HAS_SECOND_MASK},
    mad_ifc,
};
use connectx::{
    ifc::{
        GeneralCaps, HcaVportContext, ModifyHcaVportContext, NodeDescription, Pmtu, Ptys, Pvlc,
        QueryAdapter, QueryAdapterOut, QueryHcaVportContext, QueryHcaVportContextOut,
        QueryHcaVportGid, QueryHcaVportPkey,
    },
    Layout,
};
use kernel::prelude::*;
use rdma::{Gid, Mtu, PortAttr, PortState};

fn context(port: &Access) -> Result<HcaVportContext> {
    let command =
        QueryHcaVportContext::default().with(QueryHcaVportContext::PORT_NUM, port.selector());
    Ok(port
        .hca
        .exec(&command)?
        .get(QueryHcaVportContextOut::CONTEXT))
}

pub(super) fn node(port: &Access) -> Result<Node> {
    let (hca, context) = (&port.hca, context(port)?);
    Ok(Node {
        guid: context.get(HcaVportContext::NODE_GUID),
        system_image_guid: context.get(HcaVportContext::SYSTEM_IMAGE_GUID),
        vendor_id: hca
            .exec(&QueryAdapter::default())?
            .get(QueryAdapterOut::IEEE_VENDOR_ID),
        description: hca.read_register(&NodeDescription::ZERO)?.0,
        pkeys: 128 << hca.caps.general.get(GeneralCaps::PKEY_TABLE_SIZE).min(5),
    })
}

pub(super) fn constants(port: &Access) -> Result<Constants> {
    let context = context(port)?;
    Ok(Constants {
        gids: 8
            << port
                .hca
                .caps
                .general
                .get(GeneralCaps::GID_TABLE_SIZE)
                .min(4),
        grh_required: context.get(HcaVportContext::GRH_REQUIRED),
        has_smi: context.get(HcaVportContext::HAS_SMI),
    })
}

/// From the register's bit for a width to the specification's.
fn width(bit: u16) -> u8 {
    match bit {
        0x01 => 0x01, // 1x
        0x02 => 0x10, // 2x
        0x08 => 0x04, // 8x
        0x10 => 0x08, // 12x
        _ => 0x02,    // 4x
    }
}

/// From a number of data lanes (1, 2, 4, 8 or 15) to the specification's code for it.
fn lanes(count: u8) -> u8 {
    count.next_power_of_two().trailing_zeros() as u8 + 1
}

pub(super) fn state(port: &Access) -> Result<PortAttr> {
    const INFINIBAND: u8 = 1;
    let (hca, number, context) = (&port.hca, port.number, context(port)?);
    let link = hca.read_register(
        &Ptys::ZERO
            .with(Ptys::LOCAL_PORT, number)
            .with(Ptys::PROTO_MASK, INFINIBAND),
    )?;
    let mtus = hca.read_register(&Pmtu::ZERO.with(Pmtu::LOCAL_PORT, number))?;
    let virtual_lanes = hca.read_register(&Pvlc::ZERO.with(Pvlc::LOCAL_PORT, number))?;
    let mtu = |field| Mtu::within(u16::into(mtus.get(field))).unwrap_or_default();
    let mask = context.get(HcaVportContext::CAP_MASK1);
    Ok(PortAttr {
        state: PortState::from_raw(context.get(HcaVportContext::VPORT_STATE).into())
            .unwrap_or_default(),
        phys_state: context.get(HcaVportContext::PORT_PHYSICAL_STATE),
        lid: context.get(HcaVportContext::LID).into(),
        lmc: context.get(HcaVportContext::LMC),
        sm_lid: context.get(HcaVportContext::SM_LID).into(),
        sm_sl: context.get(HcaVportContext::SM_SL),
        port_cap_flags: mask,
        port_cap_flags2: if mask & HAS_SECOND_MASK != 0 {
            context.get(HcaVportContext::CAP_MASK2) as u16
        } else {
            0
        },
        bad_pkey_cntr: context.get(HcaVportContext::PKEY_VIOLATION_COUNTER).into(),
        qkey_viol_cntr: context.get(HcaVportContext::QKEY_VIOLATION_COUNTER).into(),
        subnet_timeout: context.get(HcaVportContext::SUBNET_TIMEOUT),
        init_type_reply: context.get(HcaVportContext::INIT_TYPE_REPLY),
        active_width: width(link.get(Ptys::IB_LINK_WIDTH_OPER)),
        active_speed: link.get(Ptys::IB_PROTO_OPER),
        max_mtu: mtu(Pmtu::MAX_MTU),
        active_mtu: mtu(Pmtu::OPER_MTU),
        max_vl_num: lanes(virtual_lanes.get(Pvlc::VL_HW_CAP)),
        ..PortAttr::default()
    })
}

pub(super) fn gid(port: &Access, index: u16) -> Result<Gid> {
    let command = QueryHcaVportGid::default()
        .with(QueryHcaVportGid::PORT_NUM, port.selector())
        .with(QueryHcaVportGid::GID_INDEX, index);
    let mut gid = Gid::default();
    port.hca.exec_with_tails(&command, &[], &mut gid.0)?;
    Ok(gid)
}

fn pkey(port: &Access, index: u16) -> Result<u16> {
    let command = QueryHcaVportPkey::default()
        .with(QueryHcaVportPkey::PORT_NUM, port.selector())
        .with(QueryHcaVportPkey::PKEY_INDEX, index);
    let mut entry = [0; 4];
    port.hca.exec_with_tails(&command, &[], &mut entry)?;
    Ok(u32::from_be_bytes(entry) as u16)
}

/// The command reads one entry, and the port's agent 32. But the agent has the table of the
/// whole port, of which a function may have only some keys, so each of those is confirmed.
pub(super) fn read_pkeys(port: &Access, has_smi: bool, table: &mut [u16]) -> Result {
    const PARTITION: u16 = 0x7fff;
    let is_ours = |(index, &key): (u16, &u16)| key & PARTITION == 0 || pkey(port, index) == Ok(key);
    if has_smi && mad_ifc::read_pkeys(port, table).is_ok() && (0..).zip(&*table).all(is_ours) {
        return Ok(());
    }
    for (index, key) in (0..).zip(table) {
        *key = pkey(port, index)?;
    }
    Ok(())
}

pub(super) fn change_capabilities(port: &Access, set: u32, clear: u32) -> Result {
    let changed = set | clear;
    if changed & !context(port)?.get(HcaVportContext::CAP_MASK1_FIELD_SELECT) != 0 {
        return Err(EINVAL);
    }
    let change = HcaVportContext::ZERO
        .with(HcaVportContext::CAP_MASK1, set | !clear)
        .with(HcaVportContext::CAP_MASK1_FIELD_SELECT, changed);
    let command = ModifyHcaVportContext::default()
        .with(ModifyHcaVportContext::PORT_NUM, port.selector())
        .with(ModifyHcaVportContext::CONTEXT, change);
    port.hca.exec(&command)?;
    Ok(())
}
