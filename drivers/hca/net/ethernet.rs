// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The Ethernet interface. It outlasts resets of the card, with its addresses, routes and settings.

mod card;
mod filter;
mod interface;
mod netdev_ops;
mod port;
mod stats;

use super::{rx::LONGEST_FRAME, wiring};
use crate::core::{hw, DeviceEvent, Hca, Subscription};
use connectx::{
    ifc::{mac_from_u64, NicVportContext},
    Layout,
};
use interface::{Ethernet, EthernetDevice, FRAME_OVERHEAD};
use io::work::Worker;
use kernel::{
    prelude::*,
    sync::{aref::ARef, Arc},
};
use netdev::{ethernet, NetDevice, Rtnl};
use netdev_ops::EthernetOps;

/// Keeps the interface registered.
pub(crate) struct Registration(ethernet::Registration<Ethernet>);

impl Registration {
    pub(crate) fn new(hca: &Arc<Hca>) -> Result<Self> {
        let Some(queues) = wiring::max_channels(hca) else {
            dev_err!(hca.pci(), "the card lacks the queues that Ethernet needs\n");
            return Err(ENODEV);
        };
        let port = hw::EthPort(hca.clone());
        let longest = port.max_mtu()?.min(LONGEST_FRAME as u16);
        let config = ethernet::Config {
            address: mac_from_u64(port.query_vport()?.get(NicVportContext::PERMANENT_ADDRESS)),
            max_mtu: u32::from(longest).saturating_sub(FRAME_OVERHEAD),
            features: wiring::features(hca),
            queues,
        };
        let data = Ethernet::new(hca, queues)?;
        let registration = ethernet::Registration::new::<EthernetOps>(hca.pci(), data, &config)?;
        let device = registration.device();
        device.data().channels.set_xps(device, &Rtnl::lock());
        Ok(Self(registration))
    }

    pub(crate) fn netdev(&self) -> ARef<NetDevice> {
        (&**self.0.device()).into()
    }

    /// Gives the interface a running card.
    pub(crate) fn attach(&self, hca: &Arc<Hca>) -> Result<Attachment> {
        let device = self.0.device();
        let (refresh, held) = (device.data().refresh.clone(), device.hold());
        let attachment = Attachment {
            _worker: refresh.bind(move || Ethernet::refresh(&held))?,
            _events: (hca.notifier.device).subscribe(move |_: DeviceEvent| refresh.schedule())?,
            _card: Detach(device.hold()),
        };
        Ethernet::attach(device, hca)?;
        Ok(attachment)
    }
}

/// Dropping it takes the card from the interface, which stays up without carrier.
pub(crate) struct Attachment {
    _events: Subscription,
    _worker: Worker,
    _card: Detach,
}

struct Detach(ARef<EthernetDevice>);

impl Drop for Detach {
    fn drop(&mut self) {
        Ethernet::detach(&self.0);
    }
}
