// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Making a WR of a packet, on the ring's UD QP or on one of its connections.

use super::{TxRing, TxState};
use crate::{counters::Counter, protocol::wire::Destination, tx_error::TxError, ud::UdTx};
use kernel::sync::Arc;
use netdev::{Gso, SkBuff};
use rdma::consumer::{Ah, QpKey, UdWr};

/// The most WRs for one doorbell, so that the card starts while more are prepared.
const BATCH: u32 = 32;

impl TxRing {
    /// Stages a packet on `connection`, or gives it back if that cannot take it. Here and below, a
    /// packet starts with its encapsulation header.
    #[inline]
    pub(crate) fn stage_connected(
        &self,
        state: &mut TxState,
        skb: SkBuff,
        to: &Destination,
        connection: QpKey,
    ) -> Result<Option<SkBuff>, TxError> {
        self.reap(state);
        let Some(index) = state.cm.find_usable(connection, to) else {
            return Ok(Some(skb));
        };
        match state.cm.admit(index, skb)? {
            Some(skb) => self.stage_cm(state, index, skb)?,
            None => self.counters.add_locked(Counter::TxBacklogged, true),
        }
        Ok(None)
    }

    /// Stages a packet that fits the UD QP.
    #[inline]
    pub(crate) fn stage_datagram(
        &self,
        state: &mut TxState,
        skb: SkBuff,
        (ah, remote_qpn): (Arc<Ah>, u32),
        gso: Option<Gso>,
        xmit_more: bool,
    ) -> Result<(), TxError> {
        self.reap(state);
        // The packet keeps its socket. So TCP queues little, and moves to another ring only once
        // this one has sent all that it had.
        let (bytes, needs_checksum) = (skb.length(), skb.needs_checksum());
        let ud = state.ud.as_ref().ok_or(TxError::Failed)?;
        let (key, wr) = (ud.key(), ud.wr(ah, remote_qpn, gso));
        let is_batch = self.stage_wr(state, key, skb, Some(wr))?;
        state.ud.iter_mut().for_each(|ud| ud.sent(bytes, xmit_more));
        self.counters
            .add_locked(Counter::TxCsumOffload, needs_checksum);
        self.counters
            .add_locked(Counter::TxTsoPackets, gso.is_some());
        if is_batch {
            self.post_send(state);
        }
        Ok(())
    }

    /// Frees what has been sent, once for each doorbell.
    #[inline]
    fn reap(&self, state: &mut TxState) {
        if state.staged.is_none() {
            self.poll_cq(state);
        }
    }

    /// Ends a call of `start_xmit`, whatever became of its packet.
    #[inline]
    pub(crate) fn end_xmit(&self, state: &mut TxState, xmit_more: bool) {
        let is_stopped = |state: &TxState| state.ud.as_ref().is_some_and(UdTx::is_stopped);
        let was_stopped = is_stopped(state);
        if !xmit_more || was_stopped {
            self.post_send(state);
        }
        if was_stopped {
            self.poll_cq(state);
            (self.counters).add_locked(Counter::TxQueueStops, is_stopped(state));
        }
    }

    /// Stages as much of a connection's backlog as has room.
    pub(super) fn stage_backlog(&self, state: &mut TxState, index: usize) {
        while let Some(skb) = state.cm.pop_backlog(index) {
            if self.stage_cm(state, index, skb).is_err() {
                self.counters.add_locked(Counter::TxErrors, true);
                self.counters.add_locked(Counter::TxDropped, true);
            }
        }
    }

    fn stage_cm(&self, state: &mut TxState, index: usize, mut skb: SkBuff) -> Result<(), TxError> {
        // A socket must not wait for a dead peer's ACK. All packets for a peer take this ring, so
        // none can overtake.
        skb.orphan();
        let is_batch = self.stage_wr(state, state.cm.qp(index).key(), skb, None)?;
        state.cm.sent(index);
        self.counters.add_locked(Counter::TxConnected, true);
        if is_batch {
            self.post_send(state);
        }
        Ok(())
    }

    /// Stages a WR on the QP that has `key`. Tells whether that makes a batch.
    #[inline]
    fn stage_wr(
        &self,
        state: &mut TxState,
        key: QpKey,
        skb: SkBuff,
        ud: Option<UdWr>,
    ) -> Result<bool, TxError> {
        if state.staged.is_some_and(|staged| staged != key) {
            self.post_send(state);
        }
        let bytes = skb.length();
        let staged = {
            let mut sq = state.send_queue(key).ok_or(TxError::Failed)?;
            sq.stage(skb, ud).map_err(|_| TxError::Failed)?;
            sq.staged()
        };
        state.staged = Some(key);
        self.counters.add_locked(Counter::TxPackets, true);
        self.counters.add_locked(Counter::TxBytes, bytes);
        Ok(staged >= BATCH)
    }
}
