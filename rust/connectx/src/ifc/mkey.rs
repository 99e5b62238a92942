// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Memory keys (MKeys).

use super::{CreateOut, MboxOut};

/// How an MKey translates addresses: [`Mkc::ACCESS_MODE_1_0`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AccessMode {
    /// Not at all: the addresses are DMA addresses.
    Pa = 0,
    /// Through an MTT, which lists pages of one size.
    Mtt = 1,
    /// Through KLMs, each of which is a byte range of another MKey.
    Klm = 2,
    /// Through KSMs, each of which is a range of one size in another MKey.
    Ksm = 3,
    /// Not at all: the addresses are those of device memory. The top bit goes in
    /// [`Mkc::ACCESS_MODE_4_2`].
    Memic = 5,
}

crate::layouts! {
    /// The context of an MKey.
    Mkc[64] = "mkc" {
        FREE: bool = 0x01 + 1;
        ACCESS_MODE_4_2: u8 = 0x03 + 3;
        RELAXED_ORDERING_WRITE: bool = 0x0d + 1;
        UMR_EN: bool = 0x10 + 1;
        A: bool = 0x11 + 1;
        RW: bool = 0x12 + 1;
        RR: bool = 0x13 + 1;
        LW: bool = 0x14 + 1;
        LR: bool = 0x15 + 1;
        ACCESS_MODE_1_0: u8 = 0x16 + 2;
        QPN: u32 = 0x20 + 24;
        MKEY_7_0: u8 = 0x38 + 8;
        LENGTH64: bool = 0x60 + 1;
        BSF_EN: bool = 0x61 + 1;
        /// The card reports a signature error only while its own count, of one bit, differs.
        EXPECTED_SIGERR_COUNT: bool = 0x65 + 1;
        EN_RINVAL: bool = 0x67 + 1;
        PD: u32 = 0x68 + 24;
        START_ADDR: u64 = 0x80 + 64;
        LEN: u64 = 0xc0 + 64;
        BSF_OCTWORD_SIZE: u32 = 0x100 + 32;
        TRANSLATIONS_OCTWORD_SIZE: u32 = 0x1a0 + 32;
        RELAXED_ORDERING_READ: bool = 0x1d9 + 1;
        LOG_PAGE_SIZE: u8 = 0x1da + 6;
    }

    /// Followed by the MKey's MTT entries or KLMs.
    CreateMkey[272] = "create_mkey_in" {
        PG_ACCESS: bool = 0x60 + 1;
        CONTEXT as "memory_key_mkey_entry": Mkc = 0x80 + 512;
        TRANSLATIONS_OCTWORD_ACTUAL_SIZE: u32 = 0x300 + 32;
    }

    /// Reads an MKey.
    QueryMkey[16] = "query_mkey_in" {
        MKEY_INDEX: u32 = 0x48 + 24;
    }

    /// An MKey's context and its first entries. More follow, as far as the output has room.
    QueryMkeyOut[304] = "query_mkey_out" {
        CONTEXT as "memory_key_mkey_entry": Mkc = 0x80 + 512;
        FIRST_ENTRY as "bsf0_klm0_pas_mtt0_1": [u8; 16] = 0x880 + 128;
    }

    /// Makes protection signature values (PSVs), in which the card keeps a running signature.
    CreatePsv[16] = "create_psv_in" {
        NUM_PSV: u8 = 0x40 + 4;
        PD: u32 = 0x48 + 24;
    }

    /// The numbers of the new PSVs.
    CreatePsvOut[32] = "create_psv_out" {
        PSV0_INDEX: u32 = 0x88 + 24;
        PSV1_INDEX: u32 = 0xa8 + 24;
        PSV2_INDEX: u32 = 0xc8 + 24;
        PSV3_INDEX: u32 = 0xe8 + 24;
    }

    /// Asks for the MKeys that the card has of itself.
    QuerySpecialContexts[16] = "query_special_contexts_in" {
        OP_MOD: u16 = 0x30 + 16;
    }

    /// Each of these MKeys is valid if the capability of its name is set.
    QuerySpecialContextsOut[32] = "query_special_contexts_out" {
        /// The L_Key of a null MR, which discards what is written and reads as zeros.
        DUMP_FILL_MKEY: u32 = 0x40 + 32;
        /// A KSM that names it has no memory, so an access there is a page fault.
        NULL_MKEY: u32 = 0x80 + 32;
        TERMINATE_SCATTER_LIST_MKEY: u32 = 0xa0 + 32;
    }

    /// Lets a QP go on after a page fault. The type, the WQ and the token are those of the EQE.
    PageFaultResume[16] = "page_fault_resume_in" {
        /// The pages cannot be had, so the request fails.
        ERROR as "page_fault_info.trans_page_fault_info.error": bool = 0x40 + 1;
        PAGE_FAULT_TYPE as "page_fault_info.trans_page_fault_info.page_fault_type": u8 = 0x45 + 3;
        /// For an RDMA fault, the token again.
        WQ_NUMBER as "page_fault_info.trans_page_fault_info.wq_number": u32 = 0x48 + 24;
        FAULT_TOKEN as "page_fault_info.trans_page_fault_info.fault_token": u32 = 0x68 + 24;
    }
}

crate::commands! {
    CreateMkey -> CreateOut;
    QueryMkey -> QueryMkeyOut;
    CreatePsv -> CreatePsvOut;
    QuerySpecialContexts -> QuerySpecialContextsOut;
    PageFaultResume -> MboxOut;
}
