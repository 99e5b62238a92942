// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Sending on a UD QP.

use super::{UdParams, UdQp};
use kernel::sync::Arc;
use netdev::{Gso, TxQueue};
use rdma::consumer::{Ah, QpKey, SendQueue, TxCount, UdWr};

/// The UD side of a running transmit ring. It stops and wakes the stack's queue, and feeds its BQL.
pub(crate) struct UdTx {
    qp: Arc<UdQp>,
    queue: TxQueue,
    qkey: u32,
    mtu: u32,
    depth: u32,
    /// How many WRs the QP has.
    outstanding: u32,
    is_full: bool,
}

impl UdTx {
    pub(super) fn new(qp: Arc<UdQp>, queue: TxQueue, params: &UdParams) -> Self {
        Self {
            qp,
            queue,
            qkey: params.qkey,
            mtu: params.mtu,
            depth: params.rings.tx,
            outstanding: 0,
            is_full: false,
        }
    }

    /// What the QP's WCs carry.
    #[inline]
    pub(crate) fn key(&self) -> QpKey {
        self.qp.key()
    }

    #[inline]
    pub(crate) fn send_queue(&self) -> SendQueue<'_> {
        self.qp.send_queue()
    }

    /// The largest IP packet, or segment of one.
    #[inline]
    pub(crate) fn mtu(&self) -> u32 {
        self.mtu
    }

    /// The most WRs that can be outstanding.
    pub(crate) fn depth(&self) -> u32 {
        self.depth
    }

    #[inline]
    pub(crate) fn is_idle(&self) -> bool {
        self.outstanding == 0
    }

    /// Tells whether a full QP or BQL has stopped the stack's queue.
    #[inline]
    pub(crate) fn is_stopped(&self) -> bool {
        self.queue.is_stopped()
    }

    /// Addresses a WR, with the broadcast group's Q_Key.
    #[inline]
    pub(crate) fn wr(&self, ah: Arc<Ah>, remote_qpn: u32, gso: Option<Gso>) -> UdWr {
        UdWr {
            ah,
            remote_qpn,
            remote_qkey: self.qkey,
            gso,
        }
    }

    /// Counts a WR that has been staged.
    #[inline]
    pub(crate) fn sent(&mut self, bytes: u32, xmit_more: bool) {
        self.outstanding += 1;
        self.queue.sent(bytes, xmit_more);
        if self.outstanding >= self.depth {
            self.is_full = true;
            self.queue.stop();
        }
    }

    /// Counts WRs that have completed, or that the provider refused.
    pub(crate) fn completed(&mut self, count: TxCount) {
        self.outstanding = self.outstanding.saturating_sub(count.packets);
        self.queue.completed(count.packets, count.bytes);
        if self.is_full && self.outstanding <= self.depth / 2 {
            self.is_full = false;
            self.queue.wake();
        }
    }
}
