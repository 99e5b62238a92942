// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Firmware commands, their replies and the contexts inside them.
//!
//! Fields keep the names of the adapter's reference manual. A test checks each against the
//! kernel's `mlx5_ifc.h`.

use crate::{layout::Description, Layout};

mod opcode;
pub use opcode::Opcode;

macro_rules! modules {
    ($($module:ident),*) => {
        $(pub use $module::*;)*

        /// The layouts of every module here.
        pub const LAYOUTS: &[&[Description]] = &[$($module::LAYOUTS),*];
    };
}

pub mod caps;
pub mod common;
pub mod counters;
pub mod cq;
pub mod dct;
pub mod devx;
pub mod eq;
pub mod eth_port;
pub mod flow_table;
pub mod function;
pub mod management;
pub mod memic;
pub mod mkey;
pub mod net_caps;
pub mod nic_vport;
pub mod port;
pub mod qp;
pub mod register;
pub mod rq;
pub mod sq;
pub mod srq;
pub mod tir;
pub mod xrq;

modules!(
    caps, common, counters, cq, dct, devx, eq, function, management, memic, mkey, port, qp,
    register, sq, srq, xrq, eth_port, flow_table, net_caps, nic_vport, rq, tir
);

/// A layout that starts with a [`MboxIn`] and that the card answers.
pub trait Command: Layout {
    /// The answer, which starts with a [`MboxOut`].
    type Reply: Layout;
}

/// Makes each layout a [`Command`] whose `Default` value has the opcode of the same name.
#[macro_export]
macro_rules! commands {
    ($($name:ident -> $reply:ty;)*) => {$(
        impl $crate::Command for $name {
            type Reply = $reply;
        }

        impl Default for $name {
            #[inline]
            fn default() -> Self {
                let mut command = <Self as $crate::Layout>::ZERO;
                command.0[..2].copy_from_slice(&($crate::ifc::Opcode::$name as u16).to_be_bytes());
                command
            }
        }
    )*};
}
