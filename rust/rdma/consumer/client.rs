// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Clients, and the devices that they are offered.

use super::{question::Questions, Port};
use crate::{DeviceAttr, Gid};
use core::{net::IpAddr, ptr};
use io::{module::Hold, sync::Completion};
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
use netdev::{Namespace, NetDevice, PagePool};

/// What an incoming rdma_cm request is addressed to.
#[allow(missing_docs)]
pub struct Wanted {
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
    fn add(&self, device: Device) -> Result<Self::Binding>;

    /// Finds the interface that an rdma_cm request is for.
    fn find_interface(binding: &Self::Binding, wanted: &Wanted) -> Option<ARef<NetDevice>>;
}

/// The registered client. The core tells a callback nothing of whom it calls, so a module has one.
static REGISTERED: Atomic<*mut c_void> = Atomic::new(ptr::null_mut());

struct Registered<T> {
    raw: Opaque<sys::ib_client>,
    client: T,
    /// For all objects too, since each has a [`Device`], for which unregistering waits.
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
    shared: Arc<Shared>,
}

impl<T: Client> Registration<T> {
    /// Registers `client`, and offers it the devices that exist.
    pub fn new(client: T) -> Result<Self> {
        let raw = Opaque::new(sys::ib_client {
            name: T::NAME.as_char_ptr(),
            add: Some(Self::add),
            remove: Some(Self::remove),
            get_net_dev_by_params: Some(Self::find_interface),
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
            let shared = Shared::new()?;
            let handle = Handle {
                raw,
                shared: shared.clone(),
            };
            let device = Arc::new(handle, GFP_KERNEL).map(Device);
            match device
                .map_err(Error::from)
                .and_then(|device| registered.client.add(device))
            {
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
    unsafe extern "C" fn find_interface(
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
        let wanted = Wanted {
            port,
            pkey,
            gid: gid.map(Gid::from_raw),
            address,
        };
        // `NetDevice` is transparent, and the caller takes over the reference.
        T::find_interface(&bound.binding, &wanted).map_or(ptr::null_mut(), |found| {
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

/// What both the handles and the removal of a device use.
#[pin_data]
struct Shared {
    #[pin]
    administration: Opaque<sys::ib_sa_client>,
    #[pin]
    questions: Questions,
    #[pin]
    released: Completion,
}

// SAFETY: The core synchronises `administration`.
unsafe impl Send for Shared {}
// SAFETY: As above.
unsafe impl Sync for Shared {}

impl Shared {
    fn new() -> Result<Arc<Self>> {
        let shared = pin_init!(Self {
            // SAFETY: It only initialises the slot.
            administration <- Opaque::ffi_init(|slot| unsafe { sys::ib_sa_register_client(slot) }),
            questions <- Questions::new(),
            released <- Completion::new(),
        });
        Arc::pin_init(shared, GFP_KERNEL)
    }

    /// Waits for the last handle, and then for the subnet administration's callbacks to return.
    fn wait_for_release(&self) {
        self.released.wait();
        self.questions.finish();
        // SAFETY: It is registered, and without a handle no join can start.
        unsafe { sys::ib_sa_unregister_client(self.administration.get()) }
    }
}

/// # Invariants
///
/// The client's `remove` for `raw` does not return while this exists.
struct Handle {
    raw: *mut sys::ib_device,
    shared: Arc<Shared>,
}

// SAFETY: Verbs may be called from any task.
unsafe impl Send for Handle {}
// SAFETY: As above.
unsafe impl Sync for Handle {}

impl Drop for Handle {
    fn drop(&mut self) {
        self.shared.released.complete();
    }
}

/// An RDMA device. Its removal waits for every clone.
#[derive(Clone)]
pub struct Device(Arc<Handle>);

impl Device {
    #[inline]
    pub(super) fn as_raw(&self) -> *mut sys::ib_device {
        self.0.raw
    }

    pub(super) fn administration(&self) -> *mut sys::ib_sa_client {
        self.0.shared.administration.get()
    }

    pub(super) fn questions(&self) -> &Questions {
        &self.0.shared.questions
    }

    /// The device's limits and capabilities.
    pub fn attributes(&self) -> DeviceAttr {
        // SAFETY: They do not change while the device is registered.
        DeviceAttr::from_raw(unsafe { &(*self.as_raw()).attrs })
    }

    /// How many interrupt vectors completion queues can choose from.
    pub fn vectors(&self) -> u32 {
        // SAFETY: It does not change while the device is registered.
        unsafe { (*self.as_raw()).num_comp_vectors }
            .try_into()
            .unwrap_or(0)
            .max(1)
    }

    /// The card, which buffers are mapped for. A provider in software has none.
    pub fn card(&self) -> Option<&kernel::device::Device> {
        // SAFETY: The field is fixed, and the card outlives the device's registration.
        unsafe {
            let card = (*self.as_raw()).dma_device;
            (!card.is_null()).then(|| kernel::device::Device::from_raw(card))
        }
    }

    /// Makes a source of receive buffers that keeps up to `spare` free pages. The device's removal
    /// waits for it.
    pub fn page_pool(&self, spare: u32) -> Result<PagePool> {
        let handle: Arc<Handle> = self.0.clone();
        // SAFETY: A provider unregisters the device before it lets go of the card, and that waits
        // for the handle.
        unsafe { PagePool::new(self.card().ok_or(ENODEV)?, handle, spare) }
    }

    /// Runs `action` with the device's network namespace, unless that is being destroyed.
    pub fn in_namespace<R>(&self, action: impl FnOnce(&Namespace) -> Result<R>) -> Result<R> {
        let net = {
            let _rcu = kernel::sync::rcu::read_lock();
            // SAFETY: RCU keeps the namespace's memory while this tries for a reference.
            unsafe { sys::rs_client_get_net(self.as_raw()) }
        };
        if net.is_null() {
            return Err(ENODEV);
        }
        // SAFETY: This holds a reference until `action` has returned.
        unsafe {
            let result = action(Namespace::from_raw(net));
            sys::rs_client_put_net(net);
            result
        }
    }

    /// The firmware's version as text, padded with zeros.
    pub fn firmware(&self) -> [u8; sys::IB_FW_VERSION_NAME_MAX as usize] {
        let mut text = [0; sys::IB_FW_VERSION_NAME_MAX as usize];
        // SAFETY: The buffer has the length that the callee expects.
        unsafe { sys::ib_get_device_fw_str(self.as_raw(), text.as_mut_ptr()) };
        text
    }

    /// The ports whose link layer is InfiniBand.
    pub fn infiniband_ports(&self) -> impl Iterator<Item = Port> + '_ {
        let raw = self.as_raw();
        // SAFETY: The device is registered, and the ports are its own.
        unsafe { sys::rs_client_first_port(raw)..=sys::rs_client_last_port(raw) }
            // SAFETY: As above.
            .filter(move |&port| unsafe {
                sys::rs_client_protocol_ib(raw, port) && !sys::rs_client_is_opa(raw, port)
            })
            .map(|number| Port {
                device: self.clone(),
                number,
            })
    }
}
