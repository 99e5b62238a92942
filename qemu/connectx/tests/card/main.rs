// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Drives two cards on one cable, as a driver would, without a guest.

mod atomics;
mod commands;
mod connected;
mod dc;
mod device_memory;
mod doorbells;
mod explanations;
mod log;
mod memory;
mod mkeys;
mod paging;
mod profiles;
mod queues;
mod rig;
mod signatures;
mod steering;
mod tag_matching;
mod uar_pages;
mod uctx;
mod ud;
mod umr;
mod verbs;
mod vls;
