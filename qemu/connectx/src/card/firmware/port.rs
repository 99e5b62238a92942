// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Port events, and the MADs that the host passes to the port's agents.

use connectx::ifc::{MadIfc, MadIfcOut, Opcode};
use connectx::Layout;
use ib_fabric::{Fabric, LocalMad, PortEvent};

use crate::card::cmd::{done, parse, reply, require, CmdError, CmdResult, CmdStatus, Commands};
use crate::card::eq::EventType;
use crate::card::formats::Eqe;
use crate::card::Card;

pub const COMMANDS: Commands = &[(Opcode::MadIfc, |card, cmd| {
    card.mad_ifc(cmd.fabric, cmd.input)
})];

pub fn named_port(number: u8) -> Result<(), CmdError> {
    require!(number == 1, "there is no port {number}");
    Ok(())
}

impl Card {
    pub(in crate::card) fn report_port_event(&mut self, event: PortEvent) {
        let subtype = match event {
            PortEvent::Down => 1,
            PortEvent::Active => 4,
            PortEvent::Initialized => 5,
            PortEvent::LidChanged => 6,
            PortEvent::PkeysChanged => 7,
            PortEvent::GuidsChanged => 8,
            PortEvent::ClientReregister => 9,
        };
        self.raise(
            EventType::PortChange
                .eqe()
                .with(Eqe::SUB_TYPE, subtype)
                .with(Eqe::PORT, 1),
        );
    }

    fn mad_ifc(&mut self, fabric: &mut Fabric, input: &[u8]) -> CmdResult {
        let (command, _) = parse::<MadIfc>(input)?;
        named_port(command.get(MadIfc::PORT))?;
        let options = LocalMad {
            check_m_key: command.get(MadIfc::OP_MOD) & 1 == 0,
        };
        const METHOD: usize = 3;
        const TRAP_REPRESS: u8 = 7;
        let request = command.get(MadIfc::MAD);
        const SUBNET_CLASSES: [u8; 2] = [0x01, 0x81];
        require!(
            !self.profile.is_vf || !SUBNET_CLASSES.contains(&request[1]),
            "a VF cannot reach the subnet management agent"
        );
        match fabric.local_mad(self.node, &request, options) {
            Some(answer) => reply(MadIfcOut::ZERO.with(MadIfcOut::MAD, answer)),
            None if request[METHOD] == TRAP_REPRESS => done(),
            None => Err(CmdError::benign(
                CmdStatus::BadPkt,
                "the agents discard the MAD",
            )),
        }
    }
}
