// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Ucontexts: what a process holds while it has the card open.

use super::{
    devx::{self, DevxContext},
    mmap,
    uar::UserUars,
    user_db::UserDbPages,
    IbDev,
};
use crate::{
    core::{hw::NO_USER_INDEX, log_uars_per_page},
    wq,
};
use abi::{mlx5_ib_alloc_ucontext_req_v2, mlx5_ib_alloc_ucontext_resp};
use connectx::{ifc::GeneralCaps, wq::from_log_cap};
use core::mem::offset_of;
use io::warn_limited;
use kernel::{
    page::{PAGE_SHIFT, PAGE_SIZE},
    prelude::*,
};
use rdma::uverbs::{
    self,
    ioctl::{Attr, AttrSpec, Attrs, Out},
    MmapRequest, Udata,
};

/// A larger page would show the command queue's registers along with the clock.
const OFFERS_CORE_CLOCK: bool = PAGE_SIZE == 4096;

const QUERY_RESP: Attr<Out<mlx5_ib_alloc_ucontext_resp>> =
    Attr::output(abi::MLX5_IB_ATTR_QUERY_CONTEXT_RESP_UCTX);

pub(crate) struct Ucontext {
    cqe_version: u8,
    pub(super) has_blueflame: bool,
    pub(super) uars: UserUars,
    pub(super) db_pages: UserDbPages,
    /// Present if the library has asked for DEVX.
    pub(super) devx: Option<DevxContext>,
}

impl Ucontext {
    /// Checks the user index by which the library wants to find a queue from its CQEs.
    pub(super) fn user_index(&self, uidx: u32) -> Result<u32> {
        match self.cqe_version {
            0 => Ok(NO_USER_INDEX),
            _ => (uidx < NO_USER_INDEX).then_some(uidx).ok_or(EINVAL),
        }
    }

    fn response(&self, device: &IbDev, outlen: usize) -> mlx5_ib_alloc_ucontext_resp {
        let (limits, dump_fill) = (&device.hca.limits, device.hca.special_mkeys.dump_fill);
        let when = |condition, bit| if condition { bit } else { 0 };
        let bf_reg_size = from_log_cap(device.hca.cap(GeneralCaps::LOG_BF_REG_SIZE));
        let log_per_page = log_uars_per_page(&device.hca.caps.general);
        mlx5_ib_alloc_ucontext_resp {
            qp_tab_size: from_log_cap(device.hca.cap(GeneralCaps::LOG_MAX_QP)),
            bf_reg_size: if self.has_blueflame { bf_reg_size } else { 0 },
            // With no BlueFlame registers from the start, the library allocates UARs on demand.
            tot_bfregs: 0,
            cache_line_size: io::CACHE_LINE as u32,
            max_sq_desc_sz: limits.max_wqe_sz_sq as u16,
            max_rq_desc_sz: limits.max_wqe_sz_rq as u16,
            max_send_wqebb: limits.max_qp_sz,
            max_recv_wr: limits.max_qp_sz,
            max_srq_recv_wr: limits.max_srq_sz,
            num_ports: device.ports.len() as u16,
            comp_mask: when(
                OFFERS_CORE_CLOCK,
                abi::MLX5_IB_ALLOC_UCONTEXT_RESP_MASK_CORE_CLOCK_OFFSET,
            ) | when(
                dump_fill.is_some(),
                abi::MLX5_IB_ALLOC_UCONTEXT_RESP_MASK_DUMP_FILL_MKEY,
            ) | when(
                device.hca.cap(GeneralCaps::DRAIN_SIGERR),
                abi::MLX5_IB_ALLOC_UCONTEXT_RESP_MASK_SQD2RTS,
            ),
            dump_fill_mkey: dump_fill.unwrap_or(0),
            cmds_supp_uhw: (abi::MLX5_USER_CMDS_SUPP_UHW_QUERY_DEVICE
                | when(
                    device.roce.is_some(),
                    abi::MLX5_USER_CMDS_SUPP_UHW_CREATE_AH,
                )) as u8,
            clock_info_versions: u8::from(device.clock.is_some()) << abi::MLX5_IB_CLOCK_INFO_V1,
            response_length: outlen.min(size_of::<mlx5_ib_alloc_ucontext_resp>()) as u32,
            cqe_version: self.cqe_version,
            log_uar_size: PAGE_SHIFT as u32 - log_per_page,
            num_uars_per_page: 1 << log_per_page,
            ..Default::default()
        }
    }
}

/// The first call makes the test. If that cannot be done, the next call tries again.
fn offers_blueflame(device: &IbDev) -> bool {
    let hca = &device.hca;
    if !hca.cap(GeneralCaps::BF) || hca.cap(GeneralCaps::LOG_MAX_SQ) == 0 {
        return false;
    }
    let verdict = &mut *device.combines_writes.lock();
    if verdict.is_none() {
        *verdict = wq::combines_writes(hca).ok();
        if *verdict == Some(false) {
            dev_info!(
                hca.pci(),
                "write combining does not work here, so BlueFlame is off\n"
            );
        }
    }
    *verdict == Some(true)
}

impl uverbs::Ucontext<IbDev> for Ucontext {
    const QUERY_ATTRS: &'static [AttrSpec] = &[QUERY_RESP.spec()];

    fn alloc_ucontext(device: &IbDev, udata: &Udata<'_>) -> Result<Self> {
        let request: mlx5_ib_alloc_ucontext_req_v2 =
            udata.read(offset_of!(mlx5_ib_alloc_ucontext_req_v2, flags))?;
        // The library asks for DEVX first, and tries again without it.
        let wants_devx = request.flags == abi::MLX5_IB_ALLOC_UCTX_DEVX;
        if (request.flags != 0 && !(wants_devx && devx::is_offered(device)))
            || request.comp_mask != 0
            || (request.reserved0, request.reserved1, request.reserved2) != (0, 0, 0)
        {
            return Err(EOPNOTSUPP);
        }
        // A new library also asks like an old one, once its first try has failed.
        if request.lib_caps & u64::from(abi::MLX5_LIB_CAP_DYN_UAR) == 0 {
            warn_limited!(
                device.hca.pci(),
                "a process needs rdma-core 29 or later, or has just failed to open the device\n"
            );
            return Err(EOPNOTSUPP);
        }
        let ucontext = Self {
            cqe_version: request
                .max_cqe_version
                .min(device.hca.cap(GeneralCaps::CQE_VERSION))
                .min(1),
            has_blueflame: offers_blueflame(device),
            uars: UserUars::new()?,
            db_pages: UserDbPages::new()?,
            devx: wants_devx.then(|| DevxContext::new(device)).transpose()?,
        };
        udata.respond(&ucontext.response(device, udata.outlen()))?;
        Ok(ucontext)
    }

    fn query_ucontext(&self, device: &IbDev, attrs: &Attrs<'_, IbDev>) -> Result {
        attrs.output(QUERY_RESP, &self.response(device, usize::MAX))
    }

    fn mmap(&self, device: &IbDev, request: MmapRequest<'_>) -> Result {
        match mmap::decode(request.pgoff()).ok_or(EINVAL)? {
            (abi::MLX5_IB_MMAP_CORE_CLOCK, 0) if OFFERS_CORE_CLOCK => {
                request.map_read_only(&device.hca.clock_page()?)
            }
            (abi::MLX5_IB_MMAP_CLOCK_INFO, abi::MLX5_IB_CLOCK_INFO_V1) => {
                request.map_info(device.clock.as_ref().ok_or(EOPNOTSUPP)?.info_page())
            }
            (command, index) => request.map_entry(mmap::entry(command, index)),
        }
    }
}
