// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The CQ and the SRQ on which all accepted connections receive.

use super::pass::{Endpoint, Pass};
use crate::{cm::CM_RX_PAGES, rx::post_buffers};
use kernel::{prelude::*, sync::Arc};
use netdev::{ethtool::Coalesce, PageChain};
use rdma::consumer::{Cq, Srq};

/// How many connections may use the SRQ.
const MAX_WITH_SRQ: usize = 4096;
/// On a card without SRQs: what part of the ring size each connection gets, the least
/// that it gets, and how many there may be.
const OWN_SHARE: u32 = 8;
const LEAST_DEPTH: u32 = 16;
const MAX_WITHOUT_SRQ: usize = 128;
/// How many free pages are kept for reuse.
const SPARE_PAGES: u32 = 2048;

/// They are made for the first connection, since the buffers are large.
pub(super) struct RxQueues {
    pub(super) cq: Arc<Cq>,
    pub(super) srq: Option<Arc<Srq<CM_RX_PAGES>>>,
    /// The buffers of the SRQ, or else of each connection.
    pub(super) depth: u32,
    pub(super) capacity: usize,
    coalesce: Coalesce,
}

/// The bytes of a receive buffer, and its SGEs.
pub(super) fn message_size(pass: &Pass<'_>, endpoint: &Endpoint) -> (usize, u32) {
    let length = pass.cm_private_data(endpoint).receive_size as usize;
    (length, PageChain::<CM_RX_PAGES>::pages_for(length) as u32)
}

impl RxQueues {
    pub(super) fn new(pass: &Pass<'_>, endpoint: &Endpoint) -> Result<Self> {
        let (interface, device) = (pass.interface(), pass.port().device());
        let ((length, sges), limits) = (message_size(pass, endpoint), device.attributes());
        let wanted = interface.settings().rings.rx.min(limits.max_cqe);
        let has_srq =
            limits.max_srq > 0 && limits.max_srq_sge >= sges && limits.max_srq_wr >= LEAST_DEPTH;
        let (depth, capacity, entries) = if has_srq {
            let depth = wanted.min(limits.max_srq_wr);
            (depth, MAX_WITH_SRQ, depth)
        } else {
            let depth = (wanted / OWN_SHARE).max(LEAST_DEPTH);
            let capacity = MAX_WITHOUT_SRQ.min((limits.max_cqe / depth) as usize);
            (depth, capacity, capacity as u32 * depth)
        };
        let cq = Cq::create(
            device,
            entries,
            interface.cm_rx.comp_vector,
            interface.cm_rx.napi.clone(),
        )?;
        let mut buffers = None;
        if has_srq {
            let mut pool = device.page_pool(SPARE_PAGES)?;
            let srq = Srq::create(&pass.resources.pd, &cq, depth, sges)?;
            post_buffers(&mut pool, depth, length, || srq.recv_queue())?;
            buffers = Some((srq, pool));
        }
        let srq = buffers.as_ref().map(|(srq, _)| srq.clone());
        interface.cm_rx.start(cq.clone(), buffers, capacity)?;
        Ok(Self {
            cq,
            srq,
            depth,
            capacity,
            coalesce: Coalesce::default(),
        })
    }

    pub(super) fn follow_coalesce(&mut self, pass: &Pass<'_>) {
        let wanted = pass.interface().settings().coalesce;
        if core::mem::replace(&mut self.coalesce, wanted) != wanted {
            // The UD receive CQ has accepted the same values.
            if let Err(error) = self
                .cq
                .set_cq_moderation(wanted.frames as u16, wanted.usecs as u16)
            {
                pass.device.warn(format_args!(
                    "cannot moderate the connected-mode CQ: {error:?}"
                ));
            }
        }
    }
}
