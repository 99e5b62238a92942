// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Membership of multicast groups.

use super::{path::Answer, Port};
use crate::{AhAttr, Gid, GlobalRoute, Mtu};
use io::work::Work;
use kernel::{
    error::{from_err_ptr, to_result},
    prelude::*,
    sync::Arc,
};

/// How a port takes part in a group.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum JoinState {
    /// It sends and receives, and keeps the group in being.
    Full = 1,
    /// It only sends.
    SendOnly = 4,
    /// It only sends, and keeps the group in being. Old subnet managers lack this.
    SendOnlyFull = 8,
}

/// What a group is created with.
#[derive(Clone, Copy, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct GroupAttr {
    pub qkey: u32,
    pub mtu: Mtu,
    pub rate: u8,
    pub sl: u8,
    pub traffic_class: u8,
    pub flow_label: u32,
    pub hop_limit: u8,
}

/// A group that the port has joined.
#[derive(Clone, Copy, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct GroupRecord {
    pub gid: Gid,
    pub lid: u16,
    pub attributes: GroupAttr,
}

impl GroupRecord {
    fn from_raw(raw: &sys::ib_sa_mcmember_rec) -> Result<Self> {
        let attributes = GroupAttr {
            qkey: u32::from_be(raw.qkey),
            mtu: Mtu::from_raw(raw.mtu.into()).ok_or(EPROTO)?,
            rate: raw.rate,
            sl: raw.sl,
            traffic_class: raw.traffic_class,
            flow_label: u32::from_be(raw.flow_label),
            hop_limit: raw.hop_limit,
        };
        Ok(Self {
            gid: Gid::from_raw(&raw.mgid),
            lid: u16::from_be(raw.mlid),
            attributes,
        })
    }

    /// How `port` sends to the group from the GID at `sgid_index`.
    pub fn route(&self, port: &Port, sgid_index: u8) -> AhAttr {
        let GroupAttr {
            rate,
            sl,
            traffic_class,
            flow_label,
            hop_limit,
            ..
        } = self.attributes;
        AhAttr {
            port: port.number,
            dlid: self.lid,
            sl,
            static_rate: rate,
            grh: Some(GlobalRoute {
                dgid: self.gid,
                flow_label,
                sgid_index,
                hop_limit,
                traffic_class,
            }),
            ..AhAttr::default()
        }
    }
}

/// A join. Dropping it leaves the group, without waiting for the subnet administrator.
///
/// # Invariants
///
/// `raw` is a member that this value owns, whose context is `answer`.
pub struct Membership {
    raw: *mut sys::ib_sa_multicast,
    answer: Arc<Answer<GroupRecord>>,
    _port: Port,
}

// SAFETY: The core locks its members.
unsafe impl Send for Membership {}

impl Membership {
    /// Has the port's GID `member` join `group`, and schedules `work` at each change of status.
    /// With `create`, a missing group is made, and one with other attributes refuses the join.
    pub fn join(
        port: &Port,
        member: Gid,
        group: Gid,
        pkey: u16,
        state: JoinState,
        create: Option<&GroupAttr>,
        work: &Work,
    ) -> Result<Self> {
        let answer = Answer::new(work, GFP_KERNEL)?;
        let mut mask = sys::RS_GROUP_MEMBER;
        let mut record = sys::ib_sa_mcmember_rec {
            mgid: group.to_raw(),
            port_gid: member.to_raw(),
            pkey: pkey.to_be(),
            join_state: state as u8,
            ..Default::default()
        };
        if let Some(create) = create {
            let exactly = sys::ib_sa_selector_IB_SA_EQ as u8;
            mask |= sys::RS_GROUP_CREATE;
            record.qkey = create.qkey.to_be();
            (record.mtu_selector, record.mtu) = (exactly, create.mtu as u8);
            (record.rate_selector, record.rate) = (exactly, create.rate);
            (record.sl, record.traffic_class) = (create.sl, create.traffic_class);
            (record.flow_label, record.hop_limit) = (create.flow_label.to_be(), create.hop_limit);
        }
        // SAFETY: The port exists, and the context is kept until the member has been freed.
        let raw = from_err_ptr(unsafe {
            sys::ib_sa_join_multicast(
                port.device.administration(),
                port.device.as_raw(),
                port.number,
                &mut record,
                mask.to_be(),
                sys::GFP_KERNEL,
                Some(Self::changed),
                answer.as_context(),
            )
        })?;
        Ok(Self {
            raw,
            answer,
            _port: port.clone(),
        })
    }

    /// # Safety
    ///
    /// Only the core may call this, for a member that `join` made.
    unsafe extern "C" fn changed(status: c_int, raw: *mut sys::ib_sa_multicast) -> c_int {
        // SAFETY: The caller's promise.
        let (answer, record) =
            unsafe { (&*(*raw).context.cast::<Answer<GroupRecord>>(), &(*raw).rec) };
        answer.set(to_result(status).and_then(|()| GroupRecord::from_raw(record)));
        // Anything else would have the core free the member.
        0
    }

    /// The outcome, if it is in. It turns into `ENETRESET` when the subnet forgets the member.
    pub fn status(&self) -> Option<Result<GroupRecord>> {
        self.answer.get()
    }

    /// Tells whether anything on this node has `port` in `group`.
    pub fn exists(port: &Port, group: Gid) -> bool {
        let mut record = sys::ib_sa_mcmember_rec::default();
        // SAFETY: The port exists.
        let status = unsafe {
            sys::ib_sa_get_mcmember_rec(
                port.device.as_raw(),
                port.number,
                &mut group.to_raw(),
                &mut record,
            )
        };
        status == 0 && record.join_state & JoinState::Full as u8 != 0
    }
}

impl Drop for Membership {
    fn drop(&mut self) {
        // SAFETY: It is ours. The callee waits for a running callback.
        unsafe { sys::ib_sa_free_multicast(self.raw) }
    }
}
