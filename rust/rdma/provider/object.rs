// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The memory that the core shares with a driver's value.

use core::{mem::MaybeUninit, ptr::NonNull};
use kernel::{error::from_result, prelude::*, types::Opaque};

/// A structure of the core's, followed by a Rust value that is pinned there.
#[repr(C)]
pub(crate) struct Object<C, T> {
    core: Opaque<C>,
    value: MaybeUninit<T>,
}

impl<C, T> Object<C, T> {
    /// The size to have the core allocate. Its allocator aligns to a word and no more.
    pub(crate) const SIZE: usize = {
        assert!(align_of::<T>() <= align_of::<u64>());
        size_of::<Self>()
    };

    /// # Safety
    ///
    /// `raw` must start an allocation of [`Self::SIZE`] bytes.
    pub(crate) unsafe fn place(raw: *mut C) -> *mut T {
        // SAFETY: The field lies within the allocation.
        unsafe { &raw mut (*raw.cast::<Self>()).value }.cast()
    }

    /// Builds the value in place.
    ///
    /// # Safety
    ///
    /// `raw` must start an allocation of [`Self::SIZE`] bytes, whose value nobody uses. After
    /// success the value must be dropped before the allocation is freed, and not within `'a`.
    pub(crate) unsafe fn init<'a>(raw: *mut C, init: impl PinInit<T, Error>) -> Result<&'a T> {
        // SAFETY: The place is ours to write, and nothing moves a value out of it.
        unsafe { pin_init::raw_try_init(Self::place(raw), init).map(|()| Self::get(raw)) }
    }

    /// Builds the value in place, and gives the status for the core.
    ///
    /// # Safety
    ///
    /// As for [`Self::init`].
    pub(crate) unsafe fn create(raw: *mut C, init: impl PinInit<T, Error>) -> c_int {
        // SAFETY: By the requirement.
        status(|| unsafe { Self::init(raw, init) }.map(drop))
    }

    /// # Safety
    ///
    /// `raw` must hold a value throughout `'a`.
    pub(crate) unsafe fn get<'a>(raw: *mut C) -> &'a T {
        // SAFETY: By the requirement.
        unsafe { &*Self::place(raw) }
    }

    /// # Safety
    ///
    /// `raw` must be null, or hold a value throughout `'a`.
    pub(crate) unsafe fn get_optional<'a>(raw: *mut C) -> Option<&'a T> {
        // SAFETY: By the requirement.
        (!raw.is_null()).then(|| unsafe { Self::get(raw) })
    }

    /// Drops the value, and gives the status for the core.
    ///
    /// # Safety
    ///
    /// `raw` must hold a value that nobody uses, now or later.
    pub(crate) unsafe fn destroy(raw: *mut C) -> c_int {
        // SAFETY: By the requirement.
        unsafe { Self::place(raw).drop_in_place() };
        0
    }

    /// Allocates a zeroed `C` and builds the value, for the kinds that the core does not allocate.
    pub(crate) fn boxed(init: impl PinInit<T, Error>) -> Result<NonNull<C>> {
        let object = KBox::<Self>::new_uninit(GFP_KERNEL | __GFP_ZERO)?;
        let object = NonNull::from(KBox::leak(object));
        // SAFETY: The allocation is ours alone. After success only `free` frees it.
        unsafe {
            Self::init(object.as_ptr().cast(), init)
                .inspect_err(|_| drop(KBox::from_raw(object.as_ptr())))?;
        }
        Ok(object.cast())
    }

    /// # Safety
    ///
    /// `raw` must come from [`Self::boxed`], and nobody may use it, now or later.
    pub(crate) unsafe fn free(raw: *mut C) {
        // SAFETY: By the requirement.
        unsafe {
            Self::destroy(raw);
            drop(KBox::from_raw(raw.cast::<Self>()));
        }
    }
}

/// Runs an operation, and gives its status for the core.
pub(crate) fn status(operation: impl FnOnce() -> Result) -> c_int {
    from_result(|| operation().map(|()| 0))
}
