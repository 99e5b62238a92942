// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The function and its firmware: commands, objects, pages, events and health. It knows no verbs.
//!
//! `Documentation/firmware.md` has the rules for the lifetime of DMA memory.

mod buf;
mod caps;
mod cmd;
mod device;
mod devlink;
mod eq;
mod events;
mod firmware;
mod hca;
mod health;
pub(crate) mod hw;
mod hwmon;
mod ids;
mod init_seg;
mod lifecycle;
mod notifier;
mod object;
mod pages;
mod quarantine;
mod sriov;
mod uar;
mod uctx;
mod usage;
mod vsc;

pub(crate) use self::{
    buf::{DbRecord, Paging, Pas, PasList, WqBuffer, WqMemory},
    caps::Caps,
    cmd::{CmdError, LONG_COMMAND},
    device::CoreDev,
    devlink::Devlink,
    hca::Hca,
    hwmon::Hwmon,
    ids::{is_vf, IDS},
    lifecycle::Running,
    notifier::{CqEvent, DeviceEvent, Subscription},
    uar::{log_uars_per_page, Doorbells, Uar},
    uctx::Uctx,
    usage::Resource,
};
pub(crate) use sriov::{Sriov, VfSettings};
