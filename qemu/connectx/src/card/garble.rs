// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A card that says wrong things: repeated and stray EQEs, false lengths and unknown numbers.

use super::eq::EventType;
use super::formats::{Cqe, Eqe};
use super::Card;
use connectx::Layout;

impl Card {
    /// Decides whether to garble the next thing, and counts it.
    pub(super) fn garbles(&mut self) -> bool {
        let percent = self.faults.garbled_percent;
        let chosen = percent > 0 && self.host.random.u8(..100) < percent;
        self.host.stats.injected += u64::from(chosen);
        chosen
    }

    /// What to raise besides `real`: the same again, or an event that nothing has caused.
    pub(super) fn stray_eqe(&mut self, real: Eqe) -> Eqe {
        let random = &mut self.host.random;
        let mut noise = Eqe::ZERO;
        random.fill(&mut noise.0);
        match random.u8(..4) {
            0 => real,
            1 => {
                let count = [i32::MIN, -7, 0, 7, i32::MAX][random.usize(..5)];
                EventType::PageRequest
                    .eqe()
                    .with(Eqe::NUM_PAGES, count as u32)
            }
            _ => match random.u8(..0x15) {
                // With noise for a count, that one could be granted gigabytes.
                code if code == EventType::PageRequest as u8 => real,
                code => noise.with(Eqe::TYPE, code),
            },
        }
    }

    /// A CQE with one field wrong.
    pub(super) fn garbled_cqe(&mut self, cqe: Cqe) -> Cqe {
        let random = &mut self.host.random;
        match random.u8(..4) {
            0 => cqe.with(Cqe::BYTE_CNT, random.u32(..) >> random.u32(..32)),
            1 => cqe.with(Cqe::QPN, random.u32(..1 << 24)),
            2 => cqe.with(Cqe::WQE_COUNTER, random.u16(..)),
            // No card has these opcodes.
            _ => cqe.with(Cqe::OPCODE, random.u8(7..12)),
        }
    }
}
