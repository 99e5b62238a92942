// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Starting and stopping the function.

use connectx::ifc::{
    DisableHca, EnableHca, Opcode, QueryAdapterOut, QueryIssiOut, SetIssi, TeardownHca,
};
use connectx::Layout;
use ib_fabric::Fabric;

use super::{Firmware, Stage};
use crate::card::cmd::{done, parse, reply, require, CmdError, CmdResult, CmdStatus, Commands};
use crate::card::host::{Time, Timer, MILLISECOND};
use crate::card::{Caps, Card};

pub const COMMANDS: Commands = &[
    (Opcode::Nop, |_, _| done()),
    (Opcode::EnableHca, |card, cmd| {
        match parse::<EnableHca>(cmd.input)?.0.get(EnableHca::FUNCTION_ID) {
            0 => card.enable_hca(),
            function => card.set_vf_enabled(function, true),
        }
    }),
    (Opcode::DisableHca, |card, cmd| {
        match parse::<DisableHca>(cmd.input)?
            .0
            .get(DisableHca::FUNCTION_ID)
        {
            0 => card.disable_hca(),
            function => card.set_vf_enabled(function, false),
        }
    }),
    (Opcode::InitHca, |card, cmd| card.init_hca(cmd.fabric)),
    (Opcode::TeardownHca, |card, cmd| {
        card.teardown_hca(cmd.fabric, cmd.input)
    }),
    (Opcode::QueryIssi, |card, _| card.query_issi()),
    (Opcode::SetIssi, |card, cmd| card.set_issi(cmd.input)),
    (Opcode::QueryAdapter, |card, _| card.query_adapter()),
    (Opcode::SetDriverVersion, |card, _| {
        card.offers(Caps::DRIVER_VERSION).and(done())
    }),
];

/// How long a slow card takes to train its link.
const SLOW_LINK: Time = 3000 * MILLISECOND;

impl Card {
    fn enable_hca(&mut self) -> CmdResult {
        if self.lacks_host {
            return Err(CmdError::benign(
                CmdStatus::BadSysState,
                "its host has not enabled it",
            ));
        }
        self.firmware.stage = Stage::Enabled;
        done()
    }

    fn disable_hca(&mut self) -> CmdResult {
        let pages = self.firmware.all_pages();
        if pages > 0 && !self.faults.excuses_leaks {
            self.host.violation(format_args!(
                "DISABLE_HCA leaves {pages} firmware pages behind"
            ));
        }
        self.firmware = Firmware::new(self.profile);
        done()
    }

    fn init_hca(&mut self, fabric: &mut Fabric) -> CmdResult {
        let (boot, init) = self.profile.startup_pages;
        self.needs_pages(boot + init)?;
        if self.firmware.issi != 1 {
            return Err(CmdError::new(
                CmdStatus::BadSysState,
                "SET_ISSI must come first",
            ));
        }
        self.firmware.stage = Stage::Running;
        if self.profile.is_slow {
            self.host
                .timers
                .insert((self.host.now + SLOW_LINK, Timer::Link));
        } else {
            self.set_powered(fabric, true);
        }
        done()
    }

    fn teardown_hca(&mut self, fabric: &mut Fabric, input: &[u8]) -> CmdResult {
        let (command, _) = parse::<TeardownHca>(input)?;
        if command.get(TeardownHca::PROFILE) == TeardownHca::PREPARE_FAST_TEARDOWN {
            self.offers(Caps::FAST_TEARDOWN)?;
            self.firmware.awaits_fast_teardown = true;
            return done();
        }
        require!(
            command.get(TeardownHca::PROFILE) == 0,
            "a forced close is not offered"
        );
        let vfs = self.firmware.vfs.iter().filter(|vf| vf.is_enabled).count();
        for (kind, count) in self.objects.census().into_iter().chain([("vf", vfs)]) {
            if count > 0 && !self.faults.excuses_leaks {
                self.host
                    .violation(format_args!("TEARDOWN_HCA leaves {count} of {kind} behind"));
            }
        }
        self.stop(fabric);
        self.firmware.stage = Stage::Enabled;
        done()
    }

    fn query_issi(&mut self) -> CmdResult {
        let issi = QueryIssiOut::ZERO.with(QueryIssiOut::CURRENT_ISSI, self.firmware.issi);
        reply(issi.with(QueryIssiOut::SUPPORTED_ISSI_DW0, 1 << 1))
    }

    fn set_issi(&mut self, input: &[u8]) -> CmdResult {
        let issi = parse::<SetIssi>(input)?.0.get(SetIssi::CURRENT_ISSI);
        require!(issi == 1, "ISSI {issi} is not offered");
        self.firmware.issi = issi;
        done()
    }

    fn query_adapter(&mut self) -> CmdResult {
        let adapter = QueryAdapterOut::ZERO.with(QueryAdapterOut::IEEE_VENDOR_ID, 0x02c9);
        reply(adapter.with(QueryAdapterOut::BOARD_ID, *b"MT_2180110032\0\0\0"))
    }
}
