// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The attributes that only a switch has.

use super::{sma::DATA_SIZE, Fields, MadRequest, MadStatus};
use crate::switch::{Switch, LINEAR_CAPACITY, MULTICAST_CAPACITY, NO_ROUTE};
use crate::{Fabric, FILTER_SIZE, FIRST_MULTICAST_LID};

const PORT_STATE_CHANGE: u8 = 1 << 2;
/// One request can set the VLs for all ports.
const OPTIMIZED_SL_TO_VL: u8 = 1;
const FILTERS_BOTH_WAYS: u8 = 0xc0;
const MASKS_PER_BLOCK: usize = DATA_SIZE / 2;

impl Fabric {
    fn switch_of(&mut self, request: &MadRequest<'_>) -> Result<&mut Switch, MadStatus> {
        self.node_mut(request.entry.node)
            .switch
            .as_mut()
            .ok_or(MadStatus::Attribute)
    }

    pub(super) fn switch_info(
        &mut self,
        request: &MadRequest<'_>,
        out: &mut [u8],
    ) -> Result<(), MadStatus> {
        let switch = self.switch_of(request)?;
        if let Some(data) = request.set {
            if usize::from(data.be16(6)) >= LINEAR_CAPACITY {
                return Err(MadStatus::Value);
            }
            switch.linear_top = data.be16(6);
            switch.life_time = data[11] >> 3;
            // Writing a one clears the flag. OpenSM does that after its discovery, and counts on a
            // trap for any change in between, which in its first sweep nobody can send.
            switch.port_state_changed &=
                data[11] & PORT_STATE_CHANGE == 0 || switch.has_untold_change;
        } else {
            (switch.is_discovered, switch.has_untold_change) = (true, false);
        }
        out.put(0, (LINEAR_CAPACITY as u16).to_be_bytes());
        out.put(4, (MULTICAST_CAPACITY as u16).to_be_bytes());
        out.put(6, switch.linear_top.to_be_bytes());
        out[11] = switch.life_time << 3
            | if switch.port_state_changed {
                PORT_STATE_CHANGE
            } else {
                0
            }
            | OPTIMIZED_SL_TO_VL;
        out.put(14, (FILTER_SIZE as u16).to_be_bytes());
        out[16] = FILTERS_BOTH_WAYS;
        Ok(())
    }

    pub(super) fn linear_table(
        &mut self,
        request: &MadRequest<'_>,
        out: &mut [u8],
    ) -> Result<(), MadStatus> {
        let table = &mut self.switch_of(request)?.linear;
        let block = request.attr_mod as usize;
        if block >= LINEAR_CAPACITY / DATA_SIZE {
            return Err(MadStatus::Value);
        }
        let (start, end) = (block * DATA_SIZE, (block + 1) * DATA_SIZE);
        if let Some(data) = request.set {
            table.resize(table.len().max(end), NO_ROUTE);
            table.put(start, &data[..DATA_SIZE]);
        }
        out.put(0, table.get(start..end).unwrap_or(&[NO_ROUTE; DATA_SIZE]));
        Ok(())
    }

    pub(super) fn multicast_table(
        &mut self,
        request: &MadRequest<'_>,
        out: &mut [u8],
    ) -> Result<(), MadStatus> {
        let port_count = self.node(request.entry.node).port_count();
        let table = &mut self.switch_of(request)?.multicast;
        let (group, block) = (
            (request.attr_mod >> 28) as usize,
            request.attr_mod as usize & 0x1ff,
        );
        if group > usize::from(port_count / 16) {
            return Err(MadStatus::Value);
        }
        for index in 0..MASKS_PER_BLOCK {
            let lid = FIRST_MULTICAST_LID + (block * MASKS_PER_BLOCK + index) as u16;
            let mut mask = table.remove(&lid).unwrap_or_default();
            if let Some(data) = request.set {
                mask[group] = data.be16(2 * index);
            }
            out.put(2 * index, mask[group].to_be_bytes());
            if mask.iter().any(|&ports| ports != 0) {
                table.insert(lid, mask);
            }
        }
        Ok(())
    }
}
