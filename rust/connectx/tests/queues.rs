// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Properties of ring sizes and of entries.

use connectx::{
    cqe::Cqe,
    geometry::{Limits, SendCapacity},
    ifc::Opcode,
    layout::Value,
    qp::{optional, Service, State, Transition},
    rate,
    wqe::{Builder, Control, Data, Datagram, Inline, NoRoom, Remote, Ring, BLOCK, UNIT},
    Layout,
};
use proptest::{collection::vec, prelude::*, sample::select, test_runner::RngSeed};
use std::cell::RefCell;

const LIMITS: Limits = Limits {
    ring_entries: 1 << 15,
    shared_entries: 1 << 15,
    completion_entries: 1 << 22,
    send_entry: 512,
    receive_entry: 512,
};
const UNTOUCHED: u8 = 0xa5;

struct Memory(RefCell<Vec<u8>>);

impl Memory {
    fn new(blocks: usize) -> Self {
        Self(RefCell::new(vec![UNTOUCHED; blocks * BLOCK]))
    }

    /// The ring's bytes, starting at a block.
    fn starting_at(&self, block: u16) -> Vec<u8> {
        let mut bytes = self.0.borrow().clone();
        let start = usize::from(block) * BLOCK % bytes.len();
        bytes.rotate_left(start);
        bytes
    }
}

impl Ring for Memory {
    fn store(&self, index: usize, unit: &[u8; UNIT]) {
        let mut bytes = self.0.borrow_mut();
        let start = index * UNIT % bytes.len();
        bytes[start..][..UNIT].copy_from_slice(unit);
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
    fn inline_data_wraps_around_the_ring_and_stays_in_its_room(
        block: u16, room in 1..=8usize, pieces in vec(vec(any::<u8>(), 0..150), 0..5),
    ) {
        let ring = Memory::new(8);
        let payload = pieces.concat();
        let head = Inline::ZERO.with(Inline::LENGTH, payload.len() as u32);
        let mut entry = Builder::new(&ring, block, room * BLOCK).unwrap();
        let outcome = entry.push_packed(&head.0, pieces.iter().map(Vec::as_slice));
        let size = Control::SIZE + Inline::SIZE + payload.len();
        prop_assert_eq!(&outcome, &if size <= room * BLOCK { Ok(()) } else { Err(NoRoom) });
        let (control, blocks) = entry.finish(Control::ZERO);
        let bytes = ring.starting_at(block);
        prop_assert!(bytes[room * BLOCK..].iter().all(|&byte| byte == UNTOUCHED));
        if outcome.is_ok() {
            prop_assert_eq!(&bytes[..size], [&control.0[..], &head.0, &payload].concat());
            prop_assert_eq!(usize::from(control.get(Control::UNITS)), size.div_ceil(UNIT));
            prop_assert_eq!(usize::from(blocks), size.div_ceil(BLOCK));
        }
    }

    #[test]
    fn a_send_ring_holds_its_capacity_of_the_largest_requests(
        service in select(vec![Service::Rc, Service::Uc, Service::Ud, Service::Qp1]),
        requests in size(9000), pieces in size(34), inline in size(520),
    ) {
        let wanted = SendCapacity { requests: requests.max(1), pieces, inline };
        let Some((shape, got)) = LIMITS.plan_send(service, false, wanted) else { return Ok(()) };
        prop_assert!(got.requests >= requests && got.pieces >= pieces && got.inline >= inline);
        let head = Control::SIZE + if service.is_datagram() { Datagram::SIZE } else { Remote::SIZE };
        let body = (got.pieces as usize * Data::SIZE).max(Inline::SIZE + got.inline as usize);
        prop_assert!(head + body <= 512);
        prop_assert!((head + body).next_multiple_of(BLOCK) * got.requests as usize <= shape.bytes());
    }

    #[test]
    fn receive_rings_hold_what_was_asked(requests in size(40_000), pieces in size(34)) {
        let own = LIMITS.plan_receive(requests, pieces);
        prop_assert_eq!(own.is_some(), requests <= 1 << 15 && pieces <= 32);
        if let Some(shape) = own {
            prop_assert!(shape.entries() >= requests && shape.units() >= pieces as usize);
            prop_assert_eq!(shape.bytes() % BLOCK, 0);
        }
        let shared = LIMITS.plan_shared(requests, pieces);
        prop_assert_eq!(shared.is_some(), requests < 1 << 15 && pieces < 32);
        if let Some(shape) = shared {
            prop_assert!(shape.entries() > requests && shape.units() > pieces as usize);
        }
    }

    #[test]
    fn a_ring_from_user_space_is_within_limits(entries in size(70), log_stride in size(40)) {
        let valid = entries.is_power_of_two() && entries <= 1 << 15 && (4..=9).contains(&log_stride);
        prop_assert_eq!(LIMITS.receive_ring(entries, log_stride).is_some(), valid);
    }

    #[test]
    fn an_entry_of_the_last_lap_is_not_ready(count: u32, log_entries in 0..22u32) {
        let entries = 1 << log_entries;
        let written = u8::from(Cqe::lap(count, entries));
        prop_assert!(Cqe::is_ready(written, count, entries));
        prop_assert!(!Cqe::is_ready(written, count.wrapping_add(entries), entries));
        prop_assert!(!Cqe::is_ready(Cqe::UNUSED | written, count, entries));
    }
}

#[test]
fn the_advertised_limits_can_be_had() {
    let deep = SendCapacity {
        requests: LIMITS.max_requests(),
        pieces: 1,
        inline: 0,
    };
    let wide = SendCapacity {
        requests: 1,
        pieces: LIMITS.max_send_pieces(),
        inline: 0,
    };
    for wanted in [deep, wide] {
        assert!(LIMITS.plan_send(Service::Rc, false, wanted).is_some());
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
    let ready = |service| Transition::new(service, State::Rtr, State::Rts).unwrap();
    assert_eq!(
        ready(Service::Ud),
        Transition {
            opcode: Opcode::RtrToRtsQp,
            optional: optional::QKEY
        }
    );
    assert_eq!(
        ready(Service::Uc).optional & optional::ACCESS,
        optional::WRITE
    );
    assert_eq!(Transition::new(Service::Rc, State::Init, State::Rts), None);
}
