// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A table that interrupt handlers can search without a lock.
//!
//! The `kernel` crate's `XArray` takes a lock for every lookup, and leaves interrupts on.

use crate::sync::Completion;
use core::{marker::PhantomData, ptr::NonNull};
use kernel::{
    error::to_result,
    prelude::*,
    sync::{rcu, Refcount},
    types::Opaque,
};

/// Maps numbers to values, which are typically `Arc`s.
///
/// A lookup borrows the value, and removal waits for the borrowers. So whoever removes a value
/// knows that it is out of use, and no last reference falls in an interrupt. Removal does not wait
/// for an RCU grace period.
///
/// # Invariants
///
/// `array` holds pointers to boxed `TableEntry<T>`s, and owns one count of `users` in each. An
/// entry is freed no sooner than a grace period after it leaves the array.
#[pin_data(PinnedDrop)]
pub struct Table<T> {
    #[pin]
    array: Opaque<sys::xarray>,
    values: PhantomData<*mut T>,
}

#[pin_data]
struct TableEntry<T> {
    users: Refcount,
    /// Completed when `users` falls to zero.
    #[pin]
    unused: Completion,
    value: T,
}

// SAFETY: The table owns its values, and the array belongs to no thread.
unsafe impl<T: Send> Send for Table<T> {}
// SAFETY: The array locks itself. Other threads can borrow the values and take them out.
unsafe impl<T: Send + Sync> Sync for Table<T> {}

impl<T> Table<T> {
    /// Makes an empty table.
    pub fn new() -> impl PinInit<Self> {
        pin_init!(Self {
            // SAFETY: `slot` has room for an array, and is pinned.
            array <- Opaque::ffi_init(|slot| unsafe { sys::xa_init_flags(slot, 0) }),
            values: PhantomData,
        })
    }

    /// Adds a value, or fails with `EBUSY` if `key` has one. Sleeps.
    pub fn insert(&self, key: u32, value: T) -> Result {
        let entry = pin_init!(TableEntry {
            users: Refcount::new(1),
            unused <- Completion::new(),
            value,
        });
        let entry = KBox::pin_init(entry, GFP_KERNEL)?;
        // SAFETY: The entry stays where it is until it is freed.
        let entry = KBox::into_raw(unsafe { Pin::into_inner_unchecked(entry) });
        // SAFETY: The array is initialised, and an aligned pointer is a valid element.
        to_result(unsafe { sys::rs_xa_insert(self.array.get(), key as c_ulong, entry.cast()) })
            // SAFETY: Nobody else has seen the entry.
            .inspect_err(|_| drop(unsafe { KBox::from_raw(entry) }))
    }

    /// Calls `user` with the value of `key`, if there is one. Works in any context.
    #[inline]
    pub fn with<R>(&self, key: u32, user: impl FnOnce(&T) -> R) -> Option<R> {
        let reading = rcu::read_lock();
        // SAFETY: The array is initialised.
        let entry = unsafe { sys::xa_load(self.array.get(), key as c_ulong) };
        let entry = NonNull::new(entry)?.cast::<TableEntry<T>>().as_ptr();
        // SAFETY: The entry was in the array during this RCU section, so it is not yet freed.
        let users = unsafe { (*entry).users.as_atomic().as_ptr() }.cast();
        // SAFETY: As above. A `Refcount` is a `refcount_t`, which is one atomic.
        if !unsafe { sys::rs_refcount_inc_not_zero(users) } {
            return None;
        }
        drop(reading);

        // SAFETY: Our count keeps `remove` from taking the value.
        let result = user(unsafe { &(*entry).value });

        let _reading = rcu::read_lock();
        // SAFETY: This RCU section began while we had a count, so the entry outlasts it.
        unsafe {
            if (*entry).users.dec_and_test() {
                (*entry).unused.complete();
            }
        }
        Some(result)
    }

    /// Calls `user` with each key and value, in order. Works in any context.
    pub fn for_each(&self, mut user: impl FnMut(u32, &T)) {
        let mut next = self.first_key_from(0);
        while let Some(key) = next {
            self.with(key, |value| user(key, value));
            next = key.checked_add(1).and_then(|key| self.first_key_from(key));
        }
    }

    /// Hides the value of `key`, sleeps until nobody uses it, and returns it.
    pub fn remove(&self, key: u32) -> Option<T> {
        // SAFETY: The array is initialised.
        let entry = unsafe { sys::xa_erase(self.array.get(), key as c_ulong) };
        let entry = NonNull::new(entry)?.cast::<TableEntry<T>>().as_ptr();
        // SAFETY: The array's count is now ours, and only we free the entry. Once the count is
        // zero it stays so, and late readers touch nothing else. `KBox` memory is from `kmalloc`.
        unsafe {
            if !(*entry).users.dec_and_test() {
                (*entry).unused.wait();
            }
            let value = (&raw const (*entry).value).read();
            sys::rs_kfree_rcu_mightsleep(entry.cast());
            Some(value)
        }
    }

    fn first_key_from(&self, key: u32) -> Option<u32> {
        let mut index = key as c_ulong;
        // SAFETY: The array is initialised.
        let entry = unsafe { sys::rs_xa_find(self.array.get(), &mut index) };
        (!entry.is_null()).then_some(index as u32)
    }
}

#[pinned_drop]
impl<T> PinnedDrop for Table<T> {
    fn drop(self: Pin<&mut Self>) {
        while let Some(key) = self.first_key_from(0) {
            self.remove(key);
        }
        // SAFETY: The array is initialised, and nobody else has it.
        unsafe { sys::xa_destroy(self.array.get()) };
    }
}
