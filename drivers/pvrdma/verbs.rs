// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The device as one of the RDMA core's, and its port.
//!
//! Processes post, poll and arm without the kernel. The kernel's only QP is QP1.

#![allow(refining_impl_trait, reason = "a `Result<Self>` is an initialiser too")]

mod cq;
mod gsi;
mod mr;
mod qp;
mod srq;
mod ucontext;

use crate::device::{
    formats::{BindGid, Command, PortInfo, UnbindGid},
    Interrupts, ObjectType, PvrdmaDev,
};
use core::fmt::Write;
use io::{pci::Function, table::Table};
use kernel::{
    fmt,
    page::PAGE_SIZE,
    pci::{self, Vendor},
    prelude::*,
    sync::{aref::ARef, Arc},
};
use rdma::{
    provider::{self, GidAttr, Identity, LinkLayer, PortEvents, PortImmutable, Unsupported},
    umem::Umem,
    uverbs, Access, DeviceAttr, DeviceCaps, Gid, Mtu, PortAttr, PortState,
};

/// The process on whose behalf a verb runs.
type User<'a> = uverbs::User<'a, Provider>;

pub(crate) struct Provider {
    _interrupts: Interrupts,
    pub(crate) device: Arc<PvrdmaDev>,
    /// The vmxnet3 whose addresses are the port's GIDs.
    sibling: ARef<pci::Device>,
    /// The indices of those that ucontexts have.
    uars: Arc<Table<()>>,
}

impl Provider {
    pub(crate) fn start(function: &Function<'_>, events: PortEvents) -> Result<Self> {
        const VMXNET3: (Vendor, u16) = (Vendor::VMWARE, 0x07b0);

        let sibling = function
            .sibling(0)
            .filter(|pci| (pci.vendor_id(), pci.device_id()) == VMXNET3);
        let Some(sibling) = sibling else {
            dev_err!(function, "needs a vmxnet3 as function 0 of its slot\n");
            return Err(ENODEV);
        };
        let uars = Arc::pin_init(Table::new(), GFP_KERNEL)?;
        let (device, _interrupts) = PvrdmaDev::start(function, events)?;
        Ok(Self {
            _interrupts,
            device,
            sibling,
            uars,
        })
    }

    fn port_info(&self, port: u32) -> Result<PortInfo> {
        self.device.exec(Command::QueryPort, &[port as u8])
    }
}

/// Pins the first `needed` bytes of a buffer of `size`, for a ring.
fn pin_ring(user: &User<'_>, address: u64, size: u32, needed: usize) -> Result<Umem> {
    if address % PAGE_SIZE as u64 != 0 || (size as usize) < needed {
        return Err(EINVAL);
    }
    let mut umem = user.umem_get(address, needed as u64, Access::LOCAL_WRITE)?;
    umem.find_best_page_shift(PAGE_SIZE, address)?;
    Ok(umem)
}

/// The device's form of access flags.
fn access_bits(access: Access) -> u32 {
    let flags = [
        Access::LOCAL_WRITE,
        Access::REMOTE_WRITE,
        Access::REMOTE_READ,
        Access::REMOTE_ATOMIC,
    ];
    (0..)
        .zip(flags)
        .map(|(bit, flag)| u32::from(access.contains(flag)) << bit)
        .sum()
}

impl provider::DeviceOps for Provider {
    type Ucontext = ucontext::Ucontext;
    type Pd = ucontext::Pd;
    type Xrcd = Unsupported;
    type Ah = gsi::Ah;
    type Cq = cq::Cq;
    type Qp = qp::Qp;
    type Srq = srq::Srq;
    type Mr = mr::Mr;
    type Mw = Unsupported;
    type Dm = Unsupported;
    type CounterSet = Unsupported;

    const NAME: &'static CStr = c"vmw_pvrdma%d";

    const DRIVER_ID: u32 = abi::RDMA_DRIVER_VMW_PVRDMA;
    const UVERBS_ABI_VER: u32 = abi::PVRDMA_UVERBS_ABI_VERSION;

    fn identity(&self) -> Result<Identity> {
        Ok(Identity {
            node_guid: u64::from_be_bytes(self.device.caps.node_guid),
            node_desc: [0; 64],
            phys_port_cnt: 1,
            num_comp_vectors: 1,
            use_cq_dim: false,
        })
    }

    fn get_link_layer(&self, _port: u32) -> LinkLayer {
        LinkLayer::RoceV1
    }

    fn query_device(&self) -> Result<DeviceAttr> {
        let (device, caps, pci) = (&self.device, &self.device.caps, self.device.pci.pci());
        Ok(DeviceAttr {
            fw_ver: caps.firmware,
            vendor_id: pci.vendor_id().as_raw().into(),
            vendor_part_id: pci.device_id().into(),
            hw_ver: caps.revision,
            sys_image_guid: u64::from_be_bytes(caps.system_guid),
            device_cap_flags: DeviceCaps::PORT_ACTIVE_EVENT | DeviceCaps::RC_RNR_NAK_GEN,
            max_mr_size: caps.max_mr_size,
            page_size_cap: PAGE_SIZE as u64,
            max_pd: device.limit(ObjectType::Pd),
            max_mr: device.limit(ObjectType::Mr),
            max_cq: device.limit(ObjectType::Cq),
            max_qp: device.limit(ObjectType::Qp),
            max_srq: device.limit(ObjectType::Srq),
            // The device keeps nothing for an AH.
            max_ah: i32::MAX as u32,
            max_cqe: caps.max_cqe,
            max_qp_wr: caps.max_qp_wr,
            max_send_sge: caps.max_sge,
            max_recv_sge: caps.max_sge,
            max_srq_wr: caps.max_srq_wr,
            max_srq_sge: caps.max_srq_sge,
            max_qp_rd_atom: caps.max_qp_rd_atom,
            max_qp_init_rd_atom: caps.max_qp_init_rd_atom,
            max_pkeys: caps.max_pkeys,
            local_ca_ack_delay: caps.ack_delay,
            ..Default::default()
        })
    }

    fn get_dev_fw_str(&self, out: &mut dyn Write) -> fmt::Result {
        let [major, minor, patch] =
            [32, 16, 0].map(|shift| (self.device.caps.firmware >> shift) as u16);
        out.write_fmt(fmt!("{major}.{minor}.{patch}"))
    }

    fn get_port_immutable(&self, port: u32) -> Result<PortImmutable> {
        let port = self.port_info(port)?;
        // An address vector names its SGID in one byte.
        Ok(PortImmutable {
            gid_tbl_len: port.gids.min(256) as u16,
            pkey_tbl_len: port.pkeys,
            grh_required: true,
        })
    }

    fn query_port(&self, port: u32) -> Result<PortAttr> {
        const CM_SUPPORTED: u32 = 1 << 16;

        let port = self.port_info(port)?;
        Ok(PortAttr {
            state: PortState::from_raw(port.state).unwrap_or_default(),
            phys_state: port.physical_state,
            max_mtu: Mtu::from_raw(port.max_mtu).ok_or(EIO)?,
            active_mtu: Mtu::from_raw(port.active_mtu).ok_or(EIO)?,
            port_cap_flags: port.flags | CM_SUPPORTED,
            max_msg_sz: self
                .device
                .quirks
                .max_message(&self.device.caps, port.max_message),
            bad_pkey_cntr: port.bad_pkeys,
            qkey_viol_cntr: port.bad_qkeys,
            max_vl_num: 1,
            active_width: port.width,
            active_speed: port.speed.into(),
            ..Default::default()
        })
    }

    fn query_pkey(&self, port: u32, index: u16) -> Result<u16> {
        if index >= self.device.caps.max_pkeys {
            return Err(EINVAL);
        }
        self.device
            .exec(Command::QueryPkey, &[port as u8, index.try_into()?])
    }

    fn netdev_parent(&self, _port: u32) -> Option<&kernel::device::Device> {
        Some((*self.sibling).as_ref())
    }

    fn netdev_up(&self, _port: u32) {
        // A failure has been logged, and shows in the port's state.
        let _ = self.device.resume();
    }

    fn add_gid(
        &self,
        &GidAttr {
            index,
            gid: Gid(gid),
            ..
        }: &GidAttr,
    ) -> Result {
        const NO_VLAN: u32 = 0xfff;
        const ROCE_V1: u8 = 1;

        let (mtu, index) = (Mtu::Bytes1024.bytes(), index.into());
        let binding = BindGid {
            mtu,
            vlan: NO_VLAN,
            index,
            gid,
            gid_type: ROCE_V1,
            reserved: [0; 3],
        };
        self.device.post(Command::BindGid, &binding)
    }

    fn del_gid(
        &self,
        &GidAttr {
            index,
            gid: Gid(gid),
            ..
        }: &GidAttr,
    ) -> Result {
        self.device.post(
            Command::UnbindGid,
            &UnbindGid {
                index: index.into(),
                gid,
            },
        )
    }
}
