// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! MKeys are checked on every access, and UMRs change them only as allowed.

use connectx::ifc::*;
use connectx::Layout;
use connectx_model::Profile;

use crate::rig::{pas, running, Host, PAGE};
use crate::verbs::*;

const MW_BIND_ERR: u8 = 0x06;
const CHECK_NOT_FREE: u8 = 0x20;
const START: u64 = 0x7000_0123;

#[test]
fn every_property_of_an_mkey_is_checked() {
    type Case = fn(&mut Host) -> (u32, u64);
    fn with(host: &mut Host, change: impl FnOnce(Mkc) -> Mkc) -> (u32, u64) {
        let mr = host.reg_mr(PAGE, change);
        (mr.key, mr.start)
    }
    let cases: [Case; 6] = [
        |host| with(host, |mkc| mkc.with(Mkc::RW, false)),
        |host| with(host, |mkc| mkc.with(Mkc::FREE, true)),
        |host| with(host, |mkc| mkc.with(Mkc::LEN, 299)),
        |host| {
            let pd = host.create(AllocObj::new(Opcode::AllocPd), &[]);
            with(host, |mkc| mkc.with(Mkc::PD, pd))
        },
        |host| {
            let (key, start) = with(host, |mkc| mkc);
            (key ^ 1, start)
        },
        |host| {
            let (key, start) = with(host, |mkc| mkc);
            (key, start - 1)
        },
    ];
    for case in cases {
        let mut pair = Pair::reliable();
        let (key, address) = case(&mut pair.b);
        assert_eq!(pair.write(key, address, &[1; 300]), [REMOTE_ACCESS]);
        assert_eq!(pair.b.read(address + 1, 299), [0; 299]);
        assert_eq!(pair.b.events(), [0x11]);
    }
}

#[test]
fn the_qp_must_allow_the_access_too() {
    let mut pair = Pair::new(Profile::cx4(), RC, |context| context.with(Qpc::RWE, false));
    let mr = pair.b.reg_mr(PAGE, |mkc| mkc);
    assert_eq!(pair.write(mr.key, mr.start, b"x"), [REMOTE_ACCESS]);
}

#[test]
fn an_mkey_whose_memory_is_unmapped_is_reported() {
    let mut pair = Pair::reliable();
    let mr = pair.b.reg_mr(PAGE, |mkc| mkc);
    pair.b.card().memory().unmap(mr.start, PAGE);
    assert_eq!(pair.write(mr.key, mr.start, b"x"), [REMOTE_ACCESS]);
    pair.b.expect_violation("not mapped");
}

/// An MKey for UMRs to fill: with an MTT in access mode 1, or with KLMs in mode 2.
fn free_mkey(host: &Host, mode: u8, is_changeable: bool) -> u32 {
    let context = Mkc::ZERO
        .with(Mkc::FREE, true)
        .with(Mkc::UMR_EN, is_changeable)
        .with(Mkc::EN_RINVAL, true)
        .with(Mkc::ACCESS_MODE_1_0, mode)
        .with(Mkc::LOG_PAGE_SIZE, 12)
        .with(Mkc::TRANSLATIONS_OCTWORD_SIZE, 4);
    host.create_mkey(context, &[])
}

/// The body of a UMR WQE that gives a free MKey `len` bytes at `START`, open to writes.
fn umr_wqe(len: u64, mut entries: Vec<u8>) -> [Vec<u8>; 3] {
    let mut control = vec![0; 48];
    control[0] = 0x80 | CHECK_NOT_FREE;
    control[5] = 4;
    control[8..16].copy_from_slice(&(1u64 | 1 << 6 | 1 << 20 | 1 << 29).to_be_bytes());
    let context = Mkc::ZERO
        .with(Mkc::RW, true)
        .with(Mkc::START_ADDR, START)
        .with(Mkc::LEN, len);
    entries.resize(64, 0);
    [control, context.0.to_vec(), entries]
}

#[test]
fn an_mkey_is_registered_used_and_invalidated_by_the_peer() {
    let mut pair = Pair::reliable();
    let (key, pages) = (free_mkey(&pair.b, 1, true), pair.b.alloc(2 * PAGE));
    let reversed = [(pages + PAGE).to_be_bytes(), pages.to_be_bytes()].concat();
    pair.qb
        .post_with(&pair.b, UMR, CQ_UPDATE, key, &umr_wqe(PAGE, reversed));
    assert_eq!(pair.qb.cq.outcomes(&pair.b), [OK]);

    assert_eq!(pair.write(key, START + PAGE - 0x125, b"abcd"), [OK]);
    assert_eq!(
        [pair.b.read(pages + 2 * PAGE - 2, 2), pair.b.read(pages, 2)],
        [b"ab", b"cd"]
    );

    pair.qb.receive(&mut pair.b, 8);
    pair.qa.post_with(&pair.a, SEND_INVAL, 0, key, &[]);
    assert_eq!(pair.write(key, START, b"x"), [REMOTE_ACCESS]);
}

#[test]
fn a_klm_mkey_joins_ranges_and_needs_no_privilege() {
    let mut pair = Pair::new(Profile::cx4(), RC, |context| context.with(Qpc::FRE, false));
    let (key, mr) = (
        free_mkey(&pair.b, 2, true),
        pair.b.reg_mr(PAGE, |mkc| mkc.with(Mkc::RW, false)),
    );
    let ranges = [
        data_seg(2, mr.key, mr.start + 5),
        data_seg(3, mr.key, mr.start),
    ]
    .concat();
    pair.qb
        .post_with(&pair.b, UMR, CQ_UPDATE, key, &umr_wqe(5, ranges));
    assert_eq!(pair.qb.cq.outcomes(&pair.b), [OK]);
    assert_eq!(pair.write(key, START + 1, b"abcd"), [OK]);
    assert_eq!(pair.b.read(mr.start, 7), b"bcd\0\0\0a");
}

#[test]
fn a_umr_needs_umr_en_fre_and_a_free_mkey() {
    for (umr_en, fre, outcomes) in [
        (false, true, [MW_BIND_ERR, FLUSHED]),
        (true, false, [MW_BIND_ERR, FLUSHED]),
        (true, true, [OK, MW_BIND_ERR]),
    ] {
        let Pair { a, qa, .. } =
            &mut Pair::new(Profile::cx4(), RC, |context| context.with(Qpc::FRE, fre));
        let (key, body) = (
            free_mkey(a, 1, umr_en),
            umr_wqe(8, pas(a.alloc(PAGE), PAGE)),
        );
        (0..2).for_each(|_| qa.post_with(a, UMR, CQ_UPDATE, key, &body));
        assert_eq!(qa.cq.outcomes(a), outcomes);
    }
}

#[test]
fn a_wqe_after_a_umr_needs_a_fence() {
    let Pair { a, qa, .. } = &mut Pair::reliable();
    let (key, body) = (free_mkey(a, 1, true), umr_wqe(8, pas(a.alloc(PAGE), PAGE)));
    qa.post_with(a, UMR, 0, key, &body);
    qa.post(a, SEND, &[data_seg(8, key, START)]);
    a.wait(0);
    a.expect_violation("no fence");
}

#[test]
fn a_umr_must_fit_its_mkey_and_list_every_page() {
    let mut pair = Pair::reliable();
    let (key, page) = (free_mkey(&pair.b, 1, true), pair.b.alloc(PAGE));
    let mut body = umr_wqe(2 * PAGE, pas(page, PAGE));
    pair.qb.post_with(&pair.b, UMR, CQ_UPDATE, key, &body);
    pair.b.wait(0);
    assert_eq!(pair.write(key, START + PAGE, b"x"), [REMOTE_ACCESS]);
    pair.b.expect_violation("MTT entry 1 of an MKey");

    body[0][5] = 8;
    let key = free_mkey(&pair.a, 1, true);
    let mut qp = Qp::new(&mut pair.a, RC, |context| context);
    qp.connect(&pair.a, 9);
    qp.post_with(&pair.a, UMR, CQ_UPDATE, key, &body);
    assert_eq!(qp.cq.outcomes(&pair.a), [0x02]);
    pair.a.expect_violation("no room");
}

#[test]
fn reads_and_atomics_need_the_right_in_the_mkey_and_in_the_qp() {
    for (opcode, in_key, in_qp) in [
        (RDMA_READ, Mkc::RR, Qpc::RRE),
        (ATOMIC_FA, Mkc::A, Qpc::RAE),
    ] {
        for (by_key, by_qp) in [(true, true), (false, true), (true, false)] {
            let Pair { a, b, qa, .. } =
                &mut Pair::new(Profile::cx4(), RC, |context| context.with(in_qp, by_qp));
            let (there, here) = (b.reg_mr(PAGE, |mkc| mkc.with(in_key, by_key)), a.alloc(8));
            let operands = vec![0; if opcode == RDMA_READ { 0 } else { 16 }];
            let target = raddr_seg(there.key, there.start);
            qa.post(a, opcode, &[target, operands, data_seg(8, a.lkey, here)]);
            let expected = if by_key && by_qp { OK } else { REMOTE_ACCESS };
            assert_eq!(qa.cq.outcomes(a), [expected]);
        }
    }
}

#[test]
fn a_read_needs_the_right_to_write_locally() {
    let Pair { a, b, qa, .. } = &mut Pair::reliable();
    let there = b.reg_mr(PAGE, |mkc| mkc);
    let here = a.reg_mr(PAGE, |mkc| mkc.with(Mkc::LW, false));
    let body = [
        raddr_seg(there.key, there.start),
        data_seg(8, here.key, here.start),
    ];
    qa.post(a, RDMA_READ, &body);
    assert_eq!(qa.cq.outcomes(a), [0x04]);
}

#[test]
fn relaxed_ordering_needs_its_capability() {
    let ([able, _], [unable, _]) = (running(Profile::cx4()), running(Profile::minimal()));
    for (flag, text) in [
        (Mkc::RELAXED_ORDERING_WRITE, "for writes"),
        (Mkc::RELAXED_ORDERING_READ, "for reads"),
    ] {
        let mkc = Mkc::ZERO.with(flag, true);
        able.create_mkey(mkc, &[]);
        let command = CreateMkey::default().with(CreateMkey::CONTEXT, mkc.with(Mkc::PD, unable.pd));
        unable.refused(command, &[], 3, text);
    }
}
