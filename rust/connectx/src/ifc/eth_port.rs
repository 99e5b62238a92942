// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The registers and counters of an Ethernet port.

use crate::{layout::Field, Layout};

crate::layouts! {
    /// Whether the port is switched on. In both fields 1 is up and 2 is down.
    Paos[16] = "paos_reg" {
        LOCAL_PORT: u8 = 0x08 + 8;
        ADMIN_STATUS: u8 = 0x14 + 4;
        OPER_STATUS: u8 = 0x1c + 4;
        /// A write changes `ADMIN_STATUS`.
        ASE: bool = 0x20 + 1;
    }

    /// Pause frames, for the whole link or for each priority (PFC).
    Pfcc[32] = "pfcc_reg" {
        LOCAL_PORT: u8 = 0x08 + 8;
        /// The bits of `PFCTX` that a write changes.
        PRIO_MASK_TX: u8 = 0x28 + 8;
        PRIO_MASK_RX: u8 = 0x38 + 8;
        PPTX: bool = 0x40 + 1;
        PFCTX: u8 = 0x48 + 8;
        PPRX: bool = 0x60 + 1;
        PFCRX: u8 = 0x68 + 8;
    }

    /// Which registers for quality of service exist.
    Qcam[72] = "qcam_reg" {
        QPDPM as "qos_access_reg_cap_mask.reg_cap.qpdpm": bool = 0xac + 1;
        QPTS as "qos_access_reg_cap_mask.reg_cap.qpts": bool = 0xbd + 1;
    }

    /// Which field of a frame gives its priority.
    Qpts[8] = "qpts_reg" {
        LOCAL_PORT: u8 = 0x08 + 8;
        TRUST_STATE: u8 = 0x3d + 3;
    }

    /// The priority of each DSCP.
    Qpdpm[132] = "qpdpm_reg" {
        LOCAL_PORT: u8 = 0x08 + 8;
        /// Two bytes for each: bit 15 makes a write change it, and the low bits are the priority.
        DSCP: [u8; 128] = 0x20 + 1024;
    }

    /// Group 0 of [`Ppcnt`](super::Ppcnt). In every group a field is the upper half of a counter,
    /// and [`whole`] gives all of it.
    Ieee8023Counters[248] = "eth_802_3_cntrs_grp_data_layout" {
        FRAMES_TRANSMITTED as "a_frames_transmitted_ok_high": u32 = 0x00 + 32;
        FRAMES_RECEIVED as "a_frames_received_ok_high": u32 = 0x40 + 32;
        FCS_ERRORS as "a_frame_check_sequence_errors_high": u32 = 0x80 + 32;
        OCTETS_TRANSMITTED as "a_octets_transmitted_ok_high": u32 = 0x100 + 32;
        OCTETS_RECEIVED as "a_octets_received_ok_high": u32 = 0x140 + 32;
        IN_RANGE_LENGTH_ERRORS as "a_in_range_length_errors_high": u32 = 0x280 + 32;
        FRAME_TOO_LONG_ERRORS as "a_frame_too_long_errors_high": u32 = 0x300 + 32;
        SYMBOL_ERRORS as "a_symbol_error_during_carrier_high": u32 = 0x340 + 32;
        PAUSE_RECEIVED as "a_pause_mac_ctrl_frames_received_high": u32 = 0x440 + 32;
        PAUSE_TRANSMITTED as "a_pause_mac_ctrl_frames_transmitted_high": u32 = 0x480 + 32;
    }

    /// Group 1.
    Rfc2863Counters[248] = "eth_2863_cntrs_grp_data_layout" {
        IN_DISCARDS as "if_in_discards_high": u32 = 0x80 + 32;
        OUT_DISCARDS as "if_out_discards_high": u32 = 0x1c0 + 32;
    }

    /// Group 2.
    Rfc2819Counters[248] = "eth_2819_cntrs_grp_data_layout" {
        UNDERSIZE as "ether_stats_undersize_pkts_high": u32 = 0x180 + 32;
    }

    /// Group 0x10, which exists for each priority.
    PriorityCounters[248] = "eth_per_prio_grp_data_layout" {
        RX_OCTETS as "rx_octets_high": u32 = 0x00 + 32;
        RX_FRAMES as "rx_frames_high": u32 = 0x100 + 32;
        TX_OCTETS as "tx_octets_high": u32 = 0x140 + 32;
        TX_FRAMES as "tx_frames_high": u32 = 0x240 + 32;
        RX_PAUSE as "rx_pause_high": u32 = 0x280 + 32;
        TX_PAUSE as "tx_pause_high": u32 = 0x300 + 32;
    }
}

/// The counter of which `high` is the upper half.
#[inline]
pub const fn whole<L: CounterGroup>(high: Field<L, u32>) -> Field<L, u64> {
    Field::new(high.byte_offset() * 8, 64)
}

/// A layout that [`Ppcnt`](super::Ppcnt) can hold.
pub trait CounterGroup: Layout {
    /// The register's `grp`.
    const GRP: u8;
}

impl CounterGroup for Ieee8023Counters {
    const GRP: u8 = 0;
}

impl CounterGroup for Rfc2863Counters {
    const GRP: u8 = 1;
}

impl CounterGroup for Rfc2819Counters {
    const GRP: u8 = 2;
}

impl CounterGroup for PriorityCounters {
    const GRP: u8 = 0x10;
}

impl Qpts {
    /// The priority is the VLAN tag's.
    pub const TRUST_PCP: u8 = 1;
    /// It follows from the DSCP.
    pub const TRUST_DSCP: u8 = 2;
}
