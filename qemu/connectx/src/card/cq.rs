// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Completion queues (CQs): CQEs, arming, moderation, resizing and overrun.

use connectx::ifc::{Cqc, CreateCq, ModifyCq, Opcode, QueryCqOut};
use connectx::Layout;

use super::buffer::{dbr_address, QueueBuffer};
use super::cmd::{created, done, parse, reply, require, CmdError, CmdResult, CmdStatus, Commands};
use super::eq::EventType;
use super::formats::{Cqe, Eqe};
use super::host::{Host, Time, Timer, MICROSECOND};
use super::{Caps, Card, MASK_24};

pub const COMMANDS: Commands = &[
    (Opcode::CreateCq, |card, cmd| card.create_cq(cmd.input)),
    (Opcode::DestroyCq, |card, cmd| card.destroy_cq(cmd.number)),
    (Opcode::QueryCq, |card, cmd| card.query_cq(cmd.number)),
    (Opcode::ModifyCq, |card, cmd| card.modify_cq(cmd.input)),
];

/// The opcode of a CQE.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CqeOpcode {
    Req = 0,
    RespWrImm = 1,
    RespSend = 2,
    RespSendImm = 3,
    RespSendInv = 4,
    ResizeCq = 5,
    NoPacket = 6,
    SigErr = 12,
    ReqErr = 13,
    RespErr = 14,
}

impl CqeOpcode {
    pub fn cqe(self) -> Cqe {
        Cqe::ZERO.with(Cqe::OPCODE, self as u8)
    }
}

/// Why a WQE failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CqeSyndrome {
    LocalLength = 0x01,
    LocalQpOp = 0x02,
    LocalProt = 0x04,
    WrFlush = 0x05,
    MwBind = 0x06,
    BadResp = 0x10,
    RemoteInvalReq = 0x12,
    RemoteAccess = 0x13,
    RemoteOp = 0x14,
    TransportRetryExc = 0x15,
    RnrRetryExc = 0x16,
}

const STATUS_OVERRUN: u8 = 9;
const SYNDROME_OVERRUN: u8 = 1;
/// The `cqe_sz` of CQEs of 128 bytes that the card always writes whole.
const PADDED: u8 = 2;

#[derive(Clone, Copy)]
struct Arm {
    sequence: u32,
    solicited_only: bool,
}

pub struct Cq {
    context: Cqc,
    buffer: QueueBuffer,
    produced: u32,
    /// The consumer index as last read from the doorbell record.
    consumed: u32,
    /// The producer index just after the last solicited or error CQE.
    solicited: Option<u32>,
    arm: Option<Arm>,
    /// The sequence number of the last event. Until software has seen that event and advanced the
    /// number, arming has no effect.
    fired: Option<u32>,
    /// When moderation lets the event go, and how many CQEs wait for it.
    held: Option<(Time, u16)>,
}

fn cqe_size(context: &Cqc) -> u64 {
    64 << context.get(Cqc::CQE_SZ).min(1)
}

impl Cq {
    pub fn cqe_size(&self) -> usize {
        cqe_size(&self.context) as usize
    }

    fn size(&self) -> u32 {
        1 << self.context.get(Cqc::LOG_CQ_SIZE)
    }

    fn since(&self, index: u32) -> u32 {
        self.produced.wrapping_sub(index) & MASK_24
    }

    fn read_consumer_index(&mut self, host: &mut Host) {
        if let Some(index) = host.read_dbr(self.context.get(Cqc::DBR_ADDR)) {
            self.consumed = index;
        }
    }

    fn is_full(&mut self, host: &mut Host) -> bool {
        if self.context.get(Cqc::OI) || self.since(self.consumed) < self.size() {
            return false;
        }
        self.read_consumer_index(host);
        self.since(self.consumed) >= self.size()
    }

    /// Writes a CQE, with up to 64 bytes of payload if it has room for them.
    fn write(&mut self, host: &mut Host, mut cqe: Cqe, payload: &[u8]) {
        let size = cqe_size(&self.context);
        // A collapsed CQ shows only its latest CQE.
        let slot = match self.context.get(Cqc::CC) {
            true => 0,
            false => self.produced % self.size(),
        };
        let address = self.buffer.address(u64::from(slot) * size);
        if self.context.get(Cqc::CQE_SZ) == PADDED {
            let _ = host.write(address, &[0; 64], "a CQE");
        }
        if payload.len() > 32 {
            let _ = host.write(address, payload, "a CQE");
            cqe.set(Cqe::INLINE_SCATTER_64, true);
        } else if !payload.is_empty() {
            cqe.0[..payload.len()].copy_from_slice(payload);
            cqe.set(Cqe::INLINE_SCATTER_32, true);
        }
        cqe.set(Cqe::OWNER, self.produced & self.size() != 0);
        host.publish(address + size - 64, &cqe.0, "a CQE");
        self.produced = self.produced.wrapping_add(1);
    }
}

impl Card {
    fn cq_buffer(&self, context: &Cqc, pages: &[u8]) -> Result<QueueBuffer, CmdError> {
        let log_size = context.get(Cqc::LOG_CQ_SIZE);
        self.within(Caps::LOG_MAX_CQ_SZ, log_size, "log_cq_size")?;
        require!(
            context.get(Cqc::CQE_SZ) <= PADDED,
            "CQEs have 64 or 128 bytes"
        );
        if context.get(Cqc::CQE_SZ) == PADDED {
            self.offers(Caps::CQE_128_ALWAYS)?;
        }
        let (page_size, offset) = (
            context.get(Cqc::LOG_PAGE_SIZE),
            context.get(Cqc::PAGE_OFFSET),
        );
        QueueBuffer::new(pages, page_size, offset, cqe_size(context) << log_size)
    }

    fn create_cq(&mut self, input: &[u8]) -> CmdResult {
        let (command, pages) = parse::<CreateCq>(input)?;
        let context = command.get(CreateCq::CONTEXT).with(Cqc::STATUS, 0);
        let buffer = self.cq_buffer(&context, pages)?;
        dbr_address(context.get(Cqc::DBR_ADDR))?;
        require!(
            !context.get(Cqc::CC) || command.get(CreateCq::CQ_UMEM_VALID),
            "only a CQ in a umem can be collapsed"
        );
        // The flag only allows compression, and the model never compresses.
        if context.get(Cqc::CQE_COMP_EN) {
            self.offers(match cqe_size(&context) {
                64 => Caps::CQE_COMPRESSION,
                _ => Caps::CQE_COMPRESSION_128,
            })?;
        }
        let (uar, eq) = (context.get(Cqc::UAR_PAGE), context.get(Cqc::C_EQN));
        self.objects.uars.find(uar)?;
        self.objects.eqs.find(eq)?;

        let cq = Cq {
            context,
            buffer,
            produced: 0,
            consumed: 0,
            solicited: None,
            arm: None,
            fired: None,
            held: None,
        };
        let number = self
            .objects
            .cqs
            .insert(self.limit(Caps::LOG_MAX_CQ), |_| cq)?;
        self.objects.uars.hold(uar);
        self.objects.eqs.hold(eq);
        created(number)
    }

    fn destroy_cq(&mut self, number: u32) -> CmdResult {
        let cq = self.objects.cqs.remove(number)?;
        if let Some((time, _)) = cq.held {
            self.host.timers.remove(&(time, Timer::Moderation(number)));
        }
        self.objects.uars.release(cq.context.get(Cqc::UAR_PAGE));
        self.objects.eqs.release(cq.context.get(Cqc::C_EQN));
        done()
    }

    fn query_cq(&mut self, number: u32) -> CmdResult {
        let cq = self.objects.cqs.find(number)?;
        cq.read_consumer_index(&mut self.host);
        let context = cq
            .context
            .with(Cqc::CONSUMER_COUNTER, cq.consumed)
            .with(Cqc::PRODUCER_COUNTER, cq.produced);
        reply(QueryCqOut::ZERO.with(QueryCqOut::CONTEXT, context))
    }

    fn modify_cq(&mut self, input: &[u8]) -> CmdResult {
        let (command, pages) = parse::<ModifyCq>(input)?;
        let (number, fields) = (
            command.get(ModifyCq::CQN),
            command.get(ModifyCq::FIELD_SELECT),
        );
        let new = command.get(ModifyCq::CONTEXT);
        match command.get(ModifyCq::OP_MOD) {
            0 => {
                self.offers(Caps::CQ_MODERATION)?;
                // The mode says when a period starts, which the model does not tell apart.
                let mode = u32::from(self.profile.caps.get(Caps::CQ_PERIOD_MODE_MODIFY)) << 4;
                require!(
                    fields & !(0b11 | mode) == 0,
                    "only the period and the count can change"
                );
                let context = &mut self.objects.cqs.find(number)?.context;
                if fields & 1 != 0 {
                    context.set(Cqc::CQ_PERIOD, new.get(Cqc::CQ_PERIOD));
                }
                if fields & 2 != 0 {
                    context.set(Cqc::CQ_MAX_COUNT, new.get(Cqc::CQ_MAX_COUNT));
                }
                done()
            }
            1 => {
                self.offers(Caps::CQ_RESIZE)?;
                require!(
                    fields == 0b111,
                    "a resize sets the size, page offset and page size"
                );
                self.resize_cq(number, &new, pages)
            }
            other => Err(CmdError::new(
                CmdStatus::BadParam,
                format!("op_mod is {other}"),
            )),
        }
    }

    /// Ends the old buffer with a resize CQE. Software moves what precedes it to the new one.
    fn resize_cq(&mut self, number: u32, new: &Cqc, pages: &[u8]) -> CmdResult {
        let buffer = self.cq_buffer(new, pages)?;
        let cq = self.objects.cqs.find(number)?;
        cq.read_consumer_index(&mut self.host);
        let room = cq.size().min(1 << new.get(Cqc::LOG_CQ_SIZE));
        if cq.since(cq.consumed) >= room || cq.context.get(Cqc::STATUS) != 0 {
            return Err(CmdError::benign(
                CmdStatus::BadParam,
                "the CQ holds too many CQEs",
            ));
        }
        cq.write(&mut self.host, CqeOpcode::ResizeCq.cqe(), &[]);
        // Software steps over that CQE without updating the record.
        cq.consumed = cq.consumed.wrapping_add(1);
        cq.buffer = buffer;
        for field in [
            Cqc::LOG_CQ_SIZE,
            Cqc::CQE_SZ,
            Cqc::LOG_PAGE_SIZE,
            Cqc::PAGE_OFFSET,
        ] {
            cq.context.set(field, new.get(field));
        }
        done()
    }

    /// Adds a CQE. `payload` is data that is scattered to the CQE.
    pub(super) fn complete(&mut self, number: u32, mut cqe: Cqe, payload: &[u8]) {
        if cqe.get(Cqe::APP) == 0 {
            cqe.set(Cqe::UNDEFINED, self.host.random.u128(..).to_be_bytes());
        }
        self.post_cqe(number, cqe, payload);
    }

    /// Adds a CQE of which every byte means something.
    pub(super) fn post_cqe(&mut self, number: u32, mut cqe: Cqe, payload: &[u8]) {
        if self.garbles() {
            cqe = self.garbled_cqe(cqe);
        }
        // An XRC SRQ and its CQ can be destroyed while a message to it is arriving.
        let Some(cq) = self.objects.cqs.get_mut(number) else {
            return;
        };
        if cq.context.get(Cqc::STATUS) != 0 {
            return self.broken_cqs.push(number);
        }
        if cq.is_full(&mut self.host) {
            cq.context.set(Cqc::STATUS, STATUS_OVERRUN);
            self.host.note(format_args!("CQ {number:#x} overran"));
            self.broken_cqs.push(number);
            let event = EventType::CqError.eqe().with(Eqe::CQ_ERR_CQN, number);
            return self.raise(event.with(Eqe::CQ_ERR_SYNDROME, SYNDROME_OVERRUN));
        }
        let failed = cqe.get(Cqe::OPCODE) >= CqeOpcode::ReqErr as u8;
        if !failed {
            cqe.set(Cqe::TIMESTAMP, self.host.ticks());
        }
        cq.write(&mut self.host, cqe, payload);
        let solicited = failed || cqe.get(Cqe::SOLICITED);
        if solicited {
            cq.solicited = Some(cq.produced);
        }
        if cq.arm.is_some_and(|arm| solicited || !arm.solicited_only) {
            self.moderate(number, 1);
        }
    }

    /// Sends the event for `count` more CQEs, now or when moderation allows.
    fn moderate(&mut self, number: u32, count: u16) {
        let cq = self
            .objects
            .cqs
            .get_mut(number)
            .expect("the caller found it");
        let period = Time::from(cq.context.get(Cqc::CQ_PERIOD)) * MICROSECOND;
        let (time, waiting) = cq.held.unwrap_or((self.host.now + period, 0));
        let waiting = waiting.saturating_add(count);
        if period == 0 || waiting >= cq.context.get(Cqc::CQ_MAX_COUNT) {
            return self.notify(number);
        }
        cq.held = Some((time, waiting));
        self.host.timers.insert((time, Timer::Moderation(number)));
    }

    /// Sends the one event that an arming allows.
    pub(super) fn notify(&mut self, number: u32) {
        let Some(cq) = self.objects.cqs.get_mut(number) else {
            return;
        };
        let Some(arm) = cq.arm.take() else { return };
        cq.fired = Some(arm.sequence);
        if let Some((time, _)) = cq.held.take() {
            self.host.timers.remove(&(time, Timer::Moderation(number)));
        }
        let eq = self
            .objects
            .eqs
            .get_mut(cq.context.get(Cqc::C_EQN))
            .expect("CQs hold their EQs");
        eq.post(
            &mut self.host,
            EventType::Comp.eqe().with(Eqe::QUEUE_NUMBER, number),
        );
    }

    pub(super) fn cq_doorbell(&mut self, uar: u32, command: u32, number: u32) {
        let cq = self.objects.cqs.get_mut(number & MASK_24);
        let Some(cq) = cq.filter(|cq| cq.context.get(Cqc::UAR_PAGE) == uar) else {
            return self
                .misuse_of_uar(uar, format_args!("UAR {uar} does not serve CQ {number:#x}"));
        };
        let sequence = command >> 28 & 3;
        if cq.fired == Some(sequence) {
            return;
        }
        // Arming for any CQE is not narrowed by arming again for solicited ones.
        let solicited_only = command >> 24 & 1 != 0 && cq.arm.is_none_or(|arm| arm.solicited_only);
        cq.arm = Some(Arm {
            sequence,
            solicited_only,
        });
        let unseen = cq.since(command);
        let is_due = match solicited_only {
            true => cq.solicited.is_some_and(|index| cq.since(index) < unseen),
            false => unseen > 0,
        };
        if is_due && cq.held.is_none() {
            self.moderate(number & MASK_24, unseen.try_into().unwrap_or(u16::MAX));
        }
    }
}
