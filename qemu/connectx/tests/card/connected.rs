// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The connected transports.

use connectx::ifc::*;
use connectx::Layout;
use connectx_model::control::Fault;
use connectx_model::Profile;

use crate::rig::{PAGE, SECOND};
use crate::verbs::*;

fn random_bytes(random: &mut fastrand::Rng) -> Vec<u8> {
    let len = if random.u8(..8) == 0 {
        random.usize(1..=20_000)
    } else {
        random.usize(1..=700)
    };
    (0..len).map(|_| random.u8(..)).collect()
}

/// Posts a seeded mix of operations at once, and checks that each takes effect exactly once.
fn mixed_traffic(seed: u64, fault: Fault) {
    const COUNT: usize = 120;
    let mut random = fastrand::Rng::with_seed(seed);
    let mut pair = Pair::new(
        [Profile::cx4(), Profile::minimal()][seed as usize % 2],
        RC,
        |context| context,
    );
    let (counter, mut sum) = (pair.b.reg_mr(PAGE, |mkc| mkc), 0u64);
    // What each host's memory must hold in the end.
    let (mut at_a, mut at_b) = (Vec::new(), Vec::new());
    let mut posts = Vec::new();
    for _ in 0..COUNT {
        let bytes = random_bytes(&mut random);
        let (mr, skew) = (pair.b.reg_mr(6 * PAGE, |mkc| mkc), random.u64(..PAGE));
        let (there, here) = (raddr_seg(mr.key, mr.start + skew), pair.a.alloc(5 * PAGE));
        match random.u8(..4 - seed as u8 % 2) {
            0 => {
                posts.push((SEND, vec![pair.source(&bytes)]));
                at_b.push((pair.qb.receive(&mut pair.b, bytes.len()), bytes));
            }
            1 => {
                let (head, tail) = bytes.split_at(bytes.len() / 3);
                let parts = [head, tail].into_iter().filter(|part| !part.is_empty());
                posts.push((
                    RDMA_WRITE,
                    [there]
                        .into_iter()
                        .chain(parts.map(|part| pair.source(part)))
                        .collect(),
                ));
                at_b.push((mr.start + skew, bytes));
            }
            2 => {
                pair.b.write(mr.start + skew, &bytes);
                posts.push((
                    RDMA_READ,
                    vec![there, data_seg(bytes.len(), pair.a.lkey, here)],
                ));
                at_a.push((here, bytes));
            }
            _ => {
                let add = [3u64.to_be_bytes(), [0; 8]].concat();
                posts.push((
                    ATOMIC_FA,
                    vec![
                        raddr_seg(counter.key, counter.start),
                        add,
                        data_seg(8, pair.a.lkey, here),
                    ],
                ));
                at_a.push((here, sum.to_be_bytes().to_vec()));
                sum += 3;
            }
        }
    }
    at_b.push((counter.start, sum.to_le_bytes().to_vec()));

    let Pair { a, b, qa, qb } = &mut pair;
    a.fault(fault);
    posts
        .iter()
        .for_each(|(opcode, body)| qa.post(a, *opcode, body));
    a.wait(600 * SECOND);
    assert_eq!(qa.cq.outcomes(a), [OK; COUNT], "seed {seed}");
    assert_eq!(
        qb.cq.outcomes(b).len(),
        posts.iter().filter(|(opcode, _)| *opcode == SEND).count()
    );
    for (host, expected) in [(&a, at_a), (&b, at_b)] {
        assert!(
            expected
                .iter()
                .all(|(at, bytes)| host.read(*at, bytes.len()) == *bytes),
            "seed {seed}"
        );
    }
    let stats = a.stats();
    assert_eq!(stats.dropped + stats.crc_errors > 0, fault != Fault::Clear);
}

#[test]
fn a_clean_cable_needs_no_retry() {
    (0..4).for_each(|seed| mixed_traffic(seed, Fault::Clear));
}

#[test]
fn every_operation_survives_loss() {
    (0..40).for_each(|seed| mixed_traffic(seed, Fault::Drop(1 + seed as u8 / 5)));
}

#[test]
fn every_operation_survives_corruption() {
    (0..4).for_each(|seed| mixed_traffic(seed, Fault::Corrupt(3)));
}

#[test]
fn retries_run_out_after_their_time() {
    let Pair { a, qa, .. } = &mut Pair::reliable();
    a.fault(Fault::Drop(100));
    (0..2).for_each(|_| qa.post(a, SEND, &[]));
    a.wait(8 * (4096 << 14) - 1);
    assert_eq!(qa.cq.outcomes(a), NONE);
    a.wait(1);
    assert_eq!(qa.cq.outcomes(a), [0x15, FLUSHED]);
    assert_eq!(a.stats().tx_packets, 16);
}

#[test]
fn a_send_waits_for_a_receive_but_not_for_ever() {
    let Pair { a, b, qa, qb } = &mut Pair::reliable();
    (0..2).for_each(|_| qa.post(a, SEND, &[]));
    a.wait(SECOND / 1000);
    qb.receive(b, 8);
    a.wait(SECOND);
    assert_eq!(
        (qa.cq.outcomes(a), qb.cq.outcomes(b)),
        (vec![OK, 0x16], vec![OK])
    );
}

#[test]
fn a_message_that_is_too_long_fails_at_both_ends() {
    let mut pair = Pair::reliable();
    let source = pair.source(&[1; 301]);
    let Pair { a, b, qa, qb } = &mut pair;
    qb.receive(b, 300);
    qa.post(a, SEND, &[source]);
    assert_eq!(
        (qa.cq.outcomes(a), qb.cq.outcomes(b)),
        (vec![0x12], vec![0x01])
    );
}

#[test]
fn an_error_completes_after_what_was_posted_before_it() {
    for (lkey_flip, rkey_flip, syndrome) in [(1, 0, 0x04), (0, 1, REMOTE_ACCESS)] {
        let Pair { a, b, qa, .. } = &mut Pair::reliable();
        let (mr, here) = (b.reg_mr(16 * PAGE, |mkc| mkc), a.alloc(16 * PAGE));
        qa.post(
            a,
            RDMA_READ,
            &[raddr_seg(mr.key, mr.start), data_seg(65536, a.lkey, here)],
        );
        qa.post(
            a,
            RDMA_WRITE,
            &[
                raddr_seg(mr.key ^ rkey_flip, mr.start),
                data_seg(8, a.lkey ^ lkey_flip, here),
            ],
        );
        qa.post(a, NOP, &[]);
        assert_eq!(qa.cq.outcomes(a), [OK, syndrome, FLUSHED]);
    }
}

#[test]
fn only_a_fence_keeps_a_write_behind_a_read() {
    for (flags, seen) in [(0, b"new"), (FENCE, b"old")] {
        let mut pair = Pair::reliable();
        let source = pair.source(b"new");
        let Pair { a, b, qa, .. } = &mut pair;
        let (mr, here) = (b.reg_mr(PAGE, |mkc| mkc), a.alloc(8));
        b.write(mr.start, b"old");
        qa.post(
            a,
            RDMA_READ,
            &[raddr_seg(mr.key, mr.start), data_seg(3, a.lkey, here)],
        );
        qa.post_with(
            a,
            RDMA_WRITE,
            flags,
            0,
            &[raddr_seg(mr.key, mr.start), source],
        );
        a.wait(0);
        assert_eq!(a.read(here, 3), seen);
    }
}

#[test]
fn a_short_message_is_scattered_to_its_cqe() {
    let mut pair = Pair::new(Profile::cx4(), RC, |context| context.with(Qpc::CS_RES, 1));
    let source = pair.source(&[9; 32]);
    let Pair { a, b, qa, qb } = &mut pair;
    let buffer = qb.receive(b, 64);
    qa.post(a, SEND, &[source]);
    let completion = qb.cq.poll(b).unwrap();
    assert_eq!(
        (&completion[..32], completion[63] & 0x0c),
        (&[9; 32][..], 4)
    );
    assert_eq!(b.read(buffer, 32), [0; 32]);
}

#[test]
fn an_armed_connection_migrates_when_its_path_fails() {
    let Pair { a, b, qa, qb } = &mut Pair::reliable();
    for (host, qp) in [(&*a, &mut *qa), (&*b, &mut *qb)] {
        let alternate = qp
            .context
            .get(Qpc::PRIMARY_ADDRESS_PATH)
            .with(AddressPath::SL, 2);
        qp.context = qp
            .context
            .with(Qpc::SECONDARY_ADDRESS_PATH, alternate)
            .with(Qpc::PM_STATE, 1);
        host.run(
            qp.transition(Opcode::Rts2RtsQp)
                .with(ModifyQp::OPT_PARAM_MASK, 1 | 1 << 10),
            &[],
        );
    }
    let empty_write = [raddr_seg(0, 0)];
    qa.post(a, RDMA_WRITE, &empty_write);
    assert_eq!(qa.cq.outcomes(a), [OK]);
    a.fault(Fault::Drop(100));
    qa.post(a, RDMA_WRITE, &empty_write);
    a.wait(9 * (4096 << 14));
    a.fault(Fault::Clear);
    a.wait(SECOND);
    assert_eq!(
        (qa.cq.outcomes(a), a.events(), b.events()),
        (vec![OK], vec![0x01], vec![0x01])
    );
    assert_eq!(
        qb.query(b)
            .get(Qpc::PRIMARY_ADDRESS_PATH)
            .get(AddressPath::SL),
        2
    );
}

#[test]
fn a_uc_qp_delivers_whole_messages_or_none() {
    let mut pair = Pair::new(Profile::cx4(), UC, |context| context);
    let buffers: Vec<_> = (0..100)
        .map(|_| pair.qb.receive(&mut pair.b, 1000))
        .collect();
    pair.a.fault(Fault::Drop(10));
    for number in 1..=100 {
        let source = pair.source(&[number; 1000]);
        pair.qa.post(&pair.a, SEND, &[source]);
    }
    assert_eq!(pair.qa.cq.outcomes(&pair.a), [OK; 100]);
    let arrived = pair.qb.cq.outcomes(&pair.b).len();
    assert!((30..100).contains(&arrived));
    for &buffer in &buffers[..arrived] {
        let message = pair.b.read(buffer, 1000);
        assert!(message[0] != 0 && message == [message[0]; 1000]);
    }
}

#[test]
fn a_message_is_cut_by_the_mtu() {
    let mut pair = Pair::reliable();
    let mr = pair.b.reg_mr(PAGE, |mkc| mkc);
    assert_eq!(pair.write(mr.key, mr.start, &[1; 1025]), [OK]);
    assert_eq!(pair.a.stats().tx_packets, 5);
}

#[test]
fn a_wrong_psn_is_never_carried_out() {
    let Pair { a, b, qa, qb } = &mut Pair::reliable();
    a.run(ObjCmd::new(Opcode::ToRstQp, qa.number), &[]);
    qa.context.set(Qpc::NEXT_SEND_PSN, 5);
    qa.connect(a, qb.number);
    qb.receive(b, 8);
    qa.post(a, SEND, &[]);
    a.wait(SECOND);
    assert_eq!((qa.cq.outcomes(a), qb.cq.outcomes(b)), (vec![0x15], vec![]));
}

#[test]
fn more_reads_than_the_responder_allows_are_refused() {
    for (log_sent, outcomes) in [(0, [OK, OK]), (1, [OK, 0x12])] {
        let Pair { a, b, qa, .. } = &mut Pair::new(Profile::cx4(), RC, |context| {
            context
                .with(Qpc::LOG_SRA_MAX, log_sent)
                .with(Qpc::LOG_RRA_MAX, 0)
        });
        let (there, here) = (b.reg_mr(PAGE, |mkc| mkc), a.alloc(8));
        let body = [raddr_seg(there.key, there.start), data_seg(8, a.lkey, here)];
        (0..2).for_each(|_| qa.post(a, RDMA_READ, &body));
        assert_eq!(qa.cq.outcomes(a), outcomes);
    }
}

#[test]
fn an_atomic_answers_in_the_byte_order_that_was_set() {
    for (mode, expected) in [(0, 7u64.to_be_bytes()), (1, 7u64.to_le_bytes())] {
        let mut profile = Profile::cx4();
        profile
            .atomic_caps
            .set(AtomicCaps::REQ_ENDIANNESS_MODE, mode);
        let Pair { a, b, qa, .. } = &mut Pair::new(profile, RC, |context| context);
        let (there, here) = (b.reg_mr(PAGE, |mkc| mkc), a.alloc(8));
        b.write(there.start, &7u64.to_le_bytes());
        let target = raddr_seg(there.key, there.start);
        qa.post(
            a,
            ATOMIC_FA,
            &[target, vec![0; 16], data_seg(8, a.lkey, here)],
        );
        assert_eq!(qa.cq.outcomes(a), [OK]);
        assert_eq!(a.read(here, 8), expected);
    }
}
