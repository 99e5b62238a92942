// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! User access regions (UARs): the pages of BAR 0 that hold doorbells.
//!
//! A queue obeys only the doorbells in the UAR that its context names.

use super::{firmware::Firmware, Hca, Object};
use connectx::{
    ifc::{AllocObj, Opcode},
    uar::{self, EqDoorbell},
    Layout,
};
use io::{
    barrier::{mb, Write},
    mmio::{BarRange, Caching, Mapping},
};
use kernel::{page::PAGE_SIZE, prelude::*, sync::Arc};

/// One UAR. Dropping it sleeps.
pub(crate) struct Uar {
    object: Object,
    window: BarRange,
}

impl Uar {
    /// Allocates a UAR.
    pub(crate) fn new(hca: &Hca) -> Result<Self> {
        Self::new_in(&hca.firmware)
    }

    pub(super) fn new_in(firmware: &Arc<Firmware>) -> Result<Self> {
        let object = Object::create_in(firmware, Opcode::DeallocUar, (), |()| {
            firmware.exec(&AllocObj::new(Opcode::AllocUar))
        })?;
        let offset = u64::from(object.number()) * PAGE_SIZE as u64;
        let window = BarRange::new(firmware.device(), 0, offset, PAGE_SIZE)?;
        Ok(Self { object, window })
    }

    /// The number for a queue's context.
    pub(crate) fn number(&self) -> u32 {
        self.object.number()
    }

    /// The page, for mapping to user space.
    pub(crate) fn window(&self) -> &BarRange {
        &self.window
    }
}

/// The kernel's mapping of a UAR.
///
/// It is uncached and each ring is one store, so any number of queues can share it without a
/// lock, in any context. The card sees all earlier writes to memory before it sees a ring.
pub(crate) struct Doorbells {
    number: u32,
    page: Mapping,
}

// No write can fail: the offsets are aligned constants within the page.
impl Doorbells {
    pub(super) fn map(uar: &Uar) -> Result<Self> {
        Ok(Self {
            number: uar.number(),
            page: uar.window().map(Caching::Uncached)?,
        })
    }

    /// The UAR's number, for the context of each queue that is rung here.
    pub(crate) fn number(&self) -> u32 {
        self.number
    }

    /// Starts a send queue, given the first eight bytes of its last WQE.
    #[inline]
    pub(crate) fn ring_send(&self, control: [u8; 8]) {
        self.ring_send_at(uar::BF_OFFSET, control);
    }

    /// Likewise, through the BlueFlame register at `offset`.
    #[inline]
    pub(crate) fn ring_send_at(&self, offset: usize, control: [u8; 8]) {
        mb(Write);
        let _ = self.page.write_64(offset, control);
    }

    /// Arms CQ number `cq`, given the word that is also in its doorbell record.
    #[inline]
    pub(crate) fn arm_cq(&self, cq: u32, request: u32) {
        mb(Write);
        let doorbell = (u64::from(request) << 32) | u64::from(cq);
        let _ = self.page.write_64(uar::CQ_DOORBELL, doorbell.to_be_bytes());
    }

    /// Frees the entries of EQ number `eq` before `index`, and asks for an interrupt at the next.
    pub(super) fn arm_eq(&self, eq: u32, index: u32) {
        let doorbell = EqDoorbell::ZERO
            .with(EqDoorbell::EQN, eq)
            .with(EqDoorbell::CONS_INDEX, index);
        let _ = self
            .page
            .write_be32(uar::EQ_DOORBELL_ARM, u32::from_be_bytes(doorbell.0));
    }
}
