// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Page faults, with the test as the driver that serves them.

use connectx::ifc::*;
use connectx::Layout;
use connectx_model::control::Fault;

use crate::rig::{word, Host, PAGE, SECOND};
use crate::verbs::*;

const PAGES: u64 = 8;
const READ: u64 = 1;
const READ_WRITE: u64 = 3;
const REMOTE_OP: u8 = 0x14;

/// An EQ for page faults, an MR whose pages start absent, and a QP that loads them.
struct Pager {
    eq: u32,
    ring: u64,
    consumed: u64,
    umr: Qp,
    mr: Mr,
}

fn paged_context(mode: u8, start: u64, len: u64) -> Mkc {
    [Mkc::LW, Mkc::RR, Mkc::RW, Mkc::A, Mkc::LR, Mkc::UMR_EN]
        .into_iter()
        .fold(Mkc::ZERO, |context, right| context.with(right, true))
        .with(Mkc::ACCESS_MODE_1_0, mode)
        .with(Mkc::START_ADDR, start)
        .with(Mkc::LEN, len)
        .with(Mkc::LOG_PAGE_SIZE, 12)
        .with(Mkc::TRANSLATIONS_OCTWORD_SIZE, 4)
}

fn absent_mr(host: &mut Host) -> Mr {
    let start = host.alloc(PAGES * PAGE);
    let context = paged_context(1, start, PAGES * PAGE)
        .with(Mkc::PD, host.pd)
        .with(Mkc::QPN, 0xff_ffff);
    let command = CreateMkey::default()
        .with(CreateMkey::PG_ACCESS, true)
        .with(CreateMkey::CONTEXT, context)
        .with(CreateMkey::TRANSLATIONS_OCTWORD_ACTUAL_SIZE, 4);
    Mr {
        key: host.create(command, &[0; 64]) << 8,
        start,
    }
}

/// The type of a fault, and the WQ or the token.
fn subject(eqe: &[u8]) -> (u8, u32) {
    (eqe[56], word(eqe, 56) & 0xff_ffff)
}

fn resume(eqe: &[u8]) -> PageFaultResume {
    let (fault_type, wq) = subject(eqe);
    PageFaultResume::default()
        .with(PageFaultResume::PAGE_FAULT_TYPE, fault_type)
        .with(PageFaultResume::WQ_NUMBER, wq)
        .with(
            PageFaultResume::FAULT_TOKEN,
            if eqe[3] == 0 { word(eqe, 44) } else { wq },
        )
}

impl Pager {
    fn new(host: &mut Host) -> Self {
        let ring = host.alloc(PAGE);
        host.write(ring, &[1; PAGE as usize]);
        let mut umr = Qp::new(host, 0xc, |qpc| qpc);
        umr.connect(host, 0);
        Self {
            eq: host.create_eq(ring, 1 << 0xc),
            ring,
            consumed: 0,
            umr,
            mr: absent_mr(host),
        }
    }

    fn next_fault(&mut self, host: &Host) -> Option<Vec<u8>> {
        host.wait(SECOND / 10);
        let eqe = host.read(self.ring + self.consumed % 64 * 64, 64);
        if u64::from(eqe[63] & 1) != self.consumed / 64 % 2 {
            return None;
        }
        self.consumed += 1;
        host.write_uar(0x48, &(self.eq << 24 | self.consumed as u32).to_be_bytes());
        Some(eqe)
    }

    fn load_entries(&mut self, host: &Host, key: u32, entries: Vec<u8>) {
        let mut ctrl = vec![0; 48 + 64];
        (ctrl[0], ctrl[5]) = (0x80, 4);
        self.umr
            .post_with(host, UMR, CQ_UPDATE, key, &[ctrl, entries]);
        assert_eq!(self.umr.cq.outcomes(host), [OK]);
    }

    /// Gives each page the rights that `rights` has for it.
    fn load(&mut self, host: &Host, mut rights: impl FnMut(u64) -> u64) {
        let entries = (0..PAGES)
            .flat_map(|page| ((self.mr.start + page * PAGE) | rights(page)).to_be_bytes());
        self.load_entries(host, self.mr.key, entries.collect());
    }

    fn resolve(&mut self, host: &Host, eqe: &[u8]) {
        self.load(host, |_| READ_WRITE);
        host.run(resume(eqe), &[]);
        host.wait(SECOND);
    }

    fn sge(&self, len: usize) -> Vec<u8> {
        data_seg(len, self.mr.key, self.mr.start)
    }

    fn remote(&self) -> Vec<u8> {
        raddr_seg(self.mr.key, self.mr.start)
    }
}

fn patient(qpc: Qpc) -> Qpc {
    qpc.with(Qpc::RNR_RETRY, 7).with(Qpc::MIN_RNR_NAK, 20)
}

fn pair() -> Pair {
    Pair::new(cx6(), RC, patient)
}

#[test]
fn a_requester_waits_at_its_first_absent_page_without_using_up_retries() {
    let Pair { a, b, qa, qb } = &mut Pair::new(cx6(), RC, |qpc| qpc.with(Qpc::RETRY_COUNT, 0));
    let (mut pager, sink) = (Pager::new(a), qb.receive(b, 9000));
    a.write(pager.mr.start, &pattern(9000));
    pager.load(a, |page| u64::from(page == 0));
    qa.post(a, NOP, &[]);
    qa.post(a, SEND, &[pager.sge(9000)]);
    let eqe = pager.next_fault(a).unwrap();
    assert_eq!((eqe[3], subject(&eqe)), (0, (1, qa.number)));
    assert_eq!((word(&eqe, 32), word(&eqe, 36)), (4096, 1));
    a.wait(60 * SECOND);
    assert_eq!(pager.next_fault(a), None);
    pager.resolve(a, &eqe);
    assert_eq!(qa.cq.outcomes(a), [OK, OK]);
    assert_eq!(b.read(sink, 9000), pattern(9000));
}

#[test]
fn a_write_needs_the_write_bit_and_tells_its_length_only_in_its_first_packet() {
    for (writable, committed, length) in [(0, 0, 9000), (1, 4096, 0)] {
        let mut pair = pair();
        let mut pager = Pager::new(&mut pair.b);
        pager.load(
            &pair.b,
            |page| if page < writable { READ_WRITE } else { READ },
        );
        assert_eq!(
            pair.write(pager.mr.key, pager.mr.start, &pattern(9000)),
            NONE
        );
        let eqe = pager.next_fault(&pair.b).unwrap();
        assert_eq!((eqe[3], eqe[56]), (1, 6));
        assert_eq!(
            [32, 36, 40, 44].map(|at| word(&eqe, at)),
            [committed, pager.mr.key, 256, length]
        );
        assert_eq!(eqe[48..56], pager.mr.start.to_be_bytes());
        pager.resolve(&pair.b, &eqe);
        assert_eq!(pair.qa.cq.outcomes(&pair.a), [OK]);
        assert_eq!(pair.b.read(pager.mr.start, 9000), pattern(9000));
    }
}

#[test]
fn an_error_from_the_driver_fails_the_request_even_if_the_pages_have_come() {
    // Whose memory is paged, the fault's type, and what the requester and the responder see.
    for (opcode, is_local, fault_type, outcome, received) in [
        (RDMA_WRITE, true, 1, LOCAL_PROT, vec![]),
        (RDMA_READ, true, 3, LOCAL_PROT, vec![]),
        (RDMA_WRITE, false, 6, REMOTE_ACCESS, vec![]),
        (RDMA_READ, false, 4, REMOTE_ACCESS, vec![]),
        (SEND, false, 2, REMOTE_OP, vec![LOCAL_PROT]),
    ] {
        let Pair { a, b, qa, qb } = &mut pair();
        let mut pagers = [Pager::new(a), Pager::new(b)];
        let mut body = vec![pagers[1].remote(), pagers[0].sge(100)];
        if opcode == SEND {
            qb.receive_into(b, &pagers[1].sge(100));
            body.remove(0);
        }
        let (hosts, paged) = ([&*a, &*b], usize::from(!is_local));
        pagers[1 - paged].load(hosts[1 - paged], |_| READ_WRITE);
        qa.post(a, opcode, &body);
        let eqe = pagers[paged].next_fault(hosts[paged]).unwrap();
        assert_eq!(eqe[56], fault_type);
        pagers[paged].load(hosts[paged], |_| READ_WRITE);
        hosts[paged].run(resume(&eqe).with(PageFaultResume::ERROR, true), &[]);
        assert_eq!(
            (qa.cq.outcomes(a), qb.cq.outcomes(b)),
            (vec![outcome], received)
        );
    }
}

#[test]
fn a_fault_in_an_srq_names_the_srq_and_keeps_the_wqe() {
    let Pair { a, b, qa, .. } = &mut pair();
    let mut pager = Pager::new(b);
    let srq = b.create_srq(&[data_seg(8, b.lkey, pager.mr.start), pager.sge(8)]);
    let mut qb = Qp::new(b, RC, |qpc| {
        patient(qpc)
            .with(Qpc::RQ_TYPE, 1)
            .with(Qpc::SRQN_RMPN_XRQN, srq)
    });
    qb.connect(b, qa.number);
    a.run(ObjCmd::new(Opcode::ToRstQp, qa.number), &[]);
    qa.connect(a, qb.number);
    let source = [data_seg(8, a.lkey, a.alloc(8))];
    (0..2).for_each(|_| qa.post(a, SEND, &source));
    let eqe = pager.next_fault(b).unwrap();
    assert_eq!((subject(&eqe), word(&eqe, 36)), ((0, srq), 1));
    pager.resolve(b, &eqe);
    assert_eq!(
        (qa.cq.outcomes(a), qb.cq.outcomes(b)),
        (vec![OK; 2], vec![OK; 2])
    );
}

#[test]
fn every_request_is_done_once_while_pages_come_and_go_and_packets_are_lost() {
    let Pair { a, b, qa, qb } = &mut pair();
    let (mut pagers, mut random) = ([Pager::new(a), Pager::new(b)], fastrand::Rng::with_seed(1));
    let (near, far, size) = (pagers[0].mr, pagers[1].mr, 2 * PAGE);
    let sge = |mr: Mr, part| data_seg(size as usize, mr.key, mr.start + part * size);
    let remote = |part| raddr_seg(far.key, far.start + part * size);
    a.fault(Fault::Drop(2));
    for round in 1..=30u64 {
        let [ours, theirs] = [(); 2].map(|()| Vec::from_iter((0..size).map(|_| random.u8(..))));
        a.write(near.start, &ours);
        b.write(far.start, &theirs);
        qb.receive_into(b, &sge(far, 2));
        qa.post(a, RDMA_READ, &[remote(0), sge(near, 1)]);
        let one = [1u64.to_be_bytes(), [0; 8]].concat();
        qa.post(
            a,
            ATOMIC_FA,
            &[remote(3), one, data_seg(8, near.key, near.start + 3 * size)],
        );
        qa.post(a, RDMA_WRITE, &[remote(1), sge(near, 0)]);
        qa.post(a, SEND, &[sge(near, 0)]);
        let mut outcomes = Vec::new();
        for _ in 0..1000 {
            for (pager, host) in pagers.iter_mut().zip([&*a, &*b]) {
                let fault = pager.next_fault(host);
                pager.load(host, |_| random.u64(..3).min(1) * READ_WRITE);
                if let Some(eqe) = fault {
                    host.run(resume(&eqe), &[]);
                }
            }
            outcomes.extend(qa.cq.outcomes(a));
            if outcomes.len() == 4 {
                break;
            }
        }
        assert_eq!((outcomes, qb.cq.outcomes(b)), (vec![OK; 4], vec![OK]));
        assert_eq!(a.read(near.start + size, size as usize), theirs);
        assert_eq!(b.read(far.start + size, 2 * size as usize), ours.repeat(2));
        assert_eq!(b.read(far.start + 3 * size, 8), round.to_le_bytes());
    }
    assert!(pagers.iter().all(|pager| pager.consumed > 60));
}

#[test]
fn the_null_mkey_in_a_ksm_is_a_fault_and_beyond_the_ksms_is_an_error() {
    let mut pair = pair();
    let mut pager = Pager::new(&mut pair.b);
    let special = pair.b.run(QuerySpecialContexts::default(), &[]);
    let null = data_seg(0, special.get(QuerySpecialContextsOut::NULL_MKEY), 0);
    let context = paged_context(3, 0, 0).with(Mkc::LENGTH64, true);
    let implicit = pair.b.create_mkey(context, &null.repeat(4));
    assert_eq!(pair.write(implicit, 2 * PAGE + 5, b"child"), NONE);
    let eqe = pager.next_fault(&pair.b).unwrap();
    assert_eq!(word(&eqe, 36), implicit);

    let ksms = [
        &null[..],
        &null,
        &data_seg(0, pager.mr.key, pager.mr.start),
        &null,
    ]
    .concat();
    pager.load_entries(&pair.b, implicit, ksms.clone());
    pager.resolve(&pair.b, &eqe);
    assert_eq!(pair.qa.cq.outcomes(&pair.a), [OK]);
    assert_eq!(pair.b.read(pager.mr.start + 5, 5), b"child");
    let query = QueryMkey::default().with(QueryMkey::MKEY_INDEX, implicit >> 8);
    assert_eq!(
        pair.b.attempt(query, &[], 272 + 64).unwrap()[272..][..64],
        ksms
    );
    assert_eq!(pair.write(implicit, 4 * PAGE, b"x"), [REMOTE_ACCESS]);
}

#[test]
fn a_resume_must_name_its_fault_once_and_may_come_after_the_qp_is_gone() {
    let Pair { a, qa, .. } = &mut pair();
    let mut pager = Pager::new(a);
    qa.post(a, SEND, &[pager.sge(8)]);
    let command = resume(&pager.next_fault(a).unwrap());
    a.refused(
        command.with(PageFaultResume::PAGE_FAULT_TYPE, 3),
        &[],
        3,
        "no fault of type 3",
    );
    a.refused(
        command.with(PageFaultResume::WQ_NUMBER, 9),
        &[],
        3,
        "on WQ 0x9",
    );
    a.run(ObjCmd::new(Opcode::DestroyQp, qa.number), &[]);
    a.run(command, &[]);
    a.refused(command, &[], 3, "has the token");
}

#[test]
fn an_access_cannot_wait_without_an_eq_or_on_uc() {
    let mut pair = pair();
    let mr = absent_mr(&mut pair.b);
    assert_eq!(pair.write(mr.key, mr.start, b"x"), [REMOTE_ACCESS]);
    pair.b.expect_violation("no EQ takes page faults");

    let Pair { a, qa, .. } = &mut Pair::new(cx6(), UC, |qpc| qpc);
    let mut pager = Pager::new(a);
    qa.post(a, SEND, &[pager.sge(8)]);
    assert_eq!(
        (qa.cq.outcomes(a), pager.next_fault(a)),
        (vec![LOCAL_PROT], None)
    );
}

#[test]
fn an_entry_that_was_never_written_is_no_fault_but_a_violation() {
    let mut pair = pair();
    Pager::new(&mut pair.b);
    let key = pair.b.create_mkey(paged_context(1, 0, PAGE), &[]);
    assert_eq!(pair.write(key, 0, b"x"), [REMOTE_ACCESS]);
    pair.b.expect_violation("MTT entry 0");
}
