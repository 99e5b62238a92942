// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Finding the interface that stands for a device at the IP layer.

use crate::NetDevice;
use core::{net::IpAddr, ptr};
use kernel::{
    prelude::*,
    sync::{aref::ARef, rcu},
};

struct Search {
    address: IpAddr,
    found: Option<ARef<NetDevice>>,
}

impl NetDevice {
    /// The bond or the like that this interface is part of, or else the interface itself.
    pub fn master_or_self(&self) -> ARef<NetDevice> {
        let _rcu = rcu::read_lock();
        // SAFETY: RCU keeps the master alive until it has a reference.
        unsafe {
            let master = sys::netdev_master_upper_dev_get_rcu(self.as_raw());
            if master.is_null() || sys::rs_netif_is_l3_master(master) {
                self.into()
            } else {
                Self::from_raw(master).into()
            }
        }
    }

    /// This interface or one stacked on it, whichever has `address`.
    pub fn holder_of(&self, address: IpAddr) -> Option<ARef<NetDevice>> {
        let rcu = rcu::read_lock();
        if self.has_address(address, &rcu) {
            return Some(self.into());
        }
        let mut search = Search {
            address,
            found: None,
        };
        let mut context = sys::netdev_nested_priv {
            flags: 0,
            data: (&raw mut search).cast(),
        };
        // SAFETY: RCU is held, and `visit` gets the `Search` that it expects.
        unsafe { sys::netdev_walk_all_upper_dev_rcu(self.as_raw(), Some(visit), &mut context) };
        search.found
    }

    fn has_address(&self, address: IpAddr, _: &rcu::Guard) -> bool {
        // SAFETY: RCU keeps the namespace and the IPv4 state alive.
        unsafe {
            let net = sys::rs_dev_net(self.as_raw());
            match address {
                IpAddr::V4(address) => {
                    let inet = sys::rs_in_dev_get_rcu(self.as_raw());
                    let scope = sys::rt_scope_t_RT_SCOPE_HOST as c_int;
                    !inet.is_null()
                        && sys::inet_confirm_addr(net, inet, 0, address.to_bits().to_be(), scope)
                            != 0
                }
                #[cfg(CONFIG_IPV6)]
                IpAddr::V6(address) => {
                    let raw = ptr::read_unaligned(address.octets().as_ptr().cast());
                    sys::ipv6_chk_addr(net, &raw, self.as_raw(), 1) != 0
                }
                #[cfg(not(CONFIG_IPV6))]
                IpAddr::V6(_) => false,
            }
        }
    }
}

/// # Safety
///
/// `upper` must be alive, and `context` must lead to a `Search` that nothing else uses.
unsafe extern "C" fn visit(
    upper: *mut sys::net_device,
    context: *mut sys::netdev_nested_priv,
) -> c_int {
    // SAFETY: The caller's promises.
    let (upper, search) = unsafe {
        (
            NetDevice::from_raw(upper),
            &mut *(*context).data.cast::<Search>(),
        )
    };
    if upper.has_address(search.address, &rcu::read_lock()) {
        search.found = Some(upper.into());
    }
    search.found.is_some().into()
}
