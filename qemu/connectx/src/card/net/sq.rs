// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! SQs that belong to no QP. One without a TIS runs only NOPs, with which drivers test write
//! combining.

use connectx::ifc::{CreateSq, ModifySq, OffloadCaps, Opcode, Wq, WqState};
use connectx::Layout;
use ib_fabric::{Fabric, Flow};

use super::headers::Framing;
use super::offload;
use super::rq::transition;
use crate::card::buffer::{dbr_address, QueueBuffer};
use crate::card::cmd::{created, done, parse, require, CmdResult, Commands};
use crate::card::cq::{CqeOpcode, CqeSyndrome};
use crate::card::formats::{Cqe, CtrlSeg, EthSeg};
use crate::card::mkey::Accessor;
use crate::card::transport::{FrameWqe, SendWq, WQEBB};
use crate::card::{Caps, Card};
use crate::profile::net_caps;

pub const COMMANDS: Commands = &[
    (Opcode::CreateSq, |card, cmd| card.create_sq(cmd.input)),
    (Opcode::ModifySq, |card, cmd| card.modify_sq(cmd.input)),
    (Opcode::DestroySq, |card, cmd| card.destroy_sq(cmd.number)),
];

/// Where the SQ's counter lies in its doorbell record.
const SND_DBR: u64 = 4;
/// How many WQEs an SQ runs before the next has its turn.
const BURST: usize = 8;

pub struct Sq {
    state: WqState,
    cq: u32,
    tis: Option<u32>,
    pub wq: Wq,
    buffer: QueueBuffer,
    posted: u16,
    fetched: u16,
}

impl Sq {
    fn send_wq(&self) -> SendWq {
        SendWq {
            offset: 0,
            log_size: self.wq.get(Wq::LOG_WQ_SZ),
        }
    }
}

impl Card {
    fn create_sq(&mut self, input: &[u8]) -> CmdResult {
        let (command, pages) = parse::<CreateSq>(input)?;
        let (cq, wq) = (command.get(CreateSq::CQN), command.get(CreateSq::WQ));
        let limit = self.offered_limit(Caps::LOG_MAX_SQ)?;
        let tis = (command.get(CreateSq::TIS_COUNT) != 0).then(|| command.get(CreateSq::TIS));
        if let Some(tis) = tis {
            let has_underlay = self.objects.tiss.find(tis)?.underlay.is_some();
            require!(
                has_underlay == (self.framing() == Framing::Ipoib),
                "a TIS has an underlay QP on InfiniBand, and only there"
            );
            self.objects.pds.find(wq.get(Wq::PD))?;
        }
        let log_size = wq.get(Wq::LOG_WQ_SZ);
        self.within(Caps::LOG_MAX_WQ_SZ, log_size, "log_wq_sz")?;
        dbr_address(wq.get(Wq::DBR_ADDR))?;
        let (page_size, offset) = (wq.get(Wq::LOG_WQ_PG_SZ), wq.get(Wq::PAGE_OFFSET));
        let buffer = QueueBuffer::new(pages, page_size, offset, (WQEBB as u64) << log_size)?;
        let uar = wq.get(Wq::UAR_PAGE);
        self.objects.uars.find(uar)?;
        self.objects.cqs.find(cq)?;
        let sq = Sq {
            state: WqState::Rst,
            cq,
            tis,
            wq,
            buffer,
            posted: 0,
            fetched: 0,
        };
        let number = self.objects.sqs.insert(limit, |_| sq)?;
        self.objects.uars.hold(uar);
        self.objects.cqs.hold(cq);
        tis.inspect(|&tis| self.objects.tiss.hold(tis));
        created(number)
    }

    fn modify_sq(&mut self, input: &[u8]) -> CmdResult {
        let (command, _) = parse::<ModifySq>(input)?;
        let sq = self.objects.sqs.find(command.get(ModifySq::SQN))?;
        sq.state = transition(
            sq.state,
            command.get(ModifySq::SQ_STATE),
            command.get(ModifySq::STATE),
        )?;
        if sq.state == WqState::Rst {
            (sq.posted, sq.fetched) = (0, 0);
        }
        done()
    }

    fn destroy_sq(&mut self, number: u32) -> CmdResult {
        let sq = self.objects.sqs.remove(number)?;
        self.objects.uars.release(sq.wq.get(Wq::UAR_PAGE));
        self.objects.cqs.release(sq.cq);
        sq.tis.inspect(|&tis| self.objects.tiss.release(tis));
        self.objects.ready_sqs.remove(&number);
        done()
    }

    /// Takes a doorbell. Returns a NOP that has not asked for a CQE, as its copy may yet do.
    pub(in crate::card) fn ring_sq(&mut self, number: u32, index: u16) -> Option<(u32, u16)> {
        let sq = self.objects.sqs.get_mut(number)?;
        let ctrl = sq.send_wq().ctrl(&mut self.host, &sq.buffer, index)?;
        if sq.state == WqState::Rst || sq.tis.is_none() && ctrl.get(CtrlSeg::OPCODE) != 0 {
            self.host.violation(format_args!(
                "SQ {number:#x} is not ready, or has no TIS and got more than a NOP"
            ));
        } else if sq.tis.is_some() {
            let record = self.host.read_dbr(sq.wq.get(Wq::DBR_ADDR) + SND_DBR)? as u16;
            let rung = index.wrapping_add(ctrl.wqebbs());
            let [rung_ahead, recorded] = [rung, record].map(|it| it.wrapping_sub(sq.fetched));
            if rung_ahead > recorded || recorded > sq.send_wq().size() {
                self.host.violation(format_args!(
                    "SQ {number:#x} is rung for {rung}, and its doorbell record says {record}"
                ));
                return None;
            }
            sq.posted = rung;
            self.objects.ready_sqs.insert(number);
        } else if ctrl.get(CtrlSeg::CQ_UPDATE) {
            self.complete_nop(number, index);
        } else {
            return Some((number, index));
        }
        None
    }

    pub(in crate::card) fn complete_nop(&mut self, number: u32, index: u16) {
        self.complete_sq(number, index, CqeOpcode::Req.cqe());
    }

    fn complete_sq(&mut self, number: u32, index: u16, cqe: Cqe) {
        if let Some(sq) = self.objects.sqs.get(number) {
            let cqe = cqe.with(Cqe::QPN, number).with(Cqe::WQE_COUNTER, index);
            self.complete(sq.cq, cqe, &[]);
        }
    }

    /// Lets each SQ that has work run one burst.
    pub(in crate::card) fn serve_sqs(&mut self, fabric: &mut Fabric) {
        for number in std::mem::take(&mut self.objects.ready_sqs) {
            if (0..BURST).all(|_| self.run_wqe(fabric, number).is_some()) {
                self.objects.ready_sqs.insert(number);
            }
        }
    }

    /// `None` if the SQ has nothing more.
    fn run_wqe(&mut self, fabric: &mut Fabric, number: u32) -> Option<()> {
        let sq = self.objects.sqs.get_mut(number)?;
        let (index, wq, tis) = (sq.fetched, sq.send_wq(), *self.objects.tiss.get(sq.tis?)?);
        let waiting = Some(sq.posted.wrapping_sub(index)).filter(|&count| count > 0)?;
        let is_held = |src_qp| !fabric.has_room(self.node, Flow::Datagrams { src_qp });
        if fabric.is_carrying() && tis.underlay.is_some_and(is_held) {
            return Some(());
        }
        let ctrl = wq.ctrl(&mut self.host, &sq.buffer, index)?;
        sq.fetched = index.wrapping_add(ctrl.wqebbs().min(waiting));
        let mut bytes = vec![0; ctrl.bytes()];
        wq.read(&mut self.host, &sq.buffer, index, &mut bytes)?;
        let accessor = Accessor {
            pd: sq.wq.get(Wq::PD),
            qpn: number,
            cqn: sq.cq,
        };
        let failure = |syndrome| CqeOpcode::ReqErr.cqe().with(Cqe::SYNDROME, syndrome as u8);
        if sq.state == WqState::Err {
            self.complete_sq(number, index, failure(CqeSyndrome::WrFlush));
            return Some(());
        }
        let sent =
            FrameWqe::decode(&bytes, number, index, tis.underlay.is_some()).and_then(|wqe| {
                wqe.map_or(Ok(()), |wqe| self.send_frames(fabric, accessor, tis, &wqe))
            });
        if let Err(reason) = sent {
            self.host
                .violation(format_args!("WQE {index} of SQ {number:#x}: {reason}"));
            self.objects.sqs.get_mut(number)?.state = WqState::Err;
            self.complete_sq(number, index, failure(CqeSyndrome::LocalQpOp));
        } else if ctrl.get(CtrlSeg::CQ_UPDATE) {
            self.complete_sq(number, index, CqeOpcode::Req.cqe());
        }
        Some(())
    }

    fn send_frames(
        &mut self,
        fabric: &mut Fabric,
        accessor: Accessor,
        tis: super::Tis,
        wqe: &FrameWqe,
    ) -> Result<(), &'static str> {
        let (length, framing) = (wqe.data.len(), self.framing());
        let caps = net_caps::offloads(framing == Framing::Ethernet);
        if length >> caps.get(OffloadCaps::MAX_LSO_CAP) != 0 {
            return Err("it is too long");
        }
        let inline = wqe.eth_seg.get(EthSeg::INLINE_HDR_SZ).into();
        if caps.get(OffloadCaps::WQE_INLINE_MODE) != OffloadCaps::INLINE_NOT_REQUIRED
            && framing.size() > inline
        {
            return Err("its link header is not inline");
        }
        let data =
            (self.gather(accessor, &wqe.data, 0, length as usize)).map_err(|it| it.reason())?;
        let frames = offload::frames(data, framing, &wqe.eth_seg, wqe.is_segmented)
            .ok_or("the inline headers are not IP and TCP or UDP")?;
        self.objects.sending_domain = Some(tis.domain);
        let mut result = Ok(());
        match tis.underlay.zip(wqe.av) {
            Some((qpn, av)) => self.with_qp(qpn, |card, qp| {
                result = card.send_as_underlay(fabric, qp, &av, frames)
            }),
            None => frames
                .into_iter()
                .for_each(|frame| self.send_ethernet(fabric, frame)),
        }
        self.objects.sending_domain = None;
        result
    }
}
