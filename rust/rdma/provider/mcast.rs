// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The multicast groups of a QP.
//!
//! The core counts attachments, and refuses to destroy a QP until each has been undone with
//! success. So the driver sees only the first and the last of a group, and cannot fail that.

use crate::Gid;
use kernel::{
    prelude::*,
    sync::{new_mutex, Mutex},
};

/// Lists a group once for each attachment. A process can attach to one under several LIDs.
pub(crate) struct McastGroups(Pin<KBox<Mutex<KVec<Gid>>>>);

impl McastGroups {
    pub(crate) fn new() -> Result<Self> {
        KBox::pin_init(new_mutex!(KVec::new()), GFP_KERNEL).map(Self)
    }

    pub(crate) fn add(&self, group: Gid, attach: impl FnOnce() -> Result) -> Result {
        let mut groups = self.0.lock();
        groups.reserve(1, GFP_KERNEL)?;
        if !groups.contains(&group) {
            attach()?;
        }
        Ok(groups.push_within_capacity(group)?)
    }

    pub(crate) fn remove(&self, group: Gid, detach: impl FnOnce() -> Result) -> Result {
        let mut groups = self.0.lock();
        let index = groups.iter().position(|&known| known == group);
        groups.remove(index.ok_or(EINVAL)?)?;
        if !groups.contains(&group) {
            let _ = detach();
        }
        Ok(())
    }
}
