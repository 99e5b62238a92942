// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Completion queues.

use super::{
    buffer::{Backing, Paging, UserRing},
    user_db::UserRecord,
    Provider, User,
};
use crate::{
    core::{CqEvent, Hca, Kind, Object, Subscription, Uar},
    wq::CompletionQueue,
};
use connectx::{
    ifc::{Cqc, CreateCq, GeneralCaps, ModifyCq, Opcode},
    wq::{WqLimits, WqSize},
    Layout,
};
use core::mem::offset_of;
use kernel::{
    prelude::*,
    sync::{new_mutex, Arc, Mutex},
};
use rdma::{
    provider::{self, CqEvents, CqInitAttr, WcArray},
    Access,
};

/// The card writes whole cache lines faster.
const KERNEL_ENTRY_SIZE: u32 = if io::CACHE_LINE == 128 { 128 } else { 64 };

pub(super) const MAX_MODERATION_COUNT: u16 = u16::MAX;
pub(super) const MAX_MODERATION_PERIOD: u16 = (1 << Cqc::CQ_PERIOD.width()) - 1;

struct Rings {
    shape: WqSize,
    current: Backing,
    /// Those of resize commands that got no answer. The card may have moved to any.
    doubtful: KVec<UserRing>,
}

struct Resources {
    rings: Pin<KBox<Mutex<Rings>>>,
    _doorbell_page: Option<Arc<Uar>>,
}

/// What a queue that completes here needs of the completion queue.
#[derive(Clone)]
pub(super) struct CqLink {
    object: Arc<Object<Resources>>,
    /// Present for a kernel user.
    pub(super) queue: Option<Arc<CompletionQueue>>,
    events: Option<CqEvents>,
    pub(super) has_long_entries: bool,
}

pub(crate) struct Cq {
    _events: Subscription,
    pub(super) link: CqLink,
}

fn ring_context(shape: WqSize, paging: Paging) -> Cqc {
    Cqc::ZERO
        .with(Cqc::LOG_CQ_SIZE, shape.log_size)
        .with(Cqc::CQE_SZ, u8::from(shape.log_stride > 6))
        .with(Cqc::LOG_PAGE_SIZE, paging.log_page_size)
}

/// The card takes no offset into the first page of a completion ring.
fn pin_ring(user: &User<'_>, address: u64, shape: WqSize) -> Result<UserRing> {
    let ring = UserRing::pin(user, address, shape.bytes(), Access::LOCAL_WRITE)?;
    (ring.paging.page_offset == 0).then_some(ring).ok_or(EINVAL)
}

impl CqLink {
    fn new(
        hca: &Hca,
        shape: WqSize,
        backing: Backing,
        doorbell_page: Option<Arc<Uar>>,
        vector: u32,
        ignore_overrun: bool,
    ) -> Result<Self> {
        let context = ring_context(shape, backing.paging())
            .with(Cqc::DBR_ADDR, backing.record_address())
            .with(
                Cqc::UAR_PAGE,
                doorbell_page
                    .as_ref()
                    .map_or(hca.doorbells.number(), |page| page.number()),
            )
            .with(Cqc::C_EQN, hca.completion_eq(vector)?)
            .with(Cqc::OI, ignore_overrun);
        let command = CreateCq::default().with(CreateCq::CONTEXT, context);
        let rings = Rings {
            shape,
            current: backing,
            doubtful: KVec::new(),
        };
        let resources = Resources {
            rings: KBox::pin_init(new_mutex!(rings), GFP_KERNEL)?,
            _doorbell_page: doorbell_page,
        };
        let object = Object::create(hca, Opcode::DestroyCq, resources, |resources| {
            resources.rings.lock().current.exec(hca, &command)
        })?;
        Ok(Self {
            object: Arc::new(object, GFP_KERNEL)?,
            queue: None,
            events: None,
            has_long_entries: shape.log_stride > 6,
        })
    }

    /// A queue on which nothing ever completes.
    pub(super) fn filler(hca: &Hca, limits: &WqLimits) -> Result<Self> {
        let shape = limits.size_cq(1, KERNEL_ENTRY_SIZE).ok_or(EINVAL)?;
        Self::new(
            hca,
            shape,
            Backing::Kernel(CompletionQueue::memory(hca, shape)?),
            None,
            0,
            false,
        )
    }

    pub(super) fn for_kernel(device: &Provider, completions: u32, vector: u32) -> Result<Self> {
        let hca = &device.hca;
        let shape = device
            .limits
            .size_cq(completions, KERNEL_ENTRY_SIZE)
            .ok_or(EINVAL)?;
        let memory = CompletionQueue::memory(hca, shape)?;
        let link = Self::new(
            hca,
            shape,
            Backing::Kernel(memory.clone()),
            None,
            vector,
            false,
        )?;
        Ok(Self {
            queue: Some(CompletionQueue::new(hca, memory, shape, link.number())?),
            ..link
        })
    }

    fn for_user(device: &Provider, request: &CqInitAttr, user: &User<'_>) -> Result<Self> {
        let _room = device.hca.room_for_user(Kind::Cq)?;
        let data: abi::mlx5_ib_create_cq = user
            .udata
            .read(offset_of!(abi::mlx5_ib_create_cq, reserved0))?;
        if (data.reserved0, data.reserved1) != (0, 0) {
            return Err(EOPNOTSUPP);
        }
        // The library names none only if it could get none.
        if data.flags == 0 {
            return Err(ENOMEM);
        }
        if data.cqe_comp_en != 0
            || u32::from(data.flags) != abi::MLX5_IB_CREATE_CQ_FLAGS_UAR_PAGE_INDEX
        {
            return Err(EOPNOTSUPP);
        }
        let shape = device
            .limits
            .size_cq(request.cqe, data.cqe_size)
            .ok_or(EINVAL)?;
        let page = user.ucontext.uars.find(data.uar_page_index.into())?;
        let backing = Backing::User(
            Some(pin_ring(user, data.buf_addr, shape)?),
            UserRecord::pin(user, data.db_addr)?,
        );
        let link = Self::new(
            &device.hca,
            shape,
            backing,
            Some(page),
            request.comp_vector,
            request.ignore_overrun,
        )?;
        user.udata.respond(&abi::mlx5_ib_create_cq_resp {
            cqn: link.number(),
            reserved: 0,
        })?;
        Ok(link)
    }

    /// Wakes a kernel user for the requests that the card will never complete.
    pub(super) fn flush(&self) {
        if let (Some(queue), Some(events)) = (&self.queue, &self.events) {
            queue.request_flush();
            events.completed();
        }
    }

    pub(super) fn number(&self) -> u32 {
        self.object.number()
    }
}

impl Cq {
    fn kernel_queue(&self) -> Result<&CompletionQueue> {
        self.link.queue.as_deref().ok_or(EINVAL)
    }

    fn modify_command(&self, op_mod: u16, fields: u32, context: Cqc) -> ModifyCq {
        ModifyCq::default()
            .with(ModifyCq::OP_MOD, op_mod)
            .with(ModifyCq::CQN, self.link.number())
            .with(ModifyCq::FIELD_SELECT, fields)
            .with(ModifyCq::CONTEXT, context)
    }
}

impl provider::Cq<Provider> for Cq {
    fn create_cq(device: &Provider, request: CqInitAttr, user: Option<User<'_>>) -> Result<Self> {
        if request.ignore_overrun {
            device.require(GeneralCaps::CQ_OI)?;
        }
        let mut link = match &user {
            Some(user) => CqLink::for_user(device, &request, user)?,
            None => CqLink::for_kernel(device, request.cqe, request.comp_vector)?,
        };
        link.events = Some(request.events.clone());
        let (queue, events) = (link.queue.clone(), request.events);
        let handler = move |event| match event {
            CqEvent::Completion => {
                queue.iter().for_each(|queue| queue.count_event());
                events.completed();
            }
            CqEvent::Error => events.failed(),
            CqEvent::CardDead => {
                if queue.as_ref().is_some_and(|queue| queue.has_pending()) {
                    events.completed();
                }
            }
        };
        Ok(Self {
            _events: device.hca.events.on_cq(link.number(), handler)?,
            link,
        })
    }

    fn cqe(&self) -> u32 {
        self.link.object.resources().rings.lock().shape.entries() - 1
    }

    fn resize_cq(&self, device: &Provider, completions: u32, user: User<'_>) -> Result {
        const RESIZE: u16 = 1;
        const SIZE_AND_PAGING: u32 = 0b111;

        device.require(GeneralCaps::CQ_RESIZE)?;
        let data: abi::mlx5_ib_resize_cq = user.udata.read(size_of::<abi::mlx5_ib_resize_cq>())?;
        if (data.reserved0, data.reserved1) != (0, 0) {
            return Err(EOPNOTSUPP);
        }
        let shape = device
            .limits
            .size_cq(completions, data.cqe_size.into())
            .ok_or(EINVAL)?;
        let rings = &mut *self.link.object.resources().rings.lock();
        let Backing::User(current, _) = &mut rings.current else {
            return Err(EINVAL);
        };
        // The QPs that complete here were told the size of an entry.
        if shape.log_stride != rings.shape.log_stride {
            return Err(EINVAL);
        }
        if shape == rings.shape {
            return Ok(());
        }
        rings.doubtful.reserve(1, GFP_KERNEL)?;
        let ring = pin_ring(&user, data.buf_addr, shape)?;
        let command =
            self.modify_command(RESIZE, SIZE_AND_PAGING, ring_context(shape, ring.paging));
        if let Err(error) = ring.exec(&device.hca, &command) {
            if error.may_take_effect() {
                rings.doubtful.push(ring, GFP_KERNEL)?;
            }
            return Err(error.into());
        }
        (*current, rings.shape) = (Some(ring), shape);
        Ok(())
    }

    fn modify_cq(&self, device: &Provider, count: u16, period: u16) -> Result {
        const PERIOD_AND_COUNT: u32 = 0b11;

        device.require(GeneralCaps::CQ_MODERATION)?;
        if period > MAX_MODERATION_PERIOD {
            return Err(EINVAL);
        }
        let context = Cqc::ZERO
            .with(Cqc::CQ_PERIOD, period)
            .with(Cqc::CQ_MAX_COUNT, count);
        device
            .hca
            .exec(&self.modify_command(0, PERIOD_AND_COUNT, context))?;
        Ok(())
    }

    fn poll_cq(&self, out: &mut WcArray<'_>) -> Result {
        self.kernel_queue().map(|queue| queue.poll(out))
    }

    fn req_notify_cq(&self, solicited_only: bool) -> Result<bool> {
        self.kernel_queue()?.arm(solicited_only);
        Ok(false)
    }
}
