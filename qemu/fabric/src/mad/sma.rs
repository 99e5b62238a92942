// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The subnet management agent (SMA) of every node.

use super::{Fields, MadRequest, MadStatus};
use crate::link::Speed;
use crate::{Fabric, NodeId, PortEvent, FILTER_SIZE, PKEY_TABLE_SIZE};

pub(super) const DATA_SIZE: usize = 64;

const NODE_DESCRIPTION: u16 = 0x0010;
const NODE_INFO: u16 = 0x0011;
const SWITCH_INFO: u16 = 0x0012;
const GUID_INFO: u16 = 0x0014;
const PORT_INFO: u16 = 0x0015;
const PKEY_TABLE: u16 = 0x0016;
const SL_TO_VL_TABLE: u16 = 0x0017;
const VL_ARBITRATION_TABLE: u16 = 0x0018;
const LINEAR_FORWARDING_TABLE: u16 = 0x0019;
const MULTICAST_FORWARDING_TABLE: u16 = 0x001b;
const PORT_INFO_EXTENDED: u16 = 0x0033;
const MLNX_EXT_PORT_INFO: u16 = 0xff90;

const PKEYS_PER_BLOCK: usize = 32;

impl Fabric {
    /// Fills `out` with the attribute.
    pub(super) fn sma_attribute(
        &mut self,
        request: &MadRequest<'_>,
        shows_m_key: bool,
        out: &mut [u8],
    ) -> Result<(), MadStatus> {
        out.fill(0);
        match request.attribute {
            NODE_DESCRIPTION => request
                .read_only()
                .map(|()| out.put(0, self.identity(request.entry.node).description)),
            NODE_INFO => request.read_only().map(|()| self.node_info(request, out)),
            SWITCH_INFO => self.switch_info(request, out),
            GUID_INFO => self.guid_info(request, out),
            PORT_INFO => self.port_info(request, shows_m_key, out),
            PKEY_TABLE => self.pkey_table(request, out),
            SL_TO_VL_TABLE => self.sl_to_vl_table(request, out),
            VL_ARBITRATION_TABLE => self.vl_arbitration_table(request, out),
            LINEAR_FORWARDING_TABLE => self.linear_table(request, out),
            MULTICAST_FORWARDING_TABLE => self.multicast_table(request, out),
            MLNX_EXT_PORT_INFO => self.mlnx_ext_port_info(request, out),
            // Its fields are about error correction, and zeros say that the links have none.
            PORT_INFO_EXTENDED => self.named_port(request, request.attr_mod as u8).map(drop),
            _ => Err(MadStatus::Attribute),
        }
    }

    pub(super) fn node_type(&self, node: NodeId) -> u8 {
        const ADAPTER: u8 = 1;
        const SWITCH: u8 = 2;
        const ROUTER: u8 = 3;
        if self.node(node).is_switch() {
            SWITCH
        } else if self.identity(node).is_router {
            ROUTER
        } else {
            ADAPTER
        }
    }

    fn node_info(&self, request: &MadRequest<'_>, out: &mut [u8]) {
        let node = self.node(request.entry.node);
        let identity = &node.identity;
        out.put(
            0,
            [1, 1, self.node_type(request.entry.node), node.port_count()],
        );
        let guids = [identity.system_guid, identity.guid, identity.port_guid];
        out.put(4, guids.map(u64::to_be_bytes).as_flattened());
        out.put(28, (PKEY_TABLE_SIZE as u16).to_be_bytes());
        out.put(30, identity.device_id.to_be_bytes());
        out.put(32, identity.revision.to_be_bytes());
        out.put(36, identity.vendor_id.to_be_bytes());
        out[36] = request.entry.number;
    }

    fn guid_info(&mut self, request: &MadRequest<'_>, out: &mut [u8]) -> Result<(), MadStatus> {
        if request.attr_mod != 0 {
            return Err(MadStatus::Value);
        }
        let node = self.node_mut(request.entry.node);
        let old = node.end_port().guids;
        // The first GUID is the manufacturer's.
        let new = std::array::from_fn(|index| match request.set {
            Some(data) if index > 0 => data.be64(8 * index),
            _ => old[index],
        });
        if new != old {
            node.end_port_mut().guids = new;
            node.report(PortEvent::GuidsChanged);
        }
        out.put(0, new.map(u64::to_be_bytes).as_flattened());
        Ok(())
    }

    fn pkey_table(&mut self, request: &MadRequest<'_>, out: &mut [u8]) -> Result<(), MadStatus> {
        let (number, size) = match (request.attr_mod >> 16) as u8 {
            number @ 1.. if self.node(request.entry.node).is_switch() => (number, FILTER_SIZE),
            _ => (0, PKEY_TABLE_SIZE),
        };
        let id = self.named_port(request, number)?;
        let mut blocks = self.port_at(id)?.pkeys[..size].chunks_mut(PKEYS_PER_BLOCK);
        let block = blocks
            .nth(usize::from(request.attr_mod as u16))
            .ok_or(MadStatus::Value)?;
        let new: [u16; PKEYS_PER_BLOCK] = std::array::from_fn(|index| {
            request
                .set
                .map_or(block[index], |data| data.be16(2 * index))
        });
        if new != *block {
            block.copy_from_slice(&new);
            self.node_mut(id.node).report(PortEvent::PkeysChanged);
        }
        out.put(0, new.map(u16::to_be_bytes).as_flattened());
        Ok(())
    }

    fn sl_to_vl_table(
        &mut self,
        request: &MadRequest<'_>,
        out: &mut [u8],
    ) -> Result<(), MadStatus> {
        const ALL_EXITS: u8 = 1;
        const ALL_ENTRIES: u8 = 2;
        let node = self.node(request.entry.node);
        let [_, all, entry, exit] = match node.is_switch() {
            true => request.attr_mod.to_be_bytes(),
            false => [0, 0, 0, request.entry.number],
        };
        let last = node.port_count();
        if entry > last || exit > last {
            return Err(MadStatus::Value);
        }
        let chosen = |flag, number| {
            if all & flag == 0 {
                number..=number
            } else {
                0..=last
            }
        };
        if let Some(data) = request.set {
            self.wire.is_contended = true;
            for exit in chosen(ALL_EXITS, exit) {
                let maps = &mut self.port_at(request.entry.node.port(exit))?.vls.maps;
                maps.extend(chosen(ALL_ENTRIES, entry).map(|entry| (entry, data.be64(0))));
            }
        }
        let maps = &self.port_at(request.entry.node.port(exit))?.vls.maps;
        out.put(0, maps.get(&entry).unwrap_or(&0).to_be_bytes());
        Ok(())
    }

    fn vl_arbitration_table(
        &mut self,
        request: &MadRequest<'_>,
        out: &mut [u8],
    ) -> Result<(), MadStatus> {
        const LOW_PRIORITY: u32 = 1;
        const HIGH_PRIORITY: u32 = 3;
        let id = self.named_port(request, request.attr_mod as u8)?;
        let vls = &mut self.port_at(id)?.vls;
        let table = match request.attr_mod >> 16 {
            LOW_PRIORITY => vls.low.as_flattened_mut(),
            HIGH_PRIORITY => vls.high.as_flattened_mut(),
            _ => return Err(MadStatus::Value),
        };
        if let Some(data) = request.set {
            table.copy_from_slice(&data[..table.len()]);
        }
        out.put(0, table);
        self.wire.is_contended |= request.set.is_some();
        Ok(())
    }

    /// Mellanox's attribute for FDR10, which PortInfo shows as QDR.
    fn mlnx_ext_port_info(
        &mut self,
        request: &MadRequest<'_>,
        out: &mut [u8],
    ) -> Result<(), MadStatus> {
        const STATE_CHANGE_ENABLE: usize = 3;
        const SUPPORTED: usize = 7;
        const ENABLED: usize = 11;
        const ACTIVE: usize = 15;
        const FDR10: u8 = Speed::Fdr10 as u8;
        let id = self.named_port(request, request.attr_mod as u8)?;
        let port = self.port_at(id)?;
        let supported = port.abilities.rates.speeds & FDR10;
        if let Some(data) = request.set {
            port.enabled.speeds &= !FDR10;
            port.enabled.speeds |= supported * (data[ENABLED] & 1);
            out[STATE_CHANGE_ENABLE] = data[STATE_CHANGE_ENABLE];
        }
        out[SUPPORTED] = (supported != 0).into();
        out[ENABLED] = (port.enabled.speeds & FDR10 != 0).into();
        out[ACTIVE] = (port.rate.speed == Speed::Fdr10).into();
        Ok(())
    }
}
