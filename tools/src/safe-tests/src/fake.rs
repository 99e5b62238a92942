// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! What the files under test import, on top of `std`.

pub mod bindings;
pub mod kernel_crate;
pub mod pci;

#[derive(Clone, Copy, PartialEq)]
pub struct Gid(pub u8);
