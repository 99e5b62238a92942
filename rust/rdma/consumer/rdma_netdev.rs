// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! `rdma_netdev`: an IPoIB interface whose datagrams the provider moves on queues of its own.

use super::{Ah, Port};
use crate::Gid;
use kernel::{
    error::to_result,
    prelude::*,
    sync::{aref::ARef, Arc},
};
use netdev::{ethtool::RingSizes, Device, Driver, Lower, Rtnl, SkBuff, Unregistered};

/// The provider's half of an interface.
///
/// # Invariants
///
/// The interface has a lower driver. Only [`RdmaNetdev::lend`] gives one, so its private area starts
/// with an `rdma_netdev`. Its `hca` is null or a registered device, and its `clnt_priv` is the
/// provider's `rdma_netdev_get_params`.
pub struct RdmaNetdev<'a, T>(&'a Device<T>);

/// Tells providers apart.
fn provider_of(port: &Port) -> *mut c_void {
    // SAFETY: The device is registered.
    let get_params = unsafe { (*port.device().as_raw()).ops.rdma_netdev_get_params };
    get_params.map_or(core::ptr::null_mut(), |function| function as *mut c_void)
}

impl<'a, T: Driver> RdmaNetdev<'a, T> {
    /// Offers a new interface to the provider of `port`. If it takes that, the result is the
    /// hardware address with the QPN in it.
    ///
    /// The structure comes with no rules on locking or order. So this goes only with the provider
    /// in this crate, which needs none, and which alone asks for so little private memory.
    pub fn lend(
        port: &Port,
        new: &mut Unregistered<'_, T>,
        rings: RingSizes,
    ) -> Result<Option<T::Address>> {
        let (device, number) = (port.device().as_raw(), port.number());
        let mut params = sys::rdma_netdev_alloc_params::default();
        // SAFETY: The device is registered, and the port is its own.
        let is_offered = unsafe {
            let ops = &(*device).ops;
            ops.driver_id == sys::rdma_driver_id_RDMA_DRIVER_MLX5
                && (ops.rdma_netdev_get_params).is_some_and(|get| {
                    get(
                        device,
                        number,
                        sys::rdma_netdev_t_RDMA_NETDEV_IPOIB,
                        &mut params,
                    ) == 0
                })
        };
        let initialize = params.initialize_rdma_netdev;
        let Some(initialize) =
            initialize.filter(|_| is_offered && params.sizeof_priv <= Lower::AREA)
        else {
            return Ok(None);
        };
        let hold = Arc::new(port.device().clone(), GFP_KERNEL)?;
        // SAFETY: That provider keeps what `lend` asks for, and the handle keeps it registered.
        unsafe {
            new.lend(hold, rings, |raw| {
                to_result(initialize(device, number, raw, params.param))?;
                let rn = sys::rs_netdev_priv(raw).cast::<sys::rdma_netdev>();
                (*rn).clnt_priv = provider_of(port);
                (*rn).free_rdma_netdev.ok_or(EOPNOTSUPP)
            })
        }
        .map(Some)
    }

    /// Moves the interface to `port`, which must be of the same provider. Returns the hardware
    /// address with the new QPN in it.
    pub fn attach(&self, port: &Port, rtnl: &Rtnl) -> Result<T::Address> {
        let (rn, hold) = (self.rn(), Arc::new(port.device().clone(), GFP_KERNEL)?);
        // SAFETY: By the invariant. The provider's module stays while it has the interface, so no
        // other has that function. It reads these fields in `ndo_init`, and `send` reads one word.
        unsafe {
            self.0.attach_lower(hold, rtnl, |_| {
                if (*rn).clnt_priv != provider_of(port) {
                    return Err(EXDEV);
                }
                (&raw mut (*rn).hca).write_volatile(port.device().as_raw());
                (*rn).port_num = port.number();
                Ok(())
            })
        }
    }

    #[inline]
    fn hca(&self) -> *mut sys::ib_device {
        // SAFETY: By the invariant.
        unsafe { (&raw const (*self.rn()).hca).read_volatile() }
    }

    /// `None` unless the provider has taken the interface.
    #[inline]
    pub fn of(device: &'a Device<T>) -> Option<Self> {
        device.lower().map(|_| Self(device))
    }

    #[inline]
    fn rn(&self) -> *mut sys::rdma_netdev {
        // SAFETY: By the invariant.
        unsafe { sys::rs_netdev_priv(self.0.as_raw()).cast() }
    }

    /// Starts the queues, for a partition whose broadcast group has this IP MTU. Sleeps.
    pub fn open(&self, pkey_index: u16, mtu: u32) -> Result {
        // SAFETY: By the invariant. The provider reads the MTU as one word.
        unsafe {
            (&raw mut (*self.rn()).mtu).write_volatile(mtu.try_into()?);
            (*self.rn()).set_id.ok_or(EOPNOTSUPP)?(self.0.as_raw(), pkey_index.into());
        }
        self.0.open_lower()
    }

    /// Sends or drops a packet that starts with its encapsulation header, from `ndo_start_xmit`.
    #[inline]
    pub fn send(&self, skb: SkBuff, ah: &Ah, remote_qpn: u32) -> Result {
        // SAFETY: By the invariant. The AH is the provider's, which copies it.
        unsafe {
            let send = (*self.rn())
                .send
                .filter(|_| self.hca() == ah.pd.device.as_raw());
            send.ok_or(EINVAL)?(self.0.as_raw(), skb.into_raw(), ah.raw, remote_qpn);
        }
        Ok(())
    }

    /// Has the provider repair a transmit queue.
    pub fn tx_timeout(&self, queue: usize) {
        // SAFETY: By the invariant.
        unsafe {
            if let Some(tx_timeout) = (*self.rn()).tx_timeout {
                tx_timeout(self.0.as_raw(), queue as c_uint);
            }
        }
    }

    /// Receives a group until the result is dropped. The broadcast group brings the Q_Key. Sleeps.
    pub fn attach_mcast(
        &self,
        mgid: Gid,
        mlid: u16,
        qkey: Option<u32>,
    ) -> Result<NetdevAttachment<T>> {
        let (sets_qkey, qkey) = (qkey.is_some().into(), qkey.unwrap_or(0));
        // SAFETY: By the invariant.
        to_result(unsafe {
            let attach = (*self.rn()).attach_mcast.ok_or(EOPNOTSUPP)?;
            attach(
                self.0.as_raw(),
                self.hca(),
                &mut mgid.to_raw(),
                mlid,
                sets_qkey,
                qkey,
            )
        })?;
        Ok(NetdevAttachment {
            device: self.0.hold(),
            mgid,
            mlid,
        })
    }
}

/// Has an interface receive a multicast group. Dropping it sleeps.
pub struct NetdevAttachment<T: Driver> {
    device: ARef<Device<T>>,
    mgid: Gid,
    mlid: u16,
}

impl<T: Driver> NetdevAttachment<T> {
    /// The MLID that it was made with.
    pub fn mlid(&self) -> u16 {
        self.mlid
    }
}

impl<T: Driver> Drop for NetdevAttachment<T> {
    fn drop(&mut self) {
        let provider = RdmaNetdev(&*self.device);
        // SAFETY: An `RdmaNetdev` of this interface has made the attachment.
        unsafe {
            if let Some(detach) = (*provider.rn()).detach_mcast {
                detach(
                    self.device.as_raw(),
                    provider.hca(),
                    &mut self.mgid.to_raw(),
                    self.mlid,
                );
            }
        }
    }
}
