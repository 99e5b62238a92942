// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The states of a QP, and the commands that move between them.

use crate::ifc::Opcode;

/// `pm_state`: ready to migrate.
pub const PM_ARMED: u8 = 0;
/// `pm_state`: waiting for the peer to be ready to migrate.
pub const PM_REARM: u8 = 1;
/// `pm_state`: there is no alternate path.
pub const PM_MIGRATED: u8 = 3;

/// `rq_type`: the QP has an RQ.
pub const NON_ZERO_RQ: u8 = 0;
/// `rq_type`: it receives through an SRQ.
pub const SRQ_RQ: u8 = 1;
/// `rq_type`: it receives nothing.
pub const ZERO_LEN_RQ: u8 = 3;

/// Ask for an ACK every 2^8 packets of a long message.
pub const LOG_ACK_REQ_FREQ: u8 = 8;

/// A transport service, as the QP context's `st` encodes it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum ServiceType {
    Rc = 0,
    Uc = 1,
    Ud = 2,
    Xrc = 3,
    /// The initiator of the dynamically connected transport.
    Dci = 5,
    Qp0 = 7,
    Qp1 = 8,
    /// Takes only UMR WQEs.
    RegUmr = 0xc,
}

impl ServiceType {
    /// Whether each send WQE has an AV.
    #[inline]
    pub fn is_datagram(self) -> bool {
        matches!(self, Self::Ud | Self::Qp0 | Self::Qp1)
    }
}

/// The state of a QP, as its context has it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum QpcState {
    Rst,
    Init,
    Rtr,
    Rts,
    Sqer,
    Sqd,
    Err,
}

impl QpcState {
    /// Decodes the context's `state`.
    pub fn from_code(code: u8) -> Option<Self> {
        Some(match code {
            0 => Self::Rst,
            1 => Self::Init,
            2 => Self::Rtr,
            3 => Self::Rts,
            4 => Self::Sqer,
            // 7 means that it is still draining.
            5 | 7 => Self::Sqd,
            6 => Self::Err,
            _ => return None,
        })
    }
}

/// Bits of `opt_param_mask`: the fields that a transition takes only when told to.
#[allow(missing_docs)]
pub mod optpar {
    pub const ALT_ADDR_PATH: u32 = 1 << 0;
    pub const RRE: u32 = 1 << 1;
    pub const RAE: u32 = 1 << 2;
    pub const RWE: u32 = 1 << 3;
    pub const PKEY_INDEX: u32 = 1 << 4;
    pub const Q_KEY: u32 = 1 << 5;
    pub const RNR_TIMEOUT: u32 = 1 << 6;
    pub const PM_STATE: u32 = 1 << 10;
    /// Only in `INIT2INIT_QP`.
    pub const DRAIN_SIGERR: u32 = 1 << 11;
    pub const PRI_PORT: u32 = 1 << 16;
    pub const COUNTER_SET_ID: u32 = 1 << 25;

    pub const ACCESS: u32 = RRE | RAE | RWE;
}

/// A change of state that the card can make.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Transition {
    /// The command.
    pub opcode: Opcode,
    /// The [`optpar`] fields that it accepts.
    pub optpar: u32,
}

impl Transition {
    /// Looks up a transition. RTS to SQD is not offered.
    pub fn new(st: ServiceType, from: QpcState, to: QpcState) -> Option<Self> {
        use {optpar::*, QpcState::*};

        let sending = ACCESS | Q_KEY | RNR_TIMEOUT;
        let (opcode, by_transition) = match (from, to) {
            (_, Rst) => (Opcode::ToRstQp, 0),
            (_, Err) => (Opcode::ToErrQp, 0),
            (Rst, Init) => (Opcode::Rst2InitQp, 0),
            (Init, Init) => (Opcode::Init2InitQp, ACCESS | Q_KEY | PKEY_INDEX | PRI_PORT),
            (Init, Rtr) => (
                Opcode::Init2RtrQp,
                ACCESS | Q_KEY | PKEY_INDEX | ALT_ADDR_PATH,
            ),
            (Rtr, Rts) => (Opcode::Rtr2RtsQp, sending | ALT_ADDR_PATH | PM_STATE),
            (Rts, Rts) => (Opcode::Rts2RtsQp, sending | ALT_ADDR_PATH | PM_STATE),
            (Sqer, Rts) => (Opcode::Sqerr2RtsQp, sending),
            (Sqd, Rts) => (Opcode::SqdRtsQp, sending),
            _ => return None,
        };
        let connected = PKEY_INDEX | PRI_PORT | ALT_ADDR_PATH | PM_STATE;
        let by_st = match st {
            ServiceType::Rc | ServiceType::Xrc => connected | ACCESS | RNR_TIMEOUT,
            ServiceType::Uc => connected | RWE,
            ServiceType::Ud => PKEY_INDEX | PRI_PORT | Q_KEY,
            ServiceType::Dci | ServiceType::Qp0 | ServiceType::Qp1 | ServiceType::RegUmr => 0,
        };
        Some(Self {
            opcode,
            optpar: by_transition & by_st,
        })
    }

    /// Whether the command carries a QP context.
    pub fn has_context(self) -> bool {
        !matches!(self.opcode, Opcode::ToRstQp | Opcode::ToErrQp)
    }
}
