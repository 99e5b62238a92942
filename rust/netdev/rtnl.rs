// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The RTNL, which guards the configuration of all interfaces.

use core::ops::Deref;
use kernel::types::NotThreadSafe;

/// Proof that this task holds the RTNL lock.
pub struct Rtnl(NotThreadSafe);

impl Rtnl {
    /// Takes the lock.
    pub fn lock() -> RtnlGuard {
        // SAFETY: No preconditions.
        unsafe { sys::rtnl_lock() };
        RtnlGuard(Self(NotThreadSafe))
    }

    /// # Safety
    ///
    /// This task must hold the lock for as long as the result lives.
    pub(crate) unsafe fn held() -> Self {
        Self(NotThreadSafe)
    }
}

/// The RTNL lock as the driver took it, so that no operation of the core is under way around it.
/// Dropping it waits for all references to the devices unregistered under it.
pub struct RtnlGuard(Rtnl);

impl Deref for RtnlGuard {
    type Target = Rtnl;

    fn deref(&self) -> &Rtnl {
        &self.0
    }
}

impl Drop for RtnlGuard {
    fn drop(&mut self) {
        // SAFETY: `Rtnl::lock` took it on this task.
        unsafe { sys::rtnl_unlock() }
    }
}
