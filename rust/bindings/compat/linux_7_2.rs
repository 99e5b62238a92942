// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The `kernel` crate of Linux 7.2, with what the drivers use of 7.3's.
//!
//! On that series Kbuild gives this crate to all others under the name `kernel`, so none of them
//! knows the difference.

#![allow(missing_docs, reason = "Linux 7.3 documents each item")]

pub use kernel::{pci_device_table as named_pci_device_table, *};

pub mod error {
    pub use kernel::error::*;

    pub mod code {
        pub use kernel::error::code::*;

        macro_rules! codes {
            ($($name:ident)*) => {
                $(
                    // SAFETY: An `Error` is nothing but a negative errno.
                    pub const $name: super::Error = unsafe { core::mem::transmute(-(sys::$name as i32)) };
                )*
            };
        }

        codes! {
            EADDRINUSE EADDRNOTAVAIL EAFNOSUPPORT EALREADY EBADMSG ECANCELED ECONNREFUSED ECONNRESET
            EHOSTUNREACH EINPROGRESS ELOOP ENAMETOOLONG ENETDOWN ENETRESET ENETUNREACH ENOBUFS
            ENODATA ENOTCONN ENOTUNIQ EOPNOTSUPP EPROTO EPROTONOSUPPORT EREMOTEIO
        }
    }
}

pub mod prelude {
    pub use super::{error::code::*, methods::*};
    pub use kernel::prelude::*;

    /// Stands in for that crate, in the paths of expressions.
    pub mod pin_init {
        pub use ::pin_init::*;

        /// # Safety
        ///
        /// `slot` must be valid for writes, and what it gets must stay there until it is dropped.
        pub unsafe fn raw_try_init<T, E>(slot: *mut T, init: impl PinInit<T, E>) -> Result<(), E> {
            // SAFETY: The conditions are the same.
            unsafe { init.__pinned_init(slot) }
        }
    }
}

/// What 7.3 has as inherent items.
mod methods {
    use kernel::{dma, ptr::KnownSize, task, time::Delta};

    pub trait DeltaExt {
        fn as_millis_ceil(self) -> i64;
    }

    impl DeltaExt for Delta {
        fn as_millis_ceil(self) -> i64 {
            self.as_millis() + i64::from(self > Delta::from_millis(self.as_millis()))
        }
    }

    pub trait TaskExt {
        fn tgid(&self) -> task::Pid;
    }

    impl TaskExt for task::CurrentTask {
        fn tgid(&self) -> task::Pid {
            // SAFETY: The task is running, so nothing changes its group.
            unsafe { (*self.as_ptr()).tgid }
        }
    }

    pub trait CoherentExt {
        fn dma_address(&self) -> dma::DmaAddress;
    }

    impl<T: KnownSize + ?Sized> CoherentExt for dma::Coherent<T> {
        fn dma_address(&self) -> dma::DmaAddress {
            self.dma_handle()
        }
    }

    /// The C enum is a plain integer here.
    pub trait DmaDataDirection {
        const DMA_BIDIRECTIONAL: i32 = sys::dma_data_direction_DMA_BIDIRECTIONAL;
        const DMA_TO_DEVICE: i32 = sys::dma_data_direction_DMA_TO_DEVICE;
        const DMA_FROM_DEVICE: i32 = sys::dma_data_direction_DMA_FROM_DEVICE;
    }

    impl DmaDataDirection for sys::dma_data_direction {}

    /// So is this one.
    pub trait IrqReturn {
        const IRQ_HANDLED: u32 = sys::irqreturn_IRQ_HANDLED;
    }

    impl IrqReturn for sys::irqreturn {}
}

pub mod module {
    use kernel::{ModuleMetadata, ThisModule};

    /// Each module has its own copy of this crate.
    pub fn this_module<M: ModuleMetadata>() -> &'static ThisModule {
        // SAFETY: The pointer is this module's own.
        static THIS: ThisModule = unsafe { ThisModule::from_ptr(&raw mut sys::__this_module) };
        &THIS
    }
}

#[macro_export]
macro_rules! new_spinlock_irq {
    ($inner:expr $(, $name:literal)? $(,)?) => {
        $crate::sync::SpinLockIrq::new(
            $inner,
            $crate::optional_name!($($name)?),
            $crate::static_lock_class!(),
        )
    };
}

#[macro_export]
macro_rules! pci_device_table {
    ($name:ident, $info:ty, $ids:expr) => {
        $crate::named_pci_device_table!($name, MODULE_PCI_TABLE, $info, $ids);
    };
}

#[macro_export]
macro_rules! new_srcu {
    () => {
        $crate::sync::Srcu::new()
    };
}

pub mod sync {
    pub use crate::new_spinlock_irq;
    pub use kernel::sync::*;

    use kernel::{
        error::to_result,
        prelude::*,
        sync::lock::{spinlock::SpinLockBackend, Backend, Guard, Lock},
        types::{NotThreadSafe, Opaque},
    };

    pub type SpinLockIrq<T> = Lock<T, SpinLockIrqBackend>;
    pub type SpinLockIrqGuard<'a, T> = Guard<'a, T, SpinLockIrqBackend>;

    pub struct SpinLockIrqBackend;

    // SAFETY: It is the kernel's spinlock, taken with interrupts off.
    unsafe impl Backend for SpinLockIrqBackend {
        type State = sys::spinlock_t;
        type GuardState = ();

        unsafe fn init(lock: *mut Self::State, name: *const c_char, key: *mut sys::lock_class_key) {
            // SAFETY: The conditions are the same.
            unsafe { SpinLockBackend::init(lock, name, key) }
        }

        unsafe fn lock(lock: *mut Self::State) {
            // SAFETY: The conditions are the same, and `unlock` releases the interrupts.
            unsafe {
                sys::rs_interrupts_hold();
                SpinLockBackend::lock(lock)
            }
        }

        unsafe fn try_lock(lock: *mut Self::State) -> Option<()> {
            // SAFETY: As in `lock`.
            unsafe {
                sys::rs_interrupts_hold();
                SpinLockBackend::try_lock(lock).or_else(|| {
                    sys::rs_interrupts_release();
                    None
                })
            }
        }

        unsafe fn unlock(lock: *mut Self::State, (): &()) {
            // SAFETY: The caller holds the lock, and so the interrupts of this CPU.
            unsafe {
                SpinLockBackend::unlock(lock, &());
                sys::rs_interrupts_release()
            }
        }

        unsafe fn assert_is_held(lock: *mut Self::State) {
            // SAFETY: The conditions are the same.
            unsafe { SpinLockBackend::assert_is_held(lock) }
        }
    }

    #[pin_data(PinnedDrop)]
    pub struct Srcu {
        #[pin]
        raw: Opaque<sys::srcu_struct>,
    }

    // SAFETY: An SRCU domain belongs to no thread.
    unsafe impl Send for Srcu {}
    // SAFETY: It is made for concurrent use.
    unsafe impl Sync for Srcu {}

    impl Srcu {
        pub fn new() -> impl PinInit<Self, Error> {
            try_pin_init!(Self {
                // SAFETY: There is room for the domain, which is pinned.
                raw <- Opaque::try_ffi_init(|raw| to_result(unsafe { sys::rs_init_srcu_struct(raw) })),
            })
        }

        pub fn read_lock(&self) -> SrcuReader<'_> {
            // SAFETY: The domain is initialised.
            let index = unsafe { sys::rs_srcu_read_lock(self.raw.get()) };
            SrcuReader(self, index, NotThreadSafe)
        }

        pub fn synchronize_expedited(&self) {
            // SAFETY: The domain is initialised.
            unsafe { sys::synchronize_srcu_expedited(self.raw.get()) }
        }
    }

    #[pinned_drop]
    impl PinnedDrop for Srcu {
        fn drop(self: Pin<&mut Self>) {
            // After a reader was leaked, this never returns, which at least is safe.
            self.synchronize_expedited();
            // SAFETY: The domain has no readers, and nothing queues callbacks on it.
            unsafe { sys::cleanup_srcu_struct(self.raw.get()) }
        }
    }

    #[must_use]
    pub struct SrcuReader<'a>(&'a Srcu, c_int, NotThreadSafe);

    impl Drop for SrcuReader<'_> {
        fn drop(&mut self) {
            // SAFETY: The index is that of this thread's `srcu_read_lock`.
            unsafe { sys::rs_srcu_read_unlock(self.0.raw.get(), self.1) }
        }
    }

    pub mod barrier {
        pub use kernel::sync::atomic::ordering::Full;

        pub struct Read;
        pub struct Write;

        pub trait Order {
            fn mb();
            fn dma_mb();
        }

        macro_rules! orders {
            ($($order:ident: $mb:ident, $dma_mb:ident;)*) => {
                $(
                    impl Order for $order {
                        fn mb() {
                            // SAFETY: A barrier has no conditions.
                            unsafe { sys::$mb() }
                        }

                        fn dma_mb() {
                            // SAFETY: A barrier has no conditions.
                            unsafe { sys::$dma_mb() }
                        }
                    }
                )*
            };
        }

        orders! {
            Full: rs_mb, rs_dma_mb;
            Read: rs_rmb, rs_dma_rmb;
            Write: rs_wmb, rs_dma_wmb;
        }

        pub fn mb<T: Order>(_: T) {
            T::mb()
        }

        pub fn dma_mb<T: Order>(_: T) {
            T::dma_mb()
        }
    }
}
