// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The interface's `ethtool_ops`.

use crate::{
    counters,
    interface::{Interface, IpoibDevice},
    port::RING_SIZES,
    works::WorkFlag,
};
use kernel::prelude::*;
use netdev::{
    ethtool::{Coalesce, EthtoolOps, RingSizes},
    Rtnl,
};
use rdma::consumer::Port;

pub(crate) struct IpoibEthtoolOps;

impl EthtoolOps<Interface> for IpoibEthtoolOps {
    const DRIVER: &'static CStr = c"ipoib_rs";
    const STATS: &'static [&'static str] = counters::NAMES;

    fn bus_device(interface: &Interface) -> Option<&kernel::device::Device> {
        interface.port.ib.device().dma_device()
    }

    fn fw_version(interface: &Interface) -> [u8; 32] {
        interface.port.ib.device().fw_str()
    }

    fn get_link_speed(interface: &Interface) -> Option<u32> {
        Port::rate(&interface.port.ib.query_port().ok()?)
    }

    fn get_ethtool_stat(interface: &Interface, index: usize) -> u64 {
        counters::ALL
            .get(index)
            .map_or(0, |&counter| interface.total(counter))
    }

    /// The UD QP keeps its size, since a new one would change the hardware address.
    fn get_ringparam(interface: &Interface) -> (RingSizes, RingSizes) {
        (interface.settings().rings, interface.port.caps.rings)
    }

    fn set_ringparam(interface: &Interface, rings: RingSizes) -> Result {
        if !RING_SIZES.contains(&rings.rx) || !RING_SIZES.contains(&rings.tx) {
            return Err(EINVAL);
        }
        interface.update(|settings| settings.rings = rings);
        interface.works.raise(WorkFlag::Resized);
        Ok(())
    }

    fn get_coalesce(interface: &Interface) -> Coalesce {
        interface.settings().coalesce
    }

    fn set_coalesce(interface: &Interface, coalesce: Coalesce) -> Result {
        interface
            .ud
            .set_coalesce(coalesce.frames.try_into()?, coalesce.usecs.try_into()?)?;
        interface.update(|settings| settings.coalesce = coalesce);
        interface.works.control.schedule();
        Ok(())
    }

    fn max_tx_channels(interface: &Interface) -> usize {
        interface.tx_rings.len()
    }

    fn set_channels(device: &IpoibDevice, tx_count: usize, rtnl: &Rtnl) -> Result {
        device.set_real_num_tx_queues(tx_count, rtnl)?;
        device.data().works.raise(WorkFlag::Resized);
        Ok(())
    }
}
