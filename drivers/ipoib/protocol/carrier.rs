// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Why an interface has no carrier.

use core::fmt;

/// What a port or a group can carry.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Capacity {
    /// In Mb/s, if known.
    pub rate: Option<u32>,
    /// In bytes.
    pub mtu: u32,
}

/// The reason for no carrier. Its text starts with a keyword and a colon.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum NoCarrier {
    Down,
    Joining,
    Resetting,
    Cable,
    PortDisabled,
    PortNotConfigured,
    SmSilent,
    PartitionAbsent { pkey: u16 },
    GidAbsent,
    GroupAbsent { pkey: u16 },
    RateTooLow { group: u32, port: u32 },
    MtuTooLow { group: u32, port: u32 },
    Refused,
    Failed { errno: i32 },
}

impl NoCarrier {
    /// Explains a refused join of the broadcast group, from what the SA says of it.
    pub fn for_refusal(pkey: u16, port: Capacity, group: Option<Capacity>) -> Self {
        let Some(group) = group else {
            return Self::GroupAbsent { pkey };
        };
        match (group.rate, port.rate) {
            // FDR's signalling rate is a little above its name.
            (Some(group), Some(port)) if u64::from(group) * 100 > u64::from(port) * 105 => {
                Self::RateTooLow { group, port }
            }
            _ if group.mtu > port.mtu => Self::MtuTooLow {
                group: group.mtu,
                port: port.mtu,
            },
            _ => Self::Refused,
        }
    }

    /// Tells whether an operator should hear of it.
    pub fn is_fault(self) -> bool {
        !matches!(self, Self::Down | Self::Joining | Self::Resetting)
    }
}

impl fmt::Display for NoCarrier {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Down => write!(out, "down: the interface is not up"),
            Self::Joining => write!(out, "joining: waiting to join the broadcast group"),
            Self::Resetting => write!(out, "resetting: waiting for the card to come back"),
            Self::Cable => write!(out, "cable: the port has no physical link"),
            Self::PortDisabled => write!(out, "cable: the port is disabled"),
            Self::PortNotConfigured => write!(
                out,
                "no subnet manager: the link is up, but the port is not active"
            ),
            Self::SmSilent => write!(
                out,
                "no subnet manager: the join of the broadcast group got no answer"
            ),
            Self::PartitionAbsent { pkey } => write!(
                out,
                "partition absent: P_Key {pkey:#06x} is not in the port's table"
            ),
            Self::GidAbsent => write!(
                out,
                "address absent: the GUID in the hardware address is not the port's"
            ),
            Self::GroupAbsent { pkey } => write!(
                out,
                "join refused: partition {pkey:#06x} has no broadcast group"
            ),
            Self::RateTooLow { group, port } => write!(
                out,
                "join refused: the group's rate is {group} Mb/s, and the port's {port}"
            ),
            Self::MtuTooLow { group, port } => write!(
                out,
                "join refused: the group's MTU is {group}, and the port's {port}"
            ),
            Self::Refused => write!(out, "join refused: see the subnet manager's log"),
            Self::Failed { errno } => write!(
                out,
                "device error: errno {}, trying again",
                errno.unsigned_abs()
            ),
        }
    }
}
