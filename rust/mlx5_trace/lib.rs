// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The tracepoints of `mlx5_rs`, which `include/mlx5_rs_trace.h` defines. Calling one is `unsafe`,
//! so the driver cannot do that itself. They work in any context.

use io::pci::PciDev;

/// A command has been posted to the command queue.
#[inline]
pub fn command(device: &PciDev, slot: u32, opcode: u16) {
    // SAFETY: The device is alive.
    unsafe { sys::rs_trace_command(device.as_raw(), slot, opcode) }
}

/// The firmware has completed the command in `slot`.
#[inline]
pub fn reply(device: &PciDev, slot: u32, status: u8, syndrome: u32) {
    // SAFETY: The device is alive.
    unsafe { sys::rs_trace_reply(device.as_raw(), slot, status, syndrome) }
}

/// An EQE has been read from EQ `eqn`. `number` is that of the object, if it concerns one.
#[inline]
pub fn event(device: &PciDev, eqn: u32, event_type: u8, sub_type: u8, number: u32) {
    // SAFETY: The device is alive.
    unsafe { sys::rs_trace_event(device.as_raw(), eqn, event_type, sub_type, number) }
}
