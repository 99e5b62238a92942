// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Registering an interface.

use crate::{
    device::{area, private},
    Device, Driver, Features, LinkKind, Rtnl,
};
use core::ptr;
use kernel::{
    error::to_result,
    prelude::*,
    sync::{aref::ARef, atomic::Relaxed},
};

/// How an interface starts out.
pub struct DeviceConfig<'a, T: Driver> {
    /// The hardware address.
    pub address: T::Address,
    /// The broadcast address.
    pub broadcast: T::Address,
    /// The MTU.
    pub mtu: u32,
    /// The offloads that the hardware has. All start on.
    pub features: Features,
    /// How many transmit queues to use, if that many exist and no lower driver has them.
    pub tx_queues: usize,
    /// The card, and which of its ports this is, from 0.
    pub port: Option<(&'a kernel::device::Device, u16)>,
}

/// An interface that is allocated but not registered.
///
/// # Invariants
///
/// `raw` is of `kind` and only this value uses it. If not `owned`, netlink frees it.
pub struct Unregistered<'a, T: Driver> {
    pub(crate) raw: *mut sys::net_device,
    pub(crate) kind: &'a LinkKind<T>,
    pub(crate) owned: bool,
}

impl<T: Driver> Unregistered<'_, T> {
    /// Gives the interface its state and shows it to the system, down and without carrier.
    pub fn register(
        mut self,
        data: Pin<KBox<T>>,
        config: &DeviceConfig<'_, T>,
        _: &Rtnl,
    ) -> Result<ARef<Device<T>>> {
        // The kind's removal, which takes the RTNL after it clears this, would miss the interface.
        if !self.kind.registered.load(Relaxed) {
            return Err(ENODEV);
        }
        let (raw, length) = (self.raw, size_of::<T::Address>());
        // SAFETY: The device is ours until it is registered, for which the RTNL is held. The
        // state is never moved, and only `destroy` drops it.
        unsafe {
            if (*area::<T>(raw)).lower.is_none() {
                let queues = (*raw).num_tx_queues.min(config.tx_queues.try_into()?);
                to_result(sys::netif_set_real_num_queues(raw, queues, 1))?;
            }
            sys::dev_addr_mod(raw, 0, config.address.as_bytes().as_ptr().cast(), length);
            (&raw mut (*raw).broadcast)
                .cast::<u8>()
                .copy_from(config.broadcast.as_bytes().as_ptr(), length);
            (*raw).mtu = config.mtu;
            (*raw).hw_features |= config.features.0;
            (*raw).features |= config.features.0;
            (*raw).sysfs_groups[0] = self.kind.files.as_raw();
            if let Some((card, port)) = config.port {
                // `Device` is transparent, and registration takes a reference to the parent.
                (*raw).dev.parent = ptr::from_ref(card).cast_mut().cast();
                (*raw).dev_port = port;
                (*raw).dev_id = port;
            }
            sys::netif_carrier_off(raw);
            private::<T>(raw).write(KBox::into_raw(Pin::into_inner_unchecked(data)));
            if let Err(error) = to_result(sys::register_netdevice(raw)) {
                // After a late failure the core is removing the device, and destroys it itself.
                if u32::from((*raw).reg_state) != sys::netdev_reg_state_NETREG_UNREGISTERING {
                    LinkKind::<T>::destroy(raw);
                }
                return Err(error);
            }
            self.owned = false;
            Ok(Device::from_raw(raw).hold())
        }
    }
}

impl<T: Driver> Drop for Unregistered<'_, T> {
    fn drop(&mut self) {
        // SAFETY: By the invariant. Freeing is deferred if a failed registration is unwinding.
        unsafe {
            if u32::from((*self.raw).reg_state) == sys::netdev_reg_state_NETREG_UNINITIALIZED {
                LinkKind::<T>::destroy(self.raw);
            }
            if self.owned {
                sys::free_netdev(self.raw);
            }
        }
    }
}
