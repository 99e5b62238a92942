// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! When and in what order the card touches host memory.

use std::sync::Arc;

use connectx_model::control::Fault;
use connectx_model::dma::Mapping;
use vm_memory::MmapRegion;

use crate::rig::{PAGE, SECOND};
use crate::verbs::*;

#[test]
fn data_is_read_when_it_is_sent_and_again_for_a_retry() {
    let Pair { a, b, qa, qb } = &mut Pair::reliable();
    let (source, sink) = (a.alloc(8), qb.receive(b, 8));
    a.write(source, b"posted");
    a.fault(Fault::Drop(100));
    qa.post(a, SEND, &[data_seg(6, a.lkey, source)]);
    a.wait(0);
    a.write(source, b"reused");
    a.fault(Fault::Clear);
    a.wait(SECOND);
    assert_eq!(b.read(sink, 6), b"reused");
}

#[test]
fn memory_that_is_mapped_for_reading_is_not_written() {
    let mut pair = Pair::reliable();
    let mr = pair.b.reg_mr(PAGE, |mkc| mkc);
    let mapping = Mapping {
        region: Arc::new(MmapRegion::new(PAGE as usize).unwrap()),
        offset: 0,
        size: PAGE,
        readable: true,
        writable: false,
    };
    pair.b.card().memory().map(mr.start, mapping);
    assert_eq!(pair.write(mr.key, mr.start, b"x"), [REMOTE_ACCESS]);
    pair.b.expect_violation("write of data");
}

#[test]
fn a_wq_or_doorbell_record_that_is_freed_early_is_reported() {
    for (is_record, text) in [(true, "doorbell record"), (false, "WQE")] {
        let Pair { a, b, qa, qb } = &mut Pair::reliable();
        qb.receive(b, 8);
        let freed = if is_record { qb.record } else { qb.buffer };
        b.card().memory().unmap(freed, PAGE);
        qa.post(a, SEND, &[]);
        a.wait(0);
        b.expect_violation(text);
    }
}

#[test]
fn the_owner_byte_is_written_only_after_the_rest_of_its_cqe() {
    let Pair { a, qa, .. } = &mut Pair::reliable();
    a.card().memory().unmap(qa.cq.buffer + 62, 1);
    qa.post(a, NOP, &[]);
    a.wait(0);
    a.expect_violation("write of a CQE");
    assert_eq!(a.read(qa.cq.buffer + 63, 1), [0xf1]);
}

#[test]
fn the_undefined_bytes_of_a_cqe_hold_noise() {
    let Pair { a, qa, .. } = &mut Pair::reliable();
    (0..2).for_each(|_| qa.post(a, NOP, &[]));
    let [first, second] = [(); 2].map(|()| qa.cq.poll(a).unwrap());
    assert_ne!(first[..16], second[..16]);
}
