// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The queues of kernel users: posting, polling and arming.
//!
//! None of that sleeps or allocates. Lock order: a completion queue, then one work queue.

mod completion;
mod key_ring;
mod receive;
mod send;
mod send_entry;
mod shared;

pub(crate) use self::{
    completion::CompletionQueue,
    key_ring::{KeyChange, KeyFailure, KeyRing},
    receive::ReceiveQueue,
    send::{SendOptions, SendQueue},
    send_entry::{key_context, FastRegion, Route, Translations},
    shared::SharedQueue,
};

use crate::fw::{DoorbellRecord, Hca};
use io::dma::Paged;
use kernel::{prelude::*, sync::Arc};
use rdma::{
    provider::{QpHandle, Ticket},
    WcOpcode,
};

/// The ring and the doorbell record of a queue. The two rings of a QP share one of each.
pub(crate) struct QueueMemory {
    pub(crate) buffer: Paged,
    pub(crate) record: DoorbellRecord,
}

impl QueueMemory {
    pub(crate) fn new(hca: &Hca, bytes: usize) -> Result<Arc<Self>> {
        let memory = Self {
            buffer: Paged::new(hca.device(), bytes)?,
            record: DoorbellRecord::new(hca)?,
        };
        Ok(Arc::new(memory, GFP_KERNEL)?)
    }
}

/// A request that a completion has ended.
struct Retired {
    ticket: Ticket,
    opcode: WcOpcode,
    /// The completion is for a later request, and this one never had its own.
    was_skipped: bool,
}

/// Where a QP's receive requests come from.
pub(crate) enum Receives {
    None,
    Own(Pin<KBox<ReceiveQueue>>),
    Shared(Arc<SharedQueue>),
}

/// The work queues of a QP, as its completion queues see them.
pub(crate) struct WorkQueues {
    pub(crate) handle: QpHandle,
    pub(crate) sends: Option<Pin<KBox<SendQueue>>>,
    pub(crate) receives: Receives,
    pub(crate) send_cq: u32,
    pub(crate) receive_cq: u32,
    /// Whether a receive completion has the P_Key, as on QP1.
    pub(crate) reports_pkey: bool,
    pub(crate) sends_management: bool,
}

impl WorkQueues {
    /// Its own queues that complete on CQ number `cq`.
    fn completing_on(&self, cq: u32) -> (Option<&SendQueue>, Option<&ReceiveQueue>) {
        let receives = match &self.receives {
            Receives::Own(receives) if self.receive_cq == cq => Some(&**receives),
            _ => None,
        };
        let sends = self.sends.as_deref().filter(|_| self.send_cq == cq);
        (sends, receives)
    }

    fn has_pending(&self, cq: u32) -> bool {
        let (sends, receives) = self.completing_on(cq);
        sends.is_some_and(SendQueue::has_pending) || receives.is_some_and(ReceiveQueue::has_pending)
    }

    /// Retires the oldest request that would complete on CQ number `cq`.
    fn retire_oldest(&self, cq: u32) -> Option<(Ticket, WcOpcode)> {
        let (sends, receives) = self.completing_on(cq);
        sends
            .and_then(SendQueue::complete_oldest)
            .or_else(|| Some((receives?.complete()?, WcOpcode::Receive)))
    }

    /// Forgets all requests, once the QP is reset and its completions are purged.
    pub(crate) fn reset(&self) {
        if let Some(sends) = &self.sends {
            sends.reset();
        }
        if let Receives::Own(receives) = &self.receives {
            receives.reset();
        }
    }
}

/// A table of `count` empty places, one for each request that may be pending.
fn vacancies<T>(count: u32) -> Result<KVVec<Option<T>>> {
    let mut table = KVVec::with_capacity(count as usize, GFP_KERNEL)?;
    (0..count).try_for_each(|_| table.push(None, GFP_KERNEL))?;
    Ok(table)
}
