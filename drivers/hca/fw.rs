// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The firmware: commands, the objects that they make, pages, events and health.
//!
//! `Documentation/firmware.md` has the rules for the lifetime of DMA memory.

mod buffer;
mod caps;
mod command_queue;
mod eq;
mod error;
mod events;
mod failures;
mod firmware;
mod hca;
mod health;
mod lifecycle;
mod message;
mod object;
mod overdue;
mod pages;
mod quarantine;
mod release;
mod segment;
mod transaction;
mod uar;
mod usage;

pub(crate) use self::{
    buffer::{DoorbellRecord, LOG_PAGE_SIZE},
    caps::Caps,
    error::CommandError,
    events::{CqEvent, DeviceEvent, Subscription},
    hca::Hca,
    lifecycle::Running,
    object::Object,
    transaction::LONG_COMMAND,
    uar::{Doorbells, Uar},
    usage::Kind,
};
