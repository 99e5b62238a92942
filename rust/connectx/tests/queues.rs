// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Properties of queue sizes, WQEs and CQEs.

use connectx::{
    cqe::Cqe,
    ifc::Opcode,
    layout::Value,
    qp::{optpar, QpcState, ServiceType, Transition},
    rate,
    wq::{SqCaps, WqLimits},
    wqe::{Av, CtrlSeg, DataSeg, InlineSeg, NoRoom, RaddrSeg, SqBuffer, WqeBuilder, DS, WQEBB},
    Layout,
};
use proptest::{collection::vec, prelude::*, sample::select, test_runner::RngSeed};
use std::cell::RefCell;

const LIMITS: WqLimits = WqLimits {
    max_qp_sz: 1 << 15,
    max_srq_sz: 1 << 15,
    max_cq_sz: 1 << 22,
    max_wqe_sz_sq: 512,
    max_wqe_sz_rq: 512,
};
const UNTOUCHED: u8 = 0xa5;

struct Memory(RefCell<Vec<u8>>);

impl Memory {
    fn new(wqebbs: usize) -> Self {
        Self(RefCell::new(vec![UNTOUCHED; wqebbs * WQEBB]))
    }

    /// The SQ's bytes, starting at a WQEBB.
    fn starting_at(&self, wqebb: u16) -> Vec<u8> {
        let mut bytes = self.0.borrow().clone();
        let start = usize::from(wqebb) * WQEBB % bytes.len();
        bytes.rotate_left(start);
        bytes
    }
}

impl SqBuffer for Memory {
    fn store(&self, index: usize, ds: &[u8; DS]) {
        let mut bytes = self.0.borrow_mut();
        let start = index * DS % bytes.len();
        bytes[start..][..DS].copy_from_slice(ds);
    }
}

/// Mostly plausible sizes, and some that overflow.
fn size(plausible: u32) -> impl Strategy<Value = u32> {
    prop_oneof![8 => 0..plausible, 1 => any::<u32>(), 1 => Just(u32::MAX)]
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::with_cases(1000)
    })]

    #[test]
    fn a_field_changes_its_own_bits_alone(
        before: [u8; 16], offset in 0..64usize, width in 1..=56usize, value: u64,
    ) {
        let mut after = before;
        value.store(&mut after, offset, width);
        let shift = 128 - offset - width;
        let mask = ((1u128 << width) - 1) << shift;
        let expected = u128::from_be_bytes(before) & !mask | (u128::from(value) << shift) & mask;
        prop_assert_eq!(u128::from_be_bytes(after), expected);
        prop_assert_eq!(u64::load(&after, offset, width), value & ((1 << width) - 1));
    }

    #[test]
    fn inline_data_wraps_around_the_sq_and_stays_in_its_room(
        wqebb: u16, room in 1..=8usize, parts in vec(vec(any::<u8>(), 0..150), 0..5),
    ) {
        let sq = Memory::new(8);
        let payload = parts.concat();
        let head = InlineSeg::ZERO.with(InlineSeg::BYTE_COUNT, payload.len() as u32);
        let mut wqe = WqeBuilder::new(&sq, wqebb, room * WQEBB).unwrap();
        let outcome = wqe.push_packed(&head.0, parts.iter().map(Vec::as_slice));
        let size = CtrlSeg::SIZE + InlineSeg::SIZE + payload.len();
        prop_assert_eq!(&outcome, &if size <= room * WQEBB { Ok(()) } else { Err(NoRoom) });
        let (ctrl, wqebbs) = wqe.finish(CtrlSeg::ZERO);
        let bytes = sq.starting_at(wqebb);
        prop_assert!(bytes[room * WQEBB..].iter().all(|&byte| byte == UNTOUCHED));
        if outcome.is_ok() {
            prop_assert_eq!(&bytes[..size], [&ctrl.0[..], &head.0, &payload].concat());
            prop_assert_eq!(usize::from(ctrl.get(CtrlSeg::DS)), size.div_ceil(DS));
            prop_assert_eq!(usize::from(wqebbs), size.div_ceil(WQEBB));
        }
    }

    #[test]
    fn an_sq_holds_max_wr_of_the_largest_wqes(
        service in select(vec![ServiceType::Rc, ServiceType::Uc, ServiceType::Ud, ServiceType::Qp1]),
        max_wr in size(9000), max_sge in size(34), max_inline_data in size(520),
    ) {
        let wanted = SqCaps { max_wr: max_wr.max(1), max_sge, max_inline_data };
        let Some((size, got)) = LIMITS.size_sq(service, false, wanted) else { return Ok(()) };
        prop_assert!(got.max_wr >= max_wr && got.max_sge >= max_sge && got.max_inline_data >= max_inline_data);
        let head = CtrlSeg::SIZE + if service.is_datagram() { Av::SIZE } else { RaddrSeg::SIZE };
        let body = (got.max_sge as usize * DataSeg::SIZE).max(InlineSeg::SIZE + got.max_inline_data as usize);
        prop_assert!(head + body <= 512);
        prop_assert!((head + body).next_multiple_of(WQEBB) * got.max_wr as usize <= size.bytes());
    }

    #[test]
    fn rqs_and_srqs_hold_what_was_asked(max_wr in size(40_000), max_sge in size(34)) {
        let own = LIMITS.size_rq(max_wr, max_sge);
        prop_assert_eq!(own.is_some(), max_wr <= 1 << 15 && max_sge <= 32);
        if let Some(size) = own {
            prop_assert!(size.entries() >= max_wr && size.ds_per_entry() >= max_sge as usize);
            prop_assert_eq!(size.bytes() % WQEBB, 0);
        }
        let shared = LIMITS.size_srq(max_wr, max_sge);
        prop_assert_eq!(shared.is_some(), max_wr < 1 << 15 && max_sge < 32);
        if let Some(size) = shared {
            prop_assert!(size.entries() > max_wr && size.ds_per_entry() > max_sge as usize);
        }
    }

    #[test]
    fn an_rq_from_user_space_is_within_limits(entries in size(70), log_stride in size(40)) {
        let valid = entries.is_power_of_two() && entries <= 1 << 15 && (4..=9).contains(&log_stride);
        prop_assert_eq!(LIMITS.check_rq(entries, log_stride).is_some(), valid);
    }

    #[test]
    fn a_cqe_of_the_last_lap_is_not_ready(count: u32, log_size in 0..22u32) {
        let entries = 1 << log_size;
        let written = u8::from(Cqe::owner(count, entries));
        prop_assert!(Cqe::is_ready(written, count, entries));
        prop_assert!(!Cqe::is_ready(written, count.wrapping_add(entries), entries));
        prop_assert!(!Cqe::is_ready(Cqe::INVALID | written, count, entries));
    }
}

#[test]
fn the_advertised_limits_can_be_had() {
    let deep = SqCaps {
        max_wr: LIMITS.max_send_wr(),
        max_sge: 1,
        max_inline_data: 0,
    };
    let wide = SqCaps {
        max_wr: 1,
        max_sge: LIMITS.max_send_sge(),
        max_inline_data: 0,
    };
    for wanted in [deep, wide] {
        assert!(LIMITS.size_sq(ServiceType::Rc, false, wanted).is_some());
    }
}

#[test]
fn a_rate_rounds_down_to_one_that_the_card_has() {
    let (gbps_40, gbps_56, gbps_100) = (7, 12, 16);
    assert_eq!(
        rate::encode(gbps_100, 0xffff).map(rate::decode),
        Some(gbps_100)
    );
    assert_eq!(
        rate::encode(gbps_56, 1 << 12 | 1 << 3).map(rate::decode),
        Some(gbps_40)
    );
    assert_eq!(rate::encode(gbps_56, 0), Some(0));
    assert_eq!(rate::encode(1, 0xffff), None);
}

#[test]
fn a_transition_takes_only_the_options_of_its_service() {
    let ready = |service| Transition::new(service, QpcState::Rtr, QpcState::Rts).unwrap();
    assert_eq!(
        ready(ServiceType::Ud),
        Transition {
            opcode: Opcode::Rtr2RtsQp,
            optpar: optpar::Q_KEY
        }
    );
    assert_eq!(ready(ServiceType::Uc).optpar & optpar::ACCESS, optpar::RWE);
    assert_eq!(
        Transition::new(ServiceType::Rc, QpcState::Init, QpcState::Rts),
        None
    );
}
