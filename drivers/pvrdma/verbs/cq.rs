// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Completion queues. Lock order: a completion queue, then one work queue.

use super::{context, gsi, pin_ring, Provider, User};
use crate::device::{
    formats::{Cqe, CreateCq},
    Backing, Doorbell, Kind, Listener, Object, Ring, Shape, Sweep,
};
use io::sync::{new_irq_lock, IrqLock};
use kernel::{page::PAGE_SIZE, prelude::*, sync::Arc};
use rdma::provider::{self, CqInitAttr, WcArray};

/// What the kernel needs to poll a queue.
pub(super) struct Poller {
    ring: Ring,
    /// The queue pair that completes here.
    pub(super) source: Option<Arc<gsi::Queues>>,
}

pub(crate) struct Cq {
    pub(super) object: Object,
    entries: u32,
    poller: Option<Arc<IrqLock<Poller>>>,
    _sweep: Option<Sweep>,
}

impl Cq {
    /// Fails for a queue of a process.
    pub(super) fn poller(&self) -> Result<&Arc<IrqLock<Poller>>> {
        self.poller.as_ref().ok_or(EINVAL)
    }
}

impl provider::Cq<Provider> for Cq {
    fn create_cq(provider: &Provider, request: CqInitAttr, user: Option<User<'_>>) -> Result<Self> {
        let device = &provider.device;
        if request.timestamps || request.ignore_overrun {
            return Err(EOPNOTSUPP);
        }
        let shape = Shape::of::<Cqe>((request.cqe, device.caps.max_cqe))?;
        let size = PAGE_SIZE + shape.bytes();
        let (backing, poller) = if let Some(user) = &user {
            let buffer: abi::pvrdma_create_cq =
                user.udata.read(size_of::<abi::pvrdma_create_cq>())?;
            let memory = pin_ring(user, buffer.buf_addr, buffer.buf_size, size)?;
            (Backing::pinned(&device.pci, memory, None)?, None)
        } else {
            let (backing, memory) = Backing::allocate(&device.pci, size)?;
            let poller = Poller {
                ring: Ring::second(memory, 0, shape),
                source: None,
            };
            (
                backing,
                Some(Arc::pin_init(new_irq_lock!(poller), GFP_KERNEL)?),
            )
        };
        let command = CreateCq {
            directory: backing.directory,
            context: context::owner(user.as_ref()),
            entries: shape.entries,
            pages: backing.pages,
            reserved: 0,
        };
        let object = Object::create(device, Kind::Cq, &command, Some(backing))?;
        object.listen(Listener::Cq(request.events))?;
        user.as_ref().map_or(Ok(()), |user| {
            user.udata.respond(&abi::pvrdma_create_cq_resp {
                cqn: object.handle,
                reserved: 0,
            })
        })?;
        let _sweep = user.and_then(|_| device.quirks.sweep());
        Ok(Self {
            object,
            entries: shape.entries,
            poller,
            _sweep,
        })
    }

    fn cqe(&self) -> u32 {
        self.entries
    }

    fn poll_cq(&self, out: &mut WcArray<'_>) -> Result {
        let mut poller = self.poller()?.lock();
        if poller.ring.len() == 0 {
            self.object.device.ring(Doorbell::POLL, self.object.handle);
        }
        for _ in 0..poller.ring.len() {
            if out.is_full() {
                break;
            }
            if let (Some(entry), Some(source)) = (poller.ring.pop(), &poller.source) {
                source.complete(&entry, out);
            }
        }
        Ok(())
    }

    fn req_notify_cq(&self, solicited_only: bool) -> Result<bool> {
        let poller = self.poller()?.lock();
        let doorbell = if solicited_only {
            Doorbell::ARM_SOLICITED
        } else {
            Doorbell::ARM
        };
        self.object.device.ring(doorbell, self.object.handle);
        Ok(poller.ring.len() > 0)
    }
}
