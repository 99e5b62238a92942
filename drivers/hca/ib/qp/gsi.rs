// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The general services interface (GSI), which is QP1.
//!
//! A QP has one P_Key index, but the GSI's users name one in each WR. So QP1 only receives, and
//! its sends go through one hidden UD QP for each partition. The port has that QP made before
//! anybody can learn of the partition.

use super::{create::QpPlan, BaseQp};
use crate::{
    core::hw::QpFlags,
    ib::{
        port::{PkeyWatch, PkeyWatcher, PKEY_BASE},
        IbDev,
    },
};
use connectx::qp::ServiceType;
use io::{table::Table, warn_limited};
use kernel::{prelude::*, sync::Arc};
use rdma::{provider::SendWrList, QpAttr, QpCaps, QpState, QpType};

const QP1_QKEY: u32 = 0x8001_0000;

#[pin_data]
struct GsiTxQps {
    plan: QpPlan,
    /// By P_Key index. A QP stays when its entry is cleared, and serves the next P_Key there.
    #[pin]
    qps: Table<KBox<BaseQp>>,
}

/// The sending half of the GSI.
pub(super) struct GsiTx {
    _watch: PkeyWatch,
    tx: Arc<GsiTxQps>,
    /// What the SQ of each hidden QP holds.
    pub(super) caps: QpCaps,
}

/// Makes the receiving QP1, and the sending half.
pub(super) fn create(device: &IbDev, mut qp1: QpPlan) -> Result<(BaseQp, GsiTx)> {
    let port = device.port(qp1.port)?;
    let plan = QpPlan {
        qp_type: QpType::Ud,
        st: ServiceType::Ud,
        flags: QpFlags {
            sends_as_qp1: true,
            ..qp1.flags
        },
        caps: QpCaps {
            max_recv_wr: 0,
            max_recv_sge: 0,
            ..qp1.caps
        },
        ..qp1.clone()
    };
    let caps = plan.kernel_sizes(&device.hca)?.caps();
    let tx = Arc::pin_init(
        pin_init!(GsiTxQps { plan, qps <- Table::new() }),
        GFP_KERNEL,
    )?;
    qp1.caps = QpCaps {
        max_recv_wr: qp1.caps.max_recv_wr,
        max_recv_sge: qp1.caps.max_recv_sge,
        ..QpCaps::default()
    };
    let rx = BaseQp::for_kernel(device, qp1)?;
    let _watch = port.watch_pkeys(device, tx.clone())?;
    Ok((rx, GsiTx { _watch, tx, caps }))
}

impl GsiTx {
    pub(super) fn post(&self, wrs: &mut SendWrList<'_, IbDev>) -> Result {
        while let Some(wr) = wrs.peek() {
            let index = wr.ud().ok_or(EINVAL)?.pkey_index;
            let post = |qp: &KBox<BaseQp>| qp.send(|batch| batch.post(wr));
            self.tx.qps.with(index.into(), post).ok_or(EINVAL)??;
        }
        Ok(())
    }
}

impl PkeyWatcher for GsiTxQps {
    /// Makes a QP for each valid entry that has none.
    fn update(&self, device: &IbDev, pkeys: &[u16]) {
        for (index, pkey) in (0..=u16::MAX).zip(pkeys) {
            if pkey & PKEY_BASE == 0 || self.qps.with(index.into(), |_| ()).is_some() {
                continue;
            }
            if let Err(error) = self.add(device, index) {
                warn_limited!(
                    device.hca.pci(),
                    "QP1 cannot send with P_Key {:#06x}: {:?}\n",
                    pkey,
                    error
                );
            }
        }
    }
}

impl GsiTxQps {
    fn add(&self, device: &IbDev, index: u16) -> Result {
        let qp = KBox::new(BaseQp::for_kernel(device, self.plan.clone())?, GFP_KERNEL)?;
        let to = |state| QpAttr {
            qp_state: Some(state),
            ..QpAttr::default()
        };
        let init = QpAttr {
            pkey_index: Some(index),
            port_num: Some(self.plan.port),
            qkey: Some(QP1_QKEY),
            ..to(QpState::Init)
        };
        qp.modify(device, &init)?;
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
}
