// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Whether BlueFlame is worth offering.
//!
//! A process then writes a whole WQE to its UAR. The card takes that copy only if the CPU has
//! combined the stores, which a hypervisor can prevent, and else each store is a slow one for
//! nothing. To find out, we post NOPs of which only the copies ask for a CQE.

use super::cq::CqRing;
use crate::core::{hw, Hca};
use connectx::{
    cqe::{Cqe, CqeOpcode},
    ifc::GeneralCaps,
    uar,
    wq::from_log_cap,
    wqe::{CtrlSeg, WqeOpcode, WQEBB},
    Layout,
};
use io::{
    barrier::{dma_mb, mb, Write},
    mmio::Caching,
};
use kernel::{io::poll::read_poll_timeout, prelude::*, time::Delta};

/// One copy that arrives whole is proof, and an interrupt can break up any.
const NOPS: u16 = 255;
const TIMEOUT: Delta = Delta::from_secs(2);

/// Makes the test. It sleeps.
pub(crate) fn combines_writes(hca: &Hca) -> Result<bool> {
    let uar = hca.alloc_uar()?;
    let (cq, mut cq_ring) = CqRing::create(hca, NOPS.into(), 0)?;
    let size = hca.limits.check_sq(u32::from(NOPS) + 1).ok_or(EINVAL)?;
    let buffer = hca.alloc_wq_buffer(size.bytes())?;
    let sq = hw::Sq::create(
        hca,
        size,
        (&buffer).into(),
        cq,
        hw::Sender::Nops(uar.clone()),
    )?;

    let bfregs = uar.page().map(Caching::WriteCombined)?;
    let half = from_log_cap(hca.cap(GeneralCaps::LOG_BF_REG_SIZE)) as usize / 2;
    for index in 0..NOPS {
        // The last one completes either way, and so ends the wait.
        let nop = CtrlSeg::ZERO
            .with(CtrlSeg::OPCODE, WqeOpcode::Nop as u8)
            .with(CtrlSeg::WQE_INDEX, index)
            .with(CtrlSeg::QPN, sq.sqn())
            .with(CtrlSeg::DS, 1)
            .with(CtrlSeg::CQ_UPDATE, index == NOPS - 1);
        buffer.pages.write(usize::from(index) * WQEBB, &nop.0)?;
        dma_mb(Write);
        buffer.set_db::<1>(u32::from(index) + 1);
        let mut copy = [0u64; 8];
        copy.as_mut_bytes()[..CtrlSeg::SIZE].copy_from_slice(&nop.with(CtrlSeg::CQ_UPDATE, true).0);
        mb(Write);
        bfregs.write_block(uar::BF_OFFSET + usize::from(index % 2) * half, &copy)?;
    }
    mb(Write);

    let (has_cqe, pause) = (|| Ok(cq_ring.peek(0).is_some()), Delta::from_micros(50));
    // The look that follows decides, so that time without the CPU cannot.
    let _ = read_poll_timeout(has_cqe, |&is_there| is_there, pause, TIMEOUT);
    Ok(cq_ring.pop().is_some_and(|cqe| {
        cqe.opcode() == Some(CqeOpcode::Req) && cqe.get(Cqe::WQE_COUNTER) < NOPS - 1
    }))
}
