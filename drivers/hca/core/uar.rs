// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! User access regions (UARs): the pages of BAR 0 that hold doorbells and BlueFlame registers.
//!
//! A queue obeys only the doorbells in the UAR that its context names. A UAR has 4 KiB, so a larger
//! host page holds several if the card can pack them. The card gives and takes whole pages.

use super::{
    cmd::CmdError,
    firmware::Firmware,
    object::{Object, ObjectType},
    uctx::Uctx,
    usage::Resource,
};
use connectx::{
    ifc::{GeneralCaps, Opcode},
    uar::{self, EqDoorbell},
    Layout,
};
use io::{
    barrier::{mb, Write},
    mmio::{BarRange, Caching, Mapping},
};
use kernel::{page::PAGE_SIZE, prelude::*, sync::Arc};

const UAR: ObjectType = ObjectType {
    destroy: Opcode::DeallocUar,
    resource: Some(Resource::Uar),
    class: None,
};

/// The size of one UAR.
const UAR_SIZE: usize = 4096;

pub(crate) fn log_uars_per_page(caps: &GeneralCaps) -> u32 {
    match caps.get(GeneralCaps::UAR_4K) {
        true => (PAGE_SIZE / UAR_SIZE).ilog2(),
        false => 0,
    }
}

/// One UAR, which keeps its whole page. Dropping it sleeps.
#[derive(Clone)]
pub(crate) struct Uar {
    object: Arc<Object>,
    index: u32,
    log_per_page: u32,
    page: BarRange,
}

impl Uar {
    /// Allocates a page, and returns its first UAR.
    pub(super) fn alloc(
        firmware: &Arc<Firmware>,
        owner: Option<&Uctx>,
        log_per_page: u32,
    ) -> Result<Arc<Self>, CmdError> {
        let object = Uctx::alloc(owner, firmware, UAR, Opcode::AllocUar)?;
        let offset = u64::from(object.number >> log_per_page) * PAGE_SIZE as u64;
        let page = BarRange::new(firmware.cmd.pci(), 0, offset, PAGE_SIZE)?;
        let uar = Self {
            index: object.number,
            object: Arc::new(object, GFP_KERNEL)?,
            log_per_page,
            page,
        };
        Ok(Arc::new(uar, GFP_KERNEL)?)
    }

    /// The UAR with this index, if it is in the same page.
    pub(crate) fn neighbour(&self, index: u32) -> Option<Self> {
        (index.wrapping_sub(self.object.number) < 1 << self.log_per_page).then(|| Self {
            index,
            ..self.clone()
        })
    }

    /// The `uar_page` of a queue's context.
    pub(crate) fn index(&self) -> u32 {
        self.index
    }

    pub(super) fn uid(&self) -> u16 {
        self.object.uid
    }

    pub(crate) fn page(&self) -> &BarRange {
        &self.page
    }
}

/// The kernel's mapping of its UAR.
///
/// It is uncached and each doorbell is one store, so any number of queues can share it without a
/// lock, in any context. The card sees all earlier writes to memory before it sees a doorbell.
pub(crate) struct Doorbells {
    pub(super) uar_index: u32,
    page: Mapping,
}

// No write can fail: the offsets are aligned, and within the page.
impl Doorbells {
    pub(super) fn map(uar: &Uar) -> Result<Arc<Self>> {
        let doorbells = Self {
            uar_index: uar.index(),
            page: uar.page.map(Caching::Uncached)?,
        };
        Ok(Arc::new(doorbells, GFP_KERNEL)?)
    }

    /// Starts an SQ through the BlueFlame register at `bfreg`, given the start of its last WQE.
    #[inline]
    pub(crate) fn ring_sq(&self, bfreg: usize, ctrl: [u8; 8]) {
        mb(Write);
        let _ = self.page.write_64(bfreg, ctrl);
    }

    /// Arms a CQ, given the word that is also in its doorbell record.
    #[inline]
    pub(crate) fn arm_cq(&self, cqn: u32, arm: u32) {
        mb(Write);
        let doorbell = (u64::from(arm) << 32) | u64::from(cqn);
        let _ = self.page.write_64(uar::CQ_DOORBELL, doorbell.to_be_bytes());
    }

    /// Frees the EQEs before `cons_index`, and asks for an interrupt at the next.
    pub(super) fn arm_eq(&self, eqn: u32, cons_index: u32) {
        let doorbell = EqDoorbell::ZERO
            .with(EqDoorbell::EQN, eqn)
            .with(EqDoorbell::CONS_INDEX, cons_index);
        let word = u32::from_be_bytes(doorbell.0);
        let _ = self.page.write_be32(uar::EQ_DOORBELL_ARM, word);
    }
}
