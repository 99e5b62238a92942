// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! What `ip link set … vf` reaches of the function's VFs.

use super::IbDev;
use crate::core::VfSettings;
use connectx::{
    ifc::{HcaVportContext as Vport, QueryVportCounterOut as Counters},
    Layout,
};
use kernel::prelude::*;
use netdev::{Stats64, VfConfig, VfLinkState, VfSetting};
use rdma::provider::VfOps;

const POLICIES: [(VfLinkState, u8); 3] = [
    (VfLinkState::Disable, Vport::POLICY_DOWN),
    (VfLinkState::Enable, Vport::POLICY_UP),
    (VfLinkState::Auto, Vport::POLICY_FOLLOW),
];

/// A function with VFs has one port.
impl VfOps for IbDev {
    fn set_vf(&self, _port: u32, vf: u32, setting: VfSetting) -> Result {
        let mut change = VfSettings::default();
        match setting {
            VfSetting::NodeGuid(guid) => change.node_guid = Some(guid),
            VfSetting::PortGuid(guid) => change.port_guid = Some(guid),
            VfSetting::LinkState(state) => {
                change.policy = POLICIES.iter().find(|it| it.0 == state).map(|it| it.1);
            }
        }
        self.sriov.set(&self.hca, vf, change)
    }

    fn get_vf_config(&self, _port: u32, vf: u32) -> Result<VfConfig> {
        let context = self.sriov.query(&self.hca, vf)?;
        let policy = context.get(Vport::VPORT_STATE_POLICY);
        Ok(VfConfig {
            link_state: POLICIES.iter().find(|it| it.1 == policy).ok_or(EIO)?.0,
            node_guid: context.get(Vport::NODE_GUID),
            port_guid: context.get(Vport::PORT_GUID),
        })
    }

    fn get_vf_stats(&self, _port: u32, vf: u32) -> Result<Stats64> {
        let counters = self.sriov.counters(&self.hca, vf)?;
        Ok(Stats64 {
            rx_packets: counters.get(Counters::RX_UNICAST_PACKETS),
            rx_bytes: counters.get(Counters::RX_UNICAST_OCTETS),
            tx_packets: counters.get(Counters::TX_UNICAST_PACKETS),
            tx_bytes: counters.get(Counters::TX_UNICAST_OCTETS),
            multicast: counters.get(Counters::RX_MULTICAST_PACKETS),
            ..Stats64::default()
        })
    }
}
