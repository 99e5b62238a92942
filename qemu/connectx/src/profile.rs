// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! What kind of card a card is: its identity, its capabilities and its habits.

pub(crate) mod caps;
pub(crate) mod net_caps;
mod report;

use std::ops::Range;
use std::str::FromStr;

use connectx::ifc::{AtomicCaps, GeneralCaps};
use connectx::Layout;
use ib_fabric::{AdapterConfig, Agents, Identity};

/// The rate of the free-running clock.
pub const CLOCK_KHZ: u32 = 156_250;
/// BAR 0 of a physical function has 2 to this power bytes.
pub const LOG_BAR_SIZE: u8 = 25;
/// On a card that has device memory, it appears in the last MiB of BAR 0.
pub const MEMIC_WINDOW: Range<u64> = (1 << LOG_BAR_SIZE) - (1 << 20)..1 << LOG_BAR_SIZE;
/// How many bytes of device memory there are.
pub const MEMIC_SIZE: u64 = 128 << 10;
/// The most that any profile has.
pub const MSIX_VECTORS: u16 = 64;

/// How many virtual functions `cx6-host` has.
pub const TOTAL_VFS: u8 = 2;
const NAMES: &str =
    "cx4, cx5, cx6, cx6-dual, cx6-host, cx6-vf, cx6-eth, cx6-nic, cx7, cx8, minimal, small, \
    everything, slow, one-vector, uncombined, stuck-umr, ethernet and report:FILE";

/// A link speed, as its bit in the PTYS register.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PtysSpeed {
    Edr = 0x20,
    Hdr = 0x40,
    Ndr = 0x80,
    /// Only that register knows it. To the subnet manager the link is NDR.
    Xdr = 0x100,
}

/// Which PCI function of its card this is. The model takes each function for a card of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Function {
    Only,
    First,
    /// It shares the firmware of the model's card with this number.
    SecondOf(usize),
    /// It can make [`TOTAL_VFS`] virtual functions.
    Host,
    /// A virtual function of the model's card with this number.
    VfOf(usize),
}

#[derive(Clone, Copy, Debug)]
pub struct Profile {
    /// The 4 of ConnectX-4.
    pub generation: u8,
    pub device_id: u16,
    /// Major, minor and subminor.
    pub firmware: [u32; 3],
    pub speed: PtysSpeed,
    pub caps: GeneralCaps,
    pub atomic_caps: AtomicCaps,
    /// The pages that the firmware wants before its capabilities are set, and before `INIT_HCA`.
    pub startup_pages: (usize, usize),
    pub vectors: u16,
    pub agents: Agents,
    /// Whether a doorbell makes the card fetch all that the doorbell record shows, which can be
    /// more than was rung for. Silicon may do either.
    pub fetches_early: bool,
    /// The firmware takes seconds to start, and milliseconds for a command.
    pub is_slow: bool,
    /// Configuration space has product data (VPD) and the vendor's capability.
    pub has_vendor_data: bool,
    /// Whether a BlueFlame copy counts as arriving in one piece. If not, the card reads the SQ.
    pub gets_combined_writes: bool,
    /// The UMR QP never hears its doorbell.
    pub has_stuck_umr: bool,
    /// A virtual function: it cannot use QP0, and its packets need a GRH.
    pub is_vf: bool,
    pub function: Function,
}

impl Profile {
    /// As near to a ConnectX-4 as the stock driver can run on this model.
    pub fn cx4() -> Self {
        Self {
            generation: 4,
            device_id: 0x1013,
            firmware: [12, 21, 2010],
            speed: PtysSpeed::Edr,
            caps: caps::cx4(),
            atomic_caps: caps::atomic(),
            startup_pages: (6, 2048),
            vectors: MSIX_VECTORS,
            agents: Agents::Firmware,
            fetches_early: false,
            is_slow: false,
            has_vendor_data: false,
            gets_combined_writes: true,
            has_stuck_umr: false,
            is_vf: false,
            function: Function::Only,
        }
    }

    /// The least that the stock driver accepts.
    pub fn minimal() -> Self {
        Self {
            caps: caps::minimal(),
            startup_pages: (2, 8),
            agents: Agents::Host,
            fetches_early: true,
            ..Self::cx4()
        }
    }

    fn later(generation: u8, device_id: u16, firmware: [u32; 3], speed: PtysSpeed) -> Self {
        Self {
            generation,
            device_id,
            firmware,
            speed,
            caps: caps::later(),
            atomic_caps: caps::masked_atomic(),
            ..Self::cx4()
        }
    }

    /// BAR 0 has 2 to this power bytes.
    pub fn log_bar_size(&self) -> u8 {
        match self.is_vf {
            true => 20 + self.caps.get(GeneralCaps::UAR_SZ),
            false => LOG_BAR_SIZE,
        }
    }

    /// The card as the fabric knows it.
    pub fn adapter(&self, guid: u64) -> AdapterConfig {
        let mut identity = Identity {
            device_id: self.device_id,
            ..Identity::connectx4(guid)
        };
        let name = format!("MT{} ConnectX{}", self.device_id, self.generation);
        identity.description[..name.len()].copy_from_slice(name.as_bytes());
        AdapterConfig {
            identity,
            agents: self.agents,
        }
    }
}

impl FromStr for Profile {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        if let Some(path) = name.strip_prefix("report:") {
            let json = std::fs::read_to_string(path).map_err(|error| error.to_string());
            return json.and_then(|json| report::parse(&json));
        }
        if let Some((kind @ ("cx6-dual" | "cx6-vf"), first)) = name.split_once(':') {
            let first = first
                .parse()
                .map_err(|_| format!("{kind}:N takes the number of a card"))?;
            let profile: Self = kind.parse()?;
            let function = match profile.is_vf {
                true => Function::VfOf(first),
                false => Function::SecondOf(first),
            };
            return Ok(Self {
                function,
                ..profile
            });
        }
        let cx4 = Self::cx4();
        Ok(match name {
            "cx4" => cx4,
            "minimal" => Self::minimal(),
            "everything" => Self {
                caps: caps::everything(),
                atomic_caps: caps::masked_atomic(),
                startup_pages: (18, 12_000),
                has_vendor_data: true,
                ..cx4
            },
            "small" => Self {
                caps: caps::small(),
                startup_pages: (2, 8),
                ..cx4
            },
            "ethernet" => Self {
                caps: caps::ethernet(),
                ..cx4
            },
            "slow" => Self {
                is_slow: true,
                ..cx4
            },
            "uncombined" => Self {
                gets_combined_writes: false,
                ..cx4
            },
            "stuck-umr" => Self {
                has_stuck_umr: true,
                ..cx4
            },
            "one-vector" => Self { vectors: 1, ..cx4 },
            "cx5" => Self::later(5, 0x1017, [16, 35, 2000], PtysSpeed::Edr),
            "cx6" => Self {
                caps: caps::cx6(),
                ..Self::later(6, 0x101b, [20, 39, 1002], PtysSpeed::Hdr)
            },
            "cx6-dual" => Self {
                function: Function::First,
                has_vendor_data: true,
                .."cx6".parse()?
            },
            "cx6-host" => Self {
                caps: caps::cx6().with(GeneralCaps::VPORT_GROUP_MANAGER, true),
                function: Function::Host,
                .."cx6".parse()?
            },
            "cx6-vf" => Self {
                caps: caps::cx6_vf(),
                is_vf: true,
                vectors: 12,
                ..Self::later(6, 0x101c, [20, 39, 1002], PtysSpeed::Hdr)
            },
            "cx6-eth" => Self {
                caps: net_caps::in_ethernet_mode(caps::cx6()).with(GeneralCaps::ROCE, true),
                ..Self::later(6, 0x101d, [22, 39, 1002], PtysSpeed::Hdr)
            },
            "cx6-nic" => Self {
                caps: net_caps::in_ethernet_mode(caps::cx6()),
                ..Self::later(6, 0x101b, [20, 39, 1002], PtysSpeed::Hdr)
            },
            "cx7" => Self {
                caps: caps::cx7(),
                ..Self::later(7, 0x1021, [28, 39, 1002], PtysSpeed::Ndr)
            },
            "cx8" => Self {
                caps: caps::cx7(),
                ..Self::later(8, 0x1023, [40, 44, 1036], PtysSpeed::Xdr)
            },
            _ => return Err(format!("the profiles are {NAMES}")),
        })
    }
}
