// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The memory of a queue, as a command describes it to the card.

use super::{user_db::UserRecord, User};
use crate::{
    core::{CommandError, Hca, LOG_PAGE_SIZE},
    wq::QueueMemory,
};
use connectx::Command;
use kernel::{prelude::*, sync::Arc};
use rdma::{umem::Umem, Access};

/// Queue contexts count page sizes from this one.
const LOG_BASE_PAGE: u8 = 12;
const BASE_PAGE: u64 = 1 << LOG_BASE_PAGE;
/// A context gives the ring's offset in 64ths of a page.
const OFFSET_STEP: u64 = BASE_PAGE / 64;

/// The page sizes that a key or a queue can have: 4 KiB to 2 GiB.
pub(super) const PAGE_SIZES: usize = 0xffff_f000;

/// How a ring lies in its pages, in a context's terms.
#[derive(Clone, Copy, Default)]
pub(super) struct Paging {
    pub(super) log_page_size: u8,
    pub(super) page_offset: u8,
}

/// A ring in a process's memory.
pub(super) struct UserRing {
    memory: Umem,
    pub(super) paging: Paging,
}

impl UserRing {
    pub(super) fn pin(user: &User<'_>, address: u64, bytes: usize, access: Access) -> Result<Self> {
        let offset = address % BASE_PAGE;
        if offset % OFFSET_STEP != 0 {
            return Err(EINVAL);
        }
        let sizes = if offset == 0 {
            PAGE_SIZES
        } else {
            BASE_PAGE as usize
        };
        let mut memory = user.umem_get(address, bytes as u64, access)?;
        let log_page_size = memory
            .find_best_page_shift(sizes, offset)?
            .saturating_sub(LOG_BASE_PAGE);
        Ok(Self {
            memory,
            paging: Paging {
                log_page_size,
                page_offset: (offset / OFFSET_STEP) as u8,
            },
        })
    }

    /// Runs `command`, followed by the addresses of the pages.
    pub(super) fn exec<C: Command>(
        &self,
        hca: &Hca,
        command: &C,
    ) -> Result<C::Reply, CommandError> {
        let pages = self.memory.dma_blocks();
        hca.exec_with_list(command, pages.len(), pages)
    }
}

/// A queue's ring and doorbell record.
pub(super) enum Backing {
    /// An XRC target has neither.
    None,
    Kernel(Arc<QueueMemory>),
    /// A QP with neither sends nor receives of its own has no ring.
    User(Option<UserRing>, UserRecord),
}

impl Backing {
    pub(super) fn paging(&self) -> Paging {
        match self {
            Self::Kernel(_) => Paging {
                log_page_size: LOG_PAGE_SIZE,
                page_offset: 0,
            },
            Self::User(Some(ring), _) => ring.paging,
            _ => Paging::default(),
        }
    }

    pub(super) fn record_address(&self) -> u64 {
        match self {
            Self::None => 0,
            Self::Kernel(memory) => memory.record.address(),
            Self::User(_, record) => record.address(),
        }
    }

    /// Runs `command`, followed by the addresses of the ring's pages.
    pub(super) fn exec<C: Command>(
        &self,
        hca: &Hca,
        command: &C,
    ) -> Result<C::Reply, CommandError> {
        match self {
            Self::Kernel(memory) => {
                let pages = memory.buffer.addresses();
                hca.exec_with_list(command, pages.len(), pages)
            }
            Self::User(Some(ring), _) => ring.exec(hca, command),
            _ => hca.exec(command),
        }
    }
}
