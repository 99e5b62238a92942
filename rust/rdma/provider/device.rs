// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Devices and their ports.

use super::{
    events::EventGuard,
    object::{status, Object},
    Advice, Ah, CounterSet, Cq, Dm, FrmrPools, GidAttr, Mr, Mw, Pd, Qp, Sge, Srq, SysfsFile, Xrcd,
};
use crate::{
    uverbs::{ioctl::Definition, Ucontext, Udata},
    DeviceAttr, Gid, PortAttr, PortState,
};
use core::fmt::Write;
use kernel::{error::to_result, fmt, prelude::*, str::NullTerminatedFormatter};

/// The size of a MAD.
const MAD_SIZE: usize = 256;

/// An RDMA adapter. Ports count from 1, and the core has checked the number.
pub trait DeviceOps: Sized + Send + Sync + 'static {
    /// A ucontext.
    type Ucontext: Ucontext<Self>;
    /// A PD.
    type Pd: Pd<Self>;
    /// An XRCD.
    type Xrcd: Xrcd<Self>;
    /// An AH of a ULP.
    type Ah: Ah<Self>;
    /// A CQ.
    type Cq: Cq<Self>;
    /// A QP.
    type Qp: Qp<Self>;
    /// An SRQ.
    type Srq: Srq<Self>;
    /// An MR.
    type Mr: Mr<Self>;
    /// An MW.
    type Mw: Mw<Self>;
    /// Device memory.
    type Dm: Dm<Self>;
    /// Counters to which QPs can be bound.
    type CounterSet: CounterSet<Self>;

    /// The queues of an IPoIB interface.
    #[cfg(rdma_netdev)]
    type Ipoib: super::IpoibNetdev<Self>;

    /// Whether [`Self::process_mad`] answers for the counters of a RoCE port too.
    const HAS_ROCE_PMA: bool = false;
    /// The device's name, with `%d` for its number at the end.
    const NAME: &'static CStr;
    /// The `enum rdma_driver_id` by which rdma-core picks its provider.
    const DRIVER_ID: u32;
    /// The version of the interface to that provider.
    const UVERBS_ABI_VER: u32;

    /// Read-only files in the device's sysfs folder.
    const SYSFS_FILES: &'static [SysfsFile<Self>] = &[];

    /// Describes the device, once, before it is registered.
    fn identity(&self) -> Result<Identity>;

    /// Tells what a port is attached to, once, before the device is registered.
    fn get_link_layer(&self, _port: u32) -> LinkLayer {
        LinkLayer::InfiniBand
    }

    /// Declares the driver's own ioctl objects and methods, once, before the device is registered.
    fn driver_def(&self, _definition: &mut Definition<Self>) -> Result {
        Ok(())
    }

    /// Offers the device's FRMR pools, once, before it is registered.
    fn frmr_pools(&self) -> Option<&FrmrPools> {
        None
    }

    /// The operations on its virtual functions.
    #[cfg(rdma_netdev)]
    fn vfs(&self) -> &impl super::VfOps;

    /// Reports the device's limits.
    fn query_device(&self) -> Result<DeviceAttr>;

    /// Adds what the driver has to tell its library to a process's [`Self::query_device`].
    fn query_device_udata(&self, _udata: &Udata<'_>) -> Result {
        Ok(())
    }

    /// Prefetches paged memory, which `list` names by the L_Keys of MRs in `pd`.
    fn advise_mr(&self, _pd: &Self::Pd, _advice: Advice, _list: &[Sge]) -> Result {
        Err(EOPNOTSUPP)
    }

    /// Writes the firmware's version.
    fn get_dev_fw_str(&self, out: &mut dyn Write) -> fmt::Result;

    /// Changes the node description.
    fn modify_device(&self, _text: &[u8; 64]) -> Result {
        Err(EOPNOTSUPP)
    }

    /// Reports what never changes about a port.
    fn get_port_immutable(&self, port: u32) -> Result<PortImmutable>;

    /// Reports the state of a port.
    fn query_port(&self, port: u32) -> Result<PortAttr>;

    /// Sets and clears bits of an InfiniBand port's capability mask.
    fn modify_port(&self, _port: u32, _set: u32, _clear: u32) -> Result {
        Err(EOPNOTSUPP)
    }

    /// Reads an entry of an InfiniBand port's GID table.
    fn query_gid(&self, _port: u32, _index: u16) -> Result<Gid> {
        Err(EOPNOTSUPP)
    }

    /// The parent of the netdev from whose addresses a RoCE port gets its GIDs.
    fn netdev_parent(&self, _port: u32) -> Option<&kernel::device::Device> {
        None
    }

    /// Says that this netdev has been brought up. The RTNL is held.
    fn netdev_up(&self, _port: u32) {}

    /// Fills an entry of a RoCE port's GID table.
    fn add_gid(&self, _entry: &GidAttr) -> Result {
        Err(EOPNOTSUPP)
    }

    /// Undoes [`Self::add_gid`].
    fn del_gid(&self, _entry: &GidAttr) -> Result {
        Err(EOPNOTSUPP)
    }

    /// Reads an entry of a port's P_Key table.
    fn query_pkey(&self, port: u32, index: u16) -> Result<u16>;

    /// Offers a MAD to the device's SMA and PMA.
    fn process_mad(
        &self,
        _request: &MadRequest<'_>,
        _reply: &mut [u8; MAD_SIZE],
    ) -> Result<MadOutcome> {
        Ok(MadOutcome::Passed)
    }

    /// Names the hardware counters of each port and of each [`CounterSet`].
    fn hw_stat_names(&self) -> impl Iterator<Item = &'static CStr> {
        core::iter::empty()
    }

    /// Reads a port's hardware counters, in the order of their names.
    fn get_hw_stats(&self, _port: u32, _values: &mut [u64]) -> Result {
        Err(EOPNOTSUPP)
    }
}

/// What a port is attached to. On Ethernet, the core makes a GID of each type that the port has.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum LinkLayer {
    /// An SM assigns the addresses.
    InfiniBand,
    /// Ethernet, with InfiniBand's transport directly in its frames.
    RoceV1,
    /// Ethernet, with InfiniBand's transport in UDP.
    RoceV2,
    /// Ethernet, with both versions.
    RoceV1AndV2,
}

impl LinkLayer {
    pub(super) fn is_roce(self) -> bool {
        self != Self::InfiniBand
    }

    fn core_cap_flags(self) -> u32 {
        match self {
            Self::InfiniBand => sys::RDMA_CORE_PORT_IBA_IB,
            Self::RoceV1 => sys::RDMA_CORE_PORT_IBA_ROCE,
            Self::RoceV2 => sys::RDMA_CORE_PORT_IBA_ROCE_UDP_ENCAP,
            Self::RoceV1AndV2 => {
                sys::RDMA_CORE_PORT_IBA_ROCE | sys::RDMA_CORE_PORT_IBA_ROCE_UDP_ENCAP
            }
        }
    }
}

/// What the core needs to know before it registers a device.
pub struct Identity {
    /// The node's GUID.
    pub node_guid: u64,
    /// The node description.
    pub node_desc: [u8; 64],
    /// The number of ports.
    pub phys_port_cnt: u8,
    /// The number of completion vectors among which CQs choose.
    pub num_comp_vectors: u16,
    /// Whether the core should tune [`Cq::modify_cq`] to the load on its own CQs (DIM).
    pub use_cq_dim: bool,
}

/// What never changes about a port.
pub struct PortImmutable {
    /// The size of the GID table.
    pub gid_tbl_len: u16,
    /// The size of the P_Key table.
    pub pkey_tbl_len: u16,
    /// Whether every packet needs a GRH.
    pub grh_required: bool,
}

/// A MAD for a local port.
pub struct MadRequest<'a> {
    /// The port.
    pub port: u32,
    /// The MAD.
    pub mad: &'a [u8; MAD_SIZE],
    /// The SLID, unless the MAD comes from the kernel itself.
    pub slid: Option<u16>,
    /// Whether to skip the check of the M_Key.
    pub ignore_mkey: bool,
    /// Whether to skip the check of the B_Key.
    pub ignore_bkey: bool,
}

/// What a device did with a MAD.
pub enum MadOutcome {
    /// It is for software to deal with.
    Passed,
    /// It needs no answer.
    Consumed,
    /// The reply holds the answer.
    Answered,
}

/// What follows the `ib_device`.
#[pin_data]
pub(crate) struct DeviceData<D> {
    pub(crate) events: EventGuard<sys::ib_device>,
    pub(crate) hw_stats: KVec<sys::rdma_stat_desc>,
    /// That of port 1 comes first.
    pub(crate) link_layers: KVec<LinkLayer>,
    #[pin]
    pub(crate) driver: D,
    pub(crate) parent: io::pci::PciDev,
}

pub(crate) type DeviceObject<D> = Object<sys::ib_device, DeviceData<D>>;

/// # Safety
///
/// `raw` must be a device that is registered for `D`, or being registered, throughout `'a`.
pub(crate) unsafe fn driver<'a, D: DeviceOps>(raw: *mut sys::ib_device) -> &'a D {
    // SAFETY: Such a device holds its value.
    &unsafe { DeviceObject::<D>::get(raw) }.driver
}

/// A port that the device lacks counts as InfiniBand, as in the core.
///
/// # Safety
///
/// As for [`driver`].
pub(super) unsafe fn link_layer<D: DeviceOps>(raw: *mut sys::ib_device, port: u32) -> LinkLayer {
    // SAFETY: Such a device holds its value.
    let all = &unsafe { DeviceObject::<D>::get(raw) }.link_layers;
    let found = all.get(port.wrapping_sub(1) as usize);
    found.copied().unwrap_or(LinkLayer::InfiniBand)
}

pub(crate) fn add_operations<D: DeviceOps>(
    ops: &mut sys::ib_device_ops,
    link_layers: &[LinkLayer],
) {
    ops.enable_driver = Some(enable_driver::<D>);
    ops.query_device = Some(query_device::<D>);
    ops.modify_device = Some(modify_device::<D>);
    ops.get_dev_fw_str = Some(get_dev_fw_str::<D>);
    ops.get_port_immutable = Some(get_port_immutable::<D>);
    ops.query_port = Some(query_port::<D>);
    ops.query_pkey = Some(query_pkey::<D>);
    if link_layers.contains(&LinkLayer::InfiniBand) {
        ops.query_gid = Some(query_gid::<D>);
        #[cfg(rdma_netdev)]
        super::ipoib::add_operations::<D>(ops);
        #[cfg(rdma_netdev)]
        super::vf::add_operations::<D>(ops);
    }
    if link_layers.contains(&LinkLayer::InfiniBand) || D::HAS_ROCE_PMA {
        ops.query_port_speed = Some(query_port_speed::<D>);
        ops.modify_port = Some(modify_port::<D>);
        ops.process_mad = Some(process_mad::<D>);
    }
}

unsafe extern "C" fn enable_driver<D: DeviceOps>(raw: *mut sys::ib_device) -> c_int {
    // SAFETY: The callback contract. The core has set up its caches, and the registration cuts
    // the link before it unregisters.
    unsafe { DeviceObject::<D>::get(raw).events.connect(raw) };
    0
}

unsafe extern "C" fn query_device<D: DeviceOps>(
    raw: *mut sys::ib_device,
    attr: *mut sys::ib_device_attr,
    udata: *mut sys::ib_udata,
) -> c_int {
    // SAFETY: The callback contract. The core has zeroed `attr`.
    let (device, attr) = unsafe { (driver::<D>(raw), &mut *attr) };
    status(|| {
        device.query_device()?.fill(attr);
        // SAFETY: The callback contract. The kernel's own query has no udata.
        let udata = (!udata.is_null()).then(|| unsafe { Udata::from_raw(udata) });
        udata.map_or(Ok(()), |udata| device.query_device_udata(&udata))
    })
}

unsafe extern "C" fn modify_device<D: DeviceOps>(
    raw: *mut sys::ib_device,
    mask: c_int,
    change: *mut sys::ib_device_modify,
) -> c_int {
    // SAFETY: The callback contract.
    let (device, text) = unsafe { (driver::<D>(raw), &(*change).node_desc) };
    status(|| {
        if mask as u32 != sys::ib_device_modify_flags_IB_DEVICE_MODIFY_NODE_DESC {
            return Err(EOPNOTSUPP);
        }
        device.modify_device(text)?;
        // SAFETY: The driver keeps this copy, which the core only prints, with a bound.
        unsafe { (&raw mut (*raw).node_desc).write_volatile(*text) };
        Ok(())
    })
}

unsafe extern "C" fn get_dev_fw_str<D: DeviceOps>(raw: *mut sys::ib_device, out: *mut c_char) {
    let mut text = [0; sys::IB_FW_VERSION_NAME_MAX as usize];
    if let Some(mut formatter) = NullTerminatedFormatter::new(&mut text) {
        // A version that is too long is cut short.
        // SAFETY: The callback contract.
        let _ = unsafe { driver::<D>(raw) }.get_dev_fw_str(&mut formatter);
    }
    if let Some(last) = text.last_mut() {
        *last = 0;
    }
    // SAFETY: The core's buffer has this size.
    unsafe { out.copy_from_nonoverlapping(text.as_ptr(), text.len()) };
}

unsafe extern "C" fn get_port_immutable<D: DeviceOps>(
    raw: *mut sys::ib_device,
    port: u32,
    out: *mut sys::ib_port_immutable,
) -> c_int {
    // SAFETY: The callback contract.
    let (device, out) = unsafe { (driver::<D>(raw), &mut *out) };
    status(|| {
        let immutable = device.get_port_immutable(port)?;
        let grh = if immutable.grh_required {
            sys::RDMA_CORE_CAP_IB_GRH_REQUIRED
        } else {
            0
        };
        // SAFETY: The callback contract.
        let link = unsafe { link_layer::<D>(raw, port) }.core_cap_flags();
        *out = sys::ib_port_immutable {
            pkey_tbl_len: immutable.pkey_tbl_len.into(),
            gid_tbl_len: immutable.gid_tbl_len.into(),
            core_cap_flags: link | grh,
            max_mad_size: MAD_SIZE as u32,
        };
        Ok(())
    })
}

unsafe extern "C" fn query_port<D: DeviceOps>(
    raw: *mut sys::ib_device,
    port: u32,
    attr: *mut sys::ib_port_attr,
) -> c_int {
    // SAFETY: The callback contract. The core has zeroed `attr`.
    let (device, attr, immutable) = unsafe {
        (
            driver::<D>(raw),
            &mut *attr,
            &*sys::ib_port_immutable_read(raw, port),
        )
    };
    status(|| {
        device.query_port(port)?.fill(attr);
        // SAFETY: The callback contract.
        attr.set_ip_gids(unsafe { link_layer::<D>(raw, port) }.is_roce().into());
        // The core sizes its tables once and indexes them by these ever after.
        attr.gid_tbl_len = immutable.gid_tbl_len;
        attr.pkey_tbl_len = immutable.pkey_tbl_len as u16;
        Ok(())
    })
}

impl PortAttr {
    /// What the link carries, in Mbit/s.
    pub fn rate(&self) -> Result<u32> {
        let (mut attr, mut info) = (Default::default(), sys::ib_port_speed_info::default());
        self.fill(&mut attr);
        if self.state != PortState::Down {
            // SAFETY: The call reads `attr` and writes `info`.
            to_result(unsafe { sys::ib_port_attr_to_speed_info(&mut attr, &mut info) })?;
        }
        Ok(u32::try_from(info.rate)? * 100)
    }
}

unsafe extern "C" fn query_port_speed<D: DeviceOps>(
    raw: *mut sys::ib_device,
    port: u32,
    speed: *mut u64,
) -> c_int {
    // SAFETY: The callback contract.
    let device = unsafe { driver::<D>(raw) };
    status(|| {
        let rate = device.query_port(port)?.rate()? / 100;
        // SAFETY: The callback contract.
        unsafe { speed.write(rate.into()) };
        Ok(())
    })
}

unsafe extern "C" fn modify_port<D: DeviceOps>(
    raw: *mut sys::ib_device,
    port: u32,
    mask: c_int,
    change: *mut sys::ib_port_modify,
) -> c_int {
    // SAFETY: The callback contract.
    let (device, set, clear) = unsafe {
        (
            driver::<D>(raw),
            (*change).set_port_cap_mask,
            (*change).clr_port_cap_mask,
        )
    };
    // SAFETY: The callback contract.
    let is_roce = unsafe { link_layer::<D>(raw, port) }.is_roce();
    status(|| match mask {
        // The CM announces itself on every port, though on Ethernet no SM reads the mask.
        0 if is_roce && (set | clear) & !sys::ib_port_capability_mask_bits_IB_PORT_CM_SUP == 0 => {
            Ok(())
        }
        0 if !is_roce => device.modify_port(port, set, clear),
        _ => Err(EOPNOTSUPP),
    })
}

unsafe extern "C" fn query_gid<D: DeviceOps>(
    raw: *mut sys::ib_device,
    port: u32,
    index: c_int,
    out: *mut sys::ib_gid,
) -> c_int {
    // SAFETY: The callback contract.
    let device = unsafe { driver::<D>(raw) };
    status(|| {
        let gid = device.query_gid(port, index.try_into()?)?;
        // SAFETY: The callback contract.
        unsafe { out.write(gid.to_raw()) };
        Ok(())
    })
}

unsafe extern "C" fn query_pkey<D: DeviceOps>(
    raw: *mut sys::ib_device,
    port: u32,
    index: u16,
    out: *mut u16,
) -> c_int {
    // SAFETY: The callback contract.
    status(|| unsafe {
        driver::<D>(raw)
            .query_pkey(port, index)
            .map(|pkey| out.write(pkey))
    })
}

#[allow(clippy::too_many_arguments)]
unsafe extern "C" fn process_mad<D: DeviceOps>(
    raw: *mut sys::ib_device,
    flags: c_int,
    port: u32,
    wc: *const sys::ib_wc,
    _grh: *const sys::ib_grh,
    mad: *const sys::ib_mad,
    out: *mut sys::ib_mad,
    _out_size: *mut usize,
    _out_pkey_index: *mut u16,
) -> c_int {
    // SAFETY: The callback contract. Both MADs have the size that the port declared, and are
    // separate allocations that the core has initialised.
    let (device, slid, mad, reply) = unsafe {
        let slid = (!wc.is_null()).then(|| (*wc).slid as u16);
        (driver::<D>(raw), slid, &*mad.cast(), &mut *out.cast())
    };
    let ignores = |key: u32| slid.is_none() || flags as u32 & key != 0;
    let request = MadRequest {
        port,
        mad,
        slid,
        ignore_mkey: ignores(sys::ib_process_mad_flags_IB_MAD_IGNORE_MKEY),
        ignore_bkey: ignores(sys::ib_process_mad_flags_IB_MAD_IGNORE_BKEY),
    };
    let detail = match device.process_mad(&request, reply) {
        Ok(MadOutcome::Passed) => 0,
        Ok(MadOutcome::Consumed) => sys::ib_mad_result_IB_MAD_RESULT_CONSUMED,
        Ok(MadOutcome::Answered) => sys::ib_mad_result_IB_MAD_RESULT_REPLY,
        Err(_) => return sys::ib_mad_result_IB_MAD_RESULT_FAILURE as c_int,
    };
    (sys::ib_mad_result_IB_MAD_RESULT_SUCCESS | detail) as c_int
}
