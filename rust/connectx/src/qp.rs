// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The states of a queue pair, and the commands that move between them.

use crate::ifc::Opcode;

/// `pm_state`: ready to migrate.
pub const ARMED: u8 = 0;
/// `pm_state`: waiting for the peer to be ready to migrate.
pub const REARM: u8 = 1;
/// `pm_state`: there is no alternate path.
pub const MIGRATED: u8 = 3;

/// `rq_type`: the QP has a receive ring.
pub const RECEIVE_OWN: u8 = 0;
/// `rq_type`: it receives through a shared queue.
pub const RECEIVE_SHARED: u8 = 1;
/// `rq_type`: it receives nothing.
pub const RECEIVE_NONE: u8 = 3;

/// Ask for an acknowledgement every 2^8 packets of a long message.
pub const LOG_ACK_FREQUENCY: u8 = 8;

/// A transport service, as the context's `st` encodes it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Service {
    Rc = 0,
    Uc = 1,
    Ud = 2,
    Xrc = 3,
    Qp0 = 7,
    Qp1 = 8,
    /// Only changes memory keys.
    Umr = 0xc,
}

impl Service {
    /// Whether each request names its destination.
    #[inline]
    pub fn is_datagram(self) -> bool {
        matches!(self, Self::Ud | Self::Qp0 | Self::Qp1)
    }
}

/// The state of a queue pair.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum State {
    Reset,
    Init,
    Rtr,
    Rts,
    SqError,
    SqDrained,
    Error,
}

impl State {
    /// Decodes the context's `state`.
    pub fn from_code(code: u8) -> Option<Self> {
        Some(match code {
            0 => Self::Reset,
            1 => Self::Init,
            2 => Self::Rtr,
            3 => Self::Rts,
            4 => Self::SqError,
            // 7 means that it is still draining.
            5 | 7 => Self::SqDrained,
            6 => Self::Error,
            _ => return None,
        })
    }
}

/// Bits of `opt_param_mask`: the fields that a transition takes only when told to.
#[allow(missing_docs)]
pub mod optional {
    pub const ALT_PATH: u32 = 1 << 0;
    pub const READ: u32 = 1 << 1;
    pub const ATOMIC: u32 = 1 << 2;
    pub const WRITE: u32 = 1 << 3;
    pub const PKEY_INDEX: u32 = 1 << 4;
    pub const QKEY: u32 = 1 << 5;
    pub const RNR_TIMER: u32 = 1 << 6;
    pub const MIGRATION: u32 = 1 << 10;
    pub const PORT: u32 = 1 << 16;
    pub const COUNTER_SET: u32 = 1 << 25;

    pub const ACCESS: u32 = READ | ATOMIC | WRITE;
}

/// A change of state that the card can make.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Transition {
    /// The command.
    pub opcode: Opcode,
    /// The [`optional`] fields that it accepts.
    pub optional: u32,
}

impl Transition {
    /// Looks up a transition. Draining the send queue is not offered.
    pub fn new(service: Service, from: State, to: State) -> Option<Self> {
        use {optional::*, State::*};

        let sending = ACCESS | QKEY | RNR_TIMER;
        let (opcode, by_transition) = match (from, to) {
            (_, Reset) => (Opcode::ToRstQp, 0),
            (_, Error) => (Opcode::ToErrQp, 0),
            (Reset, Init) => (Opcode::RstToInitQp, 0),
            (Init, Init) => (Opcode::InitToInitQp, ACCESS | QKEY | PKEY_INDEX | PORT),
            (Init, Rtr) => (Opcode::InitToRtrQp, ACCESS | QKEY | PKEY_INDEX | ALT_PATH),
            (Rtr, Rts) => (Opcode::RtrToRtsQp, sending | ALT_PATH | MIGRATION),
            (Rts, Rts) => (Opcode::RtsToRtsQp, sending | ALT_PATH | MIGRATION),
            (SqError, Rts) => (Opcode::SqerrToRtsQp, sending),
            (SqDrained, Rts) => (Opcode::SqdRtsQp, sending),
            _ => return None,
        };
        let connected = PKEY_INDEX | PORT | ALT_PATH | MIGRATION;
        let by_service = match service {
            Service::Rc | Service::Xrc => connected | ACCESS | RNR_TIMER,
            Service::Uc => connected | WRITE,
            Service::Ud => PKEY_INDEX | PORT | QKEY,
            Service::Qp0 | Service::Qp1 | Service::Umr => 0,
        };
        Some(Self {
            opcode,
            optional: by_transition & by_service,
        })
    }

    /// Whether the command carries a context.
    pub fn has_context(self) -> bool {
        !matches!(self.opcode, Opcode::ToRstQp | Opcode::ToErrQp)
    }
}
