// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Who has written a bad WQE or doorbell: the driver, or a process that bypasses it.
//!
//! A card cannot tell, and treats both alike. It matters only to the report.

use std::fmt::Display;

use connectx::ifc::Qpc;
use connectx::Layout;

use super::qp::Qp;
use super::Card;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Owner {
    Driver,
    Process,
}

impl Qp {
    /// No driver lets a process use fast registration or the reserved L_Key.
    pub fn owner(&self) -> Owner {
        match self.context.get(Qpc::FRE) || self.context.get(Qpc::RLKY) || self.is_underlay() {
            true => Owner::Driver,
            false => Owner::Process,
        }
    }
}

impl Card {
    /// Records a bad write to a UAR, which is a process's if it serves QPs and none is the driver's.
    #[cold]
    pub(super) fn misuse_of_uar(&mut self, uar: u32, reason: impl Display) {
        let qps = self.objects.qps.iter().map(|(_, qp)| qp);
        let served = qps.filter(|qp| qp.sq.is_some() && qp.context.get(Qpc::UAR_PAGE) == uar);
        let owner = served
            .map(|qp| qp.owner())
            .min_by_key(|&owner| owner == Owner::Process);
        self.host.blame(owner.unwrap_or(Owner::Driver), reason);
    }
}
