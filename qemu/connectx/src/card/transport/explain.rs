// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Why a packet was dropped. The receiver works it out, and the sender writes it to the log.

use std::borrow::Cow;
use std::collections::HashMap;

use connectx::ifc::{AddressPath, Qpc};
use connectx::Layout;
use ib_fabric::{pkeys_match, Fabric, Lid, Loss, Packet, Port, Transport, GSI_QKEY};

use super::path::pkey;
use super::responses::Rejection;
use crate::card::blame::Owner;
use crate::card::cq::CqeSyndrome;
use crate::card::host::{Time, MILLISECOND};
use crate::card::qp::{Qp, QpState, ServiceType};
use crate::card::Card;

/// The same line is logged at most once in this time.
const QUIET: Time = 10_000 * MILLISECOND;
/// How many lines may be logged in that time, and how many destinations are remembered.
const MOST: usize = 4096;

#[derive(Default)]
pub struct Drops {
    /// What the responder has found wrong with the packet in hand.
    cause: Option<&'static str>,
    /// The last loss of a packet for each LID and QP, and its time.
    latest: HashMap<(Lid, u32), (Loss, Time)>,
    logged: HashMap<String, Time>,
}

impl Drops {
    /// A multicast packet that the card loops back may have left one.
    pub(super) fn forget_cause(&mut self) {
        self.cause = None;
    }

    pub(super) fn lacks_receive(&mut self) {
        self.cause = Some("no receive is posted");
    }

    /// For UC, which has no NAK to give the reason with.
    pub(super) fn rejects(&mut self, rejection: Rejection) {
        if let Rejection::Invalid(reason) | Rejection::Access(reason) = rejection {
            self.cause = Some(reason);
        }
    }

    /// What last became of a packet for the peer of a connected QP, if it was lost of late.
    pub(super) fn latest_of(&self, qp: &Qp, since: Time) -> Option<&Loss> {
        let peer = (
            qp.path().get(AddressPath::RLID),
            qp.context.get(Qpc::REMOTE_QPN),
        );
        let (loss, time) = self.latest.get(&peer)?;
        (*time >= since).then_some(loss)
    }

    fn is_news(&mut self, line: &str, now: Time) -> bool {
        if self.logged.len() == MOST {
            self.logged.retain(|_, time| now < *time + QUIET);
        }
        let is_quiet = self.logged.get(line).is_some_and(|time| now < time + QUIET);
        let is_news = !is_quiet && self.logged.len() < MOST;
        if is_news {
            self.logged.insert(line.into(), now);
        }
        is_news
    }
}

/// As the verbs call it.
fn name(state: QpState) -> String {
    match state {
        QpState::Rst => "RESET".into(),
        _ => format!("{state:?}").to_uppercase(),
    }
}

/// Why a QP does not even look at a packet, if the reason is of use to anybody.
fn mismatch(port: &Port, qp: &Qp, packet: &Packet) -> Option<String> {
    let (theirs, is_gsi) = (packet.bth.pkey, qp.service == ServiceType::Qp1);
    let ours = match port.matching_pkey(theirs) {
        Some(index) if is_gsi => port.pkeys[index],
        _ => pkey(port, &qp.path()),
    };
    let qkey = if is_gsi {
        GSI_QKEY
    } else {
        qp.context.get(Qpc::Q_KEY)
    };
    let (transport, peer) = (
        packet.bth.opcode.transport,
        qp.path().get(AddressPath::RLID),
    );
    let is_datagram = qp.service.is_datagram();
    Some(if !qp.can_receive() {
        format!("the QP is not ready to receive, but in {}", name(qp.state))
    } else if is_datagram != (transport == Transport::Ud)
        || (qp.service == ServiceType::Uc) != (transport == Transport::Uc)
    {
        format!("it is {transport:?}, and the QP is {:?}", qp.service)
    } else if !pkeys_match(theirs, ours) {
        format!("its P_Key {theirs:#06x} does not match the QP's {ours:#06x}")
    } else if is_datagram && packet.deth.qkey != qkey {
        format!(
            "its Q_Key {:#x} is not the QP's {qkey:#x}",
            packet.deth.qkey
        )
    } else if is_datagram && packet.payload.len() as u64 > qp.mtu() {
        "it exceeds the QP's MTU".into()
    } else if !is_datagram && packet.lrh.slid != peer {
        format!(
            "it comes from LID {}, and the QP is connected to LID {peer}",
            packet.lrh.slid
        )
    } else {
        return None;
    })
}

impl Card {
    /// Tells the sender of a request why no QP has taken it, or why one has turned it away.
    pub(super) fn explain_arrival(&mut self, fabric: &mut Fabric, packet: &Packet, is_taken: bool) {
        let cause = self.host.drops.cause;
        let is_request = !packet.bth.opcode.operation.is_response();
        if is_taken && cause.is_none() || !is_request || packet.is_multicast() {
            return;
        }
        let number = packet.bth.dest_qp;
        let special = self.objects.special_qps.get(number as usize).copied();
        let qp = special
            .unwrap_or(Some(number))
            .and_then(|number| self.objects.qps.get(number));
        let port = fabric.port(self.node);
        let why: Option<Cow<'static, str>> = match (cause, qp) {
            (Some(cause), _) => Some(cause.into()),
            _ if !self.is_working() => Some("that card has stopped".into()),
            _ if packet.grh.is_some() && !self.is_addressed(fabric, packet) => {
                Some("its DGID is not a GID of that port".into())
            }
            (_, Some(qp)) => mismatch(port, qp, packet).map(Cow::from),
            (_, None) if self.objects.dcts.get(number).is_some() => {
                Some("the DCT is closing, or has refused this connection".into())
            }
            (_, None) => Some("there is no such QP".into()),
        };
        if let Some(why) = why {
            let is_early = qp.is_some_and(|qp| qp.state == QpState::Init);
            fabric.refuse(self.node, packet, why, is_early);
        }
    }

    /// Logs what has become of the card's own packets.
    pub(in crate::card) fn hear_of_losses(&mut self, fabric: &mut Fabric) {
        while let Some(loss) = fabric.next_loss(self.node) {
            let Loss {
                dlid, dest_qp, why, ..
            } = &loss;
            let place = match self.profile.caps.is_ethernet() {
                true => String::new(),
                false => format!(" at LID {dlid}"),
            };
            self.explain(format!(
                "a packet for QP {dest_qp:#x}{place} is dropped: {why}"
            ));
            let latest = &mut self.host.drops.latest;
            if latest.len() == MOST {
                latest.clear();
            }
            latest.insert((loss.dlid, loss.dest_qp), (loss, self.host.now));
        }
    }

    /// A doorbell has been rung. Nothing else would tell a process why its send never completes.
    pub(super) fn explain_early_send(&mut self, qp: &Qp) {
        let is_early = matches!(qp.state, QpState::Rst | QpState::Init | QpState::Rtr);
        if is_early && qp.owner() == Owner::Process {
            let (number, state) = (qp.number, name(qp.state));
            self.explain(format!(
                "a send on QP {number:#x} does not start: the QP is not ready to send, but in {state}"
            ));
        }
    }

    /// What to add to the reason for a failed send.
    pub(super) fn last_drop(&self, qp: &Qp, syndrome: CqeSyndrome) -> String {
        let loss = self.host.drops.latest_of(qp, qp.requester.patience.attempt);
        let loss = loss.filter(|_| matches!(syndrome, CqeSyndrome::TransportRetryExc));
        loss.map_or(String::new(), |loss| {
            format!("; its last packet was dropped: {}", loss.why)
        })
    }

    fn explain(&mut self, line: String) {
        if self.host.drops.is_news(&line, self.host.now) {
            self.host.note(line);
        }
    }
}
