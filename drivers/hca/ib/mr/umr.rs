// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Changing a key in place. No command does that: it takes a request on a special kind of QP.

use super::{mtt::PageList, Key};
use crate::ib::{
    buffer::Backing, cq::CqLink, dev_resources::Fillers, pd::Pd, ucontext::NO_USER_INDEX, Provider,
};
use crate::{
    core::{Hca, Object},
    wq::{key_context, KeyChange, KeyFailure, KeyRing, QueueMemory},
};
use connectx::{
    ifc::{AddressPath, CreateQp, GeneralCaps, Mkc, ModifyQp, ObjCmd, Opcode, Qpc},
    qp::{self, ServiceType},
    uar,
    wq::WqSize,
    wqe::{mkey_mask, DataSeg, UmrCtrlSeg, DS},
    Layout,
};
use io::dma::Pool;
use kernel::{
    fmt,
    prelude::*,
    sync::{
        atomic::{AtomicFlag, Relaxed},
        new_mutex, Arc, Mutex,
    },
};
use rdma::{provider::Mr, Access, Mtu};

/// How often a request is posted, if the failures of others keep flushing it.
const MOST_TRIES: u32 = 8;

struct Resources {
    backing: Backing,
    cq: CqLink,
    _fillers: Fillers,
}

enum State {
    Reset,
    Ready(Arc<KeyRing>),
    /// The QP has hung, and nobody should wait for it again.
    Retired,
}

#[pin_data]
pub(in crate::ib) struct KeyChanger {
    hca: Arc<Hca>,
    #[pin]
    state: Mutex<State>,
    qp: Object<Resources>,
    memory: Arc<QueueMemory>,
    shape: WqSize,
    register: usize,
    counter_set: u8,
    has_reported: Arc<AtomicFlag>,
    /// The domain of keys that are not in use. No process can name it.
    pub(in crate::ib) home: Pd,
    /// The card reads lists of pages through this key.
    bus_key: Key,
    pub(in crate::ib) short_lists: Pool,
    /// The rights that a request can change.
    rights: u64,
}

impl KeyChanger {
    fn new(device: &Provider) -> Result<Arc<Self>> {
        let (hca, fillers, home) = (&device.hca, &device.fillers, Pd::new(&device.hca)?);
        let shape = device.limits.check_sq(KeyRing::BLOCKS).ok_or(EINVAL)?;
        let (memory, cq) = (
            QueueMemory::new(hca, shape.bytes())?,
            CqLink::for_kernel(device, KeyRing::DEPTH, 0)?,
        );
        let backing = Backing::Kernel(memory.clone());
        let cq_number = cq.number();
        let is_fast = !device.cap(GeneralCaps::QP_LATENCY_SENSITIVE_DISABLE);
        let context = common(device.kernel_qp_context(), &cq)
            .with(Qpc::LATENCY_SENSITIVE, is_fast)
            .with(Qpc::CQN_RCV, cq_number)
            .with(
                Qpc::USER_INDEX,
                if device.cap(GeneralCaps::CQE_VERSION) > 0 {
                    NO_USER_INDEX
                } else {
                    0
                },
            )
            .with(Qpc::RQ_TYPE, qp::ZERO_LEN_RQ)
            .with(Qpc::XRCD, fillers.empty_domain.number())
            .with(Qpc::SRQN_RMPN_XRQN, fillers.srq.number())
            .with(Qpc::LOG_SQ_SIZE, shape.log_size)
            .with(Qpc::LOG_PAGE_SIZE, backing.paging().log_page_size)
            .with(Qpc::DBR_ADDR, backing.record_address());
        let resources = Resources {
            backing,
            cq,
            _fillers: fillers.clone(),
        };
        let qp = Object::create(hca, Opcode::DestroyQp, resources, |resources| {
            resources
                .backing
                .exec(hca, &CreateQp::default().with(CreateQp::QPC, context))
        })?;

        let atomic = if device.can_change_atomic_right() {
            mkey_mask::ATOMIC
        } else {
            0
        };
        let bus_key = Key::get_dma_mr(device, &home, Access::NONE)?;
        let short_lists = PageList::pool(hca)?;
        let changer = pin_init!(Self {
            hca: hca.clone(),
            state <- new_mutex!(State::Reset),
            qp,
            memory,
            shape,
            register: match is_fast {
                true => uar::fast_path_bfreg(device.cap(GeneralCaps::LOG_BF_REG_SIZE)),
                false => uar::BF_OFFSET,
            },
            counter_set: device.counters.as_ref().map_or(0, |set| set.id()),
            has_reported: device.has_reported_umr.clone(),
            home,
            bus_key,
            short_lists,
            rights: mkey_mask::READ_WRITE | atomic,
        });
        Arc::pin_init(changer, GFP_KERNEL)
    }

    /// Takes the QP from the reset state to the ready one.
    fn start(&self) -> Result<Arc<KeyRing>> {
        let (number, cq) = (self.qp.number(), &self.qp.resources().cq);
        let completions = cq.queue.clone().ok_or(EINVAL)?;
        let ring = KeyRing::new(
            self.memory.clone(),
            self.shape,
            completions,
            number,
            self.register,
        )?;
        let context = common(Qpc::ZERO, cq)
            .with(Qpc::PD, self.home.number())
            .with(Qpc::MTU, Mtu::Bytes4096 as u8)
            .with(Qpc::LOG_MSG_MAX, 12)
            .with(Qpc::LOG_ACK_REQ_FREQ, qp::LOG_ACK_REQ_FREQ);
        let first = context
            .with(Qpc::RLKY, true)
            .with(Qpc::COUNTER_SET_ID, self.counter_set)
            .with(
                Qpc::PRIMARY_ADDRESS_PATH,
                AddressPath::ZERO.with(AddressPath::VHCA_PORT_NUM, 1),
            );
        let steps = [
            (Opcode::Rst2InitQp, &first),
            (Opcode::Init2RtrQp, &context),
            (Opcode::Rtr2RtsQp, &context),
        ];
        for (opcode, context) in steps {
            self.hca
                .exec(&ModifyQp::new(opcode, number, 0, context))
                .inspect_err(|_| self.reset())?;
        }
        Ok(ring)
    }

    fn reset(&self) {
        self.hca
            .release(&ObjCmd::new(Opcode::ToRstQp, self.qp.number()));
    }

    fn ring(&self) -> Result<Arc<KeyRing>> {
        let state = &mut *self.state.lock();
        match state {
            State::Ready(ring) => Ok(ring.clone()),
            State::Retired => Err(EIO),
            State::Reset => {
                let ring = self
                    .start()
                    .inspect_err(|error| self.report(fmt!("{error:?}")))?;
                *state = State::Ready(ring.clone());
                Ok(ring)
            }
        }
    }

    /// Returns once the card has forgotten all requests of `ring`.
    fn stop(&self, ring: &Arc<KeyRing>) {
        let state = &mut *self.state.lock();
        if matches!(state, State::Ready(current) if Arc::ptr_eq(current, ring)) {
            self.reset();
            *state = State::Reset;
            if ring.has_timed_out() {
                *state = State::Retired;
                dev_warn!(
                    self.hca.device(),
                    "the UMR QP has hung, so commands register all memory until the next reset\n"
                );
            }
        }
    }

    fn report(&self, cause: fmt::Arguments<'_>) {
        report(&self.hca, &self.has_reported, cause);
    }

    /// After a failure the change may or may not hold, but the card is done with the request.
    fn change(
        &self,
        key: u32,
        header: UmrCtrlSeg,
        context: Mkc,
        translations: Option<DataSeg>,
    ) -> Result {
        let change = KeyChange {
            key,
            header,
            context: context.with(Mkc::MKEY_7_0, key as u8),
            translations,
        };
        for _ in 0..MOST_TRIES {
            let ring = self.ring()?;
            let Err(failure) = ring.run(&self.hca, &change) else {
                return Ok(());
            };
            self.stop(&ring);
            match failure {
                KeyFailure::Flushed => continue,
                // A process can invalidate its own key, which is no news.
                KeyFailure::Refused(_) if header.get(UmrCtrlSeg::CHECK_FREE) => {}
                _ => self.report(fmt!("{failure:?}")),
            }
            break;
        }
        Err(EIO)
    }

    fn is_retired(&self) -> bool {
        matches!(*self.state.lock(), State::Retired)
    }

    /// Gives a valid key other rights.
    pub(in crate::ib) fn set_access(&self, key: u32, access: Access) -> Result {
        let header = UmrCtrlSeg::ZERO
            .with(UmrCtrlSeg::INLINE, true)
            .with(UmrCtrlSeg::CHECK_FREE, true)
            .with(UmrCtrlSeg::MKEY_MASK, self.rights);
        self.change(key, header, key_context(access), None)
    }

    /// Makes a free key valid, with the domain, range and rights of `context`, and a new tag.
    pub(in crate::ib) fn bind(&self, key: u32, context: Mkc, list: &PageList) -> Result {
        use mkey_mask::{FREE, KEY, LEN, PAGE_SIZE, PD, START_ADDR};

        let bytes = list.bytes();
        let header = UmrCtrlSeg::ZERO
            .with(UmrCtrlSeg::CHECK_NOT_FREE, true)
            .with(UmrCtrlSeg::TRANSLATION_OFFSET_EN, true)
            .with(UmrCtrlSeg::XLT_OCTOWORDS, (bytes / DS) as u16)
            .with(
                UmrCtrlSeg::MKEY_MASK,
                self.rights | FREE | KEY | LEN | PAGE_SIZE | PD | START_ADDR,
            );
        let translations = DataSeg::new(list.address(), bytes as u32, self.bus_key.keys().0);
        self.change(key, header, context, Some(translations))
    }

    /// Makes a key free, and moves it home. The card is then done with its pages.
    pub(in crate::ib) fn revoke(&self, key: u32) -> Result {
        let header = UmrCtrlSeg::ZERO
            .with(UmrCtrlSeg::INLINE, true)
            .with(UmrCtrlSeg::MKEY_MASK, mkey_mask::FREE | mkey_mask::PD);
        let context = key_context(Access::NONE)
            .with(Mkc::LR, false)
            .with(Mkc::FREE, true)
            .with(Mkc::PD, self.home.number());
        self.change(key, header, context, None)
    }
}

/// What every context of the QP has.
fn common(context: Qpc, cq: &CqLink) -> Qpc {
    context
        .with(Qpc::ST, ServiceType::RegUmr as u8)
        .with(Qpc::PM_STATE, qp::PM_MIGRATED)
        .with(Qpc::CQN_SND, cq.number())
}

fn report(hca: &Hca, has_reported: &AtomicFlag, cause: fmt::Arguments<'_>) {
    if !hca.is_dead() && !has_reported.xchg(true, Relaxed) {
        dev_warn!(
            hca.device(),
            "a UMR has failed ({}). Commands take the place of those that do\n",
            cause
        );
    }
}

impl Provider {
    fn can_change_atomic_right(&self) -> bool {
        self.cap(GeneralCaps::ATOMIC) && !self.cap(GeneralCaps::UMR_MODIFY_ATOMIC_DISABLED)
    }

    /// Tells whether the card can take a key from the one set of rights to the other in place.
    pub(in crate::ib) fn can_change_rights(&self, from: Access, to: Access) -> bool {
        let differs = |right| from.contains(right) != to.contains(right);
        let has_orderings = self.cap(GeneralCaps::RELAXED_ORDERING_WRITE)
            || self.cap(GeneralCaps::RELAXED_ORDERING_READ)
            || self.cap(GeneralCaps::RELAXED_ORDERING_READ_PCI_ENABLED);
        !(differs(Access::RELAXED_ORDERING) && has_orderings)
            && (!differs(Access::REMOTE_ATOMIC) || self.can_change_atomic_right())
    }

    /// It is made on first use. Without it, commands must do the work.
    pub(in crate::ib) fn key_changer(&self) -> Option<Arc<KeyChanger>> {
        let slot = &mut *self.key_changer.lock();
        if slot.is_none() {
            *slot = KeyChanger::new(self)
                .inspect_err(|error| report(&self.hca, &self.has_reported_umr, fmt!("{error:?}")))
                .ok();
        }
        slot.clone().filter(|changer| !changer.is_retired())
    }
}
