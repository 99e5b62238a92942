// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Changing a QP's state and attributes.

use super::{CardQp, Settings};
use crate::ib::{ah::encode_path, counters::CounterSet, Provider};
use connectx::{
    ifc::{AddressPath, AtomicCaps, GeneralCaps, ModifyQp, ObjCmd, Opcode, Qpc},
    qp::{
        optpar, QpcState, ServiceType, Transition, LOG_ACK_REQ_FREQ, PM_ARMED, PM_MIGRATED,
        PM_REARM,
    },
    wq::from_log_cap,
    Layout,
};
use kernel::prelude::*;
use rdma::{Access, MigState, Mtu, QpAttr, QpState, QpType};

fn card_state(state: QpState) -> QpcState {
    match state {
        QpState::Reset => QpcState::Rst,
        QpState::Init => QpcState::Init,
        QpState::Rtr => QpcState::Rtr,
        QpState::Rts => QpcState::Rts,
        QpState::Sqd => QpcState::Sqd,
        QpState::Sqe => QpcState::Sqer,
        QpState::Error => QpcState::Err,
    }
}

/// The optional fields of the context that `attr` gives values for.
fn optional_fields(attr: &QpAttr) -> u32 {
    let given = [
        (attr.alt_path.is_some(), optpar::ALT_ADDR_PATH),
        (
            attr.qp_access_flags.is_some() || attr.max_dest_rd_atomic.is_some(),
            optpar::ACCESS,
        ),
        (attr.pkey_index.is_some(), optpar::PKEY_INDEX),
        (attr.qkey.is_some(), optpar::Q_KEY),
        (attr.min_rnr_timer.is_some(), optpar::RNR_TIMEOUT),
        (attr.path_mig_state.is_some(), optpar::PM_STATE),
        (attr.port_num.is_some(), optpar::PRI_PORT),
    ];
    given
        .into_iter()
        .filter(|&(is_given, _)| is_given)
        .fold(0, |mask, (_, field)| mask | field)
}

/// The logarithm of a number of outstanding reads, rounded up, if it is within `log_max`.
fn log_depth(depth: Option<u8>, log_max: u8) -> Result<u8> {
    let depth = u32::from(depth.unwrap_or(0));
    (depth <= from_log_cap(log_max))
        .then(|| depth.next_power_of_two().trailing_zeros() as u8)
        .ok_or(EINVAL)
}

/// The widest atomic operations that the card has, as the context's `atomic_mode`.
fn atomic_mode(device: &Provider) -> Result<u8> {
    const STANDARD: u8 = 1;
    const EXTENDED_OPERATIONS: u16 = 0b1100;
    device.require(GeneralCaps::ATOMIC)?;
    let caps = &device.hca.caps.atomic;
    let log_widest = (caps.get(AtomicCaps::ATOMIC_SIZE_QP) & 0x1ff).checked_ilog2();
    Ok(match log_widest {
        Some(log) if caps.get(AtomicCaps::ATOMIC_OPERATIONS) & EXTENDED_OPERATIONS != 0 => {
            log.max(3) as u8
        }
        _ => STANDARD,
    })
}

fn locate(
    device: &Provider,
    path: AddressPath,
    port: u32,
    pkey_index: u16,
    timeout: u8,
) -> Result<AddressPath> {
    if pkey_index >= device.node.pkeys {
        return Err(EINVAL);
    }
    Ok(path
        .with(
            AddressPath::VHCA_PORT_NUM,
            device.port_numbered(port)?.access.number,
        )
        .with(AddressPath::PKEY_INDEX, pkey_index)
        .with(AddressPath::ACK_TIMEOUT, timeout))
}

impl CardQp {
    pub(super) fn modify(&self, device: &Provider, attr: &QpAttr) -> Result {
        // The card may have changed the state, but only the card can say so.
        if attr.cur_qp_state.is_some() && self.query()?.qp_state != attr.cur_qp_state {
            return Err(EINVAL);
        }
        let settings = &mut *self.settings.lock();
        let from = settings.state;
        let to = attr.qp_state.unwrap_or(from);
        if !attr.modify_qp_is_ok(self.kind, from) {
            return Err(EINVAL);
        }
        if (from, to) == (QpState::Reset, QpState::Reset) {
            return Ok(());
        }
        let transition =
            Transition::new(self.service, card_state(from), card_state(to)).ok_or(EINVAL)?;
        if transition.has_context() {
            let mut context = self.context(device, attr, settings)?;
            if from == QpState::Reset {
                self.add_first_fields(&mut context, settings);
            }
            self.exec_transition(
                transition.opcode,
                optional_fields(attr) & transition.optpar,
                context,
            )?;
        } else if self.is_stopped() {
            // The card has it in the reset state, and the driver does the flushing.
        } else if self.queues.is_some() {
            // A kernel user frees its buffers after a drain, even after one that has failed.
            self.hca
                .release(&ObjCmd::new(transition.opcode, self.number()));
        } else {
            self.hca
                .undo(&ObjCmd::new(transition.opcode, self.number()))?;
        }

        settings.state = to;
        settings.port = attr.port_num.unwrap_or(settings.port);
        settings.access = attr.qp_access_flags.unwrap_or(settings.access);
        settings.responder_depth = attr.max_dest_rd_atomic.unwrap_or(settings.responder_depth);
        match (from, to) {
            (_, QpState::Reset) => self.empty_queues(),
            (QpState::Reset, _) => settings.counters = settings.wanted_counters.clone(),
            // The transition has happened, so a failure here only leaves the old counters in use.
            _ => drop(self.update_counters(settings)),
        }
        Ok(())
    }

    pub(super) fn count_in(&self, set: Option<&CounterSet>) -> Result {
        let settings = &mut *self.settings.lock();
        let previous = core::mem::replace(&mut settings.wanted_counters, set.cloned());
        self.update_counters(settings)
            .inspect_err(|_| settings.wanted_counters = previous)
    }

    /// The card takes a set on leaving the reset state, and in the ready state. Others wait.
    fn update_counters(&self, settings: &mut Settings) -> Result {
        let id = |set: &Option<CounterSet>| set.as_ref().map_or(0, CounterSet::id);
        let wanted = id(&settings.wanted_counters);
        if settings.state == QpState::Rts && wanted != id(&settings.counters) {
            let context = Qpc::ZERO.with(Qpc::COUNTER_SET_ID, wanted);
            self.exec_transition(Opcode::Rts2RtsQp, optpar::COUNTER_SET_ID, context)?;
            settings.counters = settings.wanted_counters.clone();
        }
        Ok(())
    }

    fn exec_transition(&self, opcode: Opcode, optpar: u32, context: Qpc) -> Result {
        let command = ModifyQp::new(opcode, self.number(), optpar, &context);
        self.hca.exec(&command)?;
        Ok(())
    }

    fn empty_queues(&self) {
        self.completion_queues()
            .for_each(|queue| queue.purge(self.number()));
        self.queues.iter().for_each(|queues| queues.reset());
    }

    fn add_first_fields(&self, context: &mut Qpc, settings: &Settings) {
        if self.caps.max_recv_wr > 0 {
            context.set(
                Qpc::DBR_ADDR,
                self.object.resources().backing.record_address(),
            );
        }
        context.set(
            Qpc::COUNTER_SET_ID,
            settings.wanted_counters.as_ref().map_or(0, CounterSet::id),
        );
        context.set(Qpc::RLKY, self.queues.is_some());
    }

    /// Encodes `attr`. The card reads only the fields that belong to the transition.
    fn context(&self, device: &Provider, attr: &QpAttr, settings: &Settings) -> Result<Qpc> {
        let parents = &self.object.resources().parents;
        let (mtu, log_max_message) = match (self.service, attr.path_mtu) {
            (ServiceType::Qp0 | ServiceType::Qp1, _) => (Mtu::Bytes256 as u8, 8),
            (ServiceType::Ud, _) => (Mtu::Bytes4096 as u8, 12),
            (_, Some(mtu)) => (mtu as u8, device.cap(GeneralCaps::LOG_MAX_MSG)),
            (_, None) => (0, 0),
        };
        let migration = match attr.path_mig_state {
            Some(MigState::Armed) => PM_ARMED,
            Some(MigState::Rearm) => PM_REARM,
            Some(MigState::Migrated) | None => PM_MIGRATED,
        };
        let route = attr
            .ah_attr
            .map_or(Ok(AddressPath::ZERO), |route| encode_path(device, &route))?;
        let port = attr.port_num.unwrap_or(settings.port);
        let mut path = locate(
            device,
            route,
            port,
            attr.pkey_index.unwrap_or(0),
            attr.timeout.unwrap_or(0),
        )?;
        let is_special = matches!(self.service, ServiceType::Qp0 | ServiceType::Qp1);
        if attr.port_num.is_none() && attr.ah_attr.is_none() && !is_special {
            path.set(AddressPath::VHCA_PORT_NUM, 0);
        }
        let alternate = attr.alt_path.map_or(Ok(AddressPath::ZERO), |alt| {
            locate(
                device,
                encode_path(device, &alt.ah_attr)?,
                alt.port,
                alt.pkey_index,
                alt.timeout,
            )
        })?;
        let (send_cq, recv_cq) = match self.kind {
            QpType::XrcTgt => (0, 0),
            QpType::XrcIni => (parents.send_cq.number(), 0),
            _ => (parents.send_cq.number(), parents.recv_cq.number()),
        };
        let mut context = Qpc::ZERO
            .with(Qpc::ST, self.service as u8)
            .with(Qpc::PD, parents.pd.number())
            .with(Qpc::CQN_SND, send_cq)
            .with(Qpc::CQN_RCV, recv_cq)
            .with(Qpc::DETH_SQPN, self.sends_as_qp1.into())
            .with(Qpc::PM_STATE, migration)
            .with(Qpc::MTU, mtu)
            .with(Qpc::LOG_MSG_MAX, log_max_message)
            .with(Qpc::PRIMARY_ADDRESS_PATH, path)
            .with(Qpc::SECONDARY_ADDRESS_PATH, alternate)
            .with(Qpc::LOG_ACK_REQ_FREQ, LOG_ACK_REQ_FREQ)
            .with(Qpc::REMOTE_QPN, attr.dest_qp_num.unwrap_or(0))
            .with(Qpc::Q_KEY, attr.qkey.unwrap_or(0))
            .with(Qpc::NEXT_SEND_PSN, attr.sq_psn.unwrap_or(0))
            .with(Qpc::NEXT_RCV_PSN, attr.rq_psn.unwrap_or(0))
            .with(Qpc::RETRY_COUNT, attr.retry_cnt.unwrap_or(0))
            .with(Qpc::RNR_RETRY, attr.rnr_retry.unwrap_or(0))
            .with(Qpc::MIN_RNR_NAK, attr.min_rnr_timer.unwrap_or(0))
            .with(
                Qpc::LOG_SRA_MAX,
                log_depth(
                    attr.max_rd_atomic,
                    device.cap(GeneralCaps::LOG_MAX_RA_RES_QP),
                )?,
            )
            .with(
                Qpc::LOG_RRA_MAX,
                log_depth(
                    attr.max_dest_rd_atomic,
                    device.cap(GeneralCaps::LOG_MAX_RA_REQ_QP),
                )?,
            );

        if optional_fields(attr) & optpar::ACCESS != 0 {
            let access = attr.qp_access_flags.unwrap_or(settings.access);
            // The card's least depth is 1, so a depth of 0 is had by refusing the requests.
            let responds = attr.max_dest_rd_atomic.unwrap_or(settings.responder_depth) > 0;
            context.set(Qpc::RWE, access.contains(Access::REMOTE_WRITE));
            context.set(Qpc::RRE, responds && access.contains(Access::REMOTE_READ));
            if responds && access.contains(Access::REMOTE_ATOMIC) {
                context.set(Qpc::RAE, true);
                context.set(Qpc::ATOMIC_MODE, atomic_mode(device)?);
            }
        }
        Ok(context)
    }
}
