// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A multicast attachment, on either kind of data path.

use super::pass::Pass;
use crate::{interface::Interface, protocol::wire::Gid, ud::UdAttachment};
use kernel::prelude::*;
use rdma::consumer::{NetdevAttachment, RdmaNetdev};

/// Has the interface receive a multicast group, until it is dropped.
pub(super) enum Attachment {
    Verbs(UdAttachment),
    Enhanced(NetdevAttachment<Interface>),
}

impl Attachment {
    pub(super) fn mlid(&self) -> u16 {
        match self {
            Self::Verbs(attachment) => attachment.mlid(),
            Self::Enhanced(attachment) => attachment.mlid(),
        }
    }

    /// The broadcast group brings its Q_Key. Sleeps, for a firmware command.
    pub(super) fn new(pass: &Pass<'_>, mgid: Gid, mlid: u16, qkey: Option<u32>) -> Result<Self> {
        match &pass.resources.ud {
            Some(ud) => ud.attach_mcast(mgid, mlid).map(Self::Verbs),
            None => (RdmaNetdev::of(pass.device).ok_or(ENODEV)?)
                .attach_mcast(rdma::Gid(mgid), mlid, qkey)
                .map(Self::Enhanced),
        }
    }
}
