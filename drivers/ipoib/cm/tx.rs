// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Sending on the connections that this interface has opened.
//!
//! A connection that cannot take a packet keeps it in a backlog of its own, and never stops the
//! stack's queue. So a peer that has died holds up no other.

use super::RcQp;
use crate::{
    protocol::{mtu, wire::Destination},
    tx_error::TxError,
};
use kernel::{prelude::*, sync::Arc};
use netdev::{SkBuff, SkbList};
use rdma::consumer::QpKey;

/// How many connections an interface opens. Further peers get UD packets.
pub(crate) const MAX_CM_TX: usize = 1024;
/// The WRs of a connection's send queue.
pub(crate) const CM_TX_DEPTH: u32 = 128;
/// How many WRs the connections of a ring post together. Beyond that, each may still post one.
const SHARED_DEPTH: u32 = 4 * CM_TX_DEPTH;
/// The most WCs that connections put in a ring's CQ. Those of one can linger between its removal
/// and the destruction of its QP.
pub(crate) const MAX_CM_TX_WCS: u32 = SHARED_DEPTH + MAX_CM_TX as u32 + CM_TX_DEPTH;
/// How many packets wait for room in one connection, and how much memory.
const BACKLOG_PACKETS: usize = 1024;
const BACKLOG_BYTES: usize = 16 << 20;

/// A connection to send on.
pub(crate) struct CmTx {
    qp: Arc<RcQp>,
    peer: Destination,
    mtu: u32,
    failed: bool,
    /// How many WRs the QP has. While there is a backlog it has some, whose WC moves that on.
    outstanding: u32,
    backlog: SkbList,
}

impl CmTx {
    pub(crate) fn new(qp: Arc<RcQp>, peer: Destination, mtu: u32) -> Self {
        Self {
            qp,
            peer,
            mtu,
            failed: false,
            outstanding: 0,
            backlog: SkbList::default(),
        }
    }
}

/// The connections of one transmit ring. An index stays valid until the next insertion or removal.
#[derive(Default)]
pub(crate) struct CmTxSet {
    /// In order of their keys.
    connections: KVec<CmTx>,
    /// How many WRs they have together.
    outstanding: u32,
}

impl CmTxSet {
    fn search(&self, key: QpKey) -> Result<usize, usize> {
        self.connections
            .binary_search_by_key(&key, |tx| tx.qp.key())
    }

    /// The index of the connection whose QP has `key`.
    #[inline]
    pub(crate) fn find(&self, key: QpKey) -> Option<usize> {
        self.search(key).ok()
    }

    /// The same, if that connection works and leads to `peer`.
    #[inline]
    pub(crate) fn find_usable(&self, key: QpKey, peer: &Destination) -> Option<usize> {
        self.find(key).filter(|&index| {
            let tx = &self.connections[index];
            tx.peer == *peer && !tx.failed
        })
    }

    pub(crate) fn insert(&mut self, tx: CmTx) -> Result {
        let index = self.search(tx.qp.key()).err().ok_or(EEXIST)?;
        self.connections.reserve(1, GFP_ATOMIC)?;
        self.connections
            .insert_within_capacity(index, tx)
            .map_err(|_| ENOMEM)
    }

    /// Removes a connection, and returns how many packets of its backlog that drops.
    pub(crate) fn remove(&mut self, key: QpKey) -> Option<usize> {
        let gone = self.connections.remove(self.find(key)?).ok()?;
        self.outstanding = self.outstanding.saturating_sub(gone.outstanding);
        Some(gone.backlog.packets())
    }

    #[inline]
    pub(crate) fn qp(&self, index: usize) -> &RcQp {
        &self.connections[index].qp
    }

    #[inline]
    pub(crate) fn is_idle(&self) -> bool {
        self.outstanding == 0
    }

    pub(crate) fn has_failed(&self, index: usize) -> bool {
        self.connections[index].failed
    }

    pub(crate) fn set_failed(&mut self, index: usize) {
        self.connections[index].failed = true;
    }

    fn has_room(&self, tx: &CmTx) -> bool {
        tx.outstanding == 0 || (tx.outstanding < CM_TX_DEPTH && self.outstanding < SHARED_DEPTH)
    }

    /// Returns the packet if it can be staged now, and otherwise adds it to the backlog.
    #[inline]
    pub(crate) fn admit(&mut self, index: usize, skb: SkBuff) -> Result<Option<SkBuff>, TxError> {
        let has_room = self.has_room(&self.connections[index]);
        let CmTx { mtu, backlog, .. } = &mut self.connections[index];
        if mtu::within(skb.length()) > *mtu {
            return Err(TxError::TooBig(skb, *mtu));
        }
        if has_room && backlog.packets() == 0 {
            return Ok(Some(skb));
        }
        if backlog.packets() >= BACKLOG_PACKETS || backlog.truesize() >= BACKLOG_BYTES {
            return Err(TxError::Congested);
        }
        // Here it still counts against its socket, which is what slows the sender.
        backlog.push(skb);
        Ok(None)
    }

    /// Takes the oldest packet of the backlog, if it can be staged now.
    #[inline]
    pub(crate) fn pop_backlog(&mut self, index: usize) -> Option<SkBuff> {
        let tx = &self.connections[index];
        if tx.failed || !self.has_room(tx) {
            return None;
        }
        self.connections[index].backlog.pop()
    }

    /// Counts a WR that has been staged.
    #[inline]
    pub(crate) fn sent(&mut self, index: usize) {
        self.connections[index].outstanding += 1;
        self.outstanding += 1;
    }

    /// Counts WRs that have completed, or that the provider refused.
    pub(crate) fn completed(&mut self, index: usize, wrs: u32) {
        let tx = &mut self.connections[index];
        tx.outstanding = tx.outstanding.saturating_sub(wrs);
        self.outstanding = self.outstanding.saturating_sub(wrs);
    }
}
