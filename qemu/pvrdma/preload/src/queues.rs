// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! CQs, QPs and SRQs.

use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;
use std::sync::LazyLock;
use std::{ptr, slice};

use pvrdma_backend::{
    Adapter, QpChange, QpSetup, QpState, Sge, UdDestination, WorkRequest, MAX_CQS,
};

use crate::abi::*;
use crate::device::{CONTEXT, MTU_CODE};
use crate::{host, status, EINVAL};

/// By number. They are never freed, since the completion thread may hold one at any time.
static CQS: LazyLock<Vec<Cq>> = LazyLock::new(|| {
    let cq = |handle| Cq {
        context: &CONTEXT,
        head: [0; 2],
        handle,
    };
    (0..=MAX_CQS).map(cq).collect()
});

#[no_mangle]
extern "C" fn ibv_create_cq(
    _: &Context,
    _entries: c_int,
    _user: *mut c_void,
    _: Option<&Channel>,
    _vector: c_int,
) -> Option<&'static Cq> {
    CQS.get(host().with(Adapter::create_cq)? as usize)
}

#[no_mangle]
extern "C" fn ibv_destroy_cq(cq: &Cq) -> c_int {
    host().destroy_cq(cq.handle);
    0
}

#[no_mangle]
extern "C" fn ibv_get_cq_event(
    _: &Channel,
    cq: &mut MaybeUninit<&'static Cq>,
    user: &mut MaybeUninit<*mut c_void>,
) -> c_int {
    cq.write(&CQS[host().begin_event() as usize]);
    user.write(ptr::null_mut());
    0
}

#[no_mangle]
extern "C" fn ibv_ack_cq_events(_: &Cq, _count: u32) {
    host().end_event();
}

/// Every queue counts as armed.
pub extern "C" fn req_notify_cq(_: &Cq, _solicited_only: c_int) -> c_int {
    0
}

pub unsafe extern "C" fn poll_cq(cq: &Cq, room: c_int, out: *mut Wc) -> c_int {
    for index in 0..room {
        let Some(done) = host().with(|adapter| adapter.poll(cq.handle)) else {
            return index;
        };
        let wc = Wc {
            id: done.id,
            status: done.status as u32,
            byte_len: done.length,
            qp_num: done.qp,
            src_qp: done.source.unwrap_or(0),
            flags: done.source.map_or(0, |_| WC_GRH),
            ..Wc::default()
        };
        // SAFETY: By the verbs contract there are `room` entries.
        unsafe { out.add(index as usize).write(wc) };
    }
    room
}

#[no_mangle]
extern "C" fn ibv_create_srq(pd: &Pd, init: &SrqInitAttr) -> Option<Box<Srq>> {
    let handle = host().with(|adapter| adapter.create_srq(pd.handle, init.attr.limit))?;
    Some(Box::new(Srq {
        context: &CONTEXT,
        head: [0; 2],
        handle,
        sizes: init.attr.sizes,
    }))
}

/// QEMU asks only for a new limit.
#[no_mangle]
extern "C" fn ibv_modify_srq(srq: &Srq, attr: &SrqAttr, _mask: c_int) -> c_int {
    status(host().with(|adapter| {
        adapter
            .srq_limit(srq.handle)
            .map(|limit| *limit = attr.limit)
    }))
}

#[no_mangle]
extern "C" fn ibv_query_srq(srq: &Srq, out: &mut MaybeUninit<SrqAttr>) -> c_int {
    let limit = host().with(|adapter| adapter.srq_limit(srq.handle).copied());
    status(limit.map(|limit| {
        *out = MaybeUninit::new(SrqAttr {
            sizes: srq.sizes,
            limit,
        })
    }))
}

#[no_mangle]
extern "C" fn ibv_destroy_srq(srq: Box<Srq>) -> c_int {
    host().with(|adapter| adapter.destroy_srq(srq.handle));
    0
}

#[no_mangle]
extern "C" fn ibv_create_qp(pd: &Pd, init: &QpInitAttr<'_>) -> Option<Box<Qp>> {
    let setup = QpSetup {
        datagrams: init.qp_type == QPT_UD,
        pd: pd.handle,
        send_cq: init.send_cq.handle,
        receive_cq: init.recv_cq.handle,
        srq: init.srq.map(|srq| srq.handle),
    };
    let number = host().with(|adapter| adapter.create_qp(setup))?;
    Some(Box::new(Qp {
        context: &CONTEXT,
        head: [0; 5],
        handle: number,
        qp_num: number,
        state: QpState::Reset as u32,
        qp_type: init.qp_type,
    }))
}

#[no_mangle]
extern "C" fn ibv_modify_qp(qp: &Qp, attr: &QpAttr, mask: c_int) -> c_int {
    let mut states = [QpState::Init, QpState::Rtr, QpState::Rts].into_iter();
    let change = QpChange {
        state: states.find(|&state| mask & QP_STATE != 0 && state as u32 == attr.state),
        peer: (mask & QP_DEST_QPN != 0).then_some(attr.dest_qp_num),
        qkey: (mask & QP_QKEY != 0).then_some(attr.qkey),
    };
    status(host().in_step(|adapter| adapter.modify_qp(qp.handle, &change)))
}

/// QEMU has zeroed `out`.
#[no_mangle]
extern "C" fn ibv_query_qp(qp: &Qp, out: &mut QpAttr, _mask: c_int, _init: *mut c_void) -> c_int {
    let state = host().with(|adapter| adapter.qp_state(qp.handle));
    status(state.map(|state| {
        (out.state, out.current_state, out.path_mtu) = (state as u32, state as u32, MTU_CODE);
    }))
}

#[no_mangle]
extern "C" fn ibv_destroy_qp(qp: Box<Qp>) -> c_int {
    host().in_step(|adapter| adapter.destroy_qp(qp.handle));
    0
}

/// # Safety
///
/// `sg_list` must have `count` entries, if that is positive.
unsafe fn request(id: u64, sg_list: *const Sge, count: c_int) -> WorkRequest {
    let sg_list = match usize::try_from(count) {
        // SAFETY: By the requirement.
        Ok(count @ 1..) => unsafe { slice::from_raw_parts(sg_list, count) }.to_vec(),
        _ => Vec::new(),
    };
    WorkRequest { id, sg_list }
}

/// # Safety
///
/// `next` must be null or start a valid list.
unsafe fn post_receives(
    mut next: *const RecvWr,
    bad: Bad<'_, RecvWr>,
    post: impl Fn(&mut Adapter, WorkRequest) -> Option<()>,
) -> c_int {
    // SAFETY: By the requirement.
    while let Some(wr) = unsafe { next.as_ref() } {
        // SAFETY: By the requirement.
        let request = unsafe { request(wr.id, wr.sg_list, wr.count) };
        if host().in_step(|adapter| post(adapter, request)).is_none() {
            bad.write(next);
            return EINVAL;
        }
        next = wr.next;
    }
    0
}

pub unsafe extern "C" fn post_recv(qp: &Qp, first: *const RecvWr, bad: Bad<'_, RecvWr>) -> c_int {
    // SAFETY: The verbs contract.
    unsafe {
        post_receives(first, bad, |adapter, request| {
            adapter.post_recv(qp.handle, request)
        })
    }
}

pub unsafe extern "C" fn post_srq_recv(
    srq: &Srq,
    first: *const RecvWr,
    bad: Bad<'_, RecvWr>,
) -> c_int {
    let post = |adapter: &mut Adapter, request| adapter.post_srq_recv(srq.handle, request);
    // SAFETY: The verbs contract.
    unsafe { post_receives(first, bad, post) }
}

/// QEMU makes every WR a signalled send.
pub unsafe extern "C" fn post_send(
    qp: &Qp,
    mut next: *const SendWr,
    bad: Bad<'_, SendWr>,
) -> c_int {
    // SAFETY: By the verbs contract the list is valid.
    while let Some(wr) = unsafe { next.as_ref() } {
        // SAFETY: As above. A WR on a UD QP has a live AH.
        let (request, ah) = unsafe {
            (
                request(wr.id, wr.sg_list, wr.count),
                (qp.qp_type == QPT_UD).then(|| &*wr.ah),
            )
        };
        let to = ah.map(|ah| UdDestination {
            qp: wr.remote_qpn,
            qkey: wr.remote_qkey,
            source_gid: ah.source_gid,
            gid: ah.gid,
        });
        let posted = host().in_step(|adapter| match &to {
            Some(to) => adapter.post_datagram(qp.handle, request, to),
            None => adapter.post_send(qp.handle, request),
        });
        if posted.is_none() {
            bad.write(next);
            return EINVAL;
        }
        next = wr.next;
    }
    0
}
