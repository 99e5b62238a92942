// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The link kind `ipoib`: `rtnl_link_ops`, with the attributes `IFLA_IPOIB_PKEY`, `IFLA_IPOIB_MODE`
//! and `IFLA_IPOIB_UMCAST`.

use crate::{
    ethtool::IpoibEthtoolOps,
    interface::{Interface, IpoibDevice, Origin},
    netdev_ops::IpoibNetDeviceOps,
    protocol::{
        mode::Mode,
        text,
        wire::{BroadcastDomain, HwAddr},
    },
    sysfs,
};
use kernel::prelude::*;
use netdev::{sysfs::Attribute, LinkOps, LinkOptions, LinkRequest, Rtnl, Unregistered};

pub(crate) struct IpoibLinkOps;

impl LinkOps<Interface> for IpoibLinkOps {
    const KIND: &'static CStr = c"ipoib";
    const ATTRIBUTES: &'static [Attribute<Interface>] = sysfs::FILES;

    type NetDeviceOps = IpoibNetDeviceOps;
    type EthtoolOps = IpoibEthtoolOps;

    /// Makes a P_Key child.
    fn newlink(
        mut new: Unregistered<'_, Interface>,
        parent: &IpoibDevice,
        request: &LinkRequest<Interface>,
        rtnl: &Rtnl,
    ) -> Result {
        if parent.data().parent().is_some() {
            return Err(EINVAL);
        }
        let ([pkey, mode, umcast], inherited) = (request.options, parent.data().settings());
        let pkey = text::full_pkey(pkey.unwrap_or(inherited.pkey)).ok_or(EINVAL)?;
        let guid = match &request.address {
            Some(address) => Some(HwAddr::guid(address).ok_or(EINVAL)?),
            None => inherited.guid,
        };
        let resources = parent.data().resources()?;
        let interface = Interface::new(
            &mut new,
            (&resources.port, &parent.data().port),
            Origin::Netlink(parent.hold()),
            pkey,
            guid,
        )?;
        if let Some(broadcast) = &request.broadcast {
            interface.update(|settings| settings.scope = BroadcastDomain::scope_of(broadcast));
        }
        let device = Interface::register(interface, new, rtnl)?;
        Self::changelink(&device, &[None, mode, umcast], rtnl)?;
        request.mtu.map_or(Ok(()), |mtu| device.set_mtu(mtu, rtnl))
    }

    fn changelink(
        device: &IpoibDevice,
        &[pkey, mode, umcast]: &LinkOptions,
        rtnl: &Rtnl,
    ) -> Result {
        let interface = device.data();
        if pkey.is_some_and(|pkey| text::full_pkey(pkey) != Some(interface.settings().pkey)) {
            return Err(EINVAL);
        }
        if let Some(mode) = mode {
            Interface::set_mode(device, Mode::from_number(mode).ok_or(EINVAL)?, rtnl)?;
        }
        if let Some(umcast) = umcast {
            interface.update(|settings| settings.umcast = umcast != 0);
        }
        Ok(())
    }

    fn fill_info(device: &IpoibDevice) -> LinkOptions {
        let (settings, mode) = (device.data().settings(), device.data().mode());
        [settings.pkey, mode as u16, settings.umcast.into()].map(Some)
    }
}
