// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! What the model says of work that fails, and its patience with a slow peer.

use connectx::ifc::*;
use connectx::Layout;
use connectx_model::Profile;

use crate::log::logged;
use crate::rig::{running, SECOND};
use crate::verbs::*;

const RETRY_EXCEEDED: u8 = 0x15;
const RNR_RETRY_EXCEEDED: u8 = 0x16;

fn of_a_process(context: Qpc) -> Qpc {
    context.with(Qpc::FRE, false)
}

/// A's QP is connected, and B's is still in INIT.
fn half_connected() -> Pair {
    let [mut a, mut b] = running(Profile::cx4());
    let (mut qa, mut qb) = (
        Qp::new(&mut a, RC, of_a_process),
        Qp::new(&mut b, RC, of_a_process),
    );
    qa.connect(&a, qb.number);
    qb.context.set(Qpc::REMOTE_QPN, qa.number);
    b.run(qb.transition(Opcode::Rst2InitQp), &[]);
    qb.receive(&mut b, 8);
    Pair { a, b, qa, qb }
}

#[test]
fn a_peer_that_connects_late_costs_no_retry() {
    let Pair { a, b, qa, qb } = &mut half_connected();
    qa.post(a, SEND, &[]);
    a.wait(19 * SECOND);
    b.run(qb.transition(Opcode::Init2RtrQp), &[]);
    a.wait(SECOND);
    assert_eq!([qa.cq.outcomes(a), qb.cq.outcomes(b)], [[OK]; 2]);
}

#[test]
fn a_peer_that_never_connects_is_named_as_the_cause() {
    let Pair { a, qa, qb, .. } = &mut half_connected();
    let log = logged(|| {
        qa.post(a, SEND, &[]);
        a.wait(21 * SECOND);
    });
    assert_eq!(qa.cq.outcomes(a), [RETRY_EXCEEDED]);
    let why = "the QP is not ready to receive, but in INIT";
    let drop = format!(
        "card1: a packet for QP {:#x} at LID 2 is dropped: {why}",
        qb.number
    );
    // Of hundreds of drops, one in ten seconds.
    assert_eq!(log.matches(&drop).count(), 3, "{log}");
    assert!(log.contains(&format!("no ACK comes; its last packet was dropped: {why}")));
}

#[test]
fn a_peer_that_has_gone_gets_no_patience() {
    let Pair { a, b, qa, qb } = &mut Pair::new(Profile::cx4(), RC, of_a_process);
    b.run(ObjCmd::new(Opcode::DestroyQp, qb.number), &[]);
    let log = logged(|| {
        qa.post(a, SEND, &[]);
        a.wait(SECOND);
    });
    assert_eq!(qa.cq.outcomes(a), [RETRY_EXCEEDED]);
    assert!(
        log.contains("its last packet was dropped: there is no such QP"),
        "{log}"
    );
}

#[test]
fn each_message_may_wait_some_seconds_for_its_receive() {
    let Pair { a, b, qa, qb } = &mut Pair::new(Profile::cx4(), RC, of_a_process);
    let log = logged(|| {
        (0..3).for_each(|_| qa.post(a, SEND, &[]));
        for _ in 0..2 {
            a.wait(4 * SECOND);
            qb.receive(b, 8);
        }
        a.wait(6 * SECOND);
    });
    assert_eq!(qa.cq.outcomes(a), [OK, OK, RNR_RETRY_EXCEEDED]);
    assert!(log.contains("is dropped: no receive is posted"), "{log}");
}

#[test]
fn a_wrong_p_key_is_named() {
    let Pair { a, b, qa, .. } = &mut Pair::reliable();
    b.manage(0x16, |pkeys| pkeys[..2].copy_from_slice(&[0x80, 0x42]));
    let log = logged(|| {
        qa.post(a, SEND, &[]);
        a.wait(SECOND);
    });
    assert!(
        log.contains("its P_Key 0xffff does not match the QP's 0x8042"),
        "{log}"
    );
}

#[test]
fn an_unreliable_write_with_a_wrong_key_is_explained() {
    let mut pair = Pair::new(Profile::cx4(), UC, of_a_process);
    let log = logged(|| assert_eq!(pair.write(0xbad00, 0, b"x"), [OK]));
    assert!(
        log.contains("is dropped: ") && log.contains("MKey"),
        "{log}"
    );
}

#[test]
fn a_send_before_rts_is_explained() {
    let Pair { b, qb, .. } = &mut half_connected();
    let log = logged(|| qb.post(b, SEND, &[]));
    assert!(
        log.contains("does not start: the QP is not ready to send, but in INIT"),
        "{log}"
    );
}

#[test]
fn a_bad_wqe_or_doorbell_is_blamed_on_the_owner_of_the_queue() {
    for (is_kernels, violations, mistakes) in [(true, 2, 0), (false, 0, 2)] {
        let Pair { a, qa, .. } =
            &mut Pair::new(Profile::cx4(), RC, |qpc| qpc.with(Qpc::FRE, is_kernels));
        qa.post(a, 0x7f, &[]);
        a.wait(0);
        a.expect_violation("WQE 0 of QP");
        a.write_uar(0x800, &[0, 0, 0, 0, 0xab, 0xcd, 0xef, 1]);
        a.expect_violation("does not serve QP");
        let stats = a.stats();
        assert_eq!((stats.violations, stats.mistakes), (violations, mistakes));
    }
}
