// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Masked atomics.

use connectx::ifc::*;
use connectx::Layout;
use connectx_model::control::Fault;
use connectx_model::Profile;

use crate::rig::{PAGE, SECOND};
use crate::verbs::*;

const MASKED_CS: u8 = 0x14;
const MASKED_FA: u8 = 0x15;
const UP_TO_32_BYTES: u8 = 5;

fn pair_with_mode(profile: Profile, mode: u8) -> Pair {
    Pair::new(profile, RC, |qpc| qpc.with(Qpc::ATOMIC_MODE, mode))
}

/// Posts a request whose operands are big-endian, and returns where its response goes.
fn post(pair: &mut Pair, opcode: u8, mr: Mr, operands: &[Vec<u8>]) -> u64 {
    let (size, sink) = (operands[0].len(), pair.a.alloc(PAGE));
    let mut operands = operands.concat();
    operands.resize(operands.len().next_multiple_of(16), 0);
    pair.qa.opmod = 8 | (size.ilog2() as u8 - 2);
    let body = [
        raddr_seg(mr.key, mr.start),
        operands,
        data_seg(size, pair.a.lkey, sink),
    ];
    pair.qa.post(&pair.a, opcode, &body);
    sink
}

#[test]
fn a_swap_compares_and_changes_only_the_masked_bits_at_every_size() {
    let pair = &mut pair_with_mode(cx6(), UP_TO_32_BYTES);
    for size in [4, 8, 16, 32] {
        let mr = pair.b.reg_mr(PAGE, |mkc| mkc);
        pair.b.write(mr.start, &[0x12; 64]);
        for (compare, after) in [(0x23, 0x12), (0x13, 0x1f)] {
            let operands = [0xff, compare, 0x0f, 0xf0].map(|byte| vec![byte; size]);
            let sink = post(pair, MASKED_CS, mr, &operands);
            assert_eq!(pair.qa.cq.outcomes(&pair.a), [OK]);
            assert_eq!(pair.a.read(sink, size), vec![0x12; size]);
            assert_eq!(
                pair.b.read(mr.start, size + 1),
                [vec![after; size], vec![0x12]].concat()
            );
        }
    }
}

#[test]
fn each_addition_is_done_once_though_packets_are_lost() {
    let pair = &mut pair_with_mode(cx6(), UP_TO_32_BYTES);
    let mr = pair.b.reg_mr(PAGE, |mkc| mkc);
    pair.a.fault(Fault::Drop(10));
    for count in 0..100u32 {
        let sink = post(
            pair,
            MASKED_FA,
            mr,
            &[vec![0, 0, 1, 3], vec![0, 0, 0, 0x80]],
        );
        pair.a.wait(SECOND);
        assert_eq!(
            pair.a.read(sink, 4),
            (count << 8 | (3 * count) & 0xff).to_be_bytes()
        );
    }
    assert_eq!(pair.b.read(mr.start, 4), [44, 100, 0, 0]);
}

#[test]
fn the_responder_s_mode_and_the_requester_s_card_limit_the_size() {
    for (profile, mode, size, outcome) in [
        (cx6(), 1, 8, 0x12),
        (cx6(), 2, 4, 0x12),
        (cx6(), 2, 8, OK),
        (cx6(), 3, 16, 0x12),
        (cx6(), 5, 64, 0x02),
        (Profile::cx4(), 1, 8, 0x02),
    ] {
        let pair = &mut pair_with_mode(profile, mode);
        let mr = pair.b.reg_mr(PAGE, |mkc| mkc);
        post(pair, MASKED_FA, mr, &[vec![1; size], vec![0; size]]);
        assert_eq!(pair.qa.cq.outcomes(&pair.a), [outcome], "{mode} {size}");
    }
}

#[test]
fn a_mode_beyond_the_capabilities_is_refused() {
    let Pair { a, .. } = &mut Pair::reliable();
    let qp = Qp::new(a, RC, |qpc| qpc.with(Qpc::ATOMIC_MODE, 3));
    a.refused(
        qp.transition(Opcode::Rst2InitQp),
        &[],
        3,
        "atomic_mode is 3",
    );
}
