// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! IPoIB's formats and rules. They call nothing in the kernel, so cargo tests them on the host.

pub mod carrier;
pub mod cm;
pub mod mode;
pub mod mtu;
pub mod qpn;
pub mod retry;
pub mod text;
pub mod window;
pub mod wire;
