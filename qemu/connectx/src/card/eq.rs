// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Event queues (EQs) and the interrupts that they raise.

use connectx::ifc::{CreateEq, Eqc, Opcode};
use connectx::Layout;

use super::buffer::{words, QueueBuffer};
use super::cmd::{created, done, parse, reply, require, CmdResult, Commands};
use super::formats::Eqe;
use super::host::Host;
use super::ifc::QueryEqOut;
use super::{Card, MASK_24};

pub const COMMANDS: Commands = &[
    (Opcode::CreateEq, |card, cmd| card.create_eq(cmd.input)),
    (Opcode::DestroyEq, |card, cmd| card.destroy_eq(cmd.number)),
    (Opcode::QueryEq, |card, cmd| card.query_eq(cmd.number)),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EventType {
    Comp = 0x00,
    PathMig = 0x01,
    CommEst = 0x02,
    SqDrained = 0x03,
    CqError = 0x04,
    WqCatasError = 0x05,
    PathMigFailed = 0x07,
    PortChange = 0x09,
    Cmd = 0x0a,
    PageRequest = 0x0b,
    PageFault = 0x0c,
    WqInvalReqError = 0x10,
    WqAccessError = 0x11,
    SrqLastWqe = 0x13,
    SrqRqLimit = 0x14,
    PortModule = 0x16,
    TempWarn = 0x17,
    DctDrained = 0x1c,
}

impl EventType {
    pub fn eqe(self) -> Eqe {
        Eqe::ZERO.with(Eqe::TYPE, self as u8)
    }
}

pub struct Eq {
    context: Eqc,
    buffer: QueueBuffer,
    events: u64,
    produced: u32,
    consumed: u32,
    armed: bool,
}

impl Eq {
    fn unconsumed(&self) -> u32 {
        self.produced.wrapping_sub(self.consumed) & MASK_24
    }

    pub fn post(&mut self, host: &mut Host, eqe: Eqe) {
        let log_size = self.context.get(Eqc::LOG_EQ_SIZE);
        if self.unconsumed() >= 1 << log_size && !self.context.get(Eqc::OI) {
            return host.violation("an EQ overran");
        }
        let eqe = eqe.with(Eqe::OWNER, self.produced >> log_size & 1 != 0);
        let address = self
            .buffer
            .address(u64::from(self.produced % (1 << log_size)) * 64);
        host.publish(address, &eqe.0, "an EQE");
        self.produced = self.produced.wrapping_add(1);
        self.interrupt_if_due(host);
    }

    fn interrupt_if_due(&mut self, host: &mut Host) {
        if self.armed && self.unconsumed() > 0 {
            self.armed = false;
            host.interrupts |= 1 << self.context.get(Eqc::INTR);
        }
    }
}

impl Card {
    fn create_eq(&mut self, input: &[u8]) -> CmdResult {
        let (command, pages) = parse::<CreateEq>(input)?;
        let context = command.get(CreateEq::CONTEXT);
        let log_size = context.get(Eqc::LOG_EQ_SIZE);
        self.within(super::Caps::LOG_MAX_EQ_SZ, log_size, "log_eq_size")?;
        let vector = context.get(Eqc::INTR);
        require!(vector < self.profile.vectors, "there is no vector {vector}");
        let (page_size, offset) = (
            context.get(Eqc::LOG_PAGE_SIZE),
            context.get(Eqc::PAGE_OFFSET),
        );
        let buffer = QueueBuffer::new(pages, page_size, offset, 64 << log_size)?;
        let events = words(&command.get(CreateEq::EVENT_BITMASK))
            .next()
            .unwrap_or(0);
        let uar = context.get(Eqc::UAR_PAGE);
        self.objects.uars.find(uar)?;

        let eq = Eq {
            context,
            buffer,
            events,
            produced: 0,
            consumed: 0,
            armed: false,
        };
        let number = self
            .objects
            .eqs
            .insert(self.limit(super::Caps::LOG_MAX_EQ), |_| eq)?;
        self.objects.uars.hold(uar);
        created(number)
    }

    fn destroy_eq(&mut self, number: u32) -> CmdResult {
        let eq = self.objects.eqs.remove(number)?;
        self.objects.uars.release(eq.context.get(Eqc::UAR_PAGE));
        done()
    }

    fn query_eq(&mut self, number: u32) -> CmdResult {
        let eq = self.objects.eqs.find(number)?;
        let context = eq
            .context
            .with(Eqc::CONSUMER_COUNTER, eq.consumed)
            .with(Eqc::PRODUCER_COUNTER, eq.produced);
        let queried = QueryEqOut::ZERO.with(QueryEqOut::EVENT_BITMASK, eq.events);
        reply(queried.with(QueryEqOut::CONTEXT, context))
    }

    pub(super) fn eq_doorbell(&mut self, uar: u32, word: u32, arm: bool) {
        let number = word >> 24;
        let eq = self.objects.eqs.get_mut(number);
        let Some(eq) = eq.filter(|eq| eq.context.get(Eqc::UAR_PAGE) == uar) else {
            return self
                .host
                .violation(format_args!("UAR {uar} does not serve EQ {number}"));
        };
        if word.wrapping_sub(eq.consumed) & MASK_24 > eq.unconsumed() {
            return self
                .host
                .violation(format_args!("EQ {number} has no EQE {:#x}", word & MASK_24));
        }
        eq.consumed = word & MASK_24;
        eq.armed |= arm;
        eq.interrupt_if_due(&mut self.host);
    }

    /// The EQ that has asked for a type of event.
    pub(super) fn eq_for(&self, event: u8) -> Option<u32> {
        let mut eqs = self.objects.eqs.iter();
        eqs.find(|(_, eq)| eq.events >> event & 1 != 0)
            .map(|(number, _)| number)
    }

    /// Posts an asynchronous event, if an EQ has asked for its type.
    pub(super) fn raise(&mut self, eqe: Eqe) {
        self.post_event(eqe);
        if self.garbles() {
            let stray = self.stray_eqe(eqe);
            self.post_event(stray);
        }
    }

    fn post_event(&mut self, eqe: Eqe) {
        let number = self.eq_for(eqe.get(Eqe::TYPE));
        if let Some(eq) = number.and_then(|number| self.objects.eqs.get_mut(number)) {
            eq.post(&mut self.host, eqe);
        }
    }

    /// Posts an event about a QP or an SRQ.
    pub(super) fn raise_for(&mut self, queue: u32, event: EventType) {
        self.raise(event.eqe().with(Eqe::QUEUE_NUMBER, queue));
    }
}
