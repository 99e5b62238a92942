// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Commands that start and stop a PCI function, and lend it memory.

use super::MboxOut;

crate::layouts! {
    /// The first command.
    EnableHca[16] = "enable_hca_in" {
        FUNCTION_ID: u16 = 0x50 + 16;
    }

    /// The last command.
    DisableHca[16] = "disable_hca_in" {
        FUNCTION_ID: u16 = 0x50 + 16;
    }

    /// Asks which revisions of the command set (ISSIs) exist.
    QueryIssi[16] = "query_issi_in" {
        OP_MOD: u16 = 0x30 + 16;
    }

    /// The revisions of the command set.
    QueryIssiOut[112] = "query_issi_out" {
        CURRENT_ISSI: u16 = 0x50 + 16;
        SUPPORTED_ISSI_DW0: u32 = 0x360 + 32;
    }

    /// Chooses a revision of the command set.
    SetIssi[16] = "set_issi_in" {
        CURRENT_ISSI: u16 = 0x50 + 16;
    }

    /// Asks how many pages a stage of start-up needs.
    QueryPages[16] = "query_pages_in" {
        OP_MOD: u16 = 0x30 + 16;
        FUNCTION_ID: u16 = 0x50 + 16;
    }

    /// A signed number of pages.
    QueryPagesOut[16] = "query_pages_out" {
        FUNCTION_ID: u16 = 0x50 + 16;
        NUM_PAGES: u32 = 0x60 + 32;
    }

    /// Gives the pages whose addresses follow, or asks for some back.
    ManagePages[16] = "manage_pages_in" {
        OP_MOD: u16 = 0x30 + 16;
        FUNCTION_ID: u16 = 0x50 + 16;
        INPUT_NUM_ENTRIES: u32 = 0x60 + 32;
    }

    /// Counts the addresses that follow.
    ManagePagesOut[16] = "manage_pages_out" {
        OUTPUT_NUM_ENTRIES: u32 = 0x40 + 32;
    }

    /// Starts the function.
    InitHca[32] = "init_hca_in" {
        SW_OWNER_ID: [u8; 16] = 0x80 + 128;
    }

    /// Names the driver, as `SYSTEM,DRIVER,VERSION`, for the card's management interface.
    SetDriverVersion[80] = "set_driver_version_in" {
        DRIVER_VERSION: [u8; 64] = 0x80 + 512;
    }

    /// Stops the function.
    TeardownHca[16] = "teardown_hca_in" {
        PROFILE: u16 = 0x50 + 16;
    }

    /// Whether a forced teardown failed.
    TeardownHcaOut[16] = "teardown_hca_out" {
        STATE: bool = 0x7f + 1;
    }

    /// Asks for the board's identity.
    QueryAdapter[16] = "query_adapter_in" {
        OP_MOD: u16 = 0x30 + 16;
    }

    /// The board's identity.
    QueryAdapterOut[272] = "query_adapter_out" {
        IEEE_VENDOR_ID as "query_adapter_struct.ieee_vendor_id": u32 = 0x148 + 24;
        BOARD_ID as "query_adapter_struct.vsd_contd_psid": [u8; 16] = 0x800 + 128;
    }

    /// Writes (`OP_MOD` 0) or reads (1) the register that follows it and its reply.
    AccessReg[16] = "access_register_in" {
        OP_MOD: u16 = 0x30 + 16;
        REGISTER_ID: u16 = 0x50 + 16;
        ARGUMENT: u32 = 0x60 + 32;
    }
}

crate::commands! {
    EnableHca -> MboxOut;
    DisableHca -> MboxOut;
    QueryIssi -> QueryIssiOut;
    SetIssi -> MboxOut;
    QueryPages -> QueryPagesOut;
    ManagePages -> ManagePagesOut;
    InitHca -> MboxOut;
    SetDriverVersion -> MboxOut;
    TeardownHca -> TeardownHcaOut;
    QueryAdapter -> QueryAdapterOut;
    AccessReg -> MboxOut;
}

impl TeardownHca {
    /// The [`TeardownHca::PROFILE`] after which a driver disables a function that still has objects.
    pub const PREPARE_FAST_TEARDOWN: u16 = 2;
}
