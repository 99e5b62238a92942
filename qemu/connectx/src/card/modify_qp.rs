// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The transitions of a QP. Each takes from the command's context only the fields that it defines.

use connectx::ifc::{AddressPath, AtomicCaps, ModifyQp, Opcode, Qpc};
use connectx::layout::{Field, Value};
use connectx::Layout;
use ib_fabric::{GID_TABLE_SIZE, PKEY_TABLE_SIZE};

use super::cmd::{done, parse, require, Cmd, CmdError, CmdResult, CmdStatus, Commands};
use super::qp::{Qp, QpState, RqType, ServiceType};
use super::transport::{Requester, Responder, ARMED, MIGRATED, REARM};
use super::{Caps, Card};

pub const COMMANDS: Commands = &[
    (Opcode::Rst2InitQp, Card::modify_qp),
    (Opcode::Init2InitQp, Card::modify_qp),
    (Opcode::Init2RtrQp, Card::modify_qp),
    (Opcode::Rtr2RtsQp, Card::modify_qp),
    (Opcode::Rts2RtsQp, Card::modify_qp),
    (Opcode::Sqerr2RtsQp, Card::modify_qp),
    (Opcode::SqdRtsQp, Card::modify_qp),
    (Opcode::ToErrQp, Card::modify_qp),
    (Opcode::ToRstQp, Card::modify_qp),
];

// The bits of `opt_param_mask`.
const ALT_ADDR_PATH: u32 = 1 << 0;
const RRE: u32 = 1 << 1;
const RAE: u32 = 1 << 2;
const RWE: u32 = 1 << 3;
const PKEY_INDEX: u32 = 1 << 4;
const Q_KEY: u32 = 1 << 5;
const RNR_TIMEOUT: u32 = 1 << 6;
const PM_STATE: u32 = 1 << 10;
const DRAIN_SIGERR: u32 = 1 << 11;
const PRI_PORT: u32 = 1 << 16;
const COUNTER_SET_ID: u32 = 1 << 25;
const ACCESS: u32 = RRE | RAE | RWE;

/// The state that a transition starts from, the one that it ends in, and its optional fields.
fn rule(opcode: Opcode, service: ServiceType) -> Option<(QpState, QpState, u32)> {
    let (from, to, optional) = match opcode {
        Opcode::Rst2InitQp => (QpState::Rst, QpState::Init, 0),
        Opcode::Init2InitQp => (
            QpState::Init,
            QpState::Init,
            ACCESS | PKEY_INDEX | PRI_PORT | Q_KEY | DRAIN_SIGERR,
        ),
        Opcode::Init2RtrQp => (
            QpState::Init,
            QpState::Rtr,
            ACCESS | PKEY_INDEX | ALT_ADDR_PATH | Q_KEY,
        ),
        Opcode::Rtr2RtsQp => (
            QpState::Rtr,
            QpState::Rts,
            ACCESS | ALT_ADDR_PATH | PM_STATE | RNR_TIMEOUT | Q_KEY,
        ),
        Opcode::Rts2RtsQp => (
            QpState::Rts,
            QpState::Rts,
            ACCESS | ALT_ADDR_PATH | PM_STATE | RNR_TIMEOUT | Q_KEY | COUNTER_SET_ID,
        ),
        Opcode::Sqerr2RtsQp => (QpState::Sqer, QpState::Rts, ACCESS | RNR_TIMEOUT | Q_KEY),
        Opcode::SqdRtsQp => (QpState::Sqd, QpState::Rts, ACCESS | RNR_TIMEOUT | Q_KEY),
        _ => return None,
    };
    let foreign = match service {
        ServiceType::Rc | ServiceType::Xrc => Q_KEY,
        // UCX sets a DCI's `atomic_mode` with RAE.
        ServiceType::Dci => Q_KEY | RRE | RWE | ALT_ADDR_PATH | PM_STATE,
        ServiceType::Uc => Q_KEY | RRE | RAE | RNR_TIMEOUT,
        _ => ACCESS | ALT_ADDR_PATH | PM_STATE | RNR_TIMEOUT,
    };
    Some((from, to, optional & !foreign))
}

/// A context that is being changed by the one in a command.
struct QpcUpdate {
    context: Qpc,
    given: Qpc,
}

impl QpcUpdate {
    fn take<T: Value>(&mut self, field: Field<Qpc, T>) {
        self.context.set(field, self.given.get(field));
    }

    fn take_from_path<T: Value>(&mut self, field: Field<AddressPath, T>) {
        let value = self.given.get(Qpc::PRIMARY_ADDRESS_PATH).get(field);
        let path = self
            .context
            .get(Qpc::PRIMARY_ADDRESS_PATH)
            .with(field, value);
        self.context.set(Qpc::PRIMARY_ADDRESS_PATH, path);
    }

    fn take_optional(&mut self, mask: u32) {
        type Take = fn(&mut QpcUpdate);
        let fields: [(u32, Take); 10] = [
            (DRAIN_SIGERR, |change| change.take(Qpc::DRAIN_SIGERR)),
            (ALT_ADDR_PATH, |change| {
                change.take(Qpc::SECONDARY_ADDRESS_PATH)
            }),
            (RRE, |change| change.take(Qpc::RRE)),
            (RAE, |change| {
                change.take(Qpc::RAE);
                change.take(Qpc::ATOMIC_MODE);
            }),
            (RWE, |change| change.take(Qpc::RWE)),
            (PKEY_INDEX, |change| {
                change.take_from_path(AddressPath::PKEY_INDEX)
            }),
            (Q_KEY, |change| change.take(Qpc::Q_KEY)),
            (RNR_TIMEOUT, |change| change.take(Qpc::MIN_RNR_NAK)),
            (PRI_PORT, |change| {
                change.take_from_path(AddressPath::VHCA_PORT_NUM)
            }),
            (COUNTER_SET_ID, |change| change.take(Qpc::COUNTER_SET_ID)),
        ];
        for (_, take) in fields.into_iter().filter(|(bit, _)| mask & bit != 0) {
            take(self);
        }
    }

    fn take_required(&mut self, opcode: Opcode, service: ServiceType) {
        match opcode {
            Opcode::Rst2InitQp => {
                self.take_optional(ACCESS | PKEY_INDEX | PRI_PORT | Q_KEY | COUNTER_SET_ID);
                self.take(Qpc::RLKY);
                self.take(Qpc::DETH_SQPN);
                self.context.set(Qpc::PM_STATE, MIGRATED);
                if service == ServiceType::RegUmr {
                    self.take(Qpc::PD);
                }
            }
            Opcode::Init2RtrQp => {
                self.take(Qpc::MTU);
                self.take(Qpc::LOG_MSG_MAX);
                if service.is_connected() {
                    self.take_route();
                    self.take(Qpc::REMOTE_QPN);
                    self.take(Qpc::NEXT_RCV_PSN);
                    self.take(Qpc::LOG_RRA_MAX);
                    self.take(Qpc::MIN_RNR_NAK);
                }
            }
            Opcode::Rtr2RtsQp => {
                self.take(Qpc::NEXT_SEND_PSN);
                if service.is_reliable() {
                    self.take(Qpc::LOG_SRA_MAX);
                    self.take(Qpc::RETRY_COUNT);
                    self.take(Qpc::RNR_RETRY);
                    self.take_from_path(AddressPath::ACK_TIMEOUT);
                }
            }
            _ => {}
        }
    }

    /// Takes the primary path, but for the parts that other transitions set.
    fn take_route(&mut self) {
        let old = self.context.get(Qpc::PRIMARY_ADDRESS_PATH);
        let path = self
            .given
            .get(Qpc::PRIMARY_ADDRESS_PATH)
            .with(AddressPath::PKEY_INDEX, old.get(AddressPath::PKEY_INDEX))
            .with(
                AddressPath::VHCA_PORT_NUM,
                old.get(AddressPath::VHCA_PORT_NUM),
            )
            .with(AddressPath::ACK_TIMEOUT, 0);
        self.context.set(Qpc::PRIMARY_ADDRESS_PATH, path);
    }
}

pub fn check_path(path: &AddressPath) -> Result<(), CmdError> {
    let (port, pkey) = (
        path.get(AddressPath::VHCA_PORT_NUM),
        path.get(AddressPath::PKEY_INDEX),
    );
    require!(port == 1, "there is no port {port}");
    require!(
        usize::from(pkey) < PKEY_TABLE_SIZE,
        "there is no P_Key index {pkey}"
    );
    let gid = path.get(AddressPath::SRC_ADDR_INDEX);
    require!(
        !path.get(AddressPath::GRH) || usize::from(gid) < GID_TABLE_SIZE,
        "there is no GID index {gid}"
    );
    Ok(())
}

impl Card {
    fn modify_qp(&mut self, cmd: Cmd<'_>) -> CmdResult {
        let Cmd {
            opcode,
            number,
            input,
            ..
        } = cmd;
        self.objects.qps.find(number)?;
        let mut result = done();
        self.with_qp(number, |card, qp| match opcode {
            Opcode::ToErrQp => card.fail_qp(qp),
            Opcode::ToRstQp => reset(qp),
            _ => result = card.advance_qp(qp, opcode, input),
        });
        result
    }

    fn advance_qp(&mut self, qp: &mut Qp, opcode: Opcode, input: &[u8]) -> CmdResult {
        let (command, _) = parse::<ModifyQp>(input)?;
        let Some((_, to, optional)) = rule(opcode, qp.service).filter(|rule| rule.0 == qp.state)
        else {
            let reason = format!("QP {:#x} is in state {:?}", qp.number, qp.state);
            // A QP can fail at any time, unknown to the driver.
            let is_violation = ![QpState::Err, QpState::Sqer].contains(&qp.state);
            return Err(CmdError {
                code: CmdStatus::BadQpState,
                reason,
                is_violation,
            });
        };
        let mask = command.get(ModifyQp::OPT_PARAM_MASK);
        require!(
            mask & !optional == 0,
            "optional fields {:#x} do not apply",
            mask & !optional
        );

        let mut change = QpcUpdate {
            context: qp.context,
            given: command.get(ModifyQp::QPC),
        };
        change.take_required(opcode, qp.service);
        change.take_optional(mask);
        self.check_context(&change.context, qp.service, to, mask)?;
        let migration = (mask & PM_STATE != 0).then(|| change.given.get(Qpc::PM_STATE));
        let is_armed = qp.context.get(Qpc::PM_STATE) == ARMED;
        if migration.is_some_and(|state| state != MIGRATED) {
            let alternate = change.context.get(Qpc::SECONDARY_ADDRESS_PATH);
            if alternate == AddressPath::ZERO
                || ![ARMED, REARM].contains(&change.given.get(Qpc::PM_STATE))
            {
                return Err(CmdError::benign(
                    CmdStatus::BadParam,
                    "there is no alternate path to arm",
                ));
            }
        }

        qp.context = change.context;
        qp.state = to;
        match migration {
            Some(MIGRATED) if is_armed => self.migrate(qp),
            Some(state) => qp.context.set(Qpc::PM_STATE, state),
            None => {}
        }
        match opcode {
            Opcode::Init2RtrQp => qp.responder.expected_psn = qp.context.get(Qpc::NEXT_RCV_PSN),
            Opcode::Rtr2RtsQp => qp.requester.start(&qp.context),
            _ => {}
        }
        self.schedule(qp);
        done()
    }

    fn check_context(
        &mut self,
        context: &Qpc,
        service: ServiceType,
        state: QpState,
        mask: u32,
    ) -> Result<(), CmdError> {
        check_path(&context.get(Qpc::PRIMARY_ADDRESS_PATH))?;
        if mask & ALT_ADDR_PATH != 0 {
            check_path(&context.get(Qpc::SECONDARY_ADDRESS_PATH))?;
        }
        if context.get(Qpc::DETH_SQPN) != 0 {
            self.offers(Caps::SET_DETH_SQPN)?;
        }
        if context.get(Qpc::DRAIN_SIGERR) {
            self.offers(Caps::DRAIN_SIGERR)?;
        }
        let counters = context.get(Qpc::COUNTER_SET_ID);
        if counters != 0 && (state == QpState::Init || mask & COUNTER_SET_ID != 0) {
            self.objects.counters.find(counters.into())?;
        }
        if context.get(Qpc::ULP_STATELESS_OFFLOAD_MODE) == Qpc::UNDERLAY {
            return Ok(());
        }
        self.objects.pds.find(context.get(Qpc::PD))?;
        self.check_atomic_mode(context.get(Qpc::ATOMIC_MODE), AtomicCaps::ATOMIC_SIZE_QP)?;
        if state != QpState::Init {
            let mtu = context.get(Qpc::MTU);
            require!((1..=5).contains(&mtu), "mtu is {mtu}");
            self.within(
                Caps::LOG_MAX_MSG,
                context.get(Qpc::LOG_MSG_MAX),
                "log_msg_max",
            )?;
            self.within(
                Caps::LOG_MAX_RA_RES_QP,
                context.get(Qpc::LOG_RRA_MAX),
                "log_rra_max",
            )?;
            let most_requests = match service {
                ServiceType::Dci => Caps::LOG_MAX_RA_REQ_DC,
                _ => Caps::LOG_MAX_RA_REQ_QP,
            };
            self.within(most_requests, context.get(Qpc::LOG_SRA_MAX), "log_sra_max")?;
        }
        Ok(())
    }
}

/// Drops all work without completing it.
fn reset(qp: &mut Qp) {
    qp.state = QpState::Rst;
    qp.context = qp.pristine;
    qp.requester = Requester::default();
    qp.responder = Responder::default();
    qp.dc = None;
    if let RqType::Regular(recv_wq) = &mut qp.rq {
        recv_wq.rewind();
    }
}
