// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The QPs through which QP1 sends: one for each partition.

use super::{create::Plan, CardQp};
use crate::ib::Provider;
use connectx::qp::ServiceType;
use io::{table::Table, warn_limited};
use kernel::{prelude::*, sync::Arc};
use rdma::{provider::SendWrList, QpAttr, QpCaps, QpState, QpType};

const QP1_QKEY: u32 = 0x8001_0000;
/// The rest of a P_Key is its kind of membership.
const PARTITION_MASK: u16 = 0x7fff;

#[pin_data]
pub(crate) struct Senders {
    plan: Plan,
    /// By P_Key index. A QP stays when its entry is cleared, and serves the next key there.
    #[pin]
    qps: Table<KBox<CardQp>>,
}

impl Senders {
    /// Also returns what the send queue of each will hold.
    pub(super) fn new(device: &Provider, qp1: &Plan) -> Result<(Arc<Self>, QpCaps)> {
        let plan = Plan {
            kind: QpType::Ud,
            service: ServiceType::Ud,
            sends_as_qp1: true,
            caps: QpCaps {
                max_recv_wr: 0,
                max_recv_sge: 0,
                ..qp1.caps
            },
            ..qp1.clone()
        };
        let caps = plan.kernel_rings(device)?.caps();
        Ok((
            Arc::pin_init(pin_init!(Self { plan, qps <- Table::new() }), GFP_KERNEL)?,
            caps,
        ))
    }

    /// Makes a QP for each valid entry of `pkeys` that has none. Calls must not overlap.
    pub(crate) fn cover(&self, device: &Provider, pkeys: &[u16]) {
        for (index, pkey) in (0..=u16::MAX).zip(pkeys) {
            if pkey & PARTITION_MASK == 0 || self.qps.with(index.into(), |_| ()).is_some() {
                continue;
            }
            if let Err(error) = self.add(device, index) {
                warn_limited!(
                    device.hca.device(),
                    "QP1 cannot send with P_Key {:#06x}: {:?}\n",
                    pkey,
                    error
                );
            }
        }
    }

    fn add(&self, device: &Provider, index: u16) -> Result {
        let qp = KBox::new(CardQp::for_kernel(device, self.plan.clone())?, GFP_KERNEL)?;
        let to = |state| QpAttr {
            qp_state: Some(state),
            ..QpAttr::default()
        };
        let (pkey_index, port_num, qkey) = (Some(index), Some(self.plan.port), Some(QP1_QKEY));
        qp.modify(
            device,
            &QpAttr {
                pkey_index,
                port_num,
                qkey,
                ..to(QpState::Init)
            },
        )?;
        qp.modify(device, &to(QpState::Rtr))?;
        qp.modify(
            device,
            &QpAttr {
                sq_psn: Some(0),
                ..to(QpState::Rts)
            },
        )?;
        self.qps.insert(index.into(), qp)
    }

    pub(super) fn post(&self, requests: &mut SendWrList<'_, Provider>) -> Result {
        while let Some(request) = requests.peek() {
            let index = request.ud().ok_or(EINVAL)?.pkey_index;
            self.qps
                .with(index.into(), |qp| qp.send(|batch| batch.post(request)))
                .ok_or(EINVAL)??;
        }
        Ok(())
    }
}
