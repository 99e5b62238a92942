// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Devices, DMA, interrupts and locks: what the `kernel` crate lacks.
//!
//! The interfaces are sound for whatever the CPU does. No type can stop a driver from giving its
//! device a wrong DMA address, or from freeing memory that the device still uses.

pub mod bus;
#[cfg(pci)]
pub mod devlink;
#[cfg(pci)]
pub mod dma;
#[cfg(pci)]
pub mod hwmon;
#[cfg(pci)]
pub mod irq;
pub mod log;
#[cfg(pci)]
pub mod mmio;
pub mod module;
pub mod parameter;
#[cfg(pci)]
pub mod pci;
#[cfg(pci)]
pub mod ptp;
pub mod reclaim;
pub mod sync;
pub mod table;
pub mod task;
pub mod work;

pub use kernel::sync::barrier;

#[allow(unused_imports, reason = "an older series has some methods in traits")]
use kernel::prelude::*;
use kernel::time::{msecs_to_jiffies, Delta, Jiffies};

/// For the `kernel` crate's `pr_*` macros.
const __LOG_PREFIX: &[u8] = b"ibrs\0";

/// The size of a cache line in bytes.
pub const CACHE_LINE: usize = sys::RS_CACHE_LINE;

/// Counts the CPUs that are online.
pub fn online_cpus() -> u32 {
    // SAFETY: Reads a counter.
    unsafe { sys::rs_num_online_cpus() }
}

/// The time of day, in nanoseconds since 1970.
pub fn real_time_ns() -> u64 {
    // SAFETY: Reads a clock.
    unsafe { sys::ktime_get_real() as u64 }
}

/// Returns random bytes.
pub fn random<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    // SAFETY: `bytes` has room for `N` bytes.
    unsafe { sys::get_random_bytes(bytes.as_mut_ptr().cast(), N) };
    bytes
}

/// Runs `work` in a stack frame of its own, whose room is free again for what the caller does next.
///
/// An inlined function keeps its share of the frame to the end. Registering an RDMA device calls
/// the core's clients, which call the driver again, and all that must fit into 16 KiB.
#[inline(never)]
pub fn in_own_frame<T>(work: impl FnOnce() -> T) -> T {
    work()
}

/// Rounds a span up to whole ticks. A negative one counts as none.
fn jiffies(span: Delta) -> Jiffies {
    msecs_to_jiffies(span.as_millis_ceil().clamp(0, i32::MAX.into()) as u32)
}
