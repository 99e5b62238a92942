// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Why a command failed.

use connectx::{cmd::status, ifc::Opcode};
use kernel::{alloc::AllocError, fmt, prelude::*};

/// Why a command failed. `?` turns it into an errno.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum CmdError {
    /// It was never sent.
    NotSent(Error),
    /// The card found fault with the queue entry or a mailbox. This is the delivery status.
    NotDelivered(u8),
    /// The firmware refused it.
    Refused { status: u8, syndrome: u32 },
    /// It was sent, and then time ran out, or the card died. It may yet take effect.
    Unanswered { error: Error, serial: u32 },
}

impl CmdError {
    /// Tells whether the card may use the memory that the command named.
    pub(crate) fn may_take_effect(&self) -> bool {
        matches!(self, Self::Unanswered { .. })
    }

    /// Tells whether the firmware has run out of something.
    pub(crate) fn is_exhaustion(&self) -> bool {
        matches!(
            self,
            Self::Refused {
                status: status::LIM_ERR | status::NO_RES_ERR,
                ..
            }
        )
    }
}

impl fmt::Display for CmdError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NotSent(error) => write!(f, "was not sent: {error:?}"),
            Self::NotDelivered(status) => write!(f, "was not delivered: status {status:#x}"),
            Self::Refused { status, syndrome } => {
                write!(f, "was refused: status {status:#x}, syndrome {syndrome:#x}")
            }
            Self::Unanswered { error, .. } => write!(f, "got no answer: {error:?}"),
        }
    }
}

impl From<Error> for CmdError {
    fn from(error: Error) -> Self {
        Self::NotSent(error)
    }
}

impl From<AllocError> for CmdError {
    fn from(_: AllocError) -> Self {
        Self::NotSent(ENOMEM)
    }
}

impl From<CmdError> for Error {
    #[cold]
    #[inline(never)]
    fn from(error: CmdError) -> Self {
        match error {
            CmdError::NotSent(error) | CmdError::Unanswered { error, .. } => error,
            CmdError::NotDelivered(_) => EIO,
            CmdError::Refused { status, .. } => match status {
                status::BAD_OP_ERR
                | status::BAD_PARAM_ERR
                | status::BAD_RES_ERR
                | status::BAD_RES_STATE_ERR
                | status::IX_ERR
                | status::BAD_QP_STATE_ERR
                | status::BAD_PKT_ERR
                | status::BAD_SIZE_OUTS_CQES_ERR => EINVAL,
                status::RES_BUSY => EBUSY,
                status::NOT_READY | status::NO_RES_ERR => EAGAIN,
                status::LIM_ERR => ENOMEM,
                _ => EIO,
            },
        }
    }
}

/// An opcode, shown by its name.
pub(super) struct OpcodeName(pub(super) u16);

impl fmt::Display for OpcodeName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(Opcode::from_code(self.0).map_or("a command", Opcode::name))
    }
}
