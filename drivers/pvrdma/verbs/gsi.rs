// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The GSI QP (QP1), through which the kernel's CM talks.

use super::Provider;
use crate::device::{formats::UdSendWqe, Ring};
use io::sync::{new_irq_lock, IrqLock};
use kernel::{prelude::*, sync::Arc};
use rdma::{
    provider::{self, Backlog, QpHandle, RecvWrList, SendWrList, Wc, WcArray, WrOp},
    AhAttr, SendFlags, WcFlags, WcOpcode, WcStatus,
};

const QPN: u64 = 1;
const QKEY: u32 = 0x8001_0000;

pub(crate) struct Ah(abi::pvrdma_av);

impl provider::Ah<Provider> for Ah {
    fn create_ah(_: &Provider, attr: &AhAttr) -> Result<Self> {
        const IS_GLOBAL: u8 = 0x80;
        const MULTICAST: u8 = 0xff;

        let grh = attr
            .grh
            .filter(|grh| grh.dgid.0[0] != MULTICAST)
            .ok_or(EINVAL)?;
        Ok(Self(abi::pvrdma_av {
            port_pd: attr.port << 24,
            sl_tclass_flowlabel: u32::from(grh.traffic_class) << 20 | grh.flow_label & 0xf_ffff,
            dgid: grh.dgid.0,
            src_path_bits: IS_GLOBAL,
            gid_index: grh.sgid_index,
            hop_limit: grh.hop_limit,
            dmac: attr.dmac.ok_or(EINVAL)?,
            ..Default::default()
        }))
    }
}

/// What the kernel needs to poll a CQ. Only QP1 completes on those.
pub(super) struct KernelCq {
    pub(super) ring: Ring,
    /// The QP that completes here.
    pub(super) source: Option<Arc<GsiQueues>>,
}

#[pin_data]
pub(super) struct GsiQueues {
    #[pin]
    sq: IrqLock<(Ring, Backlog)>,
    #[pin]
    rq: IrqLock<(Ring, Backlog)>,
    handle: QpHandle,
    pd: u32,
}

/// The SQ and the RQ, for as long as their CQs know of them.
pub(super) struct GsiAttachment {
    pub(super) queues: Arc<GsiQueues>,
    kernel_cqs: [Arc<IrqLock<KernelCq>>; 2],
}

impl GsiAttachment {
    pub(super) fn new(
        handle: QpHandle,
        pd: u32,
        kernel_cqs: [Arc<IrqLock<KernelCq>>; 2],
        sq: Ring,
        rq: Ring,
    ) -> Result<Self> {
        let with_backlog =
            |ring: Ring| Backlog::new(ring.ring_size.entries).map(|backlog| (ring, backlog));
        let (sq, rq) = (with_backlog(sq)?, with_backlog(rq)?);

        let queues = pin_init!(GsiQueues {
            sq <- new_irq_lock!(sq),
            rq <- new_irq_lock!(rq),
            handle,
            pd,
        });
        let attached = Self {
            queues: Arc::pin_init(queues, GFP_KERNEL)?,
            kernel_cqs,
        };
        attached.set_source(Some(&attached.queues));
        Ok(attached)
    }

    fn set_source(&self, queues: Option<&Arc<GsiQueues>>) {
        for kernel_cq in &self.kernel_cqs {
            let old = core::mem::replace(&mut kernel_cq.lock().source, queues.cloned());
            // Freeing rings sleeps, so that must not happen under the lock.
            drop(old);
        }
    }
}

impl Drop for GsiAttachment {
    fn drop(&mut self) {
        self.set_source(None);
    }
}

impl GsiQueues {
    pub(super) fn post_send(&self, wrs: &mut SendWrList<'_, Provider>) -> Result {
        let (ring, backlog) = &mut *self.sq.lock();
        while let Some(wr) = wrs.peek() {
            let (flags, to) = (wr.send_flags(), wr.ud().ok_or(EINVAL)?);
            let plain = matches!(wr.operation()?, WrOp::Send { imm_data: None });
            if !plain || flags.contains(SendFlags::INLINE) {
                return Err(EOPNOTSUPP);
            }
            let mut wqe = UdSendWqe {
                opcode: abi::PVRDMA_WR_SEND,
                send_flags: u32::from(flags.contains(SendFlags::SIGNALED)) << 1
                    | u32::from(flags.contains(SendFlags::SOLICITED)) << 2,
                remote_qpn: to.remote_qpn,
                // The top bit asks for the QP's own Q_Key.
                remote_qkey: if to.remote_qkey >> 31 == 0 {
                    to.remote_qkey
                } else {
                    QKEY
                },
                av: to.ah.0,
                ..Default::default()
            };
            wqe.av.port_pd |= self.pd;
            ring.push(backlog.vacancy()?, wqe.as_bytes(), wr.sg_list())?;
            backlog.push(wr.accept());
        }
        Ok(())
    }

    pub(super) fn post_recv(&self, wrs: &mut RecvWrList<'_>) -> Result {
        let (ring, backlog) = &mut *self.rq.lock();
        while let Some(wr) = wrs.peek() {
            ring.push(backlog.vacancy()?, &[], wr.sg_list())?;
            backlog.push(wr.accept());
        }
        Ok(())
    }

    /// Passes on a CQE, unless it is of no pending WR.
    pub(super) fn complete(&self, cqe: &abi::pvrdma_cqe, out: &mut WcArray<'_>) {
        let (queue, opcode) = match cqe.opcode & abi::PVRDMA_WC_RECV {
            0 => (&self.sq, WcOpcode::Send),
            _ => (&self.rq, WcOpcode::Recv),
        };
        let ticket = (cqe.qp & 0xffff == QPN).then(|| queue.lock().1.pop_through(cqe.wr_id as u32));
        let wc = Wc {
            status: WcStatus::from_raw(cqe.status).unwrap_or(WcStatus::GeneralErr),
            vendor_err: cqe.vendor_err,
            opcode,
            wc_flags: WcFlags::GRH.when(cqe.wc_flags & abi::PVRDMA_WC_GRH != 0),
            byte_len: cqe.byte_len,
            src_qp: cqe.src_qp,
            ..Default::default()
        };
        if let Some(ticket) = ticket.flatten() {
            // It is refused only if the user no longer waits for it.
            let _ = out.push(&self.handle, ticket, &wc);
        }
    }
}
