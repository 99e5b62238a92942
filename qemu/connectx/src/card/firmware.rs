// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The firmware: which commands it takes at each stage, and who carries them out.

mod function;
mod pages;
mod port;
mod queue;

use connectx::ifc::{
    AtomicCaps, CreateOut, MboxIn, ObjCmd, Opcode, QueryQCounter, QueryQCounterOut,
};
use connectx::layout::Field;
use connectx::Layout;
use ib_fabric::Fabric;

use super::refusal::{done, parse, reply, require, Code, Refusal, Reply};
use super::uar::{Uar, FIRST_UAR, UAR_SIZE};
use super::{Caps, Card};
use crate::profile::Profile;
use pages::Pages;
pub use queue::{CommandQueue, QUEUE_GEOMETRY};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Stage {
    Disabled,
    /// After `ENABLE_HCA`, and again after `TEARDOWN_HCA`.
    Enabled,
    /// After `INIT_HCA`.
    Running,
}

pub struct Firmware {
    stage: Stage,
    issi: u16,
    /// `TEARDOWN_HCA` has prepared for the write that disables the function.
    pub awaits_fast_teardown: bool,
    /// The current capabilities.
    pub caps: Caps,
    pub atomic_caps: AtomicCaps,
    pub pages: Pages,
}

impl Firmware {
    pub fn new(profile: Profile) -> Self {
        Self {
            stage: Stage::Disabled,
            issi: 0,
            awaits_fast_teardown: false,
            caps: profile.caps,
            atomic_caps: profile.atomic_caps,
            pages: Pages::default(),
        }
    }

    pub fn is_enabled(&self) -> bool {
        self.stage != Stage::Disabled
    }
}

/// The reply of a command that has made an object.
pub fn created(number: u32) -> Reply {
    reply(CreateOut::ZERO.with(CreateOut::NUMBER, number))
}

fn stages(opcode: Opcode) -> &'static [Stage] {
    use Opcode::*;
    match opcode {
        EnableHca => &[Stage::Disabled],
        SetIssi | SetHcaCap | InitHca | DisableHca => &[Stage::Enabled],
        Nop | QueryIssi | QueryPages | ManagePages | QueryHcaCap | QueryAdapter | AccessReg => {
            &[Stage::Enabled, Stage::Running]
        }
        _ => &[Stage::Running],
    }
}

impl Card {
    /// The limit that a logarithmic capability gives.
    pub(super) fn limit(&self, cap: Field<Caps, u8>) -> usize {
        1 << self.firmware.caps.get(cap)
    }

    pub(super) fn within(
        &self,
        cap: Field<Caps, u8>,
        value: u8,
        name: &str,
    ) -> Result<(), Refusal> {
        let most = self.firmware.caps.get(cap);
        require!(value <= most, "{name} is {value}, and the most is {most}");
        Ok(())
    }

    pub(super) fn offers(&self, cap: Field<Caps, bool>) -> Result<(), Refusal> {
        require!(
            self.firmware.caps.get(cap),
            "the capability that it needs is clear"
        );
        Ok(())
    }

    fn execute(&mut self, fabric: &mut Fabric, opcode: Opcode, input: &[u8]) -> Reply {
        use Opcode::*;
        let stage = self.firmware.stage;
        if !stages(opcode).contains(&stage) {
            return Err(Refusal::new(
                Code::SystemState,
                format!("the function is {stage:?}"),
            ));
        }
        require!(
            parse::<MboxIn>(input)?.0.get(MboxIn::UID) == 0,
            "there are no user contexts"
        );
        let number = parse::<ObjCmd>(input)?.0.get(ObjCmd::NUMBER);
        let (most_pds, most_xrcds) = (self.limit(Caps::LOG_MAX_PD), self.limit(Caps::LOG_MAX_XRCD));
        let most_uars = (self.limit(Caps::UAR_SZ) << 20) / UAR_SIZE as usize - FIRST_UAR as usize;
        let objects = &mut self.objects;
        match opcode {
            Nop => done(),
            EnableHca => self.enable_hca(),
            DisableHca => self.disable_hca(),
            InitHca => self.init_hca(fabric),
            TeardownHca => self.teardown_hca(fabric, input),
            QueryIssi => self.query_issi(),
            SetIssi => self.set_issi(input),
            QueryHcaCap => self.query_hca_cap(input),
            SetHcaCap => self.set_hca_cap(input),
            QueryAdapter => self.query_adapter(),
            SetDriverVersion => self.offers(Caps::DRIVER_VERSION).and(done()),
            QueryPages => self.query_pages(input),
            ManagePages => self.manage_pages(input),

            AccessReg => self.access_reg(fabric, input),
            MadIfc => self.mad_ifc(fabric, input),
            QueryHcaVportContext => self.query_vport(fabric, input),
            ModifyHcaVportContext => self.modify_vport(fabric, input),
            QueryHcaVportGid => self.query_gid(fabric, input),
            QueryHcaVportPkey => self.query_pkey(fabric, input),
            QueryVportCounter => self.query_vport_counter(fabric, input),

            AllocPd => created(objects.pds.insert(most_pds, drop)?),
            DeallocPd => objects.pds.remove(number).and(done()),
            AllocXrcd => created(objects.xrcds.insert(most_xrcds, drop)?),
            DeallocXrcd => objects.xrcds.remove(number).and(done()),
            AllocUar => created(objects.uars.insert(most_uars, |_| Uar::default())?),
            DeallocUar => objects.uars.remove(number).and(done()),
            AllocQCounter => self.alloc_q_counter(),
            DeallocQCounter => objects.counters.remove(number).and(done()),
            QueryQCounter => self.query_q_counter(input),

            CreateEq => self.create_eq(input),
            DestroyEq => self.destroy_eq(number),
            QueryEq => self.query_eq(number),
            CreateCq => self.create_cq(input),
            DestroyCq => self.destroy_cq(number),
            QueryCq => self.query_cq(number),
            ModifyCq => self.modify_cq(input),
            CreateMkey => self.create_mkey(input),
            DestroyMkey => self.destroy_mkey(number),
            QueryMkey => self.query_mkey(number),
            CreateRmp => self.create_rmp(input),
            ModifyRmp => self.modify_rmp(input),
            CreateXrcSrq => self.create_xrc_srq(input),
            ArmXrcSrq => self.arm_xrc_srq(input),
            DestroyRmp | DestroyXrcSrq => self.destroy_srq(number, opcode == DestroyXrcSrq),
            QueryRmp | QueryXrcSrq => self.query_srq(number, opcode == QueryXrcSrq),
            CreateSq => self.create_sq(input),
            ModifySq => self.modify_sq(input),
            DestroySq => self.destroy_sq(number),

            CreateQp => self.create_qp(input),
            DestroyQp => self.destroy_qp(number),
            QueryQp => self.query_qp(number),
            Rst2InitQp | Init2InitQp | Init2RtrQp | Rtr2RtsQp | Rts2RtsQp | Sqerr2RtsQp
            | SqdRtsQp | ToErrQp | ToRstQp => self.modify_qp(opcode, number, input),
            AttachToMcg => self.attach(input),
            DetachFromMcg => self.detach(input),
            _ => Err(Refusal::new(Code::Opcode, "no capability offers it")),
        }
    }

    fn alloc_q_counter(&mut self) -> Reply {
        let most = self.firmware.caps.get(Caps::MAX_QP_CNT);
        require!(most > 0, "queue counters are not offered");
        created(
            self.objects
                .counters
                .insert(most.into(), |_| QueryQCounterOut::ZERO)?,
        )
    }

    fn query_q_counter(&mut self, input: &[u8]) -> Reply {
        let (command, _) = parse::<QueryQCounter>(input)?;
        let set = self
            .objects
            .counters
            .find(command.get(QueryQCounter::COUNTER_SET_ID).into())?;
        match command.get(QueryQCounter::CLEAR) {
            true => reply(std::mem::replace(set, QueryQCounterOut::ZERO)),
            false => reply(*set),
        }
    }
}
