// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Shared receive queues, which only processes have.

use super::{pin_ring, Provider, User};
use crate::device::{
    formats::{Command, CreateSrq},
    Backing, Kind, Listener, Object, Shape,
};
use kernel::{page::PAGE_SIZE, prelude::*};
use rdma::provider::{self, RecvWrList, SrqAttr, SrqInitAttr};

pub(crate) struct Srq {
    object: Object,
    entries: u32,
}

impl provider::Srq<Provider> for Srq {
    fn create_srq(
        provider: &Provider,
        request: SrqInitAttr<'_, Provider>,
        user: Option<User<'_>>,
    ) -> Result<Self> {
        let (device, caps, attr) = (&provider.device, &provider.device.caps, request.attr);
        let user = user.filter(|_| request.xrc.is_none()).ok_or(EOPNOTSUPP)?;
        let shape = Shape::receives(
            (attr.max_wr, caps.max_srq_wr),
            (attr.max_sge, caps.max_srq_sge),
        )?;
        let buffer: abi::pvrdma_create_srq = user.udata.read(size_of::<abi::pvrdma_create_srq>())?;
        let memory = pin_ring(
            &user,
            buffer.buf_addr,
            buffer.buf_size,
            PAGE_SIZE + shape.bytes(),
        )?;
        let backing = Backing::pinned(&device.pci, memory, None)?;
        let command = CreateSrq {
            directory: backing.directory,
            pd: request.pd.0.handle,
            pages: backing.pages,
            entries: shape.entries,
            pieces: shape.pieces,
            limit: 0,
        };
        let object = Object::create(device, Kind::Srq, &command, Some(backing))?;
        object.listen(Listener::Srq(request.events))?;
        user.udata.respond(&abi::pvrdma_create_srq_resp {
            srqn: object.handle,
            reserved: 0,
        })?;
        Ok(Self {
            object,
            entries: shape.entries,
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
            provider.device.ask(Command::QuerySrq, &self.srq_num())?;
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
            .tell(Command::ModifySrq, &[self.srq_num(), LIMIT, 0, 0, limit])
    }

    fn post_srq_recv(&self, _: &mut RecvWrList<'_>) -> Result {
        Err(EOPNOTSUPP)
    }
}
