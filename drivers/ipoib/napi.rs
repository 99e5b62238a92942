// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The NAPI polls: one for UD receives, one for connected-mode receives and one for each transmit
//! ring.

use crate::{
    interface::{IpoibDevice, NAPI_CM_RX, NAPI_FIRST_TX, NAPI_UD_RX},
    resources::Resources,
    ud::UdTransport,
};
use kernel::{
    prelude::*,
    sync::{aref::ARef, Arc},
};
use netdev::{EnabledNapi, Napi, NapiPoll, Poller};

/// Enables all the interface's NAPI contexts, until the result is dropped.
pub(crate) fn enable_all(
    device: &IpoibDevice,
    resources: &Arc<Resources>,
) -> Result<KVec<EnabledNapi>> {
    let interface = device.data();
    let tx = interface.tx_rings.iter().map(|ring| &ring.napi);
    let ud = resources.ud.as_ref().map(|_| &interface.ud_rx.napi);
    let (poller, mut enabled) = (
        Arc::new(IpoibPoller(device.hold(), resources.clone()), GFP_KERNEL)?,
        KVec::new(),
    );
    for napi in Iterator::chain(Iterator::chain(tx, ud), [&interface.cm_rx.napi]) {
        enabled.push(Napi::enable(napi, device, poller.clone())?, GFP_KERNEL)?;
    }
    Ok(enabled)
}

struct IpoibPoller(ARef<IpoibDevice>, Arc<Resources>);

impl Poller for IpoibPoller {
    fn poll(&self, poll: &mut NapiPoll<'_>, budget: u32) -> u32 {
        let interface = self.0.data();
        interface.poll_batch.begin();
        match poll.index() {
            NAPI_UD_RX => self.1.ud.as_ref().map_or(0, |ud| {
                ud.poll(&interface.neigh.paths, self.0.features(), poll, budget)
            }),
            NAPI_CM_RX => interface.cm_rx.poll(poll, budget),
            index => {
                interface.tx_rings[index - NAPI_FIRST_TX].poll();
                0
            }
        }
    }

    fn end_poll(&self) {
        self.0.data().poll_batch.end(&self.0.data().tx_rings);
    }

    fn rearm(&self, index: usize) -> bool {
        let interface = self.0.data();
        match index {
            NAPI_UD_RX => self.1.ud.as_ref().is_some_and(UdTransport::rearm),
            NAPI_CM_RX => interface.cm_rx.rearm(),
            index => interface.tx_rings[index - NAPI_FIRST_TX].rearm(),
        }
    }
}
