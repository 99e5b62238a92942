// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! What the handler of a firmware command gets, and how it answers or refuses.

use connectx::ifc::{CreateOut, Opcode};
use connectx::Layout;
use ib_fabric::Fabric;

use super::Card;

/// A command that has reached the firmware.
pub struct Cmd<'a> {
    pub opcode: Opcode,
    pub input: &'a [u8],
    /// The object that the command names, if it names one in the usual place.
    pub number: u32,
    pub fabric: &'a mut Fabric,
}

/// The commands of one kind of object, each with its handler.
pub type Commands = &'static [(Opcode, Handler)];

pub type Handler = fn(&mut Card, Cmd<'_>) -> CmdResult;

/// The status byte of a failed command.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CmdStatus {
    IntErr = 0x01,
    BadOp = 0x02,
    BadParam = 0x03,
    BadSysState = 0x04,
    BadRes = 0x05,
    LimErr = 0x08,
    BadResState = 0x09,
    NoRes = 0x0f,
    BadQpState = 0x10,
    BadPkt = 0x30,
    BadInputLen = 0x50,
    BadOutputLen = 0x51,
}

#[derive(Debug)]
pub struct CmdError {
    pub code: CmdStatus,
    pub reason: String,
    pub is_violation: bool,
}

impl CmdError {
    /// A refusal that only a faulty driver meets.
    pub fn new(code: CmdStatus, reason: impl Into<String>) -> Self {
        Self {
            code,
            reason: reason.into(),
            is_violation: true,
        }
    }

    /// A refusal that a correct driver can meet, through a race or on behalf of its user.
    pub fn benign(code: CmdStatus, reason: impl Into<String>) -> Self {
        Self {
            is_violation: false,
            ..Self::new(code, reason)
        }
    }
}

/// The output of a command, from its first byte. Whatever it leaves out is zero.
pub type CmdResult = Result<Vec<u8>, CmdError>;

pub fn reply(layout: impl Layout) -> CmdResult {
    Ok(layout.as_bytes().to_vec())
}

pub fn done() -> CmdResult {
    Ok(Vec::new())
}

/// The reply of a command that has made an object.
pub fn created(number: u32) -> CmdResult {
    reply(CreateOut::ZERO.with(CreateOut::NUMBER, number))
}

/// Splits input into a layout and what follows it.
pub fn parse<L: Layout>(input: &[u8]) -> Result<(L, &[u8]), CmdError> {
    let layout = L::from_prefix(input).ok_or_else(|| {
        let reason = format!(
            "{} bytes of input where {} are needed",
            input.len(),
            L::SIZE
        );
        CmdError::new(CmdStatus::BadInputLen, reason)
    })?;
    Ok((layout, &input[L::SIZE..]))
}

/// Refuses the command, as a violation with a bad parameter, unless the condition holds.
macro_rules! require {
    ($condition:expr, $($reason:tt)*) => {
        let holds: bool = $condition;
        if !holds {
            use $crate::card::cmd::{CmdStatus, CmdError};
            return Err(CmdError::new(CmdStatus::BadParam, format!($($reason)*)));
        }
    };
}
pub(crate) use require;
