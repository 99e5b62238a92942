// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Who moves an interface's datagrams: this driver on UD QPs, or the provider on queues of its own,
//! which is enhanced IPoIB. Connected mode works beside either.

use crate::{protocol::wire::BroadcastDomain, ud::UdTransport};
use kernel::sync::atomic::{Atomic, Relaxed};

pub(crate) enum Datagrams {
    Verbs(UdTransport),
    Enhanced(Enhanced),
}

pub(crate) struct Enhanced {
    qpn: u32,
    /// The MTU, P_Key and scope in one word, or zero while the data path is stopped.
    link: Atomic<u64>,
}

impl Enhanced {
    pub(crate) fn new(qpn: u32) -> Self {
        let link = Atomic::new(0);
        Self { qpn, link }
    }

    /// Lets packets pass, up to this MTU, or with `None` stops that.
    pub(crate) fn set_link(&self, link: Option<(u32, BroadcastDomain)>) {
        let word = |(mtu, domain): (u32, BroadcastDomain)| {
            (u64::from(mtu) << 32) | (u64::from(domain.pkey) << 8) | u64::from(domain.scope)
        };
        self.link.store(link.map_or(0, word), Relaxed);
    }

    #[inline]
    pub(crate) fn link(&self) -> Option<(u32, BroadcastDomain)> {
        let word = self.link.load(Relaxed);
        let (pkey, scope) = ((word >> 8) as u16, word as u8);
        (word != 0).then_some(((word >> 32) as u32, BroadcastDomain { pkey, scope }))
    }
}

impl Datagrams {
    #[inline]
    pub(crate) fn verbs(&self) -> Option<&UdTransport> {
        match self {
            Self::Verbs(ud) => Some(ud),
            Self::Enhanced(_) => None,
        }
    }

    /// The QPN in the hardware address.
    pub(crate) fn qpn(&self) -> u32 {
        match self {
            Self::Verbs(ud) => ud.qpn(),
            Self::Enhanced(enhanced) => enhanced.qpn,
        }
    }
}
