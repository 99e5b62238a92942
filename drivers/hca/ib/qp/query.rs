// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Reading a QP's state and attributes from the card.

use super::{modify::qp_state, BaseQp};
use crate::ib::ah::decode_path;
use connectx::qp::{QpcState, PM_ARMED, PM_REARM};
use kernel::prelude::*;
use rdma::{Access, AltPath, MigState, Mtu, QpAttr, QpState};

impl BaseQp {
    pub(super) fn query(&self) -> Result<QpAttr> {
        let mut settings = self.settings.lock();
        let (state, params) = self.hw.query()?;
        // The card moves a QP to an error state on its own.
        settings.state = match state {
            QpcState::Rst if self.is_stopped() => QpState::Error,
            state => qp_state(state),
        };
        let (path, alt, is_connected) = (&params.path, &params.alt_path, !self.st.is_datagram());
        Ok(QpAttr {
            qp_state: Some(settings.state),
            cur_qp_state: Some(settings.state),
            path_mtu: Mtu::from_raw(params.mtu.into()),
            path_mig_state: Some(match params.pm_state {
                PM_ARMED => MigState::Armed,
                PM_REARM => MigState::Rearm,
                _ => MigState::Migrated,
            }),
            en_sqd_async_notify: None,
            pkey_index: Some(path.pkey_index),
            port_num: Some(path.port.into()),
            timeout: Some(path.ack_timeout),
            qkey: Some(params.q_key),
            retry_cnt: Some(params.retry_count),
            rnr_retry: Some(params.rnr_retry),
            rq_psn: Some(params.next_rcv_psn),
            sq_psn: Some(params.next_send_psn),
            max_rd_atomic: Some(1 << params.log_sra_max),
            max_dest_rd_atomic: Some(1 << params.log_rra_max),
            min_rnr_timer: Some(params.min_rnr_nak),
            dest_qp_num: Some(params.remote_qpn),
            qp_access_flags: Some(
                Access::REMOTE_READ.when(params.remote_read)
                    | Access::REMOTE_WRITE.when(params.remote_write)
                    | Access::REMOTE_ATOMIC.when(params.remote_atomic),
            ),
            ah_attr: is_connected.then(|| decode_path(path)),
            alt_path: is_connected.then(|| AltPath {
                ah_attr: decode_path(alt),
                port: alt.port.into(),
                pkey_index: alt.pkey_index,
                timeout: alt.ack_timeout,
            }),
        })
    }
}
