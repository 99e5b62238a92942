// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The rules for what may reach the card, stated apart from the parser.

use connectx::devx::{Create, Facts, General, Modify, Name, Query, Scope, Target};
use connectx::ifc::*;
use connectx::wqe::DataSeg;
use connectx::Layout;

use crate::world::*;

/// The bits that a structure may have set, as ranges.
type Allowed = &'static [(usize, usize)];

const CQC: Allowed = &[
    (0x06, 0x07),
    (0x08, 0x0c),
    (0x0e, 0x0f),
    (0x20, 0x40),
    (0x63, 0x80),
    (0x84, 0xc0),
    (0x1c0, 0x200),
];
const NEW_QPC: Allowed = &[
    (0x08, 0x10),
    (0x13, 0x15),
    (0x18, 0x1e),
    (0x28, 0x40),
    (0x49, 0x55),
    (0x58, 0x5a),
    (0x68, 0x80),
    (0x83, 0x84),
    (0x88, 0xa0),
    (0x3e8, 0x400),
    (0x4e8, 0x540),
    (0x565, 0x580),
    (0x630, 0x640),
    (0x683, 0x684),
    (0x720, 0x740),
];
const CHANGED_QPC: Allowed = &[
    (0x13, 0x15),
    (0x25, 0x26),
    (0x40, 0x48),
    (0x60, 0x68),
    (0xa8, 0xc0),
    (0xd0, 0xe0),
    (0xe8, 0x1c0),
    (0x1e4, 0x1f0),
    (0x380, 0x384),
    (0x388, 0x393),
    (0x3c8, 0x3e0),
    (0x488, 0x493),
    (0x4a3, 0x4c0),
    (0x640, 0x680),
];
const WQ: Allowed = &[
    (0x03, 0x04),
    (0x06, 0x07),
    (0x30, 0x60),
    (0x80, 0xc0),
    (0x10c, 0x110),
    (0x11b, 0x122),
    (0x140, 0x1c0),
];
const DCTC: Allowed = &[(0x28, 0x6f), (0x72, 0x73), (0x88, 0x98), (0xa8, 0x180)];
const MKC: Allowed = &[
    (0x01, 0x02),
    (0x10, 0x18),
    (0x20, 0x40),
    (0x61, 0x62),
    (0x67, 0x100),
    (0x11d, 0x11e),
    (0x1a0, 0x1c0),
    (0x1db, 0x1e0),
];

fn only(bytes: &[u8], allowed: &[(usize, usize)]) {
    for (at, byte) in bytes.iter().enumerate().filter(|(_, &byte)| byte != 0) {
        for bit in (at * 8..at * 8 + 8).filter(|bit| byte & 0x80 >> (bit % 8) != 0) {
            let is_allowed = allowed
                .iter()
                .any(|&(start, end)| (start..end).contains(&bit));
            assert!(is_allowed, "bit {bit:#x} is set");
        }
    }
}

/// Checks that a command has only its opcode and the `allowed` bits.
fn header(bytes: &[u8], allowed: &[(usize, usize)]) {
    only(bytes, &[&[(0, 16)], allowed].concat());
}

impl World {
    fn owns(&self, name: Name) -> Facts {
        assert!(self.claimed.contains(&name), "{name:?} is not claimed");
        facts(name).unwrap()
    }

    fn owns_unless_unused(&self, name: fn(u32) -> Name, number: u32, is_used: bool) {
        if is_used || number != 0 {
            self.owns(name(number));
        }
    }

    /// Returns whether the umem is writable.
    fn holds(&self, (is_valid, id, offset): (bool, u32, u64), size: u64, alignment: u128) -> bool {
        let Facts::Umem {
            page_offset,
            length,
            is_writable,
        } = self.owns(Name::Umem(id))
        else {
            unreachable!()
        };
        assert!(is_valid, "the offset would be a DMA address");
        assert!(u128::from(offset) + u128::from(size) <= length.into());
        assert_eq!(
            (u128::from(offset) + u128::from(page_offset)) % alignment,
            0
        );
        is_writable
    }

    fn check_wq(&self, wq: Wq) {
        only(&wq.0, WQ);
        self.owns(Name::Pd(wq.get(Wq::PD)));
        let record = (
            wq.get(Wq::DBR_UMEM_VALID),
            wq.get(Wq::DBR_UMEM_ID),
            wq.get(Wq::DBR_ADDR),
        );
        self.holds(record, 8, 8);
        let queue = (
            wq.get(Wq::WQ_UMEM_VALID),
            wq.get(Wq::WQ_UMEM_ID),
            wq.get(Wq::WQ_UMEM_OFFSET),
        );
        self.holds(
            queue,
            1 << wq.get(Wq::LOG_WQ_SZ) << wq.get(Wq::LOG_WQ_STRIDE),
            4096,
        );
    }

    fn check_cq(&self, command: CreateCq) {
        header(&command.0, &[(0x80, 0x2e1)]);
        let cqc = command.get(CreateCq::CONTEXT);
        only(&cqc.0, CQC);
        self.owns(Name::Uar(cqc.get(Cqc::UAR_PAGE)));
        assert_eq!(cqc.get(Cqc::C_EQN), EQ);
        let record = (
            cqc.get(Cqc::DBR_UMEM_VALID),
            cqc.get(Cqc::DBR_UMEM_ID),
            cqc.get(Cqc::DBR_ADDR),
        );
        self.holds(record, 8, 8);
        let queue = (
            command.get(CreateCq::CQ_UMEM_VALID),
            command.get(CreateCq::CQ_UMEM_ID),
            command.get(CreateCq::CQ_UMEM_OFFSET),
        );
        let cqe_size = [64, 128][usize::from(cqc.get(Cqc::CQE_SZ))];
        assert!(self.holds(queue, cqe_size << cqc.get(Cqc::LOG_CQ_SIZE), 4096));
    }

    fn check_qp(&self, command: CreateQp) {
        header(&command.0, &[(0xc0, 0x861)]);
        let qpc = command.get(CreateQp::QPC);
        only(&qpc.0, NEW_QPC);
        assert!([0, 5].contains(&qpc.get(Qpc::ST)));
        let (sends, rq_type) = (!qpc.get(Qpc::NO_SQ), qpc.get(Qpc::RQ_TYPE));
        assert!([0, 1, 3].contains(&rq_type));
        self.owns(Name::Pd(qpc.get(Qpc::PD)));
        self.owns_unless_unused(Name::Uar, qpc.get(Qpc::UAR_PAGE), sends);
        self.owns_unless_unused(
            Name::Cq,
            qpc.get(Qpc::CQN_SND),
            sends || qpc.get(Qpc::OFFLOAD_TYPE) != 0,
        );
        self.owns_unless_unused(Name::Cq, qpc.get(Qpc::CQN_RCV), rq_type != 3);
        self.owns_unless_unused(Name::Srq, qpc.get(Qpc::SRQN_RMPN_XRQN), rq_type == 1);
        for (mode, cq) in [(Qpc::CS_REQ, Qpc::CQN_SND), (Qpc::CS_RES, Qpc::CQN_RCV)] {
            assert!(qpc.get(mode) & 0xf < 2 || qpc.get(cq) == WIDE_CQ);
        }
        let record = (
            qpc.get(Qpc::DBR_UMEM_VALID),
            qpc.get(Qpc::DBR_UMEM_ID),
            qpc.get(Qpc::DBR_ADDR),
        );
        self.holds(record, 8, 8);
        let queue = (
            command.get(CreateQp::WQ_UMEM_VALID),
            command.get(CreateQp::WQ_UMEM_ID),
            command.get(CreateQp::WQ_UMEM_OFFSET),
        );
        let rq = u64::from(rq_type == 0)
            * (16 << qpc.get(Qpc::LOG_RQ_STRIDE) << qpc.get(Qpc::LOG_RQ_SIZE));
        self.holds(
            queue,
            rq + u64::from(sends) * (64 << qpc.get(Qpc::LOG_SQ_SIZE)),
            4096,
        );
    }

    /// Returns the command as the card gets it.
    fn check_create(&self, create: Create<'_>) -> Vec<u8> {
        assert!(self.claimed.len() <= Self::MAX_CLAIMS);
        match create {
            Create::Cq(command) => {
                self.check_cq(*command);
                command.0.into()
            }
            Create::Qp(command, _) => {
                self.check_qp(*command);
                command.0.into()
            }
            Create::Rmp(command) => {
                header(
                    &command.0,
                    &[(0x10b, 0x10c), (0x120, 0x121), (0x280, 0x880)],
                );
                self.check_wq(command.get(CreateRmp::CONTEXT).get(Rmpc::WQ));
                command.0.into()
            }
            Create::Xrq(command) => {
                header(
                    &command.0,
                    &[(0x97, 0x98), (0x9f, 0xe0), (0x180, 0x184), (0x480, 0xa80)],
                );
                let xrqc = command.get(CreateXrq::CONTEXT);
                self.owns(Name::Cq(xrqc.get(Xrqc::CQN)));
                self.check_wq(xrqc.get(Xrqc::WQ));
                command.0.into()
            }
            Create::Dct(command) => {
                header(&command.0, &[(0x80, 0x280)]);
                let dctc = command.get(CreateDct::CONTEXT);
                only(&dctc.0, DCTC);
                self.owns(Name::Pd(dctc.get(Dctc::PD)));
                self.owns(Name::Cq(dctc.get(Dctc::CQN)));
                self.owns(Name::Srq(dctc.get(Dctc::SRQN_XRQN)));
                assert!([0, COUNTER].contains(&dctc.get(Dctc::COUNTER_SET_ID)));
                command.0.into()
            }
            Create::Mkey(command, klms) => {
                header(&command.0, &[(0x80, 0x280), (0x300, 0x320)]);
                let mkc = command.get(CreateMkey::CONTEXT);
                only(&mkc.0, MKC);
                assert!(mkc.get(Mkc::ACCESS_MODE_1_0) >= 2, "it is not indirect");
                self.owns(Name::Pd(mkc.get(Mkc::PD)));
                let count = command.get(CreateMkey::TRANSLATIONS_OCTWORD_ACTUAL_SIZE);
                assert!(count <= mkc.get(Mkc::TRANSLATIONS_OCTWORD_SIZE));
                assert_eq!(klms.iter().len(), count as usize);
                assert!(klms.iter().all(|klm| klm.get(DataSeg::LKEY) == KEY));
                command
                    .0
                    .into_iter()
                    .chain(klms.iter().flat_map(|klm| klm.0))
                    .collect()
            }
            Create::Psv(command) => {
                header(&command.0, &[(0x43, 0x44), (0x48, 0x60)]);
                self.owns(Name::Pd(command.get(CreatePsv::PD)));
                command.0.into()
            }
        }
    }
}

fn check_modify(modify: Modify, target: Target) {
    let bytes = match &modify {
        Modify::Cq(command) => {
            header(&command.0, &[(0x48, 0x60), (0x7e, 0x80), (0x104, 0x120)]);
            command.as_bytes()
        }
        Modify::Rmp(command) => {
            header(
                &command.0,
                &[(0x43, 0x60), (0xbf, 0xc0), (0x10b, 0x10c), (0x2b0, 0x2c0)],
            );
            command.as_bytes()
        }
        Modify::Qp(command, _) => {
            header(
                &command.0,
                &[
                    (0x48, 0x60),
                    (0x8f, 0x90),
                    (0x94, 0x95),
                    (0x99, 0x9f),
                    (0xc0, 0x800),
                ],
            );
            let qpc = command.get(ModifyQp::QPC);
            only(&qpc.0, CHANGED_QPC);
            assert!([0, COUNTER].contains(&qpc.get(Qpc::COUNTER_SET_ID)));
            command.as_bytes()
        }
        Modify::Stop(command, _) => {
            header(&command.0, &[(0x48, 0x60)]);
            command.as_bytes()
        }
    };
    assert_eq!(
        ObjCmd::from_prefix(bytes).unwrap().get(ObjCmd::NUMBER),
        target.number()
    );
    assert_eq!(Modify::parse(bytes, &limits(), target), Ok(modify));
}

/// Shows the input of a check that fails.
struct Witness<'a>(&'a [u8]);

impl Drop for Witness<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("the input was {:02x?}", self.0);
        }
    }
}

/// Gives `input` to every parser, checks what comes out, and tells whether anything has.
pub fn check(input: &[u8]) -> bool {
    let (_witness, limits, mut world) = (Witness(input), limits(), World::default());
    let mut is_accepted = false;
    if let Ok(create) = Create::parse(input, &limits, &mut world) {
        let (written, mut again) = (world.check_create(create), World::default());
        let reread = Create::parse(&written, &limits, &mut again).unwrap();
        assert_eq!(again.check_create(reread), written);
        is_accepted = true;
    }
    for &target in TARGETS {
        if let Ok(modify) = Modify::parse(input, &limits, target) {
            check_modify(modify, target);
            is_accepted = true;
        }
        if let Ok(query) = Query::parse(input, target) {
            header(&query.command.0, &[(0x48, 0x60)]);
            assert_eq!(query.command.get(ObjCmd::NUMBER), target.number());
            is_accepted = true;
        }
    }
    match General::parse(input, &limits) {
        Ok(General::Caps(_)) => {}
        Ok(General::Vport(command)) => header(&command.0, &[(0x4f, 0x50)]),
        Ok(General::Lag(command)) => header(&command.0, &[]),
        Err(_) => return is_accepted,
    }
    true
}
