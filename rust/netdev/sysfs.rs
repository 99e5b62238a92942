// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A driver's own files in `/sys/class/net/NAME`.

use crate::{Device, Driver, Rtnl, RtnlGuard};
use core::{marker::PhantomData, ptr};
use kernel::{fmt, page::PAGE_SIZE, prelude::*};

/// Writes what a file reads as. It runs without the RTNL, so that monitoring waits for nobody.
pub type Show<T> = fn(&Device<T>, &mut Text<'_>) -> fmt::Result;

/// Takes what was written to a file, less the white space around it.
pub type Store<T> = fn(&Device<T>, &str, &RtnlGuard) -> Result;

/// A file. Anyone may read it, and writing needs `CAP_NET_ADMIN`.
pub struct Attribute<T> {
    /// Its name.
    pub name: &'static CStr,
    /// Tells whether an interface has it.
    pub exists: fn(&T) -> bool,
    /// How it is read, if it can be.
    pub show: Option<Show<T>>,
    /// How it is written, if it can be.
    pub store: Option<Store<T>>,
}

/// The line that a file reads as.
pub struct Text<'a> {
    page: &'a mut [u8],
    length: usize,
}

impl Text<'_> {
    /// Appends bytes that need not be UTF-8.
    pub fn write_bytes(&mut self, bytes: &[u8]) -> fmt::Result {
        let end = self.length + bytes.len();
        self.page
            .get_mut(self.length..end)
            .ok_or(fmt::Error)?
            .copy_from_slice(bytes);
        self.length = end;
        Ok(())
    }
}

impl fmt::Write for Text<'_> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.write_bytes(text.as_bytes())
    }
}

#[repr(C)]
struct File<T: 'static> {
    raw: sys::device_attribute,
    attribute: &'static Attribute<T>,
}

/// The C form of [`LinkOps::ATTRIBUTES`](crate::LinkOps::ATTRIBUTES).
///
/// # Invariants
///
/// `raw` leads to `_list`, which is the addresses of `_files` and then null.
pub(crate) struct Group<T: 'static> {
    raw: sys::attribute_group,
    _list: KVec<*mut sys::attribute>,
    _files: KVec<File<T>>,
    _driver: PhantomData<T>,
}

impl<T: Driver> Group<T> {
    pub(crate) fn new(attributes: &'static [Attribute<T>]) -> Result<Self> {
        let mut files = KVec::new();
        for attribute in attributes {
            let mut raw = sys::device_attribute::default();
            raw.attr.name = attribute.name.as_char_ptr();
            raw.attr.mode =
                attribute.show.map_or(0, |_| 0o444) | attribute.store.map_or(0, |_| 0o200);
            raw.__bindgen_anon_1.show = Some(Self::show);
            raw.__bindgen_anon_2.store = Some(Self::store);
            // SAFETY: It only sets the attribute's lock class.
            unsafe { sys::rs_netdev_attr_init(&mut raw.attr) };
            files.push(File { raw, attribute }, GFP_KERNEL)?;
        }
        let mut list = KVec::new();
        for file in files.iter_mut() {
            list.push(ptr::from_mut(file).cast(), GFP_KERNEL)?;
        }
        list.push(ptr::null_mut(), GFP_KERNEL)?;
        let mut raw = sys::attribute_group::default();
        raw.__bindgen_anon_1.is_visible = Some(Self::mode);
        raw.__bindgen_anon_2.attrs = list.as_mut_ptr();
        Ok(Self {
            raw,
            _list: list,
            _files: files,
            _driver: PhantomData,
        })
    }

    pub(crate) fn as_raw(&self) -> *const sys::attribute_group {
        &self.raw
    }

    /// # Safety
    ///
    /// `object` must be that of a device of `T` that has its state, and `raw` one of the files.
    unsafe extern "C" fn mode(
        object: *mut sys::kobject,
        raw: *mut sys::attribute,
        _: c_int,
    ) -> u16 {
        // SAFETY: The caller's promises.
        let (data, file) = unsafe {
            let device = kernel::container_of!(object, sys::device, kobj);
            let device = kernel::container_of!(device, sys::net_device, dev);
            (
                &**crate::device::private::<T>(device),
                &*raw.cast::<File<T>>(),
            )
        };
        if (file.attribute.exists)(data) {
            file.raw.attr.mode
        } else {
            0
        }
    }

    /// The interface, if it is registered. A file can be opened while registration is still under
    /// way, and if that fails the device is freed whatever its references.
    ///
    /// # Safety
    ///
    /// `device` must be that of a device of `T`, one of whose files is in use for `'a`.
    unsafe fn interface<'a>(device: *mut sys::device) -> Option<&'a Device<T>> {
        // SAFETY: The caller's promise. Removal waits for the users of the files.
        unsafe {
            let netdev = kernel::container_of!(device, sys::net_device, dev);
            sys::rs_netdev_is_registered(netdev).then(|| Device::from_raw(netdev))
        }
    }

    /// Runs `action` under the RTNL.
    ///
    /// Removing an interface holds the RTNL while it waits for the users of its files. So this
    /// stops counting as one of those, and holds the device instead.
    ///
    /// # Safety
    ///
    /// Must be called from the `store` of `raw`, for a device of `T`.
    unsafe fn locked(
        device: *mut sys::device,
        raw: *mut sys::device_attribute,
        action: impl FnOnce(&Attribute<T>, &Device<T>, &RtnlGuard) -> Result<usize>,
    ) -> isize {
        // SAFETY: The caller's promises.
        let (held, attribute, node) = unsafe {
            let Some(held) = Self::interface(device).map(Device::hold) else {
                return ENODEV.to_errno() as isize;
            };
            let node = sys::sysfs_break_active_protection(&raw mut (*device).kobj, raw.cast());
            (held, (*raw.cast::<File<T>>()).attribute, node)
        };
        let rtnl = Rtnl::lock();
        let result = if held.is_registered(&rtnl) {
            action(attribute, &held, &rtnl)
        } else {
            Err(ENODEV)
        };
        drop(rtnl);
        if !node.is_null() {
            // SAFETY: It undoes the call above.
            unsafe { sys::sysfs_unbreak_active_protection(node) };
        }
        result.map_or_else(|error| error.to_errno() as isize, |length| length as isize)
    }

    /// # Safety
    ///
    /// Only sysfs may call this.
    unsafe extern "C" fn show(
        device: *mut sys::device,
        raw: *mut sys::device_attribute,
        page: *mut c_char,
    ) -> isize {
        // SAFETY: The file is in use. sysfs lends a zeroed page, whose last byte is a terminator.
        let (device, attribute, page) = unsafe {
            (
                Self::interface(device),
                (*raw.cast::<File<T>>()).attribute,
                core::slice::from_raw_parts_mut(page, PAGE_SIZE - 1),
            )
        };
        let mut text = Text { page, length: 0 };
        let mut read = || -> Result<usize> {
            attribute.show.ok_or(EIO)?(device.ok_or(ENODEV)?, &mut text)?;
            text.write_bytes(b"\n")?;
            Ok(text.length)
        };
        read().map_or_else(|error| error.to_errno() as isize, |length| length as isize)
    }

    /// # Safety
    ///
    /// Only sysfs may call this.
    unsafe extern "C" fn store(
        device: *mut sys::device,
        raw: *mut sys::device_attribute,
        bytes: *const c_char,
        length: usize,
    ) -> isize {
        // SAFETY: sysfs lends `length` bytes, and runs this in the writer's task.
        let (bytes, allowed) = unsafe {
            (
                core::slice::from_raw_parts(bytes, length),
                sys::rs_netdev_may_administer(),
            )
        };
        if !allowed {
            return EPERM.to_errno() as isize;
        }
        let write = |attribute: &Attribute<T>, device: &Device<T>, rtnl: &RtnlGuard| {
            let text = core::str::from_utf8(bytes.trim_ascii()).map_err(|_| EINVAL)?;
            attribute.store.ok_or(EIO)?(device, text, rtnl).map(|()| length)
        };
        // SAFETY: This is the file's `store`.
        unsafe { Self::locked(device, raw, write) }
    }
}
