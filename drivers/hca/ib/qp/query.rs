// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Reading a QP's state and attributes from the card.

use super::CardQp;
use crate::{core::Hca, ib::ah::decode_path};
use connectx::{
    ifc::{AddressPath, Qpc, QueryQp, QueryQpOut},
    qp::{QpcState, PM_ARMED, PM_REARM},
    Layout,
};
use kernel::prelude::*;
use rdma::{Access, AltPath, MigState, Mtu, QpAttr, QpState};

pub(super) fn read_context(hca: &Hca, qp_number: u32) -> Result<Qpc> {
    let command = QueryQp::default().with(QueryQp::QPN, qp_number);
    let reply = hca.exec_with_tails(&command, &[], &mut [0; QueryQpOut::EXTENSION])?;
    Ok(reply.get(QueryQpOut::QPC))
}

impl CardQp {
    pub(super) fn query(&self) -> Result<QpAttr> {
        let mut settings = self.settings.lock();
        let context = read_context(&self.hca, self.number())?;
        // The card moves a QP to an error state on its own.
        settings.state = match QpcState::from_code(context.get(Qpc::STATE)).ok_or(EIO)? {
            QpcState::Rst if self.is_stopped() => QpState::Error,
            QpcState::Rst => QpState::Reset,
            QpcState::Init => QpState::Init,
            QpcState::Rtr => QpState::Rtr,
            QpcState::Rts => QpState::Rts,
            QpcState::Sqd => QpState::Sqd,
            QpcState::Sqer => QpState::Sqe,
            QpcState::Err => QpState::Error,
        };
        let (path, alternate) = (
            context.get(Qpc::PRIMARY_ADDRESS_PATH),
            context.get(Qpc::SECONDARY_ADDRESS_PATH),
        );
        let is_connected = !self.service.is_datagram();
        Ok(QpAttr {
            qp_state: Some(settings.state),
            cur_qp_state: Some(settings.state),
            path_mtu: Mtu::from_raw(context.get(Qpc::MTU).into()),
            path_mig_state: Some(match context.get(Qpc::PM_STATE) {
                PM_ARMED => MigState::Armed,
                PM_REARM => MigState::Rearm,
                _ => MigState::Migrated,
            }),
            en_sqd_async_notify: None,
            pkey_index: Some(path.get(AddressPath::PKEY_INDEX)),
            port_num: Some(path.get(AddressPath::VHCA_PORT_NUM).into()),
            timeout: Some(path.get(AddressPath::ACK_TIMEOUT)),
            qkey: Some(context.get(Qpc::Q_KEY)),
            retry_cnt: Some(context.get(Qpc::RETRY_COUNT)),
            rnr_retry: Some(context.get(Qpc::RNR_RETRY)),
            rq_psn: Some(context.get(Qpc::NEXT_RCV_PSN)),
            sq_psn: Some(context.get(Qpc::NEXT_SEND_PSN)),
            max_rd_atomic: Some(1 << context.get(Qpc::LOG_SRA_MAX)),
            max_dest_rd_atomic: Some(1 << context.get(Qpc::LOG_RRA_MAX)),
            min_rnr_timer: Some(context.get(Qpc::MIN_RNR_NAK)),
            dest_qp_num: Some(context.get(Qpc::REMOTE_QPN)),
            qp_access_flags: Some(
                Access::REMOTE_READ.when(context.get(Qpc::RRE))
                    | Access::REMOTE_WRITE.when(context.get(Qpc::RWE))
                    | Access::REMOTE_ATOMIC.when(context.get(Qpc::RAE)),
            ),
            ah_attr: is_connected.then(|| decode_path(&path)),
            alt_path: is_connected.then(|| AltPath {
                ah_attr: decode_path(&alternate),
                port: alternate.get(AddressPath::VHCA_PORT_NUM).into(),
                pkey_index: alternate.get(AddressPath::PKEY_INDEX),
                timeout: alternate.get(AddressPath::ACK_TIMEOUT),
            }),
        })
    }
}
