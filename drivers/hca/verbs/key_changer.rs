// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Changing a key in place. No command does that: it takes a request on a special kind of QP.

use super::{backing::Backing, cq::CqLink, fillers::Fillers, Provider};
use crate::{
    fw::Object,
    queue::{KeyRing, QueueMemory},
};
use connectx::{
    ifc::{AddressPath, CreateQp, GeneralCaps, ModifyQp, Opcode, Qpc},
    qp::{self, Service},
    Layout,
};
use kernel::prelude::*;
use rdma::{Access, Mtu};

/// Room for one request.
const BLOCKS: u32 = 4;

struct Resources {
    backing: Backing,
    _cq: CqLink,
    _fillers: Fillers,
}

pub(super) struct KeyChanger {
    ring: KeyRing,
    _qp: Object<Resources>,
}

impl KeyChanger {
    fn new(device: &Provider) -> Result<Self> {
        let (hca, fillers) = (&device.hca, &device.fillers);
        let shape = device.limits.send_ring(BLOCKS).ok_or(EINVAL)?;
        let (memory, cq) = (
            QueueMemory::new(hca, shape.bytes())?,
            CqLink::for_kernel(device, 1, 0)?,
        );
        let completions = cq.queue.clone().ok_or(EINVAL)?;
        let backing = Backing::Kernel(memory.clone());
        let common = Qpc::ZERO
            .with(Qpc::ST, Service::Umr as u8)
            .with(Qpc::PM_STATE, qp::MIGRATED)
            .with(Qpc::CQN_SND, cq.number())
            .with(Qpc::CQN_RCV, cq.number());
        let context = common
            .with(Qpc::FRE, true)
            .with(Qpc::RLKY, true)
            .with(Qpc::UAR_PAGE, hca.doorbells.number())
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

        let context = common
            .with(Qpc::PD, fillers.pd.number())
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
        Ok(Self {
            ring: KeyRing::new(memory, shape, completions, qp.number()),
            _qp: qp,
        })
    }
}

impl Provider {
    /// Gives a key other rights. Returns false if the card cannot make that change in place.
    pub(super) fn change_rights(&self, key: u32, from: Access, to: Access) -> Result<bool> {
        let with_atomic =
            self.cap(GeneralCaps::ATOMIC) && !self.cap(GeneralCaps::UMR_MODIFY_ATOMIC_DISABLED);
        let differs = |right| from.contains(right) != to.contains(right);
        if differs(Access::RELAXED_ORDERING) || (differs(Access::REMOTE_ATOMIC) && !with_atomic) {
            return Ok(false);
        }
        let mut slot = self.key_changer.lock();
        // Made on first use, and again after a failure.
        let mut changer = slot.take().map_or_else(|| KeyChanger::new(self), Ok)?;
        changer.ring.set_access(&self.hca, key, to, with_atomic)?;
        *slot = Some(changer);
        Ok(true)
    }
}
