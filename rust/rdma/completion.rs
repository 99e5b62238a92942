// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! How work is asked for, and how it ends.

c_flags! {
    /// Options of a send request.
    SendFlags: u32 {
        FENCE = ib_send_flags_IB_SEND_FENCE,
        SIGNALED = ib_send_flags_IB_SEND_SIGNALED,
        SOLICITED = ib_send_flags_IB_SEND_SOLICITED,
        INLINE = ib_send_flags_IB_SEND_INLINE,
        IP_CSUM = ib_send_flags_IB_SEND_IP_CSUM,
    }
}

c_enum! {
    /// The outcome of a request.
    #[derive(Default)]
    WcStatus {
        #[default]
        Success = ib_wc_status_IB_WC_SUCCESS,
        LocalLength = ib_wc_status_IB_WC_LOC_LEN_ERR,
        LocalQpOperation = ib_wc_status_IB_WC_LOC_QP_OP_ERR,
        LocalProtection = ib_wc_status_IB_WC_LOC_PROT_ERR,
        Flushed = ib_wc_status_IB_WC_WR_FLUSH_ERR,
        WindowBind = ib_wc_status_IB_WC_MW_BIND_ERR,
        BadResponse = ib_wc_status_IB_WC_BAD_RESP_ERR,
        LocalAccess = ib_wc_status_IB_WC_LOC_ACCESS_ERR,
        RemoteInvalidRequest = ib_wc_status_IB_WC_REM_INV_REQ_ERR,
        RemoteAccess = ib_wc_status_IB_WC_REM_ACCESS_ERR,
        RemoteOperation = ib_wc_status_IB_WC_REM_OP_ERR,
        RetriesExceeded = ib_wc_status_IB_WC_RETRY_EXC_ERR,
        RnrRetriesExceeded = ib_wc_status_IB_WC_RNR_RETRY_EXC_ERR,
        RemoteAbort = ib_wc_status_IB_WC_REM_ABORT_ERR,
        Fatal = ib_wc_status_IB_WC_FATAL_ERR,
        ResponseTimeout = ib_wc_status_IB_WC_RESP_TIMEOUT_ERR,
        General = ib_wc_status_IB_WC_GENERAL_ERR,
    }
}

c_enum! {
    /// The kind of request that ended.
    #[derive(Default)]
    WcOpcode {
        #[default]
        Send = ib_wc_opcode_IB_WC_SEND,
        Write = ib_wc_opcode_IB_WC_RDMA_WRITE,
        Read = ib_wc_opcode_IB_WC_RDMA_READ,
        CompareSwap = ib_wc_opcode_IB_WC_COMP_SWAP,
        FetchAdd = ib_wc_opcode_IB_WC_FETCH_ADD,
        Invalidate = ib_wc_opcode_IB_WC_LOCAL_INV,
        Lso = ib_wc_opcode_IB_WC_LSO,
        Register = ib_wc_opcode_IB_WC_REG_MR,
        Receive = ib_wc_opcode_IB_WC_RECV,
        ReceiveWrite = ib_wc_opcode_IB_WC_RECV_RDMA_WITH_IMM,
    }
}

c_flags! {
    /// What came with a message.
    WcFlags: u32 {
        GRH = ib_wc_flags_IB_WC_GRH,
        WITH_IMM = ib_wc_flags_IB_WC_WITH_IMM,
        WITH_INVALIDATE = ib_wc_flags_IB_WC_WITH_INVALIDATE,
        IP_CSUM_OK = ib_wc_flags_IB_WC_IP_CSUM_OK,
    }
}
