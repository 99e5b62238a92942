// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The capabilities that a card reports.

use std::str::FromStr;

use connectx::ifc::{AtomicCaps, GeneralCaps as Caps};
use connectx::Layout;

/// The rate of the free-running clock.
pub const CLOCK_KHZ: u32 = 156_250;
/// BAR 0 has 2 to this power bytes.
pub const LOG_BAR_SIZE: u8 = 25;
pub const MSIX_VECTORS: u16 = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Profile {
    /// As near to a ConnectX-4 as the stock driver can run on this model.
    Cx4,
    /// The least that the stock driver accepts.
    Minimal,
}

impl FromStr for Profile {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        match name {
            "cx4" => Ok(Self::Cx4),
            "minimal" => Ok(Self::Minimal),
            _ => Err(format!(
                "no profile is called {name}; there are cx4 and minimal"
            )),
        }
    }
}

impl Profile {
    /// The pages that the firmware wants before its capabilities are set, and before `INIT_HCA`.
    pub fn startup_pages(self) -> (usize, usize) {
        match self {
            Self::Cx4 => (6, 2048),
            Self::Minimal => (2, 8),
        }
    }

    /// Whether a doorbell makes the card fetch all that the doorbell record shows, which can be
    /// more than was rung for. Silicon may do either.
    pub fn fetches_early(self) -> bool {
        self == Self::Minimal
    }

    pub fn general_caps(self) -> Caps {
        let minimal = Caps::ZERO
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
            .with(Caps::UMR_MODIFY_ENTITY_SIZE_DISABLED, true);
        if self == Self::Minimal {
            return minimal;
        }
        minimal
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
            .with(Caps::RELAXED_ORDERING_READ, true)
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

    /// Compare-and-swap and fetch-and-add, on 8 bytes. Replies are big-endian until set otherwise.
    pub fn atomic_caps(self) -> AtomicCaps {
        AtomicCaps::ZERO
            .with(AtomicCaps::SUPPORTS_HOST_ENDIANNESS, true)
            .with(AtomicCaps::ATOMIC_OPERATIONS, 0b11)
            .with(AtomicCaps::ATOMIC_SIZE_QP, 1 << 3)
    }
}
