// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! What a driver implements, and the C entry points that lead to it.

use crate::{
    device::private, ethtool::Ethtool, status, sysfs::Attribute, Blank, Device, Features,
    LinkOptions, LinkRequest, NetDevice, Poll, Rtnl, SkBuff,
};
use core::{marker::PhantomData, mem::zeroed, slice};
use kernel::prelude::*;
use zerocopy::Immutable;

/// What all interfaces of a driver have in common.
pub struct Hardware {
    /// The `ARPHRD_` number.
    pub arp_type: u16,
    /// The length of what [`Driver::write_header`] writes.
    pub header_length: u8,
    /// The least MTU.
    pub min_mtu: u32,
    /// The greatest MTU in any mode.
    pub max_mtu: u32,
    /// How many transmit queues an interface can have.
    pub max_tx_queues: u32,
    /// How long a queue may stay stopped before [`Driver::tx_timeout`].
    pub watchdog_ms: u32,
}

/// The counters that every interface has.
#[derive(Default)]
#[allow(missing_docs)]
pub struct Statistics {
    pub rx_packets: u64,
    pub rx_bytes: u64,
    pub rx_errors: u64,
    pub rx_length_errors: u64,
    pub rx_dropped: u64,
    pub multicast: u64,
    pub tx_packets: u64,
    pub tx_bytes: u64,
    pub tx_errors: u64,
    pub tx_dropped: u64,
}

/// The state of one interface. Callbacks that get an [`Rtnl`] may sleep, and others must not.
pub trait Driver: Ethtool + Send + Sync + Sized + 'static {
    /// A hardware address of at most 32 bytes.
    type Address: FromBytes + IntoBytes + Immutable;

    /// The name of the link kind, as in `ip link add type NAME`.
    const KIND: &'static CStr;
    /// The facts that do not vary.
    const HARDWARE: Hardware;
    /// The files in each interface's sysfs folder.
    const ATTRIBUTES: &'static [Attribute<Self>];

    /// Brings the interface up. The transmit queues start when it returns.
    fn open(device: &Device<Self>, rtnl: &Rtnl) -> Result;

    /// Takes the interface down.
    fn stop(device: &Device<Self>, rtnl: &Rtnl);

    /// The interface is down for good, or could not be registered.
    fn uninit(&self, rtnl: &Rtnl);

    /// Runs after [`Device::defer`].
    fn deferred(device: &Device<Self>, rtnl: &Rtnl);

    /// Fills the link header of a packet for `destination`.
    fn write_header(header: &mut [u8], protocol: u16, destination: &Self::Address);

    /// Picks a packet's transmit queue from its head, since the rest may be memory that the CPU
    /// cannot read. `None` leaves it to the stack.
    fn select_queue(device: &Device<Self>, head: &[u8]) -> Option<usize>;

    /// Sends or drops a packet. If `more`, another follows at once unless the queue stops.
    fn transmit(device: &Device<Self>, queue: usize, packet: SkBuff, more: bool);

    /// A transmit queue has been stopped for too long.
    fn tx_timeout(device: &Device<Self>, queue: usize);

    /// Does at most `budget` units of the work of a [`Napi`](crate::Napi), and counts them.
    fn poll(device: &Device<Self>, poll: &mut Poll<'_>, budget: u32) -> u32;

    /// Follows each poll on its CPU, once the stack has had the packets that GRO gives up.
    fn end_poll(device: &Device<Self>);

    /// Asks for an interrupt for the NAPI context `index`. Tells whether work came meanwhile.
    fn rearm(device: &Device<Self>, index: usize) -> bool;

    /// Takes the whole list of multicast addresses. After an error it is called again.
    fn set_multicast(device: &Device<Self>, groups: KVec<Self::Address>, rtnl: &Rtnl) -> Result;

    /// Refuses an MTU within the bounds of [`Driver::HARDWARE`], or returns the one to use for it.
    fn change_mtu(device: &Device<Self>, mtu: u32, rtnl: &Rtnl) -> Result<u32>;

    /// Accepts or refuses a hardware address.
    fn change_address(device: &Device<Self>, address: &Self::Address, rtnl: &Rtnl) -> Result;

    /// Takes from `wanted` the offloads that cannot work now.
    fn fix_features(&self, wanted: Features) -> Features;

    /// Reads the counters.
    fn statistics(&self) -> Statistics;

    /// The interface that this one was made from. Netlink can delete only those that have one.
    fn parent(&self) -> Option<&NetDevice>;

    /// Registers `blank` for `ip link add link PARENT`.
    fn new_link(
        blank: Blank<'_, Self>,
        parent: &Device<Self>,
        request: &LinkRequest<Self>,
        rtnl: &Rtnl,
    ) -> Result;

    /// Applies `ip link set type KIND`.
    fn change_link(device: &Device<Self>, options: &LinkOptions, rtnl: &Rtnl) -> Result;

    /// The options that `ip -d link` shows.
    fn link_options(&self) -> LinkOptions;
}

/// The entry points. The core calls each with a device that a `Kind<T>` registered, and holds the
/// RTNL wherever `struct net_device_ops` says so. That is the safety condition of them all.
pub(crate) struct Operations<T>(PhantomData<T>);

#[expect(clippy::missing_safety_doc, reason = "they share one condition")]
impl<T: Driver> Operations<T> {
    pub(crate) const DEVICE: &'static sys::net_device_ops = &sys::net_device_ops {
        ndo_uninit: Some(Self::uninit),
        ndo_open: Some(Self::open),
        ndo_stop: Some(Self::stop),
        ndo_work: Some(Self::work),
        ndo_start_xmit: Some(Self::transmit),
        ndo_select_queue: Some(Self::select_queue),
        ndo_tx_timeout: Some(Self::tx_timeout),
        ndo_set_rx_mode_async: Some(Self::set_rx_mode),
        ndo_change_mtu: Some(Self::change_mtu),
        ndo_set_mac_address: Some(Self::set_address),
        ndo_fix_features: Some(Self::fix_features),
        ndo_get_stats64: Some(Self::statistics),
        ndo_get_iflink: Some(Self::iflink),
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
        unsafe { (**private::<T>(raw)).uninit(&Rtnl::held()) }
    }

    unsafe extern "C" fn open(raw: *mut sys::net_device) -> c_int {
        // SAFETY: See the type.
        let (device, rtnl) = unsafe { (Device::from_raw(raw), Rtnl::held()) };
        status(T::open(device, &rtnl))
    }

    unsafe extern "C" fn stop(raw: *mut sys::net_device) -> c_int {
        // SAFETY: See the type.
        unsafe { T::stop(Device::from_raw(raw), &Rtnl::held()) };
        0
    }

    unsafe extern "C" fn work(raw: *mut sys::net_device, _events: usize) {
        // SAFETY: See the type.
        unsafe { T::deferred(Device::from_raw(raw), &Rtnl::held()) }
    }

    unsafe extern "C" fn transmit(
        skb: *mut sys::sk_buff,
        raw: *mut sys::net_device,
    ) -> sys::netdev_tx_t {
        // SAFETY: See the type. The packet is ours, and is not shared, as the device does not
        // set `IFF_TX_SKB_SHARING`. The core has dropped those with unreadable fragments.
        unsafe {
            let queue = (*skb).queue_mapping.into();
            T::transmit(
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
            match T::select_queue(Device::from_raw(raw), head) {
                Some(queue) => queue as u16,
                None => sys::netdev_pick_tx(raw, skb, subordinate),
            }
        }
    }

    unsafe extern "C" fn tx_timeout(raw: *mut sys::net_device, queue: c_uint) {
        // SAFETY: See the type.
        T::tx_timeout(unsafe { Device::from_raw(raw) }, queue as usize);
    }

    unsafe extern "C" fn set_rx_mode(
        raw: *mut sys::net_device,
        _unicast: *mut sys::netdev_hw_addr_list,
        multicast: *mut sys::netdev_hw_addr_list,
    ) -> c_int {
        let mut groups = KVec::new();
        // SAFETY: See the type. The list is a snapshot that is ours during the call, and its
        // entries start with their link and hold `addr_len` bytes.
        unsafe {
            let head = &raw mut (*multicast).list;
            let mut link = (*head).next;
            while link != head {
                let entry = kernel::container_of!(link, sys::netdev_hw_addr, list);
                let address = (&raw const (*entry).addr)
                    .cast::<T::Address>()
                    .read_unaligned();
                if groups.push(address, GFP_KERNEL).is_err() {
                    return ENOMEM.to_errno();
                }
                link = (*link).next;
            }
            status(T::set_multicast(
                Device::from_raw(raw),
                groups,
                &Rtnl::held(),
            ))
        }
    }

    unsafe extern "C" fn change_mtu(raw: *mut sys::net_device, mtu: c_int) -> c_int {
        // SAFETY: See the type. The core has checked that `mtu` is within the bounds.
        unsafe {
            let result = T::change_mtu(Device::from_raw(raw), mtu as u32, &Rtnl::held());
            status(result.map(|mtu| sys::rs_netdev_write_mtu(raw, mtu)))
        }
    }

    unsafe extern "C" fn set_address(
        raw: *mut sys::net_device,
        socket_address: *mut c_void,
    ) -> c_int {
        // SAFETY: See the type. The family is followed by `addr_len` bytes.
        unsafe {
            let bytes = socket_address.byte_add(size_of::<sys::sa_family_t>());
            let address = bytes.cast::<T::Address>().read_unaligned();
            let result = T::change_address(Device::from_raw(raw), &address, &Rtnl::held());
            status(result.map(|()| sys::dev_addr_mod(raw, 0, bytes, size_of::<T::Address>())))
        }
    }

    unsafe extern "C" fn fix_features(raw: *mut sys::net_device, wanted: u64) -> u64 {
        // SAFETY: See the type.
        unsafe { Device::<T>::from_raw(raw) }
            .data()
            .fix_features(Features(wanted))
            .0
    }

    unsafe extern "C" fn statistics(raw: *mut sys::net_device, out: *mut sys::rtnl_link_stats64) {
        // SAFETY: See the type. `out` is ours to fill.
        let (counts, out) = unsafe { (Device::<T>::from_raw(raw).data().statistics(), &mut *out) };
        out.rx_packets = counts.rx_packets;
        out.rx_bytes = counts.rx_bytes;
        out.rx_errors = counts.rx_errors;
        out.rx_length_errors = counts.rx_length_errors;
        out.rx_dropped = counts.rx_dropped;
        out.multicast = counts.multicast;
        out.tx_packets = counts.tx_packets;
        out.tx_bytes = counts.tx_bytes;
        out.tx_errors = counts.tx_errors;
        out.tx_dropped = counts.tx_dropped;
    }

    unsafe extern "C" fn iflink(raw: *const sys::net_device) -> c_int {
        // SAFETY: See the type.
        unsafe {
            let parent = Device::<T>::from_raw(raw).data().parent();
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
        let length = T::HARDWARE.header_length;
        // SAFETY: The caller owns the packet's headroom, and `destination` has `addr_len` bytes.
        unsafe {
            if destination.is_null() || sys::rs_skb_headroom(skb) < length.into() {
                return EINVAL.to_errno();
            }
            let destination = destination.cast::<T::Address>().read_unaligned();
            let header = sys::skb_push(skb, length.into()).cast::<u8>();
            header.write_bytes(0, length.into());
            T::write_header(
                slice::from_raw_parts_mut(header, length.into()),
                protocol,
                &destination,
            );
        }
        length.into()
    }
}
