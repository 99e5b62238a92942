// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! MRs with T10-DIF, for which the device adds, checks and strips protection information.

use super::{
    mr::{append_sges, publish, MrObject},
    object::status,
    DeviceOps, Mr,
};
use crate::Access;
use kernel::{prelude::*, sync::atomic::Relaxed};

/// The protection information of one domain, which is memory or the wire.
#[derive(Clone, Copy)]
pub struct T10Dif {
    /// The guard is an IP checksum, and not a CRC.
    pub is_checksum: bool,
    /// The bytes of data in a block.
    pub pi_interval: u16,
    /// The seed of the guard.
    pub bg: u16,
    /// The application tag.
    pub app_tag: u16,
    /// The bits of it that are checked.
    pub apptag_check_mask: u16,
    /// The reference tag of the first block.
    pub ref_tag: u32,
    /// It rises with each block.
    pub ref_remap: bool,
    /// A block whose application tag is all ones is not checked.
    pub app_escape: bool,
    /// But only if its reference tag is all ones too.
    pub ref_escape: bool,
}

impl T10Dif {
    fn from_raw(raw: &sys::ib_sig_domain) -> Result<Option<Self>> {
        match raw.sig_type {
            sys::ib_signature_type_IB_SIG_TYPE_NONE => return Ok(None),
            sys::ib_signature_type_IB_SIG_TYPE_T10_DIF => {}
            _ => return Err(EINVAL),
        }
        // SAFETY: The union has no other member.
        let dif = unsafe { &raw.sig.dif };
        Ok(Some(Self {
            is_checksum: dif.bg_type != sys::ib_t10_dif_bg_type_IB_T10DIF_CRC,
            pi_interval: dif.pi_interval,
            bg: dif.bg,
            app_tag: dif.app_tag,
            apptag_check_mask: dif.apptag_check_mask,
            ref_tag: dif.ref_tag,
            ref_remap: dif.ref_remap,
            app_escape: dif.app_escape,
            ref_escape: dif.ref_escape,
        }))
    }
}

/// What a `REG_MR_INTEGRITY` WR has beyond an FRWR.
#[derive(Clone, Copy)]
#[allow(missing_docs)]
pub struct SigAttrs {
    /// One bit for each byte of the protection information, from the top.
    pub check_mask: u8,
    pub mem: Option<T10Dif>,
    pub wire: Option<T10Dif>,
    /// How many bytes at the end of the MR's SGEs are protection information. With none, any that
    /// memory has lies within the data.
    pub meta_length: u32,
}

impl SigAttrs {
    /// # Safety
    ///
    /// `mr` must be an MR of a device of `D`, which its user does not change during the call.
    pub(super) unsafe fn of<D: DeviceOps>(mr: *mut sys::ib_mr) -> Result<Self> {
        // SAFETY: By the requirement. The core gives attributes only to an MR with T10-DIF.
        let (data, raw) = unsafe { (MrObject::<D>::get(mr), (*mr).sig_attrs.as_ref()) };
        let raw = raw.ok_or(EINVAL)?;
        Ok(Self {
            check_mask: raw.check_mask,
            mem: T10Dif::from_raw(&raw.mem)?,
            wire: T10Dif::from_raw(&raw.wire)?,
            // The NVMe host clears the one in `raw` after it has mapped the MR.
            meta_length: data.meta_length.load(Relaxed),
        })
    }
}

c_enum! {
    /// The part of the protection information that is wrong.
    SigErrType {
        BadGuard = ib_sig_err_type_IB_SIG_BAD_GUARD,
        BadReftag = ib_sig_err_type_IB_SIG_BAD_REFTAG,
        BadApptag = ib_sig_err_type_IB_SIG_BAD_APPTAG,
    }
}

/// The first block whose protection information is wrong.
#[derive(Clone, Copy)]
#[allow(missing_docs)]
pub struct SigErr {
    pub err_type: SigErrType,
    pub expected: u32,
    pub actual: u32,
    pub offset: u64,
    pub key: u32,
}

pub(super) fn add_operations<D: DeviceOps>(ops: &mut sys::ib_device_ops) {
    ops.alloc_mr_integrity = Some(alloc_mr_integrity::<D>);
    ops.map_mr_sg_pi = Some(map_mr_sg_pi::<D>);
    ops.check_mr_status = Some(check_mr_status::<D>);
}

unsafe extern "C" fn alloc_mr_integrity<D: DeviceOps>(
    pd: *mut sys::ib_pd,
    max_num_data_sg: u32,
    max_num_meta_sg: u32,
) -> *mut sys::ib_mr {
    let entries = max_num_data_sg.saturating_add(max_num_meta_sg);
    let create = |device, pd| D::Mr::alloc_mr_integrity(device, pd, entries);
    // SAFETY: The callback contract.
    unsafe { publish::<D, _>(pd, (0, 0), Access::NONE, create) }
}

unsafe extern "C" fn map_mr_sg_pi<D: DeviceOps>(
    raw: *mut sys::ib_mr,
    data_list: *mut sys::scatterlist,
    data_count: c_int,
    data_offset: *mut c_uint,
    meta_list: *mut sys::scatterlist,
    meta_count: c_int,
    meta_offset: *mut c_uint,
) -> c_int {
    // SAFETY: The callback contract.
    let data = unsafe { MrObject::<D>::get(raw) };
    data.ndescs.set(0);
    status(|| {
        // SAFETY: The callback contract. A list without entries may be null, and is not read.
        let ((_, data_length), (_, meta_length)) = unsafe {
            (
                append_sges::<D>(raw, data_list, data_count, data_offset)?,
                append_sges::<D>(raw, meta_list, meta_count, meta_offset)?,
            )
        };
        if i64::from(data.ndescs()) != i64::from(data_count) + i64::from(meta_count) {
            return Err(ENOMEM);
        }
        let meta = c_int::try_from(meta_length)?;
        data.meta_length.store(meta as u32, Relaxed);
        // SAFETY: The core calls this only for an MR with attributes. The driver sets these fields.
        unsafe {
            ((*raw).iova, (*raw).length) = (0, data_length + meta_length);
            (*(*raw).sig_attrs).meta_length = meta;
        }
        Ok(())
    })
}

unsafe extern "C" fn check_mr_status<D: DeviceOps>(
    raw: *mut sys::ib_mr,
    check_mask: u32,
    out: *mut sys::ib_mr_status,
) -> c_int {
    const SIG_STATUS: u32 = sys::ib_mr_status_check_IB_MR_CHECK_SIG_STATUS;
    // SAFETY: The callback contract.
    let data = unsafe { MrObject::<D>::get(raw) };
    status(|| {
        let error = match check_mask {
            0 => None,
            SIG_STATUS => data.mr.take_sig_err()?,
            _ => return Err(EINVAL),
        };
        let report = error.map(|error| sys::ib_mr_status {
            fail_status: SIG_STATUS,
            sig_err: sys::ib_sig_err {
                err_type: error.err_type as u32,
                expected: error.expected,
                actual: error.actual,
                sig_err_offset: error.offset,
                key: error.key,
            },
        });
        // SAFETY: The callback contract.
        unsafe { out.write(report.unwrap_or_default()) };
        Ok(())
    })
}
