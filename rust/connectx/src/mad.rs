// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The management datagrams (MADs) that the driver itself reads or answers.

use crate::{layout::Field, Layout};

/// Management classes.
#[allow(missing_docs)]
pub mod class {
    pub const SUBN_LID_ROUTED: u8 = 0x01;
    pub const PERF_MGMT: u8 = 0x04;
    pub const VENDOR_1: u8 = 0x09;
    pub const VENDOR_2: u8 = 0x0a;
    pub const CONG_MGMT: u8 = 0x21;
    pub const SUBN_DIRECTED_ROUTE: u8 = 0x81;
}

/// Methods.
#[allow(missing_docs)]
pub mod method {
    pub const GET: u8 = 0x01;
    pub const SET: u8 = 0x02;
    pub const TRAP: u8 = 0x05;
    pub const TRAP_REPRESS: u8 = 0x07;
    pub const GET_RESP: u8 = 0x81;
}

crate::layouts! {
    /// An SMP, or a MAD of the performance management class.
    Mad[256] {
        BASE_VERSION: u8 = 0x00 + 8;
        MGMT_CLASS: u8 = 0x08 + 8;
        CLASS_VERSION: u8 = 0x10 + 8;
        METHOD: u8 = 0x18 + 8;
        /// Set on the way back along a directed route.
        DIRECTION: bool = 0x20 + 1;
        STATUS: u16 = 0x21 + 15;
        ATTR_ID: u16 = 0x80 + 16;
        ATTR_MOD: u32 = 0xa0 + 32;
    }

    /// The node's name.
    NodeDescription[64] {}

    /// The node's identity.
    NodeInfo[40] {
        SYSTEM_IMAGE_GUID: u64 = 0x20 + 64;
        NODE_GUID: u64 = 0x60 + 64;
        PARTITION_CAP: u16 = 0xe0 + 16;
        VENDOR_ID: u32 = 0x128 + 24;
    }

    /// Eight GUIDs of a port.
    GuidInfo[64] {}

    /// 32 P_Keys of a port.
    PkeyTable[64] {}

    /// The state of a port.
    PortInfo[64] {
        GID_PREFIX: u64 = 0x40 + 64;
        LID: u16 = 0x80 + 16;
        SM_LID: u16 = 0x90 + 16;
        CAP_MASK: u32 = 0xa0 + 32;
        LINK_WIDTH_ACTIVE: u8 = 0xf8 + 8;
        PORT_STATE: u8 = 0x104 + 4;
        PORT_PHYS_STATE: u8 = 0x108 + 4;
        LMC: u8 = 0x115 + 3;
        LINK_SPEED_ACTIVE: u8 = 0x118 + 4;
        NEIGHBOR_MTU: u8 = 0x120 + 4;
        SM_SL: u8 = 0x124 + 4;
        VL_CAP: u8 = 0x128 + 4;
        INIT_TYPE_REPLY: u8 = 0x148 + 4;
        MTU_CAP: u8 = 0x14c + 4;
        PKEY_VIOLATIONS: u16 = 0x170 + 16;
        QKEY_VIOLATIONS: u16 = 0x180 + 16;
        GUID_CAP: u8 = 0x190 + 8;
        SUBNET_TIMEOUT: u8 = 0x19b + 5;
        CAP_MASK2: u16 = 0x1e0 + 16;
        LINK_SPEED_EXT_ACTIVE: u8 = 0x1f0 + 4;
    }

    /// The vendor's addition to [`PortInfo`].
    MlnxExtPortInfo[16] {
        FDR10: bool = 0x7f + 1;
    }

    /// What the PMA can do.
    ClassPortInfo[72] {
        BASE_VERSION: u8 = 0x00 + 8;
        CLASS_VERSION: u8 = 0x08 + 8;
        EXTENDED_WIDTH: bool = 0x16 + 1;
    }

    /// Error counters. The card's PPCNT register has them at the same offsets.
    PortCounters[44] {
        PORT: u8 = 0x08 + 8;
        ERRORS: [u8; 20] = 0x20 + 160;
        XMIT_WAIT: u32 = 0x140 + 32;
    }

    /// Traffic counters. Data counts in words of four bytes.
    PortCountersExt[72] {
        PORT: u8 = 0x08 + 8;
        XMIT_DATA: u64 = 0x40 + 64;
        RCV_DATA: u64 = 0x80 + 64;
        XMIT_PACKETS: u64 = 0xc0 + 64;
        RCV_PACKETS: u64 = 0x100 + 64;
        UNICAST_XMIT_PACKETS: u64 = 0x140 + 64;
        UNICAST_RCV_PACKETS: u64 = 0x180 + 64;
        MULTICAST_XMIT_PACKETS: u64 = 0x1c0 + 64;
        MULTICAST_RCV_PACKETS: u64 = 0x200 + 64;
    }
}

/// A layout that is the payload of a MAD.
pub trait Attribute: Layout {
    /// Its number within its class.
    const ID: u16;
    /// Its place.
    const PAYLOAD: Field<Mad, Self> = Field::new(0x200, Self::SIZE * 8);
}

macro_rules! attributes {
    ($($name:ident = $id:literal),*) => {
        $(impl Attribute for $name {
            const ID: u16 = $id;
        })*
    };
}

attributes! {
    NodeDescription = 0x10, NodeInfo = 0x11, GuidInfo = 0x14, PortInfo = 0x15, PkeyTable = 0x16,
    MlnxExtPortInfo = 0xff90, ClassPortInfo = 0x01, PortCounters = 0x12, PortCountersExt = 0x1d
}

/// Who deals with a MAD that reaches the driver.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Agent {
    /// The firmware's subnet management agent.
    Sma,
    /// The firmware's performance, congestion or vendor agent.
    Gsa,
    /// Software above the driver, such as a subnet manager.
    Host,
}

impl Mad {
    /// A SubnGet of the attribute.
    pub fn query<A: Attribute>(attr_mod: u32) -> Self {
        Self::ZERO
            .with(Self::BASE_VERSION, 1)
            .with(Self::MGMT_CLASS, class::SUBN_LID_ROUTED)
            .with(Self::CLASS_VERSION, 1)
            .with(Self::METHOD, method::GET)
            .with(Self::ATTR_ID, A::ID)
            .with(Self::ATTR_MOD, attr_mod)
    }

    /// The answer to this request.
    pub fn answer<A: Attribute>(&self, payload: A) -> Self {
        let mut answer = Self::ZERO;
        answer.0[..24].copy_from_slice(&self.0[..24]);
        answer
            .with(Self::METHOD, method::GET_RESP)
            .with(A::PAYLOAD, payload)
    }

    /// Who deals with this MAD.
    pub fn agent(&self) -> Agent {
        use {class::*, method::*};
        const SM_INFO: u16 = 0x20;

        match (self.get(Self::MGMT_CLASS), self.get(Self::METHOD)) {
            (SUBN_LID_ROUTED | SUBN_DIRECTED_ROUTE, _) if self.get(Self::ATTR_ID) == SM_INFO => {
                Agent::Host
            }
            (SUBN_LID_ROUTED | SUBN_DIRECTED_ROUTE, GET | SET | TRAP_REPRESS) => Agent::Sma,
            (PERF_MGMT | CONG_MGMT | VENDOR_1 | VENDOR_2, GET | SET) => Agent::Gsa,
            _ => Agent::Host,
        }
    }
}
