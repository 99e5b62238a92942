// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Event queues (EQs) and their interrupts.

use super::{
    buf::Paging,
    events,
    firmware::Firmware,
    notifier::{CqEvent, DeviceEvent, Notifier, PageRequest},
    object::{Object, ObjectType},
    uar::Doorbells,
    uctx::Uctx,
};
use connectx::{
    eqe::{self, Eqe, Event},
    ifc::{CreateEq, Eqc, GeneralCaps, MboxIn, Opcode},
    Layout,
};
use io::{
    barrier::{dma_mb, Read},
    dma::Paged,
    irq::{Handler, Vectors},
    pci::Function,
    sync::{new_irq_lock, IrqLock},
    warn_limited,
};
use kernel::{
    prelude::*,
    sync::{new_mutex, Arc, Mutex},
};

const EQ: ObjectType = ObjectType {
    destroy: Opcode::DestroyEq,
    resource: None,
    class: None,
};

/// The EQEs that one interrupt handles. If more wait, arming raises another.
const BUDGET: u32 = 128;
/// The EQs that are not for completions.
const CONTROL_EQS: u32 = 4;

#[derive(Clone, Copy)]
pub(super) enum EqType {
    Cmd,
    /// With this event mask.
    Async(u64),
    Pages,
    /// Its subscriber takes the EQEs itself, so that they can stay while it has no memory for them.
    PageFault,
    /// For the completion vector with this number.
    Comp(u32),
}

impl EqType {
    pub(super) fn for_async(caps: &GeneralCaps) -> Self {
        let optional = [
            (GeneralCaps::DCT, eqe::DCT_MASK),
            (GeneralCaps::PORT_MODULE_EVENT, eqe::PORT_MODULE_MASK),
            (GeneralCaps::TEMP_WARN_EVENT, eqe::TEMP_WARN_MASK),
        ];
        let offered = optional.into_iter().filter(|&(cap, _)| caps.get(cap));
        Self::Async(offered.fold(eqe::ASYNC_MASK, |all, (_, mask)| all | mask))
    }

    /// The name, the event mask and the logarithm of the EQEs.
    fn describe(self) -> (&'static str, u64, u8) {
        match self {
            Self::Cmd => ("cmd", eqe::CMD_MASK, 8),
            Self::Async(mask) => ("async", mask, 13),
            Self::PageFault => ("page_fault", eqe::PAGE_FAULT_MASK, 13),
            Self::Pages => ("pages", eqe::PAGE_REQUEST_MASK, 8),
            Self::Comp(_) => ("comp", eqe::COMP_MASK, 11),
        }
    }
}

/// The reading end of an EQ.
#[pin_data]
pub(super) struct EqRing {
    object: Object,
    buffer: Arc<Paged>,
    log_size: u8,
    is_for_faults: bool,
    doorbells: Arc<Doorbells>,
    notifier: Arc<Notifier>,
    #[pin]
    cons_index: IrqLock<u32>,
}

impl EqRing {
    /// Handles the EQEs that are waiting.
    pub(super) fn poll(&self) {
        if !self.is_for_faults {
            self.consume(BUDGET, |eqe| {
                eqe.decode().into_iter().for_each(|it| self.dispatch(it))
            });
        } else if self.has_eqe() {
            self.notifier.page_faults.notify(());
        }
    }

    pub(super) fn has_eqe(&self) -> bool {
        self.eqe(*self.cons_index.lock()).is_some()
    }

    /// Gives `handle` up to `budget` EQEs. If more wait, another interrupt follows.
    #[inline]
    pub(super) fn consume(&self, budget: u32, mut handle: impl FnMut(Eqe)) {
        let (eqn, pci) = (self.object.number, self.object.firmware.cmd.pci());
        let mut cons_index = self.cons_index.lock();
        let start = *cons_index;
        for _ in 0..budget {
            let Some(eqe) = self.eqe(*cons_index) else {
                break;
            };
            *cons_index = cons_index.wrapping_add(1);
            let (event_type, sub_type) = (eqe.get(Eqe::TYPE), eqe.get(Eqe::SUB_TYPE));
            mlx5_trace::event(pci, eqn, event_type, sub_type, eqe.get(Eqe::QUEUE_NUMBER));
            handle(eqe);
        }
        // An EQ that shares the interrupt and had nothing is still armed.
        if *cons_index != start {
            dma_mb(Read);
            self.doorbells.arm_eq(eqn, *cons_index);
        }
    }

    fn eqe(&self, index: u32) -> Option<Eqe> {
        let offset = (index as usize & ((1 << self.log_size) - 1)) * Eqe::SIZE;
        let slot = self.buffer.slot(offset).ok()?;
        if !Eqe::is_ready(slot.last_byte(), index, self.log_size) {
            return None;
        }
        dma_mb(Read);
        Some(Eqe(slot.read()))
    }

    #[inline]
    fn dispatch(&self, event: Event) {
        let (notifier, cmd) = (&self.notifier, &self.object.firmware.cmd);
        match event {
            Event::Comp(cqn) => notifier.cqs.notify(cqn, CqEvent::Completion),
            Event::CqError(cqn, syndrome) => {
                warn_limited!(
                    cmd.pci(),
                    "CQ {:#x} failed: syndrome {:#x}\n",
                    cqn,
                    syndrome
                );
                notifier.cqs.notify(cqn, CqEvent::Error);
            }
            Event::Qp(qpn, event) => notifier.qps.notify(qpn, event),
            Event::Srq(srqn, event) => notifier.srqs.notify(srqn, event),
            Event::PortChange(port, event) => {
                notifier.device.notify(DeviceEvent::Port(port, event))
            }
            Event::DctDrained(dctn) => notifier.drained_dcts.notify(dctn, ()),
            Event::PortModule(module, status, error_type) => {
                events::log_module(cmd.pci(), module, status, error_type)
            }
            Event::TempWarn(is_chip_hot, modules) => {
                events::log_heat(cmd.pci(), is_chip_hot, modules)
            }
            Event::Cmd(vector) => cmd.complete(vector),
            Event::PageRequest(function, count) => {
                notifier.pages.notify(PageRequest { function, count })
            }
        }
    }
}

/// An EQ that is being served. Dropping it sleeps.
pub(super) struct Eq {
    _handler: Handler,
    pub(super) ring: Arc<EqRing>,
}

struct Interrupts {
    comp_eqs: KVec<Option<Eq>>,
    fault_eq: Option<Eq>,
    vectors: Vectors,
}

/// Makes the EQs of a function, and owns those that are made on first use.
#[pin_data]
pub(super) struct EqTable {
    pub(super) comp_vectors: u32,
    firmware: Arc<Firmware>,
    doorbells: Arc<Doorbells>,
    notifier: Arc<Notifier>,
    log_max_size: u8,
    /// That of the EQs for completions.
    comp_uid: u16,
    /// `None` after [`EqTable::close`].
    #[pin]
    interrupts: Mutex<Option<Interrupts>>,
}

impl EqTable {
    /// Takes one MSI-X vector for control, and one for each CPU if possible.
    pub(super) fn new(
        function: &Function<'_>,
        firmware: &Arc<Firmware>,
        caps: &GeneralCaps,
        doorbells: &Arc<Doorbells>,
        notifier: &Arc<Notifier>,
    ) -> Result<Pin<KBox<Self>>> {
        let max_eqs = match caps.get(GeneralCaps::MAX_NUM_EQS) {
            0 => 1 << caps.get(GeneralCaps::LOG_MAX_EQ),
            count => u32::from(count),
        };
        // An EQN has eight bits.
        let spare_eqs = max_eqs.min(256).saturating_sub(CONTROL_EQS);
        let vectors = Vectors::new(function, 1 + io::online_cpus().min(spare_eqs))?;
        let comp_vectors = (vectors.count() - 1).max(1);
        let mut comp_eqs = KVec::new();
        for _ in 0..comp_vectors {
            comp_eqs.push(None, GFP_KERNEL)?;
        }
        let table = pin_init!(Self {
            comp_vectors,
            firmware: firmware.clone(),
            doorbells: doorbells.clone(),
            notifier: notifier.clone(),
            comp_uid: Uctx::shared_uid(caps),
            log_max_size: caps.get(GeneralCaps::LOG_MAX_EQ_SZ),
            interrupts <- new_mutex!(Some(Interrupts { comp_eqs, fault_eq: None, vectors })),
        });
        KBox::pin_init(table, GFP_KERNEL)
    }

    /// Makes an EQ that the caller owns.
    pub(super) fn create(&self, eq_type: EqType) -> Result<Eq> {
        let interrupts = self.interrupts.lock();
        self.start(&Option::as_ref(&interrupts).ok_or(EIO)?.vectors, eq_type)
    }

    /// The EQN of a completion vector. The first call for a vector makes its EQ.
    pub(super) fn comp_eqn(&self, vector: u32) -> Result<u32> {
        let mut interrupts = self.interrupts.lock();
        let Interrupts {
            comp_eqs, vectors, ..
        } = Option::as_mut(&mut interrupts).ok_or(EIO)?;
        let eq = match comp_eqs.get_mut(vector as usize).ok_or(EINVAL)? {
            Some(eq) => eq,
            none => none.insert(self.start(vectors, EqType::Comp(vector))?),
        };
        Ok(eq.ring.object.number)
    }

    pub(super) fn is_comp_eq(&self, eqn: u32) -> bool {
        let interrupts = self.interrupts.lock();
        let mut eqs = interrupts
            .iter()
            .flat_map(|it| it.comp_eqs.iter().flatten());
        eqs.any(|eq| eq.ring.object.number == eqn)
    }

    /// The EQ for page faults. The first call makes it.
    pub(super) fn fault_eq(&self) -> Result<Arc<EqRing>> {
        let mut interrupts = self.interrupts.lock();
        let Interrupts {
            fault_eq, vectors, ..
        } = Option::as_mut(&mut interrupts).ok_or(EIO)?;
        let eq = match fault_eq {
            Some(eq) => eq,
            none => none.insert(self.start(vectors, EqType::PageFault)?),
        };
        Ok(eq.ring.clone())
    }

    /// Handles the events of its own EQs, whose interrupt may have been lost.
    pub(super) fn poll(&self) {
        // Whoever has the lock is waiting for a command.
        if let Some(Some(interrupts)) = self.interrupts.try_lock().as_deref() {
            let eqs = Iterator::chain(interrupts.comp_eqs.iter(), [&interrupts.fault_eq]).flatten();
            eqs.for_each(|eq| eq.ring.poll());
        }
    }

    /// Destroys its own EQs, and makes no more.
    pub(super) fn close(&self) {
        *self.interrupts.lock() = None;
    }

    fn start(&self, vectors: &Vectors, eq_type: EqType) -> Result<Eq> {
        let (pci, (name, mask, log_size)) = (self.firmware.cmd.pci(), eq_type.describe());
        let log_size = log_size.min(self.log_max_size);
        let rank = match eq_type {
            EqType::Comp(rank) => Some(rank),
            _ => None,
        };
        // Completions share vector 0 with the rest only if it is the only one.
        let vector = rank.map_or(0, |rank| (rank + 1).min(vectors.count() - 1));

        let buffer = Arc::new(Paged::new(pci, Eqe::SIZE << log_size)?, GFP_KERNEL)?;
        for eqe in (0..Eqe::SIZE << log_size).step_by(Eqe::SIZE) {
            buffer.write(eqe + Eqe::OWNER.byte_offset(), &[Eqe::OWNER_INIT])?;
        }
        let uid = rank.map_or(0, |_| self.comp_uid);
        let command = MboxIn::stamp(self.create_eq(vector, mask, log_size), uid);
        let object = Object::create(&self.firmware, EQ, &command, Some(&*buffer), buffer.clone())?;
        let ring = pin_init!(EqRing {
            object,
            buffer,
            log_size,
            is_for_faults: matches!(eq_type, EqType::PageFault),
            doorbells: self.doorbells.clone(),
            notifier: self.notifier.clone(),
            cons_index <- new_irq_lock!(0),
        });
        let ring = Arc::pin_init(ring, GFP_KERNEL)?;

        let polled = ring.clone();
        let handler = vectors.request(
            vector,
            fmt!("mlx5_{}{}@pci:{}", name, rank.unwrap_or(0), pci.name()),
            move || polled.poll(),
        )?;
        if let Some(rank) = rank {
            // The EQ works on any CPU.
            let _ = handler.set_affinity(pci.nearby_cpu(rank));
        }
        self.doorbells
            .arm_eq(ring.object.number, *ring.cons_index.lock());
        Ok(Eq {
            _handler: handler,
            ring,
        })
    }

    fn create_eq(&self, vector: u32, mask: u64, log_size: u8) -> CreateEq {
        let context = Eqc::ZERO
            .with(Eqc::LOG_EQ_SIZE, log_size)
            .with(Eqc::UAR_PAGE, self.doorbells.uar_index)
            .with(Eqc::INTR, vector as u16)
            .with(Eqc::LOG_PAGE_SIZE, Paging::HOST_PAGES.log_page_size);
        let mut bitmask = [0; 32];
        bitmask[..8].copy_from_slice(&mask.to_be_bytes());
        CreateEq::default()
            .with(CreateEq::CONTEXT, context)
            .with(CreateEq::EVENT_BITMASK, bitmask)
    }
}
