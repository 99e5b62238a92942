// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The port's link, pause and priorities, as `ethtool` and `dcb` set them.

use super::{interface::Ethernet, netdev_ops::EthernetOps, stats};
use crate::{
    core::{is_vf, Hca},
    net::{Channels, Ethtool, HasChannels},
};
use connectx::{
    ifc::{Pfcc, Ptys},
    link_mode::Mask,
    Layout,
};
use io::pci::PciDev;
use kernel::{prelude::*, sync::Arc};
use netdev::{
    ethernet,
    ethtool::{LinkSettings, Pause, PortOps},
};

impl HasChannels for Ethernet {
    const PORT_STATS: &'static [&'static str] = stats::NAMES;

    fn channels(&self) -> &Channels {
        &self.channels
    }

    fn pci(&self) -> &PciDev {
        &self.pci
    }

    fn hca(&self) -> Option<Arc<Hca>> {
        Some(self.state.lock().port().ok()?.0.clone())
    }

    fn link_speed(&self) -> Option<u32> {
        Ethtool::get_link_ksettings(self).ok()?.speed
    }

    fn port_stats(&self, values: &mut [u64]) {
        // What cannot be read shows as zero.
        let _ = self
            .state
            .lock()
            .card
            .as_ref()
            .map(|card| stats::read(card, values));
    }
}

impl PortOps<Ethernet> for Ethtool {
    fn get_link_ksettings(this: &Ethernet) -> Result<LinkSettings> {
        let ptys = this.state.lock().port()?.query_ptys()?;
        Ok(LinkSettings {
            supported: ptys.modes(Mask::Capability).collect(),
            advertised: ptys.modes(Mask::Admin).collect(),
            negotiates: !ptys.get(Ptys::AN_DISABLE_ADMIN),
            speed: ptys.modes(Mask::Oper).last().map(|(speed, _)| speed),
        })
    }

    fn set_link_ksettings(this: &Ethernet, new: &LinkSettings) -> Result {
        let state = &mut *this.state.lock();
        let now = state.managed_port()?.query_ptys()?;
        let limited = now.limited_to(|mode| match new.negotiates {
            true => new.advertised.contains(mode),
            false => new.speed == Some(mode.0),
        });
        let is_forced = !new.negotiates && now.get(Ptys::AN_DISABLE_CAP);
        let ptys = limited
            .ok_or(EINVAL)?
            .with(Ptys::AN_DISABLE_ADMIN, is_forced);
        state.port()?.set_ptys(ptys)?;
        state.chosen.ptys = Some(ptys);
        state.retrain()
    }

    fn get_pauseparam(this: &Ethernet) -> Result<Pause> {
        let pfcc = this.state.lock().port()?.query_pfcc()?;
        let (rx, tx) = (pfcc.get(Pfcc::PPRX), pfcc.get(Pfcc::PPTX));
        Ok(Pause { rx, tx })
    }

    fn set_pauseparam(this: &Ethernet, pause: Pause) -> Result {
        let state = &mut *this.state.lock();
        let priorities = state.port()?.query_pfcc()?.get(Pfcc::PFCTX);
        state.set_flow_control(pause, if pause.rx || pause.tx { 0 } else { priorities })
    }
}

impl ethernet::EthernetOps<Ethernet> for EthernetOps {
    type EthtoolOps = Ethtool;

    /// As on stock, so that the interface keeps its name.
    fn port_number(this: &Ethernet) -> Option<u8> {
        (!is_vf(&this.pci)).then(|| this.pci.pci().dev_id() as u8 & 7)
    }

    fn get_pfc(this: &Ethernet) -> Result<u8> {
        Ok(this.state.lock().port()?.query_pfcc()?.get(Pfcc::PFCTX))
    }

    fn set_pfc(this: &Ethernet, priorities: u8) -> Result {
        let state = &mut *this.state.lock();
        if state.port()?.query_pfcc()?.get(Pfcc::PFCTX) == priorities {
            return Ok(());
        }
        state.set_flow_control(
            Pause {
                rx: false,
                tx: false,
            },
            priorities,
        )?;
        state.retrain()
    }

    /// The port trusts DSCPs while any has a priority. The others have that of their top bits.
    fn set_dscp_priorities(this: &Ethernet, given: &[Option<u8>; 64]) -> Result {
        let all = core::array::from_fn(|dscp| given[dscp].unwrap_or(dscp as u8 / 8));
        let priorities = given.iter().any(Option::is_some).then_some(all);
        let state = &mut *this.state.lock();
        state.managed_port()?.set_dscp_priorities(priorities)?;
        state.chosen.dscp_priorities = priorities;
        Ok(())
    }
}
