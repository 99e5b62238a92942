// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Queue pairs.
//!
//! Lock order: `transitions`, then either ring.

use super::{
    port::Inbox,
    receive::{ReceiveRing, Target},
    send::SendRing,
    CompletionQueue, Events, ProtectionDomain, QpKey, Receiver, Sender, SharedReceiveQueue,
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

/// What a QP is made from.
#[allow(missing_docs)]
pub struct QpConfig<'a, const N: usize> {
    /// RC or UD.
    pub kind: QpType,
    pub flags: QpCreateFlags,
    pub caps: QpCaps,
    pub pd: &'a Arc<ProtectionDomain>,
    pub send_cq: &'a Arc<CompletionQueue>,
    pub receive_cq: &'a Arc<CompletionQueue>,
    pub shared: Option<&'a Arc<SharedReceiveQueue<N>>>,
    /// What the QP's events schedule.
    pub work: &'a Work,
}

/// All that the hardware and the provider may use while the QP exists.
#[pin_data]
struct Parts<const N: usize> {
    #[pin]
    sends: BhLock<SendRing>,
    #[pin]
    receives: BhLock<ReceiveRing<N>>,
    #[pin]
    transitions: Mutex<()>,
    /// The groups that have an [`Attachment`].
    #[pin]
    groups: Mutex<RBTree<[u8; 16], ()>>,
    inbox: Arc<Inbox>,
    shared: Option<Arc<SharedReceiveQueue<N>>>,
}

/// A queue pair that sends packets, and receives into buffers of at most `N` pages.
///
/// # Invariants
///
/// `raw` is a QP that this value owns, and the rings hold its domain and completion queues.
pub struct QueuePair<const N: usize> {
    raw: *mut sys::ib_qp,
    parts: Pin<KBox<Parts<N>>>,
}

// SAFETY: Verbs may be called from any task, and the rings are locked.
unsafe impl<const N: usize> Send for QueuePair<N> {}
// SAFETY: As above.
unsafe impl<const N: usize> Sync for QueuePair<N> {}

impl<const N: usize> QueuePair<N> {
    /// Makes a QP in the reset state.
    pub fn new(config: &QpConfig<'_, N>) -> Result<Arc<Self>> {
        let device = config.pd.device.as_raw();
        if !matches!(config.kind, QpType::Rc | QpType::Ud)
            || [config.send_cq, config.receive_cq]
                .iter()
                .any(|cq| cq.device.as_raw() != device)
            || config.shared.is_some_and(|shared| {
                shared.pd.device.as_raw() != device || config.caps.max_recv_wr != 0
            })
        {
            return Err(EINVAL);
        }
        let sends = SendRing::new(config)?;
        let receives = ReceiveRing::new(config.pd, config.receive_cq, config.caps.max_recv_wr)?;
        let inbox = Arc::new(Inbox::new(config.work)?, GFP_KERNEL)?;
        let parts = pin_init!(Parts {
            sends <- new_bh_lock!(sends),
            receives <- new_bh_lock!(receives),
            transitions <- new_mutex!(()),
            groups <- new_mutex!(RBTree::new()),
            inbox,
            shared: config.shared.cloned(),
        });
        let parts = KBox::pin_init(parts, GFP_KERNEL)?;
        let mut attributes = sys::ib_qp_init_attr {
            event_handler: Some(Self::event),
            qp_context: Arc::as_ptr(&parts.inbox).cast_mut().cast(),
            send_cq: config.send_cq.raw,
            recv_cq: config.receive_cq.raw,
            srq: config.shared.map_or(ptr::null_mut(), |shared| shared.raw),
            sq_sig_type: sys::ib_sig_type_IB_SIGNAL_REQ_WR,
            qp_type: config.kind as u32,
            create_flags: config.flags.0,
            ..Default::default()
        };
        config.caps.fill(&mut attributes.cap);
        // SAFETY: All that the attributes point to is of one device, and `parts` keeps it.
        let raw = unsafe { sys::rs_client_create_qp(config.pd.raw, &mut attributes) };
        let raw = from_err_ptr(raw)?;
        Ok(Arc::new(Self { raw, parts }, GFP_KERNEL)?)
    }

    /// # Safety
    ///
    /// `event` must be valid, and `inbox` must point to an `Inbox`.
    unsafe extern "C" fn event(event: *mut sys::ib_event, inbox: *mut c_void) {
        // SAFETY: The caller's promises.
        unsafe { (*inbox.cast::<Inbox>()).add((*event).event) }
    }

    /// The QP's number.
    #[inline]
    pub fn number(&self) -> u32 {
        // SAFETY: The field is fixed at creation.
        unsafe { (*self.raw).qp_num }
    }

    /// What its completions carry.
    #[inline]
    pub fn key(&self) -> QpKey {
        QpKey(self.raw as usize)
    }

    /// The events since the last call.
    pub fn take_events(&self) -> Events {
        self.parts.inbox.take()
    }

    /// Changes the state or the attributes. Sleeps.
    pub fn modify(&self, attributes: &QpAttr) -> Result {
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
        self.parts.sends.lock().close();
        self.parts.receives.lock().close();
        self.apply(&QpAttr {
            qp_state: Some(QpState::Reset),
            ..QpAttr::default()
        })?;
        // SAFETY: The QP was reset after the rings were closed.
        let sends = unsafe { self.parts.sends.lock().reopen() };
        // SAFETY: As above.
        sends.and(unsafe { self.parts.receives.lock().reopen() })
    }

    /// Locks the send queue.
    #[inline]
    pub fn sender(&self) -> Sender<'_> {
        Sender {
            ring: self.parts.sends.lock(),
            qp: self.raw,
        }
    }

    /// Locks the receive queue, which is the shared one if the QP has that.
    #[inline]
    pub fn receiver(&self) -> Receiver<'_, N> {
        match &self.parts.shared {
            Some(shared) => shared.receiver(),
            None => Receiver {
                ring: self.parts.receives.lock(),
                target: Target::Qp(self.raw),
            },
        }
    }

    /// Has the QP receive a multicast group until the result is dropped. Sleeps.
    ///
    /// Fails with `EEXIST` while the group has an attachment, even at another LID. Providers keep
    /// no count, so dropping either would end both.
    pub fn attach(this: &Arc<Self>, group: Gid, lid: u16) -> Result<Attachment<N>> {
        let node = RBTreeNode::new(group.0, (), GFP_KERNEL)?;
        let mut groups = this.parts.groups.lock();
        if groups.get(&group.0).is_some() {
            return Err(EEXIST);
        }
        // SAFETY: By the invariant. The core checks the QP's type and the addresses.
        to_result(unsafe { sys::ib_attach_mcast(this.raw, &mut group.to_raw(), lid) })?;
        groups.insert(node);
        Ok(Attachment {
            qp: this.clone(),
            group,
            lid,
        })
    }
}

impl<const N: usize> Drop for QueuePair<N> {
    fn drop(&mut self) {
        // SAFETY: It is ours.
        if unsafe { sys::ib_destroy_qp_user(self.raw, ptr::null_mut()) } != 0 {
            // It may still use these. Its parents go all the same, or the device never could.
            self.parts.sends.lock().abandon();
            self.parts.receives.lock().abandon();
            core::mem::forget(self.parts.inbox.clone());
        }
    }
}

/// A QP's place in a multicast group.
///
/// # Invariants
///
/// This value attached `qp` to `group`, and no other exists for the two.
pub struct Attachment<const N: usize> {
    qp: Arc<QueuePair<N>>,
    group: Gid,
    lid: u16,
}

impl<const N: usize> Attachment<N> {
    /// The group's LID.
    pub fn lid(&self) -> u16 {
        self.lid
    }
}

impl<const N: usize> Drop for Attachment<N> {
    fn drop(&mut self) {
        let mut groups = self.qp.parts.groups.lock();
        // SAFETY: The QP is alive, and by the invariant still attached.
        unsafe { sys::ib_detach_mcast(self.qp.raw, &mut self.group.to_raw(), self.lid) };
        groups.remove(&self.group.0);
    }
}
