// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The Ethernet interface of a PCI function.

use crate::{
    device::{private, Private},
    ethtool::{self, Own, PortOps, RssOps},
    ops::NetDeviceVtable,
    Device, Driver, Features, LinkKind, NetDeviceOps, MAX_TX_QUEUES,
};
use core::{fmt::Write, marker::PhantomData};
use io::{module::Hold, pci::PciDev};
use kernel::{error::to_result, prelude::*, str::NullTerminatedFormatter};

/// A MAC address.
pub type Mac = [u8; 6];

/// All that an Ethernet interface with a `T` as its private data does. The methods may sleep.
pub trait EthernetOps<T: Driver>: NetDeviceOps<T> {
    /// What `ethtool` calls.
    type EthtoolOps: RssOps<T> + PortOps<T>;

    /// The number of the physical port, which udev puts in the interface's name.
    fn port_number(data: &T) -> Option<u8>;

    /// The priorities that have flow control (PFC), one bit each.
    fn get_pfc(data: &T) -> Result<u8>;

    /// Sets them.
    fn set_pfc(data: &T, priorities: u8) -> Result;

    /// Takes the priority of each DSCP to which the administrator has given one.
    fn set_dscp_priorities(data: &T, priorities: &[Option<u8>; 64]) -> Result;
}

/// How an Ethernet interface starts out.
pub struct Config {
    /// The card's own. If it is not valid, the interface gets a random one.
    pub address: Mac,
    /// What the port allows, within [`Driver::HARDWARE`].
    pub max_mtu: u32,
    /// The offloads that the hardware has, for VLANs too. All start on.
    pub features: Features,
    /// How many queues there are in each direction.
    pub queues: u32,
}

/// Keeps an interface registered. Dropping it takes the RTNL, and waits for all references.
pub struct Registration<T: Driver> {
    raw: *mut sys::net_device,
    is_registered: bool,
    _data: PhantomData<T>,
    _module: Hold,
}

// SAFETY: Any task may unregister a device.
unsafe impl<T: Driver> Send for Registration<T> {}

impl<T: Driver<Address = Mac>> Registration<T> {
    /// Shows an interface to the system, down and without carrier.
    pub fn new<O: EthernetOps<T>>(
        pci: &PciDev,
        data: Pin<KBox<T>>,
        config: &Config,
    ) -> Result<Self> {
        let (_module, queues) = (Hold::new()?, config.queues);
        if !(1..=T::HARDWARE.max_queues.min(MAX_TX_QUEUES as u32)).contains(&queues) {
            return Err(EINVAL);
        }
        // SAFETY: No preconditions.
        let raw =
            unsafe { sys::alloc_etherdev_mqs(size_of::<Private<T>>() as c_int, queues, queues) };
        if raw.is_null() {
            return Err(ENOMEM);
        }
        // From here on, `drop` frees the device and the state.
        let mut this = Self {
            raw,
            is_registered: false,
            _data: PhantomData,
            _module,
        };
        let is_valid = config.address != [0; 6] && config.address[0] & 1 == 0;
        let mut address = if is_valid {
            config.address
        } else {
            io::random()
        };
        if !is_valid {
            address[0] = address[0] & !1 | 2;
        }
        // SAFETY: The device is ours until it is registered. The state is never moved, and the
        // tables are those for `T`.
        unsafe {
            private::<T>(raw).write(KBox::into_raw(Pin::into_inner_unchecked(data)));
            (*raw).netdev_ops = &const {
                sys::net_device_ops {
                    ndo_select_queue: None,
                    ndo_validate_addr: Some(sys::eth_validate_addr),
                    ndo_get_phys_port_name: Some(get_phys_port_name::<T, O>),
                    ..*NetDeviceVtable::<T, O>::DEVICE
                }
            };
            (*raw).ethtool_ops = &const {
                let table = ethtool::table::<Own<T>, O::EthtoolOps>();
                ethtool::with_port::<Own<T>, O::EthtoolOps>(ethtool::with_rss::<
                    Own<T>,
                    O::EthtoolOps,
                >(table))
            };
            #[cfg(CONFIG_DCB)]
            {
                (*raw).dcbnl_ops = &const { crate::dcb::table::<T, O>() };
            }
            (*raw).dev.parent = pci.as_raw();
            (*raw).min_mtu = T::HARDWARE.min_mtu;
            (*raw).max_mtu = config.max_mtu.min(T::HARDWARE.max_mtu);
            (*raw).watchdog_timeo =
                kernel::time::msecs_to_jiffies(T::HARDWARE.watchdog_ms) as c_int;
            (*raw).hw_features = config.features.0;
            (*raw).vlan_features = config.features.0;
            (*raw).features = config.features.0 | sys::RS_NETIF_F_HIGHDMA;
            if !is_valid {
                (*raw).addr_assign_type = sys::NET_ADDR_RANDOM as u8;
            }
            sys::dev_addr_mod(raw, 0, address.as_ptr().cast(), address.len());
            // An `SkBuff` must not be shared.
            sys::rs_netdev_set_ethernet_flags(raw);
            // It would transmit with interrupts off, where a `BhLock` cannot be taken.
            sys::rs_netdev_disable_netpoll(raw);
            sys::netif_carrier_off(raw);
            to_result(sys::register_netdev(raw))?;
        }
        this.is_registered = true;
        Ok(this)
    }

    /// The interface.
    pub fn device(&self) -> &Device<T> {
        // SAFETY: `new` has registered it.
        unsafe { Device::from_raw(self.raw) }
    }
}

impl<T: Driver> Drop for Registration<T> {
    fn drop(&mut self) {
        // SAFETY: Only this unregisters a device that has no link kind, and that waits for all its
        // references.
        unsafe {
            if self.is_registered {
                sys::unregister_netdev(self.raw);
            }
            LinkKind::<T>::destroy(self.raw);
            sys::free_netdev(self.raw);
        }
    }
}

/// # Safety
///
/// Only the core may call this, for an Ethernet interface of `T`.
unsafe extern "C" fn get_phys_port_name<T: Driver, O: EthernetOps<T>>(
    raw: *mut sys::net_device,
    name: *mut c_char,
    size: usize,
) -> c_int {
    let mut text = [0; sys::IFNAMSIZ as usize];
    // SAFETY: The caller's promise.
    let number = O::port_number(unsafe { Device::<T>::from_raw(raw) }.data());
    let written = number
        .and_then(|number| write!(NullTerminatedFormatter::new(&mut text)?, "p{number}").ok());
    if written.is_none() || size < text.len() {
        return EOPNOTSUPP.to_errno();
    }
    // SAFETY: The core's buffer has `size` bytes.
    unsafe { name.copy_from(text.as_ptr(), text.len()) };
    0
}
