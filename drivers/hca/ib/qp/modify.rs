// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Changing a QP's state and attributes.

use super::{BaseQp, QpSettings};
use crate::{
    core::{
        hw::{Path, QCounter, QpParams},
        Hca,
    },
    ib::{ah::encode_path, IbDev},
};
use connectx::{
    devx::Target,
    ifc::{AtomicCaps, GeneralCaps},
    layout::Field,
    qp::{optpar, QpcState, ServiceType, Transition, PM_ARMED, PM_MIGRATED, PM_REARM},
    wq::from_log_cap,
    Layout,
};
use kernel::prelude::*;
use rdma::{Access, MigState, Mtu, QpAttr, QpAttrMask as Mask, QpState};

fn qpc_state(state: QpState) -> QpcState {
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

pub(super) fn qp_state(state: QpcState) -> QpState {
    match state {
        QpcState::Rst => QpState::Reset,
        QpcState::Init => QpState::Init,
        QpcState::Rtr => QpState::Rtr,
        QpcState::Rts => QpState::Rts,
        QpcState::Sqd => QpState::Sqd,
        QpcState::Sqer => QpState::Sqe,
        QpcState::Err => QpState::Error,
    }
}

/// Whether `attr` is what a DC initiator needs to leave `from`. The core has no rules for that.
fn suits_dci(attr: &QpAttr, from: QpState) -> bool {
    use QpState::*;

    let (required, optional) = match (from, attr.qp_state.unwrap_or(from)) {
        (_, Reset) => (Mask::NONE, Mask::NONE),
        (Reset, Init) => (Mask::PKEY_INDEX | Mask::PORT, Mask::NONE),
        (Reset, _) => return false,
        (_, Error) => (Mask::NONE, Mask::NONE),
        (Init, Init) => (Mask::NONE, Mask::PKEY_INDEX | Mask::PORT),
        (Init, Rtr) => (Mask::PATH_MTU, Mask::PKEY_INDEX | Mask::AV),
        (Rtr, Rts) => (
            Mask::TIMEOUT
                | Mask::RETRY_CNT
                | Mask::RNR_RETRY
                | Mask::MAX_QP_RD_ATOMIC
                | Mask::SQ_PSN,
            Mask::MIN_RNR_TIMER,
        ),
        (Rts, Rts) => (Mask::NONE, Mask::MIN_RNR_TIMER),
        _ => return false,
    };
    attr.has_exactly(Mask::STATE | required, optional)
}

/// The optional fields of the context that `attr` gives values for.
fn given_optpar(attr: &QpAttr) -> u32 {
    let has_access = attr.qp_access_flags.is_some() || attr.max_dest_rd_atomic.is_some();
    let given = [
        (attr.alt_path.is_some(), optpar::ALT_ADDR_PATH),
        (has_access, optpar::ACCESS),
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

/// The logarithm of a number of outstanding RDMA reads, rounded up, if it is within `log_max`.
fn log_depth(depth: Option<u8>, log_max: u8) -> Result<u8> {
    let depth = u32::from(depth.unwrap_or(0));
    (depth <= from_log_cap(log_max))
        .then(|| depth.next_power_of_two().trailing_zeros() as u8)
        .ok_or(EINVAL)
}

/// The widest atomic operations that the card has, as the context's `atomic_mode`.
pub(super) fn atomic_mode(hca: &Hca, sizes: Field<AtomicCaps, u16>) -> Result<u8> {
    const STANDARD: u8 = 1;
    const EXTENDED_OPERATIONS: u16 = 0b1100;
    hca.require(GeneralCaps::ATOMIC)?;
    let caps = &hca.caps.atomic;
    let log_widest = (caps.get(sizes) & 0x1ff).checked_ilog2();
    Ok(match log_widest {
        Some(log) if caps.get(AtomicCaps::ATOMIC_OPERATIONS) & EXTENDED_OPERATIONS != 0 => {
            log.max(3) as u8
        }
        _ => STANDARD,
    })
}

/// Adds to a path what an AH lacks.
fn complete(device: &IbDev, path: Path, port: u32, pkey_index: u16, timeout: u8) -> Result<Path> {
    if pkey_index >= device.node.pkey_tbl_len {
        return Err(EINVAL);
    }
    Ok(Path {
        port: device.port(port)?.hw.number,
        pkey_index,
        ack_timeout: timeout,
        ..path
    })
}

fn counter_id(counter: &Option<QCounter>) -> u8 {
    counter.as_ref().map_or(0, QCounter::id)
}

impl BaseQp {
    pub(super) fn modify(&self, device: &IbDev, attr: &QpAttr) -> Result {
        // The card may have changed the state, but only the card can say so.
        if attr.cur_qp_state.is_some() && self.query()?.qp_state != attr.cur_qp_state {
            return Err(EINVAL);
        }
        let settings = &mut *self.settings.lock();
        let from = settings.state;
        let to = attr.qp_state.unwrap_or(from);
        let is_ok = match self.st {
            ServiceType::Dci => suits_dci(attr, from),
            _ => attr.modify_qp_is_ok(self.qp_type, from),
        };
        if !is_ok {
            return Err(EINVAL);
        }
        if (from, to) == (QpState::Reset, QpState::Reset) {
            return Ok(());
        }
        let transition = Transition::new(self.st, qpc_state(from), qpc_state(to)).ok_or(EINVAL)?;
        if transition.has_context() {
            let mut params = self.params(device, attr, settings)?;
            if from == QpState::Reset {
                params.counter_set_id = counter_id(&settings.wanted_counter);
            }
            let optpar = given_optpar(attr) & transition.optpar;
            self.hw.modify(transition.opcode, optpar, &params)?;
        } else if self.is_stopped() {
            // The card has it in the reset state, and the driver does the flushing.
        } else if self.kernel.is_some() {
            // A kernel ULP frees its buffers after a drain, even after one that has failed.
            self.hw.stop(transition.opcode);
        } else {
            self.hw.try_stop(transition.opcode)?;
        }

        settings.state = to;
        settings.port = attr.port_num.unwrap_or(settings.port);
        settings.access = attr.qp_access_flags.unwrap_or(settings.access);
        settings.max_dest_rd_atomic = attr
            .max_dest_rd_atomic
            .unwrap_or(settings.max_dest_rd_atomic);
        match (from, to) {
            (_, QpState::Reset) => {
                self.cqs.kernel().for_each(|cq| cq.clean(self.hw.qpn()));
                self.kernel.iter().for_each(|kernel| kernel.reset());
            }
            (QpState::Reset, _) => settings.counter = settings.wanted_counter.clone(),
            // The transition has happened, so a failure here only leaves the old Q counter in use.
            _ => drop(self.update_counter(settings)),
        }
        Ok(())
    }

    pub(super) fn with_devx_target(
        &self,
        command: impl FnOnce(Target) -> Result<Option<QpcState>>,
    ) -> Result {
        // It belongs to no user context, and another process may have opened it.
        if self.st == ServiceType::Xrc {
            return Err(EINVAL);
        }
        let settings = &mut *self.settings.lock();
        let target = Target::Qp(self.hw.qpn(), self.st, qpc_state(settings.state));
        settings.state = command(target)?.map_or(settings.state, qp_state);
        Ok(())
    }

    pub(super) fn bind_counter(&self, counter: Option<&QCounter>) -> Result {
        let settings = &mut *self.settings.lock();
        let previous = core::mem::replace(&mut settings.wanted_counter, counter.cloned());
        self.update_counter(settings)
            .inspect_err(|_| settings.wanted_counter = previous)
    }

    /// The card takes a Q counter on leaving the reset state, and in RTS. Other states wait.
    fn update_counter(&self, settings: &mut QpSettings) -> Result {
        let wanted = counter_id(&settings.wanted_counter);
        if settings.state == QpState::Rts && wanted != counter_id(&settings.counter) {
            self.hw.set_counter(wanted)?;
            settings.counter = settings.wanted_counter.clone();
        }
        Ok(())
    }

    fn params(&self, device: &IbDev, attr: &QpAttr, settings: &QpSettings) -> Result<QpParams> {
        let hca = &device.hca;
        let is_special = matches!(self.st, ServiceType::Qp0 | ServiceType::Qp1);
        let (mtu, log_msg_max) = match (self.st, attr.path_mtu) {
            _ if is_special => (Mtu::Bytes256 as u8, 8),
            (ServiceType::Ud, _) => (Mtu::Bytes4096 as u8, 12),
            (_, Some(mtu)) => (mtu as u8, hca.cap(GeneralCaps::LOG_MAX_MSG)),
            (_, None) => (0, 0),
        };
        let ah = (attr.ah_attr).map_or(Ok(Path::default()), |ah| encode_path(device, &ah))?;
        let (port, pkey_index) = (
            attr.port_num.unwrap_or(settings.port),
            attr.pkey_index.unwrap_or(0),
        );
        let mut path = complete(device, ah, port, pkey_index, attr.timeout.unwrap_or(0))?;
        // Without a flow label, each connection still gets a UDP port of its own.
        let own = |remote| rdma::provider::udp_sport(path.flow_label, self.hw.qpn(), remote);
        path.udp_sport = attr
            .dest_qp_num
            .filter(|_| path.udp_sport != 0)
            .map_or(0, own);
        if attr.port_num.is_none() && attr.ah_attr.is_none() && !is_special {
            path.port = 0;
        }
        let alt_path = attr.alt_path.map_or(Ok(Path::default()), |alt| {
            let ah = encode_path(device, &alt.ah_attr)?;
            complete(device, ah, alt.port, alt.pkey_index, alt.timeout)
        })?;
        let log_max_sra = match self.st {
            ServiceType::Dci => GeneralCaps::LOG_MAX_RA_RES_DC,
            _ => GeneralCaps::LOG_MAX_RA_RES_QP,
        };
        let mut params = QpParams {
            pm_state: match attr.path_mig_state {
                Some(MigState::Armed) => PM_ARMED,
                Some(MigState::Rearm) => PM_REARM,
                Some(MigState::Migrated) | None => PM_MIGRATED,
            },
            mtu,
            log_msg_max,
            path,
            alt_path,
            remote_qpn: attr.dest_qp_num.unwrap_or(0),
            q_key: attr.qkey.unwrap_or(0),
            next_send_psn: attr.sq_psn.unwrap_or(0),
            next_rcv_psn: attr.rq_psn.unwrap_or(0),
            retry_count: attr.retry_cnt.unwrap_or(0),
            rnr_retry: attr.rnr_retry.unwrap_or(0),
            min_rnr_nak: attr.min_rnr_timer.unwrap_or(0),
            log_sra_max: log_depth(attr.max_rd_atomic, hca.cap(log_max_sra))?,
            log_rra_max: log_depth(
                attr.max_dest_rd_atomic,
                hca.cap(GeneralCaps::LOG_MAX_RA_REQ_QP),
            )?,
            ..QpParams::default()
        };
        if given_optpar(attr) & optpar::ACCESS != 0 {
            let access = attr.qp_access_flags.unwrap_or(settings.access);
            // The card's least depth is 1, so a depth of 0 is had by refusing the requests.
            let responds = attr
                .max_dest_rd_atomic
                .unwrap_or(settings.max_dest_rd_atomic)
                > 0;
            params.remote_write = access.contains(Access::REMOTE_WRITE);
            params.remote_read = responds && access.contains(Access::REMOTE_READ);
            if responds && access.contains(Access::REMOTE_ATOMIC) {
                (params.remote_atomic, params.atomic_mode) =
                    (true, atomic_mode(hca, AtomicCaps::ATOMIC_SIZE_QP)?);
            }
        }
        Ok(params)
    }
}
