// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! How a command fails.

use connectx::Layout;

/// The status byte of a failed command.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Code {
    Internal = 0x01,
    Opcode = 0x02,
    Parameter = 0x03,
    SystemState = 0x04,
    Resource = 0x05,
    Limit = 0x08,
    ResourceState = 0x09,
    QpState = 0x10,
    BadPacket = 0x30,
    InputLength = 0x50,
    OutputLength = 0x51,
}

#[derive(Debug)]
pub struct Refusal {
    pub code: Code,
    pub reason: String,
    pub is_violation: bool,
}

impl Refusal {
    /// A refusal that only a faulty driver meets.
    pub fn new(code: Code, reason: impl Into<String>) -> Self {
        Self {
            code,
            reason: reason.into(),
            is_violation: true,
        }
    }

    /// A refusal that a correct driver can meet, through a race or on behalf of its user.
    pub fn benign(code: Code, reason: impl Into<String>) -> Self {
        Self {
            is_violation: false,
            ..Self::new(code, reason)
        }
    }
}

/// The output of a command, from its first byte. Whatever it leaves out is zero.
pub type Reply = Result<Vec<u8>, Refusal>;

pub fn reply(layout: impl Layout) -> Reply {
    Ok(layout.as_bytes().to_vec())
}

pub fn done() -> Reply {
    Ok(Vec::new())
}

/// Splits input into a layout and what follows it.
pub fn parse<L: Layout>(input: &[u8]) -> Result<(L, &[u8]), Refusal> {
    let layout = L::from_prefix(input).ok_or_else(|| {
        let reason = format!(
            "{} bytes of input where {} are needed",
            input.len(),
            L::SIZE
        );
        Refusal::new(Code::InputLength, reason)
    })?;
    Ok((layout, &input[L::SIZE..]))
}

/// Refuses the command, as a violation with a bad parameter, unless the condition holds.
macro_rules! require {
    ($condition:expr, $($reason:tt)*) => {
        let holds: bool = $condition;
        if !holds {
            use $crate::card::refusal::{Code, Refusal};
            return Err(Refusal::new(Code::Parameter, format!($($reason)*)));
        }
    };
}
pub(crate) use require;
