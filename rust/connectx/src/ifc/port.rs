// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The state and tables of a port.

use super::MboxOut;

crate::layouts! {
    /// Hands a MAD to the port's agents.
    MadIfc[272] = "mad_ifc_in" {
        OP_MOD: u16 = 0x30 + 16;
        REMOTE_LID: u16 = 0x40 + 16;
        PORT: u8 = 0x58 + 8;
        MAD: [u8; 256] = 0x80 + 2048;
    }

    /// An agent's answer.
    MadIfcOut[272] = "mad_ifc_out" {
        MAD as "response_mad_packet": [u8; 256] = 0x80 + 2048;
    }

    /// A port as this function sees it.
    HcaVportContext[512] = "hca_vport_context" {
        FIELD_SELECT: u32 = 0x00 + 32;
        SM_VIRT_AWARE: bool = 0x100 + 1;
        HAS_SMI: bool = 0x101 + 1;
        HAS_RAW: bool = 0x102 + 1;
        GRH_REQUIRED: bool = 0x103 + 1;
        NUM_PORT_PLANE: u8 = 0x108 + 8;
        PORT_PHYSICAL_STATE: u8 = 0x110 + 4;
        VPORT_STATE_POLICY: u8 = 0x114 + 4;
        PORT_STATE: u8 = 0x118 + 4;
        VPORT_STATE: u8 = 0x11c + 4;
        SYSTEM_IMAGE_GUID: u64 = 0x140 + 64;
        PORT_GUID: u64 = 0x180 + 64;
        NODE_GUID: u64 = 0x1c0 + 64;
        CAP_MASK1: u32 = 0x200 + 32;
        CAP_MASK1_FIELD_SELECT: u32 = 0x220 + 32;
        CAP_MASK2: u32 = 0x240 + 32;
        CAP_MASK2_FIELD_SELECT: u32 = 0x260 + 32;
        LID: u16 = 0x300 + 16;
        INIT_TYPE_REPLY: u8 = 0x314 + 4;
        LMC: u8 = 0x318 + 3;
        SUBNET_TIMEOUT: u8 = 0x31b + 5;
        SM_LID: u16 = 0x320 + 16;
        SM_SL: u8 = 0x330 + 4;
        QKEY_VIOLATION_COUNTER: u16 = 0x340 + 16;
        PKEY_VIOLATION_COUNTER: u16 = 0x350 + 16;
    }

    /// Reads a port's context.
    QueryHcaVportContext[16] = "query_hca_vport_context_in" {
        OTHER_VPORT: bool = 0x40 + 1;
        PORT_NUM: u8 = 0x4c + 4;
        VPORT_NUMBER: u16 = 0x50 + 16;
    }

    /// A port's context.
    QueryHcaVportContextOut[528] = "query_hca_vport_context_out" {
        CONTEXT as "hca_vport_context": HcaVportContext = 0x80 + 4096;
    }

    /// Changes a port's capability mask, or the GUIDs and the link policy of a VF.
    ModifyHcaVportContext[528] = "modify_hca_vport_context_in" {
        OTHER_VPORT: bool = 0x40 + 1;
        PORT_NUM: u8 = 0x4c + 4;
        VPORT_NUMBER: u16 = 0x50 + 16;
        CONTEXT as "hca_vport_context": HcaVportContext = 0x80 + 4096;
    }

    /// Reads a GID, which follows the reply.
    QueryHcaVportGid[16] = "query_hca_vport_gid_in" {
        PORT_NUM: u8 = 0x4c + 4;
        GID_INDEX: u16 = 0x70 + 16;
    }

    /// Counts the GIDs that follow.
    QueryHcaVportGidOut[16] = "query_hca_vport_gid_out" {
        GIDS_NUM: u16 = 0x60 + 16;
    }

    /// Reads a P_Key, which ends the 4 bytes that follow the reply.
    QueryHcaVportPkey[16] = "query_hca_vport_pkey_in" {
        PORT_NUM: u8 = 0x4c + 4;
        PKEY_INDEX: u16 = 0x70 + 16;
    }
}

crate::commands! {
    MadIfc -> MadIfcOut;
    QueryHcaVportContext -> QueryHcaVportContextOut;
    ModifyHcaVportContext -> MboxOut;
    QueryHcaVportGid -> QueryHcaVportGidOut;
    QueryHcaVportPkey -> MboxOut;
}

impl HcaVportContext {
    /// A bit of `FIELD_SELECT`.
    pub const SELECT_PORT_GUID: u32 = 1 << 0;
    /// Another.
    pub const SELECT_NODE_GUID: u32 = 1 << 1;
    /// Another.
    pub const SELECT_STATE_POLICY: u32 = 1 << 2;
    /// A value of `VPORT_STATE_POLICY`: the VF has no link.
    pub const POLICY_DOWN: u8 = 0;
    /// It always has one.
    pub const POLICY_UP: u8 = 1;
    /// It has one while the port has.
    pub const POLICY_FOLLOW: u8 = 2;
}
