// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Queue pairs.

use super::{CreateOut, MboxOut, Opcode};
use crate::Layout;

crate::layouts! {
    /// An address path: the route to a remote port.
    AddressPath[44] = "ads" {
        FL: bool = 0x00 + 1;
        FREE_AR: bool = 0x01 + 1;
        PKEY_INDEX: u16 = 0x10 + 16;
        GRH: bool = 0x28 + 1;
        MLID: u8 = 0x29 + 7;
        RLID: u16 = 0x30 + 16;
        ACK_TIMEOUT: u8 = 0x40 + 5;
        SRC_ADDR_INDEX: u8 = 0x48 + 8;
        STAT_RATE: u8 = 0x54 + 4;
        HOP_LIMIT: u8 = 0x58 + 8;
        TCLASS: u8 = 0x64 + 8;
        FLOW_LABEL: u32 = 0x6c + 20;
        RGID_RIP: [u8; 16] = 0x80 + 128;
        DSCP: u8 = 0x10a + 6;
        UDP_SPORT: u16 = 0x110 + 16;
        ETH_PRIO: u8 = 0x121 + 3;
        SL: u8 = 0x124 + 4;
        VHCA_PORT_NUM: u8 = 0x128 + 8;
        RMAC_47_32: u16 = 0x130 + 16;
        RMAC_31_0: u32 = 0x140 + 32;
    }

    /// The context of a QP.
    Qpc[232] = "qpc" {
        STATE: u8 = 0x00 + 4;
        ST: u8 = 0x08 + 8;
        PM_STATE: u8 = 0x13 + 2;
        /// 1 lets the card fetch the data of a rendezvous whose tag it has matched.
        OFFLOAD_TYPE: u8 = 0x18 + 4;
        END_PADDING_MODE: u8 = 0x1c + 2;
        WQ_SIGNATURE: bool = 0x20 + 1;
        BLOCK_LB_MC: bool = 0x21 + 1;
        LATENCY_SENSITIVE: bool = 0x23 + 1;
        DRAIN_SIGERR: bool = 0x25 + 1;
        PD: u32 = 0x28 + 24;
        MTU: u8 = 0x40 + 3;
        LOG_MSG_MAX: u8 = 0x43 + 5;
        LOG_RQ_SIZE: u8 = 0x49 + 4;
        LOG_RQ_STRIDE: u8 = 0x4d + 3;
        NO_SQ: bool = 0x50 + 1;
        LOG_SQ_SIZE: u8 = 0x51 + 4;
        TS_FORMAT: u8 = 0x58 + 2;
        RLKY: bool = 0x5b + 1;
        ULP_STATELESS_OFFLOAD_MODE: u8 = 0x5c + 4;
        COUNTER_SET_ID: u8 = 0x60 + 8;
        UAR_PAGE: u32 = 0x68 + 24;
        USER_INDEX: u32 = 0x88 + 24;
        LOG_PAGE_SIZE: u8 = 0xa3 + 5;
        REMOTE_QPN: u32 = 0xa8 + 24;
        PRIMARY_ADDRESS_PATH: AddressPath = 0xc0 + 352;
        SECONDARY_ADDRESS_PATH: AddressPath = 0x220 + 352;
        LOG_ACK_REQ_FREQ: u8 = 0x380 + 4;
        LOG_SRA_MAX: u8 = 0x388 + 3;
        RETRY_COUNT: u8 = 0x38d + 3;
        RNR_RETRY: u8 = 0x390 + 3;
        FRE: bool = 0x394 + 1;
        NEXT_SEND_PSN: u32 = 0x3c8 + 24;
        CQN_SND: u32 = 0x3e8 + 24;
        DETH_SQPN: u32 = 0x408 + 24;
        LAST_ACKED_PSN: u32 = 0x448 + 24;
        LOG_RRA_MAX: u8 = 0x488 + 3;
        ATOMIC_MODE: u8 = 0x48c + 4;
        RRE: bool = 0x490 + 1;
        RWE: bool = 0x491 + 1;
        RAE: bool = 0x492 + 1;
        PAGE_OFFSET: u8 = 0x494 + 6;
        MIN_RNR_NAK: u8 = 0x4a3 + 5;
        NEXT_RCV_PSN: u32 = 0x4a8 + 24;
        XRCD: u32 = 0x4c8 + 24;
        CQN_RCV: u32 = 0x4e8 + 24;
        DBR_ADDR: u64 = 0x500 + 64;
        Q_KEY: u32 = 0x540 + 32;
        RQ_TYPE: u8 = 0x565 + 3;
        SRQN_RMPN_XRQN: u32 = 0x568 + 24;
        HW_SQ_WQEBB_COUNTER: u16 = 0x5a0 + 16;
        SW_SQ_WQEBB_COUNTER: u16 = 0x5b0 + 16;
        HW_RQ_COUNTER: u32 = 0x5c0 + 32;
        SW_RQ_COUNTER: u32 = 0x5e0 + 32;
        CS_REQ: u8 = 0x630 + 8;
        CS_RES: u8 = 0x638 + 8;
        DC_ACCESS_KEY: u64 = 0x640 + 64;
        DBR_UMEM_VALID: bool = 0x683 + 1;
    }

    /// Followed by the PAS: the DMA addresses of the pages of the RQ and SQ.
    CreateQp[272] = "create_qp_in" {
        INPUT_QPN: u32 = 0x48 + 24;
        OPT_PARAM_MASK: u32 = 0x80 + 32;
        QPC: Qpc = 0xc0 + 1856;
        WQ_UMEM_OFFSET: u64 = 0x800 + 64;
        WQ_UMEM_ID: u32 = 0x840 + 32;
        WQ_UMEM_VALID: bool = 0x860 + 1;
    }

    /// Any transition that takes a context, as the opcode says.
    ModifyQp[272] = "rst2init_qp_in" {
        OPCODE: u16 = 0x00 + 16;
        QPN: u32 = 0x48 + 24;
        OPT_PARAM_MASK: u32 = 0x80 + 32;
        QPC: Qpc = 0xc0 + 1856;
    }

    /// Reads a QP context.
    QueryQp[16] = "query_qp_in" {
        QPN: u32 = 0x48 + 24;
    }

    /// A context as the card holds it.
    QueryQpOut[272] = "query_qp_out" {
        QPC: Qpc = 0xc0 + 1856;
    }

    /// Adds a QP to a multicast group.
    AttachToMcg[32] = "attach_to_mcg_in" {
        QPN: u32 = 0x48 + 24;
        MULTICAST_GID: [u8; 16] = 0x80 + 128;
    }

    /// Removes a QP from a multicast group.
    DetachFromMcg[32] = "detach_from_mcg_in" {
        QPN: u32 = 0x48 + 24;
        MULTICAST_GID: [u8; 16] = 0x80 + 128;
    }
}

crate::commands! {
    CreateQp -> CreateOut;
    QueryQp -> QueryQpOut;
    AttachToMcg -> MboxOut;
    DetachFromMcg -> MboxOut;
}

impl AddressPath {
    /// Both parts of the destination MAC.
    pub const RMAC: crate::layout::Field<Self, [u8; 6]> =
        crate::layout::Field::new(Self::RMAC_47_32.byte_offset() * 8, 48);
}

impl Qpc {
    /// The `ulp_stateless_offload_mode` of an underlay QP, whose packets pass through RQs and SQs.
    pub const UNDERLAY: u8 = 2;
}

impl QueryQpOut {
    /// The bytes after the reply in which newer cards can put more of the context.
    pub const EXTENSION: usize = 192;
}

impl ModifyQp {
    /// Makes the command. `opt_param_mask` names the optional fields of `qpc` to take.
    #[inline]
    pub fn new(opcode: Opcode, qpn: u32, opt_param_mask: u32, qpc: &Qpc) -> Self {
        Self::ZERO
            .with(Self::OPCODE, opcode as u16)
            .with(Self::QPN, qpn)
            .with(Self::OPT_PARAM_MASK, opt_param_mask)
            .with(Self::QPC, *qpc)
    }
}

impl crate::Command for ModifyQp {
    type Reply = MboxOut;
}
