// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Structures that the card reads and writes in host memory, outside commands.
//!
//! They are written out here, and not shared with the driver, so that the two can disagree.

connectx::layouts! {
    /// One slot of the command queue.
    Descriptor[64] {
        TYPE: u8 = 0x00 + 8;
        RESERVED_AFTER_TYPE: u32 = 0x08 + 24;
        INPUT_LENGTH: u32 = 0x20 + 32;
        INPUT_MAILBOX: u64 = 0x40 + 64;
        INPUT: [u8; 16] = 0x80 + 128;
        OUTPUT: [u8; 16] = 0x100 + 128;
        OUTPUT_MAILBOX: u64 = 0x180 + 64;
        OUTPUT_LENGTH: u32 = 0x1c0 + 32;
        TOKEN: u8 = 0x1e0 + 8;
        SIGNATURE: u8 = 0x1e8 + 8;
        RESERVED_AFTER_SIGNATURE: u8 = 0x1f0 + 8;
        DELIVERY: u8 = 0x1f8 + 7;
        CARD_OWNS: bool = 0x1ff + 1;
    }

    /// What follows the data of a mailbox.
    MailboxTrailer[64] {
        NEXT: u64 = 0x180 + 64;
        BLOCK_NUMBER: u32 = 0x1c0 + 32;
        TOKEN: u8 = 0x1e8 + 8;
    }

    /// An event queue entry. The fields from byte 32 depend on the type.
    Eqe[64] {
        TYPE: u8 = 0x08 + 8;
        SUBTYPE: u8 = 0x18 + 8;
        COMMAND_SLOTS: u32 = 0x100 + 32;
        FAILED_CQ: u32 = 0x100 + 32;
        PAGES: u32 = 0x120 + 32;
        PORT: u8 = 0x140 + 4;
        CQ_SYNDROME: u8 = 0x158 + 8;
        QUEUE: u32 = 0x1c0 + 32;
        OWNER: bool = 0x1ff + 1;
    }

    /// A completion queue entry.
    Cqe[64] {
        UNDEFINED: [u8; 16] = 0x00 + 128;
        PATH_BITS: u8 = 0x89 + 7;
        SLID: u16 = 0xb0 + 16;
        GRH: u8 = 0xc2 + 2;
        SL: u8 = 0xc4 + 4;
        SOURCE_QP: u32 = 0xc8 + 24;
        L4_OK: bool = 0xe5 + 1;
        L3_OK: bool = 0xe6 + 1;
        SRQ_OR_USER_INDEX: u32 = 0x108 + 24;
        /// Immediate data, an invalidated key or a P_Key.
        IMMEDIATE: u32 = 0x120 + 32;
        BYTE_COUNT: u32 = 0x160 + 32;
        TIMESTAMP: u64 = 0x180 + 64;
        /// In an error entry, which has no time stamp.
        SYNDROME: u8 = 0x1b8 + 8;
        SEND_OPCODE: u8 = 0x1c0 + 8;
        QPN: u32 = 0x1c8 + 24;
        WQE_COUNTER: u16 = 0x1e0 + 16;
        OPCODE: u8 = 0x1f8 + 4;
        SCATTERED_64: bool = 0x1fc + 1;
        SCATTERED_32: bool = 0x1fd + 1;
        SOLICITED: bool = 0x1fe + 1;
        OWNER: bool = 0x1ff + 1;
    }

    /// The start of every send work request. Its first 8 bytes are also the doorbell.
    ControlSegment[16] {
        INDEX: u16 = 0x08 + 16;
        OPCODE: u8 = 0x18 + 8;
        QPN: u32 = 0x20 + 24;

        SIZE_IN_OCTWORDS: u8 = 0x3a + 6;
        FENCE: u8 = 0x58 + 3;
        SIGNALLED: bool = 0x5c + 1;
        SOLICITED: bool = 0x5e + 1;
        /// Immediate data, or the key to change or invalidate.
        IMMEDIATE: u32 = 0x60 + 32;
    }

    XrcSegment[16] {
        SRQ: u32 = 0x08 + 24;
    }

    RemoteSegment[16] {
        ADDRESS: u64 = 0x00 + 64;
        KEY: u32 = 0x40 + 32;
    }

    AtomicSegment[16] {
        SWAP_OR_ADD: u64 = 0x00 + 64;
        COMPARE: u64 = 0x40 + 64;
    }

    /// Points to data. An entry of an indirect key (KLM) has the same form.
    DataSegment[16] {
        INLINE: bool = 0x00 + 1;
        LENGTH: u32 = 0x01 + 31;
        KEY: u32 = 0x20 + 32;
        ADDRESS: u64 = 0x40 + 64;
    }

    /// The destination of a datagram.
    AddressVector[16] {
        Q_KEY: u32 = 0x00 + 32;
        HAS_GLOBAL_PART: bool = 0x40 + 1;
        QPN: u32 = 0x48 + 24;
        STATIC_RATE: u8 = 0x60 + 4;
        SL: u8 = 0x64 + 4;
        PATH_BITS: u8 = 0x69 + 7;
        DLID: u16 = 0x70 + 16;
    }

    GlobalAddressVector[32] {
        TRAFFIC_CLASS: u8 = 0x50 + 8;
        HOP_LIMIT: u8 = 0x58 + 8;
        GRH: bool = 0x61 + 1;
        GID_INDEX: u8 = 0x64 + 8;
        FLOW_LABEL: u32 = 0x6c + 20;
        DGID: [u8; 16] = 0x80 + 128;
    }

    /// Comes before the offloads.
    Padding[16] {
        RESERVED: [u8; 16] = 0x00 + 128;
    }

    /// The offloads for an IPoIB datagram. Inline headers start in its last two bytes.
    OffloadSegment[16] {
        L4_CHECKSUM: bool = 0x20 + 1;
        L3_CHECKSUM: bool = 0x21 + 1;
        MSS: u16 = 0x30 + 16;
        HEADER_SIZE: u16 = 0x60 + 16;
    }

    /// Says how a work request changes a memory key.
    UmrSegment[48] {
        INLINE: bool = 0x00 + 1;
        MUST_BE_VALID: bool = 0x01 + 1;
        MUST_BE_FREE: bool = 0x02 + 1;
        HAS_OFFSET: bool = 0x03 + 1;
        CHECK_QPN: bool = 0x04 + 1;
        OCTWORDS: u16 = 0x20 + 16;
        OFFSET_LOW: u16 = 0x30 + 16;
        MASK: u64 = 0x40 + 64;
        OFFSET_HIGH: u32 = 0x80 + 32;
    }

    /// An entry of a key's list of pages (MTT).
    PageEntry[8] {
        PAGE: u64 = 0x00 + 52;
        WRITABLE: bool = 0x3e + 1;
        READABLE: bool = 0x3f + 1;
    }

    /// The start of an entry of a shared receive queue.
    SrqLink[16] {
        NEXT: u16 = 0x10 + 16;
    }
}
