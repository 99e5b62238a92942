// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Unreliable datagrams: UD, QP0, QP1 and multicast.

use connectx::ifc::Qpc;
use connectx::Layout;
use ib_fabric::{
    is_multicast, pkeys_match, Deth, Fabric, Opcode, Operation, Packet, Transport, DEFAULT_PKEY,
    GRH_SIZE, GSI_QKEY, MULTICAST_QP,
};

use super::offload;
use super::path::{packet_along, pkey};
use super::receive::cqe_of;
use super::wqe::{SendWqe, UdSend};
use crate::card::cq::CqeSyndrome;
use crate::card::formats::{BaseAv, Cqe, CtrlSeg, EthSeg};
use crate::card::qp::{Qp, ServiceType};
use crate::card::Card;

/// In a WQE, this bit of the Q_Key means the QP's own.
const OWN_Q_KEY: u32 = 1 << 31;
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
        const TOO_LONG: (CqeSyndrome, &str) =
            (CqeSyndrome::LocalLength, "the datagram exceeds the MTU");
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

        let mut packet = packet_along(fabric.port(self.node), &datagram.av.path(qp));
        let operation = if datagram.has_immediate {
            Operation::SendOnlyImmediate
        } else {
            Operation::SendOnly
        };
        packet.bth.opcode = Opcode::new(Transport::Ud, operation);
        packet.bth.dest_qp = datagram.av.base.get(BaseAv::DQP_DCT);
        packet.bth.solicited = wqe.ctrl.get(CtrlSeg::SOLICITED);
        packet.immediate = wqe.ctrl.get(CtrlSeg::IMM);
        let qkey = Some(datagram.av.base.get(BaseAv::Q_KEY)).filter(|qkey| qkey & OWN_Q_KEY == 0);
        packet.deth = Deth {
            qkey: qkey.unwrap_or(qp.context.get(Qpc::Q_KEY)),
            src_qp: source_number(qp),
        };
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

        let options = &datagram.eth_seg;
        if !datagram.is_segmented {
            let (ip, transport) = (options.get(EthSeg::L3_CSUM), options.get(EthSeg::L4_CSUM));
            offload::insert_checksums(&mut data, ip, transport);
            self.emit_datagram(
                fabric,
                qp,
                Packet {
                    payload: data,
                    ..packet
                },
            );
            return Ok(());
        }
        let headers = usize::from(options.get(EthSeg::INLINE_HDR_SZ));
        let mss = usize::from(options.get(EthSeg::MSS));
        if (headers + mss).min(data.len()) as u64 > qp.mtu() {
            return Err(TOO_LONG);
        }
        let segments = offload::segment(&data, headers, mss);
        for payload in segments.ok_or((
            CqeSyndrome::LocalQpOp,
            "the inline headers are not IP and TCP",
        ))? {
            self.emit_datagram(
                fabric,
                qp,
                Packet {
                    payload,
                    ..packet.clone()
                },
            );
        }
        Ok(())
    }

    fn emit_datagram(&mut self, fabric: &mut Fabric, qp: &mut Qp, mut packet: Packet) {
        packet.bth.psn = qp.requester.next_datagram_psn();
        if is_multicast(packet.lrh.dlid) {
            self.receive_multicast(fabric, &packet, Some(qp));
        }
        self.emit(fabric, packet);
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
        let Some(wqe) = is_admitted.then(|| self.take_receive(qp, packet)).flatten() else {
            return false;
        };
        // Without a GRH, its place holds nothing that software may rely on.
        let grh = packet.grh_bytes().unwrap_or_else(|| {
            let mut noise = [0; GRH_SIZE];
            self.host.random.fill(&mut noise);
            noise
        });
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
        let mut cqe = cqe_of(packet, (GRH_SIZE + data.len()) as u64)
            .with(Cqe::RQPN, packet.deth.src_qp)
            .with(
                Cqe::ML_PATH,
                fabric.port(self.node).path_bits(packet.lrh.dlid),
            )
            .with(Cqe::GRH, packet.grh.is_some().into());
        if qp.context.get(Qpc::ULP_STATELESS_OFFLOAD_MODE) != 0 {
            let (ip, transport) = offload::verify_checksums(data);
            cqe = cqe.with(Cqe::L3_OK, ip).with(Cqe::L4_OK, transport);
        }
        self.complete_receive(qp, wqe, cqe, &[]);
        true
    }
}
