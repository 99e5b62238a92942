// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Devices, DMA, interrupts and locks: what the `kernel` crate lacks.
