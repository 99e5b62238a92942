// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Directed routes, by which the SM reaches nodes that have no LID yet.
//!
//! The hop pointer counts up along the initial path, stands one past the hop count at the
//! responder, and counts down along the return path. Either end may be extended by a stretch that
//! is routed by LID.

use super::{at, smp_packet, Fields, Mad};
use crate::{Fabric, Lid, PortId, PERMISSIVE_LID};

/// The direction bit, in the first byte of the status.
pub(super) const DIRECTION: u8 = 0x80;

const HOP_POINTER: usize = 6;
const HOP_COUNT: usize = 7;
const DR_SLID: usize = 32;
const DR_DLID: usize = 34;
const INITIAL_PATH: usize = 128;
const RETURN_PATH: usize = 192;
const MAX_HOP_COUNT: u8 = 63;

/// Adds the way back to the sender of `request` to the details of trap 256.
pub(super) fn describe_return(request: &Mad, details: &mut [u8]) {
    const ROOM: u8 = 30;
    const DIRECTED: u8 = 0x80;
    const TRUNCATED: u8 = 0x40;
    let count = request[HOP_COUNT].min(MAX_HOP_COUNT);
    details.put(4, &request[DR_SLID..][..2]);
    details[23] = DIRECTED
        | if count < ROOM {
            count
        } else {
            TRUNCATED | (ROOM - 1)
        };
    details.put(24, &request[RETURN_PATH..][..ROOM.into()]);
}

impl Fabric {
    /// Forwards or answers a MAD that came in by `entry`, from the port with LID `sender`.
    pub(super) fn route_directed(&mut self, entry: PortId, sender: Lid, mut mad: Mad) {
        let (pointer, count) = (mad[HOP_POINTER], mad[HOP_COUNT]);
        let forwards = self.node(entry.node).is_switch();
        if count > MAX_HOP_COUNT || pointer > count + 1 {
            return;
        }
        if mad[at::STATUS] & DIRECTION != 0 {
            if forwards {
                self.step_back(entry, mad);
            }
            return;
        }
        if pointer > count {
            if let Some(reply) = self.answer(entry, &mad, Some(sender)) {
                self.leave_by_lid(entry, sender, &reply);
            }
            return;
        }

        if pointer > 0 {
            mad[RETURN_PATH + usize::from(pointer)] = entry.number;
        }
        mad[HOP_POINTER] = pointer + 1;
        let destination = mad.be16(DR_DLID);
        if pointer == count && destination == PERMISSIVE_LID {
            if let Some(reply) = self.answer(entry, &mad, Some(sender)) {
                self.step_back(entry, reply);
            }
        } else if forwards && pointer == count {
            self.leave_by_lid(entry, destination, &mad);
        } else if forwards {
            self.leave_by_port(entry, mad[INITIAL_PATH + usize::from(pointer) + 1], &mad);
        }
    }

    fn step_back(&mut self, entry: PortId, mut mad: Mad) {
        let Some(pointer) = mad[HOP_POINTER].checked_sub(1) else {
            return;
        };
        mad[HOP_POINTER] = pointer;
        match pointer {
            0 => self.leave_by_lid(entry, mad.be16(DR_SLID), &mad),
            _ => self.leave_by_port(entry, mad[RETURN_PATH + usize::from(pointer)], &mad),
        }
    }

    fn leave_by_port(&mut self, entry: PortId, exit: u8, mad: &Mad) {
        if exit != 0 {
            self.outbox.push_back((
                entry.node.port(exit),
                smp_packet(PERMISSIVE_LID, PERMISSIVE_LID, mad),
            ));
        }
    }

    fn leave_by_lid(&mut self, entry: PortId, dlid: Lid, mad: &Mad) {
        if dlid != PERMISSIVE_LID {
            self.post(entry.node, smp_packet(self.port(entry.node).lid, dlid, mad));
        }
    }
}
