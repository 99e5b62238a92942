// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A page fault leads to the bytes that its WQE names, and no WQE can make the driver panic.

use connectx::{
    eqe::Eqe,
    fault::{self, FaultCause, FaultEqe, PageFault, Segment, WqType},
    ifc::PageFaultResume,
    qp::ServiceType,
    wqe::{Av, CtrlSeg, DataSeg, InlineSeg, WqeOpcode, DS},
    Layout,
};
use proptest::{collection::vec, prelude::*, sample::select, test_runner::RngSeed};

const SERVICES: [ServiceType; 4] = [
    ServiceType::Rc,
    ServiceType::Ud,
    ServiceType::Xrc,
    ServiceType::Dci,
];

fn segments() -> impl Strategy<Value = Vec<Segment>> {
    let segment = (0x200..0x300u32, 0..1u64 << 48, 1..40u64);
    vec(
        segment.prop_map(|(key, address, length)| Segment {
            key,
            address,
            length,
        }),
        1..6,
    )
}

fn encode(list: &[Segment]) -> Vec<u8> {
    list.iter()
        .flat_map(|it| DataSeg::new(it.address, it.length as u32, it.key).0)
        .collect()
}

/// The key and the address of each byte.
fn each_byte(list: impl IntoIterator<Item = Segment>) -> Vec<(u32, u64)> {
    let bytes = |it: Segment| (it.address..it.address + it.length).map(move |at| (it.key, at));
    list.into_iter().flat_map(bytes).collect()
}

/// A send WQE, and some bytes of the next.
fn wqe(opcode: WqeOpcode, parts: &[&[u8]]) -> Vec<u8> {
    let body = parts.concat();
    let ctrl = CtrlSeg::ZERO
        .with(CtrlSeg::OPCODE, opcode as u8)
        .with(CtrlSeg::DS, (1 + body.len() / DS) as u8);
    [&ctrl.0[..], &body, &[0x11; 2 * DS]].concat()
}

fn fault(sub_type: u8, fields: FaultEqe) -> PageFault {
    PageFault::decode(
        &Eqe(fields.0)
            .with(Eqe::TYPE, 0x0c)
            .with(Eqe::SUB_TYPE, sub_type),
    )
    .unwrap()
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(7),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_send_names_the_bytes_after_the_committed_ones(
        list in segments(),
        st in select(SERVICES.to_vec()),
        is_global: bool,
        is_rdma: bool,
        committed in 0..200usize,
    ) {
        let av = Av::ZERO.with(Av::EXT, is_global).0;
        let addressing = match st {
            ServiceType::Rc => 0,
            ServiceType::Ud | ServiceType::Dci if is_global => Av::SIZE,
            _ => DS,
        };
        let (opcode, raddr) = if is_rdma { (WqeOpcode::RdmaRead, DS) } else { (WqeOpcode::Send, 0) };
        let wqe = wqe(opcode, &[&av[..addressing], &[0x22; DS][..raddr], &encode(&list)]);
        let found = fault::segments(fault::send_data(st, &wqe).unwrap(), committed as u32);
        let expected: Vec<_> = each_byte(list).into_iter().skip(committed).collect();
        prop_assert_eq!(each_byte(found), expected);
    }

    #[test]
    fn an_indirect_mkey_leads_to_the_bytes_of_its_klms(list in segments(), skip in 0..100usize, length in 0..100usize) {
        let wanted = Segment { key: 1, address: 0x5000 + skip as u64, length: length as u64 };
        let found = each_byte(fault::klm_segments(&encode(&list), 0x5000, wanted));
        let expected: Vec<_> = each_byte(list).into_iter().skip(skip).take(length).collect();
        prop_assert_eq!(found, expected);
    }

    #[test]
    fn any_wqe_names_a_bounded_number_of_segments(
        wqe in vec(prop_oneof![Just(0u8), 0..0x16u8, any::<u8>()], 0..300),
        st in select(SERVICES.to_vec()),
        committed: u32,
        (start, address, length) in any::<(u64, u64, u64)>(),
    ) {
        let most = wqe.len() / DS;
        let data = fault::send_data(st, &wqe).unwrap_or(&wqe);
        prop_assert!(fault::segments(data, committed).count() <= most);
        let parts = fault::klm_segments(&wqe, start, Segment { key: 0, address, length });
        prop_assert!(parts.map(|it| it.length).sum::<u64>() <= length);
    }
}

#[test]
fn operands_inline_data_and_terminators_name_no_memory() {
    let one = [Segment {
        key: 0x234,
        address: 0x9000,
        length: 8,
    }];
    let found = |wqe: Vec<u8>| -> Option<Vec<_>> {
        Some(fault::segments(fault::send_data(ServiceType::Rc, &wqe)?, 0).collect())
    };
    let atomic = wqe(WqeOpcode::AtomicMaskedCs, &[&[0x22; 3 * DS], &encode(&one)]);
    assert_eq!(found(atomic).unwrap(), one);

    let inline = InlineSeg::ZERO
        .with(InlineSeg::INLINE, true)
        .with(InlineSeg::BYTE_COUNT, 13);
    let mixed = wqe(WqeOpcode::Send, &[&inline.0, &[0x22; 28], &encode(&one)]);
    assert_eq!(found(mixed).unwrap(), one);
    assert_eq!(found(wqe(WqeOpcode::Umr, &[&encode(&one)])), None);

    let receive = [&encode(&one)[..], &DataSeg::terminator().0, &encode(&one)].concat();
    assert!(fault::segments(&receive, 0).eq(one));
}

#[test]
fn a_write_of_unknown_length_needs_one_packet_and_prefetches_more() {
    let fields = FaultEqe::ZERO
        .with(FaultEqe::FAULT_TYPE, 6)
        .with(FaultEqe::WQ_NUMBER, 77)
        .with(FaultEqe::R_KEY, 0x234)
        .with(FaultEqe::RDMA_VA, 0x10_0000)
        .with(FaultEqe::BYTES_COMMITTED, 0x8000)
        .with(FaultEqe::PACKET_LENGTH, 0x1000);
    let cause = |length, prefetch| FaultCause::Rdma {
        segment: Segment {
            key: 0x234,
            address: 0x10_8000,
            length,
        },
        prefetch,
    };
    assert_eq!(fault(1, fields).cause(), cause(0x1000, 0x8000));
    assert_eq!(
        fault(1, fields.with(FaultEqe::RDMA_OP_LEN, 0xb000)).cause(),
        cause(0x3000, 0)
    );
    assert_eq!(
        fault(1, fields)
            .resume(false)
            .get(PageFaultResume::FAULT_TOKEN),
        77
    );
}

#[test]
fn a_wqe_fault_is_resumed_with_its_own_token() {
    let fields = FaultEqe::ZERO
        .with(FaultEqe::FAULT_TYPE, 2)
        .with(FaultEqe::WQ_NUMBER, 77)
        .with(FaultEqe::WQE_TOKEN, 5)
        .with(FaultEqe::WQE_INDEX, 9);
    let expected = FaultCause::Wqe {
        wq_type: WqType::Rq,
        number: 77,
        index: 9,
        committed: 0,
    };
    assert_eq!(fault(0, fields).cause(), expected);
    let resume = fault(0, fields).resume(true);
    assert!(resume.get(PageFaultResume::ERROR));
    assert_eq!(
        (
            resume.get(PageFaultResume::WQ_NUMBER),
            resume.get(PageFaultResume::FAULT_TOKEN)
        ),
        (77, 5)
    );
    assert_eq!(fault(2, fields).cause(), FaultCause::Unknown);
}
