// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Keeps processes from taking what management traffic and IP may need, and tells the operator
//! what has run out.

use crate::core::{CmdError, Hca, Resource};
use io::{log::RateLimit, task::Caller};
use kernel::{
    prelude::*,
    sync::{
        atomic::{Atomic, Relaxed},
        Arc,
    },
    types::ScopeGuard,
};

/// The kernel alone may use the last sixteenth of each limit, up to this many.
const MAX_RESERVED: u32 = 1024;

/// For whom an object is made.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Owner {
    Kernel,
    Process,
}

impl Owner {
    pub(super) fn of<T>(user: &Option<T>) -> Self {
        user.as_ref().map_or(Self::Kernel, |_| Self::Process)
    }

    /// How much of `limit` it may not use.
    pub(super) fn reserved(self, limit: u32) -> u32 {
        match self {
            Self::Kernel => 0,
            Self::Process => limit.div_ceil(16).min(MAX_RESERVED),
        }
    }
}

/// Logs that `what` has run out.
pub(super) fn complain(hca: &Hca, what: &str, [used, limit, reserved]: [u32; 3], remedy: &str) {
    dev_warn!(
        hca.pci(),
        "out of {} for {}: {} in use, the limit is {}, with {} kept for the kernel. {}\n",
        what,
        Caller::current(),
        used,
        limit,
        reserved,
        remedy
    );
}

fn name_and_remedy(resource: Resource) -> (&'static str, &'static str) {
    match resource {
        Resource::Qp => ("QPs", "Run fewer ranks, or let them share QPs (XRC or UD)"),
        Resource::Cq => ("CQs", "Run fewer processes, or let QPs share CQs"),
        Resource::Srq => ("SRQs", "Run fewer processes"),
        Resource::Mkey => ("MKeys", "Deregister MRs, or shrink the registration cache"),
        Resource::Pd => ("PDs", "Run fewer processes"),
        Resource::Uar => (
            "UARs",
            "Close contexts, or enlarge the BAR (PF_LOG_BAR_SIZE)",
        ),
    }
}

struct Account {
    /// Creations that are under way.
    promised: Atomic<u32>,
    complaints: RateLimit<1>,
}

pub(super) struct Quota {
    hca: Arc<Hca>,
    accounts: [Account; Resource::COUNT],
}

impl Quota {
    pub(super) fn new(hca: &Arc<Hca>) -> Result<Arc<Self>> {
        let accounts = core::array::from_fn(|_| Account {
            promised: Atomic::new(0),
            complaints: RateLimit::new(),
        });
        Ok(Arc::new(
            Self {
                hca: hca.clone(),
                accounts,
            },
            GFP_KERNEL,
        )?)
    }

    /// Makes one object with `create`, or fails with `ENOMEM` if `owner` may have no more.
    #[inline]
    pub(super) fn create<T>(
        &self,
        resource: Resource,
        owner: Owner,
        create: impl FnOnce() -> Result<T, CmdError>,
    ) -> Result<T> {
        let promised = &self.accounts[resource as usize].promised;
        let ahead = promised.fetch_add(1, Relaxed);
        let _promise = ScopeGuard::new(|| promised.add(u32::MAX, Relaxed));
        self.check(resource, owner, ahead)?;
        create().map_err(|error| self.explain(resource, error))
    }

    /// Tells whether so few are in use that some can be kept for later.
    pub(super) fn has_plenty(&self, resource: Resource) -> bool {
        let (used, limit) = self.hca.usage(resource);
        used < limit / 16
    }

    #[inline(never)]
    fn check(&self, resource: Resource, owner: Owner, promised: u32) -> Result {
        let (used, limit) = self.hca.usage(resource);
        let reserved = owner.reserved(limit);
        if owner == Owner::Process && used.saturating_add(promised) >= limit - reserved {
            self.complain(resource, reserved);
            return Err(ENOMEM);
        }
        Ok(())
    }

    #[cold]
    #[inline(never)]
    fn explain(&self, resource: Resource, error: CmdError) -> Error {
        if error.is_exhaustion() {
            self.complain(resource, 0);
        }
        error.into()
    }

    fn complain(&self, resource: Resource, reserved: u32) {
        if self.accounts[resource as usize].complaints.allows() {
            let ((what, remedy), (used, limit)) =
                (name_and_remedy(resource), self.hca.usage(resource));
            complain(&self.hca, what, [used, limit, reserved], remedy);
        }
    }
}
