// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Completion queues (CQs). Lock order: a CQ, then one work queue.

use super::{gsi::KernelCq, pin_ring, ucontext, Provider, User};
use crate::device::{
    formats::CreateCq, Doorbell, HwObject, Listener, ObjectType, PageDir, Ring, RingSize, Sweep,
};
use io::sync::{new_irq_lock, IrqLock};
use kernel::{page::PAGE_SIZE, prelude::*, sync::Arc};
use rdma::provider::{self, CqInitAttr, WcArray};

pub(crate) struct Cq {
    pub(super) object: HwObject,
    entries: u32,
    kernel_cq: Option<Arc<IrqLock<KernelCq>>>,
    _sweep: Option<Sweep>,
}

impl Cq {
    /// Fails for a CQ of a process.
    pub(super) fn kernel_cq(&self) -> Result<&Arc<IrqLock<KernelCq>>> {
        self.kernel_cq.as_ref().ok_or(EINVAL)
    }
}

impl provider::Cq<Provider> for Cq {
    fn create_cq(
        provider: &Provider,
        init_attr: CqInitAttr,
        user: Option<User<'_>>,
    ) -> Result<Self> {
        let device = &provider.device;
        if init_attr.timestamps || init_attr.ignore_overrun {
            return Err(EOPNOTSUPP);
        }
        let ring_size = RingSize::of::<abi::pvrdma_cqe>((init_attr.cqe, device.caps.max_cqe))?;
        let size = PAGE_SIZE + ring_size.bytes();
        let (page_dir, kernel_cq) = if let Some(user) = &user {
            let buffer: abi::pvrdma_create_cq =
                user.udata.read(size_of::<abi::pvrdma_create_cq>())?;
            let umem = pin_ring(user, buffer.buf_addr, buffer.buf_size, size)?;
            (PageDir::pinned(&device.pci, umem, None)?, None)
        } else {
            let (page_dir, memory) = PageDir::allocate(&device.pci, size)?;
            let kernel_cq = KernelCq {
                ring: Ring::second(memory, 0, ring_size),
                source: None,
            };
            (
                page_dir,
                Some(Arc::pin_init(new_irq_lock!(kernel_cq), GFP_KERNEL)?),
            )
        };
        let command = CreateCq {
            pdir_dma: page_dir.pdir_dma,
            ucontext: ucontext::owner(user.as_ref()),
            cqe: ring_size.entries,
            pages: page_dir.pages,
            reserved: 0,
        };
        let object = HwObject::create(device, ObjectType::Cq, &command, Some(page_dir))?;
        object.listen(Listener::Cq(init_attr.events))?;
        user.as_ref().map_or(Ok(()), |user| {
            user.udata.respond(&abi::pvrdma_create_cq_resp {
                cqn: object.handle,
                reserved: 0,
            })
        })?;
        let _sweep = user.and_then(|_| device.quirks.sweep());
        Ok(Self {
            object,
            entries: ring_size.entries,
            kernel_cq,
            _sweep,
        })
    }

    fn cqe(&self) -> u32 {
        self.entries
    }

    fn poll_cq(&self, out: &mut WcArray<'_>) -> Result {
        let mut kernel_cq = self.kernel_cq()?.lock();
        if kernel_cq.ring.len() == 0 {
            self.object
                .device
                .ring(Doorbell::CQ_POLL, self.object.handle);
        }
        for _ in 0..kernel_cq.ring.len() {
            if out.is_full() {
                break;
            }
            if let (Some(entry), Some(source)) = (kernel_cq.ring.pop(), &kernel_cq.source) {
                source.complete(&entry, out);
            }
        }
        Ok(())
    }

    fn req_notify_cq(&self, solicited_only: bool) -> Result<bool> {
        let kernel_cq = self.kernel_cq()?.lock();
        let doorbell = if solicited_only {
            Doorbell::CQ_ARM_SOL
        } else {
            Doorbell::CQ_ARM
        };
        self.object.device.ring(doorbell, self.object.handle);
        Ok(kernel_cq.ring.len() > 0)
    }
}
