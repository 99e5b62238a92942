// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Offers the pvrdma back end to QEMU 7.2 in place of libibverbs, through `LD_PRELOAD`.
//!
//! This is the C interface alone. `PVRDMA_MAD_PIPE` names the device's `mad-chardev`.
//!
//! # Safety
//!
//! Each function may be called only as its manual page says, with objects that this library made
//! and that are not yet destroyed. The comments call that the *verbs contract*. It makes valid the
//! references and boxes that stand for C pointers in the signatures.

mod abi;
mod device;
mod mr;
mod queues;

use std::ffi::c_int;
use std::sync::{Arc, OnceLock};

use pvrdma_backend::Host;

const EINVAL: c_int = 22;

static HOST: OnceLock<Arc<Host>> = OnceLock::new();

fn host() -> &'static Host {
    HOST.get().expect("the device is opened before it is used")
}

fn status(outcome: Option<()>) -> c_int {
    outcome.map_or(EINVAL, |()| 0)
}
