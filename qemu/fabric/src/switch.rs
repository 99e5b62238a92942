// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A switch's forwarding tables.

use std::collections::BTreeMap;

use crate::{Lid, FIRST_MULTICAST_LID};

pub(crate) const LINEAR_CAPACITY: usize = FIRST_MULTICAST_LID as usize;
pub(crate) const MULTICAST_CAPACITY: usize = 0x3fff;
pub(crate) const NO_ROUTE: u8 = 0xff;

/// One bit for each port, in the groups of 16 that MulticastForwardingTable uses.
pub(crate) type PortMask = [u16; 16];

pub(crate) struct Switch {
    /// The linear forwarding table (LFT): the exit for each LID, as long as the SM has written it.
    pub linear: Vec<u8>,
    pub linear_top: Lid,
    pub multicast: BTreeMap<Lid, PortMask>,
    pub life_time: u8,
    /// Set when a link comes or goes, until the SM clears it.
    pub port_state_changed: bool,
    /// Whether a manager has read SwitchInfo, and whether a link has changed since with no SM to
    /// send a trap to.
    pub(crate) is_discovered: bool,
    pub(crate) has_untold_change: bool,
    port_count: u8,
}

impl Switch {
    pub fn new(port_count: u8) -> Self {
        Self {
            linear: Vec::new(),
            linear_top: 0,
            multicast: BTreeMap::new(),
            life_time: 0,
            port_state_changed: false,
            is_discovered: false,
            has_untold_change: false,
            port_count,
        }
    }

    pub fn unicast_exit(&self, lid: Lid) -> Option<u8> {
        let exit = *self.linear.get(usize::from(lid))?;
        (lid <= self.linear_top && exit <= self.port_count).then_some(exit)
    }

    /// The cabled ports that a multicast packet leaves by: never the one that it came in by.
    pub fn multicast_exits(&self, lid: Lid, entry: u8) -> impl Iterator<Item = u8> {
        let mask = self.multicast.get(&lid).copied().unwrap_or_default();
        (1..=self.port_count).filter(move |&exit| {
            exit != entry && mask[usize::from(exit / 16)] >> (exit % 16) & 1 != 0
        })
    }
}
