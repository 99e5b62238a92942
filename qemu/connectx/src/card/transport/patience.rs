// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Keeps a slow host from using up the retries of a process's QP.
//!
//! Retry counts are chosen for real machines, where a peer is ready within milliseconds. An emulated
//! one can take seconds. So for a while, a retry that only waits for the peer's process is free.

use connectx::ifc::Qpc;
use connectx::Layout;

use crate::card::blame::Owner;
use crate::card::host::{Time, MILLISECOND};
use crate::card::qp::Qp;
use crate::card::Card;

const FOR_A_CONNECTION: Time = 20_000 * MILLISECOND;
const FOR_A_RECEIVE: Time = 5_000 * MILLISECOND;

#[derive(Default)]
pub struct Patience {
    /// When the ACK timer last started.
    pub attempt: Time,
    /// When the peer's QP was first found in INIT.
    early_since: Option<Time>,
    /// The PSN that has met an RNR NAK, and when it first did.
    refused: Option<(u64, Time)>,
}

impl Card {
    /// Whether the time-out that has just come is free.
    pub(super) fn waits_for_connection(&self, qp: &mut Qp) -> bool {
        let (now, loss) = (
            self.host.now,
            self.host.drops.latest_of(qp, qp.requester.patience.attempt),
        );
        qp.owner() == Owner::Process
            && loss.is_some_and(|loss| loss.is_early)
            && now < *qp.requester.patience.early_since.get_or_insert(now) + FOR_A_CONNECTION
    }

    /// Whether the RNR NAK that has just come is free. A QP that allows no retry means it.
    pub(super) fn waits_for_receive(&self, qp: &mut Qp) -> bool {
        let (now, psn) = (self.host.now, qp.requester.acknowledged);
        let refused = &mut qp.requester.patience.refused;
        refused.take_if(|refused| refused.0 != psn);
        let since = refused.get_or_insert((psn, now)).1;
        qp.owner() == Owner::Process
            && qp.context.get(Qpc::RNR_RETRY) > 0
            && now < since + FOR_A_RECEIVE
    }
}
