// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! What the core asks of a device with on-demand paging: prefetching, and counts for `rdma`.

use super::{device::driver, mr::MrObject, object::status, pd::PdObject, DeviceOps, Mr, Sge};
use crate::umem::FaultMode;
use kernel::{error::to_result, prelude::*};

/// What a process wants done about some of its paged memory.
#[derive(Clone, Copy)]
pub struct Advice {
    /// How to fetch the pages.
    pub mode: FaultMode,
    /// Whether the verb must wait until that is done.
    pub flush: bool,
}

/// The history of a paged MR, for `rdma statistic mr` and `rdma resource`.
#[derive(Clone, Copy, Default)]
pub struct OdpStats {
    /// Whether it covers a whole address space.
    pub is_implicit: bool,
    /// The pages that faults have mapped.
    pub faults: u64,
    /// The faults.
    pub faults_handled: u64,
    /// The pages that were taken away again.
    pub invalidations: u64,
    /// The updates that took them.
    pub invalidations_handled: u64,
    /// The pages that were prefetched.
    pub prefetch: u64,
}

pub(crate) fn add_operations<D: DeviceOps>(ops: &mut sys::ib_device_ops) {
    ops.advise_mr = Some(advise_mr::<D>);
    ops.fill_stat_mr_entry = Some(fill_stat_mr_entry::<D>);
    ops.fill_res_mr_entry = Some(fill_res_mr_entry::<D>);
}

unsafe extern "C" fn advise_mr<D: DeviceOps>(
    pd: *mut sys::ib_pd,
    advice: sys::ib_uverbs_advise_mr_advice,
    flags: u32,
    list: *mut sys::ib_sge,
    count: u32,
    _attrs: *mut sys::uverbs_attr_bundle,
) -> c_int {
    let mode = match advice {
        sys::ib_uverbs_advise_mr_advice_IB_UVERBS_ADVISE_MR_ADVICE_PREFETCH => FaultMode::Read,
        sys::ib_uverbs_advise_mr_advice_IB_UVERBS_ADVISE_MR_ADVICE_PREFETCH_WRITE => {
            FaultMode::Write
        }
        sys::ib_uverbs_advise_mr_advice_IB_UVERBS_ADVISE_MR_ADVICE_PREFETCH_NO_FAULT => {
            FaultMode::Snapshot
        }
        _ => return EOPNOTSUPP.to_errno(),
    };
    let flush = flags & sys::ib_uverbs_advise_mr_flag_IB_UVERBS_ADVISE_MR_FLAG_FLUSH != 0;
    // SAFETY: The callback contract. The list has `count` entries.
    let (device, pd, list): (_, _, &[Sge]) = unsafe {
        (
            driver::<D>((*pd).device),
            PdObject::<D>::get(pd),
            super::wr::sg_list(list, count as c_int),
        )
    };
    status(|| device.advise_mr(pd, Advice { mode, flush }, list))
}

/// Has `fill` write the contents of a nested attribute, if the MR is paged.
///
/// # Safety
///
/// These must be the arguments of a running `fill_*_mr_entry`.
unsafe fn nest<D: DeviceOps>(
    message: *mut sys::sk_buff,
    mr: *mut sys::ib_mr,
    attribute: sys::rdma_nldev_attr,
    fill: impl FnOnce(OdpStats) -> Result,
) -> c_int {
    // SAFETY: By the requirement. The core holds the MR against its destruction.
    unsafe {
        let Some(stats) = MrObject::<D>::get(mr).mr.odp_stats() else {
            return 0;
        };
        let start = sys::rs_nla_nest_start(message, attribute as c_int);
        if start.is_null() {
            return EMSGSIZE.to_errno();
        }
        if fill(stats).is_err() {
            sys::rs_nla_nest_cancel(message, start);
            return EMSGSIZE.to_errno();
        }
        sys::rs_nla_nest_end(message, start);
    }
    0
}

unsafe extern "C" fn fill_stat_mr_entry<D: DeviceOps>(
    message: *mut sys::sk_buff,
    mr: *mut sys::ib_mr,
) -> c_int {
    let fill = |stats: OdpStats| {
        let counters = [
            (c"page_faults", stats.faults),
            (c"page_faults_handled", stats.faults_handled),
            (c"page_invalidations", stats.invalidations),
            (c"page_invalidations_handled", stats.invalidations_handled),
            (c"page_prefetch", stats.prefetch),
        ];
        counters.into_iter().try_for_each(|(name, value)| {
            // SAFETY: The callback contract.
            to_result(unsafe {
                sys::rdma_nl_stat_hwcounter_entry(message, name.as_char_ptr(), value)
            })
        })
    };
    // SAFETY: The callback contract.
    unsafe {
        nest::<D>(
            message,
            mr,
            sys::rdma_nldev_attr_RDMA_NLDEV_ATTR_STAT_HWCOUNTERS,
            fill,
        )
    }
}

unsafe extern "C" fn fill_res_mr_entry<D: DeviceOps>(
    message: *mut sys::sk_buff,
    mr: *mut sys::ib_mr,
) -> c_int {
    let fill = |stats: OdpStats| {
        let kind = if stats.is_implicit {
            c"implicit"
        } else {
            c"explicit"
        };
        // SAFETY: The callback contract.
        to_result(unsafe {
            sys::rdma_nl_put_driver_string(message, c"odp".as_char_ptr(), kind.as_char_ptr())
        })
    };
    // SAFETY: The callback contract.
    unsafe {
        nest::<D>(
            message,
            mr,
            sys::rdma_nldev_attr_RDMA_NLDEV_ATTR_DRIVER,
            fill,
        )
    }
}
