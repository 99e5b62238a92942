// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! How much of the card is in use, and what to say when there is no more.

use super::firmware::Firmware;
use connectx::{
    ifc::{GeneralCaps, Opcode},
    wq::from_log_cap,
    Layout,
};
use io::{log::RateLimit, task::Caller};
use kernel::{
    fmt,
    page::PAGE_SHIFT,
    prelude::*,
    sync::atomic::{Atomic, Relaxed},
};

/// A kind of object that can run out.
#[derive(Clone, Copy)]
pub(crate) enum Kind {
    Qp,
    Cq,
    Srq,
    Key,
    Pd,
    Uar,
}

/// The name and the remedy of each [`Kind`].
const TEXTS: [(&str, &str); 6] = [
    ("QPs", "Run fewer ranks, or let them share QPs (XRC or UD)"),
    ("CQs", "Run fewer processes, or let QPs share CQs"),
    ("SRQs", "Run fewer processes"),
    (
        "memory keys",
        "Deregister regions, or shrink the registration cache",
    ),
    ("protection domains", "Run fewer processes"),
    (
        "UAR space",
        "Close contexts, or enlarge the BAR (PF_LOG_BAR_SIZE)",
    ),
];

/// The kernel alone may use the last sixteenth of each kind, up to this many.
const MOST_RESERVED: u32 = 1024;

impl Kind {
    /// The kind that a command makes one of (1), or destroys one of (-1).
    fn changed_by(opcode: u16) -> Option<(Self, i32)> {
        use Opcode::*;
        Some(match Opcode::from_code(opcode)? {
            CreateQp => (Self::Qp, 1),
            DestroyQp => (Self::Qp, -1),
            CreateCq => (Self::Cq, 1),
            DestroyCq => (Self::Cq, -1),
            CreateRmp | CreateXrcSrq => (Self::Srq, 1),
            DestroyRmp | DestroyXrcSrq => (Self::Srq, -1),
            CreateMkey => (Self::Key, 1),
            DestroyMkey => (Self::Key, -1),
            AllocPd => (Self::Pd, 1),
            DeallocPd => (Self::Pd, -1),
            AllocUar => (Self::Uar, 1),
            DeallocUar => (Self::Uar, -1),
            _ => return None,
        })
    }
}

struct Account {
    used: Atomic<u32>,
    /// Creations for processes that are under way.
    promised: Atomic<u32>,
    limit: Atomic<u32>,
    complaints: RateLimit<1>,
}

pub(super) struct Usage([Account; TEXTS.len()]);

impl Usage {
    pub(super) fn new() -> Self {
        Self(core::array::from_fn(|_| Account {
            used: Atomic::new(0),
            promised: Atomic::new(0),
            limit: Atomic::new(0),
            complaints: RateLimit::new(),
        }))
    }

    pub(super) fn set_limits(&self, caps: &GeneralCaps) {
        let log_limits = [
            caps.get(GeneralCaps::LOG_MAX_QP),
            caps.get(GeneralCaps::LOG_MAX_CQ),
            caps.get(GeneralCaps::LOG_MAX_SRQ),
            caps.get(GeneralCaps::LOG_MAX_MKEY),
            caps.get(GeneralCaps::LOG_MAX_PD),
            // That one counts MiB.
            caps.get(GeneralCaps::UAR_SZ) + 20 - PAGE_SHIFT as u8,
        ];
        for (account, log_limit) in self.0.iter().zip(log_limits) {
            account.limit.store(from_log_cap(log_limit), Relaxed);
        }
    }

    /// Notes that a command has succeeded.
    pub(super) fn count(&self, opcode: u16) {
        if let Some((kind, change)) = Kind::changed_by(opcode) {
            self.0[kind as usize].used.add(change as u32, Relaxed);
        }
    }
}

/// Holds a place for an object while it is being made.
#[must_use = "keep it until the object exists"]
pub(crate) struct Room<'a>(&'a Account);

impl Drop for Room<'_> {
    fn drop(&mut self) {
        self.0.promised.fetch_sub(1, Relaxed);
    }
}

impl Firmware {
    /// Fails with `ENOMEM` where a process would take what management traffic and IP may need.
    pub(crate) fn room_for_user(&self, kind: Kind) -> Result<Room<'_>> {
        let account = &self.usage.0[kind as usize];
        let (promised, room) = (account.promised.fetch_add(1, Relaxed), Room(account));
        let limit = account.limit.load(Relaxed);
        let reserved = (limit / 16).min(MOST_RESERVED);
        if account.used.load(Relaxed).saturating_add(promised) >= limit - reserved {
            self.complain(kind, reserved);
            return Err(ENOMEM);
        }
        Ok(room)
    }

    /// Tells whether so few are in use that some can be kept for later.
    pub(crate) fn has_plenty(&self, kind: Kind) -> bool {
        let account = &self.usage.0[kind as usize];
        account.used.load(Relaxed) < account.limit.load(Relaxed) / 16
    }

    /// Says which limit the firmware has met, if `opcode` makes an object of a known kind.
    pub(super) fn explain_refusal(&self, opcode: u16) -> bool {
        let kind = Kind::changed_by(opcode).filter(|&(_, change)| change > 0);
        kind.inspect(|&(kind, _)| self.complain(kind, 0)).is_some()
    }

    fn complain(&self, kind: Kind, reserved: u32) {
        let (account, (name, remedy)) = (&self.usage.0[kind as usize], TEXTS[kind as usize]);
        if account.complaints.allows() {
            dev_warn!(
                self.device(),
                "out of {} for {}: {} in use, the limit is {}, with {} kept for the kernel. {}\n",
                name,
                Caller::current(),
                account.used.load(Relaxed),
                account.limit.load(Relaxed),
                reserved,
                remedy
            );
        }
    }

    pub(crate) fn show_usage(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (account, (name, _)) in self.usage.0.iter().zip(TEXTS) {
            let (used, limit) = (account.used.load(Relaxed), account.limit.load(Relaxed));
            writeln!(out, "{name}: {used} of {limit}")?;
        }
        writeln!(out, "firmware pages: {}", self.lent_pages())?;
        writeln!(out, "held until a reset: {}", self.quarantine.len())
    }
}
