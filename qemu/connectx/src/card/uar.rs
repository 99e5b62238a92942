// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Doorbell pages (UARs), and the send queue with which drivers test BlueFlame.

use connectx::ifc::{CreateSq, ModifySq, Qpc, Wq};
use connectx::Layout;

use super::blueflame::Copying;
use super::buffer::{record_address, Buffer};
use super::cq::Completion;
use super::firmware::created;
use super::formats::{ControlSegment as Control, Cqe};
use super::refusal::{done, parse, require, Reply};
use super::transport::{SendRing, BLOCK};
use super::{Caps, Card};
use crate::profile::LOG_BAR_SIZE;

pub const UAR_SIZE: u64 = 4096;
pub const FIRST_UAR: u32 = 16;
pub const LAST_UAR: u32 = (1 << (LOG_BAR_SIZE - 12)) - 1;

const CQ_ARM: usize = 0x20;
const CQ_NUMBER: usize = 0x24;
const EQ_ARM: usize = 0x40;
const EQ_UPDATE: usize = 0x48;
const BLUEFLAME: usize = 0x800;
/// Half of a BlueFlame register.
const HALF: usize = 256;
/// The word of a control segment that asks for a completion.
const FLAGS_OFFSET: usize = 8;
const SIGNALLED: u32 = 8;

#[derive(Default)]
pub struct Uar {
    cq_command: Option<u32>,
    halves: [Half; 8],
}

#[derive(Default)]
struct Half {
    first_word: Option<u32>,
    copy: Copying,
    /// The queue and index of an unsignalled NOP, whose copy may still ask for a completion.
    nop: Option<(u32, u16)>,
}

/// A send queue that is tied to no transport, and so can run only NOPs.
pub struct NopQueue {
    cq: u32,
    wq: Wq,
    buffer: Buffer,
    is_ready: bool,
}

impl Card {
    pub(super) fn write_uar(&mut self, number: u32, offset: usize, word: u32) {
        let Some(uar) = self.objects.uars.get_mut(number) else {
            return self.host.violation(format_args!(
                "a write to UAR {number}, which is not allocated"
            ));
        };
        match offset {
            CQ_ARM => uar.cq_command = Some(word),
            CQ_NUMBER => match uar.cq_command.take() {
                Some(command) => self.cq_doorbell(number, command, word),
                None => self.host.violation("half of a CQ doorbell"),
            },
            EQ_ARM | EQ_UPDATE => self.eq_doorbell(number, word, offset == EQ_ARM),
            BLUEFLAME.. => self.write_blueflame(number, offset - BLUEFLAME, word),
            _ => self
                .host
                .violation(format_args!("a write to offset {offset:#x} of a UAR")),
        }
    }

    fn half(&mut self, uar: u32, offset: usize) -> &mut Half {
        &mut self
            .objects
            .uars
            .get_mut(uar)
            .expect("the caller found it")
            .halves[offset / HALF]
    }

    fn write_blueflame(&mut self, uar: u32, offset: usize, word: u32) {
        let offers_copies = self.firmware.caps.get(Caps::BF);
        let half = self.half(uar, offset);
        match offset % HALF {
            0 => half.first_word = Some(word),
            4 => {
                let Some(first) = half.first_word.take() else {
                    return self.host.violation("half of a send doorbell");
                };
                let mut doorbell = Control::ZERO;
                doorbell.0[..8]
                    .copy_from_slice(&(u64::from(first) << 32 | u64::from(word)).to_be_bytes());
                let mut half = std::mem::take(half);
                self.send_doorbell(uar, &doorbell, &mut half);
                *self.half(uar, offset) = half;
            }
            _ if !offers_copies => self
                .host
                .violation("a BlueFlame copy, which is not offered"),
            FLAGS_OFFSET if half.nop.is_some() => {
                if let Some((queue, index)) = half.nop.take().filter(|_| word & SIGNALLED != 0) {
                    self.complete_nop(queue, index);
                }
            }
            at => {
                if let Some(at) = half.copy.write(at, word) {
                    self.host.violation(format_args!(
                        "a BlueFlame copy differs from the ring at byte {at}"
                    ));
                }
            }
        }
    }

    fn send_doorbell(&mut self, uar: u32, doorbell: &Control, half: &mut Half) {
        self.host.stats.doorbells += 1;
        half.nop = None;
        let mut snapshot = Vec::new();
        let number = doorbell.get(Control::QPN);
        if self
            .objects
            .qps
            .get(number)
            .is_some_and(|qp| qp.context.get(Qpc::UAR_PAGE) == uar)
        {
            self.with_qp(number, |card, qp| card.ring(qp, doorbell, &mut snapshot));
        } else if self
            .objects
            .sqs
            .get(number)
            .is_some_and(|sq| sq.wq.get(Wq::UAR_PAGE) == uar)
        {
            let nop = self.run_nop(number, doorbell.get(Control::INDEX));
            half.nop = nop.filter(|_| self.profile.gets_combined_writes);
        } else {
            self.host
                .violation(format_args!("UAR {uar} does not serve QP {number:#x}"));
        }
        let length = usize::from(doorbell.blocks()) * BLOCK;
        half.copy.start(snapshot, length);
    }

    /// Returns the NOP unless it has been completed.
    fn run_nop(&mut self, number: u32, index: u16) -> Option<(u32, u16)> {
        let sq = self.objects.sqs.get(number)?;
        let ring = SendRing {
            offset: 0,
            log_size: sq.wq.get(Wq::LOG_WQ_SZ),
        };
        let control = ring.control(&mut self.host, &sq.buffer, index)?;
        if !sq.is_ready || control.get(Control::OPCODE) != 0 {
            self.host.violation(format_args!(
                "SQ {number:#x} is not ready, or got more than a NOP"
            ));
            return None;
        }
        if control.get(Control::SIGNALLED) {
            self.complete_nop(number, index);
            return None;
        }
        Some((number, index))
    }

    fn complete_nop(&mut self, number: u32, index: u16) {
        if let Some(sq) = self.objects.sqs.get(number) {
            let cqe = Completion::Request.entry().with(Cqe::QPN, number);
            self.complete(sq.cq, cqe.with(Cqe::WQE_COUNTER, index), &[]);
        }
    }

    pub(super) fn create_sq(&mut self, input: &[u8]) -> Reply {
        let (command, pages) = parse::<CreateSq>(input)?;
        let (cq, wq) = (command.get(CreateSq::CQN), command.get(CreateSq::WQ));
        require!(
            self.firmware.caps.get(Caps::LOG_MAX_SQ) > 0,
            "SQs are not offered"
        );
        require!(command.get(CreateSq::TIS_COUNT) == 0, "there is no TIS");
        let log_size = wq.get(Wq::LOG_WQ_SZ);
        self.within(Caps::LOG_MAX_WQ_SZ, log_size, "log_wq_sz")?;
        record_address(wq.get(Wq::DBR_ADDR))?;
        let (page_size, offset) = (wq.get(Wq::LOG_WQ_PG_SZ), wq.get(Wq::PAGE_OFFSET));
        let buffer = Buffer::new(pages, page_size, offset, (BLOCK as u64) << log_size)?;
        let uar = wq.get(Wq::UAR_PAGE);
        self.objects.uars.find(uar)?;
        self.objects.cqs.find(cq)?;
        let sq = NopQueue {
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

    pub(super) fn modify_sq(&mut self, input: &[u8]) -> Reply {
        let (command, _) = parse::<ModifySq>(input)?;
        let sq = self.objects.sqs.find(command.get(ModifySq::SQN))?;
        sq.is_ready = command.get(ModifySq::STATE) == 1;
        done()
    }

    pub(super) fn destroy_sq(&mut self, number: u32) -> Reply {
        let sq = self.objects.sqs.remove(number)?;
        self.objects.uars.release(sq.wq.get(Wq::UAR_PAGE));
        self.objects.cqs.release(sq.cq);
        done()
    }
}
