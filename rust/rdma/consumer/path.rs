// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! PathRecord queries to the subnet administrator (SA).

use super::{sa_query::SaQuery, sa_response::SaResponse, Port};
use crate::{AhAttr, Gid, Mtu};
use core::ptr;
use io::work::Work;
use kernel::{error::to_result, prelude::*, sync::Arc};

/// How long the SA gets to respond.
const TIMEOUT_MS: usize = 2_000;

/// The components that a PathRecord query names.
#[derive(Clone, Copy)]
#[allow(missing_docs)]
pub enum PathRequest {
    /// To a port, within a partition.
    Port {
        sgid: Gid,
        dgid: Gid,
        pkey: u16,
        traffic_class: u8,
    },
    /// To an MGID. The port need not be a member of the group.
    Group(Gid),
    /// To whichever port has a LID.
    Lid { sgid: Gid, dlid: u16 },
}

/// A path through the subnet, as the SA describes it.
#[derive(Clone, Copy)]
pub struct PathRecord(pub(super) sys::sa_path_rec);

impl PathRecord {
    /// The path's MTU.
    pub fn mtu(&self) -> Option<Mtu> {
        Mtu::from_raw(self.0.mtu.into())
    }

    /// The path's rate in Mb/s.
    pub fn rate(&self) -> Option<u32> {
        // SAFETY: A pure function, which refuses unknown codes.
        unsafe { sys::ib_rate_to_mbps(self.0.rate.into()) }
            .try_into()
            .ok()
    }

    /// The attributes of an AH for `port` to send along the path. Sleeps.
    pub fn ah_attr(&self, port: &Port) -> Result<AhAttr> {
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
            let ah_attr = AhAttr::from_raw(&raw);
            sys::rdma_destroy_ah_attr(&mut raw);
            Ok(ah_attr)
        }
    }
}

/// A PathRecord query. Dropping it discards the response, and may sleep.
///
/// The query itself runs to its end, which the device's removal awaits. `ib_sa_cancel_query()` is
/// of no use: it reads the request without a lock, while a response may be freeing it.
pub struct PathQuery(Arc<SaResponse<PathRecord>>);

impl PathQuery {
    /// Sends the query, and schedules `work` at its response. It may sleep, but not for memory,
    /// since reclaim may be waiting for the path. Fails with `EBUSY` while the device has too many
    /// queries running.
    pub fn send(port: &Port, request: PathRequest, work: &Work) -> Result<Self> {
        let response = SaResponse::new(work, GFP_ATOMIC)?;
        let mut record = sys::sa_path_rec {
            rec_type: sys::sa_path_rec_type_SA_PATH_REC_TYPE_IB,
            numb_path: 1,
            ..Default::default()
        };
        let mask = match request {
            PathRequest::Port {
                sgid,
                dgid,
                pkey,
                traffic_class,
            } => {
                (record.sgid, record.dgid) = (sgid.to_raw(), dgid.to_raw());
                (record.pkey, record.traffic_class) = (pkey.to_be(), traffic_class);
                sys::RS_PATH_TO_PORT
            }
            PathRequest::Group(mgid) => {
                record.dgid = mgid.to_raw();
                sys::RS_PATH_TO_GROUP
            }
            PathRequest::Lid { sgid, dlid } => {
                record.sgid = sgid.to_raw();
                record.__bindgen_anon_1.ib.dlid = dlid.to_be();
                sys::RS_PATH_TO_LID
            }
        };
        let ask = |query: &SaQuery| {
            // SAFETY: The port exists. `query` keeps the context until the core has let go of
            // its client, and the device's removal, and so the module's, waits for that.
            to_result(unsafe {
                sys::ib_sa_path_rec_get(
                    query.client(),
                    port.device.as_raw(),
                    port.number,
                    &mut record,
                    mask.to_be(),
                    TIMEOUT_MS,
                    sys::GFP_ATOMIC,
                    Some(Self::callback),
                    response.as_context(),
                    &mut ptr::null_mut(),
                )
            })
        };
        port.device.sa_queries().start(response.clone(), ask)?;
        Ok(Self(response))
    }

    /// # Safety
    ///
    /// Only the core may call this, for a query that `send` started.
    unsafe extern "C" fn callback(
        status: c_int,
        record: *mut sys::sa_path_rec,
        _: c_uint,
        context: *mut c_void,
    ) {
        // SAFETY: The query's `SaQuery` keeps the response. The core passes a record or null.
        let (response, record) =
            unsafe { (&*context.cast::<SaResponse<PathRecord>>(), record.as_ref()) };
        response.set(to_result(status).and(record.copied().map(PathRecord).ok_or(ENODATA)));
    }

    /// The response, if it is in.
    pub fn response(&self) -> Option<Result<PathRecord>> {
        self.0.get()
    }
}

impl Drop for PathQuery {
    fn drop(&mut self) {
        self.0.discard();
    }
}
