// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The M_Key, which guards a port against SMs that do not know it.

use crate::SECOND;

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct ManagementKey {
    pub key: u64,
    /// At 0 anybody may read the M_Key, at 1 anything but the M_Key, and from 2 on nothing.
    pub protection: u8,
    /// The seconds that the M_Key's owner has to show up after a violation, or 0 for no limit.
    pub lease: u16,
    pub violations: u16,
    lease_ends: Option<u64>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Access {
    Full,
    KeyHidden,
    Denied,
}

impl ManagementKey {
    pub(super) fn check(&mut self, offered: u64, is_set: bool, now: u64) -> Access {
        if self.lease_ends.take_if(|end| *end <= now).is_some() {
            self.protection = 0;
        }
        if self.key == 0 || offered == self.key {
            self.lease_ends = None;
            return Access::Full;
        }
        match self.protection {
            0 if !is_set => return Access::Full,
            1 if !is_set => return Access::KeyHidden,
            _ => {}
        }
        self.violations = self.violations.saturating_add(1);
        if self.lease != 0 {
            self.lease_ends
                .get_or_insert(now + u64::from(self.lease) * SECOND);
        }
        Access::Denied
    }
}
