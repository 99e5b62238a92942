// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Ports, and the node that they belong to.

mod access;
mod mad_ifc;
mod vport;

pub(super) use access::Node;

use super::{qp::Senders, Provider};
use crate::core::Hca;
use access::Access;
use kernel::{
    prelude::*,
    sync::{
        atomic::{AtomicFlag, Full, Release},
        new_mutex, Arc, Mutex,
    },
};

#[pin_data]
pub(super) struct Port {
    pub(super) access: Access,
    pub(super) gids: u16,
    pub(super) grh_required: bool,
    /// Whether this function may use QP0.
    pub(super) has_smi: bool,
    pkeys_are_stale: AtomicFlag,
    #[pin]
    partitions: Mutex<Partitions>,
    /// Held from reading the capability mask to writing it.
    #[pin]
    capabilities: Mutex<()>,
}

struct Partitions {
    /// The core reads the table one entry at a time, which would take a command for each.
    pkeys: KVec<u16>,
    /// Those of QP1, which need a QP for each partition.
    senders: Option<Arc<Senders>>,
}

impl Port {
    pub(super) fn new(hca: &Arc<Hca>, node: &Node, number: u8) -> Result<Arc<Self>> {
        let access = Access::new(hca, number);
        let constants = access.constants()?;
        let partitions = Partitions {
            pkeys: KVec::from_elem(0, node.pkeys.into(), GFP_KERNEL)?,
            senders: None,
        };
        let port = pin_init!(Self {
            access,
            gids: constants.gids,
            grh_required: constants.grh_required,
            has_smi: constants.has_smi,
            pkeys_are_stale: AtomicFlag::new(true),
            partitions <- new_mutex!(partitions),
            capabilities <- new_mutex!(()),
        });
        Arc::pin_init(port, GFP_KERNEL)
    }

    pub(super) fn change_capabilities(&self, set: u32, clear: u32) -> Result {
        let _guard = self.capabilities.lock();
        self.access.change_capabilities(set, clear)
    }

    /// Call this at every event of the port. Works in any context.
    pub(super) fn forget_pkeys(&self) {
        self.pkeys_are_stale.store(true, Release);
    }

    pub(super) fn pkey(&self, device: &Provider, index: u16) -> Result<u16> {
        let Partitions { pkeys, senders } = &mut *self.partitions.lock();
        let is_stale = self.pkeys_are_stale.xchg(false, Full);
        if is_stale {
            self.access
                .read_pkeys(self.has_smi, pkeys)
                .inspect_err(|_| self.forget_pkeys())?;
        }
        // Nobody can learn of a partition before this, so nobody sends without its QP. Each walk
        // of the table tries again to make those that are missing.
        if is_stale || index == 0 {
            senders
                .iter()
                .for_each(|senders| senders.cover(device, pkeys));
        }
        pkeys.get(usize::from(index)).copied().ok_or(EINVAL)
    }

    pub(super) fn add_senders(&self, device: &Provider, senders: Arc<Senders>) -> Result {
        let mut partitions = self.partitions.lock();
        if partitions.senders.is_some() {
            return Err(EBUSY);
        }
        senders.cover(device, &partitions.pkeys);
        partitions.senders = Some(senders);
        Ok(())
    }

    pub(super) fn remove_senders(&self) {
        self.partitions.lock().senders = None;
    }
}
