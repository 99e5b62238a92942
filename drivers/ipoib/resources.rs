// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The verbs objects that an interface keeps while it is down too. A reset of the card takes them.

use crate::{cm::MAX_CM_TX_WCS, port::IpoibPort, ud::UdTransport};
use kernel::{prelude::*, sync::Arc};
use netdev::Napi;
use rdma::consumer::{Cq, Pd, Port};

pub(crate) struct Resources {
    /// In enhanced IPoIB there is none.
    pub(crate) ud: Option<UdTransport>,
    /// One for each transmit ring.
    pub(crate) send_cqs: KVec<Arc<Cq>>,
    pub(crate) pd: Arc<Pd>,
    pub(crate) port: Port,
}

impl Resources {
    /// Makes all but the UD transport. The CQs take the vectors from `vector` on.
    pub(crate) fn new<'a>(
        ib: &Port,
        port: &IpoibPort,
        vector: u32,
        napis: impl Iterator<Item = &'a Arc<Napi>>,
    ) -> Result<Self> {
        let pd = Pd::alloc(ib.device())?;
        let (mut send_cqs, entries) = (KVec::new(), port.caps.rings.tx + MAX_CM_TX_WCS);
        for (index, napi) in (0..).zip(napis) {
            let vector = vector.wrapping_add(index);
            let cq = Cq::create(ib.device(), entries, vector, napi.clone())?;
            send_cqs.push(cq, GFP_KERNEL)?;
        }
        Ok(Self {
            ud: None,
            send_cqs,
            pd,
            port: ib.clone(),
        })
    }
}
