// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The connections of the DC transport. How a card makes them is not public, so this is our own way.
//!
//! A DCI has one connection at a time, and opens the next when the last has nothing in flight. Its
//! PSNs run on. Every packet names the connection and its first PSN, so whichever reaches the DCT
//! first opens it there. From then on it is an RC connection to a DCR, which the DCT keeps until
//! the same DCI connects again.

use connectx::ifc::{AddressPath, Dctc, Qpc, QueryQCounterOut as Counter};
use connectx::Layout;
use ib_fabric::{pkeys_match, Dceth, Fabric, Packet};

use super::path::{pkey, Av, MIGRATED};
use super::responses::Rejection;
use super::HALF_OF_PSNS;
use crate::card::dct::path_of;
use crate::card::formats::BaseAv;
use crate::card::qp::{DcConnection, Qp, QpState, RqType, ServiceType};
use crate::card::{Caps, Card, MASK_24};

fn access_key(av: &Av) -> u64 {
    u64::from(av.base.get(BaseAv::Q_KEY)) << 32 | u64::from(av.base.get(BaseAv::DC_KEY_LOW))
}

/// Whether the DCI's present connection leads where the AV does.
pub fn is_connected_to(qp: &Qp, av: &Av) -> bool {
    qp.dc.is_some_and(|connection| {
        connection.dct == av.base.get(BaseAv::DQP_DCT)
            && connection.header.access_key == access_key(av)
            && qp.path() == av.path(qp)
    })
}

impl Card {
    pub(super) fn connect_dci(&mut self, qp: &mut Qp, av: &Av) {
        self.dc_connections = self.dc_connections.wrapping_add(1);
        let dct = av.base.get(BaseAv::DQP_DCT);
        qp.context.set(Qpc::PRIMARY_ADDRESS_PATH, av.path(qp));
        qp.context.set(Qpc::REMOTE_QPN, dct);
        let header = Dceth {
            access_key: access_key(av),
            dci: qp.number,
            connection: self.dc_connections,
            first_psn: qp.requester.unassigned as u32 & MASK_24,
        };
        qp.dc = Some(DcConnection { dct, header });
    }

    /// The DCR for a request. The first request of a connection makes it.
    pub(super) fn dcr_for(&mut self, fabric: &mut Fabric, packet: &Packet) -> Option<u32> {
        let sgid = packet.eth.and(packet.grh).map(|grh| grh.sgid);
        let (number, initiator) = (
            packet.bth.dest_qp,
            (packet.lrh.slid, sgid, packet.dceth.dci),
        );
        let dct = self.objects.dcts.get(number)?;
        let (context, last) = (dct.context, dct.dcrs.get(&initiator).copied());
        if let Some(known) = last.and_then(|dcr| self.objects.dcrs.get(dcr)?.dc) {
            // The DCR ignores a straggler from an earlier connection.
            let lag = known
                .header
                .connection
                .wrapping_sub(packet.dceth.connection);
            if lag < HALF_OF_PSNS {
                return last;
            }
        }
        if context.get(Dctc::STATE) != Dctc::ACTIVE {
            return None;
        }
        if !pkeys_match(
            packet.bth.pkey,
            pkey(fabric.port(self.node), &path_of(&context)),
        ) {
            fabric.reject_pkey(self.node, packet);
            return None;
        }

        let dcr = self.new_dcr(fabric, &context, packet);
        let make = |number| Box::new(Qp { number, ..dcr });
        let dcr = self.objects.dcrs.insert(usize::MAX, make).ok()?;
        self.objects
            .dcts
            .get_mut(number)?
            .dcrs
            .insert(initiator, dcr);
        if let Some(last) = last {
            self.close_dcr(last);
        }
        if packet.dceth.access_key == context.get(Dctc::DC_ACCESS_KEY) {
            self.with_qp(dcr, |card, dcr| card.count(dcr, Counter::RX_DCT_CONNECT));
        } else {
            let field = Dctc::DC_ACCESS_KEY_VIOLATION_COUNT;
            let context = &mut self.objects.dcts.get_mut(number)?.context;
            context.set(field, context.get(field).saturating_add(1));
            self.with_qp(dcr, |card, dcr| {
                let rejection = Rejection::Access("the DC access key is wrong");
                card.reject(fabric, dcr, packet.dceth.first_psn, rejection);
            });
        }
        Some(dcr)
    }

    fn new_dcr(&self, fabric: &Fabric, dct: &Dctc, packet: &Packet) -> Qp {
        let path = path_of(dct)
            .with(AddressPath::RLID, packet.lrh.slid)
            .with(
                AddressPath::MLID,
                fabric.port(self.node).path_bits(packet.lrh.dlid),
            )
            .with(AddressPath::SL, packet.lrh.sl)
            .with(AddressPath::RMAC, packet.eth.map_or([0; 6], |eth| eth.smac))
            .with(
                AddressPath::UDP_SPORT,
                packet.eth.map_or(0, |eth| eth.udp_sport),
            )
            .with(AddressPath::GRH, packet.grh.is_some())
            .with(AddressPath::RGID_RIP, packet.grh.unwrap_or_default().sgid);
        let caps = &self.firmware.caps;
        let context = Qpc::ZERO
            .with(Qpc::PRIMARY_ADDRESS_PATH, path)
            .with(Qpc::PM_STATE, MIGRATED)
            .with(Qpc::REMOTE_QPN, packet.dceth.dci)
            .with(Qpc::LOG_MSG_MAX, caps.get(Caps::LOG_MAX_MSG))
            .with(Qpc::LOG_RRA_MAX, caps.get(Caps::LOG_MAX_RA_RES_DC))
            .with(Qpc::PD, dct.get(Dctc::PD))
            .with(Qpc::CQN_RCV, dct.get(Dctc::CQN))
            .with(Qpc::USER_INDEX, dct.get(Dctc::USER_INDEX))
            .with(Qpc::COUNTER_SET_ID, dct.get(Dctc::COUNTER_SET_ID))
            .with(Qpc::MTU, dct.get(Dctc::MTU))
            .with(Qpc::MIN_RNR_NAK, dct.get(Dctc::MIN_RNR_NAK))
            .with(Qpc::CS_RES, dct.get(Dctc::CS_RES))
            .with(Qpc::ATOMIC_MODE, dct.get(Dctc::ATOMIC_MODE))
            .with(Qpc::RRE, dct.get(Dctc::RRE))
            .with(Qpc::RWE, dct.get(Dctc::RWE))
            .with(Qpc::RAE, dct.get(Dctc::RAE));
        let mut dcr = Qp::new(
            ServiceType::Dcr,
            context,
            RqType::Srq(dct.get(Dctc::SRQN_XRQN)),
        );
        dcr.state = QpState::Rtr;
        dcr.responder.is_established = true;
        dcr.responder.expected_psn = packet.dceth.first_psn;
        dcr.dc = Some(DcConnection {
            dct: packet.bth.dest_qp,
            header: packet.dceth,
        });
        dcr
    }
}
