// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Drives two cards on one cable, as a driver would, without a guest.

mod commands;
mod connected;
mod doorbells;
mod explanations;
mod log;
mod memory;
mod mkeys;
mod profiles;
mod queues;
mod rig;
mod ud;
mod umr;
mod verbs;
mod vls;
