// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Registers, which [`AccessReg`](super::AccessReg) reads and writes.

use super::{Mcam, McqiVersion, Mcqs, Mtcap, Mtmp, Paos, Pfcc, Pmlp, Qcam, Qpdpm, Qpts};
use crate::Layout;

crate::layouts! {
    /// Link width and speed.
    Ptys[64] = "ptys_reg" {
        AN_DISABLE_ADMIN: bool = 0x01 + 1;
        AN_DISABLE_CAP: bool = 0x02 + 1;
        LOCAL_PORT: u8 = 0x08 + 8;
        PROTO_MASK: u8 = 0x1d + 3;
        /// Where this is not zero, the three extended masks replace the other Ethernet ones.
        EXT_ETH_PROTO_CAPABILITY: u32 = 0x40 + 32;
        ETH_PROTO_CAPABILITY: u32 = 0x60 + 32;
        EXT_ETH_PROTO_ADMIN: u32 = 0xa0 + 32;
        ETH_PROTO_ADMIN: u32 = 0xc0 + 32;
        EXT_ETH_PROTO_OPER: u32 = 0x100 + 32;
        ETH_PROTO_OPER: u32 = 0x120 + 32;
        IB_LINK_WIDTH_CAPABILITY: u16 = 0x80 + 16;
        IB_PROTO_CAPABILITY: u16 = 0x90 + 16;
        IB_LINK_WIDTH_ADMIN: u16 = 0xe0 + 16;
        IB_PROTO_ADMIN: u16 = 0xf0 + 16;
        IB_LINK_WIDTH_OPER: u16 = 0x140 + 16;
        IB_PROTO_OPER: u16 = 0x150 + 16;
    }

    /// Link MTU, in bytes.
    Pmtu[16] = "pmtu_reg" {
        LOCAL_PORT: u8 = 0x08 + 8;
        MAX_MTU: u16 = 0x20 + 16;
        ADMIN_MTU: u16 = 0x40 + 16;
        OPER_MTU: u16 = 0x60 + 16;
    }

    /// Virtual lanes.
    Pvlc[16] = "pvlc_reg" {
        LOCAL_PORT: u8 = 0x08 + 8;
        VL_HW_CAP: u8 = 0x3c + 4;
        VL_ADMIN: u8 = 0x5c + 4;
        VL_OPERATIONAL: u8 = 0x7c + 4;
    }

    /// Link counters; the fields are those of group 0x20, InfiniBand.
    Ppcnt[256] = "ppcnt_reg" {
        LOCAL_PORT: u8 = 0x08 + 8;
        GRP: u8 = 0x1a + 6;
        CLR: bool = 0x20 + 1;
        PRIO_TC: u8 = 0x3b + 5;
        /// For the other groups, which have [layouts of their own](super::CounterGroup).
        COUNTER_SET: [u8; 248] = 0x40 + 1984;
        SYMBOL_ERROR_COUNTER as "counter_set.ib_port_cntrs_grp_data_layout.symbol_error_counter": u16 = 0x40 + 16;
        LINK_ERROR_RECOVERY_COUNTER as "counter_set.ib_port_cntrs_grp_data_layout.link_error_recovery_counter": u8 = 0x50 + 8;
        LINK_DOWNED_COUNTER as "counter_set.ib_port_cntrs_grp_data_layout.link_downed_counter": u8 = 0x58 + 8;
        PORT_RCV_ERRORS as "counter_set.ib_port_cntrs_grp_data_layout.port_rcv_errors": u16 = 0x60 + 16;
        PORT_RCV_REMOTE_PHYSICAL_ERRORS as "counter_set.ib_port_cntrs_grp_data_layout.port_rcv_remote_physical_errors": u16 = 0x70 + 16;
        PORT_RCV_SWITCH_RELAY_ERRORS as "counter_set.ib_port_cntrs_grp_data_layout.port_rcv_switch_relay_errors": u16 = 0x80 + 16;
        PORT_XMIT_DISCARDS as "counter_set.ib_port_cntrs_grp_data_layout.port_xmit_discards": u16 = 0x90 + 16;
        PORT_XMIT_CONSTRAINT_ERRORS as "counter_set.ib_port_cntrs_grp_data_layout.port_xmit_constraint_errors": u8 = 0xa0 + 8;
        PORT_RCV_CONSTRAINT_ERRORS as "counter_set.ib_port_cntrs_grp_data_layout.port_rcv_constraint_errors": u8 = 0xa8 + 8;
        LINK_OVERRUN_ERRORS as "counter_set.ib_port_cntrs_grp_data_layout.link_overrun_errors": u8 = 0xb8 + 8;
        VL_15_DROPPED as "counter_set.ib_port_cntrs_grp_data_layout.vl_15_dropped": u16 = 0xd0 + 16;
        PORT_XMIT_WAIT as "counter_set.ib_port_cntrs_grp_data_layout.port_xmit_wait": u32 = 0x160 + 32;
    }

    /// The port's capability mask.
    Pcap[20] = "pcap_reg" {
        LOCAL_PORT: u8 = 0x08 + 8;
        MASK as "port_capability_mask[0]": u32 = 0x20 + 32;
    }

    /// The text that the node reports to the subnet.
    NodeDescription[64] {
        TEXT: [u8; 64] = 0x00 + 512;
    }

    /// The host's byte order: 0 for little-endian, 0x80 for big.
    HostEndianness[16] {
        ORDER: u8 = 0x00 + 8;
    }
}

impl Ptys {
    /// A value of `PROTO_MASK`.
    pub const INFINIBAND: u8 = 1;
    /// Another.
    pub const ETHERNET: u8 = 4;
}

/// A layout that is a register.
pub trait Register: Layout {
    /// The register's number.
    const ID: u16;
}

macro_rules! registers {
    ($($name:ident = $id:literal),*) => {
        $(impl Register for $name {
            const ID: u16 = $id;
        })*
    };
}

registers! {
    Pcap = 0x5001, Pmlp = 0x5002, Pmtu = 0x5003, Ptys = 0x5004, Ppcnt = 0x5008, Pvlc = 0x500f,
    NodeDescription = 0x6001, HostEndianness = 0x7004, Mtcap = 0x9009, Mtmp = 0x900a, Mcqs = 0x9060,
    McqiVersion = 0x9061, Mcam = 0x907f, Qpts = 0x4002, Qpdpm = 0x4013, Qcam = 0x4019,
    Paos = 0x5006, Pfcc = 0x5007
}
