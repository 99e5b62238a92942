// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! User contexts: who owns each object, and what a command with a uid may name.
//!
//! **The firmware's rules are not public, so all of these are assumed.** They are the least that
//! would make the stock driver's DEVX safe.

use std::collections::BTreeMap;

use connectx::ifc::{
    Cqc, CreateCq, CreateDct, CreateMkey, CreateOut, CreatePsv, CreatePsvOut, CreateQp, CreateRmp,
    CreateUctx, CreateXrq, Dctc, MboxIn, Mkc, Opcode, Qpc, QueryLagOut, Rmpc, Wq, Xrqc, SHARED_UID,
};
use connectx::Layout;

use super::blame::Owner;
use super::cmd::{
    created, done, parse, reply, require, Cmd, CmdError, CmdResult, CmdStatus, Commands, Handler,
};
use super::{Caps, Card};

pub const COMMANDS: Commands = &[
    (Opcode::CreateUctx, |card, cmd| card.create_uctx(cmd.input)),
    (Opcode::DestroyUctx, |card, cmd| {
        card.objects.uctxs.remove(cmd.number).and(done())
    }),
    (Opcode::QueryLag, |_, _| reply(QueryLagOut::ZERO)),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Kind {
    Pd,
    Uar,
    Umem,
    Counter,
    Eq,
    Cq,
    Qp,
    Srq,
    Dct,
    Mkey,
    Psv,
}

#[derive(Clone, Copy, PartialEq)]
enum Action {
    Create,
    Use,
    Destroy,
}

/// What a command does to the object that it, or its reply, names in the usual place.
fn action(opcode: Opcode) -> Option<(Kind, Action)> {
    use {Action::*, Opcode::*};
    Some(match opcode {
        AllocPd => (Kind::Pd, Create),
        DeallocPd => (Kind::Pd, Destroy),
        AllocUar => (Kind::Uar, Create),
        DeallocUar => (Kind::Uar, Destroy),
        CreateUmem => (Kind::Umem, Create),
        DestroyUmem => (Kind::Umem, Destroy),
        AllocQCounter => (Kind::Counter, Create),
        DeallocQCounter => (Kind::Counter, Destroy),
        CreateEq => (Kind::Eq, Create),
        DestroyEq => (Kind::Eq, Destroy),
        CreateCq => (Kind::Cq, Create),
        QueryCq | ModifyCq => (Kind::Cq, Use),
        DestroyCq => (Kind::Cq, Destroy),
        CreateQp => (Kind::Qp, Create),
        Rst2InitQp | Init2InitQp | Init2RtrQp | Rtr2RtsQp | Rts2RtsQp | Sqerr2RtsQp | SqdRtsQp
        | ToErrQp | ToRstQp | QueryQp | AttachToMcg | DetachFromMcg => (Kind::Qp, Use),
        DestroyQp => (Kind::Qp, Destroy),
        CreateRmp | CreateXrq => (Kind::Srq, Create),
        ModifyRmp | QueryRmp | ArmRq | QueryXrq => (Kind::Srq, Use),
        DestroyRmp | DestroyXrq => (Kind::Srq, Destroy),
        CreateDct => (Kind::Dct, Create),
        DrainDct | QueryDct => (Kind::Dct, Use),
        DestroyDct => (Kind::Dct, Destroy),
        CreateMkey => (Kind::Mkey, Create),
        QueryMkey => (Kind::Mkey, Use),
        DestroyMkey => (Kind::Mkey, Destroy),
        CreatePsv => (Kind::Psv, Create),
        DestroyPsv => (Kind::Psv, Destroy),
        _ => return None,
    })
}

/// The objects that the context in a command would use. It may name any others as placeholders.
fn references(opcode: Opcode, input: &[u8]) -> Result<Vec<(Kind, u32)>, CmdError> {
    const DCI: u8 = 5;
    let counter = |id: u8| (id != 0).then_some((Kind::Counter, id.into()));
    Ok(match opcode {
        Opcode::CreateCq => {
            let cqc = parse::<CreateCq>(input)?.0.get(CreateCq::CONTEXT);
            vec![
                (Kind::Uar, cqc.get(Cqc::UAR_PAGE)),
                (Kind::Eq, cqc.get(Cqc::C_EQN)),
            ]
        }
        Opcode::CreateQp => {
            let qpc = parse::<CreateQp>(input)?.0.get(CreateQp::QPC);
            require!(
                !qpc.get(Qpc::FRE) && !qpc.get(Qpc::RLKY),
                "a user context cannot have a privileged QP"
            );
            let (sends, rq_type) = (!qpc.get(Qpc::NO_SQ), qpc.get(Qpc::RQ_TYPE));
            let receives = rq_type != 3 && qpc.get(Qpc::ST) != DCI;
            let fields = [
                (true, Kind::Pd, Qpc::PD),
                (sends, Kind::Uar, Qpc::UAR_PAGE),
                (sends, Kind::Cq, Qpc::CQN_SND),
                (receives, Kind::Cq, Qpc::CQN_RCV),
                (receives && rq_type == 1, Kind::Srq, Qpc::SRQN_RMPN_XRQN),
            ];
            let used = fields.into_iter().filter(|&(is_used, ..)| is_used);
            used.map(|(_, kind, field)| (kind, qpc.get(field)))
                .collect()
        }
        Opcode::Rst2InitQp => {
            let qpc = parse::<CreateQp>(input)?.0.get(CreateQp::QPC);
            require!(
                !qpc.get(Qpc::RLKY),
                "a user context cannot have a privileged QP"
            );
            counter(qpc.get(Qpc::COUNTER_SET_ID)).into_iter().collect()
        }
        Opcode::CreateRmp => {
            let wq = parse::<CreateRmp>(input)?
                .0
                .get(CreateRmp::CONTEXT)
                .get(Rmpc::WQ);
            vec![(Kind::Pd, wq.get(Wq::PD))]
        }
        Opcode::CreateXrq => {
            let xrqc = parse::<CreateXrq>(input)?.0.get(CreateXrq::CONTEXT);
            vec![
                (Kind::Pd, xrqc.get(Xrqc::WQ).get(Wq::PD)),
                (Kind::Cq, xrqc.get(Xrqc::CQN)),
            ]
        }
        Opcode::CreateDct => {
            let dctc = parse::<CreateDct>(input)?.0.get(CreateDct::CONTEXT);
            let fields = [
                (Kind::Pd, Dctc::PD),
                (Kind::Cq, Dctc::CQN),
                (Kind::Srq, Dctc::SRQN_XRQN),
            ];
            let named = fields
                .into_iter()
                .map(|(kind, field)| (kind, dctc.get(field)));
            named
                .chain(counter(dctc.get(Dctc::COUNTER_SET_ID)))
                .collect()
        }
        Opcode::CreateMkey => {
            let mkc = parse::<CreateMkey>(input)?.0.get(CreateMkey::CONTEXT);
            require!(
                mkc.get(Mkc::ACCESS_MODE_4_2) == 0 && mkc.get(Mkc::ACCESS_MODE_1_0) >= 2,
                "a user context can have only indirect MKeys"
            );
            vec![(Kind::Pd, mkc.get(Mkc::PD))]
        }
        Opcode::CreatePsv => {
            let command = parse::<CreatePsv>(input)?.0;
            require!(
                command.get(CreatePsv::NUM_PSV) == 1,
                "a user context makes one PSV at a time"
            );
            vec![(Kind::Pd, command.get(CreatePsv::PD))]
        }
        _ => Vec::new(),
    })
}

struct Owned {
    uid: u16,
    /// Those that hold its queue and its doorbell record.
    umems: Vec<u32>,
}

/// The objects that are not the kernel's alone.
#[derive(Default)]
pub struct Owners(BTreeMap<(Kind, u32), Owned>);

impl Owners {
    fn check(&self, uid: u16, (kind, number): (Kind, u32)) -> Result<(), CmdError> {
        match self.0.get(&(kind, number)).map(|owned| owned.uid) {
            Some(owner) if owner == uid || owner == SHARED_UID => Ok(()),
            _ => Err(CmdError::new(
                CmdStatus::BadRes,
                format!("{kind:?} {number:#x} does not belong to uid {uid:#x}"),
            )),
        }
    }
}

impl Card {
    fn create_uctx(&mut self, input: &[u8]) -> CmdResult {
        require!(
            self.firmware.caps.get(Caps::LOG_MAX_UCTX) > 0,
            "there are no user contexts"
        );
        let privileges = parse::<CreateUctx>(input)?.0.get(CreateUctx::CAP);
        require!(privileges == 0, "no privilege is offered");
        let limit = self.limit(Caps::LOG_MAX_UCTX);
        created(self.objects.uctxs.insert(limit, drop)?)
    }

    /// Runs a command, within the bounds of its uid. The kernel's, which is 0, has none.
    pub(super) fn run_for_uid(&mut self, cmd: Cmd<'_>, handler: Handler) -> CmdResult {
        let uid = parse::<MboxIn>(cmd.input)?.0.get(MboxIn::UID);
        let (opcode, number) = (cmd.opcode, cmd.number);
        let (output, umems) = match uid {
            0 => (handler(self, cmd)?, Vec::new()),
            SHARED_UID => {
                require!(
                    matches!(opcode, Opcode::CreateEq | Opcode::AllocQCounter)
                        && self.firmware.caps.get(Caps::LOG_MAX_UCTX) > 0,
                    "only user contexts share, and only EQs and Q counters"
                );
                (handler(self, cmd)?, Vec::new())
            }
            _ => self.run_for_user(uid, cmd, handler)?,
        };
        let is_user = |uid| ![0, SHARED_UID].contains(&uid);
        let objects = &mut self.objects;
        match action(opcode) {
            Some((kind, Action::Create)) if uid != 0 => {
                let number = match kind {
                    Kind::Psv => parse::<CreatePsvOut>(&output)?
                        .0
                        .get(CreatePsvOut::PSV0_INDEX),
                    _ => parse::<CreateOut>(&output)?.0.get(CreateOut::NUMBER),
                };
                if is_user(uid) {
                    objects.uctxs.hold(uid.into());
                }
                umems.iter().for_each(|&umem| objects.umems.hold(umem));
                objects
                    .owners
                    .0
                    .insert((kind, number), Owned { uid, umems });
            }
            Some((kind, Action::Destroy)) => {
                if let Some(Owned { uid, umems }) = objects.owners.0.remove(&(kind, number)) {
                    if is_user(uid) {
                        objects.uctxs.release(uid.into());
                    }
                    umems
                        .into_iter()
                        .for_each(|umem| objects.umems.release(umem));
                }
            }
            _ => {}
        }
        Ok(output)
    }

    /// Also returns the umems that the command has named.
    fn run_for_user(
        &mut self,
        uid: u16,
        cmd: Cmd<'_>,
        handler: Handler,
    ) -> Result<(Vec<u8>, Vec<u32>), CmdError> {
        require!(
            self.firmware.caps.get(Caps::LOG_MAX_UCTX) > 0,
            "there are no user contexts"
        );
        self.objects.uctxs.find(uid.into())?;
        let opcode = cmd.opcode;
        if opcode == Opcode::QueryHcaCap {
            // Libraries ask for pages without looking whether the card has them, and pyverbs has
            // room for only the start of one.
            let mut output =
                handler(self, cmd).map_err(|it| CmdError::benign(it.code, it.reason))?;
            output.truncate(self.commands.output_length);
            return Ok((output, Vec::new()));
        }
        let (input, umems) = self
            .admit(uid, &cmd)
            .map_err(|error| self.blame_process(opcode, error))?;
        let input = &input;
        let output = handler(self, Cmd { input, ..cmd });
        // Only a process puts a queue in a umem.
        let output = output.map_err(|error| match umems.is_empty() {
            true => error,
            false => self.blame_process(opcode, error),
        })?;
        Ok((output, umems))
    }

    /// Checks what a command names, and returns it with DMA addresses in the place of its umems.
    fn admit(&mut self, uid: u16, cmd: &Cmd<'_>) -> Result<(Vec<u8>, Vec<u32>), CmdError> {
        let subject = action(cmd.opcode).filter(|&(_, action)| action != Action::Create);
        let subject = subject.map(|(kind, _)| (kind, cmd.number));
        let (input, umems) = self.resolve_umems(cmd.opcode, cmd.input)?;
        let mut names = (references(cmd.opcode, cmd.input)?.into_iter())
            .chain(subject)
            .chain(umems.iter().map(|&umem| (Kind::Umem, umem)));
        names.try_for_each(|(kind, number)| {
            // A page of UARs is owned under the number of its first.
            let span = if kind == Kind::Uar {
                self.uars_per_page()
            } else {
                1
            };
            self.objects
                .owners
                .check(uid, (kind, number - number % span))
        })?;
        Ok((input, umems))
    }

    fn blame_process(&mut self, opcode: Opcode, error: CmdError) -> CmdError {
        if error.is_violation {
            let reason = format_args!("{}: {}", opcode.name(), error.reason);
            self.host.blame(Owner::Process, reason);
        }
        CmdError::benign(error.code, error.reason)
    }
}
