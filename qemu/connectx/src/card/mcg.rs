// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Multicast groups (MCGs), and the QPs that are attached to them.

use connectx::ifc::{AttachToMcg, DetachFromMcg, Opcode};
use connectx::Layout;

use super::cmd::{done, parse, require, CmdError, CmdResult, CmdStatus, Commands};
use super::qp::ServiceType;
use super::{Caps, Card};

pub const COMMANDS: Commands = &[
    (Opcode::AttachToMcg, |card, cmd| {
        card.attach_to_mcg(cmd.input)
    }),
    (Opcode::DetachFromMcg, |card, cmd| {
        card.detach_from_mcg(cmd.input)
    }),
];

impl Card {
    fn attach_to_mcg(&mut self, input: &[u8]) -> CmdResult {
        let (command, _) = parse::<AttachToMcg>(input)?;
        let (number, gid) = (
            command.get(AttachToMcg::QPN),
            command.get(AttachToMcg::MULTICAST_GID),
        );
        require!(
            self.objects.qps.find(number)?.service == ServiceType::Ud,
            "only a UD QP can attach"
        );
        let ipv4 = std::net::Ipv6Addr::from(gid).to_ipv4_mapped();
        require!(
            gid[0] == 0xff || ipv4.is_some_and(|it| it.is_multicast()),
            "the GID is not a multicast one"
        );
        let is_full = match self.objects.groups.get(&gid) {
            Some(members) if members.contains(&number) => return done(),
            Some(members) => members.len() >= self.firmware.caps.get(Caps::MAX_QP_MCG) as usize,
            None => self.objects.groups.len() >= self.limit(Caps::LOG_MAX_MCG),
        };
        if is_full {
            return Err(CmdError::benign(
                CmdStatus::LimErr,
                "the multicast table is full",
            ));
        }
        self.objects.groups.entry(gid).or_default().push(number);
        self.objects.qps.hold(number);
        done()
    }

    fn detach_from_mcg(&mut self, input: &[u8]) -> CmdResult {
        let (command, _) = parse::<DetachFromMcg>(input)?;
        let (number, gid) = (
            command.get(DetachFromMcg::QPN),
            command.get(DetachFromMcg::MULTICAST_GID),
        );
        self.objects.qps.find(number)?;
        let members = self
            .objects
            .groups
            .get_mut(&gid)
            .filter(|members| members.contains(&number));
        let members = members
            .ok_or_else(|| CmdError::benign(CmdStatus::BadParam, "the QP is not attached"))?;
        members.retain(|&member| member != number);
        if members.is_empty() {
            self.objects.groups.remove(&gid);
        }
        self.objects.qps.release(number);
        done()
    }
}
