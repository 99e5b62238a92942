// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The capabilities for enhanced IPoIB, Ethernet and RoCE.

use connectx::ifc::{FlowTableCaps, GeneralCaps as Caps, OffloadCaps, RoceCaps};
use connectx::layout::Field;
use connectx::Layout;
use ib_fabric::ROCE_UDP_PORT;

/// The size of the GID table of an Ethernet port.
pub const ROCE_ADDRESSES: u16 = 255;
/// The extended link modes of PTYS for 10, 25, 40, 50, 100 and 200 Gbit/s.
pub const LINK_MODES: u32 = 1 << 4 | 1 << 5 | 1 << 6 | 1 << 7 | 1 << 9 | 1 << 12;

fn with_queues(caps: Caps) -> Caps {
    caps.with(Caps::NIC_FLOW_TABLE, true)
        .with(Caps::CQ_PERIOD_MODE_MODIFY, true)
        .with(Caps::LOG_MAX_TRANSPORT_DOMAIN, 16)
        .with(Caps::LOG_MAX_RQ, 23)
        .with(Caps::LOG_MAX_TIR, 16)
        .with(Caps::LOG_MAX_TIS, 23)
        .with(Caps::LOG_MAX_RQT, 16)
        .with(Caps::LOG_MAX_RQT_SIZE, 11)
}

pub fn with_enhanced_ipoib(caps: Caps) -> Caps {
    with_queues(caps).with(Caps::IPOIB_ENHANCED_OFFLOADS, true)
}

/// The same card with its port in Ethernet mode, and RoCE switched off.
pub fn in_ethernet_mode(caps: Caps) -> Caps {
    let pcam_reg = Field::new(0x1aa, 1);
    with_queues(caps)
        .with(Caps::PORT_TYPE, 1)
        .with(Caps::IB_VIRT, false)
        .with(Caps::APM, false)
        .with(Caps::IPOIB_BASIC_OFFLOADS, false)
        .with(Caps::IPOIB_ENHANCED_OFFLOADS, false)
        .with(Caps::TAG_MATCHING, false)
        .with(Caps::RNDV_OFFLOAD_RC, false)
        .with(Caps::LOG_MAX_UCTX, 0)
        .with(Caps::LOG_MAX_UMEM, 0)
        .with(Caps::SHO, false)
        .with(Caps::DRAIN_SIGERR, false)
        .with(Caps::ETH_NET_OFFLOADS, true)
        .with(Caps::VPORT_GROUP_MANAGER, true)
        .with(Caps::ESWITCH_MANAGER, true)
        .with(Caps::QOS, true)
        .with(Caps::QCAM_REG, true)
        .with(pcam_reg, true)
        .with(Caps::LOG_MAX_L2_TABLE, 9)
        .with(Caps::LOG_MAX_CURRENT_UC_LIST, 7)
        .with(Caps::LOG_MAX_CURRENT_MC_LIST, 12)
        .with(Caps::LOG_MAX_VLAN_LIST, 9)
}

pub fn offloads(is_ethernet: bool) -> OffloadCaps {
    let caps = OffloadCaps::ZERO
        .with(OffloadCaps::CSUM_CAP, true)
        .with(OffloadCaps::SELF_LB_EN_MODIFIABLE, true)
        .with(OffloadCaps::MAX_LSO_CAP, 18)
        .with(OffloadCaps::RSS_IND_TBL_CAP, 11);
    match is_ethernet {
        true => (caps.with(OffloadCaps::VLAN_CAP, true))
            .with(OffloadCaps::CQE_CHECKSUM_FULL, true)
            .with(
                OffloadCaps::WQE_INLINE_MODE,
                OffloadCaps::INLINE_NOT_REQUIRED,
            ),
        false => caps,
    }
}

pub fn receive_tables() -> FlowTableCaps {
    let flags = [
        FlowTableCaps::FT_SUPPORT,
        FlowTableCaps::FLOW_MODIFY_EN,
        FlowTableCaps::MODIFY_ROOT,
        FlowTableCaps::IDENTIFIED_MISS_TABLE_MODE,
        FlowTableCaps::FLOW_TABLE_MODIFY,
        FlowTableCaps::OUTER_IP_VERSION,
    ];
    (flags
        .into_iter()
        .fold(FlowTableCaps::ZERO, |caps, flag| caps.with(flag, true)))
    .with(FlowTableCaps::LOG_MAX_FT_SIZE, 24)
    .with(FlowTableCaps::LOG_MAX_FT_NUM, 20)
    .with(FlowTableCaps::MAX_FT_LEVEL, 255)
}

/// The page for all types of flow table.
pub fn flow_tables() -> [u8; 256] {
    let mut page = [0; 256];
    page[FlowTableCaps::NIC_RECEIVE..][..FlowTableCaps::SIZE].copy_from_slice(&receive_tables().0);
    page
}

pub fn roce(chooses_udp_port: bool) -> RoceCaps {
    RoceCaps::ZERO
        .with(RoceCaps::SW_R_ROCE_SRC_UDP_PORT, chooses_udp_port)
        .with(RoceCaps::L3_TYPE, RoceCaps::BOTH_L3_TYPES | 1)
        .with(RoceCaps::ROCE_VERSION, RoceCaps::V1 | RoceCaps::V2)
        .with(RoceCaps::R_ROCE_DEST_UDP_PORT, ROCE_UDP_PORT)
        .with(RoceCaps::R_ROCE_MIN_SRC_UDP_PORT, 0xc000)
        .with(RoceCaps::R_ROCE_MAX_SRC_UDP_PORT, 0xffff)
        .with(RoceCaps::ROCE_ADDRESS_TABLE_SIZE, ROCE_ADDRESSES)
}
