// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Unreliable datagrams: UD, QP0, QP1 and multicast.

use connectx::ifc::Qpc;
use connectx::Layout;
use ib_fabric::{
    pkeys_match, Deth, Fabric, Opcode, Operation, Packet, Transport, DEFAULT_PKEY, GRH_SIZE,
    GSI_QKEY, MULTICAST_QP,
};

use super::path::{pkey, Av};
use super::receive::cqe_of;
use super::wqe::{SendWqe, UdSend};
use crate::card::cq::CqeSyndrome;
use crate::card::formats::{BaseAv, Cqe, CtrlSeg};
use crate::card::net::{offload, Framing, Received};
use crate::card::qp::{Qp, QpState, ServiceType};
use crate::card::Card;

/// In a WQE, this bit of the Q_Key means the QP's own.
const OWN_Q_KEY: u32 = 1 << 31;
const TOO_LONG: (CqeSyndrome, &str) = (CqeSyndrome::LocalLength, "the datagram exceeds the MTU");
const LONGEST_SEGMENTED: u64 = 1 << 18;

fn source_number(qp: &Qp) -> u32 {
    match (qp.service.special_number(), qp.context.get(Qpc::DETH_SQPN)) {
        (Some(special), _) => special as u32,
        (None, 0) => qp.number,
        (None, chosen) => chosen,
    }
}

impl Card {
    /// Sends nothing if it meets a page fault.
    pub(super) fn send_datagram(
        &mut self,
        fabric: &mut Fabric,
        qp: &mut Qp,
        wqe: &SendWqe,
        datagram: &UdSend,
    ) -> Result<(), (CqeSyndrome, &'static str)> {
        let length = wqe.data.len();
        if length
            > if datagram.is_segmented {
                LONGEST_SEGMENTED
            } else {
                qp.mtu()
            }
        {
            return Err(TOO_LONG);
        }
        let gathered = self
            .gather_for(qp, wqe, 0, length)
            .map_err(|reason| (CqeSyndrome::LocalProt, reason))?;
        let Some(mut data) = gathered else {
            return Ok(());
        };

        let mut packet = self.datagram_to(fabric, qp, &datagram.av);
        if datagram.has_immediate {
            packet.bth.opcode.operation = Operation::SendOnlyImmediate;
        }
        packet.bth.solicited = wqe.ctrl.get(CtrlSeg::SOLICITED);
        packet.immediate = wqe.ctrl.get(CtrlSeg::IMM);
        if qp.service == ServiceType::Qp0 && self.profile.is_vf {
            self.host.violation("a VF cannot send on QP0");
            return Ok(());
        } else if qp.service == ServiceType::Qp0 {
            packet.bth.pkey = DEFAULT_PKEY;
        } else if packet.is_smp() {
            // Only QP0 can send on VL15.
            self.host.stats.dropped += 1;
            return Ok(());
        }

        if self.is_among_vfs && packet.deth.src_qp == 1 {
            super::vf::make_path_global(&mut data);
        }

        let frames = offload::frames(
            data,
            Framing::Ipoib,
            &datagram.eth_seg,
            datagram.is_segmented,
        )
        .ok_or((
            CqeSyndrome::LocalQpOp,
            "the inline headers are not IP and TCP",
        ))?;
        (self.emit_datagrams(fabric, qp, &packet, frames)).map_err(|_| TOO_LONG)
    }

    /// Sends the frames of an SQ as its TIS's QP.
    pub(in crate::card) fn send_as_underlay(
        &mut self,
        fabric: &mut Fabric,
        qp: &mut Qp,
        av: &Av,
        frames: Vec<Vec<u8>>,
    ) -> Result<(), &'static str> {
        if qp.state != QpState::Rts {
            self.host.stats.dropped += 1;
            return Ok(());
        }
        let packet = self.datagram_to(fabric, qp, av);
        self.emit_datagrams(fabric, qp, &packet, frames)
    }

    fn datagram_to(&self, fabric: &Fabric, qp: &Qp, av: &Av) -> Packet {
        let mut packet = self.packet_along(fabric, &av.path(qp));
        packet.bth.opcode = Opcode::new(Transport::Ud, Operation::SendOnly);
        packet.bth.dest_qp = av.base.get(BaseAv::DQP_DCT);
        let qkey = Some(av.base.get(BaseAv::Q_KEY)).filter(|qkey| qkey & OWN_Q_KEY == 0);
        packet.deth = Deth {
            qkey: qkey.unwrap_or(qp.context.get(Qpc::Q_KEY)),
            src_qp: source_number(qp),
        };
        packet
    }

    fn emit_datagrams(
        &mut self,
        fabric: &mut Fabric,
        qp: &mut Qp,
        headers: &Packet,
        payloads: Vec<Vec<u8>>,
    ) -> Result<(), &'static str> {
        if payloads.iter().any(|it| it.len() as u64 > qp.mtu()) {
            return Err(TOO_LONG.1);
        }
        for payload in payloads {
            let mut packet = Packet {
                payload,
                ..headers.clone()
            };
            packet.bth.psn = qp.requester.next_datagram_psn();
            if packet.is_multicast() {
                self.receive_multicast(fabric, &packet, Some(qp));
            }
            self.emit(fabric, packet);
        }
        Ok(())
    }

    /// Gives a packet to each attached QP. `sender` is the QP of this card that sent it, if any.
    pub(super) fn receive_multicast(
        &mut self,
        fabric: &mut Fabric,
        packet: &Packet,
        mut sender: Option<&mut Qp>,
    ) -> bool {
        let grh = packet.grh.filter(|_| packet.bth.dest_qp == MULTICAST_QP);
        let members = grh.and_then(|grh| self.objects.groups.get(&grh.dgid).cloned());
        let mut is_taken = false;
        for number in members.unwrap_or_default() {
            match sender.as_deref_mut().filter(|qp| qp.number == number) {
                Some(qp) if qp.context.get(Qpc::BLOCK_LB_MC) => {}
                Some(qp) => is_taken |= self.receive_datagram(fabric, qp, packet),
                None => self.with_qp(number, |card, qp| {
                    is_taken |= card.receive_datagram(fabric, qp, packet)
                }),
            }
        }
        is_taken
    }

    fn admits_keys(&self, fabric: &mut Fabric, qp: &Qp, packet: &Packet) -> bool {
        let port = fabric.port(self.node);
        let (is_member, qkey) = match qp.service {
            ServiceType::Qp0 => return packet.is_smp(),
            ServiceType::Qp1 => (port.matching_pkey(packet.bth.pkey).is_some(), GSI_QKEY),
            _ => (
                pkeys_match(packet.bth.pkey, pkey(port, &qp.path())),
                qp.context.get(Qpc::Q_KEY),
            ),
        };
        if !is_member {
            fabric.count_pkey_violation(self.node);
        } else if packet.deth.qkey != qkey {
            fabric.count_qkey_violation(self.node);
        }
        is_member && packet.deth.qkey == qkey
    }

    pub(super) fn receive_datagram(
        &mut self,
        fabric: &mut Fabric,
        qp: &mut Qp,
        packet: &Packet,
    ) -> bool {
        let data = &packet.payload[..];
        let is_admitted = qp.can_receive()
            && packet.bth.opcode.transport == Transport::Ud
            && data.len() as u64 <= qp.mtu()
            && self.admits_keys(fabric, qp, packet);
        if !is_admitted {
            return false;
        }
        // Without a GRH, its place holds nothing that software may rely on.
        let grh = packet.grh_bytes().unwrap_or_else(|| {
            let mut noise = [0; GRH_SIZE];
            self.host.random.fill(&mut noise);
            noise
        });
        let mut cqe = cqe_of(packet, (GRH_SIZE + data.len()) as u64)
            .with(Cqe::RQPN, packet.deth.src_qp)
            .with(
                Cqe::ML_PATH,
                fabric.port(self.node).path_bits(packet.lrh.dlid),
            )
            .with(Cqe::GRH, packet.grh.is_some().into());
        if qp.is_underlay() {
            return self.receive_frame(&Received {
                frame: data,
                is_multicast: packet.is_multicast(),
                underlay: Some((qp.number, grh, cqe)),
                own_domain: self.objects.sending_domain,
            });
        }
        let Some(wqe) = self.take_receive(qp, packet) else {
            return false;
        };
        let stored = self
            .fill(&wqe, GRH_SIZE as u64, data, false)
            .and_then(|()| self.fill(&wqe, 0, &grh, false));
        if let Err((syndrome, error)) = stored {
            self.fail_receive(qp, wqe, syndrome, error.reason());
            // A sender must not be able to stop the QP with a long datagram.
            if syndrome != CqeSyndrome::LocalLength {
                self.fail_qp(qp);
            }
            return true;
        }
        if qp.context.get(Qpc::ULP_STATELESS_OFFLOAD_MODE) != 0 {
            let (ip, transport) = offload::verify_checksums(data, Framing::Ipoib);
            cqe = cqe.with(Cqe::L3_OK, ip).with(Cqe::L4_OK, transport);
        }
        self.complete_receive(qp, wqe, cqe, &[]);
        true
    }
}
