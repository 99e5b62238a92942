// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! What the interface has of a running card, and what it tells the next one.

use crate::core::hw::{EthPort, QCounter};
use connectx::ifc::{Pfcc, Ptys};
use kernel::prelude::*;

pub(super) struct Card {
    pub(super) port: EthPort,
    pub(super) q_counter: Option<QCounter>,
}

/// What the administrator has set, and a reset would lose.
#[derive(Default)]
pub(super) struct PortSettings {
    pub(super) ptys: Option<Ptys>,
    pub(super) pfcc: Option<Pfcc>,
    pub(super) dscp_priorities: Option<[u8; 64]>,
}

impl PortSettings {
    pub(super) fn restore(&self, port: &EthPort) -> Result {
        self.ptys.map_or(Ok(()), |ptys| port.set_ptys(ptys))?;
        self.pfcc.map_or(Ok(()), |pfcc| port.set_pfcc(pfcc))?;
        (self.dscp_priorities).map_or(Ok(()), |all| port.set_dscp_priorities(Some(all)))
    }
}
