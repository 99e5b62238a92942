// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! PDs and MRs.

use std::ffi::c_int;
use std::sync::atomic::{AtomicU32, Ordering};

use pvrdma_backend::{Memory, MemoryRegion};

use crate::abi::{Context, Mr, Pd, ACCESS_LOCAL_WRITE};
use crate::{device::CONTEXT, host};

/// # Invariants
///
/// `start` points to `size` bytes of the guest's memory, to which there is no Rust reference.
struct GuestMemory {
    start: *mut u8,
    size: usize,
}

// SAFETY: The memory belongs to no thread.
unsafe impl Send for GuestMemory {}

impl GuestMemory {
    fn range(&self, offset: usize, length: usize) -> *mut u8 {
        assert!(offset <= self.size && length <= self.size - offset);
        self.start.wrapping_add(offset)
    }
}

impl Memory for GuestMemory {
    fn size(&self) -> usize {
        self.size
    }

    fn read(&self, offset: usize, bytes: &mut [u8]) {
        let from = self.range(offset, bytes.len());
        for (index, byte) in bytes.iter_mut().enumerate() {
            // SAFETY: The byte is in bounds. The access is volatile, as the guest may be running.
            *byte = unsafe { from.add(index).read_volatile() };
        }
    }

    fn write(&self, offset: usize, bytes: &[u8]) {
        let to = self.range(offset, bytes.len());
        for (index, &byte) in bytes.iter().enumerate() {
            // SAFETY: As in `read`. QEMU maps all of the guest's memory for writing.
            unsafe { to.add(index).write_volatile(byte) };
        }
    }
}

#[no_mangle]
extern "C" fn ibv_alloc_pd(_: &Context) -> Box<Pd> {
    static NEXT: AtomicU32 = AtomicU32::new(0);
    Box::new(Pd {
        context: &CONTEXT,
        handle: NEXT.fetch_add(1, Ordering::Relaxed),
    })
}

#[no_mangle]
extern "C" fn ibv_dealloc_pd(_: Box<Pd>) -> c_int {
    0
}

#[no_mangle]
unsafe extern "C" fn ibv_reg_mr_iova2(
    pd: &Pd,
    start: *mut u8,
    size: usize,
    iova: u64,
    access: c_int,
) -> Option<Box<Mr>> {
    let region = MemoryRegion {
        pd: pd.handle,
        start: iova,
        writable: access & ACCESS_LOCAL_WRITE != 0,
        // INVARIANT: By the verbs contract it stays mapped until `ibv_dereg_mr` drops this.
        memory: Box::new(GuestMemory { start, size }),
    };
    let key = host().with(|adapter| adapter.reg_mr(region))?;
    Some(Box::new(Mr {
        head: [0; 4],
        handle: key,
        lkey: key,
        rkey: key,
    }))
}

#[no_mangle]
unsafe extern "C" fn ibv_reg_mr(
    pd: &Pd,
    start: *mut u8,
    size: usize,
    access: c_int,
) -> Option<Box<Mr>> {
    // SAFETY: The two have the same contract.
    unsafe { ibv_reg_mr_iova2(pd, start, size, start as u64, access) }
}

#[no_mangle]
extern "C" fn ibv_dereg_mr(mr: Box<Mr>) -> c_int {
    host().with(|adapter| adapter.dereg_mr(mr.handle));
    0
}
