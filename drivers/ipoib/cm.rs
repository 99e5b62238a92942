// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The connected-mode data path (RFC 4755), on RC QPs.
//!
//! Each side opens its own connection to the other, and sends only on that. The exchange of CM
//! messages that sets a connection up belongs to the control plane.

mod rx;
mod tx;

pub(crate) use rx::{CmRx, CmRxQp};
pub(crate) use tx::{CmTx, CmTxSet, CM_TX_DEPTH, MAX_CM_TX, MAX_CM_TX_WCS};

use crate::protocol::{mtu, wire::ENCAP_LEN};
use netdev::PageChain;
use rdma::consumer::Qp;

/// The pages of a receive buffer for the largest message.
pub(crate) const CM_RX_PAGES: usize = PageChain::<1>::pages_for(ENCAP_LEN + mtu::MAX as usize);

pub(crate) type RcQp = Qp<CM_RX_PAGES>;
