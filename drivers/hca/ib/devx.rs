// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! DEVX, with which a process describes its queues in the firmware's own terms.
//!
//! [`connectx::devx`] checks each command and writes it anew. This side knows what the process
//! owns, keeps what an object names for as long as the object, and stamps the uid.

mod answer;
mod channel;
mod events;
mod general;
mod names;
mod object;
mod umem;

pub(super) use self::names::Listing;

use self::{events::PortEvents, names::Names};
use super::{IbDev, User};
use crate::core::{hw, Uctx};
use connectx::devx::Limits;
use kernel::prelude::*;
use rdma::uverbs::ioctl::Definition;

/// What a ucontext with DEVX has.
pub(super) struct DevxContext {
    port_events: PortEvents,
    pub(super) names: Names,
    pub(super) uctx: Uctx,
}

impl DevxContext {
    pub(super) fn new(device: &IbDev) -> Result<Self> {
        Ok(Self {
            port_events: PortEvents::new()?,
            names: Names::new()?,
            uctx: device.hca.create_uctx()?,
        })
    }

    fn of<'a>(user: &User<'a>) -> Result<&'a Self> {
        user.ucontext.devx.as_ref().ok_or(EINVAL)
    }
}

pub(super) fn is_offered(device: &IbDev) -> bool {
    Uctx::is_offered(&device.hca.caps.general)
}

pub(super) fn declare(device: &IbDev, definition: &mut Definition<IbDev>) -> Result {
    if !is_offered(device) {
        return Ok(());
    }
    definition.method::<general::Other>()?;
    definition.method::<general::QueryEqn>()?;
    definition.object::<umem::UmemObject>()?;
    definition.method::<umem::RegisterUmem>()?;
    definition.object::<object::DevxObject>()?;
    definition.method::<object::CreateObject>()?;
    definition.method::<object::ModifyObject>()?;
    definition.method::<object::QueryObject>()?;
    definition.file::<{ channel::KIND }, channel::CreateChannel>()?;
    definition.method::<channel::Subscribe>()
}

fn limits(device: &IbDev) -> Limits<'_> {
    let gid_tables = device.ports.iter().map(|port| port.constants.gid_tbl_len);
    Limits {
        general: &device.hca.caps.general,
        atomic: &device.hca.caps.atomic,
        pkey_tbl_len: device.node.pkey_tbl_len,
        gid_tbl_len: gid_tables.min().unwrap_or(0),
        counter_set_id: device.q_counter.as_ref().map_or(0, hw::QCounter::id),
    }
}
