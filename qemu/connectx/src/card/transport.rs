// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The transport layer: what QPs do with WQEs and packets.

mod atomic;
mod completer;
mod dc;
mod explain;
mod page_fault;
mod path;
mod patience;
mod receive;
mod requester;
mod responder;
mod responses;
mod roce;
mod send;
mod sg_list;
mod tag_matching;
mod ud;
mod umr;
mod vf;
mod wq;
mod wqe;

use connectx::Layout;
use ib_fabric::{Fabric, Packet, Transport};

use super::eq::EventType;
use super::formats::Eqe;
use super::host::{Time, Timer, MILLISECOND};
use super::qp::{Qp, QpState, RqType, ServiceType};
use super::Card;
pub use explain::Drops;
pub use page_fault::{PageFaults, COMMANDS as PAGE_FAULT_COMMANDS};
pub use path::{ARMED, MIGRATED, REARM};
pub use requester::Requester;
pub use responder::Responder;
pub use sg_list::SgList;
pub use wq::{RecvWq, SendWq, WQEBB};
pub use wqe::FrameWqe;

/// How many packets a QP sends before the next has its turn.
const BURST: usize = 32;
/// A PSN this far ahead, or further, lies in the past.
const HALF_OF_PSNS: u32 = 1 << 23;
/// The longest time between looks at the RQ of a failed QP.
const SLOWEST_FLUSH: Time = 128 * MILLISECOND;

/// The packets that carry `length` bytes. An empty message takes one.
fn packet_count(length: u64, mtu: u64) -> u64 {
    length.div_ceil(mtu).max(1)
}

impl Card {
    /// Gives the QP a turn to transmit.
    pub(super) fn schedule(&mut self, qp: &mut Qp) {
        if !std::mem::replace(&mut qp.is_queued, true) {
            self.ready.push_back(qp.number);
        }
    }

    pub(super) fn serve(&mut self, fabric: &mut Fabric, qp: &mut Qp) {
        qp.is_queued = false;
        if fabric.is_carrying() && !fabric.has_room(self.node, path::flow(qp)) {
            return self.schedule(qp);
        }
        self.send_responses(fabric, qp);
        if qp.state == QpState::Rts {
            self.send_requests(fabric, qp);
        }
        if matches!(qp.state, QpState::Err | QpState::Sqer) {
            self.flush_sends(qp);
        }
    }

    fn emit(&mut self, fabric: &mut Fabric, packet: Packet) {
        self.host.stats.tx_packets += 1;
        match self.profile.caps.is_ethernet() {
            true => self.send_roce(fabric, packet),
            false => fabric.submit(self.node, packet),
        }
    }

    pub(super) fn accept(&mut self, fabric: &mut Fabric, packet: &Packet) {
        self.host.stats.rx_packets += 1;
        self.host.drops.forget_cause();
        let is_taken = self.is_working() && self.dispatch(fabric, packet);
        self.host.stats.dropped += u64::from(!is_taken);
        self.explain_arrival(fabric, packet, is_taken);
    }

    /// Whether the GRH of a unicast packet names this function.
    fn is_addressed(&self, fabric: &Fabric, packet: &Packet) -> bool {
        match (&packet.eth, &packet.grh) {
            (Some(eth), Some(grh)) => self.owns_roce_address(eth, grh),
            (_, Some(grh)) => {
                fabric.port(self.node).owns_gid(&grh.dgid) || vf::is_sa_gid(&grh.dgid)
            }
            // Real VFs share a LID, so only the GID can name one.
            (_, None) => !self.profile.is_vf,
        }
    }

    /// Returns whether a QP took the packet.
    fn dispatch(&mut self, fabric: &mut Fabric, packet: &Packet) -> bool {
        if packet.is_multicast() {
            return self.receive_multicast(fabric, packet, None);
        }
        if !self.is_addressed(fabric, packet) {
            return false;
        }
        let opcode = packet.bth.opcode;
        let number = match opcode.transport == Transport::Dc && !opcode.operation.is_response() {
            true => self.dcr_for(fabric, packet),
            false => Some(packet.bth.dest_qp),
        };
        let Some(number) = number else { return false };
        let Some(number) = self
            .objects
            .special_qps
            .get(number as usize)
            .copied()
            .unwrap_or(Some(number))
        else {
            return false;
        };
        let mut is_taken = false;
        self.with_qp(number, |card, qp| {
            is_taken = match qp.service.is_datagram() {
                true => card.receive_datagram(fabric, qp, packet),
                false => card.receive_connected(fabric, qp, packet),
            };
        });
        is_taken
    }

    fn receive_connected(&mut self, fabric: &mut Fabric, qp: &mut Qp, packet: &Packet) -> bool {
        if !self.is_from_peer(fabric, qp, packet) {
            return false;
        }
        if packet.bth.opcode.operation.is_response() {
            return self.receive_response(qp, packet);
        }
        if qp.state == QpState::Rtr && !std::mem::replace(&mut qp.responder.is_established, true) {
            self.raise_for(qp.number, EventType::CommEst);
        }
        match qp.service.is_reliable() {
            true => self.receive_reliable(fabric, qp, packet),
            false => self.receive_unreliable(qp, packet),
        }
    }

    /// Moves a QP to the error state, in which all of its work completes as flushed.
    pub(super) fn fail_qp(&mut self, qp: &mut Qp) {
        if std::mem::replace(&mut qp.state, QpState::Err) == QpState::Err {
            return;
        }
        self.flush_sends(qp);
        qp.responder.responses.clear();
        qp.responder.flush_interval = MILLISECOND / 2;
        self.keep_flushing(qp);
        let is_xrc_initiator = qp.service == ServiceType::Xrc && qp.sq.is_some();
        if matches!(qp.rq, RqType::Srq(_)) && !is_xrc_initiator && qp.service != ServiceType::Dcr {
            self.raise_for(qp.number, EventType::SrqLastWqe);
        }
    }

    /// Posts an event about a QP, or about the DCT of a DCR.
    fn raise_for_qp(&mut self, qp: &Qp, event: EventType) {
        const QUEUE_TYPE_DCT: u8 = 6;
        let kind = if qp.service == ServiceType::Dcr {
            QUEUE_TYPE_DCT
        } else {
            0
        };
        self.raise(
            event
                .eqe()
                .with(Eqe::QUEUE_TYPE, kind)
                .with(Eqe::QUEUE_NUMBER, qp.qpn()),
        );
    }

    /// Receive WQEs have no doorbell, so those that are posted to a failed QP must be looked for.
    fn keep_flushing(&mut self, qp: &mut Qp) {
        self.flush_receives(qp);
        if matches!(qp.rq, RqType::Regular(_)) {
            let interval = &mut qp.responder.flush_interval;
            *interval = SLOWEST_FLUSH.min(*interval * 2);
            let time = self.host.now + *interval;
            self.wake_by(qp, time);
        }
    }

    pub(super) fn fail_qps_of_broken_cqs(&mut self) {
        let mut cqs = std::mem::take(&mut self.broken_cqs);
        cqs.dedup();
        for cq in cqs {
            let is_hit =
                |qp: &Qp| qp.uses_cq(cq) && ![QpState::Rst, QpState::Err].contains(&qp.state);
            let qps = self.objects.qps.iter().filter(|(_, qp)| is_hit(qp));
            for number in qps.map(|(number, _)| number).collect::<Vec<_>>() {
                self.raise_for(number, EventType::WqCatasError);
                self.with_qp(number, Self::fail_qp);
            }
        }
    }

    /// Has [`Card::qp_timer`] called no later than `time`. Deadlines mostly move later, and that
    /// leaves the timer alone.
    fn wake_by(&mut self, qp: &mut Qp, time: Time) {
        if qp.timer.is_some_and(|due| due <= time) {
            return;
        }
        if let Some(old) = qp.timer.replace(time) {
            self.host.timers.remove(&(old, Timer::Qp(qp.number)));
        }
        self.host.timers.insert((time, Timer::Qp(qp.number)));
    }

    pub(super) fn qp_timer(&mut self, qp: &mut Qp) {
        qp.timer = None;
        match qp.state {
            QpState::Err => self.keep_flushing(qp),
            QpState::Rts => self.requester_timer(qp),
            _ => {}
        }
    }
}
