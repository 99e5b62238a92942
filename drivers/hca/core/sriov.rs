// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Hosting virtual functions (VFs) on an InfiniBand port.
//!
//! VF `n` has the function id and the vport `n + 1`. The firmware asks for its pages by that id.

use super::hca::Hca;
use connectx::{
    ifc::{
        DisableHca, EnableHca, GeneralCaps, HcaVportContext as Vport, ModifyHcaVportContext,
        QueryHcaVportContext, QueryHcaVportContextOut, QueryVportCounter, QueryVportCounterOut,
    },
    Layout,
};
use kernel::{
    prelude::*,
    sync::{new_mutex, Arc, Mutex},
};

/// What the administrator has set of a VF, which a reset makes the firmware forget.
#[derive(Clone, Copy, Default)]
pub(crate) struct VfSettings {
    pub(crate) node_guid: Option<u64>,
    pub(crate) port_guid: Option<u64>,
    pub(crate) policy: Option<u8>,
}

impl VfSettings {
    fn apply(&self, hca: &Hca, vport: u16) -> Result {
        let selected = [
            self.node_guid.map(|_| Vport::SELECT_NODE_GUID),
            self.port_guid.map(|_| Vport::SELECT_PORT_GUID),
            self.policy.map(|_| Vport::SELECT_STATE_POLICY),
        ];
        let context = Vport::ZERO
            .with(Vport::FIELD_SELECT, selected.into_iter().flatten().sum())
            .with(Vport::NODE_GUID, self.node_guid.unwrap_or(0))
            .with(Vport::PORT_GUID, self.port_guid.unwrap_or(0))
            .with(Vport::VPORT_STATE_POLICY, self.policy.unwrap_or(0));
        if context.get(Vport::FIELD_SELECT) != 0 {
            let command = ModifyHcaVportContext::default()
                .with(ModifyHcaVportContext::OTHER_VPORT, true)
                .with(ModifyHcaVportContext::VPORT_NUMBER, vport)
                .with(ModifyHcaVportContext::CONTEXT, context);
            hca.cmd().exec(&command)?;
        }
        Ok(())
    }
}

#[derive(Default)]
struct State {
    /// Of each VF that there has ever been.
    settings: KVec<VfSettings>,
    /// How many this run of the firmware has enabled.
    enabled: u16,
}

/// The VFs of a physical function. It lasts from probe to removal.
#[pin_data]
pub(crate) struct Sriov {
    #[pin]
    state: Mutex<State>,
}

impl Sriov {
    pub(crate) fn new() -> Result<Arc<Self>> {
        Arc::pin_init(
            pin_init!(Self { state <- new_mutex!(State::default()) }),
            GFP_KERNEL,
        )
    }

    /// Enables or disables VFs until there are `count`. After a failure there are none.
    #[inline(never)]
    pub(crate) fn resize(&self, hca: &Hca, count: u16) -> Result {
        let state = &mut *self.state.lock();
        let result = state.enable(hca, count);
        while state.enabled > if result.is_ok() { count } else { 0 } {
            // A failure has been logged. The pages of that VF then stay until the function stops.
            let _ = hca
                .cmd()
                .exec(&DisableHca::default().with(DisableHca::FUNCTION_ID, state.enabled));
            state.enabled -= 1;
        }
        result
    }

    /// Sets those of `change` that are given.
    pub(crate) fn set(&self, hca: &Hca, vf: u32, change: VfSettings) -> Result {
        let state = &mut *self.state.lock();
        change.apply(hca, state.vport(vf)?)?;
        let kept = state.settings.get_mut(vf as usize).ok_or(EINVAL)?;
        kept.node_guid = change.node_guid.or(kept.node_guid);
        kept.port_guid = change.port_guid.or(kept.port_guid);
        kept.policy = change.policy.or(kept.policy);
        Ok(())
    }

    pub(crate) fn query(&self, hca: &Hca, vf: u32) -> Result<Vport> {
        let command = QueryHcaVportContext::default()
            .with(QueryHcaVportContext::OTHER_VPORT, true)
            .with(
                QueryHcaVportContext::VPORT_NUMBER,
                self.state.lock().vport(vf)?,
            );
        Ok(hca
            .cmd()
            .exec(&command)?
            .get(QueryHcaVportContextOut::CONTEXT))
    }

    pub(crate) fn counters(&self, hca: &Hca, vf: u32) -> Result<QueryVportCounterOut> {
        let command = QueryVportCounter::default()
            .with(QueryVportCounter::OTHER_VPORT, true)
            .with(
                QueryVportCounter::VPORT_NUMBER,
                self.state.lock().vport(vf)?,
            );
        Ok(hca.cmd().exec(&command)?)
    }
}

impl State {
    fn vport(&self, vf: u32) -> Result<u16> {
        (vf < self.enabled.into())
            .then(|| vf as u16 + 1)
            .ok_or(EINVAL)
    }

    fn enable(&mut self, hca: &Hca, count: u16) -> Result {
        // On Ethernet a VF needs the card's switch, which this driver does not manage.
        if count > 0
            && (hca.caps.general.is_ethernet() || !hca.cap(GeneralCaps::VPORT_GROUP_MANAGER))
        {
            dev_err!(
                hca.pci(),
                "virtual functions need a port in InfiniBand mode, and firmware that offers them\n"
            );
            return Err(EOPNOTSUPP);
        }
        while self.enabled < count {
            let (index, function) = (usize::from(self.enabled), self.enabled + 1);
            if self.settings.len() == index {
                self.settings.push(VfSettings::default(), GFP_KERNEL)?;
            }
            hca.cmd()
                .exec(&EnableHca::default().with(EnableHca::FUNCTION_ID, function))?;
            self.enabled = function;
            self.settings[index].apply(hca, function)?;
        }
        Ok(())
    }
}
