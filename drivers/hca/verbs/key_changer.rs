// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Changing a key in place. No command does that: it takes a request on a special kind of QP.

use super::{
    backing::Backing, context::NO_USER_INDEX, cq::CqLink, fillers::Fillers, mr::Key,
    page_list::PageList, pd::Pd, Provider,
};
use crate::{
    fw::{Hca, Object},
    queue::{key_context, KeyChange, KeyRing, QueueMemory},
};
use connectx::{
    ifc::{AddressPath, CreateQp, GeneralCaps, Mkc, ModifyQp, Opcode, Qpc},
    qp::{self, Service},
    wqe::{umr_mask, Data, Umr, UNIT},
    Layout,
};
use io::dma::Pool;
use kernel::{prelude::*, sync::Arc};
use rdma::{provider::Mr, Access, Mtu};

struct Resources {
    backing: Backing,
    _cq: CqLink,
    _fillers: Fillers,
}

pub(super) struct KeyChanger {
    hca: Arc<Hca>,
    ring: KeyRing,
    _qp: Object<Resources>,
    /// The domain of keys that are not in use. No process can name it.
    pub(super) home: Pd,
    /// The card reads lists of pages through this key.
    bus_key: Key,
    pub(super) short_lists: Pool,
    /// The rights that a request can change.
    rights: u64,
}

impl KeyChanger {
    fn new(device: &Provider) -> Result<Self> {
        let (hca, fillers, home) = (&device.hca, &device.fillers, Pd::new(&device.hca)?);
        let shape = device.limits.send_ring(KeyRing::BLOCKS).ok_or(EINVAL)?;
        let (memory, cq) = (
            QueueMemory::new(hca, shape.bytes())?,
            CqLink::for_kernel(device, KeyRing::DEPTH, 0)?,
        );
        let completions = cq.queue.clone().ok_or(EINVAL)?;
        let backing = Backing::Kernel(memory.clone());
        let cq_number = cq.number();
        let common = |context: Qpc| {
            context
                .with(Qpc::ST, Service::Umr as u8)
                .with(Qpc::PM_STATE, qp::MIGRATED)
                .with(Qpc::CQN_SND, cq_number)
        };
        let context = common(device.kernel_qp_context())
            .with(Qpc::CQN_RCV, cq_number)
            .with(
                Qpc::USER_INDEX,
                if device.cap(GeneralCaps::CQE_VERSION) > 0 {
                    NO_USER_INDEX
                } else {
                    0
                },
            )
            .with(Qpc::RQ_TYPE, qp::RECEIVE_NONE)
            .with(Qpc::XRCD, fillers.empty_domain.number())
            .with(Qpc::SRQN_RMPN_XRQN, fillers.srq.number())
            .with(Qpc::LOG_SQ_SIZE, shape.log_entries)
            .with(Qpc::LOG_PAGE_SIZE, backing.paging().log_page_size)
            .with(Qpc::DBR_ADDR, backing.record_address());
        let resources = Resources {
            backing,
            _cq: cq,
            _fillers: fillers.clone(),
        };
        let qp = Object::create(hca, Opcode::DestroyQp, resources, |resources| {
            resources
                .backing
                .exec(hca, &CreateQp::default().with(CreateQp::QPC, context))
        })?;

        let context = common(Qpc::ZERO)
            .with(Qpc::PD, home.number())
            .with(Qpc::MTU, Mtu::Bytes4096 as u8)
            .with(Qpc::LOG_MSG_MAX, 12)
            .with(Qpc::LOG_ACK_REQ_FREQ, qp::LOG_ACK_FREQUENCY);
        let first = context
            .with(Qpc::RLKY, true)
            .with(
                Qpc::COUNTER_SET_ID,
                device.counters.as_ref().map_or(0, |set| set.id()),
            )
            .with(
                Qpc::PRIMARY_ADDRESS_PATH,
                AddressPath::ZERO.with(AddressPath::VHCA_PORT_NUM, 1),
            );
        let steps = [
            (Opcode::RstToInitQp, &first),
            (Opcode::InitToRtrQp, &context),
            (Opcode::RtrToRtsQp, &context),
        ];
        for (opcode, context) in steps {
            hca.exec(&ModifyQp::new(opcode, qp.number(), 0, context))?;
        }
        let atomic = if device.can_change_atomic_right() {
            umr_mask::ATOMIC
        } else {
            0
        };
        Ok(Self {
            hca: hca.clone(),
            ring: KeyRing::new(memory, shape, completions, qp.number())?,
            _qp: qp,
            bus_key: Key::for_bus_addresses(device, &home, Access::NONE)?,
            home,
            short_lists: PageList::pool(hca)?,
            rights: umr_mask::READ_WRITE | atomic,
        })
    }

    fn change(&self, key: u32, header: Umr, context: Mkc, translations: Option<Data>) -> Result {
        let context = context.with(Mkc::MKEY_7_0, key as u8);
        self.ring.run(
            &self.hca,
            &KeyChange {
                key,
                header,
                context,
                translations,
            },
        )
    }

    /// Gives a valid key other rights.
    pub(super) fn set_access(&self, key: u32, access: Access) -> Result {
        let header = Umr::ZERO
            .with(Umr::INLINE, true)
            .with(Umr::REQUIRE_VALID, true)
            .with(Umr::MASK, self.rights);
        self.change(key, header, key_context(access), None)
    }

    /// Makes a free key valid, with the domain, range and rights of `context`, and a new tag.
    pub(super) fn bind(&self, key: u32, context: Mkc, list: &PageList) -> Result {
        use umr_mask::{FREE, KEY, LENGTH, PAGE_SIZE, PD, START_ADDRESS};

        let bytes = list.bytes();
        let header = Umr::ZERO
            .with(Umr::REQUIRE_FREE, true)
            .with(Umr::HAS_OFFSET, true)
            .with(Umr::TRANSLATION_UNITS, (bytes / UNIT) as u16)
            .with(
                Umr::MASK,
                self.rights | FREE | KEY | LENGTH | PAGE_SIZE | PD | START_ADDRESS,
            );
        let translations = Data::new(list.address(), bytes as u32, self.bus_key.keys().0);
        self.change(key, header, context, Some(translations))
    }

    /// Makes a key free, and moves it home. The card is then done with its pages.
    pub(super) fn revoke(&self, key: u32) -> Result {
        let header = Umr::ZERO
            .with(Umr::INLINE, true)
            .with(Umr::MASK, umr_mask::FREE | umr_mask::PD);
        let context = key_context(Access::NONE)
            .with(Mkc::LR, false)
            .with(Mkc::FREE, true)
            .with(Mkc::PD, self.home.number());
        self.change(key, header, context, None)
    }
}

impl Provider {
    fn can_change_atomic_right(&self) -> bool {
        self.cap(GeneralCaps::ATOMIC) && !self.cap(GeneralCaps::UMR_MODIFY_ATOMIC_DISABLED)
    }

    /// Tells whether the card can take a key from the one set of rights to the other in place.
    pub(super) fn can_change_rights(&self, from: Access, to: Access) -> bool {
        let differs = |right| from.contains(right) != to.contains(right);
        let has_orderings = self.cap(GeneralCaps::RELAXED_ORDERING_WRITE)
            || self.cap(GeneralCaps::RELAXED_ORDERING_READ)
            || self.cap(GeneralCaps::RELAXED_ORDERING_READ_PCI_ENABLED);
        !(differs(Access::RELAXED_ORDERING) && has_orderings)
            && (!differs(Access::REMOTE_ATOMIC) || self.can_change_atomic_right())
    }

    /// It is made on first use, and again after a failure.
    pub(super) fn key_changer(&self) -> Result<Arc<KeyChanger>> {
        let slot = &mut *self.key_changer.lock();
        match slot {
            Some(changer) if !changer.ring.has_failed() => Ok(changer.clone()),
            _ => Ok(slot
                .insert(Arc::new(KeyChanger::new(self)?, GFP_KERNEL)?)
                .clone()),
        }
    }
}
