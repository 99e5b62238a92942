// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! `net_device_ops` and `header_ops`.

use crate::{
    device::{area, private},
    status, Device, Driver, Features, Rtnl, SkBuff, VfConfig, VfSetting,
};
use core::{marker::PhantomData, mem::zeroed, slice};
use kernel::prelude::*;

macro_rules! stats64 {
    ($($counter:ident),*) => {
        /// The counters that every interface has.
        #[derive(Default)]
        #[allow(missing_docs)]
        pub struct Stats64 {
            $(pub $counter: u64,)*
        }

        impl Stats64 {
            pub(crate) fn from_raw(raw: &sys::rtnl_link_stats64) -> Self {
                Self { $($counter: raw.$counter,)* }
            }

            /// Copies them for C.
            pub fn fill(&self, raw: &mut sys::rtnl_link_stats64) {
                $(raw.$counter = self.$counter;)*
            }
        }
    };
}

stats64!(
    rx_packets,
    rx_bytes,
    rx_errors,
    rx_length_errors,
    rx_crc_errors,
    rx_missed_errors,
    rx_dropped,
    multicast,
    tx_packets,
    tx_bytes,
    tx_errors,
    tx_dropped
);

/// What an interface is to receive, besides its own address and broadcasts.
#[derive(Default)]
#[allow(missing_docs)]
pub struct RxMode<A> {
    pub unicast: KVec<A>,
    pub multicast: KVec<A>,
    pub is_promiscuous: bool,
    pub is_all_multicast: bool,
}

/// # Safety
///
/// `list` must be ours to read, and its addresses must be `A`s.
unsafe fn addresses<A>(list: *mut sys::netdev_hw_addr_list) -> Result<KVec<A>> {
    let mut all = KVec::new();
    // SAFETY: The caller's promises.
    unsafe {
        let head = &raw mut (*list).list;
        let mut link = (*head).next;
        while link != head {
            let entry = kernel::container_of!(link, sys::netdev_hw_addr, list);
            all.push(
                (&raw const (*entry).addr).cast::<A>().read_unaligned(),
                GFP_KERNEL,
            )?;
            link = (*link).next;
        }
    }
    Ok(all)
}

/// The operations of interfaces whose private data is a `T`. Each is the `ndo_` of its name. Those
/// that get an [`Rtnl`] may sleep, and others must not.
pub trait NetDeviceOps<T: Driver>: 'static {
    /// Brings the interface up. The transmit queues start when it returns.
    fn open(device: &Device<T>, rtnl: &Rtnl) -> Result;

    /// Takes the interface down.
    fn stop(device: &Device<T>, rtnl: &Rtnl);

    /// The interface is down for good, or could not be registered.
    fn uninit(_data: &T, _: &Rtnl) {}

    /// Runs after [`Device::schedule_work`].
    fn work(_device: &Device<T>, _: &Rtnl) {}

    /// Fills the hard header of a packet for `destination`. This is `create` of `header_ops`.
    fn create_header(_header: &mut [u8], _protocol: u16, _destination: &T::Address) {}

    /// Picks a packet's transmit queue from its head, since the rest may be memory that the CPU
    /// cannot read. `None` leaves it to the stack.
    fn select_queue(_device: &Device<T>, _head: &[u8]) -> Option<usize> {
        None
    }

    /// Sends or drops a packet. If `xmit_more`, another follows at once unless the queue stops.
    fn start_xmit(device: &Device<T>, queue: usize, skb: SkBuff, xmit_more: bool);

    /// A transmit queue has been stopped for too long.
    fn tx_timeout(device: &Device<T>, queue: usize);

    /// Takes the whole lists of addresses. After an error it is called again.
    fn set_rx_mode(device: &Device<T>, mode: RxMode<T::Address>, rtnl: &Rtnl) -> Result;

    /// Refuses an MTU within the bounds of [`Driver::HARDWARE`], or returns the one to use for it.
    fn change_mtu(device: &Device<T>, mtu: u32, rtnl: &Rtnl) -> Result<u32>;

    /// Accepts or refuses a hardware address.
    fn set_mac_address(device: &Device<T>, address: &T::Address, rtnl: &Rtnl) -> Result;

    /// Takes from `wanted` the offloads that cannot work now.
    fn fix_features(_device: &Device<T>, wanted: Features) -> Features {
        wanted
    }

    /// Reads the counters.
    fn get_stats64(device: &Device<T>) -> Stats64;

    /// Changes a virtual function, which count from 0. This and the next two may sleep.
    fn set_vf(_device: &Device<T>, _vf: u32, _setting: VfSetting) -> Result {
        Err(EOPNOTSUPP)
    }

    /// Describes one.
    fn get_vf_config(_device: &Device<T>, _vf: u32) -> Result<VfConfig> {
        Err(EOPNOTSUPP)
    }

    /// Reads its counters.
    fn get_vf_stats(_device: &Device<T>, _vf: u32) -> Result<Stats64> {
        Err(EOPNOTSUPP)
    }
}

/// The entry points. The core calls each with a device that this crate made for `T`, and holds
/// the RTNL wherever `struct net_device_ops` says so. That is the safety condition of them all.
pub(crate) struct NetDeviceVtable<T, O>(PhantomData<(T, O)>);

#[expect(clippy::missing_safety_doc, reason = "they share one condition")]
impl<T: Driver, O: NetDeviceOps<T>> NetDeviceVtable<T, O> {
    pub(crate) const DEVICE: &'static sys::net_device_ops = &sys::net_device_ops {
        ndo_uninit: Some(Self::uninit),
        ndo_open: Some(Self::open),
        ndo_stop: Some(Self::stop),
        ndo_work: Some(Self::work),
        ndo_start_xmit: Some(Self::start_xmit),
        ndo_select_queue: Some(Self::select_queue),
        ndo_tx_timeout: Some(Self::tx_timeout),
        ndo_set_rx_mode_async: Some(Self::set_rx_mode),
        ndo_change_mtu: Some(Self::change_mtu),
        ndo_set_mac_address: Some(Self::set_mac_address),
        ndo_fix_features: Some(Self::fix_features),
        ndo_get_stats64: Some(Self::get_stats64),
        ndo_get_iflink: Some(Self::get_iflink),
        ndo_set_vf_link_state: Some(Self::set_vf_link_state),
        ndo_set_vf_guid: Some(Self::set_vf_guid),
        ndo_get_vf_config: Some(Self::get_vf_config),
        ndo_get_vf_guid: Some(Self::get_vf_guid),
        ndo_get_vf_stats: Some(Self::get_vf_stats),
        // SAFETY: The rest are optional function pointers.
        ..unsafe { zeroed() }
    };

    pub(crate) const HEADER: &'static sys::header_ops = &sys::header_ops {
        create: Some(Self::create_header),
        // SAFETY: The rest are optional function pointers.
        ..unsafe { zeroed() }
    };

    unsafe extern "C" fn uninit(raw: *mut sys::net_device) {
        // SAFETY: See the type. The state is in place before registration begins.
        unsafe {
            O::uninit(&**private::<T>(raw), &Rtnl::held());
            if let Some(lower) = &(*area::<T>(raw)).lower {
                lower.detach(raw);
            }
        }
    }

    unsafe extern "C" fn open(raw: *mut sys::net_device) -> c_int {
        // SAFETY: See the type.
        let (device, rtnl) = unsafe { (Device::from_raw(raw), Rtnl::held()) };
        status(O::open(device, &rtnl))
    }

    unsafe extern "C" fn stop(raw: *mut sys::net_device) -> c_int {
        // SAFETY: See the type.
        unsafe { O::stop(Device::from_raw(raw), &Rtnl::held()) };
        0
    }

    unsafe extern "C" fn work(raw: *mut sys::net_device, _events: usize) {
        // SAFETY: See the type.
        unsafe { O::work(Device::from_raw(raw), &Rtnl::held()) }
    }

    unsafe extern "C" fn start_xmit(
        skb: *mut sys::sk_buff,
        raw: *mut sys::net_device,
    ) -> sys::netdev_tx_t {
        // SAFETY: See the type. The packet is ours, and is not shared, as the device does not
        // set `IFF_TX_SKB_SHARING`. The core has dropped those with unreadable fragments.
        unsafe {
            let queue = (*skb).queue_mapping.into();
            O::start_xmit(
                Device::from_raw(raw),
                queue,
                SkBuff::from_raw(skb),
                sys::rs_netdev_xmit_more(),
            );
        }
        sys::netdev_tx_NETDEV_TX_OK
    }

    unsafe extern "C" fn select_queue(
        raw: *mut sys::net_device,
        skb: *mut sys::sk_buff,
        subordinate: *mut sys::net_device,
    ) -> u16 {
        // SAFETY: See the type. The head is only borrowed, and the core checks the result.
        unsafe {
            let head = slice::from_raw_parts((*skb).data, ((*skb).len - (*skb).data_len) as usize);
            match O::select_queue(Device::from_raw(raw), head) {
                Some(queue) => queue as u16,
                None => sys::netdev_pick_tx(raw, skb, subordinate),
            }
        }
    }

    unsafe extern "C" fn tx_timeout(raw: *mut sys::net_device, queue: c_uint) {
        // SAFETY: See the type.
        O::tx_timeout(unsafe { Device::from_raw(raw) }, queue as usize);
    }

    unsafe extern "C" fn set_rx_mode(
        raw: *mut sys::net_device,
        unicast: *mut sys::netdev_hw_addr_list,
        multicast: *mut sys::netdev_hw_addr_list,
    ) -> c_int {
        // SAFETY: See the type. The lists are snapshots that are ours during the call.
        let set = || unsafe {
            let mode = RxMode {
                unicast: addresses(unicast)?,
                multicast: addresses(multicast)?,
                is_promiscuous: (*raw).flags & sys::net_device_flags_IFF_PROMISC != 0,
                is_all_multicast: (*raw).flags & sys::net_device_flags_IFF_ALLMULTI != 0,
            };
            O::set_rx_mode(Device::from_raw(raw), mode, &Rtnl::held())
        };
        status(set())
    }

    unsafe extern "C" fn change_mtu(raw: *mut sys::net_device, mtu: c_int) -> c_int {
        // SAFETY: See the type. The core has checked that `mtu` is within the bounds.
        unsafe {
            let result = O::change_mtu(Device::from_raw(raw), mtu as u32, &Rtnl::held());
            status(result.map(|mtu| sys::rs_netdev_write_mtu(raw, mtu)))
        }
    }

    unsafe extern "C" fn set_mac_address(
        raw: *mut sys::net_device,
        socket_address: *mut c_void,
    ) -> c_int {
        // SAFETY: See the type. The family is followed by `addr_len` bytes.
        unsafe {
            let bytes = socket_address.byte_add(size_of::<sys::sa_family_t>());
            let address = bytes.cast::<T::Address>().read_unaligned();
            let result = O::set_mac_address(Device::from_raw(raw), &address, &Rtnl::held());
            status(result.map(|()| sys::dev_addr_mod(raw, 0, bytes, size_of::<T::Address>())))
        }
    }

    unsafe extern "C" fn fix_features(raw: *mut sys::net_device, wanted: u64) -> u64 {
        // SAFETY: See the type.
        O::fix_features(unsafe { Device::from_raw(raw) }, Features(wanted)).0
    }

    unsafe extern "C" fn get_stats64(raw: *mut sys::net_device, out: *mut sys::rtnl_link_stats64) {
        // SAFETY: See the type. `out` is ours to fill.
        unsafe { O::get_stats64(Device::from_raw(raw)).fill(&mut *out) }
    }

    unsafe extern "C" fn get_iflink(raw: *const sys::net_device) -> c_int {
        // SAFETY: See the type.
        unsafe {
            let parent = Device::<T>::from_raw(raw).data().iflink();
            sys::rs_netdev_ifindex(parent.map_or(raw, |parent| parent.as_raw()))
        }
    }

    /// A bond calls this too, so it must not look at the device.
    unsafe extern "C" fn create_header(
        skb: *mut sys::sk_buff,
        _: *mut sys::net_device,
        protocol: u16,
        destination: *const c_void,
        _source: *const c_void,
        _length: c_uint,
    ) -> c_int {
        let length = T::HARDWARE.hard_header_len;
        // SAFETY: The caller owns the packet's headroom, and `destination` has `addr_len` bytes.
        unsafe {
            if destination.is_null() || sys::rs_skb_headroom(skb) < length.into() {
                return EINVAL.to_errno();
            }
            let destination = destination.cast::<T::Address>().read_unaligned();
            let header = sys::skb_push(skb, length.into()).cast::<u8>();
            header.write_bytes(0, length.into());
            O::create_header(
                slice::from_raw_parts_mut(header, length.into()),
                protocol,
                &destination,
            );
        }
        length.into()
    }
}
