// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! `net_device`: registered interfaces.

use crate::{Driver, Features, LinkKind, Lower, Rtnl, RtnlGuard, TxClaims, TxQueues};
use core::{marker::PhantomData, ops::Deref, ptr::NonNull};
use kernel::{
    cpu::CpuId,
    cpumask::CpumaskVar,
    error::to_result,
    fmt,
    prelude::*,
    sync::aref::{ARef, AlwaysRefCounted},
    types::Opaque,
};

/// A network namespace.
#[repr(transparent)]
pub struct Namespace(Opaque<sys::net>);

impl Namespace {
    /// # Safety
    ///
    /// `raw` must be a namespace that lives for `'a`.
    pub unsafe fn from_raw<'a>(raw: *mut sys::net) -> &'a Self {
        // SAFETY: The caller's promise, and `Self` is transparent.
        unsafe { &*raw.cast() }
    }

    pub(crate) fn as_raw(&self) -> *mut sys::net {
        self.0.get()
    }
}

/// A copy of an interface's name.
pub struct Name([u8; sys::IFNAMSIZ as usize]);

impl Name {
    /// The name, which need not be UTF-8.
    pub fn as_bytes(&self) -> &[u8] {
        self.0.split(|&byte| byte == 0).next().unwrap_or_default()
    }
}

/// An interface of any driver.
///
/// # Invariants
///
/// The device has been registered, and will not be freed while it has references.
#[repr(transparent)]
pub struct NetDevice(Opaque<sys::net_device>);

// SAFETY: The methods that take no `Rtnl` use only what the core allows from any task.
unsafe impl Send for NetDevice {}
// SAFETY: As above.
unsafe impl Sync for NetDevice {}

// SAFETY: The core frees a registered device only once all that `dev_hold` counted are put.
unsafe impl AlwaysRefCounted for NetDevice {
    fn inc_ref(&self) {
        // SAFETY: The device is alive.
        unsafe { sys::rs_dev_hold(self.as_raw()) }
    }

    unsafe fn dec_ref(device: NonNull<Self>) {
        // SAFETY: The caller gives up a reference.
        unsafe { sys::rs_dev_put(device.as_ptr().cast()) }
    }
}

impl NetDevice {
    /// # Safety
    ///
    /// `raw` must have been registered, and must live for `'a`.
    pub unsafe fn from_raw<'a>(raw: *const sys::net_device) -> &'a Self {
        // SAFETY: The caller's promise, and `Self` is transparent.
        unsafe { &*raw.cast() }
    }

    /// For another subsystem's safe layer.
    pub fn as_raw(&self) -> *mut sys::net_device {
        self.0.get()
    }

    /// The name. Without the RTNL, a renaming can leave it a mix of the old and the new.
    pub fn name(&self) -> Name {
        let mut name = [0; sys::IFNAMSIZ as usize];
        // SAFETY: The device is alive, and `name` has the size that the call fills.
        unsafe { sys::rs_netdev_copy_name(self.as_raw(), name.as_mut_ptr()) };
        Name(name)
    }

    /// The namespace that the interface is in.
    pub fn namespace<'a>(&'a self, _: &'a Rtnl) -> &'a Namespace {
        // SAFETY: A namespace outlives its devices, and moving one needs the RTNL.
        unsafe { Namespace::from_raw(sys::rs_dev_net(self.as_raw())) }
    }

    /// The offloads that are on.
    pub fn features(&self) -> Features {
        // SAFETY: The device is alive.
        Features(unsafe { sys::rs_netdev_features(self.as_raw()) })
    }

    /// How many transmit queues are in use.
    pub fn real_num_tx_queues(&self) -> usize {
        // SAFETY: The device is alive.
        unsafe { sys::rs_netdev_tx_queues(self.as_raw()) as usize }
    }

    /// Sets how many transmit and receive queues are in use, or changes nothing.
    pub fn set_real_num_queues(&self, tx: u32, rx: u32, _: &Rtnl) -> Result {
        // SAFETY: The RTNL is held, and the callee checks the counts.
        to_result(unsafe { sys::netif_set_real_num_queues(self.as_raw(), tx, rx) })
    }

    /// Deals out `cpus` to the transmit queues in turn, so that each sends on that queue (XPS).
    pub fn set_xps(&self, cpus: &[CpuId], _: &Rtnl) -> Result {
        // SAFETY: The RTNL is held.
        unsafe { self.set_xps_unlocked(cpus) }
    }

    /// Like [`Self::set_xps`].
    ///
    /// # Safety
    ///
    /// The number of traffic classes must not change meanwhile. If the device is never registered,
    /// the caller must free the maps with `netdev_reset_tc`.
    pub unsafe fn set_xps_unlocked(&self, cpus: &[CpuId]) -> Result {
        let queues = self.real_num_tx_queues();
        (0..queues).try_for_each(|queue| {
            let mut mask = CpumaskVar::new_zero(GFP_KERNEL)?;
            (cpus.iter().skip(queue).step_by(queues)).for_each(|&cpu| mask.set(cpu));
            // SAFETY: By the requirement. The queue exists, and the callee copies the mask.
            to_result(unsafe {
                sys::rs_netif_set_xps_queue(self.as_raw(), mask.as_raw(), queue as u16)
            })
        })
    }

    /// The MTU.
    pub fn mtu(&self) -> u32 {
        // SAFETY: The device is alive.
        unsafe { sys::rs_netdev_mtu(self.as_raw()) }
    }

    /// Tells whether the driver has said that packets can pass.
    pub fn has_carrier(&self) -> bool {
        // SAFETY: The device is alive.
        unsafe { sys::rs_netif_carrier_ok(self.as_raw()) }
    }

    /// The hardware and the broadcast address, padded with zeros. A change can leave them mixed.
    pub fn addresses(&self) -> [[u8; sys::MAX_ADDR_LEN as usize]; 2] {
        let [mut own, mut broadcast] = [[0; sys::MAX_ADDR_LEN as usize]; 2];
        // SAFETY: The device is alive, and both have the size that the call may fill.
        unsafe {
            sys::rs_netdev_copy_addresses(self.as_raw(), own.as_mut_ptr(), broadcast.as_mut_ptr())
        };
        [own, broadcast]
    }

    /// How many transmit queues exist.
    pub fn num_tx_queues(&self) -> usize {
        // SAFETY: The field is fixed at allocation.
        unsafe { (*self.as_raw()).num_tx_queues as usize }
    }

    /// Logs a line that starts with the name.
    pub fn info(&self, message: fmt::Arguments<'_>) {
        self.log(sys::KERN_INFO, message);
    }

    /// Logs a warning that starts with the name.
    pub fn warn(&self, message: fmt::Arguments<'_>) {
        self.log(sys::KERN_WARNING, message);
    }

    fn log(&self, level: &[u8; 3], message: fmt::Arguments<'_>) {
        // SAFETY: `level` is a C string, and the shim's `%pA` takes `fmt::Arguments`.
        unsafe { sys::rs_netdev_log(self.as_raw(), level.as_ptr(), (&raw const message).cast()) }
    }
}

/// An interface of the driver `T`.
///
/// # Invariants
///
/// This crate registered the device for `T`, and its private area points to a `T`.
#[repr(transparent)]
pub struct Device<T>(NetDevice, PhantomData<T>);

// SAFETY: As for `NetDevice`. The `T` is dropped after the last reference is put.
unsafe impl<T> AlwaysRefCounted for Device<T> {
    fn inc_ref(&self) {
        self.0.inc_ref();
    }

    unsafe fn dec_ref(device: NonNull<Self>) {
        // SAFETY: The caller gives up a reference.
        unsafe { NetDevice::dec_ref(device.cast()) }
    }
}

impl<T> Deref for Device<T> {
    type Target = NetDevice;

    fn deref(&self) -> &NetDevice {
        &self.0
    }
}

/// The private area of a device, which starts as zeros.
#[repr(C)]
pub(crate) struct Private<T> {
    /// What a lower driver takes for the whole private area.
    lower_area: Opaque<[u64; Lower::AREA / 8]>,
    pub(crate) lower: Option<KBox<Lower>>,
    /// The driver's state, or null.
    data: *mut T,
    started: TxClaims,
}

/// # Safety
///
/// `device` must have been allocated for `T`.
pub(crate) unsafe fn area<T>(device: *const sys::net_device) -> *mut Private<T> {
    // SAFETY: The caller's promise.
    unsafe { sys::rs_netdev_priv(device).cast() }
}

/// Where a device has the address of its driver's state.
///
/// # Safety
///
/// As for [`area`].
pub(crate) unsafe fn private<T>(device: *const sys::net_device) -> *mut *mut T {
    // SAFETY: The caller's promise.
    unsafe { &raw mut (*area::<T>(device)).data }
}

impl<T: Driver> Device<T> {
    /// # Safety
    ///
    /// This crate must have registered `raw` for `T`, and it must live for `'a`.
    pub(crate) unsafe fn from_raw<'a>(raw: *const sys::net_device) -> &'a Self {
        // SAFETY: The caller's promise, and `Self` is transparent.
        unsafe { &*raw.cast() }
    }

    /// The driver's state.
    pub fn data(&self) -> &T {
        // SAFETY: By the invariant.
        unsafe { &**private(self.as_raw()) }
    }

    /// The driver that moves the interface's packets, if that is another.
    #[inline]
    pub fn lower(&self) -> Option<&Lower> {
        // SAFETY: By the invariant. It is set before registration, and goes with the state.
        unsafe { (*area::<T>(self.as_raw())).lower.as_deref() }
    }

    /// The transmit queues, unless they are the lower driver's.
    pub fn tx_queues(&self) -> Result<TxQueues> {
        if self.lower().is_some() {
            return Err(EBUSY);
        }
        // SAFETY: By the invariant. Zeroed claims are clear ones, and the device has no others.
        Ok(unsafe { TxQueues::new(self, &(*area::<T>(self.as_raw())).started) })
    }

    /// The kind, which can make more interfaces. An Ethernet interface has none.
    pub fn kind<'a>(&'a self, _: &'a Rtnl) -> Result<&'a LinkKind<T>> {
        // SAFETY: A kind's `drop` returns only after its devices are freed.
        unsafe {
            let raw = (*self.as_raw()).rtnl_link_ops;
            (!raw.is_null())
                .then(|| LinkKind::from_raw(raw))
                .ok_or(EOPNOTSUPP)
        }
    }

    /// Takes a reference, which holds up the device's removal.
    pub fn hold(&self) -> ARef<Self> {
        self.into()
    }

    pub(crate) fn is_registered(&self, _: &Rtnl) -> bool {
        // SAFETY: The device is alive.
        unsafe { sys::rs_netdev_is_registered(self.as_raw()) }
    }

    /// Removes an interface of a kind, unless that has begun. Every reference to it must be dropped before
    /// the lock is. Callbacks have no guard, since the core goes on to use the interface after
    /// them.
    pub fn unregister(&self, rtnl: &RtnlGuard) {
        // SAFETY: The device is alive, and the RTNL is held.
        let is_leaving = unsafe { sys::rs_netdev_is_leaving(self.as_raw()) };
        if self.kind(rtnl).is_ok() && self.is_registered(rtnl) && !is_leaving {
            // SAFETY: It is registered and in no batch, and the RTNL is held.
            unsafe { sys::unregister_netdevice_queue(self.as_raw(), core::ptr::null_mut()) }
        }
    }

    /// Brings the interface up or down, as an administrator would.
    pub fn set_up(&self, up: bool, rtnl: &Rtnl) -> Result {
        if !self.is_registered(rtnl) {
            return Err(ENODEV);
        }
        // SAFETY: It is registered, and the RTNL is held.
        to_result(unsafe {
            let down = sys::netif_get_flags(self.as_raw()) & !sys::net_device_flags_IFF_UP;
            let flags = down | (sys::net_device_flags_IFF_UP * u32::from(up));
            sys::dev_change_flags(self.as_raw(), flags, core::ptr::null_mut())
        })
    }

    /// Tells the stack whether packets can pass.
    pub fn set_carrier(&self, on: bool) {
        // SAFETY: Both work in any context.
        unsafe {
            if on {
                sys::netif_carrier_on(self.as_raw());
            } else {
                sys::netif_carrier_off(self.as_raw());
            }
        }
    }

    /// Changes the MTU as an administrator would, so through `ndo_change_mtu`.
    pub fn set_mtu(&self, mtu: u32, rtnl: &Rtnl) -> Result {
        // The IP layer would set up its state again, and hold the device for ever.
        if !self.is_registered(rtnl) {
            return Err(ENODEV);
        }
        // SAFETY: It is registered, and the RTNL is held.
        to_result(unsafe { sys::dev_set_mtu(self.as_raw(), mtu.try_into()?) })
    }

    /// Has `ndo_fix_features` asked again.
    pub fn update_features(&self, _: &Rtnl) {
        // SAFETY: The RTNL is held.
        unsafe { sys::netdev_update_features(self.as_raw()) }
    }

    /// The broadcast address, which an administrator can change without a callback.
    pub fn broadcast(&self, _: &Rtnl) -> T::Address {
        // SAFETY: The field holds `addr_len` bytes, and its writers hold the RTNL.
        unsafe {
            (&raw const (*self.as_raw()).broadcast)
                .cast::<T::Address>()
                .read_unaligned()
        }
    }

    /// Sets the hardware and broadcast addresses, and tells the stack if they changed.
    pub fn set_addresses(&self, own: &T::Address, broadcast: &T::Address, _: &Rtnl) {
        let (raw, length) = (self.as_raw(), size_of::<T::Address>());
        // SAFETY: Both fields hold `addr_len` bytes, and their writers hold the RTNL.
        unsafe {
            let old_broadcast = (&raw mut (*raw).broadcast).cast::<u8>();
            if core::slice::from_raw_parts((*raw).dev_addr, length) == own.as_bytes()
                && core::slice::from_raw_parts(old_broadcast, length) == broadcast.as_bytes()
            {
                return;
            }
            old_broadcast.copy_from(broadcast.as_bytes().as_ptr(), length);
            sys::dev_addr_mod(raw, 0, own.as_bytes().as_ptr().cast(), length);
            sys::call_netdevice_notifiers(sys::netdev_cmd_NETDEV_CHANGEADDR as usize, raw);
        }
    }

    /// Tells the neighbours the hardware address, by ARP and neighbour discovery.
    pub fn notify_peers(&self, rtnl: &Rtnl) {
        if self.is_registered(rtnl) {
            // SAFETY: It is registered, and the RTNL is held.
            unsafe { sys::__netdev_notify_peers(self.as_raw()) }
        }
    }

    /// Has [`NetDeviceOps::work`](crate::NetDeviceOps::work) run soon. Needs interrupts on.
    pub fn schedule_work(&self) {
        // SAFETY: The device is alive, and the callee ignores one that is being removed.
        unsafe { sys::netdev_work_sched(self.as_raw(), 1) }
    }
}
