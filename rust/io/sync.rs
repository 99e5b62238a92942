// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Locks and waits. No wait here can be interrupted by a signal.

use crate::jiffies;
use kernel::{
    prelude::*,
    sync::lock::{Backend, Guard, Lock},
    time::Delta,
    types::Opaque,
};

pub use crate::new_bh_lock;
/// The spinlock for data that interrupt handlers share. It can be taken in any context.
pub use kernel::sync::{
    new_spinlock_irq as new_irq_lock, SpinLockIrq as IrqLock, SpinLockIrqGuard as IrqGuard,
};

/// A spinlock that holds off bottom halves. It must not be taken with interrupts off.
pub type BhLock<T> = Lock<T, BhBackend>;

/// A held [`BhLock`].
pub type BhGuard<'a, T> = Guard<'a, T, BhBackend>;

/// Makes the initialiser of a [`BhLock`], with a lock class of its own.
#[macro_export]
macro_rules! new_bh_lock {
    ($inner:expr $(, $name:literal)? $(,)?) => {
        $crate::sync::BhLock::new(
            $inner,
            ::kernel::optional_name!($($name)?),
            ::kernel::static_lock_class!(),
        )
    };
}

/// What makes a [`Lock`] a [`BhLock`].
pub struct BhBackend;

// SAFETY: A spinlock has one holder at a time, and `relock` is the default, which calls `lock`.
unsafe impl Backend for BhBackend {
    type State = sys::spinlock_t;
    type GuardState = ();

    #[inline]
    unsafe fn init(lock: *mut Self::State, name: *const c_char, key: *mut sys::lock_class_key) {
        // SAFETY: The caller gives room for a lock, and a name and key that last.
        unsafe { sys::__spin_lock_init(lock, name, key) }
    }

    #[inline]
    unsafe fn lock(lock: *mut Self::State) {
        // SAFETY: The caller has initialised the lock.
        unsafe { sys::rs_spin_lock_bh(lock) }
    }

    #[inline]
    unsafe fn try_lock(lock: *mut Self::State) -> Option<()> {
        // SAFETY: The caller has initialised the lock.
        unsafe { sys::rs_spin_trylock_bh(lock) }.then_some(())
    }

    #[inline]
    unsafe fn unlock(lock: *mut Self::State, (): &()) {
        // SAFETY: The caller holds the lock.
        unsafe { sys::rs_spin_unlock_bh(lock) }
    }

    #[inline]
    unsafe fn assert_is_held(lock: *mut Self::State) {
        if cfg!(CONFIG_LOCKDEP) {
            // SAFETY: The caller has initialised the lock.
            unsafe { sys::spin_assert_is_held(lock) }
        }
    }
}

/// A counting semaphore.
#[pin_data]
pub struct Semaphore {
    #[pin]
    raw: Opaque<sys::semaphore>,
}

// SAFETY: A semaphore belongs to no thread.
unsafe impl Send for Semaphore {}
// SAFETY: A semaphore locks itself.
unsafe impl Sync for Semaphore {}

impl Semaphore {
    /// Makes a semaphore with `count` permits.
    pub fn new(count: u16) -> impl PinInit<Self> {
        pin_init!(Self {
            // SAFETY: `slot` has room for a semaphore, and is pinned.
            raw <- Opaque::ffi_init(|slot| unsafe { sys::rs_sema_init(slot, count.into()) }),
        })
    }

    /// Sleeps until it has taken a permit.
    pub fn down(&self) {
        // SAFETY: `new` initialised the semaphore.
        unsafe { sys::down(self.raw.get()) }
    }

    /// Sleeps for at most `limit`, and tells whether it took a permit.
    #[must_use]
    pub fn down_timeout(&self, limit: Delta) -> bool {
        // SAFETY: `new` initialised the semaphore.
        unsafe { sys::down_timeout(self.raw.get(), jiffies(limit) as c_long) == 0 }
    }

    /// Takes a permit if there is one. Works in any context.
    #[must_use]
    pub fn try_down(&self) -> bool {
        // SAFETY: `new` initialised the semaphore.
        unsafe { sys::down_trylock(self.raw.get()) == 0 }
    }

    /// Adds a permit. Works in any context.
    pub fn up(&self) {
        // SAFETY: `new` initialised the semaphore.
        unsafe { sys::up(self.raw.get()) }
    }
}

/// A completion that can be used again: each `complete` ends one wait. The `kernel` crate's happens
/// only once, and has no timed wait.
#[pin_data]
pub struct Completion {
    #[pin]
    raw: Opaque<sys::completion>,
}

// SAFETY: A completion belongs to no thread.
unsafe impl Send for Completion {}
// SAFETY: A completion locks itself.
unsafe impl Sync for Completion {}

impl Completion {
    /// Makes a completion that has not happened.
    pub fn new() -> impl PinInit<Self> {
        pin_init!(Self {
            // SAFETY: `slot` has room for a completion, and is pinned.
            raw <- Opaque::ffi_init(|slot| unsafe { sys::init_completion(slot) }),
        })
    }

    /// Ends one wait, present or future. Works in any context.
    pub fn complete(&self) {
        // SAFETY: `new` initialised the completion.
        unsafe { sys::complete(self.raw.get()) }
    }

    /// Sleeps until the completion happens.
    pub fn wait(&self) {
        // SAFETY: `new` initialised the completion.
        unsafe { sys::wait_for_completion(self.raw.get()) }
    }

    /// Sleeps for at most `limit`, and tells whether the completion happened.
    #[must_use]
    pub fn wait_timeout(&self, limit: Delta) -> bool {
        // SAFETY: `new` initialised the completion.
        unsafe { sys::wait_for_completion_timeout(self.raw.get(), jiffies(limit)) != 0 }
    }

    /// Forgets the completions that nobody waited for. Works in any context.
    pub fn clear(&self) {
        // SAFETY: `new` initialised the completion.
        while unsafe { sys::try_wait_for_completion(self.raw.get()) } {}
    }
}

/// A number that is read and written whole, with no order, as by `READ_ONCE` and `WRITE_ONCE`.
///
/// An `Atomic` does the same, but calls a function for each access.
#[derive(Default)]
#[repr(transparent)]
pub struct Unordered<T>(core::cell::UnsafeCell<T>);

macro_rules! unordered {
    ($($type:ty),*) => {$(
        // SAFETY: In the kernel's memory model, volatile accesses of a machine word may race.
        unsafe impl Sync for Unordered<$type> {}

        impl Unordered<$type> {
            /// Reads it.
            #[inline(always)]
            pub fn get(&self) -> $type {
                // SAFETY: The pointer is valid, and all accesses are volatile.
                unsafe { self.0.get().read_volatile() }
            }

            /// Writes it.
            #[inline(always)]
            pub fn set(&self, value: $type) {
                // SAFETY: As above.
                unsafe { self.0.get().write_volatile(value) }
            }
        }
    )*};
}
unordered!(u32, u64);

impl<T> Unordered<T> {
    /// Gives it its first value.
    pub const fn new(value: T) -> Self {
        Self(core::cell::UnsafeCell::new(value))
    }
}
