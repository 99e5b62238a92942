// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Bad cables.

use crate::{CableError, Fabric, Packet, PortId};

/// The share of packets, in each direction, that a cable loses or damages.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Noise {
    pub drop_percent: u8,
    pub corrupt_percent: u8,
}

impl Fabric {
    /// Makes the cable in `port` bad, or good again. The same traffic meets the same fate each run.
    pub fn set_noise(&mut self, port: PortId, noise: Noise) -> Result<(), CableError> {
        let peer = self.cable_port(port)?.peer;
        for end in [Some(port), peer].into_iter().flatten() {
            self.cable_port(end)?.noise = noise;
        }
        Ok(())
    }

    /// Whether a packet gets from the first end to the second whole. Both ends count one that does not.
    pub(crate) fn survives(&mut self, noise: Noise, ends: [PortId; 2], packet: &Packet) -> bool {
        if noise == Noise::default() {
            return true;
        }
        let dropped = self.chance.u8(..100) < noise.drop_percent;
        let rejected = !dropped && self.chance.u8(..100) < noise.corrupt_percent && {
            let mut bytes = packet.encode();
            let bit = self.chance.usize(..8 * bytes.len());
            bytes[bit / 8] ^= 1 << (bit % 8);
            Packet::decode(&bytes).is_err()
        };
        for (end, receives) in ends.into_iter().zip([false, true]) {
            if let Ok(port) = self.cable_port(end) {
                port.counters.cable_drops += u64::from(dropped);
                port.counters.missed += u64::from(dropped && receives);
                port.counters.cable_crc_errors += u64::from(rejected);
                port.counters.receive_errors += u64::from(rejected && receives);
            }
        }
        !dropped && !rejected
    }
}
