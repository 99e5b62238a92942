// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Structures that the card reads and writes in host memory, outside commands.
//!
//! They are written out here, and not shared with the driver, so that the two can disagree.
//!
//! A name in quotes is the one under which the trace shows a segment or a field.

connectx::layouts! {
    /// One slot of the command queue.
    CmdQueueEntry[64] {
        TYPE: u8 = 0x00 + 8;
        RESERVED_AFTER_TYPE: u32 = 0x08 + 24;
        INPUT_LENGTH: u32 = 0x20 + 32;
        INPUT_MAILBOX: u64 = 0x40 + 64;
        INPUT_INLINE: [u8; 16] = 0x80 + 128;
        OUTPUT_INLINE: [u8; 16] = 0x100 + 128;
        OUTPUT_MAILBOX: u64 = 0x180 + 64;
        OUTPUT_LENGTH: u32 = 0x1c0 + 32;
        TOKEN: u8 = 0x1e0 + 8;
        SIGNATURE: u8 = 0x1e8 + 8;
        RESERVED_AFTER_SIGNATURE: u8 = 0x1f0 + 8;
        STATUS: u8 = 0x1f8 + 7;
        OWNERSHIP: bool = 0x1ff + 1;
    }

    /// What follows the data of a mailbox.
    MailboxTrailer[64] {
        NEXT: u64 = 0x180 + 64;
        BLOCK_NUMBER: u32 = 0x1c0 + 32;
        TOKEN: u8 = 0x1e8 + 8;
    }

    /// An EQE. The fields from byte 32 depend on the type.
    Eqe[64] {
        TYPE: u8 = 0x08 + 8;
        SUB_TYPE: u8 = 0x18 + 8;
        CMD_VECTOR: u32 = 0x100 + 32;
        CQ_ERR_CQN: u32 = 0x100 + 32;
        MODULE_STATUS: u8 = 0x11c + 4;
        MODULE_ERROR_TYPE: u8 = 0x134 + 4;
        SENSOR_WARNING_LSB: u64 = 0x140 + 64;
        FUNCTION_ID: u16 = 0x110 + 16;
        NUM_PAGES: u32 = 0x120 + 32;
        PORT: u8 = 0x140 + 4;
        CQ_ERR_SYNDROME: u8 = 0x158 + 8;
        QUEUE_TYPE: u8 = 0x1a0 + 8;
        QUEUE_NUMBER: u32 = 0x1c0 + 32;
        OWNER: bool = 0x1ff + 1;
    }

    /// The EQE of a page fault in the data that a WQE names.
    WqeFaultEqe[64] {
        /// How much of the WQE's data comes before the fault.
        BYTES_COMMITTED: u32 = 0x100 + 32;
        WQE_INDEX: u16 = 0x130 + 16;
        PACKET_LENGTH: u16 = 0x150 + 16;
        TOKEN: u32 = 0x168 + 24;
        FAULT_TYPE: u8 = 0x1c5 + 3;
        WQ_NUMBER: u32 = 0x1c8 + 24;
    }

    /// The EQE of a page fault in the memory that a peer's request names.
    RdmaFaultEqe[64] {
        BYTES_COMMITTED: u32 = 0x100 + 32;
        R_KEY: u32 = 0x120 + 32;
        PACKET_LENGTH: u16 = 0x150 + 16;
        /// Zero if the packet does not tell.
        RDMA_OP_LEN: u32 = 0x160 + 32;
        RDMA_VA: u64 = 0x180 + 64;
        FAULT_TYPE: u8 = 0x1c0 + 8;
        TOKEN: u32 = 0x1c8 + 24;
    }

    /// A CQE.
    Cqe[64] {
        UNDEFINED: [u8; 16] = 0x00 + 128;
        /// In the CQE of a matched tag, the message's header.
        TMH: Tmh = 0x00 + 128;
        /// These two are in the CQE of an operation on a tag list.
        TM_SUCCESS: bool = 0x00 + 1;
        HW_PHASE_CNT: u16 = 0x20 + 16;
        /// These three are in the CQE of a frame.
        RSS_HASH_RESULT: u32 = 0x60 + 32;
        RSS_HTYPE_L4: u8 = 0x80 + 2;
        RSS_HTYPE_IP: u8 = 0x84 + 2;
        ML_PATH: u8 = 0x89 + 7;
        /// The sum of all that follows the link header.
        CHECK_SUM: u16 = 0xa0 + 16;
        SLID: u16 = 0xb0 + 16;
        GRH: u8 = 0xc2 + 2;
        SL: u8 = 0xc4 + 4;
        RQPN: u32 = 0xc8 + 24;
        L4_OK: bool = 0xe5 + 1;
        L3_OK: bool = 0xe6 + 1;
        L4_HDR_TYPE: u8 = 0xe9 + 3;
        L3_HDR_TYPE: u8 = 0xec + 2;
        HAS_VLAN: bool = 0xef + 1;
        VLAN_INFO: u16 = 0xf0 + 16;
        SRQN_UIDX: u32 = 0x108 + 24;
        /// Immediate data, an invalidated R_Key or a P_Key.
        IMM_INVAL_PKEY: u32 = 0x120 + 32;
        /// 1 for tag matching, and otherwise 0.
        APP: u8 = 0x140 + 8;
        APP_OP: u8 = 0x148 + 8;
        /// The index of the matched tag.
        APP_INFO: u16 = 0x150 + 16;
        BYTE_CNT: u32 = 0x160 + 32;
        TIMESTAMP: u64 = 0x180 + 64;
        /// In an error CQE, which has no time stamp.
        SYNDROME: u8 = 0x1b8 + 8;
        WQE_OPCODE: u8 = 0x1c0 + 8;
        QPN: u32 = 0x1c8 + 24;
        WQE_COUNTER: u16 = 0x1e0 + 16;
        OPCODE: u8 = 0x1f8 + 4;
        INLINE_SCATTER_64: bool = 0x1fc + 1;
        INLINE_SCATTER_32: bool = 0x1fd + 1;
        SOLICITED: bool = 0x1fe + 1;
        OWNER: bool = 0x1ff + 1;
    }

    /// The control segment, which starts every send WQE. Its first 8 bytes are also the doorbell.
    CtrlSeg[16] = "ControlSegment" {
        OPMOD: u8 = 0x00 + 8;
        WQE_INDEX as "index": u16 = 0x08 + 16;
        OPCODE: u8 = 0x18 + 8;
        QPN: u32 = 0x20 + 24;

        DS as "size_in_octwords": u8 = 0x3a + 6;
        FENCE: u8 = 0x58 + 3;
        CQ_UPDATE as "signalled": bool = 0x5c + 1;
        SOLICITED: bool = 0x5e + 1;
        /// Immediate data, or the MKey to change or invalidate.
        IMM as "immediate": u32 = 0x60 + 32;
    }

    XrcSeg[16] = "XrcSegment" {
        XRC_SRQN as "srq": u32 = 0x08 + 24;
    }

    RaddrSeg[16] = "RemoteSegment" {
        RADDR as "address": u64 = 0x00 + 64;
        RKEY as "key": u32 = 0x40 + 32;
    }

    AtomicSeg[16] = "AtomicSegment" {
        SWAP_ADD as "swap_or_add": u64 = 0x00 + 64;
        COMPARE: u64 = 0x40 + 64;
    }

    /// A data segment, which holds one SGE. A KLM has the same form.
    DataSeg[16] = "DataSegment" {
        INLINE: bool = 0x00 + 1;
        BYTE_COUNT as "length": u32 = 0x01 + 31;
        LKEY as "key": u32 = 0x20 + 32;
        ADDR as "address": u64 = 0x40 + 64;
    }

    /// The start of the address vector (AV) of a UD or DC send.
    BaseAv[16] = "AddressVector" {
        /// For DC, these two are the halves of the access key.
        Q_KEY: u32 = 0x00 + 32;
        DC_KEY_LOW: u32 = 0x20 + 32;
        EXT as "has_global_part": bool = 0x40 + 1;
        DQP_DCT as "qpn": u32 = 0x48 + 24;
        STAT_RATE as "static_rate": u8 = 0x60 + 4;
        SL: u8 = 0x64 + 4;
        MLID as "path_bits": u8 = 0x69 + 7;
        RLID as "dlid": u16 = 0x70 + 16;
    }

    GrhAv[32] = "GlobalAddressVector" {
        RMAC: [u8; 6] = 0x20 + 48;
        TCLASS as "traffic_class": u8 = 0x50 + 8;
        HOP_LIMIT: u8 = 0x58 + 8;
        GRH: bool = 0x61 + 1;
        SRC_ADDR_INDEX as "gid_index": u8 = 0x64 + 8;
        FLOW_LABEL: u32 = 0x6c + 20;
        RGID as "dgid": [u8; 16] = 0x80 + 128;
    }

    /// Comes before the Ethernet segment.
    EthPad[16] = "Padding" {
        RESERVED: [u8; 16] = 0x00 + 128;
    }

    /// The offloads for a frame. Inline headers start in its last two bytes.
    EthSeg[16] = "OffloadSegment" {
        L4_CSUM as "l4_checksum": bool = 0x20 + 1;
        L3_CSUM as "l3_checksum": bool = 0x21 + 1;
        MSS: u16 = 0x30 + 16;
        INLINE_HDR_SZ as "header_size": u16 = 0x60 + 16;
    }

    /// Says how a UMR changes an MKey.
    UmrCtrlSeg[48] = "UmrSegment" {
        INLINE: bool = 0x00 + 1;
        /// Fail if the MKey is free.
        CHECK_FREE as "must_be_valid": bool = 0x01 + 1;
        /// Fail if it is not.
        CHECK_NOT_FREE as "must_be_free": bool = 0x02 + 1;
        TRANSLATION_OFFSET_EN as "has_offset": bool = 0x03 + 1;
        CHECK_QPN: bool = 0x04 + 1;
        XLT_OCTOWORDS as "octwords": u16 = 0x20 + 16;
        XLT_OFFSET as "offset_low": u16 = 0x30 + 16;
        MKEY_MASK as "mask": u64 = 0x40 + 64;
        XLT_OFFSET_47_16 as "offset_high": u32 = 0x80 + 32;
    }

    /// The T10-DIF settings of one domain.
    BsfDif[16] {
        VALID: bool = 0x00 + 1;
        APP_TAG: u16 = 0x10 + 16;
        REF_TAG: u32 = 0x20 + 32;
        GUARD_TYPE: u8 = 0x40 + 8;
        SEED: bool = 0x4c + 1;
        INC_REF_TAG: bool = 0x69 + 1;
        ESCAPE: u8 = 0x6e + 2;
        APP_TAG_MASK: u16 = 0x70 + 16;
    }

    /// The byte stream format (BSF) of an MKey with signatures.
    Bsf[64] {
        SIZE_CODE: u8 = 0x00 + 2;
        /// The domains have the same block structure.
        SBS: bool = 0x03 + 1;
        CHECK_MASK: u8 = 0x08 + 8;
        /// With `SBS`, this is the mask of the bytes to copy.
        WIRE_BLOCK_SIZE: u8 = 0x10 + 8;
        MEM_BLOCK_SIZE: u8 = 0x18 + 8;
        /// Zero for T10-DIF.
        WIRE_FORMAT: u8 = 0x40 + 8;
        WIRE_PSV: u32 = 0x48 + 24;
        MEM_FORMAT: u8 = 0x60 + 8;
        MEM_PSV: u32 = 0x68 + 24;
        WIRE_DIF: BsfDif = 0x100 + 128;
        MEM_DIF: BsfDif = 0x180 + 128;
    }

    SetPsvSeg[16] {
        PSV: u32 = 0x00 + 32;
        TRANSIENT_SIGNATURE: u64 = 0x40 + 64;
    }

    /// The CQE of a signature error. Each signature is split in two halves.
    SigErrCqe[64] {
        EXPECTED_HIGH: u32 = 0x80 + 32;
        ACTUAL_HIGH: u32 = 0xa0 + 32;
        EXPECTED_LOW: u32 = 0xc0 + 32;
        ACTUAL_LOW: u32 = 0xe0 + 32;
        BAD_GUARD: bool = 0x102 + 1;
        BAD_APP_TAG: bool = 0x103 + 1;
        BAD_REF_TAG: bool = 0x104 + 1;
        /// 0 for the wire, and 1 for memory.
        DOMAIN: u8 = 0x118 + 8;
        MKEY: u32 = 0x120 + 32;
        ERR_OFFSET: u64 = 0x140 + 64;
    }

    /// An entry of an MKey's MTT.
    Mtt[8] = "PageEntry" {
        PTAG as "page": u64 = 0x00 + 52;
        WR_EN as "writable": bool = 0x3e + 1;
        RD_EN as "readable": bool = 0x3f + 1;
    }

    /// An operation on the tag list of an XRQ.
    TmSeg[32] {
        OPCODE: u8 = 0x00 + 4;
        CQE_REQ: bool = 0x08 + 1;
        HAS_SW_CNT: bool = 0x09 + 1;
        /// The entry to remove, or the one that the append after this one will take.
        INDEX: u16 = 0x10 + 16;
        SW_CNT: u16 = 0x30 + 16;
        APPEND_TAG: u64 = 0x80 + 64;
        APPEND_MASK: u64 = 0xc0 + 64;
    }

    /// The tag matching header, which starts every send to an XRQ.
    Tmh[16] {
        OPCODE: u8 = 0x00 + 8;
        TAG: u64 = 0x40 + 64;
    }

    /// The rendezvous header, which follows it and says where the data waits.
    Rvh[16] {
        VA: u64 = 0x00 + 64;
        RKEY: u32 = 0x40 + 32;
        LEN: u32 = 0x60 + 32;
    }

    /// The start of an SRQ's WQE.
    SrqNextSeg[16] {
        NEXT_WQE_INDEX: u16 = 0x10 + 16;
    }
}
