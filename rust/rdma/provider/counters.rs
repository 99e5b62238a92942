// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Hardware counters, of ports and of sets of QPs.

use super::{
    device::{driver, DeviceObject},
    object::{status, Object},
    qp, DeviceOps, Qp, Unsupported,
};
use kernel::{error::from_result, prelude::*};

/// For how long the core may serve a reading again, in milliseconds.
const LIFESPAN: c_ulong = 10;

/// Counts the traffic of the QPs that are bound to it, for `rdma statistic qp`.
pub trait CounterSet<D: DeviceOps>: Sized + Send + Sync {
    /// Creates a counter set that reads zero.
    fn counter_alloc(device: &D) -> impl PinInit<Self, Error>;

    /// The number by which the operator names the set.
    fn counter_id(&self) -> u32;

    /// Reads the counters, in the order of [`DeviceOps::hw_stat_names`].
    fn counter_update_stats(&self, device: &D, values: &mut [u64]) -> Result;
}

impl<D: DeviceOps> CounterSet<D> for Unsupported {
    fn counter_alloc(_: &D) -> impl PinInit<Self, Error> {
        Err::<Self, _>(EOPNOTSUPP)
    }

    fn counter_id(&self) -> u32 {
        match *self {}
    }

    fn counter_update_stats(&self, _: &D, _: &mut [u64]) -> Result {
        match *self {}
    }
}

/// The first bind creates the set, before the core lets anyone else see the counter.
type SetObject<D> = Object<sys::rdma_counter, Option<Pin<KBox<<D as DeviceOps>::CounterSet>>>>;

pub(crate) fn describe<D: DeviceOps>(device: &D) -> Result<KVec<sys::rdma_stat_desc>> {
    let mut all = KVec::new();
    for name in device.hw_stat_names() {
        let description = sys::rdma_stat_desc {
            name: name.as_char_ptr(),
            ..Default::default()
        };
        all.push(description, GFP_KERNEL)?;
    }
    Ok(all)
}

pub(crate) fn add_operations<D: DeviceOps>(ops: &mut sys::ib_device_ops) {
    ops.alloc_hw_port_stats = Some(alloc_hw_port_stats::<D>);
    ops.get_hw_stats = Some(get_hw_stats::<D>);
    ops.size_rdma_counter = SetObject::<D>::SIZE;
    ops.counter_init = Some(counter_init::<D>);
    ops.counter_alloc_stats = Some(counter_alloc_stats::<D>);
    ops.counter_update_stats = Some(counter_update_stats::<D>);
    ops.counter_bind_qp = Some(counter_bind_qp::<D>);
    ops.counter_unbind_qp = Some(counter_unbind_qp::<D>);
    ops.counter_dealloc = Some(counter_dealloc::<D>);
}

/// Has `read` fill a copy of the values, since the core reads some of them with no lock.
///
/// # Safety
///
/// `stats` must come from [`alloc_hw_port_stats`], with its lock held.
unsafe fn update(
    stats: *mut sys::rdma_hw_stats,
    read: impl FnOnce(&mut [u64]) -> Result,
) -> Result<c_int> {
    // SAFETY: By the requirement.
    let (count, values) = unsafe {
        (
            (*stats).num_counters,
            (&raw mut (*stats).value).cast::<u64>(),
        )
    };
    let mut fresh = KVec::from_elem(0, count as usize, GFP_KERNEL)?;
    read(&mut fresh)?;
    for (index, &value) in fresh.iter().enumerate() {
        // SAFETY: The array has `count` values.
        unsafe { values.add(index).write_volatile(value) };
    }
    Ok(count)
}

unsafe extern "C" fn alloc_hw_port_stats<D: DeviceOps>(
    raw: *mut sys::ib_device,
    _port: u32,
) -> *mut sys::rdma_hw_stats {
    // SAFETY: The callback contract. The core reads the descriptions only while the device is
    // registered.
    unsafe {
        let all = &DeviceObject::<D>::get(raw).hw_stats;
        sys::rdma_alloc_hw_stats_struct(all.as_ptr(), all.len() as c_int, LIFESPAN)
    }
}

unsafe extern "C" fn get_hw_stats<D: DeviceOps>(
    raw: *mut sys::ib_device,
    stats: *mut sys::rdma_hw_stats,
    port: u32,
    _index: c_int,
) -> c_int {
    // SAFETY: The callback contract.
    let device = unsafe { driver::<D>(raw) };
    // SAFETY: The core holds the lock of the port's statistics.
    from_result(|| unsafe { update(stats, |values| device.get_hw_stats(port, values)) })
}

unsafe extern "C" fn counter_init<D: DeviceOps>(raw: *mut sys::rdma_counter) {
    // SAFETY: The callback contract; the counter is new.
    unsafe { SetObject::<D>::place(raw).write(None) };
}

unsafe extern "C" fn counter_alloc_stats<D: DeviceOps>(
    raw: *mut sys::rdma_counter,
) -> *mut sys::rdma_hw_stats {
    // SAFETY: The callback contract.
    unsafe { alloc_hw_port_stats::<D>((*raw).device, (*raw).port) }
}

unsafe extern "C" fn counter_update_stats<D: DeviceOps>(raw: *mut sys::rdma_counter) -> c_int {
    // SAFETY: The callback contract.
    let (device, set, stats) = unsafe {
        (
            driver::<D>((*raw).device),
            SetObject::<D>::get(raw),
            (*raw).stats,
        )
    };
    let read = |values: &mut [u64]| {
        set.as_ref()
            .ok_or(EINVAL)?
            .counter_update_stats(device, values)
    };
    // SAFETY: The core holds the counter's lock, which covers its statistics.
    status(|| unsafe { update(stats, read) }.map(drop))
}

unsafe extern "C" fn counter_bind_qp<D: DeviceOps>(
    raw: *mut sys::rdma_counter,
    raw_qp: *mut sys::ib_qp,
    _port: u32,
) -> c_int {
    // SAFETY: The callback contract.
    let (device, set, qp) = unsafe {
        (
            driver::<D>((*raw).device),
            SetObject::<D>::get(raw),
            qp::driver::<D>(raw_qp),
        )
    };
    status(|| {
        if set.is_some() {
            qp.counter_bind_qp(device, set.as_deref())?;
        } else {
            let set = KBox::pin_init(D::CounterSet::counter_alloc(device), GFP_KERNEL)?;
            qp.counter_bind_qp(device, Some(&*set))?;
            // SAFETY: This is the first bind, so nobody else sees the counter.
            unsafe {
                (*raw).id = set.counter_id();
                SetObject::<D>::place(raw).write(Some(set));
            }
        }
        // SAFETY: The driver sets this field. The core holds a reference to the counter for it,
        // and finds it here to drop that reference.
        unsafe { (*raw_qp).counter = raw };
        Ok(())
    })
}

unsafe extern "C" fn counter_unbind_qp<D: DeviceOps>(raw: *mut sys::ib_qp, _port: u32) -> c_int {
    // SAFETY: The callback contract.
    let (device, qp) = unsafe { (driver::<D>((*raw).device), qp::driver::<D>(raw)) };
    status(|| {
        qp.counter_bind_qp(device, None)?;
        // SAFETY: The driver clears this field.
        unsafe { (*raw).counter = core::ptr::null_mut() };
        Ok(())
    })
}

unsafe extern "C" fn counter_dealloc<D: DeviceOps>(raw: *mut sys::rdma_counter) -> c_int {
    // SAFETY: The callback contract.
    unsafe { SetObject::<D>::destroy(raw) }
}
