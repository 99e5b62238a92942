// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Whether BlueFlame is worth offering.
//!
//! A process then writes a whole WQE to its doorbell page. The card takes that copy only if the
//! CPU has combined the stores, which a hypervisor can prevent, and else each store is a slow one
//! for nothing. To find out, we post NOPs of which only the copies ask for a completion.

use super::{buffer::Backing, cq::CqLink, Provider};
use crate::{
    core::{Object, Uar},
    wq::{CompletionQueue, QueueMemory},
};
use connectx::{
    cqe::{Cqe, CqeOpcode},
    ifc::{CreateSq, GeneralCaps, ModifySq, Opcode, Wq},
    uar,
    wq::from_log_cap,
    wqe::{CtrlSeg, WqeOpcode, WQEBB},
    Layout,
};
use io::{
    barrier::{dma_mb, mb, Write},
    mmio::Caching,
};
use kernel::{
    prelude::*,
    sync::Arc,
    time::{delay::fsleep, Delta, Instant, Monotonic},
};

/// One copy that arrives whole is proof, and an interrupt can break up any.
const NOPS: u16 = 255;
const LOG_RING_BLOCKS: u8 = 8;
const PATIENCE: Delta = Delta::from_secs(2);

struct Resources {
    memory: Arc<QueueMemory>,
    cq: CqLink,
    page: Uar,
}

impl Provider {
    /// The first call makes the test. If that cannot be done, the next call tries again.
    pub(super) fn offers_blueflame(&self) -> bool {
        if !self.cap(GeneralCaps::BF) || self.cap(GeneralCaps::LOG_MAX_SQ) == 0 {
            return false;
        }
        let verdict = &mut *self.combines_writes.lock();
        if verdict.is_none() {
            *verdict = test(self).ok();
            if *verdict == Some(false) {
                dev_info!(
                    self.hca.device(),
                    "write combining does not work here, so BlueFlame is off\n"
                );
            }
        }
        *verdict == Some(true)
    }
}

fn create_sq(device: &Provider) -> Result<Object<Resources>> {
    const CYCLIC: u8 = 1;
    const REAL_TIME: u8 = 2;
    const READY: u8 = 1;

    let hca = &device.hca;
    let resources = Resources {
        page: Uar::new(hca)?,
        cq: CqLink::for_kernel(device, NOPS.into(), 0)?,
        memory: QueueMemory::new(hca, WQEBB << LOG_RING_BLOCKS)?,
    };
    let backing = Backing::Kernel(resources.memory.clone());
    let ring = Wq::ZERO
        .with(Wq::WQ_TYPE, CYCLIC)
        .with(Wq::UAR_PAGE, resources.page.number())
        .with(Wq::DBR_ADDR, backing.record_address())
        .with(Wq::LOG_WQ_STRIDE, WQEBB.ilog2() as u8)
        .with(Wq::LOG_WQ_PG_SZ, backing.paging().log_page_size)
        .with(Wq::LOG_WQ_SZ, LOG_RING_BLOCKS);
    let has_real_time = device.cap(GeneralCaps::SQ_TS_FORMAT) != 0;
    let command = CreateSq::default()
        .with(CreateSq::FLUSH_IN_ERROR_EN, true)
        .with(
            CreateSq::TS_FORMAT,
            if has_real_time { REAL_TIME } else { 0 },
        )
        .with(CreateSq::CQN, resources.cq.number())
        .with(CreateSq::WQ, ring);
    let sq = Object::create(hca, Opcode::DestroySq, resources, |_| {
        backing.exec(hca, &command)
    })?;
    let ready = ModifySq::default()
        .with(ModifySq::SQN, sq.number())
        .with(ModifySq::STATE, READY);
    hca.exec(&ready)?;
    Ok(sq)
}

fn test(device: &Provider) -> Result<bool> {
    let sq = create_sq(device)?;
    let Resources { memory, cq, page } = sq.resources();
    let registers = page.window().map(Caching::WriteCombined)?;
    let half = from_log_cap(device.cap(GeneralCaps::LOG_BF_REG_SIZE)) as usize / 2;
    for index in 0..NOPS {
        // The last one completes either way, and so ends the wait.
        let nop = CtrlSeg::ZERO
            .with(CtrlSeg::OPCODE, WqeOpcode::Nop as u8)
            .with(CtrlSeg::WQE_INDEX, index)
            .with(CtrlSeg::QPN, sq.number())
            .with(CtrlSeg::DS, 1)
            .with(CtrlSeg::CQ_UPDATE, index == NOPS - 1);
        memory.buffer.write(usize::from(index) * WQEBB, &nop.0)?;
        dma_mb(Write);
        memory.record.store::<1>(u32::from(index) + 1);
        let mut copy = [0u64; 8];
        copy.as_mut_bytes()[..CtrlSeg::SIZE].copy_from_slice(&nop.with(CtrlSeg::CQ_UPDATE, true).0);
        mb(Write);
        registers.write_block(uar::BF_OFFSET + usize::from(index % 2) * half, &copy)?;
    }
    mb(Write);
    let first = first_completion(cq.queue.as_ref().ok_or(EINVAL)?);
    Ok(first.is_some_and(|cqe| {
        cqe.opcode() == Some(CqeOpcode::Req) && cqe.get(Cqe::WQE_COUNTER) < NOPS - 1
    }))
}

fn first_completion(queue: &CompletionQueue) -> Option<Cqe> {
    let start = Instant::<Monotonic>::now();
    loop {
        // Before the look, so that time without the CPU cannot decide.
        let is_late = start.elapsed() > PATIENCE;
        match queue.take() {
            None if !is_late => fsleep(Delta::from_micros(50)),
            entry => return entry,
        }
    }
}
