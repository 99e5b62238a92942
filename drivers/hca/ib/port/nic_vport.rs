// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A port in Ethernet mode, as its NIC vport describes it. The core keeps its GIDs.

use super::{Node, PortAccess, PortConstants};
use crate::{core::hw, ib::roce::MAX_GIDS};
use connectx::{
    ifc::{NicVportContext, RoceCaps},
    link_mode::Mask,
    Layout,
};
use kernel::prelude::*;
use rdma::{Gid, Mtu, PortAttr};

pub(super) struct NicVport;

/// The InfiniBand width and speed that are nearest to an Ethernet link's.
fn width_and_speed((speed, lanes): (u32, u8)) -> (u8, u16) {
    let width = match lanes {
        1 => 0x01,
        2 => 0x10,
        8 => 0x04,
        _ => 0x02,
    };
    let speed = match speed / u32::from(lanes).max(1) {
        ..5_000 => 0x01,
        5_000..10_000 => 0x02,
        10_000..14_000 => 0x04,
        14_000..25_000 => 0x10,
        25_000..50_000 => 0x20,
        50_000..100_000 => 0x40,
        100_000..200_000 => 0x80,
        200_000.. => 0x100,
    };
    (width, speed)
}

impl PortAccess for NicVport {
    fn node(&self, port: &hw::Port) -> Result<Node> {
        let context = hw::EthPort(port.hca.clone()).query_vport()?;
        Ok(Node {
            guid: context.get(NicVportContext::NODE_GUID),
            sys_image_guid: context.get(NicVportContext::SYSTEM_IMAGE_GUID),
            vendor_id: port.hca.vendor_id,
            description: port.query_node_desc()?,
            pkey_tbl_len: 1,
        })
    }

    fn constants(&self, port: &hw::Port) -> Result<PortConstants> {
        Ok(PortConstants {
            gid_tbl_len: (port.hca.caps.roce.get(RoceCaps::ROCE_ADDRESS_TABLE_SIZE)).min(MAX_GIDS),
            // The core knows that of RoCE.
            grh_required: false,
            has_smi: false,
            max_vl_num: 0,
        })
    }

    fn query(&self, port: &hw::Port) -> Result<PortAttr> {
        const CM_SUPPORTED: u32 = 1 << 16;
        /// What a port without a link reports, as on stock.
        const NO_LINK: (u32, u8) = (40_000, 4);
        let port = hw::EthPort(port.hca.clone());
        let mode = port.query_ptys()?.modes(Mask::Oper).last();
        let (active_width, active_speed) = width_and_speed(mode.unwrap_or(NO_LINK));
        Ok(PortAttr {
            port_cap_flags: CM_SUPPORTED,
            qkey_viol_cntr: (port
                .query_vport()?
                .get(NicVportContext::QKEY_VIOLATION_COUNTER))
            .into(),
            max_mtu: Mtu::Bytes4096,
            active_width,
            active_speed,
            ..PortAttr::default()
        })
    }

    fn gid(&self, _: &hw::Port, _: u16) -> Result<Gid> {
        Err(EOPNOTSUPP)
    }

    fn read_pkeys(&self, _: &hw::Port, _: bool, table: &mut [u16]) -> Result {
        table.fill(u16::MAX);
        Ok(())
    }

    fn change_cap_mask(&self, _: &hw::Port, _: u32, _: u32) -> Result {
        Err(EOPNOTSUPP)
    }
}
