// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Doorbells, CQs and events.

use connectx::ifc::*;
use connectx::Layout;
use connectx_model::control::Fault;
use connectx_model::Profile;

use crate::rig::{pas, word, PAGE, SECOND};
use crate::verbs::*;

const COMPLETION: u8 = 0x00;

#[test]
fn a_doorbell_from_another_uar_is_dropped() {
    let Pair { a, qa, .. } = &mut Pair::reliable();
    a.uar = a.create(AllocObj::new(Opcode::AllocUar), &[]);
    qa.post(a, NOP, &[]);
    a.expect_violation("does not serve QP");
    assert_eq!(qa.cq.outcomes(a), NONE);
    qa.cq.arm(a, 0, false);
    a.expect_violation("does not serve CQ");
}

#[test]
fn the_doorbell_record_comes_before_the_doorbell() {
    let Pair { a, qa, .. } = &mut Pair::reliable();
    let wqe = qa.stage(a, NOP, CQ_UPDATE, 0, &[]);
    a.write(qa.record + 4, &[0; 4]);
    a.write_uar(0x800, &wqe[..8]);
    a.expect_violation("before its doorbell record");
}

#[test]
fn a_blueflame_copy_may_come_in_pieces_and_must_equal_the_sq() {
    let Pair { a, qa, .. } = &mut Pair::reliable();
    for is_damaged in [false, true] {
        let mut wqe = qa.stage(a, NOP, CQ_UPDATE, 0, &[7; 48]);
        wqe[40] ^= u8::from(is_damaged);
        (0x900..)
            .step_by(4)
            .zip(wqe.chunks(4))
            .for_each(|(at, piece)| a.write_uar(at, piece));
        assert_eq!(a.card().take_violation().is_some(), is_damaged);
        assert_eq!(qa.cq.outcomes(a), [OK]);
    }
}

#[test]
fn two_blueflame_copies_may_be_interleaved() {
    let Pair { a, qa, .. } = &mut Pair::reliable();
    for cut in [16, 32, 48] {
        let [first, second] = [7, 9].map(|byte| qa.stage(a, NOP, CQ_UPDATE, 0, &[byte; 48]));
        for range in [0..cut, cut..64] {
            for wqe in [&first, &second] {
                for at in range.clone().step_by(8) {
                    a.write_uar(0x800 + at as u64, &wqe[at..at + 8]);
                }
            }
        }
        assert_eq!(a.card().take_violation(), None);
        assert_eq!(qa.cq.outcomes(a), [OK, OK]);
    }
}

#[test]
fn one_profile_fetches_more_than_was_rung_for() {
    for (profile, completions) in [(Profile::cx4(), 1), (Profile::minimal(), 2)] {
        let Pair { a, qa, .. } = &mut Pair::new(profile, RC, |context| context);
        let first = qa.stage(a, NOP, CQ_UPDATE, 0, &[]);
        qa.stage(a, NOP, CQ_UPDATE, 0, &[]);
        a.write_uar(0x800, &first[..8]);
        assert_eq!(qa.cq.outcomes(a).len(), completions);
    }
}

#[test]
fn a_data_segment_of_length_zero_is_reported() {
    let Pair { a, qa, .. } = &mut Pair::reliable();
    qa.post(a, SEND, &[data_seg(0, a.lkey, 0)]);
    assert_eq!(qa.cq.outcomes(a), [0x02]);
    a.expect_violation("2 GiB");
}

#[test]
fn the_send_counter_wraps() {
    let Pair { a, qa, .. } = &mut Pair::reliable();
    for index in 0..70_000u32 {
        qa.post(a, NOP, &[]);
        assert_eq!(word(&qa.cq.poll(a).unwrap(), 60) >> 16, index % (1 << 16));
    }
}

#[test]
fn each_arming_gives_one_event() {
    let Pair { a, qa, .. } = &mut Pair::reliable();
    qa.post(a, NOP, &[]);
    a.wait(0);
    assert_eq!((a.events(), a.card().take_interrupts()), (vec![], 0));
    qa.cq.arm(a, 0, false);
    assert_eq!(a.card().take_interrupts(), 1 << 3);
    qa.post(a, NOP, &[]);
    a.wait(0);
    assert_eq!(a.events(), [COMPLETION]);
    qa.cq.arm(a, 0, false);
    assert_eq!(a.events(), NONE, "the sequence number has not advanced");
    qa.cq.arm(a, 1, false);
    assert_eq!(a.events(), [COMPLETION]);
}

#[test]
fn arming_can_wait_for_a_solicited_message() {
    let Pair { a, b, qa, qb } = &mut Pair::reliable();
    qb.cq.arm(b, 0, true);
    for (flags, events) in [(0, vec![]), (SOLICITED, vec![COMPLETION])] {
        qb.receive(b, 8);
        qa.post_with(a, SEND, flags, 0, &[]);
        a.wait(0);
        assert_eq!(b.events(), events);
    }
}

#[test]
fn moderation_holds_an_event_for_a_count_or_a_time() {
    let Pair { a, qa, .. } = &mut Pair::reliable();
    let context = Cqc::ZERO
        .with(Cqc::CQ_PERIOD, 100)
        .with(Cqc::CQ_MAX_COUNT, 2);
    let command = ModifyCq::default()
        .with(ModifyCq::CQN, qa.cq.number)
        .with(ModifyCq::FIELD_SELECT, 3);
    a.run(command.with(ModifyCq::CONTEXT, context), &[]);
    for sequence in 0..2 {
        qa.cq.arm(a, sequence, false);
        qa.post(a, NOP, &[]);
        a.wait(99_000);
        assert_eq!(a.events(), NONE);
        match sequence {
            0 => qa.post(a, NOP, &[]),
            _ => a.wait(1000),
        }
        qa.cq.outcomes(a);
        assert_eq!(a.events(), [COMPLETION]);
    }
}

#[test]
fn an_overrun_fails_the_cq_and_its_qps() {
    let Pair { a, qa, .. } = &mut Pair::reliable();
    for _ in 0..=qa.cq.size {
        qa.post(a, NOP, &[]);
        a.wait(0);
    }
    assert_eq!(a.events(), [0x04, 0x05]);
    assert_eq!(qa.cq.outcomes(a).len() as u32, qa.cq.size);
}

#[test]
fn an_eq_that_is_not_consumed_overruns() {
    let Pair { a, qa, .. } = &mut Pair::reliable();
    qa.post(a, NOP, &[]);
    a.wait(0);
    (0..65).for_each(|sequence| qa.cq.arm(a, sequence % 4, false));
    a.expect_violation("overran");
}

#[test]
fn a_resize_leaves_a_resize_cqe_and_goes_on_in_the_new_buffer() {
    let Pair { a, qa, .. } = &mut Pair::reliable();
    let resize = |log_size| {
        let command = ModifyCq::default()
            .with(ModifyCq::OP_MOD, 1)
            .with(ModifyCq::FIELD_SELECT, 7);
        command.with(
            ModifyCq::CONTEXT,
            Cqc::ZERO.with(Cqc::LOG_CQ_SIZE, log_size),
        )
    };
    let (buffer, pages) = Cq::entries(a, 2);
    (0..2).for_each(|_| qa.post(a, NOP, &[]));
    a.wait(0);
    assert_eq!(
        a.attempt(resize(1).with(ModifyCq::CQN, qa.cq.number), &pages, 16),
        Err(3)
    );
    a.run(resize(2).with(ModifyCq::CQN, qa.cq.number), &pages);
    assert_eq!([(); 3].map(|()| qa.cq.poll(a).unwrap()[63] >> 4), [0, 0, 5]);
    (qa.cq.buffer, qa.cq.size) = (buffer, 4);
    (0..2).for_each(|_| qa.post(a, NOP, &[]));
    assert_eq!(qa.cq.outcomes(a), [OK, OK]);
}

#[test]
fn a_failed_qp_flushes_what_is_posted_later() {
    let Pair { a, qa, .. } = &mut Pair::reliable();
    qa.receive(a, 8);
    a.run(ObjCmd::new(Opcode::ToErrQp, qa.number), &[]);
    assert_eq!(qa.cq.outcomes(a), [FLUSHED]);
    a.wait(60 * SECOND);
    qa.post_with(a, SEND, 0, 0, &[]);
    qa.receive(a, 8);
    a.wait(SECOND / 4);
    assert_eq!(qa.cq.outcomes(a), [FLUSHED, FLUSHED]);
}

#[test]
fn an_srq_follows_its_links_and_reports_its_limit() {
    let Pair { a, b, qa, .. } = &mut Pair::reliable();
    let (ring, record, target) = (b.alloc(PAGE), b.alloc(8), b.alloc(8));
    for (index, next) in [(0, 2), (2, 1), (1, 3)] {
        b.write(
            ring + index * 32,
            &[&[0, 0, 0, next][..], &[0; 12], &data_seg(8, b.lkey, target)].concat(),
        );
    }
    b.write(record, &3u32.to_be_bytes());
    let wq = Wq::ZERO
        .with(Wq::PD, b.pd)
        .with(Wq::DBR_ADDR, record)
        .with(Wq::LOG_WQ_SZ, 2)
        .with(Wq::LOG_WQ_STRIDE, 5)
        .with(Wq::LWM, 2);
    let context = Rmpc::ZERO.with(Rmpc::STATE, 1).with(Rmpc::WQ, wq);
    let srq = b.create(
        CreateRmp::default().with(CreateRmp::CONTEXT, context),
        &pas(ring, PAGE),
    );
    let mut qb = Qp::new(b, RC, |context| {
        context.with(Qpc::RQ_TYPE, 1).with(Qpc::SRQN_RMPN_XRQN, srq)
    });
    qb.connect(b, qa.number);
    a.run(ObjCmd::new(Opcode::ToRstQp, qa.number), &[]);
    qa.connect(a, qb.number);

    for (index, events) in [(0, vec![]), (2, vec![0x14]), (1, vec![])] {
        qa.post(a, SEND, &[]);
        assert_eq!((qb.cq.poll(b).unwrap()[61], b.events()), (index, events));
    }
    b.run(ObjCmd::new(Opcode::ToErrQp, qb.number), &[]);
    assert_eq!(b.events(), [0x13]);
}

#[test]
fn records_and_indexes_stay_within_their_queues() {
    let Pair { a, b, qa, qb } = &mut Pair::reliable();
    b.write(qb.record, &257u32.to_be_bytes());
    qa.post(a, SEND, &[]);
    a.wait(0);
    b.expect_violation("257 receive WQEs");
    let wqe = qa.stage(a, NOP, 0, 0, &[]);
    a.write(qa.record + 4, &258u32.to_be_bytes());
    a.write_uar(0x800, &wqe[..8]);
    a.expect_violation("overfills");
    a.write_uar(0x48, &(a.eq << 24 | 9).to_be_bytes());
    a.expect_violation("no EQE 0x9");
}

#[test]
fn a_wqe_must_suit_its_qp() {
    for (service, opcode, text) in [
        (UC, RDMA_READ, "service type"),
        (RC, RDMA_WRITE, "too short"),
    ] {
        let Pair { a, qa, .. } = &mut Pair::new(Profile::cx4(), service, |context| context);
        qa.post(a, opcode, &[]);
        assert_eq!(qa.cq.outcomes(a), [0x02]);
        a.expect_violation(text);
    }
}

#[test]
fn a_lost_interrupt_leaves_its_event() {
    let Pair { a, qa, .. } = &mut Pair::reliable();
    a.fault(Fault::LoseInterrupts(1));
    a.events();
    qa.post(a, NOP, &[]);
    a.wait(0);
    for (sequence, vectors) in [(0, 0), (1, 1 << 3)] {
        qa.cq.arm(a, sequence, false);
        assert_eq!(a.card().take_interrupts(), vectors);
        assert_eq!(a.events(), [COMPLETION]);
    }
}

#[test]
fn the_consumer_index_wraps_at_24_bits() {
    let Pair { a, qa, .. } = &mut Pair::reliable();
    a.run(ObjCmd::new(Opcode::ToErrQp, qa.number), &[]);
    // Flushed receives are the cheapest CQEs.
    let flush = |lap: u32| {
        a.write(qa.record, &(lap * u32::from(DEPTH)).to_be_bytes());
        a.wait(SECOND / 7);
    };
    let laps = (1 << 24) / u32::from(DEPTH) + 1;
    for lap in 1..=laps {
        flush(lap);
        qa.cq.consumed += u32::from(DEPTH) - 1;
        assert!(qa.cq.poll(a).is_some(), "lap {lap}");
    }
    qa.cq.arm(a, 0, false);
    (1..=3).for_each(|more| flush(laps + more));
    assert_eq!(a.events(), [COMPLETION, 0x04]);
}

#[test]
fn a_cq_may_be_told_to_ignore_overruns() {
    let Pair { a, .. } = &mut Pair::reliable();
    let cq = Cq::with(a, 1, Cqc::ZERO.with(Cqc::OI, true));
    let mut qp = Qp::new(a, RC, |context| context.with(Qpc::CQN_SND, cq.number));
    qp.connect(a, 9);
    (0..5).for_each(|_| qp.post(a, NOP, &[]));
    a.wait(0);
    assert_eq!((a.events(), a.read(cq.buffer + 61, 1)), (vec![], vec![4]));
}

#[test]
fn a_receive_of_length_zero_is_reported() {
    let Pair { a, b, qa, qb } = &mut Pair::reliable();
    qb.receive(b, 0);
    qa.post(a, SEND, &[]);
    assert_eq!(qb.cq.outcomes(b), [0x02]);
    b.expect_violation("2 GiB");
}
