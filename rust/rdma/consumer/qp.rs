// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Queue pairs (QPs), and their multicast attachments.
//!
//! Lock order: `transitions`, then either ring.

use super::{
    events::PendingEvents,
    recv::{RecvRing, RecvTarget},
    send::SendRing,
    Cq, Events, Pd, QpKey, RecvQueue, SendQueue, Srq,
};
use crate::{Gid, QpAttr, QpCaps, QpCreateFlags, QpState, QpType};
use core::ptr;
use io::{new_bh_lock, sync::BhLock, work::Work};
use kernel::{
    error::{from_err_ptr, to_result},
    prelude::*,
    rbtree::{RBTree, RBTreeNode},
    sync::{new_mutex, Arc, Mutex},
};

/// What a QP is created with.
#[allow(missing_docs)]
pub struct QpInitAttr<'a, const N: usize> {
    /// RC or UD.
    pub qp_type: QpType,
    pub flags: QpCreateFlags,
    pub caps: QpCaps,
    pub pd: &'a Arc<Pd>,
    pub send_cq: &'a Arc<Cq>,
    pub recv_cq: &'a Arc<Cq>,
    pub srq: Option<&'a Arc<Srq<N>>>,
    /// What the QP's events schedule.
    pub work: &'a Work,
}

/// All that the hardware and the provider may use while the QP exists.
#[pin_data]
struct QpParts<const N: usize> {
    #[pin]
    sq: BhLock<SendRing>,
    #[pin]
    rq: BhLock<RecvRing<N>>,
    #[pin]
    transitions: Mutex<()>,
    /// The MGIDs that have a [`McastAttachment`].
    #[pin]
    mgids: Mutex<RBTree<[u8; 16], ()>>,
    pending: Arc<PendingEvents>,
    srq: Option<Arc<Srq<N>>>,
}

/// A QP that sends packets, and receives into buffers of at most `N` pages.
///
/// # Invariants
///
/// `raw` is a QP that this value owns, and the rings hold its PD and CQs.
pub struct Qp<const N: usize> {
    raw: *mut sys::ib_qp,
    parts: Pin<KBox<QpParts<N>>>,
}

// SAFETY: Verbs may be called from any task, and the rings are locked.
unsafe impl<const N: usize> Send for Qp<N> {}
// SAFETY: As above.
unsafe impl<const N: usize> Sync for Qp<N> {}

impl<const N: usize> Qp<N> {
    /// Creates a QP in the RESET state.
    pub fn create(init: &QpInitAttr<'_, N>) -> Result<Arc<Self>> {
        let device = init.pd.device.as_raw();
        if !matches!(init.qp_type, QpType::Rc | QpType::Ud)
            || [init.send_cq, init.recv_cq]
                .iter()
                .any(|cq| cq.device.as_raw() != device)
            || init
                .srq
                .is_some_and(|srq| srq.pd.device.as_raw() != device || init.caps.max_recv_wr != 0)
        {
            return Err(EINVAL);
        }
        let sq = SendRing::new(init.pd, init.send_cq, init.qp_type, init.flags, &init.caps)?;
        let rq = RecvRing::new(init.pd, init.recv_cq, init.caps.max_recv_wr)?;
        let pending = Arc::new(PendingEvents::new(init.work)?, GFP_KERNEL)?;
        let parts = pin_init!(QpParts {
            sq <- new_bh_lock!(sq),
            rq <- new_bh_lock!(rq),
            transitions <- new_mutex!(()),
            mgids <- new_mutex!(RBTree::new()),
            pending,
            srq: init.srq.cloned(),
        });
        let parts = KBox::pin_init(parts, GFP_KERNEL)?;
        let mut attributes = sys::ib_qp_init_attr {
            event_handler: Some(Self::event),
            qp_context: Arc::as_ptr(&parts.pending).cast_mut().cast(),
            send_cq: init.send_cq.raw,
            recv_cq: init.recv_cq.raw,
            srq: init.srq.map_or(ptr::null_mut(), |srq| srq.raw),
            sq_sig_type: sys::ib_sig_type_IB_SIGNAL_REQ_WR,
            qp_type: init.qp_type as u32,
            create_flags: init.flags.0,
            ..Default::default()
        };
        init.caps.fill(&mut attributes.cap);
        // SAFETY: All that the attributes point to is of one device, and `parts` keeps it.
        let raw = unsafe { sys::rs_client_create_qp(init.pd.raw, &mut attributes) };
        let raw = from_err_ptr(raw)?;
        Ok(Arc::new(Self { raw, parts }, GFP_KERNEL)?)
    }

    /// # Safety
    ///
    /// `event` must be valid, and `pending` must point to a `PendingEvents`.
    unsafe extern "C" fn event(event: *mut sys::ib_event, pending: *mut c_void) {
        // SAFETY: The caller's promises.
        unsafe { (*pending.cast::<PendingEvents>()).add((*event).event) }
    }

    /// The QPN.
    #[inline]
    pub fn qp_num(&self) -> u32 {
        // SAFETY: The field is fixed at creation.
        unsafe { (*self.raw).qp_num }
    }

    /// What its WCs carry.
    #[inline]
    pub fn key(&self) -> QpKey {
        QpKey(self.raw as usize)
    }

    /// The events since the last call.
    pub fn take_events(&self) -> Events {
        self.parts.pending.take()
    }

    /// Changes the state or the attributes. Sleeps.
    pub fn modify_qp(&self, attributes: &QpAttr) -> Result {
        let _guard = self.parts.transitions.lock();
        self.apply(attributes)
    }

    fn apply(&self, attributes: &QpAttr) -> Result {
        // SAFETY: The QP's device is fixed, and is registered.
        let ports = unsafe {
            sys::rs_client_first_port((*self.raw).device)
                ..=sys::rs_client_last_port((*self.raw).device)
        };
        let (path, other) = (attributes.ah_attr, attributes.alt_path);
        let named = [
            attributes.port_num,
            path.map(|path| path.port),
            other.map(|other| other.port),
            other.map(|other| other.ah_attr.port),
        ];
        if named.iter().flatten().any(|port| !ports.contains(port)) {
            return Err(EINVAL);
        }
        let mut raw = sys::ib_qp_attr::default();
        let mask = attributes.fill(&mut raw);
        // SAFETY: By the invariant. The ports exist, and the callee checks the rest.
        to_result(unsafe { sys::ib_modify_qp(self.raw, &mut raw, mask as c_int) })
    }

    /// Resets the QP and frees its buffers. After a failure it keeps them, and takes no more.
    pub fn reset(&self) -> Result {
        let _guard = self.parts.transitions.lock();
        self.parts.sq.lock().close();
        self.parts.rq.lock().close();
        self.apply(&QpAttr {
            qp_state: Some(QpState::Reset),
            ..QpAttr::default()
        })?;
        // SAFETY: The QP was reset after the rings were closed.
        let sq = unsafe { self.parts.sq.lock().reopen() };
        // SAFETY: As above.
        sq.and(unsafe { self.parts.rq.lock().reopen() })
    }

    /// Locks the send queue.
    #[inline]
    pub fn send_queue(&self) -> SendQueue<'_> {
        SendQueue {
            ring: self.parts.sq.lock(),
            qp: self.raw,
        }
    }

    /// Locks the receive queue, which is the SRQ if the QP has one.
    #[inline]
    pub fn recv_queue(&self) -> RecvQueue<'_, N> {
        match &self.parts.srq {
            Some(srq) => srq.recv_queue(),
            None => RecvQueue {
                ring: self.parts.rq.lock(),
                target: RecvTarget::Qp(self.raw),
            },
        }
    }

    /// Attaches the QP to a multicast group until the result is dropped. Sleeps.
    ///
    /// Fails with `EEXIST` while the MGID has an attachment, even at another MLID. Providers keep
    /// no count, so dropping either would end both.
    pub fn attach_mcast(this: &Arc<Self>, mgid: Gid, mlid: u16) -> Result<McastAttachment<N>> {
        let node = RBTreeNode::new(mgid.0, (), GFP_KERNEL)?;
        let mut mgids = this.parts.mgids.lock();
        if mgids.get(&mgid.0).is_some() {
            return Err(EEXIST);
        }
        // SAFETY: By the invariant. The core checks the QP's type and the addresses.
        to_result(unsafe { sys::ib_attach_mcast(this.raw, &mut mgid.to_raw(), mlid) })?;
        mgids.insert(node);
        Ok(McastAttachment {
            qp: this.clone(),
            mgid,
            mlid,
        })
    }
}

impl<const N: usize> Drop for Qp<N> {
    fn drop(&mut self) {
        // SAFETY: It is ours.
        if unsafe { sys::ib_destroy_qp_user(self.raw, ptr::null_mut()) } != 0 {
            // It may still use these. Its parents go all the same, or the device never could.
            self.parts.sq.lock().abandon();
            self.parts.rq.lock().abandon();
            core::mem::forget(self.parts.pending.clone());
        }
    }
}

/// A QP's attachment to a multicast group.
///
/// # Invariants
///
/// This value attached `qp` to `mgid`, and no other exists for the two.
pub struct McastAttachment<const N: usize> {
    qp: Arc<Qp<N>>,
    mgid: Gid,
    mlid: u16,
}

impl<const N: usize> McastAttachment<N> {
    /// The MLID that the group was attached with.
    pub fn mlid(&self) -> u16 {
        self.mlid
    }
}

impl<const N: usize> Drop for McastAttachment<N> {
    fn drop(&mut self) {
        let mut mgids = self.qp.parts.mgids.lock();
        // SAFETY: The QP is alive, and by the invariant still attached.
        unsafe { sys::ib_detach_mcast(self.qp.raw, &mut self.mgid.to_raw(), self.mlid) };
        mgids.remove(&self.mgid.0);
    }
}
