// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The commands for transport interfaces: TIRs, which hash received frames, and TISs, as which SQs
//! send. Both belong to a transport domain.

use super::{qp::Qp, rq::Rqt};
use crate::core::{
    object::{Object, ObjectType},
    Hca,
};
use connectx::{
    ifc::{CreateTir, CreateTis, ModifyTir, Opcode, Tirc},
    Layout,
};
use kernel::{prelude::*, sync::Arc};

#[derive(Clone)]
pub(crate) struct TransportDomain(Arc<Object>);

impl TransportDomain {
    pub(crate) fn alloc(hca: &Hca) -> Result<Self> {
        let kind = ObjectType::plain(Opcode::DeallocTransportDomain);
        let object = Object::alloc(&hca.firmware, kind, Opcode::AllocTransportDomain)?;
        Ok(Self(Arc::new(object, GFP_KERNEL)?))
    }
}

#[derive(Clone)]
pub(crate) struct Tis(Arc<Object>);

impl Tis {
    pub(crate) fn create(
        hca: &Hca,
        domain: &TransportDomain,
        underlay: Option<Arc<Qp>>,
    ) -> Result<Self> {
        let command = CreateTis::default()
            .with(CreateTis::TRANSPORT_DOMAIN, domain.0.number)
            .with(
                CreateTis::UNDERLAY_QPN,
                underlay.as_ref().map_or(0, |qp| qp.qpn()),
            );
        let (kind, holds) = (
            ObjectType::plain(Opcode::DestroyTis),
            (domain.clone(), underlay),
        );
        let object = Object::create(&hca.firmware, kind, &command, None, holds)?;
        Ok(Self(Arc::new(object, GFP_KERNEL)?))
    }

    pub(super) fn tisn(&self) -> u32 {
        self.0.number
    }
}

#[derive(Clone)]
pub(crate) struct Tir(Arc<Object>);

impl Tir {
    /// `context` says what to hash, and how.
    pub(crate) fn create(
        hca: &Hca,
        domain: &TransportDomain,
        rqt: &Rqt,
        context: Tirc,
    ) -> Result<Self> {
        const INDIRECT: u8 = 1;
        let context = context
            .with(Tirc::DISP_TYPE, INDIRECT)
            .with(Tirc::INDIRECT_TABLE, rqt.rqtn())
            .with(Tirc::TRANSPORT_DOMAIN, domain.0.number);
        let command = CreateTir::default().with(CreateTir::CONTEXT, context);
        let (kind, holds) = (
            ObjectType::plain(Opcode::DestroyTir),
            (domain.clone(), rqt.clone()),
        );
        let object = Object::create(&hca.firmware, kind, &command, None, holds)?;
        Ok(Self(Arc::new(object, GFP_KERNEL)?))
    }

    pub(super) fn tirn(&self) -> u32 {
        self.0.number
    }

    pub(crate) fn set_hash(&self, context: Tirc) -> Result {
        self.modify(ModifyTir::default().with(ModifyTir::HASH, true), context)
    }

    /// Says whether it takes the frames that its own transport domain has sent.
    pub(crate) fn set_self_loopback(&self, is_allowed: bool) -> Result {
        let context = Tirc::ZERO.with(Tirc::SELF_LB_BLOCK, if is_allowed { 0b11 } else { 0 });
        self.modify(
            ModifyTir::default().with(ModifyTir::SELF_LB_EN, true),
            context,
        )
    }

    fn modify(&self, command: ModifyTir, context: Tirc) -> Result {
        let command = command
            .with(ModifyTir::TIRN, self.tirn())
            .with(ModifyTir::CONTEXT, context);
        self.0.firmware.cmd.exec(&command)?;
        Ok(())
    }
}
