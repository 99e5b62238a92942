// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Drives two cards on one cable, as a driver would, without a guest.

mod commands;
mod datagrams;
mod doorbells;
mod keys;
mod memory;
mod profiles;
mod queues;
mod reliable;
mod rig;
mod verbs;
