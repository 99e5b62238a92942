// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! RQs that belong to no QP, their RQTs, and how a frame gets into one.

use connectx::ifc::{
    CreateRq, CreateRqt, ModifyRq, ModifyRqt, Opcode, QueryQCounterOut, Tirc, Wq, WqState,
};
use connectx::Layout;
use ib_fabric::{internet_checksum, GRH_SIZE};

use super::headers::{Framing, Headers, AFTER_MACS, CVLAN, TCP, UDP};
use super::offload;
use super::tir::Hash;
use crate::card::buffer::{dbr_address, QueueBuffer};
use crate::card::cmd::{created, done, parse, require, CmdError, CmdResult, Commands};
use crate::card::cq::{CqeOpcode, CqeSyndrome};
use crate::card::formats::Cqe;
use crate::card::mkey::Accessor;
use crate::card::transport::{RecvWq, SgList};
use crate::card::{Caps, Card};

pub const COMMANDS: Commands = &[
    (Opcode::CreateRq, |card, cmd| card.create_rq(cmd.input)),
    (Opcode::ModifyRq, |card, cmd| card.modify_rq(cmd.input)),
    (Opcode::DestroyRq, |card, cmd| card.destroy_rq(cmd.number)),
    (Opcode::CreateRqt, |card, cmd| card.create_rqt(cmd.input)),
    (Opcode::ModifyRqt, |card, cmd| card.modify_rqt(cmd.input)),
    (Opcode::DestroyRqt, |card, cmd| card.destroy_rqt(cmd.number)),
];

const CYCLIC: u8 = 1;
/// The bit of `modify_bitmask` for `vsd`.
const VSD: u64 = 1 << 1;

pub struct Rq {
    state: WqState,
    cq: u32,
    /// It need not exist, since an RQ that only drops has none.
    pd: u32,
    counters: u8,
    strips_vlan: bool,
    wq: RecvWq,
    buffer: QueueBuffer,
}

pub struct Rqt {
    room: u16,
    rqs: Vec<u32>,
}

/// A frame on its way to the flow tables.
pub struct Received<'a> {
    pub frame: &'a [u8],
    pub is_multicast: bool,
    /// For IPoIB: the underlay QP, what stands in the GRH's place, and what the CQE says of both.
    pub underlay: Option<(u32, [u8; GRH_SIZE], Cqe)>,
    /// The transport domain of this card that has sent it, if any.
    pub own_domain: Option<u32>,
}

/// Checks a transition of an RQ or an SQ, and returns the new state.
pub fn transition(state: WqState, from: u8, to: u8) -> Result<WqState, CmdError> {
    use WqState::{Rdy, Rst};
    let steps = [
        (Rst, Rdy),
        (Rdy, Rdy),
        (Rdy, Rst),
        (Rdy, WqState::Err),
        (WqState::Err, Rst),
    ];
    let step = steps
        .into_iter()
        .find(|&(a, b)| a == state && [a as u8, b as u8] == [from, to]);
    require!(
        step.is_some(),
        "it is in {state:?}, and cannot go from {from} to {to}"
    );
    Ok(step.map_or(state, |(_, next)| next))
}

/// What the card has found in the frame's headers.
fn describe(cqe: Cqe, frame: &[u8], framing: Framing, hash: Hash) -> Cqe {
    const TCP_WITH_ACK_AND_DATA: u8 = 4;
    let (ip, transport) = offload::verify_checksums(frame, framing);
    let headers = Headers::parse(frame, framing);
    let l4_type = match headers.as_ref().and_then(|headers| headers.protocol) {
        Some(TCP) => TCP_WITH_ACK_AND_DATA,
        Some(UDP) => 2,
        _ => 0,
    };
    let rest = frame.get(framing.size()..).unwrap_or_default();
    cqe.with(Cqe::L3_OK, ip)
        .with(Cqe::L4_OK, transport)
        .with(
            Cqe::L3_HDR_TYPE,
            headers.map_or(0, |it| 1 + u8::from(it.is_v4)),
        )
        .with(Cqe::L4_HDR_TYPE, l4_type)
        .with(Cqe::CHECK_SUM, !internet_checksum(&[rest]))
        .with(Cqe::RSS_HASH_RESULT, hash.result)
        .with(Cqe::RSS_HTYPE_IP, hash.ip_type)
        .with(Cqe::RSS_HTYPE_L4, hash.l4_type)
}

impl Card {
    fn create_rq(&mut self, input: &[u8]) -> CmdResult {
        let (command, pages) = parse::<CreateRq>(input)?;
        let limit = self.offered_limit(Caps::LOG_MAX_RQ)?;
        let (cq, context) = (command.get(CreateRq::CQN), command.get(CreateRq::WQ));
        require!(
            command.get(CreateRq::MEM_RQ_TYPE) == 0 && context.get(Wq::WQ_TYPE) == CYCLIC,
            "only an RQ with a cyclic WQ of its own is offered"
        );
        let [log_size, log_stride] = [Wq::LOG_WQ_SZ, Wq::LOG_WQ_STRIDE].map(|it| context.get(it));
        self.within(Caps::LOG_MAX_WQ_SZ, log_size, "log_wq_sz")?;
        self.check_receive_stride(log_stride)?;
        let wq = RecvWq::new(
            log_size,
            log_stride,
            dbr_address(context.get(Wq::DBR_ADDR))?,
        );
        let (page_size, offset) = (context.get(Wq::LOG_WQ_PG_SZ), context.get(Wq::PAGE_OFFSET));
        let counters = command.get(CreateRq::COUNTER_SET_ID);
        if counters != 0 {
            self.objects.counters.find(counters.into())?;
        }
        self.objects.cqs.find(cq)?;
        let rq = Rq {
            state: WqState::Rst,
            cq,
            pd: context.get(Wq::PD),
            counters,
            strips_vlan: !command.get(CreateRq::VSD),
            buffer: QueueBuffer::new(pages, page_size, offset, wq.bytes())?,
            wq,
        };
        let number = self.objects.rqs.insert(limit, |_| rq)?;
        self.objects.cqs.hold(cq);
        created(number)
    }

    fn modify_rq(&mut self, input: &[u8]) -> CmdResult {
        let (command, _) = parse::<ModifyRq>(input)?;
        let rq = self.objects.rqs.find(command.get(ModifyRq::RQN))?;
        let fields = command.get(ModifyRq::MODIFY_BITMASK);
        require!(fields & !VSD == 0, "only vsd can change");
        rq.state = transition(
            rq.state,
            command.get(ModifyRq::RQ_STATE),
            command.get(ModifyRq::STATE),
        )?;
        if fields == VSD {
            rq.strips_vlan = !command.get(ModifyRq::VSD);
        }
        if rq.state == WqState::Rst {
            rq.wq.rewind();
        }
        done()
    }

    fn destroy_rq(&mut self, number: u32) -> CmdResult {
        let rq = self.objects.rqs.remove(number)?;
        self.objects.cqs.release(rq.cq);
        done()
    }

    /// Reads and checks the list that follows a command for an RQT.
    fn rq_list(&mut self, list: &[u8], size: u16, room: u16) -> Result<Vec<u32>, CmdError> {
        let words = list.chunks_exact(4).take(size.into());
        let rqs = Vec::from_iter(words.map(|it| u32::from_be_bytes([it[0], it[1], it[2], it[3]])));
        require!(
            size.is_power_of_two() && size <= room && rqs.len() == usize::from(size),
            "rqt_actual_size is {size}, with room for {room} and a list of {}",
            rqs.len()
        );
        for &rq in &rqs {
            self.objects.rqs.find(rq)?;
        }
        Ok(rqs)
    }

    fn create_rqt(&mut self, input: &[u8]) -> CmdResult {
        let (command, list) = parse::<CreateRqt>(input)?;
        let (limit, room) = (
            self.offered_limit(Caps::LOG_MAX_RQT)?,
            command.get(CreateRqt::RQT_MAX_SIZE),
        );
        require!(
            usize::from(room) <= self.limit(Caps::LOG_MAX_RQT_SIZE),
            "rqt_max_size is {room}"
        );
        let rqs = self.rq_list(list, command.get(CreateRqt::RQT_ACTUAL_SIZE), room)?;
        let number = self.objects.rqts.insert(limit, |_| Rqt {
            room,
            rqs: rqs.clone(),
        })?;
        rqs.into_iter().for_each(|rq| self.objects.rqs.hold(rq));
        created(number)
    }

    fn modify_rqt(&mut self, input: &[u8]) -> CmdResult {
        let (command, list) = parse::<ModifyRqt>(input)?;
        require!(command.get(ModifyRqt::RQN_LIST), "it changes nothing");
        let number = command.get(ModifyRqt::RQTN);
        let room = self.objects.rqts.find(number)?.room;
        let rqs = self.rq_list(list, command.get(ModifyRqt::RQT_ACTUAL_SIZE), room)?;
        rqs.iter().for_each(|&rq| self.objects.rqs.hold(rq));
        let old = std::mem::replace(&mut self.objects.rqts.find(number)?.rqs, rqs);
        old.into_iter().for_each(|rq| self.objects.rqs.release(rq));
        done()
    }

    fn destroy_rqt(&mut self, number: u32) -> CmdResult {
        let rqs = self.objects.rqts.remove(number)?.rqs;
        rqs.into_iter().for_each(|rq| self.objects.rqs.release(rq));
        done()
    }

    /// Returns whether an RQ took the frame.
    pub(in crate::card) fn receive_frame(&mut self, received: &Received<'_>) -> bool {
        let mut is_taken = false;
        for (tir, tag) in self.steer(received.underlay.map(|it| it.0), received.frame) {
            let tir = self.objects.tirs.get(tir).expect("entries hold their TIRs");
            let is_own = received.own_domain == Some(tir.0.get(Tirc::TRANSPORT_DOMAIN));
            if is_own && tir.0.get(Tirc::SELF_LB_BLOCK) >> u8::from(received.is_multicast) & 1 == 0
            {
                continue;
            }
            let hash = tir.hash(received.frame, self.framing()).unwrap_or_default();
            let rqt = self.objects.rqts.get(tir.0.get(Tirc::INDIRECT_TABLE));
            let rqs = &rqt.expect("TIRs hold their RQTs").rqs;
            let number = rqs[hash.result as usize % rqs.len()];
            is_taken |= self.fill_rq(number, received, hash, tag).is_some();
        }
        is_taken
    }

    fn fill_rq(
        &mut self,
        number: u32,
        received: &Received<'_>,
        hash: Hash,
        tag: u32,
    ) -> Option<()> {
        let framing = self.framing();
        let rq = (self.objects.rqs.get_mut(number)).filter(|rq| rq.state == WqState::Rdy)?;
        let (cq, accessor) = (
            rq.cq,
            Accessor {
                pd: rq.pd,
                qpn: number,
                cqn: rq.cq,
            },
        );
        let Some(index) = rq.wq.take(&mut self.host) else {
            let set = rq.counters;
            self.count_in(set, QueryQCounterOut::OUT_OF_BUFFER);
            return None;
        };
        let mut room = [0; 512];
        let list = SgList::of_receive(rq.wq.read(&mut self.host, &rq.buffer, index, &mut room)?);
        let frame = received.frame;
        let stripped = framing
            .tag(frame)
            .filter(|tag| rq.strips_vlan && tag.0 == CVLAN);
        let (data, start, cqe) = match (received.underlay, stripped) {
            (Some((qpn, grh, cqe)), _) => {
                ([&grh, frame].concat(), GRH_SIZE, cqe.with(Cqe::QPN, qpn))
            }
            (None, stripped) => {
                let rest = &frame[AFTER_MACS + stripped.map_or(0, |_| 4)..];
                let cqe = (CqeOpcode::RespSend.cqe().with(Cqe::QPN, tag))
                    .with(Cqe::HAS_VLAN, stripped.is_some())
                    .with(Cqe::VLAN_INFO, stripped.map_or(0, |tag| tag.1));
                ([&frame[..AFTER_MACS], rest].concat(), 0, cqe)
            }
        };
        let stored = match list {
            Ok(list) if list.len() < data.len() as u64 => Err(CqeSyndrome::LocalLength),
            Ok(list) => (self.scatter(accessor, &list, 0, &data))
                .map_err(|error| self.fail_rq(number, error.reason())),
            Err(reason) => Err(self.fail_rq(number, reason)),
        };
        let cqe = match stored {
            Ok(()) => {
                describe(cqe, &data[start..], framing, hash).with(Cqe::BYTE_CNT, data.len() as u32)
            }
            Err(syndrome) => CqeOpcode::RespErr.cqe().with(Cqe::SYNDROME, syndrome as u8),
        };
        self.post_cqe(cq, cqe.with(Cqe::WQE_COUNTER, index), &[]);
        Some(())
    }

    fn fail_rq(&mut self, number: u32, reason: &str) -> CqeSyndrome {
        self.host
            .violation(format_args!("a WQE of RQ {number:#x}: {reason}"));
        self.objects
            .rqs
            .get_mut(number)
            .expect("it was filled")
            .state = WqState::Err;
        CqeSyndrome::LocalProt
    }
}
