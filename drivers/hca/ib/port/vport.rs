// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A port, as the vport commands and the registers of a card with `ib_virt` describe it.

use super::{mad_ifc::Sma, Node, PortAccess, PortConstants, CAP_MASK2_SUPPORTED, PKEY_BASE};
use crate::core::hw;
use connectx::{
    ifc::{GeneralCaps, HcaVportContext, Pmtu, Ptys, Pvlc},
    Layout,
};
use kernel::prelude::*;
use rdma::{Gid, Mtu, PortAttr, PortState};

pub(super) struct Vport;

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

/// From a number of data VLs (1, 2, 4, 8 or 15) to the specification's code for it.
fn vl_cap(count: u8) -> u8 {
    count.next_power_of_two().trailing_zeros() as u8 + 1
}

impl PortAccess for Vport {
    fn node(&self, port: &hw::Port) -> Result<Node> {
        let context = port.query_vport_context()?;
        Ok(Node {
            guid: context.get(HcaVportContext::NODE_GUID),
            sys_image_guid: context.get(HcaVportContext::SYSTEM_IMAGE_GUID),
            vendor_id: port.hca.vendor_id,
            description: port.query_node_desc()?,
            pkey_tbl_len: 128 << port.hca.cap(GeneralCaps::PKEY_TABLE_SIZE).min(5),
        })
    }

    fn constants(&self, port: &hw::Port) -> Result<PortConstants> {
        let context = port.query_vport_context()?;
        Ok(PortConstants {
            gid_tbl_len: 8 << port.hca.cap(GeneralCaps::GID_TABLE_SIZE).min(4),
            grh_required: context.get(HcaVportContext::GRH_REQUIRED),
            // A port of several planes has a QP0 in each, and none of its own.
            has_smi: context.get(HcaVportContext::HAS_SMI)
                && context.get(HcaVportContext::NUM_PORT_PLANE) == 0,
            max_vl_num: vl_cap(port.query_pvlc()?.get(Pvlc::VL_HW_CAP)),
        })
    }

    fn query(&self, port: &hw::Port) -> Result<PortAttr> {
        let context = port.query_vport_context()?;
        let (ptys, pmtu) = (port.query_ptys()?, port.query_pmtu()?);
        let mtu = |field| Mtu::within(u16::into(pmtu.get(field))).unwrap_or_default();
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
            port_cap_flags2: match mask & CAP_MASK2_SUPPORTED {
                0 => 0,
                _ => context.get(HcaVportContext::CAP_MASK2) as u16,
            },
            bad_pkey_cntr: context.get(HcaVportContext::PKEY_VIOLATION_COUNTER).into(),
            qkey_viol_cntr: context.get(HcaVportContext::QKEY_VIOLATION_COUNTER).into(),
            subnet_timeout: context.get(HcaVportContext::SUBNET_TIMEOUT),
            init_type_reply: context.get(HcaVportContext::INIT_TYPE_REPLY),
            active_width: width(ptys.get(Ptys::IB_LINK_WIDTH_OPER)),
            active_speed: ptys.get(Ptys::IB_PROTO_OPER),
            max_mtu: mtu(Pmtu::MAX_MTU),
            active_mtu: mtu(Pmtu::OPER_MTU),
            ..PortAttr::default()
        })
    }

    fn gid(&self, port: &hw::Port, index: u16) -> Result<Gid> {
        port.query_vport_gid(index).map(Gid)
    }

    /// The command reads one entry, and the SMA 32. But the SMA has the table of the whole port,
    /// of which a function may have only some P_Keys, so each of those is confirmed.
    fn read_pkeys(&self, port: &hw::Port, has_smi: bool, table: &mut [u16]) -> Result {
        let is_ours = |(index, &pkey): (u16, &u16)| {
            pkey & PKEY_BASE == 0 || port.query_vport_pkey(index) == Ok(pkey)
        };
        if has_smi
            && Sma.read_pkeys(port, has_smi, table).is_ok()
            && (0..).zip(&*table).all(is_ours)
        {
            return Ok(());
        }
        for (index, pkey) in (0..).zip(table) {
            *pkey = port.query_vport_pkey(index)?;
        }
        Ok(())
    }

    fn change_cap_mask(&self, port: &hw::Port, set: u32, clear: u32) -> Result {
        let changeable = port
            .query_vport_context()?
            .get(HcaVportContext::CAP_MASK1_FIELD_SELECT);
        if (set | clear) & !changeable != 0 {
            return Err(EINVAL);
        }
        port.modify_vport_cap_mask(set | clear, set | !clear)
    }
}
