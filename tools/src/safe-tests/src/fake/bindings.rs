// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The C functions that the files under test call. Memory is never given back.

#![allow(non_camel_case_types)]

use super::{
    kernel_crate::{page::PAGE_SIZE, prelude::*},
    pci::PciDev,
};
pub use crate::prelude::{__GFP_NOWARN, __GFP_ZERO, GFP_KERNEL};
use std::{
    alloc::{alloc_zeroed, Layout},
    cell::RefCell,
    collections::{btree_map::Entry, BTreeMap},
    ffi::c_char,
    ptr::null_mut,
    sync::{
        atomic::{AtomicI32, Ordering::SeqCst},
        Mutex,
    },
};

pub fn zeroed_pages(size: usize) -> *mut c_void {
    unsafe { alloc_zeroed(Layout::from_size_align(size, PAGE_SIZE).unwrap()) }.cast()
}

pub type xarray = Mutex<BTreeMap<c_ulong, *mut c_void>>;

pub unsafe fn xa_init_flags(array: *mut xarray, _: u32) {
    array.write(Mutex::default());
}

pub unsafe fn rs_xa_insert(array: *mut xarray, index: c_ulong, entry: *mut c_void) -> i32 {
    match (*array).lock().unwrap().entry(index) {
        Entry::Vacant(place) => place.insert(entry),
        Entry::Occupied(_) => return -EBUSY.0,
    };
    0
}

pub unsafe fn xa_load(array: *mut xarray, index: c_ulong) -> *mut c_void {
    *(*array).lock().unwrap().get(&index).unwrap_or(&null_mut())
}

pub unsafe fn xa_erase(array: *mut xarray, index: c_ulong) -> *mut c_void {
    (*array)
        .lock()
        .unwrap()
        .remove(&index)
        .unwrap_or(null_mut())
}

pub unsafe fn rs_xa_find(array: *mut xarray, index: &mut c_ulong) -> *mut c_void {
    let array = (*array).lock().unwrap();
    let (&found, &entry) = array.range(*index..).next().unwrap_or((&0, &null_mut()));
    *index = found;
    entry
}

pub unsafe fn xa_destroy(array: *mut xarray) {
    array.drop_in_place();
}

pub unsafe fn rs_refcount_inc_not_zero(count: *mut AtomicI32) -> bool {
    let increment = |count| (count != 0).then_some(count + 1);
    (*count).fetch_update(SeqCst, SeqCst, increment).is_ok()
}

pub unsafe fn rs_kfree_rcu_mightsleep(_: *mut c_void) {}

thread_local! {
    /// Where the last `ioremap` of this thread put the registers.
    pub static REGISTERS: RefCell<*const u8> = const { RefCell::new(core::ptr::null()) };
}

pub unsafe fn ioremap(_: u64, size: usize) -> *mut c_void {
    let start = zeroed_pages(size);
    REGISTERS.set(start.cast());
    start
}

pub use ioremap as rs_ioremap_wc;

pub unsafe fn iounmap(_: *mut c_void) {}

pub unsafe fn readl(register: *mut c_void) -> u32 {
    u32::from_le(register.cast::<u32>().read())
}

pub unsafe fn writel(value: u32, register: *mut c_void) {
    register.cast::<u32>().write(value.to_le());
}

pub unsafe fn rs_ioread32be(register: *mut c_void) -> u32 {
    readl(register).swap_bytes()
}

pub unsafe fn rs_iowrite32be(value: u32, register: *mut c_void) {
    writel(value.swap_bytes(), register);
}

pub unsafe fn rs_raw_writeq(value: u64, register: *mut c_void) {
    register.cast::<u64>().write(value);
}

pub unsafe fn rs_iowrite64_copy(to: *mut c_void, from: *const u64, count: usize) {
    to.cast::<u64>().copy_from_nonoverlapping(from, count);
}

pub struct dma_pool {
    device: PciDev,
    size: usize,
}

pub unsafe fn rs_dma_pool_create(
    _: *const c_char,
    device: *const PciDev,
    size: usize,
    _: usize,
) -> *mut dma_pool {
    let device = (*device).clone();
    device.allocations.fetch_add(1, SeqCst);
    Box::into_raw(Box::new(dma_pool { device, size }))
}

pub unsafe fn dma_pool_destroy(pool: *mut dma_pool) {
    Box::from_raw(pool).device.allocations.fetch_sub(1, SeqCst);
}

pub unsafe fn dma_pool_alloc(pool: *mut dma_pool, _: u32, address: &mut u64) -> *mut c_void {
    let start = zeroed_pages((*pool).size);
    *address = start as u64;
    start
}

pub unsafe fn dma_pool_free(_: *mut dma_pool, _: *mut c_void, _: u64) {}

pub struct page {}

pub enum dma_data_direction {
    DMA_BIDIRECTIONAL,
}

pub unsafe fn rs_alloc_device_page(_: *const PciDev) -> *mut page {
    zeroed_pages(PAGE_SIZE).cast()
}

pub unsafe fn __free_pages(_: *mut page, _: u32) {}

pub unsafe fn dma_map_page_attrs(
    device: *const PciDev,
    page: *mut page,
    _: usize,
    _: usize,
    _: dma_data_direction,
    _: u32,
) -> u64 {
    (*device).allocations.fetch_add(1, SeqCst);
    page as u64
}

pub unsafe fn rs_dma_mapping_error(_: *const PciDev, address: u64) -> i32 {
    (address == 0).into()
}

pub unsafe fn dma_unmap_page_attrs(
    device: *const PciDev,
    _: u64,
    _: usize,
    _: dma_data_direction,
    _: u32,
) {
    (*device).allocations.fetch_sub(1, SeqCst);
}
