// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The performance management agent (PMA) of every node.

use super::{Fields, MadRequest, MadStatus, RESPONSE_TIME};
use crate::{Counters, Fabric, Port};

const CLASS_PORT_INFO: u16 = 0x0001;
const PORT_COUNTERS: u16 = 0x0012;
const PORT_COUNTERS_EXTENDED: u16 = 0x001d;

const EXTENDED_WIDTH_SUPPORTED: u16 = 1 << 9;
const TRANSMIT_WAIT_SUPPORTED: u16 = 1 << 12;
const PORT_SELECT: usize = 1;
const COUNTER_SELECT: usize = 2;
/// Bits 16 and up of the selection, in PortCounters alone.
const COUNTER_SELECT_2: usize = 18;

/// For each of the two attributes, by bit of CounterSelect, the total at the last reset.
pub(crate) type CounterBases = [[u64; 17]; 2];

/// A counter's bit in CounterSelect, its offset, its size, and the total behind it.
type Counter = (usize, usize, usize, fn(&Counters) -> u64);

const BASIC: &[Counter] = &[
    (2, 7, 1, |totals| totals.link_downed),
    (3, 8, 2, |totals| totals.receive_errors),
    (5, 12, 2, |totals| totals.relay_errors),
    (6, 14, 2, |totals| totals.transmit_discards),
    (7, 16, 1, |totals| totals.transmit_constraint_errors),
    (8, 17, 1, |totals| totals.receive_constraint_errors),
    (11, 22, 2, |totals| totals.management_drops),
    (12, 24, 4, |totals| totals.transmitted.words()),
    (13, 28, 4, |totals| totals.received.words()),
    (14, 32, 4, |totals| totals.transmitted.packets()),
    (15, 36, 4, |totals| totals.received.packets()),
    (16, 40, 4, |totals| totals.transmit_wait),
];

const EXTENDED: &[Counter] = &[
    (0, 8, 8, |totals| totals.transmitted.words()),
    (1, 16, 8, |totals| totals.received.words()),
    (2, 24, 8, |totals| totals.transmitted.packets()),
    (3, 32, 8, |totals| totals.received.packets()),
    (4, 40, 8, |totals| totals.transmitted.unicast_packets),
    (5, 48, 8, |totals| totals.received.unicast_packets),
    (6, 56, 8, |totals| totals.transmitted.multicast_packets),
    (7, 64, 8, |totals| totals.received.multicast_packets),
];

/// Writes each counter's growth since its reset. A counter stops at its largest value.
fn report(counters: &[Counter], totals: &Counters, bases: &[u64; 17], out: &mut [u8]) {
    for &(bit, offset, size, total) in counters {
        let value = (total(totals) - bases[bit]).min(u64::MAX >> (64 - 8 * size));
        out.put(offset, &value.to_be_bytes()[8 - size..]);
    }
}

impl Port {
    /// The PortCounters attribute from its first counter on, which is also the layout of the
    /// InfiniBand group of the PPCNT register.
    pub fn port_counters(&self) -> [u8; 40] {
        let mut attribute = [0; 44];
        report(
            BASIC,
            &self.counters,
            &self.counter_bases[0],
            &mut attribute,
        );
        std::array::from_fn(|index| attribute[4 + index])
    }
}

impl Fabric {
    /// `data` holds the request's attribute on entry, and the reply's on return.
    pub(super) fn pma_attribute(
        &mut self,
        request: &MadRequest<'_>,
        data: &mut [u8],
    ) -> Result<(), MadStatus> {
        let (number, selected) = (data[PORT_SELECT], data.be16(COUNTER_SELECT));
        let selection = u32::from(data[COUNTER_SELECT_2]) << 16 | u32::from(selected);
        data.fill(0);
        let (counters, index) = match request.attribute {
            CLASS_PORT_INFO => {
                data.put(0, [1, 1]);
                data.put(
                    2,
                    (EXTENDED_WIDTH_SUPPORTED | TRANSMIT_WAIT_SUPPORTED).to_be_bytes(),
                );
                data[7] = RESPONSE_TIME;
                return request.read_only();
            }
            PORT_COUNTERS => (BASIC, 0),
            PORT_COUNTERS_EXTENDED => (EXTENDED, 1),
            _ => return Err(MadStatus::Attribute),
        };
        let id = self.named_port(request, number)?;
        let port = self.port_at(id)?;
        let bases = &mut port.counter_bases[index];
        for &(bit, _, _, total) in counters {
            if request.set.is_some() && selection >> bit & 1 != 0 {
                bases[bit] = total(&port.counters);
            }
        }
        data[PORT_SELECT] = number;
        data.put(COUNTER_SELECT, selected.to_be_bytes());
        report(counters, &port.counters, bases, data);
        Ok(())
    }
}
