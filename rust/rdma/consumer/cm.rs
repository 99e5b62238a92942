// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Setting up reliable connections through the connection manager. All of it sleeps.

use super::{Device, PathRecord};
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

/// How many requests wait for a listener. More are rejected.
const BACKLOG: usize = 256;

/// How far a connection has come.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Progress {
    /// No reply has come, or this is the side that replies.
    Started,
    /// The peer accepted, with this private data.
    Replied([u8; PRIVATE_DATA]),
    /// It was rejected, timed out or was closed by the peer.
    Ended,
}

/// The terms of a request.
#[allow(missing_docs)]
pub struct Connect<'a> {
    pub path: &'a PathRecord,
    pub service: u64,
    pub qpn: u32,
    pub private_data: &'a [u8],
    /// How long each side waits for an answer, as the power of two times 4.096 µs.
    pub response_timeout: u8,
    pub request_retries: u8,
    pub retry_count: u8,
}

/// The terms of a reply.
#[allow(missing_docs)]
pub struct Accept<'a> {
    pub qpn: u32,
    /// The first sequence number that the peer is to send.
    pub psn: u32,
    pub private_data: &'a [u8],
    /// How often the peer tries again when no receive is posted.
    pub rnr_retry_count: u8,
    pub has_shared_queue: bool,
}

#[pin_data]
struct State {
    #[pin]
    progress: Mutex<Progress>,
    work: Work,
}

impl State {
    fn new(work: &Work) -> Result<Pin<KBox<Self>>> {
        KBox::pin_init(
            pin_init!(Self { progress <- new_mutex!(Progress::Started), work: work.clone() }),
            GFP_KERNEL,
        )
    }
}

/// One end of a connection. Dropping it rejects or closes the connection.
///
/// # Invariants
///
/// `raw` is an identifier that this value owns, whose context is `state`.
pub struct Connection {
    raw: *mut sys::ib_cm_id,
    state: Pin<KBox<State>>,
    _device: Device,
}

// SAFETY: The connection manager locks its identifiers.
unsafe impl Send for Connection {}

impl Connection {
    /// Sends a request for an RC connection, and schedules `work` as it progresses.
    pub fn connect(device: &Device, terms: &Connect<'_>, work: &Work) -> Result<Self> {
        let state = State::new(work)?;
        let context = ptr::from_ref(&*state).cast_mut().cast();
        // SAFETY: The context is kept until the identifier has been destroyed.
        let raw = from_err_ptr(unsafe {
            sys::ib_create_cm_id(device.as_raw(), Some(Self::event), context)
        })?;
        let connection = Self {
            raw,
            state,
            _device: device.clone(),
        };
        let mut path = terms.path.0;
        let mut request = sys::ib_cm_req_param {
            primary_path: &mut path,
            service_id: terms.service.to_be(),
            qp_num: terms.qpn,
            qp_type: QpType::Rc as u32,
            private_data: terms.private_data.as_ptr().cast(),
            private_data_len: terms.private_data.len().try_into()?,
            remote_cm_response_timeout: terms.response_timeout,
            local_cm_response_timeout: terms.response_timeout,
            max_cm_retries: terms.request_retries,
            retry_count: terms.retry_count,
            ..Default::default()
        };
        // SAFETY: The callee checks and copies the terms.
        to_result(unsafe { sys::ib_send_cm_req(raw, &mut request) })?;
        Ok(connection)
    }

    /// # Safety
    ///
    /// Only the connection manager may call this, for an identifier whose context is a `State`.
    unsafe extern "C" fn event(raw: *mut sys::ib_cm_id, event: *const sys::ib_cm_event) -> c_int {
        // SAFETY: The caller's promise.
        let (state, event) = unsafe { (&*(*raw).context.cast::<State>(), &*event) };
        *state.progress.lock() = match event.event {
            sys::ib_cm_event_type_IB_CM_REP_RECEIVED => {
                // SAFETY: A reply has more private data than this.
                Progress::Replied(unsafe { *event.private_data.cast() })
            }
            sys::ib_cm_event_type_IB_CM_REQ_ERROR
            | sys::ib_cm_event_type_IB_CM_REP_ERROR
            | sys::ib_cm_event_type_IB_CM_REJ_RECEIVED
            | sys::ib_cm_event_type_IB_CM_DREQ_RECEIVED => Progress::Ended,
            _ => return 0,
        };
        state.work.schedule();
        // Anything else would have the core destroy the identifier.
        0
    }

    /// How far it has come.
    pub fn progress(&self) -> Progress {
        *self.state.progress.lock()
    }

    /// The attributes that take the connection's QP to `state`.
    pub fn qp_attributes(&self, state: QpState) -> Result<QpAttr> {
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

    /// Replies to the request that this connection came from.
    pub fn accept(&self, terms: &Accept<'_>) -> Result {
        let mut reply = sys::ib_cm_rep_param {
            qp_num: terms.qpn,
            starting_psn: terms.psn,
            private_data: terms.private_data.as_ptr().cast(),
            private_data_len: terms.private_data.len().try_into()?,
            rnr_retry_count: terms.rnr_retry_count,
            srq: terms.has_shared_queue.into(),
            ..Default::default()
        };
        // SAFETY: By the invariant. The callee checks the state, and copies the terms.
        to_result(unsafe { sys::ib_send_cm_rep(self.raw, &mut reply) })
    }

    /// Tells the peer that replied that the connection is ready to use.
    pub fn confirm(&self) -> Result {
        // SAFETY: By the invariant. The callee checks the state.
        to_result(unsafe { sys::ib_send_cm_rtu(self.raw, ptr::null(), 0) })
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        // SAFETY: It is ours. The callee waits for a running handler.
        unsafe { sys::ib_destroy_cm_id(self.raw) }
    }
}

/// A peer's request for an RC connection.
#[allow(missing_docs)]
pub struct Request {
    pub connection: Connection,
    /// The local port that it came to.
    pub port: u32,
    pub pkey: u16,
    pub peer: Gid,
    pub private_data: [u8; PRIVATE_DATA],
}

#[pin_data]
struct Backlog {
    #[pin]
    requests: Mutex<KVec<Request>>,
    device: Device,
    work: Work,
}

/// Takes requests for one service.
///
/// # Invariants
///
/// `raw` is an identifier that this value owns, whose context is `backlog`.
pub struct Listener {
    raw: *mut sys::ib_cm_id,
    backlog: Pin<KBox<Backlog>>,
}

// SAFETY: The connection manager locks its identifiers.
unsafe impl Send for Listener {}

impl Listener {
    /// Listens, and schedules `work` for each request and as its connection progresses.
    pub fn new(device: &Device, service: u64, work: &Work) -> Result<Self> {
        let backlog = pin_init!(Backlog { requests <- new_mutex!(KVec::new()), device: device.clone(), work: work.clone() });
        let backlog = KBox::pin_init(backlog, GFP_KERNEL)?;
        let context = ptr::from_ref(&*backlog).cast_mut().cast();
        // SAFETY: The context is kept until the identifier has been destroyed.
        let raw = from_err_ptr(unsafe {
            sys::ib_create_cm_id(device.as_raw(), Some(Self::event), context)
        })?;
        let listener = Self { raw, backlog };
        // SAFETY: The identifier is ours.
        to_result(unsafe { sys::ib_cm_listen(raw, service.to_be()) })?;
        Ok(listener)
    }

    /// # Safety
    ///
    /// Only the connection manager may call this, for a listener or the first event of its child.
    unsafe extern "C" fn event(raw: *mut sys::ib_cm_id, event: *const sys::ib_cm_event) -> c_int {
        // SAFETY: The caller's promise. The listener lasts until its child's first event is over.
        let (backlog, event) = unsafe { (&*(*raw).context.cast::<Backlog>(), &*event) };
        // An error has the core reject the request and destroy its new identifier.
        match event.event {
            sys::ib_cm_event_type_IB_CM_REQ_RECEIVED => (),
            sys::ib_cm_event_type_IB_CM_SIDR_REQ_RECEIVED => return ECONNREFUSED.to_errno(),
            _ => return 0,
        }
        // SAFETY: The event is a request, which has a path and more private data than this.
        let (request, peer, private_data) = unsafe {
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
        let Ok(state) = State::new(&backlog.work) else {
            return ENOMEM.to_errno();
        };
        // SAFETY: The identifier's events come one at a time, so nothing else reads these fields.
        unsafe {
            (*raw).context = ptr::from_ref(&*state).cast_mut().cast();
            (*raw).cm_handler = Some(Connection::event);
        }
        let connection = Connection {
            raw,
            state,
            _device: backlog.device.clone(),
        };
        // The room is reserved.
        let _ = requests.push_within_capacity(Request {
            connection,
            port: request.port.into(),
            pkey: request.bth_pkey,
            peer,
            private_data,
        });
        backlog.work.schedule();
        0
    }

    /// The requests since the last call, oldest first.
    pub fn take_requests(&self) -> KVec<Request> {
        core::mem::take(&mut *self.backlog.requests.lock())
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        // SAFETY: It is ours. The callee waits for a running handler.
        unsafe { sys::ib_destroy_cm_id(self.raw) }
    }
}
