// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Q counters, which count transport events: `hw_counters` in sysfs, and `rdma statistic`.

use super::IbDev;
use crate::core::hw::QCounter;
use connectx::{
    ifc::{GeneralCaps, QueryQCounterOut},
    layout::Field,
    Layout,
};
use kernel::prelude::*;
use rdma::provider;

type Counter = (&'static CStr, Field<QueryQCounterOut, u32>);

const BASIC: &[Counter] = &[
    (c"rx_write_requests", QueryQCounterOut::RX_WRITE_REQUESTS),
    (c"rx_read_requests", QueryQCounterOut::RX_READ_REQUESTS),
    (c"rx_atomic_requests", QueryQCounterOut::RX_ATOMIC_REQUESTS),
    (c"rx_dct_connect", QueryQCounterOut::RX_DCT_CONNECT),
    (c"out_of_buffer", QueryQCounterOut::OUT_OF_BUFFER),
];

const SEQUENCE: &[Counter] = &[(c"out_of_sequence", QueryQCounterOut::OUT_OF_SEQUENCE)];

const RETRANSMISSION: &[Counter] = &[
    (c"duplicate_request", QueryQCounterOut::DUPLICATE_REQUEST),
    (c"rnr_nak_retry_err", QueryQCounterOut::RNR_NAK_RETRY_ERR),
    (c"packet_seq_err", QueryQCounterOut::PACKET_SEQ_ERR),
    (
        c"implied_nak_seq_err",
        QueryQCounterOut::IMPLIED_NAK_SEQ_ERR,
    ),
    (
        c"local_ack_timeout_err",
        QueryQCounterOut::LOCAL_ACK_TIMEOUT_ERR,
    ),
];

const ERRORS: &[Counter] = &[
    (
        c"resp_local_length_error",
        QueryQCounterOut::RESP_LOCAL_LENGTH_ERROR,
    ),
    (c"resp_cqe_error", QueryQCounterOut::RESP_CQE_ERROR),
    (c"req_cqe_error", QueryQCounterOut::REQ_CQE_ERROR),
    (
        c"req_remote_invalid_request",
        QueryQCounterOut::REQ_REMOTE_INVALID_REQUEST,
    ),
    (
        c"req_remote_access_errors",
        QueryQCounterOut::REQ_REMOTE_ACCESS_ERRORS,
    ),
    (
        c"resp_remote_access_errors",
        QueryQCounterOut::RESP_REMOTE_ACCESS_ERRORS,
    ),
    (
        c"resp_cqe_flush_error",
        QueryQCounterOut::RESP_CQE_FLUSH_ERROR,
    ),
    (
        c"req_cqe_flush_error",
        QueryQCounterOut::REQ_CQE_FLUSH_ERROR,
    ),
    (
        c"req_transport_retries_exceeded",
        QueryQCounterOut::REQ_TRANSPORT_RETRIES_EXCEEDED,
    ),
    (
        c"req_rnr_retries_exceeded",
        QueryQCounterOut::REQ_RNR_RETRIES_EXCEEDED,
    ),
];

const ROCE_ACCELERATION: &[Counter] = &[
    (c"roce_adp_retrans", QueryQCounterOut::ROCE_ADP_RETRANS),
    (
        c"roce_adp_retrans_to",
        QueryQCounterOut::ROCE_ADP_RETRANS_TO,
    ),
    (c"roce_slow_restart", QueryQCounterOut::ROCE_SLOW_RESTART),
    (
        c"roce_slow_restart_cnps",
        QueryQCounterOut::ROCE_SLOW_RESTART_CNPS,
    ),
    (
        c"roce_slow_restart_trans",
        QueryQCounterOut::ROCE_SLOW_RESTART_TRANS,
    ),
];

/// The counters that the card has.
pub(super) fn available(device: &IbDev) -> impl Iterator<Item = &'static Counter> {
    let has_any = device.q_counter.is_some();
    let groups = [
        (true, BASIC),
        (device.hca.cap(GeneralCaps::OUT_OF_SEQ_CNT), SEQUENCE),
        (
            device.hca.cap(GeneralCaps::RETRANSMISSION_Q_COUNTERS),
            RETRANSMISSION,
        ),
        (
            device.hca.cap(GeneralCaps::ENHANCED_ERROR_Q_COUNTERS),
            ERRORS,
        ),
        (device.hca.cap(GeneralCaps::ROCE_ACCL), ROCE_ACCELERATION),
    ];
    groups
        .into_iter()
        .filter(move |&(present, _)| has_any && present)
        .flat_map(|(_, group)| group)
}

impl provider::CounterSet<IbDev> for QCounter {
    fn counter_alloc(device: &IbDev) -> Result<Self> {
        device
            .hca
            .require(GeneralCaps::RTS2RTS_QP_COUNTERS_SET_ID)?;
        device.q_counter.as_ref().ok_or(EOPNOTSUPP)?;
        Self::alloc(&device.hca)
    }

    fn counter_id(&self) -> u32 {
        self.id().into()
    }

    fn counter_update_stats(&self, device: &IbDev, values: &mut [u64]) -> Result {
        let reply = self.query()?;
        for (value, &(_, field)) in values.iter_mut().zip(available(device)) {
            *value = reply.get(field).into();
        }
        Ok(())
    }
}
