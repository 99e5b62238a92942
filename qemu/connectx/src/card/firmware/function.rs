// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Starting and stopping the function, and its capabilities.

use connectx::ifc::{
    caps::PAGE_SIZE, AtomicCaps, MboxOut, QueryAdapterOut, QueryHcaCap, QueryIssiOut, SetHcaCap,
    SetIssi, TeardownHca,
};
use connectx::Layout;
use ib_fabric::Fabric;

use super::{Firmware, Stage};
use crate::card::host::{Time, Timer, MILLISECOND};
use crate::card::refusal::{done, parse, reply, require, Code, Refusal, Reply};
use crate::card::{Caps, Card};

const GENERAL_PAGE: u16 = 0;
const ATOMIC_PAGE: u16 = 3;
/// How long a slow card takes to train its link.
const SLOW_LINK: Time = 3000 * MILLISECOND;

impl Card {
    pub(super) fn enable_hca(&mut self) -> Reply {
        self.firmware.stage = Stage::Enabled;
        done()
    }

    pub(super) fn disable_hca(&mut self) -> Reply {
        let pages = self.firmware.pages.len();
        if pages > 0 && !self.faults.excuses_leaks {
            self.host.violation(format_args!(
                "DISABLE_HCA leaves {pages} firmware pages behind"
            ));
        }
        self.firmware = Firmware::new(self.profile);
        done()
    }

    pub(super) fn init_hca(&mut self, fabric: &mut Fabric) -> Reply {
        let (boot, init) = self.profile.startup_pages;
        self.needs_pages(boot + init)?;
        if self.firmware.issi != 1 {
            return Err(Refusal::new(Code::SystemState, "SET_ISSI must come first"));
        }
        self.firmware.stage = Stage::Running;
        if self.profile.is_slow {
            self.host
                .timers
                .insert((self.host.now + SLOW_LINK, Timer::Link));
        } else {
            fabric.set_powered(self.node, true);
        }
        done()
    }

    pub(super) fn teardown_hca(&mut self, fabric: &mut Fabric, input: &[u8]) -> Reply {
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
        for (kind, count) in self.objects.census() {
            if count > 0 && !self.faults.excuses_leaks {
                self.host
                    .violation(format_args!("TEARDOWN_HCA leaves {count} of {kind} behind"));
            }
        }
        self.stop(fabric);
        self.firmware.stage = Stage::Enabled;
        done()
    }

    pub(super) fn query_issi(&mut self) -> Reply {
        let issi = QueryIssiOut::ZERO.with(QueryIssiOut::CURRENT_ISSI, self.firmware.issi);
        reply(issi.with(QueryIssiOut::SUPPORTED_ISSI_DW0, 1 << 1))
    }

    pub(super) fn set_issi(&mut self, input: &[u8]) -> Reply {
        let issi = parse::<SetIssi>(input)?.0.get(SetIssi::CURRENT_ISSI);
        require!(issi == 1, "ISSI {issi} is not offered");
        self.firmware.issi = issi;
        done()
    }

    pub(super) fn query_adapter(&mut self) -> Reply {
        let adapter = QueryAdapterOut::ZERO.with(QueryAdapterOut::IEEE_VENDOR_ID, 0x02c9);
        reply(adapter.with(QueryAdapterOut::BOARD_ID, *b"MT_2180110032\0\0\0"))
    }

    pub(super) fn query_hca_cap(&mut self, input: &[u8]) -> Reply {
        let op_mod = parse::<QueryHcaCap>(input)?.0.get(QueryHcaCap::OP_MOD);
        let page = match (op_mod >> 1, op_mod & 1 != 0) {
            (GENERAL_PAGE, true) => self.firmware.caps.0,
            (GENERAL_PAGE, false) => self.profile.caps.0,
            (ATOMIC_PAGE, is_current) => {
                self.offers(Caps::ATOMIC)?;
                if is_current {
                    self.firmware.atomic_caps.0
                } else {
                    self.profile.atomic_caps.0
                }
            }
            (other, _) => return Err(no_such_page(other)),
        };
        let mut output = [MboxOut::ZERO.as_bytes(), &page].concat();
        output.resize(MboxOut::SIZE + PAGE_SIZE, 0);
        Ok(output)
    }

    pub(super) fn set_hca_cap(&mut self, input: &[u8]) -> Reply {
        let (command, page) = parse::<SetHcaCap>(input)?;
        parse::<Caps>(page)?;
        self.needs_pages(self.profile.startup_pages.0)?;
        match command.get(SetHcaCap::OP_MOD) >> 1 {
            GENERAL_PAGE => self.set_general_caps(&parse(page)?.0),
            ATOMIC_PAGE => {
                self.offers(Caps::ATOMIC)?;
                let mode = parse::<AtomicCaps>(page)?
                    .0
                    .get(AtomicCaps::REQ_ENDIANNESS_MODE);
                require!(mode <= 1, "there is no atomic byte order {mode}");
                self.firmware
                    .atomic_caps
                    .set(AtomicCaps::REQ_ENDIANNESS_MODE, mode);
                done()
            }
            other => Err(no_such_page(other)),
        }
    }

    fn set_general_caps(&mut self, wanted: &Caps) -> Reply {
        let most = self.profile.caps;
        let log_max_qp = wanted.get(Caps::LOG_MAX_QP);
        require!(
            log_max_qp <= most.get(Caps::LOG_MAX_QP),
            "log_max_qp is {log_max_qp}"
        );
        require!(
            wanted.get(Caps::LOG_UAR_PAGE_SZ) == 0,
            "only UARs of 4 KiB are offered"
        );
        require!(
            wanted.get(Caps::PKEY_TABLE_SIZE) == 0,
            "only a table of 128 P_Keys is offered"
        );
        let mut allowed = most
            .with(Caps::LOG_MAX_QP, log_max_qp)
            .with(Caps::PKEY_TABLE_SIZE, 0)
            .with(Caps::CMDIF_CHECKSUM, 0);
        for optional in [Caps::UAR_4K, Caps::CACHE_LINE_128BYTE] {
            allowed.set(optional, most.get(optional) && wanted.get(optional));
        }
        if let Some(byte) = (0..Caps::SIZE).find(|&at| wanted.0[at] != allowed.0[at]) {
            return Err(Refusal::new(
                Code::Parameter,
                format!("byte {byte:#x} cannot change"),
            ));
        }
        self.firmware.caps = allowed;
        done()
    }
}

fn no_such_page(page: u16) -> Refusal {
    Refusal::new(
        Code::Parameter,
        format!("capability page {page} is not offered"),
    )
}
