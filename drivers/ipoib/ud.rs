// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The datagram-mode data path (RFC 4391), on UD QPs.
//!
//! Each transmit ring has a QP. The first one's number is in the hardware address, and that QP
//! also receives. No other module sees these QPs: the control plane and the netdev use
//! [`UdTransport`], and a transmit ring uses its [`UdTx`].

mod rx;
mod tx;

pub(crate) use tx::UdTx;

use crate::{
    counters::Counters,
    neigh::AhTable,
    port::IpoibPort,
    protocol::{
        qpn,
        wire::{Destination, Gid, GRH_LEN},
    },
    works::{WorkFlag, Works},
};
use kernel::{prelude::*, sync::Arc};
use netdev::{ethtool::RingSizes, Device, Driver, Features, Napi, NapiPoll, NetDevice, PageChain};
use rdma::{
    consumer::{Cq, McastAttachment, Pd, Port, Qp, QpInitAttr},
    Event, KernelCaps, QpAttr, QpCaps, QpCreateFlags, QpState, QpType,
};
use rx::UdRx;

/// The pages of a receive buffer, which holds a GRH and the largest InfiniBand MTU.
const UD_RX_PAGES: usize = PageChain::<1>::pages_for(GRH_LEN + 4096);

type UdQp = Qp<UD_RX_PAGES>;

/// Has the interface receive a multicast group, until it is dropped.
pub(crate) type UdAttachment = McastAttachment<UD_RX_PAGES>;

/// What the port, the broadcast group and the administrator set.
#[derive(Clone, Copy)]
pub(crate) struct UdParams {
    /// The GID and the QPN in the hardware address.
    pub(crate) own: Destination,
    pub(crate) lid: u32,
    pub(crate) pkey_index: u16,
    pub(crate) broadcast_mgid: Gid,
    pub(crate) qkey: u32,
    /// The largest IP packet of a datagram.
    pub(crate) mtu: u32,
    pub(crate) rings: RingSizes,
}

/// What an interface has for receiving datagrams, whether it has its QPs or not.
pub(crate) struct UdReceiver {
    pub(crate) napi: Arc<Napi>,
    /// Written only by the NAPI poll.
    pub(crate) counters: Counters,
    pub(crate) comp_vector: u32,
}

/// The UD QPs of an interface. They last until a reset, since its address names one.
pub(crate) struct UdTransport {
    qps: KVec<Arc<UdQp>>,
    rx: Pin<KBox<UdRx>>,
    works: Arc<Works>,
}

impl UdTransport {
    /// Creates a QP for each of `send_cqs`, which must not be empty. The first gets `old_qpn` if it can.
    pub(crate) fn new(
        (ib, port): (&Port, &IpoibPort),
        pd: &Arc<Pd>,
        send_cqs: &[Arc<Cq>],
        receiver: &Arc<UdReceiver>,
        works: &Arc<Works>,
        old_qpn: Option<u32>,
    ) -> Result<Self> {
        let rx = io::in_own_frame(|| UdRx::new(ib, port, receiver))?;
        let has = ib.device().attributes().kernel_cap_flags;
        let flags = QpCreateFlags::IPOIB_UD_LSO.when(has.contains(KernelCaps::UD_TSO))
            | QpCreateFlags::BLOCK_MULTICAST_LOOPBACK
                .when(has.contains(KernelCaps::BLOCK_MULTICAST_LOOPBACK));
        let mut qps = KVec::new();
        for send_cq in send_cqs {
            let mut caps = QpCaps {
                max_send_wr: port.caps.rings.tx,
                max_send_sge: port.caps.max_send_sge,
                ..QpCaps::default()
            };
            if qps.is_empty() {
                (caps.max_recv_wr, caps.max_recv_sge) = (port.caps.rings.rx, UD_RX_PAGES as u32);
            }
            let init = QpInitAttr {
                qp_type: QpType::Ud,
                flags,
                caps,
                pd,
                send_cq,
                recv_cq: &rx.cq,
                srq: None,
                work: &works.control,
            };
            let create = || UdQp::create(&init).map(|qp| (qp.qp_num(), qp));
            let (_, qp) = qpn::seek(old_qpn.filter(|_| qps.is_empty()), create)?;
            qps.push(qp, GFP_KERNEL)?;
        }
        Ok(Self {
            qps,
            rx,
            works: works.clone(),
        })
    }

    /// The QPN in the hardware address.
    pub(crate) fn qpn(&self) -> u32 {
        self.qps[0].qp_num()
    }

    /// Takes the QP of transmit queue `index` to RTS. The first also starts to receive. Sleeps.
    pub(crate) fn open_queue<T: Driver>(
        &self,
        device: &Device<T>,
        (ib, port): (&Port, &IpoibPort),
        index: usize,
        params: &UdParams,
    ) -> Result<UdTx> {
        let qp = self.qps.get(index).ok_or(EINVAL)?;
        let state = |state| QpAttr {
            qp_state: Some(state),
            ..QpAttr::default()
        };
        qp.modify_qp(&QpAttr {
            port_num: Some(port.number),
            pkey_index: Some(params.pkey_index),
            qkey: Some(params.qkey),
            ..state(QpState::Init)
        })?;
        if index == 0 {
            self.rx.start(ib, port, qp, params)?;
        }
        qp.modify_qp(&state(QpState::Rtr))?;
        qp.modify_qp(&QpAttr {
            sq_psn: Some(0),
            ..state(QpState::Rts)
        })?;
        Ok(UdTx::new(
            qp.clone(),
            device.tx_queues()?.start(index)?,
            params,
        ))
    }

    /// Resets the QPs, which frees their packets. Every [`UdTx`] must be gone. Sleeps.
    pub(crate) fn close(&self, device: &NetDevice) {
        let _pool = self.rx.stop();
        for qp in &self.qps {
            if let Err(error) = qp.reset() {
                io::rate_limited!(device.warn(format_args!("cannot reset a UD QP: {error:?}")));
            }
            qp.take_events();
        }
        self.works.take(WorkFlag::UdError);
    }

    /// Tells whether the transport has failed since the last call, and has to be reopened.
    pub(crate) fn take_error(&self) -> bool {
        let is_fatal = |qp: &Arc<UdQp>| qp.take_events().any(&[Event::QpFatal]);
        self.qps.iter().any(is_fatal) | self.works.take(WorkFlag::UdError)
    }

    /// Sleeps, for a firmware command.
    pub(crate) fn attach_mcast(&self, mgid: Gid, mlid: u16) -> Result<UdAttachment> {
        UdQp::attach_mcast(&self.qps[0], rdma::Gid(mgid), mlid)
    }

    /// Holds receive interrupts back for this many packets or microseconds. Sleeps.
    pub(crate) fn set_coalesce(&self, frames: u16, usecs: u16) -> Result {
        self.rx.cq.set_cq_moderation(frames, usecs)
    }

    /// Receives up to `budget` packets. Their senders' LIDs are checked against `paths`.
    pub(crate) fn poll(
        &self,
        paths: &AhTable,
        features: Features,
        poll: &mut NapiPoll<'_>,
        budget: u32,
    ) -> u32 {
        self.rx.poll(paths, &self.works, features, poll, budget)
    }

    /// Ends a poll. Tells whether another is needed.
    pub(crate) fn rearm(&self) -> bool {
        self.rx.cq.req_notify_cq()
    }
}
