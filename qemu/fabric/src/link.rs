// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Widths and speeds, and what the two ends of a cable agree on.

use std::fmt;
use std::str::FromStr;

/// The code of the largest MTU. Code 1 means 256 bytes.
pub const MTU_4096: u8 = 5;
/// The entries in each of a port's two VL arbitration tables.
pub(crate) const ARBITRATION_ENTRIES: usize = 8;
/// The most data VLs that a port has.
pub const MAX_DATA_VLS: usize = 8;
/// PortInfo's codes for VL0 to VL3, and for VL0 to VL7.
const ADAPTER_VL_CAP: u8 = 3;
const SWITCH_VL_CAP: u8 = 4;

/// The speed of one wire pair. Its value is its bit in a mask of speeds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Speed {
    Sdr = 0x01,
    Ddr = 0x02,
    Qdr = 0x04,
    Fdr10 = 0x08,
    Fdr = 0x10,
    Edr = 0x20,
    Hdr = 0x40,
    Ndr = 0x80,
}

impl Speed {
    const ALL: [Self; 8] = {
        use Speed::*;
        [Sdr, Ddr, Qdr, Fdr10, Fdr, Edr, Hdr, Ndr]
    };

    /// The fastest in a mask.
    pub fn best(mask: u8) -> Option<Self> {
        Some(Self::ALL[mask.checked_ilog2()? as usize])
    }

    fn megabits(self) -> u32 {
        const RATES: [u32; 8] = [2500, 5000, 10_000, 10_000, 14_000, 25_000, 50_000, 100_000];
        RATES[(self as u8).ilog2() as usize]
    }

    fn name(self) -> String {
        format!("{self:?}").to_uppercase()
    }
}

/// The wire pairs of a link. Its value is their number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Width {
    X1 = 1,
    X2 = 2,
    X4 = 4,
    X8 = 8,
    X12 = 12,
}

impl Width {
    pub const ALL: [Self; 5] = [Self::X1, Self::X2, Self::X4, Self::X8, Self::X12];

    /// Its bit in PortInfo's masks.
    pub fn bit(self) -> u8 {
        match self {
            Self::X1 => 0x01,
            Self::X4 => 0x02,
            Self::X8 => 0x04,
            Self::X12 => 0x08,
            Self::X2 => 0x10,
        }
    }

    pub(crate) fn best(mask: u8) -> Option<Self> {
        Self::ALL.into_iter().rfind(|width| mask & width.bit() != 0)
    }
}

/// A width and a speed, written as in `4xEDR`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rate {
    pub width: Width,
    pub speed: Speed,
}

impl Rate {
    pub const fn x4(speed: Speed) -> Self {
        Self {
            width: Width::X4,
            speed,
        }
    }

    /// Megabits a second, as `ibstat` and path records count them: line coding is not taken off.
    pub fn megabits(self) -> u32 {
        self.width as u32 * self.speed.megabits()
    }
}

impl fmt::Display for Rate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}x{}", self.width as u8, self.speed.name())
    }
}

impl FromStr for Rate {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parsed = text.split_once(['x', 'X']).and_then(|(width, speed)| {
            let width = width.parse::<u8>().ok()?;
            Some(Self {
                width: Width::ALL.into_iter().find(|&known| known as u8 == width)?,
                speed: Speed::ALL
                    .into_iter()
                    .find(|known| known.name().eq_ignore_ascii_case(speed))?,
            })
        });
        parsed.ok_or(
            "a rate is 1x, 2x, 4x, 8x or 12x and then SDR, DDR, QDR, FDR10, FDR, EDR, HDR or NDR",
        )
    }
}

/// The widths and speeds that a port has, or may use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rates {
    /// Of [`Width::bit`].
    pub widths: u8,
    /// Of [`Speed`].
    pub speeds: u8,
}

impl Rates {
    /// `rate`, and all that such a port can fall back to. The width 2x came with HDR.
    pub fn up_to(rate: Rate) -> Self {
        let has_2x = rate.speed >= Speed::Hdr || rate.width == Width::X2;
        let widths = Width::ALL.into_iter();
        let widths = widths.filter(|&width| width <= rate.width && (has_2x || width != Width::X2));
        Self {
            widths: widths.map(Width::bit).sum(),
            speeds: rate.speed as u8 | (rate.speed as u8 - 1),
        }
    }

    /// The rate that a link trains to, if its ends have one in common.
    pub(crate) fn agree(self, other: Self) -> Option<Rate> {
        Some(Rate {
            width: Width::best(self.widths & other.widths)?,
            speed: Speed::best(self.speeds & other.speeds)?,
        })
    }
}

/// What a port's hardware can do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Abilities {
    pub rates: Rates,
    /// In PortInfo's codes, as is `vls`.
    pub mtu: u8,
    pub vls: u8,
}

impl Abilities {
    pub fn adapter(rate: Rate) -> Self {
        Self {
            rates: Rates::up_to(rate),
            mtu: MTU_4096,
            vls: ADAPTER_VL_CAP,
        }
    }

    pub fn switch(rate: Rate) -> Self {
        Self {
            vls: SWITCH_VL_CAP,
            ..Self::adapter(rate)
        }
    }
}

/// The number of data VLs for PortInfo's code.
pub fn vl_count(code: u8) -> u8 {
    15.min(1 << (code.clamp(1, 5) - 1))
}
