// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The virtual functions (VFs) of a port, which count from 0. All of it sleeps.

use super::Port;
use kernel::{error::to_result, prelude::*};
use netdev::{Stats64, VfConfig, VfLinkState, VfSetting};

impl Port {
    /// Some providers index a table with the number unchecked, as netlink gives only those that exist.
    fn check_vf(&self, vf: u32) -> Result<c_int> {
        let count = self.device().dma_device().map_or(0, io::bus::num_vfs);
        (vf < count).then_some(vf as c_int).ok_or(EINVAL)
    }

    /// Changes one.
    pub fn set_vf(&self, vf: u32, setting: VfSetting) -> Result {
        let (device, vf, port) = (self.device().as_raw(), self.check_vf(vf)?, self.number());
        let (guid, kind) = match setting {
            VfSetting::NodeGuid(guid) => (guid, sys::IFLA_VF_IB_NODE_GUID),
            VfSetting::PortGuid(guid) => (guid, sys::IFLA_VF_IB_PORT_GUID),
            VfSetting::LinkState(state) => {
                // SAFETY: The device is registered, and has this port and this VF.
                return to_result(unsafe {
                    sys::ib_set_vf_link_state(device, vf, port, state as c_int)
                });
            }
        };
        // SAFETY: As above.
        to_result(unsafe { sys::ib_set_vf_guid(device, vf, port, guid, kind as c_int) })
    }

    /// Describes one. A provider may give zero for a GUID that has not been set.
    pub fn get_vf_config(&self, vf: u32) -> Result<VfConfig> {
        let (device, vf, port) = (self.device().as_raw(), self.check_vf(vf)?, self.number());
        let mut info = sys::ifla_vf_info::default();
        let [mut node_guid, mut port_guid] = [sys::ifla_vf_guid::default(); 2];
        // SAFETY: The device is registered, and has this port and this VF.
        unsafe {
            to_result(sys::ib_get_vf_config(device, vf, port, &raw mut info))?;
            sys::ib_get_vf_guid(device, vf, port, &raw mut node_guid, &raw mut port_guid);
        }
        Ok(VfConfig {
            link_state: VfLinkState::from_raw(info.linkstate)?,
            node_guid: node_guid.guid,
            port_guid: port_guid.guid,
        })
    }

    /// Reads its counters.
    pub fn get_vf_stats(&self, vf: u32) -> Result<Stats64> {
        let (vf, mut raw) = (self.check_vf(vf)?, sys::ifla_vf_stats::default());
        // SAFETY: The device is registered, and has this port and this VF.
        to_result(unsafe {
            sys::ib_get_vf_stats(self.device().as_raw(), vf, self.number(), &mut raw)
        })?;
        Ok(Stats64 {
            rx_packets: raw.rx_packets,
            rx_bytes: raw.rx_bytes,
            tx_packets: raw.tx_packets,
            tx_bytes: raw.tx_bytes,
            multicast: raw.multicast,
            ..Stats64::default()
        })
    }
}
