// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The interface's `net_device_ops`.

use crate::{
    control::PortMonitor,
    counters::Counter,
    interface::{Interface, IpoibDevice},
    protocol::{
        carrier::NoCarrier,
        mode::Mode,
        wire::{BroadcastDomain, HardHeader, HwAddr, HW_ADDR_LEN},
    },
    resources::Resources,
    works::WorkFlag,
    xmit,
};
use kernel::{prelude::*, sync::Arc};
use netdev::{Features, NetDeviceOps, Rtnl, RxMode, SkBuff, Stats64, VfConfig, VfSetting};
use rdma::consumer::RdmaNetdev;

/// Notes that the interface goes up or down, and has its P_Key children follow.
fn change_admin_state(device: &IpoibDevice, reason: NoCarrier, rtnl: &Rtnl) {
    let interface = device.data();
    interface.update(|settings| {
        settings.reason = Some(reason);
        settings.children_up = interface
            .parent()
            .is_none()
            .then_some(reason != NoCarrier::Down);
    });
    Interface::publish(device, rtnl);
    device.schedule_work();
}

/// A child may be in a container, which has no say in the port's virtual functions.
fn vf_owner(device: &IpoibDevice) -> Result<Arc<Resources>> {
    match device.data().parent() {
        None => device.data().resources(),
        Some(_) => Err(EOPNOTSUPP),
    }
}

pub(crate) struct IpoibNetDeviceOps;

impl NetDeviceOps<Interface> for IpoibNetDeviceOps {
    fn open(device: &IpoibDevice, rtnl: &Rtnl) -> Result {
        let interface = device.data();
        let scope = BroadcastDomain::scope_of(&device.broadcast(rtnl));
        interface.update(|settings| settings.scope = scope);
        let Ok(resources) = interface.resources() else {
            change_admin_state(device, NoCarrier::Resetting, rtnl);
            return Ok(());
        };
        *interface.worker.lock() = Some(PortMonitor::start(device, resources, false)?);
        change_admin_state(device, NoCarrier::Joining, rtnl);
        interface.works.control.schedule();
        Ok(())
    }

    fn stop(device: &IpoibDevice, rtnl: &Rtnl) {
        *device.data().worker.lock() = None;
        change_admin_state(device, NoCarrier::Down, rtnl);
    }

    fn uninit(interface: &Interface, rtnl: &Rtnl) {
        interface.leave_parent(rtnl);
        interface.drop_resources(rtnl);
    }

    fn work(device: &IpoibDevice, rtnl: &Rtnl) {
        Interface::publish(device, rtnl);
        let Some(up) = device.data().update(|settings| settings.children_up.take()) else {
            return;
        };
        for child in device.data().iter_children(rtnl) {
            if let Err(error) = child.set_up(up, rtnl) {
                child.warn(format_args!("cannot follow its parent up: {error:?}"));
            }
        }
    }

    fn create_header(header: &mut [u8], protocol: u16, destination: &[u8; HW_ADDR_LEN]) {
        header.copy_from_slice(&HardHeader::build(destination, protocol));
    }

    fn select_queue(device: &IpoibDevice, head: &[u8]) -> Option<usize> {
        xmit::select_queue(device, head)
    }

    fn start_xmit(device: &IpoibDevice, queue: usize, skb: SkBuff, xmit_more: bool) {
        xmit::start_xmit(device, queue, skb, xmit_more);
    }

    fn tx_timeout(device: &IpoibDevice, queue: usize) {
        device.warn(format_args!("transmit timeout on queue {queue}"));
        match RdmaNetdev::of(device) {
            Some(provider) => provider.tx_timeout(queue),
            None => device.data().works.raise(WorkFlag::UdError),
        }
    }

    fn set_rx_mode(device: &IpoibDevice, mode: RxMode<[u8; HW_ADDR_LEN]>, _: &Rtnl) -> Result {
        *device.data().mcast_list.lock() = mode.multicast;
        device.data().works.raise(WorkFlag::McastList);
        Ok(())
    }

    fn change_mtu(device: &IpoibDevice, mtu: u32, _: &Rtnl) -> Result<u32> {
        let interface = device.data();
        interface
            .update(|settings| settings.mtu.request(interface.mode(), mtu))
            .ok_or(EINVAL)
    }

    /// Only the GUID can change, to an alias GUID that the SM gives the port.
    fn set_mac_address(device: &IpoibDevice, address: &[u8; HW_ADDR_LEN], _: &Rtnl) -> Result {
        let interface = device.data();
        let mut settings = interface.settings();
        if settings.is_up() {
            return Err(EBUSY);
        }
        settings.guid = Some(HwAddr::guid(address).ok_or(EINVAL)?);
        if settings.address().to_bytes() != *address {
            return Err(EINVAL);
        }
        interface.update(|now| now.guid = settings.guid);
        Ok(())
    }

    fn fix_features(device: &IpoibDevice, wanted: Features) -> Features {
        // Cards offload these on UD QPs only.
        let is_connected = device.data().mode() == Mode::Connected;
        let offloads = Features::IP_CSUM | Features::IPV6_CSUM | Features::TSO | Features::TSO6;
        wanted.without(offloads.when(is_connected))
    }

    fn set_vf(device: &IpoibDevice, vf: u32, setting: VfSetting) -> Result {
        vf_owner(device)?.port.set_vf(vf, setting)
    }

    fn get_vf_config(device: &IpoibDevice, vf: u32) -> Result<VfConfig> {
        vf_owner(device)?.port.get_vf_config(vf)
    }

    fn get_vf_stats(device: &IpoibDevice, vf: u32) -> Result<Stats64> {
        vf_owner(device)?.port.get_vf_stats(vf)
    }

    fn get_stats64(device: &IpoibDevice) -> Stats64 {
        let mut stats = device.lower_stats64();
        for (count, counter) in [
            (&mut stats.rx_packets, Counter::RxPackets),
            (&mut stats.rx_bytes, Counter::RxBytes),
            (&mut stats.rx_errors, Counter::RxErrors),
            (&mut stats.rx_length_errors, Counter::RxLengthErrors),
            (&mut stats.rx_dropped, Counter::RxDropped),
            (&mut stats.multicast, Counter::Multicast),
            (&mut stats.tx_packets, Counter::TxPackets),
            (&mut stats.tx_bytes, Counter::TxBytes),
            (&mut stats.tx_errors, Counter::TxErrors),
            (&mut stats.tx_dropped, Counter::TxDropped),
        ] {
            *count = count.wrapping_add(device.data().total(counter));
        }
        stats
    }
}
