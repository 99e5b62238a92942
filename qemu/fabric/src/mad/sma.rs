// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The subnet management agent of every node.

use super::{Fields, Refusal, Request};
use crate::{link, Fabric, NodeId, PortEvent, PKEY_TABLE_SIZE};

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
const MLNX_EXT_PORT_INFO: u16 = 0xff90;

const PKEYS_PER_BLOCK: usize = 32;

impl Fabric {
    /// Fills `out` with the attribute. Returns `None` if `mkey` does not entitle to a reply.
    pub(super) fn subnet_agent(
        &mut self,
        request: &Request<'_>,
        mkey: Option<u64>,
        out: &mut [u8],
    ) -> Option<Result<(), Refusal>> {
        let settings = &mut self.node_mut(request.entry.node).end_port_mut().settings;
        let authentic = settings.mkey == 0 || mkey.is_none_or(|mkey| mkey == settings.mkey);
        if !authentic && (request.set.is_some() || settings.mkey_protection > 1) {
            settings.mkey_violations = settings.mkey_violations.saturating_add(1);
            return None;
        }
        let shows_mkey = authentic || settings.mkey_protection == 0;

        out.fill(0);
        Some(match request.attribute {
            NODE_DESCRIPTION => request
                .read_only()
                .map(|()| out.put(0, self.identity(request.entry.node).description)),
            NODE_INFO => request.read_only().map(|()| self.node_info(request, out)),
            SWITCH_INFO => self.switch_info(request, out),
            GUID_INFO => self.guid_info(request, out),
            PORT_INFO => self.port_info(request, shows_mkey, out),
            PKEY_TABLE => self.pkey_table(request, out),
            SL_TO_VL_TABLE => self.lane_map(request, out),
            VL_ARBITRATION_TABLE => self.arbitration_table(request, out),
            LINEAR_FORWARDING_TABLE => self.linear_table(request, out),
            MULTICAST_FORWARDING_TABLE => self.multicast_table(request, out),
            MLNX_EXT_PORT_INFO => self.vendor_port_info(request, out),
            _ => Err(Refusal::Attribute),
        })
    }

    pub(super) fn node_type(&self, node: NodeId) -> u8 {
        const ADAPTER: u8 = 1;
        const SWITCH: u8 = 2;
        if self.node(node).is_switch() {
            SWITCH
        } else {
            ADAPTER
        }
    }

    fn node_info(&self, request: &Request<'_>, out: &mut [u8]) {
        let node = self.node(request.entry.node);
        let identity = &node.identity;
        out.put(
            0,
            [1, 1, self.node_type(request.entry.node), node.port_count()],
        );
        // The GUIDs of the system image, the node and the port.
        out.put(4, [identity.guid.to_be_bytes(); 3].as_flattened());
        out.put(28, (PKEY_TABLE_SIZE as u16).to_be_bytes());
        out.put(30, identity.device_id.to_be_bytes());
        out.put(32, identity.revision.to_be_bytes());
        out.put(36, identity.vendor_id.to_be_bytes());
        out[36] = request.entry.number;
    }

    fn guid_info(&mut self, request: &Request<'_>, out: &mut [u8]) -> Result<(), Refusal> {
        if request.modifier != 0 {
            return Err(Refusal::Value);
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

    fn pkey_table(&mut self, request: &Request<'_>, out: &mut [u8]) -> Result<(), Refusal> {
        let node = self.node_mut(request.entry.node);
        // A switch enforces no partitions, so only its port 0 has a table.
        if node.is_switch() && request.modifier >> 16 != 0 {
            return Err(Refusal::Value);
        }
        let mut blocks = node.end_port_mut().pkeys.chunks_mut(PKEYS_PER_BLOCK);
        let block = blocks
            .nth(usize::from(request.modifier as u16))
            .ok_or(Refusal::Value)?;
        let new: [u16; PKEYS_PER_BLOCK] = std::array::from_fn(|index| {
            request
                .set
                .map_or(block[index], |data| data.be16(2 * index))
        });
        if new != *block {
            block.copy_from_slice(&new);
            node.report(PortEvent::PkeysChanged);
        }
        out.put(0, new.map(u16::to_be_bytes).as_flattened());
        Ok(())
    }

    fn lane_map(&mut self, request: &Request<'_>, out: &mut [u8]) -> Result<(), Refusal> {
        let [_, _, entry, exit] = request.modifier.to_be_bytes();
        let (entry, exit) = match self.node(request.entry.node).is_switch() {
            true => (
                self.named_port(request, entry)?.number,
                self.named_port(request, exit)?,
            ),
            false => (0, request.entry),
        };
        let maps = &mut self.port_at(exit)?.settings.lane_maps;
        if let Some(data) = request.set {
            maps.insert(entry, data.be64(0));
        }
        out.put(
            0,
            maps.get(&entry).copied().unwrap_or_default().to_be_bytes(),
        );
        Ok(())
    }

    fn arbitration_table(&mut self, request: &Request<'_>, out: &mut [u8]) -> Result<(), Refusal> {
        const LOW_PRIORITY: u32 = 1;
        const HIGH_PRIORITY: u32 = 3;
        let id = self.named_port(request, request.modifier as u8)?;
        let [low, high] = &mut self.port_at(id)?.settings.arbitration;
        let table = match request.modifier >> 16 {
            LOW_PRIORITY => low,
            HIGH_PRIORITY => high,
            _ => return Err(Refusal::Value),
        };
        if let Some(data) = request.set {
            table.copy_from_slice(&data[..2 * usize::from(link::VL_ARBITRATION_CAP)]);
        }
        out.put(0, table);
        Ok(())
    }

    /// Mellanox's attribute for FDR10, which the links support but never choose over EDR.
    fn vendor_port_info(&mut self, request: &Request<'_>, out: &mut [u8]) -> Result<(), Refusal> {
        const FDR10: u8 = 1;
        let id = self.named_port(request, request.modifier as u8)?;
        let settings = &mut self.port_at(id)?.settings;
        if let Some(data) = request.set {
            settings.fdr10_enabled = data[11] & FDR10 != 0;
        }
        out[7] = FDR10;
        out[11] = settings.fdr10_enabled.into();
        Ok(())
    }
}
