// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The tracepoints of a firmware queue. Only a module that links `rust/bindings/trace.c` may call
//! them. They work in any context.

use crate::pci::PciDev;

/// A command has been handed to the device.
#[inline]
pub fn command(device: &PciDev, slot: u32, opcode: u16) {
    // SAFETY: The device is alive.
    unsafe { sys::rs_trace_command(device.as_raw(), slot, opcode) }
}

/// The device has answered the command in `slot`.
#[inline]
pub fn reply(device: &PciDev, slot: u32, status: u8, syndrome: u32) {
    // SAFETY: The device is alive.
    unsafe { sys::rs_trace_reply(device.as_raw(), slot, status, syndrome) }
}

/// An event has been read from a queue. `number` is that of the object, if it concerns one.
#[inline]
pub fn event(device: &PciDev, queue: u32, kind: u8, subtype: u8, number: u32) {
    // SAFETY: The device is alive.
    unsafe { sys::rs_trace_event(device.as_raw(), queue, kind, subtype, number) }
}
