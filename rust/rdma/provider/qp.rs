// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Queue pairs (QPs).

use super::{
    cq::CqObject,
    device,
    events::{QpEventGuard, QpEvents},
    mcast::McastGroups,
    object::{status, Object},
    pd::{PdObject, XrcdObject},
    srq::SrqObject,
    ticket::{Ledger, LedgerId},
    DeviceOps, RecvWrList, SendWrList, Ticket,
};
use crate::{uverbs::User, Event, Gid, QpAttr, QpCaps, QpCreateFlags, QpState, QpType};
use kernel::{
    prelude::*,
    sync::{
        atomic::{AtomicFlag, Relaxed},
        Arc,
    },
};

/// A QP.
pub trait Qp<D: DeviceOps>: Sized + Send + Sync {
    /// Creates a QP in the reset state.
    fn create_qp(
        device: &D,
        init_attr: QpInitAttr<'_, D>,
        user: Option<User<'_, D>>,
    ) -> impl PinInit<Self, Error>;

    /// The QPN. QP0 and QP1 are shown as 0 and 1 whatever this says. A QP of the driver's own type
    /// may have none yet, and then `rdma resource` never lists it.
    fn qp_num(&self) -> Option<u32>;

    /// The capacities of the SQ and the RQ.
    fn caps(&self) -> QpCaps;

    /// Changes the state or attributes. [`QpAttr::modify_qp_is_ok`] checks the combination.
    fn modify_qp(&self, device: &D, attr: &QpAttr, user: Option<User<'_, D>>) -> Result;

    /// Reports the state and attributes.
    fn query_qp(&self, device: &D) -> Result<QpAttr>;

    /// Starts to take the datagrams of a multicast group that it does not take yet.
    fn attach_mcast(&self, _device: &D, _group: Gid) -> Result {
        Err(EOPNOTSUPP)
    }

    /// Undoes [`Self::attach_mcast`]. The verb succeeds even if this fails, as a destroy does.
    fn detach_mcast(&self, _device: &D, _group: Gid) -> Result {
        Err(EOPNOTSUPP)
    }

    /// Counts traffic in `set` from now on, or with the port's if there is none.
    fn counter_bind_qp(&self, _device: &D, _set: Option<&D::CounterSet>) -> Result {
        Err(EOPNOTSUPP)
    }

    /// Accepts all `wrs`, or fails at the first that it cannot. May not sleep.
    fn post_send(&self, wrs: &mut SendWrList<'_, D>) -> Result;

    /// Like [`Self::post_send`].
    fn post_recv(&self, wrs: &mut RecvWrList<'_>) -> Result;
}

/// What a new QP should be. An XRC TGT QP has `xrcd`, and no PD, CQs or SRQ.
#[allow(missing_docs)]
pub struct QpInitAttr<'a, D: DeviceOps> {
    pub qp_type: QpType,
    pub pd: Option<&'a D::Pd>,
    pub xrcd: Option<&'a D::Xrcd>,
    pub send_cq: Option<&'a D::Cq>,
    pub recv_cq: Option<&'a D::Cq>,
    pub srq: Option<&'a D::Srq>,
    /// The least capacities.
    pub caps: QpCaps,
    pub create_flags: QpCreateFlags,
    /// Whether every send WR is signalled.
    pub sq_sig_all: bool,
    /// The port of QP0 or QP1.
    pub port_num: u32,
    pub handle: QpHandle,
}

/// Names a QP in work completions, and reaches its user with events.
#[derive(Clone)]
pub struct QpHandle(Arc<QpIdentity>);

/// # Invariants
///
/// While `live` is set, `raw` is a QP with these CQs and ledgers.
struct QpIdentity {
    live: AtomicFlag,
    raw: *mut sys::ib_qp,
    port: u32,
    send_cq: *mut sys::ib_cq,
    recv_cq: *mut sys::ib_cq,
    sq: Ledger,
    rq: Ledger,
    srq: Option<LedgerId>,
    events: QpEvents,
}

// SAFETY: The pointers are only compared and passed on.
unsafe impl Send for QpIdentity {}
// SAFETY: As above.
unsafe impl Sync for QpIdentity {}

impl QpHandle {
    /// Reports an event of the QP, like [`SrqEvents::raise`](super::SrqEvents::raise).
    pub fn raise(&self, event: Event) {
        self.0.events.raise(event);
    }

    /// Returns the QP and its port, if its user awaits `ticket` on `cq`.
    #[inline]
    pub(crate) fn redeem(
        &self,
        ticket: &Ticket,
        cq: *mut sys::ib_cq,
    ) -> Option<(*mut sys::ib_qp, u32)> {
        let qp = &*self.0;
        let awaited = match ticket.ledger() {
            ledger if ledger == qp.sq.id => cq == qp.send_cq && qp.sq.settle(ticket),
            ledger if ledger == qp.rq.id => cq == qp.recv_cq && qp.rq.settle(ticket),
            ledger => cq == qp.recv_cq && qp.srq == Some(ledger),
        };
        (awaited && qp.live.load(Relaxed)).then_some((qp.raw, qp.port))
    }
}

/// Ends completions and events when dropped.
struct QpGuard {
    handle: QpHandle,
    events: QpEventGuard,
}

impl Drop for QpGuard {
    fn drop(&mut self) {
        self.handle.0.live.store(false, Relaxed);
    }
}

/// The guard goes before the driver's value is dropped.
#[pin_data]
struct QpData<D: DeviceOps> {
    guard: QpGuard,
    qp_type: QpType,
    create_flags: QpCreateFlags,
    sq_sig_all: bool,
    /// Present for UD.
    groups: Option<McastGroups>,
    #[pin]
    qp: D::Qp,
}

type QpObject<D> = Object<sys::ib_qp, QpData<D>>;

/// # Safety
///
/// `raw` must be a QP of a device of `D` throughout `'a`.
pub(crate) unsafe fn driver<'a, D: DeviceOps>(raw: *mut sys::ib_qp) -> &'a D::Qp {
    // SAFETY: A process that opens a shared XRC TGT QP gets a bare `ib_qp` that points to the real
    // one. Every other points to itself.
    &unsafe { QpObject::<D>::get((*raw).real_qp) }.qp
}

pub(crate) fn add_operations<D: DeviceOps>(ops: &mut sys::ib_device_ops) {
    ops.size_ib_qp = QpObject::<D>::SIZE;
    ops.create_qp = Some(create_qp::<D>);
    ops.modify_qp = Some(modify_qp::<D>);
    ops.query_qp = Some(query_qp::<D>);
    ops.attach_mcast = Some(change_mcast::<D, true>);
    ops.detach_mcast = Some(change_mcast::<D, false>);
    ops.post_send = Some(post_send::<D>);
    ops.post_recv = Some(post_recv::<D>);
    ops.destroy_qp = Some(destroy_qp::<D>);
}

unsafe extern "C" fn create_qp<D: DeviceOps>(
    raw: *mut sys::ib_qp,
    init: *mut sys::ib_qp_init_attr,
    udata: *mut sys::ib_udata,
) -> c_int {
    // SAFETY: The callback contract. The core holds the objects that `init` names.
    let (device, user, pd, xrcd, send_cq, recv_cq, srq, init) = unsafe {
        (
            device::driver::<D>((*raw).device),
            User::from_raw(udata),
            PdObject::<D>::get_optional((*raw).pd),
            XrcdObject::<D>::get_optional((*init).xrcd),
            CqObject::<D>::get_optional((*init).send_cq),
            CqObject::<D>::get_optional((*init).recv_cq),
            SrqObject::<D>::get_optional((*init).srq),
            &mut *init,
        )
    };
    status(|| {
        let qp_type = QpType::from_raw(init.qp_type).ok_or(EOPNOTSUPP)?;
        // SAFETY: The core has filled in the QP, and frees it only after this is dropped.
        let (events, event_guard) = unsafe { QpEvents::new(raw, user.is_none()) }?;
        let identity = QpIdentity {
            live: AtomicFlag::new(true),
            raw,
            port: init.port_num,
            send_cq: init.send_cq,
            recv_cq: init.recv_cq,
            // The MAD layer, QP1's only user, takes each completion for itself.
            sq: Ledger::new(qp_type != QpType::Gsi),
            rq: Ledger::new(true),
            srq: srq.map(|data| data.ledger.id),
            events,
        };
        let guard = QpGuard {
            handle: QpHandle(Arc::new(identity, GFP_KERNEL)?),
            events: event_guard,
        };
        let groups = (qp_type == QpType::Ud).then(McastGroups::new).transpose()?;
        let create_flags = QpCreateFlags(init.create_flags);
        let sq_sig_all = init.sq_sig_type == sys::ib_sig_type_IB_SIGNAL_ALL_WR;
        let init_attr = QpInitAttr {
            qp_type,
            pd,
            xrcd,
            send_cq: send_cq.map(|data| &data.cq),
            recv_cq: recv_cq.map(|data| &data.cq),
            srq: srq.map(|data| &data.srq),
            caps: QpCaps::from_raw(&init.cap),
            create_flags,
            sq_sig_all,
            port_num: init.port_num,
            handle: guard.handle.clone(),
        };
        let data = try_pin_init!(QpData::<D> {
            guard,
            qp_type,
            create_flags,
            sq_sig_all,
            groups,
            qp <- D::Qp::create_qp(device, init_attr, user),
        });
        // SAFETY: The QP is new.
        let qp = &unsafe { QpObject::<D>::init(raw, data) }?.qp;
        qp.caps().fill(&mut init.cap);
        let qp_num = match qp_type {
            QpType::Smi => Some(0),
            QpType::Gsi => Some(1),
            _ => qp.qp_num(),
        };
        match qp_num {
            // SAFETY: The driver sets this field.
            Some(qp_num) => unsafe { (*raw).qp_num = qp_num },
            // SAFETY: The core has yet to list the QP, which it does by number.
            None => unsafe { sys::rs_rdma_restrack_no_track(&raw mut (*raw).res) },
        }
        Ok(())
    })
}

unsafe extern "C" fn modify_qp<D: DeviceOps>(
    raw: *mut sys::ib_qp,
    attr: *mut sys::ib_qp_attr,
    mask: c_int,
    udata: *mut sys::ib_udata,
) -> c_int {
    // SAFETY: The callback contract. The core passes the real QP.
    let (device, data) = unsafe { (device::driver::<D>((*raw).device), QpObject::<D>::get(raw)) };
    status(|| {
        // SAFETY: The callback contract.
        let (attr, user) = unsafe { (QpAttr::from_raw(attr, mask as u32)?, User::from_raw(udata)) };
        data.guard.events.link.start_use();
        data.qp.modify_qp(device, &attr, user)?;
        if attr.qp_state == Some(QpState::Reset) {
            data.guard.handle.0.sq.void();
            data.guard.handle.0.rq.void();
        }
        Ok(())
    })
}

unsafe extern "C" fn query_qp<D: DeviceOps>(
    raw: *mut sys::ib_qp,
    out: *mut sys::ib_qp_attr,
    _mask: c_int,
    out_init: *mut sys::ib_qp_init_attr,
) -> c_int {
    // SAFETY: The callback contract. The core passes the real QP.
    let (device, data) = unsafe { (device::driver::<D>((*raw).device), QpObject::<D>::get(raw)) };
    status(|| {
        let mut attr = sys::ib_qp_attr::default();
        data.qp.query_qp(device)?.fill(&mut attr);
        data.qp.caps().fill(&mut attr.cap);
        // SAFETY: The callback contract.
        unsafe {
            // The core indexes its table of ports by this.
            if attr.port_num > (*(*raw).device).phys_port_cnt {
                return Err(EIO);
            }
            out_init.write(sys::ib_qp_init_attr {
                qp_context: (*raw).qp_context,
                send_cq: (*raw).send_cq,
                recv_cq: (*raw).recv_cq,
                srq: (*raw).srq,
                cap: attr.cap,
                sq_sig_type: match data.sq_sig_all {
                    true => sys::ib_sig_type_IB_SIGNAL_ALL_WR,
                    false => sys::ib_sig_type_IB_SIGNAL_REQ_WR,
                },
                qp_type: data.qp_type as u32,
                create_flags: data.create_flags.0,
                ..Default::default()
            });
            out.write(attr);
        }
        Ok(())
    })
}

unsafe extern "C" fn change_mcast<D: DeviceOps, const ATTACH: bool>(
    raw: *mut sys::ib_qp,
    gid: *mut sys::ib_gid,
    _lid: u16,
) -> c_int {
    // SAFETY: The callback contract. The GID may lie unaligned in a hardware address.
    let (device, data, group) = unsafe {
        (
            device::driver::<D>((*raw).device),
            QpObject::<D>::get((*raw).real_qp),
            Gid(gid.cast::<[u8; 16]>().read()),
        )
    };
    status(|| match (&data.groups, ATTACH) {
        (Some(groups), true) => groups.add(group, || data.qp.attach_mcast(device, group)),
        (Some(groups), false) => groups.remove(group, || data.qp.detach_mcast(device, group)),
        (None, _) => Err(EINVAL),
    })
}

unsafe extern "C" fn post_send<D: DeviceOps>(
    raw: *mut sys::ib_qp,
    first: *const sys::ib_send_wr,
    bad: *mut *const sys::ib_send_wr,
) -> c_int {
    // SAFETY: The callback contract.
    let data = unsafe { QpObject::<D>::get((*raw).real_qp) };
    let ledger = &data.guard.handle.0.sq;
    let post = |wrs: &mut SendWrList<'_, D>| data.qp.post_send(wrs);
    // SAFETY: The callback contract; the WRs are for a QP of this type.
    unsafe { SendWrList::offer(ledger, data.qp_type, data.sq_sig_all, first, bad, post) }
}

unsafe extern "C" fn post_recv<D: DeviceOps>(
    raw: *mut sys::ib_qp,
    first: *const sys::ib_recv_wr,
    bad: *mut *const sys::ib_recv_wr,
) -> c_int {
    // SAFETY: The callback contract.
    let data = unsafe { QpObject::<D>::get((*raw).real_qp) };
    let ledger = &data.guard.handle.0.rq;
    // SAFETY: The callback contract.
    unsafe { RecvWrList::offer(ledger, first, bad, |wrs| data.qp.post_recv(wrs)) }
}

unsafe extern "C" fn destroy_qp<D: DeviceOps>(
    raw: *mut sys::ib_qp,
    _: *mut sys::ib_udata,
) -> c_int {
    // SAFETY: The callback contract. The core passes the real QP.
    unsafe { QpObject::<D>::destroy(raw) }
}
