// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! User access regions (UARs): the doorbells of CQs and EQs, and the BlueFlame registers.
//!
//! `ALLOC_UAR` gives a host page. With `uar_4k`, a larger page is full of UARs with consecutive
//! numbers. Without it, the page has one.

use connectx::ifc::{Opcode, Qpc, Wq};
use connectx::Layout;

use super::blueflame::BlueFlameCopy;
use super::cmd::{created, done, require, CmdResult, Commands};
use super::formats::CtrlSeg;
use super::transport::WQEBB;
use super::{Caps, Card};
use crate::profile::{LOG_BAR_SIZE, MEMIC_WINDOW};

pub const COMMANDS: Commands = &[
    (Opcode::AllocUar, |card, _| card.alloc_uar()),
    (Opcode::DeallocUar, |card, cmd| card.dealloc_uar(cmd.number)),
];

pub const UAR_SIZE: u64 = 4096;
pub const FIRST_UAR: u32 = 16;
pub const LAST_UAR: u32 = (1 << (LOG_BAR_SIZE - 12)) - 1;

const CQ_DOORBELL_CMD: usize = 0x20;
const CQ_DOORBELL_CQN: usize = 0x24;
const EQ_ARM: usize = 0x40;
const EQ_UPDATE: usize = 0x48;
const BF_OFFSET: usize = 0x800;
const BF_END: usize = UAR_SIZE as usize;
/// A BlueFlame register has two buffers of this size.
const BF_BUFFER_SIZE: usize = 256;
/// The word of a control segment that asks for a CQE.
const FLAGS_OFFSET: usize = 8;
const CQ_UPDATE: u32 = 8;

#[derive(Default)]
pub struct Uar {
    cq_command: Option<u32>,
    bf_buffers: [BfBuffer; 8],
}

#[derive(Default)]
struct BfBuffer {
    first_word: Option<u32>,
    copy: BlueFlameCopy,
    /// The SQ and index of an unsignalled NOP, whose copy may still ask for a CQE.
    nop: Option<(u32, u16)>,
}

impl Card {
    /// How far apart UARs lie in the BAR.
    pub(super) fn uar_stride(&self) -> u64 {
        match self.firmware.caps.get(Caps::UAR_4K) {
            true => UAR_SIZE,
            false => UAR_SIZE << self.firmware.caps.get(Caps::LOG_UAR_PAGE_SZ),
        }
    }

    pub(super) fn uars_per_page(&self) -> u32 {
        ((UAR_SIZE << self.firmware.caps.get(Caps::LOG_UAR_PAGE_SZ)) / self.uar_stride()) as u32
    }

    /// Follows a change of the capabilities.
    pub(super) fn lay_out_uars(&mut self) {
        let count = match self.firmware.caps.get(Caps::UAR_4K) {
            true => self.uars_per_page(),
            false => self.profile.caps.get(Caps::NUM_OF_UARS_PER_PAGE),
        };
        self.firmware.caps.set(Caps::NUM_OF_UARS_PER_PAGE, count);
        self.objects.uars.start_afresh();
    }

    fn alloc_uar(&mut self) -> CmdResult {
        let mut end = (self.limit(Caps::UAR_SZ) as u64) << 20;
        if self.is_in_memic_window(end - 1) {
            end = MEMIC_WINDOW.start;
        }
        let limit = (end / self.uar_stride()).saturating_sub(FIRST_UAR.into()) as usize;
        // They come and go by the page, so the table hands them out by the page too.
        let first = self.objects.uars.insert(limit, |_| Uar::default())?;
        for _ in 1..self.uars_per_page() {
            self.objects.uars.insert(limit, |_| Uar::default())?;
        }
        created(first)
    }

    fn dealloc_uar(&mut self, first: u32) -> CmdResult {
        let (count, uars) = (self.uars_per_page(), &mut self.objects.uars);
        require!(first % count == 0, "UAR {first} does not start a page");
        (first..first + count).try_for_each(|uar| uars.check_unused(uar))?;
        (first..first + count).try_for_each(|uar| uars.remove(uar).map(drop))?;
        done()
    }

    pub(super) fn write_uar(&mut self, number: u32, offset: usize, word: u32) {
        let Some(uar) = self.objects.uars.get_mut(number) else {
            return self.host.violation(format_args!(
                "a write to UAR {number}, which is not allocated"
            ));
        };
        match offset {
            CQ_DOORBELL_CMD => uar.cq_command = Some(word),
            CQ_DOORBELL_CQN => match uar.cq_command.take() {
                Some(command) => self.cq_doorbell(number, command, word),
                None => self.misuse_of_uar(number, "half of a CQ doorbell"),
            },
            EQ_ARM | EQ_UPDATE => self.eq_doorbell(number, word, offset == EQ_ARM),
            BF_OFFSET..BF_END => self.write_blueflame(number, offset - BF_OFFSET, word),
            _ => self.misuse_of_uar(
                number,
                format_args!("a write to offset {offset:#x} of a UAR"),
            ),
        }
    }

    fn bf_buffer(&mut self, uar: u32, offset: usize) -> &mut BfBuffer {
        &mut self
            .objects
            .uars
            .get_mut(uar)
            .expect("the caller found it")
            .bf_buffers[offset / BF_BUFFER_SIZE]
    }

    fn write_blueflame(&mut self, uar: u32, offset: usize, word: u32) {
        let offers_copies = self.firmware.caps.get(Caps::BF);
        let bf_buffer = self.bf_buffer(uar, offset);
        match offset % BF_BUFFER_SIZE {
            0 => bf_buffer.first_word = Some(word),
            4 => {
                let Some(first) = bf_buffer.first_word.take() else {
                    return self.misuse_of_uar(uar, "half of a send doorbell");
                };
                let mut doorbell = CtrlSeg::ZERO;
                doorbell.0[..8]
                    .copy_from_slice(&(u64::from(first) << 32 | u64::from(word)).to_be_bytes());
                let mut bf_buffer = std::mem::take(bf_buffer);
                self.send_doorbell(uar, &doorbell, &mut bf_buffer);
                *self.bf_buffer(uar, offset) = bf_buffer;
            }
            _ if !offers_copies => {
                self.misuse_of_uar(uar, "a BlueFlame copy, which is not offered")
            }
            FLAGS_OFFSET if bf_buffer.nop.is_some() => {
                if let Some((queue, index)) = bf_buffer.nop.take().filter(|_| word & CQ_UPDATE != 0)
                {
                    self.complete_nop(queue, index);
                }
            }
            at => {
                if let Some(at) = bf_buffer.copy.write(at, word) {
                    self.misuse_of_uar(
                        uar,
                        format_args!("a BlueFlame copy differs from the SQ at byte {at}"),
                    );
                }
            }
        }
    }

    fn send_doorbell(&mut self, uar: u32, doorbell: &CtrlSeg, bf_buffer: &mut BfBuffer) {
        self.host.stats.doorbells += 1;
        bf_buffer.nop = None;
        let mut snapshot = Vec::new();
        let number = doorbell.get(CtrlSeg::QPN);
        if self
            .objects
            .qps
            .get(number)
            .is_some_and(|qp| qp.context.get(Qpc::UAR_PAGE) == uar)
        {
            self.with_qp(number, |card, qp| {
                card.sq_doorbell(qp, doorbell, &mut snapshot)
            });
        } else if self
            .objects
            .sqs
            .get(number)
            .is_some_and(|sq| sq.wq.get(Wq::UAR_PAGE) == uar)
        {
            let nop = self.ring_sq(number, doorbell.get(CtrlSeg::WQE_INDEX));
            bf_buffer.nop = nop.filter(|_| self.profile.gets_combined_writes);
        } else {
            self.misuse_of_uar(uar, format_args!("UAR {uar} does not serve QP {number:#x}"));
        }
        let length = usize::from(doorbell.wqebbs()) * WQEBB;
        bf_buffer.copy.start(snapshot, length);
    }
}
