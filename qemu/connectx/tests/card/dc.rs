// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! DCIs and DCTs.

use connectx::ifc::*;
use connectx::Layout;
use connectx_model::control::Fault;

use crate::rig::{powered, running, word, Host, PAGE, SECOND};
use crate::verbs::*;

const DCI: u8 = 5;
const KEY: u64 = 0x0102_0304_0506_0708;
const DRAINED_EVENT: u8 = 0x1c;

/// A DCI on A, and a CQ for DCTs on B.
struct Rig {
    a: Host,
    b: Host,
    dci: Qp,
    cq: Cq,
}

impl Rig {
    fn new() -> Self {
        let [mut a, mut b] = running(cx6());
        let mut dci = Qp::new(&mut a, DCI, |qpc| qpc.with(Qpc::RQ_TYPE, 3));
        // Without an RQ, the SQ starts the buffer.
        dci.buffer -= u64::from(DEPTH) * 16;
        dci.connect(&a, 0);
        let cq = Cq::new(&mut b, 8);
        Self { a, b, dci, cq }
    }

    fn dct(&mut self, receives: &[Vec<u8>]) -> u32 {
        let context = [Dctc::RRE, Dctc::RWE, Dctc::RAE]
            .into_iter()
            .fold(Dctc::ZERO, |context, right| context.with(right, true))
            .with(Dctc::SRQN_XRQN, self.b.create_srq(receives))
            .with(Dctc::PD, self.b.pd)
            .with(Dctc::CQN, self.cq.number)
            .with(Dctc::DC_ACCESS_KEY, KEY)
            .with(Dctc::PORT, 1)
            .with(Dctc::MTU, 1);
        self.b
            .create(CreateDct::default().with(CreateDct::CONTEXT, context), &[])
    }

    fn post(&mut self, dct: u32, key: u64, opcode: u8, rest: &[Vec<u8>]) {
        let av = [&key.to_be_bytes()[..], &dct.to_be_bytes(), &[0, 0, 0, 2]].concat();
        self.dci.post(&self.a, opcode, &[av, rest.concat()]);
    }

    fn outcomes(&mut self) -> Vec<u8> {
        self.a.wait(60 * SECOND);
        self.dci.cq.outcomes(&self.a)
    }
}

#[test]
fn a_send_completes_at_the_dct_with_both_numbers() {
    let rig = &mut Rig::new();
    let (source, sink) = (rig.a.alloc(PAGE), rig.b.alloc(PAGE));
    let dct = rig.dct(&[data_seg(1000, rig.b.lkey, sink)]);
    rig.a.write(source, &pattern(1000));
    rig.post(dct, KEY, SEND, &[data_seg(1000, rig.a.lkey, source)]);
    assert_eq!(rig.outcomes(), [OK]);
    let cqe = rig.cq.poll(&rig.b).unwrap();
    assert_eq!(
        (word(&cqe, 56), word(&cqe, 24), byte_count(&cqe)),
        (dct, rig.dci.number, 1000)
    );
    assert_eq!(rig.b.read(sink, 1000), pattern(1000));
}

#[test]
fn requests_to_changing_targets_are_done_once_though_packets_are_lost() {
    let rig = &mut Rig::new();
    let dcts = [rig.dct(&[]), rig.dct(&[])];
    let (mr, sink) = (rig.b.reg_mr(PAGE, |mkc| mkc), rig.a.alloc(PAGE));
    let one = [1u64.to_be_bytes(), [0; 8]].concat();
    rig.a.fault(Fault::Drop(10));
    for count in 0..100 {
        let body = [
            raddr_seg(mr.key, mr.start),
            one.clone(),
            data_seg(8, rig.a.lkey, sink),
        ];
        rig.post(dcts[count / 3 % 2], KEY, ATOMIC_FA, &body);
    }
    assert_eq!(rig.outcomes(), [OK; 100]);
    assert_eq!(rig.b.read(mr.start, 8), 100u64.to_le_bytes());
}

#[test]
fn a_wrong_key_fails_the_dci_and_leaves_the_dct_working() {
    let rig = &mut Rig::new();
    let dct = rig.dct(&[]);
    for key in [KEY, KEY ^ 1, KEY] {
        rig.post(dct, key, RDMA_WRITE, &[raddr_seg(0, 0)]);
    }
    assert_eq!(rig.outcomes(), [OK, REMOTE_ACCESS, FLUSHED]);
    let context = rig
        .b
        .run(QueryDct::default().with(QueryDct::DCTN, dct), &[])
        .get(QueryDctOut::CONTEXT);
    assert_eq!(context.get(Dctc::DC_ACCESS_KEY_VIOLATION_COUNT), 1);

    rig.dci = Qp::new(&mut rig.a, DCI, |qpc| qpc.with(Qpc::RQ_TYPE, 3));
    rig.dci.buffer -= u64::from(DEPTH) * 16;
    rig.dci.connect(&rig.a, 0);
    rig.post(dct, KEY, RDMA_WRITE, &[raddr_seg(0, 0)]);
    assert_eq!(rig.outcomes(), [OK]);
}

#[test]
fn a_dct_is_destroyed_only_after_its_event_and_then_answers_no_more() {
    let rig = &mut Rig::new();
    let dct = rig.dct(&[]);
    rig.post(dct, KEY, RDMA_WRITE, &[raddr_seg(0, 0)]);
    assert_eq!(rig.outcomes(), [OK]);
    let destroy = ObjCmd::new(Opcode::DestroyDct, dct);
    rig.b.run(ObjCmd::new(Opcode::DrainDct, dct), &[]);
    rig.b.refused(destroy, &[], 9, "has not drained");
    rig.b.wait(SECOND);
    assert_eq!(rig.b.events(), [DRAINED_EVENT]);
    rig.post(dct, KEY, RDMA_WRITE, &[raddr_seg(0, 0)]);
    assert_eq!(rig.outcomes(), [0x15]);
    rig.b.run(destroy, &[]);
    rig.b
        .run(ObjCmd::new(Opcode::DestroyCq, rig.cq.number), &[]);
}

#[test]
fn dc_is_off_until_the_driver_asks_for_it() {
    let [mut host, _] = powered(cx6());
    host.run(EnableHca::default(), &[]);
    host.run(SetIssi::default().with(SetIssi::CURRENT_ISSI, 1), &[]);
    host.give_pages();
    host.run(InitHca::default(), &[]);
    let offered =
        [false, true].map(|current| host.caps::<GeneralCaps>(0, current).get(GeneralCaps::DCT));
    assert_eq!(offered, [true, false]);
    host.refused(CreateDct::default(), &[], 3, "capability");
}
