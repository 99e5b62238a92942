// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The private data that a driver and its library add to a verb.

use core::{marker::PhantomData, ptr};
use kernel::{error::to_result, prelude::*};
use zerocopy::Immutable;

/// The library's request, and its buffer for the response.
///
/// # Invariants
///
/// `raw` is valid throughout `'a`, in the calling task.
pub struct Udata<'a> {
    raw: *mut sys::ib_udata,
    call: PhantomData<&'a ()>,
}

impl Udata<'_> {
    /// # Safety
    ///
    /// `raw` must be the udata of a running verb, which the result must not outlive.
    pub(crate) unsafe fn from_raw(raw: *mut sys::ib_udata) -> Self {
        Self {
            raw,
            call: PhantomData,
        }
    }

    /// The length of the request in bytes.
    pub fn inlen(&self) -> usize {
        // SAFETY: By the invariant.
        unsafe { (*self.raw).inlen }
    }

    /// The length of the response buffer in bytes.
    pub fn outlen(&self) -> usize {
        // SAFETY: By the invariant.
        unsafe { (*self.raw).outlen }
    }

    /// Copies the request, which has at least `min_len` bytes. What an older library leaves out
    /// reads as zero, and what a newer one adds must be zero.
    pub fn read<T: FromBytes>(&self, min_len: usize) -> Result<T> {
        let mut request = T::new_zeroed();
        let place = ptr::from_mut(&mut request).cast();
        // SAFETY: The call writes the bytes of `request`, which any bytes leave valid.
        to_result(unsafe {
            sys::_ib_copy_validate_udata_in(self.raw, place, size_of::<T>(), min_len)
        })?;
        Ok(request)
    }

    /// Copies as much of `response` as the buffer holds, and clears the rest of the buffer.
    pub fn respond<T: IntoBytes + Immutable>(&self, response: &T) -> Result {
        let bytes = response.as_bytes();
        // SAFETY: The call reads `bytes`.
        to_result(unsafe { sys::_ib_respond_udata(self.raw, bytes.as_ptr().cast(), bytes.len()) })
    }
}
