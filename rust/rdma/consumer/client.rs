// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! `ib_client`: an upper-layer protocol, and the devices that it is offered.

use super::device::{DeviceShared, IbDevice};
use crate::Gid;
use core::{net::IpAddr, ptr};
use io::module::Hold;
use kernel::{
    error::to_result,
    prelude::*,
    sync::{
        aref::ARef,
        atomic::{Acquire, Atomic, Full, Release},
        Arc,
    },
    types::Opaque,
};
use netdev::NetDevice;

/// What an incoming rdma_cm request is addressed to.
#[allow(missing_docs)]
pub struct NetDevParams {
    pub port: u32,
    pub pkey: u16,
    pub gid: Option<Gid>,
    pub address: Option<IpAddr>,
}

/// An upper-layer protocol. All its methods may sleep.
pub trait Client: Send + Sync + 'static {
    /// The client's name.
    const NAME: &'static CStr;

    /// What it keeps for a device. This is dropped when the device or the client goes.
    type Binding: Send + Sync;

    /// Takes up a device. `EOPNOTSUPP` declines it.
    fn add(&self, device: IbDevice) -> Result<Self::Binding>;

    /// Finds the interface that an rdma_cm request is for.
    fn get_net_dev_by_params(
        binding: &Self::Binding,
        params: &NetDevParams,
    ) -> Option<ARef<NetDevice>>;
}

/// The registered client. The core tells a callback nothing of whom it calls, so a module has one.
static REGISTERED: Atomic<*mut c_void> = Atomic::new(ptr::null_mut());

struct Registered<T> {
    raw: Opaque<sys::ib_client>,
    client: T,
    /// For all objects too, since each has a [`IbDevice`], for which unregistering waits.
    _module: Hold,
}

/// Keeps a client registered.
///
/// # Invariants
///
/// `REGISTERED` points to the box's contents, which are registered.
pub struct Registration<T: Client>(KBox<Registered<T>>);

// SAFETY: The core locks `raw`, and the client is `Send` and `Sync`.
unsafe impl<T: Client> Send for Registration<T> {}
// SAFETY: As above.
unsafe impl<T: Client> Sync for Registration<T> {}

struct Bound<T: Client> {
    binding: T::Binding,
    shared: Arc<DeviceShared>,
}

impl<T: Client> Registration<T> {
    /// Registers `client`, and offers it the devices that exist.
    pub fn new(client: T) -> Result<Self> {
        let raw = Opaque::new(sys::ib_client {
            name: T::NAME.as_char_ptr(),
            add: Some(Self::add),
            remove: Some(Self::remove),
            get_net_dev_by_params: Some(Self::get_net_dev_by_params),
            ..Default::default()
        });
        let _module = Hold::new()?;
        let registered = KBox::new(
            Registered {
                raw,
                client,
                _module,
            },
            GFP_KERNEL,
        )?;
        let address = ptr::from_ref(&*registered).cast_mut().cast();
        REGISTERED
            .cmpxchg(ptr::null_mut(), address, Full)
            .map_err(|_| EBUSY)?;
        // SAFETY: The box keeps `raw` in place until `drop` unregisters it.
        to_result(unsafe { sys::ib_register_client(registered.raw.get()) })
            .inspect_err(|_| REGISTERED.store(ptr::null_mut(), Release))?;
        Ok(Self(registered))
    }

    /// # Safety
    ///
    /// Only the core may call this.
    unsafe extern "C" fn add(raw: *mut sys::ib_device) -> c_int {
        // SAFETY: The core calls only while the client is registered.
        let registered = unsafe { &*REGISTERED.load(Acquire).cast::<Registered<T>>() };
        let bind = || -> Result<KBox<Bound<T>>> {
            let room = KBox::new_uninit(GFP_KERNEL)?;
            let shared = DeviceShared::new()?;
            // SAFETY: This is the client's `add`. Both a failure and `remove` wait for the release.
            let device = unsafe { IbDevice::new(raw, &shared) };
            match device.and_then(|device| registered.client.add(device)) {
                Ok(binding) => Ok(room.write(Bound { binding, shared })),
                Err(error) => {
                    shared.wait_for_release();
                    Err(error)
                }
            }
        };
        match bind() {
            Ok(bound) => {
                // SAFETY: This is the client's `add` for the device.
                unsafe {
                    sys::ib_set_client_data(raw, registered.raw.get(), KBox::into_raw(bound).cast())
                };
                0
            }
            Err(error) => error.to_errno(),
        }
    }

    /// # Safety
    ///
    /// Only the core may call this.
    unsafe extern "C" fn remove(_: *mut sys::ib_device, data: *mut c_void) {
        // SAFETY: `add` stored it, and the core hands it out no more.
        let bound = unsafe { KBox::from_raw(data.cast::<Bound<T>>()) };
        let Bound { binding, shared } = KBox::into_inner(bound);
        drop(binding);
        shared.wait_for_release();
    }

    /// # Safety
    ///
    /// Only the core may call this.
    unsafe extern "C" fn get_net_dev_by_params(
        _: *mut sys::ib_device,
        port: u32,
        pkey: u16,
        gid: *const sys::ib_gid,
        address: *const sys::sockaddr,
        data: *mut c_void,
    ) -> *mut sys::net_device {
        // SAFETY: The core holds off `remove`. The other pointers are null or valid.
        let (bound, gid, address) = unsafe {
            (
                &*data.cast::<Bound<T>>(),
                gid.as_ref(),
                read_address(address),
            )
        };
        let params = NetDevParams {
            port,
            pkey,
            gid: gid.map(Gid::from_raw),
            address,
        };
        // `NetDevice` is transparent, and the caller takes over the reference.
        T::get_net_dev_by_params(&bound.binding, &params).map_or(ptr::null_mut(), |found| {
            ARef::into_raw(found).as_ptr().cast()
        })
    }
}

impl<T: Client> Drop for Registration<T> {
    fn drop(&mut self) {
        // SAFETY: By the invariant.
        unsafe { sys::ib_unregister_client(self.0.raw.get()) };
        REGISTERED.store(ptr::null_mut(), Release);
    }
}

/// # Safety
///
/// `raw` must be null, or a whole socket address of its family.
unsafe fn read_address(raw: *const sys::sockaddr) -> Option<IpAddr> {
    // SAFETY: The caller's promise.
    unsafe {
        match u32::from(raw.as_ref()?.sa_family) {
            sys::AF_INET => Some(
                (*raw.cast::<sys::sockaddr_in>())
                    .sin_addr
                    .s_addr
                    .to_ne_bytes()
                    .into(),
            ),
            sys::AF_INET6 => Some(
                (*raw.cast::<sys::sockaddr_in6>())
                    .sin6_addr
                    .in6_u
                    .u6_addr8
                    .into(),
            ),
            _ => None,
        }
    }
}
