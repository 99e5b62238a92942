// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Event queue entries (EQEs).

use crate::{codes::codes, Layout};

crate::layouts! {
    /// An EQE. Which fields count depends on `TYPE`.
    Eqe[64] {
        TYPE: u8 = 0x08 + 8;
        SUB_TYPE: u8 = 0x18 + 8;
        CMD_VECTOR: u32 = 0x100 + 32;
        CQ_ERR_CQN: u32 = 0x108 + 24;
        MODULE: u8 = 0x108 + 8;
        MODULE_STATUS: u8 = 0x11c + 4;
        MODULE_ERROR_TYPE: u8 = 0x134 + 4;
        /// One bit for each sensor that is too hot: of the modules, and then of the chip.
        MODULE_SENSORS: u64 = 0x100 + 64;
        CHIP_SENSORS: u64 = 0x140 + 64;
        FUNC_ID: u16 = 0x110 + 16;
        NUM_PAGES: u32 = 0x120 + 32;
        PORT: u8 = 0x140 + 4;
        CQ_ERR_SYNDROME: u8 = 0x158 + 8;
        QUEUE_TYPE: u8 = 0x1a0 + 8;
        QUEUE_NUMBER: u32 = 0x1c8 + 24;
        OWNER: bool = 0x1ff + 1;
    }
}

codes! {
    /// What happened to a QP.
    QpEvent {
        /// It has moved to its alternate path.
        PathMig = 0x01,
        /// Its first packet has come, while it was in RTR.
        CommEst = 0x02,
        /// Its SQ has drained.
        SqDrained = 0x03,
        /// It has failed in a way that no CQE can report.
        WqCatasError = 0x05,
        /// It could not move to its alternate path.
        PathMigFailed = 0x07,
        /// Its peer has broken the protocol.
        WqInvalReqError = 0x10,
        /// Its peer has tried an access that is not allowed.
        WqAccessError = 0x11,
        /// It will take no more WQEs from its SRQ.
        SrqLastWqe = 0x13,
    }
}

codes! {
    /// What happened to an SRQ.
    SrqEvent {
        /// It has failed.
        CatasError = 0x12,
        /// It holds fewer WQEs than its limit.
        RqLimit = 0x14,
    }
}

codes! {
    /// What happened to a port.
    PortEvent {
        /// The link is down.
        Down = 1,
        /// The port is active.
        Active = 4,
        /// The link is up, and waits for a subnet manager.
        Initialized = 5,
        /// Its LID has changed.
        Lid = 6,
        /// Its P_Key table has changed.
        Pkey = 7,
        /// Its GUID table has changed.
        Guid = 8,
        /// The subnet manager asks clients to register again.
        ClientRereg = 9,
    }
}

const COMP: u8 = 0x00;
const CQ_ERROR: u8 = 0x04;
const PORT_CHANGE: u8 = 0x09;
const CMD: u8 = 0x0a;
const PAGE_REQUEST: u8 = 0x0b;
pub(crate) const PAGE_FAULT: u8 = 0x0c;
const PORT_MODULE: u8 = 0x16;
const TEMP_WARN: u8 = 0x17;
const DCT_DRAINED: u8 = 0x1c;

/// The event mask of a completion EQ, which CQs choose by number.
pub const COMP_MASK: u64 = 0;
/// The event mask of the command EQ.
pub const CMD_MASK: u64 = 1 << CMD;
/// The event mask of the EQ for page requests.
pub const PAGE_REQUEST_MASK: u64 = 1 << PAGE_REQUEST;
/// The event mask of the EQ for page faults, which [`PageFault`](crate::fault::PageFault) decodes.
pub const PAGE_FAULT_MASK: u64 = 1 << PAGE_FAULT;
/// What the async EQ adds on a card with DC.
pub const DCT_MASK: u64 = 1 << DCT_DRAINED;
/// What it adds on a card with `port_module_event`.
pub const PORT_MODULE_MASK: u64 = 1 << PORT_MODULE;
/// What it adds on a card with `temp_warn_event`.
pub const TEMP_WARN_MASK: u64 = 1 << TEMP_WARN;
/// The event mask of the async EQ: all else that [`Eqe::decode`] knows.
pub const ASYNC_MASK: u64 = QpEvent::MASK | SrqEvent::MASK | (1 << CQ_ERROR) | (1 << PORT_CHANGE);

/// The types of the events of a CQ.
pub const CQ_MASK: u64 = (1 << COMP) | (1 << CQ_ERROR);
/// The type of the events of a port.
pub const PORT_CHANGE_MASK: u64 = 1 << PORT_CHANGE;

/// A decoded EQE.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    /// The armed CQ with this number has a CQE.
    Comp(u32),
    /// The CQ with this number has failed, with this syndrome.
    CqError(u32, u8),
    /// Concerns the QP with this number.
    Qp(u32, QpEvent),
    /// Concerns the SRQ with this number.
    Srq(u32, SrqEvent),
    /// The DCT with this number has finished all its requests.
    DctDrained(u32),
    /// Concerns the port with this number.
    PortChange(u8, PortEvent),
    /// The module with this number has a new status, and with status 3 this type of error.
    PortModule(u8, u8, u8),
    /// Whether the chip is too hot, and one bit for each module that is.
    TempWarn(bool, u64),
    /// The commands in these slots have finished.
    Cmd(u32),
    /// This function needs so many pages, or can spare them if the count is negative.
    PageRequest(u16, i32),
}

impl Eqe {
    /// The last byte of an EQE that the card has never written.
    pub const OWNER_INIT: u8 = 1;

    /// Tells from its last byte whether the card has written EQE number `index`, counted from
    /// the first ever, of an EQ with `1 << log_size` entries.
    #[inline]
    pub fn is_ready(last_byte: u8, index: u32, log_size: u8) -> bool {
        u32::from(last_byte) & 1 == (index >> log_size) & 1
    }

    /// The EQE of an event that concerns a queue or a port.
    pub fn encode(event: Event) -> Option<Self> {
        let of_type = |code| Self::ZERO.with(Self::TYPE, code);
        Some(match event {
            Event::Comp(cqn) => of_type(COMP).with(Self::QUEUE_NUMBER, cqn),
            Event::CqError(cqn, syndrome) => of_type(CQ_ERROR)
                .with(Self::CQ_ERR_CQN, cqn)
                .with(Self::CQ_ERR_SYNDROME, syndrome),
            Event::Qp(qpn, event) => of_type(event as u8).with(Self::QUEUE_NUMBER, qpn),
            Event::Srq(srqn, event) => of_type(event as u8).with(Self::QUEUE_NUMBER, srqn),
            Event::PortChange(port, event) => of_type(PORT_CHANGE)
                .with(Self::PORT, port)
                .with(Self::SUB_TYPE, event as u8),
            _ => return None,
        })
    }

    /// Decodes the EQE, if it is of a known type.
    #[inline]
    pub fn decode(&self) -> Option<Event> {
        let number = self.get(Self::QUEUE_NUMBER);
        Some(match self.get(Self::TYPE) {
            COMP => Event::Comp(number),
            CQ_ERROR => Event::CqError(self.get(Self::CQ_ERR_CQN), self.get(Self::CQ_ERR_SYNDROME)),
            PORT_CHANGE => Event::PortChange(
                self.get(Self::PORT),
                PortEvent::from_code(self.get(Self::SUB_TYPE))?,
            ),
            PORT_MODULE => Event::PortModule(
                self.get(Self::MODULE),
                self.get(Self::MODULE_STATUS),
                self.get(Self::MODULE_ERROR_TYPE),
            ),
            // On an adapter, the other bits for the chip have no meaning.
            TEMP_WARN => Event::TempWarn(
                self.get(Self::CHIP_SENSORS) & 1 != 0,
                self.get(Self::MODULE_SENSORS),
            ),
            DCT_DRAINED => Event::DctDrained(number),
            CMD => Event::Cmd(self.get(Self::CMD_VECTOR)),
            PAGE_REQUEST => {
                Event::PageRequest(self.get(Self::FUNC_ID), self.get(Self::NUM_PAGES) as i32)
            }
            code => match SrqEvent::from_code(code) {
                Some(event) => Event::Srq(number, event),
                // RQs, SQs and DCTs raise the same events, and have numbers of their own.
                None if self.get(Self::QUEUE_TYPE) != 0 => return None,
                None => Event::Qp(number, QpEvent::from_code(code)?),
            },
        })
    }
}
