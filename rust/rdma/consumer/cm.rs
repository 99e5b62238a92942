// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Setting up RC connections through the communication manager (CM). All of it sleeps.

use super::{IbDevice, PathRecord};
use crate::{Gid, QpAttr, QpState, QpType};
use core::ptr;
use io::work::Work;
use kernel::{
    error::{from_err_ptr, to_result},
    prelude::*,
    sync::{new_mutex, Mutex},
};

/// How much of a message's private data is kept.
const PRIVATE_DATA: usize = 16;

/// How many REQs wait for a listener. More are rejected.
const BACKLOG: usize = 256;

/// How far a connection has come.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum CmState {
    /// No REP has come, or this is the passive side.
    Pending,
    /// The peer's REP has come, with this private data.
    RepReceived([u8; PRIVATE_DATA]),
    /// A REJ or a DREQ has come, or a message has timed out.
    Closed,
}

/// The contents of a REQ.
#[allow(missing_docs)]
pub struct CmReqParam<'a> {
    pub path: &'a PathRecord,
    pub service_id: u64,
    pub qp_num: u32,
    pub private_data: &'a [u8],
    /// How long each side waits for a response, as the power of two times 4.096 µs.
    pub response_timeout: u8,
    pub max_cm_retries: u8,
    pub retry_count: u8,
}

/// The contents of a REP.
#[allow(missing_docs)]
pub struct CmRepParam<'a> {
    pub qp_num: u32,
    /// The first PSN that the peer is to send.
    pub starting_psn: u32,
    pub private_data: &'a [u8],
    /// How often the peer retries after an RNR NAK.
    pub rnr_retry_count: u8,
    pub srq: bool,
}

#[pin_data]
struct CmContext {
    #[pin]
    state: Mutex<CmState>,
    work: Work,
}

impl CmContext {
    fn new(work: &Work) -> Result<Pin<KBox<Self>>> {
        KBox::pin_init(
            pin_init!(Self { state <- new_mutex!(CmState::Pending), work: work.clone() }),
            GFP_KERNEL,
        )
    }
}

/// An `ib_cm_id`: one end of a connection. Dropping it sends a REJ or a DREQ.
///
/// # Invariants
///
/// `raw` is a CM ID that this value owns, whose context is `context`.
pub struct CmId {
    raw: *mut sys::ib_cm_id,
    context: Pin<KBox<CmContext>>,
    _device: IbDevice,
}

// SAFETY: The CM locks its IDs.
unsafe impl Send for CmId {}

impl CmId {
    /// Sends a REQ for an RC connection, and schedules `work` at each change of state.
    pub fn send_req(device: &IbDevice, param: &CmReqParam<'_>, work: &Work) -> Result<Self> {
        let context = CmContext::new(work)?;
        let address = ptr::from_ref(&*context).cast_mut().cast();
        // SAFETY: The context is kept until the ID has been destroyed.
        let raw = from_err_ptr(unsafe {
            sys::ib_create_cm_id(device.as_raw(), Some(Self::event), address)
        })?;
        let cm_id = Self {
            raw,
            context,
            _device: device.clone(),
        };
        let mut path = param.path.0;
        let mut request = sys::ib_cm_req_param {
            primary_path: &mut path,
            service_id: param.service_id.to_be(),
            qp_num: param.qp_num,
            qp_type: QpType::Rc as u32,
            private_data: param.private_data.as_ptr().cast(),
            private_data_len: param.private_data.len().try_into()?,
            remote_cm_response_timeout: param.response_timeout,
            local_cm_response_timeout: param.response_timeout,
            max_cm_retries: param.max_cm_retries,
            retry_count: param.retry_count,
            ..Default::default()
        };
        // SAFETY: The callee checks and copies the parameters.
        to_result(unsafe { sys::ib_send_cm_req(raw, &mut request) })?;
        Ok(cm_id)
    }

    /// # Safety
    ///
    /// Only the CM may call this, for an ID whose context is a `CmContext`.
    unsafe extern "C" fn event(raw: *mut sys::ib_cm_id, event: *const sys::ib_cm_event) -> c_int {
        // SAFETY: The caller's promise.
        let (context, event) = unsafe { (&*(*raw).context.cast::<CmContext>(), &*event) };
        *context.state.lock() = match event.event {
            sys::ib_cm_event_type_IB_CM_REP_RECEIVED => {
                // SAFETY: A REP has more private data than this.
                CmState::RepReceived(unsafe { *event.private_data.cast() })
            }
            sys::ib_cm_event_type_IB_CM_REQ_ERROR
            | sys::ib_cm_event_type_IB_CM_REP_ERROR
            | sys::ib_cm_event_type_IB_CM_REJ_RECEIVED
            | sys::ib_cm_event_type_IB_CM_DREQ_RECEIVED => CmState::Closed,
            _ => return 0,
        };
        context.work.schedule();
        // Anything else would have the core destroy the ID.
        0
    }

    /// How far it has come.
    pub fn state(&self) -> CmState {
        *self.context.state.lock()
    }

    /// The attributes that take the connection's QP to `state`.
    pub fn init_qp_attr(&self, state: QpState) -> Result<QpAttr> {
        let (mut raw, mut mask) = (
            sys::ib_qp_attr {
                qp_state: state as u32,
                ..Default::default()
            },
            0,
        );
        // SAFETY: By the invariant.
        to_result(unsafe { sys::ib_cm_init_qp_attr(self.raw, &mut raw, &mut mask) })?;
        // SAFETY: All of `raw` is initialised.
        unsafe { QpAttr::from_raw(&raw, mask as u32) }
    }

    /// Answers the REQ that this ID came from.
    pub fn send_rep(&self, param: &CmRepParam<'_>) -> Result {
        let mut reply = sys::ib_cm_rep_param {
            qp_num: param.qp_num,
            starting_psn: param.starting_psn,
            private_data: param.private_data.as_ptr().cast(),
            private_data_len: param.private_data.len().try_into()?,
            rnr_retry_count: param.rnr_retry_count,
            srq: param.srq.into(),
            ..Default::default()
        };
        // SAFETY: By the invariant. The callee checks the state, and copies the parameters.
        to_result(unsafe { sys::ib_send_cm_rep(self.raw, &mut reply) })
    }

    /// Answers the peer's REP: the connection is ready to use.
    pub fn send_rtu(&self) -> Result {
        // SAFETY: By the invariant. The callee checks the state.
        to_result(unsafe { sys::ib_send_cm_rtu(self.raw, ptr::null(), 0) })
    }
}

impl Drop for CmId {
    fn drop(&mut self) {
        // SAFETY: It is ours. The callee waits for a running handler.
        unsafe { sys::ib_destroy_cm_id(self.raw) }
    }
}

/// A peer's REQ for an RC connection.
#[allow(missing_docs)]
pub struct CmReq {
    pub cm_id: CmId,
    /// The local port that it came to.
    pub port: u32,
    pub pkey: u16,
    pub remote_gid: Gid,
    pub private_data: [u8; PRIVATE_DATA],
}

#[pin_data]
struct Backlog {
    #[pin]
    requests: Mutex<KVec<CmReq>>,
    device: IbDevice,
    work: Work,
}

/// Takes the REQs for one service ID.
///
/// # Invariants
///
/// `raw` is a CM ID that this value owns, whose context is `backlog`.
pub struct CmListener {
    raw: *mut sys::ib_cm_id,
    backlog: Pin<KBox<Backlog>>,
}

// SAFETY: The CM locks its IDs.
unsafe impl Send for CmListener {}

impl CmListener {
    /// Listens, and schedules `work` for each REQ and at each change of its ID's state.
    pub fn listen(device: &IbDevice, service_id: u64, work: &Work) -> Result<Self> {
        let backlog = pin_init!(Backlog {
            requests <- new_mutex!(KVec::new()),
            device: device.clone(),
            work: work.clone(),
        });
        let backlog = KBox::pin_init(backlog, GFP_KERNEL)?;
        let context = ptr::from_ref(&*backlog).cast_mut().cast();
        // SAFETY: The context is kept until the ID has been destroyed.
        let raw = from_err_ptr(unsafe {
            sys::ib_create_cm_id(device.as_raw(), Some(Self::event), context)
        })?;
        let listener = Self { raw, backlog };
        // SAFETY: The ID is ours.
        to_result(unsafe { sys::ib_cm_listen(raw, service_id.to_be()) })?;
        Ok(listener)
    }

    /// # Safety
    ///
    /// Only the CM may call this, for a listener or the first event of its child.
    unsafe extern "C" fn event(raw: *mut sys::ib_cm_id, event: *const sys::ib_cm_event) -> c_int {
        // SAFETY: The caller's promise. The listener lasts until its child's first event is over.
        let (backlog, event) = unsafe { (&*(*raw).context.cast::<Backlog>(), &*event) };
        // An error has the core reject the REQ and destroy its new ID.
        match event.event {
            sys::ib_cm_event_type_IB_CM_REQ_RECEIVED => (),
            sys::ib_cm_event_type_IB_CM_SIDR_REQ_RECEIVED => return ECONNREFUSED.to_errno(),
            _ => return 0,
        }
        // SAFETY: The event is a REQ, which has a path and more private data than this.
        let (request, remote_gid, private_data) = unsafe {
            let request = &event.param.req_rcvd;
            (
                request,
                Gid::from_raw(&(*request.primary_path).dgid),
                *event.private_data.cast(),
            )
        };
        let mut requests = backlog.requests.lock();
        if request.qp_type != QpType::Rc as u32
            || requests.len() >= BACKLOG
            || requests.reserve(1, GFP_KERNEL).is_err()
        {
            return ECONNREFUSED.to_errno();
        }
        let Ok(context) = CmContext::new(&backlog.work) else {
            return ENOMEM.to_errno();
        };
        // SAFETY: The ID's events come one at a time, so nothing else reads these fields.
        unsafe {
            (*raw).context = ptr::from_ref(&*context).cast_mut().cast();
            (*raw).cm_handler = Some(CmId::event);
        }
        let cm_id = CmId {
            raw,
            context,
            _device: backlog.device.clone(),
        };
        // The room is reserved.
        let _ = requests.push_within_capacity(CmReq {
            cm_id,
            port: request.port.into(),
            pkey: request.bth_pkey,
            remote_gid,
            private_data,
        });
        backlog.work.schedule();
        0
    }

    /// The REQs since the last call, oldest first.
    pub fn take_requests(&self) -> KVec<CmReq> {
        core::mem::take(&mut *self.backlog.requests.lock())
    }
}

impl Drop for CmListener {
    fn drop(&mut self) {
        // SAFETY: It is ours. The callee waits for a running handler.
        unsafe { sys::ib_destroy_cm_id(self.raw) }
    }
}
