// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Allocating on behalf of what memory reclaim may be waiting for.

/// Runs `action` so that none of its allocations waits for writeback or swap, even in C.
pub fn without_io<R>(action: impl FnOnce() -> R) -> R {
    // SAFETY: It sets a flag of the running task.
    let before = unsafe { sys::rs_memalloc_noio_save() };
    let result = action();
    // SAFETY: It puts that flag back.
    unsafe { sys::rs_memalloc_noio_restore(before) };
    result
}

/// Runs `action` so that its allocations take the kernel's reserves and never enter reclaim. This
/// is for short work that reclaim itself may be waiting for.
pub fn without_reclaim<R>(action: impl FnOnce() -> R) -> R {
    // SAFETY: It sets a flag of the running task.
    let before = unsafe { sys::rs_memalloc_noreclaim_save() };
    let result = action();
    // SAFETY: It puts that flag back.
    unsafe { sys::rs_memalloc_noreclaim_restore(before) };
    result
}
