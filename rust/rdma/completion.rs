// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The flags of WRs, and the values in work completions.

c_flags! {
    /// Options of a send WR.
    SendFlags: u32 {
        FENCE = ib_send_flags_IB_SEND_FENCE,
        SIGNALED = ib_send_flags_IB_SEND_SIGNALED,
        SOLICITED = ib_send_flags_IB_SEND_SOLICITED,
        INLINE = ib_send_flags_IB_SEND_INLINE,
        IP_CSUM = ib_send_flags_IB_SEND_IP_CSUM,
    }
}

c_enum! {
    /// The outcome of a WR.
    #[derive(Default)]
    WcStatus {
        #[default]
        Success = ib_wc_status_IB_WC_SUCCESS,
        LocLenErr = ib_wc_status_IB_WC_LOC_LEN_ERR,
        LocQpOpErr = ib_wc_status_IB_WC_LOC_QP_OP_ERR,
        LocProtErr = ib_wc_status_IB_WC_LOC_PROT_ERR,
        WrFlushErr = ib_wc_status_IB_WC_WR_FLUSH_ERR,
        MwBindErr = ib_wc_status_IB_WC_MW_BIND_ERR,
        BadRespErr = ib_wc_status_IB_WC_BAD_RESP_ERR,
        LocAccessErr = ib_wc_status_IB_WC_LOC_ACCESS_ERR,
        RemInvReqErr = ib_wc_status_IB_WC_REM_INV_REQ_ERR,
        RemAccessErr = ib_wc_status_IB_WC_REM_ACCESS_ERR,
        RemOpErr = ib_wc_status_IB_WC_REM_OP_ERR,
        RetryExcErr = ib_wc_status_IB_WC_RETRY_EXC_ERR,
        RnrRetryExcErr = ib_wc_status_IB_WC_RNR_RETRY_EXC_ERR,
        RemAbortErr = ib_wc_status_IB_WC_REM_ABORT_ERR,
        FatalErr = ib_wc_status_IB_WC_FATAL_ERR,
        RespTimeoutErr = ib_wc_status_IB_WC_RESP_TIMEOUT_ERR,
        GeneralErr = ib_wc_status_IB_WC_GENERAL_ERR,
    }
}

c_enum! {
    /// The kind of WR that ended.
    #[derive(Default)]
    WcOpcode {
        #[default]
        Send = ib_wc_opcode_IB_WC_SEND,
        RdmaWrite = ib_wc_opcode_IB_WC_RDMA_WRITE,
        RdmaRead = ib_wc_opcode_IB_WC_RDMA_READ,
        CompSwap = ib_wc_opcode_IB_WC_COMP_SWAP,
        FetchAdd = ib_wc_opcode_IB_WC_FETCH_ADD,
        LocalInv = ib_wc_opcode_IB_WC_LOCAL_INV,
        Lso = ib_wc_opcode_IB_WC_LSO,
        RegMr = ib_wc_opcode_IB_WC_REG_MR,
        Recv = ib_wc_opcode_IB_WC_RECV,
        RecvRdmaWithImm = ib_wc_opcode_IB_WC_RECV_RDMA_WITH_IMM,
    }
}

c_flags! {
    /// What came with a received message.
    WcFlags: u32 {
        GRH = ib_wc_flags_IB_WC_GRH,
        WITH_IMM = ib_wc_flags_IB_WC_WITH_IMM,
        WITH_INVALIDATE = ib_wc_flags_IB_WC_WITH_INVALIDATE,
        IP_CSUM_OK = ib_wc_flags_IB_WC_IP_CSUM_OK,
    }
}
