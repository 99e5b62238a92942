// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! devlink: a device's versions, and its health reporters.
//!
//! Every callback may sleep. They all run under one lock of the device, which [`Reporter::report`]
//! and each drop take too.

use crate::{module::Hold, pci::Function};
use core::{marker::PhantomData, ptr::NonNull};
use kernel::{
    error::{from_err_ptr, from_result, to_result},
    fmt,
    prelude::*,
    str::CString,
    sync::Arc,
};

/// What `devlink dev` can ask of a device.
pub trait Operations: Send + Sync + 'static {
    /// Answers `devlink dev info`.
    fn info_get(&self, info: &mut Info<'_>) -> Result;
}

/// The answer to `devlink dev info`.
pub struct Info<'a>(*mut sys::devlink_info_req, PhantomData<&'a mut ()>);

/// What a version is of.
#[derive(Clone, Copy)]
pub enum Version {
    /// The hardware.
    Fixed,
    /// The firmware that runs.
    Running,
    /// The firmware that will run after its next start.
    Stored,
}

impl Info<'_> {
    /// Adds a version.
    pub fn put(&mut self, kind: Version, name: &CStr, value: fmt::Arguments<'_>) -> Result {
        let put = match kind {
            Version::Fixed => sys::devlink_info_version_fixed_put,
            Version::Running => sys::devlink_info_version_running_put,
            Version::Stored => sys::devlink_info_version_stored_put,
        };
        let value = CString::try_from_fmt(value)?;
        // SAFETY: An `Info` exists only during the request's callback. The call copies the strings.
        to_result(unsafe { put(self.0, name.as_char_ptr(), value.as_char_ptr()) })
    }
}

/// A registered device. Dropping it waits for running callbacks.
///
/// # Invariants
///
/// `raw` is registered, and its private area holds a pointer to `data`.
pub struct Devlink<T> {
    raw: NonNull<sys::devlink>,
    data: Arc<T>,
    _hold: Hold,
}

// SAFETY: A devlink belongs to no thread, and `T` may be shared and dropped anywhere.
unsafe impl<T: Operations> Send for Devlink<T> {}
// SAFETY: A devlink locks itself.
unsafe impl<T: Operations> Sync for Devlink<T> {}

impl<T: Operations> Devlink<T> {
    const OPS: &'static sys::devlink_ops = &sys::devlink_ops {
        info_get: Some(Self::info_get),
        // SAFETY: The rest are numbers and optional function pointers.
        ..unsafe { core::mem::zeroed() }
    };

    /// Registers the function.
    pub fn new(pci: &Function<'_>, data: Arc<T>) -> Result<Self> {
        let _hold = Hold::new()?;
        // SAFETY: The devlink takes a reference to the device, and remembers its driver, which is
        // ours during this callback. The hold keeps that and the operations.
        let raw = unsafe { sys::rs_devlink_alloc(Self::OPS, size_of::<*const T>(), pci.as_raw()) };
        let raw = NonNull::new(raw).ok_or(ENOMEM)?;
        // SAFETY: The private area has the size and at least the alignment of a pointer, and no
        // callback comes before the registration.
        unsafe {
            (sys::devlink_priv(raw.as_ptr()).cast::<*const T>()).write(Arc::as_ptr(&data));
            sys::devlink_register(raw.as_ptr());
        }
        Ok(Self { raw, data, _hold })
    }

    /// # Safety
    ///
    /// Only devlink may call this, with its own arguments.
    unsafe extern "C" fn info_get(
        raw: *mut sys::devlink,
        request: *mut sys::devlink_info_req,
        _: *mut sys::netlink_ext_ack,
    ) -> c_int {
        // SAFETY: Callbacks come only while the devlink is registered, so the invariants hold.
        let data = unsafe { &**sys::devlink_priv(raw).cast::<*const T>() };
        from_result(|| data.info_get(&mut Info(request, PhantomData)).map(|()| 0))
    }
}

impl<T> Drop for Devlink<T> {
    fn drop(&mut self) {
        // SAFETY: It is registered, and each reporter holds it, so none is left.
        unsafe {
            sys::devlink_unregister(self.raw.as_ptr());
            sys::devlink_free(self.raw.as_ptr());
        }
    }
}

/// What `devlink health` can ask of the reporter with number `N` of a device.
pub trait ReporterOperations<const N: u8>: Operations {
    /// The reporter's name.
    const NAME: &'static CStr;
    /// Recovers from the error. With `None`, there is nothing to do about one.
    const RECOVER: Option<fn(&Self, Cause) -> Result> = None;

    /// Describes the present state.
    fn diagnose(&self, message: &mut Fmsg<'_>) -> Result;

    /// Describes the last error. devlink keeps the result until the operator clears it.
    fn dump(&self, message: &mut Fmsg<'_>) -> Result;
}

/// Who asks for a recovery.
#[derive(Clone, Copy, PartialEq)]
pub enum Cause {
    /// [`Reporter::report`], since `auto_recover` is on.
    Report,
    /// `devlink health recover`.
    Operator,
}

/// A list of named values. It remembers a failure to add one, and devlink then reports that.
pub struct Fmsg<'a>(*mut sys::devlink_fmsg, PhantomData<&'a mut ()>);

impl Fmsg<'_> {
    /// Adds a number.
    pub fn number(&mut self, name: &CStr, value: u32) {
        // SAFETY: An `Fmsg` exists only during a callback. The call copies the name.
        unsafe { sys::devlink_fmsg_u32_pair_put(self.0, name.as_char_ptr(), value) }
    }

    /// Adds a text.
    pub fn text(&mut self, name: &CStr, value: fmt::Arguments<'_>) -> Result {
        let value = CString::try_from_fmt(value)?;
        // SAFETY: As above, for both strings.
        unsafe {
            sys::devlink_fmsg_string_pair_put(self.0, name.as_char_ptr(), value.as_char_ptr())
        };
        Ok(())
    }

    /// Adds bytes.
    pub fn binary(&mut self, name: &CStr, value: &[u8]) -> Result {
        let (bytes, len) = (value.as_ptr().cast(), value.len().try_into()?);
        // SAFETY: As above, for the name and those bytes.
        unsafe { sys::devlink_fmsg_binary_pair_put(self.0, name.as_char_ptr(), bytes, len) };
        Ok(())
    }
}

/// A health reporter. Dropping it waits for running callbacks.
///
/// # Invariants
///
/// `raw` is a reporter of `_devlink`, and its private pointer is that one's data.
pub struct Reporter<T, const N: u8> {
    raw: NonNull<sys::devlink_health_reporter>,
    _devlink: Arc<Devlink<T>>,
}

// SAFETY: A reporter belongs to no thread.
unsafe impl<T: Operations, const N: u8> Send for Reporter<T, N> {}

impl<T: ReporterOperations<N>, const N: u8> Reporter<T, N> {
    const OPS: &'static sys::devlink_health_reporter_ops = &sys::devlink_health_reporter_ops {
        name: kernel::str::as_char_ptr_in_const_context(T::NAME).cast_mut(),
        recover: match T::RECOVER {
            Some(_) => Some(Self::recover),
            None => None,
        },
        dump: Some(Self::dump),
        diagnose: Some(Self::diagnose),
        // SAFETY: The rest are numbers and optional function pointers.
        ..unsafe { core::mem::zeroed() }
    };

    /// Adds the reporter to a device.
    pub fn new(devlink: &Arc<Devlink<T>>) -> Result<Self> {
        let data = Arc::as_ptr(&devlink.data).cast_mut().cast();
        // SAFETY: We keep the devlink, and it keeps the data and the operations.
        let raw = from_err_ptr(unsafe {
            sys::devlink_health_reporter_create(devlink.raw.as_ptr(), Self::OPS, data)
        })?;
        Ok(Self {
            raw: NonNull::new(raw).ok_or(ENOMEM)?,
            _devlink: devlink.clone(),
        })
    }

    /// Counts an error, and then dumps and recovers unless the operator has turned that off. Fails
    /// with the error of the recovery, or with `ECANCELED` within the operator's grace period.
    pub fn report(&mut self, message: &CStr) -> Result {
        let raw = self.raw.as_ptr();
        // SAFETY: The reporter is alive. The context is only ever compared with null.
        to_result(unsafe { sys::devlink_health_report(raw, message.as_char_ptr(), raw.cast()) })
    }

    /// Counts a recovery that has ended later than its callback.
    pub fn recovery_done(&mut self) {
        // SAFETY: The reporter is alive.
        unsafe { sys::devlink_health_reporter_recovery_done(self.raw.as_ptr()) }
    }

    /// Changes the state without counting anything.
    pub fn set_healthy(&mut self, is_healthy: bool) {
        let state = match is_healthy {
            true => sys::devlink_health_reporter_state_DEVLINK_HEALTH_REPORTER_STATE_HEALTHY,
            false => sys::devlink_health_reporter_state_DEVLINK_HEALTH_REPORTER_STATE_ERROR,
        };
        // SAFETY: The reporter is alive.
        unsafe { sys::devlink_health_reporter_state_update(self.raw.as_ptr(), state) }
    }

    /// # Safety
    ///
    /// Only during a callback of `raw`, which is a reporter of this type.
    unsafe fn call(
        raw: *mut sys::devlink_health_reporter,
        operation: impl FnOnce(&T) -> Result,
    ) -> c_int {
        // SAFETY: The reporter's drop waits for callbacks, so the invariants hold.
        let data = unsafe { &*sys::devlink_health_reporter_priv(raw).cast::<T>() };
        from_result(|| operation(data).map(|()| 0))
    }

    /// # Safety
    ///
    /// Only devlink may call this, with its own arguments.
    unsafe extern "C" fn recover(
        raw: *mut sys::devlink_health_reporter,
        context: *mut c_void,
        _: *mut sys::netlink_ext_ack,
    ) -> c_int {
        let cause = match context.is_null() {
            true => Cause::Operator,
            false => Cause::Report,
        };
        // SAFETY: This is a callback.
        unsafe { Self::call(raw, |data| T::RECOVER.ok_or(EOPNOTSUPP)?(data, cause)) }
    }

    /// # Safety
    ///
    /// Only devlink may call this, with its own arguments.
    unsafe extern "C" fn dump(
        raw: *mut sys::devlink_health_reporter,
        message: *mut sys::devlink_fmsg,
        _: *mut c_void,
        _: *mut sys::netlink_ext_ack,
    ) -> c_int {
        // SAFETY: This is a callback.
        unsafe { Self::call(raw, |data| data.dump(&mut Fmsg(message, PhantomData))) }
    }

    /// # Safety
    ///
    /// Only devlink may call this, with its own arguments.
    unsafe extern "C" fn diagnose(
        raw: *mut sys::devlink_health_reporter,
        message: *mut sys::devlink_fmsg,
        _: *mut sys::netlink_ext_ack,
    ) -> c_int {
        // SAFETY: This is a callback.
        unsafe { Self::call(raw, |data| data.diagnose(&mut Fmsg(message, PhantomData))) }
    }
}

impl<T, const N: u8> Drop for Reporter<T, N> {
    fn drop(&mut self) {
        // SAFETY: The reporter is ours, and its devlink is still there.
        unsafe { sys::devlink_health_reporter_destroy(self.raw.as_ptr()) }
    }
}
