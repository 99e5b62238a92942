// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The command line's names for the model's faults.

use std::time::Duration;

use clap::{value_parser, Subcommand};
use connectx_model::control::{opcode_named, Fault};

#[derive(Subcommand)]
pub enum FaultKind {
    /// No firmware command completes, from now or from the NTH on
    CmdHang {
        #[arg(value_parser = value_parser!(u32).range(1..))]
        nth: Option<u32>,
    },
    /// The NTH command from now fails
    CmdFail {
        #[arg(value_parser = value_parser!(u32).range(1..))]
        nth: u32,
        /// How many fail in a row
        #[arg(long, default_value_t = 1, value_parser = value_parser!(u32).range(1..))]
        times: u32,
    },
    /// The next command takes this long
    CmdLate {
        #[arg(value_parser = seconds)]
        seconds: Duration,
    },
    /// Every command takes this much longer
    CmdDelay { microseconds: u32 },
    /// Aims cmd-hang NTH, cmd-fail and cmd-late at one kind of command, such as DESTROY_MKEY
    CmdOnly {
        #[arg(value_parser = opcode_named)]
        opcode: u16,
    },
    /// Every UMR takes this long
    UmrDelay { microseconds: u32 },
    /// The next COUNT interrupts are not raised
    LoseInterrupts { count: u32 },
    /// The health counter stands still, and all else works
    Stall,
    /// The firmware, its queues and its health counter stop without a word
    Freeze,
    /// EQEs, CQEs and returned pages are wrong, or come twice
    Garble {
        #[arg(value_parser = value_parser!(u8).range(0..=100))]
        percent: u8,
    },
    /// The firmware stops and asks for a reset
    Fatal,
    /// The card stops answering on the bus
    PciRemove,
    /// The cable loses packets
    Drop {
        #[arg(value_parser = value_parser!(u8).range(0..=100))]
        percent: u8,
    },
    /// The cable damages packets
    Corrupt {
        #[arg(value_parser = value_parser!(u8).range(0..=100))]
        percent: u8,
    },
    /// The chip has this temperature, and from 105 on the card warns
    Temperature {
        #[arg(allow_negative_numbers = true)]
        celsius: i16,
    },
    /// The card reports once that its cable is damaged
    BadCable,
    /// An Ethernet port receives one frame that is too short
    Runt,
    /// The host gives a virtual function another GUID
    Guid {
        #[arg(value_parser = guid)]
        hexadecimal: u64,
    },
    /// Ends all faults
    Clear,
}

fn seconds(text: &str) -> anyhow::Result<Duration> {
    Ok(Duration::try_from_secs_f64(text.parse()?)?)
}

fn guid(text: &str) -> anyhow::Result<u64> {
    let digits = text.trim_start_matches("0x").replace(':', "");
    Ok(u64::from_str_radix(&digits, 16)?)
}

impl From<FaultKind> for Fault {
    fn from(kind: FaultKind) -> Self {
        match kind {
            FaultKind::CmdHang { nth } => nth.map_or(Self::CmdHang, Self::CmdHangAt),
            FaultKind::CmdFail { nth, times } => Self::CmdFailTimes(nth, times),
            FaultKind::CmdLate { seconds } => Self::CmdLate(seconds.as_secs_f64()),
            FaultKind::CmdDelay { microseconds } => Self::CmdDelay(microseconds),
            FaultKind::UmrDelay { microseconds } => Self::UmrDelay(microseconds),
            FaultKind::CmdOnly { opcode } => Self::CmdOnly(opcode),
            FaultKind::LoseInterrupts { count } => Self::LoseInterrupts(count),
            FaultKind::Stall => Self::Stall,
            FaultKind::Freeze => Self::Freeze,
            FaultKind::Garble { percent } => Self::Garble(percent),
            FaultKind::Fatal => Self::Fatal,
            FaultKind::PciRemove => Self::PciRemove,
            FaultKind::Drop { percent } => Self::Drop(percent),
            FaultKind::Corrupt { percent } => Self::Corrupt(percent),
            FaultKind::Temperature { celsius } => Self::Temperature(celsius),
            FaultKind::BadCable => Self::BadCable,
            FaultKind::Runt => Self::Runt,
            FaultKind::Guid { hexadecimal } => Self::Guid(hexadecimal),
            FaultKind::Clear => Self::Clear,
        }
    }
}
