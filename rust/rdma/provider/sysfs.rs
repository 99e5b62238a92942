// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A driver's files in its device's sysfs folder.

use super::{device::driver, DeviceOps};
use core::{fmt::Write, ptr};
use kernel::{fmt, page::PAGE_SIZE, prelude::*, str::Formatter};

/// A read-only file of one line.
pub struct SysfsFile<D> {
    /// The file's name.
    pub name: &'static CStr,
    /// Writes the line, without its end.
    pub show: fn(&D, &mut dyn Write) -> fmt::Result,
}

#[repr(C)]
struct SysfsAttr<D: 'static> {
    raw: sys::device_attribute,
    file: &'static SysfsFile<D>,
}

/// The attribute group for [`DeviceOps::SYSFS_FILES`]. Its parts are on the heap, so it can move.
pub(crate) struct SysfsGroup<D: DeviceOps> {
    _attributes: KVec<SysfsAttr<D>>,
    _pointers: KVec<*mut sys::attribute>,
    group: KBox<sys::attribute_group>,
}

impl<D: DeviceOps> SysfsGroup<D> {
    pub(crate) fn new() -> Result<Self> {
        let mut attributes = KVec::new();
        for file in D::SYSFS_FILES {
            let mut raw = sys::device_attribute::default();
            raw.attr.name = file.name.as_char_ptr();
            raw.attr.mode = 0o444;
            sys::member!(raw, device_attribute::show) = Some(show::<D>);
            // SAFETY: This only gives the attribute a lock class.
            unsafe { sys::rs_rdma_sysfs_attr_init(&mut raw.attr) };
            attributes.push(SysfsAttr { raw, file }, GFP_KERNEL)?;
        }
        let mut pointers = KVec::new();
        for attribute in attributes.iter_mut() {
            pointers.push(ptr::from_mut(attribute).cast(), GFP_KERNEL)?;
        }
        pointers.push(ptr::null_mut(), GFP_KERNEL)?;
        let mut group = KBox::new(sys::attribute_group::default(), GFP_KERNEL)?;
        sys::member!(group, attribute_group::attrs) = pointers.as_mut_ptr();
        Ok(Self {
            _attributes: attributes,
            _pointers: pointers,
            group,
        })
    }

    pub(crate) fn as_raw(&self) -> *const sys::attribute_group {
        &*self.group
    }
}

unsafe extern "C" fn show<D: DeviceOps>(
    device: *mut sys::device,
    attribute: *mut sys::device_attribute,
    page: *mut c_char,
) -> isize {
    // SAFETY: sysfs calls this for an attribute of the table, while the device is registered, with
    // a zeroed page of our own.
    let (device, file, page) = unsafe {
        (
            driver::<D>(sys::rs_rdma_device_to_ibdev(device)),
            (*attribute.cast::<SysfsAttr<D>>()).file,
            core::slice::from_raw_parts_mut(page, PAGE_SIZE - 1),
        )
    };
    let mut out = Formatter::new(page);
    match (file.show)(device, &mut out).and_then(|()| out.write_char('\n')) {
        Ok(()) => out.bytes_written().min(PAGE_SIZE - 1) as isize,
        Err(_) => EIO.to_errno() as isize,
    }
}
