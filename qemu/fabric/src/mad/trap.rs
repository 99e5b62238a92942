// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Traps: what a node tells the SM unasked.
//!
//! Each is sent once. The SM's periodic sweep finds what a lost one would have told it.

use super::{at, class, method, smp_packet, Fields, Mad, MAD_SIZE};
use crate::{Fabric, Lid, NodeId, Packet, SECOND};

const NOTICE: u16 = 0x0002;
const GENERIC_URGENT: u8 = 0x81;
const GENERIC_SECURITY: u8 = 0x82;
const GENERIC_INFORMATIONAL: u8 = 0x84;
/// Where the details begin in a notice.
const DETAILS: usize = 10;

#[derive(Clone, Copy, Debug)]
pub(crate) enum Trap<'a> {
    /// A link of this switch has come or gone.
    LinkState,
    CapabilityMask,
    Description,
    /// The request, from that LID, had a wrong M_Key.
    BadMKey(Lid, &'a Mad),
    BadPkey(&'a Packet),
    BadQkey(&'a Packet),
    /// The partition filter on that port of a switch has stopped the packet.
    Filtered(u8, &'a Packet),
}

impl Trap<'_> {
    fn kind_and_number(self) -> (u8, u16) {
        match self {
            Self::LinkState => (GENERIC_URGENT, 128),
            Self::CapabilityMask | Self::Description => (GENERIC_INFORMATIONAL, 144),
            Self::BadMKey(..) => (GENERIC_SECURITY, 256),
            Self::BadPkey(_) => (GENERIC_SECURITY, 257),
            Self::BadQkey(_) => (GENERIC_SECURITY, 258),
            Self::Filtered(..) => (GENERIC_SECURITY, 259),
        }
    }
}

/// Writes the LIDs of a packet, then `key`, then its QPs and GIDs.
fn describe_packet(packet: &Packet, key: &[u8], details: &mut [u8]) {
    details.put(2, packet.lrh.slid.to_be_bytes());
    details.put(4, packet.lrh.dlid.to_be_bytes());
    details.put(6, key);
    let rest = &mut details[6 + key.len()..];
    let source = u32::from(packet.lrh.sl) << 28 | packet.deth.src_qp;
    rest.put(0, source.to_be_bytes());
    rest.put(4, packet.bth.dest_qp.to_be_bytes());
    if let Some(grh) = packet.grh {
        rest.put(8, [grh.sgid, grh.dgid].as_flattened());
    }
}

impl Fabric {
    pub(crate) fn raise(&mut self, node: NodeId, trap: Trap<'_>) {
        let (kind, number) = trap.kind_and_number();
        let (now, producer) = (self.host_time, self.node_type(node));
        let port = self.node_mut(node).end_port_mut();
        if port.sm_lid == 0 {
            return;
        }
        // Anybody can cause these, and must not be able to flood the SM.
        if kind == GENERIC_SECURITY {
            if now < port.settings.quiet_until {
                return;
            }
            port.settings.quiet_until = now + SECOND;
        }
        self.traps_sent += 1;
        let port = self.port(node);
        let lid = port.lid.to_be_bytes();
        let mut mad = [0; MAD_SIZE];
        mad.put(
            at::BASE_VERSION,
            [1, class::SUBN_LID_ROUTED, 1, method::TRAP],
        );
        mad.put(at::TID, self.traps_sent.to_be_bytes());
        mad.put(at::ATTR_ID, NOTICE.to_be_bytes());
        mad.put(at::M_KEY, port.settings.m_key.key.to_be_bytes());

        let notice = &mut mad[at::DATA..];
        notice.put(0, [kind, 0, 0, producer]);
        notice.put(4, [number.to_be_bytes(), lid].as_flattened());
        let details = &mut notice[DETAILS..];
        match trap {
            Trap::LinkState => details.put(0, lid),
            Trap::CapabilityMask | Trap::Description => {
                let described = u8::from(matches!(trap, Trap::Description));
                details.put(2, lid);
                details[5] = described;
                details.put(6, port.capability_mask.to_be_bytes());
                details[11] = described;
                details.put(12, port.capability_mask2().to_be_bytes());
            }
            Trap::BadMKey(sender, request) => {
                details.put(2, sender.to_be_bytes());
                details[6] = request[at::METHOD];
                details.put(8, &request[at::ATTR_ID..][..2]);
                details.put(10, &request[at::ATTR_MOD..][..4]);
                details.put(14, &request[at::M_KEY..][..8]);
                if request[at::MGMT_CLASS] == class::SUBN_DIRECTED_ROUTE {
                    super::directed::describe_return(request, details);
                }
            }
            Trap::BadPkey(packet) => {
                describe_packet(packet, &u32::from(packet.bth.pkey).to_be_bytes(), details)
            }
            Trap::BadQkey(packet) => {
                describe_packet(packet, &packet.deth.qkey.to_be_bytes(), details)
            }
            Trap::Filtered(number, packet) => {
                // One bit for each field that is valid, from the top.
                const UP_TO_THE_QPS: u16 = 0xfc00;
                const GIDS: u16 = 0x0300;
                let valid = UP_TO_THE_QPS | packet.grh.map_or(0, |_| GIDS);
                details.put(0, valid.to_be_bytes());
                describe_packet(packet, &packet.bth.pkey.to_be_bytes(), details);
                details.put(48, [lid[0], lid[1], number]);
            }
        }
        let mut packet = smp_packet(port.lid, port.sm_lid, &mad);
        packet.lrh.sl = port.sm_sl;
        self.post(node, packet);
    }
}
