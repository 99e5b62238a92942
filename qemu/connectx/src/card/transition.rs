// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The transitions of a QP. Each takes from the command's context only the fields that it defines.

use connectx::ifc::{AddressPath, ModifyQp, Opcode, Qpc};
use connectx::layout::{Field, Value};
use connectx::Layout;
use ib_fabric::{GID_TABLE_SIZE, PKEY_TABLE_SIZE};

use super::qp::{Qp, Receiver, Service, State};
use super::refusal::{done, parse, require, Code, Refusal, Reply};
use super::transport::{Requester, Responder, ARMED, MIGRATED, REARM};
use super::{Caps, Card};

// The bits of the mask of optional fields.
const ALT_PATH: u32 = 1 << 0;
const RRE: u32 = 1 << 1;
const RAE: u32 = 1 << 2;
const RWE: u32 = 1 << 3;
const PKEY_INDEX: u32 = 1 << 4;
const Q_KEY: u32 = 1 << 5;
const RNR_TIMEOUT: u32 = 1 << 6;
const PM_STATE: u32 = 1 << 10;
const PORT: u32 = 1 << 16;
const COUNTER_SET: u32 = 1 << 25;
const ACCESS: u32 = RRE | RAE | RWE;

/// The state that a transition starts from, the one that it ends in, and its optional fields.
fn rule(opcode: Opcode, service: Service) -> Option<(State, State, u32)> {
    let (from, to, optional) = match opcode {
        Opcode::Rst2InitQp => (State::Reset, State::Init, 0),
        Opcode::Init2InitQp => (State::Init, State::Init, ACCESS | PKEY_INDEX | PORT | Q_KEY),
        Opcode::Init2RtrQp => (
            State::Init,
            State::Rtr,
            ACCESS | PKEY_INDEX | ALT_PATH | Q_KEY,
        ),
        Opcode::Rtr2RtsQp => (
            State::Rtr,
            State::Rts,
            ACCESS | ALT_PATH | PM_STATE | RNR_TIMEOUT | Q_KEY,
        ),
        Opcode::Rts2RtsQp => (
            State::Rts,
            State::Rts,
            ACCESS | ALT_PATH | PM_STATE | RNR_TIMEOUT | Q_KEY | COUNTER_SET,
        ),
        Opcode::Sqerr2RtsQp => (State::SendError, State::Rts, ACCESS | RNR_TIMEOUT | Q_KEY),
        _ => return None,
    };
    let foreign = match service {
        Service::Rc | Service::Xrc => Q_KEY,
        Service::Uc => Q_KEY | RRE | RAE | RNR_TIMEOUT,
        _ => ACCESS | ALT_PATH | PM_STATE | RNR_TIMEOUT,
    };
    Some((from, to, optional & !foreign))
}

/// A context that is being changed by the one in a command.
struct Change {
    context: Qpc,
    given: Qpc,
}

impl Change {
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
        type Take = fn(&mut Change);
        let fields: [(u32, Take); 9] = [
            (ALT_PATH, |change| change.take(Qpc::SECONDARY_ADDRESS_PATH)),
            (RRE, |change| change.take(Qpc::RRE)),
            (RAE, |change| change.take(Qpc::RAE)),
            (RWE, |change| change.take(Qpc::RWE)),
            (PKEY_INDEX, |change| {
                change.take_from_path(AddressPath::PKEY_INDEX)
            }),
            (Q_KEY, |change| change.take(Qpc::Q_KEY)),
            (RNR_TIMEOUT, |change| change.take(Qpc::MIN_RNR_NAK)),
            (PORT, |change| {
                change.take_from_path(AddressPath::VHCA_PORT_NUM)
            }),
            (COUNTER_SET, |change| change.take(Qpc::COUNTER_SET_ID)),
        ];
        for (_, take) in fields.into_iter().filter(|(bit, _)| mask & bit != 0) {
            take(self);
        }
    }

    fn take_required(&mut self, opcode: Opcode, service: Service) {
        match opcode {
            Opcode::Rst2InitQp => {
                self.take_optional(ACCESS | PKEY_INDEX | PORT | Q_KEY | COUNTER_SET);
                self.take(Qpc::RLKY);
                self.take(Qpc::DETH_SQPN);
                self.context.set(Qpc::PM_STATE, MIGRATED);
                if service == Service::Umr {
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

fn check_path(path: &AddressPath) -> Result<(), Refusal> {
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
    pub(super) fn modify_qp(&mut self, opcode: Opcode, number: u32, input: &[u8]) -> Reply {
        self.objects.qps.find(number)?;
        let mut result = done();
        self.with_qp(number, |card, qp| match opcode {
            Opcode::ToErrQp => card.fail_qp(qp),
            Opcode::ToRstQp => reset(qp),
            _ => result = card.advance_qp(qp, opcode, input),
        });
        result
    }

    fn advance_qp(&mut self, qp: &mut Qp, opcode: Opcode, input: &[u8]) -> Reply {
        let (command, _) = parse::<ModifyQp>(input)?;
        let Some((_, to, optional)) = rule(opcode, qp.service).filter(|rule| rule.0 == qp.state)
        else {
            let reason = format!("QP {:#x} is in state {:?}", qp.number, qp.state);
            // A QP can fail at any time, unknown to the driver.
            let is_violation = ![State::Error, State::SendError].contains(&qp.state);
            return Err(Refusal {
                code: Code::QpState,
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

        let mut change = Change {
            context: qp.context,
            given: command.get(ModifyQp::QPC),
        };
        change.take_required(opcode, qp.service);
        change.take_optional(mask);
        self.check_context(&change.context, to, mask)?;
        let migration = (mask & PM_STATE != 0).then(|| change.given.get(Qpc::PM_STATE));
        let is_armed = qp.context.get(Qpc::PM_STATE) == ARMED;
        if migration.is_some_and(|state| state != MIGRATED) {
            let alternate = change.context.get(Qpc::SECONDARY_ADDRESS_PATH);
            if alternate == AddressPath::ZERO
                || ![ARMED, REARM].contains(&change.given.get(Qpc::PM_STATE))
            {
                return Err(Refusal::benign(
                    Code::Parameter,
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

    fn check_context(&mut self, context: &Qpc, state: State, mask: u32) -> Result<(), Refusal> {
        check_path(&context.get(Qpc::PRIMARY_ADDRESS_PATH))?;
        if mask & ALT_PATH != 0 {
            check_path(&context.get(Qpc::SECONDARY_ADDRESS_PATH))?;
        }
        if context.get(Qpc::DETH_SQPN) != 0 {
            self.offers(Caps::SET_DETH_SQPN)?;
        }
        let counters = context.get(Qpc::COUNTER_SET_ID);
        if counters != 0 && (state == State::Init || mask & COUNTER_SET != 0) {
            self.objects.counters.find(counters.into())?;
        }
        self.objects.pds.find(context.get(Qpc::PD))?;
        if state != State::Init {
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
            self.within(
                Caps::LOG_MAX_RA_REQ_QP,
                context.get(Qpc::LOG_SRA_MAX),
                "log_sra_max",
            )?;
        }
        Ok(())
    }
}

/// Drops all work without completing it.
fn reset(qp: &mut Qp) {
    qp.state = State::Reset;
    qp.context = qp.pristine;
    qp.requester = Requester::default();
    qp.responder = Responder::default();
    if let Receiver::Own(ring) = &mut qp.receiver {
        ring.rewind();
    }
}
