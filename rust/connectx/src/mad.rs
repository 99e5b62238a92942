// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The management datagrams that the driver itself reads or answers.

use crate::{layout::Field, Layout};

/// Management classes.
#[allow(missing_docs)]
pub mod class {
    pub const SUBNET: u8 = 0x01;
    pub const PERFORMANCE: u8 = 0x04;
    pub const VENDOR_1: u8 = 0x09;
    pub const VENDOR_2: u8 = 0x0a;
    pub const CONGESTION: u8 = 0x21;
    pub const SUBNET_DIRECTED: u8 = 0x81;
}

/// Methods.
#[allow(missing_docs)]
pub mod method {
    pub const GET: u8 = 0x01;
    pub const SET: u8 = 0x02;
    pub const TRAP: u8 = 0x05;
    pub const TRAP_REPRESS: u8 = 0x07;
    pub const GET_RESPONSE: u8 = 0x81;
}

crate::layouts! {
    /// A subnet or performance management datagram.
    Mad[256] {
        BASE_VERSION: u8 = 0x00 + 8;
        CLASS: u8 = 0x08 + 8;
        CLASS_VERSION: u8 = 0x10 + 8;
        METHOD: u8 = 0x18 + 8;
        /// Set on the way back along a directed route.
        RETURNING: bool = 0x20 + 1;
        STATUS: u16 = 0x21 + 15;
        ATTRIBUTE: u16 = 0x80 + 16;
        MODIFIER: u32 = 0xa0 + 32;
    }

    /// The node's name.
    NodeDescription[64] {}

    /// The node's identity.
    NodeInfo[40] {
        SYSTEM_IMAGE_GUID: u64 = 0x20 + 64;
        NODE_GUID: u64 = 0x60 + 64;
        PARTITION_CAPACITY: u16 = 0xe0 + 16;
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
        CAPABILITIES: u32 = 0xa0 + 32;
        WIDTH: u8 = 0xf8 + 8;
        STATE: u8 = 0x104 + 4;
        PHYSICAL_STATE: u8 = 0x108 + 4;
        LMC: u8 = 0x115 + 3;
        SPEED: u8 = 0x118 + 4;
        NEIGHBOUR_MTU: u8 = 0x120 + 4;
        SM_SL: u8 = 0x124 + 4;
        VL_CAPACITY: u8 = 0x128 + 4;
        INIT_TYPE_REPLY: u8 = 0x148 + 4;
        MTU_CAPACITY: u8 = 0x14c + 4;
        PKEY_VIOLATIONS: u16 = 0x170 + 16;
        QKEY_VIOLATIONS: u16 = 0x180 + 16;
        GUID_CAPACITY: u8 = 0x190 + 8;
        SUBNET_TIMEOUT: u8 = 0x19b + 5;
        CAPABILITIES_2: u16 = 0x1e0 + 16;
        EXTENDED_SPEED: u8 = 0x1f0 + 4;
    }

    /// The vendor's addition to [`PortInfo`].
    VendorPortInfo[16] {
        FDR10: bool = 0x7f + 1;
    }

    /// What the performance agent can do.
    ClassPortInfo[72] {
        BASE_VERSION: u8 = 0x00 + 8;
        CLASS_VERSION: u8 = 0x08 + 8;
        EXTENDED_WIDTH: bool = 0x16 + 1;
    }

    /// Error counters. The card's register has them at the same distances.
    PortCounters[44] {
        PORT: u8 = 0x08 + 8;
        ERRORS: [u8; 20] = 0x20 + 160;
        XMIT_WAIT: u32 = 0x140 + 32;
    }

    /// Traffic counters. Data counts in words of four bytes.
    PortCountersExtended[72] {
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

/// A layout that is the payload of a datagram.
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
    VendorPortInfo = 0xff90, ClassPortInfo = 0x01, PortCounters = 0x12, PortCountersExtended = 0x1d
}

/// Who deals with a datagram that reaches the driver.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Agent {
    /// The firmware's subnet management agent.
    Subnet,
    /// The firmware's performance, congestion or vendor agent.
    General,
    /// Software above the driver, such as a subnet manager.
    Host,
}

impl Mad {
    /// A request for a subnet management attribute.
    pub fn query<A: Attribute>(modifier: u32) -> Self {
        Self::ZERO
            .with(Self::BASE_VERSION, 1)
            .with(Self::CLASS, class::SUBNET)
            .with(Self::CLASS_VERSION, 1)
            .with(Self::METHOD, method::GET)
            .with(Self::ATTRIBUTE, A::ID)
            .with(Self::MODIFIER, modifier)
    }

    /// The answer to this request.
    pub fn answer<A: Attribute>(&self, payload: A) -> Self {
        let mut answer = Self::ZERO;
        answer.0[..24].copy_from_slice(&self.0[..24]);
        answer
            .with(Self::METHOD, method::GET_RESPONSE)
            .with(A::PAYLOAD, payload)
    }

    /// Who deals with this datagram.
    pub fn agent(&self) -> Agent {
        use {class::*, method::*};
        const SM_INFO: u16 = 0x20;

        match (self.get(Self::CLASS), self.get(Self::METHOD)) {
            (SUBNET | SUBNET_DIRECTED, _) if self.get(Self::ATTRIBUTE) == SM_INFO => Agent::Host,
            (SUBNET | SUBNET_DIRECTED, GET | SET | TRAP_REPRESS) => Agent::Subnet,
            (PERFORMANCE | CONGESTION | VENDOR_1 | VENDOR_2, GET | SET) => Agent::General,
            _ => Agent::Host,
        }
    }
}
