// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Temperature sensors, for `sensors` and monitoring agents.

use crate::{module::Hold, pci::PciDev};
use core::ptr::null;
use kernel::{
    error::{from_err_ptr, from_result},
    prelude::*,
    str::CString,
};

/// What a sensor can tell.
#[derive(Clone, Copy)]
pub enum Reading {
    /// The temperature now.
    Input,
    /// The highest since the history was reset.
    Highest,
    /// The temperature that is too high.
    Critical,
}

/// A device's sensors, which count from 0. The calls may sleep.
pub trait Sensors: Send + Sync + 'static {
    /// Gives thousandths of a degree Celsius.
    fn read(&self, channel: usize, reading: Reading) -> Result<i32>;

    /// Forgets the highest temperature.
    fn reset_history(&self, channel: usize) -> Result;
}

/// The tables point at each other.
struct Chip<T> {
    sensors: T,
    labels: KVec<CString>,
    config: KVec<u32>,
    channels: sys::hwmon_channel_info,
    list: [*const sys::hwmon_channel_info; 2],
    info: sys::hwmon_chip_info,
}

/// Registered sensors. Dropping it waits for running calls.
///
/// # Invariants
///
/// `chip` is from a box that we own, and nothing writes to it. `raw` is null or registered with it.
pub struct Hwmon<T> {
    raw: *mut sys::device,
    chip: *mut Chip<T>,
    _hold: Hold,
}

// SAFETY: The registration belongs to no thread, and `T` may be dropped anywhere.
unsafe impl<T: Sensors> Send for Hwmon<T> {}

impl<T: Sensors> Hwmon<T> {
    const OPS: &'static sys::hwmon_ops = &sys::hwmon_ops {
        visible: 0,
        is_visible: Some(Self::is_visible),
        read: Some(Self::read),
        read_string: Some(Self::read_string),
        write: Some(Self::write),
    };

    /// Registers a sensor for each label. In a kernel without hwmon, nobody will read them.
    pub fn new(
        pci: &PciDev,
        name: &'static CStr,
        labels: KVec<CString>,
        sensors: T,
    ) -> Result<Self> {
        const ATTRIBUTES: u32 = (1 << sys::hwmon_temp_attributes_hwmon_temp_input)
            | (1 << sys::hwmon_temp_attributes_hwmon_temp_highest)
            | (1 << sys::hwmon_temp_attributes_hwmon_temp_crit)
            | (1 << sys::hwmon_temp_attributes_hwmon_temp_label)
            | (1 << sys::hwmon_temp_attributes_hwmon_temp_reset_history);
        let (_hold, mut config) = (
            Hold::new()?,
            KVec::from_elem(ATTRIBUTES, labels.len(), GFP_KERNEL)?,
        );
        config.push(0, GFP_KERNEL)?;
        let chip = Chip {
            sensors,
            labels,
            config,
            channels: Default::default(),
            list: [null(); 2],
            info: Default::default(),
        };
        let chip = KBox::into_raw(KBox::new(chip, GFP_KERNEL)?);
        let mut this = Self {
            raw: core::ptr::null_mut(),
            chip,
            _hold,
        };
        // SAFETY: Nothing else has the chip yet. It stays in place until after the unregistration,
        // the hold keeps the operations, and the new device takes a reference to its parent.
        this.raw = from_err_ptr(unsafe {
            (*chip).channels.type_ = sys::hwmon_sensor_types_hwmon_temp;
            (*chip).channels.config = (*chip).config.as_ptr();
            (*chip).list[0] = &raw const (*chip).channels;
            (*chip).info.ops = Self::OPS;
            (*chip).info.info = (&raw const (*chip).list).cast();
            let info = &raw const (*chip).info;
            sys::rs_hwmon_register(pci.as_raw(), name.as_char_ptr(), chip.cast(), info)
        })?;
        Ok(this)
    }

    /// # Safety
    ///
    /// Only during a callback for `device`.
    unsafe fn call(device: *mut sys::device, action: impl FnOnce(&Chip<T>) -> Result) -> c_int {
        // SAFETY: The chip is the device's data, and unregistering waits for callbacks.
        let chip = unsafe { &*sys::dev_get_drvdata(device).cast() };
        from_result(|| action(chip).map(|()| 0))
    }

    extern "C" fn is_visible(
        _: *const c_void,
        _: sys::hwmon_sensor_types,
        attribute: u32,
        _: c_int,
    ) -> sys::umode_t {
        match attribute {
            sys::hwmon_temp_attributes_hwmon_temp_reset_history => 0o200,
            _ => 0o444,
        }
    }

    /// # Safety
    ///
    /// Only hwmon may call this, for a device of this type.
    unsafe extern "C" fn read(
        device: *mut sys::device,
        _: sys::hwmon_sensor_types,
        attribute: u32,
        channel: c_int,
        out: *mut c_long,
    ) -> c_int {
        let reading = match attribute {
            sys::hwmon_temp_attributes_hwmon_temp_highest => Reading::Highest,
            sys::hwmon_temp_attributes_hwmon_temp_crit => Reading::Critical,
            _ => Reading::Input,
        };
        // SAFETY: This is a callback, and `out` is for its answer.
        unsafe {
            Self::call(device, |chip| {
                out.write(chip.sensors.read(channel as usize, reading)? as c_long);
                Ok(())
            })
        }
    }

    /// # Safety
    ///
    /// Only hwmon may call this, for a device of this type.
    unsafe extern "C" fn read_string(
        device: *mut sys::device,
        _: sys::hwmon_sensor_types,
        _: u32,
        channel: c_int,
        out: *mut *const c_char,
    ) -> c_int {
        // SAFETY: This is a callback, and `out` is for its answer. The label lasts as the chip does.
        unsafe {
            Self::call(device, |chip| {
                out.write(
                    chip.labels
                        .get(channel as usize)
                        .ok_or(EINVAL)?
                        .as_char_ptr(),
                );
                Ok(())
            })
        }
    }

    /// # Safety
    ///
    /// Only hwmon may call this, for a device of this type.
    unsafe extern "C" fn write(
        device: *mut sys::device,
        _: sys::hwmon_sensor_types,
        _: u32,
        channel: c_int,
        _: c_long,
    ) -> c_int {
        // SAFETY: This is a callback.
        unsafe { Self::call(device, |chip| chip.sensors.reset_history(channel as usize)) }
    }
}

impl<T> Drop for Hwmon<T> {
    fn drop(&mut self) {
        // SAFETY: The invariants. No callback follows the first call.
        unsafe {
            sys::rs_hwmon_unregister(self.raw);
            drop(KBox::from_raw(self.chip));
        }
    }
}
