// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The interface's `net_device_ops`.

use super::interface::{Ethernet, EthernetDevice};
use kernel::{prelude::*, time::Delta};
use netdev::{ethernet::Mac, NetDeviceOps, Rtnl, RxMode, SkBuff, Stats64};

/// How soon after a reading of the counters the port's errors are read anew.
const REFRESH: Delta = Delta::from_millis(500);

pub(super) struct EthernetOps;

impl NetDeviceOps<Ethernet> for EthernetOps {
    fn open(device: &EthernetDevice, _: &Rtnl) -> Result {
        let state = &mut *device.data().state.lock();
        let [[a, b, c, d, e, f, ..], _] = device.addresses();
        state.up = Some((device.mtu(), [a, b, c, d, e, f]));
        Ethernet::start(device, state).inspect_err(|_| state.up = None)
    }

    fn stop(device: &EthernetDevice, _: &Rtnl) {
        let state = &mut *device.data().state.lock();
        state.up = None;
        Ethernet::stop(device, state);
    }

    fn start_xmit(device: &EthernetDevice, _: usize, skb: SkBuff, xmit_more: bool) {
        device.data().channels.send(skb, None, xmit_more);
    }

    fn tx_timeout(device: &EthernetDevice, _: usize) {
        device.data().channels.request_repair();
    }

    fn set_rx_mode(device: &EthernetDevice, mode: RxMode<Mac>, _: &Rtnl) -> Result {
        let state = &mut *device.data().state.lock();
        state.rx_mode = mode;
        match (&mut state.filter, state.up) {
            (Some(filter), Some((_, address))) => filter.apply(address, &state.rx_mode),
            _ => Ok(()),
        }
    }

    fn change_mtu(device: &EthernetDevice, mtu: u32, _: &Rtnl) -> Result<u32> {
        device.data().set_mtu(mtu).map(|()| mtu)
    }

    fn set_mac_address(device: &EthernetDevice, &new: &Mac, _: &Rtnl) -> Result {
        if new == [0; 6] || new[0] & 1 != 0 {
            return Err(EADDRNOTAVAIL);
        }
        let state = &mut *device.data().state.lock();
        let Some((_, address)) = &mut state.up else {
            return Ok(());
        };
        if let Some(filter) = &mut state.filter {
            let changed = filter.apply(new, &state.rx_mode);
            changed.or_else(|error| filter.apply(*address, &state.rx_mode).and(Err(error)))?;
        }
        *address = new;
        Ok(())
    }

    fn get_stats64(device: &EthernetDevice) -> Stats64 {
        let this = device.data();
        this.refresh.schedule_after(REFRESH);
        this.errors.add_to(this.channels.stats64())
    }
}
