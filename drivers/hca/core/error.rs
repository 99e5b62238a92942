// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Why a command failed.

use connectx::cmd::status;
use kernel::{alloc::AllocError, prelude::*};

/// Why a command failed. `?` turns it into an errno.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum CommandError {
    /// It was never sent.
    NotSent(Error),
    /// The card found fault with the descriptor or a mailbox.
    NotDelivered(u8),
    /// The firmware refused it.
    Refused { status: u8, syndrome: u32 },
    /// It was sent, and then time ran out, or the card died. It may yet take effect.
    Unanswered { error: Error, serial: u32 },
}

impl CommandError {
    /// Tells whether the card may use the memory that the command named.
    pub(crate) fn may_take_effect(&self) -> bool {
        matches!(self, Self::Unanswered { .. })
    }

    /// Tells whether the firmware has run out of something.
    pub(super) fn is_exhaustion(&self) -> bool {
        matches!(
            self,
            Self::Refused {
                status: status::LIM_ERR | status::NO_RES_ERR,
                ..
            }
        )
    }
}

impl kernel::fmt::Display for CommandError {
    fn fmt(&self, f: &mut kernel::fmt::Formatter<'_>) -> kernel::fmt::Result {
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

impl From<Error> for CommandError {
    fn from(error: Error) -> Self {
        Self::NotSent(error)
    }
}

impl From<AllocError> for CommandError {
    fn from(_: AllocError) -> Self {
        Self::NotSent(ENOMEM)
    }
}

impl From<CommandError> for Error {
    #[cold]
    #[inline(never)]
    fn from(error: CommandError) -> Self {
        match error {
            CommandError::NotSent(error) | CommandError::Unanswered { error, .. } => error,
            CommandError::NotDelivered(_) => EIO,
            CommandError::Refused { status, .. } => match status {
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
