// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The virtual functions (VFs) of an InfiniBand port, for `ip link`.

use super::{device::driver, object::status, DeviceOps};
use kernel::prelude::*;
use netdev::{Stats64, VfConfig, VfLinkState, VfSetting};

/// A device that can have VFs, which count from 0. Their number comes from the user unchecked.
pub trait VfOps {
    /// Changes one.
    fn set_vf(&self, port: u32, vf: u32, setting: VfSetting) -> Result;

    /// Describes one.
    fn get_vf_config(&self, port: u32, vf: u32) -> Result<VfConfig>;

    /// Reads its counters.
    fn get_vf_stats(&self, port: u32, vf: u32) -> Result<Stats64>;
}

pub(crate) fn add_operations<D: DeviceOps>(ops: &mut sys::ib_device_ops) {
    ops.set_vf_link_state = Some(set_vf_link_state::<D>);
    ops.set_vf_guid = Some(set_vf_guid::<D>);
    ops.get_vf_config = Some(get_vf_config::<D>);
    ops.get_vf_guid = Some(get_vf_guid::<D>);
    ops.get_vf_stats = Some(get_vf_stats::<D>);
}

unsafe extern "C" fn set_vf_link_state<D: DeviceOps>(
    raw: *mut sys::ib_device,
    vf: c_int,
    port: u32,
    state: c_int,
) -> c_int {
    // SAFETY: The callback contract.
    let vfs = unsafe { driver::<D>(raw) }.vfs();
    status(|| {
        vfs.set_vf(
            port,
            vf as u32,
            VfSetting::LinkState(VfLinkState::from_raw(state as u32)?),
        )
    })
}

unsafe extern "C" fn set_vf_guid<D: DeviceOps>(
    raw: *mut sys::ib_device,
    vf: c_int,
    port: u32,
    guid: u64,
    kind: c_int,
) -> c_int {
    // SAFETY: The callback contract.
    let vfs = unsafe { driver::<D>(raw) }.vfs();
    status(|| vfs.set_vf(port, vf as u32, VfSetting::from_raw_guid(guid, kind)?))
}

unsafe extern "C" fn get_vf_config<D: DeviceOps>(
    raw: *mut sys::ib_device,
    vf: c_int,
    port: u32,
    out: *mut sys::ifla_vf_info,
) -> c_int {
    // SAFETY: The callback contract.
    let (vfs, out) = unsafe { (driver::<D>(raw).vfs(), &mut *out) };
    status(|| {
        *out = sys::ifla_vf_info {
            linkstate: vfs.get_vf_config(port, vf as u32)?.link_state as u32,
            ..Default::default()
        };
        Ok(())
    })
}

unsafe extern "C" fn get_vf_guid<D: DeviceOps>(
    raw: *mut sys::ib_device,
    vf: c_int,
    port: u32,
    node_guid: *mut sys::ifla_vf_guid,
    port_guid: *mut sys::ifla_vf_guid,
) -> c_int {
    // SAFETY: The callback contract.
    let (vfs, node_guid, port_guid) =
        unsafe { (driver::<D>(raw).vfs(), &mut *node_guid, &mut *port_guid) };
    status(|| {
        let config = vfs.get_vf_config(port, vf as u32)?;
        (node_guid.guid, port_guid.guid) = (config.node_guid, config.port_guid);
        Ok(())
    })
}

unsafe extern "C" fn get_vf_stats<D: DeviceOps>(
    raw: *mut sys::ib_device,
    vf: c_int,
    port: u32,
    out: *mut sys::ifla_vf_stats,
) -> c_int {
    // SAFETY: The callback contract.
    let (vfs, out) = unsafe { (driver::<D>(raw).vfs(), &mut *out) };
    status(|| {
        vfs.get_vf_stats(port, vf as u32)
            .map(|stats| stats.fill_vf(out))
    })
}
