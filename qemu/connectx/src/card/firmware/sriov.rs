// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! What a physical function does for its virtual functions (VFs), each of which is a card of its
//! own in the model. VF `n` has the function id and the vport `n + 1`.

use connectx::ifc::HcaVportContext as Vport;
use connectx::Layout;
use ib_fabric::{Fabric, NodeId};

use super::{Pages, Stage};
use crate::card::cmd::{done, require, CmdError, CmdResult, CmdStatus};
use crate::card::Card;

#[derive(Default)]
pub struct Vf {
    pub is_enabled: bool,
    pub is_down: bool,
    pub is_forced_up: bool,
    pub pages: Pages,
}

impl Vf {
    pub fn policy(&self) -> u8 {
        match (self.is_down, self.is_forced_up) {
            (true, _) => Vport::POLICY_DOWN,
            (_, true) => Vport::POLICY_UP,
            _ => Vport::POLICY_FOLLOW,
        }
    }
}

impl Card {
    /// The index of the VF with this function id or vport.
    pub(super) fn vf_index(&self, number: u16) -> Result<usize, CmdError> {
        let index = usize::from(number).wrapping_sub(1);
        require!(index < self.vf_nodes.len(), "there is no function {number}");
        Ok(index)
    }

    /// The node that a vport command is for.
    pub(super) fn vport_node(&self, is_other: bool, number: u16) -> Result<NodeId, CmdError> {
        match is_other {
            true => Ok(self.vf_nodes[self.vf_index(number)?]),
            false => Ok(self.node),
        }
    }

    pub(super) fn set_vf_enabled(&mut self, function: u16, is_enabled: bool) -> CmdResult {
        let index = self.vf_index(function)?;
        let is_in_order = self.firmware.vfs[index].is_enabled != is_enabled;
        if self.firmware.stage != Stage::Running || !is_in_order {
            let reason = format!("function {function} is so already, or its host does not run");
            return Err(CmdError::new(CmdStatus::BadSysState, reason));
        }
        self.firmware.vfs[index].is_enabled = is_enabled;
        done()
    }

    pub(super) fn modify_vf(
        &mut self,
        fabric: &mut Fabric,
        vport: u16,
        context: Vport,
    ) -> CmdResult {
        let index = self.vf_index(vport)?;
        let (node, selected) = (self.vf_nodes[index], context.get(Vport::FIELD_SELECT));
        let policy = context.get(Vport::VPORT_STATE_POLICY);
        require!(
            selected < 8 && policy <= Vport::POLICY_FOLLOW,
            "a VF has no such setting"
        );
        let old = (fabric.identity(node).guid, fabric.identity(node).port_guid);
        let pick = |bit, field, old| {
            if selected & bit != 0 {
                context.get(field)
            } else {
                old
            }
        };
        let new = (
            pick(Vport::SELECT_NODE_GUID, Vport::NODE_GUID, old.0),
            pick(Vport::SELECT_PORT_GUID, Vport::PORT_GUID, old.1),
        );
        if new != old {
            fabric.set_guids(node, new.0, new.1);
        }
        if selected & Vport::SELECT_STATE_POLICY != 0 {
            let vf = &mut self.firmware.vfs[index];
            (vf.is_down, vf.is_forced_up) =
                (policy == Vport::POLICY_DOWN, policy == Vport::POLICY_UP);
            let result = fabric.set_plugged(node.port(1), !vf.is_down);
            result.expect("a card has port 1");
        }
        done()
    }

    /// Whether this physical function lets the VF at `node` run.
    pub(crate) fn hosts(&self, node: NodeId) -> bool {
        let mut vfs = self.vf_nodes.iter().zip(&self.firmware.vfs);
        vfs.any(|(&other, vf)| other == node && vf.is_enabled)
    }

    /// A VF that its host disables forgets all.
    pub(crate) fn follow_host(&mut self, fabric: &mut Fabric, is_hosted: bool) {
        self.lacks_host = !is_hosted;
        if self.lacks_host && self.firmware.is_enabled() {
            self.restart_firmware(fabric);
        }
    }
}
