// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The targets of the dynamically connected transport (DCTs), and their connections.

use std::collections::BTreeMap;

use connectx::ifc::{AddressPath, AtomicCaps, CreateDct, Dctc, Opcode, QueryDctOut};
use connectx::Layout;
use ib_fabric::{Gid, Lid};

use super::cmd::{created, done, parse, reply, require, CmdError, CmdResult, CmdStatus, Commands};
use super::eq::EventType;
use super::host::{Time, Timer, MILLISECOND};
use super::modify_qp::check_path;
use super::{Caps, Card, MASK_24};

pub const COMMANDS: Commands = &[
    (Opcode::CreateDct, |card, cmd| card.create_dct(cmd.input)),
    (Opcode::DrainDct, |card, cmd| card.drain_dct(cmd.number)),
    (Opcode::DestroyDct, |card, cmd| card.destroy_dct(cmd.number)),
    (Opcode::QueryDct, |card, cmd| {
        let context = card.objects.dcts.find(cmd.number)?.context;
        reply(QueryDctOut::ZERO.with(QueryDctOut::CONTEXT, context))
    }),
];

/// DCRs have numbers that no command, doorbell or packet can name.
pub const FIRST_DCR: u32 = MASK_24 + 1;
/// Long enough that a driver which does not wait for the event is caught.
const DRAIN_TIME: Time = 10 * MILLISECOND;

pub struct Dct {
    pub context: Dctc,
    /// The DCR of each initiator's latest connection, by its LID, its GID under RoCE, and its QPN.
    pub dcrs: BTreeMap<(Lid, Option<Gid>, u32), u32>,
}

/// What the context says of the path on which the DCT answers.
pub fn path_of(context: &Dctc) -> AddressPath {
    AddressPath::ZERO
        .with(AddressPath::VHCA_PORT_NUM, context.get(Dctc::PORT))
        .with(AddressPath::PKEY_INDEX, context.get(Dctc::PKEY_INDEX))
        .with(
            AddressPath::SRC_ADDR_INDEX,
            context.get(Dctc::MY_ADDR_INDEX),
        )
        .with(AddressPath::HOP_LIMIT, context.get(Dctc::HOP_LIMIT))
        .with(AddressPath::TCLASS, context.get(Dctc::TCLASS))
        .with(AddressPath::DSCP, context.get(Dctc::TCLASS) >> 2)
        .with(AddressPath::ETH_PRIO, context.get(Dctc::ETH_PRIO))
        .with(AddressPath::FLOW_LABEL, context.get(Dctc::FLOW_LABEL))
}

impl Card {
    fn create_dct(&mut self, input: &[u8]) -> CmdResult {
        self.offers(Caps::DCT)?;
        let context = (parse::<CreateDct>(input)?.0.get(CreateDct::CONTEXT))
            .with(Dctc::STATE, Dctc::ACTIVE)
            .with(Dctc::DC_ACCESS_KEY_VIOLATION_COUNT, 0);
        let [pd, cq, srq] = [Dctc::PD, Dctc::CQN, Dctc::SRQN_XRQN].map(|field| context.get(field));
        self.objects.pds.find(pd)?;
        self.objects.cqs.find(cq)?;
        if self.objects.srqs.find(srq)?.xrc().is_some() {
            return Err(CmdError::benign(
                CmdStatus::BadParam,
                "the SRQ is of the other kind",
            ));
        }
        if let counters @ 1.. = context.get(Dctc::COUNTER_SET_ID) {
            self.objects.counters.find(counters.into())?;
        }
        let mtu = context.get(Dctc::MTU);
        require!((1..=5).contains(&mtu), "mtu is {mtu}");
        let has_grh = !self.profile.caps.is_ethernet();
        check_path(&path_of(&context).with(AddressPath::GRH, has_grh))?;
        self.check_atomic_mode(context.get(Dctc::ATOMIC_MODE), AtomicCaps::ATOMIC_SIZE_DC)?;

        let (limit, dcrs) = (self.limit(Caps::LOG_MAX_QP), BTreeMap::new());
        let number = self.objects.dcts.insert(limit, |_| Dct { context, dcrs })?;
        self.objects.pds.hold(pd);
        self.objects.cqs.hold(cq);
        self.objects.srqs.hold(srq);
        created(number)
    }

    fn drain_dct(&mut self, number: u32) -> CmdResult {
        let dct = self.objects.dcts.find(number)?;
        if dct.context.get(Dctc::STATE) != Dctc::DRAINING {
            dct.context.set(Dctc::STATE, Dctc::DRAINING);
            self.host
                .timers
                .insert((self.host.now + DRAIN_TIME, Timer::Drain(number)));
        }
        done()
    }

    pub(super) fn finish_drain(&mut self, number: u32) {
        let Some(dct) = self.objects.dcts.get_mut(number) else {
            return;
        };
        dct.context.set(Dctc::STATE, Dctc::DRAINED);
        for dcr in std::mem::take(&mut dct.dcrs).into_values() {
            self.close_dcr(dcr);
        }
        self.raise_for(number, EventType::DctDrained);
    }

    /// Ends a connection. A receive WQE that it was filling completes as flushed.
    pub(super) fn close_dcr(&mut self, number: u32) {
        self.with_qp(number, Self::fail_qp);
        self.objects.dcrs.remove(number).expect("its DCT had it");
    }

    fn destroy_dct(&mut self, number: u32) -> CmdResult {
        if self.objects.dcts.find(number)?.context.get(Dctc::STATE) != Dctc::DRAINED {
            let reason = format!("DCT {number:#x} has not drained");
            return Err(CmdError::new(CmdStatus::BadResState, reason));
        }
        let context = self.objects.dcts.remove(number)?.context;
        self.objects.pds.release(context.get(Dctc::PD));
        self.objects.cqs.release(context.get(Dctc::CQN));
        self.objects.srqs.release(context.get(Dctc::SRQN_XRQN));
        done()
    }
}
