// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Shared receive queues (SRQs), which only processes have.

use super::{pin_ring, Provider, User};
use crate::device::{
    formats::{Command, CreateSrq},
    HwObject, Listener, ObjectType, PageDir, RingSize,
};
use kernel::{page::PAGE_SIZE, prelude::*};
use rdma::provider::{self, RecvWrList, SrqAttr, SrqInitAttr, SrqType};

pub(crate) struct Srq {
    object: HwObject,
    entries: u32,
}

impl provider::Srq<Provider> for Srq {
    fn create_srq(
        provider: &Provider,
        init_attr: SrqInitAttr<'_, Provider>,
        user: Option<User<'_>>,
    ) -> Result<Self> {
        let (device, caps, attr) = (&provider.device, &provider.device.caps, init_attr.attr);
        let user = user
            .filter(|_| matches!(init_attr.srq_type, SrqType::Basic))
            .ok_or(EOPNOTSUPP)?;
        let ring_size = RingSize::rq(
            (attr.max_wr, caps.max_srq_wr),
            (attr.max_sge, caps.max_srq_sge),
        )?;
        let buffer: abi::pvrdma_create_srq = user.udata.read(size_of::<abi::pvrdma_create_srq>())?;
        let umem = pin_ring(
            &user,
            buffer.buf_addr,
            buffer.buf_size,
            PAGE_SIZE + ring_size.bytes(),
        )?;
        let page_dir = PageDir::pinned(&device.pci, umem, None)?;
        let command = CreateSrq {
            pdir_dma: page_dir.pdir_dma,
            pd: init_attr.pd.0.handle,
            pages: page_dir.pages,
            max_wr: ring_size.entries,
            max_sge: ring_size.max_sge,
            srq_limit: 0,
        };
        let object = HwObject::create(device, ObjectType::Srq, &command, Some(page_dir))?;
        object.listen(Listener::Srq(init_attr.events))?;
        user.udata.respond(&abi::pvrdma_create_srq_resp {
            srqn: object.handle,
            reserved: 0,
        })?;
        Ok(Self {
            object,
            entries: ring_size.entries,
        })
    }

    fn srq_num(&self) -> u32 {
        self.object.handle
    }

    fn max_wr(&self) -> u32 {
        self.entries
    }

    fn query_srq(&self, provider: &Provider) -> Result<SrqAttr> {
        let [max_wr, max_sge, srq_limit] =
            provider.device.exec(Command::QuerySrq, &self.srq_num())?;
        Ok(SrqAttr {
            max_wr,
            max_sge,
            srq_limit,
        })
    }

    fn modify_srq(&self, provider: &Provider, limit: u32) -> Result {
        const LIMIT: u32 = 1 << 1;

        if limit > self.entries {
            return Err(EINVAL);
        }
        provider
            .device
            .post(Command::ModifySrq, &[self.srq_num(), LIMIT, 0, 0, limit])
    }

    fn post_srq_recv(&self, _: &mut RecvWrList<'_>) -> Result {
        Err(EOPNOTSUPP)
    }
}
