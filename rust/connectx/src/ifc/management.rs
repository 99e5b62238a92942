// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The registers that concern the board: its sensors, cables and firmware images.

use crate::Layout;

crate::layouts! {
    /// Which of the registers from 0x9000 on the function may use.
    Mcam[72] = "mcam_reg" {
        ACCESS_REG_GROUP: u8 = 0x18 + 8;
        MCQI as "mng_access_reg_cap_mask.access_regs.mcqi": bool = 0x5e + 1;
        MCQS as "mng_access_reg_cap_mask.access_regs.mcqs": bool = 0x5f + 1;
        MTMP as "mng_access_reg_cap_mask.access_regs.mtmp": bool = 0xb5 + 1;
    }

    /// The temperature sensors of the chip and the board.
    Mtcap[16] = "mtcap_reg" {
        SENSOR_COUNT: u8 = 0x19 + 7;
        SENSOR_MAP: u64 = 0x40 + 64;
    }

    /// One temperature sensor. Temperatures are signed, in eighths of a degree Celsius.
    Mtmp[32] = "mtmp_reg" {
        SENSOR_INDEX: u16 = 0x14 + 12;
        TEMPERATURE: u16 = 0x30 + 16;
        /// Makes the card keep `MAX_TEMPERATURE`.
        MTE: bool = 0x40 + 1;
        /// Resets `MAX_TEMPERATURE`.
        MTR: bool = 0x41 + 1;
        MAX_TEMPERATURE: u16 = 0x50 + 16;
        TEMP_THRESHOLD_HI: u16 = 0x70 + 16;
        SENSOR_NAME_HI: u32 = 0xc0 + 32;
        SENSOR_NAME_LO: u32 = 0xe0 + 32;
    }

    /// The module, or end of a cable, that each lane of a port goes to.
    Pmlp[64] = "pmlp_reg" {
        LOCAL_PORT: u8 = 0x08 + 8;
        WIDTH: u8 = 0x18 + 8;
        /// The low byte is the module's number.
        LANE0_MODULE_MAPPING: u32 = 0x20 + 32;
    }

    /// The state of one component of the flash.
    Mcqs[16] = "mcqs_reg" {
        LAST_INDEX_FLAG: bool = 0x00 + 1;
        COMPONENT_INDEX: u16 = 0x10 + 16;
        IDENTIFIER: u16 = 0x30 + 16;
        COMPONENT_UPDATE_STATE: u8 = 0x5c + 4;
    }

    /// A component's version. The header leaves out the 124 bytes of data, which are part of this.
    McqiVersion[148] {
        READ_PENDING_COMPONENT: bool = 0x00 + 1;
        COMPONENT_INDEX: u16 = 0x10 + 16;
        INFO_TYPE: u8 = 0x5b + 5;
        DATA_SIZE: u16 = 0xb0 + 16;
        MAJOR: u8 = 0xe0 + 8;
        MINOR: u8 = 0xe8 + 8;
        SUBMINOR: u16 = 0xf0 + 16;
    }
}

impl Mtmp {
    /// The `SENSOR_INDEX` of module 0.
    pub const FIRST_MODULE: u16 = 64;
}

impl Mcqs {
    /// The `IDENTIFIER` of the firmware's image.
    pub const BOOT_IMG: u16 = 1;
    /// The `COMPONENT_UPDATE_STATE` of a new image that waits for a reset.
    pub const ACTIVE_PENDING_RESET: u8 = 4;
}

impl McqiVersion {
    /// Asks for the version of the running image of component 0.
    pub fn query() -> Self {
        Self::ZERO
            .with(Self::INFO_TYPE, 1)
            .with(Self::DATA_SIZE, 124)
    }
}
