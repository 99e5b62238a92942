// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The firmware: which commands it takes at each stage, and which handler carries each out.
//!
//! A new kind of object is a file with a table of `COMMANDS`, a line in [`HANDLERS`], and a line
//! in [`super::objects`].

mod access_reg;
mod cmdq;
mod function;
mod hca_cap;
mod management;
mod pages;
mod port;
mod sriov;
mod vport;

use connectx::ifc::{AtomicCaps, EnableHca, ObjCmd, OdpCaps, Opcode};
use connectx::layout::Field;
use connectx::Layout;
use ib_fabric::Fabric;

use super::cmd::{parse, require, Cmd, CmdError, CmdResult, CmdStatus, Commands};
use super::{Caps, Card};
use crate::profile::{caps, Profile};
pub use cmdq::{CommandQueue, CMDQ_SIZE_AND_STRIDE};
pub use management::ModuleStatus;
use pages::Pages;

const HANDLERS: &[Commands] = &[
    access_reg::COMMANDS,
    function::COMMANDS,
    hca_cap::COMMANDS,
    pages::COMMANDS,
    port::COMMANDS,
    vport::COMMANDS,
    super::cq::COMMANDS,
    super::dct::COMMANDS,
    super::eq::COMMANDS,
    super::mcg::COMMANDS,
    super::memic::COMMANDS,
    super::mkey::COMMANDS,
    super::modify_qp::COMMANDS,
    super::net::FLOW_TABLE_COMMANDS,
    super::net::NIC_VPORT_COMMANDS,
    super::net::RQ_COMMANDS,
    super::net::SQ_COMMANDS,
    super::net::TIR_COMMANDS,
    super::pd::COMMANDS,
    super::psv::COMMANDS,
    super::q_counter::COMMANDS,
    super::qp::COMMANDS,
    super::srq::COMMANDS,
    super::transport::PAGE_FAULT_COMMANDS,
    super::uar::COMMANDS,
    super::uctx::COMMANDS,
    super::umem::COMMANDS,
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Stage {
    Disabled,
    /// After `ENABLE_HCA`, and again after `TEARDOWN_HCA`.
    Enabled,
    /// After `INIT_HCA`.
    Running,
}

pub struct Firmware {
    stage: Stage,
    issi: u16,
    /// `TEARDOWN_HCA` has prepared for the write that disables the function.
    pub awaits_fast_teardown: bool,
    /// The current capabilities.
    pub caps: Caps,
    pub atomic_caps: AtomicCaps,
    pub odp_caps: OdpCaps,
    /// Whether the driver gives the UDP source port of a RoCE QP.
    pub chooses_udp_port: bool,
    pub pages: Pages,
    vfs: [sriov::Vf; crate::TOTAL_VFS as usize],
    /// The chip's, once a driver has asked the card to keep it.
    highest_temperature: Option<i16>,
}

impl Firmware {
    /// Counts the pages that it has for all functions.
    pub fn all_pages(&self) -> usize {
        self.pages.len() + self.vfs.iter().map(|vf| vf.pages.len()).sum::<usize>()
    }

    pub fn new(profile: Profile) -> Self {
        Self {
            stage: Stage::Disabled,
            issi: 0,
            vfs: Default::default(),
            awaits_fast_teardown: false,
            caps: profile.caps.with(Caps::DCT, false),
            atomic_caps: profile.atomic_caps,
            odp_caps: caps::odp_at_start(),
            chooses_udp_port: false,
            pages: Pages::default(),
            highest_temperature: None,
        }
    }

    pub fn is_enabled(&self) -> bool {
        self.stage != Stage::Disabled
    }
}

fn stages(opcode: Opcode) -> &'static [Stage] {
    use Opcode::*;
    match opcode {
        EnableHca => &[Stage::Disabled],
        SetIssi | SetHcaCap | InitHca | DisableHca => &[Stage::Enabled],
        Nop | QueryIssi | QueryPages | ManagePages | QueryHcaCap | QueryAdapter | AccessReg => {
            &[Stage::Enabled, Stage::Running]
        }
        _ => &[Stage::Running],
    }
}

impl Card {
    /// The limit that a logarithmic capability gives.
    pub(super) fn limit(&self, cap: Field<Caps, u8>) -> usize {
        1 << self.firmware.caps.get(cap)
    }

    /// The same, for a kind of object of which 0 means that there is none.
    pub(super) fn offered_limit(&self, cap: Field<Caps, u8>) -> Result<usize, CmdError> {
        require!(self.firmware.caps.get(cap) > 0, "no capability offers it");
        Ok(self.limit(cap))
    }

    pub(super) fn within(
        &self,
        cap: Field<Caps, u8>,
        value: u8,
        name: &str,
    ) -> Result<(), CmdError> {
        let most = self.firmware.caps.get(cap);
        require!(value <= most, "{name} is {value}, and the most is {most}");
        Ok(())
    }

    pub(super) fn offers(&self, cap: Field<Caps, bool>) -> Result<(), CmdError> {
        require!(
            self.firmware.caps.get(cap),
            "the capability that it needs is clear"
        );
        Ok(())
    }

    fn execute(&mut self, fabric: &mut Fabric, opcode: Opcode, input: &[u8]) -> CmdResult {
        let stage = self.firmware.stage;
        let is_for_vf = matches!(opcode, Opcode::EnableHca | Opcode::DisableHca)
            && parse::<EnableHca>(input)?.0.get(EnableHca::FUNCTION_ID) != 0;
        if !is_for_vf && !stages(opcode).contains(&stage) {
            return Err(CmdError::new(
                CmdStatus::BadSysState,
                format!("the function is {stage:?}"),
            ));
        }
        let number = parse::<ObjCmd>(input)?.0.get(ObjCmd::NUMBER);
        let (_, handler) = (HANDLERS.iter().copied().flatten())
            .find(|(handled, _)| *handled == opcode)
            .ok_or_else(|| CmdError::new(CmdStatus::BadOp, "no capability offers it"))?;
        let cmd = Cmd {
            opcode,
            input,
            number,
            fabric,
        };
        self.run_for_uid(cmd, *handler)
    }
}

#[test]
fn no_command_has_two_handlers() {
    let mut handled = std::collections::BTreeSet::new();
    for (opcode, _) in HANDLERS.iter().copied().flatten() {
        assert!(handled.insert(opcode), "{opcode:?}");
    }
}
