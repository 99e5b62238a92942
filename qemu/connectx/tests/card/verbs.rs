// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! MKeys, CQs and QPs for the tests, with WQEs and CQEs as plain bytes.

use connectx::ifc::*;
use connectx::Layout;
use connectx_model::Profile;

use crate::rig::{pas, running, word, Host, PAGE};

pub const RC: u8 = 0;
pub const UC: u8 = 1;
pub const UD: u8 = 2;

pub const NOP: u8 = 0x00;
pub const SEND_INVAL: u8 = 0x01;
pub const RDMA_WRITE: u8 = 0x08;
pub const SEND: u8 = 0x0a;
pub const RDMA_READ: u8 = 0x10;
pub const ATOMIC_FA: u8 = 0x12;
pub const UMR: u8 = 0x25;

pub const CQ_UPDATE: u8 = 0x08;
pub const SOLICITED: u8 = 0x02;
pub const FENCE: u8 = 0x40;

/// No CQE, or no event.
pub const NONE: [u8; 0] = [];
pub const OK: u8 = 0;
pub const LOCAL_PROT: u8 = 0x04;
pub const FLUSHED: u8 = 0x05;
pub const REMOTE_ACCESS: u8 = 0x13;

pub const Q_KEY: u32 = 0x1234;
const LOG_DEPTH: u8 = 8;
pub const DEPTH: u16 = 1 << LOG_DEPTH;
/// Close to the end, so that PSNs wrap.
const FIRST_PSN: u32 = 0xff_fff0;

pub fn cx6() -> Profile {
    "cx6".parse().unwrap()
}

/// Bytes that differ from their neighbours, and from those a page away.
pub fn pattern(len: usize) -> Vec<u8> {
    (0..len).map(|at| (at % 251) as u8).collect()
}

pub fn data_seg(len: usize, key: u32, address: u64) -> Vec<u8> {
    [
        &(len as u32).to_be_bytes()[..],
        &key.to_be_bytes(),
        &address.to_be_bytes(),
    ]
    .concat()
}

pub fn raddr_seg(key: u32, address: u64) -> Vec<u8> {
    [&address.to_be_bytes()[..], &key.to_be_bytes(), &[0; 4]].concat()
}

/// An MR whose addresses equal its DMA addresses.
#[derive(Clone, Copy)]
pub struct Mr {
    pub key: u32,
    pub start: u64,
}

impl Host {
    /// Makes an MKey whose variant is 0x42, in the host's PD unless the context names another.
    pub fn create_mkey(&self, mut context: Mkc, entries: &[u8]) -> u32 {
        if context.get(Mkc::PD) == 0 {
            context.set(Mkc::PD, self.pd);
        }
        let context = context
            .with(Mkc::LR, true)
            .with(Mkc::QPN, 0xff_ffff)
            .with(Mkc::MKEY_7_0, 0x42);
        let command = CreateMkey::default()
            .with(CreateMkey::CONTEXT, context)
            .with(
                CreateMkey::TRANSLATIONS_OCTWORD_ACTUAL_SIZE,
                entries.len() as u32 / 16,
            );
        self.create(command, entries) << 8 | 0x42
    }

    /// Registers new memory with all rights, unless `change` says otherwise.
    pub fn reg_mr(&mut self, size: u64, change: impl FnOnce(Mkc) -> Mkc) -> Mr {
        let start = self.alloc(size);
        let pages = pas(start, size.next_multiple_of(2 * PAGE));
        let context = [Mkc::LW, Mkc::RR, Mkc::RW, Mkc::A]
            .into_iter()
            .fold(Mkc::ZERO, |context, right| context.with(right, true))
            .with(Mkc::ACCESS_MODE_1_0, 1)
            .with(Mkc::START_ADDR, start)
            .with(Mkc::LEN, size)
            .with(Mkc::LOG_PAGE_SIZE, 12)
            .with(Mkc::TRANSLATIONS_OCTWORD_SIZE, pages.len() as u32 / 16);
        Mr {
            key: self.create_mkey(change(context), &pages),
            start,
        }
    }
}

impl Host {
    /// The WQ of an SRQ, with one WQE posted for each data segment, and its PAS.
    pub fn srq_wq(&mut self, segments: &[Vec<u8>]) -> (Wq, Vec<u8>) {
        let (ring, record) = (self.alloc(PAGE), self.alloc(8));
        for (index, segment) in (0..).zip(segments) {
            let wqe = [&[0, 0, 0, index + 1][..], &[0; 12], segment].concat();
            self.write(ring + u64::from(index) * 32, &wqe);
        }
        self.write(record, &(segments.len() as u32).to_be_bytes());
        let wq = Wq::ZERO
            .with(Wq::PD, self.pd)
            .with(Wq::DBR_ADDR, record)
            .with(Wq::LOG_WQ_SZ, 7)
            .with(Wq::LOG_WQ_STRIDE, 5);
        (wq, pas(ring, PAGE))
    }

    pub fn create_srq(&mut self, segments: &[Vec<u8>]) -> u32 {
        let (wq, pages) = self.srq_wq(segments);
        let context = Rmpc::ZERO.with(Rmpc::STATE, 1).with(Rmpc::WQ, wq);
        self.create(
            CreateRmp::default().with(CreateRmp::CONTEXT, context),
            &pages,
        )
    }
}

pub struct Cq {
    pub number: u32,
    pub buffer: u64,
    record: u64,
    pub size: u32,
    pub consumed: u32,
}

impl Cq {
    /// Allocates a buffer of invalid CQEs, and returns it and its PAS.
    pub fn entries(host: &mut Host, log_size: u8) -> (u64, Vec<u8>) {
        let buffer = host.alloc(64 << log_size);
        host.write(buffer, &vec![0xf1; 64 << log_size]);
        (buffer, pas(buffer, 64 << log_size))
    }

    pub fn new(host: &mut Host, log_size: u8) -> Self {
        Self::with(host, log_size, Cqc::ZERO)
    }

    pub fn with(host: &mut Host, log_size: u8, options: Cqc) -> Self {
        let ((buffer, pages), record) = (Self::entries(host, log_size), host.alloc(8));
        let context = options
            .with(Cqc::LOG_CQ_SIZE, log_size)
            .with(Cqc::UAR_PAGE, host.uar)
            .with(Cqc::C_EQN, host.eq)
            .with(Cqc::DBR_ADDR, record);
        let number = host.create(CreateCq::default().with(CreateCq::CONTEXT, context), &pages);
        Self {
            number,
            buffer,
            record,
            size: 1 << log_size,
            consumed: 0,
        }
    }

    pub fn poll(&mut self, host: &Host) -> Option<Vec<u8>> {
        host.wait(0);
        let entry = host.read(self.buffer + u64::from(self.consumed % self.size) * 64, 64);
        if entry[63] >> 4 == 0xf || u32::from(entry[63] & 1) != self.consumed / self.size % 2 {
            return None;
        }
        self.consumed += 1;
        host.write(self.record, &(self.consumed % (1 << 24)).to_be_bytes());
        Some(entry)
    }

    /// Takes all CQEs, and returns their syndromes.
    pub fn outcomes(&mut self, host: &Host) -> Vec<u8> {
        let syndrome = |entry: Vec<u8>| if entry[63] >> 4 >= 13 { entry[55] } else { OK };
        std::iter::from_fn(|| self.poll(host).map(syndrome)).collect()
    }

    pub fn arm(&self, host: &Host, sequence: u32, solicited_only: bool) {
        let command =
            (sequence << 28) | (u32::from(solicited_only) << 24) | (self.consumed % (1 << 24));
        host.write_uar(
            0x20,
            &[command.to_be_bytes(), self.number.to_be_bytes()].concat(),
        );
    }
}

pub struct Qp {
    pub number: u32,
    pub cq: Cq,
    /// What every transition is given.
    pub context: Qpc,
    pub buffer: u64,
    pub record: u64,
    /// What the next WQEs have beside their opcode.
    pub opmod: u8,
    sent: u16,
    received: u16,
}

impl Qp {
    pub fn new(host: &mut Host, service: u8, change: impl FnOnce(Qpc) -> Qpc) -> Self {
        let size = u64::from(DEPTH) * (16 + 64);
        let (cq, buffer, record) = (Cq::new(host, 9), host.alloc(size), host.alloc(8));
        let path = AddressPath::ZERO
            .with(AddressPath::VHCA_PORT_NUM, 1)
            .with(AddressPath::RLID, 3 - host.lid())
            .with(AddressPath::ACK_TIMEOUT, 14);
        let context = [Qpc::RRE, Qpc::RWE, Qpc::RAE, Qpc::FRE]
            .into_iter()
            .fold(Qpc::ZERO, |context, right| context.with(right, true))
            .with(Qpc::ST, service)
            .with(Qpc::PD, host.pd)
            .with(Qpc::UAR_PAGE, host.uar)
            .with(Qpc::CQN_SND, cq.number)
            .with(Qpc::CQN_RCV, cq.number)
            .with(Qpc::LOG_SQ_SIZE, LOG_DEPTH)
            .with(Qpc::LOG_RQ_SIZE, LOG_DEPTH)
            .with(Qpc::DBR_ADDR, record)
            .with(Qpc::PRIMARY_ADDRESS_PATH, path)
            .with(Qpc::MTU, 1)
            .with(Qpc::LOG_MSG_MAX, 30)
            .with(Qpc::Q_KEY, Q_KEY)
            .with(Qpc::NEXT_SEND_PSN, FIRST_PSN)
            .with(Qpc::NEXT_RCV_PSN, FIRST_PSN)
            .with(Qpc::LOG_SRA_MAX, 2)
            .with(Qpc::LOG_RRA_MAX, 2)
            .with(Qpc::RETRY_COUNT, 7)
            .with(Qpc::RNR_RETRY, 3)
            .with(Qpc::MIN_RNR_NAK, 12);
        let context = change(context);
        let number = host.create(
            CreateQp::default().with(CreateQp::QPC, context),
            &pas(buffer, size),
        );
        Self {
            number,
            cq,
            context,
            buffer,
            record,
            opmod: 0,
            sent: 0,
            received: 0,
        }
    }

    pub fn transition(&self, opcode: Opcode) -> ModifyQp {
        let command = ModifyQp::ZERO.with(ModifyQp::OPCODE, opcode as u16);
        command
            .with(ModifyQp::QPN, self.number)
            .with(ModifyQp::QPC, self.context)
    }

    pub fn connect(&mut self, host: &Host, peer: u32) {
        self.context.set(Qpc::REMOTE_QPN, peer);
        for opcode in [Opcode::Rst2InitQp, Opcode::Init2RtrQp, Opcode::Rtr2RtsQp] {
            host.run(self.transition(opcode), &[]);
        }
    }

    pub fn query(&self, host: &Host) -> Qpc {
        host.run(QueryQp::default().with(QueryQp::QPN, self.number), &[])
            .get(QueryQpOut::QPC)
    }

    /// Writes a WQE and the doorbell record, and returns the WQE.
    pub fn stage(
        &mut self,
        host: &Host,
        opcode: u8,
        flags: u8,
        immediate: u32,
        body: &[u8],
    ) -> Vec<u8> {
        let size = 1 + body.len() as u32 / 16;
        let control = [
            u32::from(self.opmod) << 24 | u32::from(self.sent) << 8 | u32::from(opcode),
            self.number << 8 | size,
            flags.into(),
            immediate,
        ];
        let wqe = [&control.map(u32::to_be_bytes).concat(), body].concat();
        for block in wqe.chunks(64) {
            host.write(
                self.buffer + u64::from(DEPTH) * 16 + u64::from(self.sent % DEPTH) * 64,
                block,
            );
            self.sent = self.sent.wrapping_add(1);
        }
        host.write(self.record + 4, &u32::from(self.sent).to_be_bytes());
        wqe
    }

    pub fn post_with(
        &mut self,
        host: &Host,
        opcode: u8,
        flags: u8,
        immediate: u32,
        body: &[Vec<u8>],
    ) {
        let wqe = self.stage(host, opcode, flags, immediate, &body.concat());
        host.write_uar(0x800, &wqe[..8]);
    }

    pub fn post(&mut self, host: &Host, opcode: u8, body: &[Vec<u8>]) {
        self.post_with(host, opcode, CQ_UPDATE, 0, body);
    }

    /// Posts a receive WQE for new memory, and returns its address.
    pub fn receive(&mut self, host: &mut Host, len: usize) -> u64 {
        let address = host.alloc(len as u64);
        self.receive_into(host, &data_seg(len, host.lkey, address));
        address
    }

    pub fn receive_into(&mut self, host: &Host, segment: &[u8]) {
        host.write(self.buffer + u64::from(self.received % DEPTH) * 16, segment);
        self.received += 1;
        host.write(self.record, &u32::from(self.received).to_be_bytes());
    }
}

/// Two hosts with a connection between them.
pub struct Pair {
    pub a: Host,
    pub b: Host,
    pub qa: Qp,
    pub qb: Qp,
}

impl Pair {
    pub fn new(profile: Profile, service: u8, change: impl Fn(Qpc) -> Qpc) -> Self {
        let [mut a, mut b] = running(profile);
        let (mut qa, mut qb) = (
            Qp::new(&mut a, service, &change),
            Qp::new(&mut b, service, &change),
        );
        qa.connect(&a, qb.number);
        qb.connect(&b, qa.number);
        Self { a, b, qa, qb }
    }

    pub fn reliable() -> Self {
        Self::new(Profile::cx4(), RC, |context| context)
    }

    /// A data segment for bytes that are put in A's memory.
    pub fn source(&mut self, bytes: &[u8]) -> Vec<u8> {
        let address = self.a.alloc(bytes.len() as u64);
        self.a.write(address, bytes);
        data_seg(bytes.len(), self.a.lkey, address)
    }

    /// Writes from A to B, and returns the outcome.
    pub fn write(&mut self, key: u32, address: u64, bytes: &[u8]) -> Vec<u8> {
        let source = self.source(bytes);
        self.qa
            .post(&self.a, RDMA_WRITE, &[raddr_seg(key, address), source]);
        self.qa.cq.outcomes(&self.a)
    }
}

pub fn byte_count(completion: &[u8]) -> usize {
    word(completion, 44) as usize
}
