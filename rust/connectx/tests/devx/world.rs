// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A card like a ConnectX-6, and what one process owns on it.

use std::sync::LazyLock;

use connectx::devx::{Facts, Limits, Name, Scope, Target};
use connectx::ifc::{AtomicCaps, GeneralCaps as Caps};
use connectx::qp::{QpcState, ServiceType};
use connectx::Layout;

pub const PD: u32 = 0x11;
pub const UAR: u32 = 0x12;
pub const EQ: u32 = 0x13;
pub const CQ: u32 = 0x14;
pub const WIDE_CQ: u32 = 0x15;
pub const RMP: u32 = 0x16;
pub const XRQ: u32 = 0x17;
pub const UMEM: u32 = 0x18;
pub const READ_ONLY_UMEM: u32 = 0x19;
/// It holds one doorbell record, in the middle of a page.
pub const SMALL_UMEM: u32 = 0x1a;
pub const QP: u32 = 0x1b;
pub const KEY: u32 = 0x1c;
pub const FOREIGN: u32 = 0x1d;
pub const NUMBERS: &[u32] = &[
    0,
    PD,
    UAR,
    EQ,
    CQ,
    WIDE_CQ,
    RMP,
    XRQ,
    UMEM,
    READ_ONLY_UMEM,
    SMALL_UMEM,
    QP,
    KEY,
    FOREIGN,
];
pub const COUNTER: u8 = 7;
/// Of the two larger umems.
pub const LENGTH: u64 = 1 << 20;

pub const TARGETS: &[Target] = &[
    Target::Cq(CQ),
    Target::Rmp(RMP),
    Target::Xrq(XRQ),
    Target::Dct(QP),
    Target::Mkey(KEY),
    Target::Psv(KEY),
    Target::Qp(QP, ServiceType::Rc, QpcState::Rst),
    Target::Qp(QP, ServiceType::Rc, QpcState::Init),
    Target::Qp(QP, ServiceType::Rc, QpcState::Rtr),
    Target::Qp(QP, ServiceType::Rc, QpcState::Rts),
    Target::Qp(QP, ServiceType::Dci, QpcState::Init),
    Target::Qp(QP, ServiceType::Ud, QpcState::Rst),
];

pub fn limits() -> Limits<'static> {
    static GENERAL: LazyLock<Caps> = LazyLock::new(|| {
        let flags = [
            Caps::DCT,
            Caps::ATOMIC,
            Caps::IMAICL,
            Caps::SHO,
            Caps::DRAIN_SIGERR,
            Caps::CQ_OI,
            Caps::CQ_MODERATION,
            Caps::END_PAD,
            Caps::SCTR_DATA_CQE,
            Caps::TAG_MATCHING,
            Caps::RNDV_OFFLOAD_RC,
            Caps::FIXED_BUFFER_SIZE,
            Caps::BASIC_CYCLIC_RCV_WQE,
        ];
        let numbers = [
            (Caps::NUM_PORTS, 1),
            (Caps::LOG_MAX_CQ_SZ, 22),
            (Caps::LOG_MAX_QP_SZ, 15),
            (Caps::LOG_MAX_SRQ_SZ, 15),
            (Caps::LOG_MAX_MSG, 30),
            (Caps::LOG_MAX_RA_REQ_QP, 4),
            (Caps::LOG_MAX_RA_RES_QP, 4),
            (Caps::LOG_MAX_RA_REQ_DC, 4),
            (Caps::LOG_MAX_KLM_LIST_SIZE, 16),
            (Caps::LOG_TAG_MATCHING_LIST_SZ, 7),
        ];
        let mut caps = Caps::ZERO.with(Caps::MAX_WQE_SZ_RQ, 512);
        flags.into_iter().for_each(|flag| caps.set(flag, true));
        numbers
            .into_iter()
            .for_each(|(field, value)| caps.set(field, value));
        caps
    });
    static ATOMIC: LazyLock<AtomicCaps> = LazyLock::new(|| {
        (AtomicCaps::ZERO.with(AtomicCaps::ATOMIC_OPERATIONS, 0b1111))
            .with(AtomicCaps::ATOMIC_SIZE_QP, 0x3c)
            .with(AtomicCaps::ATOMIC_SIZE_DC, 0x3c)
    });
    Limits {
        general: &GENERAL,
        atomic: &ATOMIC,
        pkey_tbl_len: 128,
        gid_tbl_len: 8,
        counter_set_id: COUNTER,
    }
}

pub fn facts(name: Name) -> Option<Facts> {
    let umem = |page_offset, length, is_writable| Facts::Umem {
        page_offset,
        length,
        is_writable,
    };
    Some(match name {
        Name::Pd(PD) | Name::Uar(UAR) => Facts::None,
        Name::Cq(cqn @ (CQ | WIDE_CQ)) => Facts::Cq {
            has_128_byte_cqes: cqn == WIDE_CQ,
        },
        Name::Srq(srqn @ (RMP | XRQ)) => Facts::Srq {
            is_xrq: srqn == XRQ,
        },
        Name::Umem(UMEM) => umem(0, LENGTH, true),
        Name::Umem(READ_ONLY_UMEM) => umem(0, LENGTH, false),
        Name::Umem(SMALL_UMEM) => umem(0x128, 8, true),
        _ => return None,
    })
}

#[derive(Default)]
pub struct World {
    pub claimed: Vec<Name>,
}

impl Scope for World {
    fn claim(&mut self, name: Name) -> Option<Facts> {
        facts(name).inspect(|_| self.claimed.push(name))
    }

    fn has_mkey(&self, pdn: u32, key: u32) -> bool {
        (pdn, key) == (PD, KEY)
    }

    fn is_comp_eq(&self, eqn: u32) -> bool {
        eqn == EQ
    }
}
