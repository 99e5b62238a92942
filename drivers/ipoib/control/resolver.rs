// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The work that talks to the SA: it queries PathRecords and joins multicast groups.
//!
//! Packets wait for it, and writeback may wait for them. So it has a thread in reserve, starts no
//! I/O to get memory, and calls no verb that needs the firmware.

use super::{
    mcast::McastGroups,
    mcast_attach::WantedMgids,
    pass::{is_subnet_change, Endpoint, Pacer, Pass},
    path::PathResolver,
};
use crate::works::WorkFlag;
use io::work::Worker;
use kernel::{prelude::*, sync::Arc};
use rdma::consumer::McastAttr;

/// Starts the work, for an interface whose broadcast group has these attributes.
pub(super) fn start(
    pass: &Pass<'_>,
    endpoint: Endpoint,
    broadcast: McastAttr,
    wanted: Arc<WantedMgids>,
) -> Result<Worker> {
    let works = &pass.interface().works;
    let port_events = pass.port().register_event_handler(&works.resolver)?;
    let (mut paths, mut groups) = (PathResolver::new()?, McastGroups::new(wanted)?);
    let (mut pacer, device) = (Pacer::new(pass.resources.clone()), pass.device.hold());
    let worker = works.resolver.bind(move || {
        let interface = device.data();
        pacer.run(&device, &interface.works.resolver, |pass| {
            pass.subnet_changed = interface.works.take(WorkFlag::Rejoined);
            if is_subnet_change(port_events.take_events()) {
                pass.subnet_changed = true;
                interface.neigh.paths.mark_all_stale();
            }
            paths.step(pass, &endpoint, broadcast.traffic_class);
            groups.step(pass, &endpoint, &broadcast);
        });
    })?;
    works.resolver.schedule();
    Ok(worker)
}
