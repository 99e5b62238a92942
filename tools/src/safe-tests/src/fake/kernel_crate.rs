// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The parts of the `kernel` crate that the files under test use.

pub mod error {
    #[derive(Clone, Copy, Debug, PartialEq)]
    pub struct Error(pub i32);

    pub type Result<T = ()> = core::result::Result<T, Error>;

    pub fn to_result(status: i32) -> Result {
        (status >= 0).then_some(()).ok_or(Error(-status))
    }
}

pub mod page {
    pub const PAGE_SIZE: usize = 4096;
}

pub mod prelude {
    pub use super::error::{Error, Result};
    pub(crate) use super::pin_init;
    /// In the kernel this is a crate. Every file under test imports the prelude.
    pub use crate::fake::bindings as sys;
    use core::ops::{Deref, DerefMut};
    pub use core::{
        ffi::{c_ulong, c_void, CStr},
        pin::Pin,
    };
    pub use safe_tests_macros::{pin_data, pinned_drop};

    pub const ENOMEM: Error = Error(12);
    pub const EBUSY: Error = Error(16);
    pub const ENODEV: Error = Error(19);
    pub const EINVAL: Error = Error(22);
    pub const GFP_KERNEL: u32 = 1;
    pub const __GFP_NOWARN: u32 = 2;
    pub const __GFP_ZERO: u32 = 4;

    /// An initialiser is the value itself.
    pub trait PinInit<T> {
        fn build(self) -> T;
    }

    impl<T> PinInit<T> for T {
        fn build(self) -> T {
            self
        }
    }

    pub trait CStrExt {
        fn as_char_ptr(&self) -> *const core::ffi::c_char;
    }

    impl CStrExt for CStr {
        fn as_char_ptr(&self) -> *const core::ffi::c_char {
            self.as_ptr()
        }
    }

    pub trait PinnedDrop {
        fn drop(self: Pin<&mut Self>);
    }

    pub struct KBox<T>(Box<T>);

    impl<T> KBox<T> {
        pub fn pin_init(init: impl PinInit<T>, _: u32) -> Result<Pin<Self>> {
            Ok(unsafe { Pin::new_unchecked(Self(Box::new(init.build()))) })
        }

        pub fn into_raw(this: Self) -> *mut T {
            Box::into_raw(this.0)
        }

        pub unsafe fn from_raw(raw: *mut T) -> Self {
            Self(Box::from_raw(raw))
        }
    }

    impl<T> Deref for KBox<T> {
        type Target = T;

        fn deref(&self) -> &T {
            &self.0
        }
    }

    pub struct KVec<T>(Vec<T>);
    pub type KVVec<T> = KVec<T>;

    impl<T> KVec<T> {
        pub fn new() -> Self {
            Self(Vec::new())
        }

        pub fn with_capacity(capacity: usize, _: u32) -> Result<Self> {
            Ok(Self(Vec::with_capacity(capacity)))
        }

        pub fn reserve(&mut self, more: usize, _: u32) -> Result {
            self.0.try_reserve(more).map_err(|_| ENOMEM)
        }

        pub fn push(&mut self, value: T, flags: u32) -> Result {
            self.reserve(1, flags).map(|()| self.0.push(value))
        }

        /// The kernel's fails with another type of error, which callers convert.
        pub fn push_within_capacity(&mut self, value: T) -> core::result::Result<(), Full> {
            let has_room = self.0.len() < self.0.capacity();
            has_room.then(|| self.0.push(value)).ok_or(Full)
        }

        pub fn remove(&mut self, index: usize) -> Result<T> {
            (index < self.0.len())
                .then(|| self.0.remove(index))
                .ok_or(EINVAL)
        }
    }

    pub struct Full;

    impl From<Full> for Error {
        fn from(_: Full) -> Self {
            EINVAL
        }
    }

    impl<T> Deref for KVec<T> {
        type Target = [T];

        fn deref(&self) -> &[T] {
            &self.0
        }
    }

    impl<T> DerefMut for KVec<T> {
        fn deref_mut(&mut self) -> &mut [T] {
            &mut self.0
        }
    }
}

macro_rules! pin_init {
    ($type:ident { $($rest:tt)* }) => { pin_init!(@$type [] $($rest)*) };
    (@$type:ident [$($done:tt)*]) => { $type { $($done)* } };
    (@$type:ident [$($done:tt)*] $field:ident <- $init:expr, $($rest:tt)*) => {
        pin_init!(@$type [$($done)* $field: PinInit::build($init),] $($rest)*)
    };
    (@$type:ident [$($done:tt)*] $field:ident $(: $value:expr)?, $($rest:tt)*) => {
        pin_init!(@$type [$($done)* $field $(: $value)?,] $($rest)*)
    };
}
pub(crate) use pin_init;

pub mod types {
    use core::{cell::UnsafeCell, mem::MaybeUninit};

    pub struct Opaque<T>(UnsafeCell<MaybeUninit<T>>);

    impl<T> Opaque<T> {
        pub fn ffi_init(init: impl FnOnce(*mut T)) -> Self {
            let value = Self(UnsafeCell::new(MaybeUninit::uninit()));
            init(value.get());
            value
        }

        pub fn get(&self) -> *mut T {
            self.0.get().cast()
        }
    }
}

pub mod dma {
    use crate::{fake::bindings::zeroed_pages, pci::PciDev, prelude::*};
    use std::sync::atomic::Ordering::SeqCst;

    /// Its DMA address is its address on the host, so a test can play the device.
    pub struct Coherent<T: ?Sized>(*mut T, PciDev);

    impl Coherent<[u8]> {
        pub fn zeroed_slice(device: &PciDev, size: usize, _: u32) -> Result<Self> {
            device.allocations.fetch_add(1, SeqCst);
            let bytes = core::ptr::slice_from_raw_parts_mut(zeroed_pages(size).cast(), size);
            Ok(Self(bytes, device.clone()))
        }

        pub fn as_mut_ptr(&self) -> *mut [u8] {
            self.0
        }

        pub fn dma_address(&self) -> u64 {
            self.0.cast::<u8>() as u64
        }
    }

    impl<T: ?Sized> Drop for Coherent<T> {
        fn drop(&mut self) {
            self.1.allocations.fetch_sub(1, SeqCst);
        }
    }
}

pub mod sync {
    use crate::prelude::*;
    use std::sync::{
        atomic::{AtomicI32, Ordering::SeqCst},
        Condvar, MutexGuard,
    };

    pub struct Arc<T>(std::sync::Arc<T>);

    impl<T> Arc<T> {
        pub fn new(value: T, _: u32) -> Result<Self> {
            Ok(Self(value.into()))
        }
    }

    impl<T> Clone for Arc<T> {
        fn clone(&self) -> Self {
            Self(self.0.clone())
        }
    }

    impl<T> core::ops::Deref for Arc<T> {
        type Target = T;

        fn deref(&self) -> &T {
            &self.0
        }
    }

    pub struct Mutex<T>(pub std::sync::Mutex<T>);

    impl<T> Mutex<T> {
        pub fn lock(&self) -> MutexGuard<'_, T> {
            self.0.lock().unwrap()
        }
    }

    macro_rules! new_mutex {
        ($value:expr) => {
            Mutex(std::sync::Mutex::new($value))
        };
    }
    pub(crate) use new_mutex;

    pub struct Refcount(AtomicI32);

    impl Refcount {
        pub fn new(count: i32) -> Self {
            Self(count.into())
        }

        pub fn as_atomic(&self) -> &AtomicI32 {
            &self.0
        }

        pub fn dec_and_test(&self) -> bool {
            self.0.fetch_sub(1, SeqCst) == 1
        }
    }

    /// That of `rust/io`.
    pub struct Completion(Mutex<bool>, Condvar);

    impl Completion {
        pub fn new() -> Self {
            Self(new_mutex!(false), Condvar::new())
        }

        pub fn complete(&self) {
            *self.0.lock() = true;
            self.1.notify_one();
        }

        pub fn wait(&self) {
            drop(self.1.wait_while(self.0.lock(), |is_done| !*is_done));
        }
    }

    /// No grace period ever ends, so what waits for one is never freed.
    pub mod rcu {
        pub struct Guard;

        impl Drop for Guard {
            fn drop(&mut self) {}
        }

        pub fn read_lock() -> Guard {
            Guard
        }
    }

    pub mod atomic {
        use core::marker::PhantomData;
        pub use std::sync::atomic::Ordering::Relaxed;
        use std::sync::atomic::{AtomicU64, Ordering};

        pub struct Atomic<T>(AtomicU64, PhantomData<T>);

        impl Atomic<u64> {
            pub const fn new(value: u64) -> Self {
                Self(AtomicU64::new(value), PhantomData)
            }

            pub fn cmpxchg(&self, old: u64, new: u64, order: Ordering) -> Result<u64, u64> {
                self.0.compare_exchange(old, new, order, order)
            }
        }

        impl core::ops::Deref for Atomic<u64> {
            type Target = AtomicU64;

            fn deref(&self) -> &AtomicU64 {
                &self.0
            }
        }
    }
}
