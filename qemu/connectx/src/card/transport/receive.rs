// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Receive requests: taking them from their queue, filling, completing and flushing them.

use connectx::ifc::{Qpc, QueryQCounterOut as Counter, XrcSrqc};
use connectx::Layout;
use ib_fabric::Packet;

use super::ring::OCTWORD;
use super::wqe::Segments;
use crate::card::cq::{Completion, Syndrome};
use crate::card::formats::Cqe;
use crate::card::mkey::User;
use crate::card::qp::{Qp, Receiver, Service};
use crate::card::{Caps, Card, MASK_24};

const LONGEST_ENTRY: usize = 512;
/// The user index of a queue whose owner wants completions of version 0.
const NO_USER_INDEX: u32 = MASK_24;

/// Where the completion of a receive goes, and how it names the request.
#[derive(Clone, Copy)]
struct Origin {
    cq: u32,
    srq_or_user_index: u32,
    index: u16,
}

pub struct ReceiveWqe {
    origin: Origin,
    user: User,
    /// `None` if the request is malformed.
    list: Option<Segments>,
}

impl Card {
    /// What a completion of the current version says in place of an SRQ number.
    pub(super) fn user_index(&self, user_index: u32, srq: u32) -> u32 {
        match self.firmware.caps.get(Caps::CQE_VERSION) == 1 && user_index != NO_USER_INDEX {
            true => user_index,
            false => srq,
        }
    }

    /// How many bytes a completion can carry, given a QP's `cs_req` or `cs_res`.
    pub(super) fn room_in_completion(&self, cq: u32, mode: u8) -> u64 {
        match mode & 0xf {
            0 => 0,
            2 if self
                .objects
                .cqs
                .get(cq)
                .is_some_and(|cq| cq.entry_size() == 128) =>
            {
                64
            }
            _ => 32,
        }
    }

    /// Whose keys a request to the QP uses. An XRC request names an SRQ, and acts as that.
    pub(super) fn responder_user(&self, qp: &Qp, packet: &Packet) -> Option<User> {
        if qp.service != Service::Xrc {
            return Some(qp.user());
        }
        let srq = self.objects.srqs.get(packet.xrc_srq)?;
        let is_in_domain = srq.xrc()?.get(XrcSrqc::XRCD) == qp.context.get(Qpc::XRCD);
        is_in_domain.then_some(User {
            pd: srq.pd,
            ..qp.user()
        })
    }

    fn origin(&self, qp: &Qp, srq: u32, index: u16) -> Origin {
        let (cq, user_index) = match self.objects.srqs.get(srq).and_then(|srq| srq.xrc()) {
            Some(xrc) => (xrc.get(XrcSrqc::CQN), xrc.get(XrcSrqc::USER_INDEX)),
            None => (
                qp.context.get(Qpc::CQN_RCV),
                qp.context.get(Qpc::USER_INDEX),
            ),
        };
        Origin {
            cq,
            srq_or_user_index: self.user_index(user_index, srq),
            index,
        }
    }

    /// Takes the receive request for the message that `packet` belongs to.
    pub(super) fn take_receive(&mut self, qp: &mut Qp, packet: &Packet) -> Option<ReceiveWqe> {
        let wqe = qp
            .responder
            .receive
            .take()
            .or_else(|| self.fetch_receive(qp, packet.xrc_srq));
        if wqe.is_none() {
            self.count(qp, Counter::OUT_OF_BUFFER);
        }
        wqe
    }

    fn fetch_receive(&mut self, qp: &mut Qp, xrc_srq: u32) -> Option<ReceiveWqe> {
        let (mut room, mut user) = ([0; LONGEST_ENTRY], qp.user());
        let (srq, (index, entry)) = match &mut qp.receiver {
            Receiver::None => return None,
            Receiver::Own(ring) => {
                let index = ring.take(&mut self.host)?;
                (
                    0,
                    (
                        index,
                        ring.read(&mut self.host, &qp.buffer, index, &mut room)?,
                    ),
                )
            }
            Receiver::Shared(srq) => {
                let srq = if qp.service == Service::Xrc {
                    xrc_srq
                } else {
                    *srq
                };
                user.pd = self.objects.srqs.get(srq)?.pd;
                (srq, self.take_from_srq(srq, &mut room)?)
            }
        };
        if self.traces(qp) {
            let used = Segments::of_receive(entry).map_or(0, |list| list.count());
            let segments = entry.chunks(OCTWORD).take(used + 1);
            self.trace_work(
                qp,
                "receive",
                segments
                    .map(|bytes| ("DataSegment", bytes.to_vec()))
                    .collect(),
            );
        }
        let list = Segments::of_receive(entry).inspect_err(|reason| {
            self.host.violation(format_args!(
                "receive {index} of QP {:#x}: {reason}",
                qp.number
            ));
        });
        Some(ReceiveWqe {
            origin: self.origin(qp, srq, index),
            user,
            list: list.ok(),
        })
    }

    /// Whether a whole message goes into its completion, and not into the request's buffers.
    pub(super) fn fits_completion(&self, qp: &Qp, wqe: &ReceiveWqe, len: usize) -> bool {
        len as u64 <= self.room_in_completion(wqe.origin.cq, qp.context.get(Qpc::CS_RES))
    }

    /// Stores data at `offset`, or only checks that it could if it goes in the completion.
    pub(super) fn fill(
        &mut self,
        wqe: &ReceiveWqe,
        offset: u64,
        data: &[u8],
        in_completion: bool,
    ) -> Result<(), (Syndrome, &'static str)> {
        let list = wqe
            .list
            .as_ref()
            .ok_or((Syndrome::LocalOperation, "it is malformed"))?;
        if offset + data.len() as u64 > list.len() {
            return Err((
                Syndrome::LocalLength,
                "the message is longer than its buffers",
            ));
        }
        let stored = match in_completion {
            true => self.check_scatter(wqe.user, list, data.len()),
            false => self.scatter(wqe.user, list, offset, data),
        };
        stored.map_err(|reason| (Syndrome::LocalProtection, reason))
    }

    fn post_receive_completion(&mut self, qp: &Qp, origin: Origin, cqe: Cqe, payload: &[u8]) {
        let cqe = cqe
            .with(Cqe::SRQ_OR_USER_INDEX, origin.srq_or_user_index)
            .with(Cqe::QPN, qp.number)
            .with(Cqe::WQE_COUNTER, origin.index);
        self.complete(origin.cq, cqe, payload);
    }

    pub(super) fn complete_receive(&mut self, qp: &Qp, wqe: ReceiveWqe, cqe: Cqe, payload: &[u8]) {
        self.post_receive_completion(qp, wqe.origin, cqe, payload);
    }

    fn complete_failed_receive(&mut self, qp: &Qp, origin: Origin, syndrome: Syndrome) {
        self.count(qp, Counter::RESP_CQE_ERROR);
        match syndrome {
            Syndrome::Flushed => self.count(qp, Counter::RESP_CQE_FLUSH_ERROR),
            Syndrome::LocalLength => self.count(qp, Counter::RESP_LOCAL_LENGTH_ERROR),
            _ => {}
        }
        let cqe = Completion::ResponseError
            .entry()
            .with(Cqe::SYNDROME, syndrome as u8);
        self.post_receive_completion(qp, origin, cqe, &[]);
    }

    pub(super) fn fail_receive(
        &mut self,
        qp: &Qp,
        wqe: ReceiveWqe,
        syndrome: Syndrome,
        reason: &str,
    ) {
        self.host.note(format_args!(
            "a receive on QP {:#x} fails with {syndrome:?}: {reason}",
            qp.number
        ));
        self.complete_failed_receive(qp, wqe.origin, syndrome);
    }

    pub(super) fn flush_receives(&mut self, qp: &mut Qp) {
        if let Some(wqe) = qp.responder.receive.take() {
            self.complete_failed_receive(qp, wqe.origin, Syndrome::Flushed);
        }
        while let Receiver::Own(ring) = &mut qp.receiver {
            let Some(index) = ring.take(&mut self.host) else {
                break;
            };
            self.complete_failed_receive(qp, self.origin(qp, 0, index), Syndrome::Flushed);
        }
    }
}

/// The completion of the message that `packet` ends.
pub fn completion_of(packet: &Packet, length: u64) -> Cqe {
    let operation = packet.bth.opcode.operation;
    let cqe = match (
        operation.is_write(),
        operation.has_immediate(),
        operation.has_invalidate(),
    ) {
        (true, ..) => Completion::WriteImmediate
            .entry()
            .with(Cqe::IMMEDIATE, packet.immediate),
        (_, true, _) => Completion::SendImmediate
            .entry()
            .with(Cqe::IMMEDIATE, packet.immediate),
        (_, _, true) => Completion::SendInvalidate
            .entry()
            .with(Cqe::IMMEDIATE, packet.invalidate_rkey),
        _ => Completion::Send
            .entry()
            .with(Cqe::IMMEDIATE, packet.bth.pkey.into()),
    };
    cqe.with(Cqe::BYTE_COUNT, length as u32)
        .with(Cqe::SOLICITED, packet.bth.solicited)
        .with(Cqe::SLID, packet.lrh.slid)
        .with(Cqe::SL, packet.lrh.sl)
}
