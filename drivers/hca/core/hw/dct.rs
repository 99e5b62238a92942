// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The commands for the targets of the dynamically connected transport (DCTs).

use super::{cq::Cq, pd::Pd, srq::Srq};
use crate::core::{
    object::{Object, ObjectType},
    CmdError, Hca, Resource, Subscription, Uctx,
};
use connectx::{
    devx::Checked,
    ifc::{CreateDct, Dctc, MboxIn, ObjCmd, Opcode, QueryDct, QueryDctOut},
    Layout,
};
use io::sync::Completion;
use kernel::{
    prelude::*,
    sync::{Arc, UniqueArc},
    time::{Delta, Instant, Monotonic},
};

const DCT: ObjectType = ObjectType {
    destroy: Opcode::DestroyDct,
    resource: Some(Resource::Qp),
    class: None,
};

/// How often a drain looks for itself, in case the event was lost.
const NAP: Delta = Delta::from_secs(1);

context_fields! {
    /// What the verbs set between a DCT's creation and RTR, which is when the card first hears of it.
    DctParams of Dctc {
        port: u8 = PORT,
        pkey_index: u16 = PKEY_INDEX,
        remote_read: bool = RRE,
        remote_write: bool = RWE,
        remote_atomic: bool = RAE,
        atomic_mode: u8 = ATOMIC_MODE,
        counter_set_id: u8 = COUNTER_SET_ID,
        min_rnr_nak: u8 = MIN_RNR_NAK,
        mtu: u8 = MTU,
        tclass: u8 = TCLASS,
        flow_label: u32 = FLOW_LABEL,
        my_addr_index: u8 = MY_ADDR_INDEX,
        hop_limit: u8 = HOP_LIMIT,
        eth_prio: u8 = ETH_PRIO,
    }
}

#[derive(Clone)]
pub(crate) struct DctSpec {
    pub(crate) pd: Pd,
    pub(crate) srq: Srq,
    pub(crate) cq: Cq,
    /// What initiators must present.
    pub(crate) access_key: u64,
    pub(crate) user_index: u32,
    /// Short payloads go into the CQE, if that has 128 bytes.
    pub(crate) scatter: bool,
}

/// Dropping it sleeps until its requests have ended.
pub(crate) struct Dct {
    events: Option<Subscription>,
    drained: Arc<Completion>,
    object: Arc<Object>,
}

impl Dct {
    /// Makes a DCT, which takes requests at once.
    pub(crate) fn create(hca: &Hca, spec: DctSpec, params: DctParams) -> Result<Self, CmdError> {
        const SCATTER_64_BYTES: u8 = 2;

        let scatters = spec.scatter && spec.cq.has_128_byte_cqes();
        let context = Dctc::from(params)
            .with(Dctc::PD, spec.pd.pdn())
            .with(Dctc::SRQN_XRQN, spec.srq.srqn())
            .with(Dctc::CQN, spec.cq.cqn())
            .with(Dctc::DC_ACCESS_KEY, spec.access_key)
            .with(Dctc::USER_INDEX, spec.user_index)
            .with(Dctc::CS_RES, if scatters { SCATTER_64_BYTES } else { 0 });
        let command = CreateDct::default().with(CreateDct::CONTEXT, context);
        Self::start(hca, &MboxIn::stamp(command, spec.pd.uid()), spec)
    }

    /// Makes the DCT that a process has described. `holds` must keep all that it names.
    #[inline(never)]
    pub(crate) fn create_checked(
        hca: &Hca,
        uctx: &Uctx,
        command: &Checked<CreateDct>,
        holds: impl Send + Sync + 'static,
    ) -> Result<Self, CmdError> {
        Self::start(hca, &uctx.stamp(**command), holds)
    }

    fn start(
        hca: &Hca,
        command: &CreateDct,
        holds: impl Send + Sync + 'static,
    ) -> Result<Self, CmdError> {
        let drained = Arc::pin_init(Completion::new(), GFP_KERNEL)?;
        let place = UniqueArc::new_uninit(GFP_KERNEL)?;
        let object = place
            .write(Object::create(&hca.firmware, DCT, command, None, holds)?)
            .into();
        let mut dct = Self {
            events: None,
            drained: drained.clone(),
            object,
        };
        let handler = move |()| drained.complete();
        dct.events = Some(hca.notifier.drained_dcts.subscribe(dct.dctn(), handler)?);
        Ok(dct)
    }

    pub(crate) fn dctn(&self) -> u32 {
        self.object.number
    }

    fn context(&self) -> Result<Dctc> {
        let command = QueryDct::default().with(QueryDct::DCTN, self.dctn());
        Ok(self
            .object
            .firmware
            .cmd
            .exec(&command)?
            .get(QueryDctOut::CONTEXT))
    }

    pub(crate) fn query(&self) -> Result<DctParams> {
        self.context().map(Into::into)
    }
}

impl Drop for Dct {
    fn drop(&mut self) {
        let firmware = &self.object.firmware;
        firmware.release(
            &self
                .object
                .stamp(ObjCmd::new(Opcode::DrainDct, self.dctn())),
        );
        let start = Instant::<Monotonic>::now();
        let is_over = || {
            self.drained.wait_timeout(NAP)
                || self
                    .context()
                    .is_ok_and(|it| it.get(Dctc::STATE) == Dctc::DRAINED)
        };
        while !firmware.cmd.is_closed() && !is_over() {
            // A request may be waiting for its process's page fault, which is no reason for a reset.
            // The DCT reaches only what it holds, and MRs that have MKeys of their own.
            if start.elapsed() > firmware.cmd.timeout {
                return firmware.quarantine.hold(self.object.clone());
            }
        }
    }
}
