// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! What a device and its ports can do.

use crate::Mtu;

c_flags! {
    /// Features that user space sees too.
    DeviceCaps: u64 {
        BAD_PKEY_CNTR = ib_device_cap_flags_IB_DEVICE_BAD_PKEY_CNTR,
        BAD_QKEY_CNTR = ib_device_cap_flags_IB_DEVICE_BAD_QKEY_CNTR,
        AUTO_PATH_MIG = ib_device_cap_flags_IB_DEVICE_AUTO_PATH_MIG,
        CHANGE_PHY_PORT = ib_device_cap_flags_IB_DEVICE_CHANGE_PHY_PORT,
        PORT_ACTIVE_EVENT = ib_device_cap_flags_IB_DEVICE_PORT_ACTIVE_EVENT,
        SYS_IMAGE_GUID = ib_device_cap_flags_IB_DEVICE_SYS_IMAGE_GUID,
        RC_RNR_NAK_GEN = ib_device_cap_flags_IB_DEVICE_RC_RNR_NAK_GEN,
        MEM_WINDOW = ib_device_cap_flags_IB_DEVICE_MEM_WINDOW,
        MEM_WINDOW_TYPE_2B = ib_device_cap_flags_IB_DEVICE_MEM_WINDOW_TYPE_2B,
        UD_IP_CSUM = ib_device_cap_flags_IB_DEVICE_UD_IP_CSUM,
        XRC = ib_device_cap_flags_IB_DEVICE_XRC,
        MEM_MGT_EXTENSIONS = ib_device_cap_flags_IB_DEVICE_MEM_MGT_EXTENSIONS,
        PCI_WRITE_END_PADDING = ib_device_cap_flags_IB_DEVICE_PCI_WRITE_END_PADDING,
    }
}

c_flags! {
    /// Features for ULPs.
    KernelCaps: u64 {
        SG_GAPS_REG = ib_kernel_cap_flags_IBK_SG_GAPS_REG,
        BLOCK_MULTICAST_LOOPBACK = ib_kernel_cap_flags_IBK_BLOCK_MULTICAST_LOOPBACK,
        VIRTUAL_FUNCTION = ib_kernel_cap_flags_IBK_VIRTUAL_FUNCTION,
        UD_TSO = ib_kernel_cap_flags_IBK_UD_TSO,
        INTEGRITY_HANDOVER = ib_kernel_cap_flags_IBK_INTEGRITY_HANDOVER,
        ON_DEMAND_PAGING = ib_kernel_cap_flags_IBK_ON_DEMAND_PAGING,
    }
}

c_flags! {
    /// The types of T10-DIF protection.
    SigProtCaps: i32 {
        TYPE_1 = ib_signature_prot_cap_IB_PROT_T10DIF_TYPE_1,
        TYPE_2 = ib_signature_prot_cap_IB_PROT_T10DIF_TYPE_2,
        TYPE_3 = ib_signature_prot_cap_IB_PROT_T10DIF_TYPE_3,
    }
}

c_flags! {
    /// The kinds of T10-DIF guard.
    SigGuardCaps: i32 {
        CRC = ib_signature_guard_cap_IB_GUARD_T10DIF_CRC,
        CSUM = ib_signature_guard_cap_IB_GUARD_T10DIF_CSUM,
    }
}

c_flags! {
    /// The operations that may use paged memory, on one transport.
    OdpOperations: u32 {
        SEND = ib_odp_transport_cap_bits_IB_ODP_SUPPORT_SEND,
        RECV = ib_odp_transport_cap_bits_IB_ODP_SUPPORT_RECV,
        WRITE = ib_odp_transport_cap_bits_IB_ODP_SUPPORT_WRITE,
        READ = ib_odp_transport_cap_bits_IB_ODP_SUPPORT_READ,
        ATOMIC = ib_odp_transport_cap_bits_IB_ODP_SUPPORT_ATOMIC,
        SRQ_RECV = ib_odp_transport_cap_bits_IB_ODP_SUPPORT_SRQ_RECV,
    }
}

/// What a device with on-demand paging offers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct OdpCaps {
    /// Whether one MR can cover a whole address space.
    pub implicit: bool,
    pub rc: OdpOperations,
    pub ud: OdpOperations,
    pub xrc: OdpOperations,
}

/// The limits of tag matching. All are zero without it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct TmCaps {
    pub max_num_tags: u32,
    pub max_ops: u32,
    pub max_sge: u32,
    /// Zero unless the device does rendezvous on RC.
    pub max_rndv_hdr_size: u32,
}

const ODP: u64 = sys::ib_odp_general_cap_bits_IB_ODP_SUPPORT as u64;
const IMPLICIT_ODP: u64 = sys::ib_odp_general_cap_bits_IB_ODP_SUPPORT_IMPLICIT as u64;

c_enum! {
    /// The logical state of a port.
    #[derive(Default)]
    PortState {
        #[default]
        Down = ib_port_state_IB_PORT_DOWN,
        Init = ib_port_state_IB_PORT_INIT,
        Armed = ib_port_state_IB_PORT_ARMED,
        Active = ib_port_state_IB_PORT_ACTIVE,
        ActiveDefer = ib_port_state_IB_PORT_ACTIVE_DEFER,
    }
}

raw!(DeviceCaps, u64, Self, |caps: Self| caps.0);
raw!(KernelCaps, u64, Self, |caps: Self| caps.0);
raw!(SigProtCaps, i32, Self, |caps: Self| caps.0);
raw!(SigGuardCaps, i32, Self, |caps: Self| caps.0);
// The bindings for Linux 7.2 make every `int` of a device unsigned.
raw!(
    SigProtCaps,
    u32,
    |raw| Self(raw as i32),
    |caps: Self| caps.0 as u32
);
raw!(
    SigGuardCaps,
    u32,
    |raw| Self(raw as i32),
    |caps: Self| caps.0 as u32
);
raw!(
    Mtu,
    u32,
    |raw| Self::from_raw(raw).unwrap_or_default(),
    |mtu| mtu as u32
);
raw!(
    PortState,
    u32,
    |raw| Self::from_raw(raw).unwrap_or_default(),
    |state| state as u32
);
// A GUID, which C keeps big-endian.
raw!(u64, u64, u64::from_be, u64::to_be);
// Whether `enum ib_atomic_cap` offers atomics within the adapter.
raw!(bool, u32, |raw| raw != 0, u32::from);
// The largest count and period of CQ moderation.
raw!(
    (u16, u16),
    sys::ib_cq_caps,
    |raw: sys::ib_cq_caps| (raw.max_cq_moderation_count, raw.max_cq_moderation_period),
    |(max_cq_moderation_count, max_cq_moderation_period)| sys::ib_cq_caps {
        max_cq_moderation_count,
        max_cq_moderation_period
    }
);

raw!(
    Option<OdpCaps>,
    sys::ib_odp_caps,
    |raw: sys::ib_odp_caps| (raw.general_caps & ODP != 0).then_some(OdpCaps {
        implicit: raw.general_caps & IMPLICIT_ODP != 0,
        rc: OdpOperations(raw.per_transport_caps.rc_odp_caps),
        ud: OdpOperations(raw.per_transport_caps.ud_odp_caps),
        xrc: OdpOperations(raw.per_transport_caps.xrc_odp_caps),
    }),
    |caps: Self| {
        let mut raw = sys::ib_odp_caps::default();
        if let Some(caps) = caps {
            raw.general_caps = ODP | if caps.implicit { IMPLICIT_ODP } else { 0 };
            raw.per_transport_caps.rc_odp_caps = caps.rc.0;
            raw.per_transport_caps.ud_odp_caps = caps.ud.0;
            raw.per_transport_caps.xrc_odp_caps = caps.xrc.0;
        }
        raw
    }
);
raw!(
    TmCaps,
    sys::ib_tm_caps,
    |raw: sys::ib_tm_caps| Self {
        max_num_tags: raw.max_num_tags,
        max_ops: raw.max_ops,
        max_sge: raw.max_sge,
        max_rndv_hdr_size: raw.max_rndv_hdr_size,
    },
    |caps: Self| sys::ib_tm_caps {
        max_num_tags: caps.max_num_tags,
        max_ops: caps.max_ops,
        max_sge: caps.max_sge,
        max_rndv_hdr_size: caps.max_rndv_hdr_size,
        flags: match caps.max_rndv_hdr_size {
            0 => 0,
            _ => sys::ib_tm_cap_flags_IB_TM_CAP_RNDV_RC,
        },
    }
);

c_struct! {
    /// The identity and limits of a device.
    DeviceAttr = ib_device_attr,
    from_raw: consumer,
    fill: provider,
    plain {
        fw_ver: u64,
        vendor_id: u32,
        vendor_part_id: u32,
        hw_ver: u32,
        max_mr_size: u64,
        page_size_cap: u64,
        max_qp: u32,
        max_qp_wr: u32,
        max_send_sge: u32,
        max_recv_sge: u32,
        max_sge_rd: u32,
        max_sgl_rd: u32,
        max_cq: u32,
        max_cqe: u32,
        max_mr: u32,
        max_mw: u32,
        max_pd: u32,
        max_ah: u32,
        max_qp_rd_atom: u32,
        max_res_rd_atom: u32,
        max_qp_init_rd_atom: u32,
        max_mcast_grp: u32,
        max_mcast_qp_attach: u32,
        max_total_mcast_qp_attach: u32,
        max_srq: u32,
        max_srq_wr: u32,
        max_srq_sge: u32,
        max_fast_reg_page_list_len: u32,
        max_pi_fast_reg_page_list_len: u32,
        max_pkeys: u16,
        local_ca_ack_delay: u8,
        timestamp_mask: u64,
        hca_core_clock: u64,
        max_dm_size: u64,
    }
    converted {
        sys_image_guid: u64,
        device_cap_flags: DeviceCaps,
        kernel_cap_flags: KernelCaps,
        sig_prot_cap: SigProtCaps,
        sig_guard_cap: SigGuardCaps,
        atomic_cap: bool,
        cq_caps: (u16, u16),
        odp_caps: Option<OdpCaps>,
        tm_caps: TmCaps,
    }
}

c_struct! {
    /// The state of a port. Widths, speeds and masks are encoded as in the core.
    PortAttr = ib_port_attr,
    from_raw: consumer,
    fill: any(provider, consumer),
    plain {
        subnet_prefix: u64,
        lid: u32,
        lmc: u8,
        sm_lid: u32,
        sm_sl: u8,
        phys_state: u8,
        port_cap_flags: u32,
        port_cap_flags2: u16,
        gid_tbl_len: i32,
        pkey_tbl_len: u16,
        max_msg_sz: u32,
        bad_pkey_cntr: u32,
        qkey_viol_cntr: u32,
        max_vl_num: u8,
        subnet_timeout: u8,
        init_type_reply: u8,
        active_width: u8,
        active_speed: u16,
    }
    converted {
        state: PortState,
        max_mtu: Mtu,
        active_mtu: Mtu,
    }
}
