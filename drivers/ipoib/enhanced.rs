// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! What the transmit path knows of an interface whose datagrams the provider moves on queues of its
//! own, which is enhanced IPoIB. Connected mode works beside that.

use crate::protocol::wire::BroadcastDomain;
use io::sync::Unordered;

pub(crate) struct Enhanced {
    /// The MTU, P_Key and scope in one word, or zero while the data path is stopped.
    link: Unordered<u64>,
}

impl Enhanced {
    pub(crate) fn new() -> Self {
        let link = Unordered::new(0);
        Self { link }
    }

    /// Lets packets pass, up to this MTU, or with `None` stops that.
    pub(crate) fn set_link(&self, link: Option<(u32, BroadcastDomain)>) {
        let word = |(mtu, domain): (u32, BroadcastDomain)| {
            (u64::from(mtu) << 32) | (u64::from(domain.pkey) << 8) | u64::from(domain.scope)
        };
        self.link.set(link.map_or(0, word));
    }

    #[inline]
    pub(crate) fn link(&self) -> Option<(u32, BroadcastDomain)> {
        let word = self.link.get();
        let (pkey, scope) = ((word >> 8) as u16, word as u8);
        (word != 0).then_some(((word >> 32) as u32, BroadcastDomain { pkey, scope }))
    }
}
