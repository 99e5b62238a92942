// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! SQs that belong to no QP. Drivers test write combining on one.

use connectx::ifc::{CreateSq, ModifySq, Opcode, Wq};
use connectx::Layout;

use super::buffer::{dbr_address, QueueBuffer};
use super::cmd::{created, done, parse, require, CmdResult, Commands};
use super::cq::CqeOpcode;
use super::formats::{Cqe, CtrlSeg};
use super::transport::{SendWq, WQEBB};
use super::{Caps, Card};

pub const COMMANDS: Commands = &[
    (Opcode::CreateSq, |card, cmd| card.create_sq(cmd.input)),
    (Opcode::ModifySq, |card, cmd| card.modify_sq(cmd.input)),
    (Opcode::DestroySq, |card, cmd| card.destroy_sq(cmd.number)),
];

/// An SQ that has no TIS, and so can run only NOPs.
pub struct Sq {
    cq: u32,
    pub wq: Wq,
    buffer: QueueBuffer,
    is_ready: bool,
}

impl Card {
    fn create_sq(&mut self, input: &[u8]) -> CmdResult {
        let (command, pages) = parse::<CreateSq>(input)?;
        let (cq, wq) = (command.get(CreateSq::CQN), command.get(CreateSq::WQ));
        require!(
            self.firmware.caps.get(Caps::LOG_MAX_SQ) > 0,
            "SQs are not offered"
        );
        require!(command.get(CreateSq::TIS_COUNT) == 0, "there is no TIS");
        let log_size = wq.get(Wq::LOG_WQ_SZ);
        self.within(Caps::LOG_MAX_WQ_SZ, log_size, "log_wq_sz")?;
        dbr_address(wq.get(Wq::DBR_ADDR))?;
        let (page_size, offset) = (wq.get(Wq::LOG_WQ_PG_SZ), wq.get(Wq::PAGE_OFFSET));
        let buffer = QueueBuffer::new(pages, page_size, offset, (WQEBB as u64) << log_size)?;
        let uar = wq.get(Wq::UAR_PAGE);
        self.objects.uars.find(uar)?;
        self.objects.cqs.find(cq)?;
        let sq = Sq {
            cq,
            wq,
            buffer,
            is_ready: false,
        };
        let number = self
            .objects
            .sqs
            .insert(self.limit(Caps::LOG_MAX_SQ), |_| sq)?;
        self.objects.uars.hold(uar);
        self.objects.cqs.hold(cq);
        created(number)
    }

    fn modify_sq(&mut self, input: &[u8]) -> CmdResult {
        let (command, _) = parse::<ModifySq>(input)?;
        let sq = self.objects.sqs.find(command.get(ModifySq::SQN))?;
        sq.is_ready = command.get(ModifySq::STATE) == 1;
        done()
    }

    fn destroy_sq(&mut self, number: u32) -> CmdResult {
        let sq = self.objects.sqs.remove(number)?;
        self.objects.uars.release(sq.wq.get(Wq::UAR_PAGE));
        self.objects.cqs.release(sq.cq);
        done()
    }

    /// Returns the NOP unless it has been completed.
    pub(super) fn run_nop(&mut self, number: u32, index: u16) -> Option<(u32, u16)> {
        let sq = self.objects.sqs.get(number)?;
        let wq = SendWq {
            offset: 0,
            log_size: sq.wq.get(Wq::LOG_WQ_SZ),
        };
        let ctrl = wq.ctrl(&mut self.host, &sq.buffer, index)?;
        if !sq.is_ready || ctrl.get(CtrlSeg::OPCODE) != 0 {
            self.host.violation(format_args!(
                "SQ {number:#x} is not ready, or got more than a NOP"
            ));
            return None;
        }
        if ctrl.get(CtrlSeg::CQ_UPDATE) {
            self.complete_nop(number, index);
            return None;
        }
        Some((number, index))
    }

    pub(super) fn complete_nop(&mut self, number: u32, index: u16) {
        if let Some(sq) = self.objects.sqs.get(number) {
            let cqe = CqeOpcode::Req.cqe().with(Cqe::QPN, number);
            self.complete(sq.cq, cqe.with(Cqe::WQE_COUNTER, index), &[]);
        }
    }
}
