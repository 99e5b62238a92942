// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The NAPI polls: one for UD receives, one for connected-mode receives and one for each transmit
//! ring.

use crate::interface::{Interface, IpoibDevice, NAPI_CM_RX, NAPI_FIRST_TX, NAPI_UD_RX};
use kernel::prelude::*;
use netdev::{EnabledNapi, Napi, NapiOps, NapiPoll};

/// Enables all the interface's NAPI contexts, until the result is dropped.
pub(crate) fn enable_all(device: &IpoibDevice) -> Result<KVec<EnabledNapi>> {
    let interface = device.data();
    let tx = interface.tx_rings.iter().map(|ring| ring.cq.napi());
    let mut enabled = KVec::new();
    for napi in Iterator::chain(tx, [interface.ud.napi(), &interface.cm_rx.napi]) {
        enabled.push(Napi::enable::<_, IpoibNapiOps>(napi, device)?, GFP_KERNEL)?;
    }
    Ok(enabled)
}

struct IpoibNapiOps;

impl NapiOps<Interface> for IpoibNapiOps {
    fn poll(device: &IpoibDevice, poll: &mut NapiPoll<'_>, budget: u32) -> u32 {
        let interface = device.data();
        interface.poll_batch.begin();
        match poll.index() {
            NAPI_UD_RX => {
                interface
                    .ud
                    .poll(&interface.neigh.paths, device.features(), poll, budget)
            }
            NAPI_CM_RX => interface.cm_rx.poll(poll, budget),
            index => {
                interface.tx_rings[index - NAPI_FIRST_TX].poll();
                0
            }
        }
    }

    fn end_poll(device: &IpoibDevice) {
        device.data().poll_batch.end(&device.data().tx_rings);
    }

    fn rearm(device: &IpoibDevice, index: usize) -> bool {
        let interface = device.data();
        match index {
            NAPI_UD_RX => interface.ud.rearm(),
            NAPI_CM_RX => interface.cm_rx.rearm(),
            index => interface.tx_rings[index - NAPI_FIRST_TX].rearm(),
        }
    }
}
