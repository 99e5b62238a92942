// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The work queues of QP1, through which the kernel's connection manager talks.

use super::{cq::Poller, Provider};
use crate::device::{
    formats::{Cqe, Datagram, Route},
    Ring,
};
use io::sync::{new_irq_lock, IrqLock};
use kernel::{prelude::*, sync::Arc};
use rdma::{
    provider::{self, Backlog, QpHandle, QpInitAttr, RecvWrList, SendWrList, Wc, WcArray, WrOp},
    AhAttr, SendFlags, WcFlags, WcOpcode, WcStatus,
};

const NUMBER: u64 = 1;
const QKEY: u32 = 0x8001_0000;

pub(crate) struct AddressHandle(Route);

impl provider::Ah<Provider> for AddressHandle {
    fn create_ah(_: &Provider, route: &AhAttr) -> Result<Self> {
        const IS_GLOBAL: u8 = 0x80;
        const MULTICAST: u8 = 0xff;

        let grh = route
            .grh
            .filter(|grh| grh.dgid.0[0] != MULTICAST)
            .ok_or(EINVAL)?;
        Ok(Self(Route {
            port_and_pd: route.port << 24,
            class_and_flow: u32::from(grh.traffic_class) << 20 | grh.flow_label & 0xf_ffff,
            dgid: grh.dgid.0,
            path_bits: IS_GLOBAL,
            sgid_index: grh.sgid_index,
            hop_limit: grh.hop_limit,
            dmac: route.dmac.ok_or(EINVAL)?,
            ..Default::default()
        }))
    }
}

#[pin_data]
pub(super) struct Queues {
    #[pin]
    sends: IrqLock<(Ring, Backlog)>,
    #[pin]
    receives: IrqLock<(Ring, Backlog)>,
    handle: QpHandle,
    pd: u32,
}

/// The queues, for as long as their completion queues know of them.
pub(super) struct Attached {
    pub(super) queues: Arc<Queues>,
    pollers: [Arc<IrqLock<Poller>>; 2],
}

impl Attached {
    pub(super) fn new(
        request: &QpInitAttr<'_, Provider>,
        sends: Ring,
        receives: Ring,
    ) -> Result<Self> {
        let [send_cq, receive_cq] =
            [request.send_cq, request.recv_cq].map(|cq| cq.ok_or(EINVAL)?.poller());
        let pollers = [send_cq?.clone(), receive_cq?.clone()];
        let with_backlog =
            |ring: Ring| Backlog::new(ring.shape.entries).map(|backlog| (ring, backlog));
        let (sends, receives) = (with_backlog(sends)?, with_backlog(receives)?);
        let (handle, pd) = (request.handle.clone(), request.pd.ok_or(EINVAL)?.0.handle);
        let queues = pin_init!(Queues {
            sends <- new_irq_lock!(sends),
            receives <- new_irq_lock!(receives),
            handle,
            pd,
        });
        let attached = Self {
            queues: Arc::pin_init(queues, GFP_KERNEL)?,
            pollers,
        };
        attached.set_source(Some(&attached.queues));
        Ok(attached)
    }

    fn set_source(&self, queues: Option<&Arc<Queues>>) {
        for poller in &self.pollers {
            let old = core::mem::replace(&mut poller.lock().source, queues.cloned());
            // Freeing rings sleeps, so that must not happen under the lock.
            drop(old);
        }
    }
}

impl Drop for Attached {
    fn drop(&mut self) {
        self.set_source(None);
    }
}

impl Queues {
    pub(super) fn post_send(&self, requests: &mut SendWrList<'_, Provider>) -> Result {
        const SEND: u32 = 2;

        let (ring, backlog) = &mut *self.sends.lock();
        while let Some(request) = requests.peek() {
            let (flags, to) = (request.send_flags(), request.ud().ok_or(EINVAL)?);
            let plain = matches!(request.operation()?, WrOp::Send { imm_data: None });
            if !plain || flags.contains(SendFlags::INLINE) {
                return Err(EOPNOTSUPP);
            }
            let mut datagram = Datagram {
                operation: SEND,
                flags: u32::from(flags.contains(SendFlags::SIGNALED)) << 1
                    | u32::from(flags.contains(SendFlags::SOLICITED)) << 2,
                qp: to.remote_qpn,
                // The top bit asks for the queue pair's own.
                qkey: if to.remote_qkey >> 31 == 0 {
                    to.remote_qkey
                } else {
                    QKEY
                },
                route: to.ah.0,
                ..Default::default()
            };
            datagram.route.port_and_pd |= self.pd;
            ring.push(backlog.vacancy()?, datagram.as_bytes(), request.sg_list())?;
            backlog.push(request.accept());
        }
        Ok(())
    }

    pub(super) fn post_receive(&self, requests: &mut RecvWrList<'_>) -> Result {
        let (ring, backlog) = &mut *self.receives.lock();
        while let Some(request) = requests.peek() {
            ring.push(backlog.vacancy()?, &[], request.sg_list())?;
            backlog.push(request.accept());
        }
        Ok(())
    }

    /// Passes on a completion, unless it is of no pending request.
    pub(super) fn complete(&self, entry: &Cqe, out: &mut WcArray<'_>) {
        const IS_RECEIVE: u32 = 1 << 7;
        const HAS_GRH: u32 = 1;

        let (queue, opcode) = match entry.operation & IS_RECEIVE {
            0 => (&self.sends, WcOpcode::Send),
            _ => (&self.receives, WcOpcode::Recv),
        };
        let ticket =
            (entry.qp & 0xffff == NUMBER).then(|| queue.lock().1.pop_through(entry.id as u32));
        let completion = Wc {
            status: WcStatus::from_raw(entry.status).unwrap_or(WcStatus::GeneralErr),
            vendor_err: entry.vendor_error,
            opcode,
            wc_flags: WcFlags::GRH.when(entry.flags & HAS_GRH != 0),
            byte_len: entry.length,
            src_qp: entry.source_qp,
            ..Default::default()
        };
        if let Some(ticket) = ticket.flatten() {
            // It is refused only if the user no longer waits for it.
            let _ = out.push(&self.handle, ticket, &completion);
        }
    }
}
