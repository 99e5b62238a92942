// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The commands for completion queues (CQs).

use crate::core::{
    buf,
    object::{Object, ObjectType},
    CmdError, Hca, Paging, Pas, Resource, Uar, WqBuffer, WqMemory,
};
use connectx::{
    cqe::{CqArm, Cqe},
    ifc::{Cqc, CreateCq, MboxIn, ModifyCq, Opcode},
    wq::WqSize,
    Layout,
};
use kernel::{
    prelude::*,
    sync::{new_mutex, Arc, Mutex},
};

pub(super) const CQ: ObjectType = ObjectType {
    destroy: Opcode::DestroyCq,
    resource: Some(Resource::Cq),
    class: None,
};

/// The card writes whole cache lines faster.
const KERNEL_CQE_SIZE: u32 = if io::CACHE_LINE == 128 { 128 } else { 64 };

/// What a compressed CQE keeps.
#[derive(Clone, Copy)]
pub(crate) enum MiniCqeFormat {
    Hash = 0,
    Csum = 1,
    CsumStrideIndex = 3,
}

/// How the card writes CQEs, besides their size.
#[derive(Clone, Copy, Default)]
pub(crate) struct CqeFormat {
    /// It writes all of a CQE of 128 bytes, and not only the half that counts.
    pub(crate) is_padded: bool,
    pub(crate) compression: Option<MiniCqeFormat>,
}

pub(crate) struct CqSpec {
    pub(crate) size: WqSize,
    /// The card takes no offset into the first page of a CQ.
    pub(crate) memory: WqMemory,
    /// With `None`, the kernel's.
    pub(crate) uar: Option<Arc<Uar>>,
    pub(crate) comp_vector: u32,
    pub(crate) ignore_overrun: bool,
    pub(crate) format: CqeFormat,
}

impl CqSpec {
    /// A CQ of at least `cqes` in the kernel's memory, which is empty and not armed.
    pub(crate) fn kernel(hca: &Hca, cqes: u32, comp_vector: u32) -> Result<(Self, Arc<WqBuffer>)> {
        let size = hca.limits.size_cq(cqes, KERNEL_CQE_SIZE).ok_or(EINVAL)?;
        let buffer = hca.alloc_wq_buffer(size.bytes())?;
        for index in 0..size.entries() {
            let op_own = size.offset(index) + KERNEL_CQE_SIZE as usize - 1;
            buffer.pages.write(op_own, &[Cqe::INVALID])?;
        }
        // The first arming has sequence number 0, which must differ from what the card finds here.
        buffer.set_db::<1>(CqArm::ZERO.with(CqArm::CMD_SN, 2).get(CqArm::WORD));
        let spec = Self {
            size,
            memory: (&buffer).into(),
            uar: None,
            comp_vector,
            ignore_overrun: false,
            format: CqeFormat::default(),
        };
        Ok((spec, buffer))
    }
}

/// What a resize changes.
struct CqBuffers {
    size: WqSize,
    current: Option<Arc<dyn Pas>>,
    /// Those of resizes that got no answer. The card may have moved to any.
    doubtful: KVec<Arc<dyn Pas>>,
}

struct SharedCq {
    object: Object,
    buffers: Arc<Mutex<CqBuffers>>,
    log_cqe_size: u8,
    is_padded: bool,
}

#[derive(Clone)]
pub(crate) struct Cq(Arc<SharedCq>);

fn buffer_context(size: WqSize, is_padded: bool, paging: Paging) -> Result<Cqc> {
    let context = Cqc::ZERO
        .with(Cqc::LOG_CQ_SIZE, size.log_size)
        .with(
            Cqc::CQE_SZ,
            u8::from(size.log_stride > 6) << u8::from(is_padded),
        )
        .with(Cqc::LOG_PAGE_SIZE, paging.log_page_size);
    (paging.page_offset == 0).then_some(context).ok_or(EINVAL)
}

impl Cq {
    pub(crate) const MAX_MODERATION_COUNT: u16 = u16::MAX;
    /// In microseconds.
    pub(crate) const MAX_MODERATION_PERIOD: u16 = (1 << Cqc::CQ_PERIOD.width()) - 1;

    pub(crate) fn create(hca: &Hca, spec: CqSpec) -> Result<Self, CmdError> {
        let CqSpec {
            size,
            memory,
            uar,
            format,
            ..
        } = spec;
        let uar_index = uar
            .as_ref()
            .map_or(hca.doorbells.uar_index, |it| it.index());
        let context = buffer_context(size, format.is_padded, memory.paging)?
            .with(Cqc::CQE_COMP_EN, format.compression.is_some())
            .with(
                Cqc::MINI_CQE_RES_FORMAT,
                format.compression.map_or(0, |it| it as u8),
            )
            .with(Cqc::DBR_ADDR, memory.dbr_addr())
            .with(Cqc::UAR_PAGE, uar_index)
            .with(Cqc::C_EQN, hca.eqs.comp_eqn(spec.comp_vector)?)
            .with(Cqc::OI, spec.ignore_overrun);
        let command = CreateCq::default().with(CreateCq::CONTEXT, context);
        let command = MboxIn::stamp(command, uar.as_ref().map_or(0, |uar| uar.uid()));
        let buffers = CqBuffers {
            size,
            current: memory.pas.clone(),
            doubtful: KVec::new(),
        };
        let buffers = Arc::pin_init(new_mutex!(buffers), GFP_KERNEL)?;
        let holds = (buffers.clone(), memory.db, uar);
        let cq = SharedCq {
            object: Object::create(&hca.firmware, CQ, &command, memory.pas.as_deref(), holds)?,
            buffers,
            log_cqe_size: size.log_stride,
            is_padded: format.is_padded,
        };
        Ok(Self(Arc::new(cq, GFP_KERNEL)?))
    }

    #[inline]
    pub(crate) fn cqn(&self) -> u32 {
        self.0.object.number
    }

    pub(crate) fn size(&self) -> WqSize {
        self.0.buffers.lock().size
    }

    pub(crate) fn has_128_byte_cqes(&self) -> bool {
        self.0.log_cqe_size > 6
    }

    /// Moves to the buffer that `map` gives, unless the CQ has that size already.
    pub(crate) fn resize(
        &self,
        size: WqSize,
        map: impl FnOnce() -> Result<(Arc<dyn Pas>, Paging)>,
    ) -> Result {
        const RESIZE: u16 = 1;
        const SIZE_AND_PAGING: u32 = 0b111;

        // The QPs that complete here were told the size of a CQE.
        if size.log_stride != self.0.log_cqe_size {
            return Err(EINVAL);
        }
        let buffers = &mut *self.0.buffers.lock();
        if size == buffers.size {
            return Ok(());
        }
        buffers.doubtful.reserve(1, GFP_KERNEL)?;
        let (pas, paging) = map()?;
        let command = self.modify_cq(
            RESIZE,
            SIZE_AND_PAGING,
            buffer_context(size, self.0.is_padded, paging)?,
        );
        let cmd = &self.0.object.firmware.cmd;
        let sent = buf::with_tail(Some(&*pas), |tail| cmd.exec_with(&command, tail, &mut []));
        if let Err(error) = sent {
            if error.may_take_effect() {
                buffers.doubtful.push(pas, GFP_KERNEL)?;
            }
            return Err(error.into());
        }
        (buffers.current, buffers.size) = (Some(pas), size);
        Ok(())
    }

    /// Holds back an event until there are `count` CQEs, or for `period` microseconds.
    pub(crate) fn set_moderation(&self, count: u16, period: u16) -> Result {
        const PERIOD_AND_COUNT: u32 = 0b11;

        if period > Self::MAX_MODERATION_PERIOD {
            return Err(EINVAL);
        }
        let context = Cqc::ZERO
            .with(Cqc::CQ_PERIOD, period)
            .with(Cqc::CQ_MAX_COUNT, count);
        let command = self.modify_cq(0, PERIOD_AND_COUNT, context);
        self.0.object.firmware.cmd.exec(&command)?;
        Ok(())
    }

    fn modify_cq(&self, op_mod: u16, field_select: u32, context: Cqc) -> ModifyCq {
        (self.0.object.stamp(ModifyCq::default()))
            .with(ModifyCq::OP_MOD, op_mod)
            .with(ModifyCq::CQN, self.cqn())
            .with(ModifyCq::FIELD_SELECT, field_select)
            .with(ModifyCq::CONTEXT, context)
    }
}
