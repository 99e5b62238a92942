// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Event queues and their interrupts.

use super::{events::Events, pages::Pages, Doorbells, Hca, Object, LOG_PAGE_SIZE};
use connectx::{
    eqe::{self, Eqe},
    ifc::{CreateEq, Eqc, GeneralCaps, Opcode},
    Layout,
};
use io::{
    barrier::{dma_mb, Read},
    dma::Paged,
    irq::{Handler, Vectors},
    sync::{new_irq_lock, IrqLock},
};
use kernel::{prelude::*, sync::Arc};

/// The entries that one interrupt handles. If more wait, arming raises another.
const BUDGET: u32 = 128;

/// What an event queue is for.
pub(super) enum Purpose {
    Commands,
    Async,
    Pages(Arc<Pages>),
    /// The completion vector with this number.
    WcArray(u32),
}

impl Purpose {
    /// The queues that are not for completions.
    pub(super) const CONTROL_QUEUES: u32 = 3;

    /// The name, the event mask and the logarithm of the entries.
    fn describe(&self) -> (&'static str, u64, u8) {
        match self {
            Self::Commands => ("cmd", eqe::CMD_MASK, 8),
            Self::Async => ("async", eqe::ASYNC_MASK, 13),
            Self::Pages(_) => ("pages", eqe::PAGE_REQUEST_MASK, 8),
            Self::WcArray(_) => ("comp", eqe::COMP_MASK, 11),
        }
    }
}

/// The reading end of an event queue.
#[pin_data]
pub(super) struct Ring {
    object: Object<Paged>,
    log_size: u8,
    doorbells: Arc<Doorbells>,
    events: Arc<Events>,
    pages: Option<Arc<Pages>>,
    /// Counts the entries read.
    #[pin]
    index: IrqLock<u32>,
}

impl Ring {
    /// Handles the entries that are waiting.
    pub(super) fn poll(&self) {
        let mut index = self.index.lock();
        let start = *index;
        for _ in 0..BUDGET {
            let Some(entry) = self.entry(*index) else {
                break;
            };
            *index = index.wrapping_add(1);
            let (kind, subtype) = (entry.get(Eqe::TYPE), entry.get(Eqe::SUB_TYPE));
            let (queue, number) = (self.object.number(), entry.get(Eqe::QUEUE_NUMBER));
            mlx5_trace::event(self.events.firmware.device(), queue, kind, subtype, number);
            if let Some(event) = entry.decode() {
                self.events.dispatch(event, self.pages.as_deref());
            }
        }
        // A queue that shares the interrupt and had nothing is still armed.
        if *index != start {
            dma_mb(Read);
            self.doorbells.arm_eq(self.object.number(), *index);
        }
    }

    fn entry(&self, index: u32) -> Option<Eqe> {
        let buffer = self.object.resources();
        let offset = (index as usize & ((1 << self.log_size) - 1)) * Eqe::SIZE;
        let last_byte = buffer.load_u8(offset + Eqe::OWNER.byte_offset()).ok()?;
        if !Eqe::is_ready(last_byte, index, self.log_size) {
            return None;
        }
        dma_mb(Read);
        buffer.read(offset).map(Eqe).ok()
    }
}

/// An event queue that is being served. Dropping it sleeps.
pub(super) struct EventQueue {
    _handler: Handler,
    pub(super) ring: Arc<Ring>,
}

impl EventQueue {
    pub(super) fn new(hca: &Hca, vectors: &Vectors, purpose: Purpose) -> Result<Self> {
        let (name, mask, log_size) = purpose.describe();
        let log_size = log_size.min(hca.caps.general.get(GeneralCaps::LOG_MAX_EQ_SZ));
        // Completions share vector 0 with the rest only if it is the only one.
        let (rank, pages) = match purpose {
            Purpose::WcArray(rank) => (Some(rank), None),
            Purpose::Pages(pages) => (None, Some(pages)),
            Purpose::Commands | Purpose::Async => (None, None),
        };
        let vector = rank.map_or(0, |rank| (rank + 1).min(vectors.count() - 1));

        let object = Self::create(hca, vector, mask, log_size)?;
        let ring = pin_init!(Ring {
            object,
            log_size,
            doorbells: hca.doorbells.clone(),
            events: hca.events.clone(),
            pages,
            index <- new_irq_lock!(0),
        });
        let ring = Arc::pin_init(ring, GFP_KERNEL)?;

        let polled = ring.clone();
        let handler = vectors.request(
            vector,
            fmt!(
                "mlx5_{}{}@pci:{}",
                name,
                rank.unwrap_or(0),
                hca.device().name()
            ),
            move || polled.poll(),
        )?;
        if let Some(rank) = rank {
            // The queue works on any CPU.
            let _ = handler.spread(rank);
        }
        hca.doorbells
            .arm_eq(ring.object.number(), *ring.index.lock());
        Ok(Self {
            _handler: handler,
            ring,
        })
    }

    fn create(hca: &Hca, vector: u32, mask: u64, log_size: u8) -> Result<Object<Paged>> {
        let size = Eqe::SIZE << log_size;
        let buffer = Paged::new(hca.device(), size)?;
        for entry in (0..size).step_by(Eqe::SIZE) {
            buffer.write(entry + Eqe::OWNER.byte_offset(), &[Eqe::OWNER_INIT])?;
        }
        let context = Eqc::ZERO
            .with(Eqc::LOG_EQ_SIZE, log_size)
            .with(Eqc::UAR_PAGE, hca.doorbells.number())
            .with(Eqc::INTR, vector as u16)
            .with(Eqc::LOG_PAGE_SIZE, LOG_PAGE_SIZE);
        let mut bitmask = [0; 32];
        bitmask[..8].copy_from_slice(&mask.to_be_bytes());
        let command = CreateEq::default()
            .with(CreateEq::CONTEXT, context)
            .with(CreateEq::EVENT_BITMASK, bitmask);
        Ok(Object::create(hca, Opcode::DestroyEq, buffer, |buffer| {
            hca.exec_with_list(&command, buffer.addresses().len(), buffer.addresses())
        })?)
    }

    pub(super) fn number(&self) -> u32 {
        self.ring.object.number()
    }
}
