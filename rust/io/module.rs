// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Keeps a module in memory for as long as the kernel may call into it.
//!
//! Dropping a worker, a handler or a registration ends its callbacks, but safe code can leak one.
//! So each has a [`Hold`], and the module's exit waits for them all. Every module has its own copy
//! of this crate, and so its own count.

use kernel::{
    prelude::*,
    sync::atomic::{Acquire, Atomic, Relaxed, Release},
    time::{delay::fsleep, Delta},
};

/// Zero outside the module's life.
static HOLDS: Atomic<usize> = Atomic::new(0);
static HAS_STARTED: Atomic<u32> = Atomic::new(0);

/// Declares a module, as the `kernel` crate's macro does. Only such a module can make a [`Hold`].
#[macro_export]
macro_rules! module {
    (type: $type:ty, $($field:tt)*) => {
        #[::kernel::prelude::pin_data]
        struct HeldModule {
            #[pin]
            _module: $type,
            /// Last, so that it waits only for what the module has leaked.
            _exit: $crate::module::Exit,
        }

        impl ::kernel::InPlaceModule for HeldModule {
            fn init(
                module: &'static ::kernel::ThisModule,
            ) -> impl ::pin_init::PinInit<Self, ::kernel::error::Error> {
                ::kernel::try_pin_init!(Self {
                    // SAFETY: The first call is the module's init, whose result its exit drops.
                    _exit: unsafe { $crate::module::Exit::new() }?,
                    _module <- <$type as ::kernel::InPlaceModule>::init(module),
                })
            }
        }

        ::kernel::prelude::module! { type: HeldModule, $($field)* }
    };
}

/// The name of this build, as `/sys/module/NAME/version` has it.
pub fn version() -> &'static CStr {
    // SAFETY: The loader sets the field before any of the module's code runs.
    let text = unsafe { sys::__this_module.version };
    if text.is_null() {
        // The loader found no memory for its copy.
        return c"";
    }
    // SAFETY: It is a C string, which is freed along with the module.
    unsafe { CStr::from_char_ptr(text) }
}

/// Keeps the module's code in memory. Whatever owns a callback drops this after it has ended that.
pub struct Hold(());

impl Hold {
    /// Fails before the init of a [`module!`](crate::module!), and once nothing holds it any more.
    pub fn new() -> Result<Self> {
        let mut holds = HOLDS.load(Relaxed);
        while holds != 0 {
            match HOLDS.cmpxchg(holds, holds.checked_add(1).ok_or(EOVERFLOW)?, Relaxed) {
                Ok(_) => return Ok(Self(())),
                Err(now) => holds = now,
            }
        }
        Err(ENODEV)
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        HOLDS.fetch_sub(1, Release);
    }
}

/// The module's own hold. Dropping it waits for all others.
#[doc(hidden)]
pub struct Exit(());

impl Exit {
    /// # Safety
    ///
    /// What the first call returns must be dropped before the module is freed.
    pub unsafe fn new() -> Result<Self> {
        if HAS_STARTED.xchg(1, Relaxed) != 0 {
            return Err(EBUSY);
        }
        HOLDS.store(1, Relaxed);
        Ok(Self(()))
    }
}

impl Drop for Exit {
    fn drop(&mut self) {
        HOLDS.fetch_sub(1, Release);
        outlast(&HOLDS, "a callback");
    }
}

/// Sleeps until `holds` is zero. After a driver's leak that is never, which at least is safe.
pub(crate) fn outlast(holds: &Atomic<usize>, what: &str) {
    if holds.load(Acquire) != 0 {
        pr_warn!("waiting for {what} that the driver has not dropped\n");
    }
    while holds.load(Acquire) != 0 {
        fsleep(Delta::from_millis(100));
    }
}
