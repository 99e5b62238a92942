// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The names of interfaces whose ports have gone.
//!
//! If a card is bound again, or comes back too late for its interface, the new one takes the name
//! that the old one had, whatever the order in which the cards come back.

use crate::protocol::wire::Gid;
use kernel::{
    prelude::*,
    sync::{new_mutex, Arc, Mutex},
};
use netdev::Name;

/// How many ports are remembered. The one that went first is forgotten first.
const CAPACITY: usize = 64;

#[pin_data]
pub(crate) struct FormerNames {
    #[pin]
    list: Mutex<KVec<(u64, Name)>>,
}

/// The SM may change the other half of a GID, the subnet prefix.
fn guid(port: Gid) -> u64 {
    u128::from_be_bytes(port) as u64
}

impl FormerNames {
    pub(crate) fn new() -> Result<Arc<Self>> {
        Arc::pin_init(
            pin_init!(Self { list <- new_mutex!(KVec::new()) }),
            GFP_KERNEL,
        )
    }

    pub(crate) fn remember(&self, port: Gid, name: Name) {
        let mut list = self.list.lock();
        if list.len() == CAPACITY {
            let _ = list.remove(0);
        }
        // Without memory, the interface returns under a default name.
        let _ = list.push((guid(port), name), GFP_KERNEL);
    }

    pub(crate) fn take(&self, port: Gid) -> Option<Name> {
        let mut list = self.list.lock();
        let index = list.iter().position(|(known, _)| *known == guid(port))?;
        list.remove(index).ok().map(|(_, name)| name)
    }
}
