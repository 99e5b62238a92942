// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Memory regions (MRs) and memory windows (MWs).

use super::{
    device::driver,
    dm::DmObject,
    object::{status, Object},
    pd::PdObject,
    DeviceOps, OdpStats, Sge, SigErr, Unsupported,
};
use crate::{scatterlist::dma_segments, uverbs::User, Access};
use io::sync::Unordered;
use kernel::{
    prelude::*,
    sync::atomic::{Atomic, Relaxed},
};

/// An MR.
pub trait Mr<D: DeviceOps>: Sized + Send + Sync {
    /// Creates an MR whose addresses are DMA addresses.
    fn get_dma_mr(device: &D, pd: &D::Pd, access: Access) -> impl PinInit<Self, Error>;

    /// Registers memory of a process.
    fn reg_user_mr(
        device: &D,
        pd: &D::Pd,
        range: MrRange,
        access: Access,
        user: User<'_, D>,
    ) -> impl PinInit<Self, Error>;

    /// Registers a part of a process's dma-buf `fd`. The range starts at an offset into that.
    fn reg_user_mr_dmabuf(
        _device: &D,
        _pd: &D::Pd,
        _fd: i32,
        _range: MrRange,
        _access: Access,
        _user: User<'_, D>,
    ) -> impl PinInit<Self, Error> {
        Err::<Self, _>(EOPNOTSUPP)
    }

    /// Registers a part of some device memory. The range starts at an offset into that, and the
    /// core has checked that it fits.
    fn reg_dm_mr(
        _device: &D,
        _pd: &D::Pd,
        _dm: &D::Dm,
        _range: MrRange,
        _access: Access,
    ) -> impl PinInit<Self, Error> {
        Err::<Self, _>(EOPNOTSUPP)
    }

    /// Changes the PD and the access flags and keeps the keys, if the device can. Tells whether it
    /// did. If not, [`Self::rereg_user_mr`] follows.
    fn rereg_mr_in_place(&self, _device: &D, _pd: &D::Pd, _from: Access, _to: Access) -> bool {
        false
    }

    /// Creates the MR that replaces this one, by default over the same memory.
    fn rereg_user_mr(
        &self,
        _device: &D,
        _pd: &D::Pd,
        _range: Option<MrRange>,
        _access: Access,
        _user: User<'_, D>,
    ) -> impl PinInit<Self, Error> {
        Err::<Self, _>(EOPNOTSUPP)
    }

    /// Creates an MR for FRWR, of up to `max_num_sg` entries, which a `REG_MR` WR will make valid.
    fn alloc_mr(
        _device: &D,
        _pd: &D::Pd,
        _mr_type: MrType,
        _max_num_sg: u32,
    ) -> impl PinInit<Self, Error> {
        Err::<Self, _>(EOPNOTSUPP)
    }

    /// Creates an MR with T10-DIF, which a `REG_MR_INTEGRITY` WR will make valid. Its entries are
    /// the SGEs of the data, and then those of the protection information.
    fn alloc_mr_integrity(_device: &D, _pd: &D::Pd, _max_num_sg: u32) -> impl PinInit<Self, Error> {
        Err::<Self, _>(EOPNOTSUPP)
    }

    /// Returns the error that an MR with T10-DIF has met since the last call. May not sleep.
    fn take_sig_err(&self) -> Result<Option<SigErr>> {
        Err(EOPNOTSUPP)
    }

    /// Sets an entry of a [`MrType::MemReg`] MR, if it has room. May not sleep.
    fn set_page(&self, _index: u32, _address: u64) -> Result {
        Err(EOPNOTSUPP)
    }

    /// Sets an entry of a [`MrType::SgGaps`] MR or of one with T10-DIF, if it has room. May not
    /// sleep.
    fn set_sge(&self, _index: u32, _sge: Sge) -> Result {
        Err(EOPNOTSUPP)
    }

    /// Reports on an MR that is paged on demand.
    fn odp_stats(&self) -> Option<OdpStats> {
        None
    }

    /// The lkey and the rkey.
    fn keys(&self) -> (u32, u32);
}

/// Memory of a process, and the IOVA at which the device sees it.
#[derive(Clone, Copy)]
#[allow(missing_docs)]
pub struct MrRange {
    pub start: u64,
    pub length: u64,
    pub iova: u64,
}

/// What the entries of an MR for FRWR are.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum MrType {
    /// Whole pages of one size.
    MemReg,
    /// Any SGEs, with gaps between them.
    SgGaps,
}

/// An MW, which its process binds through a QP.
pub trait Mw<D: DeviceOps>: Sized + Send + Sync {
    /// Creates an MW that is not bound. One of type 2 is tied to the QP that binds it.
    fn alloc_mw(
        device: &D,
        pd: &D::Pd,
        is_type_2: bool,
        user: User<'_, D>,
    ) -> impl PinInit<Self, Error>;

    /// The rkey.
    fn rkey(&self) -> u32;
}

impl<D: DeviceOps> Mw<D> for Unsupported {
    fn alloc_mw(_: &D, _: &D::Pd, _: bool, _: User<'_, D>) -> impl PinInit<Self, Error> {
        Err::<Self, _>(EOPNOTSUPP)
    }

    fn rkey(&self) -> u32 {
        match *self {}
    }
}

#[pin_data]
pub(crate) struct MrData<D: DeviceOps> {
    #[pin]
    pub(crate) mr: D::Mr,
    access: Atomic<u32>,
    pub(super) ndescs: Unordered<u32>,
    /// How many of the bytes that the latest mapping set are protection information.
    pub(super) meta_length: Atomic<u32>,
}

impl<D: DeviceOps> MrData<D> {
    /// How many entries the latest mapping set.
    pub(crate) fn ndescs(&self) -> u32 {
        self.ndescs.get()
    }

    /// Has `set` fill the next entry.
    fn append(&self, set: impl FnOnce(u32) -> Result) -> Result {
        let index = self.ndescs();
        set(index).map(|()| self.ndescs.set(index.saturating_add(1)))
    }
}

pub(crate) type MrObject<D> = Object<sys::ib_mr, MrData<D>>;
type MwObject<D> = Object<sys::ib_mw, <D as DeviceOps>::Mw>;

pub(crate) fn add_operations<D: DeviceOps>(ops: &mut sys::ib_device_ops) {
    ops.get_dma_mr = Some(get_dma_mr::<D>);
    ops.reg_user_mr = Some(reg_user_mr::<D>);
    ops.reg_user_mr_dmabuf = Some(reg_user_mr_dmabuf::<D>);
    ops.reg_dm_mr = Some(reg_dm_mr::<D>);
    ops.rereg_user_mr = Some(rereg_user_mr::<D>);
    ops.alloc_mr = Some(alloc_mr::<D>);
    ops.map_mr_sg = Some(map_mr_sg::<D>);
    ops.dereg_mr = Some(dereg_mr::<D>);
    ops.size_ib_mw = MwObject::<D>::SIZE;
    ops.alloc_mw = Some(alloc_mw::<D>);
    ops.dealloc_mw = Some(dealloc_mw::<D>);
}

/// Gives the core the MR that `create` builds in `pd`, or its error.
///
/// # Safety
///
/// `pd` must be a PD of a device of `D` throughout `'a`.
pub(super) unsafe fn publish<'a, D: DeviceOps, I: PinInit<D::Mr, Error>>(
    pd: *mut sys::ib_pd,
    (iova, length): (u64, u64),
    access: Access,
    create: impl FnOnce(&'a D, &'a D::Pd) -> I,
) -> *mut sys::ib_mr {
    // SAFETY: By the requirement.
    let (device, pd) = unsafe { (driver::<D>((*pd).device), PdObject::<D>::get(pd)) };
    let data = try_pin_init!(MrData::<D> {
        mr <- create(device, pd),
        access: Atomic::new(access.0),
        ndescs: Unordered::new(0),
        meta_length: Atomic::new(0),
    });
    let raw = match MrObject::<D>::boxed(data) {
        Ok(raw) => raw.as_ptr(),
        Err(error) => return error.to_ptr(),
    };
    // SAFETY: The MR holds its value, and the core's part is ours alone.
    unsafe {
        ((*raw).lkey, (*raw).rkey) = MrObject::<D>::get(raw).mr.keys();
        ((*raw).iova, (*raw).length) = (iova, length);
    }
    raw
}

unsafe extern "C" fn get_dma_mr<D: DeviceOps>(
    pd: *mut sys::ib_pd,
    access: c_int,
) -> *mut sys::ib_mr {
    let access = Access(access as u32);
    let create = |device, pd| D::Mr::get_dma_mr(device, pd, access);
    // SAFETY: The callback contract.
    unsafe { publish::<D, _>(pd, (0, 0), access, create) }
}

unsafe extern "C" fn reg_user_mr<D: DeviceOps>(
    pd: *mut sys::ib_pd,
    start: u64,
    length: u64,
    iova: u64,
    access: c_int,
    _dmah: *mut sys::ib_dmah,
    udata: *mut sys::ib_udata,
) -> *mut sys::ib_mr {
    // SAFETY: The callback contract.
    let Some(user) = (unsafe { User::from_raw(udata) }) else {
        return EOPNOTSUPP.to_ptr();
    };
    let (range, access) = (
        MrRange {
            start,
            length,
            iova,
        },
        Access(access as u32),
    );
    let create = |device, pd| D::Mr::reg_user_mr(device, pd, range, access, user);
    // SAFETY: The callback contract.
    unsafe { publish::<D, _>(pd, (iova, length), access, create) }
}

#[allow(clippy::too_many_arguments)]
unsafe extern "C" fn reg_user_mr_dmabuf<D: DeviceOps>(
    pd: *mut sys::ib_pd,
    start: u64,
    length: u64,
    iova: u64,
    fd: c_int,
    access: c_int,
    _dmah: *mut sys::ib_dmah,
    attrs: *mut sys::uverbs_attr_bundle,
) -> *mut sys::ib_mr {
    // SAFETY: The callback contract. A bundle starts with its udata.
    let Some(user) = (unsafe { User::from_raw(attrs.cast()) }) else {
        return EOPNOTSUPP.to_ptr();
    };
    let (range, access) = (
        MrRange {
            start,
            length,
            iova,
        },
        Access(access as u32),
    );
    let create = |device, pd| D::Mr::reg_user_mr_dmabuf(device, pd, fd, range, access, user);
    // SAFETY: The callback contract.
    unsafe { publish::<D, _>(pd, (iova, length), access, create) }
}

unsafe extern "C" fn reg_dm_mr<D: DeviceOps>(
    pd: *mut sys::ib_pd,
    dm: *mut sys::ib_dm,
    attr: *mut sys::ib_dm_mr_attr,
    _attrs: *mut sys::uverbs_attr_bundle,
) -> *mut sys::ib_mr {
    // SAFETY: The callback contract.
    let (dm, attr) = unsafe { (DmObject::<D>::get(dm), &*attr) };
    let range = MrRange {
        start: attr.offset,
        length: attr.length,
        iova: 0,
    };
    let access = Access(attr.access_flags);
    let create = |device, pd| D::Mr::reg_dm_mr(device, pd, dm, range, access);
    // SAFETY: The callback contract.
    unsafe { publish::<D, _>(pd, (0, attr.length), access, create) }
}

#[allow(clippy::too_many_arguments)]
unsafe extern "C" fn rereg_user_mr<D: DeviceOps>(
    old: *mut sys::ib_mr,
    flags: c_int,
    address: u64,
    length: u64,
    iova: u64,
    access: c_int,
    pd: *mut sys::ib_pd,
    udata: *mut sys::ib_udata,
) -> *mut sys::ib_mr {
    // SAFETY: The callback contract.
    let (data, old_range, user) = unsafe {
        (
            MrObject::<D>::get(old),
            ((*old).iova, (*old).length),
            User::from_raw(udata),
        )
    };
    let changes = |flag| flags as u32 & flag != 0;
    let range = changes(sys::ib_mr_rereg_flags_IB_MR_REREG_TRANS).then_some(MrRange {
        start: address,
        length,
        iova,
    });
    let old_access = Access(data.access.load(Relaxed));
    let access = match changes(sys::ib_mr_rereg_flags_IB_MR_REREG_ACCESS) {
        true => Access(access as u32),
        false => old_access,
    };
    // SAFETY: The callback contract. `pd` is the MR's own unless that is to change.
    let (device, new_pd) = unsafe { (driver::<D>((*pd).device), PdObject::<D>::get(pd)) };
    if range.is_none()
        && data
            .mr
            .rereg_mr_in_place(device, new_pd, old_access, access)
    {
        data.access.store(access.0, Relaxed);
        return core::ptr::null_mut();
    }
    let Some(user) = user else {
        return EINVAL.to_ptr();
    };
    let create = |device, pd| data.mr.rereg_user_mr(device, pd, range, access, user);
    // SAFETY: The callback contract. The core destroys the old MR once it has the new one.
    unsafe {
        publish::<D, _>(
            pd,
            range.map_or(old_range, |_| (iova, length)),
            access,
            create,
        )
    }
}

unsafe extern "C" fn alloc_mr<D: DeviceOps>(
    pd: *mut sys::ib_pd,
    kind: sys::ib_mr_type,
    max_num_sg: u32,
) -> *mut sys::ib_mr {
    let mr_type = match kind {
        sys::ib_mr_type_IB_MR_TYPE_MEM_REG => MrType::MemReg,
        sys::ib_mr_type_IB_MR_TYPE_SG_GAPS => MrType::SgGaps,
        _ => return EINVAL.to_ptr(),
    };
    let create = |device, pd| D::Mr::alloc_mr(device, pd, mr_type, max_num_sg);
    // SAFETY: The callback contract.
    unsafe { publish::<D, _>(pd, (0, 0), Access::NONE, create) }
}

unsafe extern "C" fn set_page<D: DeviceOps>(raw: *mut sys::ib_mr, address: u64) -> c_int {
    // SAFETY: `map_mr_sg` passes its MR.
    let data = unsafe { MrObject::<D>::get(raw) };
    status(|| data.append(|index| data.mr.set_page(index, address)))
}

unsafe extern "C" fn map_mr_sg<D: DeviceOps>(
    raw: *mut sys::ib_mr,
    list: *mut sys::scatterlist,
    count: c_int,
    offset: *mut c_uint,
) -> c_int {
    // SAFETY: The callback contract.
    let (data, kind) = unsafe { (MrObject::<D>::get(raw), (*raw).type_) };
    data.ndescs.set(0);
    if kind != sys::ib_mr_type_IB_MR_TYPE_SG_GAPS {
        // SAFETY: The callback contract.
        return unsafe { sys::ib_sg_to_pages(raw, list, count, offset, Some(set_page::<D>)) };
    }
    // SAFETY: The callback contract. The driver sets these fields.
    unsafe {
        match append_sges::<D>(raw, list, count, offset) {
            Ok(range) => ((*raw).iova, (*raw).length) = range,
            Err(error) => return error.to_errno(),
        }
    }
    data.ndescs() as c_int
}

/// Adds as many SGEs to an MR as it has room for. Returns their first address and their length.
///
/// # Safety
///
/// `raw` must be an MR of a device of `D`, `list` must have `count` mapped entries, and `offset`
/// must be null or writable.
pub(super) unsafe fn append_sges<D: DeviceOps>(
    raw: *mut sys::ib_mr,
    list: *mut sys::scatterlist,
    count: c_int,
    offset: *mut c_uint,
) -> Result<(u64, u64)> {
    // SAFETY: By the requirement. An MR holds its PD.
    let (data, lkey) = unsafe { (MrObject::<D>::get(raw), (*(*raw).pd).local_dma_lkey) };
    // SAFETY: By the requirement.
    let mut skip = unsafe { offset.as_ref() }.map_or(0, |&offset| offset);
    let (mut iova, mut total) = (None, 0);
    // SAFETY: By the requirement.
    for (address, length) in unsafe { dma_segments(list, count.try_into()?) } {
        let length = length.checked_sub(skip).ok_or(EINVAL)?;
        let sge = Sge {
            addr: address.wrapping_add(skip.into()),
            length,
            lkey,
        };
        if data.append(|index| data.mr.set_sge(index, sge)).is_err() {
            break;
        }
        iova.get_or_insert(sge.addr);
        (total, skip) = (total + u64::from(length), 0);
    }
    // SAFETY: By the requirement.
    if let Some(offset) = unsafe { offset.as_mut() } {
        *offset = skip;
    }
    Ok((iova.unwrap_or(0), total))
}

unsafe extern "C" fn dereg_mr<D: DeviceOps>(raw: *mut sys::ib_mr, _: *mut sys::ib_udata) -> c_int {
    // SAFETY: The callback contract; `publish` boxed the MR.
    unsafe { MrObject::<D>::free(raw) };
    0
}

unsafe extern "C" fn alloc_mw<D: DeviceOps>(
    raw: *mut sys::ib_mw,
    udata: *mut sys::ib_udata,
) -> c_int {
    // SAFETY: The callback contract.
    let (device, pd, kind, user) = unsafe {
        (
            driver::<D>((*raw).device),
            PdObject::<D>::get((*raw).pd),
            (*raw).type_,
            User::from_raw(udata),
        )
    };
    status(|| {
        let is_type_2 = kind == sys::ib_mw_type_IB_MW_TYPE_2;
        let mw = D::Mw::alloc_mw(device, pd, is_type_2, user.ok_or(EINVAL)?);
        // SAFETY: The MW is new, and the driver sets this field.
        unsafe { (*raw).rkey = MwObject::<D>::init(raw, mw)?.rkey() };
        Ok(())
    })
}

unsafe extern "C" fn dealloc_mw<D: DeviceOps>(raw: *mut sys::ib_mw) -> c_int {
    // SAFETY: The callback contract.
    unsafe { MwObject::<D>::destroy(raw) }
}
