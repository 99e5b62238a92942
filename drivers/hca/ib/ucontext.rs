// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A process's use of the card.

use super::{
    mr::cache::SpareKeys,
    uapi::{self, OpenReply, OpenRequest},
    uar::DoorbellPages,
    user_db::UserRecords,
    Provider,
};
use connectx::{ifc::GeneralCaps, wq::from_log_cap};
use core::mem::offset_of;
use io::warn_limited;
use kernel::{
    page::{PAGE_SHIFT, PAGE_SIZE},
    prelude::*,
    sync::Arc,
};
use rdma::uverbs::{self, ioctl, MmapRequest, Udata};

/// What the card writes in completions of a queue that has no index of its user's.
pub(super) const NO_USER_INDEX: u32 = 0xff_ffff;

/// A larger page would show the command queue's registers along with the clock.
const OFFERS_CLOCK: bool = PAGE_SIZE == 4096;

const QUERY_REPLY: ioctl::Attribute = ioctl::Attribute::Output {
    id: ioctl::DRIVER,
    least: size_of::<OpenReply>() as u16,
};

pub(crate) struct Context {
    cqe_version: u8,
    pub(super) has_blueflame: bool,
    pub(super) doorbell_pages: DoorbellPages,
    pub(super) records: UserRecords,
    pub(super) spare_keys: Arc<SpareKeys>,
}

impl Context {
    /// Checks the index by which the library wants to find a queue from its completions.
    pub(super) fn user_index(&self, requested: u32) -> Result<u32> {
        match self.cqe_version {
            0 => Ok(NO_USER_INDEX),
            _ => (requested < NO_USER_INDEX)
                .then_some(requested)
                .ok_or(EINVAL),
        }
    }

    fn describe(&self, device: &Provider, room: usize) -> OpenReply {
        let limits = &device.limits;
        let blueflame_size = from_log_cap(device.cap(GeneralCaps::LOG_BF_REG_SIZE));
        OpenReply {
            qp_table_size: from_log_cap(device.cap(GeneralCaps::LOG_MAX_QP)),
            blueflame_size: if self.has_blueflame {
                blueflame_size
            } else {
                0
            },
            cache_line_size: io::CACHE_LINE as u32,
            max_send_entry: limits.max_wqe_sz_sq as u16,
            max_receive_entry: limits.max_wqe_sz_rq as u16,
            max_send_blocks: limits.max_qp_sz,
            max_receives: limits.max_qp_sz,
            max_shared_receives: limits.max_srq_sz,
            ports: device.ports.len() as u16,
            extensions: if OFFERS_CLOCK {
                OpenReply::HAS_CLOCK
            } else {
                0
            },
            length: room.min(size_of::<OpenReply>()) as u32,
            cqe_version: self.cqe_version,
            log_doorbell_page_size: PAGE_SHIFT as u32,
            doorbell_pages_per_page: 1,
            ..OpenReply::default()
        }
    }
}

impl uverbs::Ucontext<Provider> for Context {
    const QUERY_REPLY: Option<ioctl::Attribute> = Some(QUERY_REPLY);

    fn alloc_ucontext(device: &Provider, data: &Udata<'_>) -> Result<Self> {
        let request: OpenRequest = data.read(offset_of!(OpenRequest, flags))?;
        uapi::check_reserved(&request.reserved)?;
        // The library asks for DEVX first, and tries again without it.
        if request.flags != 0 || request.extensions != 0 {
            return Err(EOPNOTSUPP);
        }
        // A new library also asks like an old one, once its first try has failed.
        if request.library_caps & OpenRequest::DYNAMIC_DOORBELL_PAGES == 0 {
            warn_limited!(
                device.hca.device(),
                "a process needs rdma-core 29 or later, or has just failed to open the device\n"
            );
            return Err(EOPNOTSUPP);
        }
        let context = Self {
            cqe_version: request
                .max_cqe_version
                .min(device.cap(GeneralCaps::CQE_VERSION))
                .min(1),
            has_blueflame: device.offers_blueflame(),
            doorbell_pages: DoorbellPages::new()?,
            spare_keys: SpareKeys::new(&device.hca)?,
            records: UserRecords::new()?,
        };
        data.respond(&context.describe(device, data.outlen()))?;
        Ok(context)
    }

    fn query_ucontext(&self, device: &Provider, call: &ioctl::Call<'_>) -> Result {
        call.output(QUERY_REPLY, &self.describe(device, size_of::<OpenReply>()))
    }

    fn mmap(&self, device: &Provider, request: MmapRequest<'_>) -> Result {
        if !OFFERS_CLOCK || request.pgoff() != uapi::CLOCK_PAGE {
            return Err(EINVAL);
        }
        request.map_read_only(&device.hca.clock_page()?)
    }
}
