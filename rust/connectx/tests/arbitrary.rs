// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Whatever a card or the subnet writes is read without a panic, and within its limits.
//!
//! `PROPTEST_CASES` makes the run longer.

use connectx::{
    cqe::Cqe,
    eqe::{self, Eqe, Event},
    ifc::{self, GeneralCaps, Opcode},
    layout::Value,
    mad::{method, Agent, Mad, PortCountersExt},
    qp::ServiceType,
    rate,
    wq::{SqCaps, WqLimits, WqSize},
    wqe::{DS, MAX_DS, WQEBB},
    Layout,
};
use proptest::{collection::vec, prelude::*, sample::select, test_runner::RngSeed};

/// Many bytes are small, since most codes are.
fn bytes(size: usize) -> impl Strategy<Value = Vec<u8>> {
    vec(prop_oneof![Just(0), 0..0x16u8, any::<u8>()], size)
}

fn layout<L: Layout + std::fmt::Debug>() -> impl Strategy<Value = L> {
    bytes(L::SIZE).prop_map(|bytes| L::from_prefix(&bytes).unwrap())
}

/// Of every magnitude, and often next to a power of two.
fn size() -> impl Strategy<Value = u32> {
    let near_power =
        (0..32u32, -1..=1i32).prop_map(|(log, by)| (1u32 << log).wrapping_add_signed(by));
    prop_oneof![0..40u32, near_power, Just(u32::MAX)]
}

fn fits(size: Option<WqSize>, entries: u32, stride: u32) -> bool {
    size.is_none_or(|size| {
        size.entries() <= entries
            && (1..=stride as usize / DS).contains(&size.ds_per_entry())
            && size.offset(u32::MAX) + size.ds_per_entry() * DS == size.bytes()
    })
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(7),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn only_events_that_were_asked_for_decode(entry in layout::<Eqe>()) {
        let mask = match entry.decode() {
            None => return Ok(()),
            Some(Event::Comp(_)) => 1,
            Some(Event::Cmd(_)) => eqe::CMD_MASK,
            Some(Event::PageRequest(..)) => eqe::PAGE_REQUEST_MASK,
            Some(Event::DctDrained(_)) => eqe::DCT_MASK,
            Some(_) => eqe::ASYNC_MASK,
        };
        prop_assert_eq!(mask.checked_shr(entry.get(Eqe::TYPE).into()).map(|bits| bits & 1), Some(1));
    }

    #[test]
    fn a_cqe_is_ready_on_one_lap_in_two(entry in layout::<Cqe>(), last: u8, count: u32, log in 0..24u32) {
        let (mut entry, entries) = (entry, 1u32 << log);
        entry.0[Cqe::SIZE - 1] = last;
        let laps = [count, count.wrapping_add(entries)].map(|count| Cqe::is_ready(last, count, entries));
        prop_assert_ne!(laps, [true, true]);
        prop_assert!(entry.opcode().is_none() || laps.contains(&true));
    }

    #[test]
    fn an_answer_keeps_the_transaction_and_nothing_else(
        request in layout::<Mad>(), payload in layout::<PortCountersExt>(),
    ) {
        let answer = request.answer(payload);
        prop_assert_eq!(answer.get(Mad::METHOD), method::GET_RESP);
        prop_assert_eq!(&answer.0[8..24], &request.0[8..24]);
        prop_assert_eq!(&answer.0[64..][..PortCountersExt::SIZE], payload.as_bytes());
        let mut rest = answer.0[24..64].iter().chain(&answer.0[64 + PortCountersExt::SIZE..]);
        prop_assert!(rest.all(|&byte| byte == 0));
        // Or two agents could answer each other for ever.
        prop_assert_eq!(answer.agent(), Agent::Host);
    }

    #[test]
    fn a_short_reply_is_no_reply(reply in (0..2 * Cqe::SIZE).prop_flat_map(bytes)) {
        prop_assert_eq!(Cqe::from_prefix(&reply).is_some(), reply.len() >= Cqe::SIZE);
    }

    #[test]
    fn every_number_in_a_reply_is_its_own_bits(
        (layout, reply) in select(ifc::LAYOUTS.iter().flat_map(|all| *all).map(|layout| (layout.name, layout.size)).collect::<Vec<_>>())
            .prop_flat_map(|(name, size)| (Just(name), vec(any::<u8>(), size))),
    ) {
        let layout = ifc::LAYOUTS.iter().flat_map(|all| *all).find(|each| each.name == layout).unwrap();
        for field in layout.fields.iter().filter(|field| field.width <= 64) {
            let bits = (field.offset..field.offset + field.width).map(|bit| (reply[bit / 8] >> (7 - bit % 8)) & 1);
            let expected = bits.fold(0, |value, bit| (value << 1) | u64::from(bit));
            prop_assert_eq!(u64::load(&reply, field.offset, field.width), expected, "{}", field.name);
        }
    }

    #[test]
    fn any_capabilities_bound_every_queue(
        caps in layout::<GeneralCaps>(),
        service in select(vec![ServiceType::Rc, ServiceType::Uc, ServiceType::Ud, ServiceType::Xrc, ServiceType::Qp1]),
        offloads: bool, max_wr in size(), max_sge in size(), max_inline_data in size(),
    ) {
        let limits = WqLimits::new(&caps);
        let WqLimits { max_qp_sz, max_wqe_sz_rq, .. } = limits;
        prop_assert!(limits.max_send_wr() <= max_qp_sz && max_qp_sz <= 1 << 15);
        prop_assert!(fits(limits.size_rq(max_wr, max_sge), max_qp_sz, max_wqe_sz_rq));
        prop_assert!(fits(limits.check_rq(max_wr, max_sge), max_qp_sz, max_wqe_sz_rq));
        prop_assert!(fits(limits.size_srq(max_wr, max_sge), limits.max_srq_sz, max_wqe_sz_rq));
        prop_assert!(fits(limits.size_cq(max_wr, max_sge), limits.max_cq_sz, 128));

        let wanted = SqCaps { max_wr, max_sge, max_inline_data };
        if let Some((size, got)) = limits.size_sq(service, offloads, wanted) {
            prop_assert!(fits(Some(size), max_qp_sz, WQEBB as u32));
            prop_assert!(got.max_wr >= max_wr && got.max_sge >= max_sge && got.max_inline_data >= max_inline_data);
            prop_assert!(got.max_inline_data < limits.max_wqe_sz_sq.min((MAX_DS * DS) as u32));
        }
    }

    #[test]
    fn a_rate_is_one_that_the_card_has(wanted in 0..30u8, supported: u16) {
        if let Some(code @ 1..) = rate::encode(wanted, supported) {
            prop_assert_ne!(supported & (1 << code), 0);
            prop_assert_eq!(rate::encode(rate::decode(code), supported), Some(code));
        }
    }
}

#[test]
fn an_opcode_has_one_code() {
    let known = (0..=u16::MAX).filter_map(|code| Some((code, Opcode::from_code(code)?)));
    let (codes, opcodes): (Vec<_>, Vec<_>) = known.unzip();
    assert_eq!(opcodes.len(), Opcode::ALL.len());
    assert!(opcodes.iter().map(|&opcode| opcode as u16).eq(codes));
}
