// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The firmware: commands, the objects that they make, pages, events and health.
//!
//! `Documentation/firmware.md` has the rules for the lifetime of DMA memory.

mod caps;
mod command_queue;
mod db;
mod eq;
mod error;
mod events;
mod failures;
mod firmware;
mod hca;
mod health;
mod init_seg;
mod lifecycle;
mod mailbox;
mod object;
mod overdue;
mod pages;
mod quarantine;
mod release;
mod transaction;
mod uar;
mod usage;

pub(crate) use self::{
    caps::Caps,
    db::{DoorbellRecord, LOG_PAGE_SIZE},
    error::CommandError,
    events::{CqEvent, DeviceEvent, Subscription},
    hca::Hca,
    lifecycle::Running,
    object::Object,
    transaction::LONG_COMMAND,
    uar::{Doorbells, Uar},
    usage::Kind,
};
