// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The entries of event queues.

use crate::Layout;

crate::layouts! {
    /// An entry of an event queue. Which fields count depends on `TYPE`.
    Eqe[64] {
        TYPE: u8 = 0x08 + 8;
        SUBTYPE: u8 = 0x18 + 8;
        COMMAND_SLOTS: u32 = 0x100 + 32;
        FAILED_CQ: u32 = 0x108 + 24;
        PAGES_FUNCTION: u16 = 0x110 + 16;
        PAGES_COUNT: u32 = 0x120 + 32;
        PORT: u8 = 0x140 + 4;
        CQ_SYNDROME: u8 = 0x158 + 8;
        QUEUE_KIND: u8 = 0x1a0 + 8;
        NUMBER: u32 = 0x1c8 + 24;
        OWNER: bool = 0x1ff + 1;
    }
}

/// Defines an enum of the codes that the card uses.
macro_rules! codes {
    ($(#[$doc:meta])* $name:ident { $($(#[$each:meta])* $variant:ident = $code:literal,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[repr(u8)]
        pub enum $name {
            $($(#[$each])* $variant = $code,)*
        }

        impl $name {
            /// One bit for each code.
            pub const MASK: u64 = $(1 << $code)|*;

            #[inline]
            fn from_code(code: u8) -> Option<Self> {
                match code {
                    $($code => Some(Self::$variant),)*
                    _ => None,
                }
            }
        }
    };
}

codes! {
    /// What happened to a QP.
    QpEvent {
        /// It has moved to its alternate path.
        PathMigrated = 0x01,
        /// Its first packet has come, while it was only ready to receive.
        Established = 0x02,
        /// Its send queue has drained.
        SendQueueDrained = 0x03,
        /// It has failed in a way that no completion can report.
        Fatal = 0x05,
        /// It could not move to its alternate path.
        MigrationFailed = 0x07,
        /// Its peer has broken the protocol.
        InvalidRequest = 0x10,
        /// Its peer has tried an access that is not allowed.
        AccessError = 0x11,
        /// It will take no more receives from its SRQ.
        LastWqeReached = 0x13,
    }
}

codes! {
    /// What happened to an SRQ.
    SrqEvent {
        /// It has failed.
        Fatal = 0x12,
        /// It holds fewer receives than its limit.
        LimitReached = 0x14,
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
        LidChanged = 6,
        /// Its P_Key table has changed.
        PkeyChanged = 7,
        /// Its GUID table has changed.
        GuidChanged = 8,
        /// The subnet manager asks clients to register again.
        Reregister = 9,
    }
}

const COMPLETION: u8 = 0x00;
const CQ_ERROR: u8 = 0x04;
const PORT_CHANGE: u8 = 0x09;
const COMMANDS: u8 = 0x0a;
const PAGE_REQUEST: u8 = 0x0b;

/// The event mask of a queue for completions, which CQs choose by number.
pub const COMPLETION_MASK: u64 = 0;
/// The event mask of the queue for finished commands.
pub const COMMAND_MASK: u64 = 1 << COMMANDS;
/// The event mask of the queue for page requests.
pub const PAGE_MASK: u64 = 1 << PAGE_REQUEST;
/// The event mask of the queue for all else that [`Eqe::decode`] knows.
pub const ASYNC_MASK: u64 = QpEvent::MASK | SrqEvent::MASK | (1 << CQ_ERROR) | (1 << PORT_CHANGE);

/// A decoded entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    /// The armed CQ with this number has a completion.
    Completion(u32),
    /// The CQ with this number has failed, with this syndrome.
    CqError(u32, u8),
    /// Concerns the QP with this number.
    Qp(u32, QpEvent),
    /// Concerns the SRQ with this number.
    Srq(u32, SrqEvent),
    /// Concerns the port with this number.
    Port(u8, PortEvent),
    /// The commands in these slots have finished.
    Commands(u32),
    /// This function needs so many pages, or can spare them if the count is negative.
    Pages(u16, i32),
}

impl Eqe {
    /// The last byte of an entry that the card has never written.
    pub const UNUSED: u8 = 1;

    /// Tells from its last byte whether the card has written entry number `index`, counted from
    /// the first ever, of a queue with `1 << log_size` entries.
    #[inline]
    pub fn is_ready(last_byte: u8, index: u32, log_size: u8) -> bool {
        u32::from(last_byte) & 1 == (index >> log_size) & 1
    }

    /// Decodes the entry, if it is of a known kind.
    #[inline]
    pub fn decode(&self) -> Option<Event> {
        let number = self.get(Self::NUMBER);
        Some(match self.get(Self::TYPE) {
            COMPLETION => Event::Completion(number),
            CQ_ERROR => Event::CqError(self.get(Self::FAILED_CQ), self.get(Self::CQ_SYNDROME)),
            PORT_CHANGE => Event::Port(
                self.get(Self::PORT),
                PortEvent::from_code(self.get(Self::SUBTYPE))?,
            ),
            COMMANDS => Event::Commands(self.get(Self::COMMAND_SLOTS)),
            PAGE_REQUEST => Event::Pages(
                self.get(Self::PAGES_FUNCTION),
                self.get(Self::PAGES_COUNT) as i32,
            ),
            code => match SrqEvent::from_code(code) {
                Some(event) => Event::Srq(number, event),
                // Queues of other kinds raise the same events, and have numbers of their own.
                None if self.get(Self::QUEUE_KIND) != 0 => return None,
                None => Event::Qp(number, QpEvent::from_code(code)?),
            },
        })
    }
}
