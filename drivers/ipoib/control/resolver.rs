// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The work that finds paths and joins groups.
//!
//! Packets wait for it, and writeback may wait for them. So it has a thread in reserve, starts no
//! I/O to get memory, and calls no verb that needs the firmware.

use super::{attachments::Wanted, groups::Groups, has_changed, paths::Paths, Pacer, Place};
use crate::{data::Signal, interface::Device};
use io::work::Worker;
use kernel::{prelude::*, sync::Arc};
use rdma::consumer::GroupAttr;

/// Starts the work, for an interface whose broadcast group has these attributes.
pub(super) fn start(
    device: &Device,
    place: Place,
    broadcast: GroupAttr,
    wanted: Arc<Wanted>,
) -> Result<Worker> {
    let alarm = &device.data().alarm;
    let watch = device.data().family.port.watch(&alarm.resolver)?;
    let (mut paths, mut groups) = (Paths::new()?, Groups::new(wanted)?);
    let (mut pacer, device) = (Pacer::new(), device.hold());
    let worker = alarm.resolver.bind(move || {
        let interface = device.data();
        pacer.run(&device, &interface.alarm.resolver, |pass| {
            pass.subnet_changed = interface.alarm.take(Signal::Rejoined);
            if has_changed(watch.take_events()) {
                pass.subnet_changed = true;
                interface.neighbours.paths.doubt_all();
            }
            paths.step(pass, &place, broadcast.traffic_class);
            groups.step(pass, &place, &broadcast);
        });
    })?;
    alarm.resolver.schedule();
    Ok(worker)
}
