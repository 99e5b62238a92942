// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! What the card tells the core about itself.

use super::{counters, cq, dm, ipoib, mad, mr, pd, qp, roce, srq, uapi, ucontext, IbDev};
use crate::{core::hw, wq};
use connectx::{
    ifc::{AtomicCaps, GeneralCaps},
    mad::Mad,
    wq::from_log_cap,
    Layout,
};
use core::fmt::Write;
use kernel::{fmt, prelude::*};
use rdma::{
    provider::{
        Advice, CounterSet, DeviceOps, FrmrPools, GidAttr, Identity, LinkLayer, MadOutcome,
        MadRequest, PortImmutable, Sge, SysfsFile,
    },
    uverbs::{ioctl::Definition, Udata},
    DeviceAttr, DeviceCaps, Gid, KernelCaps, PortAttr, PortState, SigGuardCaps, SigProtCaps,
    TmCaps,
};

impl IbDev {
    /// Whether the card has both atomic operations on 8 bytes, and replies in the host's order.
    fn has_atomics(&self) -> bool {
        const COMPARE_SWAP_AND_FETCH_ADD: u16 = 0b11;
        const EIGHT_BYTES: u16 = 1 << 3;
        let caps = &self.hca.caps.atomic;
        caps.get(AtomicCaps::ATOMIC_OPERATIONS) & COMPARE_SWAP_AND_FETCH_ADD
            == COMPARE_SWAP_AND_FETCH_ADD
            && caps.get(AtomicCaps::ATOMIC_SIZE_QP) & EIGHT_BYTES != 0
            && caps.get(AtomicCaps::REQ_ENDIANNESS_MODE) != 0
    }

    fn features(&self) -> (DeviceCaps, KernelCaps) {
        let has = |cap| self.hca.cap(cap);
        let mws = has(GeneralCaps::IMAICL);
        let frwr = mr::max_frwr_entries(&self.hca) > 0;
        let offloads = has(GeneralCaps::IPOIB_BASIC_OFFLOADS);
        let common = DeviceCaps::PORT_ACTIVE_EVENT
            | DeviceCaps::SYS_IMAGE_GUID
            | DeviceCaps::RC_RNR_NAK_GEN
            | DeviceCaps::CHANGE_PHY_PORT
            | DeviceCaps::BAD_PKEY_CNTR.when(has(GeneralCaps::PKV))
            | DeviceCaps::BAD_QKEY_CNTR.when(has(GeneralCaps::QKV))
            | DeviceCaps::AUTO_PATH_MIG.when(has(GeneralCaps::APM))
            | DeviceCaps::XRC.when(has(GeneralCaps::XRC))
            | (DeviceCaps::MEM_WINDOW | DeviceCaps::MEM_WINDOW_TYPE_2B).when(mws)
            | DeviceCaps::MEM_MGT_EXTENSIONS.when(frwr)
            | DeviceCaps::UD_IP_CSUM.when(offloads)
            | DeviceCaps::PCI_WRITE_END_PADDING.when(has(GeneralCaps::END_PAD));
        let kernel = KernelCaps::SG_GAPS_REG.when(mws && frwr)
            | KernelCaps::BLOCK_MULTICAST_LOOPBACK.when(has(GeneralCaps::BLOCK_LB_MC))
            | KernelCaps::VIRTUAL_FUNCTION.when(crate::core::is_vf(self.hca.pci()))
            | KernelCaps::INTEGRITY_HANDOVER.when(mr::max_integrity_entries(&self.hca) > 0)
            | KernelCaps::UD_TSO.when(offloads)
            | KernelCaps::ON_DEMAND_PAGING.when(mr::odp_caps(&self.hca).is_some());
        (common, kernel)
    }

    fn tm_caps(&self) -> TmCaps {
        const MAX_RNDV_HDR_SIZE: u32 = 64;

        let hca = &self.hca;
        if !hca.cap(GeneralCaps::TAG_MATCHING) {
            return TmCaps::default();
        }
        TmCaps {
            max_num_tags: from_log_cap(hca.cap(GeneralCaps::LOG_TAG_MATCHING_LIST_SZ)) - 1,
            max_ops: hca.limits.max_qp_sz,
            max_sge: 1,
            max_rndv_hdr_size: MAX_RNDV_HDR_SIZE * u32::from(hca.cap(GeneralCaps::RNDV_OFFLOAD_RC)),
        }
    }
}

impl DeviceOps for IbDev {
    type Ucontext = ucontext::Ucontext;
    type Pd = pd::Pd;
    type Xrcd = hw::Xrcd;
    type Ah = wq::Ah;
    type Cq = cq::Cq;
    type Qp = qp::Qp;
    type Srq = srq::Srq;
    type Mr = mr::Mr;
    type Mw = mr::Mw;
    type Dm = dm::Dm;
    type CounterSet = hw::QCounter;
    type Ipoib = ipoib::Ipoib;

    const HAS_ROCE_PMA: bool = true;
    const NAME: &'static CStr = c"mlx5_%d";
    const DRIVER_ID: u32 = abi::RDMA_DRIVER_MLX5;
    const UVERBS_ABI_VER: u32 = abi::MLX5_IB_UVERBS_ABI_VERSION;
    const SYSFS_FILES: &'static [SysfsFile<Self>] = &[
        SysfsFile {
            name: c"board_id",
            show: |device, out| out.write_str(device.hca.board_id()),
        },
        SysfsFile {
            name: c"hca_type",
            show: |device, out| write!(out, "MT{}", device.hca.pci().pci().device_id()),
        },
        SysfsFile {
            name: c"hw_rev",
            show: |device, out| write!(out, "{:x}", device.hca.pci().pci().revision_id()),
        },
        SysfsFile {
            name: c"fw_pages",
            show: |device, out| write!(out, "{}", device.hca.fw_pages()),
        },
        SysfsFile {
            name: c"reg_pages",
            show: |device, out| write!(out, "{}", device.mkeys.registered_pages()),
        },
    ];

    fn identity(&self) -> Result<Identity> {
        Ok(Identity {
            node_guid: self.node.guid,
            node_desc: self.node.description,
            phys_port_cnt: self.ports.len().try_into()?,
            num_comp_vectors: self.hca.comp_vectors().try_into()?,
            use_cq_dim: self.hca.cap(GeneralCaps::CQ_MODERATION),
        })
    }

    fn get_link_layer(&self, _port: u32) -> LinkLayer {
        roce::link_layer(&self.hca).unwrap_or(LinkLayer::InfiniBand)
    }

    fn netdev_parent(&self, _port: u32) -> Option<&kernel::device::Device> {
        Some(self.hca.pci().as_ref())
    }

    fn add_gid(&self, entry: &GidAttr) -> Result {
        self.roce.as_ref().ok_or(EOPNOTSUPP)?.set_gid(entry)
    }

    fn del_gid(&self, entry: &GidAttr) -> Result {
        self.add_gid(entry)
    }

    fn driver_def(&self, definition: &mut Definition<Self>) -> Result {
        uapi::declare(self, definition)
    }

    fn frmr_pools(&self) -> Option<&FrmrPools> {
        Some(self.mkeys.frmr_pools())
    }

    fn query_device(&self) -> Result<DeviceAttr> {
        let (limits, version, pci) = (
            &self.hca.limits,
            self.hca.fw_version(),
            self.hca.pci().pci(),
        );
        let most = |log| from_log_cap(self.hca.cap(log));
        let (device_cap_flags, kernel_cap_flags) = self.features();
        let signs = kernel_cap_flags.contains(KernelCaps::INTEGRITY_HANDOVER);
        let (max_qp, max_mr) = (
            most(GeneralCaps::LOG_MAX_QP),
            most(GeneralCaps::LOG_MAX_MKEY),
        );
        let max_qp_rd_atom = most(GeneralCaps::LOG_MAX_RA_REQ_QP);
        let (groups, members) = (
            most(GeneralCaps::LOG_MAX_MCG),
            self.hca.cap(GeneralCaps::MAX_QP_MCG),
        );
        let product = |a: u32, b| a.saturating_mul(b).min(i32::MAX as u32);
        Ok(DeviceAttr {
            fw_ver: (u64::from(version.major) << 32)
                | (u64::from(version.minor) << 16)
                | u64::from(version.subminor),
            sys_image_guid: self.node.sys_image_guid,
            vendor_id: self.node.vendor_id,
            vendor_part_id: pci.device_id().into(),
            hw_ver: pci.revision_id().into(),
            device_cap_flags,
            kernel_cap_flags,
            max_mr_size: u64::MAX,
            page_size_cap: u64::MAX << self.hca.cap(GeneralCaps::LOG_PG_SZ).clamp(12, 31),
            max_qp,
            max_qp_wr: limits.max_send_wr(),
            max_send_sge: limits.max_send_sge(),
            max_sge_rd: limits.max_send_sge(),
            // The core reads a longer list through an MR, which it registers with an FRWR.
            max_sgl_rd: match mr::max_frwr_entries(&self.hca) {
                0 => 0,
                _ => self
                    .hca
                    .cap(GeneralCaps::MAX_SGL_FOR_OPTIMIZED_PERFORMANCE)
                    .into(),
            },
            max_recv_sge: limits.max_recv_sge(),
            max_cq: most(GeneralCaps::LOG_MAX_CQ),
            max_cqe: limits.max_cq_sz - 1,
            max_mr,
            max_mw: if self.hca.cap(GeneralCaps::IMAICL) {
                max_mr
            } else {
                0
            },
            max_pd: most(GeneralCaps::LOG_MAX_PD),
            max_ah: i32::MAX as u32,
            max_qp_rd_atom,
            max_res_rd_atom: product(max_qp_rd_atom, max_qp),
            max_qp_init_rd_atom: most(GeneralCaps::LOG_MAX_RA_RES_QP),
            max_mcast_grp: groups,
            max_mcast_qp_attach: members,
            max_total_mcast_qp_attach: product(groups, members),
            max_srq: most(GeneralCaps::LOG_MAX_SRQ),
            max_srq_wr: limits.max_srq_sz - 1,
            max_srq_sge: limits.max_recv_sge().saturating_sub(1),
            max_fast_reg_page_list_len: mr::max_frwr_entries(&self.hca),
            max_pi_fast_reg_page_list_len: mr::max_integrity_entries(&self.hca),
            sig_prot_cap: (SigProtCaps::TYPE_1 | SigProtCaps::TYPE_2 | SigProtCaps::TYPE_3)
                .when(signs),
            sig_guard_cap: (SigGuardCaps::CRC | SigGuardCaps::CSUM).when(signs),
            max_pkeys: self.node.pkey_tbl_len,
            local_ca_ack_delay: self.hca.cap(GeneralCaps::LOCAL_CA_ACK_DELAY),
            timestamp_mask: u64::MAX >> 1,
            hca_core_clock: self.hca.cap(GeneralCaps::DEVICE_FREQUENCY_KHZ).into(),
            max_dm_size: self.memic.as_ref().map_or(0, |it| it.max_size().into()),
            odp_caps: mr::odp_caps(&self.hca),
            tm_caps: self.tm_caps(),
            atomic_cap: self.has_atomics(),
            cq_caps: match self.hca.cap(GeneralCaps::CQ_MODERATION) {
                true => (hw::Cq::MAX_MODERATION_COUNT, hw::Cq::MAX_MODERATION_PERIOD),
                false => (0, 0),
            },
        })
    }

    fn query_device_udata(&self, udata: &Udata<'_>) -> Result {
        let when = |cap, bits| if self.hca.cap(cap) { bits } else { 0 };
        let formats = abi::MLX5_IB_CQE_RES_FORMAT_HASH
            | abi::MLX5_IB_CQE_RES_FORMAT_CSUM
            | when(
                GeneralCaps::MINI_CQE_RESP_STRIDE_INDEX,
                abi::MLX5_IB_CQE_RES_FORMAT_CSUM_STRIDX,
            );
        let most_compressed = self.hca.cap(GeneralCaps::CQE_COMPRESSION_MAX_NUM).into();
        udata.respond(&abi::mlx5_ib_query_device_resp {
            response_length: udata
                .outlen()
                .min(size_of::<abi::mlx5_ib_query_device_resp>())
                as u32,
            cqe_comp_caps: abi::mlx5_ib_cqe_comp_caps {
                max_num: when(GeneralCaps::CQE_COMPRESSION, most_compressed),
                supported_format: when(GeneralCaps::CQE_COMPRESSION, formats),
            },
            flags: when(
                GeneralCaps::CQE_COMPRESSION_128,
                abi::MLX5_IB_QUERY_DEV_RESP_FLAGS_CQE_128B_COMP,
            ) | when(
                GeneralCaps::CQE_128_ALWAYS,
                abi::MLX5_IB_QUERY_DEV_RESP_FLAGS_CQE_128B_PAD,
            ) | abi::MLX5_IB_QUERY_DEV_RESP_FLAGS_SCAT2CQE_DCT,
            ..Default::default()
        })
    }

    fn advise_mr(&self, pd: &pd::Pd, advice: Advice, list: &[Sge]) -> Result {
        self.mkeys.advise(pd, advice, list)
    }

    fn get_dev_fw_str(&self, out: &mut dyn Write) -> fmt::Result {
        out.write_fmt(fmt!("{}", self.hca.fw_version()))
    }

    fn modify_device(&self, text: &[u8; 64]) -> Result {
        self.port(1)?.hw.set_node_desc(text)
    }

    fn get_port_immutable(&self, port: u32) -> Result<PortImmutable> {
        let port = self.port(port)?;
        Ok(PortImmutable {
            gid_tbl_len: port.constants.gid_tbl_len,
            pkey_tbl_len: self.node.pkey_tbl_len,
            grh_required: port.constants.grh_required,
        })
    }

    fn query_port(&self, port: u32) -> Result<PortAttr> {
        let max_msg_sz = 1 << self.hca.cap(GeneralCaps::LOG_MAX_MSG);
        let state = match self.port(port)?.query() {
            // The core passes a port's event on only if it can query the port.
            Err(_) if self.hca.is_dead() => PortAttr {
                state: PortState::Down,
                ..PortAttr::default()
            },
            Ok(state) => self
                .roce
                .as_ref()
                .map_or(state, |roce| roce.complete(state)),
            error => error?,
        };
        Ok(PortAttr {
            max_msg_sz,
            ..state
        })
    }

    fn vfs(&self) -> &impl rdma::provider::VfOps {
        self
    }

    fn modify_port(&self, port: u32, set: u32, clear: u32) -> Result {
        self.port(port)?.change_cap_mask(set, clear)
    }

    fn query_gid(&self, port: u32, index: u16) -> Result<Gid> {
        self.port(port)?.gid(index)
    }

    fn query_pkey(&self, port: u32, index: u16) -> Result<u16> {
        self.port(port)?.pkey(self, index)
    }

    fn process_mad(
        &self,
        request: &MadRequest<'_>,
        reply: &mut [u8; Mad::SIZE],
    ) -> Result<MadOutcome> {
        mad::process(self, request, reply)
    }

    fn hw_stat_names(&self) -> impl Iterator<Item = &'static CStr> {
        counters::available(self).map(|&(name, _)| name)
    }

    fn get_hw_stats(&self, _port: u32, values: &mut [u64]) -> Result {
        self.q_counter
            .as_ref()
            .ok_or(EOPNOTSUPP)?
            .counter_update_stats(self, values)
    }
}
