// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Completion queue entries (CQEs).

use crate::{codes::codes, Layout};

crate::layouts! {
    /// A CQE of 64 bytes: `struct mlx5_cqe64`, and `struct mlx5_err_cqe` over it.
    Cqe[64] {
        RSS_HASH_RESULT: u32 = 0x60 + 32;
        /// Not zero if the hash covers the ports.
        RSS_HTYPE_L4: u8 = 0x80 + 2;
        /// Not zero if there is a hash.
        RSS_HTYPE_IP: u8 = 0x84 + 2;
        ML_PATH: u8 = 0x89 + 7;
        /// The ones' complement sum of all that follows a frame's link header.
        CHECK_SUM: u16 = 0xa0 + 16;
        SLID: u16 = 0xb0 + 16;
        GRH: u8 = 0xc2 + 2;
        /// Under RoCE it is 0 after a GRH, 1 after an IPv6 header and 2 after an IPv4 header.
        SL: u8 = 0xc4 + 4;
        RQPN: u32 = 0xc8 + 24;
        L4_OK: bool = 0xe5 + 1;
        L3_OK: bool = 0xe6 + 1;
        HAS_VLAN: bool = 0xef + 1;
        VLAN_PRIO: u8 = 0xf0 + 3;
        VLAN_ID: u16 = 0xf4 + 12;
        /// Immediate data, the invalidated R_Key, or on QP1 the P_Key.
        IMM_INVAL_PKEY: u32 = 0x120 + 32;
        BYTE_CNT: u32 = 0x160 + 32;
        VENDOR_ERR_SYND: u8 = 0x1b0 + 8;
        SYNDROME: u8 = 0x1b8 + 8;
        QPN: u32 = 0x1c8 + 24;
        /// The WQEBB at which a send WQE starts, or the index of a receive WQE.
        WQE_COUNTER: u16 = 0x1e0 + 16;
        OPCODE: u8 = 0x1f8 + 4;
        OWNER: bool = 0x1ff + 1;
    }

    /// A request for an event, in the CQ's doorbell record and in its doorbell.
    CqArm[4] {
        /// The whole.
        WORD: u32 = 0x00 + 32;
        CMD_SN: u8 = 0x02 + 2;
        SOLICITED_ONLY: bool = 0x07 + 1;
        CONS_INDEX: u32 = 0x08 + 24;
    }
}

codes! {
    /// The kinds of CQE that complete a WQE.
    #[allow(missing_docs)]
    CqeOpcode {
        Req = 0,
        RespWrImm = 1,
        RespSend = 2,
        RespSendImm = 3,
        RespSendInv = 4,
        ReqErr = 13,
        RespErr = 14,
    }
}

impl CqeOpcode {
    /// Whether it completes a WQE of the SQ.
    #[inline]
    pub fn is_requester(self) -> bool {
        matches!(self, Self::Req | Self::ReqErr)
    }
}

codes! {
    /// Why a WQE has completed with an error.
    #[allow(missing_docs)]
    CqeSyndrome {
        LocalLengthErr = 0x01,
        LocalQpOpErr = 0x02,
        LocalProtErr = 0x04,
        WrFlushErr = 0x05,
        MwBindErr = 0x06,
        BadRespErr = 0x10,
        LocalAccessErr = 0x11,
        RemoteInvalReqErr = 0x12,
        RemoteAccessErr = 0x13,
        RemoteOpErr = 0x14,
        TransportRetryExcErr = 0x15,
        RnrRetryExcErr = 0x16,
        RemoteAbortedErr = 0x22,
    }
}

impl Cqe {
    /// The last byte, `op_own`, of a CQE that the card has never written.
    pub const INVALID: u8 = 0xf0;

    /// Whether a CQE that ends in `op_own` is number `index` of a CQ of `cq_size` entries.
    #[inline]
    pub fn is_ready(op_own: u8, index: u32, cq_size: u32) -> bool {
        op_own & Self::INVALID != Self::INVALID && (op_own & 1 != 0) == Self::owner(index, cq_size)
    }

    /// The owner bit with which the card writes CQE number `index` of a CQ of `cq_size` entries.
    #[inline]
    pub fn owner(index: u32, cq_size: u32) -> bool {
        index & cq_size != 0
    }

    /// The opcode, if the CQE completes a WQE.
    #[inline]
    pub fn opcode(&self) -> Option<CqeOpcode> {
        CqeOpcode::from_code(self.get(Self::OPCODE))
    }

    /// The syndrome of an error CQE, if it is a known one.
    #[inline]
    pub fn syndrome(&self) -> Option<CqeSyndrome> {
        CqeSyndrome::from_code(self.get(Self::SYNDROME))
    }
}
