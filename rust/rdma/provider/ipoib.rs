// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! `rdma_netdev`: the provider's half of an IPoIB interface, which moves its datagrams.
//!
//! The IPoIB driver owns the netdev. It calls the entry points here with one that it has had
//! initialised for `D`. Before the device is unregistered it calls `ndo_uninit`, or else
//! `free_rdma_netdev`, after which it may name another device of `D` and call `ndo_init` again. That
//! is their safety condition. It orders no other calls, so those may come at any time.

use super::{ah::AhObject, device::driver, object::status, DeviceOps};
use crate::Gid;
use core::{
    marker::PhantomData,
    mem::{zeroed, MaybeUninit},
    ptr,
};
use io::module::Hold;
use kernel::{
    cpu::CpuId,
    error::to_result,
    prelude::*,
    sync::{
        atomic::{Acquire, Atomic, Full, Relaxed, Release},
        rcu, Arc, ArcBorrow,
    },
};
use netdev::{
    ethtool::{self, Locator, RssOps},
    Features, Lower, NetDevice, SkBuff, Stats64, TxClaims, TxQueues,
};

/// What a port offers to IPoIB.
pub struct IpoibParams {
    /// How many queues an interface can have in each direction.
    pub queues: u32,
    /// Its offloads.
    pub features: Features,
}

/// The queues of one IPoIB interface. The methods may sleep unless they say otherwise.
pub trait IpoibNetdev<D: DeviceOps>: Sized + Send + Sync + 'static {
    /// What `ethtool` calls.
    type EthtoolOps: RssOps<Self>;

    /// `None` leaves IPoIB to the verbs.
    fn params(device: &D) -> Option<IpoibParams>;

    /// Makes what lasts as long as the interface, which may be longer than `device` does.
    fn new(device: &D, port: u32, queues: u32) -> Result<Arc<Self>>;

    /// How many of the queues it uses.
    fn queues(&self) -> u32;

    /// The CPUs that are to send on them, in turn.
    fn cpus(&self) -> &[CpuId];

    /// Makes the QP whose number is in the hardware address, and returns that number.
    fn attach(&self, device: &D, port: u32) -> Result<u32>;

    /// Lets go of the card, if it has it.
    fn detach(&self);

    /// Starts the queues, unless they run. `mtu` is that of the broadcast group.
    fn open(&self, queues: TxQueues, pkey_index: u16, mtu: u32) -> Result;

    /// Stops them, if they run.
    fn stop(&self);

    /// Takes a new MTU of the broadcast group.
    fn change_mtu(&self, mtu: u32) -> Result;

    /// Sends or drops a packet that starts with its encapsulation header. It must not sleep.
    fn send(&self, skb: SkBuff, ah: &D::Ah, remote_qpn: u32, xmit_more: bool);

    /// A transmit queue has been stopped for too long. It must not sleep.
    fn tx_timeout(&self);

    /// Receives a group from now on. The broadcast group brings the Q_Key for all datagrams.
    fn attach_mcast(&self, mgid: Gid, qkey: Option<u32>) -> Result;

    /// Undoes that.
    fn detach_mcast(&self, mgid: Gid);

    /// Reads the counters. It must not sleep.
    fn get_stats64(&self) -> Stats64;
}

/// The netdev's private area, which starts as zeros.
///
/// # Invariants
///
/// `data` is null, or a reference from `Arc::into_raw` that is dropped an RCU grace period after it
/// has been taken out. `module` is initialised while there is one.
#[repr(C)]
struct Area {
    rn: sys::rdma_netdev,
    pkey_index: Atomic<u32>,
    data: Atomic<usize>,
    claims: TxClaims,
    module: MaybeUninit<Hold>,
}

unsafe fn area(raw: *mut sys::net_device) -> *mut Area {
    // SAFETY: See the module.
    unsafe { sys::rs_netdev_priv(raw).cast() }
}

pub(crate) fn add_operations<D: DeviceOps>(ops: &mut sys::ib_device_ops) {
    ops.rdma_netdev_get_params = Some(Vtable::<D>::get_params);
}

struct Vtable<D>(PhantomData<D>);

impl<D: DeviceOps> Locator for Vtable<D> {
    type Data = D::Ipoib;

    unsafe fn data<'a>(raw: *mut kernel::bindings::net_device) -> &'a D::Ipoib {
        // SAFETY: `ethtool` reaches a netdev only between `ndo_init` and `ndo_uninit`.
        unsafe { &*((*area(raw.cast())).data.load(Acquire) as *const D::Ipoib) }
    }
}

impl<D: DeviceOps> Vtable<D> {
    const NETDEV: &'static sys::net_device_ops = &sys::net_device_ops {
        ndo_init: Some(Self::init),
        ndo_uninit: Some(Self::uninit),
        ndo_open: Some(Self::open),
        ndo_stop: Some(Self::stop),
        ndo_change_mtu: Some(Self::change_mtu),
        ndo_get_stats64: Some(Self::get_stats64),
        // SAFETY: The rest are optional function pointers.
        ..unsafe { zeroed() }
    };

    const ETHTOOL: &'static sys::ethtool_ops =
        &ethtool::with_rss::<Self, <D::Ipoib as IpoibNetdev<D>>::EthtoolOps>(ethtool::table::<
            Self,
            <D::Ipoib as IpoibNetdev<D>>::EthtoolOps,
        >());

    #[inline]
    unsafe fn borrow(raw: *mut sys::net_device, _: &rcu::Guard) -> Option<ArcBorrow<'_, D::Ipoib>> {
        // SAFETY: See the module, and the invariant of `Area`.
        unsafe {
            let data = (*area(raw)).data.load(Acquire) as *const D::Ipoib;
            (!data.is_null()).then(|| ArcBorrow::from_raw(data))
        }
    }

    unsafe fn get(raw: *mut sys::net_device) -> Result<Arc<D::Ipoib>> {
        // SAFETY: See the module.
        unsafe { Self::borrow(raw, &rcu::read_lock()) }
            .map(Arc::from)
            .ok_or(ENODEV)
    }

    unsafe extern "C" fn get_params(
        device: *mut sys::ib_device,
        _port: u32,
        kind: sys::rdma_netdev_t,
        out: *mut sys::rdma_netdev_alloc_params,
    ) -> c_int {
        const_assert!(size_of::<Area>() <= Lower::AREA);
        // SAFETY: The callback contract.
        let (params, out) = unsafe { (D::Ipoib::params(driver::<D>(device)), &mut *out) };
        status(|| {
            let params = params.filter(|_| kind == sys::rdma_netdev_t_RDMA_NETDEV_IPOIB);
            let queues = params.ok_or(EOPNOTSUPP)?.queues;
            *out = sys::rdma_netdev_alloc_params {
                sizeof_priv: size_of::<Area>(),
                txqs: queues,
                rxqs: queues,
                param: ptr::null_mut(),
                initialize_rdma_netdev: Some(Self::initialize),
            };
            Ok(())
        })
    }

    /// It allocates nothing, so the netdev needs no destructor in this module.
    unsafe extern "C" fn initialize(
        device: *mut sys::ib_device,
        port: u32,
        raw: *mut sys::net_device,
        _: *mut c_void,
    ) -> c_int {
        // SAFETY: The callback contract. The netdev is new, and has the private area asked for.
        status(|| unsafe {
            let IpoibParams { queues, features } =
                D::Ipoib::params(driver::<D>(device)).ok_or(EOPNOTSUPP)?;
            let queues = queues.min((*raw).num_tx_queues).min((*raw).num_rx_queues);
            to_result(sys::netif_set_real_num_queues(raw, queues, queues))?;
            let rn = &mut (*area(raw)).rn;
            (rn.hca, rn.port_num) = (device, port);
            rn.free_rdma_netdev = Some(Self::detach);
            rn.set_id = Some(Self::set_id);
            rn.send = Some(Self::send);
            rn.attach_mcast = Some(Self::attach_mcast);
            rn.detach_mcast = Some(Self::detach_mcast);
            rn.tx_timeout = Some(Self::tx_timeout);
            ((*raw).netdev_ops, (*raw).ethtool_ops) = (Self::NETDEV, Self::ETHTOOL);
            (*raw).hw_features |= features.bits();
            (*raw).features |= features.bits();
            sys::rs_netdev_disable_netpoll(raw);
            // Lockdep must tell a child's locks from its parent's.
            sys::rs_netdev_nest_locks(raw);
            Ok(())
        })
    }

    unsafe extern "C" fn init(raw: *mut sys::net_device) -> c_int {
        // SAFETY: See the module. Nothing else changes the netdev meanwhile.
        status(|| unsafe {
            // It is put back once it will be detached before it goes.
            let (hca, port) = (&raw mut (*area(raw)).rn.hca, (*area(raw)).rn.port_num);
            let raw_device = hca.read_volatile();
            hca.write_volatile(ptr::null_mut());
            let device = driver::<D>(raw_device);
            let qpn = match Self::get(raw) {
                Ok(data) => data.attach(device, port)?,
                Err(_) => {
                    let module = Hold::new()?;
                    let data = D::Ipoib::new(device, port, (*raw).real_num_tx_queues)?;
                    let used = data.queues();
                    to_result(sys::netif_set_real_num_queues(raw, used, used))?;
                    let qpn = data.attach(device, port)?;
                    // Without XPS a hash picks the queue, which works too.
                    let _ = NetDevice::from_raw(raw).set_xps_unlocked(data.cpus());
                    (&raw mut (*area(raw)).module).write(MaybeUninit::new(module));
                    ((*area(raw)).data).store(Arc::into_raw(data) as usize, Release);
                    qpn
                }
            };
            hca.write_volatile(raw_device);
            let [_, qpn @ ..] = qpn.to_be_bytes();
            sys::dev_addr_mod(raw, 1, qpn.as_ptr().cast(), qpn.len());
            Ok(())
        })
    }

    unsafe extern "C" fn detach(raw: *mut sys::net_device) {
        // SAFETY: See the module.
        unsafe {
            (&raw mut (*area(raw)).rn.hca).write_volatile(ptr::null_mut());
            if let Ok(data) = Self::get(raw) {
                data.detach();
            }
        }
    }

    unsafe extern "C" fn uninit(raw: *mut sys::net_device) {
        // SAFETY: See the module, and the invariant of `Area`. An unregistered netdev has no readers.
        unsafe {
            let data = (*area(raw)).data.xchg(0, Full) as *const D::Ipoib;
            if !data.is_null() {
                if u32::from((*raw).reg_state) != sys::netdev_reg_state_NETREG_UNREGISTERED {
                    sys::synchronize_net();
                }
                if u32::from((*raw).reg_state) == sys::netdev_reg_state_NETREG_UNINITIALIZED {
                    // Only unregistering would free the XPS maps.
                    sys::netdev_reset_tc(raw);
                }
                Arc::from_raw(data).detach();
                drop((&raw const (*area(raw)).module).read().assume_init());
            }
        }
    }

    unsafe extern "C" fn set_id(raw: *mut sys::net_device, pkey_index: c_int) {
        // SAFETY: See the module.
        unsafe { (*area(raw)).pkey_index.store(pkey_index as u32, Relaxed) }
    }

    unsafe fn group_mtu(raw: *mut sys::net_device) -> u32 {
        // SAFETY: See the module. The IPoIB driver writes the field under no common lock.
        unsafe { (&raw const (*area(raw)).rn.mtu).read_volatile() as u32 }
    }

    unsafe extern "C" fn open(raw: *mut sys::net_device) -> c_int {
        // SAFETY: See the module. Only a registered netdev is opened, and its IPoIB driver leaves
        // the transmit queues to the provider.
        status(|| unsafe {
            let queues = TxQueues::new(NetDevice::from_raw(raw), &(*area(raw)).claims);
            let pkey_index = (*area(raw)).pkey_index.load(Relaxed).try_into()?;
            Self::get(raw)?.open(queues, pkey_index, Self::group_mtu(raw))
        })
    }

    unsafe extern "C" fn stop(raw: *mut sys::net_device) -> c_int {
        // SAFETY: See the module.
        status(|| unsafe { Self::get(raw) }.map(|data| data.stop()))
    }

    unsafe extern "C" fn change_mtu(raw: *mut sys::net_device, mtu: c_int) -> c_int {
        // SAFETY: See the module. The RTNL is held.
        status(|| unsafe {
            Self::get(raw)?.change_mtu(Self::group_mtu(raw).max(mtu as u32))?;
            sys::rs_netdev_write_mtu(raw, mtu as u32);
            Ok(())
        })
    }

    unsafe extern "C" fn get_stats64(raw: *mut sys::net_device, out: *mut sys::rtnl_link_stats64) {
        // SAFETY: See the module. `out` is ours to fill.
        unsafe {
            if let Some(data) = Self::borrow(raw, &rcu::read_lock()) {
                data.get_stats64().fill(&mut *out);
            }
        }
    }

    unsafe extern "C" fn send(
        raw: *mut sys::net_device,
        skb: *mut sys::sk_buff,
        ah: *mut sys::ib_ah,
        qpn: u32,
    ) -> c_int {
        // SAFETY: See the module. The packet is ours as in `ndo_start_xmit`, and the AH is one of
        // the device's that lasts for the call.
        unsafe {
            let skb = SkBuff::from_raw(skb);
            if let Some(data) = Self::borrow(raw, &rcu::read_lock()) {
                data.send(
                    skb,
                    &AhObject::<D>::get(ah).ah,
                    qpn,
                    sys::rs_netdev_xmit_more(),
                );
            }
        }
        0
    }

    unsafe extern "C" fn tx_timeout(raw: *mut sys::net_device, _queue: c_uint) {
        // SAFETY: See the module.
        if let Some(data) = unsafe { Self::borrow(raw, &rcu::read_lock()) }.as_deref() {
            data.tx_timeout();
        }
    }

    unsafe extern "C" fn attach_mcast(
        raw: *mut sys::net_device,
        _: *mut sys::ib_device,
        mgid: *mut sys::ib_gid,
        _mlid: u16,
        sets_qkey: c_int,
        qkey: u32,
    ) -> c_int {
        let qkey = (sets_qkey != 0).then_some(qkey);
        // SAFETY: See the module.
        status(|| unsafe { Self::get(raw)?.attach_mcast(Gid::from_raw(&*mgid), qkey) })
    }

    unsafe extern "C" fn detach_mcast(
        raw: *mut sys::net_device,
        _: *mut sys::ib_device,
        mgid: *mut sys::ib_gid,
        _mlid: u16,
    ) -> c_int {
        // SAFETY: See the module.
        status(|| unsafe { Self::get(raw).map(|data| data.detach_mcast(Gid::from_raw(&*mgid))) })
    }
}
