// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The work queues of processes. A page fault names a WQE, and the driver reads it to find the pages.

use connectx::{
    fault::{self, WqType},
    qp::ServiceType,
    wq::WqSize,
    wqe::{CtrlSeg, DS, WQEBB},
    Layout,
};
use io::table::Table;
use kernel::{prelude::*, sync::Arc};
use rdma::umem::Umem;

/// A ring of WQEs, `offset` bytes into its buffer.
#[derive(Clone, Copy)]
pub(in crate::ib) struct UserWq {
    pub(in crate::ib) offset: usize,
    pub(in crate::ib) size: WqSize,
}

/// Where the WQEs of a QP or an SRQ are.
pub(in crate::ib) struct WqeSource {
    pub(in crate::ib) buffer: Arc<Umem>,
    /// Its WQEs may name only the MKeys of this PD.
    pub(in crate::ib) pdn: u32,
    pub(in crate::ib) sq: Option<(UserWq, ServiceType)>,
    /// With whether each WQE starts with a segment that names no memory, as an SRQ's link does.
    pub(in crate::ib) rq: Option<(UserWq, bool)>,
}

impl WqeSource {
    fn read(&self, wq: UserWq, index: u16, bytes: usize) -> Result<KVec<u8>> {
        let mut wqe = KVec::from_elem(0, bytes.min(wq.size.bytes()), GFP_KERNEL)?;
        let start = wq.size.offset(index.into());
        let before_wrap = wqe.len().min(wq.size.bytes() - start);
        let (head, tail) = wqe.split_at_mut(before_wrap);
        self.buffer.copy_from(wq.offset + start, head)?;
        if !tail.is_empty() {
            self.buffer.copy_from(wq.offset, tail)?;
        }
        Ok(wqe)
    }

    /// Copies the data segments of a WQE.
    pub(super) fn data_segments(&self, wq_type: WqType, index: u16) -> Result<KVec<u8>> {
        let mut list = KVec::new();
        if wq_type == WqType::Sq {
            let (sq, st) = self.sq.ok_or(EINVAL)?;
            // Most take one WQEBB.
            let mut wqe = self.read(sq, index, WQEBB)?;
            let ctrl = CtrlSeg::from_prefix(&wqe).ok_or(EINVAL)?;
            let bytes = usize::from(ctrl.get(CtrlSeg::DS)) * DS;
            if bytes > WQEBB {
                wqe = self.read(sq, index, bytes)?;
            }
            list.extend_from_slice(fault::send_data(st, &wqe).ok_or(EINVAL)?, GFP_KERNEL)?;
        } else {
            let (rq, has_header) = self.rq.ok_or(EINVAL)?;
            let wqe = self.read(rq, index, rq.size.ds_per_entry() * DS)?;
            let header = if has_header { DS } else { 0 };
            list.extend_from_slice(wqe.get(header..).ok_or(EINVAL)?, GFP_KERNEL)?;
        }
        Ok(list)
    }
}

/// The QPs and SRQs of all processes, by number.
#[derive(Clone)]
pub(in crate::ib) struct UserWqs {
    qps: Arc<Table<Arc<WqeSource>>>,
    srqs: Arc<Table<Arc<WqeSource>>>,
}

impl UserWqs {
    pub(in crate::ib) fn new() -> Result<Self> {
        let table = || Arc::pin_init(Table::new(), GFP_KERNEL);
        Ok(Self {
            qps: table()?,
            srqs: table()?,
        })
    }

    pub(in crate::ib) fn add_qp(&self, qpn: u32, source: WqeSource) -> Result<WqListing> {
        WqListing::new(&self.qps, qpn, source)
    }

    pub(in crate::ib) fn add_srq(&self, srqn: u32, source: WqeSource) -> Result<WqListing> {
        WqListing::new(&self.srqs, srqn, source)
    }

    fn table(&self, wq_type: WqType) -> &Table<Arc<WqeSource>> {
        match wq_type {
            WqType::Srq => &self.srqs,
            _ => &self.qps,
        }
    }

    pub(super) fn find(&self, wq_type: WqType, number: u32) -> Option<Arc<WqeSource>> {
        self.table(wq_type).with(number, Arc::clone)
    }

    /// Calls `action` if `source` still has that number, which it keeps meanwhile.
    pub(super) fn while_listed(
        &self,
        wq_type: WqType,
        number: u32,
        source: &Arc<WqeSource>,
        action: impl FnOnce(),
    ) {
        self.table(wq_type)
            .with(number, |listed| Arc::ptr_eq(listed, source).then(action));
    }
}

/// Keeps a queue listed. Drop it before the queue, whose number is then free.
pub(in crate::ib) struct WqListing {
    table: Arc<Table<Arc<WqeSource>>>,
    number: u32,
}

impl WqListing {
    fn new(table: &Arc<Table<Arc<WqeSource>>>, number: u32, source: WqeSource) -> Result<Self> {
        table.insert(number, Arc::new(source, GFP_KERNEL)?)?;
        Ok(Self {
            table: table.clone(),
            number,
        })
    }
}

impl Drop for WqListing {
    fn drop(&mut self) {
        self.table.remove(self.number);
    }
}
