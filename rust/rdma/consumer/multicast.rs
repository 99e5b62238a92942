// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Joining multicast groups through the SA.

use super::{sa_response::SaResponse, Port};
use crate::{AhAttr, Gid, GlobalRoute, Mtu};
use io::work::Work;
use kernel::{
    error::{from_err_ptr, to_result},
    prelude::*,
    sync::Arc,
};

/// The JoinState of an MCMemberRecord: how a port takes part in a group.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum JoinState {
    /// It sends and receives, and keeps the group in being.
    FullMember = 1,
    /// It only sends.
    SendOnlyNonMember = 4,
    /// It only sends, and keeps the group in being. Old SMs lack this.
    SendOnlyFullMember = 8,
}

/// The components of an MCMemberRecord that a group is created with.
#[derive(Clone, Copy, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct McastAttr {
    pub qkey: u32,
    pub mtu: Mtu,
    pub rate: u8,
    pub sl: u8,
    pub traffic_class: u8,
    pub flow_label: u32,
    pub hop_limit: u8,
}

/// The SA's response to a join.
#[derive(Clone, Copy, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct MCMemberRecord {
    pub mgid: Gid,
    pub mlid: u16,
    pub attributes: McastAttr,
}

impl MCMemberRecord {
    fn from_raw(raw: &sys::ib_sa_mcmember_rec) -> Result<Self> {
        let attributes = McastAttr {
            qkey: u32::from_be(raw.qkey),
            mtu: Mtu::from_raw(raw.mtu.into()).ok_or(EPROTO)?,
            rate: raw.rate,
            sl: raw.sl,
            traffic_class: raw.traffic_class,
            flow_label: u32::from_be(raw.flow_label),
            hop_limit: raw.hop_limit,
        };
        Ok(Self {
            mgid: Gid::from_raw(&raw.mgid),
            mlid: u16::from_be(raw.mlid),
            attributes,
        })
    }

    /// The attributes of an AH for `port` to send to the group from the GID at `sgid_index`.
    pub fn ah_attr(&self, port: &Port, sgid_index: u8) -> AhAttr {
        let McastAttr {
            rate,
            sl,
            traffic_class,
            flow_label,
            hop_limit,
            ..
        } = self.attributes;
        AhAttr {
            port: port.number,
            dlid: self.mlid,
            sl,
            static_rate: rate,
            grh: Some(GlobalRoute {
                dgid: self.mgid,
                flow_label,
                sgid_index,
                hop_limit,
                traffic_class,
            }),
            ..AhAttr::default()
        }
    }
}

/// A join. Dropping it leaves the group, without waiting for the SA.
///
/// # Invariants
///
/// `raw` is a member that this value owns, whose context is `response`.
pub struct SaMulticast {
    raw: *mut sys::ib_sa_multicast,
    response: Arc<SaResponse<MCMemberRecord>>,
    _port: Port,
}

// SAFETY: The core locks its members.
unsafe impl Send for SaMulticast {}

impl SaMulticast {
    /// Has `port_gid` join `mgid`, and schedules `work` at each change of status.
    /// With `create`, a missing group is made, and one with other attributes refuses the join.
    pub fn join(
        port: &Port,
        port_gid: Gid,
        mgid: Gid,
        pkey: u16,
        state: JoinState,
        create: Option<&McastAttr>,
        work: &Work,
    ) -> Result<Self> {
        let response = SaResponse::new(work, GFP_KERNEL)?;
        let mut mask = sys::RS_GROUP_MEMBER;
        let mut record = sys::ib_sa_mcmember_rec {
            mgid: mgid.to_raw(),
            port_gid: port_gid.to_raw(),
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
                port.device.sa_client(),
                port.device.as_raw(),
                port.number,
                &mut record,
                mask.to_be(),
                sys::GFP_KERNEL,
                Some(Self::callback),
                response.as_context(),
            )
        })?;
        Ok(Self {
            raw,
            response,
            _port: port.clone(),
        })
    }

    /// # Safety
    ///
    /// Only the core may call this, for a member that `join` made.
    unsafe extern "C" fn callback(status: c_int, raw: *mut sys::ib_sa_multicast) -> c_int {
        // SAFETY: The caller's promise.
        let (response, record) = unsafe {
            (
                &*(*raw).context.cast::<SaResponse<MCMemberRecord>>(),
                &(*raw).rec,
            )
        };
        response.set(to_result(status).and_then(|()| MCMemberRecord::from_raw(record)));
        // Anything else would have the core free the member.
        0
    }

    /// The outcome, if it is in. It turns into `ENETRESET` when the subnet forgets the member.
    pub fn status(&self) -> Option<Result<MCMemberRecord>> {
        self.response.get()
    }

    /// Tells whether anything on this node has made `port` a full member of `mgid`.
    pub fn is_full_member(port: &Port, mgid: Gid) -> bool {
        let mut record = sys::ib_sa_mcmember_rec::default();
        // SAFETY: The port exists.
        let status = unsafe {
            sys::ib_sa_get_mcmember_rec(
                port.device.as_raw(),
                port.number,
                &mut mgid.to_raw(),
                &mut record,
            )
        };
        status == 0 && record.join_state & JoinState::FullMember as u8 != 0
    }
}

impl Drop for SaMulticast {
    fn drop(&mut self) {
        // SAFETY: It is ours. The callee waits for a running callback.
        unsafe { sys::ib_sa_free_multicast(self.raw) }
    }
}
