// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! What `ethtool` shows and sets.

use crate::{
    counters,
    data::{Signal, RING_SIZES},
    interface::{Device, Interface},
};
use kernel::prelude::*;
use netdev::{
    ethtool::{Coalescing, Ethtool, Rings},
    Rtnl,
};
use rdma::consumer::Port;

impl Ethtool for Interface {
    const DRIVER: &'static CStr = c"ipoib_rs";
    const COUNTERS: &'static [&'static str] = counters::NAMES;

    fn card(&self) -> Option<&kernel::device::Device> {
        self.family.port.device().card()
    }

    fn firmware(&self) -> [u8; 32] {
        self.family.port.device().firmware()
    }

    fn speed(&self) -> Option<u32> {
        Port::rate(&self.family.port.query().ok()?)
    }

    fn counter(&self, index: usize) -> u64 {
        counters::ALL
            .get(index)
            .map_or(0, |&counter| self.total(counter))
    }

    /// The QP keeps its size, since a new one would change the hardware address.
    fn rings(&self) -> (Rings, Rings) {
        (self.settings().rings, self.family.limits.rings)
    }

    fn set_rings(&self, rings: Rings) -> Result {
        if !RING_SIZES.contains(&rings.rx) || !RING_SIZES.contains(&rings.tx) {
            return Err(EINVAL);
        }
        self.update(|settings| settings.rings = rings);
        self.alarm.raise(Signal::Resized);
        Ok(())
    }

    fn coalescing(&self) -> Coalescing {
        self.settings().coalescing
    }

    fn set_coalescing(&self, coalescing: Coalescing) -> Result {
        self.datagrams.cq.moderate(
            coalescing.frames.try_into()?,
            coalescing.microseconds.try_into()?,
        )?;
        self.update(|settings| settings.coalescing = coalescing);
        self.alarm.work.schedule();
        Ok(())
    }

    fn max_tx_queues(&self) -> usize {
        self.lanes.len()
    }

    fn set_tx_queues(device: &Device, count: usize, rtnl: &Rtnl) -> Result {
        device.set_tx_queues(count, rtnl)?;
        device.data().alarm.raise(Signal::Resized);
        Ok(())
    }
}
