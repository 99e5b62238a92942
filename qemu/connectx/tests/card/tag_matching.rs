// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! XRQs: the tag list, unexpected messages and rendezvous.

use connectx::ifc::*;
use connectx::Layout;

use crate::rig::{running, word, Host, PAGE};
use crate::verbs::*;

const TAG_MATCHING: u8 = 0x28;

// The opcodes of a message's header, and of an operation on the list.
const NO_TAG: u8 = 0;
const RNDV: u8 = 1;
const FIN: u8 = 2;
const EAGER: u8 = 3;
const SYNC: u8 = 0;
const APPEND: u8 = 1;
const REMOVE: u8 = 2;

// The `app_op` of a CQE.
const CONSUMED: u8 = 0x1;
const EXPECTED: u8 = 0x2;
const UNEXPECTED: u8 = 0x3;
const UNTAGGED: u8 = 0x4;
const CONSUMED_MSG: u8 = 0xa;
const SOFTWARE_RNDV: u8 = 0xb;
const CANCELED: u8 = 0xc;

/// A connection whose responder has an XRQ, and edits the list through its own SQ.
struct Rig {
    a: Host,
    b: Host,
    qa: Qp,
    qb: Qp,
    cq: Cq,
    next_index: u8,
}

fn header(opcode: u8, tag: u64) -> Vec<u8> {
    [&[opcode, 0, 0, 0, 0, 0, 0, 0][..], &tag.to_be_bytes()].concat()
}

impl Rig {
    fn new() -> Self {
        let [mut a, mut b] = running(cx6());
        let (cq, spare) = (Cq::new(&mut b, 6), b.alloc(PAGE));
        let (wq, pages) = b.srq_wq(&vec![data_seg(PAGE as usize, b.lkey, spare); 8]);
        let context = Xrqc::ZERO
            .with(Xrqc::TOPOLOGY, 1)
            .with(Xrqc::LOG_MATCHING_LIST_SZ, 3)
            .with(Xrqc::CQN, cq.number)
            .with(Xrqc::WQ, wq);
        let xrq = b.create(
            CreateXrq::default().with(CreateXrq::CONTEXT, context),
            &pages,
        );
        let mut qa = Qp::new(&mut a, RC, |qpc| qpc);
        let mut qb = Qp::new(&mut b, RC, |qpc| {
            qpc.with(Qpc::RQ_TYPE, 1)
                .with(Qpc::SRQN_RMPN_XRQN, xrq)
                .with(Qpc::OFFLOAD_TYPE, 1)
        });
        // Without an RQ, the SQ starts the buffer.
        qb.buffer -= u64::from(DEPTH) * 16;
        qa.connect(&a, qb.number);
        qb.connect(&b, qa.number);
        Self {
            a,
            b,
            qa,
            qb,
            cq,
            next_index: 0,
        }
    }

    /// Returns whether it succeeded, and the card's count of unexpected messages.
    fn edit(&mut self, opcode: u8, index: u8, seen: u8, rest: &[u8]) -> (bool, u8) {
        let mut segment = [
            &[opcode << 4, 0xc0, 0, index, 0, 0, 0, seen][..],
            &[0; 8],
            rest,
        ]
        .concat();
        segment.resize(segment.len().max(32), 0);
        self.qb.post_with(&self.b, TAG_MATCHING, 0, 0, &[segment]);
        let cqe = self.cq.poll(&self.b).unwrap();
        (cqe[0] == 0x80, cqe[5])
    }

    /// Appends a tag of which the low byte counts, and returns its buffer.
    fn append(&mut self, tag: u64, len: usize, seen: u8) -> u64 {
        let buffer = self.b.alloc(len as u64);
        let rest = [
            &tag.to_be_bytes()[..],
            &0xffu64.to_be_bytes(),
            &data_seg(len, self.b.lkey, buffer),
        ]
        .concat();
        self.next_index += 1;
        assert!(self.edit(APPEND, self.next_index, seen, &rest).0);
        buffer
    }

    /// Returns the operation, the tag's index and the length of each CQE that it causes.
    fn send(&mut self, opcode: u8, tag: u64, body: &[u8]) -> Vec<(u8, u8, usize)> {
        let (message, source) = ([&header(opcode, tag), body].concat(), self.a.alloc(PAGE));
        self.a.write(source, &message);
        self.qa.post_with(
            &self.a,
            SEND,
            0,
            0,
            &[data_seg(message.len(), self.a.lkey, source)],
        );
        let cqes = std::iter::from_fn(|| self.cq.poll(&self.b));
        cqes.map(|cqe| (cqe[41], cqe[43], byte_count(&cqe)))
            .collect()
    }
}

#[test]
fn the_oldest_matching_tag_gets_the_message_without_its_header() {
    let rig = &mut Rig::new();
    let buffers = [1, 2, 2].map(|tag| rig.append(tag, 1000, 0));
    assert_eq!(rig.send(EAGER, 0x702, b"short"), [(CONSUMED_MSG, 1, 5)]);
    assert_eq!(
        rig.send(EAGER, 2, &pattern(1000)),
        [(CONSUMED, 2, 0), (EXPECTED, 2, 1000)]
    );
    assert_eq!(rig.b.read(buffers[1], 5), b"short");
    assert_eq!(rig.b.read(buffers[2], 1000), pattern(1000));
    assert_eq!(rig.send(NO_TAG, 1, b""), [(UNTAGGED, 0, 16)]);
    assert_eq!(
        [0, 1].map(|index| rig.edit(REMOVE, index, 0, &[])),
        [(true, 0), (false, 0)]
    );
    assert_eq!(rig.send(EAGER, 1, b""), [(UNEXPECTED, 0, 16)]);
}

#[test]
fn a_tag_matches_only_once_software_has_seen_every_unexpected_message() {
    let rig = &mut Rig::new();
    assert_eq!(rig.send(EAGER, 1, b""), [(UNEXPECTED, 0, 16)]);
    rig.append(1, 8, 0);
    assert_eq!(rig.send(EAGER, 1, b""), [(UNEXPECTED, 0, 16)]);
    assert_eq!(rig.edit(SYNC, 0, 2, &[]), (true, 2));
    assert_eq!(rig.send(EAGER, 1, b""), [(CONSUMED_MSG, 0, 0)]);
}

fn rendezvous(mr: Mr, len: u32) -> Vec<u8> {
    [
        &mr.start.to_be_bytes()[..],
        &mr.key.to_be_bytes(),
        &len.to_be_bytes(),
    ]
    .concat()
}

#[test]
fn the_card_fetches_a_rendezvous_that_fits_and_then_tells_the_sender() {
    let rig = &mut Rig::new();
    let mr = rig.a.reg_mr(PAGE, |mkc| mkc);
    rig.a.write(mr.start, &pattern(3000));
    let (fin, buffer) = (rig.qa.receive(&mut rig.a, 16), rig.append(7, 4000, 0));
    assert_eq!(
        rig.send(RNDV, 7, &rendezvous(mr, 3000)),
        [(CONSUMED, 0, 0), (EXPECTED, 0, 3000)]
    );
    assert_eq!(rig.b.read(buffer, 3000), pattern(3000));
    assert_eq!(
        (rig.qa.cq.outcomes(&rig.a), rig.a.read(fin, 16)),
        (vec![OK], header(FIN, 7))
    );

    let buffer = rig.append(7, 100, 0);
    assert_eq!(
        rig.send(RNDV, 7, &rendezvous(mr, 3000)),
        [(SOFTWARE_RNDV, 1, 32)]
    );
    assert_eq!(word(&rig.b.read(buffer, 32), 28), 3000);
}

#[test]
fn a_tag_whose_data_cannot_come_is_given_back() {
    let rig = &mut Rig::new();
    rig.append(7, 100, 0);
    let request = rendezvous(Mr { key: 1, start: 0 }, 100);
    assert_eq!(
        rig.send(RNDV, 7, &request),
        [(CONSUMED, 0, 0), (CANCELED, 0, 0)]
    );

    let rig = &mut Rig::new();
    rig.append(7, 4, 0);
    assert_eq!(rig.send(EAGER, 7, b"longer"), [(CANCELED, 0, 0)]);
}
