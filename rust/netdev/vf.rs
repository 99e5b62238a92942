// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! What `ip link` shows and sets of the virtual functions (VFs) of an InfiniBand port.
//!
//! # Safety
//!
//! The entry points have the condition of [`NetDeviceVtable`].

#![expect(clippy::missing_safety_doc, reason = "they share one condition")]

use crate::{ops::NetDeviceVtable, status, Device, Driver, NetDeviceOps, Stats64};
use kernel::prelude::*;

/// Whether a VF has a link.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u32)]
pub enum VfLinkState {
    /// As long as the port has.
    Auto = sys::IFLA_VF_LINK_STATE_AUTO,
    /// Always.
    Enable = sys::IFLA_VF_LINK_STATE_ENABLE,
    /// Never.
    Disable = sys::IFLA_VF_LINK_STATE_DISABLE,
}

impl VfLinkState {
    /// Looks up an `IFLA_VF_LINK_STATE_*`.
    pub fn from_raw(raw: u32) -> Result<Self> {
        let mut all = [Self::Auto, Self::Enable, Self::Disable].into_iter();
        all.find(|&state| state as u32 == raw).ok_or(EINVAL)
    }
}

/// One change to a VF.
#[derive(Clone, Copy)]
#[allow(missing_docs)]
pub enum VfSetting {
    LinkState(VfLinkState),
    NodeGuid(u64),
    PortGuid(u64),
}

impl VfSetting {
    /// Takes the arguments of a `set_vf_guid`.
    pub fn from_raw_guid(guid: u64, kind: c_int) -> Result<Self> {
        match kind as u32 {
            sys::IFLA_VF_IB_NODE_GUID => Ok(Self::NodeGuid(guid)),
            sys::IFLA_VF_IB_PORT_GUID => Ok(Self::PortGuid(guid)),
            _ => Err(EINVAL),
        }
    }
}

/// What a VF has now.
#[allow(missing_docs)]
pub struct VfConfig {
    pub link_state: VfLinkState,
    pub node_guid: u64,
    pub port_guid: u64,
}

impl Stats64 {
    /// Copies those counters that a VF has.
    pub fn fill_vf(&self, raw: &mut sys::ifla_vf_stats) {
        (raw.rx_packets, raw.rx_bytes) = (self.rx_packets, self.rx_bytes);
        (raw.tx_packets, raw.tx_bytes) = (self.tx_packets, self.tx_bytes);
        raw.multicast = self.multicast;
    }
}

impl<T: Driver, O: NetDeviceOps<T>> NetDeviceVtable<T, O> {
    pub(crate) unsafe extern "C" fn set_vf_link_state(
        raw: *mut sys::net_device,
        vf: c_int,
        state: c_int,
    ) -> c_int {
        // SAFETY: See the module.
        let device = unsafe { Device::from_raw(raw) };
        let setting = VfLinkState::from_raw(state as u32).map(VfSetting::LinkState);
        status(setting.and_then(|setting| O::set_vf(device, vf as u32, setting)))
    }

    pub(crate) unsafe extern "C" fn set_vf_guid(
        raw: *mut sys::net_device,
        vf: c_int,
        guid: u64,
        kind: c_int,
    ) -> c_int {
        // SAFETY: See the module.
        let device = unsafe { Device::from_raw(raw) };
        let setting = VfSetting::from_raw_guid(guid, kind);
        status(setting.and_then(|setting| O::set_vf(device, vf as u32, setting)))
    }

    pub(crate) unsafe extern "C" fn get_vf_config(
        raw: *mut sys::net_device,
        vf: c_int,
        out: *mut sys::ifla_vf_info,
    ) -> c_int {
        // SAFETY: See the module. `out` is ours to fill.
        let (device, out) = unsafe { (Device::from_raw(raw), &mut *out) };
        status(O::get_vf_config(device, vf as u32).map(|config| {
            *out = sys::ifla_vf_info {
                vf: vf as u32,
                mac: device.addresses()[0],
                linkstate: config.link_state as u32,
                ..Default::default()
            };
        }))
    }

    pub(crate) unsafe extern "C" fn get_vf_guid(
        raw: *mut sys::net_device,
        vf: c_int,
        node: *mut sys::ifla_vf_guid,
        port: *mut sys::ifla_vf_guid,
    ) -> c_int {
        // SAFETY: See the module. Both are ours to fill.
        let (device, node, port) = unsafe { (Device::from_raw(raw), &mut *node, &mut *port) };
        let config = O::get_vf_config(device, vf as u32);
        status(config.map(|config| (node.guid, port.guid) = (config.node_guid, config.port_guid)))
    }

    pub(crate) unsafe extern "C" fn get_vf_stats(
        raw: *mut sys::net_device,
        vf: c_int,
        out: *mut sys::ifla_vf_stats,
    ) -> c_int {
        // SAFETY: See the module. `out` is ours to fill.
        let (device, out) = unsafe { (Device::from_raw(raw), &mut *out) };
        status(O::get_vf_stats(device, vf as u32).map(|stats| stats.fill_vf(out)))
    }
}
