// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Protection domains (PDs) and XRC domains (XRCDs). Each is only a number.

use connectx::ifc::Opcode;

use super::cmd::{created, done, CmdResult, Commands};
use super::{Caps, Card};

pub const COMMANDS: Commands = &[
    (Opcode::AllocPd, |card, _| card.alloc_pd()),
    (Opcode::DeallocPd, |card, cmd| {
        card.objects.pds.remove(cmd.number).and(done())
    }),
    (Opcode::AllocXrcd, |card, _| card.alloc_xrcd()),
    (Opcode::DeallocXrcd, |card, cmd| {
        card.objects.xrcds.remove(cmd.number).and(done())
    }),
];

impl Card {
    fn alloc_pd(&mut self) -> CmdResult {
        let limit = self.limit(Caps::LOG_MAX_PD);
        created(self.objects.pds.insert(limit, drop)?)
    }

    fn alloc_xrcd(&mut self) -> CmdResult {
        let limit = self.limit(Caps::LOG_MAX_XRCD);
        created(self.objects.xrcds.insert(limit, drop)?)
    }
}
