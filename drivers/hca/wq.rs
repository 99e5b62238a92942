// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The kernel's own work queues and CQs: posting, polling and arming.
//!
//! None of that sleeps or allocates. [`Sq`] and [`CqRing`] are the bare rings, which have no lock.
//! The rest serves the kernel's ULPs. Lock order: a CQ, then one work queue.

mod blueflame;
mod cq;
mod poll;
mod qp;
mod rq;
mod send;
mod signature;
mod sq;
mod srq;
mod umr;
mod wqe;

pub(crate) use self::{
    blueflame::combines_writes,
    cq::CqRing,
    poll::KernelCq,
    qp::{KernelQp, RecvQueue},
    rq::{publish, Rq},
    send::{SendBatch, SendQueue},
    signature::{SigMr, SigMrs},
    sq::{Sq, SqSpec},
    srq::KernelSrq,
    umr::{mkey_access, UmrMasks, UmrWqe, Xlt, MTT_ALIGN, MTT_READ, MTT_READ_WRITE},
    wqe::{Ah, FrwrMr, WqeOptions},
};
