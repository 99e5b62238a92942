// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The capability pages of the built-in profiles.

use connectx::ifc::{AtomicCaps, DeviceMemCaps, GeneralCaps as Caps, OdpCaps, OdpTransportCaps};
use connectx::layout::Field;
use connectx::Layout;

use super::{net_caps, CLOCK_KHZ, LOG_BAR_SIZE, MEMIC_SIZE, MEMIC_WINDOW};

/// The `sq_ts_format` of a card that has a real-time clock beside the free-running one.
const EITHER_CLOCK: u8 = 2;

pub fn minimal() -> Caps {
    Caps::ZERO
        .with(Caps::NUM_PORTS, 1)
        .with(Caps::RC, true)
        .with(Caps::UC, true)
        .with(Caps::UD, true)
        .with(Caps::XRC, true)
        .with(Caps::LOG_MAX_QP, 12)
        .with(Caps::LOG_MAX_QP_SZ, 14)
        .with(Caps::LOG_MAX_SRQ, 12)
        .with(Caps::LOG_MAX_RMP, 12)
        .with(Caps::LOG_MAX_SRQ_SZ, 14)
        .with(Caps::LOG_MAX_CQ, 12)
        .with(Caps::LOG_MAX_CQ_SZ, 14)
        .with(Caps::LOG_MAX_EQ, 4)
        .with(Caps::LOG_MAX_EQ_SZ, 14)
        .with(Caps::LOG_MAX_MKEY, 16)
        .with(Caps::LOG_MAX_MRW_SZ, 64)
        .with(Caps::LOG_MAX_KLM_LIST_SIZE, 16)
        .with(Caps::MAX_INDIRECTION, 4)
        .with(Caps::LOG_MAX_PD, 12)
        .with(Caps::LOG_MAX_XRCD, 12)
        .with(Caps::LOG_MAX_MCG, 10)
        .with(Caps::MAX_QP_MCG, 48)
        .with(Caps::LOG_MAX_RA_REQ_QP, 4)
        .with(Caps::LOG_MAX_RA_RES_QP, 4)
        .with(Caps::LOG_MAX_MSG, 30)
        .with(Caps::LOCAL_CA_ACK_DELAY, 16)
        .with(Caps::MAX_WQE_SZ_SQ, 1024)
        .with(Caps::MAX_WQE_SZ_RQ, 512)
        .with(Caps::LOG_PG_SZ, 12)
        .with(Caps::UAR_SZ, LOG_BAR_SIZE - 20)
        .with(Caps::LOG_BF_REG_SIZE, 9)
        .with(Caps::UMR_MODIFY_ENTITY_SIZE_DISABLED, true)
}

pub fn cx4() -> Caps {
    minimal()
        .with(Caps::LOG_MAX_QP, 18)
        .with(Caps::LOG_MAX_QP_SZ, 15)
        .with(Caps::LOG_MAX_SRQ, 23)
        .with(Caps::LOG_MAX_RMP, 23)
        .with(Caps::LOG_MAX_SRQ_SZ, 15)
        .with(Caps::LOG_MAX_CQ, 24)
        .with(Caps::LOG_MAX_CQ_SZ, 22)
        .with(Caps::LOG_MAX_EQ, 8)
        .with(Caps::LOG_MAX_EQ_SZ, 22)
        .with(Caps::LOG_MAX_MKEY, 24)
        .with(Caps::LOG_MAX_PD, 23)
        .with(Caps::LOG_MAX_XRCD, 24)
        .with(Caps::LOG_MAX_MCG, 21)
        .with(Caps::MAX_QP_MCG, 240)
        .with(Caps::IB_VIRT, true)
        .with(Caps::DRIVER_VERSION, true)
        .with(Caps::BF, true)
        .with(Caps::LOG_MAX_SQ, 23)
        .with(Caps::LOG_MAX_WQ_SZ, 15)
        .with(Caps::UMR_MODIFY_ENTITY_SIZE_DISABLED, false)
        .with(Caps::UMR_EXTENDED_TRANSLATION_OFFSET, true)
        .with(Caps::IMAICL, true)
        .with(Caps::RELAXED_ORDERING_WRITE, true)
        .with(Caps::RELAXED_ORDERING_READ_PCI_ENABLED, true)
        .with(Caps::MAX_SGL_FOR_OPTIMIZED_PERFORMANCE, 3)
        .with(Caps::CQE_VERSION, 1)
        .with(Caps::SCTR_DATA_CQE, true)
        .with(Caps::CQ_OI, true)
        .with(Caps::CQ_RESIZE, true)
        .with(Caps::CQ_MODERATION, true)
        .with(Caps::ATOMIC, true)
        .with(Caps::APM, true)
        .with(Caps::PKV, true)
        .with(Caps::QKV, true)
        .with(Caps::BLOCK_LB_MC, true)
        .with(Caps::SET_DETH_SQPN, true)
        .with(Caps::COMPACT_ADDRESS_VECTOR, true)
        .with(Caps::IPOIB_BASIC_OFFLOADS, true)
        .with(Caps::STAT_RATE_SUPPORT, 0xffff)
        .with(Caps::VPORT_COUNTERS, true)
        .with(Caps::MAX_QP_CNT, 255)
        .with(Caps::OUT_OF_SEQ_CNT, true)
        .with(Caps::RETRANSMISSION_Q_COUNTERS, true)
        .with(Caps::ENHANCED_ERROR_Q_COUNTERS, true)
        .with(Caps::RTS2RTS_QP_COUNTERS_SET_ID, true)
        .with(Caps::DEVICE_FREQUENCY_MHZ, CLOCK_KHZ / 1000)
        .with(Caps::DEVICE_FREQUENCY_KHZ, CLOCK_KHZ)
}

/// So few QPs, MKeys and UARs that a test can use them up.
pub fn small() -> Caps {
    cx4()
        .with(Caps::LOG_MAX_QP, 10)
        .with(Caps::LOG_MAX_MKEY, 11)
        .with(Caps::UAR_SZ, 0)
}

/// A port in Ethernet mode, without the offloads that the stock Ethernet driver needs.
pub fn ethernet() -> Caps {
    minimal().with(Caps::PORT_TYPE, 1)
}

/// What later cards add, and the model can serve to the stock driver too.
pub fn later() -> Caps {
    cx4()
        .with(Caps::MCAM_REG, true)
        .with(Caps::PORT_MODULE_EVENT, true)
        .with(Caps::TEMP_WARN_EVENT, true)
        .with(Caps::UAR_4K, true)
        .with(Caps::NUM_OF_UARS_PER_PAGE, 1)
        .with(Caps::SW_OWNER_ID, true)
        .with(Caps::FAST_TEARDOWN, true)
        .with(Caps::MAX_NUM_EQS, 128)
        .with(Caps::END_PAD, true)
        .with(Caps::CACHE_LINE_128BYTE, true)
        .with(Caps::ROCE_ACCL, true)
        .with(Caps::DUMP_FILL_MKEY, true)
        .with(Caps::PG, true)
        .with(Caps::NULL_MKEY, true)
        .with(Caps::FIXED_BUFFER_SIZE, true)
        .with(Caps::DCT, true)
        .with(Caps::LOG_MAX_RA_REQ_DC, 4)
        .with(Caps::LOG_MAX_RA_RES_DC, 4)
        .with(Caps::DC_REQ_SCAT_DATA_CQE, true)
        .with(Caps::DEVICE_MEMORY, true)
        .with(Caps::TAG_MATCHING, true)
        .with(Caps::RNDV_OFFLOAD_RC, true)
        .with(Caps::LOG_TAG_MATCHING_LIST_SZ, 7)
        .with(Caps::LOG_MAX_XRQ, 23)
        .with(Caps::CQE_128_ALWAYS, true)
        .with(Caps::CQE_COMPRESSION, true)
        .with(Caps::CQE_COMPRESSION_128, true)
        .with(Caps::CQE_COMPRESSION_MAX_NUM, 64)
        .with(Caps::MINI_CQE_RESP_STRIDE_INDEX, true)
}

/// The first three values are from the published capabilities of a ConnectX-6 Dx. The rest are for
/// DEVX and signatures, and are assumed.
pub fn cx6() -> Caps {
    const SMALL_FENCE: u8 = 1;
    net_caps::with_enhanced_ipoib(later())
        .with(Caps::UMR_FENCE, SMALL_FENCE)
        .with(Caps::LOG_MAX_EQ, 7)
        .with(Caps::MAX_QP_CNT, 127)
        .with(Caps::LOG_MAX_UCTX, 16)
        .with(Caps::LOG_MAX_UMEM, 24)
        .with(Caps::BASIC_CYCLIC_RCV_WQE, true)
        .with(Caps::SHO, true)
        .with(Caps::DRAIN_SIGERR, true)
        .with(connectx::signature::SIGERR_DOMAIN_AND_SIG_TYPE, true)
}

/// A VF has a BAR of 2 MiB, and knows nothing of the board.
pub fn cx6_vf() -> Caps {
    cx6()
        .with(Caps::UAR_SZ, 1)
        .with(Caps::DEVICE_MEMORY, false)
        .with(Caps::MCAM_REG, false)
        .with(Caps::PORT_MODULE_EVENT, false)
        .with(Caps::TEMP_WARN_EVENT, false)
}

/// A UMR can change relaxed ordering, which on a ConnectX-6 it cannot.
///
/// Newer firmware also relaxes reads where PCIe's own switch is off, as it is in a guest.
pub fn cx7() -> Caps {
    cx6()
        .with(Caps::SQ_TS_FORMAT, EITHER_CLOCK)
        .with(Caps::RELAXED_ORDERING_WRITE_UMR, true)
        .with(Caps::RELAXED_ORDERING_READ_UMR, true)
        .with(Caps::RELAXED_ORDERING_READ, true)
}

/// Adds features that the model lacks. A driver must leave them alone.
pub fn everything() -> Caps {
    // nic_flow_table, pcam_reg, qcam_reg, debug, vport_group_manager and qos, for which
    // our driver has no names.
    let unnamed = [0x1a6, 0x1aa, 0x16f, 0x183, 0x1a0, 0x21b].map(|bit| Field::new(bit, 1));
    let named = [
        Caps::IPOIB_ENHANCED_OFFLOADS,
        Caps::HCA_CAP_2,
        Caps::EVENT_CAP,
        Caps::FORCE_TEARDOWN,
        Caps::RELAXED_ORDERING_WRITE_UMR,
        Caps::RELAXED_ORDERING_READ_UMR,
    ];
    let flags = named.into_iter().chain(unnamed);
    flags
        .fold(later(), |caps, flag| caps.with(flag, true))
        .with(Caps::SQ_TS_FORMAT, EITHER_CLOCK)
        .with(Caps::LOG_MAX_QP, 24)
        .with(Caps::LOG_MAX_TRANSPORT_DOMAIN, 16)
        .with(Caps::CMDIF_CHECKSUM, 3)
        .with(Caps::PKEY_TABLE_SIZE, 3)
}

/// Compare-and-swap and fetch-and-add, on 8 bytes. Replies are big-endian until set otherwise.
pub fn atomic() -> AtomicCaps {
    AtomicCaps::ZERO
        .with(AtomicCaps::SUPPORTS_HOST_ENDIANNESS, true)
        .with(AtomicCaps::ATOMIC_OPERATIONS, 0b11)
        .with(AtomicCaps::ATOMIC_SIZE_QP, 1 << 3)
}

/// Adds the masked forms of both, on 4 to 32 bytes.
pub fn masked_atomic() -> AtomicCaps {
    atomic()
        .with(AtomicCaps::ATOMIC_OPERATIONS, 0b1111)
        .with(AtomicCaps::ATOMIC_SIZE_QP, 0x3c)
        .with(AtomicCaps::ATOMIC_SIZE_DC, 0x3c)
}

fn odp_transport(operations: &[Field<OdpTransportCaps, bool>]) -> OdpTransportCaps {
    (operations.iter()).fold(OdpTransportCaps::ZERO, |caps, &bit| caps.with(bit, true))
}

/// What can wait for a page fault on a card with `pg`, before its driver has asked for more.
pub fn odp_at_start() -> OdpCaps {
    use OdpTransportCaps as Can;
    let rc = [Can::SEND, Can::RECEIVE, Can::WRITE, Can::READ, Can::ATOMIC];
    OdpCaps::ZERO
        .with(OdpCaps::RC, odp_transport(&rc))
        .with(OdpCaps::UD, odp_transport(&[Can::SEND]))
}

/// The most that a driver can ask for.
pub fn odp() -> OdpCaps {
    use OdpTransportCaps as Can;
    let shared = odp_transport(&[
        Can::SEND,
        Can::WRITE,
        Can::READ,
        Can::ATOMIC,
        Can::SRQ_RECEIVE,
    ]);
    odp_at_start()
        .with(OdpCaps::RC, shared.with(Can::RECEIVE, true))
        .with(OdpCaps::XRC, shared)
        .with(OdpCaps::DC, shared)
}

/// The page of a card with `device_memory`.
pub fn device_memory() -> DeviceMemCaps {
    DeviceMemCaps::ZERO
        .with(DeviceMemCaps::MEMIC, true)
        .with(DeviceMemCaps::LOG_MIN_MEMIC_ALLOC_SIZE, 6)
        .with(DeviceMemCaps::LOG_MAX_MEMIC_ADDR_ALIGNMENT, 6)
        .with(DeviceMemCaps::MEMIC_BAR_START_ADDR, MEMIC_WINDOW.start)
        .with(
            DeviceMemCaps::MEMIC_BAR_SIZE,
            (MEMIC_WINDOW.end - MEMIC_WINDOW.start) as u32,
        )
        .with(DeviceMemCaps::MAX_MEMIC_SIZE, MEMIC_SIZE as u32)
}
