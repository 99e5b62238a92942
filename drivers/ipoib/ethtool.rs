// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The interface's `ethtool_ops`. In enhanced IPoIB the provider answers for the queues.

use crate::{counters, interface::Interface, port::RING_SIZES, works::WorkFlag};
use kernel::prelude::*;
use netdev::{
    ethtool::{Channels, Coalesce, EthtoolOps, RingSizes},
    NetDevice, Rtnl,
};
use rdma::consumer::Port;

pub(crate) struct IpoibEthtoolOps;

impl EthtoolOps<Interface> for IpoibEthtoolOps {
    const DRIVER: &'static CStr = c"ipoib_rs";
    const STATS: &'static [&'static [&'static str]] = &[counters::NAMES];

    fn bus_device(interface: &Interface) -> Option<&kernel::device::Device> {
        Some(&interface.port.card)
    }

    fn fw_version(interface: &Interface) -> [u8; 32] {
        (interface.resources()).map_or([0; 32], |it| it.port.device().fw_str())
    }

    fn get_link_speed(interface: &Interface) -> Option<u32> {
        Port::rate(&interface.resources().ok()?.port.query_port().ok()?)
    }

    fn get_ethtool_stats(interface: &Interface, stats: &mut [u64], _: &mut [u64]) {
        for (value, &counter) in stats.iter_mut().zip(counters::ALL) {
            *value = interface.total(counter);
        }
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
        (interface.resources()?.ud.as_ref().ok_or(EOPNOTSUPP)?)
            .set_coalesce(coalesce.frames.try_into()?, coalesce.usecs.try_into()?)?;
        interface.update(|settings| settings.coalesce = coalesce);
        interface.works.control.schedule();
        Ok(())
    }

    fn get_channels(interface: &Interface, device: &NetDevice) -> (Channels, Channels) {
        let most = interface.tx_rings.len().min(device.num_tx_queues());
        let with_tx = |tx| Channels {
            rx: 1,
            tx: tx as u32,
            combined: 0,
        };
        (with_tx(device.real_num_tx_queues()), with_tx(most))
    }

    fn set_channels(
        interface: &Interface,
        device: &NetDevice,
        new: Channels,
        _: bool,
        rtnl: &Rtnl,
    ) -> Result {
        device.set_real_num_queues(new.tx, 1, rtnl)?;
        interface.works.raise(WorkFlag::Resized);
        Ok(())
    }
}
