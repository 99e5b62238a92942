// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Registering a device with the core.

use super::{
    ah, counters, cq,
    device::{self, DeviceData, DeviceObject},
    dm,
    events::EventGuard,
    mr, odp, pd, qp,
    roce::{self, NetdevTie},
    srq, sysfs, DeviceOps, FrmrPools, Identity, LinkLayer, PortEvents,
};
use crate::uverbs::{ioctl::Definition, ucontext};
use core::ptr::NonNull;
use io::{module::Hold, pci::BindingHold};
use kernel::{error::to_result, prelude::*, str::CString};

/// A registered device. Dropping it detaches every user, which destroys their objects, and then
/// drops the driver's value.
pub struct Registration<D: DeviceOps> {
    device: IbDevice<D>,
    tie: Option<NetdevTie>,
    /// Netlink uses them for as long as the device is registered.
    _frmr_pools: Option<FrmrPools>,
    /// The core and its clients map memory for the function.
    _bound: BindingHold,
    _module: Hold,
}

/// # Invariants
///
/// `raw` is a device that this value owns. It holds a `DeviceData<D>`, and points into the tables.
struct IbDevice<D: DeviceOps> {
    raw: NonNull<sys::ib_device>,
    files: sysfs::SysfsGroup<D>,
    definition: Option<Definition<D>>,
}

// SAFETY: Any task may unregister a device, and `D` is `Send`.
unsafe impl<D: DeviceOps> Send for Registration<D> {}

impl<D: DeviceOps> Registration<D> {
    /// Registers the device that `create` builds, below the PCI function that does its DMA.
    ///
    /// It gets `name` if that is free, and else one from [`DeviceOps::NAME`]. The core's clients
    /// start to use the device before this returns.
    pub fn new<I: PinInit<D, Error>>(
        module: &'static ThisModule,
        parent: &io::pci::PciDev,
        name: Option<&CStr>,
        create: impl FnOnce(PortEvents) -> I,
    ) -> Result<Self> {
        let (_bound, _module) = (parent.keep_bound()?, Hold::new()?);
        let (device, has_roce) = Self::describe(module, parent, create)?;
        let (raw, data) = (device.raw.as_ptr(), device.data());
        // SAFETY: The device is new, and the registration keeps the result.
        let attach = |pools: &FrmrPools| unsafe { pools.attach(device.raw) };
        let _frmr_pools = data.driver.frmr_pools().map(attach).transpose()?;
        // SAFETY: The device is filled in. On every path the tie is dropped first.
        let tie = || unsafe { NetdevTie::new::<D>(raw) };
        let tie = has_roce.then(tie).transpose()?;
        let name = name.filter(|name| !name.is_empty() && !name.to_bytes().contains(&b'%'));
        // SAFETY: The device is filled in, and each name is a format that takes at most one
        // integer. The core has done nothing with a device that it has not named.
        to_result(unsafe {
            let register =
                |name: &CStr| sys::ib_register_device(raw, name.as_char_ptr(), parent.as_raw());
            match name.map(register) {
                Some(status) if status == 0 || (*raw).name[0] != 0 => status,
                _ => register(D::NAME),
            }
        })
        .inspect_err(|_| {
            // An event may have queued work that would call the driver after it is dropped.
            device.data().events.cut();
            // SAFETY: The queue lives as long as the core's module.
            unsafe { sys::__flush_workqueue(sys::ib_wq) };
        })?;
        Ok(Self {
            device,
            tie,
            _frmr_pools,
            _bound,
            _module,
        })
    }

    /// Builds the device, and tells whether a port has RoCE. Its frame is not to lie under the
    /// core's clients.
    #[inline(never)]
    fn describe<I: PinInit<D, Error>>(
        module: &'static ThisModule,
        parent: &io::pci::PciDev,
        create: impl FnOnce(PortEvents) -> I,
    ) -> Result<(IbDevice<D>, bool)> {
        // SAFETY: The link starts out cut.
        let events = unsafe { EventGuard::new(core::ptr::null_mut()) }?;
        let driver = create(PortEvents(events.0.clone()));
        let mut identity = None;
        let place = &mut identity;
        let mut device = IbDevice::new(try_pin_init!(DeviceData::<D> {
            driver <- driver,
            events,
            hw_stats: counters::describe(&*driver)?,
            link_layers: link_layers(&*driver, place.insert(driver.identity()?))?,
            parent: parent.clone(),
        }))?;
        let identity = identity.ok_or(EINVAL)?;
        let stem = D::NAME.to_bytes().strip_suffix(b"%d").ok_or(EINVAL)?;
        if stem.contains(&b'%') || identity.phys_port_cnt == 0 || identity.num_comp_vectors == 0 {
            return Err(EINVAL);
        }
        let definition = Definition::new(&device.data().driver)?;
        let driver_def = device.definition.insert(definition).as_raw();
        let data = device.data();
        let has_roce = data.link_layers.iter().any(|link| link.is_roce());

        let mut ops = KBox::<sys::ib_device_ops>::new(Default::default(), GFP_KERNEL)?;
        ops.owner = module.as_ptr();
        ops.driver_id = D::DRIVER_ID;
        ops.uverbs_abi_ver = D::UVERBS_ABI_VER;
        ops.device_group = device.files.as_raw();
        device::add_operations::<D>(&mut ops, &data.link_layers);
        ucontext::add_operations::<D>(&mut ops);

        pd::add_operations::<D>(&mut ops);
        ah::add_operations::<D>(&mut ops, has_roce);
        cq::add_operations::<D>(&mut ops);
        qp::add_operations::<D>(&mut ops);
        srq::add_operations::<D>(&mut ops);
        mr::add_operations::<D>(&mut ops);
        super::integrity::add_operations::<D>(&mut ops);
        dm::add_operations::<D>(&mut ops);
        odp::add_operations::<D>(&mut ops);
        if has_roce {
            roce::add_operations::<D>(&mut ops);
        }
        if !data.hw_stats.is_empty() {
            counters::add_operations::<D>(&mut ops);
        }

        let raw = device.raw.as_ptr();
        // SAFETY: Nobody else sees the device yet. The operations are those for `D`.
        unsafe {
            (*raw).node_type = sys::RDMA_NODE_IB_CA as u8;
            (*raw).node_guid = identity.node_guid.to_be();
            (*raw).node_desc = identity.node_desc;
            (*raw).phys_port_cnt = identity.phys_port_cnt.into();
            (*raw).num_comp_vectors = identity.num_comp_vectors.into();
            (*raw).set_use_cq_dim(identity.use_cq_dim.into());
            (*raw).driver_def = driver_def;
            (*generic_device(raw)).parent = parent.as_raw();
            sys::ib_set_device_ops(raw, &*ops);
        }
        Ok((device, has_roce))
    }

    /// The device's present name. The operator can change it.
    pub fn name(&self) -> Result<CString> {
        // SAFETY: The device is alive. A rename that races with this only mixes the two names.
        let bytes = unsafe { (&raw const (*self.device.raw.as_ptr()).name).read_volatile() };
        let name = CStr::from_bytes_until_nul(&bytes).map_err(|_| EINVAL)?;
        Ok(name.try_into()?)
    }

    /// The driver's value.
    pub fn driver(&self) -> &D {
        &self.device.data().driver
    }
}

impl<D: DeviceOps> Drop for Registration<D> {
    fn drop(&mut self) {
        self.tie = None;
        self.device.data().events.cut();
        // SAFETY: `new` registered the device.
        unsafe { sys::ib_unregister_device(self.device.raw.as_ptr()) };
    }
}

fn link_layers<D: DeviceOps>(driver: &D, identity: &Identity) -> Result<KVec<LinkLayer>> {
    let mut all = KVec::new();
    for port in 1..=identity.phys_port_cnt {
        all.push(driver.get_link_layer(port.into()), GFP_KERNEL)?;
    }
    Ok(all)
}

/// The `struct device` inside an `ib_device`.
pub(crate) fn generic_device(raw: *mut sys::ib_device) -> *mut sys::device {
    raw.wrapping_byte_add(sys::IB_DEVICE_DEV_OFFSET).cast()
}

impl<D: DeviceOps> IbDevice<D> {
    fn new(data: impl PinInit<DeviceData<D>, Error>) -> Result<Self> {
        let files = sysfs::SysfsGroup::new()?;
        // SAFETY: The size covers an `ib_device`, and the initial namespace lives for ever.
        let raw = unsafe {
            sys::_ib_alloc_device(DeviceObject::<D>::SIZE, (&raw mut sys::init_net).cast())
        };
        let raw = NonNull::new(raw).ok_or(ENOMEM)?;
        // SAFETY: The allocation has the size, and is ours alone. `drop` drops the value first.
        unsafe {
            DeviceObject::<D>::init(raw.as_ptr(), data)
                .inspect_err(|_| sys::ib_dealloc_device(raw.as_ptr()))
        }?;
        Ok(Self {
            raw,
            files,
            definition: None,
        })
    }

    fn data(&self) -> &DeviceData<D> {
        // SAFETY: By the invariant.
        unsafe { DeviceObject::<D>::get(self.raw.as_ptr()) }
    }
}

impl<D: DeviceOps> Drop for IbDevice<D> {
    fn drop(&mut self) {
        // SAFETY: The device is not registered, so the core calls no operation any more.
        unsafe {
            DeviceObject::<D>::destroy(self.raw.as_ptr());
            sys::ib_dealloc_device(self.raw.as_ptr());
        }
    }
}
