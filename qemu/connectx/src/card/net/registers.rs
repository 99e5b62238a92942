// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The registers of a port in Ethernet mode. Pause and priorities are kept and counted by, but
//! the switch never queues, so no pause frame is ever sent.

use connectx::ifc::{
    CounterGroup, Ieee8023Counters, Paos, Pfcc, Pmtu, Ppcnt, PriorityCounters, Ptys, Qcam, Qpdpm,
    Qpts, Register, Rfc2819Counters, Rfc2863Counters,
};
use connectx::Layout;
use ib_fabric::Fabric;

use super::EthPort;
use crate::card::cmd::{parse, reply, require, CmdResult};
use crate::card::ifc::Pcam;
use crate::card::Card;
use crate::profile::net_caps::LINK_MODES;

const PCAM: u16 = 0x507f;
const LONGEST_FRAME: u16 = 10_000;
const UP: u8 = 1;
const DOWN: u8 = 2;

fn status(is_up: bool) -> u8 {
    [DOWN, UP][usize::from(is_up)]
}

impl EthPort {
    fn ptys(&mut self, asked: Ptys, is_write: bool, is_up: bool) -> CmdResult {
        require!(
            asked.get(Ptys::PROTO_MASK) == Ptys::ETHERNET,
            "the port is Ethernet"
        );
        if is_write {
            let modes = asked.get(Ptys::EXT_ETH_PROTO_ADMIN);
            require!(
                modes != 0 && modes & !LINK_MODES == 0,
                "the link modes are {modes:#x}"
            );
            (self.enabled_modes, self.negotiates) = (modes, !asked.get(Ptys::AN_DISABLE_ADMIN));
        }
        reply(
            asked
                .with(Ptys::AN_DISABLE_CAP, true)
                .with(Ptys::AN_DISABLE_ADMIN, !self.negotiates)
                .with(Ptys::EXT_ETH_PROTO_CAPABILITY, LINK_MODES)
                .with(Ptys::EXT_ETH_PROTO_ADMIN, self.enabled_modes)
                .with(
                    Ptys::EXT_ETH_PROTO_OPER,
                    u32::from(is_up) << self.enabled_modes.ilog2(),
                ),
        )
    }

    fn pmtu(&mut self, asked: Pmtu, is_write: bool) -> CmdResult {
        if is_write {
            let mtu = asked.get(Pmtu::ADMIN_MTU);
            require!((64..=LONGEST_FRAME).contains(&mtu), "admin_mtu is {mtu}");
            self.mtu = mtu;
        }
        let register = asked.with(Pmtu::MAX_MTU, LONGEST_FRAME);
        reply(
            register
                .with(Pmtu::ADMIN_MTU, self.mtu)
                .with(Pmtu::OPER_MTU, self.mtu),
        )
    }

    fn pfcc(&mut self, asked: Pfcc, is_write: bool) -> CmdResult {
        if is_write {
            for (mask, bits, whole) in [
                (Pfcc::PRIO_MASK_TX, Pfcc::PFCTX, Pfcc::PPTX),
                (Pfcc::PRIO_MASK_RX, Pfcc::PFCRX, Pfcc::PPRX),
            ] {
                let kept = self.pause.get(bits) & !asked.get(mask);
                self.pause
                    .set(bits, kept | asked.get(bits) & asked.get(mask));
                self.pause.set(whole, asked.get(whole));
            }
        }
        reply(self.pause)
    }

    fn qpts(&mut self, asked: Qpts, is_write: bool) -> CmdResult {
        if is_write {
            let trust = asked.get(Qpts::TRUST_STATE);
            require!(
                [Qpts::TRUST_PCP, Qpts::TRUST_DSCP].contains(&trust),
                "trust_state is {trust}"
            );
            self.trust = trust;
        }
        reply(asked.with(Qpts::TRUST_STATE, self.trust))
    }

    fn qpdpm(&mut self, asked: Qpdpm, is_write: bool) -> CmdResult {
        let mut entries = asked.get(Qpdpm::DSCP);
        for (entry, priority) in entries.chunks_mut(2).zip(&mut self.dscp_priorities) {
            if is_write && entry[0] & 0x80 != 0 {
                *priority = entry[1] & 7;
            }
            entry.copy_from_slice(&[0, *priority]);
        }
        reply(asked.with(Qpdpm::DSCP, entries))
    }

    /// A group of which the model counts nothing reads as zero.
    pub fn ppcnt(&self, asked: Ppcnt) -> CmdResult {
        let priority = self.priorities.get(usize::from(asked.get(Ppcnt::PRIO_TC)));
        let counters = match (asked.get(Ppcnt::GRP), priority) {
            (Ieee8023Counters::GRP, _) => self.ieee.0,
            (Rfc2863Counters::GRP, _) => self.rfc2863.0,
            (Rfc2819Counters::GRP, _) => self.rfc2819.0,
            (PriorityCounters::GRP, Some(priority)) => priority.0,
            _ => [0; 248],
        };
        reply(asked.with(Ppcnt::COUNTER_SET, counters))
    }
}

impl Card {
    /// `None` if it is not a register of an Ethernet port.
    pub(in crate::card) fn access_eth_port(
        &mut self,
        fabric: &mut Fabric,
        id: u16,
        is_write: bool,
        data: &[u8],
    ) -> Option<CmdResult> {
        let is_up = fabric.lan_port(self.node)?.is_up();
        let port = &mut self.eth;
        Some(match id {
            Ptys::ID => parse(data).and_then(|it| port.ptys(it.0, is_write, is_up)),
            Pmtu::ID => parse(data).and_then(|it| port.pmtu(it.0, is_write)),
            Pfcc::ID => parse(data).and_then(|it| port.pfcc(it.0, is_write)),
            Qpts::ID => parse(data).and_then(|it| port.qpts(it.0, is_write)),
            Qpdpm::ID => parse(data).and_then(|it| port.qpdpm(it.0, is_write)),
            Ppcnt::ID => parse(data).and_then(|it| port.ppcnt(it.0)),
            Qcam::ID => reply(Qcam::ZERO.with(Qcam::QPTS, true).with(Qcam::QPDPM, true)),
            PCAM => reply(
                Pcam::ZERO
                    .with(Pcam::PPCNT, true)
                    .with(Pcam::PTYS_EXTENDED_ETHERNET, true),
            ),
            Paos::ID => parse::<Paos>(data).and_then(|(asked, _)| {
                if is_write && asked.get(Paos::ASE) {
                    self.eth.is_enabled = asked.get(Paos::ADMIN_STATUS) == UP;
                    self.set_powered(fabric, true);
                }
                let register = asked.with(Paos::ADMIN_STATUS, status(self.eth.is_enabled));
                reply(register.with(Paos::OPER_STATUS, status(is_up)))
            }),
            _ => return None,
        })
    }
}
