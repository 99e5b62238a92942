// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! `rtnl_link_ops`: a link kind, which makes interfaces and has their netlink attributes.

use crate::{
    device::{private, Private},
    ethtool::{self, EthtoolOps, Own},
    ops::NetDeviceVtable,
    status,
    sysfs::{Attribute, Group},
    Device, Driver, Lower, Namespace, NetDeviceOps, Rtnl, Unregistered, MAX_TX_QUEUES,
};
use core::{mem::zeroed, ptr};
use io::module::Hold;
use kernel::{
    error::to_result,
    prelude::*,
    sync::{
        atomic::{AtomicFlag, Relaxed},
        Arc,
    },
    types::Opaque,
};

/// How many netlink attributes a kind has.
const OPTIONS: usize = 3;

/// A kind's own netlink attributes, which are 16-bit numbers. The first has type 1.
pub type LinkOptions = [Option<u16>; OPTIONS];

/// What `ip link add` asked for.
pub struct LinkRequest<T: Driver> {
    /// The kind's own attributes.
    pub options: LinkOptions,
    /// The hardware address.
    pub address: Option<T::Address>,
    /// The broadcast address.
    pub broadcast: Option<T::Address>,
    /// The MTU.
    pub mtu: Option<u32>,
}

/// A link kind whose interfaces have a `T` as their private data. The methods are those of
/// `rtnl_link_ops`, and those that get an [`Rtnl`] may sleep.
pub trait LinkOps<T: Driver>: 'static {
    /// The name of the kind, as in `ip link add type NAME`.
    const KIND: &'static CStr;
    /// The files in each interface's sysfs folder.
    const ATTRIBUTES: &'static [Attribute<T>];

    /// The interfaces' `net_device_ops`.
    type NetDeviceOps: NetDeviceOps<T>;
    /// The interfaces' `ethtool_ops`.
    type EthtoolOps: EthtoolOps<T>;

    /// Registers `new` for `ip link add link PARENT`.
    fn newlink(
        new: Unregistered<'_, T>,
        parent: &Device<T>,
        request: &LinkRequest<T>,
        rtnl: &Rtnl,
    ) -> Result;

    /// Applies `ip link set type KIND`.
    fn changelink(device: &Device<T>, options: &LinkOptions, rtnl: &Rtnl) -> Result;

    /// The options that `ip -d link` shows.
    fn fill_info(device: &Device<T>) -> LinkOptions;
}

/// The registration of a link kind. Dropping it removes the interfaces that remain.
///
/// # Invariants
///
/// `raw` is registered if `registered`. It leads to `policy` and to the callbacks for `T`.
#[repr(C)]
pub struct LinkKind<T: Driver> {
    raw: Opaque<sys::rtnl_link_ops>,
    policy: [sys::nla_policy; OPTIONS + 1],
    pub(crate) files: Group<T>,
    pub(crate) registered: AtomicFlag,
    /// For the interfaces too, since none outlasts the kind.
    _module: Hold,
}

// SAFETY: The core locks `raw`, and the rest does not change.
unsafe impl<T: Driver> Send for LinkKind<T> {}
// SAFETY: As above.
unsafe impl<T: Driver> Sync for LinkKind<T> {}

impl<T: Driver> LinkKind<T> {
    /// Registers the kind. Fails with `EEXIST` if another driver has its name.
    pub fn register<O: LinkOps<T>>() -> Result<Arc<Self>> {
        const_assert!(size_of::<T::Address>() <= sys::MAX_ADDR_LEN as usize);
        const_assert!(T::HARDWARE.max_queues as usize <= MAX_TX_QUEUES);
        let number = sys::nla_policy {
            type_: sys::NLA_U16 as u8,
            ..Default::default()
        };
        let kind = Self {
            raw: Opaque::zeroed(),
            policy: [number; OPTIONS + 1],
            files: Group::new(O::ATTRIBUTES)?,
            registered: AtomicFlag::new(false),
            _module: Hold::new()?,
        };
        let kind = Arc::new(kind, GFP_KERNEL)?;
        // SAFETY: Nothing else sees `raw` yet. The `Arc` keeps it in place until `drop`
        // unregisters it.
        unsafe {
            kind.raw.get().write(sys::rtnl_link_ops {
                kind: O::KIND.as_char_ptr(),
                priv_size: size_of::<Private<T>>(),
                netns_refund: true,
                maxtype: OPTIONS as u32,
                policy: kind.policy.as_ptr(),
                setup: Some(Self::setup::<O>),
                newlink: Some(Self::newlink::<O>),
                changelink: Some(Self::changelink::<O>),
                dellink: Some(Self::dellink),
                get_size: Some(Self::get_size),
                fill_info: Some(Self::fill_info::<O>),
                get_num_tx_queues: Some(Self::get_num_queues),
                get_num_rx_queues: Some(Self::get_num_queues),
                get_link_net: Some(Self::get_link_net),
                ..zeroed()
            });
            to_result(sys::rtnl_link_register(kind.raw.get()))?;
        }
        kind.registered.store(true, Relaxed);
        Ok(kind)
    }

    /// # Safety
    ///
    /// `raw` must be that of a `LinkKind<T>` that lives for `'a`.
    pub(crate) unsafe fn from_raw<'a>(raw: *const sys::rtnl_link_ops) -> &'a Self {
        // SAFETY: The caller's promise, and `raw` is the first field.
        unsafe { &*raw.cast() }
    }

    /// Allocates an interface. A `%d` in `name` becomes the first free number.
    pub fn alloc_netdev<'a>(
        &'a self,
        name: &[u8],
        namespace: &'a Namespace,
    ) -> Result<Unregistered<'a, T>> {
        let mut terminated = [0; sys::IFNAMSIZ as usize];
        let room = &mut terminated[..sys::IFNAMSIZ as usize - 1];
        room.get_mut(..name.len())
            .ok_or(ENAMETOOLONG)?
            .copy_from_slice(name);
        // SAFETY: The name is a C string, `setup` never changes, and the new device is ours alone.
        unsafe {
            let raw = sys::alloc_netdev_mqs(
                size_of::<Private<T>>() as c_int,
                terminated.as_ptr(),
                sys::NET_NAME_UNKNOWN as u8,
                (*self.raw.get()).setup,
                Self::get_num_queues(),
                Self::get_num_queues(),
            );
            if raw.is_null() {
                return Err(ENOMEM);
            }
            (*raw).rtnl_link_ops = self.raw.get();
            sys::rs_dev_net_set(raw, namespace.as_raw());
            Ok(Unregistered {
                raw,
                kind: self,
                owned: true,
            })
        }
    }
}

impl<T: Driver> Drop for LinkKind<T> {
    fn drop(&mut self) {
        if self.registered.xchg(false, Relaxed) {
            // SAFETY: It is registered. With the flag cleared, `dellink` spares no device.
            unsafe { sys::rtnl_link_unregister(self.raw.get()) }
        }
    }
}

/// The entry points. The core calls each as `struct rtnl_link_ops` documents, with a device of
/// this kind. That is the safety condition of them all.
#[expect(clippy::missing_safety_doc, reason = "they share one condition")]
impl<T: Driver> LinkKind<T> {
    unsafe extern "C" fn setup<O: LinkOps<T>>(raw: *mut sys::net_device) {
        // SAFETY: The device is new, so nothing else uses it.
        unsafe {
            (*raw).netdev_ops = NetDeviceVtable::<T, O::NetDeviceOps>::DEVICE;
            (*raw).header_ops = NetDeviceVtable::<T, O::NetDeviceOps>::HEADER;
            (*raw).ethtool_ops = &const { ethtool::table::<Own<T>, O::EthtoolOps>() };
            (*raw).type_ = T::HARDWARE.arphrd;
            (*raw).addr_len = size_of::<T::Address>() as u8;
            (*raw).hard_header_len = T::HARDWARE.hard_header_len.into();
            (*raw).min_mtu = T::HARDWARE.min_mtu;
            (*raw).max_mtu = T::HARDWARE.max_mtu;
            (*raw).watchdog_timeo =
                kernel::time::msecs_to_jiffies(T::HARDWARE.watchdog_ms) as c_int;
            (*raw).tx_queue_len = sys::DEFAULT_TX_QUEUE_LEN;
            (*raw).flags =
                sys::net_device_flags_IFF_BROADCAST | sys::net_device_flags_IFF_MULTICAST;
            (*raw).features = sys::RS_NETIF_F_HIGHDMA | sys::RS_NETIF_F_VLAN_CHALLENGED;
            (*raw).needs_free_netdev = true;
            (*raw).priv_destructor = Some(Self::destroy);
            // For `SkBuff::report_too_big`.
            sys::rs_netif_keep_dst(raw);
            // It would transmit with interrupts off, where a `BhLock` cannot be taken.
            sys::rs_netdev_disable_netpoll(raw);
        }
    }

    /// Drops the driver's state, if that is still there.
    pub(crate) unsafe extern "C" fn destroy(raw: *mut sys::net_device) {
        // SAFETY: No reference to the device is left, and the state came from `KBox::into_raw`.
        unsafe {
            Lower::release::<T>(raw);
            let data = private::<T>(raw).replace(ptr::null_mut());
            if !data.is_null() {
                drop(KBox::from_raw(data));
            }
        }
    }

    /// An unused queue still gets a qdisc of 24 KiB, and no driver uses more than one for each CPU.
    extern "C" fn get_num_queues() -> c_uint {
        T::HARDWARE.max_queues.min(io::online_cpus())
    }

    unsafe extern "C" fn newlink<O: LinkOps<T>>(
        raw: *mut sys::net_device,
        parameters: *mut sys::rtnl_newlink_params,
        _: *mut sys::netlink_ext_ack,
    ) -> c_int {
        // SAFETY: The RTNL is held, which keeps the parent alive. The core has validated the
        // attributes, and has copied the addresses and the MTU into the device.
        let (rtnl, unregistered, parent, request) = unsafe {
            let attribute = |kind: u32| *(*parameters).tb.add(kind as usize);
            if attribute(sys::IFLA_LINK).is_null() {
                return EINVAL.to_errno();
            }
            let index = sys::rs_nla_get_u32(attribute(sys::IFLA_LINK)) as c_int;
            let parent = sys::__dev_get_by_index(sys::rs_rtnl_newlink_link_net(parameters), index);
            if parent.is_null() || (*parent).rtnl_link_ops != (*raw).rtnl_link_ops {
                return ENODEV.to_errno();
            }
            let request = LinkRequest {
                options: Self::read_options((*parameters).data),
                address: (!attribute(sys::IFLA_ADDRESS).is_null())
                    .then(|| (*raw).dev_addr.cast::<T::Address>().read_unaligned()),
                broadcast: (!attribute(sys::IFLA_BROADCAST).is_null()).then(|| {
                    (&raw const (*raw).broadcast)
                        .cast::<T::Address>()
                        .read_unaligned()
                }),
                mtu: (!attribute(sys::IFLA_MTU).is_null()).then(|| (*raw).mtu),
            };
            let unregistered = Unregistered {
                raw,
                kind: Self::from_raw((*raw).rtnl_link_ops),
                owned: false,
            };
            (
                Rtnl::held(),
                unregistered,
                Device::from_raw(parent),
                request,
            )
        };
        let result = O::newlink(unregistered, parent, &request, &rtnl);
        // SAFETY: Nothing frees the device before the RTNL is released.
        unsafe {
            match (result, sys::rs_netdev_is_registered(raw)) {
                (Ok(()), true) => 0,
                (Ok(()), false) => EINVAL.to_errno(),
                (Err(error), registered) => {
                    if registered {
                        sys::unregister_netdevice_queue(raw, ptr::null_mut());
                    }
                    error.to_errno()
                }
            }
        }
    }

    /// # Safety
    ///
    /// `data` must be null, or the attributes that the core parsed under this kind's policy.
    unsafe fn read_options(data: *mut *mut sys::nlattr) -> LinkOptions {
        core::array::from_fn(|index| {
            // SAFETY: The caller's promise.
            unsafe {
                let attribute = (!data.is_null()).then(|| *data.add(index + 1))?;
                (!attribute.is_null()).then(|| sys::rs_nla_get_u16(attribute))
            }
        })
    }

    unsafe extern "C" fn changelink<O: LinkOps<T>>(
        raw: *mut sys::net_device,
        _: *mut *mut sys::nlattr,
        data: *mut *mut sys::nlattr,
        _: *mut sys::netlink_ext_ack,
    ) -> c_int {
        // SAFETY: See above. The RTNL is held.
        status(unsafe {
            O::changelink(
                Device::from_raw(raw),
                &Self::read_options(data),
                &Rtnl::held(),
            )
        })
    }

    unsafe extern "C" fn dellink(raw: *mut sys::net_device, list: *mut sys::list_head) {
        // SAFETY: See above. The RTNL is held.
        unsafe {
            let is_ending = !Self::from_raw((*raw).rtnl_link_ops)
                .registered
                .load(Relaxed);
            if is_ending || Device::<T>::from_raw(raw).data().iflink().is_some() {
                sys::unregister_netdevice_queue(raw, list);
            }
        }
    }

    extern "C" fn get_size(_: *const sys::net_device) -> usize {
        // SAFETY: Only arithmetic.
        OPTIONS * unsafe { sys::rs_nla_total_size(size_of::<u16>() as c_int) } as usize
    }

    unsafe extern "C" fn fill_info<O: LinkOps<T>>(
        message: *mut sys::sk_buff,
        raw: *const sys::net_device,
    ) -> c_int {
        // SAFETY: See above.
        let options = O::fill_info(unsafe { Device::from_raw(raw) });
        for (kind, value) in (1..).zip(options) {
            // SAFETY: The message is ours to extend.
            if value.is_some_and(|value| unsafe { sys::rs_nla_put_u16(message, kind, value) } != 0)
            {
                return EMSGSIZE.to_errno();
            }
        }
        0
    }

    unsafe extern "C" fn get_link_net(raw: *const sys::net_device) -> *mut sys::net {
        // SAFETY: See above.
        unsafe {
            let parent = Device::<T>::from_raw(raw).data().iflink();
            sys::rs_dev_net(parent.map_or(raw, |parent| parent.as_raw()))
        }
    }
}
