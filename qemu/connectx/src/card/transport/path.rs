// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The path of a connected QP: the headers that it gives, the packets that it admits, migration.

use connectx::ifc::{AddressPath, Qpc};
use connectx::Layout;
use ib_fabric::{
    pkeys_match, Bth, Fabric, Flow, Grh, Lrh, Opcode, Operation, Packet, Port, Transport,
};

use crate::card::eq::EventType;
use crate::card::formats::{BaseAv, GrhAv};
use crate::card::qp::{Qp, ServiceType};
use crate::card::{Card, MASK_24};

// The states of path migration.
pub const ARMED: u8 = 0;
pub const REARM: u8 = 1;
pub const MIGRATED: u8 = 3;

fn transport(service: ServiceType) -> Transport {
    match service {
        ServiceType::Rc => Transport::Rc,
        ServiceType::Xrc => Transport::Xrc,
        ServiceType::Dci | ServiceType::Dcr => Transport::Dc,
        ServiceType::Uc => Transport::Uc,
        _ => Transport::Ud,
    }
}

/// The P_Key at the path's index, which was checked when the path was set.
pub fn pkey(port: &Port, path: &AddressPath) -> u16 {
    port.pkeys[usize::from(path.get(AddressPath::PKEY_INDEX))]
}

/// The megabits a second of each code for a static rate. Code 0 sets no limit.
fn static_rate(code: u8) -> Option<u32> {
    const GIGABITS: [f32; 15] = [
        56.0, 25.0, 100.0, 200.0, 50.0, 400.0, 2.5, 10.0, 30.0, 5.0, 20.0, 40.0, 60.0, 80.0, 120.0,
    ];
    Some((1000.0 * GIGABITS.get(usize::from(code).checked_sub(1)?)?) as u32)
}

/// What the fabric knows a QP's packets by.
pub fn flow(qp: &Qp) -> Flow {
    match qp.service.is_connected() {
        true => Flow::Connection {
            dlid: qp.path().get(AddressPath::RLID),
            dest_qp: qp.context.get(Qpc::REMOTE_QPN),
        },
        false => Flow::Datagrams { src_qp: qp.number },
    }
}

/// The address vector of a UD or DC send.
#[derive(Clone, Copy, PartialEq)]
pub struct Av {
    pub base: BaseAv,
    pub grh: GrhAv,
}

impl Av {
    /// The QP's path, with all that the AV says in its place.
    pub fn path(&self, qp: &Qp) -> AddressPath {
        match self.grh.get(GrhAv::RMAC) {
            [0, 0, 0, 0, 0, 0] => self.ib_path(qp),
            _ => self.roce_path(qp),
        }
    }

    fn ib_path(&self, qp: &Qp) -> AddressPath {
        let Self { base, grh } = self;
        qp.path()
            .with(AddressPath::RLID, base.get(BaseAv::RLID))
            .with(AddressPath::MLID, base.get(BaseAv::MLID))
            .with(AddressPath::SL, base.get(BaseAv::SL))
            .with(AddressPath::STAT_RATE, base.get(BaseAv::STAT_RATE))
            .with(AddressPath::GRH, grh.get(GrhAv::GRH))
            .with(AddressPath::SRC_ADDR_INDEX, grh.get(GrhAv::SRC_ADDR_INDEX))
            .with(AddressPath::TCLASS, grh.get(GrhAv::TCLASS))
            .with(AddressPath::FLOW_LABEL, grh.get(GrhAv::FLOW_LABEL))
            .with(AddressPath::HOP_LIMIT, grh.get(GrhAv::HOP_LIMIT))
            .with(AddressPath::RGID_RIP, grh.get(GrhAv::RGID))
    }

    /// The same under RoCE, where the LID's place has the UDP port, and the SL's the priority.
    fn roce_path(&self, qp: &Qp) -> AddressPath {
        let Self { base, grh } = self;
        self.ib_path(qp)
            .with(AddressPath::RLID, 0)
            .with(AddressPath::UDP_SPORT, base.get(BaseAv::RLID))
            .with(AddressPath::ETH_PRIO, base.get(BaseAv::SL) >> 1)
            .with(AddressPath::DSCP, grh.get(GrhAv::TCLASS) >> 2)
            .with(AddressPath::RMAC, grh.get(GrhAv::RMAC))
    }
}

fn ib_packet_along(port: &Port, path: &AddressPath) -> Packet {
    let grh = path.get(AddressPath::GRH).then(|| Grh {
        traffic_class: path.get(AddressPath::TCLASS),
        flow_label: path.get(AddressPath::FLOW_LABEL),
        hop_limit: path.get(AddressPath::HOP_LIMIT),
        sgid: port
            .gid(path.get(AddressPath::SRC_ADDR_INDEX).into())
            .unwrap_or_default(),
        dgid: path.get(AddressPath::RGID_RIP),
    });
    let lrh = Lrh {
        vl: 0,
        sl: path.get(AddressPath::SL),
        dlid: path.get(AddressPath::RLID),
        slid: port.source_lid(path.get(AddressPath::MLID)),
    };
    let bth = Bth {
        pkey: pkey(port, path),
        migrated: true,
        ..Bth::default()
    };
    Packet {
        lrh,
        grh,
        bth,
        static_rate: static_rate(path.get(AddressPath::STAT_RATE)),
        ..Packet::default()
    }
}

impl Card {
    /// An empty packet that is addressed along a path.
    pub(super) fn packet_along(&self, fabric: &Fabric, path: &AddressPath) -> Packet {
        match self.profile.caps.is_ethernet() {
            true => self.roce_packet_along(path),
            false => ib_packet_along(fabric.port(self.node), path),
        }
    }

    /// An ACK to the QP's peer, or the start of any other packet.
    pub(super) fn packet_to_peer(&self, fabric: &Fabric, qp: &Qp, psn: u32) -> Packet {
        let mut packet = self.packet_along(fabric, &qp.path());
        packet.bth.opcode = Opcode::new(transport(qp.service), Operation::Acknowledge);
        packet.bth.migrated = qp.context.get(Qpc::PM_STATE) == MIGRATED;
        packet.bth.dest_qp = qp.context.get(Qpc::REMOTE_QPN);
        packet.bth.psn = psn & MASK_24;
        packet.dceth = qp
            .dc
            .map(|connection| connection.header)
            .unwrap_or_default();
        packet
    }

    /// Whether a connected QP admits a packet. It follows its peer to the alternate path.
    pub(super) fn is_from_peer(
        &mut self,
        fabric: &mut Fabric,
        qp: &mut Qp,
        packet: &Packet,
    ) -> bool {
        if !qp.can_receive()
            || !qp.service.is_connected()
            || packet.bth.opcode.transport != transport(qp.service)
            || packet.dceth
                != qp
                    .dc
                    .map(|connection| connection.header)
                    .unwrap_or_default()
        {
            return false;
        }
        let state = qp.context.get(Qpc::PM_STATE);
        if state == ARMED && packet.bth.migrated {
            let alternate = qp.context.get(Qpc::SECONDARY_ADDRESS_PATH);
            let Lrh { slid, dlid, .. } = self.packet_along(fabric, &alternate).lrh;
            if (packet.lrh.slid, packet.lrh.dlid) != (dlid, slid) {
                self.raise_for(qp.number, EventType::PathMigFailed);
                return false;
            }
            self.migrate(qp);
        }
        let path = qp.path();
        if !pkeys_match(packet.bth.pkey, pkey(fabric.port(self.node), &path)) {
            fabric.reject_pkey(self.node, packet);
            return false;
        }
        let is_peer = match packet.eth.and(packet.grh) {
            Some(grh) => grh.sgid == path.get(AddressPath::RGID_RIP),
            None => packet.lrh.slid == path.get(AddressPath::RLID),
        };
        if is_peer && state == REARM && !packet.bth.migrated {
            qp.context.set(Qpc::PM_STATE, ARMED);
        }
        is_peer
    }

    pub(in crate::card) fn migrate(&mut self, qp: &mut Qp) {
        qp.context.set(
            Qpc::PRIMARY_ADDRESS_PATH,
            qp.context.get(Qpc::SECONDARY_ADDRESS_PATH),
        );
        qp.context.set(Qpc::PM_STATE, MIGRATED);
        qp.requester.retries = 0;
        self.raise_for(qp.number, EventType::PathMig);
    }
}
