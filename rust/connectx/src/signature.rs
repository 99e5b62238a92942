// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Signature offload: the card adds, checks and strips a field after each block of data.
//!
//! An MKey with signatures has two domains, memory and the wire, each with or without such fields.
//! Its byte stream format (BSF) describes both. Its length counts bytes in memory, and an access
//! counts bytes on the wire.

use crate::{ifc::GeneralCaps, layout::Field};

/// A SIG_ERR CQE says which domain has the error. libmlx5 needs that, and the kernel has no name
/// for it.
pub const SIGERR_DOMAIN_AND_SIG_TYPE: Field<GeneralCaps, bool> = Field::new(0x480, 1);

/// The size of a [`Bsf`].
pub const BSF_OCTOWORDS: u16 = 4;
/// The size of the T10-DIF field: a guard, an application tag and a reference tag.
pub const DIF_SIZE: u16 = 8;

crate::layouts! {
    /// The T10-DIF settings of one domain: `struct mlx5_bsf_inl`.
    BsfDif[16] {
        VALID: bool = 0x00 + 1;
        /// Each block starts from these values.
        REFRESH: bool = 0x01 + 1;
        APP_TAG: u16 = 0x10 + 16;
        REF_TAG: u32 = 0x20 + 32;
        /// 1 for a CRC, and 2 for an IP checksum.
        GUARD_TYPE: u8 = 0x40 + 8;
        REPEAT_BLOCK: bool = 0x48 + 1;
        /// The guard starts from all ones.
        SEED: bool = 0x4c + 1;
        INC_REF_TAG: bool = 0x69 + 1;
        /// A block is not checked if both of its tags are all ones.
        APP_REF_ESCAPE: bool = 0x6e + 1;
        /// Nor if its application tag is.
        APP_ESCAPE: bool = 0x6f + 1;
        APP_TAG_MASK: u16 = 0x70 + 16;
    }

    /// `struct mlx5_bsf`.
    Bsf[64] {
        /// 2 when it has both [`BsfDif`]s.
        SIZE_CODE: u8 = 0x00 + 2;
        /// The domains have the same block structure.
        SBS: bool = 0x03 + 1;
        /// One bit for each byte of the incoming field, from the top.
        CHECK_MASK: u8 = 0x08 + 8;
        /// With `SBS`, the bytes of the field that pass unchanged.
        COPY_MASK: u8 = 0x10 + 8;
        /// Without it, a [`block_size_code`].
        WIRE_BLOCK_SIZE: u8 = 0x10 + 8;
        MEM_BLOCK_SIZE: u8 = 0x18 + 8;
        RAW_DATA_SIZE: u32 = 0x20 + 32;
        WIRE_PSV: u32 = 0x48 + 24;
        MEM_PSV: u32 = 0x68 + 24;
        WIRE_DIF: BsfDif = 0x100 + 128;
        MEM_DIF: BsfDif = 0x180 + 128;
    }

    /// Takes the place of a KLM, and says that the card goes round the entries behind it.
    RepeatBlock[16] {
        BYTES_PER_CYCLE: u32 = 0x00 + 32;
        /// Always [`RepeatBlock::OPCODE`].
        OP: u32 = 0x20 + 32;
        REPEAT_COUNT: u32 = 0x40 + 32;
        NUM_ENTRIES: u16 = 0x70 + 16;
    }

    /// Gives some bytes to each cycle of a [`RepeatBlock`].
    RepeatEntry[16] {
        STRIDE: u16 = 0x00 + 16;
        BYTE_COUNT: u16 = 0x10 + 16;
        LKEY: u32 = 0x20 + 32;
        ADDR: u64 = 0x40 + 64;
    }

    /// The body of a SET_PSV WQE: the values for the first block.
    SetPsvSeg[16] {
        PSV: u32 = 0x00 + 32;
        GUARD: u16 = 0x40 + 16;
        APP_TAG: u16 = 0x50 + 16;
        REF_TAG: u32 = 0x60 + 32;
    }

    /// A CQE that reports a wrong field. It completes no WQE, and the transfer goes on.
    SigErrCqe[64] {
        EXPECTED_GUARD: u16 = 0x80 + 16;
        EXPECTED_APP_TAG: u16 = 0x90 + 16;
        ACTUAL_GUARD: u16 = 0xa0 + 16;
        ACTUAL_APP_TAG: u16 = 0xb0 + 16;
        EXPECTED_REF_TAG: u32 = 0xc0 + 32;
        ACTUAL_REF_TAG: u32 = 0xe0 + 32;
        BAD_GUARD: bool = 0x102 + 1;
        BAD_APP_TAG: bool = 0x103 + 1;
        BAD_REF_TAG: bool = 0x104 + 1;
        MKEY: u32 = 0x120 + 32;
        ERR_OFFSET: u64 = 0x140 + 64;
    }
}

impl RepeatBlock {
    /// Lies where a KLM has its key.
    pub const OPCODE: u32 = 0x400;
}

impl SigErrCqe {
    /// Its [`Cqe::OPCODE`](crate::cqe::Cqe::OPCODE).
    pub const OPCODE: u8 = 12;
}

/// How a BSF names a block of so many bytes of data, if every card with signatures can have one.
pub fn block_size_code(bytes: u16) -> Option<u8> {
    let place = [512, 520, 4096, 4160].iter().position(|&it| it == bytes)?;
    Some(place as u8 + 1)
}
