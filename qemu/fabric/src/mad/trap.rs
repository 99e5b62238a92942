// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Traps: what a node tells the subnet manager unasked.
//!
//! Each is sent once. The manager's periodic sweep finds what a lost one would have told it.

use super::{at, class, method, smp_packet, Fields, MAD_SIZE};
use crate::{Fabric, NodeId};

const NOTICE: u16 = 0x0002;
const GENERIC_URGENT: u8 = 0x81;
const GENERIC_INFORMATIONAL: u8 = 0x84;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Trap {
    /// Trap 128: a link of this switch has come or gone.
    LinkState,
    /// Trap 144.
    CapabilityMask,
    /// Trap 144, with the flags that name the node description.
    Description,
}

impl Fabric {
    pub(crate) fn raise(&mut self, node: NodeId, trap: Trap) {
        let port = self.port(node);
        if port.sm_lid == 0 {
            return;
        }
        let lid = port.lid.to_be_bytes();
        let mut mad = [0; MAD_SIZE];
        mad.put(at::BASE_VERSION, [1, class::SUBNET, 1, method::TRAP]);
        mad.put(at::TRANSACTION, (self.traps_sent + 1).to_be_bytes());
        mad.put(at::ATTRIBUTE, NOTICE.to_be_bytes());
        mad.put(at::MKEY, port.settings.mkey.to_be_bytes());

        let notice = &mut mad[at::DATA..];
        let producer = self.node_type(node);
        notice.put(6, lid);
        if trap == Trap::LinkState {
            notice.put(0, [GENERIC_URGENT, 0, 0, producer, 0, 128]);
            notice.put(10, lid);
        } else {
            let described = u8::from(trap == Trap::Description);
            notice.put(0, [GENERIC_INFORMATIONAL, 0, 0, producer, 0, 144]);
            notice.put(12, lid);
            notice[15] = described;
            notice.put(16, port.capability_mask.to_be_bytes());
            notice[21] = described;
        }
        self.post(node, smp_packet(port.lid, port.sm_lid, &mad));
        self.traps_sent += 1;
    }
}
