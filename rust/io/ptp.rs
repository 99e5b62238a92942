// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! PTP hardware clocks, which `phc2sys` and `ptp4l` keep in step.

use crate::{module::Hold, pci::PciDev};
use kernel::{
    error::{from_err_ptr, from_result},
    prelude::*,
    sync::Arc,
    time::NSEC_PER_SEC,
};

/// A clock. Times are nanoseconds since 1970. The calls may sleep.
pub trait Operations: Send + Sync + 'static {
    /// The clock's name. Only 31 bytes are kept.
    const NAME: &'static CStr;
    /// The most that [`Self::adjfine`] can change the rate, in parts per billion.
    const MAX_ADJ: i32;

    /// Reads the time.
    fn gettime(&self) -> Result<u64>;

    /// Sets the time.
    fn settime(&self, time: u64) -> Result;

    /// Steps the time.
    fn adjtime(&self, nanoseconds: i64) -> Result;

    /// Makes it faster than its nominal rate, by so many 65,536ths of a part per million.
    fn adjfine(&self, scaled_ppm: i64) -> Result;
}

#[repr(C)]
struct Clock<T> {
    info: sys::ptp_clock_info,
    data: Arc<T>,
}

/// A registered clock. Dropping it waits for running calls.
///
/// # Invariants
///
/// `clock` is from a box that we own. `raw` is null or registered with it.
pub struct Registration<T> {
    raw: *mut sys::ptp_clock,
    clock: *mut Clock<T>,
    _hold: Hold,
}

// SAFETY: The registration belongs to no thread, and `T` may be shared and dropped anywhere.
unsafe impl<T: Operations> Send for Registration<T> {}
// SAFETY: A shared reference allows nothing.
unsafe impl<T: Operations> Sync for Registration<T> {}

impl<T: Operations> Registration<T> {
    /// Registers the clock. In a kernel without PTP clocks, nobody will use it.
    pub fn new(pci: &PciDev, data: Arc<T>) -> Result<Self> {
        let info = sys::ptp_clock_info {
            max_adj: T::MAX_ADJ,
            gettime64: Some(Self::gettime),
            settime64: Some(Self::settime),
            adjtime: Some(Self::adjtime),
            adjfine: Some(Self::adjfine),
            ..Default::default()
        };
        let mut this = Self {
            _hold: Hold::new()?,
            raw: core::ptr::null_mut(),
            clock: KBox::into_raw(KBox::new(Clock { info, data }, GFP_KERNEL)?),
        };
        // SAFETY: The info starts the clock, which stays in place until after the unregistration.
        // The hold keeps the callbacks, and the new device takes a reference to its parent.
        this.raw = from_err_ptr(unsafe {
            sys::rs_ptp_clock_register(this.clock.cast(), T::NAME.as_char_ptr(), pci.as_raw())
        })?;
        Ok(this)
    }

    /// # Safety
    ///
    /// Only during a callback for `info`.
    unsafe fn call(info: *mut sys::ptp_clock_info, action: impl FnOnce(&T) -> Result) -> c_int {
        // SAFETY: The info starts a clock, and unregistering waits for callbacks. The kernel may
        // write to the info, but not to the data.
        let data = unsafe { &(*info.cast::<Clock<T>>()).data };
        from_result(|| action(data).map(|()| 0))
    }

    /// # Safety
    ///
    /// Only the PTP core may call this, for a clock of this type.
    unsafe extern "C" fn gettime(
        info: *mut sys::ptp_clock_info,
        out: *mut sys::timespec64,
    ) -> c_int {
        // SAFETY: This is a callback, and `out` is for its answer.
        unsafe {
            Self::call(info, |data| {
                let time = data.gettime()? as i64;
                (*out).tv_sec = time.div_euclid(NSEC_PER_SEC);
                (*out).tv_nsec = time.rem_euclid(NSEC_PER_SEC) as c_long;
                Ok(())
            })
        }
    }

    /// # Safety
    ///
    /// Only the PTP core may call this, for a clock of this type.
    unsafe extern "C" fn settime(
        info: *mut sys::ptp_clock_info,
        time: *const sys::timespec64,
    ) -> c_int {
        // SAFETY: The kernel passes a time.
        let time = unsafe { &*time };
        let nanoseconds = (time.tv_sec.checked_mul(NSEC_PER_SEC))
            .and_then(|whole| u64::try_from(whole.checked_add(time.tv_nsec as i64)?).ok());
        // SAFETY: This is a callback.
        unsafe { Self::call(info, |data| data.settime(nanoseconds.ok_or(EINVAL)?)) }
    }

    /// # Safety
    ///
    /// Only the PTP core may call this, for a clock of this type.
    unsafe extern "C" fn adjtime(info: *mut sys::ptp_clock_info, nanoseconds: i64) -> c_int {
        // SAFETY: This is a callback.
        unsafe { Self::call(info, |data| data.adjtime(nanoseconds)) }
    }

    /// # Safety
    ///
    /// Only the PTP core may call this, for a clock of this type.
    unsafe extern "C" fn adjfine(info: *mut sys::ptp_clock_info, scaled_ppm: c_long) -> c_int {
        // SAFETY: This is a callback.
        unsafe { Self::call(info, |data| data.adjfine(scaled_ppm as i64)) }
    }
}

impl<T> Drop for Registration<T> {
    fn drop(&mut self) {
        // SAFETY: The invariants. No callback follows the first call.
        unsafe {
            sys::rs_ptp_clock_unregister(self.raw);
            drop(KBox::from_raw(self.clock));
        }
    }
}
