// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Capability pages.

use super::MboxOut;

/// The size of a capability page in a command or after its [`MboxOut`].
pub const PAGE_SIZE: usize = 4096;

crate::layouts! {
    /// The general capabilities, page type 0.
    GeneralCaps[256] = "cmd_hca_cap" {
        PAGE_REQUEST_DISABLE: bool = 0x06 + 1;
        HCA_CAP_2: bool = 0x20 + 1;
        DTOR: bool = 0x22 + 1;
        LOG_MAX_SRQ_SZ: u8 = 0x80 + 8;
        LOG_MAX_QP_SZ: u8 = 0x88 + 8;
        EVENT_CAP: bool = 0x90 + 1;
        LOG_MAX_QP: u8 = 0x9b + 5;
        LOG_MAX_SRQ: u8 = 0xab + 5;
        MAX_SGL_FOR_OPTIMIZED_PERFORMANCE: u8 = 0xc0 + 8;
        LOG_MAX_CQ_SZ: u8 = 0xc8 + 8;
        RELAXED_ORDERING_WRITE_UMR: bool = 0xd0 + 1;
        RELAXED_ORDERING_READ_UMR: bool = 0xd1 + 1;
        LOG_MAX_CQ: u8 = 0xdb + 5;
        LOG_MAX_EQ_SZ: u8 = 0xe0 + 8;
        RELAXED_ORDERING_WRITE: bool = 0xe8 + 1;
        RELAXED_ORDERING_READ_PCI_ENABLED: bool = 0xe9 + 1;
        LOG_MAX_MKEY: u8 = 0xea + 6;
        TERMINATE_SCATTER_LIST_MKEY: bool = 0xf6 + 1;
        DUMP_FILL_MKEY: bool = 0xf8 + 1;
        FAST_TEARDOWN: bool = 0xfb + 1;
        LOG_MAX_EQ: u8 = 0xfc + 4;
        MAX_INDIRECTION: u8 = 0x100 + 8;
        FIXED_BUFFER_SIZE: bool = 0x108 + 1;
        LOG_MAX_MRW_SZ: u8 = 0x109 + 7;
        FORCE_TEARDOWN: bool = 0x110 + 1;
        UMR_EXTENDED_TRANSLATION_OFFSET: bool = 0x118 + 1;
        NULL_MKEY: bool = 0x119 + 1;
        LOG_MAX_KLM_LIST_SIZE: u8 = 0x11a + 6;
        LOG_MAX_RA_REQ_DC: u8 = 0x12a + 6;
        LOG_MAX_RA_RES_DC: u8 = 0x13a + 6;
        RELEASE_ALL_PAGES: bool = 0x145 + 1;
        ROCE_ACCL: bool = 0x149 + 1;
        LOG_MAX_RA_REQ_QP: u8 = 0x14a + 6;
        LOG_MAX_RA_RES_QP: u8 = 0x15a + 6;
        END_PAD: bool = 0x160 + 1;
        CACHE_LINE_128BYTE: bool = 0x164 + 1;
        RTS2RTS_QP_COUNTERS_SET_ID: bool = 0x169 + 1;
        QCAM_REG: bool = 0x16f + 1;
        GID_TABLE_SIZE: u16 = 0x170 + 16;
        OUT_OF_SEQ_CNT: bool = 0x180 + 1;
        VPORT_COUNTERS: bool = 0x181 + 1;
        RETRANSMISSION_Q_COUNTERS: bool = 0x182 + 1;
        MAX_QP_CNT: u16 = 0x186 + 10;
        PKEY_TABLE_SIZE: u16 = 0x190 + 16;
        VPORT_GROUP_MANAGER: bool = 0x1a0 + 1;
        IB_VIRT: bool = 0x1a2 + 1;
        NIC_FLOW_TABLE: bool = 0x1a6 + 1;
        ESWITCH_MANAGER: bool = 0x1a7 + 1;
        DEVICE_MEMORY: bool = 0x1a8 + 1;
        MCAM_REG: bool = 0x1a9 + 1;
        LOCAL_CA_ACK_DELAY: u8 = 0x1ab + 5;
        PORT_MODULE_EVENT: bool = 0x1b0 + 1;
        ENHANCED_ERROR_Q_COUNTERS: bool = 0x1b1 + 1;
        PORT_TYPE: u8 = 0x1b6 + 2;
        NUM_PORTS: u8 = 0x1b8 + 8;
        LOG_MAX_MSG: u8 = 0x1c3 + 5;
        TEMP_WARN_EVENT: bool = 0x1d0 + 1;
        STAT_RATE_SUPPORT: u16 = 0x1e0 + 16;
        CQE_VERSION: u8 = 0x1fc + 4;
        COMPACT_ADDRESS_VECTOR: bool = 0x200 + 1;
        IPOIB_ENHANCED_OFFLOADS: bool = 0x203 + 1;
        IPOIB_BASIC_OFFLOADS: bool = 0x204 + 1;
        UMR_MODIFY_ENTITY_SIZE_DISABLED: bool = 0x207 + 1;
        UMR_MODIFY_ATOMIC_DISABLED: bool = 0x208 + 1;
        UMR_INDIRECT_MKEY_DISABLED: bool = 0x209 + 1;
        UMR_FENCE: u8 = 0x20a + 2;
        DC_REQ_SCAT_DATA_CQE: bool = 0x20c + 1;
        DRAIN_SIGERR: bool = 0x20f + 1;
        CMDIF_CHECKSUM: u8 = 0x210 + 2;
        WQ_SIGNATURE: bool = 0x214 + 1;
        SCTR_DATA_CQE: bool = 0x215 + 1;
        SHO: bool = 0x217 + 1;
        DCT: bool = 0x21a + 1;
        QOS: bool = 0x21b + 1;
        ETH_NET_OFFLOADS: bool = 0x21c + 1;
        ROCE: bool = 0x21d + 1;
        ATOMIC: bool = 0x21e + 1;
        CQ_OI: bool = 0x220 + 1;
        CQ_RESIZE: bool = 0x221 + 1;
        CQ_MODERATION: bool = 0x222 + 1;
        CQ_PERIOD_MODE_MODIFY: bool = 0x223 + 1;
        PG: bool = 0x227 + 1;
        BLOCK_LB_MC: bool = 0x228 + 1;
        APM: bool = 0x22e + 1;
        IMAICL: bool = 0x231 + 1;
        QKV: bool = 0x236 + 1;
        PKV: bool = 0x237 + 1;
        SET_DETH_SQPN: bool = 0x238 + 1;
        XRC: bool = 0x23c + 1;
        UD: bool = 0x23d + 1;
        UC: bool = 0x23e + 1;
        RC: bool = 0x23f + 1;
        UAR_4K: bool = 0x240 + 1;
        UAR_SZ: u8 = 0x24a + 6;
        LOG_PG_SZ: u8 = 0x258 + 8;
        BF: bool = 0x260 + 1;
        DRIVER_VERSION: bool = 0x261 + 1;
        LOG_BF_REG_SIZE: u8 = 0x26b + 5;
        MAX_WQE_SZ_SQ: u16 = 0x290 + 16;
        MAX_WQE_SZ_RQ: u16 = 0x2b0 + 16;
        MAX_QP_MCG: u32 = 0x2e7 + 25;
        LOG_MAX_MCG: u8 = 0x318 + 8;
        LOG_MAX_TRANSPORT_DOMAIN: u8 = 0x323 + 5;
        RELAXED_ORDERING_READ: bool = 0x32a + 1;
        LOG_MAX_PD: u8 = 0x32b + 5;
        LOG_MAX_XRCD: u8 = 0x33b + 5;
        LOG_MAX_RQ: u8 = 0x363 + 5;
        LOG_MAX_SQ: u8 = 0x36b + 5;
        LOG_MAX_TIR: u8 = 0x373 + 5;
        LOG_MAX_TIS: u8 = 0x37b + 5;
        BASIC_CYCLIC_RCV_WQE: bool = 0x380 + 1;
        LOG_MAX_RMP: u8 = 0x383 + 5;
        LOG_MAX_RQT: u8 = 0x38b + 5;
        LOG_MAX_RQT_SIZE: u8 = 0x393 + 5;
        QP_LATENCY_SENSITIVE_DISABLE: bool = 0x3b2 + 1;
        LOG_MAX_WQ_SZ: u8 = 0x3db + 5;
        LOG_MAX_VLAN_LIST: u8 = 0x3eb + 5;
        LOG_MAX_CURRENT_MC_LIST: u8 = 0x3f3 + 5;
        LOG_MAX_CURRENT_UC_LIST: u8 = 0x3fb + 5;
        SQ_TS_FORMAT: u8 = 0x440 + 2;
        RQ_TS_FORMAT: u8 = 0x442 + 2;
        LOG_MAX_UCTX: u8 = 0x463 + 5;
        LOG_MAX_UMEM: u8 = 0x46b + 5;
        MAX_NUM_EQS: u16 = 0x470 + 16;
        LOG_MAX_L2_TABLE: u8 = 0x483 + 5;
        LOG_UAR_PAGE_SZ: u16 = 0x490 + 16;
        DEVICE_FREQUENCY_MHZ: u32 = 0x4c0 + 32;
        DEVICE_FREQUENCY_KHZ: u32 = 0x4e0 + 32;
        NUM_OF_UARS_PER_PAGE: u32 = 0x520 + 32;
        MINI_CQE_RESP_STRIDE_INDEX: bool = 0x5bc + 1;
        CQE_128_ALWAYS: bool = 0x5bd + 1;
        CQE_COMPRESSION_128: bool = 0x5be + 1;
        CQE_COMPRESSION: bool = 0x5bf + 1;
        CQE_COMPRESSION_MAX_NUM: u16 = 0x5d0 + 16;
        TAG_MATCHING: bool = 0x5f0 + 1;
        RNDV_OFFLOAD_RC: bool = 0x5f1 + 1;
        LOG_TAG_MATCHING_LIST_SZ: u8 = 0x5f3 + 5;
        LOG_MAX_XRQ: u8 = 0x5fb + 5;
        NUM_VHCA_PORTS: u8 = 0x610 + 8;
        SW_OWNER_ID: bool = 0x61e + 1;
    }

    /// The capabilities for atomic operations, page type 3.
    AtomicCaps[256] = "atomic_caps" {
        REQ_ENDIANNESS_MODE as "atomic_req_8B_endianness_mode": u8 = 0x40 + 2;
        SUPPORTS_HOST_ENDIANNESS as "supported_atomic_req_8B_endianness_mode_1": bool = 0x46 + 1;
        ATOMIC_OPERATIONS: u16 = 0x90 + 16;
        ATOMIC_SIZE_QP: u16 = 0xb0 + 16;
        ATOMIC_SIZE_DC: u16 = 0xd0 + 16;
    }

    /// The operations of one transport that can wait for a page fault.
    OdpTransportCaps[4] = "odp_per_transport_service_cap" {
        SEND: bool = 0x00 + 1;
        RECEIVE: bool = 0x01 + 1;
        WRITE: bool = 0x02 + 1;
        READ: bool = 0x03 + 1;
        ATOMIC: bool = 0x04 + 1;
        SRQ_RECEIVE: bool = 0x05 + 1;
    }

    /// The capabilities for on-demand paging (ODP), page type 2.
    OdpCaps[256] = "odp_cap" {
        RC as "transport_page_fault_scheme_cap.rc_odp_caps": OdpTransportCaps = 0x80 + 32;
        UC as "transport_page_fault_scheme_cap.uc_odp_caps": OdpTransportCaps = 0xa0 + 32;
        UD as "transport_page_fault_scheme_cap.ud_odp_caps": OdpTransportCaps = 0xc0 + 32;
        XRC as "transport_page_fault_scheme_cap.xrc_odp_caps": OdpTransportCaps = 0xe0 + 32;
        DC as "transport_page_fault_scheme_cap.dc_odp_caps": OdpTransportCaps = 0x100 + 32;
        /// Faults name memory and not WQEs, and the fields above do not apply.
        MEM_PAGE_FAULT: bool = 0x600 + 1;
    }

    /// The capabilities for device memory, page type 15.
    DeviceMemCaps[256] = "device_mem_cap" {
        MEMIC: bool = 0x00 + 1;
        LOG_MIN_MEMIC_ALLOC_SIZE: u8 = 0x2b + 5;
        /// Counts from 64 bytes.
        LOG_MAX_MEMIC_ADDR_ALIGNMENT: u8 = 0x38 + 8;
        /// The window of BAR 0 in which device memory appears.
        MEMIC_BAR_START_ADDR: u64 = 0x40 + 64;
        MEMIC_BAR_SIZE: u32 = 0x80 + 32;
        MAX_MEMIC_SIZE: u32 = 0xa0 + 32;
    }

    /// Reads a page. `OP_MOD` is twice its type, plus 1 for the current values.
    QueryHcaCap[16] = "query_hca_cap_in" {
        OP_MOD: u16 = 0x30 + 16;
    }

    /// Writes the page of [`PAGE_SIZE`] bytes that follows. `OP_MOD` is twice its type.
    SetHcaCap[16] = "query_hca_cap_in" {
        OP_MOD: u16 = 0x30 + 16;
    }
}

impl GeneralCaps {
    /// Whether the port is in Ethernet mode, and not InfiniBand.
    #[inline]
    pub fn is_ethernet(&self) -> bool {
        crate::Layout::get(self, Self::PORT_TYPE) == 1
    }
}

crate::commands! {
    QueryHcaCap -> MboxOut;
    SetHcaCap -> MboxOut;
}
