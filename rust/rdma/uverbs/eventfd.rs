// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The eventfds of processes.

use core::ptr::NonNull;
use kernel::{error::from_err_ptr, prelude::*};

/// An eventfd, which stays after its process has closed it.
///
/// # Invariants
///
/// It owns one reference.
pub struct Eventfd(NonNull<sys::eventfd_ctx>);

// SAFETY: Any task may put the reference.
unsafe impl Send for Eventfd {}
// SAFETY: An eventfd locks itself.
unsafe impl Sync for Eventfd {}

impl Eventfd {
    /// Looks up a descriptor of the calling process.
    pub fn from_fd(fd: i32) -> Result<Self> {
        // SAFETY: The call takes any number.
        let raw = from_err_ptr(unsafe { sys::eventfd_ctx_fdget(fd) })?;
        NonNull::new(raw).map(Self).ok_or(EBADF)
    }

    /// Adds one to its count. Works in any context.
    pub fn signal(&self) {
        // SAFETY: By the invariant.
        unsafe { sys::rs_eventfd_signal(self.0.as_ptr()) }
    }
}

impl Drop for Eventfd {
    fn drop(&mut self) {
        // SAFETY: By the invariant.
        unsafe { sys::eventfd_ctx_put(self.0.as_ptr()) }
    }
}
