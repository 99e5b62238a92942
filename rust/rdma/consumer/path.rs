// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Asking the subnet administrator for paths.

use super::{question::Question, Port};
use crate::{AhAttr, Gid, Mtu};
use core::ptr;
use io::{
    sync::{new_irq_lock, IrqLock},
    work::Work,
};
use kernel::{alloc::Flags, error::to_result, prelude::*, sync::Arc};

/// How long the subnet administrator gets to answer.
const TIMEOUT_MS: usize = 2_000;

/// The latest word from the subnet administrator.
#[pin_data]
pub(super) struct Answer<T> {
    #[pin]
    state: IrqLock<State<T>>,
}

struct State<T> {
    result: Option<Result<T>>,
    /// None once nobody listens.
    work: Option<Work>,
}

impl<T: Copy + Unpin> Answer<T> {
    pub(super) fn new(work: &Work, flags: Flags) -> Result<Arc<Self>> {
        let state = State {
            result: None,
            work: Some(work.clone()),
        };
        Arc::pin_init(pin_init!(Self { state <- new_irq_lock!(state) }), flags)
    }

    pub(super) fn as_context(&self) -> *mut c_void {
        ptr::from_ref(self).cast_mut().cast()
    }

    pub(super) fn set(&self, result: Result<T>) {
        let mut state = self.state.lock();
        state.result = Some(result);
        if let Some(work) = &state.work {
            work.schedule();
        }
    }

    pub(super) fn get(&self) -> Option<Result<T>> {
        self.state.lock().result
    }
}

/// Megabits a second, from a rate as the subnet administrator codes it.
pub(super) fn megabits(rate: u8) -> Option<u32> {
    // SAFETY: A pure function, which refuses unknown codes.
    unsafe { sys::ib_rate_to_mbps(rate.into()) }.try_into().ok()
}

/// The path that is wanted.
#[derive(Clone, Copy)]
#[allow(missing_docs)]
pub enum PathRequest {
    /// To a port, within a partition.
    Port {
        source: Gid,
        destination: Gid,
        pkey: u16,
        traffic_class: u8,
    },
    /// To a multicast group, of which the asker need not be a member.
    Group(Gid),
    /// To whichever port has a LID.
    Lid { source: Gid, destination: u16 },
}

/// A path through the subnet.
#[derive(Clone, Copy)]
pub struct PathRecord(pub(super) sys::sa_path_rec);

impl PathRecord {
    /// The largest packet that the path carries.
    pub fn mtu(&self) -> Option<Mtu> {
        Mtu::from_raw(self.0.mtu.into())
    }

    /// The path's rate in Mb/s.
    pub fn rate(&self) -> Option<u32> {
        megabits(self.0.rate)
    }

    /// How `port` sends along the path. Sleeps.
    pub fn route(&self, port: &Port) -> Result<AhAttr> {
        let (mut record, mut raw) = (self.0, sys::rdma_ah_attr::default());
        // SAFETY: The port exists. The reference that `raw` may get is given back.
        unsafe {
            to_result(sys::ib_init_ah_attr_from_path(
                port.device.as_raw(),
                port.number,
                &mut record,
                &mut raw,
                ptr::null(),
            ))?;
            let route = AhAttr::from_raw(&raw);
            sys::rdma_destroy_ah_attr(&mut raw);
            Ok(route)
        }
    }
}

/// A question for a path. Dropping it discards the answer, and may sleep.
///
/// The query itself runs to its end, which the device's removal awaits. `ib_sa_cancel_query()` is
/// of no use: it reads the request without a lock, while an answer may be freeing it.
pub struct PathQuery(Arc<Answer<PathRecord>>);

impl PathQuery {
    /// Asks, and schedules `work` when the answer is in. It may sleep, but not for memory, since
    /// reclaim may be waiting for the path. Fails with `EBUSY` while the device has too many queries running.
    pub fn new(port: &Port, request: PathRequest, work: &Work) -> Result<Self> {
        let answer = Answer::new(work, GFP_ATOMIC)?;
        let mut record = sys::sa_path_rec {
            rec_type: sys::sa_path_rec_type_SA_PATH_REC_TYPE_IB,
            numb_path: 1,
            ..Default::default()
        };
        let mask = match request {
            PathRequest::Port {
                source,
                destination,
                pkey,
                traffic_class,
            } => {
                (record.sgid, record.dgid) = (source.to_raw(), destination.to_raw());
                (record.pkey, record.traffic_class) = (pkey.to_be(), traffic_class);
                sys::RS_PATH_TO_PORT
            }
            PathRequest::Group(group) => {
                record.dgid = group.to_raw();
                sys::RS_PATH_TO_GROUP
            }
            PathRequest::Lid {
                source,
                destination,
            } => {
                record.sgid = source.to_raw();
                record.__bindgen_anon_1.ib.dlid = destination.to_be();
                sys::RS_PATH_TO_LID
            }
        };
        let ask = |question: &Question| {
            // SAFETY: The port exists. `question` keeps the context until the core has let go of
            // its client, and the device's removal, and so the module's, waits for that.
            to_result(unsafe {
                sys::ib_sa_path_rec_get(
                    question.client(),
                    port.device.as_raw(),
                    port.number,
                    &mut record,
                    mask.to_be(),
                    TIMEOUT_MS,
                    sys::GFP_ATOMIC,
                    Some(Self::answered),
                    answer.as_context(),
                    &mut ptr::null_mut(),
                )
            })
        };
        port.device.questions().start(answer.clone(), ask)?;
        Ok(Self(answer))
    }

    /// # Safety
    ///
    /// Only the core may call this, for a query that `new` started.
    unsafe extern "C" fn answered(
        status: c_int,
        record: *mut sys::sa_path_rec,
        _: c_uint,
        context: *mut c_void,
    ) {
        // SAFETY: The query's `Question` keeps the answer. The core passes a record or null.
        let (answer, record) = unsafe { (&*context.cast::<Answer<PathRecord>>(), record.as_ref()) };
        answer.set(to_result(status).and(record.copied().map(PathRecord).ok_or(ENODATA)));
    }

    /// The answer, if it is in.
    pub fn answer(&self) -> Option<Result<PathRecord>> {
        self.0.get()
    }
}

impl Drop for PathQuery {
    fn drop(&mut self) {
        // Dropping the work may sleep, which the lock does not allow.
        let work = self.0.state.lock().work.take();
        drop(work);
    }
}
