// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The two ways to reach a port.
//!
//! A card with `ib_virt` has commands and registers for this. On any other, the driver asks the
//! port's subnet management agent.

use super::{mad_ifc, vport};
use crate::core::Hca;
use connectx::{ifc::GeneralCaps, Layout};
use kernel::{prelude::*, sync::Arc};
use rdma::{Gid, PortAttr};

/// Set in a port's capability mask if it has a second one.
pub(super) const HAS_SECOND_MASK: u32 = 1 << 15;

/// The identity of the node, as it was when the driver started.
pub(crate) struct Node {
    pub(crate) guid: u64,
    pub(crate) system_image_guid: u64,
    pub(crate) vendor_id: u32,
    pub(crate) description: [u8; 64],
    /// The size of each port's P_Key table.
    pub(crate) pkeys: u16,
}

impl Node {
    pub(crate) fn query(hca: &Arc<Hca>) -> Result<Self> {
        Access::new(hca, 1).node()
    }
}

pub(super) struct Constants {
    pub(super) gids: u16,
    pub(super) grh_required: bool,
    pub(super) has_smi: bool,
}

/// Reads and changes one port.
pub(crate) struct Access {
    pub(super) hca: Arc<Hca>,
    pub(crate) number: u8,
}

impl Access {
    pub(super) fn new(hca: &Arc<Hca>, number: u8) -> Self {
        Self {
            hca: hca.clone(),
            number,
        }
    }

    /// The `port_num` of a command, which is reserved on a function with one port.
    pub(crate) fn selector(&self) -> u8 {
        match self.hca.caps.general.get(GeneralCaps::NUM_PORTS) {
            1 => 0,
            _ => self.number,
        }
    }

    fn has_commands(&self) -> bool {
        self.hca.caps.general.get(GeneralCaps::IB_VIRT)
    }

    fn node(&self) -> Result<Node> {
        match self.has_commands() {
            true => vport::node(self),
            false => mad_ifc::node(self),
        }
    }

    pub(super) fn constants(&self) -> Result<Constants> {
        match self.has_commands() {
            true => vport::constants(self),
            false => mad_ifc::constants(self),
        }
    }

    pub(crate) fn state(&self) -> Result<PortAttr> {
        match self.has_commands() {
            true => vport::state(self),
            false => mad_ifc::state(self),
        }
    }

    pub(crate) fn gid(&self, index: u16) -> Result<Gid> {
        match self.has_commands() {
            true => vport::gid(self, index),
            false => mad_ifc::gid(self, index),
        }
    }

    pub(super) fn read_pkeys(&self, has_smi: bool, table: &mut [u16]) -> Result {
        match self.has_commands() {
            true => vport::read_pkeys(self, has_smi, table),
            false => mad_ifc::read_pkeys(self, table),
        }
    }

    pub(super) fn change_capabilities(&self, set: u32, clear: u32) -> Result {
        match self.has_commands() {
            true => vport::change_capabilities(self, set, clear),
            false => mad_ifc::change_capabilities(self, set, clear),
        }
    }
}
