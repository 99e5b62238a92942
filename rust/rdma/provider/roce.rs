// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! RoCE ports: their netdevs, and the GID tables that the core derives from those.

use super::{
    device::{driver, link_layer},
    object::status,
    DeviceOps,
};
use crate::Gid;
use core::ptr;
use kernel::{error::to_result, prelude::*, types::Opaque};

c_enum! {
    /// The version of RoCE that packets from a GID use.
    GidType {
        RoceV1 = ib_gid_type_IB_GID_TYPE_ROCE,
        RoceV2 = ib_gid_type_IB_GID_TYPE_ROCE_UDP_ENCAP,
    }
}

/// An entry of a RoCE port's GID table.
#[allow(missing_docs)]
pub struct GidAttr {
    pub port_num: u32,
    pub index: u16,
    pub gid: Gid,
    pub gid_type: GidType,
    /// The MAC and the VLAN of the GID's netdev. A deleted entry has none.
    pub source: Option<([u8; 6], Option<u16>)>,
}

/// The UDP source port of RoCEv2 packets, from their flow label or else from the two QPNs.
pub fn udp_sport(flow_label: u32, local_qpn: u32, remote_qpn: u32) -> u16 {
    // SAFETY: Only arithmetic.
    unsafe { sys::rs_rdma_get_udp_sport(flow_label, local_qpn, remote_qpn) }
}

impl GidAttr {
    fn from_raw(raw: &sys::ib_gid_attr) -> Result<Self> {
        Ok(Self {
            port_num: raw.port_num,
            index: raw.index,
            gid: Gid::from_raw(&raw.gid),
            gid_type: GidType::from_raw(raw.gid_type).ok_or(EINVAL)?,
            source: None,
        })
    }
}

pub(crate) fn add_operations<D: DeviceOps>(ops: &mut sys::ib_device_ops) {
    ops.get_link_layer = Some(get_link_layer::<D>);
    ops.add_gid = Some(add_gid::<D>);
    ops.del_gid = Some(del_gid::<D>);
}

unsafe extern "C" fn get_link_layer<D: DeviceOps>(
    raw: *mut sys::ib_device,
    port: u32,
) -> sys::rdma_link_layer {
    // SAFETY: The callback contract.
    match unsafe { link_layer::<D>(raw, port) }.is_roce() {
        true => sys::rdma_link_layer_IB_LINK_LAYER_ETHERNET,
        false => sys::rdma_link_layer_IB_LINK_LAYER_INFINIBAND,
    }
}

unsafe extern "C" fn add_gid<D: DeviceOps>(
    entry: *const sys::ib_gid_attr,
    _context: *mut *mut c_void,
) -> c_int {
    // SAFETY: The callback contract. The core holds the table's lock.
    let (device, entry) = unsafe { (driver::<D>((*entry).device), &*entry) };
    let (mut mac, mut vlan) = ([0; 6], u16::MAX);
    status(|| {
        // SAFETY: The entry is valid, and the call fills the other two.
        to_result(unsafe { sys::rdma_read_gid_l2_fields(entry, &mut vlan, mac.as_mut_ptr()) })?;
        device.add_gid(&GidAttr {
            source: Some((mac, (u32::from(vlan) <= sys::VLAN_VID_MASK).then_some(vlan))),
            ..GidAttr::from_raw(entry)?
        })
    })
}

unsafe extern "C" fn del_gid<D: DeviceOps>(
    entry: *const sys::ib_gid_attr,
    _context: *mut *mut c_void,
) -> c_int {
    // SAFETY: As for `add_gid`.
    let (device, entry) = unsafe { (driver::<D>((*entry).device), &*entry) };
    status(|| device.del_gid(&GidAttr::from_raw(entry)?))
}

/// Ties each port to its netdev whenever that exists. Dropping it unties them.
///
/// # Invariants
///
/// The block is registered.
pub(crate) struct NetdevTie(KBox<NetdevNotifier>);

#[repr(C)]
struct NetdevNotifier {
    block: Opaque<sys::notifier_block>,
    device: *mut sys::ib_device,
}

impl NetdevTie {
    /// # Safety
    ///
    /// `device` must be filled in for `D`. The result must be dropped before the device is
    /// unregistered or freed.
    pub(crate) unsafe fn new<D: DeviceOps>(device: *mut sys::ib_device) -> Result<Self> {
        // The core makes its table of ports at first use, with no lock. A notification could
        // otherwise race with registration for that.
        // SAFETY: The device is filled in, and nobody else sees it yet.
        to_result(unsafe { sys::ib_device_set_netdev(device, core::ptr::null_mut(), 1) })?;
        let block = Opaque::new(sys::notifier_block {
            notifier_call: Some(notify::<D>),
            ..Default::default()
        });
        let notifier = KBox::new(NetdevNotifier { block, device }, GFP_KERNEL)?;
        // SAFETY: The block stays where it is until it is unregistered. The call reports the
        // netdevs that exist as new ones.
        to_result(unsafe { sys::register_netdevice_notifier(notifier.block.get()) })?;
        Ok(Self(notifier))
    }
}

impl Drop for NetdevTie {
    fn drop(&mut self) {
        // SAFETY: By the invariant. The call reports every netdev as going away.
        unsafe { sys::unregister_netdevice_notifier(self.0.block.get()) };
    }
}

/// # Safety
///
/// Only the notifier chain may call this, with the block of a `NetdevTie` for `D`.
unsafe extern "C" fn notify<D: DeviceOps>(
    block: *mut sys::notifier_block,
    event: c_ulong,
    info: *mut c_void,
) -> c_int {
    // SAFETY: The block starts a `NetdevNotifier` whose device holds its value. The chain keeps the
    // netdev alive.
    let (raw, device, ports, net, parent) = unsafe {
        let raw = (*block.cast::<NetdevNotifier>()).device;
        let net = (*info.cast::<sys::netdev_notifier_info>()).dev;
        let ports = (*raw).phys_port_cnt;
        (raw, driver::<D>(raw), ports, net, (*net).dev.parent)
    };
    // SAFETY: As above.
    for port in (1..=ports).filter(|&port| unsafe { link_layer::<D>(raw, port) }.is_roce()) {
        let wanted = device.netdev_parent(port);
        let Some(parent) = wanted.filter(|&wanted| ptr::eq(wanted, parent.cast())) else {
            continue;
        };
        let net = match event as sys::netdev_cmd {
            sys::netdev_cmd_NETDEV_REGISTER => net,
            sys::netdev_cmd_NETDEV_UNREGISTER => ptr::null_mut(),
            sys::netdev_cmd_NETDEV_UP => {
                device.netdev_up(port);
                continue;
            }
            _ => continue,
        };
        // SAFETY: Both devices are alive, and the call takes a reference of its own.
        if unsafe { sys::ib_device_set_netdev(raw, net, port) } != 0 {
            dev_err!(parent, "cannot be tied to RDMA port {port}\n");
        }
    }
    sys::NOTIFY_DONE as c_int
}
