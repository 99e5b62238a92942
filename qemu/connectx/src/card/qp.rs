// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Queue pairs (QPs): creation, destruction and query.

use connectx::ifc::{AddressPath, CreateQp, Opcode, Qpc, QueryQpOut};
use connectx::Layout;
use ib_fabric::{Dceth, MAX_PAYLOAD};

use super::buffer::{dbr_address, QueueBuffer};
use super::cmd::{created, done, parse, reply, require, CmdError, CmdResult, CmdStatus, Commands};
use super::dct::FIRST_DCR;
use super::host::{Time, Timer};
use super::mkey::Accessor;
use super::objects::Objects;
use super::table::Table;
use super::transport::{RecvWq, Requester, Responder, SendWq};
use super::{Caps, Card};

pub const COMMANDS: Commands = &[
    (Opcode::CreateQp, |card, cmd| card.create_qp(cmd.input)),
    (Opcode::DestroyQp, |card, cmd| card.destroy_qp(cmd.number)),
    (Opcode::QueryQp, |card, cmd| card.query_qp(cmd.number)),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ServiceType {
    Rc,
    Uc,
    Ud,
    Xrc,
    /// A DC initiator, each of whose WQEs names its target.
    Dci,
    /// The responder that a DCT makes for one connection. No command names it.
    Dcr,
    Qp0,
    Qp1,
    /// Takes only UMR WQEs, and sends no packet.
    RegUmr,
}

impl ServiceType {
    fn from_code(code: u8) -> Result<Self, CmdError> {
        Ok(match code {
            0 => Self::Rc,
            1 => Self::Uc,
            2 => Self::Ud,
            3 => Self::Xrc,
            5 => Self::Dci,
            7 => Self::Qp0,
            8 => Self::Qp1,
            0xc => Self::RegUmr,
            _ => {
                return Err(CmdError::new(
                    CmdStatus::BadParam,
                    format!("service type {code:#x}"),
                ))
            }
        })
    }

    pub fn is_reliable(self) -> bool {
        matches!(self, Self::Rc | Self::Xrc | Self::Dci | Self::Dcr)
    }

    pub fn is_connected(self) -> bool {
        self.is_reliable() || self == Self::Uc
    }

    pub fn is_datagram(self) -> bool {
        matches!(self, Self::Ud | Self::Qp0 | Self::Qp1)
    }

    /// The number by which the wire knows QP0 or QP1.
    pub fn special_number(self) -> Option<usize> {
        [Self::Qp0, Self::Qp1]
            .iter()
            .position(|&special| special == self)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum QpState {
    Rst = 0,
    Init = 1,
    Rtr = 2,
    Rts = 3,
    Sqer = 4,
    /// Only a signature error leads here.
    Sqd = 5,
    Err = 6,
}

/// Where a QP gets its receive WQEs.
pub enum RqType {
    ZeroLen,
    Regular(RecvWq),
    Srq(u32),
}

#[derive(Clone, Copy)]
pub struct DcConnection {
    pub dct: u32,
    pub header: Dceth,
}

pub struct Qp {
    pub number: u32,
    pub service: ServiceType,
    pub state: QpState,
    pub context: Qpc,
    /// The context as it was created, to which a reset returns.
    pub pristine: Qpc,
    pub buffer: QueueBuffer,
    pub sq: Option<SendWq>,
    pub rq: RqType,
    pub requester: Requester,
    pub responder: Responder,
    /// The present connection of a DCI, or the only one of a DCR.
    pub dc: Option<DcConnection>,
    /// Whether the QP is in the card's list of those that are ready.
    pub is_queued: bool,
    /// When the QP's entry among the card's timers is due.
    pub timer: Option<Time>,
}

impl Qp {
    /// A QP in the reset state, with no SQ and no number yet.
    pub fn new(service: ServiceType, context: Qpc, rq: RqType) -> Self {
        Self {
            number: 0,
            service,
            state: QpState::Rst,
            context,
            pristine: context,
            buffer: QueueBuffer::default(),
            sq: None,
            rq,
            requester: Requester::default(),
            responder: Responder::default(),
            dc: None,
            is_queued: false,
            timer: None,
        }
    }

    /// The number by which software knows it. A DCR goes by its DCT's.
    pub fn qpn(&self) -> u32 {
        match (self.service, self.dc) {
            (ServiceType::Dcr, Some(connection)) => connection.dct,
            _ => self.number,
        }
    }

    pub fn accessor(&self) -> Accessor {
        Accessor {
            pd: self.context.get(Qpc::PD),
            qpn: self.qpn(),
            cqn: self.context.get(Qpc::CQN_RCV),
        }
    }

    /// The same, for the WQEs of its SQ.
    pub fn sq_accessor(&self) -> Accessor {
        Accessor {
            cqn: self.context.get(Qpc::CQN_SND),
            ..self.accessor()
        }
    }

    pub fn path(&self) -> AddressPath {
        self.context.get(Qpc::PRIMARY_ADDRESS_PATH)
    }

    pub fn mtu(&self) -> u64 {
        match self.is_underlay() {
            true => MAX_PAYLOAD as u64,
            false => 128 << self.context.get(Qpc::MTU),
        }
    }

    pub fn is_underlay(&self) -> bool {
        self.context.get(Qpc::ULP_STATELESS_OFFLOAD_MODE) == Qpc::UNDERLAY
    }

    pub fn can_receive(&self) -> bool {
        matches!(
            self.state,
            QpState::Rtr | QpState::Rts | QpState::Sqer | QpState::Sqd
        )
    }

    /// The objects that the QP uses. Its context names others too, which are placeholders.
    fn references(&self) -> Vec<Reference> {
        let get = |field| self.context.get(field);
        let mut references = Vec::new();
        if self.service != ServiceType::RegUmr && !self.is_underlay() {
            references.push(Reference::Pd(get(Qpc::PD)));
        }
        if self.sq.is_some() {
            references.extend([
                Reference::Uar(get(Qpc::UAR_PAGE)),
                Reference::Cq(get(Qpc::CQN_SND)),
            ]);
        }
        if !matches!(self.rq, RqType::ZeroLen) {
            references.push(Reference::Cq(get(Qpc::CQN_RCV)));
        }
        if let RqType::Srq(srq) = self.rq {
            references.push(Reference::Srq(srq));
        }
        if self.service == ServiceType::Xrc {
            references.push(Reference::Xrcd(get(Qpc::XRCD)));
        }
        references
    }

    pub fn uses_cq(&self, cq: u32) -> bool {
        self.references().contains(&Reference::Cq(cq))
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Reference {
    Pd(u32),
    Uar(u32),
    Cq(u32),
    Srq(u32),
    Xrcd(u32),
}

/// Calls a method of the table that a reference points into.
macro_rules! follow {
    ($objects:expr, $reference:expr, $method:ident $(, $then:tt)?) => {
        match $reference {
            Reference::Pd(number) => { $objects.pds.$method(number)$($then)?; }
            Reference::Uar(number) => { $objects.uars.$method(number)$($then)?; }
            Reference::Cq(number) => { $objects.cqs.$method(number)$($then)?; }
            Reference::Srq(number) => { $objects.srqs.$method(number)$($then)?; }
            Reference::Xrcd(number) => { $objects.xrcds.$method(number)$($then)?; }
        }
    };
}

impl Objects {
    /// The table of a QP or a DCR.
    fn table_of(&mut self, number: u32) -> &mut Table<Box<Qp>> {
        match number {
            FIRST_DCR.. => &mut self.dcrs,
            _ => &mut self.qps,
        }
    }

    fn add_qp(&mut self, qp: Qp, limit: usize) -> Result<u32, CmdError> {
        let (references, special) = (qp.references(), qp.service.special_number());
        for &reference in &references {
            follow!(self, reference, find, ?);
        }
        if let Some(special) = special {
            require!(
                self.special_qps[special].is_none(),
                "QP{special} exists already"
            );
        }
        let number = self
            .qps
            .insert(limit, |number| Box::new(Qp { number, ..qp }))?;
        for reference in references {
            follow!(self, reference, hold);
        }
        if let Some(special) = special {
            self.special_qps[special] = Some(number);
        }
        Ok(number)
    }
}

impl Card {
    /// Works on a QP, if it exists, with the rest of the card at hand.
    pub(super) fn with_qp(&mut self, number: u32, work: impl FnOnce(&mut Self, &mut Qp)) {
        if let Some(mut qp) = self.objects.table_of(number).take_out(number) {
            let outer = std::mem::replace(&mut self.host.owner, qp.owner());
            work(self, &mut qp);
            self.host.owner = outer;
            self.objects.table_of(number).put_back(number, qp);
        }
    }

    pub(super) fn find_underlay(&mut self, number: u32) -> Result<(), CmdError> {
        require!(
            self.objects.qps.find(number)?.is_underlay(),
            "QP {number:#x} is no underlay"
        );
        Ok(())
    }

    pub(super) fn check_receive_stride(&self, log_stride: u8) -> Result<(), CmdError> {
        let most = self.firmware.caps.get(Caps::MAX_WQE_SZ_RQ);
        require!(
            (16..=most).contains(&(1 << log_stride)),
            "a receive WQE has 2^{log_stride} bytes"
        );
        Ok(())
    }

    fn rq(&mut self, context: &Qpc, service: ServiceType) -> Result<RqType, CmdError> {
        match context.get(Qpc::RQ_TYPE) {
            0 if service == ServiceType::Dci => {
                Err(CmdError::new(CmdStatus::BadParam, "a DCI has no RQ"))
            }
            // A DCI receives nothing, so its SRQ is a placeholder.
            1 if service == ServiceType::Dci => {
                self.objects.srqs.find(context.get(Qpc::SRQN_RMPN_XRQN))?;
                Ok(RqType::ZeroLen)
            }
            0 => {
                let (log_size, log_stride) = (
                    context.get(Qpc::LOG_RQ_SIZE),
                    context.get(Qpc::LOG_RQ_STRIDE) + 4,
                );
                self.within(Caps::LOG_MAX_QP_SZ, log_size, "log_rq_size")?;
                self.check_receive_stride(log_stride)?;
                let record = dbr_address(context.get(Qpc::DBR_ADDR))?;
                Ok(RqType::Regular(RecvWq::new(log_size, log_stride, record)))
            }
            1 => {
                let srq = context.get(Qpc::SRQN_RMPN_XRQN);
                let is_xrc = self.objects.srqs.find(srq)?.xrc().is_some();
                if is_xrc != (service == ServiceType::Xrc) {
                    return Err(CmdError::benign(
                        CmdStatus::BadParam,
                        "the SRQ is of the other kind",
                    ));
                }
                Ok(RqType::Srq(srq))
            }
            3 => Ok(RqType::ZeroLen),
            other => Err(CmdError::new(
                CmdStatus::BadParam,
                format!("rq_type is {other}"),
            )),
        }
    }

    fn create_qp(&mut self, input: &[u8]) -> CmdResult {
        let (command, pages) = parse::<CreateQp>(input)?;
        let context = command.get(CreateQp::QPC);
        let service = ServiceType::from_code(context.get(Qpc::ST))?;
        if context.get(Qpc::ULP_STATELESS_OFFLOAD_MODE) == Qpc::UNDERLAY {
            self.offers(Caps::IPOIB_ENHANCED_OFFLOADS)?;
            require!(service == ServiceType::Ud, "an underlay QP is UD");
            let qp = Qp::new(service, context, RqType::ZeroLen);
            return created(self.objects.add_qp(qp, self.limit(Caps::LOG_MAX_QP))?);
        }
        for (is_used, cap) in [
            (
                context.get(Qpc::CS_REQ) | context.get(Qpc::CS_RES) != 0,
                Caps::SCTR_DATA_CQE,
            ),
            (service == ServiceType::Dci, Caps::DCT),
            (context.get(Qpc::OFFLOAD_TYPE) != 0, Caps::RNDV_OFFLOAD_RC),
            (context.get(Qpc::BLOCK_LB_MC), Caps::BLOCK_LB_MC),
            (
                context.get(Qpc::ULP_STATELESS_OFFLOAD_MODE) != 0,
                Caps::IPOIB_BASIC_OFFLOADS,
            ),
        ] {
            if is_used {
                self.offers(cap)?;
            }
        }
        if context.get(Qpc::WQ_SIGNATURE) {
            return Err(CmdError::benign(
                CmdStatus::BadParam,
                "WQE signatures are not offered",
            ));
        }

        let rq = self.rq(&context, service)?;
        let offset = match &rq {
            RqType::Regular(recv_wq) => recv_wq.bytes(),
            _ => 0,
        };
        let sq = SendWq {
            offset,
            log_size: context.get(Qpc::LOG_SQ_SIZE),
        };
        let sq = (!context.get(Qpc::NO_SQ)).then_some(sq);
        if let Some(sq) = sq {
            self.within(Caps::LOG_MAX_QP_SZ, sq.log_size, "log_sq_size")?;
            require!(offset % 64 == 0, "the SQ starts at byte {offset}");
            dbr_address(context.get(Qpc::DBR_ADDR))?;
        }
        let size = offset + sq.map_or(0, |sq| sq.bytes());
        let (page_size, page_offset) = (
            context.get(Qpc::LOG_PAGE_SIZE),
            context.get(Qpc::PAGE_OFFSET),
        );
        let qp = Qp {
            buffer: QueueBuffer::new(pages, page_size, page_offset, size)?,
            sq,
            ..Qp::new(service, context, rq)
        };
        created(self.objects.add_qp(qp, self.limit(Caps::LOG_MAX_QP))?)
    }

    fn destroy_qp(&mut self, number: u32) -> CmdResult {
        let qp = self.objects.qps.remove(number)?;
        for reference in qp.references() {
            follow!(self.objects, reference, release);
        }
        if let Some(special) = qp.service.special_number() {
            self.objects.special_qps[special] = None;
        }
        self.objects.flow_roots.remove(&Some(number));
        if let Some(time) = qp.timer {
            self.host.timers.remove(&(time, Timer::Qp(number)));
        }
        done()
    }

    fn query_qp(&mut self, number: u32) -> CmdResult {
        let qp = self.objects.qps.find(number)?;
        let mut context = qp.context.with(Qpc::STATE, qp.state as u8);
        qp.requester.report(&mut context);
        context.set(Qpc::NEXT_RCV_PSN, qp.responder.expected_psn);
        reply(QueryQpOut::ZERO.with(QueryQpOut::QPC, context))
    }
}
