// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! How many objects exist of each type that can run out.

use connectx::{ifc::GeneralCaps, wq::from_log_cap, Layout};
use kernel::{
    page::PAGE_SHIFT,
    sync::atomic::{Atomic, Relaxed},
};

#[derive(Clone, Copy)]
pub(crate) enum Resource {
    Qp,
    Cq,
    Srq,
    Mkey,
    Pd,
    Uar,
}

impl Resource {
    pub(crate) const COUNT: usize = Self::Uar as usize + 1;

    pub(super) fn limit(self, caps: &GeneralCaps) -> u32 {
        from_log_cap(match self {
            Self::Qp => caps.get(GeneralCaps::LOG_MAX_QP),
            Self::Cq => caps.get(GeneralCaps::LOG_MAX_CQ),
            Self::Srq => caps.get(GeneralCaps::LOG_MAX_SRQ),
            Self::Mkey => caps.get(GeneralCaps::LOG_MAX_MKEY),
            Self::Pd => caps.get(GeneralCaps::LOG_MAX_PD),
            // That one counts MiB.
            Self::Uar => caps.get(GeneralCaps::UAR_SZ) + 20 - PAGE_SHIFT as u8,
        })
    }
}

pub(super) struct Usage([Atomic<u32>; Resource::COUNT]);

impl Usage {
    pub(super) fn new() -> Self {
        Self(core::array::from_fn(|_| Atomic::new(0)))
    }

    pub(super) fn add(&self, resource: Option<Resource>, change: i32) {
        if let Some(resource) = resource {
            self.0[resource as usize].add(change as u32, Relaxed);
        }
    }

    pub(super) fn get(&self, resource: Resource) -> u32 {
        self.0[resource as usize].load(Relaxed)
    }
}
