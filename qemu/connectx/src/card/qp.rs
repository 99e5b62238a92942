// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Queue pairs: creation, destruction, query and multicast attachment.

use connectx::ifc::{AddressPath, AttachToMcg, CreateQp, DetachFromMcg, Qpc, QueryQpOut};
use connectx::Layout;

use super::buffer::{record_address, Buffer};
use super::firmware::created;
use super::host::{Time, Timer};
use super::mkey::User;
use super::objects::Objects;
use super::refusal::{done, parse, reply, require, Code, Refusal, Reply};
use super::transport::{ReceiveRing, Requester, Responder, SendRing};
use super::{Caps, Card};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Service {
    Rc,
    Uc,
    Ud,
    Xrc,
    Qp0,
    Qp1,
    /// Changes memory keys, and sends nothing.
    Umr,
}

impl Service {
    fn from_code(code: u8) -> Result<Self, Refusal> {
        Ok(match code {
            0 => Self::Rc,
            1 => Self::Uc,
            2 => Self::Ud,
            3 => Self::Xrc,
            7 => Self::Qp0,
            8 => Self::Qp1,
            0xc => Self::Umr,
            _ => {
                return Err(Refusal::new(
                    Code::Parameter,
                    format!("service type {code:#x}"),
                ))
            }
        })
    }

    pub fn is_reliable(self) -> bool {
        matches!(self, Self::Rc | Self::Xrc)
    }

    pub fn is_connected(self) -> bool {
        self.is_reliable() || self == Self::Uc
    }

    pub fn is_datagram(self) -> bool {
        matches!(self, Self::Ud | Self::Qp0 | Self::Qp1)
    }

    /// The number by which the wire knows a management QP.
    pub fn special_number(self) -> Option<usize> {
        [Self::Qp0, Self::Qp1]
            .iter()
            .position(|&special| special == self)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Reset = 0,
    Init = 1,
    Rtr = 2,
    Rts = 3,
    SendError = 4,
    Error = 6,
}

/// Where a QP gets its receive requests.
pub enum Receiver {
    None,
    Own(ReceiveRing),
    Shared(u32),
}

pub struct Qp {
    pub number: u32,
    pub service: Service,
    pub state: State,
    pub context: Qpc,
    /// The context as it was created, to which a reset returns.
    pub pristine: Qpc,
    pub buffer: Buffer,
    pub send_ring: Option<SendRing>,
    pub receiver: Receiver,
    pub requester: Requester,
    pub responder: Responder,
    /// Whether the QP is in the card's list of those that are ready.
    pub is_queued: bool,
    /// When the QP's entry among the card's timers is due.
    pub timer: Option<Time>,
}

impl Qp {
    pub fn user(&self) -> User {
        User {
            pd: self.context.get(Qpc::PD),
            qpn: self.number,
        }
    }

    pub fn path(&self) -> AddressPath {
        self.context.get(Qpc::PRIMARY_ADDRESS_PATH)
    }

    pub fn mtu(&self) -> u64 {
        128 << self.context.get(Qpc::MTU)
    }

    pub fn can_receive(&self) -> bool {
        matches!(self.state, State::Rtr | State::Rts | State::SendError)
    }

    /// The objects that the QP uses. Its context names others too, which are placeholders.
    fn references(&self) -> Vec<Reference> {
        let get = |field| self.context.get(field);
        let mut references = Vec::new();
        if self.service != Service::Umr {
            references.push(Reference::Pd(get(Qpc::PD)));
        }
        if self.send_ring.is_some() {
            references.extend([
                Reference::Uar(get(Qpc::UAR_PAGE)),
                Reference::Cq(get(Qpc::CQN_SND)),
            ]);
        }
        if !matches!(self.receiver, Receiver::None) {
            references.push(Reference::Cq(get(Qpc::CQN_RCV)));
        }
        if let Receiver::Shared(srq) = self.receiver {
            references.push(Reference::Srq(srq));
        }
        if self.service == Service::Xrc {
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
    fn add_qp(&mut self, qp: Qp, limit: usize) -> Result<u32, Refusal> {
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
        if let Some(mut qp) = self.objects.qps.take_out(number) {
            work(self, &mut qp);
            self.objects.qps.put_back(number, qp);
        }
    }

    pub(super) fn check_receive_stride(&self, log_stride: u8) -> Result<(), Refusal> {
        let most = self.firmware.caps.get(Caps::MAX_WQE_SZ_RQ);
        require!(
            (16..=most).contains(&(1 << log_stride)),
            "a receive entry has 2^{log_stride} bytes"
        );
        Ok(())
    }

    fn receiver(&mut self, context: &Qpc, service: Service) -> Result<Receiver, Refusal> {
        match context.get(Qpc::RQ_TYPE) {
            0 => {
                let (log_size, log_stride) = (
                    context.get(Qpc::LOG_RQ_SIZE),
                    context.get(Qpc::LOG_RQ_STRIDE) + 4,
                );
                self.within(Caps::LOG_MAX_QP_SZ, log_size, "log_rq_size")?;
                self.check_receive_stride(log_stride)?;
                let record = record_address(context.get(Qpc::DBR_ADDR))?;
                Ok(Receiver::Own(ReceiveRing::new(
                    log_size, log_stride, record,
                )))
            }
            1 => {
                let srq = context.get(Qpc::SRQN_RMPN_XRQN);
                let is_xrc = self.objects.srqs.find(srq)?.xrc().is_some();
                if is_xrc != (service == Service::Xrc) {
                    return Err(Refusal::benign(
                        Code::Parameter,
                        "the SRQ is of the other kind",
                    ));
                }
                Ok(Receiver::Shared(srq))
            }
            3 => Ok(Receiver::None),
            other => Err(Refusal::new(Code::Parameter, format!("rq_type is {other}"))),
        }
    }

    pub(super) fn create_qp(&mut self, input: &[u8]) -> Reply {
        let (command, pages) = parse::<CreateQp>(input)?;
        let context = command.get(CreateQp::QPC);
        let service = Service::from_code(context.get(Qpc::ST))?;
        for (is_used, cap) in [
            (
                context.get(Qpc::CS_REQ) | context.get(Qpc::CS_RES) != 0,
                Caps::SCTR_DATA_CQE,
            ),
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
            return Err(Refusal::benign(
                Code::Parameter,
                "signed work requests are not offered",
            ));
        }

        let receiver = self.receiver(&context, service)?;
        let offset = match &receiver {
            Receiver::Own(ring) => ring.bytes(),
            _ => 0,
        };
        let send_ring = SendRing {
            offset,
            log_size: context.get(Qpc::LOG_SQ_SIZE),
        };
        let send_ring = (!context.get(Qpc::NO_SQ)).then_some(send_ring);
        if let Some(ring) = send_ring {
            self.within(Caps::LOG_MAX_QP_SZ, ring.log_size, "log_sq_size")?;
            require!(offset % 64 == 0, "the send queue starts at byte {offset}");
            record_address(context.get(Qpc::DBR_ADDR))?;
        }
        let size = offset + send_ring.map_or(0, |ring| ring.bytes());
        let (page_size, page_offset) = (
            context.get(Qpc::LOG_PAGE_SIZE),
            context.get(Qpc::PAGE_OFFSET),
        );
        let qp = Qp {
            number: 0,
            service,
            state: State::Reset,
            context,
            pristine: context,
            buffer: Buffer::new(pages, page_size, page_offset, size)?,
            send_ring,
            receiver,
            requester: Requester::default(),
            responder: Responder::default(),
            is_queued: false,
            timer: None,
        };
        created(self.objects.add_qp(qp, self.limit(Caps::LOG_MAX_QP))?)
    }

    pub(super) fn destroy_qp(&mut self, number: u32) -> Reply {
        let qp = self.objects.qps.remove(number)?;
        for reference in qp.references() {
            follow!(self.objects, reference, release);
        }
        if let Some(special) = qp.service.special_number() {
            self.objects.special_qps[special] = None;
        }
        if let Some(time) = qp.timer {
            self.host.timers.remove(&(time, Timer::Qp(number)));
        }
        done()
    }

    pub(super) fn query_qp(&mut self, number: u32) -> Reply {
        let qp = self.objects.qps.find(number)?;
        let mut context = qp.context.with(Qpc::STATE, qp.state as u8);
        qp.requester.report(&mut context);
        context.set(Qpc::NEXT_RCV_PSN, qp.responder.expected_psn);
        reply(QueryQpOut::ZERO.with(QueryQpOut::QPC, context))
    }

    pub(super) fn attach(&mut self, input: &[u8]) -> Reply {
        let (command, _) = parse::<AttachToMcg>(input)?;
        let (number, gid) = (
            command.get(AttachToMcg::QPN),
            command.get(AttachToMcg::MULTICAST_GID),
        );
        require!(
            self.objects.qps.find(number)?.service == Service::Ud,
            "only a UD QP can attach"
        );
        require!(gid[0] == 0xff, "the GID is not a multicast one");
        let is_full = match self.objects.groups.get(&gid) {
            Some(members) if members.contains(&number) => return done(),
            Some(members) => members.len() >= self.firmware.caps.get(Caps::MAX_QP_MCG) as usize,
            None => self.objects.groups.len() >= self.limit(Caps::LOG_MAX_MCG),
        };
        if is_full {
            return Err(Refusal::benign(Code::Limit, "the multicast table is full"));
        }
        self.objects.groups.entry(gid).or_default().push(number);
        self.objects.qps.hold(number);
        done()
    }

    pub(super) fn detach(&mut self, input: &[u8]) -> Reply {
        let (command, _) = parse::<DetachFromMcg>(input)?;
        let (number, gid) = (
            command.get(DetachFromMcg::QPN),
            command.get(DetachFromMcg::MULTICAST_GID),
        );
        self.objects.qps.find(number)?;
        let members = self
            .objects
            .groups
            .get_mut(&gid)
            .filter(|members| members.contains(&number));
        let members =
            members.ok_or_else(|| Refusal::benign(Code::Parameter, "the QP is not attached"))?;
        members.retain(|&member| member != number);
        if members.is_empty() {
            self.objects.groups.remove(&gid);
        }
        self.objects.qps.release(number);
        done()
    }
}
